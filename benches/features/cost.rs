//! Measures what a piece of work costs: its time, and the CPU time of the switch and of the commands.

use std::fs;
use std::ops::AddAssign;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use matip_lab::process::SwitchProcess;

/// Work is repeated until it has taken this long, since the kernel reports CPU time in ticks of 10 ms.
const ENOUGH: Duration = Duration::from_millis(500);
/// A limit on the repeats of work that takes much longer to prepare than to do.
const MOST_RUNS: u32 = 30;

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub runs: u32,
    /// How many messages, routes or the like all runs have dealt with.
    pub units: u64,
    pub wall: Duration,
    pub switch_cpu: Duration,
    pub command_cpu: Duration,
}

impl Cost {
    /// Times one run of `work`, which returns how many units it has dealt with.
    pub fn of(switches: &[SwitchProcess], work: impl FnOnce() -> Result<u64>) -> Result<Cost> {
        let cpu = || {
            let of_switches = switches.iter().map(|switch| cpu_time(switch.pid(), OWN));
            anyhow::Ok((of_switches.sum::<Result<Duration>>()?, cpu_time(std::process::id(), CHILDREN)?))
        };
        let (before, begin) = (cpu()?, Instant::now());
        let (units, wall, after) = (work()?, begin.elapsed(), cpu()?);
        Ok(Cost { runs: 1, units, wall, switch_cpu: after.0 - before.0, command_cpu: after.1 - before.1 })
    }

    /// Adds up as many runs as it takes for a steady figure.
    pub fn repeated(mut run: impl FnMut() -> Result<Cost>) -> Result<Cost> {
        let mut total = Cost::default();
        while total.wall < ENOUGH && total.runs < MOST_RUNS {
            total += run()?;
        }
        Ok(total)
    }

    /// The microseconds of `time` that fall to one unit.
    pub fn per_unit(&self, time: Duration) -> f64 {
        time.as_secs_f64() * 1e6 / self.units as f64
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, more: Cost) {
        self.runs += more.runs;
        self.units += more.units;
        self.wall += more.wall;
        self.switch_cpu += more.switch_cpu;
        self.command_cpu += more.command_cpu;
    }
}

/// Where `utime` and `cutime` stand in /proc/PID/stat, after the name. `stime` and `cstime` follow them.
const OWN: usize = 11;
const CHILDREN: usize = 13;

fn cpu_time(pid: u32, field: usize) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit_once(')').context("a process has no name")?.1.split_whitespace();
    let ticks = fields.skip(field).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?;
    Ok(Duration::from_secs(1) * ticks / rustix::param::clock_ticks_per_second() as u32)
}
