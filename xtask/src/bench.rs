//! Builds the benchmarks for release, and hands over to benches/compare.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::process::output;
use crate::{cargo, object, root};

#[derive(clap::Args)]
pub struct Options {
    /// Short measurements and no micro-benchmarks, within two minutes; changes no file
    #[arg(long)]
    quick: bool,
    /// Print the results as one JSON array
    #[arg(long)]
    json: bool,
    /// Run only these of hub, chatty, windowed, bulk, stored, replicated, crowd, offloads, sockets, latency, grid,
    /// instructions and wan, or single rows of the last two, such as instructions-stored and out-40ms-2%; changes no file
    #[arg(long, value_name = "WORKLOADS")]
    only: Vec<String>,
    /// Run only these of xdp, kernel, xdp-batap, xdp-sync, kernel-sync, xdp-cluster, nats, jetstream, jetstream-cluster and
    /// reflector; changes no file
    #[arg(long, value_name = "SUBJECTS")]
    subjects: Vec<String>,
    /// Keep callgrind's profiles: that of the chatty worker in FILE, and the others in FILE.ROW.THREAD
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Run at most this many test beds of the `wan` workload side by side
    #[arg(long, value_name = "N")]
    beds: Option<usize>,
}

pub fn run(Options { quick, json, only, subjects, profile, beds }: Options) -> Result<()> {
    let whole = !quick && only.is_empty() && subjects.is_empty();
    if object::sources_changed()? {
        anyhow::ensure!(whole, "the XDP program is stale; run `cargo xtask build-ebpf`");
        object::build()?;
    }
    let micro: &[&str] = if whole { &["engine", "frames"] } else { &[] };
    let mut build = cargo("bench");
    build.args([
        "--no-run",
        "--message-format=json-render-diagnostics",
        "--package=matip-benches",
        "--bench=compare",
    ]);
    let artifacts = output(build.args(micro.iter().map(|name| format!("--bench={name}"))))?;

    let mut command = Command::new(program(&artifacts, "compare")?);
    command.args(quick.then_some("--quick")).args(json.then_some("--json"));
    command.args(only.iter().map(|list| format!("--only={list}")));
    command.args(subjects.iter().map(|list| format!("--subjects={list}")));
    command.args(beds.map(|beds| format!("--beds={beds}")));
    if let Some(file) = profile {
        command.arg("--profile").arg(file);
    }
    for name in micro {
        command.arg(format!("--{name}")).arg(program(&artifacts, name)?);
    }
    if whole {
        command.arg("--page").arg(root().join("docs/performance.md"));
    }
    // The comparison takes this process's place, so that signals reach it.
    Err(command.exec()).context("cannot run the comparison")
}

/// Where cargo's messages say that the benchmark `name` is.
fn program(artifacts: &str, name: &str) -> Result<PathBuf> {
    artifacts
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .with_context(|| format!("cargo built no benchmark called {name}"))
}
