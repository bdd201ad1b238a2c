//! The actions by which an operator sends a message on its way again.

/// Each action writes a message record of its own. The journal stores the codes, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperatorAction {
    /// Moved from a queue to a link that the operator named.
    Moved = 1,
    /// Moved from a queue to wherever the routes now lead.
    Rerouted = 2,
    /// Sent from the intercept to wherever the routes now lead.
    Retried = 3,
    /// Sent from the intercept to a link or to addressees that the operator named.
    Redirected = 4,
    /// Sent from the intercept with changed bytes.
    Edited = 5,
    /// Sent again from the archive.
    Resent = 6,
}

impl OperatorAction {
    const ALL: [Self; 6] =
        [Self::Moved, Self::Rerouted, Self::Retried, Self::Redirected, Self::Edited, Self::Resent];

    pub fn code(self) -> u8 {
        self as u8
    }

    #[inline]
    pub fn from_code(code: u8) -> Option<OperatorAction> {
        OperatorAction::ALL.get(usize::from(code).checked_sub(1)?).copied()
    }

    /// The name in JSON.
    pub fn name(self) -> &'static str {
        ["moved", "rerouted", "retried", "redirected", "edited", "resent"][self as usize - 1]
    }

    /// Whether the action makes a new message, which has its own ID and time and names its parent. Otherwise the record
    /// keeps the message's ID and time of arrival, and has only the deliveries that replace the old one.
    pub fn creates_message(self) -> bool {
        matches!(self, OperatorAction::Edited | OperatorAction::Resent)
    }
}
