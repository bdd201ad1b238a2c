//! Rates need an earlier count, even for somebody who asks only once, so the links' counts are noted all the time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use matip_engine::LinkTraffic;
use matip_record::LinkId;
use parking_lot::Mutex;

use crate::runtime::control::Control;

/// A rate is the mean over one to two of these.
pub const PERIOD: Duration = Duration::from_secs(2);

pub struct Mark {
    time: Instant,
    /// By link number.
    flows: Vec<LinkTraffic>,
}

/// The last two marks, the older first.
pub struct Rates(Mutex<[Arc<Mark>; 2]>);

impl Default for Rates {
    fn default() -> Rates {
        let start = Arc::new(Mark { time: Instant::now(), flows: Vec::new() });
        Rates([start.clone(), start].into())
    }
}

impl Rates {
    /// It costs a worker the copying of sixteen bytes a link.
    pub fn mark(&self, control: &Control) -> Result<()> {
        let mut flows = Vec::<LinkTraffic>::new();
        for worker in control.workers() {
            let own = control.ask(worker, |engine, _| engine.link_traffic().to_vec())?;
            flows.resize(flows.len().max(own.len()), LinkTraffic::default());
            flows.iter_mut().zip(own).for_each(|(sum, flow)| sum.merge(flow));
        }
        let mut marks = self.0.lock();
        *marks = [marks[1].clone(), Mark { time: Instant::now(), flows }.into()];
        Ok(())
    }

    pub fn base(&self) -> Arc<Mark> {
        self.0.lock()[0].clone()
    }
}

impl Mark {
    /// Received and delivered, from this mark until the link's count was `flow`.
    pub fn per_second(&self, link: LinkId, flow: LinkTraffic, time: Instant) -> [f64; 2] {
        let before = self.flows.get(link.index()).copied().unwrap_or_default();
        let seconds = (time - self.time).max(PERIOD / 2).as_secs_f64();
        let counts = [(flow.received, before.received), (flow.delivered, before.delivered)];
        counts.map(|(now, before)| (now.saturating_sub(before) as f64 / seconds * 100.0).round() / 100.0)
    }
}
