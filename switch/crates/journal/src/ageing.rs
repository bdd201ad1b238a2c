//! How old a segment is, for retention: by the time that the journal has seen pass, and not by the calendar.
//!
//! The journal looks at the clock every second. A longer jump is a step of the clock, or time for which the switch was
//! stopped, and at start-up nothing tells one from the other. So neither counts, and the file `clock` remembers them.

use std::time::Duration;

use bytes::{Buf, BufMut};
use matip_common::time::Timestamp;
use tracing::info;

use super::batch_reader::BatchReader;
use super::disk::{AlignedBuffer, BLOCK, Disk, is_full};
use super::error::{During, Result};
use super::format::{BatchHeader, BatchKind, CLOCK, HEADER_LEN};
use super::recovery::Listing;

/// A shorter jump may be a slow disk or a restart, and passes for time.
const LEAST_JUMP: Duration = Duration::from_mins(1);
/// Each batch records the time. This is how often an idle journal does.
const SAVE_EVERY: Duration = Duration::from_mins(10);
const JUMP_LEN: usize = 12;
/// As many as fit one sector, which is written whole or not at all.
const MOST_JUMPS: usize = (512 - HEADER_LEN) / JUMP_LEN;

#[derive(Clone, Copy)]
struct Jump {
    /// The newest segment at the time.
    segment: u32,
    micros: i64,
}

#[derive(Default)]
pub struct Ageing {
    /// The last reading of the clock.
    seen: Timestamp,
    /// The last that the file has.
    saved: Timestamp,
    /// Oldest first.
    jumps: Vec<Jump>,
}

impl Ageing {
    /// For a journal whose `last` batch is in the segment `newest`.
    pub fn load(disk: &dyn Disk, listing: &Listing, last: BatchHeader, newest: u32) -> Result<Ageing> {
        let mut ageing = Ageing { seen: last.time, ..Ageing::default() };
        let Some(&length) = listing.all.get(CLOCK) else { return Ok(ageing) };
        if let Some((frame, body)) = BatchReader::open(disk, CLOCK.to_owned(), length)?.batch(0, last.salt)? {
            // A cluster may have taken segments back.
            let jump = |mut it: &[u8]| Jump { segment: it.get_u32_le().min(newest), micros: it.get_i64_le() };
            ageing.jumps = body.chunks_exact(JUMP_LEN).map(jump).collect();
            if frame.header.index >= last.index {
                (ageing.seen, ageing.saved) = (frame.header.time, frame.header.time);
            }
        }
        Ok(ageing)
    }

    /// The time that has passed since `segment` was `opened`.
    pub fn age(&self, segment: u32, opened: Timestamp) -> Duration {
        let jumps = self.jumps.iter().filter(|jump| jump.segment >= segment);
        let jumped: i128 = jumps.map(|jump| i128::from(jump.micros)).sum();
        let micros = i128::from(self.seen.0) - i128::from(opened.0) - jumped;
        Duration::from_micros(micros.clamp(0, u64::MAX.into()) as u64)
    }

    /// To be told the time before anything is written with it. The journal has the segments from `oldest` to `newest`.
    pub fn observe(
        &mut self,
        now: Timestamp,
        (oldest, newest): (u32, u32),
        last: BatchHeader,
        disk: &dyn Disk,
    ) -> Result<()> {
        let micros = now.0.wrapping_sub(std::mem::replace(&mut self.seen, now).0) as i64;
        let has_jumped = Duration::from_micros(micros.unsigned_abs()) >= LEAST_JUMP;
        if has_jumped {
            let seconds = micros / 1_000_000;
            info!(
                seconds,
                "the clock has stepped, or the switch was stopped; the archive has not aged by that"
            );
            self.jumps.retain(|jump| jump.segment >= oldest);
            self.add(Jump { segment: newest, micros });
        }
        let is_due = has_jumped || now.since(self.saved.max(last.time)) >= SAVE_EVERY;
        if is_due { self.save(last, disk) } else { Ok(()) }
    }

    fn add(&mut self, mut jump: Jump) {
        if let Some(earlier) = self.jumps.pop_if(|earlier| earlier.segment == jump.segment) {
            jump.micros = jump.micros.saturating_add(earlier.micros);
        }
        self.jumps.push(jump);
        if self.jumps.len() > MOST_JUMPS {
            // This can only make a segment seem younger.
            let first = self.jumps.remove(0);
            self.jumps[0].micros = self.jumps[0].micros.saturating_add(first.micros.max(0));
        }
    }

    /// A full disk has no archive to protect.
    fn save(&mut self, last: BatchHeader, disk: &dyn Disk) -> Result<()> {
        let mut bytes = Vec::with_capacity(BLOCK);
        bytes.put_bytes(0, HEADER_LEN);
        for jump in &self.jumps {
            bytes.put_u32_le(jump.segment);
            bytes.put_i64_le(jump.micros);
        }
        BatchHeader { kind: BatchKind::Clock, time: self.seen, ..last }.write(&mut bytes);
        let mut blocks = AlignedBuffer::default();
        blocks.extend(&bytes);
        self.saved = self.seen;
        let written = disk.open(CLOCK).and_then(|file| blocks.write(&*file, 0).map(|()| file));
        match written {
            Err(error) if is_full(&error) => Ok(()),
            written => {
                written.and_then(|file| file.sync()).and_then(|()| disk.sync()).during("write", disk, CLOCK)
            }
        }
    }
}
