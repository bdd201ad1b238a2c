//! Reads and changes the kernel's interfaces, addresses, routes and neighbours, in the calling thread's
//! network namespace. A `device` is an interface's index. Every call waits for the kernel, which takes microseconds.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use ipnet::IpNet;
use matip_common::limits::FLOATING_LIFETIME;
use netlink_packet_core::{
    DefaultNla, NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_EXCL, NLM_F_REPLACE,
    NLM_F_REQUEST, NetlinkDeserializable, NetlinkMessage, NetlinkPayload,
};
use netlink_packet_route::address::{
    AddressAttribute, AddressFlags, AddressHeaderFlags, AddressMessage, CacheInfo,
};
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use netlink_packet_route::neighbour::{
    NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteMessage, RouteMetric, RouteType, RouteVia,
};
use netlink_packet_route::tc::{TcAttribute, TcHandle, TcMessage};
use netlink_packet_route::{AddressFamily, RouteNetlinkMessage as Message};
use netlink_sys::protocols::NETLINK_ROUTE;
use netlink_sys::{Socket, SocketAddr};

/// Finds the MAC address of the next hop from `local` to `remote`.
///
/// If the kernel does not know the address, this makes it start resolving, and returns `None` until it has. A stale
/// entry is returned while the kernel confirms it, which takes seconds. The kernel's own traffic uses such entries too.
pub fn next_hop(device: u32, local: IpAddr, remote: IpAddr) -> io::Result<Option<[u8; 6]>> {
    let hop = gateway(device, local, remote)?.unwrap_or(remote);
    let mut query = NeighbourMessage::default();
    query.header.family = family(hop);
    query.header.ifindex = device;
    query.attributes.push(NeighbourAttribute::Destination(match hop {
        IpAddr::V4(address) => NeighbourAddress::Inet(address),
        IpAddr::V6(address) => NeighbourAddress::Inet6(address),
    }));
    let entry = match request(Message::GetNeighbour(query.clone()), 0).map(|mut replies| replies.pop()) {
        Ok(Some(Message::NewNeighbour(entry))) => entry,
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => NeighbourMessage::default(),
    };
    if matches!(entry.header.state, NeighbourState::None | NeighbourState::Stale | NeighbourState::Failed) {
        // The kernel sees none of our traffic, so it has to be told that the entry is in use.
        query.header.flags = NeighbourFlags::Use;
        request(Message::NewNeighbour(query), NLM_F_CREATE)?;
    }
    // The kernel includes the address only while it is valid.
    Ok(entry.attributes.iter().find_map(|attribute| match attribute {
        NeighbourAttribute::LinkLayerAddress(mac) => mac.as_slice().try_into().ok(),
        _ => None,
    }))
}

/// Returns `None` if `remote` is on the local network.
fn gateway(device: u32, local: IpAddr, remote: IpAddr) -> io::Result<Option<IpAddr>> {
    use RouteAttribute::{Gateway, Via};
    Ok(route_to(remote, Some(device), local)?.iter().find_map(|attribute| match *attribute {
        Gateway(RouteAddress::Inet(hop)) | Via(RouteVia::Inet(hop)) => Some(hop.into()),
        Gateway(RouteAddress::Inet6(hop)) | Via(RouteVia::Inet6(hop)) => Some(hop.into()),
        _ => None,
    }))
}

/// Finds the interface that leads to another host. Returns `None` if there is no route, or if `remote` is this host.
pub fn interface_towards(remote: IpAddr) -> Option<u32> {
    let index = |attribute| if let RouteAttribute::Oif(index) = attribute { Some(index) } else { None };
    route_to(remote, None, Ipv4Addr::UNSPECIFIED.into()).ok()?.into_iter().find_map(index)
}

fn route_to(remote: IpAddr, device: Option<u32>, local: IpAddr) -> io::Result<Vec<RouteAttribute>> {
    let mut query = RouteMessage::default();
    query.header.address_family = family(remote);
    query.header.destination_prefix_length = IpNet::from(remote).prefix_len();
    query.attributes.push(RouteAttribute::Destination(remote.into()));
    query.attributes.extend(device.map(RouteAttribute::Oif));
    if !local.is_unspecified() {
        query.header.source_prefix_length = IpNet::from(local).prefix_len();
        query.attributes.push(RouteAttribute::Source(local.into()));
    }
    match request(Message::GetRoute(query), 0)?.pop() {
        Some(Message::NewRoute(route)) if route.header.kind == RouteType::Unicast => Ok(route.attributes),
        _ => {
            Err(io::Error::new(ErrorKind::HostUnreachable, format!("{remote} is not another host's address")))
        }
    }
}

/// The addresses of an interface, of both families.
pub fn addresses(device: u32) -> io::Result<Vec<IpAddr>> {
    Ok(all_addresses()?.into_iter().filter(|(index, _)| *index == device).map(|it| it.1).collect())
}

/// Every address, with the index of its interface.
pub(crate) fn all_addresses() -> io::Result<Vec<(u32, IpAddr)>> {
    Ok(address_entries()?.filter_map(|entry| Some((entry.header.index, own_address(&entry)?))).collect())
}

/// The remaining lifetime of an address, if this host has it. A permanent address has over a century.
pub fn lifetime_of(address: IpAddr) -> io::Result<Option<Duration>> {
    let entries = address_entries()?.filter(|entry| own_address(entry) == Some(address));
    let lifetime = |attribute| match attribute {
        AddressAttribute::CacheInfo(times) => Some(Duration::from_secs(times.ifa_valid.into())),
        _ => None,
    };
    Ok(entries.flat_map(|entry| entry.attributes).filter_map(lifetime).max())
}

fn address_entries() -> io::Result<impl Iterator<Item = AddressMessage>> {
    let entry = |reply| if let Message::NewAddress(entry) = reply { Some(entry) } else { None };
    Ok(dump::<Message>(Message::GetAddress(AddressMessage::default()))?.into_iter().filter_map(entry))
}

/// Prefers `Local`, because `Address` is the far end on a point-to-point interface.
fn own_address(entry: &AddressMessage) -> Option<IpAddr> {
    entry.attributes.iter().fold(None, |found, attribute| match *attribute {
        AddressAttribute::Local(address) => Some(address),
        AddressAttribute::Address(address) => found.or(Some(address)),
        _ => found,
    })
}

/// Adds an address that is usable at once, without duplicate address detection.
pub fn add_address(device: u32, address: IpNet) -> io::Result<()> {
    request(Message::NewAddress(address_entry(device, address)), NLM_F_CREATE | NLM_F_EXCL).map(drop)
}

/// Adds an address without duplicate address detection for [`FLOATING_LIFETIME`], or renews it.
///
/// The address is deprecated from the start, so that only a socket that binds to it sends from it. `brings_route` must
/// be false if the interface has a route to the network already, or IPv6 could let that route expire with the address.
pub(crate) fn add_temporary_address(device: u32, address: IpNet, brings_route: bool) -> io::Result<()> {
    let (mut entry, mut times) = (address_entry(device, address), CacheInfo::default());
    times.ifa_valid = FLOATING_LIFETIME.as_secs() as u32;
    let mut flags = AddressFlags::Nodad;
    flags.set(AddressFlags::Noprefixroute, !brings_route);
    entry.attributes.extend([AddressAttribute::CacheInfo(times), AddressAttribute::Flags(flags)]);
    request(Message::NewAddress(entry), NLM_F_CREATE | NLM_F_REPLACE).map(drop)
}

/// Succeeds too if the interface does not have the address, or has gone.
pub fn remove_address(device: u32, address: IpNet) -> io::Result<()> {
    match request(Message::DelAddress(address_entry(device, address)), 0) {
        Err(error) if !matches!(error.raw_os_error(), Some(libc::EADDRNOTAVAIL | libc::ENODEV)) => Err(error),
        _ => Ok(()),
    }
}

fn address_entry(device: u32, address: IpNet) -> AddressMessage {
    let mut entry = AddressMessage::default();
    entry.header.family = family(address.addr());
    entry.header.prefix_len = address.prefix_len();
    entry.header.flags = AddressHeaderFlags::Nodad;
    entry.header.index = device;
    entry.attributes =
        vec![AddressAttribute::Local(address.addr()), AddressAttribute::Address(address.addr())];
    entry
}

pub fn add_route(
    device: u32,
    destination: IpNet,
    gateway: Option<IpAddr>,
    mtu: Option<u32>,
) -> io::Result<()> {
    let mut route = RouteMessage::default();
    route.header.address_family = family(destination.addr());
    route.header.destination_prefix_length = destination.prefix_len();
    route.header.kind = RouteType::Unicast;
    route.attributes =
        vec![RouteAttribute::Destination(destination.network().into()), RouteAttribute::Oif(device)];
    route.attributes.extend(gateway.map(|gateway| RouteAttribute::Gateway(gateway.into())));
    route.attributes.extend(mtu.map(|mtu| RouteAttribute::Metrics(vec![RouteMetric::Mtu(mtu)])));
    request(Message::NewRoute(route), NLM_F_CREATE | NLM_F_EXCL).map(drop)
}

pub fn set_mac(device: u32, mac: [u8; 6]) -> io::Result<()> {
    change_link(device, |link| link.attributes.push(LinkAttribute::Address(mac.into())))
}

/// Makes a veth pair. Each end has a name and a network namespace.
pub fn add_veth(ends: [(&str, BorrowedFd); 2], queues: u32, mtu: u32) -> io::Result<()> {
    let [mut first, second] = ends.map(|(name, namespace)| {
        let mut link = LinkMessage::default();
        link.attributes = vec![
            LinkAttribute::IfName(name.to_owned()),
            LinkAttribute::NetNsFd(namespace.as_raw_fd()),
            LinkAttribute::Mtu(mtu),
            LinkAttribute::NumRxQueues(queues),
            LinkAttribute::NumTxQueues(queues),
        ];
        link
    });
    let peer = LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(second)));
    first.attributes.push(LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Veth), peer]));
    request(Message::NewLink(first), NLM_F_CREATE | NLM_F_EXCL).map(drop)
}

pub fn add_bridge(name: &str) -> io::Result<()> {
    let mut link = LinkMessage::default();
    let kind = LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Bridge)]);
    link.attributes = vec![LinkAttribute::IfName(name.to_owned()), kind];
    request(Message::NewLink(link), NLM_F_CREATE | NLM_F_EXCL).map(drop)
}

pub fn add_bridge_port(device: u32, bridge_index: u32) -> io::Result<()> {
    change_link(device, |link| link.attributes.push(LinkAttribute::Controller(bridge_index)))
}

pub fn set_up(device: u32, up: bool) -> io::Result<()> {
    change_link(device, |link| {
        link.header.change_mask = LinkFlags::Up;
        link.header.flags.set(LinkFlags::Up, up);
    })
}

/// Gives the device a FIFO queueing discipline that holds `packets`, or with `None` its default one again.
pub fn set_fifo(device: u32, packets: Option<u32>) -> io::Result<()> {
    const TCA_OPTIONS: u16 = 2;
    let mut qdisc = TcMessage::with_index(device as i32);
    qdisc.header.parent = TcHandle::ROOT;
    let Some(packets) = packets else {
        return match request(Message::DelQueueDiscipline(qdisc), 0) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        };
    };
    let limit = DefaultNla::new(TCA_OPTIONS, packets.to_ne_bytes().into());
    qdisc.attributes = vec![TcAttribute::Kind("pfifo".into()), TcAttribute::Other(limit)];
    request(Message::NewQueueDiscipline(qdisc), NLM_F_CREATE | NLM_F_REPLACE).map(drop)
}

fn change_link(device: u32, change: impl FnOnce(&mut LinkMessage)) -> io::Result<()> {
    let mut link = LinkMessage::default();
    link.header.index = device;
    change(&mut link);
    request(Message::SetLink(link), 0).map(drop)
}

fn family(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

/// Requests a whole list, and does so again if it changed while the kernel sent it, since entries may be missing.
pub(super) fn dump<Reply: NetlinkDeserializable>(message: Message) -> io::Result<Vec<Reply>> {
    const TRIES: usize = 20;
    let is_interrupted = |error: &io::Error| error.kind() == ErrorKind::Interrupted;
    let mut outcomes = (0..TRIES).map(|_| exchange(message.clone(), NLM_F_DUMP));
    let outcome = outcomes.find(|outcome| !outcome.as_ref().is_err_and(is_interrupted));
    outcome.unwrap_or_else(|| Err(io::Error::other("the kernel's list keeps changing")))
}

fn request(message: Message, flags: u16) -> io::Result<Vec<Message>> {
    exchange(message, flags)
}

/// Sends one request and collects its replies, on a socket of its own so that replies cannot be confused.
fn exchange<Reply: NetlinkDeserializable>(message: Message, flags: u16) -> io::Result<Vec<Reply>> {
    let mut packet = NetlinkMessage::from(message);
    packet.header.flags = NLM_F_REQUEST | NLM_F_ACK | flags;
    packet.finalize();
    let mut bytes = vec![0; packet.buffer_len()];
    packet.serialize(&mut bytes);
    exchange_bytes(NETLINK_ROUTE, &bytes, flags)
}

/// Sends a request that asks for an acknowledgement and has these further `flags`. Returns its replies.
pub(crate) fn exchange_bytes<Reply: NetlinkDeserializable>(
    protocol: isize,
    request: &[u8],
    flags: u16,
) -> io::Result<Vec<Reply>> {
    let socket = Socket::new(protocol)?;
    socket.connect(&SocketAddr::new(0, 0))?;
    socket.send(request, 0)?;

    let mut replies = Vec::new();
    loop {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = &datagram[..];
        while !rest.is_empty() {
            let reply = NetlinkMessage::<Reply>::deserialize(rest).map_err(io::Error::other)?;
            rest = rest.get((reply.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
            if flags == NLM_F_DUMP && reply.header.flags & NLM_F_DUMP_INTR != 0 {
                return Err(ErrorKind::Interrupted.into());
            }
            match reply.payload {
                NetlinkPayload::Done(done) if done.code < 0 => {
                    return Err(io::Error::from_raw_os_error(-done.code));
                }
                NetlinkPayload::InnerMessage(message) => replies.push(message),
                NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                NetlinkPayload::Error(_) | NetlinkPayload::Done(_) => return Ok(replies),
                _ => {}
            }
        }
    }
}
