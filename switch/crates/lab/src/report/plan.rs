//! The report of a plan, which is also what `matip plan` prints.

use matip_common::units::{
    bits_per_second, bytes, bytes_per_second, count, number, per_second, percent, time,
};

use super::axis::Scale;
use super::bars::{Bar, Group};
use super::document::{Block, Card, Document, SideBySide, Table};
use super::lines::{Band, Chart, Series, Style};
use super::{Labelled, bars, distinct, series, svg, warnings};
use crate::plan::answer::{Answer, Drain, LinkSizing, Load, Sizing};
use crate::plan::costs::Costs;
use crate::plan::working;
use crate::plan::working::Input;

/// How many of the most loaded resources are shown.
const LOADS_SHOWN: usize = 10;

pub fn document(answer: &Answer) -> Document {
    let (today, future) = (&answer.today, answer.future.as_ref());
    let years = || [today].into_iter().chain(future).map(|sizing| (when(sizing), sizing));
    let mut blocks = vec![
        Block::Lead(today.recommendation.clone()),
        Block::Warnings(today.obstacles.clone()),
        cards(today),
        Block::Text(bottleneck(&today.loads)),
        Block::Notes(answer.notes.clone()),
        Block::heading("What it takes"),
        needs(years()),
    ];
    if let Some(future) = future {
        blocks.push(Block::Text(format!("{}. {}", when(future), future.recommendation)));
        blocks.push(Block::Warnings(future.obstacles.clone()));
    }
    let day = vec![Series::new("", 0, Style::Solid, answer.charts.day.clone())];
    blocks.push(
        Chart::new(
            "A day's traffic",
            (Scale::Clock, "Time of day"),
            (Scale::Count, "Messages in, a second"),
            day,
        )
        .block(),
    );
    blocks.extend(outage(answer));
    blocks.extend(waiting(answer));
    blocks.extend([
        Block::heading("Headroom"),
        Block::Text("At the peak, with the sessions that the links have and today's workers.".to_owned()),
        Block::Chart(bars::draw(
            "Share of each capacity in use",
            &years().map(|(title, of)| load_bars(title, of, answer)).collect::<Vec<_>>(),
        )),
        loads(today, future),
    ]);
    if today.links.len() > 1 {
        blocks.extend([Block::heading("Links"), links(today, future)]);
    }
    blocks.extend([
        Block::heading("Formulas"),
        Block::Formulas(answer.formulas.clone()),
        Block::heading("Inputs"),
        inputs(&answer.inputs),
    ]);
    let title =
        answer.profile.as_ref().map_or("Capacity plan".to_owned(), |name| format!("Capacity plan: {name}"));
    Document { title, subtitle: footing(answer), blocks }
}

pub fn comparison(all: &[Labelled<'_, Answer>]) -> Document {
    let mut blocks: Vec<_> =
        all.iter().map(|(name, of)| Block::Lead(format!("{name}. {}", of.today.recommendation))).collect();
    let todays = || all.iter().map(|(name, of)| (name.clone(), &of.today));
    blocks.extend([
        warnings(all, |of| &of.today.obstacles),
        Block::heading("What it takes today"),
        needs(todays()),
    ]);
    if all.iter().all(|(_, of)| of.future.is_some()) {
        let futures = all.iter().filter_map(|(name, of)| {
            of.future.as_ref().map(|of| (format!("{name}, {}", when(of).to_lowercase()), of))
        });
        blocks.extend([Block::heading("After growth"), needs(futures)]);
    }
    let backlog = |of: &Answer| {
        let own = of.charts.backlogs.iter().find(|(drain, _)| drain.sessions == of.today.link.sessions);
        own.map(|(_, points)| points.clone()).unwrap_or_default()
    };
    let groups: Vec<_> = all.iter().map(|(name, of)| load_bars(name.clone(), &of.today, of)).collect();
    blocks.extend([
        Block::heading("Backlog and headroom"),
        backlog_chart("Backlog, with the sessions that the link has", series(all, "", Style::Solid, backlog))
            .block(),
        Block::Chart(bars::draw("Share of each capacity in use at the peak", &groups)),
        Block::heading("Inputs that differ"),
        differences(all),
    ]);
    let subtitle = distinct(all.iter().map(|(_, of)| footing(of))).join(" ");
    Document { title: "Two capacity plans".to_owned(), subtitle, blocks }
}

/// The report of a calibration.
pub fn costs(costs: &Costs) -> Document {
    let blocks = vec![
        Block::Lead(format!("The costs of {}.", costs.origin.as_deref().unwrap_or("no host"))),
        Block::Warnings(costs.doubts.clone()),
        inputs(&working::costs(costs)),
        Block::Text(
            "To plan with them, save what `--json` prints, and give the file to `matip plan --bench`."
                .to_owned(),
        ),
    ];
    Document { title: "Calibration".to_owned(), subtitle: String::new(), blocks }
}

fn inputs(all: &[Input]) -> Block {
    let row = |input: &Input| {
        [input.name.clone(), input.value.clone(), format!("{:?}", input.source).to_lowercase()]
    };
    Block::Table(Table::new(["Input", "Value", "Source"], 3, all.iter().map(row)))
}

fn footing(answer: &Answer) -> String {
    let costs =
        answer.measured_on.as_ref().map_or("assumed, not measured".to_owned(), |host| format!("from {host}"));
    format!(
        "The host's costs are {costs}.{}",
        if answer.illustrative { " The traffic is illustrative." } else { "" }
    )
}

fn when(sizing: &Sizing) -> String {
    if sizing.years == 0.0 { "Today".to_owned() } else { format!("In {}", count(sizing.years, "year")) }
}

fn bottleneck(loads: &[Load]) -> String {
    let Some(first) = loads.first().filter(|first| first.load > 0.0) else {
        return "Nothing is loaded.".to_owned();
    };
    let full = first
        .full_in_years
        .filter(|years| *years > 0.0)
        .map(|years| format!(", and full in {}", count(years, "year")));
    let (resource, load) = (&first.resource, percent(first.load));
    format!("The first bottleneck: the {resource}, loaded to {load} at the peak{}.", full.unwrap_or_default())
}

fn drain_seconds(drain: &Drain) -> f64 {
    drain.drain_seconds.unwrap_or(f64::INFINITY)
}

fn cards(Sizing { link, host, .. }: &Sizing) -> Block {
    let bandwidth = bits_per_second(host.sent_bits_per_second.max(host.received_bits_per_second));
    Block::Cards(vec![
        Card::new(
            number(link.sessions_recommended as f64),
            format!("sessions for {}", svg::shorten(&link.link, 40)),
        ),
        Card::new(number(host.cores as f64), "cores"),
        Card::new(bytes(host.memory_bytes), "of memory"),
        Card::new(bytes(host.disk_bytes), "of disk"),
        Card::new(bandwidth, "at the peak"),
    ])
}

fn needs<'a>(columns: impl Iterator<Item = Labelled<'a, Sizing>>) -> Block {
    let columns: Vec<_> = columns.collect();
    let links = distinct(columns.iter().map(|(_, of)| of.link.link.clone())).join(" or ");
    SideBySide::new(columns)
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

fn backlog_chart(title: &str, lines: Vec<Series>) -> Chart<'static> {
    Chart::new(title, (Scale::Time, "From the start of the outage"), (Scale::Count, "Messages"), lines)
}

fn outage(answer: &Answer) -> Vec<Block> {
    let link = &answer.today.link;
    let Some(outage) = link.outage else { return Vec::new() };
    let sessions = |drain: &Drain| {
        let roles = [
            (link.sessions_recommended, "recommended"),
            (link.sessions_minimum, "minimum"),
            (link.sessions, "as it is"),
        ];
        let role =
            roles.into_iter().find(|(sessions, _)| *sessions == drain.sessions).map_or("", |(_, role)| role);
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
    let backlogs = || answer.charts.backlogs.iter();
    let line = |(place, (drain, points)): (usize, &(Drain, Vec<_>))| {
        Series::new(sessions(drain), place, Style::Solid, points.clone())
    };
    let label = if outage.slowed_to_per_second.is_some() { "slowdown" } else { "outage" }.to_owned();
    vec![
        Block::Heading(format!("After {}", outage.describe())),
        backlog_chart(&format!("Backlog of {}", link.link), backlogs().enumerate().map(line).collect())
            .shading([Band { label, from: 0.0, to: outage.seconds }])
            .block(),
        Block::Table(Table::new(
            ["With", "Capacity", "Set by", "Peak backlog", "Drained in"],
            1,
            backlogs().map(row),
        )),
    ]
}

fn waiting(answer: &Answer) -> Vec<Block> {
    let link = &answer.today.link;
    let rows = link.priorities.iter().map(|of| {
        let clear = link.outage.map_or("-".to_owned(), |_| time(of.clear_seconds.unwrap_or(f64::INFINITY)));
        [of.priority.clone(), percent(of.share), of.wait_seconds.map_or("grows".to_owned(), time), clear]
    });
    let line = |(place, (priority, points)): (usize, &(String, Vec<_>))| {
        Series::new(priority, place, Style::Solid, points.clone())
    };
    let lines = answer.charts.waits.iter().enumerate().map(line).collect();
    let load = link.to_peer_per_second / link.with_sessions.capacity_per_second;
    vec![
        Block::heading("Waiting time"),
        Block::Text(format!(
            "From arrival to departure for {}, with {}.",
            link.link,
            count(link.sessions as f64, "session")
        )),
        Block::Table(Table::new(
            ["Priority", "Share", "Mean wait at the peak", "Clear after the outage"],
            1,
            rows,
        )),
        Chart::new(
            "Waiting time against load",
            (Scale::Share, "Load on the link"),
            (Scale::Latency, "Mean wait"),
            lines,
        )
        .shading((load <= 1.0).then(|| Band { label: "today's peak".to_owned(), from: load, to: load }))
        .block(),
    ]
}

fn load_bars(title: String, sizing: &Sizing, answer: &Answer) -> Group {
    let bar = |load: &Load| Bar {
        label: load.resource.clone(),
        value: load.load.min(1.5),
        spread: None,
        caption: percent(load.load),
        colour: match load.load {
            1.0.. => svg::WARNING,
            load => svg::colour(usize::from(load > 1.0 - answer.headroom)),
        },
    };
    Group { title, bars: sizing.loads.iter().take(LOADS_SHOWN / 2).map(bar).collect(), limit: Some(1.0) }
}

fn loads(today: &Sizing, future: Option<&Sizing>) -> Block {
    let is_of_host = |load: &Load| !load.resource.starts_with("windows");
    let shown = today.loads.iter().enumerate().filter(|(rank, load)| *rank < LOADS_SHOWN || is_of_host(load));
    let mut table = Table::new(["Resource", "Peak", "Capacity", "Load", "Room to grow"], 1, []);
    table.head.extend(
        future
            .iter()
            .flat_map(|future| [format!("Load {}", when(future).to_lowercase()), "Full in".to_owned()]),
    );
    for (_, load) in shown {
        let room = if load.load > 0.0 { format!("× {}", number(1.0 / load.load)) } else { "-".to_owned() };
        let mut row = vec![
            load.resource.clone(),
            per_second(load.demand_per_second),
            per_second(load.capacity_per_second),
            percent(load.load),
            room,
        ];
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
    Block::Table(table)
}

fn links(today: &Sizing, future: Option<&Sizing>) -> Block {
    let row = |(place, link): (usize, &LinkSizing)| {
        let later = future.and_then(|future| future.links.get(place));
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
    Block::Table(Table::new(head, 1, today.links.iter().enumerate().map(row)))
}

fn differences(all: &[Labelled<'_, Answer>]) -> Block {
    let names = distinct(all.iter().flat_map(|(_, of)| &of.inputs).map(|input| input.name.clone()));
    let row = |name: String| {
        let value = |of: &Answer| {
            of.inputs
                .iter()
                .find(|input| input.name == name)
                .map_or("-".to_owned(), |input| input.value.clone())
        };
        let values: Vec<_> = all.iter().map(|(_, of)| value(of)).collect();
        values.iter().any(|value| *value != values[0]).then(|| [vec![name], values].concat())
    };
    let head = [String::new()].into_iter().chain(all.iter().map(|(name, _)| name.clone())).collect();
    Block::Table(Table { head, labels: 1, rows: names.into_iter().filter_map(row).collect() })
}
