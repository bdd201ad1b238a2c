//! Message rates for each link. A rate needs an earlier count, even for a client that asks only once, so the links'
//! counts are sampled continuously.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use matip_engine::LinkTraffic;
use matip_record::LinkId;
use parking_lot::Mutex;

use crate::runtime::control::Control;

/// The time between snapshots. A rate is the mean over one to two periods.
pub const PERIOD: Duration = Duration::from_secs(2);

pub struct CountSnapshot {
    time: Instant,
    /// The counts of each link, indexed by link number.
    counts: Vec<LinkTraffic>,
}

/// The last two snapshots, the older first.
pub struct RateTracker(Mutex<[Arc<CountSnapshot>; 2]>);

impl Default for RateTracker {
    fn default() -> RateTracker {
        let start = Arc::new(CountSnapshot { time: Instant::now(), counts: Vec::new() });
        RateTracker([start.clone(), start].into())
    }
}

impl RateTracker {
    /// Takes a snapshot, for which each worker copies sixteen bytes a link.
    pub fn take_snapshot(&self, control: &Control) -> Result<()> {
        let mut counts = Vec::<LinkTraffic>::new();
        for worker in control.workers() {
            let own = control.ask(worker, |engine, _| engine.link_traffic().to_vec())?;
            counts.resize(counts.len().max(own.len()), LinkTraffic::default());
            counts.iter_mut().zip(own).for_each(|(sum, traffic)| sum.merge(traffic));
        }
        let mut snapshots = self.0.lock();
        *snapshots = [snapshots[1].clone(), CountSnapshot { time: Instant::now(), counts }.into()];
        Ok(())
    }

    pub fn base(&self) -> Arc<CountSnapshot> {
        self.0.lock()[0].clone()
    }
}

impl CountSnapshot {
    /// A link's received and delivered rates, from this snapshot until `time`, when its counts were `traffic`.
    pub fn per_second(&self, link: LinkId, traffic: LinkTraffic, time: Instant) -> [f64; 2] {
        let before = self.counts.get(link.index()).copied().unwrap_or_default();
        let seconds = (time - self.time).max(PERIOD / 2).as_secs_f64();
        let counts = [(traffic.received, before.received), (traffic.delivered, before.delivered)];
        counts.map(|(now, before)| (now.saturating_sub(before) as f64 / seconds * 100.0).round() / 100.0)
    }
}
