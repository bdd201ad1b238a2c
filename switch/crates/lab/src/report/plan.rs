//! The report of a plan, which is also what `matip plan` prints.

use matip_common::units::{
    bits_per_second, bytes, bytes_per_second, count, number, per_second, percent, time,
};

use super::axis::Scale;
use super::bars::{self, Bar, BarGroup};
use super::document::{Document, ReportBlock, ReportTable, SideBySide};
use super::lines::{Band, ChartSeries, LineStyle, chart};
use super::{Labelled, canvas, distinct, series, solid_lines, warnings};
use crate::plan::costs::Costs;
use crate::plan::formulas::{self, PlanInput};
use crate::plan::result::{CapacityPlan, Drain, LinkSizing, ResourceLoad, Sizing};

/// How many of the most loaded resources are shown.
const LOADS_SHOWN: usize = 10;

pub fn document(plan: &CapacityPlan) -> Document {
    let (today, future) = (&plan.today, plan.future.as_ref());
    let years = || [today].into_iter().chain(future).map(|sizing| (when(sizing), sizing));
    let mut blocks = vec![
        ReportBlock::Lead(today.recommendation.clone()),
        ReportBlock::Warnings(today.obstacles.clone()),
        cards(today),
        ReportBlock::Text(bottleneck(&today.loads)),
        ReportBlock::Notes(plan.notes.clone()),
        ReportBlock::heading("What it takes"),
        needs(years()),
    ];
    if let Some(future) = future {
        blocks.push(ReportBlock::Text(format!("{}. {}", when(future), future.recommendation)));
        blocks.push(ReportBlock::Warnings(future.obstacles.clone()));
    }
    let day = solid_lines([(String::new(), plan.charts.day.clone())]);
    let (x, y) = ((Scale::Clock, "Time of day"), (Scale::Count, "Messages in, a second"));
    blocks.push(chart("A day's traffic", x, y, &day, &[]));
    blocks.extend(outage(plan));
    blocks.extend(waiting(plan));
    let groups: Vec<_> = years().map(|(title, of)| load_bars(title, of, plan)).collect();
    blocks.extend([
        ReportBlock::heading("Headroom"),
        ReportBlock::Text(
            "At the peak, with the sessions that the links have and today's workers.".to_owned(),
        ),
        ReportBlock::Chart(bars::draw("Share of each capacity in use", &groups)),
        loads(today, future),
    ]);
    if today.links.len() > 1 {
        blocks.extend([ReportBlock::heading("Links"), links(today, future)]);
    }
    blocks.extend([
        ReportBlock::heading("Formulas"),
        ReportBlock::Formulas(plan.formulas.clone()),
        ReportBlock::heading("Inputs"),
        inputs(&plan.inputs),
    ]);
    let title =
        plan.profile.as_ref().map_or("Capacity plan".to_owned(), |name| format!("Capacity plan: {name}"));
    Document { title, subtitle: assumptions(plan), blocks }
}

pub fn comparison(all: &[Labelled<'_, CapacityPlan>]) -> Document {
    let mut blocks: Vec<_> = all
        .iter()
        .map(|(name, of)| ReportBlock::Lead(format!("{name}. {}", of.today.recommendation)))
        .collect();
    let todays = || all.iter().map(|(name, of)| (name.clone(), &of.today));
    blocks.extend([
        warnings(all, |of| &of.today.obstacles),
        ReportBlock::heading("What it takes today"),
        needs(todays()),
    ]);
    if all.iter().all(|(_, of)| of.future.is_some()) {
        let futures = all.iter().filter_map(|(name, of)| {
            of.future.as_ref().map(|of| (format!("{name}, {}", when(of).to_lowercase()), of))
        });
        blocks.extend([ReportBlock::heading("After growth"), needs(futures)]);
    }
    let backlog = |of: &CapacityPlan| {
        let own = of.charts.backlogs.iter().find(|(drain, _)| drain.sessions == of.today.link.sessions);
        own.map(|(_, points)| points.clone()).unwrap_or_default()
    };
    let backlogs = series(all, "", LineStyle::Solid, backlog);
    let groups: Vec<_> = all.iter().map(|(name, of)| load_bars(name.clone(), &of.today, of)).collect();
    blocks.extend([
        ReportBlock::heading("Backlog and headroom"),
        backlog_chart("Backlog, with the sessions that the link has", &backlogs, &[]),
        ReportBlock::Chart(bars::draw("Share of each capacity in use at the peak", &groups)),
        ReportBlock::heading("Inputs that differ"),
        differences(all),
    ]);
    let subtitle = distinct(all.iter().map(|(_, of)| assumptions(of))).join(" ");
    Document { title: "Two capacity plans".to_owned(), subtitle, blocks }
}

/// The report of a calibration.
pub fn costs(costs: &Costs) -> Document {
    let usage = "To plan with them, save what `--json` prints, and give the file to `matip plan --bench`.";
    let blocks = vec![
        ReportBlock::Lead(format!("The costs of {}.", costs.origin.as_deref().unwrap_or("no host"))),
        ReportBlock::Warnings(costs.caveats.clone()),
        inputs(&formulas::costs(costs)),
        ReportBlock::Text(usage.to_owned()),
    ];
    Document { title: "Calibration".to_owned(), subtitle: String::new(), blocks }
}

fn inputs(all: &[PlanInput]) -> ReportBlock {
    let row = |input: &PlanInput| {
        [input.name.clone(), input.value.clone(), format!("{:?}", input.source).to_lowercase()]
    };
    ReportBlock::Table(ReportTable::new(["Input", "Value", "Source"], 3, all.iter().map(row)))
}

fn assumptions(plan: &CapacityPlan) -> String {
    let costs =
        plan.measured_on.as_ref().map_or("assumed, not measured".to_owned(), |host| format!("from {host}"));
    let traffic = if plan.illustrative { " The traffic is illustrative." } else { "" };
    format!("The host's costs are {costs}.{traffic}")
}

fn when(sizing: &Sizing) -> String {
    if sizing.years == 0.0 { "Today".to_owned() } else { format!("In {}", count(sizing.years, "year")) }
}

fn bottleneck(loads: &[ResourceLoad]) -> String {
    let Some(first) = loads.first().filter(|first| first.load > 0.0) else {
        return "Nothing is loaded.".to_owned();
    };
    let years = first.full_in_years.filter(|years| *years > 0.0);
    let full = years.map(|years| format!(", and full in {}", count(years, "year")));
    let (resource, load) = (&first.resource, percent(first.load));
    format!("The first bottleneck: the {resource}, loaded to {load} at the peak{}.", full.unwrap_or_default())
}

fn drain_seconds(drain: &Drain) -> f64 {
    drain.drain_seconds.unwrap_or(f64::INFINITY)
}

fn cards(Sizing { link, host, .. }: &Sizing) -> ReportBlock {
    let bandwidth = bits_per_second(host.sent_bits_per_second.max(host.received_bits_per_second));
    let name = canvas::shorten(&link.link, 40);
    ReportBlock::Cards(vec![
        (number(link.sessions_recommended as f64), format!("sessions for {name}")),
        (number(host.cores as f64), "cores".into()),
        (bytes(host.memory_bytes), "of memory".into()),
        (bytes(host.disk_bytes), "of disk".into()),
        (bandwidth, "at the peak".into()),
    ])
}

fn needs<'a>(columns: impl Iterator<Item = Labelled<'a, Sizing>>) -> ReportBlock {
    let columns: Vec<_> = columns.collect();
    let links = distinct(columns.iter().map(|(_, of)| of.link.link.clone())).join(" or ");
    SideBySide::new(columns)
        .with_ratio()
        .row("Messages in, at the peak", per_second, |of| of.host.peak_per_second)
        .row(&format!("Sessions for {links}"), number, |of| of.link.sessions_recommended as f64)
        .row("  minimum", number, |of| of.link.sessions_minimum as f64)
        .row("  backlog, in messages", number, |of| of.link.outage.and(Some(of.link.backlog_messages as f64)))
        .row("  backlog, in bytes", bytes, |of| of.link.outage.and(Some(of.link.backlog_bytes)))
        .row("  drained in", time, |of| of.link.outage.and(Some(drain_seconds(&of.link.with_recommended))))
        .row("Cores", number, |of| of.host.cores as f64)
        .row("  workers among them", number, |of| of.host.workers as f64)
        .row("Memory", bytes, |of| of.host.memory_bytes)
        .row("Bandwidth in", bits_per_second, |of| of.host.received_bits_per_second)
        .row("Bandwidth out", bits_per_second, |of| of.host.sent_bits_per_second)
        .row("Disk size", bytes, |of| of.host.disk_bytes)
        .row("  journal, for the retention", bytes, |of| of.host.journal_bytes)
        .row("Disk writes", bytes_per_second, |of| of.host.disk_bytes_per_second)
        .row("  commits", per_second, |of| of.host.commits_per_second)
        .block()
}

fn backlog_chart(title: &str, lines: &[ChartSeries], bands: &[Band<'_>]) -> ReportBlock {
    chart(title, (Scale::Time, "From the start of the outage"), (Scale::Count, "Messages"), lines, bands)
}

fn outage(plan: &CapacityPlan) -> Vec<ReportBlock> {
    let link = &plan.today.link;
    let Some(outage) = link.outage else { return Vec::new() };
    let sessions = |drain: &Drain| {
        let role = match drain.sessions {
            sessions if sessions == link.sessions_recommended => "recommended",
            sessions if sessions == link.sessions_minimum => "minimum",
            _ => "as it is",
        };
        format!("{} ({role})", count(drain.sessions as f64, "session"))
    };
    let row = |(drain, _): &(Drain, _)| {
        [
            sessions(drain),
            per_second(drain.capacity_per_second),
            if drain.bound_by_host { "the host" } else { "the windows" }.to_owned(),
            drain.peak_backlog_messages.map_or("without bound".to_owned(), |peak| number(peak as f64)),
            time(drain_seconds(drain)),
        ]
    };
    let backlogs = || plan.charts.backlogs.iter();
    let lines = solid_lines(backlogs().map(|(drain, points)| (sessions(drain), points.clone())));
    let label = if outage.slowed_to_per_second.is_some() { "slowdown" } else { "outage" };
    let band = Band { label, from: 0.0, to: outage.seconds };
    let head = ["With", "Capacity", "Set by", "Peak backlog", "Drained in"];
    vec![
        ReportBlock::Heading(format!("After {}", outage.describe())),
        backlog_chart(&format!("Backlog of {}", link.link), &lines, &[band]),
        ReportBlock::Table(ReportTable::new(head, 1, backlogs().map(row))),
    ]
}

fn waiting(plan: &CapacityPlan) -> Vec<ReportBlock> {
    let link = &plan.today.link;
    let rows = link.priorities.iter().map(|of| {
        let clear = link.outage.map_or("-".to_owned(), |_| time(of.clear_seconds.unwrap_or(f64::INFINITY)));
        [of.priority.clone(), percent(of.share), of.wait_seconds.map_or("grows".to_owned(), time), clear]
    });
    let head = ["Priority", "Share", "Mean wait at the peak", "Clear after the outage"];
    let sessions = count(link.sessions as f64, "session");
    let load = link.to_peer_per_second / link.with_sessions.capacity_per_second;
    let peak = (load <= 1.0).then_some(Band { label: "today's peak", from: load, to: load });
    let (x, y) = ((Scale::Share, "Load on the link"), (Scale::Latency, "Mean wait"));
    vec![
        ReportBlock::heading("Waiting time"),
        ReportBlock::Text(format!("From arrival to departure for {}, with {sessions}.", link.link)),
        ReportBlock::Table(ReportTable::new(head, 1, rows)),
        chart("Waiting time against load", x, y, &solid_lines(plan.charts.waits.clone()), peak.as_slice()),
    ]
}

fn load_bars(title: String, sizing: &Sizing, plan: &CapacityPlan) -> BarGroup {
    let bar = |load: &ResourceLoad| Bar {
        label: load.resource.clone(),
        value: load.load.min(1.5),
        spread: None,
        caption: percent(load.load),
        colour: match load.load {
            1.0.. => canvas::RED,
            load => canvas::colour(usize::from(load > 1.0 - plan.headroom)),
        },
    };
    BarGroup { title, bars: sizing.loads.iter().take(LOADS_SHOWN / 2).map(bar).collect(), limit: Some(1.0) }
}

fn loads(today: &Sizing, future: Option<&Sizing>) -> ReportBlock {
    let is_of_host = |load: &ResourceLoad| !load.resource.starts_with("windows");
    let shown = today.loads.iter().enumerate().filter(|(rank, load)| *rank < LOADS_SHOWN || is_of_host(load));
    let mut table = ReportTable::new(["Resource", "Peak", "Capacity", "Load", "Room to grow"], 1, []);
    if let Some(future) = future {
        table.head.extend([format!("Load {}", when(future).to_lowercase()), "Full in".to_owned()]);
    }
    for (_, load) in shown {
        let room = if load.load > 0.0 { format!("× {}", number(1.0 / load.load)) } else { "-".to_owned() };
        let [demand, capacity] = [load.demand_per_second, load.capacity_per_second].map(per_second);
        let mut row = vec![load.resource.clone(), demand, capacity, percent(load.load), room];
        if let Some(future) = future {
            let later = future.loads.iter().find(|other| other.resource == load.resource);
            row.push(later.map_or("-".to_owned(), |later| percent(later.load)));
            row.push(match load.full_in_years {
                Some(0.0) => "now".to_owned(),
                Some(years @ ..30.0) => count((years * 10.0).round() / 10.0, "year"),
                _ => "over 30 years".to_owned(),
            });
        }
        table.rows.push(row);
    }
    ReportBlock::Table(table)
}

fn links(today: &Sizing, future: Option<&Sizing>) -> ReportBlock {
    let row = |(index, link): (usize, &LinkSizing)| {
        let later = future.and_then(|future| future.links.get(index));
        let later = later.map(|later| format!(" → {}", number(later.sessions_recommended as f64)));
        [
            if link.count > 1 { format!("{} × {}", link.link, link.count) } else { link.link.clone() },
            bits_per_second(link.to_peer_bits_per_second.max(link.from_peer_bits_per_second)),
            number(link.sessions as f64),
            number(link.sessions_minimum as f64),
            number(link.sessions_recommended as f64) + &later.unwrap_or_default(),
            link.outage.map_or("-".to_owned(), |_| number(link.backlog_messages as f64)),
            link.outage.map_or("-".to_owned(), |_| time(drain_seconds(&link.with_sessions))),
        ]
    };
    let recommended = future
        .map_or("Recommended".to_owned(), |future| format!("Recommended → {}", when(future).to_lowercase()));
    let head = ["Each link", "Bandwidth", "Sessions", "Minimum", &recommended, "Backlog", "Drain as it is"];
    ReportBlock::Table(ReportTable::new(head, 1, today.links.iter().enumerate().map(row)))
}

fn differences(all: &[Labelled<'_, CapacityPlan>]) -> ReportBlock {
    let names = distinct(all.iter().flat_map(|(_, of)| &of.inputs).map(|input| input.name.clone()));
    let row = |name: String| {
        let value = |of: &CapacityPlan| {
            let input = of.inputs.iter().find(|input| input.name == name);
            input.map_or("-".to_owned(), |input| input.value.clone())
        };
        let values: Vec<_> = all.iter().map(|(_, of)| value(of)).collect();
        values.iter().any(|value| *value != values[0]).then(|| [vec![name], values].concat())
    };
    let head = [String::new()].into_iter().chain(all.iter().map(|(name, _)| name.clone())).collect();
    ReportBlock::Table(ReportTable { head, labels: 1, rows: names.into_iter().filter_map(row).collect() })
}
