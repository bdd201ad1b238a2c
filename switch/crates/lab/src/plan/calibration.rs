//! The runs of `matip bench --calibrate`. They differ in one thing at a time, so that each cost can be told apart.

use std::time::Duration;

use crate::bench::RunConfig;
use crate::bench::switch::{LocalSwitch, SwitchSettings};
use crate::bench::workload::Workload;

pub const DEFAULT_DURATION: Duration = Duration::from_millis(500);

const BASE: Workload = Workload::uniform(128, 8);

/// Each workload, and whether it goes through the journal.
const RUNS: [(Workload, bool); 7] = [
    (Workload { window: 1, ..BASE }, false),
    (BASE, false),
    (Workload { message_bytes: 1500, ..BASE }, false),
    (Workload { fan_out: 3, ..BASE }, false),
    // With this much in flight, the journal's throughput is the limit, not the wait for each commit.
    (Workload { window: 32, ..BASE }, true),
    (Workload { message_bytes: 1500, ..BASE }, true),
    (Workload { rate: Some(5000.0), ..BASE }, true),
];

/// Returns the runs for [`crate::bench::run_interleaved`]. `switch` supplies the program and the backend.
pub fn runs(config: &RunConfig, switch: &LocalSwitch) -> Vec<(LocalSwitch, RunConfig)> {
    let own = |sync| LocalSwitch {
        program: switch.program.clone(),
        settings: SwitchSettings { batap: true, sync, ..switch.settings },
    };
    RUNS.map(|(workload, sync)| (own(sync), RunConfig { workload, ..config.clone() })).into()
}
