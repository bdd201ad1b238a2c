//! Takes running engines from one topology to the next.
//!
//! A reconfiguration is a list of steps, and no worker is given a step until all have finished the one before. Each
//! call is short, and messages flow in between. So workers hold different topologies only during
//! [`ReconfigurationStep::Install`], when no new message can reach a link that they disagree about. Such a link has no
//! session either, unless it [follows](super::handover) its session.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use matip_record::{self as record, LinkId, WorkerId};
use parking_lot::Mutex;

use crate::batcher::Batcher;
use crate::egress::Link;
use crate::environment::Environment;
use crate::topology::{Topology, TopologyDiff};
use crate::worker_message::WorkerMessage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReconfigurationStep {
    /// Starts to end the sessions that cannot stay, and defers opens like theirs.
    Block,
    /// Waits until those sessions are gone, and the links that move await nothing from the log.
    Drain,
    /// Records new links and admin states.
    Record,
    /// Waits until what the worker has recorded is committed, and it has read what others had committed before.
    Commit,
    /// Stops accepting messages, as if the log were behind.
    Pause,
    /// Gives up the links whose owner changes.
    Migrate,
    /// Switches to the new topology.
    Install,
    /// Waits for all that sessions have said to their links' old owners, and passes that on to the new ones.
    Flush,
    /// Ends the block and the pause. Before `Migrate` or `Install`, this calls the reconfiguration off.
    Resume,
}

pub struct Reconfiguration {
    pub(crate) diff: Arc<TopologyDiff>,
    /// The links that are between two owners.
    migrating: Mutex<Vec<Link>>,
    /// The worker messages that reached the old owners of links which had left.
    pub(super) forwarded: Mutex<Vec<WorkerMessage>>,
}

impl Reconfiguration {
    /// The worker that writes the records, so that they keep their order.
    pub const RECORDER: WorkerId = WorkerId(0);

    /// `new` has to be a [successor](Topology::successor) of `old`.
    pub fn new(old: Arc<Topology>, new: Arc<Topology>) -> Arc<Reconfiguration> {
        let (migrating, forwarded) = Default::default();
        Arc::new(Reconfiguration { diff: Arc::new(TopologyDiff::new(old, new)), migrating, forwarded })
    }

    pub fn steps(&self) -> Vec<ReconfigurationStep> {
        use ReconfigurationStep::*;
        let moves = self.moving().next().is_some();
        let settles = moves || self.diff.links.iter().any(|link| link.recounts);
        let grows = self.diff.added_links().next().is_some();
        let records = grows || self.diff.changed_admin_states().next().is_some();
        let steps = [
            (Block, true),
            (Drain, true),
            (Record, records),
            (Commit, records),
            (Pause, settles || grows),
            // After the first commit every message is in the log. After the second, its link's owner has it.
            (Commit, settles),
            (Commit, settles),
            (Drain, self.keeps_sessions()),
            (Migrate, moves),
            (Install, true),
            (Flush, self.keeps_sessions()),
            (Resume, true),
        ];
        steps.into_iter().filter_map(|(step, needed)| needed.then_some(step)).collect()
    }

    /// The links that go to another worker. They lose their sessions for it, unless they follow them.
    pub fn moving(&self) -> impl Iterator<Item = LinkId> {
        self.diff.new.links().map(|(id, _)| id).filter(|&id| self.diff.link(id).moves)
    }

    /// Whether any link moves while its session stays.
    pub fn keeps_sessions(&self) -> bool {
        self.diff.links.iter().any(|link| link.follows)
    }

    pub(crate) fn hand_over(&self, links: Vec<Link>) {
        self.migrating.lock().extend(links);
    }

    pub(crate) fn take_links_for(&self, worker: WorkerId) -> Vec<Link> {
        self.migrating.lock().extract_if(.., |link| self.diff.new.link(link.id).owner == worker).collect()
    }
}

/// Records the new links and admin states.
pub fn record(diff: &TopologyDiff, env: &Environment, batcher: &mut Batcher) {
    let mut records = Vec::new();
    diff.added_links()
        .for_each(|(id, link)| record::write_link(&mut records, id, &link.name, Default::default()));
    append(&records, env, batcher);
    write_admin_states(diff, &diff.new, env, batcher);
}

/// If the reconfiguration was called off, records again the admin states that stay in force.
pub fn undo_unless_installed(diff: &TopologyDiff, env: &Environment, batcher: &mut Batcher) {
    if !Arc::ptr_eq(&env.topology, &diff.new) {
        write_admin_states(diff, &diff.old, env, batcher);
    }
}

/// Records the state that `topology` gives each link whose state the diff changes.
fn write_admin_states(diff: &TopologyDiff, topology: &Topology, env: &Environment, batcher: &mut Batcher) {
    let mut records = Vec::new();
    for id in diff.changed_admin_states() {
        topology.find(id).inspect(|link| record::write_admin_state(&mut records, id, link.admin_state));
    }
    append(&records, env, batcher);
}

fn append(records: &[u8], env: &Environment, batcher: &mut Batcher) {
    if env.worker == Reconfiguration::RECORDER && env.durable {
        record::split(records).for_each(|record| batcher.room_for(record.len()).extend_from_slice(record));
    }
}

/// A worker's wait in [`ReconfigurationStep::Commit`]. The flag is relaxed, since that worker alone uses it.
#[derive(Default)]
pub struct CommitWait(Option<Arc<AtomicBool>>);

impl CommitWait {
    /// The first call begins the wait.
    pub fn is_over(&mut self, env: &Environment, batcher: &mut Batcher) -> bool {
        if self.0.is_none() {
            let committed = self.0.insert(Arc::default()).clone();
            batcher.reply_after_commit(Box::new(move || committed.store(true, Relaxed)), env);
        }
        self.0.take_if(|committed| committed.load(Relaxed)).is_some()
    }
}
