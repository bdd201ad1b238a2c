//! The planner: works out what a given traffic needs of a host and of each link, today and after years of growth.
//!
//! It is arithmetic on [`costs::Costs`] and on the switch's own constants, and does no I/O. docs/planning.md describes
//! the model, and docs/performance.md compares it with real runs.

mod advice;
mod backlog;
pub mod calibration;
pub mod costs;
mod curve;
pub mod formulas;
mod host;
mod link;
pub mod result;
pub mod traffic;
mod waiting;

use matip_wire::Priority;
use serde::{Deserialize, Serialize};

use self::costs::Costs;
use self::formulas::PlanInput;
use self::host::HostModel;
use self::link::{LinkDemand, ServedLink};
use self::result::{CapacityPlan, Charts, Drain, LinkSizing, ResourceLoad, Sizing};
use self::traffic::PlannedTraffic;

/// A relative difference up to this is only a rounding error.
const SLACK: f64 = 1e-12;

pub struct PlanRequest {
    pub traffic: PlannedTraffic,
    pub costs: Costs,
    /// An outage of each link in turn, at the worst time of day. If None, the profile's own events are used.
    pub outage_seconds: Option<f64>,
    /// If set, only this link is disrupted, and the plan focuses on it.
    pub link: Option<String>,
    /// The time allowed for draining. If None, it is as long as the outage.
    pub drain_within_seconds: Option<f64>,
    /// How many origins a link's messages come from, in equal parts. If None, there are more than enough.
    pub origins: Option<u32>,
    /// The workers that the host has. If None, today's recommendation is used.
    pub workers: Option<u64>,
    pub port_bits_per_second: f64,
    pub retain_seconds: f64,
    pub headroom: f64,
    /// The yearly growth, such as 0.05 for 5%.
    pub growth: f64,
    pub years: f64,
    /// The inputs as text for the report, each with its source.
    pub inputs: Vec<PlanInput>,
}

/// Where an input comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InputSource {
    Given,
    Profile,
    Measured,
    /// The assumed proportions, scaled to fit measurements that were too few to separate the costs.
    Scaled,
    Assumed,
    /// One of the switch's constants or defaults.
    Switch,
}

fn exceeds(one: f64, other: f64) -> bool {
    one > other * (1.0 + SLACK)
}

/// Rounds up, ignoring rounding errors: 2,100 a second at 20 ms fill exactly six windows of 7.
fn round_up(value: f64) -> u64 {
    (value * (1.0 - SLACK)).ceil() as u64
}

pub fn compute(request: &PlanRequest) -> CapacityPlan {
    let today = YearPlan::new(request, &request.traffic, 0.0, None);
    let grown = request.traffic.times((1.0 + request.growth).powf(request.years));
    let grows = request.growth != 0.0 && request.years > 0.0;
    let sizing = today.sizing();
    CapacityPlan {
        profile: request.traffic.name.clone(),
        illustrative: request.traffic.illustrative,
        measured_on: request.costs.origin.clone(),
        headroom: request.headroom,
        future: grows.then(|| YearPlan::new(request, &grown, request.years, Some(&today)).sizing()),
        notes: advice::notes(&today, &sizing),
        inputs: formulas::inputs(request),
        formulas: formulas::formulas(&today, &sizing),
        charts: today.charts(&sizing.link),
        today: sizing,
    }
}

/// The traffic of one year, on today's equipment.
struct YearPlan<'a> {
    years: f64,
    host: HostModel<'a>,
    workers: u64,
    links: Vec<ServedLink<'a>>,
    /// The index of the link that the plan focuses on.
    focus: usize,
}

impl<'a> YearPlan<'a> {
    fn new(
        request: &'a PlanRequest,
        traffic: &'a PlannedTraffic,
        years: f64,
        today: Option<&YearPlan<'_>>,
    ) -> YearPlan<'a> {
        let host = HostModel { request, traffic };
        let demands: Vec<_> =
            traffic.links.iter().map(|link| LinkDemand::new(request, traffic, link)).collect();
        let needed = host.workers(&demands);
        let weight = |demand: &LinkDemand<'_>| {
            let is_named = request.link.as_ref() == Some(&demand.link.name);
            let backlog = demand.disruption.map_or(0.0, |disruption| demand.owed(disruption, 0.0)[0]);
            (is_named, backlog as u64, demand.recommended())
        };
        let heaviest = (0..demands.len()).rev().max_by_key(|&index| weight(&demands[index]));
        let serve = |(index, demand): (usize, LinkDemand<'a>)| ServedLink {
            host_per_second: host.most_for(&demand, request.workers.unwrap_or(needed)),
            sessions: match today {
                Some(today) => today.links[index].sessions,
                None => demand.link.sessions.map_or_else(|| demand.recommended(), u64::from),
            },
            demand,
        };
        YearPlan {
            years,
            workers: today.map_or(request.workers.unwrap_or(needed), |today| today.workers),
            focus: today.map_or(heaviest.unwrap_or(0), |today| today.focus),
            links: demands.into_iter().enumerate().map(serve).collect(),
            host,
        }
    }

    fn demands(&self) -> Vec<LinkDemand<'a>> {
        self.links.iter().map(|served| served.demand).collect()
    }

    fn sizing(&self) -> Sizing {
        let links: Vec<_> = self.links.iter().map(ServedLink::sizing).collect();
        let loads = self.loads();
        let mut sizing = Sizing {
            years: self.years,
            recommendation: String::new(),
            obstacles: Vec::new(),
            link: links[self.focus].clone(),
            host: self.host.sizing(&self.demands(), &links),
            bottleneck: loads[0].resource.clone(),
            links,
            loads,
        };
        (sizing.recommendation, sizing.obstacles) =
            (advice::recommendation(self, &sizing), advice::obstacles(self, &sizing));
        sizing
    }

    /// The load on every resource that can fill up, highest first.
    fn loads(&self) -> Vec<ResourceLoad> {
        let HostModel { request, traffic } = self.host;
        let (peak, [received, sent]) = (traffic.incoming.peak(), self.host.bits());
        let mut all = vec![
            ("workers".to_owned(), peak, self.workers as f64 / self.host.message_seconds()),
            ("journal".to_owned(), peak, self.host.journal_per_second()),
            ("network port".to_owned(), peak, request.port_bits_per_second / received.max(sent)),
        ];
        for ServedLink { demand, sessions, .. } in &self.links {
            let (name, [to_peer, from_peer], windows) =
                (&demand.link.name, demand.peaks(), demand.windows(*sessions));
            let owner = 1.0 / self.host.copy_seconds();
            let outward = if windows.to_peer <= owner { "windows to" } else { "home worker of" };
            let both = [
                (format!("{outward} {name}"), to_peer, windows.to_peer.min(owner)),
                (format!("windows from {name}"), from_peer, windows.from_peer),
            ];
            all.extend(both.into_iter().filter(|(_, demand, _)| *demand > 0.0));
        }
        let load = |(resource, demand_per_second, capacity_per_second): (String, f64, f64)| {
            let load = demand_per_second / capacity_per_second;
            let years = (self.years - load.ln() / request.growth.ln_1p()).max(0.0);
            let full_in_years = (request.growth > 0.0 && years.is_finite()).then_some(years);
            ResourceLoad { resource, demand_per_second, capacity_per_second, load, full_in_years }
        };
        let mut loads: Vec<_> = all.into_iter().map(load).collect();
        loads.sort_by(|one, other| other.load.total_cmp(&one.load));
        loads
    }

    fn charts(&self, link: &LinkSizing) -> Charts {
        let (served, incoming) = (&self.links[self.focus], &self.host.traffic.incoming);
        let mut drains = vec![link.with_recommended, link.with_sessions, link.with_minimum];
        drains.sort_by_key(|drain| std::cmp::Reverse(drain.sessions));
        drains.dedup_by_key(|drain| drain.sessions);
        // A very long drain is cut off, so that the others stay visible in the chart.
        let longest =
            drains.iter().map(|drain| drain.drain_seconds.unwrap_or(f64::INFINITY)).fold(0.0, f64::max);
        let limit = link.outage.map_or(0.0, |outage| 4.0 * outage.seconds.max(outage.drain_within_seconds));
        let trace = |drain: Drain| Some((drain, served.trace(drain.sessions, (1.1 * longest).min(limit))?));
        let waits = |priority: Priority| {
            let point = |load: f64| Some([load, served.waits(load)[priority.index()]?]);
            (priority.to_string(), (1..100).filter_map(|percent| point(f64::from(percent) / 100.0)).collect())
        };
        let is_present = |priority: &Priority| served.demand.link.priorities[priority.index()] > 0.0;
        Charts {
            day: if incoming.is_flat() { Vec::new() } else { incoming.outline() },
            backlogs: drains.into_iter().filter_map(trace).collect(),
            waits: Priority::ALL.into_iter().filter(is_present).map(waits).collect(),
        }
    }
}
