//! An empty file that is named after the newest segment. Without it, a journal that has lost its newest segment would
//! look like an intact, earlier one.

use std::io::{self, ErrorKind};

use super::Listing;
use crate::disk::{Disk, is_full};
use crate::{During, Result};

const SUFFIX: &str = ".newest";

fn name(segment: u32) -> String {
    format!("{segment:010}{SUFFIX}")
}

fn markers(listing: &Listing<'_>) -> impl Iterator<Item = u32> {
    listing.all.keys().filter_map(|name| name.strip_suffix(SUFFIX).filter(|it| it.len() == 10)?.parse().ok())
}

/// The number of the newest segment that there has ever been, if that segment is gone.
pub fn missing_segment(listing: &Listing<'_>) -> Option<u32> {
    markers(listing).max().filter(|newest| listing.segments.range(newest..).next().is_none())
}

/// Leaves only the marker for `segment`, or none. The segment's name must be synced already.
pub fn reset(listing: &Listing<'_>, segment: Option<u32>) -> Result<()> {
    listing.remove(markers(listing).filter(|&other| Some(other) != segment).map(name))?;
    let disk = listing.disk;
    segment.map_or(Ok(()), |segment| unless_full(disk.open(&name(segment)).map(drop), disk, segment))
}

/// Moves the marker on to a new `segment`, whose name must be synced already.
pub fn advance(disk: &dyn Disk, segment: u32) -> Result<()> {
    let renamed = match disk.rename(&name(segment - 1), &name(segment)) {
        Err(error) if error.kind() == ErrorKind::NotFound => disk.open(&name(segment)).map(drop),
        renamed => renamed,
    };
    unless_full(renamed, disk, segment)
}

/// Ignores a full disk, since a marker that lags behind does no harm.
fn unless_full(result: io::Result<()>, disk: &dyn Disk, segment: u32) -> Result<()> {
    if result.as_ref().is_err_and(is_full) { Ok(()) } else { result.during("create", disk, &name(segment)) }
}
