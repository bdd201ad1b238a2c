//! How a connection's frames reach the peer: through which next hop, and how long they may be.

use crate::frame::{EthernetHeader, FlowKey, Macs};
use crate::path_mtu::PathMtu;
use crate::segment::Segment;
use crate::template::Template;

pub struct Route {
    pub template: Template,
    /// The MAC addresses in the peer's last frame. When they change, our frames follow.
    peer_macs: Macs,
    pub path: Box<Path>,
}

/// The part of a route that an ordinary segment does not need.
pub struct Path {
    ethernet: EthernetHeader,
    pub mtu: PathMtu,
}

impl Route {
    pub fn new(key: &FlowKey, interface_mtu: usize) -> Route {
        let path =
            Path { ethernet: EthernetHeader::default(), mtu: PathMtu::new(key.peer().ip(), interface_mtu) };
        Route { template: Template::new(key, &path.ethernet), peer_macs: Macs::default(), path: path.into() }
    }

    pub fn has_next_hop(&self) -> bool {
        self.path.ethernet.is_known()
    }

    /// Takes the next hop that the kernel would use, unless that is on another VLAN than the current one. If the
    /// kernel is wrong, the peer's next segment corrects it.
    pub fn set_next_hop(&mut self, key: &FlowKey, new: EthernetHeader) {
        let old = &self.path.ethernet;
        if !old.is_known() || (old.has_vlans_of(&new) && old.macs() != new.macs()) {
            self.set_ethernet(key, new, Macs::default());
        }
    }

    /// Notes the way that a segment came, and goes on with the next hop that the kernel has given.
    pub fn expect(&mut self, segment: &Segment) {
        self.peer_macs = segment.macs();
    }

    #[inline(always)]
    pub fn is_way_of(&self, segment: &Segment) -> bool {
        segment.macs() == self.peer_macs
    }

    /// Sends frames back the way that this segment came, unless the one before came that way too.
    pub fn follow(&mut self, segment: &Segment) {
        if !self.is_way_of(segment) || !self.has_next_hop() {
            self.set_ethernet(&segment.key, segment.reply_header(), segment.macs());
        }
    }

    fn set_ethernet(&mut self, key: &FlowKey, ethernet: EthernetHeader, peer_macs: Macs) {
        (self.template, self.path.ethernet, self.peer_macs) =
            (Template::new(key, &ethernet), ethernet, peer_macs);
    }
}
