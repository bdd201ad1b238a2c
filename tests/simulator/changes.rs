//! An operator who reloads, holds, diverts and closes in the middle of the storm.

use matip_record::{AdminState, DeliveryMode, LinkId};

use crate::diary::Dice;
use crate::scenario::Edit;
use crate::world::World;

impl World {
    pub fn edit_and_reload(&mut self, link: usize) {
        match self.rng.pick(&[None, Some(Edit::NoLimit), Some(Edit::NoAlternate), Some(Edit::Via)]) {
            None => self.to_remove = self.to_remove.xor(Some(link)),
            Some(edit) if self.scenario.edits.remove(&(link, edit)) => {}
            Some(edit) => drop(self.scenario.edits.insert((link, edit))),
        }
        self.change(&[]);
    }

    /// A link is only diverted to its alternate, which the ledger allows to get its messages.
    pub fn order(&mut self, link: usize) {
        let (id, alternate) = (LinkId(link as u32), self.scenario.config.links[link].alternate);
        if self.rng.one_in(4) {
            return self.process.iter_mut().for_each(|process| process.close_sessions(id));
        }
        let diverted =
            alternate.map_or(DeliveryMode::Normal, |target| DeliveryMode::Diverted(LinkId(target as u32)));
        let delivery = self.rng.pick(&[DeliveryMode::Normal, DeliveryMode::Held, diverted, diverted]);
        let intake_held = self.rng.one_in(4);
        self.change(&[(id, AdminState { delivery_mode: delivery, intake_held })]);
    }

    pub fn hold_intake(&mut self, link: usize) {
        self.change(&[(LinkId(link as u32), AdminState { intake_held: true, ..AdminState::default() })]);
    }

    pub fn undo_all_changes(&mut self) {
        self.scenario.edits.clear();
        let links = (0..self.peers.len() as u32).map(|link| (LinkId(link), AdminState::default()));
        self.change(&links.collect::<Vec<_>>());
    }

    /// Edits that no reload takes wait for the next, or for a start.
    fn change(&mut self, orders: &[(LinkId, AdminState)]) {
        let Some(process) = self.process.as_mut().filter(|process| process.is_turn_free()) else { return };
        trace!("operator: without {:?}, {:?}, {orders:?}", self.to_remove, self.scenario.edits);
        process.change(&self.scenario.without(self.to_remove), orders);
        self.ledger.removed.extend(self.to_remove);
        self.removed = self.to_remove;
    }
}
