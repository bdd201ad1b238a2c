//! Asks a driver about its XDP features and NAPI instances, through the kernel's `netdev` netlink family (linux/netdev.h).
//! The few requests are built here, since describing the family to a generic netlink library would take more code.

use std::io;

use netlink_packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkDeserializable, NetlinkHeader, NlasIterator,
};
use netlink_sys::protocols::NETLINK_GENERIC;

use crate::netlink;

const GENERIC_HEADER_BYTES: usize = 4;

const DEV_GET: u8 = 1;
const DEV_IFINDEX: u16 = 1;
const DEV_XDP_FEATURES: u16 = 3;
const DEV_XDP_ZC_MAX_SEGS: u16 = 4;
const DEV_XSK_FEATURES: u16 = 6;
const XDP_ACT_REDIRECT: u64 = 2;
const XDP_ACT_XSK_ZEROCOPY: u64 = 8;
const XDP_ACT_RX_SG: u64 = 32;
const XSK_FLAGS_TX_CHECKSUM: u64 = 2;

const QUEUE_GET: u8 = 10;
const QUEUE_ID: u16 = 1;
const QUEUE_IFINDEX: u16 = 2;
const QUEUE_TYPE: u16 = 3;
const QUEUE_NAPI_ID: u16 = 4;
const QUEUE_TYPE_RX: u32 = 0;

const NAPI_GET: u8 = 11;
const NAPI_SET: u8 = 14;
const NAPI_IFINDEX: u16 = 1;
const NAPI_ID: u16 = 2;
const NAPI_IRQ: u16 = 3;
const NAPI_PID: u16 = 4;
const NAPI_THREADED: u16 = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Features {
    /// Whether a program in the driver can redirect to a socket.
    pub native: bool,
    /// Whether such a program can handle a frame that spans several buffers.
    pub multi_buffer: bool,
    pub zero_copy: bool,
    /// The most buffers that a frame can span in zero-copy.
    pub zero_copy_buffers: u32,
    /// Whether a zero-copy socket can offload checksums to the device.
    pub transmit_checksum: bool,
}

/// Fails before Linux 6.3.
pub fn features(device_index: u32) -> io::Result<Features> {
    let reply = ask(family()?, DEV_GET, &[(DEV_IFINDEX, &device_index.to_ne_bytes())])?;
    let has =
        |kind, flag: u64| attribute(&reply, kind).is_ok_and(|flags| u64::from_ne_bytes(flags) & flag != 0);
    Ok(Features {
        native: has(DEV_XDP_FEATURES, XDP_ACT_REDIRECT),
        multi_buffer: has(DEV_XDP_FEATURES, XDP_ACT_RX_SG),
        zero_copy: has(DEV_XDP_FEATURES, XDP_ACT_XSK_ZEROCOPY),
        zero_copy_buffers: attribute(&reply, DEV_XDP_ZC_MAX_SEGS).map_or(1, u32::from_ne_bytes),
        transmit_checksum: has(DEV_XSK_FEATURES, XSK_FLAGS_TX_CHECKSUM),
    })
}

/// The interrupt of a receive queue. Fails before Linux 6.8, and if the driver does not say.
pub fn interrupt(device_index: u32, queue: u32) -> io::Result<u32> {
    let family = family()?;
    let [index, kind, queue] = [device_index, QUEUE_TYPE_RX, queue].map(u32::to_ne_bytes);
    let reply = ask(family, QUEUE_GET, &[(QUEUE_IFINDEX, &index), (QUEUE_TYPE, &kind), (QUEUE_ID, &queue)])?;
    let poller: [u8; 4] = attribute(&reply, QUEUE_NAPI_ID)?;
    attribute(&ask(family, NAPI_GET, &[(NAPI_ID, &poller)])?, NAPI_IRQ).map(u32::from_ne_bytes)
}

/// One of a driver's pollers.
#[derive(Clone, Copy, Debug)]
pub struct Napi {
    pub id: u32,
    /// The kernel thread that runs it, if it does not run as a soft interrupt.
    pub thread: Option<i32>,
}

/// Fails before Linux 6.8.
pub fn napi_instances(device_index: u32) -> io::Result<Vec<Napi>> {
    let replies = request(family()?, NAPI_GET, NLM_F_DUMP, &[(NAPI_IFINDEX, &device_index.to_ne_bytes())])?;
    let napi = |reply: &Reply| {
        let thread = attribute(reply, NAPI_PID).ok().map(i32::from_ne_bytes);
        Ok(Napi { id: u32::from_ne_bytes(attribute(reply, NAPI_ID)?), thread })
    };
    replies.iter().map(napi).collect()
}

/// Gives a NAPI instance a kernel thread, or takes it away. Fails before Linux 6.17.
pub fn set_threaded(napi_id: u32, is_threaded: bool) -> io::Result<()> {
    let [id, mode] = [napi_id, is_threaded.into()].map(u32::to_ne_bytes);
    request(family()?, NAPI_SET, 0, &[(NAPI_ID, &id), (NAPI_THREADED, &mode)]).map(drop)
}

fn family() -> io::Result<u16> {
    let name = (libc::CTRL_ATTR_FAMILY_NAME as u16, &b"netdev\0"[..]);
    let reply = ask(libc::GENL_ID_CTRL as u16, libc::CTRL_CMD_GETFAMILY as u8, &[name])?;
    attribute(&reply, libc::CTRL_ATTR_FAMILY_ID as u16).map(u16::from_ne_bytes)
}

/// Sends one command, and returns its one reply.
fn ask(family: u16, command: u8, attributes: &[(u16, &[u8])]) -> io::Result<Reply> {
    request(family, command, 0, attributes)?.pop().ok_or(io::ErrorKind::InvalidData.into())
}

fn request(family: u16, command: u8, flags: u16, attributes: &[(u16, &[u8])]) -> io::Result<Vec<Reply>> {
    let kind_and_flags = [family, NLM_F_REQUEST | NLM_F_ACK | flags].map(u16::to_ne_bytes);
    let mut request = [&[0; 4], kind_and_flags.as_flattened(), &[0; 8], &[command, 1, 0, 0]].concat();
    for (kind, value) in attributes {
        request.extend([&(4 + value.len() as u16).to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat());
        request.resize(request.len().next_multiple_of(4), 0);
    }
    let length = request.len() as u32;
    request[..4].copy_from_slice(&length.to_ne_bytes());
    netlink::exchange_bytes(NETLINK_GENERIC, &request, flags)
}

/// The attributes of a reply.
struct Reply(Vec<u8>);

impl NetlinkDeserializable for Reply {
    type Error = io::Error;

    fn deserialize(_: &NetlinkHeader, payload: &[u8]) -> io::Result<Reply> {
        Ok(Reply(payload.get(GENERIC_HEADER_BYTES..).ok_or(io::ErrorKind::InvalidData)?.to_vec()))
    }
}

fn attribute<const SIZE: usize>(reply: &Reply, kind: u16) -> io::Result<[u8; SIZE]> {
    let found = NlasIterator::new(&reply.0[..]).map_while(Result::ok).find(|it| it.kind() == kind);
    found.and_then(|it| it.value().first_chunk().copied()).ok_or(io::ErrorKind::NotFound.into())
}
