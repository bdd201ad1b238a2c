//! One AF_XDP socket on one queue: whole Ethernet frames in and out, with no allocation.
//!
//! A frame buffer is always in one of three places. It is free; or it is receiving (fill ring, driver, RX
//! ring); or it is sending (staged, TX ring, driver, completion ring). Callers only borrow one inside a
//! closure, so they cannot lose it. Each direction has its own quota and cannot starve the other, and the
//! buffer freed last is used first, while it is still in the cache.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Serialize;
use xdp::nic::NicIndex;
use xdp::slab::Slab;
use xdp::socket::{SocketError, XdpSocket, XdpSocketBuilder};
use xdp::umem::{FrameSize, UmemCfg, UmemCfgBuilder};
use xdp::{
    CompletionRing, Packet, RingConfig, RingConfigBuilder, RxRing, Umem, WakableFillRing, WakableTxRing,
};

use super::device::Device;
use super::offload;
use super::prefetch::prefetch;
use super::startup::{PRIVILEGES, is_taken, outwait_predecessor};
use super::xsk::{self, Gauges};
use crate::limits::{MAX_RING_SIZE, MAX_XDP_QUEUES, MIN_RING_SIZE};

/// The kernel keeps this much of every buffer for itself.
const HEADROOM: u32 = 256;
/// A frame was written by a NIC or another core, so it is fetched into the cache this many frames ahead.
const PREFETCH_FRAMES: usize = 4;
const ETHERNET_HEADER: usize = 14;
/// Buffers for each slot of a ring: one sending, one in the RX ring, one in a zero-copy NIC's own ring.
const BUFFERS_PER_SLOT: u32 = 3;

#[derive(Clone, Debug)]
pub struct Options {
    /// None takes zero-copy where the driver has it; `Some(true)` insists on it.
    pub zero_copy: Option<bool>,
    /// Frames that can wait in each direction: a power of two.
    pub ring_size: u32,
    /// Bytes in a buffer, 2048 or 4096. None takes the smaller one if the MTU fits.
    pub frame_size: Option<u32>,
    /// Lets the driver say when it needs a system call. Otherwise it keeps polling, and every flush makes one.
    pub need_wakeup: bool,
    /// Runs the driver's queue from `receive` and `flush`, for up to this many frames at a time.
    pub busy_poll: Option<u16>,
    /// Leaves the TCP checksum of each frame sent to the device.
    pub checksum_offload: bool,
}

impl Options {
    /// The size of a buffer on this device. Fails if that cannot hold its MTU.
    pub fn frame_size_on(&self, device: &Device) -> Result<u32> {
        let smallest = if device.check_frames_fit(self.capacity(2048)).is_ok() { 2048 } else { 4096 };
        let bytes = self.frame_size.unwrap_or(smallest);
        ensure!(matches!(bytes, 2048 | 4096), "the frame size is {bytes}, and must be 2048 or 4096");
        device.check_frames_fit(self.capacity(bytes)).map(|()| bytes)
    }

    /// The longest frame that a buffer holds.
    fn capacity(&self, frame_size: u32) -> u32 {
        frame_size - HEADROOM - if self.checksum_offload { offload::REQUEST_BYTES as u32 } else { 0 }
    }

    /// The memory that one queue locks.
    pub fn locked_bytes(&self, frame_size: u32) -> u64 {
        u64::from(BUFFERS_PER_SLOT * self.ring_size) * u64::from(frame_size)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            zero_copy: None,
            ring_size: 2048,
            frame_size: None,
            need_wakeup: true,
            busy_poll: None,
            checksum_offload: false,
        }
    }
}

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
    /// Empty outside `receive`.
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
        if self.busy_poll && self.gauges.rx.waiting() == 0 {
            xsk::wake_receive(self.as_fd());
        }
        let mut count = 0;
        // The crate hands over what it knew of before it looks at the ring again, so one call is not enough.
        while count < budget.min(self.ring_size) {
            self.received.limit = budget.min(self.ring_size) - count;
            // SAFETY: the packets go back to their `umem` just below.
            match unsafe { self.rx.recv(&self.umem, &mut self.received) } {
                0 => break,
                more => count += more,
            }
            self.received
                .packets
                .iter()
                .take(PREFETCH_FRAMES)
                .for_each(|packet| prefetch(packet.as_ptr_range()));
            while let Some(packet) = self.received.pop_back() {
                if let Some(next) = self.received.packets.get(PREFETCH_FRAMES - 1) {
                    prefetch(next.as_ptr_range());
                }
                each(&packet, self);
                self.umem.free_packet(packet);
            }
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

/// The checked sizes of the buffers and the rings.
struct Layout {
    frame_size: u32,
    umem: UmemCfg,
    rings: RingConfig,
}

impl Layout {
    fn new(device: &Device, options: &Options) -> Result<Self> {
        let slots = options.ring_size;
        ensure!(
            slots.is_power_of_two() && (MIN_RING_SIZE..=MAX_RING_SIZE).contains(&slots),
            "the ring size is {slots}, and must be a power of two from {MIN_RING_SIZE} to {MAX_RING_SIZE}"
        );
        let bytes = options.frame_size_on(device)?;
        let frame_size = if bytes == 2048 { FrameSize::TwoK } else { FrameSize::FourK };
        let umem = UmemCfgBuilder {
            frame_size,
            frame_count: BUFFERS_PER_SLOT * slots,
            // Not `tx_checksum`: see `offload`.
            tx_timestamp: options.checksum_offload,
            ..Default::default()
        };
        let rings = RingConfigBuilder {
            rx_count: slots,
            tx_count: slots,
            fill_count: 2 * slots,
            completion_count: slots,
        };
        Ok(Self { frame_size: bytes, umem: umem.build()?, rings: rings.build()? })
    }
}

fn explain(error: &io::Error, device: &Device, options: &Options, layout: &Layout) -> String {
    let locked_mebibytes = options.locked_bytes(layout.frame_size).div_ceil(1 << 20);
    match error.raw_os_error() {
        _ if is_taken(error) => {
            "another AF_XDP socket holds the queue, perhaps another switch's; `ss --xdp -p` names it"
                .to_owned()
        }
        Some(libc::EPERM | libc::EACCES) => PRIVILEGES.to_owned(),
        Some(libc::ENOBUFS | libc::ENOMEM) => format!(
            "each queue locks {locked_mebibytes} MiB of memory; grant CAP_IPC_LOCK, raise the limit \
             (`ulimit -l`, or LimitMEMLOCK under systemd), or use smaller rings"
        ),
        Some(libc::EAFNOSUPPORT) => {
            "the kernel lacks CONFIG_XDP_SOCKETS, or a sandbox forbids AF_XDP; use backend = \"kernel\""
                .to_owned()
        }
        Some(libc::ENODEV) => "the interface has gone".to_owned(),
        Some(libc::ENETDOWN) => format!("the interface is down; run `ip link set {} up`", device.name),
        Some(libc::EINVAL) if options.checksum_offload => {
            "`checksum_offload` needs Linux 6.11 or later".to_owned()
        }
        _ if options.zero_copy == Some(true) => {
            format!(
                "driver {} has no zero-copy, or not with its present settings; allow copy mode",
                device.driver
            )
        }
        _ => "this needs Linux 5.11 or later, and the number of queues must not change meanwhile".to_owned(),
    }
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

/// Packets in order. Unlike the crate's own slabs it has a limit that can change, which is how a budget is kept.
struct Batch {
    packets: VecDeque<Packet>,
    limit: usize,
}

impl Batch {
    fn new(limit: usize) -> Self {
        Self { packets: VecDeque::with_capacity(limit), limit }
    }
}

impl Slab for Batch {
    #[inline]
    fn available(&self) -> usize {
        self.limit - self.packets.len()
    }

    #[inline]
    fn len(&self) -> usize {
        self.packets.len()
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    #[inline]
    fn push_front(&mut self, packet: Packet) -> Option<Packet> {
        // Starting over keeps to the same few cache lines, where a deque would wander through its whole buffer.
        if self.packets.is_empty() {
            self.packets.clear();
        }
        self.packets.push_back(packet);
        None
    }

    #[inline]
    fn pop_back(&mut self) -> Option<Packet> {
        self.packets.pop_front()
    }
}
