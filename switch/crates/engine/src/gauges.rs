//! What one worker knows of how each link is doing. A link's figures are the sum over all workers.

use std::fmt;
use std::net::SocketAddr;
use std::ops::Range;

use matip_common::limits;
use matip_common::time::Timestamp;
use matip_record::LinkId;
use matip_wire::matip::Refusal;

use super::histogram::{Histogram, Runs};
use super::parcel::Parcel;
use super::{EndCause, Engine, Event};

#[derive(Default)]
pub struct Gauges {
    /// By link number. They stand apart from the contacts so that few cache lines hold all that messages touch.
    flows: Vec<LinkTraffic>,
    contacts: Vec<Contact>,
    pub commit_times: Histogram,
    delivery_times: Runs,
}

#[derive(Clone, Copy, Default)]
pub struct LinkTraffic {
    pub received: u64,
    pub delivered: u64,
}

#[derive(Default)]
struct Contact {
    /// One for each open session.
    peers: Vec<SocketAddr>,
    last_mishap: Option<(Timestamp, Mishap)>,
}

/// Why a link lost a session, or did not get one.
#[derive(Clone, Copy)]
pub enum Mishap {
    Ended(SocketAddr, EndCause),
    DialFailed(SocketAddr, EndCause),
    Refused(SocketAddr, Refusal),
    Unrecognised(SocketAddr, matip_tls::TlsError),
}

impl fmt::Display for Mishap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Mishap::Ended(peer, cause) => write!(f, "lost {peer}: {cause}"),
            Mishap::DialFailed(peer, cause) => write!(f, "cannot open to {peer}: {cause}"),
            Mishap::Refused(peer, refusal) => write!(f, "refused {peer}: {refusal}"),
            Mishap::Unrecognised(peer, fault) => write!(f, "refused {peer}: {fault}"),
        }
    }
}

/// One worker's part of a link's figures.
#[derive(Default)]
pub struct LinkStats {
    pub traffic: LinkTraffic,
    pub sessions: usize,
    /// The first few.
    pub peers: Vec<SocketAddr>,
    pub last_failure: Option<(Timestamp, Mishap)>,
    /// The other link whose sessions serve it now.
    pub diverted_to: Option<LinkId>,
    /// Whether its partner opens sessions and acknowledges nothing.
    pub unresponsive: bool,
    /// The parcels that its sessions hold.
    pub in_flight: usize,
    /// For each priority, the parcels that wait in memory.
    pub waiting: [usize; 4],
    /// The earliest arrival among the first of each.
    pub oldest: Option<Timestamp>,
}

#[inline(always)]
fn entry<T: Default>(list: &mut Vec<T>, link: LinkId) -> &mut T {
    #[cold]
    fn grow<T: Default>(list: &mut Vec<T>, link: LinkId) -> &mut T {
        list.resize_with(link.index() + 1, T::default);
        &mut list[link.index()]
    }
    if link.index() < list.len() { &mut list[link.index()] } else { grow(list, link) }
}

impl Gauges {
    #[inline(always)]
    pub fn flow(&mut self, link: LinkId) -> &mut LinkTraffic {
        entry(&mut self.flows, link)
    }

    #[inline(always)]
    pub fn time_delivery(&mut self, parcel: &Parcel, wall: Timestamp) {
        self.delivery_times.add(wall.0.wrapping_sub(parcel.received.0).cast_signed());
    }

    pub fn note(&mut self, link: LinkId, mishap: Mishap, wall: Timestamp) {
        entry(&mut self.contacts, link).last_mishap = Some((wall, mishap));
    }

    #[cold]
    pub fn follow(&mut self, event: &Event, wall: Timestamp) {
        match *event {
            Event::Opened { link, peer } => entry(&mut self.contacts, link).peers.push(peer),
            Event::DialFailed { link, peer, cause } => self.note(link, Mishap::DialFailed(peer, cause), wall),
            Event::Ended { link, peer, cause } => {
                let peers = &mut entry(&mut self.contacts, link).peers;
                peers.iter().position(|&other| other == peer).map(|place| peers.remove(place));
                if !matches!(cause, EndCause::Reopened | EndCause::Shutdown | EndCause::Reconfigured) {
                    self.note(link, Mishap::Ended(peer, cause), wall);
                }
            }
            _ => {}
        }
    }
}

impl LinkStats {
    pub fn merge(&mut self, other: LinkStats) {
        self.traffic.merge(other.traffic);
        self.sessions += other.sessions;
        self.peers.extend(other.peers.iter().take(limits::STATUS_PEERS - self.peers.len()));
        self.last_failure =
            self.last_failure.into_iter().chain(other.last_failure).max_by_key(|(time, _)| *time);
        self.diverted_to = self.diverted_to.or(other.diverted_to);
        self.unresponsive |= other.unresponsive;
        self.in_flight += other.in_flight;
        self.waiting.iter_mut().zip(other.waiting).for_each(|(count, more)| *count += more);
        self.oldest = self.oldest.or(other.oldest);
    }
}

impl LinkTraffic {
    pub fn merge(&mut self, other: LinkTraffic) {
        self.received += other.received;
        self.delivered += other.delivered;
    }
}

impl Engine {
    /// By link number, as far as any has carried a message here.
    pub fn link_traffic(&self) -> &[LinkTraffic] {
        &self.cx.gauges.flows
    }

    /// From arrival to commit, and from arrival to delivery.
    pub fn latencies(&self) -> [Histogram; 2] {
        [self.cx.gauges.commit_times.clone(), self.cx.gauges.delivery_times.histogram()]
    }

    pub fn link_stats(&self, numbers: Range<usize>) -> Vec<LinkStats> {
        numbers.map(|number| self.read_link(number)).collect()
    }

    fn read_link(&self, number: usize) -> LinkStats {
        let flow = self.link_traffic().get(number).copied().unwrap_or_default();
        let mut reading = LinkStats { traffic: flow, ..LinkStats::default() };
        if let Some(Contact { peers, last_mishap }) = self.cx.gauges.contacts.get(number) {
            reading.peers.extend(peers.iter().take(limits::STATUS_PEERS));
            (reading.sessions, reading.last_failure) = (peers.len(), *last_mishap);
        }
        if let Some(Some(link)) = self.links.links.get(number) {
            reading.diverted_to = link.kin.as_ref().filter(|kin| kin.diverted).and_then(|kin| kin.alternate);
            reading.unresponsive = link.is_unresponsive();
            reading.in_flight = link.seats.lent();
            reading.waiting = link.queues.each_ref().map(|queue| queue.heads().map(|head| head.len()).sum());
            let heads = link.queues.iter().flat_map(|queue| queue.heads());
            reading.oldest = heads.filter_map(|head| Some(head.front()?.received)).min();
        }
        reading
    }
}
