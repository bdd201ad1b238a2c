//! The acts by which an operator sends a message on its way again.

/// Each writes a message record of its own. The journal stores the numbers, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperatorAction {
    /// From a queue to a link that the operator named.
    Moved = 1,
    /// From a queue to wherever the routes now lead.
    Rerouted = 2,
    /// From the intercept to wherever the routes now lead.
    Retried = 3,
    /// From the intercept to a link or to addressees that the operator named.
    Redirected = 4,
    /// From the intercept, with other bytes.
    Edited = 5,
    /// From the archive.
    Resent = 6,
}

impl OperatorAction {
    const ALL: [OperatorAction; 6] = [
        OperatorAction::Moved,
        OperatorAction::Rerouted,
        OperatorAction::Retried,
        OperatorAction::Redirected,
        OperatorAction::Edited,
        OperatorAction::Resent,
    ];

    pub fn code(self) -> u8 {
        self as u8
    }

    #[inline]
    pub fn from_code(code: u8) -> Option<OperatorAction> {
        OperatorAction::ALL.get(usize::from(code).checked_sub(1)?).copied()
    }

    /// The word for JSON.
    pub fn name(self) -> &'static str {
        ["moved", "rerouted", "retried", "redirected", "edited", "resent"][self as usize - 1]
    }

    /// Whether its record is of a new message, with an ID and a time of its own and a parent. Otherwise the record
    /// keeps the message's ID and time of arrival, and has only the shares that take the place of the old one.
    pub fn creates_message(self) -> bool {
        matches!(self, OperatorAction::Edited | OperatorAction::Resent)
    }
}
