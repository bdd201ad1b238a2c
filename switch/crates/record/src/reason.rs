//! Why a message, or a share of one, needs an operator.

use std::fmt;

use matip_wire::envelope;

/// Why something is in the intercept. The journal stores the numbers, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reason {
    NoAddressee = 1,
    NoOrigin = 2,
    MalformedOrigin = 3,
    TooManyAddresses = 4,
    MalformedAddress = 5,
    NoRoute = 6,
    Loop = 7,
    ForgedOrigin = 8,
    TooLong = 9,
    QueueFull = 10,
    TooManyAttempts = 11,
    NoSerial = 12,
    Operator = 13,
    NoneOurs = 14,
    Circulating = 15,
    SeveralMessages = 16,
}

impl Reason {
    /// Every reason, in the order of the codes.
    pub const ALL: [Self; 16] = [
        Self::NoAddressee,
        Self::NoOrigin,
        Self::MalformedOrigin,
        Self::TooManyAddresses,
        Self::MalformedAddress,
        Self::NoRoute,
        Self::Loop,
        Self::ForgedOrigin,
        Self::TooLong,
        Self::QueueFull,
        Self::TooManyAttempts,
        Self::NoSerial,
        Self::Operator,
        Self::NoneOurs,
        Self::Circulating,
        Self::SeveralMessages,
    ];

    const SPECIAL_CASES: [(Self, Self); 3] = [
        (Self::NoRoute, Self::NoneOurs),
        (Self::Loop, Self::Circulating),
        (Self::TooManyAddresses, Self::SeveralMessages),
    ];

    pub fn code(self) -> u8 {
        self as u8
    }

    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code).checked_sub(1)?).copied()
    }

    pub fn is_special_case(self) -> bool {
        self.to_record().1
    }

    /// Its code in a record, and whether it is a special case of the reason with that code. Records reach all nodes of
    /// a cluster, and one that knows only the general reason still finds the share in its intercept.
    pub(super) fn to_record(self) -> (u8, bool) {
        let general = Self::SPECIAL_CASES.iter().find(|(_, special)| *special == self);
        general.map_or((self.code(), false), |(general, _)| (general.code(), true))
    }

    #[inline]
    pub(super) fn from_record(code: u8, special: bool) -> Option<Self> {
        let reason = Self::from_code(code).filter(|reason| !reason.is_special_case())?;
        Some(
            Self::SPECIAL_CASES
                .iter()
                .find(|(general, _)| special && *general == reason)
                .map_or(reason, |it| it.1),
        )
    }

    /// The word for JSON and metrics.
    pub fn name(self) -> &'static str {
        self.wording().0
    }

    fn wording(self) -> (&'static str, &'static str) {
        match self {
            Self::NoAddressee => ("no_addressee", "the message has no readable addressee"),
            Self::NoOrigin => ("no_origin", "the message has no origin line"),
            Self::MalformedOrigin => ("malformed_origin", "the origin is not an address"),
            Self::TooManyAddresses => ("too_many_addresses", "the message has too many addresses"),
            Self::MalformedAddress => ("malformed_address", "an address is malformed"),
            Self::NoRoute => ("no_route", "no route matches"),
            Self::Loop => ("loop", "it would go back to the link it came from"),
            Self::ForgedOrigin => ("forged_origin", "its link may not send as this origin"),
            Self::TooLong => ("too_long", "the copy would not fit a packet"),
            Self::QueueFull => ("queue_full", "the link's queue is full"),
            Self::TooManyAttempts => ("too_many_attempts", "the link never acknowledged it"),
            Self::NoSerial => ("no_serial", "the message came on a BATAP link without a serial"),
            Self::Operator => ("operator", "an operator took it out of its queue"),
            Self::NoneOurs => ("none_ours", "none of the addressees is served by this switch"),
            Self::Circulating => ("circulating", "it is going round in a loop between switches"),
            Self::SeveralMessages => ("several_messages", "the text may hold a second message"),
        }
    }
}

impl From<envelope::Error> for Reason {
    fn from(error: envelope::Error) -> Self {
        match error {
            envelope::Error::NoAddressee(_) => Self::NoAddressee,
            envelope::Error::NoOrigin(_) => Self::NoOrigin,
            envelope::Error::MalformedOrigin(_) => Self::MalformedOrigin,
            envelope::Error::TooManyAddresses(_) => Self::TooManyAddresses,
            envelope::Error::SecondMessage(_) => Self::SeveralMessages,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.wording().1)
    }
}
