//! What a switch's process takes.

use std::fs;

use anyhow::{Context, Result};
use matip_switch::lab::process::Switch;

/// `field` is `VmRSS` for now, or `VmHWM` for the peak.
pub fn resident_megabytes(switch: &Switch, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", switch.pid()))?;
    let line = status.lines().find(|line| line.starts_with(field));
    let kibibytes = line.and_then(|line| line.split_whitespace().nth(1)).context("no such field in /proc")?;
    Ok(kibibytes.parse::<f64>()? * 1024.0 / 1e6)
}
