//! Puts a connection's numbers just below a wrap, by choosing when it begins. The initial sequence number is a hash of
//! the addresses plus a clock of 4 µs (RFC 6528), and a timestamp is an offset plus a clock of 1 ms (RFC 7323).

use matip_common::time::Time;

use super::host::{Host, HostConfig};
use super::packet::{Packet, SYN};
use super::{MICROSECOND, MILLISECOND};

const EARLIEST: Time = Time(1_000_000_000);

/// What the host's SYN is to carry.
#[derive(Clone, Copy, Debug)]
pub enum Placement {
    Sequence(u32),
    Timestamp(u32),
}

impl Placement {
    /// When the host has to send its SYN or SYN-ACK on its route.
    pub fn time(self, config: &HostConfig) -> Time {
        let syn = syn_ack_at(config, EARLIEST);
        match self {
            Placement::Sequence(wanted) => EARLIEST + 4 * MICROSECOND * wanted.wrapping_sub(syn.sequence),
            Placement::Timestamp(wanted) => EARLIEST + MILLISECOND * wanted.wrapping_sub(timestamp(&syn)),
        }
    }

    pub fn is_met_by(self, syn: &Packet) -> bool {
        match self {
            Placement::Sequence(wanted) => syn.sequence == wanted,
            Placement::Timestamp(wanted) => timestamp(syn) == wanted,
        }
    }
}

fn timestamp(syn: &Packet) -> u32 {
    syn.options.timestamps.expect("the SYN has a timestamp").0
}

/// The answer of a new host to a SYN with a timestamp.
pub fn syn_ack_at(config: &HostConfig, now: Time) -> Packet {
    let (mut host, mut syn) = (Host::new(config), Packet::new(config.route.reversed(), SYN, 0));
    (syn.options.timestamps, host.queue.offloads_checksum) = (Some((1, 0)), true);
    host.receive(now, &[syn.encode()], |_, _| false);
    Packet::decode(&host.transmit()[0])
}
