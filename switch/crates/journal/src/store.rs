//! The journal as a value: batches in, commits and chores out. [`super::service`] gives it threads and a clock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use matip_common::time::Timestamp;
use matip_record as record;
use matip_record::WorkerId;
use matip_record::log::{FetchRequest, LogResponse, RecordBatch};
use parking_lot::Mutex;
use tracing::{info, warn};

use super::archive::{Coverage, Extent};
use super::batch_reader::BatchReader;
use super::checkpoint::Checkpoint;
use super::disk::Disk;
use super::error::Result;
pub use super::fetching::PlannedFetch;
use super::fetching::WideRecords;
use super::format::BatchHeader;
use super::index::Place;
use super::queue_index::QueueIndex;
use super::read_plan::ReadPlan;
use super::replica::log_metadata::{EntryHeader, RaftLogMetadata};
use super::replica::{Replica, Spot};
use super::retention::{Pressure, Retention};
use super::shelf::Shelf;
use super::stats::JournalStats;
use super::task::{BackgroundTask, TaskResult};
use super::writer::SegmentWriter;
use super::{checkpoint, format, newest};

/// Until a later batch vouches for it, damage to the last one would pass for a torn tail. If none comes this
/// soon, an empty one is written.
const VOUCH_AFTER: Duration = Duration::from_millis(100);
/// How often a full disk is tried again.
const SPACE_RETRY: Duration = Duration::from_millis(250);
/// The undelivered messages that one commit carries forward.
const CARRY_BYTES: u64 = 512 << 10;

pub struct Journal {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) queue_index: QueueIndex,
    pub(super) shelf: Shelf,
    pub(super) writer: SegmentWriter,
    pub(super) replica: Option<Replica>,
    retention: Retention,
    /// Where the archive is whole from, and what that means.
    coverage: (Spot, Coverage),
    oldest_needed: u32,
    waiting: VecDeque<RecordBatch>,
    /// The batches in the commit being written. If `unwritten`, that found no space, and the ledger is ahead of
    /// the disk.
    staged: Vec<RecordBatch>,
    unwritten: bool,
    unvouched: bool,
    /// Whether the newest segment has more than its opening and empty batches.
    has_news: bool,
    /// The oldest segment's undelivered records that are still to be read, and those read but not yet written.
    to_carry: VecDeque<Place>,
    pub(super) carried: BytesMut,
    /// Only those who carry out fetches lock it.
    wide_records: Arc<Mutex<WideRecords>>,
    checkpoint: Option<Checkpoint>,
    since_checkpoint: u64,
    pub(super) chore_running: bool,
    /// When the disk last had no space for a spare, unless it has had since, or none is wanted.
    no_space: Option<Timestamp>,
    had_room: bool,
    /// The bytes of an operator's changes that wait for room.
    room_wanted: Option<u64>,
}

/// When there is room for an operator's changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Now,
    /// It is being made.
    Soon,
    /// Not before something is delivered or given up, or the disk has more.
    None,
}

impl Journal {
    /// `replayed` is how much recovery had to read.
    pub(super) fn new(
        disk: Arc<dyn Disk>,
        mut ledger: QueueIndex,
        shelf: Shelf,
        retention: Retention,
        writer: SegmentWriter,
        replayed: u64,
    ) -> Journal {
        // A checkpoint does not say what was finished with before it.
        ledger.note_finished_in(shelf.newest().number);
        Journal {
            oldest_needed: shelf.oldest().number,
            retention,
            coverage: Default::default(),
            disk,
            queue_index: ledger,
            shelf,
            writer,
            replica: None,
            waiting: VecDeque::new(),
            staged: Vec::new(),
            unwritten: false,
            unvouched: false,
            has_news: true,
            to_carry: VecDeque::new(),
            carried: BytesMut::new(),
            wide_records: Arc::default(),
            checkpoint: None,
            since_checkpoint: replayed,
            chore_running: false,
            no_space: None,
            had_room: true,
            room_wanted: None,
        }
    }

    pub fn queue_index(&self) -> &QueueIndex {
        &self.queue_index
    }

    pub fn extent(&mut self) -> Extent {
        let Spot { segment: newest, offset: end } = self.settled_end();
        Extent { salt: self.writer.last.salt, oldest: self.shelf.oldest().number, newest, end }
    }

    pub fn has_room(&self) -> bool {
        self.shelf.has_room_for_messages(self.queue_index.live_bytes) && !self.unwritten
    }

    fn wants_spare(&self) -> bool {
        self.shelf.wants_spare(self.queue_index.live_bytes)
    }

    /// For changes of so many `bytes` that write messages in the place of others, which is how an operator drains a
    /// full disk. They use it no further, since retention wins back what they replace.
    pub fn room_for_changes(&mut self, bytes: u64) -> Room {
        let bytes = self.waiting.iter().fold(bytes, |sum, batch| sum + batch.records.len() as u64);
        self.room_wanted = Some(bytes);
        if self.unwritten {
            Room::None
        } else if self.shelf.has_room_for_changes(bytes) {
            Room::Now
        } else if self.no_space.is_none() || self.can_win_room() {
            Room::Soon
        } else {
            Room::None
        }
    }

    fn can_win_room(&self) -> bool {
        self.shelf.size().0 > 1 && self.queue_index.has_finished_from(self.shelf.oldest().number)
    }

    pub fn coverage(&self) -> Coverage {
        self.coverage.1
    }

    /// A node that was sent a snapshot lacks what was delivered while it was away.
    pub(super) fn update_reach(&mut self) -> Result<()> {
        let first = Spot { segment: self.shelf.oldest().number, offset: 0 };
        let RaftLogMetadata { base, since, .. } = self.queue_index.log_metadata;
        let start = if base.is_some() { first.max(since) } else { first };
        if start != self.coverage.0 {
            let next = Spot { segment: start.segment + 1, offset: 0 };
            let header = self.header_at(start)?.or(self.header_at(next)?).unwrap_or(self.writer.last);
            let has_predecessors = start > Spot { segment: 1, offset: 0 };
            self.coverage =
                (start, Coverage { oldest: header.time, first_id: header.next_id, has_predecessors });
        }
        Ok(())
    }

    fn header_at(&self, spot: Spot) -> Result<Option<BatchHeader>> {
        let Some(segment) = self.shelf.get(spot.segment) else { return Ok(None) };
        let mut scan = BatchReader::open(&*self.disk, format::segment_name(segment.number), segment.length)?;
        Ok(scan.header_at(spot.offset)?.map(|frame| frame.header))
    }

    fn observe_clock(&mut self, now: Timestamp) -> Result<()> {
        let segments = (self.shelf.oldest().number, self.shelf.newest().number);
        self.retention.ageing.observe(now, segments, self.writer.last, &*self.disk)
    }

    pub fn append(&mut self, batch: RecordBatch) {
        self.waiting.push_back(batch);
    }

    /// Commits as much of what waits as fits, with one write and one sync, and has each reader told. Returns
    /// whether it wrote anything. After an error nothing may be acknowledged any more.
    pub fn commit(&mut self, now: Timestamp, mut tell: impl FnMut(WorkerId, LogResponse)) -> Result<bool> {
        self.observe_clock(now)?;
        if !self.unwritten {
            if self.needs_segment() {
                self.roll(now)?;
            }
            self.stage_carried();
            self.stage_waiting(now);
        }
        let has_records = self.writer.staged() > format::HEADER_LEN as u64;
        let vouch = self.unvouched && now.since(self.writer.last.time) >= VOUCH_AFTER;
        // Retention goes by what the last header says is needed.
        let frees = self.advance_oldest_needed() > self.writer.last.oldest_needed;
        if !(has_records || vouch || frees) || !self.write(now)? {
            return Ok(false);
        }
        self.unvouched = has_records;
        self.has_news |= has_records;
        self.staged.drain(..).for_each(|batch| batch.commit(&mut tell));
        Ok(true)
    }

    /// Vouches for the last batch, at shutdown.
    pub fn close(&mut self, now: Timestamp) -> Result<()> {
        if self.unvouched && !self.unwritten {
            self.observe_clock(now)?;
            self.write(now)?;
        }
        Ok(())
    }

    fn advance_oldest_needed(&mut self) -> u32 {
        while self.oldest_needed < self.shelf.newest().number
            && self.queue_index.live_bytes_in(self.oldest_needed) == 0
        {
            self.oldest_needed += 1;
        }
        self.oldest_needed
    }

    fn write(&mut self, now: Timestamp) -> Result<bool> {
        let written = self.writer.commit(&self.queue_index, self.oldest_needed, now)?;
        self.shelf.add_used(written.unwrap_or(0));
        self.since_checkpoint += written.unwrap_or(0);
        self.unwritten = written.is_none();
        Ok(written.is_some())
    }

    /// A record that is too long for any segment makes an empty one grow. Three headers' room is always left: for
    /// a batch of its own if it is an entry, and for the empty batches that may follow.
    fn fits(&self, length: usize) -> bool {
        let staged = self.writer.staged();
        staged + (length + 3 * format::HEADER_LEN) as u64 <= self.shelf.left()
            || (!self.has_news && staged == format::HEADER_LEN as u64)
    }

    fn may_write(&self, batch: &RecordBatch) -> bool {
        self.writer.staged() + batch.records.len() as u64 <= self.shelf.room_for_batches(&self.queue_index)
    }

    fn needs_segment(&self) -> bool {
        let waiting =
            || self.waiting.front().filter(|batch| self.may_write(batch)).map(|batch| batch.records.len());
        let full = record::length(&self.carried).or_else(waiting).is_some_and(|length| !self.fits(length));
        let stale =
            self.has_news && self.retention.is_stale(&self.shelf, &self.queue_index) && !self.wants_spare();
        (full || stale) && self.shelf.spare_bytes() > 0
    }

    fn roll(&mut self, now: Timestamp) -> Result<()> {
        let spare = self.shelf.take_spare().expect("rolling needs a spare");
        let number = self.shelf.newest().number + 1;
        let oldest_needed = self.advance_oldest_needed();
        let mut writer = SegmentWriter::new(
            self.disk.clone(),
            format::spare_name(spare.number),
            number,
            self.writer.last,
        )?;
        let used = open_segment(&mut writer, &mut self.queue_index, oldest_needed, now)?;
        let Some(used) = used else {
            self.shelf.add_spare(spare);
            return Ok(());
        };
        // A node's newest segments can be taken back, and its cluster has them anyway.
        if self.replica.is_none() {
            newest::advance(&*self.disk, number)?;
        }
        self.shelf.push(number, spare.length, used);
        self.shelf.set_opened(number, now);
        (self.writer, self.has_news, self.unvouched) = (writer, false, false);

        let checkpoint_bytes = self.queue_index.live_deliveries * checkpoint::ENTRY_LEN as u64;
        if self.checkpoint.is_none()
            && self.since_checkpoint >= (4 * self.shelf.segment_bytes).max(4 * checkpoint_bytes)
        {
            self.checkpoint = Some(Checkpoint::take(&self.queue_index, number, self.writer.last));
            self.since_checkpoint = 0;
        }
        Ok(())
    }

    fn stage_waiting(&mut self, now: Timestamp) {
        while self
            .waiting
            .front()
            .is_some_and(|batch| self.fits(batch.records.len()) && self.may_write(batch))
            && let Some(mut batch) = self.waiting.pop_front()
        {
            if let Some(replica) = &mut self.replica
                && let Some((mark, _)) = EntryHeader::split(&batch.records)
            {
                let offset = self.writer.begin_batch(&self.queue_index, now);
                replica.staged(mark.id.index, Spot { segment: self.shelf.newest().number, offset });
            }
            self.writer.stage(&mut batch.records, &mut self.queue_index);
            self.staged.push(batch);
        }
    }

    /// Each record is brought up to date first: its shares may have been delivered since it was read.
    fn stage_carried(&mut self) {
        while let Some(length) = record::length(&self.carried).filter(|&length| self.fits(length)) {
            let record = &mut self.carried[..length];
            if self.queue_index.bring_up_to_date(record) {
                self.writer.stage(record, &mut self.queue_index);
            }
            self.carried.advance(length);
        }
    }

    /// If not, the ledger is ahead of the disk, and nothing may be read by it.
    pub(super) fn is_written(&self) -> bool {
        !self.unwritten
    }

    pub(super) fn reading(&self, places: Vec<Place>) -> ReadPlan {
        let pin =
            |segment| self.shelf.get(segment).expect("an undelivered message's segment is kept").pin.clone();
        ReadPlan::new(places, self.writer.last.salt, pin)
    }

    /// Hands the fetch back while the ledger is ahead of the disk.
    pub fn plan_fetch(&self, mut fetch: FetchRequest) -> std::result::Result<PlannedFetch, FetchRequest> {
        if self.unwritten {
            return Err(fetch);
        }
        let (mut slots, mut bytes) = (Vec::new(), 0);
        let all = self
            .queue_index
            .index(fetch.queue)
            .into_iter()
            .flat_map(|index| index.range(fetch.from..fetch.until));
        let mut until = fetch.until;
        for (position, slot) in all.filter(|(_, slot)| slot.reason.is_none()) {
            if bytes >= fetch.bytes {
                until = position;
                break;
            }
            bytes += slot.location.length as usize;
            slots.push(slot);
        }
        fetch.until = until;
        let reading = self.reading(slots.iter().map(|slot| slot.location).collect());
        Ok(PlannedFetch { fetch, slots, reading, cache: self.wide_records.clone() })
    }

    /// The next chore, unless one is under way. Its result is to be given to [`Journal::finish_chore`].
    pub fn next_task(&mut self, now: Timestamp) -> Result<Option<BackgroundTask>> {
        let short = self.wants_spare();
        self.no_space = self.no_space.filter(|_| short);
        self.report_room();
        self.update_reach()?;
        if self.chore_running
            || self.unwritten
            || self.replica.as_ref().is_some_and(|replica| replica.cutting)
        {
            return Ok(None);
        }
        let chore = if short && self.no_space.is_none_or(|then| now.since(then) >= SPACE_RETRY || now < then)
        {
            Some(self.shelf.prepare(self.shelf.segment_bytes, None, self.queue_index.live_bytes))
        } else if let Some(checkpoint) = self.checkpoint.take() {
            Some(BackgroundTask::Checkpoint(checkpoint))
        } else {
            self.retention.measure(&self.shelf, self.queue_index.live_bytes, &*self.disk, now)?;
            let pressure = self.pressure();
            self.retire_oldest(pressure)?
        };
        self.chore_running = chore.is_some();
        Ok(chore)
    }

    fn pressure(&mut self) -> Pressure {
        let lacks_room = |bytes: &u64| !self.shelf.has_room_for_changes(*bytes) && self.can_win_room();
        self.room_wanted = self.room_wanted.filter(lacks_room);
        if !self.wants_spare() {
            Pressure::None
        } else if self.room_wanted.is_some()
            || self.waiting.front().is_some_and(|batch| !self.may_write(batch))
        {
            Pressure::Stuck
        } else {
            Pressure::DiskFull
        }
    }

    fn retire_oldest(&mut self, pressure: Pressure) -> Result<Option<BackgroundTask>> {
        if self.replica.as_ref().is_some_and(|replica| replica.held.is_some()) {
            return Ok(None);
        }
        let oldest = self.shelf.oldest().number;
        self.look_up_opening(oldest + 1)?;
        self.look_up_opening(self.shelf.newest().number)?;
        let carrying = !self.to_carry.is_empty() && self.queue_index.live_bytes_in(oldest) > 0;
        if !self.carried.is_empty()
            || !(carrying || self.retention.should_retire(&self.shelf, &self.queue_index, pressure))
        {
            return Ok(None);
        }
        if oldest < self.writer.last.oldest_needed {
            if !self.may_retire(oldest)? || self.shelf.is_oldest_being_read() {
                return Ok(None);
            }
            self.retention.note_removal(&self.shelf);
            let segment = self.shelf.pop();
            self.to_carry.clear();
            self.update_reach()?;
            if pressure == Pressure::None {
                return Ok(Some(BackgroundTask::Remove(oldest)));
            }
            self.no_space = None;
            return Ok(Some(self.shelf.prepare(segment.length, Some(oldest), self.queue_index.live_bytes)));
        }
        if !carrying {
            self.to_carry = self.queue_index.places_in(oldest).into();
        }
        let mut bytes = 0;
        let places = std::iter::from_fn(|| {
            let place = self.to_carry.pop_front_if(|_| bytes < CARRY_BYTES)?;
            bytes += u64::from(place.length);
            Some(place)
        });
        let places: Vec<_> = places.collect();
        Ok((!places.is_empty()).then(|| BackgroundTask::CarryForward(self.reading(places))))
    }

    /// A segment of the archive is not read at start-up. One whose opening is damaged counts as new.
    fn look_up_opening(&mut self, number: u32) -> Result<()> {
        if self.shelf.get(number).is_some_and(|segment| segment.opened.is_none()) {
            let opening = self.header_at(Spot { segment: number, offset: 0 })?;
            self.shelf.set_opened(number, opening.unwrap_or(self.writer.last).time);
        }
        Ok(())
    }

    pub fn finish_task(&mut self, done: TaskResult, now: Timestamp) {
        self.chore_running = false;
        match done {
            TaskResult::Prepared(spare) => {
                self.shelf.add_spare(spare);
                self.no_space = None;
            }
            TaskResult::NoSpace => self.no_space = Some(now),
            TaskResult::Carried(records) => self.carried = records,
            TaskResult::Unfinished(checkpoint) => self.checkpoint = Some(checkpoint),
            TaskResult::Nothing => {}
        }
    }

    pub fn stats(&self) -> JournalStats {
        let (segments, bytes) = self.shelf.size();
        let (undelivered_bytes, intercepted) = (self.queue_index.live_bytes, self.queue_index.intercepted);
        let (oldest, cut_short) = (self.coverage().oldest, self.retention.cut_short);
        JournalStats {
            bytes,
            segments,
            undelivered_bytes,
            intercepted,
            full: !self.had_room,
            oldest,
            cut_short,
        }
    }

    /// Merely waiting for a spare to be written is not worth a word. Nor is the room for one more message that a
    /// shrinking backlog gives on a full disk.
    fn report_room(&mut self) {
        let directory = || self.disk.path("").display().to_string();
        if self.had_room && !self.has_room() && (self.no_space.is_some() || self.unwritten) {
            warn!(directory = directory(), "the disk is full: senders are pushed back, and delivery goes on");
            self.had_room = false;
        } else if !self.had_room && self.has_room() && self.no_space.is_none() {
            info!(directory = directory(), "the disk has room again");
            self.had_room = true;
        }
    }

    /// How long it may be left alone if nothing comes in.
    pub fn idle_timeout(&self) -> Duration {
        if self.unvouched || self.wants_spare() || self.unwritten {
            VOUCH_AFTER / 2
        } else {
            Duration::from_secs(1)
        }
    }

    /// Records the links, some of which may be new, and where their queues stand.
    pub(super) fn write_links(&mut self) {
        let mut records = Vec::new();
        self.queue_index.write_links(&mut records);
        self.waiting.push_back(RecordBatch { author: WorkerId(0), readers: 0, records: records[..].into() });
    }

    /// Has an empty batch follow the last one, unless another does.
    pub(super) fn vouch_soon(&mut self) {
        self.unvouched = true;
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty() || self.unwritten
    }
}

/// Writes a segment's opening batch, and only then names it. Returns that batch's length, if there was space.
pub(super) fn open_segment(
    writer: &mut SegmentWriter,
    ledger: &mut QueueIndex,
    oldest_needed: u32,
    now: Timestamp,
) -> Result<Option<u64>> {
    let mut records = Vec::new();
    ledger.write_links(&mut records);
    if ledger.log_metadata != RaftLogMetadata::default() {
        ledger.log_metadata.write_record(&mut records);
    }
    writer.stage(&mut records, ledger);
    let used = writer.commit(ledger, oldest_needed, now)?;
    if used.is_some() {
        writer.publish()?;
    }
    Ok(used)
}
