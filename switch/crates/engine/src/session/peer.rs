//! Who is at the other end of a connection, and which link it may open (RFC 2351, 8 and 10).

use std::net::{IpAddr, SocketAddr};

use matip_record::LinkId;
use matip_tls::{Chain, TlsError};
use matip_wire::matip::{Hld, Hlds, Open, Packet, Refusal};

use super::SessionDeps;
use super::stream::Stream;
use crate::environment::Environment;
use crate::metrics::{Counter, Event, LinkFailure};
use crate::topology::TopologyDiff;

#[derive(Default)]
pub struct PeerIdentity {
    /// Our own address on the connection, once that is up.
    pub(super) local: Option<IpAddr>,
    /// The certificates whose key the peer has proved to hold.
    pub(crate) certificates: Chain,
    pub(super) dialled_for: Option<LinkId>,
    /// The link that the connection was dialled for, or that the peer last asked to open.
    pub(super) link: Option<LinkId>,
    /// The sender's HLD in the peer's last acceptable open.
    pub(super) sender: Option<Hld>,
}

impl PeerIdentity {
    /// Whether the peer's open loses if it crosses one of ours. The open from the lower address does.
    pub fn yields(&self, peer: SocketAddr) -> bool {
        self.local.is_some_and(|local| peer.ip() < local)
    }

    pub fn claim(&mut self, link: LinkId, open: &Open) {
        (self.link, self.sender) = (Some(link), open.hlds.map(|hlds| hlds.sender));
    }

    /// Checks the certificate that the link demands. On a dialled connection, the TLS handshake has done that.
    pub fn authenticate(&self, link: LinkId, env: &Environment) -> Result<(), TlsError> {
        let demanded = env.topology.config(link).tls.as_ref().filter(|_| self.dialled_for.is_none());
        demanded.map_or(Ok(()), |tls| tls.verify(&self.certificates, env.wall))
    }

    pub fn refuse(
        &self,
        refusal: Refusal,
        sender: Option<Hld>,
        stream: &mut Stream,
        deps: &mut SessionDeps<'_>,
    ) {
        let peer = stream.peer;
        let link = self.link.or(self.dialled_for).or_else(|| deps.env.topology.link_for(peer.ip(), sender));
        if let Some(link) = link {
            deps.metrics.note_failure(link, LinkFailure::Refused(peer, refusal), deps.env.wall);
        }
        stream.send(Packet::Refuse(refusal), deps.scheduler);
        deps.metrics.count(Counter::Refused);
        deps.metrics.report(Event::Refused { peer, refusal });
    }

    /// Whether a reconfiguration is under way that would end the session of this open.
    pub fn must_defer(&self, open: &Open, peer: SocketAddr, env: &Environment) -> bool {
        let sender = open.hlds.map(|hlds| hlds.sender);
        env.diff.as_ref().is_some_and(|diff| {
            let link = self.dialled_for.or_else(|| env.topology.link_for(peer.ip(), sender));
            !link.is_some_and(|link| diff.keeps_session(link, peer, self.dialled_for.is_some(), sender))
        })
    }

    pub fn is_ended_by(&self, diff: &TopologyDiff, peer: SocketAddr) -> bool {
        match self.link {
            Some(link) => !diff.keeps_session(link, peer, self.dialled_for.is_some(), self.sender),
            None => !diff.new.allows(peer.ip()),
        }
    }
}

/// The open that the switch sends on a connection that it has dialled.
pub fn our_open(config: &matip_config::Link) -> Open {
    let [sender, recipient] = [config.local_hld, config.peer_hld].map(|hld| hld.unwrap_or(Hld(0)));
    let hlds = config.local_hld.or(config.peer_hld).map(|_| Hlds { sender, recipient });
    Open { coding: config.coding, batap: config.batap, gateway: false, hlds }
}
