//! Compares the predictions of `matip plan` with real runs on the veth test bed. `cargo xtask validate` runs it, and
//! docs/performance.md gives the method.

mod scenarios;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use matip_common::units::{number, time};
use matip_lab::bed::Bed;
use matip_lab::bench::host::HostInfo;
use matip_lab::bench::workload::Preset;
use matip_lab::bench::{RunConfig, allowed_cores};
use matip_lab::plan::costs::Costs;
use matip_lab::plan::formulas;
use matip_lab::report::document::Show;
use matip_lab::report::markdown;
use serde::Serialize;

use self::scenarios::Scenario;

/// The generator uses the same allocator as in `matip bench`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The largest error that passes, as a share of what was measured.
const TOLERANCE: f64 = 0.2;

/// xtask has the help text for the options that users give.
#[derive(Parser)]
#[command(bin_name = "cargo xtask validate")]
struct Args {
    #[arg(long)]
    json: bool,
    #[arg(long, value_name = "SCENARIO", value_delimiter = ',', default_values = ["cpu", "window", "outage"])]
    only: Vec<Scenario>,
    /// The page to rewrite
    #[arg(long)]
    page: Option<PathBuf>,
    /// `cargo bench` adds this
    #[arg(long, hide = true)]
    bench: bool,
}

/// One prediction and its measurement.
#[derive(Serialize)]
struct Check {
    scenario: String,
    figure: String,
    predicted: f64,
    /// The median of the runs.
    measured: f64,
    error: f64,
    /// The value of each run, in ascending order.
    runs: Vec<f64>,
    #[serde(skip)]
    show: Show,
}

impl Check {
    fn new(scenario: Scenario, figure: &str, show: Show, predicted: f64, mut runs: Vec<f64>) -> Check {
        runs.sort_by(f64::total_cmp);
        let measured = runs[runs.len() / 2];
        let scenario = scenario.to_possible_value().expect("none is hidden").get_name().to_owned();
        let error = predicted / measured - 1.0;
        Check { scenario, figure: figure.to_owned(), predicted, measured, error, runs, show }
    }

    fn passes(&self) -> bool {
        self.error.abs() <= TOLERANCE
    }

    fn row(&self) -> [String; 7] {
        let Check { scenario, figure, runs, show, .. } = self;
        [
            format!("`{scenario}`"),
            figure.clone(),
            show(self.predicted),
            show(self.measured),
            format!("{} to {}", show(runs[0]), show(runs[runs.len() - 1])),
            format!("{:+.1}%", 100.0 * self.error),
            if self.passes() { "yes" } else { "**no**" }.to_owned(),
        ]
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    Bed::available()?;
    let cores = allowed_cores()?.len();
    ensure!(cores >= 2, "the generator and the switch need a CPU each, and there is only one");
    let config = RunConfig::new(Preset::Chatty.into())?;
    config.end_on_signals()?;
    let (calibration, checks) = scenarios::run(&config, &args.only)?;

    let head = ["Scenario", "Figure", "Predicted", "Measured", "All runs", "Error", "Within 20%"];
    let errors = markdown::table(head, 2, checks.iter().map(Check::row));
    println!("{}", if args.json { serde_json::to_string_pretty(&checks)? } else { errors.clone() });
    if let Some(page) = &args.page {
        let HostInfo { cpu, kernel } = HostInfo::this();
        let machine = format!(
            "Measured on {cores} CPUs ({cpu}), Linux {kernel}, with the `xdp` backend on veth. Each figure is the median of \
             {} runs, and the whole check took {}.",
            number(config.repeats as f64),
            time(calibration.started.elapsed().as_secs_f64()),
        );
        let measured = formulas::costs(&Costs::measured(&calibration.summaries)?);
        let costs = measured.into_iter().zip(formulas::costs(&Costs::assumed()));
        let costs = costs.map(|(measured, assumed)| [measured.name, assumed.value, measured.value]);
        let text = fs::read_to_string(page).with_context(|| format!("cannot read {}", page.display()))?;
        let text = markdown::fill(&text, "errors", &format!("{machine}\n\n{errors}"))?;
        let text =
            markdown::fill(&text, "costs", &markdown::table(["Cost", "Assumed", "Measured"], 1, costs))?;
        fs::write(page, text).with_context(|| format!("cannot write {}", page.display()))?;
    }
    let misses = checks.iter().filter(|check| !check.passes()).count();
    ensure!(misses == 0, "{misses} of {} predictions are more than 20% off", checks.len());
    Ok(())
}
