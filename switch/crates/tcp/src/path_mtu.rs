//! Path MTU discovery. The MTU comes from a router's ICMP report (RFC 1191, RFC 8201). If such reports are lost, which
//! makes the path a black hole, it is guessed from the lack of ACKs (RFC 2923).

use std::net::IpAddr;
use std::time::Duration;

use matip_common::time::Time;

use crate::checksum::Sum;
use crate::frame::{FlowKey, IpPacket, TCP, is_ipv4, long, pseudo_header, word};

/// No report can lower the MTU further, since it may be forged. Every IPv6 path carries this, and hardly an IPv4 path less.
const MIN_IPV4: usize = 576;
const MIN_IPV6: usize = 1280;
/// How long data goes unacknowledged before shorter packets are tried.
const BLACK_HOLE_AFTER: Duration = Duration::from_secs(1);
/// How long until the interface's MTU is tried again (RFC 1191, section 6.3).
const RESET_AFTER: Duration = Duration::from_secs(600);

const ICMP: u8 = 1;
const ICMPV6: u8 = 58;

/// A router's ICMP report that one of our segments was too long.
pub struct TooBig {
    pub key: FlowKey,
    pub(crate) sequence: u32,
    pub(crate) mtu: usize,
}

impl TooBig {
    /// Returns `None` for any other frame, and if the ICMP checksum is wrong.
    pub fn parse(frame: &[u8]) -> Option<TooBig> {
        let IpPacket { protocol, header, payload: icmp, .. } = IpPacket::parse(frame)?;
        let sum = match (is_ipv4(header), protocol, icmp) {
            (true, ICMP, [3, 4, ..]) => Sum::default(),
            (false, ICMPV6, [2, 0, ..]) => pseudo_header(header, ICMPV6, icmp.len()),
            _ => return None,
        };
        let (local, peer, tcp) = quoted(icmp.get(8..)?)?;
        let key = FlowKey::new((local, word(tcp, 0)?).into(), (peer, word(tcp, 2)?).into());
        let mtu = if is_ipv4(header) { word(icmp, 6)?.into() } else { long(icmp, 4)? as usize };
        let sequence = long(tcp, 4)?;
        sum.plus(icmp).is_valid().then_some(TooBig { key, sequence, mtu })
    }
}

/// Returns the source, destination and TCP header of the packet that a report quotes. Our packets have no IP options.
fn quoted(packet: &[u8]) -> Option<(IpAddr, IpAddr, &[u8])> {
    let v4 = |at: usize| packet.get(at..)?.first_chunk::<4>().copied().map(IpAddr::from);
    let v6 = |at: usize| packet.get(at..)?.first_chunk::<16>().copied().map(IpAddr::from);
    match packet.first_chunk::<12>()? {
        [0x45, .., TCP, _, _] => Some((v4(12)?, v4(16)?, packet.get(20..)?)),
        [0x60..=0x6F, _, _, _, _, _, TCP, ..] => Some((v6(8)?, v6(24)?, packet.get(40..)?)),
        _ => None,
    }
}

/// The longest IP packet that a connection's path is thought to carry.
pub struct PathMtu {
    mtu: usize,
    minimum: usize,
    reset_at: Time,
    /// How many bytes were acknowledged at the last timeout, and since when timeouts have found that count.
    stalled: Option<(u64, Time)>,
}

impl PathMtu {
    pub fn new(peer: IpAddr, mtu: usize) -> PathMtu {
        let minimum = if peer.is_ipv4() { MIN_IPV4 } else { MIN_IPV6 };
        PathMtu { mtu, minimum, reset_at: Time::NEVER, stalled: None }
    }

    pub fn get(&self) -> usize {
        self.mtu
    }

    /// Returns whether the MTU is now lower than before.
    pub fn lower(&mut self, mtu: usize, now: Time) -> bool {
        let mtu = mtu.max(self.minimum);
        let is_lower = mtu < self.mtu;
        if is_lower {
            (self.mtu, self.reset_at) = (mtu, now + RESET_AFTER);
        }
        is_lower
    }

    /// When to try the interface's MTU again.
    pub fn reset_at(&self) -> Time {
        self.reset_at
    }

    pub fn reset(&mut self, interface_mtu: usize) {
        (self.mtu, self.reset_at) = (interface_mtu, Time::NEVER);
    }

    /// Call this at each retransmission timeout, with the length of the packet that is to be sent again. Returns
    /// whether the MTU is now lower than before.
    pub fn detect_black_hole(&mut self, acknowledged: u64, packet: usize, now: Time) -> bool {
        let Some((_, since)) = self.stalled.filter(|&(before, _)| before == acknowledged) else {
            self.stalled = Some((acknowledged, now));
            return false;
        };
        if now - since < BLACK_HOLE_AFTER || packet <= self.minimum {
            return false;
        }
        self.stalled = Some((acknowledged, now));
        // Nearly every tunnel carries IPv6's minimum, so that is tried first.
        self.lower(if packet > MIN_IPV6 { MIN_IPV6 } else { MIN_IPV4 }, now)
    }
}
