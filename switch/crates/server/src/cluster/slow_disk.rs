//! Every acknowledgement waits for the leader's own disk, but only for the faster half of the others. So a leader
//! whose disk is much slower than theirs hands over.

use std::sync::Arc;
use std::time::Duration;

use matip_common::limits::CARRIER_LOSS;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::node::Node;
use super::transport::{AdminRequest, Introduction};

/// A disk whose writes take so long is slow.
pub const SLOW_WRITE: Duration = Duration::from_millis(100);
/// Another is faster if it takes no more than this part of the time.
const FASTER_BY: u32 = 4;
const ROUND: Duration = Duration::from_millis(250);
/// How long a finding has to hold.
const PATIENCE: Duration = Duration::from_secs(5);
/// Each attempt costs the partners their sessions.
const ATTEMPT_PAUSE: Duration = Duration::from_mins(1);
/// It may be the leader's work that makes a disk slow. So a node that has handed over does not count as faster for
/// this long, and the lead does not go round.
pub const HOLD_DOWN: Duration = Duration::from_hours(1);

#[derive(Clone, Copy, PartialEq)]
enum Finding {
    Sound,
    NoneIsFaster,
    OthersAreFaster,
}

fn is_faster(other: &Introduction, own: Duration) -> bool {
    other.fit && other.condition.as_ref().is_some_and(|it| !it.held_down && it.write_time <= own / FASTER_BY)
}

impl Node {
    pub(super) async fn mind_write_time(self: Arc<Self>) {
        let (mut last, mut since) = (Finding::Sound, Instant::now());
        loop {
            sleep(ROUND).await;
            let own = self.cx.store.write_time();
            let finding = match own >= SLOW_WRITE && self.is_serving() {
                false => Finding::Sound,
                true if self.others_are_majority(|other| is_faster(other, own)) => Finding::OthersAreFaster,
                true => Finding::NoneIsFaster,
            };
            if finding != last {
                (last, since) = (finding, Instant::now());
            }
            match finding {
                Finding::Sound => {}
                // Without traffic, every node's figure would stay as it is.
                _ if since.elapsed() < PATIENCE => drop(timeout(PATIENCE, self.raft.write_blank()).await),
                Finding::NoneIsFaster => self.cx.complain(format_args!(
                    "this node's disk takes {own:.0?} for a write, and no majority of the others is faster"
                )),
                Finding::OthersAreFaster => {
                    self.hand_to_faster(own).await;
                    sleep(ATTEMPT_PAUSE).await;
                    last = Finding::Sound;
                }
            }
        }
    }

    async fn hand_to_faster(&self, own: Duration) {
        // One that its partners reach less well would hand the lead back.
        let impairment = self.health.impairment(CARRIER_LOSS);
        let best = self.least_impaired(|other| is_faster(other, own)).await;
        let Some((_, node)) = best.filter(|(other, _)| *other <= impairment) else {
            return warn!(
                "this node's disk takes {own:.0?} for a write, and no faster node can serve as well"
            );
        };
        warn!(node, "this node's disk takes {own:.0?} for a write, so it hands the lead over");
        match self.carry_out(AdminRequest::Transfer { to: Some(node) }).await {
            Ok(()) => *self.was_slow.lock() = Some(Instant::now()),
            Err(error) => warn!("cannot hand the lead over: {error:#}"),
        }
    }
}
