//! The sending half of a connection. It keeps the bytes written until they are acknowledged, and decides which go out
//! when: within the peer's window and the congestion window, and again when its timers say so.

use std::mem::take;
use std::ops::Range;

use matip_common::time::Time;

use crate::buffer::{Pool, Ring};
use crate::flight::{Ack, Flight};
use crate::recovery::Recovery;
use crate::rtt::{MAX_ACK_DELAY, Rtt};
use crate::scoreboard::{Fate, Sent};
use crate::sequence::Seq;
use crate::turn::{MILLISECOND, Nanos, Turn};

/// How much may wait unsent, or a congestion window if that is more.
const UNSENT_BYTES: usize = 64 << 10;
/// Short segments wait while more are outstanding than the congestion window holds of this size. That bounds the
/// scoreboard, and makes them grow into full ones.
const SHORT_SEGMENT_BYTES: usize = 64;
/// What a tail loss probe waits beyond two round trips, so that jitter on a short path does not set it off.
const PROBE_MARGIN: Nanos = 2 * MILLISECOND;
/// Retransmission timeouts in a row after which a peer is given up although it is heard: R2 of RFC 9293, 3.8.3.
const MAX_TIMEOUTS: u8 = 15;

pub struct Sender {
    flight: Flight,
    buffer: Ring,
    /// The first byte of the stream, and the end of what has been written.
    first: Seq,
    written: Seq,
    /// The same with the FIN, once the stream is closed.
    end: Seq,
    /// SND.UNA + SND.WND, SND.WL1, and MAX.SND.WND of RFC 5961.
    window_end: Seq,
    window_sequence: Seq,
    max_window: u32,
    has_sack: bool,
    /// Whether ACKs have to go to `recovery`.
    is_recovering: bool,
    /// Whether the next segment is a probe, which is sent even if it is short or the congestion window is full.
    is_probing: bool,
    timeouts: u8,
    /// The retransmission timer. It is the persist timer too, while the peer's window holds the sender back.
    retransmit_at: Time,
    /// RACK's reordering timer while recovering, and otherwise the timer of the tail loss probe.
    loss_timer: Time,
    last_sent: Time,
    recovery: Box<Recovery>,
}

/// What an expired timer asks of the connection.
pub enum Expiry {
    ProbeWindow,
    /// A retransmission timeout, at which the oldest segment has this length.
    Retransmit(usize),
    GiveUp,
}

impl Sender {
    /// It sends nothing until [`Sender::start`].
    pub fn new(first: Seq) -> Sender {
        Sender {
            flight: Flight::new(first, 0, Rtt::new(false)),
            buffer: Ring::default(),
            first,
            written: first,
            end: first,
            window_end: first,
            window_sequence: 0,
            max_window: 0,
            has_sack: false,
            is_recovering: false,
            is_probing: false,
            timeouts: 0,
            retransmit_at: Time::NEVER,
            loss_timer: Time::NEVER,
            last_sent: Time(0),
            recovery: Box::default(),
        }
    }

    /// The handshake is complete. The peer's window comes with the first [`Sender::handle_ack`].
    pub fn start(&mut self, mss: usize, has_sack: bool, rtt: Rtt) {
        (self.flight, self.has_sack) = (Flight::new(self.first, mss, rtt), has_sack);
    }

    // ---- The application ----

    /// Returns how many bytes there is room for.
    #[inline(always)]
    pub fn write(&mut self, bytes: &[u8], turn: &mut Turn) -> usize {
        // The window is restarted here, so that the application never plans with a stale one.
        let (idle, timeout) = (turn.now.0 - self.last_sent.0, self.flight.rtt.timeout());
        if idle > timeout && self.flight.scoreboard.is_empty() {
            self.flight.congestion.restart(idle / timeout, self.flight.mss);
            self.last_sent = Time(turn.now.0 - idle % timeout);
        }
        let Flight { unacked, next, ref congestion, .. } = self.flight;
        let limit =
            (next + UNSENT_BYTES.max(congestion.window) as Seq).min(unacked + 2 * turn.window_bytes as Seq);
        let end = limit.min(self.written + bytes.len() as Seq);
        if end <= self.written {
            return 0;
        }
        let end = self.buffer.reserve(unacked..self.written, end, &mut turn.pool);
        let count = (end - self.written) as usize;
        self.buffer.write(self.written, &bytes[..count]);
        (self.written, self.end) = (end, end);
        count
    }

    /// Nothing may be written afterwards.
    pub fn close(&mut self) {
        self.end = self.written + 1;
    }

    /// Nothing may be sent afterwards.
    pub fn discard(&mut self, pool: &mut Pool) {
        self.buffer.release(pool);
    }

    /// How many of the bytes written the peer has acknowledged.
    #[inline(always)]
    pub fn acknowledged(&self) -> u64 {
        self.flight.unacked.min(self.written) - self.first
    }

    pub fn has_unacknowledged_data(&self) -> bool {
        self.flight.unacked < self.written
    }

    pub fn is_fin_acknowledged(&self) -> bool {
        self.flight.unacked > self.written
    }

    /// How much may be outstanding.
    #[inline]
    pub fn window(&self) -> usize {
        self.flight.congestion.window.min((self.window_end - self.flight.unacked) as usize)
    }

    pub fn retransmissions(&self) -> u64 {
        self.recovery.retransmissions
    }

    #[inline(always)]
    pub fn flight(&self) -> &Flight {
        &self.flight
    }

    // ---- ACKs ----

    /// An ACK from further back than this is a blind guess (RFC 5961, 5.2).
    pub fn oldest_plausible_ack(&self) -> Seq {
        self.first.max(self.flight.unacked - Seq::from(self.max_window))
    }

    /// Takes an ACK that is not beyond SND.NXT.
    #[inline(always)]
    pub fn handle_ack(&mut self, ack: &Ack, turn: &mut Turn) {
        let Flight { unacked, next, .. } = self.flight;
        let window_end = ack.number + Seq::from(ack.window);
        // RFC 5681, 2. The answers to probes of a shut window do not count.
        let is_duplicate = ack.is_empty && ack.number == unacked && unacked < next && ack.window > 0;
        let is_duplicate = is_duplicate && window_end == self.window_end;
        self.update_window(ack, window_end, turn.now);
        if self.is_recovering || is_duplicate || !ack.sack.is_empty() {
            self.recover(*ack, is_duplicate, turn);
        } else if ack.number > unacked {
            let delivered = self.flight.acknowledge(ack.number, |_, _| {});
            self.flight.measure(&delivered, ack.echo, turn);
            self.flight.grow_window(unacked, &delivered, turn.now);
        }
        if ack.number > unacked {
            self.timeouts = 0;
            self.restart_timers(turn.now);
            if ack.number >= self.written {
                self.buffer.release(&mut turn.pool);
            }
        }
    }

    /// RFC 9293, 3.10.7.4. An older segment may widen the window too, since a peer that has gone back to retransmit
    /// sends no newer one.
    #[inline(always)]
    fn update_window(&mut self, ack: &Ack, window_end: Seq, now: Time) {
        let unacked = self.flight.unacked;
        let is_newer = ack.sequence >= self.window_sequence || window_end > self.window_end;
        if ack.number > unacked || (ack.number == unacked && is_newer) {
            if self.window_end == unacked && ack.number == unacked && ack.window > 0 {
                self.handle_reopened_window(now);
            }
            (self.window_end, self.window_sequence) = (window_end, ack.sequence);
            self.max_window = self.max_window.max(ack.window);
        }
    }

    /// What is outstanding was beyond the window, so the peer has dropped it. What has been retransmitted before
    /// is left to the timer, so that a peer cannot have it sent over and over.
    #[cold]
    fn handle_reopened_window(&mut self, now: Time) {
        if self.retransmit_at != Time::NEVER {
            self.flight.rtt.end_backoff();
            if !self.recovery.has_retransmitted(&self.flight) {
                self.retransmit_if(|_| true);
            }
            self.restart_timers(now);
        }
    }

    #[cold]
    fn recover(&mut self, ack: Ack, is_duplicate: bool, turn: &Turn) {
        let reordering_timeout = self.recovery.handle_ack(&mut self.flight, &ack, is_duplicate, turn);
        let was_recovering =
            std::mem::replace(&mut self.is_recovering, self.recovery.is_active(&self.flight));
        if was_recovering || self.is_recovering {
            self.loss_timer = reordering_timeout;
        }
    }

    // ---- Segments ----

    #[inline(always)]
    pub fn has_unsent(&self) -> bool {
        (self.end - self.flight.next) as usize + self.flight.scoreboard.bytes(Fate::Lost) > 0
    }

    /// Returns the sequence numbers of the next segment, which the caller has to send. Call it while
    /// [`Sender::has_unsent`].
    #[inline(always)]
    pub fn poll_segment(&mut self, turn: &mut Turn) -> Option<Range<Seq>> {
        if self.flight.scoreboard.bytes(Fate::Lost) > 0 {
            return self.poll_retransmission(turn);
        }
        let Flight { next: start, mss, ref scoreboard, ref congestion, .. } = self.flight;
        let end = self.written.min(self.window_end.max(start)).min(start + mss as Seq);
        // A FIN needs no room in the window.
        let end = if end == self.written { self.end } else { end };
        let length = (end - start) as usize;
        // This avoids the silly window syndrome (RFC 9293, 3.8.6.2.1).
        let is_worthwhile = length >= mss
            || ((end == self.end || 2 * length >= self.max_window as usize)
                && scoreboard.len() <= congestion.window / SHORT_SEGMENT_BYTES);
        if length == 0 || !(take(&mut self.is_probing) || (is_worthwhile && self.flight.has_room_for(length)))
        {
            self.retransmit_at = self.retransmit_at.min(self.persist_at(turn.now));
            return None;
        }
        let was_idle = self.flight.scoreboard.bytes(Fate::InFlight) == 0;
        self.flight.scoreboard.push(start, length, turn.now);
        self.flight.next = end;
        if self.is_recovering {
            self.recovery.sent(length);
        }
        self.note_sent(was_idle, turn.now);
        Some(start..end)
    }

    /// With nothing outstanding no ACK will come, and the window update that is awaited can be lost (3.8.6.1).
    fn persist_at(&self, now: Time) -> Time {
        if self.flight.scoreboard.is_empty() { Time(now.0 + self.flight.rtt.timeout()) } else { Time::NEVER }
    }

    #[cold]
    fn poll_retransmission(&mut self, turn: &mut Turn) -> Option<Range<Seq>> {
        let (index, lost) = self.recovery.next_lost(&self.flight)?;
        let window_end = if self.window_end >= self.written { self.end } else { self.window_end };
        let limit = self.flight.mss.min(window_end.saturating_sub(lost.start) as usize);
        if limit == 0 || !(take(&mut self.is_probing) || self.flight.has_room_for(lost.len().min(limit))) {
            return None;
        }
        // The oldest segment gets a whole timeout for its first retransmission.
        let restarts =
            (index == 0 && !lost.is_retransmitted) || self.flight.scoreboard.bytes(Fate::InFlight) == 0;
        let sent = self.flight.scoreboard.retransmit(index, limit, turn.now);
        self.recovery.retransmitted(&self.flight, &sent);
        turn.counters.segments_retransmitted += 1;
        self.note_sent(restarts, turn.now);
        Some(sent.start..sent.end())
    }

    #[inline(always)]
    fn note_sent(&mut self, restarts_timer: bool, now: Time) {
        if restarts_timer {
            self.retransmit_at = Time(now.0 + self.flight.rtt.timeout());
        }
        if self.flight.congestion.limits(self.flight.pipe(), self.flight.mss) {
            self.flight.limited_until = self.flight.next;
        }
        self.last_sent = now;
        self.schedule_probe(now);
    }

    /// The payload of a segment, and whether it ends with the FIN.
    #[inline(always)]
    pub fn contents(&self, segment: Range<Seq>) -> ([&[u8]; 2], bool) {
        (self.buffer.slices(segment.start..segment.end.min(self.written)), segment.end > self.written)
    }

    /// Whether a segment that ends here is the last for now.
    #[inline(always)]
    pub fn pushes(&self, end: Seq) -> bool {
        end >= self.written.min(self.window_end) || !self.flight.has_room_for(self.flight.mss)
    }

    /// The sequence number for a segment without payload. A peer that has taken its window back accepts none beyond
    /// it, but up to `rounding` bytes of that may be due to scaling alone (RFC 7323, 2.4).
    pub fn acceptable_sequence(&self, rounding: Seq) -> Seq {
        if self.flight.next <= self.window_end + rounding { self.flight.next } else { self.window_end }
    }

    /// Segments that are longer than the path now carries will not arrive, so they are sent again (RFC 1191, 6.4).
    pub fn set_mss(&mut self, mss: usize) {
        self.flight.mss = mss;
        self.retransmit_if(|sent| sent.len() > mss);
    }

    fn retransmit_if(&mut self, chosen: impl Fn(&Sent) -> bool) {
        self.recovery.lose(&mut self.flight, |sent| sent.fate == Fate::InFlight && chosen(sent));
        if !self.is_recovering && self.recovery.is_active(&self.flight) {
            (self.is_recovering, self.loss_timer) = (true, Time::NEVER);
        }
    }

    // ---- Timers ----

    #[inline(always)]
    pub fn deadline(&self) -> Time {
        self.retransmit_at.min(self.loss_timer)
    }

    /// RFC 6298, 5.2 and 5.3.
    #[inline(always)]
    fn restart_timers(&mut self, now: Time) {
        if self.flight.scoreboard.is_empty() {
            (self.retransmit_at, self.loss_timer) = (Time::NEVER, Time::NEVER);
        } else {
            self.retransmit_at = Time(now.0 + self.flight.rtt.timeout());
            self.schedule_probe(now);
        }
    }

    /// RFC 8985, 7.2. The ACK of a lone segment may be delayed.
    #[inline(always)]
    fn schedule_probe(&mut self, now: Time) {
        if self.has_sack && !self.is_recovering {
            let margin = if self.flight.scoreboard.len() == 1 { MAX_ACK_DELAY } else { PROBE_MARGIN };
            let probe_at =
                self.flight.rtt.smoothed().map_or(Time::NEVER, |rtt| Time(now.0 + 2 * rtt + margin));
            self.loss_timer = probe_at.min(self.retransmit_at);
        }
    }

    pub fn handle_timeout(&mut self, now: Time) -> Option<Expiry> {
        let is_shut = self.window_end == self.flight.unacked && self.has_unacknowledged_data();
        if self.loss_timer <= now {
            self.loss_timer = Time::NEVER;
            if self.is_recovering {
                self.loss_timer = self.recovery.handle_reordering_timeout(&mut self.flight, now);
            } else if self.flight.next.min(self.written) <= self.window_end {
                let has_new_data = self.flight.next < self.written.min(self.window_end);
                self.recovery.probe(&mut self.flight, has_new_data);
                (self.is_recovering, self.is_probing) = (true, true);
                self.retransmit_at = Time(now.0 + self.flight.rtt.timeout());
            }
        }
        if self.retransmit_at > now {
            return None;
        }
        let oldest = self.flight.scoreboard.get(0);
        if is_shut || oldest.is_some() {
            self.flight.rtt.back_off();
        }
        (self.retransmit_at, self.loss_timer) = (Time(now.0 + self.flight.rtt.timeout()), Time::NEVER);
        match oldest {
            _ if is_shut => Some(Expiry::ProbeWindow),
            // The window is open, but has stayed too small to be worth using (RFC 9293, 3.8.6.2.1).
            None => {
                self.is_probing = true;
                None
            }
            Some(_) if self.timeouts == MAX_TIMEOUTS => Some(Expiry::GiveUp),
            Some(oldest) => {
                self.recovery.handle_retransmission_timeout(&mut self.flight);
                (self.is_recovering, self.timeouts) = (true, self.timeouts + 1);
                Some(Expiry::Retransmit(oldest.len().min(self.flight.mss)))
            }
        }
    }
}
