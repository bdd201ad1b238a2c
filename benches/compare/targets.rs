//! Checks the project's speed targets against the measurements.

use matip_common::units::thousands;
use matip_lab::bench::summary::kept_up;
use matip_lab::report::markdown;

use crate::cases::{Case, SubjectName};
use crate::results::Results;
use crate::wan::tables::percent;
use crate::wan::{self, WanSeries};

/// In each case, the first subject's rate is to be at least this many times the second's.
const RATIOS: [(Case, SubjectName, SubjectName, f64); 9] = [
    (Case::Chatty, SubjectName::Xdp, SubjectName::Kernel, 2.0),
    (Case::Chatty, SubjectName::Xdp, SubjectName::Nats, 3.0),
    (Case::Chatty, SubjectName::Xdp, SubjectName::Reflector, 0.75),
    (Case::Windowed, SubjectName::Xdp, SubjectName::Kernel, 1.7),
    (Case::Windowed, SubjectName::Xdp, SubjectName::Nats, 2.5),
    (Case::Bulk, SubjectName::Xdp, SubjectName::Kernel, 1.0),
    (Case::Bulk, SubjectName::Xdp, SubjectName::Nats, 1.5),
    (Case::Stored, SubjectName::XdpSync, SubjectName::Jetstream, 5.0),
    (Case::Replicated, SubjectName::XdpCluster, SubjectName::JetstreamCluster, 1.0),
];
const CROWD_RATIO: f64 = 0.7;
const RESIDENT_BYTES: f64 = 64_000.0;
const INSTRUCTIONS: f64 = 600.0;
const WORKER_INSTRUCTIONS: f64 = 3_700.0;
/// The rate of `xdp` over distance, with BATAP, as a part of `kernel`'s.
const WAN_RATIO: f64 = 0.9;
/// The least that each of two flows may get of a link that they share.
const FAIR_SHARE: f64 = 1.0 / 3.0;

/// What a target is about, its bound, the measurement, and whether the target holds.
type TargetRow = [String; 4];

fn row(what: String, target: String, measured: String, holds: bool) -> TargetRow {
    [what, target, measured, if holds { "held" } else { "MISSED" }.into()]
}

/// Rounds down, so that a miss never looks equal to its target.
fn times(ratio: f64) -> String {
    format!("{:.2}x", (ratio * 100.0).floor() / 100.0)
}

fn at_least(what: String, ratio: f64, least: f64) -> TargetRow {
    row(what, format!("at least {least:.2}x"), times(ratio), ratio >= least)
}

fn under(what: &str, value: f64, bound: f64) -> TargetRow {
    row(what.to_owned(), format!("under {}", thousands(bound)), thousands(value), value < bound)
}

/// Leaves out a target whose figures were not measured.
pub fn table(results: &Results) -> String {
    let ratios = RATIOS.map(|(case, ours, theirs, least)| {
        let ratio = results.rate(case, ours)? / results.rate(case, theirs)?;
        Some(at_least(format!("{case}: {ours} against {theirs}"), ratio, least))
    });
    let instructions = results.engine.iter().filter(|row| !row.batap).map(|row| {
        under(&format!("engine, {}: instructions a message", row.workload), row.instructions, INSTRUCTIONS)
    });
    let worker = results.instructions.map(|count| {
        under("chatty: instructions a message on the xdp worker", count.per_message(), WORKER_INSTRUCTIONS)
    });
    let others = latency(results).into_iter().flatten().chain(crowd(results).into_iter().flatten());
    let rows = ratios.into_iter().flatten().chain(others).chain(instructions).chain(worker);
    let rows = rows.chain(distance(&results.wan)).chain(results.wan.iter().filter_map(fairness));
    markdown::table(["What", "Target", "Measured", "Verdict"], 2, rows)
}

fn latency(results: &Results) -> Option<[TargetRow; 2]> {
    let xdp = results.find(Case::Latency, SubjectName::Xdp)?;
    let ours = xdp.median.latency_microseconds;
    let theirs = results.find(Case::Latency, SubjectName::Kernel)?.median.latency_microseconds;
    Some([("p50", ours.p50, theirs.p50), ("p99", ours.p99, theirs.p99)].map(|(name, ours, theirs)| {
        let holds = ours < theirs && kept_up(&xdp.median, &xdp.traffic);
        row(
            format!("latency: {name} of xdp against kernel"),
            "under 1.00x".into(),
            times(ours / theirs),
            holds,
        )
    }))
}

fn crowd(results: &Results) -> [Option<TargetRow>; 2] {
    let crowd = results.find(Case::Crowd, SubjectName::Xdp).map(|summary| &summary.median);
    let rate = crowd.zip(results.rate(Case::Chatty, SubjectName::Xdp)).map(|(crowd, chatty)| {
        let ratio = crowd.messages_per_second / chatty;
        at_least("crowd: xdp against its chatty rate".to_owned(), ratio, CROWD_RATIO)
    });
    let resident = crowd.and_then(|crowd| crowd.server_resident_bytes_per_session);
    [rate, resident.map(|bytes| under("crowd: resident bytes a session", bytes as f64, RESIDENT_BYTES))]
}

fn distance(all: &[WanSeries]) -> impl Iterator<Item = TargetRow> {
    let pairs = wan::pairs(all).filter(|[xdp, _]| xdp.row.case.batap);
    pairs.map(|pair| {
        at_least(format!("{}: xdp against kernel", pair[0].row.name), wan::ratio(pair), WAN_RATIO)
    })
}

fn fairness(series: &WanSeries) -> Option<TargetRow> {
    let share = series.median().share().filter(|_| series.subject == SubjectName::Xdp)?;
    let fair = FAIR_SHARE..=1.0 - FAIR_SHARE;
    let target = format!("{} to {}", percent(*fair.start()), percent(*fair.end()));
    let what = format!("{}: share of xdp beside a Linux flow", series.row.name);
    Some(row(what, target, percent(share), fair.contains(&share)))
}
