//! Decides who is responsible for each addressee of a message: a link, the intercept, or nobody here.

mod address_set;
mod copies;
pub mod differences;
mod fast_path;
mod result;
mod rules;
mod table;

#[cfg(test)]
mod tests;

use foldhash::HashMap;
use matip_common::prefetch;
use matip_config::Config;
pub use matip_record::Target;
use matip_record::{LinkId, NO_LINK, Reason};
use matip_wire::envelope::{Envelope, PartialEnvelope};
use matip_wire::{Address, Pattern, Priority, PriorityTable, envelope};

pub(crate) use self::fast_path::{FastRoutes, RoutedAddressees};
use self::result::GroupExpansion;
pub use self::result::{Purpose, RoutedDelivery, RoutingResult};
use self::table::RouteTable;

/// The routing rules of one configuration. It never changes, so workers can share it.
#[derive(Clone, Debug)]
pub struct Router {
    table: RouteTable,
    groups: HashMap<Address, Box<[Address]>>,
    copies: Vec<copies::ResolvedCopyRule>,
    priorities: PriorityTable,
    /// Indexed by link ID.
    policies: Vec<Policy>,
}

/// The settings of a link that routing needs.
#[derive(Clone, Debug)]
struct Policy {
    origins: AddressFilter,
    /// Whether a `[[copy]]` rule applies to messages from the link.
    is_copied: bool,
    addressees: AddressFilter,
    hairpin: bool,
    alternate: Option<LinkId>,
    short_blocks: bool,
}

/// The policy of a link that is not, or no longer, in the configuration.
static DEFAULT_POLICY: Policy = Policy {
    origins: AddressFilter(None),
    is_copied: false,
    addressees: AddressFilter(None),
    hairpin: false,
    alternate: None,
    short_blocks: true,
};

/// A list of address patterns, or `None` if every address passes.
#[derive(Clone, Debug)]
struct AddressFilter(Option<Box<[Pattern]>>);

/// Where one addressee goes, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Explanation {
    /// The address asked about or, for a group, one of its members.
    pub addressee: Address,
    pub target: Target,
    /// The index in the configuration of the route that won.
    pub route: Option<usize>,
}

impl Router {
    /// `ids[i]` is the ID of `config.links[i]`.
    pub fn new(config: &Config, ids: &[LinkId]) -> Self {
        assert_eq!(ids.len(), config.links.len(), "every link has an ID");
        let size = ids.iter().max().map_or(0, |id| id.index() + 1);
        let mut policies = vec![DEFAULT_POLICY.clone(); size];
        for (link, id) in config.links.iter().zip(ids) {
            policies[id.index()] = Policy {
                origins: AddressFilter::new(&link.origins),
                is_copied: false,
                addressees: AddressFilter::new(&link.addressees),
                hairpin: link.hairpin,
                alternate: link.alternate.map(|place| ids[place]),
                short_blocks: link.short_blocks,
            };
        }
        let mut router = Self {
            table: RouteTable::new(&config.routes, ids),
            groups: config.groups.iter().map(|group| (group.address, group.members[..].into())).collect(),
            copies: config.copies.iter().map(|rule| copies::ResolvedCopyRule::new(rule, ids)).collect(),
            priorities: config.priorities.clone(),
            policies,
        };
        for &id in ids {
            router.policies[id.index()].is_copied = router.copies.iter().any(|it| router.copies_from(it, id));
        }
        router
    }

    /// Says where an address on the normal lines would go. Without `from`, no link's own rules apply.
    pub fn explain(&self, address: Address, from: Option<LinkId>) -> Vec<Explanation> {
        if from.is_some_and(|from| !self.policy(from).addressees.passes(address)) {
            return vec![Explanation { addressee: address, target: Target::NotOurs, route: None }];
        }
        self.explain_all(&[address], from)
    }

    /// Says where each of these addresses would go, taking for granted that this switch is responsible for them.
    pub fn explain_all(&self, addresses: &[Address], from: Option<LinkId>) -> Vec<Explanation> {
        let (mut expansion, mut explanations) = (GroupExpansion::default(), Vec::new());
        expansion.stack.extend(addresses.iter().rev());
        while let Some(addressee) = self.next_addressee(&mut expansion) {
            explanations.push(self.decide(addressee, from));
        }
        explanations
    }

    #[inline]
    pub fn priority_of(&self, envelope: &Envelope<'_>) -> Priority {
        self.priorities.get(envelope.priority_code())
    }

    /// The priority of a message whose envelope may be unreadable.
    pub fn priority_of_message(&self, message: &[u8]) -> Priority {
        self.priorities.get(PartialEnvelope::of(message).code)
    }

    /// Routes a message that came from link `from`, replacing what `out` held. Returns the envelope if it is readable.
    pub fn route<'a>(&self, bytes: &'a [u8], from: LinkId, out: &mut RoutingResult) -> Option<Envelope<'a>> {
        let parsed = Envelope::parse(bytes);
        self.route_parsed(bytes, &parsed, from, out);
        parsed.ok()
    }

    /// Like [`route`](Self::route), for a caller that has parsed the message already.
    pub fn route_parsed(
        &self,
        message: &[u8],
        parsed: &Result<Envelope<'_>, envelope::Error>,
        from: LinkId,
        out: &mut RoutingResult,
    ) {
        let envelope = match *parsed {
            Ok(ref envelope) => envelope,
            Err(error) => {
                out.reset(self.priority_of_message(message));
                return out.intercept(error.into());
            }
        };
        out.reset(self.priority_of(envelope));
        out.possible_duplicate = envelope.is_marked_before_origin();
        out.expansion.seen.clear();
        let policy = self.policy(from);
        let forged = !policy.origins.passes(envelope.origin());
        let is_ours = |address| envelope.short_block().is_some() || policy.addressees.passes(address);

        let (mut malformed, mut expanded) = (false, false);
        for word in envelope.routing_block().words() {
            match word {
                Err(_) => malformed = true,
                Ok(address) if forged || !is_ours(address) => {}
                Ok(address) if self.groups.contains_key(&address) => {
                    self.route_group(address, from, out);
                    expanded = true;
                }
                Ok(address) if out.expansion.seen.insert(address) => {
                    out.decide(address, policy.target(from, self.table.link(address, from)));
                }
                Ok(_) => {}
            }
        }
        if forged || policy.addressees.0.is_some() {
            Router::add_unserved(envelope, forged, out);
        }

        out.gather(|link, has_all| self.is_verbatim(envelope, link, has_all && !expanded));
        if malformed && !forged {
            out.intercept(Reason::MalformedAddress);
        }
        if policy.is_copied && !forged {
            self.add_copies(envelope, from, out);
        }
    }

    /// Whether the message leaves for `link` byte for byte. The link `has_all` if it has just the addressees named.
    #[inline(always)]
    fn is_verbatim(&self, envelope: &Envelope<'_>, link: LinkId, has_all: bool) -> bool {
        envelope.is_canonical() && (has_all || !self.policy(link).short_blocks)
    }

    fn route_group(&self, group: Address, from: LinkId, out: &mut RoutingResult) {
        out.expansion.stack.push(group);
        while let Some(member) = self.next_addressee(&mut out.expansion) {
            out.decide(member, self.decide(member, Some(from)).target);
        }
    }

    /// Addresses that are not ours are added last, because one of them is ours after all if it is a member of our group.
    fn add_unserved(envelope: &Envelope<'_>, forged: bool, out: &mut RoutingResult) {
        let target = match () {
            () if forged => Target::Intercept(Reason::ForgedOrigin),
            // The sender expects this switch to serve at least one addressee.
            () if out.expansion.seen.is_empty() => Target::Intercept(Reason::NoneOurs),
            () => Target::NotOurs,
        };
        for address in envelope.routing_block().addresses() {
            if out.expansion.seen.insert(address) {
                out.decide(address, target);
            }
        }
    }

    /// Takes the next address off the stack that is neither a repeat nor a group, expanding groups in place.
    fn next_addressee(&self, expansion: &mut GroupExpansion) -> Option<Address> {
        while let Some(address) = expansion.stack.pop() {
            if expansion.seen.insert(address) {
                match self.groups.get(&address) {
                    Some(members) => expansion.stack.extend(members.iter().rev()),
                    None => return Some(address),
                }
            }
        }
        None
    }

    fn decide(&self, addressee: Address, from: Option<LinkId>) -> Explanation {
        let rule = self.table.find(addressee, from);
        let (policy, from) = from.map_or((&DEFAULT_POLICY, NO_LINK), |from| (self.policy(from), from));
        let target = policy.target(from, rule.map(|rule| rule.link));
        Explanation { addressee, target, route: rule.map(|rule| rule.route as usize) }
    }

    /// Whether sending to `to` takes a message back where it came from: to that link, or to its alternate.
    pub fn leads_back(&self, from: LinkId, to: LinkId) -> bool {
        self.policy(from).leads_back(from, to)
    }

    /// Whether sending to `to` [leads back](Self::leads_back) although the link `from` does not allow that with `hairpin`.
    pub fn loops(&self, from: LinkId, to: LinkId) -> bool {
        self.policy(from).target(from, Some(to)) != Target::Link(to)
    }

    #[inline]
    pub(crate) fn prefetch(&self, from: LinkId) {
        prefetch::value(self.policy(from));
    }

    #[inline]
    fn policy(&self, link: LinkId) -> &Policy {
        self.policies.get(link.index()).unwrap_or(&DEFAULT_POLICY)
    }
}

impl Policy {
    #[inline(always)]
    fn leads_back(&self, own: LinkId, to: LinkId) -> bool {
        own == to || self.alternate == Some(to)
    }

    /// Where an addressee goes that came from the policy's `own` link, and has a route to `routed`.
    #[inline(always)]
    fn target(&self, own: LinkId, routed: Option<LinkId>) -> Target {
        match routed {
            None => Target::Intercept(Reason::NoRoute),
            Some(link) if self.leads_back(own, link) && !self.hairpin => Target::Intercept(Reason::Loop),
            Some(link) => Target::Link(link),
        }
    }
}

impl AddressFilter {
    fn new(patterns: &[Pattern]) -> Self {
        Self((!patterns.contains(&Pattern::ANY)).then(|| patterns.into()))
    }

    #[inline(always)]
    fn passes(&self, address: Address) -> bool {
        self.0.as_ref().is_none_or(|patterns| patterns.iter().any(|pattern| pattern.matches(address)))
    }
}
