//! Writes the engine's events to the log, at a bounded rate for each kind, so that no peer can flood the log
//! and no flood of one kind hides another.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::time::{Duration, Instant};

use matip_common::limits;
use matip_engine::{EndCause, Event, Topology};
use matip_record::LinkId;
use tracing::{info, warn};

use super::rejection::Rejection;

const PERIOD: Duration = Duration::from_secs(1);

pub struct Logbook {
    since: Instant,
    written: HashMap<(Discriminant<Event>, Option<&'static str>), u32>,
    omitted: u64,
}

impl Default for Logbook {
    fn default() -> Logbook {
        Logbook { since: Instant::now(), written: HashMap::new(), omitted: 0 }
    }
}

impl Logbook {
    /// Starts a new period if this one is over. `missed` events never got here.
    pub fn tick(&mut self, missed: u64) {
        self.omitted += missed;
        if self.since.elapsed() >= PERIOD {
            if self.omitted > 0 {
                warn!(events = self.omitted, "too many events to log; the counters have them all");
            }
            (self.since, self.omitted) = (Instant::now(), 0);
            self.written.clear();
        }
    }

    pub fn write(&mut self, event: Event, topology: &Topology) {
        let rejection = Rejection::of(&event);
        let kind = rejection.as_ref().map(|rejection| rejection.kind);
        let written = self.written.entry((discriminant(&event), kind)).or_default();
        if *written == limits::LOG_LINES_PER_SECOND {
            return self.omitted += 1;
        }
        *written += 1;
        rejection.iter().for_each(Rejection::log);
        let name = |link: LinkId| topology.link(link).name.as_str();
        match event {
            Event::Denied { .. } | Event::Flooded { .. } | Event::Refused { .. } => {}
            Event::Dropped { .. } if kind.is_some() => {}
            Event::Dropped { peer, cause } => warn!(%peer, reason = cause.to_string(), "connection dropped"),
            Event::DialFailed { link, peer, cause } => {
                warn!(link = name(link), %peer, reason = cause.to_string(), "dial failed")
            }
            Event::Opened { link, peer } => info!(link = name(link), %peer, "session opened"),
            Event::Ended {
                link,
                peer,
                cause:
                    cause @ (EndCause::Closed(0)
                    | EndCause::Reopened
                    | EndCause::HungUp
                    | EndCause::Shutdown
                    | EndCause::Reconfigured
                    | EndCause::Operator),
            } => {
                info!(link = name(link), %peer, reason = cause.to_string(), "session ended");
            }
            Event::Ended { link, peer, cause } => {
                warn!(link = name(link), %peer, reason = cause.to_string(), "session ended")
            }
            Event::Diversion { link, alternate, begins: true } => {
                warn!(link = name(link), alternate = name(alternate), "diverting to the alternate");
            }
            Event::Diversion { link, alternate, .. } => {
                info!(link = name(link), alternate = name(alternate), "diversion ended")
            }
            Event::Responsiveness { link, responds: false } => {
                warn!(link = name(link), "the partner acknowledges nothing, so the link counts as down")
            }
            Event::Responsiveness { link, .. } => info!(link = name(link), "the partner acknowledges again"),
            Event::Intercepted { id, link, addressee, reason, kept } => {
                let addressee = addressee.map(tracing::field::display);
                warn!(%id, from = name(link), addressee, reason = reason.name(), "{}: {reason}", fate(kept));
            }
            Event::Withdrawn { id, link, reason, kept } => {
                warn!(%id, to = name(link), reason = reason.name(), "{}: {reason}", fate(kept))
            }
            Event::Expired { id, link } => warn!(%id, to = name(link), "expired undelivered"),
        }
    }
}

fn fate(kept: bool) -> &'static str {
    if kept { "intercepted" } else { "intercepted and dropped, since there is no journal" }
}
