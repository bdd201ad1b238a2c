//! What an operator may want to know. The engine reports these as values; another thread logs them.

use std::net::SocketAddr;
use std::{fmt, io};

use matip_record::{LinkId, MessageId, Reason};
use matip_wire::Address;
use matip_wire::matip::Refusal;

use super::Counter;

/// No event holds any of a message's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Denied {
        peer: SocketAddr,
    },
    /// A connection was closed at once, for a cap.
    Flooded {
        peer: SocketAddr,
        excess: super::gate::Excess,
    },
    Refused {
        peer: SocketAddr,
        refusal: Refusal,
    },
    /// A connection was ended while it carried no session.
    Dropped {
        peer: SocketAddr,
        cause: EndCause,
    },
    DialFailed {
        link: LinkId,
        peer: SocketAddr,
        cause: EndCause,
    },
    Opened {
        link: LinkId,
        peer: SocketAddr,
    },
    Ended {
        link: LinkId,
        peer: SocketAddr,
        cause: EndCause,
    },
    /// `link` is the one that the message came from, and `addressee` the first of those concerned.
    Intercepted {
        id: MessageId,
        link: LinkId,
        addressee: Option<Address>,
        reason: Reason,
        /// Without a journal there is no intercept to keep it in.
        kept: bool,
    },
    /// The messages for `link` begin or cease to go by its alternate.
    Diversion {
        link: LinkId,
        alternate: LinkId,
        begins: bool,
    },
    /// A message was taken out of the queue of `link`.
    Withdrawn {
        id: MessageId,
        link: LinkId,
        reason: Reason,
        kept: bool,
    },
    /// A message has waited for `link` as long as its `expire_after`.
    Expired {
        id: MessageId,
        link: LinkId,
    },
    /// The partner of `link` opens sessions and acknowledges nothing, or does so again.
    Responsiveness {
        link: LinkId,
        responds: bool,
    },
}

/// Why a session or a connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndCause {
    WrongVersion,
    WrongLength,
    DataBeforeOpen,
    NoOpen,
    CrowdedOut,
    Unproven,
    Refused(Refusal),
    Closed(u8),
    Reopened,
    HungUp,
    Broken(io::ErrorKind),
    Tls(matip_tls::TlsError),
    Replaced,
    Unacknowledged,
    NoFreeSerial,
    Silent,
    Overrun,
    Shutdown,
    Reconfigured,
    Operator,
}

impl EndCause {
    pub(super) fn counter(self) -> Option<Counter> {
        match self {
            EndCause::WrongVersion => Some(Counter::WrongVersion),
            EndCause::WrongLength => Some(Counter::WrongLength),
            EndCause::DataBeforeOpen => Some(Counter::DataBeforeOpen),
            EndCause::CrowdedOut => Some(Counter::CrowdedOut),
            EndCause::NoOpen | EndCause::Unproven => Some(Counter::NoOpen),
            EndCause::Tls(_) => Some(Counter::TlsFailed),
            EndCause::Replaced => Some(Counter::Replaced),
            EndCause::Unacknowledged | EndCause::NoFreeSerial | EndCause::Silent => Some(Counter::Unanswered),
            _ => None,
        }
    }

    /// Whether the connection may carry another session afterwards.
    pub(super) fn keeps_connection(self) -> bool {
        matches!(self, EndCause::Closed(_) | EndCause::Reopened)
    }

    /// Whether the switch ends the session of its own accord, and so says so with a close.
    pub(super) fn is_ours(self) -> bool {
        self.is_gentle() || self.counter() == Some(Counter::Unanswered)
    }

    /// Whether the peer is still heard and answered while the session ends.
    pub(super) fn is_gentle(self) -> bool {
        matches!(self, EndCause::Replaced | EndCause::Overrun) || self.is_planned()
    }

    /// Whether something waits for the connection to be gone.
    pub(super) fn is_awaited(self) -> bool {
        matches!(self, EndCause::Shutdown | EndCause::Reconfigured)
    }

    /// Whether a sound session is ended, which gets the time to finish what is in flight.
    pub fn is_planned(self) -> bool {
        matches!(self, EndCause::Shutdown | EndCause::Reconfigured | EndCause::Operator)
    }
}

impl fmt::Display for EndCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            EndCause::WrongVersion => "not MATIP: wrong version",
            EndCause::WrongLength => "not MATIP: packet length below 4",
            EndCause::DataBeforeOpen => "data before an open",
            EndCause::CrowdedOut => "no session yet, and a newer connection needed the room",
            EndCause::NoOpen => "no session opened in time",
            EndCause::Unproven => "it opened over UDP and did not answer the status query; see `udp_probe`",
            EndCause::Refused(refusal) => return write!(f, "the peer refused our open: {refusal}"),
            EndCause::Closed(0) => "the peer closed the session in good order",
            EndCause::Closed(code) => return write!(f, "the peer closed the session with code {code:02X}"),
            EndCause::Reopened => "the peer opened anew",
            EndCause::HungUp => "the peer closed the connection",
            EndCause::Broken(kind) => return kind.fmt(f),
            EndCause::Tls(fault) => return fault.fmt(f),
            EndCause::Replaced => "replaced by a newer session",
            EndCause::Unacknowledged => "a message was not acknowledged after all its tries",
            EndCause::NoFreeSerial => "no BATAP serial is free",
            EndCause::Silent => "status queries went unanswered",
            EndCause::Overrun => {
                "it sent more than could be held while it was pushed back, and is to repeat that"
            }
            EndCause::Shutdown => "the switch is stopping",
            EndCause::Reconfigured => "its link has changed",
            EndCause::Operator => "an operator closed it",
        })
    }
}
