//! A leader whose own disk is full or hangs would keep its lease, since the others go on answering, and accept
//! nothing. So it hands over, if the others can do without it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::node::Node;
use super::transport::{AdminRequest, Introduction};
use super::types::NodeId;

const ROUND: Duration = Duration::from_millis(100);
/// Trouble that passes within so many leases costs less than the partners' sessions.
const PATIENCE_LEASES: u32 = 2;

impl Node {
    pub(super) async fn mind_disk(self: Arc<Self>) {
        let mut well = Instant::now();
        loop {
            sleep(ROUND).await;
            let trouble = if self.lease().is_some() { self.disk_trouble().await } else { None };
            match trouble {
                Some(_) if well.elapsed() < PATIENCE_LEASES * self.cx.settings.lease => continue,
                Some(_) if !self.others_are_majority(|other| other.fit) => continue,
                Some(trouble) => {
                    warn!("this node's disk {trouble}, so it hands the lead over");
                    if let Err(error) = self.carry_out(AdminRequest::Transfer { to: None }).await {
                        warn!("cannot hand the lead over: {error:#}");
                    }
                }
                None => {}
            }
            well = Instant::now();
        }
    }

    pub(super) fn disk_hangs(&self) -> bool {
        self.cx.store.has_stalled(self.cx.settings.lease)
    }

    /// Whether to give up waiting for it. A disk that is only slow still lets the sessions finish.
    pub(super) fn disk_is_stuck(&self) -> bool {
        self.cx.store.has_stalled(PATIENCE_LEASES * self.cx.settings.lease)
    }

    async fn disk_trouble(&self) -> Option<&'static str> {
        let store = &self.cx.store;
        // The journal is also out of room while it prepares a segment.
        let is_full = || timeout(self.cx.settings.lease, store.ask(|journal| journal.stats().full));
        if self.disk_hangs() {
            Some("does not finish a write")
        } else {
            (!store.has_room() && matches!(is_full().await, Ok(Ok(true)))).then_some("is full")
        }
    }

    /// Whether the other voters that `suit` are a majority.
    pub(super) fn others_are_majority(&self, suit: impl Fn(&Introduction) -> bool) -> bool {
        let members = self.with_metrics(|metrics| metrics.membership_config.clone());
        let heard = self.cx.heard();
        let others = heard.introductions.values().flatten();
        let suited: BTreeSet<NodeId> = others.filter(|other| suit(other)).map(|other| other.id).collect();
        let mut voters = members.membership().get_joint_config().iter();
        voters.all(|voters| 2 * voters.intersection(&suited).count() > voters.len())
    }
}
