//! The memory that an AF_XDP socket shares with the kernel: the frame buffers, and the four rings.

use std::io;
use std::marker::PhantomData;
use std::os::fd::AsFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use libc::xdp_ring_offset;
use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw};

use super::socket::XdpSocket;
use crate::sockopt;

/// The frame buffers. A buffer is named by its offset, which the kernel calls its address.
pub struct Umem {
    memory: MmapRaw,
    buffer_bytes: u64,
    /// A stack, so that the buffer freed last is reused first, while it is still in the cache.
    free: Vec<u64>,
}

impl Umem {
    /// Maps `count` buffers of `size` bytes. The kernel looks for a request of `metadata_bytes` before each frame sent.
    pub fn register(socket: &XdpSocket, count: u32, size: u32, metadata_bytes: u32) -> io::Result<Umem> {
        let length = count as usize * size as usize;
        let memory = MmapRaw::from(MmapMut::map_anon(length)?);
        // If this is refused, small pages work too.
        let _ = memory.advise(Advice::HugePage);
        let registration = libc::xdp_umem_reg {
            addr: memory.as_ptr() as u64,
            len: length as u64,
            chunk_size: size,
            headroom: 0,
            flags: if metadata_bytes > 0 { libc::XDP_UMEM_TX_METADATA_LEN } else { 0 },
            tx_metadata_len: metadata_bytes,
        };
        sockopt::set(socket, libc::SOL_XDP, libc::XDP_UMEM_REG, registration)?;
        let free = (0..u64::from(count)).rev().map(|buffer| buffer * u64::from(size)).collect();
        Ok(Umem { memory, buffer_bytes: size.into(), free })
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

    /// Only the current owner of the buffer may use the returned bytes.
    #[inline]
    pub fn bytes(&self, address: u64, length: usize) -> NonNull<[u8]> {
        assert!(address as usize + length <= self.memory.len());
        let start = self.memory.as_mut_ptr().wrapping_add(address as usize);
        NonNull::new(ptr::slice_from_raw_parts_mut(start, length)).expect("no mapping starts at zero")
    }
}

/// Which of a socket's four rings is meant: its socket option, its offset for `mmap`, and the layout of its header.
type Place = (libc::c_int, u64, xdp_ring_offset);

/// A ring of `T`, which is a descriptor or an address. The counters wrap.
pub struct Ring<T> {
    memory: MmapRaw,
    offsets: xdp_ring_offset,
    /// The number of slots, less one.
    mask: u32,
    /// The counter that our side moves. The kernel sees it once it is published.
    position: u32,
    entries: PhantomData<T>,
}

impl<T: Copy> Ring<T> {
    pub fn map(socket: &XdpSocket, (option, page, offsets): Place, slots: u32) -> io::Result<Self> {
        assert!(slots.is_power_of_two());
        sockopt::set(socket, libc::SOL_XDP, option, slots)?;
        let length = offsets.desc as usize + slots as usize * size_of::<T>();
        let memory = MmapOptions::new().offset(page).len(length).populate().map_raw(&socket.as_fd())?;
        Ok(Ring { memory, offsets, mask: slots - 1, position: 0, entries: PhantomData })
    }

    #[inline]
    fn word(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the kernel gave this offset of an aligned word in the header, and uses the word atomically too.
        unsafe { AtomicU32::from_ptr(self.memory.as_mut_ptr().add(offset as usize).cast()) }
    }

    #[inline]
    fn slot(&self, position: u32) -> *mut T {
        let slots = self.memory.as_mut_ptr().wrapping_add(self.offsets.desc as usize).cast::<T>();
        slots.wrapping_add((position & self.mask) as usize)
    }
}

/// The fill ring or the TX ring. Its owner counts the buffers that it has given out, and so never overfills it.
pub struct Producer<T>(pub Ring<T>);

impl<T: Copy> Producer<T> {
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

    /// The number of entries that the kernel has not taken yet.
    #[inline]
    pub fn waiting(&self) -> u32 {
        self.0.position.wrapping_sub(self.0.word(self.0.offsets.consumer).load(Relaxed))
    }

    /// The entries that the kernel has not taken yet, the newest first.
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
    pub fn new(ring: Ring<T>) -> Self {
        Consumer { ring, produced: 0 }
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

    /// Returns the entry `ahead` places after the next one, without taking it.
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
