//! Reads scattered message records back from the segments, with few large reads.

use std::collections::VecDeque;

use bytes::BytesMut;

use super::{Pin, SegmentSet};
use crate::checksum::SegmentSalts;
use crate::disk::{BufferedFile, Disk};
use crate::format::{self, CHECKPOINT, Salt};
use crate::queue_index::RecordLocation;
use crate::{During, Error, Result};

/// Reading across a gap shorter than this is cheaper than a second read.
const GAP_BYTES: u32 = 128 << 10;
const READ_BYTES: u64 = 2 << 20;

/// A list of records to read. The commit thread makes it, and any thread can run it.
pub struct ReadPlan {
    pub(crate) locations: Vec<RecordLocation>,
    salt: Salt,
    _pins: Vec<Pin>,
}

impl ReadPlan {
    pub(crate) fn new(locations: Vec<RecordLocation>, salt: Salt) -> ReadPlan {
        ReadPlan { locations, salt, _pins: Vec::new() }
    }

    /// Keeps retention away from the records' segments until the plan has run.
    pub(crate) fn pinning(self, segments: &SegmentSet) -> ReadPlan {
        let pin =
            |number| segments.get(number).expect("an undelivered message's segment is kept").pin.clone();
        let runs = self.locations.chunk_by(|a, b| a.segment == b.segment);
        ReadPlan { _pins: runs.map(|run| pin(run[0].segment)).collect(), ..self }
    }

    /// Returns the records, one after the other, having verified their checksums.
    pub fn run(self, disk: &dyn Disk) -> Result<BytesMut> {
        let mut records = BytesMut::with_capacity(self.locations.iter().map(|at| at.length as usize).sum());
        let is_near = |a: &RecordLocation, b: &RecordLocation| {
            b.offset.checked_sub(a.offset).is_some_and(|gap| gap < GAP_BYTES)
        };
        for in_segment in self.locations.chunk_by(|a, b| a.segment == b.segment) {
            let name = format::segment_name(in_segment[0].segment);
            let mut file = BufferedFile::new(disk.open(&name).during("open", disk, &name)?);
            let mut salts = SegmentSalts::new(self.salt, in_segment[0].segment);
            for near in in_segment.chunk_by(is_near) {
                let end = near.last().map_or(0, |last| u64::from(last.offset) + u64::from(last.length));
                for location in near {
                    let (offset, length) = (u64::from(location.offset), location.length as usize);
                    let bytes = file.get(offset, length, end.min(offset + READ_BYTES));
                    let Some(record) = salts.record(bytes.during("read", disk, &name)?) else {
                        // Without a checkpoint, the next start-up reads this segment too, and stops at the damage.
                        let _ = disk.remove(CHECKPOINT);
                        return Err(Error::Damaged { path: disk.path(&name), offset });
                    };
                    records.extend_from_slice(record);
                }
            }
        }
        Ok(records)
    }
}

/// Takes records off the front of `locations` until their lengths add up to `limit`, or none is left.
pub(crate) fn take_bytes(locations: &mut VecDeque<RecordLocation>, limit: u64) -> Vec<RecordLocation> {
    let mut bytes = 0;
    let next = || locations.pop_front_if(|_| bytes < limit).inspect(|at| bytes += u64::from(at.length));
    std::iter::from_fn(next).collect()
}
