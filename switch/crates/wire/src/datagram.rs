//! Packs MATIP packets into UDP datagrams. A datagram holds one or more whole packets.

use crate::matip::{HEADER_LEN, VERSION, stated_length};

/// Packets share a datagram up to this size, which crosses any IPv6 path unfragmented.
pub const SHARED_BYTES: usize = 1232;

/// The length of the whole packet that `bytes` start with.
fn packet_length(bytes: &[u8]) -> Option<usize> {
    stated_length(bytes).filter(|length| bytes[0] == VERSION && (HEADER_LEN..=bytes.len()).contains(length))
}

/// Whether `datagram` is one or more packets and nothing else.
pub fn is_whole(mut datagram: &[u8]) -> bool {
    while let Some(length) = packet_length(datagram) {
        datagram = &datagram[length..];
        if datagram.is_empty() {
            return true;
        }
    }
    false
}

/// The next datagram to send: the first of `packets`, and as many more as fit into [`SHARED_BYTES`].
pub fn first_datagram(packets: &[u8]) -> Option<&[u8]> {
    let mut end = packet_length(packets)?;
    while let Some(length) = packet_length(&packets[end..]).filter(|length| end + length <= SHARED_BYTES) {
        end += length;
    }
    Some(&packets[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn datagrams_are_cut_between_packets_and_nowhere_else() {
        let mut random = fastrand::Rng::with_seed(351);
        for _ in 0..200 {
            let (mut packets, mut ends) = (Vec::new(), Vec::new());
            for _ in 0..random.usize(1..12) {
                let length = if random.bool() { random.u16(4..300) } else { random.u16(4..3000) };
                packets.extend([[1, 0], length.to_be_bytes()].concat());
                packets.resize(packets.len() + usize::from(length) - 4, 0xFF);
                ends.push(packets.len());
            }
            let cut = random.usize(..=packets.len());
            assert_eq!(is_whole(&packets[..cut]), ends.contains(&cut));
            let mut sent = 0;
            while let Some(datagram) = first_datagram(&packets[sent..]) {
                assert!(is_whole(datagram));
                assert!(datagram.len() <= SHARED_BYTES || packet_length(datagram) == Some(datagram.len()));
                sent += datagram.len();
            }
            assert_eq!(sent, packets.len());
        }
    }
}
