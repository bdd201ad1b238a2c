//! The memory that an AF_XDP socket shares with the kernel: its frame buffers, and rings with one writer and one reader.

use std::io;
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, mmap_anonymous, munmap};

use super::socket::Socket;

const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

struct Mapping {
    start: *mut u8,
    length: usize,
}

// SAFETY: the value owns the mapping, which is tied to no thread.
unsafe impl Send for Mapping {}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is a whole mapping, and all that points into it is borrowed from its owner.
        let _ = unsafe { munmap(self.start.cast(), self.length) };
    }
}

/// The frame buffers. A buffer is named by its offset, which the kernel calls its address.
pub struct Umem {
    memory: Mapping,
    buffer_bytes: u64,
    /// The one freed last is used first, while it is still in the cache.
    free: Vec<u64>,
}

impl Umem {
    /// With `metadata_bytes`, the kernel looks for a request of that length before each frame to send.
    pub fn register(socket: &Socket, count: u32, buffer_bytes: u32, metadata_bytes: u32) -> io::Result<Umem> {
        let length = count as usize * buffer_bytes as usize;
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), length, ACCESS, MapFlags::PRIVATE) }?;
        let memory = Mapping { start: start.cast(), length };
        // SAFETY: this advice changes no content. If it is refused, small pages do.
        let _ = unsafe { madvise(start, length, Advice::LinuxHugepage) };
        let registration = libc::xdp_umem_reg {
            addr: start as u64,
            len: length as u64,
            chunk_size: buffer_bytes,
            headroom: 0,
            flags: if metadata_bytes > 0 { libc::XDP_UMEM_TX_METADATA_LEN } else { 0 },
            tx_metadata_len: metadata_bytes,
        };
        socket.set_option(libc::SOL_XDP, libc::XDP_UMEM_REG, registration)?;
        let free = (0..u64::from(count)).rev().map(|buffer| buffer * u64::from(buffer_bytes)).collect();
        Ok(Umem { memory, buffer_bytes: buffer_bytes.into(), free })
    }

    #[inline]
    pub fn allocate(&mut self) -> u64 {
        self.free.pop().expect("each direction keeps to its quota of buffers")
    }

    /// Frees the buffer that `address` lies in.
    #[inline]
    pub fn free(&mut self, address: u64) {
        self.free.push(address & !(self.buffer_bytes - 1));
    }

    pub fn free_count(&self) -> usize {
        self.free.len()
    }

    /// Only whoever holds their buffer may use these bytes.
    #[inline]
    pub fn bytes(&self, address: u64, length: usize) -> NonNull<[u8]> {
        assert!(address as usize + length <= self.memory.length);
        let start = self.memory.start.wrapping_add(address as usize);
        NonNull::new(ptr::slice_from_raw_parts_mut(start, length)).expect("no mapping starts at zero")
    }
}

/// A ring of `T`, which is a descriptor or an address. The counters wrap.
struct Ring<T> {
    memory: Mapping,
    offsets: libc::xdp_ring_offset,
    slots: u32,
    /// The counter that our side moves. The kernel sees it once it is published.
    position: u32,
    entries: PhantomData<T>,
}

/// Which of a socket's four rings: the option that makes it, and where to map it.
pub type RingKind = (libc::c_int, u64);

impl<T: Copy> Ring<T> {
    fn map(
        socket: &Socket,
        (option, page): RingKind,
        offsets: libc::xdp_ring_offset,
        slots: u32,
    ) -> io::Result<Self> {
        assert!(slots.is_power_of_two());
        socket.set_option(libc::SOL_XDP, option, slots)?;
        let length = offsets.desc as usize + slots as usize * size_of::<T>();
        // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
        let start = unsafe {
            mmap(ptr::null_mut(), length, ACCESS, MapFlags::SHARED | MapFlags::POPULATE, socket, page)
        }?;
        Ok(Ring {
            memory: Mapping { start: start.cast(), length },
            offsets,
            slots,
            position: 0,
            entries: PhantomData,
        })
    }

    #[inline]
    fn word(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the kernel gave this offset of an aligned word in the header, and uses the word atomically too.
        unsafe { AtomicU32::from_ptr(self.memory.start.add(offset as usize).cast()) }
    }

    #[inline]
    fn slot(&self, position: u32) -> *mut T {
        let slots = self.memory.start.wrapping_add(self.offsets.desc as usize).cast::<T>();
        slots.wrapping_add((position & (self.slots - 1)) as usize)
    }
}

/// The fill ring or the TX ring. Its owner counts the buffers that it has given out, and so never overfills it.
pub struct Producer<T>(Ring<T>);

impl<T: Copy> Producer<T> {
    pub fn map(
        socket: &Socket,
        kind: RingKind,
        offsets: libc::xdp_ring_offset,
        slots: u32,
    ) -> io::Result<Self> {
        Ring::map(socket, kind, offsets, slots).map(Producer)
    }

    #[inline]
    pub fn push(&mut self, entry: T) {
        // SAFETY: the slot is inside the mapping, and the kernel does not read it before it is published.
        unsafe { self.0.slot(self.0.position).write(entry) };
        self.0.position = self.0.position.wrapping_add(1);
    }

    #[inline]
    pub fn publish(&self) {
        self.0.word(self.0.offsets.producer).store(self.0.position, Release);
    }

    pub fn pushed(&self) -> u32 {
        self.0.position
    }

    /// Entries that the kernel has yet to take.
    #[inline]
    pub fn waiting(&self) -> u32 {
        self.0.position.wrapping_sub(self.0.word(self.0.offsets.consumer).load(Relaxed))
    }

    /// Those entries, the newest first.
    pub fn untaken(&self) -> impl Iterator<Item = T> {
        // SAFETY: each slot is inside the mapping, was written by `push`, and is only read by the kernel.
        (1..=self.waiting()).map(|back| unsafe { self.0.slot(self.0.position.wrapping_sub(back)).read() })
    }

    /// Whether the kernel has stopped watching this ring until the next system call.
    #[inline]
    pub fn needs_wakeup(&self) -> bool {
        self.0.word(self.0.offsets.flags).load(Relaxed) & libc::XDP_RING_NEED_WAKEUP != 0
    }
}

/// The RX ring or the completion ring.
pub struct Consumer<T> {
    ring: Ring<T>,
    /// The kernel's counter, as of the last `refresh`.
    produced: u32,
}

impl<T: Copy> Consumer<T> {
    pub fn map(
        socket: &Socket,
        kind: RingKind,
        offsets: libc::xdp_ring_offset,
        slots: u32,
    ) -> io::Result<Self> {
        Ok(Consumer { ring: Ring::map(socket, kind, offsets, slots)?, produced: 0 })
    }

    /// How many entries wait.
    #[inline]
    pub fn waiting(&self) -> u32 {
        self.ring.word(self.ring.offsets.producer).load(Acquire).wrapping_sub(self.ring.position)
    }

    /// Lets `peek` and `pop` see the entries that wait now. Returns whether there are any.
    #[inline]
    pub fn refresh(&mut self) -> bool {
        self.produced = self.ring.position.wrapping_add(self.waiting());
        self.produced != self.ring.position
    }

    /// The entry behind so many others.
    #[inline]
    pub fn peek(&self, ahead: u32) -> Option<T> {
        let Ring { position, .. } = self.ring;
        // SAFETY: the slot is inside the mapping. The kernel has written it, and leaves it alone until `release`.
        (ahead < self.produced.wrapping_sub(position))
            .then(|| unsafe { self.ring.slot(position.wrapping_add(ahead)).read() })
    }

    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let entry = self.peek(0)?;
        self.ring.position = self.ring.position.wrapping_add(1);
        Some(entry)
    }

    /// Gives the slots that were popped back to the kernel.
    #[inline]
    pub fn release(&self) {
        self.ring.word(self.ring.offsets.consumer).store(self.ring.position, Release);
    }

    pub fn popped(&self) -> u32 {
        self.ring.position
    }
}
