//! The engine's step: timers, the log's answers, and the notes between sessions and their links' homes.

use std::time::Duration;

use matip_common::limits;
use matip_common::time::Time;
use matip_record::LinkId;
use matip_record::log::{FetchRequest, Log, LogResponse};
use matip_wire::matip::Refusal;

use super::batcher::FollowUp;
use super::{Counter, Engine, WorkerMessage};

/// Room may come free on another worker, which sends no note about it, so those who wait look this often.
const ROOM_CHECK: Duration = Duration::from_millis(2);

impl Engine {
    /// Moves everything as far as it goes without a backend. Returns whether the log had an answer.
    pub fn step(&mut self, log: &mut impl Log) -> bool {
        self.run_timers();
        self.cx.intake.disk_full = !log.has_room();
        self.wake_waiting();
        self.cx.laps.enter_pending(self.cx.now);
        self.cx.batcher.submit(log, self.cx.now, self.cx.wall);
        // Deliveries first: the parcels that they free are warm for the messages that commit.
        self.open_own_bag();
        let mut answered = false;
        while let Some(answer) = log.poll() {
            self.take_answer(answer);
            answered = true;
        }
        while let Some(follow_up) = self.cx.batcher.next_follow_up() {
            self.follow_up(follow_up);
        }
        self.links.dispatch(&mut self.connections, &mut self.cx);
        while self.open_own_bag() {
            self.links.dispatch(&mut self.connections, &mut self.cx);
        }
        while self.fetches_under_way < limits::FETCHES
            && let Some(fetch) = self.cx.fetches.pop_front()
        {
            self.fetches_under_way += 1;
            log.fetch(FetchRequest { bytes: fetch.bytes.min(self.cx.head_limit(true)), ..fetch });
        }
        answered
    }

    /// When there is next something to do, if nothing comes in before.
    pub fn due(&self) -> Time {
        let cx = &self.cx;
        let now = !cx.ready.is_empty() || cx.bags.iter().any(|bag| !bag.is_empty()) || self.links.has_work();
        let waiting = || cx.intake.waiting.iter().filter(|(_, line)| !line.is_empty());
        if now || cx.intake.retry_all || waiting().any(|(blocker, _)| !cx.is_blocked(*blocker)) {
            return cx.now;
        }
        let room = if waiting().next().is_some() { cx.now + ROOM_CHECK } else { Time::NEVER };
        room.min(cx.batcher.due()).min(cx.connection_timers.next()).min(cx.link_timers.next())
    }

    /// Handles and empties a bag of notes.
    #[inline]
    pub fn handle_messages(&mut self, bag: &mut Vec<WorkerMessage>) {
        for note in bag.drain(..) {
            self.handle(note);
        }
    }

    fn run_timers(&mut self) {
        while let Some(key) = self.cx.connection_timers.pop_due(self.cx.now) {
            if let Some(connection) = self.connections.get_mut(key) {
                connection.on_timer(&mut self.cx);
            }
        }
        while let Some(key) = self.cx.link_timers.pop_due(self.cx.now) {
            self.links.review_if_here(LinkId(key as u32));
        }
    }

    /// One at a time, so that a session which fills the room again goes to the back of the line.
    fn wake_waiting(&mut self) {
        if std::mem::take(&mut self.cx.intake.retry_all) {
            for (_, line) in std::mem::take(&mut self.cx.intake.waiting) {
                line.into_iter().for_each(|id| self.connections[id.0].unblock(&mut self.cx));
            }
        }
        for index in 0..self.cx.intake.waiting.len() {
            while !self.cx.is_blocked(self.cx.intake.waiting[index].0)
                && let Some(id) = self.cx.intake.waiting[index].1.pop_front()
            {
                self.connections[id.0].unblock(&mut self.cx);
            }
        }
    }

    #[inline]
    fn open_own_bag(&mut self) -> bool {
        let own = &mut self.cx.bags[self.cx.worker.index()];
        if own.is_empty() {
            return false;
        }
        let mut bag = std::mem::replace(own, std::mem::take(&mut self.spare_bag));
        self.handle_messages(&mut bag);
        self.spare_bag = bag;
        true
    }

    fn take_answer(&mut self, answer: LogResponse) {
        match answer {
            LogResponse::Committed { author, records } => {
                let (own, before) = (author == self.cx.worker, self.cx.counters.get(Counter::Accepted));
                self.links.committed(&records, own, &mut self.connections, &mut self.cx);
                if own {
                    // The messages of a batch arrived in the turn that submitted it.
                    let wait = self.cx.now - self.cx.batcher.committed(records.len());
                    let accepted = self.cx.counters.get(Counter::Accepted) - before;
                    self.cx.gauges.commit_times.add(wait.as_micros() as u64, accepted);
                }
            }
            LogResponse::Fetched { queue, until, records } => {
                self.fetches_under_way -= 1;
                self.links.fetched(queue, until, &records, &mut self.cx)
            }
        }
    }

    #[inline]
    fn follow_up(&mut self, follow_up: FollowUp) {
        match follow_up {
            FollowUp::Acknowledge(session, serial) => {
                if let Some(connection) = self.connections.get_mut(session.connection().0) {
                    connection.committed(session, serial, &mut self.cx);
                }
            }
            FollowUp::Leave(link, session) => self.cx.post_home(link, WorkerMessage::Left(link, session)),
            FollowUp::Horizon(queue) => self.links.horizon_committed(queue),
            FollowUp::Reply => self.replies.pop_front().into_iter().for_each(|reply| reply()),
        }
    }

    #[inline]
    fn handle(&mut self, note: WorkerMessage) {
        let Engine { connections, links, cx, .. } = self;
        match note {
            WorkerMessage::Lend(session, parcel) => connections.lend(session, parcel, cx),
            WorkerMessage::Delivered(session, parcel) => {
                links.delivered(parcel.queue.link, session, [parcel].into_iter(), cx)
            }
            WorkerMessage::Returned(session, parcel) => links.returned(session, parcel, cx),
            // Of a session that a changeover ended before it had a seat, while its link went to another worker.
            WorkerMessage::Join { link, .. } | WorkerMessage::Left(link, _) if !links.is_here(link) => {}
            WorkerMessage::Join { link, session, yields } => {
                if yields && links.dialled(link).any(|id| connections[id.0].is_offering()) {
                    cx.post(session.worker(), WorkerMessage::Refused(session, Refusal::Collision));
                } else {
                    let dialled = session.worker() == cx.worker
                        && links.dialled(link).any(|id| id == session.connection());
                    links.review(link).seats.join(session, dialled, cx);
                }
            }
            WorkerMessage::Datagrams(link) => links.review(link).fit_datagrams(),
            WorkerMessage::Pause(link, session) => links.review(link).seats.set_paused(session, true),
            WorkerMessage::Resume(link, session) => links.review(link).seats.set_paused(session, false),
            WorkerMessage::Left(link, session) => links.review(link).seats.leave(session, cx),
            WorkerMessage::Draining(link, session) => {
                links.review(link).seats.drain(session, cx);
                let id = session.connection();
                if let Some(connection) = connections.get(id.0).filter(|_| session.worker() == cx.worker) {
                    links.dial_ended(link, id, connection.has_served(cx.now), cx);
                }
            }
            WorkerMessage::Unacknowledged { link, timed_out } => {
                links.review(link).note_unacknowledged(timed_out, cx)
            }
            WorkerMessage::Seated { session, .. }
            | WorkerMessage::Refused(session, _)
            | WorkerMessage::Proceed(session)
            | WorkerMessage::Evict(session) => {
                let Some(connection) = connections.get_mut(session.connection().0) else { return };
                match note {
                    WorkerMessage::Seated { behind, .. } => connection.seat(session, Ok(behind), cx),
                    WorkerMessage::Refused(_, refusal) => connection.seat(session, Err(refusal), cx),
                    WorkerMessage::Proceed(_) => connection.proceed(session, cx),
                    _ => connection.evict(session, cx),
                }
            }
        }
    }
}
