//! The fast path of routing. Most messages are canonical, and all their addressees go to one link, so there is nothing
//! to expand, sort or rewrite. For those, it finds what [`Router::route`] would; a seeded test compares the two.

use matip_common::prefetch;
use matip_record::LinkId;
use matip_wire::{Address, envelope::Envelope};

use super::{Policy, Router};

/// Repeats are found by a linear search, so a longer list is left to the router. Senders keep to this many.
const MAX_ADDRESSEES: usize = 32;

/// The routes for the messages from one link.
#[derive(Clone, Copy)]
pub struct FastRoutes<'a> {
    router: &'a Router,
    policy: &'a Policy,
    from: LinkId,
}

impl Router {
    #[inline]
    pub(crate) fn prefetch(&self, from: LinkId) {
        prefetch::value(self.policy(from));
    }

    /// Returns `None` if a `[[copy]]` rule applies to the link's messages.
    #[inline(always)]
    pub(crate) fn fast_routes(&self, from: LinkId) -> Option<FastRoutes<'_>> {
        let policy = self.policy(from);
        (!policy.is_copied).then_some(FastRoutes { router: self, policy, from })
    }
}

impl FastRoutes<'_> {
    /// The link that gets the message as it is, for all its addressees. Those are left in `addressees`.
    #[inline(always)]
    pub fn route(&self, envelope: &Envelope<'_>, addressees: &mut Vec<Address>) -> Option<LinkId> {
        if !envelope.is_canonical() || !self.policy.origins.passes(envelope.origin()) {
            return None;
        }
        addressees.clear();
        match envelope.sole_addressee() {
            Some(addressee) => self.link_for(*addressees.push_mut(addressee)),
            None => self.link_for_all(envelope.routing_block().addresses(), addressees),
        }
    }

    #[inline(never)]
    fn link_for_all(self, mut all: impl Iterator<Item = Address>, seen: &mut Vec<Address>) -> Option<LinkId> {
        let link = self.link_for(*seen.push_mut(all.next()?))?;
        let goes_there_too = |addressee| {
            let is_new = seen.len() < MAX_ADDRESSEES && !seen.contains(&addressee);
            is_new && self.link_for(*seen.push_mut(addressee)) == Some(link)
        };
        all.all(goes_there_too).then_some(link)
    }

    #[inline(always)]
    fn link_for(&self, addressee: Address) -> Option<LinkId> {
        let FastRoutes { router, policy, from } = *self;
        if !policy.addressees.passes(addressee) || router.groups.contains_key(&addressee) {
            return None;
        }
        let leads_back = |link| link == from || policy.alternate == Some(link);
        router.table.link(addressee, from).filter(|&link| !leads_back(link) || policy.hairpin)
    }
}
