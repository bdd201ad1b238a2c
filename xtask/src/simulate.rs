//! Runs a simulator at length, or replays one seed.

use std::process::Command;

use anyhow::Result;

use crate::{cargo, planted, process};

#[derive(Clone, Copy)]
pub enum Simulator {
    /// In tests/simulator.
    Switch,
    /// In switch/crates/tcp/tests/simulation.
    Tcp,
}

#[derive(clap::Args)]
pub struct Options {
    /// Simulates the xdp backend's TCP on a faulty network, in place of the switch
    #[arg(long)]
    tcp: bool,
    /// How many seeds to run [default: 10000, or 1 with --seed]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    seeds: Option<u64>,
    /// The first seed [default: 0]
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// Prints all that happens in the run of one seed
    #[arg(long, requires = "seed", conflicts_with = "seeds")]
    trace: bool,
    /// Plants bugs in a copy of the source, and fails unless the right check catches each
    #[arg(long, conflicts_with = "trace")]
    planted: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let seeds = options.seeds.unwrap_or(if options.seed.is_some() { 1 } else { 10_000 });
    let first = options.seed.unwrap_or(0);
    let simulator = if options.tcp { Simulator::Tcp } else { Simulator::Switch };
    if options.planted {
        return planted::run(simulator, first, seeds);
    }
    let mut command = cargo("test");
    process::run(
        simulator
            .campaign(&mut command, first, seeds)
            .env("SIMULATE_TRACE", u8::from(options.trace).to_string()),
    )
}

impl Simulator {
    /// Makes `cargo test` run these seeds. It uses the test profile, for its assertions and overflow checks.
    pub fn campaign(self, cargo_test: &mut Command, first: u64, seeds: u64) -> &mut Command {
        let (packages, target, test) = match self {
            Simulator::Switch => ("--workspace", "simulator", "every_promise_holds"),
            Simulator::Tcp => ("--package=matip-tcp", "tcp", "simulation::every_promise_holds"),
        };
        cargo_test.args(["--quiet", packages, "--test", target, "--", "--exact", test, "--nocapture"]);
        cargo_test.env("SIMULATE_FIRST", first.to_string()).env("SIMULATE_SEEDS", seeds.to_string())
    }
}
