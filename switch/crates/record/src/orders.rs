//! What an operator has ordered for a link. Orders are in the journal, so they outlast the process.

use crate::LinkId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AdminState {
    pub delivery_mode: DeliveryMode,
    /// Whether its sessions are pushed back, whatever they send.
    pub intake_held: bool,
}

/// Whose sessions carry a link's queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeliveryMode {
    /// Its own, or its alternate's while it is down.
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
