//! Checks the project's speed targets against the measurements.

use std::ops::RangeInclusive;

use matip_common::units::thousands;
use matip_lab::bench::callgrind::InstructionCount;
use matip_lab::bench::figures::Trial;
use matip_lab::bench::summary::kept_up;
use matip_lab::bench::wan::WanTrial;
use matip_lab::report::markdown;

use crate::cases::{Case, SubjectName};
use crate::grid;
use crate::instructions::CountedCase;
use crate::results::{Results, repeats};
use crate::verdict::{Estimate, Verdict};
use crate::wan::tables::percent;
use crate::wan::{self, WanSeries};

/// In each case, the first subject's rate is to be at least this many times the second's.
const RATIOS: [(Case, SubjectName, SubjectName, f64); 11] = [
    (Case::Hub, SubjectName::XdpSync, SubjectName::KernelSync, 1.3),
    (Case::Hub, SubjectName::XdpSync, SubjectName::Jetstream, 3.0),
    (Case::Stored, SubjectName::XdpSync, SubjectName::Jetstream, 8.0),
    (Case::Chatty, SubjectName::Xdp, SubjectName::Kernel, 2.5),
    (Case::Chatty, SubjectName::Xdp, SubjectName::Nats, 5.0),
    (Case::Chatty, SubjectName::Xdp, SubjectName::Reflector, 0.75),
    (Case::Windowed, SubjectName::Xdp, SubjectName::Kernel, 1.7),
    (Case::Windowed, SubjectName::Xdp, SubjectName::Nats, 3.5),
    (Case::Bulk, SubjectName::Xdp, SubjectName::Kernel, 1.0),
    (Case::Bulk, SubjectName::Xdp, SubjectName::Nats, 2.0),
    (Case::Replicated, SubjectName::XdpCluster, SubjectName::JetstreamCluster, 1.0),
];
/// The rate of `xdp` in every cell of the grid, as a part of `kernel`'s.
pub const GRID_RATIO: f64 = 1.0;
const CROWD_RATIO: f64 = 0.7;
const RESIDENT_BYTES: f64 = 64_000.0;
/// Instructions a message.
const CHATTY_WORKER: f64 = 3_700.0;
const STORED_WORKER: f64 = 1_700.0;
const STORED_JOURNAL: f64 = 350.0;
const ADDED_BY_TLS: f64 = 3_300.0;
/// In the micro-benchmark of whole workers, a delivery of the first workload may cost [`MICRO_RATIO`] times the second's.
const MICRO: [(&str, &str); 4] =
    [("four-links", "stored"), ("four-on-one-link", "stored"), ("untidy", "stored"), ("random-32", "random")];
const MICRO_RATIO: f64 = 1.3;
/// The rate of `xdp` over distance, with BATAP, as a part of `kernel`'s.
const WAN_RATIO: f64 = 0.9;
/// The least that each of two flows may get of a link that they share.
const FAIR_SHARE: f64 = 1.0 / 3.0;

struct Target {
    what: String,
    bound: String,
    estimate: Estimate,
    show: fn(f64) -> String,
    verdict: Verdict,
}

impl Target {
    fn new(what: &str, estimate: Estimate, target: RangeInclusive<f64>, show: fn(f64) -> String) -> Target {
        let bound = match (*target.start(), *target.end()) {
            (least, f64::INFINITY) => format!("at least {}", show(least)),
            (0.0, most) => format!("at most {}", show(most)),
            (least, most) => format!("{} to {}", show(least), show(most)),
        };
        Target { what: what.to_owned(), bound, estimate, show, verdict: estimate.verdict(target) }
    }

    fn at_least(what: &str, ratio: Estimate, least: f64) -> Target {
        Target::new(what, ratio, least..=f64::INFINITY, times)
    }

    fn at_most(what: &str, count: Estimate, most: f64) -> Target {
        Target::new(what, count, 0.0..=most, thousands)
    }

    fn cells(self) -> [String; 6] {
        let Target { what, bound, estimate: Estimate { value, range, interval }, show, verdict } = self;
        [what, bound, show(value), span(range, show), span(interval, show), verdict.to_string()]
    }
}

pub fn times(ratio: f64) -> String {
    format!("{ratio:.2}x")
}

pub fn span(ends: Option<[f64; 2]>, show: fn(f64) -> String) -> String {
    ends.map_or(String::new(), |ends| ends.map(show).join(" to "))
}

/// Leaves out a target whose figures were not measured.
pub fn table(results: &Results) -> String {
    let ratios = RATIOS.map(|(case, ours, theirs, least)| {
        let ratio = Estimate::ratio(&results.rates(case, ours)?, &results.rates(case, theirs)?);
        Some(Target::at_least(&format!("{case}: {ours} against {theirs}"), ratio, least))
    });
    let on_the_bed = ratios.into_iter().chain([worst_cell(results)]).chain(latency(results));
    let targets =
        on_the_bed.chain(crowd(results)).chain(instructions(results)).chain(micro(results)).flatten();
    let targets = targets.chain(distance(&results.wan)).chain(results.wan.iter().filter_map(fairness));
    let head = ["What", "Target", "Measured", "Range of the repeats", "Confidence interval", "Verdict"];
    markdown::table(head, 2, targets.map(Target::cells))
}

/// Of the cells with the worst verdict, the one with the lowest ratio.
fn worst_cell(results: &Results) -> Option<Target> {
    let cells = grid::ratios(&results.grid).map(|(cell, ratio)| {
        Target::at_least(&format!("grid: xdp against kernel, at worst ({cell})"), ratio, GRID_RATIO)
    });
    cells.max_by(|one, other| {
        one.verdict.cmp(&other.verdict).then(other.estimate.value.total_cmp(&one.estimate.value))
    })
}

fn micro(results: &Results) -> [Option<Target>; MICRO.len()] {
    let cost = |name| Some(results.frames.iter().find(|row| row.workload == name)?.instructions_per_delivery);
    MICRO.map(|(name, simplest)| {
        let what = format!("{name}: instructions a delivery against {simplest}");
        Some(Target::new(&what, Estimate::count(cost(name)? / cost(simplest)?), 0.0..=MICRO_RATIO, times))
    })
}

fn latency(results: &Results) -> [Option<Target>; 2] {
    let target = |name: &str, percentile: fn(&Trial) -> f64| {
        let (xdp, kernel) = (
            results.find(Case::Latency, SubjectName::Xdp)?,
            results.find(Case::Latency, SubjectName::Kernel)?,
        );
        let ratio = Estimate::ratio(&repeats(xdp, percentile), &repeats(kernel, percentile));
        let target = Target::new(&format!("latency: {name} of xdp against kernel"), ratio, 0.0..=1.0, times);
        Some(if kept_up(&xdp.median) { target } else { Target { verdict: Verdict::Missed, ..target } })
    };
    [target("p50", |it| it.latency_microseconds.p50), target("p99", |it| it.latency_microseconds.p99)]
}

fn crowd(results: &Results) -> [Option<Target>; 2] {
    let rates = |case| results.rates(case, SubjectName::Xdp);
    let rate = rates(Case::Crowd).zip(rates(Case::Chatty)).map(|(crowd, chatty)| {
        Target::at_least("crowd: xdp against its chatty rate", Estimate::ratio(&crowd, &chatty), CROWD_RATIO)
    });
    let resident = results.find(Case::Crowd, SubjectName::Xdp).and_then(|crowd| {
        let bytes = crowd.repeats.iter().map(|trial| Some(trial.server_resident_bytes_per_session? as f64));
        let bytes = Estimate::median(bytes.collect::<Option<Vec<_>>>()?);
        Some(Target::at_most("crowd: resident bytes a session", bytes, RESIDENT_BYTES))
    });
    [rate, resident]
}

fn instructions(results: &Results) -> [Option<Target>; 4] {
    let count = |case| results.instructions.iter().find(|row| row.case == case).map(|row| &row.count);
    let worker = |case| count(case).map(InstructionCount::worker);
    let (chatty, stored) = (worker(CountedCase::Chatty), worker(CountedCase::Stored));
    let added = worker(CountedCase::Tls).zip(chatty).map(|(tls, plain)| Estimate::difference(tls, plain));
    let journal = count(CountedCase::Stored).map(InstructionCount::journal);
    [
        ("chatty: instructions a message on the worker", chatty.map(Estimate::count), CHATTY_WORKER),
        ("chatty: instructions a message added by TLS", added, ADDED_BY_TLS),
        ("stored: instructions a message on the worker", stored.map(Estimate::count), STORED_WORKER),
        ("stored: instructions a message in the journal", journal.map(Estimate::count), STORED_JOURNAL),
    ]
    .map(|(what, count, most)| Some(Target::at_most(what, count?, most)))
}

fn distance(all: &[WanSeries]) -> impl Iterator<Item = Target> {
    wan::pairs(all).filter(|[xdp, _]| xdp.row.case.batap).map(|pair| {
        Target::at_least(&format!("{}: xdp against kernel", pair[0].row.name), wan::ratio(pair), WAN_RATIO)
    })
}

fn fairness(series: &WanSeries) -> Option<Target> {
    let shares: Option<Vec<_>> = series.trials.iter().map(WanTrial::share).collect();
    let share = Estimate::median(shares.filter(|_| series.subject == SubjectName::Xdp)?);
    let what = format!("{}: share of xdp beside a Linux flow", series.row.name);
    Some(Target::new(&what, share, FAIR_SHARE..=1.0 - FAIR_SHARE, percent))
}
