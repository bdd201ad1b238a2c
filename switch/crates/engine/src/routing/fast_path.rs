//! Routes for the ingress's fast path: what [`Router::route`] finds when there is nothing to expand, sort or rewrite.

use matip_common::prefetch;
use matip_record::LinkId;
use matip_wire::Address;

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
    #[inline(always)]
    pub fn allows_origin(&self, origin: Address) -> bool {
        self.policy.origins.passes(origin)
    }

    /// The link that gets a canonical message as it is, for `all` its addressees. Those are left in `seen`.
    pub fn link_for_all(
        &self,
        mut all: impl Iterator<Item = Address>,
        seen: &mut Vec<Address>,
    ) -> Option<LinkId> {
        seen.clear();
        let link = self.link_for(*seen.push_mut(all.next()?))?;
        let goes_there_too = |addressee| {
            let is_new = seen.len() < MAX_ADDRESSEES && !seen.contains(&addressee);
            is_new && self.link_for(*seen.push_mut(addressee)) == Some(link)
        };
        all.all(goes_there_too).then_some(link)
    }

    #[inline(always)]
    pub fn link_for(&self, addressee: Address) -> Option<LinkId> {
        let FastRoutes { router, policy, from } = *self;
        if !policy.addressees.passes(addressee) || router.groups.contains_key(&addressee) {
            return None;
        }
        let leads_back = |link| link == from || policy.alternate == Some(link);
        router.table.link(addressee, from).filter(|&link| !leads_back(link) || policy.hairpin)
    }
}
