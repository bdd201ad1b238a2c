//! The journal's slow work, as values that another thread carries out, one at a time, while commits go on.

use std::io;

use bytes::BytesMut;

use super::archive;
use super::checkpoint::Checkpoint;
use super::disk::{Blocks, Disk};
use super::error::{During, Result};
use super::format::{self, NEXT_CHECKPOINT, PREPARING};
use super::reading::Reading;

/// Small enough that a commit does not wait long behind one of these writes.
const ZEROS_BYTES: u64 = 256 << 10;

pub enum Chore {
    /// Makes a spare segment, out of a retired one if the disk has no other room.
    Prepare {
        spare: Spare,
        recycle: Option<u32>,
    },
    Remove(u32),
    /// Reads undelivered messages that are to be carried forward.
    Carry(Reading),
    Checkpoint(Checkpoint),
}

/// A file of zeros. Writing into one needs no new space and changes no metadata, so its sync is quick.
#[derive(Clone, Copy)]
pub struct Spare {
    pub number: u32,
    pub length: u64,
}

pub enum Done {
    Prepared(Spare),
    NoSpace,
    Carried(BytesMut),
    Unfinished(Checkpoint),
    Nothing,
}

impl Chore {
    pub fn run(self, disk: &dyn Disk) -> Result<Done> {
        // What a full disk leaves half done is removed, and is no failure.
        let unless_full = |result: Result<Done>, partial, otherwise| match result {
            Err(error) if error.is_disk_full() => {
                let _ = disk.remove(partial);
                Ok(otherwise)
            }
            result => result,
        };
        if let Chore::Remove(segment) | Chore::Prepare { recycle: Some(segment), .. } = self {
            archive::retire(disk, segment);
        }
        match self {
            Chore::Prepare { spare, recycle } => {
                if let Some(name) = recycle.map(format::segment_name) {
                    disk.rename(&name, PREPARING).and_then(|()| disk.sync()).during("retire", disk, &name)?;
                }
                let prepared =
                    prepare(disk, spare).map(|()| Done::Prepared(spare)).during("write", disk, PREPARING);
                unless_full(prepared, PREPARING, Done::NoSpace)
            }
            Chore::Remove(segment) => {
                let name = format::segment_name(segment);
                disk.remove(&name)
                    .and_then(|()| disk.sync())
                    .map(|()| Done::Nothing)
                    .during("remove", disk, &name)
            }
            Chore::Carry(reading) => reading.run(disk).map(Done::Carried),
            Chore::Checkpoint(checkpoint) => {
                let written = checkpoint.write_some(disk).during("write", disk, NEXT_CHECKPOINT);
                let written = written.map(|rest| rest.map_or(Done::Nothing, Done::Unfinished));
                unless_full(written, NEXT_CHECKPOINT, Done::Nothing)
            }
        }
    }
}

fn prepare(disk: &dyn Disk, Spare { number, length }: Spare) -> io::Result<()> {
    let file = disk.open(PREPARING)?;
    file.allocate(length)?;
    let mut zeros = Blocks::default();
    for offset in (0..length).step_by(ZEROS_BYTES as usize) {
        zeros.resize(ZEROS_BYTES.min(length - offset) as usize);
        zeros.write(&*file, offset)?;
    }
    file.sync()?;
    disk.rename(PREPARING, &format::spare_name(number))
}
