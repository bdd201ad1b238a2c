//! The configuration in the form that workers use: links by number, routes, and who may open what.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use foldhash::{HashMap, HashMapExt};
use ipnet::IpNet;
use matip_config as config;
use matip_config::{Config, Rate, WhenFull};
use matip_record::log::StoredState;
use matip_record::{AdminState, LinkId, WorkerId};
use matip_wire::Address;
use matip_wire::matip::{Hld, Open, Refusal};

use super::gate::Census;
use super::homes;
use super::laps::Recent;
use super::pace::SharedPace;
use super::routing::Router;
use super::service::Allowance;

/// Shared by all workers. Only the census and the gauges of a link's load ever change, and its successor shares those.
pub struct Topology {
    pub router: Router,
    pub address: Option<Address>,
    pub(super) workers: usize,
    pub(super) census: Arc<Census>,
    memory_limit: u64,
    pub(super) recent: Arc<Recent>,
    /// What the sessions that are pushed back hold.
    pub(super) held_bytes: Arc<AtomicUsize>,
    links: Vec<LinkEntry>,
    /// The links that allow each prefix, by their `peer_hld`.
    allowed: HashMap<IpNet, HashMap<Option<Hld>, LinkId>>,
    /// The lengths of those prefixes, longest first.
    prefix_lengths: Vec<u8>,
}

pub struct LinkEntry {
    pub name: String,
    /// `None` for a link that the journal knows and the configuration does not: its queue is parked.
    pub config: Option<Arc<config::Link>>,
    pub owner: WorkerId,
    pub admin_state: AdminState,
    pub(super) pace: Option<Arc<SharedPace>>,
    /// Whether a `[[copy]]` rule names it.
    pub(super) takes_copies: bool,
    pub alternate: Option<LinkId>,
    pub(super) allowance: Arc<Allowance>,
    limit: Option<(u64, WhenFull)>,
    /// The shares admitted and not yet settled, kept only under a limit. Any worker adds, the home
    /// subtracts. Both gauges are relaxed: they guard no other memory.
    depth: Arc<AtomicU64>,
    /// Set by the home while it has no memory left for this link and no disk to spill to.
    congested: AtomicBool,
}

impl Topology {
    /// `stored` numbers the links; it must name all that are configured. `can_dial` tells whether a worker
    /// can dial through a listener, which it cannot if it has none of that interface's queues.
    pub fn new(
        config: &Config,
        stored: &StoredState,
        workers: usize,
        can_dial: impl Fn(WorkerId, usize) -> bool,
    ) -> Topology {
        let mut links: Vec<_> =
            stored.links.iter().enumerate().map(|link| LinkEntry::parked(link, workers)).collect();
        for &(link, orders) in &stored.admin_states {
            links[link.index()].admin_state = orders;
        }
        for queue in &stored.queues {
            links[queue.queue.link.index()].depth.fetch_add(queue.depth, Relaxed);
        }
        Topology::build(config, links, workers, None, can_dial)
    }

    /// The topology to [change over](super::Changeover) to. `names` starts with those of this one's links, and has
    /// all that are configured. Of the `orders`, those that change are enough.
    pub fn successor(
        &self,
        config: &Config,
        names: &[String],
        orders: &[(LinkId, AdminState)],
        can_dial: impl Fn(WorkerId, usize) -> bool,
    ) -> Topology {
        let new =
            names.iter().enumerate().skip(self.links.len()).map(|link| LinkEntry::parked(link, self.workers));
        let mut links: Vec<_> = self.links.iter().map(LinkEntry::legacy).chain(new).collect();
        for &(link, orders) in orders {
            links[link.index()].admin_state = orders;
        }
        Topology::build(config, links, self.workers, Some(self), can_dial)
    }

    /// `links` are all parked.
    fn build(
        config: &Config,
        mut links: Vec<LinkEntry>,
        workers: usize,
        previous: Option<&Topology>,
        can_dial: impl Fn(WorkerId, usize) -> bool,
    ) -> Topology {
        let numbers: HashMap<&str, LinkId> =
            links.iter().map(|link| link.name.as_str()).zip((0..).map(LinkId)).collect();
        let ids: Vec<LinkId> = config.links.iter().map(|link| numbers[link.name.as_str()]).collect();
        let mut router = Router::new(config, &ids);
        let mut allowed: HashMap<IpNet, HashMap<_, _>> = HashMap::new();
        for (link, &id) in config.links.iter().zip(&ids) {
            let entry = &mut links[id.index()];
            let kept = previous.and_then(|previous| previous.find(id)?.pace_at(link.rate_limit));
            entry.pace = kept.or_else(|| link.rate_limit.map(|rate| SharedPace::new(rate).into()));
            entry.config = Some(Arc::new(link.clone()));
            entry.alternate = link.alternate.map(|place| ids[place]);
            entry.limit = link.queue_limit.map(|limit| (limit, link.when_full));
            if entry.admin_state.intake_held {
                router.disable_fast_path(id);
            }
            for prefix in &link.allow {
                allowed.entry(prefix.trunc()).or_default().entry(link.peer_hld).or_insert(id);
            }
        }
        // If two links are tied anew, it is the one that asked for it that moves.
        let attachment = |number: usize, link: &LinkEntry| match previous
            .and_then(|previous| previous.links.get(number))
        {
            Some(before) if before.config.is_some() && before.keeps_sessions_as(link) => {
                if before.carrier() == link.carrier() { 2 } else { 1 }
            }
            _ => 0,
        };
        homes::settle(&mut links, workers, attachment, can_dial);
        for rule in &config.copies {
            links[ids[rule.link].index()].takes_copies = true;
        }
        let mut prefix_lengths: Vec<u8> = allowed.keys().map(IpNet::prefix_len).collect();
        prefix_lengths.sort_unstable_by(|a, b| b.cmp(a));
        prefix_lengths.dedup();
        Topology {
            router,
            census: Census::new(config, previous.map(|previous| &*previous.census)),
            workers,
            address: config.address,
            memory_limit: config.memory_limit,
            recent: previous.map(|previous| previous.recent.clone()).unwrap_or_default(),
            held_bytes: previous.map(|previous| previous.held_bytes.clone()).unwrap_or_default(),
            links,
            allowed,
            prefix_lengths,
        }
    }

    #[inline]
    pub fn link(&self, id: LinkId) -> &LinkEntry {
        &self.links[id.index()]
    }

    pub fn find(&self, id: LinkId) -> Option<&LinkEntry> {
        self.links.get(id.index())
    }

    /// One worker's part of `memory_limit`.
    pub(super) fn memory_budget(&self) -> usize {
        (self.memory_limit / self.workers as u64) as usize
    }

    pub(super) fn most_held_bytes(&self) -> usize {
        self.memory_limit as usize / 2
    }

    pub fn links(&self) -> impl Iterator<Item = (LinkId, &LinkEntry)> {
        (0..).map(LinkId).zip(&self.links)
    }

    pub(super) fn terms(&self, id: LinkId) -> &Arc<config::Link> {
        self.link(id).config.as_ref().expect("only a configured link has sessions")
    }

    pub(super) fn allows(&self, source: IpAddr) -> bool {
        self.allowing(source).next().is_some()
    }

    fn allowing(&self, source: IpAddr) -> impl Iterator<Item = &HashMap<Option<Hld>, LinkId>> {
        let prefixes = self.prefix_lengths.iter().filter_map(move |&length| IpNet::new(source, length).ok());
        prefixes.filter_map(|prefix| self.allowed.get(&prefix.trunc()))
    }

    /// The link that a source asks for with this sender HLD.
    pub(super) fn link_for(&self, source: IpAddr, sender: Option<Hld>) -> Option<LinkId> {
        let with = |hld| self.allowing(source).find_map(|links| links.get(&hld).copied());
        with(sender).or_else(|| with(None))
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
        let link = dialled.or_else(|| self.link_for(peer.ip(), sender)).ok_or(Refusal::UnknownSender)?;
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
    fn parked((number, name): (usize, &String), workers: usize) -> LinkEntry {
        let (depth, congested, allowance, orders) = Default::default();
        LinkEntry {
            name: name.to_owned(),
            config: None,
            pace: None,
            owner: WorkerId((number % workers) as u8),
            admin_state: orders,
            takes_copies: false,
            alternate: None,
            allowance,
            limit: None,
            depth,
            congested,
        }
    }

    /// The link as its successor finds it: parked, with all that does not come from the configuration.
    fn legacy(&self) -> LinkEntry {
        LinkEntry {
            owner: self.owner,
            admin_state: self.admin_state,
            allowance: self.allowance.clone(),
            depth: self.depth.clone(),
            congested: self.is_congested().into(),
            ..LinkEntry::parked((0, &self.name), 1)
        }
    }

    fn pace_at(&self, rate: Option<Rate>) -> Option<Arc<SharedPace>> {
        self.pace.clone().filter(|_| self.config.as_ref().is_some_and(|terms| terms.rate_limit == rate))
    }

    /// Whether its sessions can go on under the terms of `next`.
    pub(super) fn keeps_sessions_as(&self, next: &LinkEntry) -> bool {
        match (&self.config, &next.config) {
            (Some(old), Some(new)) => old.session_keys(new).is_empty(),
            (old, new) => old.is_none() && new.is_none(),
        }
    }

    /// The other link whose sessions may carry its queues.
    pub(super) fn carrier(&self) -> Option<LinkId> {
        self.admin_state.diverted_to().or(self.alternate)
    }

    pub(super) fn set_depth(&self, depth: u64) {
        self.depth.store(depth, Relaxed);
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
