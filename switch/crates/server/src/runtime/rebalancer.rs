//! The thread that moves links to the workers of their sessions.
//!
//! A NIC's hash picks a session's worker, so most links start with another owner, and each of their messages then crosses
//! between two cores twice more. A move pauses all intake for a few commits, so it is only made for much traffic.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use tracing::{debug, info};

use super::control::Control;
use super::cores;

const PERIOD: Duration = Duration::from_millis(250);
/// Links are moved once so many messages have crossed to their session's worker.
const REMOTE_DISPATCHES: u64 = 10_000;
/// The least time between two moves, however often partners reconnect.
const REST: Duration = Duration::from_secs(10);

/// The thread ends when `control` has been dropped. A switch with one worker needs none.
pub fn start(control: &Arc<Control>) -> Result<()> {
    if control.cores().len() > 1 {
        let (busy_cores, control) = (control.cores().to_vec(), Arc::downgrade(control));
        let run = move || {
            cores::avoid(&busy_cores);
            run(&control);
        };
        std::thread::Builder::new().name("rebalancer".into()).spawn(run).context("cannot start a thread")?;
    }
    Ok(())
}

fn run(control: &Weak<Control>) {
    let mut crossed = 0;
    loop {
        std::thread::sleep(PERIOD);
        let Some(control) = control.upgrade() else { return };
        if !control.channels.is_dismissed() {
            crossed += control.take_remote_dispatches().unwrap_or(0);
        }
        if crossed >= REMOTE_DISPATCHES {
            match control.follow_sessions() {
                Ok(0) => {}
                Ok(links) => info!(links, "moved links to the workers of their sessions"),
                Err(error) => debug!(%error, "cannot move links to the workers of their sessions"),
            }
            drop(control);
            crossed = 0;
            std::thread::sleep(REST);
        }
    }
}
