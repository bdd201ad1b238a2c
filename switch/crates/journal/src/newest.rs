//! An empty file that is named after the newest segment. Without it, the loss of that would pass for an earlier state.

use std::io::ErrorKind;

use super::disk::{Disk, is_full};
use super::error::{During, Result};
use super::recovery::Listing;

const SUFFIX: &str = ".newest";

fn name(segment: u32) -> String {
    format!("{segment:010}{SUFFIX}")
}

fn all(listing: &Listing) -> impl Iterator<Item = u32> {
    listing.all.keys().filter_map(|name| name.strip_suffix(SUFFIX).filter(|it| it.len() == 10)?.parse().ok())
}

/// The newest segment that there has been, if it is gone.
pub fn missing(listing: &Listing) -> Option<u32> {
    all(listing).max().filter(|newest| listing.segments.range(newest..).next().is_none())
}

/// Leaves no other such file than that of `segment`, if there is one, whose name has to be stable already.
pub fn reset(disk: &dyn Disk, listing: &Listing, segment: Option<u32>) -> Result<()> {
    for other in all(listing).filter(|&other| Some(other) != segment).map(name) {
        disk.remove(&other).during("remove", disk, &other)?;
    }
    segment.map_or(Ok(()), |segment| unless_full(disk.open(&name(segment)).map(drop), disk, segment))
}

/// `segment` has followed the one before it, and its name is stable.
pub fn advance(disk: &dyn Disk, segment: u32) -> Result<()> {
    let renamed = match disk.rename(&name(segment - 1), &name(segment)) {
        Err(error) if error.kind() == ErrorKind::NotFound => disk.open(&name(segment)).map(drop),
        renamed => renamed,
    };
    unless_full(renamed, disk, segment)
}

/// A name that lags behind does no harm.
fn unless_full(result: std::io::Result<()>, disk: &dyn Disk, segment: u32) -> Result<()> {
    result.or_else(|error| if is_full(&error) { Ok(()) } else { Err(error) }).during(
        "create",
        disk,
        &name(segment),
    )
}
