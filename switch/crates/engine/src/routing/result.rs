//! The result of routing one message. It is reused, so that routing allocates nothing in steady state.

use std::ops::Range;

use foldhash::HashSet;
use matip_record::{LinkId, Reason, Target};
use matip_wire::{Address, Priority};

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
    /// The addressees in the message's order, each once. An unreadable message and malformed addresses have none.
    pub addressees: &'a [Address],
}

#[derive(Clone, Debug, Default)]
pub struct RoutingResult {
    pub priority: Priority,
    /// Whether a `PDM` line stands before the origin.
    pub possible_duplicate: bool,
    /// The fields of each [`RoutedDelivery`], with its addressees as a range of `addressees`.
    deliveries: Vec<(Target, Purpose, bool, Range<usize>)>,
    addressees: Vec<Address>,
    /// Each addressee's target and place in the message, before they are gathered into deliveries.
    decisions: Vec<(Target, usize, Address)>,
    pub(super) expansion: GroupExpansion,
}

/// Scratch space for expanding groups and dropping repeated addresses.
#[derive(Clone, Debug, Default)]
pub(super) struct GroupExpansion {
    pub seen: HashSet<Address>,
    pub stack: Vec<Address>,
}

impl RoutingResult {
    /// One delivery for each target. There is always at least one.
    #[inline]
    pub fn deliveries(&self) -> impl ExactSizeIterator<Item = RoutedDelivery<'_>> {
        self.deliveries.iter().map(|&(target, purpose, verbatim, ref range)| {
            let addressees = &self.addressees[range.clone()];
            RoutedDelivery { target, purpose, verbatim, addressees }
        })
    }

    #[inline]
    pub(crate) fn reset(&mut self, priority: Priority) {
        (self.priority, self.possible_duplicate) = (priority, false);
        self.deliveries.clear();
        self.addressees.clear();
    }

    /// Adds an entry for the intercept that has no addressee: the whole message, or its malformed addresses.
    pub(crate) fn intercept(&mut self, reason: Reason) {
        self.deliveries.push((Target::Intercept(reason), Purpose::Delivery, false, 0..0));
    }

    /// Adds a copy, unless the link gets the message already. The copy is optional only if every rule for it says so.
    pub(super) fn push_copy(
        &mut self,
        link: LinkId,
        purpose: Purpose,
        verbatim: bool,
        to: impl Iterator<Item = Address>,
    ) {
        match self.deliveries.iter_mut().find(|(target, ..)| *target == Target::Link(link)) {
            Some((_, earlier @ Purpose::OptionalCopy, ..)) => *earlier = purpose,
            Some(_) => {}
            None => {
                let start = self.addressees.len();
                self.expansion.seen.clear();
                self.addressees.extend(to.filter(|&address| self.expansion.seen.insert(address)));
                self.deliveries.push((Target::Link(link), purpose, verbatim, start..self.addressees.len()));
            }
        }
    }

    /// Replaces all deliveries to links by one to the intercept, and drops the copies.
    #[cold]
    pub fn intercept_deliveries(&mut self, reason: Reason) {
        let start = self.addressees.len();
        for (_, purpose, _, range) in self.deliveries.extract_if(.., |it| matches!(it.0, Target::Link(_))) {
            if purpose == Purpose::Delivery {
                self.addressees.extend_from_within(range);
            }
        }
        let range = start..self.addressees.len();
        if !range.is_empty() {
            self.deliveries.push((Target::Intercept(reason), Purpose::Delivery, false, range));
        }
    }

    /// Drops the optional copies for links that are full, and returns how many it dropped.
    #[inline]
    pub fn skip_copies(&mut self, is_full: impl Fn(LinkId) -> bool) -> usize {
        let before = self.deliveries.len();
        self.deliveries
            .retain(|it| !matches!(*it, (Target::Link(link), Purpose::OptionalCopy, ..) if is_full(link)));
        before - self.deliveries.len()
    }

    pub(super) fn decide(&mut self, addressee: Address, target: Target) {
        self.decisions.push((target, self.decisions.len(), addressee));
    }

    /// Turns the decisions into deliveries. `is_verbatim` is given a link, and whether that link has every addressee.
    pub(super) fn gather(&mut self, is_verbatim: impl Fn(LinkId, bool) -> bool) {
        self.decisions.sort_unstable_by_key(|&(target, place, _)| (target, place));
        for decisions in self.decisions.chunk_by(|one, next| one.0 == next.0) {
            let (target, start) = (decisions[0].0, self.addressees.len());
            let has_all = decisions.len() == self.decisions.len();
            let verbatim = matches!(target, Target::Link(link) if is_verbatim(link, has_all));
            self.addressees.extend(decisions.iter().map(|&(_, _, addressee)| addressee));
            self.deliveries.push((target, Purpose::Delivery, verbatim, start..self.addressees.len()));
        }
        self.decisions.clear();
    }
}
