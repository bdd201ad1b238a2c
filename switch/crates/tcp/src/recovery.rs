//! Loss recovery. It finds lost segments by RACK and tail loss probes (RFC 8985), or by duplicate ACKs if the peer
//! sends no SACK blocks (RFC 6582). It slows down by PRR (RFC 6937), and undoes that if nothing was lost after all.
//!
//! A connection touches none of this state while its ACKs come in order.

use std::ops::Range;

use matip_common::time::Time;

use crate::congestion::Congestion;
use crate::flight::{Ack, Delivered, Flight};
use crate::frame::long;
use crate::rack::Rack;
use crate::ranges::RangeSet;
use crate::scoreboard::{Fate, Sent};
use crate::sequence::{Seq, extend, is_before};
use crate::turn::{Turn, ticks};

/// DupThresh.
const DUPLICATES: usize = 3;
/// Without SACK, each round trip shows one hole. After so many, all that is outstanding is sent again. That is what
/// the impatient timer of RFC 6582, 3.2 achieves, without the wait.
const HOLES_FILLED_SINGLY: usize = 4;
/// An episode whose D-SACKs leave more gaps than this is not undone.
const MAX_DUPLICATED_RANGES: usize = 256;

#[derive(Default)]
pub struct Recovery {
    rack: Rack,
    /// The segments whose fate is `Sacked`. It saves going over them again for each ACK that repeats a block.
    sacked: RangeSet,
    /// Whether the peer has ever sent a SACK block. Otherwise RACK would take all that follows a hole for lost.
    has_seen_blocks: bool,
    /// Duplicate ACKs without SACK blocks, for segments that are still outstanding.
    duplicate_acks: usize,
    /// No segment below this number waits to be retransmitted.
    first_lost: Seq,
    retransmitted_until: Seq,
    episode: Option<Episode>,
    /// SND.NXT when the last episode began: `recover` in RFC 6582.
    recovery_point: Seq,
    undo: Option<Undo>,
    /// Undoing goes over the whole flight, so an episode that begins below this number cannot be undone.
    undone_until: Seq,
    probe: Option<TailProbe>,
    /// Segments retransmitted in the connection's life.
    pub retransmissions: u64,
}

/// The time from a loss until all that was outstanding then is acknowledged. The window is reduced once for it.
struct Episode {
    cause: Cause,
    partial_acks: usize,
    /// RecoverFS, prr_delivered and prr_out.
    outstanding: usize,
    delivered: usize,
    sent: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Rack,
    DuplicateAcks,
    Timeout,
}

/// What it takes to tell that the last episode was needless, and to undo it.
struct Undo {
    congestion: Congestion,
    /// The first retransmission, until it is acknowledged.
    first: Option<Sent>,
    /// What was retransmitted, and the parts of that which the peer reports having had twice.
    retransmitted: RangeSet,
    duplicated: RangeSet,
    /// The retransmitted bytes that no report accounts for. Bytes that were retransmitted twice never reach zero.
    unreported: usize,
}

/// TLP.end_seq and TLP.is_retrans.
#[derive(Clone, Copy)]
struct TailProbe {
    end: Seq,
    is_retransmission: bool,
}

/// The blocks of one SACK option that can be true.
#[derive(Default)]
struct Blocks {
    /// Bytes that the peer has had twice (RFC 2883, 4).
    duplicate: Option<Range<Seq>>,
    /// Sorted. Those not in use are empty.
    received: [Range<Seq>; 4],
}

impl Blocks {
    fn parse(ack: &Ack, next: Seq) -> Blocks {
        let mut blocks = Blocks::default();
        for (range, bytes) in blocks.received.iter_mut().zip(ack.sack) {
            let [start, end] = [0, 4].map(|at| extend(long(bytes, at).unwrap_or_default(), ack.number));
            *range = if start < end && end <= next { start..end } else { 0..0 };
        }
        let [first, second, ..] = &blocks.received;
        let is_duplicate =
            first.end <= ack.number || (second.start <= first.start && first.end <= second.end);
        blocks.duplicate = Some(first.clone()).filter(|first| is_duplicate && !first.is_empty());
        blocks.received.sort_unstable_by_key(|range| range.start);
        blocks
    }

    fn is_empty(&self) -> bool {
        self.received.iter().all(Range::is_empty)
    }
}

impl Recovery {
    /// Whether ACKs have to come here.
    pub fn is_active(&self, flight: &Flight) -> bool {
        self.episode.is_some()
            || self.probe.is_some()
            || !self.sacked.is_empty()
            || self.duplicate_acks > 0
            || flight.scoreboard.bytes(Fate::Lost) > 0
            || self.has_retransmitted(flight)
    }

    /// Whether any of what is outstanding has been sent again.
    pub fn has_retransmitted(&self, flight: &Flight) -> bool {
        flight.unacked < self.retransmitted_until
    }

    /// `is_duplicate` is as in RFC 5681, 2. Returns when to call [`Recovery::handle_reordering_timeout`].
    pub fn handle_ack(&mut self, flight: &mut Flight, ack: &Ack, is_duplicate: bool, turn: &Turn) -> Time {
        let (unacked, segments, now) = (flight.unacked, flight.scoreboard.len(), turn.now);
        let (blocks, has_advanced) = (Blocks::parse(ack, flight.next), ack.number > unacked);
        let answers_original = |sent: &Sent| ack.echo.is_some_and(|echo| is_before(echo, ticks(sent.at)));

        let mut delivered = flight.acknowledge(ack.number.max(unacked), |sent, rtt| {
            self.rack.delivered(sent, answers_original(sent), rtt, now);
        });
        self.sacked.remove_below(flight.unacked);
        self.has_seen_blocks |= !blocks.is_empty();
        blocks.received.iter().for_each(|block| self.sack(flight, block.clone(), &mut delivered, now));
        flight.measure(&delivered, ack.echo.filter(|_| has_advanced), turn);

        let is_bare_duplicate = is_duplicate && blocks.is_empty();
        let departed = flight.departed;
        self.count_duplicates(flight, is_bare_duplicate, segments - flight.scoreboard.len());
        if blocks.duplicate.is_some() && self.retransmissions > 0 {
            self.rack.duplicate_reported(flight.unacked, flight.next);
        }
        self.judge_probe(flight, ack.number, &blocks, ack.is_empty && !has_advanced);
        if self.undo.as_mut().is_some_and(|undo| undo.is_due(ack.number, &blocks, answers_original)) {
            self.undo(flight);
        }
        let cause = self.episode.as_ref().map(|episode| episode.cause);
        let is_going_back = cause == Some(Cause::Timeout) && !self.has_seen_blocks;
        match cause {
            Some(_) if flight.unacked >= self.recovery_point => self.end_episode(flight),
            // A partial ACK shows the next hole (RFC 6582, 3.2).
            Some(Cause::DuplicateAcks) if has_advanced => self.handle_partial_ack(flight),
            None if self.duplicate_acks >= DUPLICATES && flight.unacked > self.recovery_point => {
                self.begin_episode(flight, Cause::DuplicateAcks);
                self.lose_first(flight);
            }
            _ => {}
        }
        let reordering_timeout = self.detect_losses(flight, now);
        if is_going_back {
            // The ACK may jump over much that arrived long ago, so it counts as one delayed ACK would (RFC 3465, 2.2).
            delivered.bytes = delivered.bytes.min(2 * flight.mss);
        }
        match &mut self.episode {
            None | Some(Episode { cause: Cause::Timeout, .. }) => {
                flight.grow_window(unacked, &delivered, now)
            }
            Some(episode) => {
                episode.reduce(flight, (delivered.bytes + flight.departed).saturating_sub(departed))
            }
        }
        if !self.has_retransmitted(flight) {
            self.rack.clear();
        }
        reordering_timeout
    }

    /// Returns when to call this again.
    pub fn handle_reordering_timeout(&mut self, flight: &mut Flight, now: Time) -> Time {
        let was_recovering = self.episode.is_some();
        let reordering_timeout = self.detect_losses(flight, now);
        self.episode.iter_mut().filter(|_| !was_recovering).for_each(|episode| episode.reduce(flight, 0));
        reordering_timeout
    }

    /// Takes all that is in flight for lost, and starts over slowly (RFC 5681, 3.1).
    pub fn handle_retransmission_timeout(&mut self, flight: &mut Flight) {
        // A peer that has SACKed the next byte and does not acknowledge it has discarded it (RFC 2018, 8).
        let has_reneged = flight.scoreboard.get(0).is_some_and(|first| first.fate == Fate::Sacked);
        if has_reneged {
            self.sacked = RangeSet::default();
        }
        self.lose(flight, |sent| has_reneged || sent.fate == Fate::InFlight);
        match &mut self.episode {
            None => self.begin_episode(flight, Cause::Timeout),
            Some(episode) => (episode.cause, self.recovery_point) = (Cause::Timeout, flight.next),
        }
        (self.duplicate_acks, flight.departed) = (0, 0);
        flight.congestion.on_timeout(flight.mss);
    }

    /// Prepares a tail loss probe (RFC 8985, 7.3). Unless it `has_new_data`, that is the last segment again.
    pub fn probe(&mut self, flight: &mut Flight, has_new_data: bool) {
        let next = flight.next;
        if !has_new_data {
            self.lose(flight, |sent| sent.end() == next);
        }
        self.probe =
            Some(TailProbe { end: next + Seq::from(has_new_data), is_retransmission: !has_new_data });
    }

    /// Has the `chosen` segments retransmitted. By itself this leaves the congestion window alone.
    pub fn lose(&mut self, flight: &mut Flight, chosen: impl Fn(&Sent) -> bool) {
        flight.scoreboard.set_fates(Fate::Lost, chosen);
        self.first_lost = flight.unacked;
    }

    /// The index of the segment to retransmit next.
    pub fn next_lost(&mut self, flight: &Flight) -> Option<(usize, Sent)> {
        let indexes = flight.scoreboard.position(self.first_lost)..;
        let mut segments = indexes.map_while(|index| Some((index, flight.scoreboard.get(index)?)));
        segments.find(|(_, sent)| sent.fate == Fate::Lost).inspect(|(_, sent)| self.first_lost = sent.start)
    }

    pub fn retransmitted(&mut self, flight: &Flight, sent: &Sent) {
        self.rack.retransmitted(sent, flight.scoreboard.len());
        self.retransmissions += 1;
        self.retransmitted_until = self.retransmitted_until.max(sent.end());
        if let Some(undo) = self.undo.as_mut().filter(|_| self.episode.is_some()) {
            undo.first = undo.first.or(undo.retransmitted.is_empty().then_some(*sent));
            undo.retransmitted.insert(sent.start..sent.end(), |_| {});
            undo.unreported += sent.len();
        }
        self.sent(sent.len());
    }

    pub fn sent(&mut self, bytes: usize) {
        self.episode.iter_mut().for_each(|episode| episode.sent += bytes);
    }

    /// Only whole segments count as SACKed.
    fn sack(&mut self, flight: &mut Flight, block: Range<Seq>, delivered: &mut Delivered, now: Time) {
        let Flight { scoreboard, rtt, .. } = flight;
        let indexes = scoreboard.within(block);
        let [Some(first), Some(last)] =
            [indexes.clone().next(), indexes.clone().next_back()].map(|it| scoreboard.get(it?))
        else {
            return;
        };
        self.sacked.insert(first.start..last.end(), |added| {
            for index in scoreboard.within(added) {
                let sent = scoreboard.get(index).expect("the index is of a segment");
                scoreboard.set_fate(index, Fate::Sacked);
                self.rack.delivered(&sent, false, rtt, now);
                delivered.add(&sent);
            }
        });
    }

    /// Each duplicate ACK stands for one segment beyond a hole. An ACK that passes the hole covers some of those.
    fn count_duplicates(&mut self, flight: &mut Flight, is_duplicate: bool, segments_acknowledged: usize) {
        let cause = self.episode.as_ref().map(|episode| episode.cause);
        let count = match cause {
            _ if !self.sacked.is_empty() => 0,
            Some(Cause::DuplicateAcks) if flight.unacked < self.recovery_point => {
                self.duplicate_acks.saturating_sub(segments_acknowledged.saturating_sub(1))
            }
            None if segments_acknowledged == 0 => self.duplicate_acks,
            _ => return (self.duplicate_acks, flight.departed) = (0, 0),
        };
        let is_counted = is_duplicate && self.sacked.is_empty();
        self.duplicate_acks =
            (count + usize::from(is_counted)).min(flight.scoreboard.len().saturating_sub(1));
        flight.departed = self.duplicate_acks * flight.mss;
    }

    fn handle_partial_ack(&mut self, flight: &mut Flight) {
        let Some(episode) = &mut self.episode else { return };
        episode.partial_acks += 1;
        if episode.partial_acks < HOLES_FILLED_SINGLY {
            self.lose_first(flight);
        } else {
            self.handle_retransmission_timeout(flight);
        }
    }

    fn lose_first(&mut self, flight: &mut Flight) {
        if flight.scoreboard.get(0).is_some_and(|first| first.fate == Fate::InFlight) {
            flight.scoreboard.set_fate(0, Fate::Lost);
            self.first_lost = flight.unacked;
        }
    }

    /// RFC 8985, 7.4.2: a retransmitted probe has repaired a loss, unless the peer turns out to have had it twice.
    fn judge_probe(&mut self, flight: &mut Flight, ack: Seq, blocks: &Blocks, is_duplicate: bool) {
        let Some(TailProbe { end, is_retransmission }) = self.probe.filter(|probe| ack >= probe.end) else {
            return;
        };
        let is_reported = blocks.duplicate.as_ref().is_some_and(|duplicate| duplicate.end == end);
        if !is_retransmission || is_reported || (ack == end && is_duplicate && blocks.is_empty()) {
            self.probe = None;
        } else if ack > end {
            (self.probe, self.undo) = (None, None);
            flight.congestion.on_loss(flight.mss);
            flight.congestion.window = flight.congestion.threshold();
        }
    }

    fn detect_losses(&mut self, flight: &mut Flight, now: Time) -> Time {
        if !self.has_seen_blocks {
            return Time::NEVER;
        }
        let has_many_sacked = flight.scoreboard.bytes(Fate::Sacked) > (DUPLICATES - 1) * flight.mss;
        let window = self.rack.reordering_window(self.episode.is_some() || has_many_sacked, &flight.rtt);
        let lost_before = flight.scoreboard.bytes(Fate::Lost);
        let timeout = self.rack.detect_losses(&mut flight.scoreboard, window, now, |lost| {
            self.first_lost = self.first_lost.min(lost.start);
        });
        if flight.scoreboard.bytes(Fate::Lost) > lost_before && self.episode.is_none() {
            self.begin_episode(flight, Cause::Rack);
        }
        timeout
    }

    fn begin_episode(&mut self, flight: &mut Flight, cause: Cause) {
        let (congestion, (retransmitted, duplicated)) = (flight.congestion.clone(), Default::default());
        let undo = Undo { congestion, first: None, retransmitted, duplicated, unreported: 0 };
        self.undo = (flight.unacked >= self.undone_until).then_some(undo);
        self.episode = Some(Episode {
            cause,
            partial_acks: 0,
            outstanding: flight.congestion.window,
            delivered: 0,
            sent: 0,
        });
        (self.recovery_point, self.probe) = (flight.next, None);
        flight.congestion.on_loss(flight.mss);
    }

    fn end_episode(&mut self, flight: &mut Flight) {
        if self.episode.take().is_some_and(|episode| episode.cause != Cause::Timeout) {
            flight.congestion.window = flight.congestion.threshold();
        }
        self.rack.recovery_ended();
        if self.undo.as_ref().is_some_and(|undo| undo.retransmitted.is_empty()) {
            self.undo(flight);
        }
    }

    /// RFC 4015. What really is lost is found again, and begins a new episode.
    fn undo(&mut self, flight: &mut Flight) {
        let Some(undo) = self.undo.take() else { return };
        flight.congestion.undo(undo.congestion);
        if self.episode.take().is_some() {
            flight
                .scoreboard
                .set_fates(Fate::InFlight, |sent| sent.fate == Fate::Lost && !sent.is_retransmitted);
            self.rack.judge_again();
            self.undone_until = std::mem::take(&mut self.recovery_point);
        }
    }
}

impl Episode {
    /// Sets the window so that what is sent stays in proportion to what is `delivered` (RFC 6937, 3).
    fn reduce(&mut self, flight: &mut Flight, delivered: usize) {
        self.delivered += delivered;
        let (pipe, threshold, mss) = (flight.pipe(), flight.congestion.threshold(), flight.mss);
        let allowed = match threshold.checked_sub(pipe) {
            None => (self.delivered * threshold).div_ceil(self.outstanding).saturating_sub(self.sent),
            Some(short) => {
                short.min(self.delivered.saturating_sub(self.sent).max(delivered) + mss) / mss * mss
            }
        };
        // The first retransmission does not wait.
        flight.congestion.window = pipe + allowed.max(usize::from(self.sent == 0)).next_multiple_of(mss);
    }
}

impl Undo {
    /// The episode was needless if the first retransmission's ACK echoes the original's timestamp (RFC 3522, 3.2), or
    /// if the peer has had every retransmitted byte twice (RFC 3708, 3).
    fn is_due(&mut self, ack: Seq, blocks: &Blocks, answers_original: impl Fn(&Sent) -> bool) -> bool {
        if let Some(reported) = &blocks.duplicate
            && self.duplicated.len() < MAX_DUPLICATED_RANGES
            && let Some(sent) = self.retransmitted.overlapping(reported.clone())
        {
            let both = reported.start.max(sent.start)..reported.end.min(sent.end);
            self.duplicated.insert(both, |new| self.unreported -= (new.end - new.start) as usize);
        }
        self.first.take_if(|first| ack > first.start).is_some_and(|first| answers_original(&first))
            || (!self.retransmitted.is_empty() && self.unreported == 0)
    }
}
