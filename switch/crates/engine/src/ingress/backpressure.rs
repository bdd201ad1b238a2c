//! Decides when a sender has to wait, and keeps the waiting connections in line.

use std::collections::VecDeque;
use std::time::Duration;

use matip_common::time::Time;
use matip_record::LinkId;

use crate::batcher::Batcher;
use crate::environment::Environment;
use crate::routing::{Purpose, RoutedDelivery, Target};
use crate::topology::LinkEntry;
use crate::worker_message::{ConnectionId, SessionId};

/// Another worker sends no message when it makes room in a queue, so waiting connections are checked this often.
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// What keeps a message from being accepted now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocker {
    /// The log is behind. That passes within a commit or two, whatever any peer does.
    Commit,
    Disk,
    /// The queue of a link that the message is for.
    Link(LinkId),
    /// The sender's own `rate_limit`.
    Rate(LinkId),
    /// An operator holds the sender's intake.
    Hold(LinkId),
}

#[derive(Default)]
pub struct Backpressure {
    /// The connections that wait for each blocker, longest wait first.
    waiting: Vec<(Blocker, VecDeque<ConnectionId>)>,
    retry_all: bool,
    /// The sessions without BATAP that the switch is closing. Limits give way to their links, since the messages that
    /// such a session leaves unread would be lost.
    exempt: Vec<(SessionId, LinkId)>,
}

/// How far one round of waking has got.
pub struct WakeCursor {
    retrying: VecDeque<ConnectionId>,
    line: usize,
}

impl Backpressure {
    /// Checks all that can hold up any message from `link`.
    #[inline(always)]
    pub(super) fn check_sender(
        &self,
        link: LinkId,
        entry: &LinkEntry,
        env: &Environment,
        batcher: &Batcher,
    ) -> Result<(), Blocker> {
        match () {
            () if batcher.is_disk_full() => Err(Blocker::Disk),
            () if batcher.is_behind() => Err(Blocker::Commit),
            () if self.is_held(link, entry) => Err(Blocker::Hold(link)),
            () if self.is_over_rate(link, entry, env) => Err(Blocker::Rate(link)),
            () => Ok(()),
        }
    }

    /// Checks that every link has room that a message from `from` is routed to.
    #[inline(always)]
    pub(super) fn check_targets<'a>(
        &self,
        from: LinkId,
        deliveries: impl Iterator<Item = RoutedDelivery<'a>>,
        env: &Environment,
    ) -> Result<(), Blocker> {
        for delivery in deliveries {
            if let (Target::Link(link), Purpose::Delivery | Purpose::Copy) =
                (delivery.target, delivery.purpose)
                && let entry = env.topology.link(link)
                && entry.pushes_back()
                && (entry.is_congested() || !self.is_exempt(from))
            {
                return Err(Blocker::Link(link));
            }
        }
        Ok(())
    }

    fn still_blocks(&self, blocker: Blocker, env: &Environment, batcher: &Batcher) -> bool {
        match blocker {
            Blocker::Commit => batcher.is_behind(),
            Blocker::Disk => batcher.is_disk_full(),
            Blocker::Link(link) => env.topology.link(link).pushes_back(),
            Blocker::Rate(link) => self.is_over_rate(link, env.topology.link(link), env),
            Blocker::Hold(link) => self.is_held(link, env.topology.link(link)),
        }
    }

    #[inline(always)]
    fn is_held(&self, link: LinkId, entry: &LinkEntry) -> bool {
        entry.admin_state.intake_held && !self.is_exempt(link)
    }

    #[inline(always)]
    fn is_over_rate(&self, link: LinkId, entry: &LinkEntry, env: &Environment) -> bool {
        entry
            .rate_limiter
            .as_ref()
            .is_some_and(|it| !it.allows(env.now) && !env.stopping && !self.is_exempt(link))
    }

    #[cold]
    fn is_exempt(&self, link: LinkId) -> bool {
        self.exempt.iter().any(|&(_, other)| other == link)
    }

    pub fn exempt(&mut self, session: SessionId, link: LinkId) {
        if !self.exempt.contains(&(session, link)) {
            self.exempt.push((session, link));
            self.retry_all();
        }
    }

    pub fn wait(&mut self, connection: ConnectionId, blocker: Blocker) {
        match self.waiting.iter_mut().find(|(other, _)| *other == blocker) {
            Some((_, line)) => line.push_back(connection),
            None => self.waiting.push((blocker, VecDeque::from([connection]))),
        }
    }

    pub fn session_ended(&mut self, session: SessionId, was_waiting: bool) {
        self.exempt.retain(|&(other, _)| other != session);
        if was_waiting {
            self.waiting.iter_mut().for_each(|(_, line)| line.retain(|&other| other != session.connection()));
        }
    }

    /// Has the next round wake every waiting connection, whatever it waits for.
    pub fn retry_all(&mut self) {
        self.retry_all = true;
    }

    pub fn start_waking(&mut self) -> WakeCursor {
        let lines =
            if std::mem::take(&mut self.retry_all) { std::mem::take(&mut self.waiting) } else { Vec::new() };
        WakeCursor { retrying: lines.into_iter().flat_map(|(_, line)| line).collect(), line: 0 }
    }

    /// Connections are woken one at a time, so that one which fills the room again goes to the back of the line.
    pub fn next_to_wake(
        &mut self,
        cursor: &mut WakeCursor,
        env: &Environment,
        batcher: &Batcher,
    ) -> Option<ConnectionId> {
        cursor.retrying.pop_front().or_else(|| {
            cursor.line +=
                self.waiting[cursor.line..].iter().position(|line| self.can_move(line, env, batcher))?;
            self.waiting[cursor.line].1.pop_front()
        })
    }

    fn can_move(
        &self,
        (blocker, line): &(Blocker, VecDeque<ConnectionId>),
        env: &Environment,
        batcher: &Batcher,
    ) -> bool {
        !line.is_empty() && !self.still_blocks(*blocker, env, batcher)
    }

    pub(super) fn due(&self, env: &Environment, batcher: &Batcher) -> Time {
        if self.retry_all || self.waiting.iter().any(|line| self.can_move(line, env, batcher)) {
            return env.now;
        }
        if self.waiting.iter().all(|(_, line)| line.is_empty()) {
            Time::NEVER
        } else {
            env.now + POLL_INTERVAL
        }
    }
}
