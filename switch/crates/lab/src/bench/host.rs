//! Reads this host's CPU model and kernel version, and its use of CPU time and memory.

use std::time::{Duration, Instant};
use std::{fmt, fs};

use matip_server::runtime::footprint;
use serde::{Deserialize, Serialize};

/// /proc counts in USER_HZ ticks, which do not depend on the kernel's own tick rate.
const TICK_MILLISECONDS: u64 = 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostInfo {
    pub cpu: String,
    pub kernel: String,
}

impl HostInfo {
    pub fn this() -> HostInfo {
        let names = rustix::system::uname();
        let cpu =
            field("/proc/cpuinfo", "model name").unwrap_or_else(|| names.machine().to_string_lossy().into());
        HostInfo { cpu, kernel: names.release().to_string_lossy().into() }
    }
}

impl fmt::Display for HostInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, Linux {}", self.cpu, self.kernel)
    }
}

/// Running totals at one moment. A total that cannot be read is None.
#[derive(Clone, Copy, Debug)]
pub struct ResourceUsage {
    pub at: Instant,
    /// The busy time of all CPUs, interrupts included.
    pub host_cpu: Option<Duration>,
    pub server_cpu: Option<Duration>,
    pub server_resident_bytes: Option<u64>,
    /// The messages that the server says it has accepted.
    pub accepted: Option<u64>,
}

impl ResourceUsage {
    pub fn now(server: Option<u32>) -> ResourceUsage {
        ResourceUsage {
            at: Instant::now(),
            host_cpu: host_cpu(),
            server_cpu: server.and_then(process_cpu),
            server_resident_bytes: server.and_then(footprint::resident_bytes),
            accepted: None,
        }
    }
}

/// Reads the value of the file's first line of the form `name: value`.
fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let (_, value) =
        text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}

/// Sums some columns of clock ticks, numbered as in proc(5).
fn ticks(line: &str, columns: &[usize]) -> Option<Duration> {
    let words: Vec<_> = line.split_whitespace().collect();
    let sum: u64 = columns.iter().map(|&column| words.get(column)?.parse::<u64>().ok()).sum::<Option<_>>()?;
    Some(Duration::from_millis(sum * TICK_MILLISECONDS))
}

/// Sums user, nice, system, hard interrupt and soft interrupt time.
fn host_cpu() -> Option<Duration> {
    ticks(fs::read_to_string("/proc/stat").ok()?.lines().next()?, &[1, 2, 3, 6, 7])
}

/// Sums user and system time. Columns are counted from the end of the process name, which may contain spaces.
fn process_cpu(pid: u32) -> Option<Duration> {
    ticks(fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(')')?.1, &[11, 12])
}
