//! `matip plan`: turns a profile or a few figures into a request for the planner, and prints the plan.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;
use matip_common::limits::{
    MAX_BENCH_WINDOW, MAX_PLANNED_OUTAGE, MAX_PLANNED_RATE, MAX_SESSIONS_PER_LINK, WORKERS,
};
use matip_common::units::{self, bits_per_second, bytes, number, per_second, percent, time};
use matip_config::{Period, defaults};
use matip_lab::plan::costs::Costs;
use matip_lab::plan::formulas::PlanInput;
use matip_lab::plan::traffic::{PlannedLink, PlannedTraffic};
use matip_lab::plan::{self, InputSource, PlanRequest};
use matip_lab::profile::Profile;
use matip_lab::report::{ReportFiles, Results};
use matip_wire::{batap, envelope, matip};

#[derive(clap::Args)]
pub struct Args {
    /// A traffic profile: its file, or one of regional, hub and disruption
    #[arg(required_unless_present = "rate", conflicts_with = "SingleLinkArgs")]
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
    single_link: SingleLinkArgs,
    #[command(flatten, next_help_heading = "What to plan for")]
    goals: GoalArgs,
}

#[derive(clap::Args)]
struct SingleLinkArgs {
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
struct GoalArgs {
    /// An outage of each link in turn, at the worst time of day [default: those of the profile]
    #[arg(long, value_name = "TIME", value_parser = seconds(true))]
    outage: Option<f64>,
    /// Let only this link of the profile fail, and focus the plan on it
    #[arg(long, value_name = "NAME", conflicts_with = "SingleLinkArgs")]
    link: Option<String>,
    /// The time allowed for the backlog to drain [default: as long as the outage]
    #[arg(long, value_name = "TIME", value_parser = seconds(false))]
    drain_within: Option<f64>,
    /// How long a peer takes to acknowledge [default: 0s, or as in the profile]
    #[arg(long, value_name = "TIME", value_parser = seconds(true))]
    ack_delay: Option<f64>,
    /// How many origin addresses a link's messages have; each keeps to one session [default: many]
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
            let (min, max) = (range.start(), range.end());
            format!("expected a number from {min}{sign} to {max}{sign}, with no separators")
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
    let inputs: Vec<_> = args.profile.iter().map(Path::new).chain(args.bench.as_deref()).collect();
    let files = args.report.as_ref().map(|path| ReportFiles::new(path, true, &inputs)).transpose()?;
    let results = Results::Plan(Box::new(plan::compute(&args.request()?)));
    if args.json { super::print_json(&results) } else { super::print(results.text()) }?;
    files.map_or(Ok(()), |files| files.write_one(results))
}

type Show = fn(f64) -> String;

/// Records each input with its source, for the report.
#[derive(Default)]
struct Inputs(Vec<PlanInput>);

impl Inputs {
    /// Returns the `given` value, or else the `default`, which comes with its source.
    fn take(&mut self, name: &str, given: Option<f64>, default: (f64, InputSource), show: Show) -> f64 {
        let (value, source) = given.map_or(default, |value| (value, InputSource::Given));
        self.0.push(PlanInput::new(name, show(value), source));
        value
    }

    fn assume(&mut self, name: &str, given: Option<f64>, default: f64, show: Show) -> f64 {
        self.take(name, given, (default, InputSource::Assumed), show)
    }

    fn note(&mut self, name: &str, given: Option<String>, assumed: &str) {
        let source = if given.is_some() { InputSource::Given } else { InputSource::Assumed };
        self.0.push(PlanInput::new(name, given.unwrap_or_else(|| assumed.to_owned()), source));
    }
}

impl Args {
    fn request(&self) -> Result<PlanRequest> {
        let (goals, mut inputs) = (&self.goals, Inputs::default());
        let (traffic, growth) = match &self.profile {
            Some(name) => {
                let profile = Profile::load(name)?;
                (goals.traffic_of(&profile, &mut inputs)?, (profile.growth, InputSource::Profile))
            }
            None => (self.single_link.traffic(goals.ack_delay, &mut inputs), (0.0, InputSource::Assumed)),
        };
        if let Some(outage) = goals.outage {
            inputs.note("Outage", Some(time(outage)), "");
        }
        inputs.note("Time to drain", goals.drain_within.map(time), "as long as the outage");
        let origins = goals.origins.map(|origins| number(origins.into()));
        inputs.note("Origins of a link's messages", origins, "many");
        inputs.note("Workers", goals.workers.map(|workers| workers.to_string()), "as recommended");
        let share = |percent: Option<f64>| percent.map(|percent| percent / 100.0);
        let retention = (defaults::RETAIN_FOR.as_secs_f64(), InputSource::Switch);
        let port_speed = goals.port_speed.map(|megabits| megabits * 1e6);
        let request = PlanRequest {
            traffic,
            costs: self.bench.as_deref().map_or_else(|| Ok(Costs::assumed()), measured)?,
            outage_seconds: goals.outage,
            link: goals.link.clone(),
            drain_within_seconds: goals.drain_within,
            origins: goals.origins,
            workers: goals.workers,
            retain_seconds: inputs.take("Retention", goals.retain_for, retention, time),
            headroom: inputs.assume("Headroom", share(goals.headroom), 0.3, percent),
            growth: inputs.take("Growth in a year", share(goals.growth), growth, percent),
            years: inputs.assume("Looking ahead", goals.years, 5.0, |years| units::count(years, "year")),
            port_bits_per_second: inputs.assume("Network port", port_speed, 1e10, bits_per_second),
            inputs: inputs.0,
        };
        let peak = request.traffic.incoming.peak() * (1.0 + request.growth).powf(request.years).max(1.0);
        let (rate, most) = (number(peak), number(MAX_PLANNED_RATE as f64));
        ensure!(
            peak <= MAX_PLANNED_RATE as f64,
            "the traffic comes to {rate} messages a second, and a plan is for {most} at most; look fewer --years ahead"
        );
        Ok(request)
    }
}

impl SingleLinkArgs {
    fn traffic(&self, ack_delay: Option<f64>, inputs: &mut Inputs) -> PlannedTraffic {
        let rate = inputs.assume("Rate", self.rate, 0.0, per_second);
        let size = inputs.assume("Size of a message", self.size, 500.0, bytes);
        let fan_out = inputs.assume("Fan-out", self.fan_out, 1.0, number);
        let round_trip = inputs.assume("Round trip", self.rtt, 0.02, time);
        let ack_delay_seconds = inputs.assume("The peer's delay in acknowledging", ack_delay, 0.0, time);
        let default_window = (defaults::WINDOW.into(), InputSource::Switch);
        let window = inputs.take("Window", self.window.map(f64::from), default_window, number);
        inputs.note("Sessions", self.sessions.map(|sessions| sessions.to_string()), "as recommended");
        let link = PlannedLink::receiving(window as u32, round_trip, size);
        let link = PlannedLink { sessions: self.sessions, ack_delay_seconds, ..link };
        PlannedTraffic::steady(rate, fan_out, link)
    }
}

impl GoalArgs {
    fn traffic_of(&self, profile: &Profile, inputs: &mut Inputs) -> Result<PlannedTraffic> {
        let mut traffic = PlannedTraffic::of(profile);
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
            inputs.0.push(PlanInput::new(name, value, InputSource::Profile));
        }
        if let Some(seconds) = self.ack_delay {
            inputs.note("Each peer's delay in acknowledging", Some(time(seconds)), "");
            traffic.links.iter_mut().for_each(|link| link.ack_delay_seconds = seconds);
        }
        Ok(traffic)
    }
}

fn measured(path: &Path) -> Result<Costs> {
    let shown = path.display();
    let Results::Bench(summaries) = Results::read(path)? else {
        bail!("{shown} does not hold a benchmark's runs; `matip bench --calibrate --json` prints them");
    };
    Costs::measured(&summaries).with_context(|| format!("cannot plan with {shown}"))
}
