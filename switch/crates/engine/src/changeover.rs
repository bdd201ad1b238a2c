//! Takes running engines from one topology to the next.
//!
//! A changeover is a list of steps, and no worker is given a step until all have finished the one before. Each
//! call is short, and messages flow in between. So workers hold different topologies only during
//! [`Step::Adopt`], and then neither an open nor a message can reach a link that they disagree about.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use matip_record as record;
use matip_record::{LinkId, WorkerId};
use matip_wire::matip::Hld;
use parking_lot::{Mutex, MutexGuard};

use super::context::Context;
use super::link::Link;
use super::{Connection, EndCause, Engine, Topology};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReconfigurationStep {
    /// Starts to end the sessions that cannot stay, and has new ones like them wait.
    Block,
    /// Waits until they are gone.
    Drain,
    /// Records new links and orders.
    Record,
    /// Waits until what the worker has recorded is committed, and it has read what others had committed before.
    Commit,
    /// Stops taking messages in, as if the log were behind.
    Pause,
    /// Gives up the links whose home changes.
    Migrate,
    Install,
    /// Lifts the bar and the pause. Before [`Step::Emigrate`] or [`Step::Adopt`], this calls the changeover off,
    /// and takes back the orders that were recorded for it.
    Resume,
}

pub struct Reconfiguration {
    old: Arc<Topology>,
    new: Arc<Topology>,
    /// By link number.
    passages: Vec<Passage>,
    /// The links that are between two homes.
    #[expect(clippy::vec_box, reason = "links come boxed")]
    emigrants: Mutex<Vec<Box<Link>>>,
}

/// What a changeover means for one link.
#[derive(Clone, Copy, Default)]
pub(super) struct Passage {
    /// None of its sessions can stay.
    pub reopens: bool,
    pub moves: bool,
    /// It is not to dial meanwhile.
    pub redials: bool,
    /// It gets a `queue_limit`, so its depth has to be counted while nothing is on the way to it.
    pub recounts: bool,
}

impl Reconfiguration {
    /// The worker that writes the records, so that they keep their order.
    pub const RECORDER: WorkerId = WorkerId(0);

    /// `new` has to be a [successor](Topology::successor) of `old`.
    pub fn new(old: Arc<Topology>, new: Arc<Topology>) -> Arc<Reconfiguration> {
        let passage = |(id, after): (LinkId, &super::topology::LinkEntry)| {
            let before = old.find(id);
            let moves = before.is_some_and(|before| before.owner != after.owner);
            let terms = (before.and_then(|before| before.config.as_deref()), after.config.as_deref());
            let reopens = moves || !before.is_some_and(|before| before.keeps_sessions_as(after));
            let [was_limited, is_limited] =
                [terms.0, terms.1].map(|terms| terms.is_some_and(|terms| terms.queue_limit.is_some()));
            Passage {
                reopens,
                moves,
                redials: reopens || terms.0.map(|terms| &terms.dial) != terms.1.map(|terms| &terms.dial),
                recounts: is_limited && !was_limited,
            }
        };
        let passages = new.links().map(passage).collect();
        Arc::new(Reconfiguration { old, new, passages, emigrants: Mutex::default() })
    }

    pub fn steps(&self) -> Vec<ReconfigurationStep> {
        let moves = self.passages.iter().any(|passage| passage.moves);
        let settles = moves || self.passages.iter().any(|passage| passage.recounts);
        let grows = self.passages.len() > self.old.links().count();
        let records = grows || self.new_orders().next().is_some();
        let steps = [
            (ReconfigurationStep::Block, true),
            (ReconfigurationStep::Drain, true),
            (ReconfigurationStep::Record, records),
            (ReconfigurationStep::Commit, records),
            (ReconfigurationStep::Pause, settles || grows),
            // After the first, every message has committed. After the second, its link's home has it.
            (ReconfigurationStep::Commit, settles),
            (ReconfigurationStep::Commit, settles),
            (ReconfigurationStep::Migrate, moves),
            (ReconfigurationStep::Install, true),
            (ReconfigurationStep::Resume, true),
        ];
        steps.into_iter().filter_map(|(step, needed)| needed.then_some(step)).collect()
    }

    /// The links that go to another worker, and lose their sessions for it.
    pub fn moving(&self) -> impl Iterator<Item = LinkId> {
        self.new.links().map(|(id, _)| id).filter(|&id| self.passage(id).moves)
    }

    fn new_orders(&self) -> impl Iterator<Item = LinkId> {
        let before = |id| self.old.find(id).map(|link| link.admin_state).unwrap_or_default();
        self.new.links().filter(move |(id, link)| link.admin_state != before(*id)).map(|(id, _)| id)
    }

    pub(super) fn passage(&self, link: LinkId) -> Passage {
        self.passages[link.index()]
    }

    #[expect(clippy::vec_box, reason = "links come boxed")]
    pub(super) fn emigrants(&self) -> MutexGuard<'_, Vec<Box<Link>>> {
        self.emigrants.lock()
    }

    /// Whether a session stays as it is. `sender` is the HLD in its open.
    pub(super) fn keeps(&self, link: LinkId, peer: SocketAddr, dialled: bool, sender: Option<Hld>) -> bool {
        !self.passage(link).reopens
            && match dialled {
                true => self.new.terms(link).dial.contains(&peer),
                false => self.new.link_for(peer.ip(), sender) == Some(link),
            }
    }

    pub(super) fn ends(&self, connection: &Connection) -> bool {
        match connection.link {
            Some(link) => {
                !self.keeps(link, connection.peer(), connection.dialled.is_some(), connection.sender)
            }
            None => !self.new.allows(connection.peer().ip()),
        }
    }
}

impl Context {
    /// What the changeover under way, if any, means for a link.
    pub fn passage(&self, link: LinkId) -> Passage {
        self.changeover.as_ref().map(|changeover| changeover.passage(link)).unwrap_or_default()
    }
}

impl Engine {
    /// Returns whether this worker has finished the step. If not, it is to be given the same step again.
    pub fn reconfigure(&mut self, changeover: &Arc<Reconfiguration>, step: ReconfigurationStep) -> bool {
        match step {
            ReconfigurationStep::Block => {
                self.leave_changeover();
                self.cx.changeover = Some(changeover.clone());
                self.end_where(EndCause::Reconfigured, |connection| changeover.ends(connection));
                changeover.moving().for_each(|link| self.links.review_if_here(link));
            }
            ReconfigurationStep::Drain => {
                let lingers =
                    |connection: &Connection| connection.link.is_some() && changeover.ends(connection);
                return !self.connections.iter().any(|(_, connection)| lingers(connection))
                    && self.links.have_vacated(changeover);
            }
            ReconfigurationStep::Record => self.record_changes(changeover),
            ReconfigurationStep::Commit => return self.has_committed(),
            ReconfigurationStep::Pause => self.cx.batcher.set_paused(true),
            ReconfigurationStep::Migrate => return self.links.emigrate(changeover, &mut self.cx),
            ReconfigurationStep::Install => self.adopt(changeover),
            ReconfigurationStep::Resume => self.resume(),
        }
        true
    }

    /// Closes the link's sessions on this worker in good order, and returns how many connections that ends.
    pub fn close_sessions(&mut self, link: LinkId) -> usize {
        self.end_where(EndCause::Operator, |connection| {
            connection.link == Some(link) && connection.current_session().is_some()
        })
    }

    pub(super) fn end_where(&mut self, cause: EndCause, ends: impl Fn(&Connection) -> bool) -> usize {
        let ending = self.connections.iter_mut().filter(|(_, connection)| ends(connection));
        ending.map(|(_, connection)| connection.end(cause, &mut self.cx)).count()
    }

    fn record_changes(&mut self, changeover: &Reconfiguration) {
        let mut records = Vec::new();
        for (id, link) in changeover.new.links().skip(changeover.old.links().count()) {
            record::write_link(&mut records, id, &link.name, Default::default());
        }
        for id in changeover.new_orders() {
            record::write_admin_state(&mut records, id, changeover.new.link(id).admin_state);
        }
        self.record(&records);
    }

    /// Forgets the changeover under way. If that was called off, the journal gets the orders that stay in force.
    fn leave_changeover(&mut self) {
        self.awaited_commit = None;
        let Some(changeover) = self.cx.changeover.take() else { return };
        if !Arc::ptr_eq(&self.cx.topology, &changeover.new) {
            let mut records = Vec::new();
            for id in changeover.new_orders() {
                changeover
                    .old
                    .find(id)
                    .inspect(|link| record::write_admin_state(&mut records, id, link.admin_state));
            }
            self.record(&records);
        }
    }

    fn record(&mut self, records: &[u8]) {
        if self.cx.worker != Reconfiguration::RECORDER || !self.cx.durable {
            return;
        }
        for record in record::split(records) {
            self.cx.batcher.room_for(record.len()).extend_from_slice(record);
        }
    }

    /// The flag is relaxed, since this worker alone sets and reads it.
    fn has_committed(&mut self) -> bool {
        if self.awaited_commit.is_none() {
            let committed = self.awaited_commit.insert(Arc::new(AtomicBool::new(false))).clone();
            self.after_commit(Box::new(move || committed.store(true, Relaxed)));
        }
        self.awaited_commit.take_if(|committed| committed.load(Relaxed)).is_some()
    }

    fn adopt(&mut self, changeover: &Reconfiguration) {
        // A source that is no longer allowed could still connect until now.
        self.end_where(EndCause::Reconfigured, |connection| changeover.ends(connection));
        let cx = &mut self.cx;
        cx.topology = changeover.new.clone();
        cx.memory_budget = cx.topology.memory_budget();
        cx.gate.census = cx.topology.census.clone();
        self.links.adopt(changeover, cx);
        self.connections.iter_mut().for_each(|(_, connection)| connection.adopt_terms(cx));
    }

    fn resume(&mut self) {
        self.leave_changeover();
        self.cx.batcher.set_paused(false);
        self.links.review_all();
        self.connections.iter_mut().for_each(|(_, connection)| connection.lift_bar(&mut self.cx));
        // A message that waits for one link may be routed to another by now.
        self.cx.intake.retry_all = true;
    }
}
