//! What every part of a run shares: the virtual clock, the trace, the count of what happened, and the way
//! to fail. A run has its thread to itself, so all of it is kept per thread.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use matip_common::time::{Time, Timestamp};

/// What a run can be found to break.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Check {
    /// Promise 1: an acknowledgement left for something that a power cut would have lost.
    Durable,
    /// An acknowledgement named a serial under which its session had sent nothing.
    StrayAcknowledgement,
    /// Promise 2.
    Vanished,
    Counters,
    /// Promise 3.
    UnmarkedDuplicate,
    /// A message that cannot have left before was marked, as in the backlog of a link that was down.
    NeedlessMark,
    /// Promise 4.
    Priority,
    Order,
    /// Promise 5, and the right addressees.
    Text,
    /// Promise 6.
    Isolation,
    Memory,
    CleanStop,
    Retention,
    /// Work was left undone although the faults had ceased, on a disk that may have been full.
    Liveness,
    /// The journal failed, or would not open, although no fault gave it cause.
    Journal,
    /// The switch sent what MATIP or BATAP does not allow.
    Protocol,
    Panic,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub check: Check,
    pub detail: String,
}

/// Ends the run, unless the condition holds.
macro_rules! check {
    ($check:ident, $condition:expr, $($detail:tt)*) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::diary::fail($crate::diary::Check::$check, format!($($detail)*));
        }
    }};
}

pub fn fail(check: Check, detail: String) -> ! {
    std::panic::resume_unwind(Box::new(Violation { check, detail: format!("at {}: {detail}", clock()) }))
}

macro_rules! trace {
    ($($line:tt)*) => {
        if $crate::diary::is_tracing() {
            eprintln!("{} {}", $crate::diary::clock(), format_args!($($line)*));
        }
    };
}

macro_rules! happenings {
    ($($name:ident)*) => {
        /// What a campaign has to bring about at least once, or it has not shown what it claims to.
        #[derive(Clone, Copy, Debug)]
        pub enum Happening { $($name),* }

        pub const HAPPENINGS: &[Happening] = &[$(Happening::$name),*];
    };
}

happenings! {
    Acknowledged Arrived ArrivedMarked ArrivedWithPdm ArrivedTwice FannedOut GroupExpanded SerialWrapped
    Expired InterceptedQueueFull InterceptedAttempts InterceptedNoRoute InterceptedLoop
    PushedBack LeftUnacknowledged RepeatedBySwitch RepeatedByPeer FetchedFromDisk SessionReplaced SessionDrained
    ConnectionBroken BytesLostInFlight ConnectionHalfDead PeerHungUp PeerDown PeerFrozen ShortWrite
    ReconnectedOnAnotherWorker ReopenedOnSameConnection StoppedByPeer StoppedBySwitch
    AcknowledgementLost AcknowledgementLate AcknowledgementDoubled AcknowledgementInNextSession
    PowerCut Kill PowerCutAfterKill CrashWithinDiskWork CrashInRecovery FailedSync CleanStop
    WriteDropped WriteTorn NameChangeDropped TornTailCutOff
    DiskFull OverwriteRefused FullDiskRecovered
    SegmentRolled SegmentRemoved SegmentRecycled CheckpointWritten Carried
    Diverted DivertedMarked DrainedByAlternate HungDrainedByAlternate
    Moved Rerouted InterceptedByOperator Retried Redirected Discarded ArrivedMoved OrderMetFlight OrderMetFullDisk
    WorkersChanged LinkPutBackWithBacklog
    ChangedOver HomeChanged ChangeoverCutShort StartedWithOrders
    PriorityChecked OrderChecked DownBacklogCrashed IsolationChecked MemoryChecked RetentionChecked
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally(pub [u64; HAPPENINGS.len()]);

impl Tally {
    pub const NONE: Tally = Tally([0; _]);
}

thread_local! {
    static NOW: Cell<Time> = const { Cell::new(Time(0)) };
    static TRACING: Cell<bool> = const { Cell::new(false) };
    static DIGEST: Cell<u64> = const { Cell::new(0) };
    static TALLY: RefCell<Tally> = const { RefCell::new(Tally::NONE) };
}

pub fn begin(tracing: bool) {
    NOW.set(Time(0));
    TRACING.set(tracing);
    DIGEST.set(0);
    TALLY.set(Tally::NONE);
}

/// What happened, and a digest of when each byte was sent or stored.
pub fn end() -> (Tally, u64) {
    (TALLY.replace(Tally::NONE), DIGEST.get())
}

/// No two steps of a run have the same time, so times also tell what came first.
pub fn now() -> Time {
    NOW.get()
}

pub fn advance_to(time: Time) {
    NOW.set(time.max(Time(now().0 + 1)));
}

pub fn wall() -> Timestamp {
    Timestamp(1_800_000_000_000_000 + now().0 / 1000)
}

pub fn clock() -> String {
    format!("{:.6} s", now().0 as f64 / 1e9)
}

pub fn is_tracing() -> bool {
    TRACING.get()
}

pub fn count(happening: Happening) {
    add(happening, 1);
}

pub fn add(happening: Happening, times: u64) {
    TALLY.with_borrow_mut(|tally| tally.0[happening as usize] += times);
}

pub fn times(happening: Happening) -> u64 {
    TALLY.with_borrow(|tally| tally.0[happening as usize])
}

pub fn digest(bytes: &[u8]) {
    let mixed = DIGEST.get().rotate_left(7) ^ now().0 ^ u64::from(crc32fast::hash(bytes));
    DIGEST.set(mixed.wrapping_mul(0x9E37_79B9_7F4A_7C15));
}

/// Ways to draw from a seeded generator.
pub trait Dice {
    fn one_in(&mut self, times: u32) -> bool;
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T;
    /// A time from now, up to so many milliseconds ahead.
    fn within(&mut self, milliseconds: u64) -> Time;
}

impl Dice for fastrand::Rng {
    fn one_in(&mut self, times: u32) -> bool {
        self.u32(..times) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.usize(..choices.len())]
    }

    fn within(&mut self, milliseconds: u64) -> Time {
        now() + Duration::from_micros(self.u64(..=milliseconds * 1000))
    }
}
