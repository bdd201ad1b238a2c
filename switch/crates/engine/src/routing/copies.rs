//! Which links get a copy of a message that is not addressed to them.

use matip_config::CopyRule;
use matip_record::LinkId;
use matip_wire::envelope::Envelope;
use matip_wire::{Address, Pattern};

use super::{Router, RoutingResult, Target};

/// A rule, with its links by number.
#[derive(Clone, Debug)]
pub struct Rule {
    link: LinkId,
    from: Vec<LinkId>,
    terms: CopyRule,
}

impl Rule {
    pub fn new(rule: &CopyRule, ids: &[LinkId]) -> Rule {
        Rule {
            link: ids[rule.link],
            from: rule.from.iter().map(|&link| ids[link]).collect(),
            terms: rule.clone(),
        }
    }

    fn matches_any(&self, addressees: impl IntoIterator<Item = Address>) -> bool {
        addressees.into_iter().any(|address| passes(&self.terms.addressees, address))
    }

    fn matches_type(&self, word: &[u8]) -> bool {
        let types = &self.terms.types;
        types.is_empty() || types.iter().any(|wanted| wanted.as_bytes().eq_ignore_ascii_case(word))
    }
}

fn passes(patterns: &[Pattern], address: Address) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| pattern.matches(address))
}

impl Router {
    /// Whether a rule is for messages from this link. No copy goes back, even with `hairpin`.
    pub(super) fn copies_from(&self, rule: &Rule, from: LinkId) -> bool {
        !self.leads_back(from, rule.link) && (rule.from.is_empty() || rule.from.contains(&from))
    }

    /// The places in the configuration of the rules that copy a message for `address`, if its type and
    /// origin fit.
    pub fn explain_copies(&self, address: Address, from: Option<LinkId>) -> Vec<usize> {
        let routed = self.explain(address, from);
        let applies = |rule: &Rule| {
            from.is_none_or(|from| self.copies_from(rule, from))
                && rule.matches_any(routed.iter().map(|member| member.addressee).chain([address]))
                && routed.iter().all(|member| member.target != Target::Link(rule.link))
        };
        (0..self.copies.len()).filter(|&place| applies(&self.copies[place])).collect()
    }

    /// Adds a share for each link that a rule names, unless it gets the message anyway.
    #[inline(never)]
    pub(super) fn add_copies(&self, envelope: &Envelope<'_>, from: LinkId, out: &mut RoutingResult) {
        let (block, word) = (envelope.routing_block(), envelope.message_type());
        for rule in &self.copies {
            let members = out.deliveries().flat_map(|share| share.addressees).copied();
            if self.copies_from(rule, from)
                && rule.matches_type(word)
                && passes(&rule.terms.origins, envelope.origin())
                && rule.matches_any(block.addresses().chain(members))
            {
                out.push_copy(
                    rule.link,
                    rule.terms.skip_when_full,
                    envelope.is_canonical(),
                    block.addresses(),
                );
            }
        }
    }
}
