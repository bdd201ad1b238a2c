//! `matip plan`: turns a profile or a few figures into a request for the planner, and prints the plan.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;
use matip_common::limits::{
    MAX_BENCH_WINDOW, MAX_PLANNED_OUTAGE, MAX_PLANNED_RATE, MAX_SESSIONS_PER_LINK, WORKERS,
};
use matip_common::units;
use matip_common::units::{bits_per_second, bytes, number, per_second, percent, time};
use matip_config::{Period, defaults};
use matip_lab::plan::costs::Costs;
use matip_lab::plan::traffic::{Link, Traffic};
use matip_lab::plan::working::Input;
use matip_lab::plan::{Question, Source};
use matip_lab::profile::Profile;
use matip_lab::report::{Files, Results};
use matip_lab::{plan, report};
use matip_wire::{batap, envelope, matip};

#[derive(clap::Args)]
pub struct Args {
    /// A traffic profile: its file, or one of regional, hub and disruption
    #[arg(required_unless_present = "rate", conflicts_with = "Quick")]
    profile: Option<String>,
    /// This host's costs, as `matip bench --calibrate --json` prints them [default: assumed ones]
    #[arg(long, value_name = "FILE")]
    bench: Option<PathBuf>,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    /// Also write an HTML report, with a .csv and a .json beside it
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten, next_help_heading = "One link, without a profile")]
    quick: Quick,
    #[command(flatten, next_help_heading = "What to plan for")]
    aims: Aims,
}

#[derive(clap::Args)]
struct Quick {
    /// Messages a second to the link, all day
    #[arg(long, value_name = "N", value_parser = figure("", 0.0..=MAX_PLANNED_RATE as f64), allow_negative_numbers = true)]
    rate: Option<f64>,
    /// The size of a message, envelope included [default: 500]
    #[arg(long, value_name = "BYTES", value_parser = figure("", 1.0..=(matip::MAX_PAYLOAD - batap::TRAILER_LEN) as f64))]
    size: Option<f64>,
    /// The link's round trip [default: 20ms]
    #[arg(long, value_name = "TIME", value_parser = seconds(true))]
    rtt: Option<f64>,
    /// Unacknowledged messages on a session [default: 7]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_BENCH_WINDOW)))]
    window: Option<u32>,
    /// The sessions that the link has [default: as recommended]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_SESSIONS_PER_LINK)))]
    sessions: Option<u32>,
    /// The links that a message goes to, this one included [default: 1]
    #[arg(long, value_name = "N", value_parser = figure("", 1.0..=envelope::MAX_ADDRESSES as f64))]
    fan_out: Option<f64>,
}

#[derive(clap::Args)]
struct Aims {
    /// An outage of each link in turn, at the worst time of day [default: those of the profile]
    #[arg(long, value_name = "TIME", value_parser = seconds(true))]
    outage: Option<f64>,
    /// The only link of the profile to fail, and the one that the answer is about
    #[arg(long, value_name = "NAME", conflicts_with = "Quick")]
    link: Option<String>,
    /// The time in which the backlog is to be gone [default: as long as the outage]
    #[arg(long, value_name = "TIME", value_parser = seconds(false))]
    drain_within: Option<f64>,
    /// How long a peer takes to acknowledge [default: 0s, or as in the profile]
    #[arg(long, value_name = "TIME", value_parser = seconds(true))]
    ack_delay: Option<f64>,
    /// The origin addresses of a link's messages; each keeps to one session [default: many]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    origins: Option<u32>,
    /// How long the journal keeps messages [default: 7d]
    #[arg(long, value_name = "TIME", value_parser = |text: &str| text.parse().map(|Period(period)| period.as_secs_f64()))]
    retain_for: Option<f64>,
    /// The share of each capacity to keep free at the peak [default: 30%]
    #[arg(long, value_name = "PERCENT", value_parser = figure("%", 0.0..=95.0))]
    headroom: Option<f64>,
    /// The traffic's growth in a year [default: 0%, or as in the profile]
    #[arg(long, value_name = "PERCENT", value_parser = figure("%", -99.0..=1000.0), allow_hyphen_values = true)]
    growth: Option<f64>,
    /// How far to look ahead [default: 5]
    #[arg(long, value_name = "N", value_parser = figure("", 0.0..=100.0))]
    years: Option<f64>,
    /// The workers that the host has [default: as recommended]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=WORKERS as u64))]
    workers: Option<u64>,
    /// The speed of the host's network port, in Mbit/s [default: 10000]
    #[arg(long, value_name = "MBITS", value_parser = figure("", 0.001..=1e7))]
    port_speed: Option<f64>,
}

/// Parses a number within `range` that is followed by `sign`.
fn figure(sign: &'static str, range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let figure = text.strip_suffix(sign).and_then(|number| number.trim().parse().ok());
        // Adding zero turns -0 into 0.
        figure.filter(|figure| range.contains(figure)).map(|figure: f64| figure + 0.0).ok_or_else(|| {
            format!(
                "expected a number from {}{sign} to {}{sign}, with no separators",
                range.start(),
                range.end()
            )
        })
    }
}

fn seconds(may_be_zero: bool) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| match text.parse()? {
        Period(Duration::ZERO) if !may_be_zero => Err("it must be more than zero".to_owned()),
        Period(period) if period <= MAX_PLANNED_OUTAGE => Ok(period.as_secs_f64()),
        _ => Err(format!("it can be at most {}", time(MAX_PLANNED_OUTAGE.as_secs_f64()))),
    }
}

pub fn run(args: Args) -> Result<()> {
    let read = [args.profile.as_ref().map(Path::new), args.bench.as_deref()];
    let files = args
        .report
        .as_ref()
        .map(|path| Files::new(path, &Vec::from_iter(read.into_iter().flatten())))
        .transpose()?;
    let answer = plan::answer(&args.question()?);
    match args.json {
        true => super::print_json(&answer)?,
        false => super::print(super::document::render(&report::plan::document(&answer)))?,
    }
    files.map_or(Ok(()), |files| files.write_one(Results::Plan(Box::new(answer))))
}

/// Records each input with its source, for the report.
#[derive(Default)]
struct Inputs(Vec<Input>);

impl Inputs {
    fn take(
        &mut self,
        name: &str,
        given: Option<f64>,
        otherwise: (f64, Source),
        show: fn(f64) -> String,
    ) -> f64 {
        let (value, source) = given.map_or(otherwise, |value| (value, Source::Given));
        self.0.push(Input::new(name, show(value), source));
        value
    }

    fn note(&mut self, name: &str, given: Option<String>, assumed: &str) {
        let source = if given.is_some() { Source::Given } else { Source::Assumed };
        self.0.push(Input::new(name, given.unwrap_or_else(|| assumed.to_owned()), source));
    }
}

impl Args {
    fn question(&self) -> Result<Question> {
        let (aims, mut inputs) = (&self.aims, Inputs::default());
        let (traffic, growth) = match &self.profile {
            Some(name) => {
                let profile = Profile::load(name)?;
                (aims.traffic_of(&profile, &mut inputs)?, (profile.growth, Source::Profile))
            }
            None => (self.quick.traffic(aims.ack_delay, &mut inputs), (0.0, Source::Assumed)),
        };
        if let Some(outage) = aims.outage {
            inputs.note("Outage", Some(time(outage)), "");
        }
        inputs.note("Time to drain", aims.drain_within.map(time), "as long as the outage");
        inputs.note(
            "Origins of a link's messages",
            aims.origins.map(|origins| number(origins.into())),
            "many",
        );
        inputs.note("Workers", aims.workers.map(|workers| workers.to_string()), "as recommended");
        let share = |percent: Option<f64>| percent.map(|percent| percent / 100.0);
        let question = Question {
            traffic,
            costs: self.bench.as_deref().map_or_else(|| Ok(Costs::assumed()), measured)?,
            outage_seconds: aims.outage,
            link: aims.link.clone(),
            drain_within_seconds: aims.drain_within,
            origins: aims.origins,
            workers: aims.workers,
            retain_seconds: inputs.take(
                "Retention",
                aims.retain_for,
                (defaults::RETAIN_FOR.as_secs_f64(), Source::Switch),
                time,
            ),
            headroom: inputs.take("Headroom", share(aims.headroom), (0.3, Source::Assumed), percent),
            growth: inputs.take("Growth in a year", share(aims.growth), growth, percent),
            years: inputs.take("Looking ahead", aims.years, (5.0, Source::Assumed), |years| {
                units::count(years, "year")
            }),
            port_bits_per_second: inputs.take(
                "Network port",
                aims.port_speed.map(|speed| speed * 1e6),
                (1e10, Source::Assumed),
                bits_per_second,
            ),
            inputs: inputs.0,
        };
        let peak = question.traffic.incoming.peak() * (1.0 + question.growth).powf(question.years).max(1.0);
        ensure!(
            peak <= MAX_PLANNED_RATE as f64,
            "the traffic comes to {} messages a second, and a plan is for {} at most; look fewer --years ahead",
            number(peak),
            number(MAX_PLANNED_RATE as f64)
        );
        Ok(question)
    }
}

impl Quick {
    fn traffic(&self, ack_delay: Option<f64>, inputs: &mut Inputs) -> Traffic {
        let rate = inputs.take("Rate", self.rate, (0.0, Source::Assumed), per_second);
        let size = inputs.take("Size of a message", self.size, (500.0, Source::Assumed), bytes);
        let fan_out = inputs.take("Fan-out", self.fan_out, (1.0, Source::Assumed), number);
        let round_trip = inputs.take("Round trip", self.rtt, (0.02, Source::Assumed), time);
        let ack_delay_seconds =
            inputs.take("The peer's delay in acknowledging", ack_delay, (0.0, Source::Assumed), time);
        let window = inputs.take(
            "Window",
            self.window.map(f64::from),
            (defaults::WINDOW.into(), Source::Switch),
            number,
        );
        inputs.note("Sessions", self.sessions.map(|sessions| sessions.to_string()), "as recommended");
        let link = Link::receiving(window as u32, round_trip, size);
        Traffic::steady(rate, fan_out, Link { sessions: self.sessions, ack_delay_seconds, ..link })
    }
}

impl Aims {
    fn traffic_of(&self, profile: &Profile, inputs: &mut Inputs) -> Result<Traffic> {
        let mut traffic = Traffic::of(profile);
        let names: Vec<_> = profile.links.iter().map(|link| link.name.as_str()).collect();
        if let Some(name) = self.link.as_deref().filter(|name| !names.contains(name)) {
            bail!("the profile has no link {name:?}; it has {}", names.join(", "));
        }
        for (name, value) in [
            ("Peak, bursts included", per_second(traffic.incoming.peak())),
            ("Mean over the day", per_second(traffic.incoming.mean())),
            ("Mean size of a message", bytes(traffic.mean_bytes)),
            ("Mean fan-out", number(traffic.fan_out)),
            ("Links, with their sessions, windows and round trips", number(profile.link_count().into())),
        ] {
            inputs.0.push(Input::new(name, value, Source::Profile));
        }
        if let Some(seconds) = self.ack_delay {
            inputs.note("Each peer's delay in acknowledging", Some(time(seconds)), "");
            traffic.links.iter_mut().for_each(|link| link.ack_delay_seconds = seconds);
        }
        Ok(traffic)
    }
}

fn measured(path: &Path) -> Result<Costs> {
    let Results::Bench(summaries) = Results::read(path)? else {
        bail!(
            "{} does not hold a benchmark's runs; `matip bench --calibrate --json` prints them",
            path.display()
        );
    };
    Costs::measured(&summaries).with_context(|| format!("cannot plan with {}", path.display()))
}
