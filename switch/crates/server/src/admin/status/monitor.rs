//! Collects the status from the workers and the journal, a slice of the links at a time, so that none of them is
//! kept from its messages for long.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use matip_common::limits;
use matip_common::time::Timestamp;
use matip_engine::{Histogram, LinkStats, Topology};
use matip_record::{DeliveryMode, LinkId};
use parking_lot::Mutex;

use super::backlogs::Backlogs;
use super::rates::Rates;
use super::{Depth, JournalStatus, LastError, LinkState, LinkStatus, Status, rates};
use crate::cluster::Node;
use crate::runtime::control::Control;
use crate::runtime::report::SwitchReport;

/// After collecting, the monitor rests this many times as long as that took, up to [`LONGEST_REST`].
const REST: u32 = 3;
const LONGEST_REST: Duration = Duration::from_millis(500);

/// All that the status and the metrics are made of.
pub struct Sample {
    pub status: Status,
    pub report: SwitchReport,
    pub commit_times: Histogram,
    pub delivery_times: Histogram,
}

pub struct Monitor {
    control: Arc<Control>,
    cluster: Option<Arc<Node>>,
    started: Instant,
    rates: Rates,
    /// Held while collecting.
    last: Mutex<Last>,
}

#[derive(Default)]
struct Last {
    backlogs: Backlogs,
    /// With the time in which it was taken.
    sample: Option<(Range<Instant>, Arc<Sample>)>,
}

pub fn slices(links: usize) -> impl Iterator<Item = Range<usize>> {
    let size = limits::STATUS_SLICE_LINKS;
    (0..links).step_by(size).map(move |start| start..links.min(start + size))
}

impl Monitor {
    pub fn new(control: Arc<Control>, cluster: Option<Arc<Node>>) -> Monitor {
        Monitor { control, cluster, started: Instant::now(), rates: Rates::default(), last: Mutex::default() }
    }

    /// Never returns.
    pub fn keep_rates(&self) {
        loop {
            std::thread::sleep(rates::PERIOD);
            // Without this mark, rates are means over a longer time.
            let _ = self.rates.mark(&self.control);
        }
    }

    /// It shows all that happened before the call. Those who ask at the same time share one.
    pub fn sample(&self) -> Result<Arc<Sample>> {
        let asked = Instant::now();
        let Last { backlogs, sample: last } = &mut *self.last.lock();
        if let Some((taken, sample)) = last {
            if taken.start >= asked {
                return Ok(sample.clone());
            }
            let rest = ((taken.end - taken.start) * REST).min(LONGEST_REST);
            std::thread::sleep(rest.saturating_sub(taken.end.elapsed()));
        }
        let start = Instant::now();
        let sample = Arc::new(self.collect(backlogs)?);
        *last = Some((start..Instant::now(), sample.clone()));
        Ok(sample)
    }

    fn collect(&self, backlogs: &mut Backlogs) -> Result<Sample> {
        let (topology, report) = (self.control.topology(), self.control.report()?);
        let [commit_times, delivery_times] = self.latencies()?;
        let count = topology.links().count();
        let (base, readings, read_at) = (self.rates.base(), self.read_links(count)?, Instant::now());
        let (journal, intercepted, backlogs) = match self.control.journal() {
            Ok(handle) => {
                let stalled = backlogs.refresh(handle, count).is_err();
                (journal_status(backlogs, stalled), backlogs.figures.intercepted, Some(&*backlogs))
            }
            Err(_) => {
                let intercepted = report.counters["intercepted"] + report.counters["intercepted_later"];
                (JournalStatus { durability: "memory".into(), ..JournalStatus::default() }, intercepted, None)
            }
        };
        let (now, cluster) = (Timestamp::now(), self.cluster.as_deref().map(Node::status));
        let link = |(id, reading): (LinkId, LinkStats)| {
            let in_memory = || (reading.waiting.map(|count| count as u64), reading.oldest);
            let (depth, oldest) = backlogs.map_or_else(in_memory, |backlogs| backlogs.of(id));
            let rates = base.per_second(id, reading.traffic, read_at);
            let link =
                link_status(&topology, id, reading, rates, depth, oldest.map(|arrival| now.since(arrival)));
            let is_elsewhere =
                link.state == LinkState::Down && cluster.as_ref().is_some_and(|it| !it.serving);
            LinkStatus { state: if is_elsewhere { LinkState::Standby } else { link.state }, ..link }
        };
        let links = (0..).map(LinkId).zip(readings).map(link);
        let status = Status {
            version: env!("CARGO_PKG_VERSION").into(),
            address: topology.address.map(|address| address.to_string()),
            time: now.into(),
            uptime_seconds: seconds(self.started.elapsed()),
            journal,
            network: self.control.health.interfaces(),
            intercepted,
            links: links.filter(|link| link.state != LinkState::Parked || link.depth.total() > 0).collect(),
            cluster,
        };
        Ok(Sample { status, report, commit_times, delivery_times })
    }

    fn latencies(&self) -> Result<[Histogram; 2]> {
        let mut sums = <[Histogram; 2]>::default();
        for worker in self.control.workers() {
            let own = self.control.ask(worker, |engine, _| engine.latencies())?;
            sums.iter_mut().zip(&own).for_each(|(sum, own)| sum.merge(own));
        }
        Ok(sums)
    }

    fn read_links(&self, count: usize) -> Result<Vec<LinkStats>> {
        let mut sums: Vec<_> = (0..count).map(|_| LinkStats::default()).collect();
        for (slice, worker) in
            slices(count).flat_map(|slice| self.control.workers().map(move |it| (slice.clone(), it)))
        {
            let sums = &mut sums[slice.clone()];
            let own = self.control.ask(worker, |engine, _| engine.link_stats(slice))?;
            sums.iter_mut().zip(own).for_each(|(sum, own)| sum.merge(own));
        }
        Ok(sums)
    }
}

fn journal_status(backlogs: &Backlogs, stalled: bool) -> JournalStatus {
    let figures = backlogs.figures;
    JournalStatus {
        durability: "sync".into(),
        full: figures.full,
        stalled,
        bytes: figures.bytes,
        segments: figures.segments,
        undelivered_bytes: figures.undelivered_bytes,
        free_bytes: backlogs.free_bytes,
        oldest: Some(figures.oldest).filter(|time| time.0 > 0).map(Into::into),
        cut_short: figures.cut_short,
    }
}

fn link_status(
    topology: &Topology,
    id: LinkId,
    reading: LinkStats,
    [received_per_second, delivered_per_second]: [f64; 2],
    [emergency, urgent, normal, deferred]: [u64; 4],
    oldest: Option<Duration>,
) -> LinkStatus {
    let entry = topology.link(id);
    // A reload meanwhile may have given the worker a link that this topology lacks.
    let name_of = |link: LinkId| topology.find(link).map(|entry| entry.name.clone());
    let (hold_delivery, hold_intake) =
        (entry.admin_state.delivery_mode == DeliveryMode::Held, entry.admin_state.intake_held);
    let diverted_to = entry.admin_state.diverted_to().or(reading.diverted_to).and_then(name_of);
    let state = match () {
        () if entry.config.is_none() => LinkState::Parked,
        () if hold_delivery || hold_intake => LinkState::Held,
        () if diverted_to.is_some() => LinkState::Diverted,
        () if reading.sessions > 0 && !reading.unresponsive => LinkState::Up,
        () => LinkState::Down,
    };
    LinkStatus {
        name: entry.name.clone(),
        state,
        sessions: reading.sessions,
        peers: reading.peers,
        hold_delivery,
        hold_intake,
        diverted_to,
        alternate: entry.alternate.and_then(name_of),
        received: reading.traffic.received,
        delivered: reading.traffic.delivered,
        received_per_second,
        delivered_per_second,
        depth: Depth { emergency, urgent, normal, deferred },
        in_flight: reading.in_flight,
        oldest_seconds: oldest.map(seconds),
        last_error: reading
            .last_failure
            .map(|(time, mishap)| LastError { time: time.into(), text: mishap.to_string() }),
    }
}

fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}
