//! Counts the instructions of a switch's threads under load, by running the switch under callgrind.
//!
//! Callgrind writes a profile of each thread as the measurement begins, and another as it ends. The second covers only
//! the time between them, which leaves out start-up, the opening of sessions and the warm-up.

use std::collections::BTreeMap;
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
/// Keeps glibc's `memcpy` and `memset` to vector loops. Callgrind counts its `rep movsb` as an instruction for each byte.
const NO_REP_INSTRUCTIONS: &str =
    "glibc.cpu.x86_rep_movsb_threshold=0x7FFFFFFF:glibc.cpu.x86_rep_stosb_threshold=0x7FFFFFFF";
/// The name of the worker's thread.
pub const WORKER: &str = "worker-0";

/// What a switch with one worker did during a measurement.
#[derive(Clone, Debug)]
pub struct InstructionCount {
    /// The messages that it accepted.
    pub messages: u64,
    pub deliveries_per_message: f64,
    /// The instructions of its threads, by their names.
    pub threads: BTreeMap<String, u64>,
    /// How often the worker and the journal found no work, and yielded. Their counts include those turns.
    pub idle_turns: u64,
}

/// All of the journal's threads count but the archive's indexer, which no commit waits for.
fn is_journal(thread: &str) -> bool {
    thread.starts_with("journal") && thread != "journal-index"
}

/// Each method gives the instructions a message.
impl InstructionCount {
    pub fn worker(&self) -> f64 {
        self.per_message(|thread| thread == WORKER)
    }

    pub fn journal(&self) -> f64 {
        self.per_message(is_journal)
    }

    pub fn others(&self) -> f64 {
        self.per_message(|thread| thread != WORKER && !is_journal(thread))
    }

    fn per_message(&self, includes: impl Fn(&str) -> bool) -> f64 {
        let threads = self.threads.iter().filter(|(name, _)| includes(name));
        threads.map(|(_, instructions)| instructions).sum::<u64>() as f64 / self.messages as f64
    }
}

/// Runs one trial of a switch with one worker. The profiles of the worker and of the journal's threads are copied to
/// the paths that `keep` gives for their names.
pub fn count(
    subject: &LocalSwitch,
    config: &RunConfig,
    keep: impl Fn(&str) -> Option<PathBuf>,
) -> Result<InstructionCount> {
    ensure!(config.server_cores.len() == 1, "instructions are counted on a switch with one worker");
    let site = TrialSite::new(config)?;
    let folder = site.folder()?;
    let mut valgrind =
        site.server_side().context("instructions are counted on the test bed")?.command("valgrind");
    // Valgrind runs one thread at a time, and by default a busy worker would starve the one that reports.
    valgrind.args([
        "--tool=callgrind",
        "--separate-threads=yes",
        "--fair-sched=yes",
        "--compress-strings=no",
    ]);
    valgrind.arg(path_option("--callgrind-out-file=", &folder.join(PROFILE)));
    valgrind.arg(vgdb_prefix(folder)).arg(&subject.program).env("GLIBC_TUNABLES", NO_REP_INSTRUCTIONS);
    let links = subject.settings.links(&config.workload, &site);
    let switch = SwitchProcess::start_with(valgrind, &subject.configuration(&site, config, &links)?, folder)?;
    let window = subject.settings.batap.then_some(config.workload.window);
    let mut server = ProfiledSwitch { switch, window, folder, accepted: Vec::new(), threads: Vec::new() };
    let trial = load::drive(&site, config, &mut server)?;

    let [.., first, last] = server.accepted[..] else { unreachable!("a trial takes two samples") };
    ensure!(last > first, "the switch accepted no message under callgrind");
    let (messages, deliveries_per_message) = (last - first, trial.deliveries_per_message());
    let mut count =
        InstructionCount { messages, deliveries_per_message, threads: BTreeMap::new(), idle_turns: 0 };
    for (number, name) in server.threads {
        let path = folder.join(format!("{PROFILE}.{}-{number:02}", server.accepted.len()));
        // A thread that has not run has no profile.
        if !path.exists() {
            continue;
        }
        let profile = read(&path)?;
        if name == WORKER || is_journal(&name) {
            count.idle_turns += calls(&profile, "sched_yield");
            if let Some(keep) = keep(&name) {
                fs::write(&keep, &profile).with_context(|| format!("cannot write {}", keep.display()))?;
            }
        }
        *count.threads.entry(name).or_default() += instructions(&profile)?;
    }
    ensure!(count.threads.contains_key(WORKER), "callgrind wrote no profile of the worker");
    Ok(count)
}

/// The instructions that a profile covers.
pub fn total(profile: &Path) -> Result<u64> {
    instructions(&read(profile)?)
}

fn read(path: &Path) -> Result<String> {
    fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

fn instructions(profile: &str) -> Result<u64> {
    let total = profile.lines().find_map(|line| line.strip_prefix("totals: "));
    Ok(total.context("callgrind gave no total")?.parse()?)
}

/// How often `function` was called. A profile has a line `cfn=FUNCTION` and then `calls=COUNT ...` for each caller.
fn calls(profile: &str, function: &str) -> u64 {
    let count = |(line, next): (&str, &str)| {
        line.strip_prefix("cfn=").filter(|&name| name == function)?;
        next.strip_prefix("calls=")?.split(' ').next()?.parse::<u64>().ok()
    };
    profile.lines().zip(profile.lines().skip(1)).filter_map(count).sum()
}

/// Valgrind's number and the kernel's ID of each thread, from lines such as `Thread 2: status = ... (lwpid 4711)`.
fn thread_ids(scheduler: &str) -> impl Iterator<Item = (u32, &str)> {
    scheduler.lines().filter_map(|line| {
        let (number, rest) = line.strip_prefix("Thread ")?.split_once(':')?;
        Some((number.parse().ok()?, rest.split_once("(lwpid ")?.1.strip_suffix(')')?))
    })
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
    /// Valgrind's number and the name of each thread, as the measurement begins.
    threads: Vec<(u32, String)>,
}

impl ProfiledSwitch<'_> {
    /// Gives valgrind a command, and returns its answer.
    fn command(&self, command: &str) -> Result<String> {
        let mut vgdb = Command::new("vgdb");
        vgdb.arg(vgdb_prefix(self.folder)).arg(format!("--pid={}", self.switch.pid()));
        // The worker is running, so vgdb need not interrupt it with ptrace.
        let output = vgdb.args(["--max-invoke-ms=0", command]).output().context("cannot run vgdb")?;
        ensure!(output.status.success(), "vgdb failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn threads(&self) -> Result<Vec<(u32, String)>> {
        let name = |id| fs::read_to_string(format!("/proc/{}/task/{id}/comm", self.switch.pid())).ok();
        let scheduler = self.command("v.info scheduler")?;
        Ok(thread_ids(&scheduler)
            .filter_map(|(number, id)| Some((number, name(id)?.trim().to_owned())))
            .collect())
    }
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
        if self.threads.is_empty() {
            self.threads = self.threads()?;
            // The first report is slower than later ones, since valgrind has yet to translate its code.
            self.switch.report()?;
        }
        self.command("dump")?;
        self.accepted.push(self.switch.report()?.counters["accepted"]);
        Ok(self.accepted.last().copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_calls_of_all_callers_add_up() {
        let profile = "fn=run\ncfn=sched_yield\ncalls=12 0 \n0 60\ncfn=read\ncalls=7 0\n0 9\n\
                       fn=commit\ncfn=sched_yield\ncalls=30 0\n0 150\n\ntotals: 219\n";
        assert_eq!((calls(profile, "sched_yield"), instructions(profile).unwrap()), (42, 219));
    }

    #[test]
    fn threads_are_read_from_valgrinds_scheduler() {
        let text = "sched status:\n  running_tid=7\n\nThread 1: status = VgTs_WaitSys syscall 7 (lwpid 4711)\n\
                    ==4711==    at 0x4A2B: poll\n\nThread 12: status = VgTs_Runnable (lwpid 4730)\n";
        assert!(thread_ids(text).eq([(1, "4711"), (12, "4730")]));
    }
}
