//! Reads scattered message records back, in as few reads as make sense.

use std::sync::Arc;

use bytes::BytesMut;

use super::disk::{Disk, Window};
use super::error::{During, Error, Result};
use super::format;
use super::format::{CHECKPOINT, Salt};
use super::index::Place;

/// Reading over a gap this long is cheaper than another read.
const GAP_BYTES: u32 = 128 << 10;
const READ_BYTES: u32 = 2 << 20;

/// Retention leaves a segment alone while anyone but the journal holds its pin.
pub type Pin = Arc<()>;

/// Some records to read. It can be carried out on any thread.
pub struct ReadPlan {
    places: Vec<Place>,
    salt: Salt,
    _pins: Vec<Pin>,
}

impl ReadPlan {
    pub fn new(places: Vec<Place>, salt: Salt, pin: impl Fn(u32) -> Pin) -> ReadPlan {
        let pins = places.chunk_by(|a, b| a.segment == b.segment).map(|run| pin(run[0].segment)).collect();
        ReadPlan { places, salt, _pins: pins }
    }

    pub fn only(mut self, wanted: impl FnMut(&Place) -> bool) -> ReadPlan {
        self.places.retain(wanted);
        self
    }

    /// The records, one after the other, each checked.
    pub fn run(self, disk: &dyn Disk) -> Result<BytesMut> {
        let mut records =
            BytesMut::with_capacity(self.places.iter().map(|place| place.length as usize).sum());
        for in_segment in self.places.chunk_by(|a, b| a.segment == b.segment) {
            let name = format::segment_name(in_segment[0].segment);
            let mut window = Window::new(disk.open(&name).during("open", disk, &name)?);
            for near in
                in_segment.chunk_by(|a, b| b.offset.checked_sub(a.offset).is_some_and(|gap| gap < GAP_BYTES))
            {
                let end = near.last().map_or(0, |last| u64::from(last.offset) + u64::from(last.length));
                for place in near {
                    let (offset, length) = (u64::from(place.offset), place.length as usize);
                    let ahead = end.min(offset + u64::from(READ_BYTES));
                    let bytes = window.get(offset, length, ahead).during("read", disk, &name)?;
                    let Some(record) = self.salt.record(bytes) else {
                        // Without its short cut, the next start-up meets this damage too, and stops there.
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
