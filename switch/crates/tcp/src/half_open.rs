//! Half-open connections: the SYNs that have been answered, and whose peers have not completed the handshake.
//!
//! Each is a small record without buffers, and becomes a flow when the peer's ACK arrives. When there are too many, the
//! allowed prefix that has the most loses its oldest, so a SYN flood displaces only its own entries.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use foldhash::{HashMap, HashSet};
use ipnet::IpNet;
use matip_common::limits;
use matip_common::time::Time;
use smoltcp::wire::TcpSeqNumber;

use crate::frame::{FlowKey, Segment};

/// The allowed prefixes, which tell one partner's addresses from another's.
#[derive(Debug, Default)]
pub struct AllowedPrefixes {
    all: HashSet<IpNet>,
    lengths: BTreeSet<u8>,
}

impl AllowedPrefixes {
    pub fn new(prefixes: &[IpNet]) -> AllowedPrefixes {
        let lengths = prefixes.iter().map(IpNet::prefix_len).collect();
        AllowedPrefixes { all: prefixes.iter().map(IpNet::trunc).collect(), lengths }
    }

    /// Returns the longest prefix that covers `source`, or else that address alone.
    fn of(&self, source: IpAddr) -> IpNet {
        let covering = self.lengths.iter().rev().filter_map(|&length| IpNet::new(source, length).ok());
        covering.map(|prefix| prefix.trunc()).find(|it| self.all.contains(it)).unwrap_or(source.into())
    }
}

/// What is needed to build the same SYN-ACK again.
pub(crate) struct Handshake {
    /// The SYN's frame, without any payload.
    pub syn: Vec<u8>,
    pub seed: u64,
    pub answered: Time,
    /// The sequence number of our first byte, which is the number that the peer has to acknowledge.
    pub first_sent: TcpSeqNumber,
}

impl Handshake {
    pub fn syn(&self) -> Segment<'_> {
        Segment::parse(&self.syn).expect("it was parsed when it came")
    }

    /// A repeated SYN can reach another worker, which answers it too. The ACK number tells whose answer the peer took.
    pub fn is_completed_by(&self, segment: &Segment<'_>) -> bool {
        let tcp = &segment.tcp;
        tcp.ack() && !tcp.rst() && !tcp.syn() && tcp.ack_number() == self.first_sent
    }
}

#[derive(Default)]
pub(crate) struct HalfOpen {
    /// Each handshake, with its prefix and a serial number that orders it by age.
    by_key: HashMap<FlowKey, (Handshake, IpNet, u64)>,
    by_age: BTreeMap<u64, FlowKey>,
    by_prefix: BTreeSet<(IpNet, u64)>,
    counts: HashMap<IpNet, usize>,
    by_count: BTreeSet<(usize, IpNet)>,
    serial: u64,
}

impl HalfOpen {
    pub fn count(&self) -> usize {
        self.by_key.len()
    }

    pub fn get(&self, key: &FlowKey, now: Time) -> Option<&Handshake> {
        let (handshake, ..) = self.by_key.get(key)?;
        (now < handshake.answered + limits::CONNECT_DEADLINE).then_some(handshake)
    }

    /// Returns how many other handshakes were dropped, for being too old or to make room.
    pub fn insert(&mut self, key: FlowKey, handshake: Handshake, prefixes: &AllowedPrefixes) -> u64 {
        self.remove(&key);
        let mut dropped = 0;
        while let Some(victim) = self.victim(handshake.answered) {
            self.remove(&victim);
            dropped += 1;
        }
        let prefix = prefixes.of(key.peer().ip());
        self.serial += 1;
        self.by_key.insert(key, (handshake, prefix, self.serial));
        self.by_age.insert(self.serial, key);
        self.by_prefix.insert((prefix, self.serial));
        self.recount(prefix, 1);
        dropped
    }

    pub fn remove(&mut self, key: &FlowKey) -> Option<Handshake> {
        let (handshake, prefix, serial) = self.by_key.remove(key)?;
        self.by_age.remove(&serial);
        self.by_prefix.remove(&(prefix, serial));
        self.recount(prefix, -1);
        Some(handshake)
    }

    fn victim(&self, now: Time) -> Option<FlowKey> {
        let oldest = self.by_age.values().next()?;
        if self.get(oldest, now).is_none() {
            return Some(*oldest);
        }
        let &(_, fullest) = self.by_count.last().filter(|_| self.count() >= limits::HALF_OPEN_CONNECTIONS)?;
        let (_, serial) = self.by_prefix.range((fullest, 0)..).next()?;
        Some(self.by_age[serial])
    }

    fn recount(&mut self, prefix: IpNet, change: isize) {
        let before = self.counts.remove(&prefix).unwrap_or(0);
        self.by_count.remove(&(before, prefix));
        if let after @ 1.. = before.saturating_add_signed(change) {
            self.counts.insert(prefix, after);
            self.by_count.insert((after, prefix));
        }
    }
}
