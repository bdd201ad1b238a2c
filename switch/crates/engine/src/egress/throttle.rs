//! How fast a link is sent to: at its `send_rate` or, over UDP without BATAP, slowly enough to spare the receiver.

use matip_common::{limits, time::Time};
use matip_config::Rate;

use crate::rate_limiter::RateLimiter;

pub struct Throttle {
    limiter: RateLimiter,
    booked: Time,
    /// Whether new messages pass on top of the rate. They are as fast as their senders, whatever the switch does, and
    /// a backlog that had to share the rate with them might never drain.
    backlog_only: bool,
}

impl Throttle {
    pub fn new(config: &matip_config::Link, uses_udp: bool) -> Option<Box<Throttle>> {
        let per_second =
            config.send_rate.or((uses_udp && !config.batap).then_some(limits::UDP_BACKLOG_PER_SECOND))?;
        // A burst of a hundredth of a second's worth makes up for timers that run late.
        let limiter = RateLimiter::new(Rate { per_second, burst: per_second / 100 + 1 });
        Some(Box::new(Throttle { limiter, booked: Time(0), backlog_only: config.send_rate.is_none() }))
    }

    /// Counts a message that is to be sent now, or says when it may be. `arrivals` counts its link's new messages.
    pub fn admit(&mut self, arrivals: &mut u64, now: Time) -> Result<(), Time> {
        if self.backlog_only && *arrivals > 0 {
            *arrivals -= 1;
        } else if !self.limiter.try_pass(&mut self.booked, now) {
            return Err(self.limiter.opens_at(self.booked));
        }
        Ok(())
    }
}
