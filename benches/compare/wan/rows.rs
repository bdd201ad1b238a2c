//! The paths on which the two backends' TCP is compared, and which of them run together.

use std::time::Duration;

use matip_lab::bed::Bottleneck;
use matip_lab::bench::wan::Direction::{Inward, Outward};
use matip_lab::bench::wan::{Direction, WanCase};

/// Its queue holds one bandwidth-delay product at 40 ms.
const NARROW_LINK: Bottleneck = Bottleneck { bits_per_second: 10_000_000, queue_bytes: 50_000 };

/// Rows that are measured for the same time. The more CPU time their beds need, the fewer run side by side.
pub struct Batch {
    pub rows: &'static [WanRow],
    pub warm_up: Duration,
    pub duration: Duration,
    /// The most beds at a time. A row has one for each backend.
    pub beds: usize,
}

pub struct WanRow {
    pub name: &'static str,
    pub case: WanCase,
}

pub const BATCHES: [Batch; 4] = [
    Batch {
        rows: &[row("out-40ms", Outward, 40, 0.0), row("in-40ms", Inward, 40, 0.0)],
        warm_up: Duration::from_millis(1500),
        duration: Duration::from_secs(2),
        beds: 2,
    },
    // A rate that depends on losses takes many of them to settle.
    Batch {
        rows: &[
            row("out-40ms-0.5%", Outward, 40, 0.005),
            row("in-40ms-0.5%", Inward, 40, 0.005),
            row("out-40ms-2%", Outward, 40, 0.02),
            row("in-40ms-2%", Inward, 40, 0.02),
            row("out-200ms", Outward, 200, 0.0),
            row("in-200ms", Inward, 200, 0.0),
            row("fairness", Outward, 40, 0.0).sharing(NARROW_LINK),
        ],
        warm_up: Duration::from_secs(3),
        duration: Duration::from_secs(18),
        beds: 14,
    },
    Batch {
        rows: &[row("out-40ms-plain", Outward, 40, 0.0).without_batap()],
        warm_up: Duration::from_millis(1500),
        duration: Duration::from_millis(1500),
        beds: 1,
    },
    Batch {
        rows: &[row("out-200ms-plain", Outward, 200, 0.0).without_batap()],
        warm_up: Duration::from_secs(3),
        duration: Duration::from_secs(3),
        beds: 2,
    },
];

pub fn all() -> impl Iterator<Item = &'static WanRow> {
    BATCHES.iter().flat_map(|batch| batch.rows)
}

const fn row(name: &'static str, direction: Direction, round_trip_milliseconds: u64, loss: f64) -> WanRow {
    let round_trip = Duration::from_millis(round_trip_milliseconds);
    WanRow { name, case: WanCase { direction, round_trip, loss, batap: true, shared_link: None } }
}

impl WanRow {
    const fn without_batap(mut self) -> WanRow {
        self.case.batap = false;
        self
    }

    const fn sharing(mut self, link: Bottleneck) -> WanRow {
        self.case.shared_link = Some(link);
        self
    }
}
