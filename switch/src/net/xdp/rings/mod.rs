//! One AF_XDP socket on one queue: whole Ethernet frames in and out, with no allocation.
//!
//! A frame buffer is always in one of three places. It is free; or it is receiving (fill ring, driver, RX
//! ring); or it is sending (staged, TX ring, driver, completion ring). Callers only borrow one inside a
//! closure, so they cannot lose it. Each direction has its own quota and cannot starve the other, and the
//! buffer freed last is used first, while it is still in the cache.

#![allow(unsafe_code)]

mod batch;
mod layout;

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::mm::{Advice, madvise};
use serde::Serialize;
use xdp::nic::NicIndex;
use xdp::slab::Slab;
use xdp::socket::{SocketError, XdpSocket, XdpSocketBuilder};
use xdp::{CompletionRing, RxRing, Umem, WakableFillRing, WakableTxRing};

use self::batch::Batch;
pub use self::layout::Options;
use self::layout::{BUFFERS_PER_SLOT, HEADROOM, Layout, explain};
use super::device::Device;
use super::offload;
use super::startup::outwait_predecessor;
use super::xsk::{self, Gauges};
use crate::limits::MAX_XDP_QUEUES;
use crate::prefetch;

/// A frame was written by a NIC or another core, so it is fetched into the cache this many frames ahead.
const PREFETCH_FRAMES: usize = 4;
const ETHERNET_HEADER: usize = 14;

/// What the kernel counted on this socket since it was bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Drops {
    /// Frames lost because the RX ring was full.
    pub rx_ring_full: u64,
    /// Frames lost because they found no buffer, or were too long for one.
    pub rx_dropped: u64,
    /// Times that the fill ring was empty. In copy mode each is also in `rx_dropped`.
    pub fill_ring_empty: u64,
    /// Descriptors that the kernel refused, which would be a bug here.
    pub invalid_descriptors: u64,
}

pub struct Rings {
    fill: WakableFillRing,
    rx: RxRing,
    tx: WakableTxRing,
    completion: CompletionRing,
    gauges: Gauges,
    socket: XdpSocket,
    /// Empty, except from a `peek` or within `receive`.
    received: Batch,
    /// Written, and not yet in the TX ring.
    staged: Batch,
    /// Buffers that the fill ring is short of.
    owed: usize,
    /// Buffers on their way out. At most `ring_size`, so that neither of their rings can overflow.
    sending: usize,
    ring_size: usize,
    max_frame_length: usize,
    zero_copy: bool,
    busy_poll: bool,
    /// Whether sending takes a system call even if the driver has not asked for one.
    always_wake: bool,
    checksum_offload: bool,
    umem: Umem,
}

// SAFETY: every pointer inside leads into mappings that this value owns, and none is tied to a thread.
unsafe impl Send for Rings {}

impl Rings {
    pub fn bind(device: &Device, queue: u32, options: &Options) -> Result<Self> {
        let Device { name, queues, .. } = device;
        ensure!(queue < *queues, "{name} has no queue {queue}: its {queues} are numbered from 0");
        ensure!(
            (queue as usize) < MAX_XDP_QUEUES,
            "{name} has over {MAX_XDP_QUEUES} queues; use fewer with `ethtool -L {name}`"
        );
        // The kernel would bind the socket, and then quietly send nothing.
        ensure!(
            device.transmit_queues().is_none_or(|count| queue < count),
            "queue {queue} of {name} receives and cannot send; give it as many transmit queues as receive queues \
             with `ethtool -L {name}`"
        );
        let layout = Layout::new(device, options)?;
        let rings = outwait_predecessor(|| Self::open(device, queue, options, &layout)).map_err(|error| {
            let cause = explain(&error, device, options, &layout);
            anyhow!("cannot bind an AF_XDP socket to queue {queue} of {name} ({error}): {cause}")
        })?;
        if let Some(budget) = options.busy_poll {
            xsk::prefer_busy_polling(rings.as_fd(), budget).context(
                "cannot turn on `busy_poll`, which needs CAP_NET_ADMIN and CONFIG_NET_RX_BUSY_POLL",
            )?;
        }
        Ok(rings)
    }

    fn open(device: &Device, queue: u32, options: &Options, layout: &Layout) -> io::Result<Self> {
        let ring_size = options.ring_size as usize;
        let mut umem = Umem::map(layout.umem)?;
        ask_for_huge_pages(&mut umem, options.locked_bytes(layout.frame_size) as usize);
        let mut builder = XdpSocketBuilder::new().map_err(os_error)?;
        let (mut rings, _) = builder.build_wakable_rings(&umem, layout.rings).map_err(os_error)?;
        // SAFETY: the builder keeps the descriptor open for as long as this is used.
        let gauges = Gauges::map(unsafe { BorrowedFd::borrow_raw(builder.as_raw_fd()) })?;
        // Some drivers take their buffers while binding.
        // SAFETY: `umem` is the one that the ring was built with, and the two are kept together.
        unsafe { rings.fill_ring.enqueue(&mut umem, ring_size, false) }?;
        let flags = xsk::bind_flags(options.zero_copy, options.need_wakeup);
        let mut bound = Self {
            socket: builder.bind(NicIndex(device.index), queue, flags).map_err(os_error)?,
            fill: rings.fill_ring,
            rx: rings.rx_ring.expect("the layout has an RX ring"),
            tx: rings.tx_ring.expect("the layout has a TX ring"),
            completion: rings.completion_ring,
            gauges,
            received: Batch::new(ring_size),
            staged: Batch::new(ring_size),
            owed: 0,
            sending: 0,
            ring_size,
            max_frame_length: options.capacity(layout.frame_size) as usize,
            zero_copy: false,
            busy_poll: options.busy_poll.is_some(),
            always_wake: options.busy_poll.is_some() || !options.need_wakeup,
            checksum_offload: options.checksum_offload,
            umem,
        };
        bound.zero_copy = xsk::is_zero_copy(bound.as_fd())?;
        if bound.zero_copy {
            bound.owed = ring_size;
            bound.refill();
        } else {
            xsk::raise_transmit_budget(bound.as_fd(), options.ring_size);
        }
        Ok(bound)
    }

    pub fn zero_copy(&self) -> bool {
        self.zero_copy
    }

    #[inline]
    pub fn offloads_checksum(&self) -> bool {
        self.checksum_offload
    }

    /// Whether busy polling is on and reaches the driver.
    pub fn is_busy_polled(&self) -> bool {
        self.busy_poll && xsk::has_poller(self.as_fd())
    }

    /// Shows `each` up to `budget` frames, oldest first, and returns how many. It may transmit meanwhile.
    #[inline]
    pub fn receive(&mut self, budget: usize, mut each: impl FnMut(&[u8], &mut Self)) -> usize {
        if self.busy_poll && self.received.is_empty() && self.gauges.rx.waiting() == 0 {
            xsk::wake_receive(self.as_fd());
        }
        let count = self.gather(budget);
        let waiting = self.received.packets.iter();
        waiting.take(PREFETCH_FRAMES).for_each(|packet| prefetch::range(packet.as_ptr_range()));
        while let Some(packet) = self.received.pop_back() {
            if let Some(next) = self.received.packets.get(PREFETCH_FRAMES - 1) {
                prefetch::range(next.as_ptr_range());
            }
            each(&packet, self);
            self.umem.free_packet(packet);
        }
        self.owed += count;
        if self.owed > 0 {
            self.refill();
        }
        // A driver may ask just after the last refill, and without buffers it has no frame to bring another about.
        if self.zero_copy && self.gauges.fill.needs_wakeup() {
            xsk::wake_receive(self.as_fd());
        }
        count
    }

    /// Shows `each` frames that the next `receive` will, which has to follow.
    #[inline]
    pub fn peek(&mut self, budget: usize, mut each: impl FnMut(&[u8])) {
        self.gather(budget);
        self.received.packets.iter().for_each(|packet| prefetch::lines::<1>(packet.as_ptr()));
        self.received.packets.iter().for_each(|packet| each(packet));
    }

    /// Takes frames from the RX ring until `budget` wait, and returns how many do.
    #[inline]
    fn gather(&mut self, budget: usize) -> usize {
        self.received.limit = budget.min(self.ring_size);
        // The crate hands over what it knew of before it looks at the ring again, so one call is not enough.
        // SAFETY: `receive` gives the packets back to their `umem`.
        while self.received.available() > 0 && unsafe { self.rx.recv(&self.umem, &mut self.received) } > 0 {}
        self.received.len()
    }

    fn refill(&mut self) {
        // SAFETY: `umem` is the ring's own. Only a wake-up can fail, and none is asked for.
        self.owed -= unsafe { self.fill.enqueue(&mut self.umem, self.owed, false) }.unwrap_or(0);
    }

    /// Whether the next `transmit` will succeed. Makes no system call: only `flush` gets a full ring moving.
    #[inline]
    pub fn has_room(&mut self) -> bool {
        if self.sending == self.ring_size {
            self.reap();
        }
        self.sending < self.ring_size
    }

    /// Queues a frame of `length` bytes for the next `flush`, unless there is no room. The buffer holds old
    /// bytes, so `fill` must write all of it.
    ///
    /// # Panics
    /// If `length` is less than an Ethernet header, or more than a buffer, which holds the device's MTU.
    #[inline]
    pub fn transmit(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        assert!((ETHERNET_HEADER..=self.max_frame_length).contains(&length), "a frame of {length} bytes");
        if !self.has_room() {
            return false;
        }
        // SAFETY: the packet stays in `self`, beside its `umem`.
        let mut packet = unsafe { self.umem.alloc() }.expect("sending has its own quota of buffers");
        if self.checksum_offload {
            offload::make_room(&mut packet);
        }
        packet.adjust_tail(length as i32).expect("the length was checked");
        fill(&mut packet);
        if self.checksum_offload {
            offload::request_checksum(&mut packet);
        }
        self.staged.push_front(packet);
        self.sending += 1;
        true
    }

    /// Sends what is queued. Returns true if frames still wait, because the device is busy or down; they
    /// leave with a later call.
    pub fn flush(&mut self) -> bool {
        if self.sending == 0 {
            return false;
        }
        // SAFETY: the packets come from the ring's own `umem`. Only a wake-up can fail, and none is asked for.
        let _ = unsafe { self.tx.send(&mut self.staged, false) };
        let mut waiting = self.gauges.tx.waiting();
        // Copy mode sends inside the call, a limited number at a time. Each round shortens the ring or is the last.
        while waiting > 0 && (self.always_wake || self.gauges.tx.needs_wakeup()) {
            xsk::wake_transmit(self.as_fd());
            let before = std::mem::replace(&mut waiting, self.gauges.tx.waiting());
            if waiting == before {
                break;
            }
        }
        self.reap();
        waiting > 0 || !self.staged.is_empty()
    }

    fn reap(&mut self) {
        self.sending -= self.completion.dequeue(&mut self.umem, self.sending);
    }

    pub fn drops(&self) -> Result<Drops> {
        let counted =
            self.socket.statistics().map_err(os_error).context("cannot read the AF_XDP statistics")?;
        Ok(Drops {
            rx_ring_full: counted.rx_ring_full,
            rx_dropped: counted.rx_dropped,
            fill_ring_empty: counted.rx_fill_ring_empty_descs,
            invalid_descriptors: counted.rx_invalid_descs + counted.tx_invalid_descs,
        })
    }

    /// Buffers that are in none of their three places, or in two, by the counters that the kernel shares.
    pub fn leaked_frames(&self) -> usize {
        let Gauges { fill, rx, tx, completion } = &self.gauges;
        let receiving = fill.produced().wrapping_sub(rx.consumed()) as usize;
        let sending = self.staged.len() + tx.produced().wrapping_sub(completion.consumed()) as usize;
        (BUFFERS_PER_SLOT as usize * self.ring_size).abs_diff(self.umem.allocatable() + receiving + sending)
    }
}

/// Readable while frames wait to be received.
impl AsFd for Rings {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: `socket` keeps the descriptor open for as long as `self` is borrowed.
        unsafe { BorrowedFd::borrow_raw(self.socket.raw_fd()) }
    }
}

/// It has to come before the kernel pins the pages. The crate shows where they are only by its first buffer.
fn ask_for_huge_pages(umem: &mut Umem, bytes: usize) {
    // SAFETY: the packet goes back to its `umem` just below.
    let Some(first) = (unsafe { umem.alloc() }) else { return };
    let start = first.as_ptr().wrapping_sub(HEADROOM as usize);
    // SAFETY: this advice changes no content. If it is refused, small pages do.
    let _ = unsafe { madvise(start.cast_mut().cast(), bytes, Advice::LinuxHugepage) };
    umem.free_packet(first);
}

fn os_error(error: SocketError) -> io::Error {
    match error {
        SocketError::SocketCreation(inner)
        | SocketError::Bind(inner)
        | SocketError::SetSockOpt { inner, .. }
        | SocketError::GetSockOpt { inner, .. }
        | SocketError::RingMap { inner, .. } => inner,
    }
}
