//! Simulates a bad cable: copies frames between two interfaces, and loses, duplicates, delays and reorders some. It
//! replaces netem, which not every kernel has, and a seed makes its choices repeatable.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use libc::{PACKET_AUXDATA, SOL_PACKET};
use matip_net::packet;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{self, SendFlags};

use super::bottleneck::{Bottleneck, BottleneckQueue};

/// How much longer than the others a reordered frame is held.
const REORDER_DELAY: Duration = Duration::from_millis(2);
/// The most frames that one direction can delay. Further frames are dropped.
const MAX_HELD_FRAMES: usize = 16_384;
const SOCKET_BUFFER_BYTES: usize = 16 << 20;
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(20);
const ETHERNET_HEADER: usize = 14;
const FRAMES_PER_ROUND: usize = 64;

/// The faults to inject, in each direction. ARP and ICMPv6 are only delayed, since one lost neighbour solicitation
/// would stall a test for a second.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// The share of frames that are lost, from 0 to 1.
    pub loss: f64,
    /// The share of frames that are held back for later ones to overtake.
    pub reorder: f64,
    /// The share of frames that arrive twice.
    pub duplicate: f64,
    /// The one-way delay.
    pub delay: Duration,
    /// Frames pass this narrow link before their delay.
    pub bottleneck: Option<Bottleneck>,
    pub seed: u64,
    /// Packets from the switch that exceed this length are dropped, with no ICMP error.
    pub black_hole: Option<usize>,
    /// The switch receives TCP tagged with this VLAN, and must tag what it sends or lose it. ARP and neighbour
    /// discovery stay untagged. This imitates a VLAN device, which not every kernel supports.
    pub vlan: Option<u16>,
}

/// Frame counts of both directions together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ForwarderCounts {
    pub forwarded: u64,
    /// Frames dropped by an injected fault.
    pub dropped: u64,
    pub reordered: u64,
    pub duplicated: u64,
    /// Frames dropped because the bottleneck's queue was full.
    pub tail_dropped: u64,
    /// Frames dropped because the delay queue was full, or the outgoing interface refused them.
    pub overflowed: u64,
}

#[derive(Default)]
struct Shared {
    stop: AtomicBool,
    counts: Mutex<ForwarderCounts>,
}

pub struct Forwarder {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Forwarder {
    /// Forwards between two interfaces of the calling thread's namespace. The first one leads to the switch.
    pub fn start(device_indexes: [u32; 2], faults: Faults) -> io::Result<Self> {
        let (left, right) = (packet_socket(device_indexes[0])?, packet_socket(device_indexes[1])?);
        let mut forwarder = Self { shared: Arc::default(), threads: Vec::new() };
        let mut seeds = fastrand::Rng::with_seed(faults.seed);
        for (from, to, from_switch) in [(left.try_clone()?, right.try_clone()?, true), (right, left, false)] {
            let (random, held, shared) = (seeds.fork(), BTreeMap::new(), Arc::clone(&forwarder.shared));
            let queue = faults.bottleneck.map(|link| BottleneckQueue::new(link, Instant::now()));
            let direction =
                OneWayPath { from, to, from_switch, faults, random, queue, held, arrivals: 0, shared };
            let thread = thread::Builder::new().name("forwarder".into()).spawn(|| direction.run())?;
            forwarder.threads.push(thread);
        }
        Ok(forwarder)
    }

    pub fn counts(&self) -> ForwarderCounts {
        *self.shared.counts.lock()
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.shared.stop.store(true, Relaxed);
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

struct OneWayPath {
    from: OwnedFd,
    to: OwnedFd,
    from_switch: bool,
    faults: Faults,
    random: fastrand::Rng,
    queue: Option<BottleneckQueue>,
    /// Delayed frames, ordered by the time they are due and then by arrival.
    held: BTreeMap<(Instant, u64), Vec<u8>>,
    arrivals: u64,
    shared: Arc<Shared>,
}

impl OneWayPath {
    fn run(mut self) {
        let mut buffer = vec![0; 1 << 17];
        while !self.shared.stop.load(Relaxed) {
            self.wait();
            for _ in 0..FRAMES_PER_ROUND {
                let Some((length, vlan)) = receive(&self.from, &mut buffer) else { break };
                self.admit(&buffer[..length], vlan);
            }
            self.release();
        }
    }

    fn wait(&self) {
        let next = self.held.keys().next().map(|(due, _)| due.saturating_duration_since(Instant::now()));
        let timeout = Timespec::try_from(next.unwrap_or(Duration::MAX).min(STOP_CHECK_INTERVAL)).ok();
        // An interrupted wait only starts the next round early.
        let _ = poll(&mut [PollFd::new(&self.from, PollFlags::IN)], timeout.as_ref());
    }

    fn admit(&mut self, frame: &[u8], vlan: Option<u16>) {
        let mut frame = frame.to_vec();
        let now = Instant::now();
        if is_neighbour_discovery(&frame) {
            return self.hold(frame, now + self.faults.delay);
        }
        let is_too_long = self.faults.black_hole.is_some_and(|mtu| frame.len() > ETHERNET_HEADER + mtu);
        let is_refused = self.from_switch && (is_too_long || vlan != self.faults.vlan);
        if let Some(vlan) = self.faults.vlan.filter(|_| !self.from_switch) {
            frame.splice(12..12, [[0x81, 0x00], vlan.to_be_bytes()].concat());
        }
        if self.random.f64() < self.faults.loss || is_refused {
            self.shared.counts.lock().dropped += 1;
            return;
        }
        let Some(sent) = self.queue.as_mut().map_or(Some(now), |queue| queue.enqueue(frame.len(), now))
        else {
            self.shared.counts.lock().tail_dropped += 1;
            return;
        };
        let due = sent + self.faults.delay;
        let is_reordered = self.random.f64() < self.faults.reorder;
        if self.faults.duplicate > 0.0 && self.random.f64() < self.faults.duplicate {
            self.shared.counts.lock().duplicated += 1;
            self.hold(frame.clone(), due);
        }
        if is_reordered {
            self.shared.counts.lock().reordered += 1;
        }
        self.hold(frame, if is_reordered { due + REORDER_DELAY } else { due });
    }

    fn hold(&mut self, frame: Vec<u8>, due: Instant) {
        if self.held.len() == MAX_HELD_FRAMES {
            self.shared.counts.lock().overflowed += 1;
            return;
        }
        self.arrivals += 1;
        self.held.insert((due, self.arrivals), frame);
    }

    fn release(&mut self) {
        let now = Instant::now();
        while let Some(first) = self.held.first_entry().filter(|first| first.key().0 <= now) {
            match net::send(&self.to, &first.remove(), SendFlags::DONTWAIT) {
                Ok(_) => self.shared.counts.lock().forwarded += 1,
                Err(_) => self.shared.counts.lock().overflowed += 1,
            };
        }
    }
}

/// Whether a frame is ARP or ICMPv6. A multicast report has a hop-by-hop header before its ICMPv6.
fn is_neighbour_discovery(frame: &[u8]) -> bool {
    matches!(frame.get(12..), Some([0x08, 0x06, ..] | [0x86, 0xdd, _, _, _, _, _, _, 0 | 58, ..]))
}

/// Reads a waiting frame, and returns its length and its VLAN, which the kernel reports as a control message.
fn receive(socket: &OwnedFd, buffer: &mut [u8]) -> Option<(usize, Option<u16>)> {
    #[repr(C)]
    struct Control(libc::cmsghdr, libc::tpacket_auxdata);
    // SAFETY: both are plain data, for which zeros are valid.
    let (mut control, mut message): (Control, libc::msghdr) = unsafe { std::mem::zeroed() };
    let mut part = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
    (message.msg_control, message.msg_controllen) = ((&raw mut control).cast(), size_of::<Control>() as _);
    // SAFETY: `message` points at `buffer` and `control`, with their lengths.
    let length = unsafe { libc::recvmsg(socket.as_raw_fd(), &raw mut message, libc::MSG_DONTWAIT) };
    let is_tagged = control.1.tp_status & libc::TP_STATUS_VLAN_VALID != 0;
    Some((length.try_into().ok()?, is_tagged.then_some(control.1.tp_vlan_tci & 0x0FFF)))
}

/// Opens a packet socket that receives every frame arriving on one interface, and sends on it.
fn packet_socket(device_index: u32) -> io::Result<OwnedFd> {
    let socket = packet::open(device_index, libc::ETH_P_ALL as u16)?;
    net::sockopt::set_socket_recv_buffer_size_force(&socket, SOCKET_BUFFER_BYTES)?;
    let (fd, on): (_, libc::c_int) = (socket.as_raw_fd(), 1);
    // SAFETY: the kernel reads the four bytes of `on`.
    let status = unsafe { libc::setsockopt(fd, SOL_PACKET, PACKET_AUXDATA, (&raw const on).cast(), 4) };
    if status == 0 { Ok(socket) } else { Err(io::Error::last_os_error()) }
}
