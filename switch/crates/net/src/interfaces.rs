//! A snapshot of the interfaces in the calling thread's network namespace, and of how they are stacked.

use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::time::Duration;

pub use matip_tcp::frame::VlanTag;
use netlink_packet_core::{
    DecodeError, NetlinkDeserializable, NetlinkHeader, NlasIterator, ParseableParametrized,
};
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::link::{
    BondMode, BondPortState, InfoBond, InfoBondPort, InfoData, InfoKind, InfoPortData, InfoVlan,
    LinkAttribute, LinkExtentMask, LinkFlags, LinkHeader, LinkInfo, LinkMessage, LinkXdp, MiiStatus,
};
use netlink_sys::protocols::NETLINK_ROUTE;
use netlink_sys::{Socket, SocketAddr};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvFlags, recv};

use super::netlink;

/// One interface, as `ip -details link` shows it.
#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub index: u32,
    pub name: String,
    /// The kind of a virtual device. A hardware NIC has none.
    pub kind: Option<InfoKind>,
    pub mac: [u8; 6],
    pub mtu: u32,
    pub is_up: bool,
    pub has_carrier: bool,
    pub carrier_changes: u32,
    /// The device under a VLAN or macvlan, or the other end of a veth, if that is in this namespace.
    pub parent: Option<u32>,
    /// The bond or bridge that this interface belongs to.
    pub controller: Option<u32>,
    /// Whether the interface is a bond member that currently carries traffic.
    pub is_active_member: bool,
    pub bond_mode: Option<BondMode>,
    pub tag: Option<VlanTag>,
    /// The attached XDP program: its mode as `ip link` names it, and its ID.
    pub program: Option<(&'static str, u32)>,
}

impl Interface {
    /// Why no frame can pass, if none can.
    pub fn outage(&self) -> Option<&'static str> {
        match (self.is_up, self.has_carrier) {
            (false, _) => Some("it is down"),
            (true, false) => Some("it has no carrier"),
            (true, true) => None,
        }
    }

    fn apply(&mut self, info: LinkInfo) {
        match info {
            LinkInfo::Kind(kind) => self.kind = Some(kind),
            LinkInfo::Data(InfoData::Bond(settings)) => {
                let mode = |setting| if let InfoBond::Mode(mode) = setting { Some(mode) } else { None };
                self.bond_mode = settings.into_iter().find_map(mode);
            }
            LinkInfo::Data(InfoData::Vlan(settings)) => {
                let set = |tag, setting| match setting {
                    InfoVlan::Id(id) => VlanTag { id, ..tag },
                    InfoVlan::Protocol(protocol) => VlanTag { ether_type: protocol.into(), ..tag },
                    _ => tag,
                };
                self.tag = Some(settings.into_iter().fold(VlanTag::customer(0), set));
            }
            LinkInfo::PortData(InfoPortData::BondPort(state)) => {
                self.is_active_member = state.contains(&InfoBondPort::BondPortState(BondPortState::Active))
                    && state.contains(&InfoBondPort::MiiStatus(MiiStatus::Up));
            }
            _ => {}
        }
    }
}

/// An attribute that cannot be parsed is skipped, so that one exotic interface cannot make the whole list fail.
impl NetlinkDeserializable for Interface {
    type Error = DecodeError;

    fn deserialize(_: &NetlinkHeader, payload: &[u8]) -> Result<Interface, DecodeError> {
        let LinkHeader { index, flags, interface_family, .. } = LinkHeader::parse(payload)?;
        let has_carrier = flags.contains(LinkFlags::LowerUp | LinkFlags::Running);
        let mut interface =
            Interface { index, is_up: flags.contains(LinkFlags::Up), has_carrier, ..Interface::default() };
        let mut parent_is_elsewhere = false;
        for attribute in NlasIterator::new(&payload[size_of::<libc::ifinfomsg>()..]) {
            match LinkAttribute::parse_with_param(&attribute?, interface_family) {
                Ok(LinkAttribute::IfName(name)) => interface.name = name,
                Ok(LinkAttribute::Address(mac)) => interface.mac = mac.try_into().unwrap_or_default(),
                Ok(LinkAttribute::Mtu(mtu)) => interface.mtu = mtu,
                Ok(LinkAttribute::CarrierChanges(count)) => interface.carrier_changes = count,
                Ok(LinkAttribute::Link(parent)) => interface.parent = Some(parent),
                Ok(LinkAttribute::LinkNetNsId(_)) => parent_is_elsewhere = true,
                Ok(LinkAttribute::Controller(controller)) => interface.controller = Some(controller),
                Ok(LinkAttribute::LinkInfo(infos)) => infos.into_iter().for_each(|it| interface.apply(it)),
                Ok(LinkAttribute::Xdp(details)) => {
                    interface.program = details.into_iter().find_map(|detail| match detail {
                        LinkXdp::DrvProgId(id) => Some(("xdpdrv", id)),
                        LinkXdp::SkbProgId(id) => Some(("xdpgeneric", id)),
                        _ => None,
                    });
                }
                _ => {}
            }
        }
        interface.parent.take_if(|_| parent_is_elsewhere);
        Ok(interface)
    }
}

#[derive(Default)]
pub struct Interfaces {
    pub all: Vec<Interface>,
    /// Every address, with the index of its interface.
    pub addresses: Vec<(u32, IpAddr)>,
}

impl Interfaces {
    pub fn read() -> io::Result<Interfaces> {
        let mut query = LinkMessage::default();
        query.attributes.push(LinkAttribute::ExtMask(vec![LinkExtentMask::SkipStats]));
        let all = netlink::dump(RouteNetlinkMessage::GetLink(query))?;
        Ok(Interfaces { all, addresses: netlink::all_addresses()? })
    }

    pub fn get(&self, index: u32) -> Option<&Interface> {
        self.all.iter().find(|interface| interface.index == index)
    }

    pub fn named(&self, name: &str) -> Option<&Interface> {
        self.all.iter().find(|interface| interface.name == name)
    }

    pub fn with_address(&self, address: IpAddr) -> impl Iterator<Item = &Interface> {
        let entries = self.addresses.iter().filter(move |(_, own)| *own == address);
        entries.filter_map(|&(index, _)| self.get(index))
    }

    /// The members of a bond, or the ports of a bridge.
    pub fn members(&self, controller: &Interface) -> impl Iterator<Item = &Interface> {
        self.all.iter().filter(|interface| interface.controller == Some(controller.index))
    }

    /// Returns the interface under any VLAN devices, and the tags that those add, the outermost first.
    pub(crate) fn below_vlans<'a>(&'a self, mut interface: &'a Interface) -> (&'a Interface, Vec<VlanTag>) {
        let mut tags = Vec::new();
        while let Some((tag, parent)) = interface.tag.zip(interface.parent.and_then(|it| self.get(it))) {
            tags.insert(0, tag);
            interface = parent;
        }
        (interface, tags)
    }

    /// The tags on frames that go from `upper` out through `lower`, or `None` if `upper` is not stacked on `lower`.
    pub fn tags_between(&self, upper: &Interface, lower: &Interface) -> Option<Vec<VlanTag>> {
        let (bottom, tags) = self.below_vlans(upper);
        let mut controllers = std::iter::successors(Some(lower), |interface| self.get(interface.controller?));
        controllers.any(|interface| interface.index == bottom.index).then_some(tags)
    }
}

/// A subscription to the kernel's notifications that an interface has changed.
pub struct Notifications(Socket);

impl Notifications {
    pub fn subscribe() -> io::Result<Notifications> {
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        socket.bind(&SocketAddr::new(0, libc::RTMGRP_LINK as u32))?;
        Ok(Notifications(socket))
    }

    /// Blocks until a notification arrives or `timeout` has passed. The notifications are discarded unread.
    pub fn wait(&self, timeout: Duration) {
        let socket = self.0.as_fd();
        // An interruption only ends the wait early, which is harmless.
        let _ = poll(&mut [PollFd::new(&socket, PollFlags::IN)], Timespec::try_from(timeout).ok().as_ref());
        while recv(socket, &mut [0_u8; 0], RecvFlags::DONTWAIT).is_ok() {}
    }
}
