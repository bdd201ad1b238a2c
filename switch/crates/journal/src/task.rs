//! The journal's slow work, as values that another thread carries out, one at a time, while commits go on.

use std::io;

use bytes::BytesMut;

use super::checkpoint::Checkpoint;
use super::disk::{AlignedBuffer, BLOCK, Disk};
use super::error::{During, Result};
use super::format::{NEXT_CHECKPOINT, PREPARING};
use super::read_plan::ReadPlan;
use super::{archive, format};

/// Small enough that a commit does not wait long behind one of these writes.
const ZEROS_BYTES: u64 = 256 << 10;

pub enum BackgroundTask {
    /// Makes a spare segment, out of a retired one if the disk has no other room.
    Prepare {
        spare: Spare,
        recycle: Option<u32>,
        /// Whether zeros would take too much of the disk from the commits.
        hurried: bool,
    },
    Remove(u32),
    /// Reads undelivered messages that are to be carried forward.
    CarryForward(ReadPlan),
    Checkpoint(Checkpoint),
}

/// A file that reads as zeros, and has its space. If they were really written, a commit changes no metadata, and so
/// its sync is quicker.
#[derive(Clone, Copy)]
pub struct Spare {
    pub number: u32,
    pub length: u64,
}

pub enum TaskResult {
    Prepared(Spare),
    NoSpace,
    Carried(BytesMut),
    Unfinished(Checkpoint),
    Nothing,
}

impl BackgroundTask {
    pub fn run(self, disk: &dyn Disk) -> Result<TaskResult> {
        // What a full disk leaves half done is removed, and is no failure.
        let unless_full = |result: Result<TaskResult>, partial, otherwise| match result {
            Err(error) if error.is_disk_full() => {
                let _ = disk.remove(partial);
                Ok(otherwise)
            }
            result => result,
        };
        if let BackgroundTask::Remove(segment) | BackgroundTask::Prepare { recycle: Some(segment), .. } = self
        {
            archive::retire(disk, segment);
        }
        match self {
            BackgroundTask::Prepare { spare, recycle, hurried } => {
                if let Some(name) = recycle.map(format::segment_name) {
                    disk.rename(&name, PREPARING).and_then(|()| disk.sync()).during("retire", disk, &name)?;
                }
                let prepared = prepare(disk, spare, hurried);
                let prepared =
                    prepared.map(|()| TaskResult::Prepared(spare)).during("write", disk, PREPARING);
                unless_full(prepared, PREPARING, TaskResult::NoSpace)
            }
            BackgroundTask::Remove(segment) => {
                let name = format::segment_name(segment);
                disk.remove(&name)
                    .and_then(|()| disk.sync())
                    .map(|()| TaskResult::Nothing)
                    .during("remove", disk, &name)
            }
            BackgroundTask::CarryForward(reading) => reading.run(disk).map(TaskResult::Carried),
            BackgroundTask::Checkpoint(checkpoint) => {
                let written = checkpoint.write_some(disk).during("write", disk, NEXT_CHECKPOINT);
                let written = written.map(|rest| rest.map_or(TaskResult::Nothing, TaskResult::Unfinished));
                unless_full(written, NEXT_CHECKPOINT, TaskResult::Nothing)
            }
        }
    }
}

fn prepare(disk: &dyn Disk, Spare { number, length }: Spare, hurried: bool) -> io::Result<()> {
    let (file, mut zeros) = (disk.open(PREPARING)?, AlignedBuffer::default());
    zeros.resize(BLOCK);
    let is_new = file.read_at(&mut zeros, 0)? == 0;
    if !(file.allocate(length)? && is_new && hurried) {
        zeros.resize(0);
        for offset in (0..length).step_by(ZEROS_BYTES as usize) {
            zeros.resize(ZEROS_BYTES.min(length - offset) as usize);
            zeros.write(&*file, offset)?;
        }
    }
    file.sync()?;
    disk.rename(PREPARING, &format::spare_name(number))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::directory::Directory;

    #[test]
    fn a_spare_reads_as_zeros_whatever_its_file_held_before() {
        let spare = Spare { number: 0, length: 64 << 10 };
        let earlier = [None, Some((PREPARING.to_owned(), None)), Some((format::segment_name(7), Some(7)))];
        for (earlier, hurried) in earlier.iter().flat_map(|earlier| [(earlier, false), (earlier, true)]) {
            let folder = tempfile::tempdir().unwrap();
            let recycle = earlier.as_ref().and_then(|(name, recycle)| {
                std::fs::write(folder.path().join(name), [1; 4 * BLOCK]).unwrap();
                *recycle
            });
            let done = BackgroundTask::Prepare { spare, recycle, hurried }
                .run(&Directory::open(folder.path()).unwrap());
            assert!(matches!(done, Ok(TaskResult::Prepared(_))));
            let bytes = std::fs::read(folder.path().join(format::spare_name(0))).unwrap();
            assert!(bytes == [0; 64 << 10], "{earlier:?}, hurried: {hurried}");
        }
    }
}
