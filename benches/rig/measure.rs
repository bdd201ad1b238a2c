//! The `main` of a micro-benchmark. It counts the instructions of the workers' turns by callgrind, and then times them.
//!
//! The arguments are the names of the workloads to run, if not all. `--json` prints the rows as JSON, and `--keep`
//! leaves each workload's profile in `callgrind.out.NAME`.

use std::hint::black_box;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use matip_lab::bench::callgrind;
use serde_json::json;

use crate::rig::Rig;
use crate::rig::traffic::{WORKLOADS, Workload};

const WARM_UP_DELIVERIES: u64 = 25_000;
const COUNTED_DELIVERIES: u64 = 20_000;
const TIMED_DELIVERIES: u64 = 300_000;

/// Returns the messages and deliveries after the warm-up, and the time that the workers took for them.
fn relay<R: Rig>(workload: Workload, deliveries: u64) -> ([u64; 2], Duration) {
    let (mut rig, mut spent) = (R::start(workload), Duration::ZERO);
    rig.relay(WARM_UP_DELIVERIES, R::workers_turn);
    let counts = rig.relay(deliveries, |rig| {
        let start = Instant::now();
        measured_turn(rig);
        spent += start.elapsed();
    });
    (counts, spent)
}

/// Callgrind counts within this function alone.
#[inline(never)]
fn measured_turn(rig: &mut impl Rig) {
    rig.workers_turn();
    black_box(rig);
}

/// Returns the instructions for each message, and for each delivery.
fn count(workload: Workload, keep: bool) -> Result<[u64; 2]> {
    let temporary = tempfile::NamedTempFile::new()?;
    let profile =
        if keep { format!("callgrind.out.{}", workload.name).into() } else { temporary.path().to_owned() };
    let run = Command::new("valgrind")
        .args(["--tool=callgrind", "--toggle-collect=*::measured_turn*"])
        .arg(format!("--callgrind-out-file={}", profile.display()))
        .arg(std::env::current_exe()?)
        .args(["--relay", workload.name])
        .output()
        .context("cannot run valgrind; install it")?;
    ensure!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    let (counts, total) = (serde_json::from_slice::<[u64; 2]>(&run.stdout)?, callgrind::total(&profile)?);
    ensure!(total > 0, "callgrind has not found the workers' turns");
    Ok(counts.map(|count| total / count))
}

pub fn main<R: Rig>() -> Result<()> {
    let (flags, names): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|it| it.starts_with("--"));
    let has = |flag| flags.iter().any(|it| it == flag);
    for name in &names {
        ensure!(WORKLOADS.iter().any(|it| it.name == name), "there is no workload named {name:?}");
    }
    let mut rows = Vec::new();
    for workload in
        WORKLOADS.into_iter().filter(|it| names.is_empty() || names.iter().any(|name| name == it.name))
    {
        if has("--relay") {
            println!("{}", json!(relay::<R>(workload, COUNTED_DELIVERIES).0));
            continue;
        }
        let ([per_message, per_delivery], name) = (count(workload, has("--keep"))?, workload.name);
        let ([messages, _], spent) = relay::<R>(workload, TIMED_DELIVERIES);
        let nanoseconds = spent.as_nanos() as u64 / messages;
        eprintln!(
            "{name:16} {per_message:6} instructions and {nanoseconds:4} ns a message, {per_delivery:5} a delivery"
        );
        rows.push(json!({
            "workload": name,
            "instructions_per_message": per_message,
            "instructions_per_delivery": per_delivery,
            "nanoseconds_per_message": nanoseconds,
        }));
    }
    if has("--json") {
        println!("{}", json!(rows));
    }
    Ok(())
}
