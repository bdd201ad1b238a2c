//! A device in the path that rewrites segments. It also stands in for peers that lack an option.

use fastrand::Rng;

use crate::support::packet::{ACK, FIN, Options, PSH, Packet, RST, SYN};

/// The flags say what is taken from the client's SYN.
#[derive(Clone, Debug, Default)]
pub struct Middlebox {
    /// What the MSS of both sides is lowered to.
    pub mss: Option<u16>,
    pub strips_mss: bool,
    pub strips_scale: bool,
    pub strips_sack_permitted: bool,
    pub strips_timestamps: bool,
    /// The share of later segments that lose their timestamps and SACK blocks.
    pub strips_later_options: f64,
    /// The share of data segments that are divided in two.
    pub splits: f64,
}

impl Middlebox {
    /// Returns what goes on in place of the packet, unless it is left alone.
    pub fn rewrite(&self, packet: &Packet, random: &mut Rng) -> Option<Vec<Packet>> {
        if packet.has(SYN) {
            let (mut packet, is_first) = (packet.clone(), !packet.has(ACK));
            let Options { mss, scale, sack_permitted, timestamps, .. } = &mut packet.options;
            *mss = mss.map(|mss| mss.min(self.mss.unwrap_or(mss)));
            mss.take_if(|_| is_first && self.strips_mss);
            scale.take_if(|_| is_first && self.strips_scale);
            timestamps.take_if(|_| is_first && self.strips_timestamps);
            *sack_permitted &= !(is_first && self.strips_sack_permitted);
            Some(vec![packet])
        } else if random.f64() < self.strips_later_options {
            Some(vec![Packet { options: Options::default(), ..packet.clone() }])
        } else if packet.payload.len() > 1 && !packet.has(RST) && random.f64() < self.splits {
            let (head, tail) = packet.payload.split_at(random.usize(1..packet.payload.len()));
            let sequence = packet.sequence.wrapping_add(head.len() as u32);
            Some(vec![
                Packet { flags: packet.flags & !(FIN | PSH), payload: head.into(), ..packet.clone() },
                Packet { sequence, payload: tail.into(), ..packet.clone() },
            ])
        } else {
            None
        }
    }
}
