//! Reads a process's memory use from proc(5). `process` is a process ID, or "self".

use std::fmt::Display;
use std::fs;

pub fn resident_bytes(process: impl Display) -> Option<u64> {
    bytes(process, "VmRSS:")
}

pub fn peak_resident_bytes(process: impl Display) -> Option<u64> {
    bytes(process, "VmHWM:")
}

fn bytes(process: impl Display, label: &str) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<u64>().ok()? << 10)
}
