//! The result of routing one message. It is reused, so that routing allocates nothing in steady state.

use std::ops::Range;

use foldhash::HashSet;
use matip_record::{LinkId, Reason};
use matip_wire::{Address, Priority};

/// Who is responsible for an addressee from here on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    Link(LinkId),
    Intercept(Reason),
    /// The incoming link's `addressees` leave it to another network.
    NotOurs,
}

/// Why a link gets a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Delivery,
    Copy,
    /// A copy that is left out while the link is full.
    OptionalCopy,
}

/// The addressees of a message that have one target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RoutedDelivery<'a> {
    pub target: Target,
    pub purpose: Purpose,
    /// Whether the message leaves for the link byte for byte.
    pub verbatim: bool,
    /// In the message's order, each once. Empty for an unreadable message and for malformed addresses.
    pub addressees: &'a [Address],
}

#[derive(Clone, Debug, Default)]
pub struct RoutingResult {
    pub priority: Priority,
    /// Whether its envelope says that it is a possible duplicate.
    pub possible_duplicate: bool,
    /// Whether it is unreadable only as a whole, since it is several messages.
    pub has_several_messages: bool,
    deliveries: Vec<(Target, Purpose, bool, Range<usize>)>,
    addressees: Vec<Address>,
    /// Each addressee's target and place in the message, before they are gathered into shares.
    decisions: Vec<(Target, usize, Address)>,
    pub(super) walk: Walk,
}

/// Scratch space for expanding groups and dropping repeats.
#[derive(Clone, Debug, Default)]
pub(super) struct Walk {
    pub seen: HashSet<Address>,
    pub stack: Vec<Address>,
}

impl RoutingResult {
    /// At least one share, and one for each target.
    #[inline]
    pub fn deliveries(&self) -> impl ExactSizeIterator<Item = RoutedDelivery<'_>> {
        self.deliveries.iter().map(|(target, purpose, verbatim, range)| RoutedDelivery {
            target: *target,
            purpose: *purpose,
            verbatim: *verbatim,
            addressees: &self.addressees[range.clone()],
        })
    }

    #[inline]
    pub(super) fn reset(&mut self, priority: Priority) {
        (self.priority, self.possible_duplicate, self.has_several_messages) = (priority, false, false);
        self.deliveries.clear();
        self.addressees.clear();
    }

    #[inline(always)]
    pub(super) fn push(&mut self, target: Target, verbatim: bool, addressee: Option<Address>) {
        let start = self.addressees.len();
        if let Some(addressee) = addressee {
            self.addressees.push(addressee);
        }
        self.deliveries.push((target, Purpose::Delivery, verbatim, start..self.addressees.len()));
    }

    /// Adds a copy, unless the link has a share. It is optional if all who ask for it say so.
    pub(super) fn push_copy(
        &mut self,
        link: LinkId,
        optional: bool,
        verbatim: bool,
        to: impl Iterator<Item = Address>,
    ) {
        let wanted = if optional { Purpose::OptionalCopy } else { Purpose::Copy };
        match self.deliveries.iter_mut().find(|share| share.0 == Target::Link(link)) {
            Some((_, purpose @ Purpose::OptionalCopy, ..)) => *purpose = wanted,
            Some(_) => {}
            None => {
                let start = self.addressees.len();
                self.walk.seen.clear();
                self.addressees.extend(to.filter(|&address| self.walk.seen.insert(address)));
                self.deliveries.push((Target::Link(link), wanted, verbatim, start..self.addressees.len()));
            }
        }
    }

    /// Puts all that was for links into one share of the intercept, and drops the copies.
    #[cold]
    pub fn intercept_deliveries(&mut self, reason: Reason) {
        let start = self.addressees.len();
        for (_, purpose, _, range) in
            self.deliveries.extract_if(.., |share| matches!(share.0, Target::Link(_)))
        {
            if purpose == Purpose::Delivery {
                self.addressees.extend_from_within(range);
            }
        }
        if self.addressees.len() > start {
            self.deliveries.push((
                Target::Intercept(reason),
                Purpose::Delivery,
                false,
                start..self.addressees.len(),
            ));
        }
    }

    /// Drops the optional copies for links that are full, and returns how many.
    #[inline]
    pub fn skip_copies(&mut self, is_full: impl Fn(LinkId) -> bool) -> usize {
        let before = self.deliveries.len();
        self.deliveries.retain(
            |share| !matches!(*share, (Target::Link(link), Purpose::OptionalCopy, ..) if is_full(link)),
        );
        before - self.deliveries.len()
    }

    pub(super) fn decide(&mut self, addressee: Address, target: Target) {
        self.decisions.push((target, self.decisions.len(), addressee));
    }

    /// Turns the decisions into shares. `is_verbatim` gets a link, and whether it has every addressee.
    pub(super) fn gather(&mut self, is_verbatim: impl Fn(LinkId, bool) -> bool) {
        self.decisions.sort_unstable_by_key(|&(target, place, _)| (target, place));
        for share in self.decisions.chunk_by(|one, next| one.0 == next.0) {
            let (target, start) = (share[0].0, self.addressees.len());
            let has_all = share.len() == self.decisions.len();
            let verbatim = matches!(target, Target::Link(link) if is_verbatim(link, has_all));
            self.addressees.extend(share.iter().map(|&(_, _, addressee)| addressee));
            self.deliveries.push((target, Purpose::Delivery, verbatim, start..self.addressees.len()));
        }
        self.decisions.clear();
    }
}
