//! Writes the engine's events to the log, at a bounded rate for each kind, so that no peer can flood the log
//! and no flood of one kind hides another.

use std::collections::HashMap;
use std::fmt::Display;
use std::mem::{Discriminant, discriminant};
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use matip_common::limits;
use matip_engine::{EndCause, Event, Topology};
use matip_net::xdp::program::DroppedSource;
use matip_record::LinkId;
use tracing::{info, warn};

use super::control::Control;
use super::worker::WorkerChannels;

const PERIOD: Duration = Duration::from_secs(1);

pub struct EventLog {
    /// When the current period began, and how many lines of each kind it has had.
    since: Instant,
    written: HashMap<(Discriminant<Event>, Option<&'static str>), u32>,
    omitted: u64,
}

impl EventLog {
    pub fn new() -> EventLog {
        EventLog { since: Instant::now(), written: HashMap::new(), omitted: 0 }
    }

    /// Logs the events that the workers have sent, and the sources that the XDP programs have dropped.
    pub fn write_waiting(&mut self, channels: &WorkerChannels, control: &Control) {
        self.omitted += channels.events_missed.swap(0, Relaxed);
        if self.since.elapsed() >= PERIOD {
            if self.omitted > 0 {
                warn!(events = self.omitted, "too many events to log; the counters have them all");
            }
            (self.since, self.omitted) = (Instant::now(), 0);
            self.written.clear();
        }
        for event in std::iter::from_fn(|| channels.events.receive()).take(limits::UNLOGGED_EVENTS) {
            self.write(event, &control.topology());
        }
        // The XDP programs have already limited the rate of these samples.
        for interface in &mut control.network.lock().interfaces {
            for sample in interface.attachment.program.sample_drops() {
                Rejection::of_drop(sample).log();
            }
        }
    }

    fn write(&mut self, event: Event, topology: &Topology) {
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
            Event::Ended { link, peer, cause } if is_orderly(&cause) => {
                info!(link = name(link), %peer, reason = cause.to_string(), "session ended")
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
                warn!(%id, from = name(link), addressee, reason = reason.name(), "{}: {reason}", outcome(kept));
            }
            Event::Withdrawn { id, link, reason, kept } => {
                warn!(%id, to = name(link), reason = reason.name(), "{}: {reason}", outcome(kept))
            }
            Event::Expired { id, link } => warn!(%id, to = name(link), "expired undelivered"),
        }
    }
}

/// A rejected peer. These are logged in one fixed format for intrusion detectors, which docs/security.md promises.
struct Rejection<'a> {
    kind: &'static str,
    peer: SocketAddr,
    /// The reason never holds a peer's bytes, so that no peer can forge a log line.
    reason: &'a dyn Display,
}

impl Rejection<'_> {
    fn of(event: &Event) -> Option<Rejection<'_>> {
        let (kind, &peer, reason): (_, _, &dyn Display) = match event {
            Event::Denied { peer } => ("denied", peer, &"no link allows this source"),
            Event::Flooded { peer, excess } => ("flood", peer, excess),
            Event::Refused { peer, refusal } => ("refused", peer, refusal),
            Event::Dropped { peer, cause } | Event::Ended { peer, cause, .. } => match cause {
                EndCause::WrongVersion | EndCause::WrongLength | EndCause::DataBeforeOpen => {
                    ("not_matip", peer, cause)
                }
                EndCause::NoOpen | EndCause::CrowdedOut => ("no_open", peer, cause),
                EndCause::Tls(_) => ("tls", peer, cause),
                _ => return None,
            },
            _ => return None,
        };
        Some(Rejection { kind, peer, reason })
    }

    /// The XDP program's drops have kinds of their own, since no handshake has shown that their source is real.
    fn of_drop(sample: DroppedSource) -> Rejection<'static> {
        let (kind, peer, reason): (_, _, &dyn Display) = match sample {
            DroppedSource::Denied(peer) => ("xdp_denied", peer, &"no link allows this source"),
            DroppedSource::Limited(peer) => {
                ("xdp_limited", peer, &"too many new connections from this source")
            }
        };
        Rejection { kind, peer, reason }
    }

    fn log(&self) {
        let Rejection { kind, peer, reason } = self;
        warn!(%kind, source = %peer.ip(), port = peer.port(), reason = reason.to_string(), "rejected");
    }
}

fn is_orderly(cause: &EndCause) -> bool {
    use EndCause::*;
    matches!(cause, Closed(0) | Reopened | HungUp | Shutdown | Reconfigured | Operator)
}

fn outcome(kept: bool) -> &'static str {
    if kept { "intercepted" } else { "intercepted and dropped, since there is no journal" }
}
