//! How fast a link is sent to: at its `send_rate` or, over UDP without BATAP, slowly enough to spare the receiver.

use matip_common::limits;
use matip_common::time::Time;
use matip_config::Rate;
use matip_record::MessageRecord;

use super::Link;
use crate::pace::Pace;

pub struct Throttle {
    pace: Pace,
    booked: Time,
    /// Whether new messages pass on top of the rate. They are as fast as their senders, whatever the switch does, and
    /// a backlog that had to share the rate with them might never drain.
    backlog_only: bool,
}

impl Throttle {
    pub fn of(link: &Link) -> Option<Box<Throttle>> {
        let unprotected = link.over_datagrams && !link.terms.batap;
        let per_second = link.terms.send_rate.or(unprotected.then_some(limits::UDP_BACKLOG_PER_SECOND))?;
        // A hundredth of a second's worth at once makes up for timers that run late.
        let pace = Pace::new(Rate { per_second, burst: per_second / 100 + 1 });
        Some(Box::new(Throttle { pace, booked: Time(0), backlog_only: link.terms.send_rate.is_none() }))
    }

    /// Counts a message that is to leave now, or says when it may. `arrivals` are the new messages of its link.
    pub fn admit(&mut self, arrivals: &mut u64, now: Time) -> Result<(), Time> {
        if self.backlog_only && *arrivals > 0 {
            *arrivals -= 1;
        } else if self.pace.allows(self.booked, now) {
            self.booked = self.pace.book(self.booked, now);
        } else {
            return Err(self.pace.opens_at(self.booked));
        }
        Ok(())
    }
}

impl Link {
    /// Counts a message that is no backlog: it comes from a peer, while a session could take it.
    #[inline]
    pub(super) fn note_arrival(&mut self, message: &MessageRecord<'_>) {
        if (self.throttle.is_some() && self.seats.has_open()) || self.is_diverted() {
            self.arrivals += u64::from(message.operator_action().is_none());
        }
    }
}
