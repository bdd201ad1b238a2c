//! Most messages are canonical, and have one addressee that goes to a link: nothing to expand, sort or rewrite. For
//! those, this finds what [`Router::route`] would.

use matip_common::prefetch;
use matip_record::LinkId;
use matip_wire::Priority;
use matip_wire::envelope::Single;

use super::{Policy, Router};

/// For the messages from one link.
#[derive(Clone, Copy)]
pub struct ShortCut<'a> {
    router: &'a Router,
    policy: &'a Policy,
    from: LinkId,
}

impl Router {
    #[inline]
    pub fn anticipate(&self, from: LinkId) {
        prefetch::value(self.policy(from));
    }

    #[inline(always)]
    pub fn short_cut(&self, from: LinkId) -> ShortCut<'_> {
        ShortCut { router: self, policy: self.policy(from), from }
    }
}

impl ShortCut<'_> {
    #[inline(always)]
    pub(crate) fn route(&self, single: Single<'_>) -> Option<(Priority, LinkId)> {
        let (Single { code, addressee, origin, .. }, policy) = (single, self.policy);
        let passes = || policy.short_cut.passes(origin) && policy.addressees.passes(addressee);
        if !policy.unchecked && (!passes() || self.router.groups.contains_key(&addressee)) {
            return None;
        }
        let link = self.router.table.link(addressee, self.from)?;
        (link != self.from || policy.hairpin).then(|| (self.router.priorities.get(code), link))
    }
}
