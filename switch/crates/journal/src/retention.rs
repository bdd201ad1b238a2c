//! The rules for when the oldest segment goes. What is undelivered in it has to be written again first, so each rule
//! weighs that against the gain.

use std::time::Duration;

use matip_common::time::Timestamp;
use matip_config as config;
use tracing::{info, warn};

use super::ageing::Ageing;
use super::disk::Disk;
use super::error::{During, Result};
use super::queue_index::QueueIndex;
use super::shelf::{SPARE_ONE_IN, SPARE_SEGMENTS, Shelf, UPKEEP_BYTES_PER_SECOND};

/// Without a `retain_size`, the archive leaves one byte in so many of its file system free.
pub const KEPT_FREE_ONE_IN: u64 = 5;
const MEASURE_EVERY: Duration = Duration::from_secs(1);
/// Some file systems take a while to count a removed file as free, and one removal must not lead to the next.
const MEASURE_AFTER_REMOVAL: Duration = Duration::from_secs(10);
/// Where others have filled the file system, the journal may still have a twentieth of it, up to this.
const LEAST_ALLOWANCE: u64 = 10 << 30;

/// Why room is needed at the archive's expense.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    None,
    DiskFull,
    /// Not even outcomes can be written, or what an operator does to drain the disk.
    Stuck,
}

pub struct Retention {
    pub ageing: Ageing,
    retain_for: Duration,
    retain_size: Option<u64>,
    /// The bytes that the segments may take, when that was measured, and for how long it holds.
    allowance: u64,
    measured: Timestamp,
    holds_for: Duration,
    /// Whether the last segment to go went before its time.
    pub cut_short: bool,
}

impl Retention {
    pub fn new(settings: &config::Journal, ageing: Ageing) -> Retention {
        Retention {
            ageing,
            retain_for: settings.retain_for,
            retain_size: settings.size_limit(),
            allowance: settings.retain_size,
            measured: Timestamp(0),
            holds_for: Duration::ZERO,
            cut_short: false,
        }
    }

    /// Without a `retain_size`, the segments may take what leaves a share of the file system free. No chore may be
    /// under way.
    pub fn measure(
        &mut self,
        shelf: &Shelf,
        backlog_bytes: u64,
        disk: &dyn Disk,
        now: Timestamp,
    ) -> Result<()> {
        if self.retain_size.is_some()
            || now.since(self.measured).max(self.measured.since(now)) < self.holds_for
        {
            return Ok(());
        }
        let space = disk.space().during("measure", disk, "")?;
        // A new segment is begun before the oldest goes.
        let spares = (SPARE_SEGMENTS + 1) * shelf.segment_bytes + backlog_bytes / SPARE_ONE_IN;
        let set_aside = space.size / KEPT_FREE_ONE_IN + spares;
        let left = (space.free + shelf.size().1 + shelf.spare_bytes()).saturating_sub(set_aside);
        // A file system that gives no size has only a full disk for a limit.
        self.allowance =
            if space.size == 0 { u64::MAX } else { left.max(LEAST_ALLOWANCE.min(space.size / 20)) };
        (self.measured, self.holds_for) = (now, MEASURE_EVERY);
        Ok(())
    }

    fn age(&self, shelf: &Shelf, number: u32) -> Option<Duration> {
        Some(self.ageing.age(number, shelf.get(number)?.opened?))
    }

    /// Whether the newest segment is to be closed although it has room. Otherwise a quiet switch would keep its
    /// messages long past their age.
    pub fn is_stale(&self, shelf: &Shelf, ledger: &QueueIndex) -> bool {
        let (newest, most) = (shelf.newest().number, (self.retain_for / 8).max(Duration::from_secs(1)));
        ledger.has_finished_from(newest) && self.age(shelf, newest).is_some_and(|age| age > most)
    }

    /// For how long the oldest segment has been closed, if that is past its time.
    fn overdue(&self, shelf: &Shelf) -> Option<Duration> {
        self.age(shelf, shelf.oldest().number + 1).filter(|age| *age >= self.retain_for)
    }

    pub fn should_retire(&self, shelf: &Shelf, ledger: &QueueIndex, pressure: Pressure) -> bool {
        let (oldest, (segments, bytes)) = (shelf.oldest(), shelf.size());
        let (live, live_here) = (ledger.live_bytes, ledger.live_bytes_in(oldest.number));
        let garbage = shelf.used().saturating_sub(live);
        let gains = |least: u64| live_here <= oldest.used / 2 || garbage >= least.max(shelf.segment_bytes);
        // For its age alone a backlog is rewritten only to be rid of what lies in or behind it, and seldom.
        let is_worth_it = |age: Duration| {
            live_here == 0
                || ledger.has_finished_from(oldest.number)
                    && (gains(live) || age.as_secs() >= live / UPKEEP_BYTES_PER_SECOND)
        };
        segments > 1
            && (self.overdue(shelf).is_some_and(is_worth_it)
                || (bytes > self.allowance && gains(live))
                || (pressure >= Pressure::DiskFull && gains(live / 4))
                || pressure == Pressure::Stuck)
    }

    /// To be told right before the oldest segment goes.
    pub fn note_removal(&mut self, shelf: &Shelf) {
        let age = self.age(shelf, shelf.oldest().number + 1).unwrap_or_default();
        let cut_short = self.overdue(shelf).is_none();
        if cut_short && !self.cut_short {
            let kept = humantime::format_duration(Duration::from_secs(age.as_secs()));
            let is_by_size = self.retain_size.is_some_and(|most| shelf.size().1 > most);
            let cause = if is_by_size { "`retain_size` is reached" } else { "its disk is short of room" };
            warn!(%kept, "the archive keeps messages for less than `retain_for`, since {cause}");
        } else if self.cut_short && !cut_short {
            info!("the archive keeps messages for `retain_for` again");
        }
        (self.cut_short, self.holds_for) = (cut_short, MEASURE_AFTER_REMOVAL);
    }
}
