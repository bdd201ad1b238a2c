//! The `xdp` backend of one worker on one interface. It moves frames between the worker's queues and its TCP
//! [`Endpoint`], passes on the frames that belong to UDP or to another worker, and follows a bond's failovers.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use matip_common::prefetch;
use matip_common::time::Time;
pub use matip_tcp::EndpointSettings;
use matip_tcp::{Endpoint, Handled, TRANSMIT_RETRY, TooBig};

use super::datagram::Datagram;
use super::frame::{ChecksumError, EthernetHeader, FlowKey};
use super::frame_queue::FrameQueue;
use super::handoff::{FlowHandoff, HandoffMessage};
use super::keys::DIAL_PORTS;
use super::segment::Segment;
use super::udp_queue::UdpQueue;
use crate::{Backend, ReadStatus, Reader, Signal, StreamId, TcpStats};

/// While frames wait, a turn takes a batch of them for each so many connections. A turn that hears from only a few
/// connections has a message or two for each of many others, and so sends frames that are half empty.
const CONNECTIONS_PER_BATCH: usize = 16;
/// This bounds how long a turn's output waits.
const MAX_BATCHES: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct StackSettings {
    pub tcp: EndpointSettings,
    /// For each queue, the bond member that it is on. This may be empty if there is only one device.
    pub devices: Vec<usize>,
    /// The most frames that are taken from one queue at a time.
    pub batch: usize,
    /// Whether to accept the unfinished checksums of a sender on this machine, which is safe on a virtual device.
    pub trust_unfinished_checksums: bool,
}

#[derive(Default)]
struct FrameCounters {
    frames_received: u64,
    bytes_received: u64,
    udp_frames_sent: u64,
    udp_bytes_sent: u64,
    /// Frames that arrived on this worker's queue for another worker's connection.
    frames_handed_over: u64,
    /// Frames that arrived on a member that its bond does not use.
    frames_on_backup: u64,
    frames_malformed: u64,
    bad_checksums: u64,
    /// Datagrams dropped because their worker had too many waiting.
    datagrams_overrun: u64,
    /// Segments that belonged to no connection of any worker.
    stray_segments: u64,
}

pub struct Stack<Q> {
    queues: Vec<Q>,
    /// The indexes of the queues on active bond members. There is at least one.
    active: Vec<usize>,
    /// The bit mask of members from which `active` was computed.
    active_devices: u32,
    /// This worker's part of [`DIAL_PORTS`].
    dial_ports: Vec<u16>,
    now: Time,
    /// Whether a queue still held frames after the last flush.
    has_unsent: bool,
    demux: Demux,
}

/// Passes each received frame to where it belongs. It is apart from the queues, which are borrowed while they deliver.
struct Demux {
    settings: StackSettings,
    tcp: Endpoint,
    udp: Option<UdpQueue>,
    handoff: Arc<FlowHandoff>,
    /// This stack's index in `handoff`.
    number: usize,
    counters: FrameCounters,
}

impl<Q: FrameQueue> Stack<Q> {
    pub fn new(
        queues: Vec<Q>,
        settings: StackSettings,
        handoff: Arc<FlowHandoff>,
        number: usize,
    ) -> io::Result<Self> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(io::Error::other)?;
        let tcp = Endpoint::new(settings.tcp.clone(), secret);
        let stacks = handoff.mailboxes.len();
        let mut stack = Stack {
            queues,
            active: Vec::new(),
            active_devices: 0,
            dial_ports: DIAL_PORTS.filter(|&port| usize::from(port) % stacks == number).collect(),
            now: Time::default(),
            has_unsent: false,
            demux: Demux { settings, tcp, udp: None, handoff, number, counters: FrameCounters::default() },
        };
        stack.follow_bond();
        Ok(stack)
    }

    /// Moves the connections to the bond members that are active now, and cancels the frames that wait on the others.
    /// Those would leave when the carrier returns, however late, and attract the partners' traffic to that member.
    #[cold]
    fn follow_bond(&mut self) {
        self.active_devices = self.demux.handoff.active_devices();
        for queue in std::mem::take(&mut self.active) {
            if !self.is_active(queue) {
                self.queues[queue].cancel();
            }
        }
        self.active = (0..self.queues.len()).filter(|&queue| self.is_active(queue)).collect();
        self.demux.tcp.set_queues(self.active.clone());
    }

    /// Drops the frames that arrive on inactive members, as the bond would. They are copies that the network has
    /// flooded, or the peer retransmits them after the failover.
    fn discard_backup_frames(&mut self) {
        for queue in 0..self.queues.len() {
            if !self.is_active(queue) {
                let count = self.queues[queue].receive(self.demux.settings.batch, |_, _| {});
                self.demux.counters.frames_on_backup += count as u64;
            }
        }
    }

    #[inline]
    fn is_active(&self, queue: usize) -> bool {
        self.active_devices & 1 << self.demux.settings.devices.get(queue).unwrap_or(&0) != 0
    }

    pub(super) fn set_udp_queue(&mut self, udp: UdpQueue) {
        self.demux.udp = Some(udp);
    }

    pub fn handoff(&self) -> &Arc<FlowHandoff> {
        &self.demux.handoff
    }

    pub(super) fn mtu(&self) -> usize {
        self.demux.settings.tcp.mtu
    }
}

impl Demux {
    /// `out` is the queue with the index `queue`. `seen` has a bit for each other stack that has tried the frame.
    #[inline(always)]
    fn handle_frame(
        &mut self,
        frame: &[u8],
        queue: usize,
        out: &mut impl FrameQueue,
        seen: u64,
        reader: &mut dyn Reader,
    ) {
        let Some(segment) = Segment::parse(frame) else { return self.handle_other(frame, seen) };
        if !self.is_intact(segment.verify()) {
            return self.counters.bad_checksums += 1;
        }
        match self.tcp.handle_segment(&segment, queue, out, |stream, bytes| reader.take(stream, bytes)) {
            Handled::Existing if seen == 0 => {}
            handled => self.follow_up(handled, segment, frame, out, seen),
        }
    }

    #[inline(never)]
    fn handle_handed_over(
        &mut self,
        frame: Vec<u8>,
        queue: usize,
        out: &mut impl FrameQueue,
        seen: u64,
        reader: &mut dyn Reader,
    ) {
        self.handle_frame(&frame, queue, out, seen, reader);
        self.handoff.recycle(frame);
    }

    /// Deals with a segment that is not simply for a connection on its own queue.
    #[cold]
    fn follow_up(
        &mut self,
        handled: Handled,
        segment: Segment,
        frame: &[u8],
        out: &mut impl FrameQueue,
        seen: u64,
    ) {
        match handled {
            Handled::Existing | Handled::Handshake => self.handoff.claim(&segment.key, self.number),
            Handled::BadAddress => self.counters.frames_malformed += 1,
            Handled::Unknown if self.hand_over(&segment.key, frame, seen) => {}
            Handled::Unknown => self.tcp.reject(&segment, out),
        }
    }

    /// Handles a frame that is not a TCP segment: a UDP datagram, or an ICMP report.
    #[inline(never)]
    fn handle_other(&mut self, frame: &[u8], seen: u64) {
        if let Some((udp, datagram)) = self.udp.as_ref().zip(Datagram::parse(frame)) {
            let reply = Some(EthernetHeader::reversed(datagram.ethernet));
            if !self.is_intact(datagram.verify()) {
                self.counters.bad_checksums += 1;
            } else if !udp.forward(datagram.key, reply, datagram.payload()) {
                self.counters.datagrams_overrun += 1;
            }
        } else if let Some(report) = TooBig::parse(frame) {
            if !self.tcp.handle_too_big(&report) {
                self.hand_over(&report.key, frame, seen);
            }
        } else {
            self.counters.frames_malformed += 1;
        }
    }

    #[inline]
    fn is_intact(&self, checksums: Result<(), ChecksumError>) -> bool {
        checksums.is_ok()
            || (checksums == Err(ChecksumError::Unfinished) && self.settings.trust_unfinished_checksums)
    }

    /// Offers the frame to another stack. Returns false if all have tried it.
    #[cold]
    fn hand_over(&mut self, key: &FlowKey, frame: &[u8], seen: u64) -> bool {
        let is_handed_over = self.handoff.hand_over(key, frame, seen | 1 << self.number);
        self.counters.frames_handed_over += u64::from(is_handed_over);
        self.counters.stray_segments += u64::from(!is_handed_over);
        is_handed_over
    }

    #[inline(never)]
    fn prefetch(&mut self, queue: &mut impl FrameQueue, reader: &mut dyn Reader) {
        queue.peek(self.settings.batch, |frame| self.tcp.expect(frame));
        self.tcp.prefetch(|streams| reader.prefetch(streams));
    }
}

impl<Q: FrameQueue> Backend for Stack<Q> {
    fn poll(&mut self, now: Time, signals: &mut Vec<Signal>) -> bool {
        self.poll_with(now, signals, &mut ())
    }

    fn poll_with(&mut self, now: Time, signals: &mut Vec<Signal>, reader: &mut dyn Reader) -> bool {
        if self.demux.handoff.active_devices() != self.active_devices {
            self.follow_bond();
        }
        if self.active.len() < self.queues.len() {
            self.discard_backup_frames();
        }
        self.now = now;
        let Stack { queues, active, demux, .. } = self;
        demux.tcp.handle_time(now);
        let (batch, mut frames, mut bytes) = (demux.settings.batch, 0, 0);
        let batches = (demux.tcp.connections() / CONNECTIONS_PER_BATCH).clamp(1, MAX_BATCHES);
        for &queue in &*active {
            for _ in 0..batches {
                if demux.tcp.connections() > prefetch::CONNECTION_THRESHOLD {
                    demux.prefetch(&mut queues[queue], reader);
                }
                let count = queues[queue].receive(batch, |frame, out| {
                    bytes += frame.len();
                    demux.handle_frame(frame, queue, out, 0, reader);
                });
                frames += count;
                if count < batch {
                    break;
                }
            }
        }
        demux.counters.frames_received += frames as u64;
        demux.counters.bytes_received += bytes as u64;
        for _ in 0..batch * batches {
            match demux.handoff.mailboxes[demux.number].receive() {
                None => break,
                Some(HandoffMessage::NextHop(key, ethernet)) => demux.tcp.handle_next_hop(key, ethernet),
                Some(HandoffMessage::Frame { bytes, seen }) => {
                    demux.handle_handed_over(bytes, active[0], &mut queues[active[0]], seen, reader);
                    frames += 1;
                }
            }
        }
        demux.tcp.handle_timeouts();
        demux.tcp.poll_signals(signals);
        frames > 0
    }

    fn dial(&mut self, local: Option<IpAddr>, peer: SocketAddr) -> io::Result<StreamId> {
        let local = local.ok_or(ErrorKind::AddrNotAvailable)?;
        let stream = self.demux.tcp.dial(local, &self.dial_ports, peer)?;
        self.demux.handoff.claim(&self.demux.tcp.flow_key(stream), self.demux.number);
        Ok(stream)
    }

    #[inline]
    fn read(&mut self, stream: StreamId, sink: &mut dyn FnMut(&[u8])) -> ReadStatus {
        self.demux.tcp.read(stream, sink)
    }

    #[inline]
    fn write(&mut self, stream: StreamId, bytes: &[u8]) -> Result<usize, ErrorKind> {
        self.demux.tcp.write(stream, bytes)
    }

    #[inline]
    fn acknowledged(&mut self, stream: StreamId, _fresh: bool) -> u64 {
        self.demux.tcp.acknowledged(stream)
    }

    fn send_window(&mut self, stream: StreamId) -> usize {
        self.demux.tcp.stats(stream).send_window
    }

    fn tcp_stats(&mut self, stream: StreamId) -> Option<TcpStats> {
        Some(self.demux.tcp.stats(stream))
    }

    fn close(&mut self, stream: StreamId, reset: bool) {
        self.demux.tcp.close(stream, reset);
    }

    fn flush(&mut self) {
        let Demux { tcp, udp, handoff, number, counters, .. } = &mut self.demux;
        tcp.poll_transmit(&mut self.queues);
        while let Some(key) = tcp.poll_next_hop_query() {
            handoff.ask_next_hop(key, *number);
        }
        while let Some(udp) = udp
            && let Some(length) = udp.transmit_one(&mut self.queues[self.active[0]])
        {
            counters.udp_frames_sent += 1;
            counters.udp_bytes_sent += length as u64;
        }
        self.has_unsent = self.active.iter().fold(false, |any, &queue| self.queues[queue].flush() | any);
    }

    fn due(&self) -> Time {
        if !self.demux.handoff.mailboxes[self.demux.number].is_empty() {
            return self.now;
        }
        let retry = if self.has_unsent { self.now + TRANSMIT_RETRY } else { Time::NEVER };
        self.demux.tcp.poll_timeout().min(retry)
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.queues.iter().filter_map(Q::descriptor).collect()
    }

    fn counters(&self) -> BTreeMap<&'static str, u64> {
        let own = &self.demux.counters;
        let mut counts = BTreeMap::from([
            ("frames_received", own.frames_received),
            ("bytes_received", own.bytes_received),
            ("frames_sent", own.udp_frames_sent),
            ("bytes_sent", own.udp_bytes_sent),
            ("frames_handed_over", own.frames_handed_over),
            ("frames_on_backup", own.frames_on_backup),
            ("frames_malformed", own.frames_malformed),
            ("bad_checksums", own.bad_checksums),
            ("datagrams_overrun", own.datagrams_overrun),
            ("stray_segments", own.stray_segments),
        ]);
        for (name, count) in self.queues.iter().flat_map(Q::counters).chain(self.demux.tcp.counters()) {
            *counts.entry(name).or_default() += count;
        }
        counts
    }

    fn is_empty(&self) -> bool {
        self.demux.tcp.connections() == 0
    }
}

#[cfg(test)]
mod tests {
    use matip_common::mailbox::Waker;
    use matip_tcp::Transmit;

    use super::*;

    /// A queue in which this many empty frames wait.
    struct Backlog(usize);

    impl Transmit for Backlog {
        fn has_room(&mut self) -> bool {
            false
        }

        fn transmit(&mut self, _: usize, _: impl FnOnce(&mut [u8])) -> bool {
            false
        }
    }

    impl FrameQueue for Backlog {
        fn receive(&mut self, budget: usize, mut each: impl FnMut(&[u8], &mut Self)) -> usize {
            let count = budget.min(self.0);
            self.0 -= count;
            (0..count).for_each(|_| each(&[], self));
            count
        }
    }

    #[test]
    fn a_turn_takes_more_of_a_backlog_the_more_connections_there_are() {
        for (connections, waiting, expected) in
            [(0, 999, 10), (31, 999, 10), (64, 999, 40), (64, 25, 25), (500, 999, 160)]
        {
            let handoff = FlowHandoff::new(&[Waker::new().unwrap()], |_| None).unwrap();
            let settings = StackSettings { batch: 10, ..StackSettings::default() };
            let mut stack = Stack::new(vec![Backlog(waiting)], settings, handoff, 0).unwrap();
            for _ in 0..connections {
                stack.dial(Some([192, 0, 2, 1].into()), ([192, 0, 2, 2], 351).into()).unwrap();
            }
            assert!(stack.poll(Time(0), &mut Vec::new()));
            assert_eq!(waiting - stack.queues[0].0, expected, "{connections} connections");
        }
    }
}
