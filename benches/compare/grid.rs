//! Compares the two backends over a grid of sizes and fan-outs, with and without TLS.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use matip_common::units::thousands;
use matip_lab::bench::RunConfig;
use matip_lab::bench::summary::RunSummary;
use matip_lab::bench::workload::Workload;
use matip_lab::report::markdown;
use serde_json::Value;

use crate::cases::SubjectName;
use crate::results::{self, Run, rates};
use crate::targets::{GRID_RATIO, span, times};
use crate::verdict::Estimate;

pub const NAME: &str = "grid";
pub const SUBJECTS: [SubjectName; 2] = [SubjectName::Xdp, SubjectName::Kernel];
const SIZES: [usize; 3] = [100, 2_000, 60_000];
const FAN_OUTS: [u32; 3] = [1, 4, 32];
/// The fewest that a fan-out of 32 allows.
const SESSIONS: u32 = 64;
/// A session has as many messages in flight as `windowed`, unless their copies would take more bytes than this.
const WINDOW: usize = 10;
const WINDOW_BYTES: usize = 128 << 10;
/// The fewest that give a verdict.
const REPEATS: u32 = 5;
const WARM_UP: Duration = Duration::from_millis(100);
const DURATION: Duration = Duration::from_millis(300);
/// A cell with many bytes in flight takes longer. Its warm-up must outlast the page faults of the switch's first buffers,
/// and its measurement must see every message replaced a few times.
const WARM_UP_BYTES_PER_SECOND: f64 = 80e6;
const MEASURED_BYTES_PER_SECOND: f64 = 160e6;

#[derive(Clone, Copy, PartialEq)]
pub struct Cell {
    bytes: usize,
    fan_out: u32,
    tls: bool,
}

pub struct GridRow {
    cell: Cell,
    summary: RunSummary,
}

impl Cell {
    fn all() -> impl Iterator<Item = Cell> {
        let sizes = [false, true].into_iter().flat_map(|tls| SIZES.map(|bytes| (tls, bytes)));
        sizes.flat_map(|(tls, bytes)| {
            FAN_OUTS.map(|fan_out| Cell { bytes: bytes.max(Workload::min_bytes(fan_out)), fan_out, tls })
        })
    }

    fn config(self, base: &RunConfig) -> RunConfig {
        let Cell { bytes, fan_out, tls } = self;
        let window = (WINDOW_BYTES / (bytes * fan_out as usize)).clamp(1, WINDOW) as u32;
        let workload = Workload { message_bytes: bytes, fan_out, ..Workload::uniform(SESSIONS, window) };
        let in_flight = (bytes * (SESSIONS * window * fan_out) as usize) as f64;
        let warm_up = WARM_UP.max(Duration::from_secs_f64(in_flight / WARM_UP_BYTES_PER_SECOND));
        let duration = DURATION.max(Duration::from_secs_f64(in_flight / MEASURED_BYTES_PER_SECOND));
        RunConfig { workload, tls, warm_up, duration, ..base.clone() }
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}B-x{}{}", self.bytes, self.fan_out, if self.tls { "-tls" } else { "" })
    }
}

/// A quick run has one repeat.
pub fn measure(subjects: &[SubjectName], base: &RunConfig, quick: bool) -> Result<Vec<GridRow>> {
    let entries = || Cell::all().flat_map(|cell| subjects.iter().map(move |&subject| (cell, subject)));
    let runs =
        entries().map(|(cell, subject)| Run { label: cell.to_string(), subject, config: cell.config(base) });
    let summaries = results::measure(runs, if quick { 1 } else { REPEATS }, Duration::MAX)?;
    Ok(entries().zip(summaries).map(|((cell, _), summary)| GridRow { cell, summary }).collect())
}

impl GridRow {
    pub fn json(&self) -> Result<Value> {
        results::json(&self.summary, NAME, &format!("{NAME}-{}", self.cell))
    }
}

/// The rows of `xdp` and of `kernel`, for each cell that has both.
fn pairs(rows: &[GridRow]) -> impl Iterator<Item = &[GridRow; 2]> {
    rows.chunk_by(|left, right| left.cell == right.cell).filter_map(<[_]>::first_chunk)
}

fn ratio([xdp, kernel]: &[GridRow; 2]) -> Estimate {
    Estimate::ratio(&rates(&xdp.summary), &rates(&kernel.summary))
}

pub fn ratios(rows: &[GridRow]) -> impl Iterator<Item = (Cell, Estimate)> {
    pairs(rows).map(|pair| (pair[0].cell, ratio(pair)))
}

pub fn table(rows: &[GridRow]) -> String {
    let row = |pair: &[GridRow; 2]| {
        let (Cell { bytes, fan_out, tls }, ratio) = (pair[0].cell, ratio(pair));
        let medians = pair.each_ref().map(|row| &row.summary.median);
        let [xdp, kernel] = medians.map(|median| thousands(median.messages_per_second));
        [
            if tls { "yes" } else { "no" }.to_owned(),
            thousands(bytes as f64),
            fan_out.to_string(),
            xdp,
            kernel,
            times(ratio.value),
            span(ratio.range, times),
            medians.map(|median| format!("{:.0}%", 100.0 * median.generator_idle_share)).join(", "),
            ratio.verdict(GRID_RATIO..=f64::INFINITY).to_string(),
        ]
    };
    let head = [
        "TLS",
        "Bytes",
        "Fan-out",
        "xdp",
        "kernel",
        "Ratio",
        "Range of the repeats",
        "Generator idle",
        "Verdict",
    ];
    markdown::table(head, 1, pairs(rows).map(row))
}
