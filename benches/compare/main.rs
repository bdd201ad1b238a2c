//! Compares the switch with other systems, on one test bed and under one generator. `cargo xtask bench` runs it, and
//! docs/performance.md gives the method.

mod cases;
#[path = "../rig/cluster.rs"]
mod cluster;
mod grid;
mod instructions;
mod nats;
mod page;
mod replicated;
mod results;
mod tables;
mod targets;
mod verdict;
mod wan;

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, ValueEnum};
use matip_lab::bed::Bed;
use matip_lab::bench::workload::Preset;
use matip_lab::bench::{RunConfig, allowed_cores};

use self::cases::{Case, Entry, SubjectName};
use self::instructions::CountedCase;
use self::results::Results;
use self::wan::rows::WanRow;

/// The generator uses the same allocator as in `matip bench`.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A shared host's speed can halve from one second to the next, which would skew a median of fewer repeats.
const REPEATS: u32 = 9;
/// Short enough for a whole run of about a quarter of an hour.
const DURATION: Duration = Duration::from_millis(600);
/// The time that a quick run may spend on closed loops, and on open ones. A slow machine gets fewer repeats.
const QUICK_BUDGETS: [Duration; 2] = [Duration::from_secs(80), Duration::from_secs(10)];

/// xtask has the help text for the options that users give.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    #[arg(long)]
    quick: bool,
    #[arg(long)]
    json: bool,
    #[arg(long, value_name = "WORKLOAD", value_delimiter = ',', value_parser = workload_names())]
    only: Vec<String>,
    #[arg(long, value_name = "SUBJECT", value_delimiter = ',')]
    subjects: Vec<SubjectName>,
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    #[arg(long, value_name = "N")]
    beds: Option<NonZeroUsize>,
    /// The program of benches/engine.rs
    #[arg(long)]
    engine: Option<PathBuf>,
    /// The program of benches/frames.rs
    #[arg(long)]
    frames: Option<PathBuf>,
    /// The page to rewrite
    #[arg(long, requires_all = ["engine", "frames"])]
    page: Option<PathBuf>,
    /// `cargo bench` adds this
    #[arg(long, hide = true)]
    bench: bool,
}

fn workload_names() -> PossibleValuesParser {
    let cases = Case::value_variants().iter().filter_map(Case::to_possible_value);
    let others = [grid::NAME, instructions::NAME, wan::NAME]
        .into_iter()
        .chain(CountedCase::ALL.map(CountedCase::name));
    let others = others.chain(wan::rows::all().map(|row| row.name));
    PossibleValuesParser::new(cases.chain(others.map(Into::into)))
}

impl Args {
    /// Whether to measure `subject` under the workload of this name. A quick run takes a slow one only on request.
    fn selects(&self, workload: &str, subject: SubjectName, is_slow: bool) -> bool {
        let is_named = self.only.iter().any(|name| name == workload);
        (is_named || (self.only.is_empty() && !(self.quick && is_slow)))
            && (self.subjects.is_empty() || self.subjects.contains(&subject))
    }

    fn grid_subjects(&self) -> Vec<SubjectName> {
        grid::SUBJECTS.into_iter().filter(|&subject| self.selects(grid::NAME, subject, true)).collect()
    }

    fn counted_cases(&self) -> Vec<CountedCase> {
        let is_selected = |case: &CountedCase| {
            [instructions::NAME, case.name()].iter().any(|name| self.selects(name, case.subject(), true))
        };
        CountedCase::ALL.into_iter().filter(is_selected).collect()
    }

    fn selects_wan(&self, row: &WanRow, subject: SubjectName) -> bool {
        [wan::NAME, row.name].iter().any(|name| self.selects(name, subject, true))
    }

    fn entries(&self) -> Vec<Entry> {
        let cases = Case::value_variants().iter();
        let all = cases.flat_map(|&case| case.subjects().iter().map(move |&name| (case, name)));
        // Clusters take seconds to form.
        let chosen = |&(case, name): &Entry| self.selects(&case.to_string(), name, case == Case::Replicated);
        // The latency case takes its rate from the kernel backend's chatty rate, so it needs that run too.
        let baseline = all.clone().filter(chosen).any(|(case, _)| case == Case::Latency);
        all.filter(|entry| chosen(entry) || (baseline && *entry == (Case::Chatty, SubjectName::Kernel)))
            .collect()
    }

    fn config(&self) -> Result<RunConfig> {
        let config = RunConfig { napi: None, ..RunConfig::new(Preset::Chatty.into())? };
        let (warm_up, duration) = (Duration::from_millis(200), Duration::from_millis(500));
        Ok(if self.quick {
            RunConfig { warm_up, duration, repeats: 3, ..config }
        } else {
            RunConfig { warm_up, duration: DURATION, repeats: REPEATS, ..config }
        })
    }
}

fn main() -> ExitCode {
    let args = Args::parse();
    let entries = args.entries();
    let has_wan = wan::rows::all().any(|row| wan::SUBJECTS.iter().any(|&name| args.selects_wan(row, name)));
    if entries.is_empty() && args.grid_subjects().is_empty() && args.counted_cases().is_empty() && !has_wan {
        Args::command().error(ErrorKind::ArgumentConflict, "none of --subjects takes part in --only").exit();
    }
    match run(&args, entries) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &Args, entries: Vec<Entry>) -> Result<()> {
    Bed::available()?;
    let cores = allowed_cores()?.len();
    ensure!(cores >= 2, "the generator and the subject need a CPU each, and there is only one");
    if entries.iter().any(|(_, name)| name.is_nats()) {
        nats::version()?;
    }
    matip_server::runtime::allow_many_files();
    let (engine, frames) = (results::micro(args.engine.as_deref())?, results::micro(args.frames.as_deref())?);
    let mut results = Results { engine, frames, ..Results::default() };
    let config = args.config()?;
    config.end_on_signals()?;
    let (open, closed): (Vec<_>, Vec<_>) = entries.into_iter().partition(|(case, _)| *case == Case::Latency);
    let budgets = if args.quick { QUICK_BUDGETS } else { [Duration::MAX; 2] };
    for (entries, budget) in [closed, open].iter().zip(budgets) {
        results.measure(entries, &config, budget)?;
    }
    results.grid = grid::measure(&args.grid_subjects(), &config, args.quick)?;
    for case in args.counted_cases() {
        results.instructions.push(case.measure(&config, args.profile.as_deref())?);
    }
    let max_beds = args.beds.map_or(usize::MAX, NonZeroUsize::get);
    results.wan = wan::measure(|row, name| args.selects_wan(row, name), &config, args.quick, max_beds)?;
    if args.json {
        eprintln!("\n{}", report(&results));
        print(&format!("{:#}\n", results.json()?))?;
    } else {
        print(&report(&results))?;
    }
    args.page.as_ref().map_or(Ok(()), |page| page::rewrite(page, &results, &config))
}

fn report(results: &Results) -> String {
    let closed: Vec<_> =
        Case::value_variants().iter().copied().filter(|&case| case != Case::Latency).collect();
    let mut parts = vec![
        tables::warnings(results),
        tables::rates(results, &closed),
        grid::table(&results.grid),
        tables::latency(results),
        wan::tables::rates(&results.wan),
        wan::tables::fairness(&results.wan),
        instructions::table(&results.instructions),
        tables::micro(results),
        targets::table(results),
    ];
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

/// Prints `text`. It is not an error if the reader has closed its pipe.
fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}
