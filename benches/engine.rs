//! What a message costs the engine alone, in instructions (by callgrind) and in time.
//!
//! Instructions are the difference between a run and one twice as long, which takes out start-up. They include
//! the few that the rig spends. `--json` prints the rows as JSON.

mod rig;

use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use matip_lab::bench::callgrind;
use serde_json::json;

use self::rig::engine::Rig;
use self::rig::traffic::WORKLOADS;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const COUNTED_MESSAGES: usize = 204_800;
const TIMED_MESSAGES: usize = 4_096_000;

fn relay(rig: &mut Rig, messages: usize) {
    let mut done = 0;
    while done < messages {
        done += rig.round();
    }
    assert_eq!(done, messages, "the count is a whole number of rounds");
}

fn instructions(workload: usize, batap: bool, messages: usize) -> Result<u64> {
    let profile = tempfile::NamedTempFile::new()?;
    let run = Command::new("valgrind")
        .args(["--tool=callgrind", &format!("--callgrind-out-file={}", profile.path().display())])
        .arg(std::env::current_exe()?)
        .args(["relay".to_owned(), workload.to_string(), batap.to_string(), messages.to_string()])
        .output()
        .context("cannot run valgrind; install it")?;
    ensure!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));
    callgrind::total(profile.path())
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    if let [_, command, workload, batap, messages] = &arguments[..]
        && command == "relay"
    {
        relay(&mut Rig::new(WORKLOADS[workload.parse::<usize>()?], batap.parse()?), messages.parse()?);
        return Ok(());
    }
    let mut rows = Vec::new();
    for batap in [false, true] {
        for (index, workload) in WORKLOADS.into_iter().enumerate() {
            let count = |runs| instructions(index, batap, runs * COUNTED_MESSAGES);
            let instructions = (count(2)? - count(1)?) / COUNTED_MESSAGES as u64;
            let (mut rig, start) = (Rig::new(workload, batap), Instant::now());
            relay(&mut rig, TIMED_MESSAGES);
            let nanoseconds = start.elapsed().as_nanos() as u64 / TIMED_MESSAGES as u64;
            eprintln!("{:9} batap={batap:5} {instructions:5} instructions {nanoseconds:4} ns", workload.name);
            rows.push(json!({ "workload": workload.name, "batap": batap, "instructions": instructions, "nanoseconds": nanoseconds }));
        }
    }
    if arguments.iter().any(|argument| argument == "--json") {
        println!("{}", json!(rows));
    }
    Ok(())
}
