//! Path MTU discovery. The MTU comes from a router's ICMP report (RFC 1191, RFC 8201). If such reports are lost, which
//! makes the path a black hole, it is guessed from the lack of ACKs (RFC 2923).

use std::net::IpAddr;
use std::time::Duration;

use matip_common::time::Time;
use smoltcp::wire::TcpSeqNumber;

use crate::checksum::Sum;
use crate::frame::{FlowKey, IpPacket, TCP, is_ipv4, pseudo_header, word};

/// Every path carries packets of these lengths, so no report can lower the MTU further.
const MIN_IPV4: usize = 576;
const MIN_IPV6: usize = 1280;
const IPV4_AND_TCP_HEADERS: usize = 40;
/// How long data goes unacknowledged before shorter packets are tried.
const BLACK_HOLE_AFTER: Duration = Duration::from_secs(1);
/// How long until the interface's MTU is tried again (RFC 1191, section 6.3).
const RESET_AFTER: Duration = Duration::from_secs(600);

const ICMP: u8 = 1;
const ICMPV6: u8 = 58;

/// A router's ICMP report that one of our segments was too long.
pub struct TooBig {
    pub key: FlowKey,
    pub(crate) sequence: TcpSeqNumber,
    pub(crate) mtu: usize,
}

impl TooBig {
    /// Returns `None` for any other frame, and if the ICMP checksum is wrong.
    pub fn parse(frame: &[u8]) -> Option<TooBig> {
        let long = |bytes: &[u8], at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?));
        let IpPacket { protocol, header, payload: icmp, .. } = IpPacket::parse(frame)?;
        let sum = match (is_ipv4(header), protocol, icmp) {
            (true, ICMP, [3, 4, ..]) => Sum::default(),
            (false, ICMPV6, [2, 0, ..]) => pseudo_header(header, ICMPV6, icmp.len()),
            _ => return None,
        };
        let (local, peer, tcp) = quoted(icmp.get(8..)?)?;
        let key = FlowKey::new((local, word(tcp, 0)?).into(), (peer, word(tcp, 2)?).into());
        let (sequence, mtu) = (TcpSeqNumber(long(tcp, 4)? as i32), long(icmp, 4)? as usize);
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

pub struct PathMtu {
    mtu: usize,
    minimum: usize,
    reset_at: Time,
    /// While long data is outstanding: the count of acknowledged bytes, and when that count was first seen.
    stalled: Option<(u64, Time)>,
}

impl PathMtu {
    pub fn new(peer: IpAddr, mtu: usize) -> PathMtu {
        let minimum = if peer.is_ipv4() { MIN_IPV4 } else { MIN_IPV6 };
        PathMtu { mtu, minimum, reset_at: Time::NEVER, stalled: None }
    }

    /// Returns the new MTU, if it is lower than before.
    pub fn lower(&mut self, mtu: usize, now: Time) -> Option<usize> {
        let mtu = Some(mtu.max(self.minimum)).filter(|&mtu| mtu < self.mtu)?;
        (self.mtu, self.reset_at) = (mtu, now + RESET_AFTER);
        Some(mtu)
    }

    /// Goes back to the interface's MTU if it is time to try that again, and returns whether it did.
    #[inline]
    pub fn reset_if_due(&mut self, interface_mtu: usize, now: Time) -> bool {
        let is_due = self.reset_at <= now;
        if is_due {
            (self.mtu, self.reset_at) = (interface_mtu, Time::NEVER);
        }
        is_due
    }

    /// Call this whenever a timer of the connection expires. `outstanding` counts the unacknowledged bytes, or is zero
    /// if the peer's window is closed. Returns the new MTU, if it is lower than before.
    pub fn detect_black_hole(&mut self, acknowledged: u64, outstanding: usize, now: Time) -> Option<usize> {
        let is_long = outstanding + IPV4_AND_TCP_HEADERS > MIN_IPV4;
        let Some((_, since)) = self.stalled.filter(|&(before, _)| is_long && before == acknowledged) else {
            self.stalled = is_long.then_some((acknowledged, now));
            return None;
        };
        if now - since < BLACK_HOLE_AFTER {
            return None;
        }
        self.stalled = Some((acknowledged, now));
        // Nearly every tunnel carries IPv6's minimum, so that is tried first.
        self.lower(if self.mtu > MIN_IPV6 { MIN_IPV6 } else { MIN_IPV4 }, now)
    }
}
