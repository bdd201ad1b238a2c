//! Works out the sessions that one link needs, and how its backlog drains with them. The rules mirror the way in which
//! the engine dispatches messages to a link's session slots.

use matip_common::limits::{IN_FLIGHT_BYTES_BATAP, MAX_BENCH_WINDOW};
use matip_wire::Priority;

use super::backlog::{Capacity, FluidQueues};
use super::curve::DAY;
use super::host::wire_bits;
use super::result::{Drain, LinkSizing, Outage, PriorityWait, RushHour};
use super::traffic::{Disruption, PlannedLink, PlannedTraffic};
use super::{PlanRequest, exceeds, round_up, waiting};

/// One link and the traffic that it must carry.
#[derive(Clone, Copy)]
pub struct LinkDemand<'a> {
    request: &'a PlanRequest,
    pub traffic: &'a PlannedTraffic,
    pub link: &'a PlannedLink,
    /// The disruption that leaves the largest backlog.
    pub disruption: Option<Disruption>,
}

/// A rate and the sessions that it fills, in the direction that needs more of them.
#[derive(Clone, Copy)]
pub struct SessionNeed {
    pub per_second: f64,
    pub from_peer: bool,
    pub sessions: f64,
}

impl<'a> LinkDemand<'a> {
    pub fn new(request: &'a PlanRequest, traffic: &'a PlannedTraffic, link: &'a PlannedLink) -> Self {
        let demand = LinkDemand { request, traffic, link, disruption: None };
        let worst = |seconds| {
            let curve = if link.receive_share > 0.0 { &traffic.incoming } else { &link.sends };
            Disruption { start: curve.busiest(seconds), seconds, slowed_to: None }
        };
        let weight = |disruption: &Disruption| demand.owed(*disruption, 0.0).iter().sum::<f64>();
        let disruptions = link.disruptions.iter().copied();
        let heaviest = || disruptions.max_by(|one, other| weight(one).total_cmp(&weight(other)));
        let is_chosen = request.link.as_ref().is_none_or(|name| *name == link.name);
        let disruption = request.outage_seconds.map(worst).or_else(heaviest);
        LinkDemand { disruption: disruption.filter(|it| is_chosen && it.seconds > 0.0), ..demand }
    }

    /// How many messages a session may have unacknowledged.
    pub fn in_flight(&self) -> f64 {
        f64::from(self.link.window).min((IN_FLIGHT_BYTES_BATAP as f64 / self.link.mean_bytes).ceil())
    }

    /// How long a message occupies a slot in the window towards the peer.
    pub fn held_seconds(&self) -> f64 {
        self.link.round_trip_seconds + self.link.ack_delay_seconds
    }

    /// The capacity of one session. The switch acknowledges a message only after its commit.
    pub fn session(&self) -> Capacity {
        let from_peer_seconds = self.link.round_trip_seconds + self.request.costs.commit_seconds.value;
        Capacity {
            to_peer: self.in_flight() / self.held_seconds(),
            from_peer: f64::from(self.link.window) / from_peer_seconds,
        }
    }

    fn need(&self, [to_peer, from_peer]: [f64; 2]) -> SessionNeed {
        let session = self.session();
        let outward =
            SessionNeed { per_second: to_peer, from_peer: false, sessions: to_peer / session.to_peer };
        let inward =
            SessionNeed { per_second: from_peer, from_peer: true, sessions: from_peer / session.from_peer };
        if inward.sessions > outward.sessions { inward } else { outward }
    }

    /// The peak messages a second to the peer, and from it.
    pub fn peaks(&self) -> [f64; 2] {
        [self.link.receive_share * self.traffic.incoming.peak(), self.link.sends.peak()]
    }

    pub fn at_peak(&self) -> SessionNeed {
        self.need(self.peaks())
    }

    pub fn with_headroom(&self) -> SessionNeed {
        self.need(self.peaks().map(|peak| peak / (1.0 - self.request.headroom)))
    }

    /// Counts the messages to and from the peer that a disruption holds up, plus those of `after` further seconds.
    pub fn owed(&self, disruption: Disruption, after: f64) -> [f64; 2] {
        let (Disruption { start, seconds, slowed_to }, link) = (disruption, self.link);
        let [to_peer, from_peer] =
            [&self.traffic.incoming, &link.sends].map(|curve| curve.volume(start + seconds, after));
        let held_up = match slowed_to {
            None => [
                link.receive_share * self.traffic.incoming.volume(start, seconds),
                link.sends.volume(start, seconds),
            ],
            Some(_) => {
                let mut queues = self.queues(1.0, start);
                queues.run_through(disruption, Capacity { to_peer: f64::INFINITY, from_peer: f64::INFINITY });
                [queues.in_switch, 0.0]
            }
        };
        [held_up[0] + link.receive_share * to_peer, held_up[1] + from_peer]
    }

    pub fn drain_within(&self, disruption: Disruption) -> f64 {
        self.request.drain_within_seconds.unwrap_or(disruption.seconds)
    }

    /// The rates to and from the peer that drain the backlog in time.
    pub fn drain_rates(&self) -> [f64; 2] {
        let Some(disruption) = self.disruption else { return [0.0; 2] };
        let within = self.drain_within(disruption);
        self.owed(disruption, within).map(|owed| owed / within)
    }

    pub fn draining(&self) -> SessionNeed {
        self.need(self.drain_rates())
    }

    /// How many of the `sessions` are effectively used. An origin stays on one session while it has a message
    /// unacknowledged. With fewer origins than window slots it never moves, so the busiest session sets the limit.
    fn in_use(&self, sessions: u64) -> f64 {
        match (sessions as f64, self.request.origins.map(f64::from)) {
            (sessions, Some(origins)) if origins < sessions * self.in_flight() => {
                origins / (origins / sessions).ceil()
            }
            (sessions, _) => sessions,
        }
    }

    /// The fewest sessions that meet `need`. If there are too few origins for that, the number that would otherwise do.
    pub fn sessions_for(&self, need: SessionNeed) -> u64 {
        let plain = round_up(need.sessions).max(1);
        let is_uneven = !need.from_peer && exceeds(need.sessions, self.in_use(plain));
        match self.request.origins.map(u64::from).filter(|&origins| is_uneven && plain <= origins) {
            Some(origins) => origins.div_ceil(((origins as f64 / need.sessions) as u64).max(1)),
            None => plain,
        }
    }

    pub fn recommended(&self) -> u64 {
        self.sessions_for(self.with_headroom()).max(self.sessions_for(self.draining()))
    }

    /// What the windows of this many sessions can carry.
    pub fn windows(&self, sessions: u64) -> Capacity {
        let one = self.session();
        Capacity { to_peer: one.to_peer * self.in_use(sessions), from_peer: one.from_peer * sessions as f64 }
    }

    fn queues(&self, share: f64, time: f64) -> FluidQueues<'a> {
        FluidQueues::new(&self.traffic.incoming, self.link, share, time)
    }
}

/// A link with its sessions, on a host that can send it `host_per_second`.
pub struct ServedLink<'a> {
    pub demand: LinkDemand<'a>,
    pub host_per_second: f64,
    /// The sessions that the link has.
    pub sessions: u64,
}

impl ServedLink<'_> {
    fn capacity(&self, sessions: u64) -> Capacity {
        let windows = self.demand.windows(sessions);
        Capacity { to_peer: windows.to_peer.min(self.host_per_second), ..windows }
    }

    /// The link's queues at the end of its disruption.
    fn queues(&self, sessions: u64, share: f64) -> FluidQueues<'_> {
        let disruption =
            self.demand.disruption.unwrap_or(Disruption { start: 0.0, seconds: 0.0, slowed_to: None });
        let mut queues = self.demand.queues(share, disruption.start);
        queues.run_through(disruption, self.capacity(sessions));
        queues
    }

    fn drain(&self, sessions: u64) -> Drain {
        let (capacity, mut queues) = (self.capacity(sessions), self.queues(sessions, 1.0));
        let drain_seconds = queues.drain(capacity, true);
        let grows =
            exceeds(self.demand.link.receive_share * self.demand.traffic.incoming.mean(), capacity.to_peer);
        Drain {
            sessions,
            capacity_per_second: capacity.to_peer,
            bound_by_host: capacity.to_peer == self.host_per_second,
            peak_backlog_messages: (!grows).then_some(queues.peak.round() as u64),
            drain_seconds,
        }
    }

    fn rush(&self) -> Option<RushHour> {
        let capacity = self.capacity(self.sessions);
        let mut fullest = self.demand.queues(1.0, 0.0).fullest(capacity);
        let (at_seconds, backlog_messages) = (fullest.time % DAY, fullest.in_switch.round() as u64);
        let drain_seconds = fullest.drain(capacity, true).filter(|_| backlog_messages > 0)?;
        Some(RushHour { at_seconds, backlog_messages, drain_seconds })
    }

    /// The seconds from arrival to departure for each priority. A `load` of 1 is the link's capacity.
    pub fn waits(&self, load: f64) -> [Option<f64>; 4] {
        let ServedLink { demand, sessions, .. } = self;
        let slots = (demand.in_use(*sessions) * demand.in_flight()).round();
        let held_seconds = slots / self.capacity(*sessions).to_peer;
        let waits = waiting::by_priority(slots, held_seconds, load, demand.link.priorities);
        waits.map(|wait| Some(wait? + demand.request.costs.commit_seconds.value))
    }

    pub fn load(&self) -> f64 {
        self.demand.peaks()[0] / self.capacity(self.sessions).to_peer
    }

    fn priorities(&self) -> Vec<PriorityWait> {
        let (shares, waits) = (self.demand.link.priorities, self.waits(self.load()));
        let waiting = |priority: Priority| {
            let mut at_or_above = self.queues(self.sessions, shares[..=priority.index()].iter().sum());
            PriorityWait {
                priority: priority.to_string(),
                share: shares[priority.index()],
                wait_seconds: waits[priority.index()],
                clear_seconds: at_or_above.drain(self.capacity(self.sessions), false),
            }
        };
        Priority::ALL.into_iter().filter(|priority| shares[priority.index()] > 0.0).map(waiting).collect()
    }

    /// Samples the backlog with this many sessions, until `after` seconds past the disruption.
    pub fn trace(&self, sessions: u64, after: f64) -> Option<Vec<[f64; 2]>> {
        let disruption = self.demand.disruption?;
        Some(self.demand.queues(1.0, disruption.start).trace(disruption, self.capacity(sessions), after))
    }

    pub fn sizing(&self) -> LinkSizing {
        let (demand, link, traffic) = (&self.demand, self.demand.link, self.demand.traffic);
        let [to_peer, from_peer] = demand.peaks();
        let (minimum, recommended) = (demand.sessions_for(demand.at_peak()), demand.recommended());
        let backlog = self.queues(self.sessions, 1.0).in_switch.round();
        let wanted = demand.with_headroom().sessions.max(demand.draining().sessions);
        let window = round_up(f64::from(link.window) * wanted / demand.in_use(self.sessions)).max(1);
        let fits = window <= MAX_BENCH_WINDOW.into()
            && (window - 1) as f64 * link.mean_bytes < IN_FLIGHT_BYTES_BATAP as f64;
        LinkSizing {
            link: link.name.clone(),
            count: link.count,
            window: link.window,
            to_peer_per_second: to_peer,
            from_peer_per_second: from_peer,
            to_peer_bits_per_second: wire_bits(to_peer, link.mean_bytes, from_peer),
            from_peer_bits_per_second: wire_bits(from_peer, traffic.mean_bytes, to_peer),
            session_per_second: Some(demand.session().to_peer).filter(|rate| rate.is_finite()),
            sessions_minimum: minimum,
            sessions_recommended: recommended,
            sessions: self.sessions,
            window_instead: fits.then_some(window as u32),
            outage: demand.disruption.map(|disruption| Outage {
                start_seconds: (!traffic.incoming.is_flat()).then_some(disruption.start),
                seconds: disruption.seconds,
                slowed_to_per_second: disruption.slowed_to,
                drain_within_seconds: demand.drain_within(disruption),
            }),
            backlog_messages: backlog as u64,
            backlog_bytes: backlog * link.mean_bytes,
            with_minimum: self.drain(minimum),
            with_recommended: self.drain(recommended),
            with_sessions: self.drain(self.sessions),
            rush: self.rush(),
            priorities: self.priorities(),
        }
    }
}
