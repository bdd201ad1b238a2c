//! Builds the fuzz targets in fuzz/ on the stable toolchain, and runs each for a while.

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;

use crate::{process, root};

const TARGETS: [&str; 9] =
    ["archive", "batap", "datagram", "envelope", "frame", "journal", "matip", "sitatex", "stack"];

/// The coverage that libFuzzer steers by. No sanitizer is needed, since the parsers have no `unsafe`.
const COVERAGE: &str = "--cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares";

#[derive(clap::Args)]
pub struct Options {
    /// The targets to run [default: all]
    #[arg(value_name = "TARGET", value_parser = PossibleValuesParser::new(TARGETS))]
    targets: Vec<String>,
    /// How long each target runs
    #[arg(long, value_name = "N", default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
}

pub fn run(options: &Options) -> Result<()> {
    let folder = root().join("fuzz");
    // The targets must use the same versions of libraries as the switch.
    std::fs::copy(root().join("Cargo.lock"), folder.join("Cargo.lock")).context("cannot copy Cargo.lock")?;
    let is_wanted =
        |target: &&str| options.targets.is_empty() || options.targets.iter().any(|name| name == target);
    for target in TARGETS.into_iter().filter(is_wanted) {
        let (corpus, artifacts) = (format!("corpus/{target}"), format!("artifacts/{target}/"));
        for made in [&corpus, &artifacts] {
            std::fs::create_dir_all(folder.join(made)).with_context(|| format!("cannot make fuzz/{made}"))?;
        }
        let mut command = process::cargo();
        // Naming the target keeps the flags away from build scripts.
        command.current_dir(&folder).env("RUSTFLAGS", COVERAGE).args([
            "run",
            "--target",
            "host-tuple",
            "--bin",
            target,
        ]);
        command.args(["--", &corpus, "-timeout=20", "-verbosity=0", "-print_final_stats=1"]);
        command
            .args([format!("-artifact_prefix={artifacts}"), format!("-max_total_time={}", options.seconds)]);
        process::run(&mut command)
            .with_context(|| format!("{target} failed; any input at fault is in fuzz/{artifacts}"))?;
        println!("{target}: clean for {} s", options.seconds);
    }
    Ok(())
}
