//! The buffers of all connections, and the pool that they come from. A connection has a buffer only while it has bytes
//! to keep, and changes it for a larger or a smaller one as their number changes.

use std::mem::{replace, take};
use std::ops::Range;

use matip_common::limits::TCP_GUARANTEED_BYTES;

use crate::sequence::Seq;

const MIN_BYTES: usize = 512;
/// How much the pool keeps for reuse. The rest goes back to the allocator.
const SPARE_BYTES: usize = 8 << 20;
/// A large buffer is changed for a smaller one once no more than this part of it is needed.
const SHRINK_RATIO: usize = 8;

/// Hands out buffers whose sizes are powers of two.
pub struct Pool {
    /// Indexed by the logarithm of the size. The buffer that was returned last is used first, as it is still cached.
    spare: [Vec<Box<[u8]>>; usize::BITS as usize],
    spare_bytes: usize,
    held_bytes: usize,
    limit: usize,
}

impl Pool {
    /// Once connections hold `limit` bytes, no buffer grows beyond [`TCP_GUARANTEED_BYTES`].
    pub fn new(limit: usize) -> Pool {
        Pool { spare: std::array::from_fn(|_| Vec::new()), spare_bytes: 0, held_bytes: 0, limit }
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// The most that a connection without a buffer could have now.
    #[inline(always)]
    pub fn available(&self) -> usize {
        self.limit.saturating_sub(self.held_bytes).max(TCP_GUARANTEED_BYTES)
    }

    #[inline(always)]
    fn take(&mut self, size: usize) -> Box<[u8]> {
        self.held_bytes += size;
        let spare = self.spare[size.ilog2() as usize].pop();
        spare.inspect(|_| self.spare_bytes -= size).unwrap_or_else(|| self.allocate(size))
    }

    /// The spare buffers are of other sizes. If they take all the room they are dropped, so that this size can stay.
    #[cold]
    fn allocate(&mut self, size: usize) -> Box<[u8]> {
        if self.spare_bytes + size > SPARE_BYTES {
            self.spare.fill_with(Vec::new);
            self.spare_bytes = 0;
        }
        vec![0; size].into()
    }

    #[inline(always)]
    fn put_back(&mut self, buffer: Box<[u8]>) {
        let Some(class) = buffer.len().checked_ilog2() else { return };
        self.held_bytes -= buffer.len();
        if self.spare_bytes + buffer.len() <= SPARE_BYTES {
            self.spare_bytes += buffer.len();
            self.spare[class as usize].push(buffer);
        }
    }
}

#[inline(always)]
fn size_for(bytes: usize) -> usize {
    if bytes <= MIN_BYTES { MIN_BYTES } else { bytes.next_power_of_two() }
}

/// A circular buffer that is addressed by sequence number. Its owner knows which numbers it holds.
#[derive(Default)]
pub struct Ring {
    bytes: Box<[u8]>,
    /// A sequence number that belongs at the start of `bytes`.
    origin: Seq,
}

impl Ring {
    /// Keeps the bytes `held`, and makes room from their start up to `end`. Returns how far the room reaches, which is
    /// less if the pool is short.
    #[inline(always)]
    pub fn reserve(&mut self, held: Range<Seq>, end: Seq, pool: &mut Pool) -> Seq {
        let (wanted, size) = ((end - held.start) as usize, self.bytes.len());
        if size == 0 && wanted <= TCP_GUARANTEED_BYTES {
            *self = Ring { bytes: pool.take(size_for(wanted)), origin: held.start };
        } else if wanted > size || size > SHRINK_RATIO * wanted.max(TCP_GUARANTEED_BYTES) {
            self.resize(held.clone(), wanted, pool);
        }
        end.min(held.start + self.bytes.len() as Seq)
    }

    #[inline(never)]
    fn resize(&mut self, held: Range<Seq>, wanted: usize, pool: &mut Pool) {
        let allowed = (pool.limit + self.bytes.len()).saturating_sub(pool.held_bytes);
        let allowed = 1 << allowed.max(TCP_GUARANTEED_BYTES).max(self.bytes.len()).ilog2();
        let size = size_for(wanted).min(allowed);
        if size != self.bytes.len() {
            let old = replace(self, Ring { bytes: pool.take(size), origin: held.start });
            let [front, back] = old.slices(held.clone());
            self.write(held.start, front);
            self.write(held.start + front.len() as Seq, back);
            pool.put_back(old.bytes);
        }
    }

    #[inline(always)]
    pub fn release(&mut self, pool: &mut Pool) {
        pool.put_back(take(&mut self.bytes));
    }

    #[inline(always)]
    fn index(&self, at: Seq) -> usize {
        at.wrapping_sub(self.origin) as usize & self.bytes.len().saturating_sub(1)
    }

    /// The room has to be reserved.
    #[inline(always)]
    pub fn write(&mut self, at: Seq, bytes: &[u8]) {
        let (start, end) = self.bytes.split_at_mut(self.index(at));
        if let Some(room) = end.get_mut(..bytes.len()) {
            room.copy_from_slice(bytes);
        } else {
            let (front, back) = bytes.split_at(end.len());
            end.copy_from_slice(front);
            start[..back.len()].copy_from_slice(back);
        }
    }

    /// The second slice is empty unless the range wraps around.
    #[inline(always)]
    pub fn slices(&self, range: Range<Seq>) -> [&[u8]; 2] {
        let ((start, end), length) = (self.bytes.split_at(self.index(range.start)), range.end - range.start);
        match end.get(..length as usize) {
            Some(all) => [all, &[]],
            None => [end, &start[..length as usize - end.len()]],
        }
    }
}
