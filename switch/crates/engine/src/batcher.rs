//! Gathers a worker's records into batches, and remembers what is to happen once each has committed.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::BytesMut;
use matip_common::time::{Time, Timestamp};
use matip_record as record;
use matip_record::log::{Log, RecordBatch};
use matip_record::{LinkId, Outcome, QueueId, WorkerId};
use matip_wire::batap::Serial;

use super::SessionId;

/// Batches are cut from buffers of this size, which come back into use when all readers have let go.
const ARENA_BYTES: usize = 128 << 10;
const SPARE_ARENAS: usize = 32;

/// Nobody waits for an outcome to commit, so outcomes wait this long for a batch that goes anyway.
const OUTCOME_PATIENCE: Duration = Duration::from_millis(10);
const OUTCOMES_PER_RECORD: usize = 1024;

pub enum FollowUp {
    Acknowledge(SessionId, Serial),
    Leave(LinkId, SessionId),
    Horizon(QueueId),
    Reply,
}

pub struct Batcher {
    author: WorkerId,
    open: BytesMut,
    readers: u64,
    arenas: VecDeque<BytesMut>,
    outcomes: Vec<Outcome>,
    outcomes_due: Time,
    sealed: VecDeque<RecordBatch>,
    /// When each batch that has yet to commit was submitted.
    submitted: VecDeque<Time>,
    sealed_count: u64,
    committed_count: u64,
    /// The bytes sealed and not yet committed, and how many there may be.
    pending_bytes: usize,
    pub credit_bytes: usize,
    /// The credit, while a pause has taken it away.
    paused: Option<usize>,
    /// Each with the number of batches that must have committed first.
    follow_ups: VecDeque<(u64, FollowUp)>,
}

impl Batcher {
    pub fn new(author: WorkerId, credit_bytes: usize) -> Batcher {
        Batcher {
            author,
            open: BytesMut::with_capacity(ARENA_BYTES),
            readers: author.bit(),
            arenas: VecDeque::new(),
            outcomes: Vec::new(),
            outcomes_due: Time::NEVER,
            sealed: VecDeque::new(),
            submitted: VecDeque::new(),
            sealed_count: 0,
            committed_count: 0,
            pending_bytes: 0,
            credit_bytes,
            paused: None,
            follow_ups: VecDeque::new(),
        }
    }

    /// Whether the log has to catch up before another message is taken.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.pending_bytes + self.open.len() >= self.credit_bytes
    }

    /// While it is paused, the log seems to be behind.
    pub fn set_paused(&mut self, paused: bool) {
        let credit = self.paused.take().unwrap_or(self.credit_bytes);
        (self.credit_bytes, self.paused) = if paused { (0, Some(credit)) } else { (credit, None) };
    }

    pub fn is_paused(&self) -> bool {
        self.paused.is_some()
    }

    pub fn is_settled(&self) -> bool {
        self.pending_bytes == 0
            && self.open.is_empty()
            && self.outcomes.is_empty()
            && self.follow_ups.is_empty()
    }

    /// The open batch, with room for a record of `length` bytes.
    #[inline]
    pub fn room_for(&mut self, length: usize) -> &mut BytesMut {
        if self.open.capacity() - self.open.len() < length {
            self.change_arena(length.max(ARENA_BYTES));
        }
        &mut self.open
    }

    #[cold]
    fn change_arena(&mut self, size: usize) {
        self.seal();
        let reclaimed = self.arenas.pop_front_if(|arena| arena.try_reclaim(size));
        let fresh = reclaimed.unwrap_or_else(|| BytesMut::with_capacity(size));
        if self.arenas.len() == SPARE_ARENAS {
            self.arenas.pop_front();
        }
        self.arenas.push_back(std::mem::replace(&mut self.open, fresh));
    }

    /// For the record last written. Making room for a record can start a new batch, so this comes after.
    #[inline]
    pub fn add_reader(&mut self, worker: WorkerId) {
        self.readers |= worker.bit();
    }

    #[inline]
    pub fn add_outcome(&mut self, outcome: Outcome, now: Time, wall: Timestamp) {
        if self.outcomes.is_empty() {
            self.outcomes_due = now + OUTCOME_PATIENCE;
        }
        self.outcomes.push(outcome);
        if self.outcomes.len() == OUTCOMES_PER_RECORD {
            self.write_outcomes(wall);
        }
    }

    pub fn write_outcomes(&mut self, wall: Timestamp) {
        if self.outcomes.is_empty() {
            return;
        }
        self.room_for(record::outcomes_length(self.outcomes.len()));
        record::write_outcomes(&mut self.open, wall, &self.outcomes);
        self.outcomes.clear();
        self.outcomes_due = Time::NEVER;
    }

    /// Has `follow_up` come due when all that was written so far is committed.
    #[inline]
    pub fn after_commit(&mut self, follow_up: FollowUp) {
        self.follow_ups.push_back((self.sealed_count + u64::from(!self.open.is_empty()), follow_up));
    }

    fn seal(&mut self) {
        if !self.open.is_empty() {
            let readers = std::mem::replace(&mut self.readers, self.author.bit());
            self.sealed_count += 1;
            self.pending_bytes += self.open.len();
            self.sealed.push_back(RecordBatch { author: self.author, readers, records: self.open.split() });
        }
    }

    pub fn submit(&mut self, log: &mut impl Log, now: Time, wall: Timestamp) {
        if !self.outcomes.is_empty() && (!self.open.is_empty() || self.outcomes_due <= now) {
            self.write_outcomes(wall);
        }
        self.seal();
        while let Some(batch) = self.sealed.pop_front() {
            self.submitted.push_back(now);
            log.append(batch);
        }
    }

    /// The oldest batch submitted, of `length` bytes, has committed. Returns when it was submitted.
    pub fn committed(&mut self, length: usize) -> Time {
        self.committed_count += 1;
        self.pending_bytes -= length;
        self.submitted.pop_front().expect("only what was submitted commits")
    }

    #[inline]
    pub fn next_follow_up(&mut self) -> Option<FollowUp> {
        let committed = self.committed_count;
        self.follow_ups.pop_front_if(|(needed, _)| *needed <= committed).map(|(_, follow_up)| follow_up)
    }

    /// When `submit` or `next_follow_up` next has something to do.
    pub fn due(&self) -> Time {
        let follows = self.follow_ups.front().is_some_and(|(needed, _)| *needed <= self.committed_count);
        if follows || !self.open.is_empty() || !self.sealed.is_empty() { Time(0) } else { self.outcomes_due }
    }
}
