//! The events that an intrusion detector wants, in one form. docs/security.md promises that form.

use std::net::SocketAddr;

use matip_engine::{EndCause, Event};
use matip_net::xdp::program::DroppedSource;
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

    /// These have kinds of their own, since no handshake has shown that the source is real.
    pub fn of_sample(sample: DroppedSource) -> Rejection<'static> {
        let (kind, peer, reason): (_, _, &dyn std::fmt::Display) = match sample {
            DroppedSource::Denied(peer) => ("xdp_denied", peer, &"no link allows this source"),
            DroppedSource::Limited(peer) => {
                ("xdp_limited", peer, &"too many new connections from this source")
            }
        };
        Rejection { kind, peer, reason }
    }

    pub fn log(&self) {
        let Rejection { kind, peer, reason } = self;
        warn!(%kind, source = %peer.ip(), port = peer.port(), reason = reason.to_string(), "rejected");
    }
}
