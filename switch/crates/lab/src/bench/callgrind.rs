//! Counts the instructions of a switch's worker under load, by running the switch under callgrind.
//!
//! Callgrind writes a profile of each thread as the measurement begins, and another as it ends. The second covers only
//! the time between them, which leaves out start-up, the opening of sessions and the warm-up.

use std::ffi::OsString;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::RunConfig;
use super::load::{self, Server};
use super::protocol::{Matip, Protocol};
use super::site::TrialSite;
use super::switch::LocalSwitch;
use crate::process::SwitchProcess;

/// The start of the profiles' file names. Callgrind appends `.DUMP-THREAD`.
const PROFILE: &str = "callgrind.out";

/// What one worker did during a measurement.
#[derive(Clone, Copy, Debug)]
pub struct InstructionCount {
    pub instructions: u64,
    pub messages: u64,
}

impl InstructionCount {
    pub fn per_message(&self) -> f64 {
        self.instructions as f64 / self.messages as f64
    }
}

/// Runs one trial of a switch with one worker. The worker's profile is copied to `keep`.
pub fn count(subject: &LocalSwitch, config: &RunConfig, keep: Option<&Path>) -> Result<InstructionCount> {
    ensure!(config.server_cores.len() == 1, "instructions are counted on a switch with one worker");
    let site = TrialSite::new(config)?;
    let folder = site.folder()?;
    let mut valgrind =
        site.server_side().context("instructions are counted on the test bed")?.command("valgrind");
    // Valgrind runs one thread at a time, and by default a busy worker would starve the one that reports.
    valgrind.args(["--tool=callgrind", "--separate-threads=yes", "--fair-sched=yes"]);
    valgrind.arg(path_option("--callgrind-out-file=", &folder.join(PROFILE)));
    valgrind.arg(vgdb_prefix(folder)).arg(&subject.program);
    let links = subject.settings.links(&config.workload, &site);
    let switch = SwitchProcess::start_with(valgrind, &subject.configuration(&site, config, &links)?, folder)?;
    let window = subject.settings.batap.then_some(config.workload.window);
    let mut server = ProfiledSwitch { switch, window, folder, accepted: Vec::new() };
    load::drive(&site, config, &mut server)?;

    let [.., first, last] = server.accepted[..] else { unreachable!("a trial takes two samples") };
    ensure!(last > first, "the switch accepted no message under callgrind");
    let (instructions, profile) = busiest_thread(folder, server.accepted.len())?;
    if let Some(keep) = keep {
        fs::copy(profile, keep).with_context(|| format!("cannot write {}", keep.display()))?;
    }
    Ok(InstructionCount { instructions, messages: last - first })
}

/// The instructions that a profile covers.
pub fn total(profile: &Path) -> Result<u64> {
    let text = fs::read_to_string(profile).with_context(|| format!("cannot read {}", profile.display()))?;
    let total = text.lines().find_map(|line| line.strip_prefix("totals: "));
    Ok(total.context("callgrind gave no total")?.parse()?)
}

/// The total and the path of the largest profile in the dump with this number. Under load, that is the worker's.
fn busiest_thread(folder: &Path, dump: usize) -> Result<(u64, PathBuf)> {
    let (prefix, mut profiles) = (format!("{PROFILE}.{dump}-"), Vec::new());
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(&prefix) {
            profiles.push((total(&entry.path())?, entry.path()));
        }
    }
    profiles.into_iter().max().context("callgrind wrote no profile")
}

fn path_option(name: &str, path: &Path) -> OsString {
    [name.as_ref(), path.as_os_str()].into_iter().collect()
}

/// The option that tells valgrind and vgdb where the pipes between them are.
fn vgdb_prefix(folder: &Path) -> OsString {
    path_option("--vgdb-prefix=", &folder.join("vgdb"))
}

struct ProfiledSwitch<'a> {
    switch: SwitchProcess,
    window: Option<u32>,
    folder: &'a Path,
    /// The switch's count of accepted messages at each dump.
    accepted: Vec<u64>,
}

impl Server for ProfiledSwitch<'_> {
    fn address(&self) -> SocketAddr {
        self.switch.address()
    }

    fn protocol(&self, session: u32) -> Box<dyn Protocol> {
        Box::new(Matip::new(session, self.window))
    }

    /// Also dumps the profiles. The count lags its dump by about the same at both ends of the measurement.
    fn accepted(&mut self) -> Result<Option<u64>> {
        let mut vgdb = Command::new("vgdb");
        vgdb.arg(vgdb_prefix(self.folder)).arg(format!("--pid={}", self.switch.pid()));
        // The worker is running, so vgdb need not interrupt it with ptrace.
        let output = vgdb.args(["--max-invoke-ms=0", "dump"]).output().context("cannot run vgdb")?;
        ensure!(output.status.success(), "vgdb failed: {}", String::from_utf8_lossy(&output.stderr));
        self.accepted.push(self.switch.report()?.counters["accepted"]);
        Ok(self.accepted.last().copied())
    }
}
