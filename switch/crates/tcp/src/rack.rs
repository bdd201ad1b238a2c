//! RACK (RFC 8985, section 6): a segment is lost if one that was sent later has been delivered, and its own ACK is
//! overdue. Each segment is looked at about once, so an ACK costs no more for a large window.

use std::collections::VecDeque;

use matip_common::time::Time;

use crate::rtt::Rtt;
use crate::scoreboard::{Fate, Scoreboard, Sent};
use crate::sequence::Seq;
use crate::turn::Nanos;

/// For how many recoveries the reordering window stays wide after a D-SACK (6.2, step 4).
const WIDE_RECOVERIES: u8 = 16;

#[derive(Default)]
pub struct Rack {
    /// RACK.xmit_ts and RACK.end_seq: of the delivered segments, the one that was sent last.
    latest: (Time, Seq),
    /// RACK.rtt: the round trip of that segment.
    rtt: Nanos,
    /// RACK.fack: the end of the highest delivered segment.
    highest: Seq,
    reordering_seen: bool,
    /// RACK.reo_wnd_mult less one, RACK.reo_wnd_persist and RACK.dsack_round.
    widenings: u8,
    wide_recoveries: u8,
    widened_at: Seq,
    /// First transmissions are in the order of both time and sequence. None below this number is in flight.
    judged: Seq,
    /// The time and start of each retransmission, oldest first. Some may since have been delivered.
    retransmissions: VecDeque<(Time, Seq)>,
}

impl Rack {
    /// Steps 2 and 3, for a segment that is newly acknowledged or SACKed. `answers_original` says that the timestamp
    /// in the ACK is older than the segment's latest transmission.
    pub fn delivered(&mut self, sent: &Sent, answers_original: bool, rtt: &Rtt, now: Time) {
        self.reordering_seen |= sent.end() < self.highest && !sent.is_retransmitted;
        self.highest = self.highest.max(sent.end());
        let sample = now.0 - sent.at.0;
        let is_ambiguous = sent.is_retransmitted && (answers_original || sample < rtt.minimum());
        if !is_ambiguous && (sent.at, sent.end()) > self.latest {
            (self.latest, self.rtt) = ((sent.at, sent.end()), sample);
        }
    }

    /// The list stays in proportion to the `outstanding` segments. One that drops out is left to the timer.
    pub fn retransmitted(&mut self, sent: &Sent, outstanding: usize) {
        if self.retransmissions.len() > 4 * outstanding {
            self.retransmissions.pop_front();
        }
        self.retransmissions.push_back((sent.at, sent.start));
    }

    /// A retransmission was needless, so the reordering window widens, once in a round trip.
    pub fn duplicate_reported(&mut self, unacked: Seq, next: Seq) {
        self.reordering_seen = true;
        if unacked >= self.widened_at {
            (self.widened_at, self.wide_recoveries) = (next, WIDE_RECOVERIES);
            self.widenings = self.widenings.saturating_add(1);
        }
    }

    pub fn recovery_ended(&mut self) {
        self.wide_recoveries = self.wide_recoveries.saturating_sub(1);
        if self.wide_recoveries == 0 {
            self.widenings = 0;
        }
    }

    /// Segments that were taken for lost are in flight again.
    pub fn judge_again(&mut self) {
        self.judged = 0;
    }

    /// Frees the list of retransmissions, of which none is outstanding.
    pub fn clear(&mut self) {
        self.retransmissions = VecDeque::new();
    }

    /// Step 4. On a path that has never reordered, there is no wait once `loss_is_likely`.
    pub fn reordering_window(&self, loss_is_likely: bool, rtt: &Rtt) -> Nanos {
        if loss_is_likely && !self.reordering_seen {
            return 0;
        }
        ((1 + Nanos::from(self.widenings)) * rtt.minimum() / 4).min(rtt.smoothed().unwrap_or(0))
    }

    /// Step 5. Marks the lost segments and passes them to `lost`. Returns when the next one will be overdue.
    pub fn detect_losses(
        &mut self,
        scoreboard: &mut Scoreboard,
        reordering_window: Nanos,
        now: Time,
        mut lost: impl FnMut(&Sent),
    ) -> Time {
        let overdue_at = |sent: &Sent| match (sent.at, sent.end()) < self.latest {
            true => Time(sent.at.0 + self.rtt + reordering_window),
            false => Time::NEVER,
        };
        let (mut index, mut wake_at) = (scoreboard.position(self.judged), Time::NEVER);
        while let Some(sent) = scoreboard.get(index) {
            if sent.fate == Fate::InFlight && !sent.is_retransmitted {
                if overdue_at(&sent) > now {
                    wake_at = overdue_at(&sent);
                    break;
                }
                scoreboard.set_fate(index, Fate::Lost);
                lost(&sent);
            }
            (self.judged, index) = (sent.end(), index + 1);
        }
        while let Some(&(at, start)) = self.retransmissions.front() {
            let index = scoreboard.position(start);
            let is_that_one =
                |sent: &Sent| sent.at == at && sent.is_retransmitted && sent.fate == Fate::InFlight;
            if let Some(sent) = scoreboard.get(index).filter(is_that_one) {
                if overdue_at(&sent) > now {
                    return wake_at.min(overdue_at(&sent));
                }
                scoreboard.set_fate(index, Fate::Lost);
                lost(&sent);
            }
            self.retransmissions.pop_front();
        }
        wake_at
    }
}
