//! What a session and its link's home say to each other. They may be on different workers.
//!
//! ```text
//! session                         home
//!   Join          ------------->
//!                 <-------------  Seated, or Collided
//!   Resume        ------------->
//!                 <-------------  Lend ...        while the seat has credit
//!   Delivered ... ------------->
//!                 <-------------  Evict           if a newer session needs the seat
//!   Pause         ------------->
//!   Returned ...  ------------->                  also for a loan that arrives too late
//!   Draining      ------------->                  if it gives up its seat with input unread
//!   Left          ------------->                  once all that it received is committed
//!                 <-------------  Proceed         to those that were seated behind it
//! ```

use matip_record::{LinkId, WorkerId};

use super::ConnectionId;
use super::parcel::Parcel;

/// Names one session among all workers. A later session on the same connection has another name, so
/// nothing meant for the earlier one can reach it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SessionId(u64);

impl SessionId {
    pub fn new(worker: WorkerId, connection: ConnectionId, number: u32) -> SessionId {
        debug_assert!(connection.0 < 1 << 24);
        SessionId(u64::from(number) << 32 | (connection.0 as u64) << 8 | u64::from(worker.0))
    }

    pub fn worker(self) -> WorkerId {
        WorkerId(self.0 as u8)
    }

    pub fn connection(self) -> ConnectionId {
        ConnectionId((self.0 as u32 >> 8) as usize)
    }
}

pub enum WorkerMessage {
    /// `yields`: this open came from the lower address, so it loses if it crosses one of ours.
    Join {
        link: LinkId,
        session: SessionId,
        yields: bool,
    },
    /// `behind`: its messages have to wait for connections that are draining.
    Seated {
        session: SessionId,
        behind: bool,
    },
    Proceed(SessionId),
    Refused(SessionId, matip_wire::matip::Refusal),
    Lend(SessionId, Box<Parcel>),
    Delivered(SessionId, Box<Parcel>),
    Returned(SessionId, Box<Parcel>),
    Evict(SessionId),
    /// A session of the link is over UDP, which cannot carry the very longest packets.
    Datagrams(LinkId),
    Pause(LinkId, SessionId),
    Resume(LinkId, SessionId),
    Draining(LinkId, SessionId),
    /// A session has ended with messages that were not acknowledged: in all their tries, or none at all.
    Unacknowledged {
        link: LinkId,
        timed_out: bool,
    },
    Left(LinkId, SessionId),
}
