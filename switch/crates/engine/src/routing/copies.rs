//! Which links get a copy of a message that is not addressed to them.

use matip_config::CopyRule;
use matip_record::LinkId;
use matip_wire::envelope::Envelope;
use matip_wire::{Address, Pattern};

use super::{Purpose, Router, RoutingResult, Target};

/// A `[[copy]]` rule, with its links as IDs.
#[derive(Clone, Debug)]
pub struct ResolvedCopyRule {
    link: LinkId,
    from: Vec<LinkId>,
    config: CopyRule,
}

impl ResolvedCopyRule {
    pub fn new(rule: &CopyRule, ids: &[LinkId]) -> ResolvedCopyRule {
        let from = rule.from.iter().map(|&link| ids[link]).collect();
        ResolvedCopyRule { link: ids[rule.link], from, config: rule.clone() }
    }

    /// Whether the rule is for messages of this type and origin.
    #[inline]
    fn matches(&self, kind: &[u8], origin: Address) -> bool {
        let CopyRule { types, origins, .. } = &self.config;
        (types.is_empty() || types.iter().any(|wanted| wanted.as_bytes().eq_ignore_ascii_case(kind)))
            && passes(origins, origin)
    }

    fn matches_any(&self, addressees: impl IntoIterator<Item = Address>) -> bool {
        addressees.into_iter().any(|address| passes(&self.config.addressees, address))
    }
}

fn passes(patterns: &[Pattern], address: Address) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(address))
}

impl Router {
    /// Whether a rule applies to messages from this link. No copy goes back where it came from, even with `hairpin`.
    pub(super) fn copies_from(&self, rule: &ResolvedCopyRule, from: LinkId) -> bool {
        !self.leads_back(from, rule.link) && (rule.from.is_empty() || rule.from.contains(&from))
    }

    /// The indexes in the configuration of the rules that copy a message for `address`, if its type and origin match.
    pub fn explain_copies(&self, address: Address, from: Option<LinkId>) -> Vec<usize> {
        let routed = self.explain(address, from);
        let applies = |rule: &ResolvedCopyRule| {
            from.is_none_or(|from| self.copies_from(rule, from))
                && rule.matches_any(routed.iter().map(|member| member.addressee).chain([address]))
                && routed.iter().all(|member| member.target != Target::Link(rule.link))
        };
        (0..self.copies.len()).filter(|&place| applies(&self.copies[place])).collect()
    }

    /// Whether any rule matches a message with these addressees, none of which is a group.
    #[inline(always)]
    pub(super) fn has_copies(&self, envelope: &Envelope<'_>, from: LinkId, addressees: &[Address]) -> bool {
        #[inline(never)]
        fn any(router: &Router, kind: &[u8], origin: Address, from: LinkId, addressees: &[Address]) -> bool {
            router.copies.iter().any(|rule| {
                rule.matches(kind, origin)
                    && router.copies_from(rule, from)
                    && rule.matches_any(addressees.iter().copied())
            })
        }
        any(self, envelope.message_type(), envelope.origin(), from, addressees)
    }

    /// Adds a copy for each link that a matching rule names, unless that link gets the message anyway.
    pub(super) fn add_copies(&self, envelope: &Envelope<'_>, from: LinkId, out: &mut RoutingResult) {
        let (block, kind) = (envelope.routing_block(), envelope.message_type());
        for rule in &self.copies {
            let members = out.deliveries().flat_map(|delivery| delivery.addressees).copied();
            if rule.matches(kind, envelope.origin())
                && self.copies_from(rule, from)
                && rule.matches_any(block.addresses().chain(members))
            {
                let purpose = if rule.config.skip_when_full { Purpose::OptionalCopy } else { Purpose::Copy };
                out.push_copy(rule.link, purpose, envelope.is_canonical(), block.addresses());
            }
        }
    }
}
