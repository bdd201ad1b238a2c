//! One AF_XDP socket on one queue: whole Ethernet frames in and out, with no allocation.
//!
//! A frame buffer is always in one of three places. It is free; or it is receiving (fill ring, driver, RX
//! ring); or it is sending (TX ring, driver, completion ring). Callers only borrow one inside a closure, so they
//! cannot lose it. Each direction has its own quota and cannot starve the other. A frame that spans several buffers
//! is copied, so that callers see it in one piece.

#![allow(unsafe_code)]

mod layout;
mod shared;
mod socket;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result, anyhow, ensure};
use libc::{XDP_PKT_CONTD, xdp_desc};
use matip_common::limits::MAX_XDP_QUEUES;
use matip_common::prefetch;

use self::layout::{BUFFERS_PER_SLOT, HEADROOM, LINK_HEADERS};
pub use self::layout::{BufferLayout, RingOptions};
use self::shared::{Consumer, Producer, Ring, Umem};
use self::socket::XdpSocket;
pub use self::socket::has_multi_buffer;
use super::device::Device;
use super::frame_queue::{FrameQueue, Transmit};
use super::segment::leave_checksum_unfinished;
use super::startup::{Unavailable, is_taken, retry_while_busy};

/// How many frames ahead to prefetch. A frame was written by a NIC or another core, so it is not in this core's cache.
const PREFETCH_FRAMES: u32 = 4;
const ETHERNET_HEADER: usize = 14;
/// The length of the part of `xsk_tx_metadata` that a checksum request uses.
const METADATA_BYTES: usize = 16;
type Metadata = [u8; METADATA_BYTES];
/// A driver can claim that it needs no wakeup and then never look at the TX ring again. So it gets one anyway after it
/// has taken nothing for this many flushes.
const STALLED_FLUSHES: u32 = 32;

/// What the kernel counted on this socket since it was bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
    fill: Producer<u64>,
    rx: Consumer<xdp_desc>,
    tx: Producer<xdp_desc>,
    completion: Consumer<u64>,
    socket: XdpSocket,
    umem: Umem,
    layout: BufferLayout,
    /// The parts so far of a multi-buffer frame that is being received.
    joined: Vec<u8>,
    /// Room to write a frame that is too long for one buffer, before it is split.
    unsplit: Vec<u8>,
    /// The number of buffers being sent. It is at most `ring_size`, so the TX and completion rings cannot overflow.
    sending: usize,
    /// The highest value of `sending` that still leaves room for the longest frame.
    sending_limit: usize,
    ring_size: usize,
    busy_poll: bool,
    /// Whether sending takes a system call even if the driver has not asked for one.
    always_wake: bool,
    /// How many buffers the driver has taken from the TX ring, and for how many flushes that has not changed.
    stall: (u32, u32),
    checksum_offload: bool,
}

impl Rings {
    pub fn bind(device: &Device, queue: u32, options: &RingOptions, layout: BufferLayout) -> Result<Self> {
        let Device { name, queues, .. } = device;
        ensure!(queue < *queues, "{name} has no queue {queue}: its {queues} are numbered from 0");
        ensure!(
            (queue as usize) < MAX_XDP_QUEUES,
            "{name} has over {MAX_XDP_QUEUES} queues; use fewer with `ethtool -L {name}`"
        );
        // The kernel would bind the socket, and then quietly send nothing.
        ensure!(
            device.channels().is_none_or(|[_, transmit]| queue < transmit),
            "queue {queue} of {name} receives and cannot send; give it as many transmit queues as receive queues \
             with `ethtool -L {name}`"
        );
        options.check()?;
        let rings = retry_while_busy(|| Self::open(device, queue, options, layout)).map_err(|error| {
            let cause = explain(&error, device, options, layout);
            anyhow!("cannot bind an AF_XDP socket to queue {queue} of {name} ({error}): {cause}")
        })?;
        if let Some(budget) = options.busy_poll {
            rings.socket.prefer_busy_polling(budget).context(
                "cannot turn on `busy_poll`, which needs Linux 5.11, CAP_NET_ADMIN and CONFIG_NET_RX_BUSY_POLL",
            )?;
        }
        Ok(rings)
    }

    fn open(device: &Device, queue: u32, options: &RingOptions, layout: BufferLayout) -> io::Result<Self> {
        use libc::*;
        let (socket, slots) = (XdpSocket::new()?, options.ring_size);
        let metadata_bytes = if options.checksum_offload { METADATA_BYTES as u32 } else { 0 };
        let (offsets, ring_size) = (socket.ring_offsets()?, slots as usize);
        let longest = (layout.mtu + LINK_HEADERS).div_ceil(layout.frame_size - HEADROOM) as usize;
        let umem = Umem::register(&socket, BUFFERS_PER_SLOT * slots, layout.frame_size, metadata_bytes)?;
        let fill = (XDP_UMEM_FILL_RING, XDP_UMEM_PGOFF_FILL_RING, offsets.fr);
        let rx = (XDP_RX_RING, XDP_PGOFF_RX_RING as u64, offsets.rx);
        let tx = (XDP_TX_RING, XDP_PGOFF_TX_RING as u64, offsets.tx);
        let completion = (XDP_UMEM_COMPLETION_RING, XDP_UMEM_PGOFF_COMPLETION_RING, offsets.cr);
        let mut rings = Self {
            umem,
            fill: Producer(Ring::map(&socket, fill, 2 * slots)?),
            rx: Consumer::new(Ring::map(&socket, rx, slots)?),
            tx: Producer(Ring::map(&socket, tx, slots)?),
            completion: Consumer::new(Ring::map(&socket, completion, slots)?),
            socket,
            layout,
            joined: Vec::new(),
            unsplit: Vec::new(),
            sending: 0,
            sending_limit: ring_size - longest,
            ring_size,
            busy_poll: options.busy_poll.is_some(),
            always_wake: options.busy_poll.is_some() || !options.need_wakeup,
            stall: (0, 0),
            checksum_offload: options.checksum_offload,
        };
        // Some drivers take their buffers while binding.
        rings.refill(if layout.zero_copy { 2 * slots } else { slots });
        let flags = [
            if layout.zero_copy { XDP_ZEROCOPY } else { XDP_COPY },
            if layout.multi_buffer { XDP_USE_SG } else { 0 },
            if options.need_wakeup { XDP_USE_NEED_WAKEUP } else { 0 },
        ];
        rings.socket.bind(device.index, queue, flags.into_iter().sum())?;
        rings.socket.raise_transmit_budget(slots);
        Ok(rings)
    }

    pub fn layout(&self) -> BufferLayout {
        self.layout
    }

    /// The longest frame that one buffer holds.
    #[inline]
    fn capacity(&self) -> usize {
        (self.layout.frame_size - HEADROOM) as usize
    }

    /// Collects the parts of a multi-buffer frame. Its length is bounded, since all of it is in the RX ring at once.
    #[inline(never)]
    fn join(&mut self, part: &[u8], is_last: bool, each: &mut dyn FnMut(&[u8], &mut Self)) {
        self.joined.extend_from_slice(part);
        if is_last {
            let mut frame = std::mem::take(&mut self.joined);
            each(&frame, self);
            frame.clear();
            self.joined = frame;
        }
    }

    #[inline]
    fn prefetch(&self, ahead: u32) {
        if let Some(xdp_desc { addr, len, .. }) = self.rx.peek(ahead) {
            let start = self.umem.bytes(addr, 0).as_ptr().cast::<u8>().cast_const();
            prefetch::range(start..start.wrapping_add(len as usize));
        }
    }

    #[inline]
    fn refill(&mut self, buffers: u32) {
        (0..buffers).for_each(|_| self.fill.push(self.umem.allocate()));
        self.fill.publish();
    }

    #[inline(never)]
    fn split(&mut self, frame: &[u8], mut request: Option<Metadata>) {
        let mut parts = frame.chunks(self.capacity()).peekable();
        while let Some(part) = parts.next() {
            self.push(part.len(), if parts.peek().is_some() { XDP_PKT_CONTD } else { 0 }, |buffer| {
                buffer.copy_from_slice(part);
                request.take()
            });
        }
    }

    /// Puts one buffer into the TX ring. `write` fills it, and returns any metadata to place before it.
    #[inline(always)]
    fn push(&mut self, length: usize, mut options: u32, write: impl FnOnce(&mut [u8]) -> Option<Metadata>) {
        let addr = self.umem.allocate() + u64::from(HEADROOM);
        // SAFETY: the buffer was free, and holds these bytes.
        let buffer =
            unsafe { self.umem.bytes(addr - METADATA_BYTES as u64, METADATA_BYTES + length).as_mut() };
        let (before, frame) = buffer.split_at_mut(METADATA_BYTES);
        if let Some(metadata) = write(frame) {
            before.copy_from_slice(&metadata);
            options |= libc::XDP_TX_METADATA;
        }
        self.tx.push(xdp_desc { addr, len: length as u32, options });
        self.sending += 1;
    }

    fn has_stalled(&mut self, waiting: u32) -> bool {
        let taken = self.tx.pushed().wrapping_sub(waiting);
        let flushes = if taken == self.stall.0 { self.stall.1 + 1 } else { 0 };
        self.stall = (taken, flushes % STALLED_FLUSHES);
        flushes == STALLED_FLUSHES
    }

    fn reap(&mut self) {
        if self.completion.refresh() {
            while let Some(address) = self.completion.pop() {
                self.umem.free(address);
                self.sending -= 1;
            }
            self.completion.release();
        }
    }

    pub fn drops(&self) -> Result<Drops> {
        let counted = self.socket.statistics().context("cannot read the AF_XDP statistics")?;
        Ok(Drops {
            rx_ring_full: counted.rx_ring_full,
            rx_dropped: counted.rx_dropped,
            fill_ring_empty: counted.rx_fill_ring_empty_descs,
            invalid_descriptors: counted.rx_invalid_descs + counted.tx_invalid_descs,
        })
    }

    /// Counts the buffers that, by the rings' counters, are in none of their three places or in two. It should be zero.
    pub fn leaked_frames(&self) -> usize {
        let receiving = self.fill.pushed().wrapping_sub(self.rx.popped()) as usize;
        let sending = self.tx.pushed().wrapping_sub(self.completion.popped()) as usize;
        (BUFFERS_PER_SLOT as usize * self.ring_size).abs_diff(self.umem.free_count() + receiving + sending)
    }
}

impl FrameQueue for Rings {
    #[inline]
    fn receive(&mut self, budget: usize, mut each: impl FnMut(&[u8], &mut Self)) -> usize {
        if self.busy_poll && self.rx.waiting() == 0 {
            self.socket.wake_receive();
        }
        let (mut frames, mut buffers) = (0, 0);
        if self.rx.refresh() {
            (0..PREFETCH_FRAMES).for_each(|ahead| self.prefetch(ahead));
            while frames < budget
                && let Some(xdp_desc { addr, len, options }) = self.rx.pop()
            {
                self.prefetch(PREFETCH_FRAMES - 1);
                // SAFETY: the kernel has given the buffer up, and nothing else gets it before it is freed below.
                let bytes = unsafe { self.umem.bytes(addr, len as usize).as_ref() };
                if options & XDP_PKT_CONTD == 0 && self.joined.is_empty() {
                    each(bytes, self);
                } else {
                    self.join(bytes, options & XDP_PKT_CONTD == 0, &mut each);
                }
                self.umem.free(addr);
                frames += usize::from(options & XDP_PKT_CONTD == 0);
                buffers += 1;
            }
            self.rx.release();
            self.refill(buffers);
        }
        // A driver may ask for a wakeup just after the last refill. Without buffers it receives nothing, so no other
        // refill would follow.
        if self.layout.zero_copy && self.fill.needs_wakeup() {
            self.socket.wake_receive();
        }
        frames
    }

    #[inline]
    fn peek(&mut self, budget: usize, mut each: impl FnMut(&[u8])) {
        self.rx.refresh();
        let waiting = || (0..budget as u32).map_while(|ahead| self.rx.peek(ahead));
        let buffers = || waiting().map(|xdp_desc { addr, len, .. }| self.umem.bytes(addr, len as usize));
        buffers().for_each(|bytes| prefetch::lines::<1>(bytes.as_ptr().cast()));
        // SAFETY: the kernel has given the buffer up, and it stays in the RX ring meanwhile.
        buffers().for_each(|bytes| each(unsafe { bytes.as_ref() }));
    }

    /// Frames in the TX ring cannot be taken back. So their Ethernet headers are zeroed, and the next hop drops them
    /// without learning an address.
    fn cancel(&mut self) {
        for xdp_desc { addr, len, .. } in self.tx.untaken() {
            let header = self.umem.bytes(addr, ETHERNET_HEADER.min(len as usize));
            // SAFETY: the buffer has not been reaped, so nobody but the kernel uses it, and that only reads.
            unsafe { header.cast::<u8>().write_bytes(0, header.len()) };
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let mut counters = vec![
            ("frames_leaked", self.leaked_frames() as u64),
            ("rx_ring_waiting", self.rx.waiting().into()),
            ("queues_busy_polled", (self.busy_poll && self.socket.has_poller()).into()),
        ];
        if let Ok(drops) = self.drops() {
            counters.extend([
                ("rx_ring_full", drops.rx_ring_full),
                ("rx_dropped", drops.rx_dropped),
                ("fill_ring_empty", drops.fill_ring_empty),
                ("invalid_descriptors", drops.invalid_descriptors),
            ]);
        }
        counters
    }
}

impl Transmit for Rings {
    /// This makes no system call. Only `flush` gets a full ring moving again.
    #[inline]
    fn has_room(&mut self) -> bool {
        if self.sending > self.sending_limit {
            self.reap();
        }
        self.sending <= self.sending_limit
    }

    #[inline(always)]
    fn transmit(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let lengths = ETHERNET_HEADER..=(self.layout.mtu + LINK_HEADERS) as usize;
        if !self.has_room() || !lengths.contains(&length) {
            return false;
        }
        let offloaded = self.checksum_offload;
        let request = |frame: &mut [u8]| offloaded.then(|| checksum_request(frame));
        if length <= self.capacity() {
            self.push(
                length,
                0,
                #[inline(always)]
                |frame| {
                    fill(frame);
                    request(frame)
                },
            );
        } else {
            std::hint::cold_path();
            let mut frame = std::mem::take(&mut self.unsplit);
            frame.resize(length, 0);
            fill(&mut frame);
            let request = request(&mut frame);
            self.split(&frame, request);
            self.unsplit = frame;
        }
        true
    }

    fn flush(&mut self) -> bool {
        if self.sending == 0 {
            return false;
        }
        self.tx.publish();
        let mut waiting = self.tx.waiting();
        // Copy mode sends inside the call, a limited number at a time. Each round shortens the ring or is the last.
        while waiting > 0 && (self.always_wake || self.tx.needs_wakeup() || self.has_stalled(waiting)) {
            self.socket.wake_transmit();
            let before = std::mem::replace(&mut waiting, self.tx.waiting());
            if waiting >= before {
                break;
            }
        }
        self.reap();
        waiting > 0
    }

    #[inline]
    fn offloads_checksum(&self) -> bool {
        self.checksum_offload
    }
}

/// The descriptor is readable while received frames wait.
impl AsFd for Rings {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Builds the request for the device to compute a frame's TCP checksum. Other frames get an empty one, because a
/// zero-copy driver reads a request whatever the descriptor says, and would find that of the buffer's previous frame.
#[inline(never)]
fn checksum_request(frame: &mut [u8]) -> Metadata {
    let mut request = [0; METADATA_BYTES];
    if let Some((start, offset)) = leave_checksum_unfinished(frame) {
        request[..8].copy_from_slice(&u64::from(libc::XDP_TXMD_FLAGS_CHECKSUM).to_ne_bytes());
        request[8..12].copy_from_slice([start, offset].map(u16::to_ne_bytes).as_flattened());
    }
    request
}

fn explain(error: &io::Error, device: &Device, options: &RingOptions, layout: BufferLayout) -> String {
    let locked_mebibytes = options.locked_bytes(layout.frame_size).div_ceil(1 << 20);
    let Device { name, driver, .. } = device;
    match error.raw_os_error() {
        _ if is_taken(error) => {
            "another AF_XDP socket holds the queue, perhaps another switch's; `ss --xdp -p` names it".into()
        }
        Some(libc::EPERM | libc::EACCES) => Unavailable::not_permitted("do so").to_string(),
        Some(libc::ENOBUFS | libc::ENOMEM) => format!(
            "each queue locks {locked_mebibytes} MiB of memory; grant CAP_IPC_LOCK, raise the limit \
             (`ulimit -l`, or LimitMEMLOCK under systemd), or use smaller rings"
        ),
        Some(libc::ENODEV) => "the interface has gone".to_owned(),
        Some(libc::ENETDOWN) => format!("the interface is down; run `ip link set {name} up`"),
        Some(libc::EINVAL) if options.checksum_offload => {
            "`checksum_offload` needs Linux 6.11 or later".into()
        }
        _ if layout.zero_copy => {
            format!("driver {driver} has no zero-copy, or not with its present settings; allow copy mode")
        }
        _ => "the number of queues must not change meanwhile".to_owned(),
    }
}
