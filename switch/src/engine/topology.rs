//! The configuration in the form that workers use: links by number, routes, and who may open what.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use foldhash::{HashMap, HashMapExt};
use ipnet::IpNet;

use super::alternate::families;
use super::gate::Census;
use super::log::Stored;
use super::pace::SharedPace;
use super::router::Router;
use super::service::Allowance;
use super::{LinkId, WorkerId};
use crate::config::{self, Config, WhenFull};
use crate::wire::Address;
use crate::wire::matip::{Hld, Open, Refusal};

/// Shared by all workers. Only the census and the gauges of a link's load ever change.
pub struct Topology {
    pub(super) router: Router,
    pub(super) address: Option<Address>,
    pub(super) workers: usize,
    pub(super) census: Arc<Census>,
    pub(super) memory_limit: u64,
    links: Vec<LinkEntry>,
    /// The links that allow each prefix, by their `peer_hld`.
    allowed: HashMap<IpNet, HashMap<Option<Hld>, LinkId>>,
    /// The lengths of those prefixes, longest first.
    prefix_lengths: Vec<u8>,
}

pub struct LinkEntry {
    pub name: String,
    /// `None` for a link that the journal knows and the configuration does not: its queue is parked.
    pub terms: Option<Arc<config::Link>>,
    pub home: WorkerId,
    pub(super) pace: Option<Box<SharedPace>>,
    /// Whether a `[[copy]]` rule names it.
    pub(super) takes_copies: bool,
    pub(super) alternate: Option<LinkId>,
    pub(super) allowance: Allowance,
    limit: Option<(u64, WhenFull)>,
    /// The shares admitted and not yet settled, kept only under a limit. Any worker adds, the home
    /// subtracts. Both gauges are relaxed: they guard no other memory.
    depth: AtomicU64,
    /// Set by the home while it has no memory left for this link and no disk to spill to.
    congested: AtomicBool,
}

impl Topology {
    /// `stored` numbers the links; it must name all that are configured. `can_dial` tells whether a worker
    /// can dial through a listener, which it cannot if it has none of that interface's queues.
    pub fn new(
        config: &Config,
        stored: &Stored,
        workers: usize,
        can_dial: impl Fn(WorkerId, usize) -> bool,
    ) -> Topology {
        let numbers: HashMap<&str, LinkId> =
            stored.links.iter().map(String::as_str).zip((0..).map(LinkId)).collect();
        let ids: Vec<LinkId> = config.links.iter().map(|link| numbers[link.name.as_str()]).collect();
        let in_turn = |number: usize| WorkerId((number % workers) as u8);
        let mut links: Vec<LinkEntry> = stored
            .links
            .iter()
            .enumerate()
            .map(|(number, name)| LinkEntry::parked(name, in_turn(number)))
            .collect();
        let mut allowed: HashMap<IpNet, HashMap<_, _>> = HashMap::new();
        for (link, &id) in config.links.iter().zip(&ids) {
            let entry = &mut links[id.index()];
            entry.pace = link.rate_limit.map(|rate| Box::new(SharedPace::new(rate)));
            entry.terms = Some(Arc::new(link.clone()));
            entry.alternate = link.alternate.map(|place| ids[place]);
            entry.limit = link.queue_limit.map(|limit| (limit, link.when_full));
            if let Some(via) = link.via {
                let mut candidates = (id.index()..).take(workers).map(in_turn);
                entry.home = candidates.find(|&worker| can_dial(worker, via)).unwrap_or(entry.home);
            }
            for prefix in &link.allow {
                allowed.entry(prefix.trunc()).or_default().entry(link.peer_hld).or_insert(id);
            }
        }
        for family in families(&config.links) {
            let first = links[ids[family[0]].index()].home;
            let suits = |&worker: &WorkerId| {
                family.iter().filter_map(|&place| config.links[place].via).all(|via| can_dial(worker, via))
            };
            let home = (first.index()..).take(workers).map(in_turn).find(suits).unwrap_or(first);
            family.iter().for_each(|&place| links[ids[place].index()].home = home);
        }
        for rule in &config.copies {
            links[ids[rule.link].index()].takes_copies = true;
        }
        for queue in &stored.queues {
            *links[queue.queue.link.index()].depth.get_mut() += queue.depth;
        }
        let mut prefix_lengths: Vec<u8> = allowed.keys().map(IpNet::prefix_len).collect();
        prefix_lengths.sort_unstable_by(|a, b| b.cmp(a));
        prefix_lengths.dedup();
        let router = Router::new(config, &ids);
        Topology {
            router,
            census: Census::new(config),
            workers,
            address: config.address,
            memory_limit: config.memory_limit,
            links,
            allowed,
            prefix_lengths,
        }
    }

    #[inline]
    pub fn link(&self, id: LinkId) -> &LinkEntry {
        &self.links[id.index()]
    }

    pub fn links(&self) -> impl Iterator<Item = (LinkId, &LinkEntry)> {
        (0..).map(LinkId).zip(&self.links)
    }

    pub(super) fn terms(&self, id: LinkId) -> &Arc<config::Link> {
        self.link(id).terms.as_ref().expect("only a configured link has sessions")
    }

    pub(super) fn allows(&self, source: IpAddr) -> bool {
        self.allowing(source).next().is_some()
    }

    fn allowing(&self, source: IpAddr) -> impl Iterator<Item = &HashMap<Option<Hld>, LinkId>> {
        let prefixes = self.prefix_lengths.iter().filter_map(move |&length| IpNet::new(source, length).ok());
        prefixes.filter_map(|prefix| self.allowed.get(&prefix.trunc()))
    }

    /// The link that an open belongs to, or the refusal that it earns. An open on a connection that the
    /// switch `dialled` can only belong to the link that it was dialled for.
    pub(super) fn admit(
        &self,
        peer: SocketAddr,
        dialled: Option<LinkId>,
        open: &Open,
    ) -> Result<LinkId, Refusal> {
        let sender = open.hlds.map(|hlds| hlds.sender);
        let with = |hld| self.allowing(peer.ip()).find_map(|links| links.get(&hld).copied());
        let link = dialled.or_else(|| with(sender)).or_else(|| with(None)).ok_or(Refusal::UnknownSender)?;
        let terms = self.terms(link);
        let differs = |ours: Option<Hld>, theirs: Option<Hld>| ours.zip(theirs).is_some_and(|(a, b)| a != b);
        if differs(terms.peer_hld, sender) {
            Err(Refusal::UnknownSender)
        } else if differs(terms.local_hld, open.hlds.map(|hlds| hlds.recipient)) {
            Err(Refusal::WrongRecipient)
        } else if open.coding != terms.coding {
            Err(Refusal::Mismatch)
        } else if open.batap != terms.batap {
            Err(Refusal::Protection)
        } else {
            Ok(link)
        }
    }
}

impl LinkEntry {
    fn parked(name: &str, home: WorkerId) -> LinkEntry {
        let (depth, congested, allowance) = Default::default();
        LinkEntry {
            name: name.to_owned(),
            terms: None,
            pace: None,
            home,
            takes_copies: false,
            alternate: None,
            allowance,
            limit: None,
            depth,
            congested,
        }
    }

    /// Whether a message for this link has to wait at its sender.
    #[inline]
    pub(super) fn pushes_back(&self) -> bool {
        self.is_congested()
            || matches!(self.limit, Some((limit, WhenFull::PushBack)) if self.depth.load(Relaxed) >= limit)
    }

    /// Whether it has no room, whatever it does about that.
    pub(super) fn is_full(&self) -> bool {
        self.is_congested() || self.limit.is_some_and(|(limit, _)| self.depth.load(Relaxed) >= limit)
    }

    /// Whether a share may enter without being counted.
    #[inline]
    pub(super) fn takes_all(&self) -> bool {
        self.limit.is_none() && !self.is_congested()
    }

    /// Counts a share in, unless the queue is full and the share is to be intercepted.
    #[inline]
    pub(super) fn enter(&self) -> bool {
        match self.limit {
            None => true,
            Some((limit, WhenFull::Intercept)) if self.depth.load(Relaxed) >= limit => false,
            Some(_) => {
                self.depth.fetch_add(1, Relaxed);
                true
            }
        }
    }

    /// Counts in a share that an operator sends, whom no limit stops.
    pub(super) fn enter_regardless(&self) {
        if self.limit.is_some() {
            self.depth.fetch_add(1, Relaxed);
        }
    }

    #[inline]
    pub(super) fn leave(&self, shares: u64) {
        self.depth.fetch_sub(shares, Relaxed);
    }

    #[inline]
    pub(super) fn is_congested(&self) -> bool {
        self.congested.load(Relaxed)
    }

    pub(super) fn set_congested(&self, congested: bool) {
        self.congested.store(congested, Relaxed);
    }
}
