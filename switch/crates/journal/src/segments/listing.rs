//! Finds out which files a data directory has.

use std::collections::BTreeMap;

use super::BatchReader;
use crate::disk::Disk;
use crate::error::{During, Error, Result};
use crate::format::{self, REPAIRING};

/// The files of a data directory, with their lengths.
#[derive(Default)]
pub struct Listing {
    pub segments: BTreeMap<u32, u64>,
    pub(crate) spares: BTreeMap<u32, u64>,
    pub(crate) all: BTreeMap<String, u64>,
}

impl Listing {
    pub fn read(disk: &dyn Disk) -> Result<Listing> {
        let all = BTreeMap::from_iter(disk.list().during("list", disk, "")?);
        let by = |number: fn(&str) -> Option<u32>| {
            all.iter().filter_map(|(name, &size)| Some((number(name)?, size))).collect()
        };
        Ok(Listing { segments: by(format::segment_number), spares: by(format::spare_number), all })
    }

    /// Refuses a journal that is half repaired. It may read well, but its queues are not marked yet.
    pub(crate) fn read_unless_repairing(disk: &dyn Disk) -> Result<Listing> {
        let listing = Some(Listing::read(disk)?).filter(|listing| !listing.all.contains_key(REPAIRING));
        listing.ok_or_else(|| Error::Repairing { path: disk.path("") })
    }

    /// Opens the file `name`, if it is listed.
    pub(crate) fn open<'a>(&self, disk: &'a dyn Disk, name: &str) -> Result<Option<BatchReader<'a>>> {
        self.all.get(name).map(|&length| BatchReader::open(disk, name.to_owned(), length)).transpose()
    }

    pub(crate) fn open_segment<'a>(&self, disk: &'a dyn Disk, number: u32) -> Result<BatchReader<'a>> {
        let length = self.segments.get(&number).ok_or_else(|| Error::missing(disk, number))?;
        BatchReader::segment(disk, number, *length)
    }

    /// Removes those of the files that are listed.
    pub(crate) fn remove(&self, disk: &dyn Disk, names: &[&str]) -> Result<()> {
        let mut listed = names.iter().filter(|name| self.all.contains_key(**name));
        listed.try_for_each(|name| disk.remove(name).during("remove", disk, name))
    }
}
