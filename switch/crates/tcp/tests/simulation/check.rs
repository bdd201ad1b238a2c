//! What a run can get wrong, and what it can be seen to cover.

#[derive(Clone, Copy, Debug)]
pub enum Check {
    /// Every byte that is sent or read is the right one, and a stream ends only after its last byte.
    Stream,
    /// Nothing is acknowledged, on the wire or to the application, that the receiver does not have.
    Delivery,
    /// A sender keeps within its peer's window and MSS, and a receiver does not take its window back.
    Window,
    /// Data and closes make progress whenever the network and the reader allow it.
    Stall,
    /// No connection breaks without cause, and both FINs are exchanged.
    Close,
    /// Buffers stay within their bounds, and an idle connection has none.
    Memory,
    /// The code under test does not panic.
    Panic,
}

pub struct Violation {
    pub check: Check,
    pub detail: String,
}

/// Ends the run with a [`Violation`] unless the condition holds.
macro_rules! check {
    ($check:ident, $condition:expr, $($detail:tt)+) => {
        if !$condition {
            use crate::simulation::check::{Check, Violation};
            std::panic::resume_unwind(Box::new(Violation { check: Check::$check, detail: format!($($detail)+) }));
        }
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occurrence {
    Completed,
    CompletedWithSmoltcp,
    Timeout,
    Sack,
    DuplicateSack,
    ShutWindow,
    SimultaneousClose,
    OurSequenceWraps,
    OurTimestampWraps,
    SmoltcpSequenceWraps,
    TooBigReport,
    BlackHole,
    PoolExhausted,
    WindowGrows,
    Aborted,
    SlowHandshake,
    LongSilence,
    LingerExpired,
    SmoltcpStalls,
}

impl Occurrence {
    /// A campaign that lacks one of these has stopped testing something.
    pub const EXPECTED: &[Occurrence] = {
        use Occurrence::*;
        &[
            CompletedWithSmoltcp,
            Timeout,
            Sack,
            DuplicateSack,
            ShutWindow,
            SimultaneousClose,
            OurSequenceWraps,
            OurTimestampWraps,
            SmoltcpSequenceWraps,
            TooBigReport,
            BlackHole,
            PoolExhausted,
            WindowGrows,
            Aborted,
            SlowHandshake,
            LongSilence,
            LingerExpired,
        ]
    };

    /// The reasons for which a connection may be left unfinished.
    pub const UNFINISHED: &[Occurrence] = {
        use Occurrence::*;
        &[Aborted, SlowHandshake, LongSilence, LingerExpired, SmoltcpStalls]
    };
}
