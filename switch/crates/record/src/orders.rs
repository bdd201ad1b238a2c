//! What an operator has ordered for a link. Orders are in the journal, so they outlast the process.

use crate::LinkId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Orders {
    pub delivery: Delivery,
    /// Whether its sessions are pushed back, whatever they send.
    pub intake_held: bool,
}

/// Whose sessions carry a link's queues.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    /// Its own, or its alternate's while it is down.
    #[default]
    Usual,
    Held,
    Diverted(LinkId),
}

impl Orders {
    pub fn diverted_to(self) -> Option<LinkId> {
        if let Delivery::Diverted(target) = self.delivery { Some(target) } else { None }
    }
}
