//! What this host is, and what it has spent so far.

use std::fs;
use std::time::{Duration, Instant};

use matip_server::runtime::footprint;
use serde::{Deserialize, Serialize};

/// The tick of /proc, which is fixed whatever the kernel's own.
const TICK_MILLISECONDS: u64 = 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Host {
    pub cpu: String,
    pub kernel: String,
}

impl Host {
    pub fn this() -> Host {
        let names = rustix::system::uname();
        let cpu =
            field("/proc/cpuinfo", "model name").unwrap_or_else(|| names.machine().to_string_lossy().into());
        Host { cpu, kernel: names.release().to_string_lossy().into() }
    }
}

/// Running totals at one moment. Each is None where it cannot be had.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub at: Instant,
    /// Of all CPUs, whoever used them, interrupts included.
    pub host_cpu: Option<Duration>,
    pub server_cpu: Option<Duration>,
    pub server_resident_bytes: Option<u64>,
    /// By the server's own count.
    pub accepted: Option<u64>,
}

impl Usage {
    pub fn now(server: Option<u32>) -> Usage {
        Usage {
            at: Instant::now(),
            host_cpu: host_cpu(),
            server_cpu: server.and_then(process_cpu),
            server_resident_bytes: server.and_then(footprint::resident_bytes),
            accepted: None,
        }
    }
}

/// The value in the first line of the form `name: value`.
fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let (_, value) =
        text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
    Some(value.trim().to_owned())
}

/// The sum of some columns of clock ticks, as proc(5) lists them.
fn ticks(line: &str, columns: &[usize]) -> Option<Duration> {
    let words: Vec<_> = line.split_whitespace().collect();
    let sum: u64 = columns.iter().map(|&column| words.get(column)?.parse::<u64>().ok()).sum::<Option<_>>()?;
    Some(Duration::from_millis(sum * TICK_MILLISECONDS))
}

/// User, nice, system, hard and soft interrupts.
fn host_cpu() -> Option<Duration> {
    ticks(fs::read_to_string("/proc/stat").ok()?.lines().next()?, &[1, 2, 3, 6, 7])
}

/// User and system. The columns count from the end of the name, which may hold blanks.
fn process_cpu(pid: u32) -> Option<Duration> {
    ticks(fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(')')?.1, &[11, 12])
}
