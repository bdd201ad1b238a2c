//! The state machine of one connection (RFC 9293, 3.10). It checks each segment, gives the ACK to the [`Sender`] and
//! the payload to the [`Receiver`], and puts what both have to say into outgoing segments.

use std::io::ErrorKind;
use std::mem::take;
use std::time::Duration;

use matip_common::limits;
use matip_common::time::Time;

use crate::buffer::Pool;
use crate::delayed_ack::DelayedAck;
use crate::flight::Ack;
use crate::frame::{EthernetHeader, FlowKey};
use crate::handshake::{self, Handshake, SynOptions};
use crate::opening::{Opening, Step};
use crate::receiver::{Arrival, Receiver, UNSCALED_WINDOW};
use crate::route::Route;
use crate::rtt::Rtt;
use crate::segment::{ACK, FIN, NOP, Options, PSH, RST, SACK, SYN, Segment, TIMESTAMPS_BYTES, Timestamps};
use crate::sender::{Expiry, Sender};
use crate::sequence::{Seq, after_syn, extend, is_before};
use crate::template::Outgoing;
use crate::turn::Turn;
use crate::{ReadStatus, TcpStats, TooBig, Transmit};

/// The least time between ACKs that answer unacceptable segments. It keeps two confused ends from answering each other
/// without pause (RFC 5961, 7).
const CHALLENGE_INTERVAL: Duration = Duration::from_millis(500);
const MAX_OPTION_BYTES: usize = 40;

/// The closing states of the RFC are `Established` here. They differ only in which FINs have passed, and the sender and
/// the receiver know that.
pub enum State {
    Opening(Box<Opening>),
    Established,
    Closed(ErrorKind),
}

/// A segment that is to be sent although there is no data for it.
#[derive(Clone, Copy, PartialEq)]
enum Control {
    Syn,
    /// A keep-alive, or a probe of a shut window.
    Probe,
    Reset,
}

pub struct Connection {
    pub key: FlowKey,
    state: State,
    sender: Sender,
    receiver: Receiver,
    ack: DelayedAck,
    route: Route,
    control: Option<Control>,
    /// What the peer's SYN offered, and both ends now use.
    options: SynOptions,
    own_scale: u8,
    /// IRS.
    peer_initial: u32,
    /// Probes sent since the peer was last heard.
    probes: u8,
    /// TS.Recent. It never grows stale (RFC 7323, 5.5), since a silent connection ends long before.
    recent_timestamp: u32,
    timestamp_offset: u32,
    heard: Time,
    /// When to look whether the peer has gone silent, and whether a lowered MTU has run out.
    check_at: Time,
    challenge_at: Time,
}

impl Connection {
    fn new(key: FlowKey, handshake: &Handshake, turn: &Turn) -> Connection {
        Connection {
            key,
            state: State::Established,
            sender: Sender::new(after_syn(handshake.initial)),
            receiver: Receiver::default(),
            ack: DelayedAck::new(0),
            route: Route::new(&key, turn.interface_mtu),
            control: None,
            options: handshake.options,
            own_scale: 0,
            peer_initial: 0,
            probes: 0,
            recent_timestamp: 0,
            timestamp_offset: handshake.timestamp_offset,
            heard: turn.now,
            check_at: turn.now + limits::TCP_KEEP_ALIVE,
            challenge_at: Time(0),
        }
    }

    /// The SYN leaves once the next hop is known.
    pub fn dial(key: FlowKey, handshake: Handshake, turn: &Turn) -> Connection {
        let state = State::Opening(Opening::new(handshake).into());
        Connection { state, control: Some(Control::Syn), ..Connection::new(key, &handshake, turn) }
    }

    /// `segment` has completed the handshake, and is to be handled next.
    pub fn accept(handshake: &Handshake, segment: &Segment, turn: &mut Turn) -> Connection {
        let mut connection = Connection::new(segment.key, handshake, turn);
        connection.route.follow(segment);
        connection.establish(handshake, segment, turn);
        connection
    }

    fn establish(&mut self, handshake: &Handshake, segment: &Segment, turn: &mut Turn) {
        let first = after_syn(handshake.peer_initial.expect("the peer's SYN has come"));
        (self.state, self.options, self.control) = (State::Established, handshake.options, None);
        self.own_scale = self.options.own_scale(turn);
        self.receiver = Receiver::new(first, turn.window_bytes.min(UNSCALED_WINDOW << self.own_scale));
        self.ack = DelayedAck::new(first);
        let options = self.usable(segment.options());
        (self.peer_initial, self.recent_timestamp) = ((first - 1) as u32, handshake.peer_timestamp);

        let mut ack = self.ack_of(segment, &options, first, self.sender.flight().next);
        let mut rtt = Rtt::new(handshake.is_repeated);
        match (handshake.sent_at.filter(|_| !handshake.is_repeated), ack.echo) {
            (Some(sent), _) => rtt.sample(turn.now.0 - sent.0),
            (None, Some(echo)) => rtt.sample_ticks(turn.ticks.wrapping_sub(echo)),
            (None, None) => {}
        }
        if segment.has(SYN) {
            // The window of a SYN is never scaled (RFC 7323, 2.2).
            ack.window = segment.window().into();
        }
        self.sender.start(self.mss(), self.options.has_sack, rtt);
        self.sender.handle_ack(&ack, turn);
    }

    /// The payload of a full segment (RFC 9293, 3.7.1).
    fn mss(&self) -> usize {
        let mss = usize::from(self.options.mss).min(self.route.path.mtu.get() - self.key.header_bytes());
        mss - self.timestamp_bytes()
    }

    fn timestamp_bytes(&self) -> usize {
        usize::from(self.options.has_timestamps) * TIMESTAMPS_BYTES
    }

    #[inline(always)]
    pub fn state(&self) -> &State {
        &self.state
    }

    #[inline(always)]
    pub fn sender(&self) -> &Sender {
        &self.sender
    }

    #[inline(always)]
    pub fn receiver(&self) -> &Receiver {
        &self.receiver
    }

    pub fn stats(&self) -> TcpStats {
        TcpStats {
            retransmissions: self.sender.retransmissions(),
            round_trip: self.sender.flight().rtt.smoothed().map(Duration::from_nanos),
            send_window: self.sender.window(),
            receive_window: self.receiver.window(),
        }
    }

    // ---- Segments in ----

    /// `reader` is offered the payload if that is next for the application, and says whether it has taken it.
    #[inline(always)]
    pub fn handle_segment(
        &mut self,
        segment: &Segment,
        turn: &mut Turn,
        out: &mut impl Transmit,
        reader: impl FnOnce(&[u8]) -> bool,
    ) {
        let (options, flight) = (self.usable(segment.options()), self.sender.flight());
        let (sequence, ack) =
            (extend(segment.sequence(), self.receiver.next()), extend(segment.ack(), flight.unacked));
        // Some peers put zero in their SYN, whatever their clock says.
        let recent = self.recent_timestamp;
        let is_stale = options.timestamps.is_some_and(|it| is_before(it.value, recent) && recent != 0);
        // Header prediction (RFC 7323, 5.6): the segment that comes next would pass every check.
        let is_predicted = matches!(self.state, State::Established)
            && segment.flags() & !PSH == ACK
            && sequence == self.receiver.next()
            && (flight.unacked..=flight.next).contains(&ack)
            && !is_stale
            && self.route.is_way_of(segment);
        if !is_predicted && !self.is_acceptable(*segment, sequence, ack, is_stale, turn, out) {
            return;
        }
        (self.heard, self.probes) = (turn.now, 0);
        // RFC 7323, 4.3: an ACK echoes the oldest segment that it is the first to acknowledge.
        if let Some(timestamps) = options.timestamps.filter(|_| sequence <= self.ack.last_sent()) {
            self.recent_timestamp = timestamps.value;
        }
        self.sender.handle_ack(&self.ack_of(segment, &options, sequence, ack), turn);
        let mut arrival = Arrival::InOrder;
        if !segment.payload.is_empty() {
            let flight = self.sender.flight();
            arrival = self.receiver.receive(sequence, segment.payload, flight.rtt.smoothed(), turn, reader);
            self.ack.received(self.receiver.next(), flight.mss, turn.now);
        }
        if !is_predicted || arrival != Arrival::InOrder {
            self.handle_irregular(*segment, sequence, arrival, turn, out);
        }
    }

    /// Leaves out the options that were not agreed on.
    #[inline(always)]
    fn usable<'a>(&self, options: Options<'a>) -> Options<'a> {
        Options {
            timestamps: options.timestamps.filter(|_| self.options.has_timestamps),
            sack: if self.options.has_sack { options.sack } else { &[] },
        }
    }

    #[inline(always)]
    fn ack_of<'a>(&self, segment: &Segment, options: &Options<'a>, sequence: Seq, number: Seq) -> Ack<'a> {
        // Some peers echo zero when they have nothing to echo.
        let echo = options.timestamps.map(|timestamps| timestamps.echo).filter(|&echo| echo != 0);
        Ack {
            sequence,
            number,
            window: u32::from(segment.window()) << self.options.window_scale.unwrap_or(0),
            is_empty: segment.payload.is_empty() && !segment.has(FIN),
            echo: echo.map(|echo| echo.wrapping_sub(self.timestamp_offset)),
            sack: options.sack,
        }
    }

    /// The checks of RFC 9293, 3.10.7.4, with those of RFC 5961. A segment that fails them is dealt with here.
    #[cold]
    fn is_acceptable(
        &mut self,
        segment: Segment,
        sequence: Seq,
        ack: Seq,
        is_stale: bool,
        turn: &mut Turn,
        out: &mut impl Transmit,
    ) -> bool {
        if !matches!(self.state, State::Established) {
            self.handle_unsynchronised(&segment, turn, out);
            return false;
        }
        let (next, size, flight) = (self.receiver.next(), self.receiver.size() as Seq, self.sender.flight());
        // The RFC would drop a segment from before the window, and with it an ACK that may be the peer's only one.
        let is_near = (next - size..=next + size).contains(&sequence);
        if segment.has(RST) {
            // Some peers reset with the number of their FIN.
            if sequence == next || (self.receiver.has_finished() && sequence == next - 1) {
                self.fail(ErrorKind::ConnectionReset, None, &mut turn.pool);
            } else if is_near && sequence > next {
                self.challenge(turn, out);
            }
        } else if segment.has(SYN) {
            self.challenge(turn, out);
        } else if is_stale || !is_near {
            // RFC 7323, 5.3. An answer to payload cannot go round in circles, and the peer may be waiting for it.
            if segment.payload.is_empty() { self.challenge(turn, out) } else { self.send_ack(turn, out) }
        } else if segment.has(ACK) && (self.sender.oldest_plausible_ack()..=flight.next).contains(&ack) {
            // A peer that retransmits may not be getting our answers, so its MAC address is taken from that too.
            if ack >= flight.unacked && (sequence == next || (sequence < next && !segment.payload.is_empty()))
            {
                self.route.follow(&segment);
            }
            return true;
        } else if segment.has(ACK) {
            self.challenge(turn, out);
        }
        false
    }

    /// Takes a FIN, and answers what is not simply the next payload.
    #[cold]
    fn handle_irregular(
        &mut self,
        segment: Segment,
        sequence: Seq,
        arrival: Arrival,
        turn: &mut Turn,
        out: &mut impl Transmit,
    ) {
        let end = sequence + segment.payload.len() as Seq;
        let is_new_fin = self.receiver.finish(segment.has(FIN).then_some(end), &mut turn.pool);
        if arrival == Arrival::Unexpected || (segment.has(FIN) && !is_new_fin) {
            self.send_ack(turn, out);
        } else if arrival == Arrival::FillsHole || is_new_fin {
            self.ack.hurry();
        } else if segment.length() == 0 && sequence < self.receiver.next() {
            // It is a keep-alive, or a probe of our window.
            self.challenge(turn, out);
        }
    }

    fn handle_unsynchronised(&mut self, segment: &Segment, turn: &mut Turn, out: &mut impl Transmit) {
        let State::Opening(opening) = &mut self.state else { return handshake::reject(segment, turn, out) };
        match opening.handle_segment(segment) {
            Step::Ignore => {}
            Step::Reject => handshake::reject(segment, turn, out),
            Step::Answer => self.control = Some(Control::Syn),
            Step::Refused => self.fail(ErrorKind::ConnectionRefused, None, &mut turn.pool),
            Step::Established(handshake) => {
                self.establish(&handshake, segment, turn);
                self.route.expect(segment);
                self.heard = turn.now;
                self.ack.hurry();
            }
        }
    }

    #[cold]
    fn challenge(&mut self, turn: &mut Turn, out: &mut impl Transmit) {
        if turn.now >= self.challenge_at {
            self.challenge_at = turn.now + CHALLENGE_INTERVAL;
            self.send_ack(turn, out);
        }
    }

    /// What has been received stays to be read, since the peer takes it for delivered.
    fn fail(&mut self, cause: ErrorKind, last_word: Option<Control>, pool: &mut Pool) {
        (self.state, self.control) = (State::Closed(cause), last_word);
        self.sender.discard(pool);
    }

    // ---- Segments out ----

    /// Sends all that is due. Returns false if `out` has not had room for it.
    #[inline(always)]
    pub fn poll_transmit(&mut self, turn: &mut Turn, out: &mut impl Transmit) -> bool {
        if self.control.is_some() && !self.send_control(turn, out) {
            return false;
        } else if !matches!(self.state, State::Established) {
            return true;
        }
        while self.sender.has_unsent() {
            if !out.has_room() {
                return false;
            }
            let Some(range) = self.sender.poll_segment(turn) else { break };
            let mut room = [0; MAX_OPTION_BYTES];
            let spare_bytes = self.sender.flight().mss.saturating_sub((range.end - range.start) as usize);
            let header = self.header(range.start, spare_bytes, &mut room, turn);
            let flags = if self.sender.pushes(range.end) { ACK | PSH } else { ACK };
            let (payload, has_fin) = self.sender.contents(range);
            let flags = if has_fin { flags | FIN } else { flags };
            turn.send(&self.route.template, &Outgoing { flags, payload, ..header }, out);
        }
        if self.ack.due() <= turn.now || self.receiver.has_window_update() {
            self.send_ack(turn, out);
        }
        self.ack.due() > turn.now
    }

    /// Begins a segment that acknowledges all that has arrived. It has SACK blocks as far as `spare_bytes` allow.
    #[inline(always)]
    fn header<'a>(
        &mut self,
        sequence: Seq,
        spare_bytes: usize,
        room: &'a mut [u8; MAX_OPTION_BYTES],
        turn: &Turn,
    ) -> Outgoing<'a> {
        let value = turn.ticks.wrapping_add(self.timestamp_offset);
        self.ack.sent(self.receiver.next());
        Outgoing {
            sequence: sequence as u32,
            ack: self.receiver.next() as u32,
            flags: ACK,
            window: self.receiver.advertise(self.own_scale),
            timestamps: self
                .options
                .has_timestamps
                .then_some(Timestamps { value, echo: self.recent_timestamp }),
            options: if self.receiver.has_gaps() { self.sack_option(spare_bytes, room) } else { &[] },
            payload: [&[]; 2],
        }
    }

    #[cold]
    fn sack_option<'a>(&mut self, spare_bytes: usize, room: &'a mut [u8; MAX_OPTION_BYTES]) -> &'a [u8] {
        let spare_bytes = spare_bytes.min(MAX_OPTION_BYTES - self.timestamp_bytes());
        let (most, mut length) =
            (if self.options.has_sack { spare_bytes.saturating_sub(4) / 8 } else { 0 }, 4);
        self.receiver.report_gaps(most, |block| {
            let edges = [block.start, block.end].map(|edge| (edge as u32).to_be_bytes());
            room[length..][..8].copy_from_slice(edges.as_flattened());
            length += 8;
        });
        room[..4].copy_from_slice(&[NOP, NOP, SACK, length as u8 - 2]);
        if length > 4 { &room[..length] } else { &[] }
    }

    /// If `out` has no room, the ACK is sent when it has.
    #[inline(never)]
    fn send_ack(&mut self, turn: &mut Turn, out: &mut impl Transmit) {
        if !out.has_room() {
            return self.ack.hurry();
        }
        let mut room = [0; MAX_OPTION_BYTES];
        let sequence = self.sender.acceptable_sequence(1 << self.options.window_scale.unwrap_or(0));
        let ack = self.header(sequence, MAX_OPTION_BYTES, &mut room, turn);
        turn.send(&self.route.template, &ack, out);
    }

    /// Returns false if `out` has no room.
    #[cold]
    fn send_control(&mut self, turn: &mut Turn, out: &mut impl Transmit) -> bool {
        if !out.has_room() {
            return false;
        }
        let mut room = [0; MAX_OPTION_BYTES];
        match (take(&mut self.control), &mut self.state) {
            (Some(Control::Syn), State::Opening(opening)) => {
                opening.send_syn(&self.key, &self.route.template, turn, out);
            }
            // A number that the peer has had draws an ACK. Some old peers answer only if a byte comes with it, so a
            // probe that follows an unanswered one has that (RFC 9293, 3.8.4).
            (Some(Control::Probe), State::Established) => {
                let payload = [if self.probes > 0 { &[0][..] } else { &[] }, &[]];
                self.probes = self.probes.saturating_add(1);
                let header = self.header(self.sender.flight().unacked - 1, MAX_OPTION_BYTES, &mut room, turn);
                turn.send(&self.route.template, &Outgoing { payload, ..header }, out);
            }
            (Some(Control::Reset), _) => {
                let header = self.header(self.sender.acceptable_sequence(1), 0, &mut room, turn);
                turn.send(&self.route.template, &Outgoing { flags: RST | ACK, ..header }, out);
            }
            _ => {}
        }
        true
    }

    // ---- Timers ----

    /// When to call [`Connection::handle_timeout`].
    #[inline(always)]
    pub fn deadline(&self) -> Time {
        match &self.state {
            State::Established => self.sender.deadline().min(self.ack.due()).min(self.check_at),
            State::Opening(opening) => opening.deadline().min(self.check_at),
            State::Closed(_) => Time::NEVER,
        }
    }

    /// Returns whether there was a retransmission timeout.
    pub fn handle_timeout(&mut self, turn: &mut Turn) -> bool {
        if self.check_at <= turn.now && !matches!(self.state, State::Closed(_)) {
            self.check(turn);
        }
        self.ack.handle_timeout(turn.now);
        match &mut self.state {
            State::Opening(opening) => {
                if opening.handle_timeout(turn.now) {
                    self.control = Some(Control::Syn);
                    return true;
                }
            }
            State::Established => match self.sender.handle_timeout(turn.now) {
                None => {}
                Some(Expiry::ProbeWindow) => self.control = Some(Control::Probe),
                Some(Expiry::GiveUp) => self.abort(ErrorKind::TimedOut, &mut turn.pool),
                Some(Expiry::Retransmit(payload)) => {
                    let packet = self.key.header_bytes() + self.timestamp_bytes() + payload;
                    if self.route.path.mtu.detect_black_hole(self.sender.acknowledged(), packet, turn.now) {
                        turn.counters.black_holes += 1;
                        self.sender.set_mss(self.mss());
                    }
                    return true;
                }
            },
            State::Closed(_) => {}
        }
        false
    }

    /// Keeps an idle connection alive and ends a dead one (RFC 9293, 3.8.4).
    fn check(&mut self, turn: &mut Turn) {
        let silence = turn.now - self.heard;
        if silence >= limits::TCP_SILENCE {
            return self.abort(ErrorKind::TimedOut, &mut turn.pool);
        }
        let intervals = (silence.as_nanos() / limits::TCP_KEEP_ALIVE.as_nanos()) as u32;
        self.check_at = self.heard + (intervals + 1) * limits::TCP_KEEP_ALIVE;
        if !matches!(self.state, State::Established) {
            return;
        }
        if intervals > 0 && self.sender.deadline() == Time::NEVER && !self.has_exchanged_fins() {
            self.control = Some(Control::Probe);
        }
        if self.route.path.mtu.reset_at() <= turn.now {
            self.route.path.mtu.reset(turn.interface_mtu);
            self.sender.set_mss(self.mss());
        }
    }

    // ---- The path ----

    /// Only a dial can lack it.
    #[inline(always)]
    pub fn has_next_hop(&self) -> bool {
        !matches!(self.state, State::Opening(_)) || self.route.has_next_hop()
    }

    pub fn set_next_hop(&mut self, ethernet: EthernetHeader) {
        self.route.set_next_hop(&self.key, ethernet);
    }

    /// Believes the report only if it quotes unacknowledged data (RFC 5927, 4.1).
    pub fn handle_too_big(&mut self, report: &TooBig, turn: &mut Turn) {
        let outstanding = self.sender.flight().unacked..self.sender.flight().next;
        let is_credible = outstanding.contains(&extend(report.sequence, outstanding.start));
        if is_credible && self.route.path.mtu.lower(report.mtu, turn.now) {
            turn.counters.too_big_reports += 1;
            self.sender.set_mss(self.mss());
        }
    }

    // ---- The application ----

    /// Whether a read would return bytes or the end of the stream.
    #[inline(always)]
    pub fn is_readable(&self) -> bool {
        self.receiver.unread() > 0 || self.receiver.has_finished() || matches!(self.state, State::Closed(_))
    }

    #[inline]
    pub fn read(&mut self, sink: &mut dyn FnMut(&[u8]), pool: &mut Pool) -> ReadStatus {
        self.receiver.read(sink, pool);
        match self.state {
            _ if self.receiver.unread() > 0 => ReadStatus::More,
            _ if self.receiver.has_finished() => ReadStatus::Finished,
            State::Closed(cause) => ReadStatus::Broken(cause),
            State::Opening(_) | State::Established => ReadStatus::Drained,
        }
    }

    #[inline(always)]
    pub fn write(&mut self, bytes: &[u8], turn: &mut Turn) -> Result<usize, ErrorKind> {
        if let State::Closed(cause) = self.state {
            return Err(cause);
        }
        self.ack.expect_reply();
        Ok(self.sender.write(bytes, turn))
    }

    /// Sends a FIN after the bytes that have been written.
    pub fn close(&mut self, pool: &mut Pool) {
        match self.state {
            State::Established => self.sender.close(),
            State::Opening(_) | State::Closed(_) => self.abort(ErrorKind::ConnectionAborted, pool),
        }
    }

    /// Sends a reset, if the peer has a connection to reset (RFC 9293, 3.10.5).
    pub fn abort(&mut self, cause: ErrorKind, pool: &mut Pool) {
        match self.state {
            State::Established if !self.has_exchanged_fins() => self.fail(cause, Some(Control::Reset), pool),
            State::Established | State::Opening(_) => self.fail(cause, None, pool),
            State::Closed(_) => {}
        }
    }

    /// Whether the segment asks for a new connection, and is not a late copy of this one's SYN.
    pub fn is_new_syn(&self, segment: &Segment) -> bool {
        segment.is_syn() && segment.sequence() != self.peer_initial
    }

    pub fn has_new_payload(&self, segment: &Segment) -> bool {
        let (next, length) = (self.receiver.next(), segment.payload.len() as Seq);
        length > 0 && !self.receiver.has_finished() && extend(segment.sequence(), next) + length > next
    }

    /// Whether the state is TIME-WAIT, or CLOSED after LAST-ACK.
    pub fn has_exchanged_fins(&self) -> bool {
        self.sender.is_fin_acknowledged() && self.receiver.has_finished()
    }

    /// Returns the buffers to the pool.
    pub fn dispose(mut self, pool: &mut Pool) {
        self.sender.discard(pool);
        self.receiver.discard(pool);
    }
}
