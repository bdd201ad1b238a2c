//! The holds and diversions that an operator has set on a link. They are journaled, so they survive a restart.

use crate::LinkId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AdminState {
    pub delivery_mode: DeliveryMode,
    /// Whether the link's sessions are pushed back, whatever they send.
    pub intake_held: bool,
}

/// Which sessions send the messages in a link's queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeliveryMode {
    /// The link's own sessions, or those of its alternate while the link is down.
    #[default]
    Normal,
    Held,
    Diverted(LinkId),
}

impl AdminState {
    pub fn diverted_to(self) -> Option<LinkId> {
        if let DeliveryMode::Diverted(target) = self.delivery_mode { Some(target) } else { None }
    }
}
