//! The longest packet that gets through to a peer: told by a router (RFC 1191, RFC 8201), or guessed from
//! silence when the router's word is lost (RFC 2923).

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use matip_common::time::Time;
use smoltcp::wire::TcpSeqNumber;

use super::checksum::Sum;
use super::frame;
use super::frame::FlowKey;

/// What every path carries. Nobody can talk a connection below these.
const LEAST_IPV4: usize = 576;
const LEAST_IPV6: usize = 1280;
const IPV4_AND_TCP_HEADERS: usize = 40;
/// How long data goes unacknowledged before shorter packets are tried.
const SUSPICIOUS_SILENCE: Duration = Duration::from_secs(1);
/// How long until the interface's MTU is tried again (RFC 1191, section 6.3).
const MEMORY: Duration = Duration::from_secs(600);

const TCP: u8 = libc::IPPROTO_TCP as u8;
const ICMP: u8 = libc::IPPROTO_ICMP as u8;
const ICMPV6: u8 = libc::IPPROTO_ICMPV6 as u8;

/// A router's word that a segment of ours was too long.
pub struct TooBig {
    pub key: FlowKey,
    pub sequence: TcpSeqNumber,
    pub mtu: usize,
}

impl TooBig {
    /// None unless it is one, with the right checksum.
    pub fn parse(frame: &[u8]) -> Option<TooBig> {
        let word = |bytes: &[u8], at: usize| Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let long = |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let (_, ip) = frame::split_ethernet(frame)?;
        let (icmp, pseudo_header) = match *ip.first_chunk::<10>()? {
            [first @ 0x45..=0x4F, .., ICMP] => {
                let icmp = ip.get(usize::from(first & 0xF) * 4..word(ip, 2)?.into())?;
                (icmp.starts_with(&[3, 4]).then_some(icmp)?, Sum::default())
            }
            [0x60..=0x6F, _, _, _, high, low, ICMPV6, ..] => {
                let icmp = ip.get(40..40 + usize::from(word(ip, 4)?))?;
                (
                    icmp.starts_with(&[2, 0]).then_some(icmp)?,
                    Sum::default().add(&ip[8..40]).add(&[high, low, 0, ICMPV6]),
                )
            }
            _ => return None,
        };
        let (local, peer, tcp) = quoted(icmp.get(8..)?)?;
        let key = FlowKey::new(SocketAddr::new(local, word(tcp, 0)?), SocketAddr::new(peer, word(tcp, 2)?));
        let (sequence, mtu) = (TcpSeqNumber(long(tcp, 4)? as i32), long(icmp, 4)? as usize);
        pseudo_header.add(icmp).is_valid().then_some(TooBig { key, sequence, mtu })
    }
}

/// The source, destination and TCP header of the start of a packet of ours, which has no IP options.
fn quoted(packet: &[u8]) -> Option<(IpAddr, IpAddr, &[u8])> {
    fn addresses<const SIZE: usize>(bytes: &[u8]) -> Option<(IpAddr, IpAddr, &[u8])>
    where
        IpAddr: From<[u8; SIZE]>,
    {
        let (source, rest) = bytes.split_first_chunk()?;
        let (destination, rest) = rest.split_first_chunk()?;
        Some((IpAddr::from(*source), IpAddr::from(*destination), rest))
    }
    match packet.first_chunk::<12>()? {
        [0x45, .., TCP, _, _] => addresses::<4>(&packet[12..]),
        [0x60..=0x6F, _, _, _, _, _, TCP, ..] => addresses::<16>(&packet[8..]),
        _ => None,
    }
}

pub struct Path {
    mtu: usize,
    least: usize,
    widens_at: Time,
    /// How many bytes had been acknowledged when more were first seen waiting, and when that was.
    waiting: Option<(u64, Time)>,
}

impl Path {
    pub fn new(peer: IpAddr, mtu: usize) -> Path {
        let least = if peer.is_ipv4() { LEAST_IPV4 } else { LEAST_IPV6 };
        Path { mtu, least, widens_at: Time::NEVER, waiting: None }
    }

    /// Returns the new MTU, if it is lower.
    pub fn narrow(&mut self, mtu: usize, now: Time) -> Option<usize> {
        let mtu = Some(mtu.max(self.least)).filter(|&mtu| mtu < self.mtu)?;
        (self.mtu, self.widens_at) = (mtu, now + MEMORY);
        Some(mtu)
    }

    /// Whether it is time to try the `widest` MTU again, which it then has.
    #[inline]
    pub fn widens(&mut self, widest: usize, now: Time) -> bool {
        let is_due = self.widens_at <= now;
        if is_due {
            (self.mtu, self.widens_at) = (widest, Time::NEVER);
        }
        is_due
    }

    /// Called whenever a timer of the connection is due. `outstanding` is what the peer has room for and has
    /// not acknowledged. Returns the new MTU, if it is lower.
    pub fn review(&mut self, acknowledged: u64, outstanding: usize, now: Time) -> Option<usize> {
        let is_long = outstanding + IPV4_AND_TCP_HEADERS > LEAST_IPV4;
        let Some((_, since)) = self.waiting.filter(|&(before, _)| is_long && before == acknowledged) else {
            self.waiting = is_long.then_some((acknowledged, now));
            return None;
        };
        if now - since < SUSPICIOUS_SILENCE {
            return None;
        }
        self.waiting = Some((acknowledged, now));
        // Nearly every tunnel carries what IPv6 needs.
        self.narrow(if self.mtu > LEAST_IPV6 { LEAST_IPV6 } else { LEAST_IPV4 }, now)
    }
}
