//! Rewrites the generated sections of docs/performance.md, and the charts beside it.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use matip_common::units::thousands;
use matip_lab::bench::figures::Percentiles;
use matip_lab::bench::{RunConfig, allowed_cores};
use matip_lab::report::bars::{self, Bar, BarGroup};
use matip_lab::report::markdown;

use crate::cases::{Case, SubjectName};
use crate::results::{Results, Row};
use crate::{grid, instructions, nats, tables, targets, wan};

const RATES: [Case; 7] =
    [Case::Hub, Case::Chatty, Case::Windowed, Case::Bulk, Case::Stored, Case::Replicated, Case::Crowd];
const LOSSES: [Case; 2] = [Case::Offloads, Case::Sockets];

pub fn rewrite(page: &Path, results: &Results, config: &RunConfig) -> Result<()> {
    let charts = [
        ("rates", "Deliveries a second on one core (longer is better)", rate_groups(results, &RATES)),
        ("latency", "Latency at half of kernel's top rate (shorter is better)", latency_groups(results)),
        ("losses", "Messages a second from kernel sockets (longer is better)", rate_groups(results, &LOSSES)),
    ];
    let [rates, latency, losses] =
        charts.each_ref().map(|(name, title, _)| format!("![{title}](performance-{name}.svg)\n\n"));
    let warnings = Some(tables::warnings(results)).filter(|list| !list.is_empty());
    let sections = [
        ("machine", machine(results, config)?),
        ("targets", targets::table(results)),
        ("rates", rates + &tables::rates(results, &RATES)),
        ("grid", grid::table(&results.grid)),
        ("latency", latency + &tables::latency(results)),
        ("losses", losses + &tables::rates(results, &LOSSES)),
        ("wan", wan::tables::rates(&results.wan)),
        ("fairness", wan::tables::fairness(&results.wan)),
        ("micro", tables::micro(results)),
        ("instructions", instructions::table(&results.instructions)),
        ("warnings", warnings.unwrap_or_else(|| "None.".to_owned())),
    ];
    let mut text = fs::read_to_string(page).with_context(|| format!("cannot read {}", page.display()))?;
    for (name, body) in sections {
        text = markdown::fill(&text, name, &body)?;
    }
    for (name, title, groups) in &charts {
        write(&page.with_file_name(format!("performance-{name}.svg")), &bars::draw(title, groups))?;
    }
    write(page, &text)
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

fn machine(results: &Results, config: &RunConfig) -> Result<String> {
    let summary = results.find(Case::Chatty, SubjectName::Xdp).context("the page needs a whole run")?;
    let end = summary.median.server.as_ref().context("the switch did not describe itself")?;
    let [driver, mode] = [&end.driver, &end.xdp_mode].map(|text| text.as_deref().unwrap_or("unknown"));
    Ok(format!(
        "Measured on {} CPUs ({}), Linux {}, {driver} (XDP: {mode}), against {}.\n\
         Each figure is the median of {} repeats of {:?}, each after {:?} of warm-up.",
        allowed_cores()?.len(),
        end.host.cpu,
        end.host.kernel,
        nats::version()?,
        summary.repeats.len(),
        config.duration,
        config.warm_up,
    ))
}

/// Gives each family of subjects one colour.
fn colour(name: SubjectName) -> bars::Colour {
    match name {
        SubjectName::Xdp | SubjectName::XdpBatap | SubjectName::XdpSync | SubjectName::XdpCluster => {
            bars::SKY
        }
        SubjectName::Kernel | SubjectName::KernelSync => bars::GREEN,
        SubjectName::Nats | SubjectName::Jetstream | SubjectName::JetstreamCluster => bars::ORANGE,
        SubjectName::Reflector => bars::GREY,
    }
}

fn rate_groups(results: &Results, cases: &[Case]) -> Vec<BarGroup> {
    let bar = |Row { name, summary, .. }: &Row| Bar {
        label: name.to_string(),
        value: summary.median.messages_per_second,
        spread: Some((summary.slowest_per_second, summary.fastest_per_second)),
        caption: thousands(summary.median.messages_per_second),
        colour: colour(*name),
    };
    let group = |&case: &Case| {
        // The crowd case has only one subject, which is compared with its own chatty rate.
        let chatty =
            results.of(Case::Chatty).filter(|row| case == Case::Crowd && row.name == SubjectName::Xdp);
        let baseline = chatty.map(|row| Bar { label: "xdp, chatty".to_owned(), ..bar(row) });
        let bars = results.of(case).map(bar).chain(baseline).collect();
        BarGroup { title: format!("{case}: {}", case.description()), bars, limit: None }
    };
    cases.iter().map(group).collect()
}

fn latency_groups(results: &Results) -> Vec<BarGroup> {
    let group = |title: &str, percentile: fn(Percentiles) -> f64| {
        let bar = |Row { name, summary, .. }: &Row| {
            let value = percentile(summary.median.latency_microseconds);
            let repeats = summary.repeats.iter().map(|trial| percentile(trial.latency_microseconds));
            let spread = repeats.fold((value, value), |(low, high), each| (low.min(each), high.max(each)));
            let caption = format!("{value:.1} µs");
            Bar { label: name.to_string(), value, spread: Some(spread), caption, colour: colour(*name) }
        };
        BarGroup { title: title.to_owned(), bars: results.of(Case::Latency).map(bar).collect(), limit: None }
    };
    vec![group("p50", |all| all.p50), group("p99", |all| all.p99), group("p99.9", |all| all.p99_9)]
}
