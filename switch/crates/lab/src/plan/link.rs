//! Works out the sessions that one link needs, and how its backlog drains with them. The rules mirror the way in which
//! the engine dispatches messages to a link's session slots.

use matip_common::limits::{IN_FLIGHT_BYTES_BATAP, MAX_BENCH_WINDOW};
use matip_wire::Priority;

use super::answer::{Drain, LinkSizing, Outage, Rush, Waiting};
use super::backlog::{Capacity, Queues};
use super::curve::DAY;
use super::host::wire_bits;
use super::traffic::{Link, Traffic, Trouble};
use super::{Question, exceeds, round_up, waiting};

/// One link and the traffic that it must carry.
pub struct Demand<'a> {
    question: &'a Question,
    pub traffic: &'a Traffic,
    pub link: &'a Link,
    /// The disruption that leaves the largest backlog.
    pub trouble: Option<Trouble>,
}

/// A rate and the sessions that it fills, in the direction that needs more of them.
#[derive(Clone, Copy)]
pub struct Need {
    pub per_second: f64,
    pub from_peer: bool,
    pub sessions: f64,
}

impl<'a> Demand<'a> {
    pub fn new(question: &'a Question, traffic: &'a Traffic, link: &'a Link) -> Demand<'a> {
        let demand = Demand { question, traffic, link, trouble: None };
        let worst = |seconds| {
            let curve = if link.reach > 0.0 { &traffic.incoming } else { &link.sends };
            Trouble { start: curve.busiest(seconds), seconds, slowed_to: None }
        };
        let weight = |trouble: &Trouble| demand.owed(*trouble, 0.0).iter().sum::<f64>();
        let trouble = match question.outage_seconds {
            Some(seconds) => Some(worst(seconds)),
            None => link.troubles.iter().copied().max_by(|one, other| weight(one).total_cmp(&weight(other))),
        };
        let is_chosen = question.link.as_ref().is_none_or(|name| *name == link.name);
        Demand { trouble: trouble.filter(|trouble| is_chosen && trouble.seconds > 0.0), ..demand }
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
        let from_peer_seconds = self.link.round_trip_seconds + self.question.costs.commit_seconds.value;
        Capacity {
            to_peer: self.in_flight() / self.held_seconds(),
            from_peer: f64::from(self.link.window) / from_peer_seconds,
        }
    }

    fn need(&self, [to_peer, from_peer]: [f64; 2]) -> Need {
        let session = self.session();
        let outward = Need { per_second: to_peer, from_peer: false, sessions: to_peer / session.to_peer };
        let inward = Need { per_second: from_peer, from_peer: true, sessions: from_peer / session.from_peer };
        if inward.sessions > outward.sessions { inward } else { outward }
    }

    /// The peak messages a second to the peer, and from it.
    pub fn peaks(&self) -> [f64; 2] {
        [self.link.reach * self.traffic.incoming.peak(), self.link.sends.peak()]
    }

    pub fn at_peak(&self) -> Need {
        self.need(self.peaks())
    }

    pub fn with_headroom(&self) -> Need {
        self.need(self.peaks().map(|peak| peak / (1.0 - self.question.headroom)))
    }

    /// Counts the messages to and from the peer that a disruption holds up, plus those of `after` further seconds.
    pub fn owed(&self, trouble: Trouble, after: f64) -> [f64; 2] {
        let (Trouble { start, seconds, slowed_to }, link) = (trouble, self.link);
        let [to_peer, from_peer] =
            [&self.traffic.incoming, &link.sends].map(|curve| curve.volume(start + seconds, after));
        let held_up = match slowed_to {
            None => {
                [link.reach * self.traffic.incoming.volume(start, seconds), link.sends.volume(start, seconds)]
            }
            Some(_) => {
                let mut queues = self.queues(1.0, start);
                queues.suffer(trouble, Capacity { to_peer: f64::INFINITY, from_peer: f64::INFINITY });
                [queues.in_switch, 0.0]
            }
        };
        [held_up[0] + link.reach * to_peer, held_up[1] + from_peer]
    }

    pub fn drain_within(&self, trouble: Trouble) -> f64 {
        self.question.drain_within_seconds.unwrap_or(trouble.seconds)
    }

    /// The rates to and from the peer that drain the backlog in time.
    pub fn drain_rates(&self) -> [f64; 2] {
        let rates = |trouble| {
            self.owed(trouble, self.drain_within(trouble)).map(|owed| owed / self.drain_within(trouble))
        };
        self.trouble.map(rates).unwrap_or_default()
    }

    pub fn draining(&self) -> Need {
        self.need(self.drain_rates())
    }

    /// How many of the `sessions` are effectively used. An origin stays on one session while it has a message
    /// unacknowledged. With fewer origins than window slots it never moves, so the busiest session sets the limit.
    fn in_use(&self, sessions: u64) -> f64 {
        match (sessions as f64, self.question.origins.map(f64::from)) {
            (sessions, Some(origins)) if origins < sessions * self.in_flight() => {
                origins / (origins / sessions).ceil()
            }
            (sessions, _) => sessions,
        }
    }

    /// The fewest sessions that meet `need`. If there are too few origins for that, the number that would otherwise do.
    pub fn sessions_for(&self, need: Need) -> u64 {
        let plain = round_up(need.sessions).max(1);
        match self.question.origins.map(u64::from) {
            Some(origins)
                if !need.from_peer && plain <= origins && exceeds(need.sessions, self.in_use(plain)) =>
            {
                origins.div_ceil(((origins as f64 / need.sessions) as u64).max(1))
            }
            _ => plain,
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

    fn queues(&self, share: f64, time: f64) -> Queues<'a> {
        Queues::new(&self.traffic.incoming, self.link, share, time)
    }
}

/// A link with its sessions, on a host that can send it `host_per_second`.
pub struct Served<'a> {
    pub demand: Demand<'a>,
    pub host_per_second: f64,
    /// The sessions that the link has.
    pub sessions: u64,
}

impl Served<'_> {
    fn capacity(&self, sessions: u64) -> Capacity {
        let windows = self.demand.windows(sessions);
        Capacity { to_peer: windows.to_peer.min(self.host_per_second), ..windows }
    }

    /// The link's queues at the end of its disruption.
    fn queues(&self, sessions: u64, share: f64) -> Queues<'_> {
        let trouble = self.demand.trouble.unwrap_or(Trouble { start: 0.0, seconds: 0.0, slowed_to: None });
        let mut queues = self.demand.queues(share, trouble.start);
        queues.suffer(trouble, self.capacity(sessions));
        queues
    }

    fn drain(&self, sessions: u64) -> Drain {
        let (capacity, mut queues) = (self.capacity(sessions), self.queues(sessions, 1.0));
        let drain_seconds = queues.drain(capacity, true);
        let grows = exceeds(self.demand.link.reach * self.demand.traffic.incoming.mean(), capacity.to_peer);
        Drain {
            sessions,
            capacity_per_second: capacity.to_peer,
            bound_by_host: capacity.to_peer == self.host_per_second,
            peak_backlog_messages: (!grows).then_some(queues.peak.round() as u64),
            drain_seconds,
        }
    }

    fn rush(&self) -> Option<Rush> {
        let capacity = self.capacity(self.sessions);
        let mut fullest = self.demand.queues(1.0, 0.0).fullest(capacity);
        let (at_seconds, backlog_messages) = (fullest.time % DAY, fullest.in_switch.round() as u64);
        let drain_seconds = fullest.drain(capacity, true).filter(|_| backlog_messages > 0)?;
        Some(Rush { at_seconds, backlog_messages, drain_seconds })
    }

    /// The seconds from arrival to departure for each priority. A `load` of 1 is the link's capacity.
    pub fn waits(&self, load: f64) -> [Option<f64>; 4] {
        let Served { demand, sessions, .. } = self;
        let places = (demand.in_use(*sessions) * demand.in_flight()).round();
        let held_seconds = places / self.capacity(*sessions).to_peer;
        let waits = waiting::by_priority(places, held_seconds, load, demand.link.priorities);
        waits.map(|wait| Some(wait? + demand.question.costs.commit_seconds.value))
    }

    pub fn load(&self) -> f64 {
        self.demand.peaks()[0] / self.capacity(self.sessions).to_peer
    }

    fn priorities(&self) -> Vec<Waiting> {
        let (shares, waits) = (self.demand.link.priorities, self.waits(self.load()));
        let waiting = |priority: Priority| {
            let at_or_above = shares[..=priority.index()].iter().sum();
            Waiting {
                priority: priority.to_string(),
                share: shares[priority.index()],
                wait_seconds: waits[priority.index()],
                clear_seconds: self
                    .queues(self.sessions, at_or_above)
                    .drain(self.capacity(self.sessions), false),
            }
        };
        Priority::ALL.into_iter().filter(|priority| shares[priority.index()] > 0.0).map(waiting).collect()
    }

    /// Samples the backlog with this many sessions, until `after` seconds past the disruption.
    pub fn trace(&self, sessions: u64, after: f64) -> Option<Vec<[f64; 2]>> {
        let trouble = self.demand.trouble?;
        Some(self.demand.queues(1.0, trouble.start).trace(trouble, self.capacity(sessions), after))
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
            outage: demand.trouble.map(|trouble| Outage {
                start_seconds: (!traffic.incoming.is_flat()).then_some(trouble.start),
                seconds: trouble.seconds,
                slowed_to_per_second: trouble.slowed_to,
                drain_within_seconds: demand.drain_within(trouble),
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
