//! The events that an intrusion detector wants, in one form. docs/security.md promises that form.

use std::net::SocketAddr;

use matip_engine::{Cause, Event};
use matip_net::xdp::program::TurnedAway;
use tracing::warn;

pub struct Rejection<'a> {
    pub kind: &'static str,
    peer: SocketAddr,
    /// Always the switch's own words, so that no peer can forge a line.
    reason: &'a dyn std::fmt::Display,
}

impl Rejection<'_> {
    pub fn of(event: &Event) -> Option<Rejection<'_>> {
        let (kind, &peer, reason): (_, _, &dyn std::fmt::Display) = match event {
            Event::Denied { peer } => ("denied", peer, &"no link allows this source"),
            Event::Flooded { peer, excess } => ("flood", peer, excess),
            Event::Refused { peer, refusal } => ("refused", peer, refusal),
            Event::Dropped { peer, cause } | Event::Ended { peer, cause, .. } => match cause {
                Cause::WrongVersion | Cause::WrongLength | Cause::DataBeforeOpen => {
                    ("not_matip", peer, cause)
                }
                Cause::NoOpen | Cause::CrowdedOut => ("no_open", peer, cause),
                Cause::Tls(_) => ("tls", peer, cause),
                _ => return None,
            },
            _ => return None,
        };
        Some(Rejection { kind, peer, reason })
    }

    /// These have kinds of their own, since no handshake has shown that the source is real.
    pub fn of_sample(sample: TurnedAway) -> Rejection<'static> {
        let (kind, peer, reason): (_, _, &dyn std::fmt::Display) = match sample {
            TurnedAway::Denied(peer) => ("xdp_denied", peer, &"no link allows this source"),
            TurnedAway::Limited(peer) => ("xdp_limited", peer, &"too many new connections from this source"),
        };
        Rejection { kind, peer, reason }
    }

    pub fn log(&self) {
        let Rejection { kind, peer, reason } = self;
        warn!(%kind, source = %peer.ip(), port = peer.port(), reason = reason.to_string(), "rejected");
    }
}
