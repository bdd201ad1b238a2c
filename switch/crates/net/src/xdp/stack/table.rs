//! A flow's life in its stack: from the first frame, through its signals and its turns to send, to its removal.

use std::hash::Hasher;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use matip_common::prefetch;
use matip_common::time::Time;
use smoltcp::socket::tcp::State;

use super::{DEVICE_RETRY, Entry, Stage, Table};
use crate::xdp::flow;
use crate::xdp::flow::{Flow, Line};
use crate::xdp::frame::{Fault, FlowKey, Segment};
use crate::xdp::frame_queue::{FrameQueue, Void};
use crate::xdp::half_open::Handshake;
use crate::xdp::path::TooBig;
use crate::xdp::program::DIAL_PORTS;
use crate::xdp::udp_queue::Rejection;
use crate::xdp::wire_end::Sent;
use crate::{Signal, StreamId};

/// How often a dial asks for its next hop until that is known.
const RESOLVE_RETRY: Duration = Duration::from_millis(20);
/// A peer's write that took several segments has PSH on the last. Waiting this long for it keeps the write
/// whole, and so keeps down the frames that it leaves in.
const BURST_PATIENCE: Duration = Duration::from_micros(30);
/// A burst is not waited for beyond this, so that its ACK is not late.
const BURST_BYTES: usize = 8 << 10;

impl Table {
    pub(super) fn seed(&mut self) -> u64 {
        self.seeds.write_u64(self.now.0);
        self.seeds.finish()
    }

    #[inline]
    pub(super) fn touch(&mut self, index: usize) -> &mut Entry {
        let entry = &mut self.flows[index];
        if !std::mem::replace(&mut entry.touched, true) {
            self.touched.push(index);
        }
        entry
    }

    #[inline]
    fn change(&mut self, index: usize) {
        if !std::mem::replace(&mut self.flows[index].changed, true) {
            self.changed.push(index);
        }
    }

    pub(super) fn insert(&mut self, flow: Flow, port: usize, stage: Stage) -> usize {
        let key = flow.key;
        let [touched, changed, progress, signalled, timed_out, ended] = [false; 6];
        let index = self.flows.insert(Entry {
            flow,
            port,
            stage,
            touched,
            changed,
            progress,
            signalled,
            timed_out,
            ended,
            burst_until: Time(0),
        });
        self.by_key.insert(key, index);
        self.exchange.claim(&key, self.number);
        self.touch(index);
        index
    }

    fn remove(&mut self, index: usize) {
        self.by_key.remove(&self.flows.remove(index).flow.key);
        self.deadlines.set(index, Time::NEVER);
    }

    /// Has the flows of the port's next frames fetched into the cache.
    #[inline(never)]
    pub(super) fn anticipate(&mut self, port: &mut impl FrameQueue) {
        let Table { by_key, flows, expected, settings, .. } = self;
        port.peek(settings.batch, |frame| {
            expected.extend(Segment::parse(frame).and_then(|segment| by_key.get(&segment.key)));
        });
        expected.iter().for_each(|&index| prefetch::value(&flows[index]));
        expected.drain(..).for_each(|index| flows[index].flow.anticipate());
    }

    #[inline]
    pub(super) fn receive(&mut self, frame: &[u8], port: usize, out: &mut impl FrameQueue, seen: u64) {
        let Some(segment) = Segment::parse(frame) else { return self.receive_other(frame, out, seen) };
        match segment.verify() {
            Ok(()) => {}
            Err(Fault::UnfinishedChecksum) if self.settings.trust_unfinished_checksums => {}
            Err(_) => return self.tally.bad_checksums += 1,
        }
        let known =
            self.by_key.get(&segment.key).copied().filter(|&index| self.flows[index].stage == Stage::Open);
        let Some(index) = known.or_else(|| self.find_or_accept(&segment, frame, port, out, seen)) else {
            return;
        };
        if seen != 0 {
            self.exchange.claim(&segment.key, self.number);
        }
        let mut line = Line { port: out, sent: &mut self.sent, mtu: self.settings.mtu, now: self.now };
        let entry = &mut self.flows[index];
        entry.progress |= entry.flow.feed(&segment, &mut line);
        let in_burst =
            !segment.tcp.psh() && !segment.tcp.payload().is_empty() && entry.flow.unread() < BURST_BYTES;
        entry.burst_until = if in_burst { self.now + BURST_PATIENCE } else { Time(0) };
        self.change(index);
    }

    /// A frame that is no TCP segment.
    #[inline(never)]
    fn receive_other(&mut self, frame: &[u8], out: &mut impl FrameQueue, seen: u64) {
        let Some(report) = TooBig::parse(frame) else { return self.receive_datagram(frame) };
        if let Some(&index) = self.by_key.get(&report.key) {
            let mut line = Line { port: out, sent: &mut self.sent, mtu: self.settings.mtu, now: self.now };
            self.tally.too_big_reports += u64::from(self.flows[index].flow.note_too_big(&report, &mut line));
        } else if self.exchange.hand_over(&report.key, frame, seen | 1 << self.number) {
            self.tally.frames_handed_over += 1;
        } else {
            self.tally.strays += 1;
        }
    }

    fn receive_datagram(&mut self, frame: &[u8]) {
        match self.lane.as_ref().map_or(Err(Rejection::Malformed), |lane| lane.receive(frame)) {
            Ok(()) => {}
            Err(Rejection::Malformed) => self.tally.malformed_frames += 1,
            Err(Rejection::Checksum) => self.tally.bad_checksums += 1,
            Err(Rejection::Full) => self.tally.datagrams_overrun += 1,
        }
    }

    /// The flow for a segment that is not simply an open connection's.
    #[cold]
    fn find_or_accept(
        &mut self,
        segment: &Segment<'_>,
        frame: &[u8],
        port: usize,
        out: &mut impl FrameQueue,
        seen: u64,
    ) -> Option<usize> {
        if let Some(&index) = self.by_key.get(&segment.key) {
            match self.flows[index].stage {
                Stage::Closing(_) if segment.is_syn() => self.remove(index),
                _ => return Some(index),
            }
        }
        if self.half_open.get(&segment.key, self.now).is_some_and(|begun| begun.is_completed_by(segment)) {
            return self.accept(&segment.key, port);
        }
        let local = segment.key.local();
        let listens = |at: &SocketAddr| {
            at.port() == local.port() && (at.ip() == local.ip() || at.ip().is_unspecified())
        };
        let unicast = |address: IpAddr| {
            !(address.is_multicast() || address.is_unspecified() || address == IpAddr::from([255; 4]))
        };
        if !unicast(local.ip()) || !unicast(segment.key.peer().ip()) {
            self.tally.malformed_frames += 1;
        } else if segment.is_syn() && self.settings.listeners.iter().any(listens) {
            self.answer(segment, out);
        } else if self.exchange.hand_over(&segment.key, frame, seen | 1 << self.number) {
            self.tally.frames_handed_over += 1;
        } else {
            self.tally.strays += 1;
            flow::reject(
                segment,
                &mut Line { port: out, sent: &mut self.sent, mtu: self.settings.mtu, now: self.now },
            );
        }
        None
    }

    /// Answers a SYN, once. If the answer is lost the peer asks again, and gets the same one.
    fn answer(&mut self, syn: &Segment<'_>, out: &mut impl FrameQueue) {
        let begun = self.half_open.get(&syn.key, self.now);
        let repeated = begun.filter(|begun| begun.syn().tcp.seq_number() == syn.tcp.seq_number());
        let seed = repeated.map(|begun| begun.seed).unwrap_or_else(|| self.seed());
        let mut line = Line { port: out, sent: &mut self.sent, mtu: self.settings.mtu, now: self.now };
        if let Some(first_sent) = flow::answer(syn, seed, &mut self.spare_window, &mut line) {
            let handshake = Handshake { syn: syn.without_payload(), seed, answered: self.now, first_sent };
            self.tally.handshakes_dropped +=
                self.half_open.insert(syn.key, handshake, &self.settings.allowed);
            self.exchange.claim(&syn.key, self.number);
        }
    }

    /// Makes the flow of a half-open connection, by going through its SYN and our answer again.
    fn accept(&mut self, key: &FlowKey, port: usize) -> Option<usize> {
        let begun = self.half_open.remove(key)?;
        let mut line =
            Line { port: &mut Void, sent: &mut Sent::default(), mtu: self.settings.mtu, now: begun.answered };
        let flow = Flow::accept(&begun.syn(), begun.seed, self.settings.window_bytes, &mut line)?;
        Some(self.insert(flow, port, Stage::Handshake))
    }

    #[inline]
    pub(super) fn signal(&mut self, index: usize, signals: &mut Vec<Signal>) {
        let Some(entry) = self.flows.get_mut(index) else { return };
        if self.now < entry.burst_until {
            return self.changed.push(index);
        }
        entry.changed = false;
        let entry = self.touch(index);
        let stream = StreamId(index);
        if entry.stage != Stage::Open {
            let (local, peer) = (entry.flow.key.local(), entry.flow.key.peer());
            match (entry.stage, entry.flow.state()) {
                (Stage::Handshake, State::Established | State::CloseWait) => {
                    signals.push(Signal::Accepted { stream, local, peer });
                }
                (Stage::Dialling, State::Established | State::CloseWait) => {
                    signals.push(Signal::Connected { stream, local })
                }
                (Stage::Dialling, State::Closed) => {}
                (Stage::Closing(_), _) => {
                    entry.flow.read(&mut |_| {});
                    return;
                }
                _ => return,
            }
            entry.stage = Stage::Open;
        }
        if !entry.signalled && entry.flow.is_readable() {
            entry.signalled = true;
            signals.push(Signal::Readable(stream));
        }
        // A writer that waits for room has to learn of a break too.
        if std::mem::take(&mut entry.progress) || entry.flow.state() == State::Closed {
            signals.push(Signal::Progress(stream));
        }
    }

    /// Gives a touched flow its turn to send.
    #[inline]
    pub(super) fn send(&mut self, index: usize, ports: &mut [impl FrameQueue]) {
        let Some(entry) = self.flows.get_mut(index) else { return };
        entry.touched = false;
        let before = self.sent.frames;
        let mut line = Line {
            port: &mut ports[entry.port],
            sent: &mut self.sent,
            mtu: self.settings.mtu,
            now: self.now,
        };
        let mut due = self.now + RESOLVE_RETRY;
        if entry.flow.has_next_hop() {
            due = entry.flow.send(&mut line);
            if due <= self.now {
                line.port.flush();
                due = entry.flow.send(&mut line).max(self.now + DEVICE_RETRY);
            }
        } else {
            self.exchange.ask_next_hop(entry.flow.key, self.number);
        }
        if std::mem::take(&mut entry.timed_out)
            && self.sent.frames > before
            && entry.flow.note_timeout(self.sent.payload)
        {
            // The next hop may have changed without a word from it.
            self.tally.timeouts += 1;
            self.exchange.ask_next_hop(entry.flow.key, self.number);
        }
        match (entry.stage, entry.flow.state()) {
            (Stage::Open | Stage::Dialling, State::Closed) if !std::mem::replace(&mut entry.ended, true) => {
                self.change(index)
            }
            (Stage::Open | Stage::Dialling, _)
            | (Stage::Handshake, State::Established | State::CloseWait) => {}
            (Stage::Closing(until), state)
                if until > self.now && !matches!(state, State::Closed | State::TimeWait) =>
            {
                due = due.min(until);
            }
            (stage, _) => {
                self.tally.handshakes_dropped += u64::from(stage == Stage::Handshake);
                return self.remove(index);
            }
        }
        self.deadlines.set(index, due);
    }

    /// Each stack dials from its own ports, picked at random (RFC 6056).
    pub(super) fn free_port(&mut self, local: IpAddr, peer: SocketAddr) -> Option<FlowKey> {
        let (stacks, number) = (self.exchange.stacks(), self.number);
        let ports = DIAL_PORTS.filter(move |&port| usize::from(port) % stacks == number);
        let skipped = self.seed() as usize % (DIAL_PORTS.len() / stacks);
        let keys = ports
            .clone()
            .skip(skipped)
            .chain(ports)
            .map(|port| FlowKey::new(SocketAddr::new(local, port), peer));
        keys.into_iter().find(|key| !self.by_key.contains_key(key))
    }
}
