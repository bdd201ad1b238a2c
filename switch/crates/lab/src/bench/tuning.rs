//! Finds the test bed's fastest [`NapiMode`] for a subject, while its traffic flows. Which one that is depends on the
//! subject, the workload and the kernel, so every subject is offered all of them in every trial.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::bed::NapiMode::{self, Receiver, ReceiverGro, Sender, Softirq};

/// Each mode has two turns, since a pause of the machine can spoil one. GRO is turned off only once, as that
/// loses the frames in veth's ring.
const TURNS: [NapiMode; 8] = [Softirq, Sender, Receiver, ReceiverGro, ReceiverGro, Receiver, Sender, Softirq];
/// Before the first turn, new sessions get half the warm-up to reach their speed, or at most this.
const MAX_RAMP_UP: Duration = Duration::from_secs(1);
const TURN: Duration = Duration::from_millis(40);

/// Leaves the fastest mode set, and returns it. `delivered` counts the messages so far.
pub fn tune(
    set: impl Fn(NapiMode) -> Result<()>,
    delivered: impl Fn() -> u64,
    warm_up: Duration,
) -> Result<NapiMode> {
    sleep(MAX_RAMP_UP.min(warm_up / 2));
    fastest(set, || {
        let (before, start) = (delivered(), Instant::now());
        sleep(TURN);
        (delivered() - before) as f64 / start.elapsed().as_secs_f64()
    })
}

/// A mode that this host does not allow is left out.
fn fastest(set: impl Fn(NapiMode) -> Result<()>, mut rate: impl FnMut() -> f64) -> Result<NapiMode> {
    let mut best: Option<(NapiMode, f64)> = None;
    for mode in TURNS {
        match set(mode).map(|()| rate()) {
            Ok(rate) if best.is_none_or(|(_, best)| rate > best) => best = Some((mode, rate)),
            Ok(_) => {}
            Err(error) => tracing::debug!("the test bed goes without the NAPI mode {mode:?}: {error:#}"),
        }
    }
    // A host that allows no mode at all has not changed the bed.
    best.map_or(Ok(Softirq), |(mode, _)| set(mode).map(|()| mode))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn the_mode_with_the_best_turn_stays_set_unless_the_host_refuses_it() {
        for (refused, expected) in [(None, Receiver), (Some(Receiver), Sender)] {
            let (current, mut turn) = (Cell::new(Softirq), 0);
            let set = |mode| {
                anyhow::ensure!(Some(mode) != refused);
                current.set(mode);
                Ok(())
            };
            let rate = || {
                turn += 1;
                match current.get() {
                    Receiver if turn > 3 => 9.0,
                    Sender => 5.0,
                    _ => 1.0,
                }
            };
            assert_eq!((fastest(set, rate).unwrap(), current.get()), (expected, expected));
        }
    }
}
