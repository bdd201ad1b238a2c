//! The result of routing one message. It is reused, so that routing allocates nothing in steady state.

use std::ops::Range;

use matip_record::{LinkId, Reason, Target};
use matip_wire::{Address, Priority};

use super::address_set::AddressSet;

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
    has_optional_copies: bool,
    pub(super) expansion: GroupExpansion,
}

/// Scratch space for expanding groups and dropping repeated addresses.
#[derive(Clone, Debug, Default)]
pub(super) struct GroupExpansion {
    pub seen: AddressSet,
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
    pub(crate) fn addressee_count(&self) -> usize {
        self.deliveries.iter().map(|(.., range)| range.end - range.start).sum()
    }

    #[inline]
    pub(crate) fn reset(&mut self, priority: Priority) {
        (self.priority, self.possible_duplicate, self.has_optional_copies) = (priority, false, false);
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
        self.has_optional_copies |= purpose == Purpose::OptionalCopy;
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
        if self.has_optional_copies {
            self.deliveries.retain(
                |it| !matches!(*it, (Target::Link(link), Purpose::OptionalCopy, ..) if is_full(link)),
            );
        }
        before - self.deliveries.len()
    }

    /// A target may have several deliveries until [`RoutingResult::gather`].
    #[inline]
    pub(super) fn decide(&mut self, addressee: Address, target: Target) {
        let place = self.addressees.len();
        self.addressees.push(addressee);
        match self.deliveries.last_mut() {
            Some((last, .., range)) if *last == target => range.end = place + 1,
            _ => self.deliveries.push((target, Purpose::Delivery, false, place..place + 1)),
        }
    }

    /// Leaves one delivery for each target, in the targets' order. `is_verbatim` is given a link, and whether that link
    /// has every addressee.
    #[inline]
    pub(super) fn gather(&mut self, is_verbatim: impl Fn(LinkId, bool) -> bool) {
        if self.deliveries.len() > 1 {
            self.merge_by_target();
        }
        let has_all = self.deliveries.len() == 1;
        for (target, _, verbatim, _) in &mut self.deliveries {
            *verbatim = matches!(*target, Target::Link(link) if is_verbatim(link, has_all));
        }
    }

    fn merge_by_target(&mut self) {
        let RoutingResult { deliveries, addressees, .. } = self;
        deliveries.sort_unstable_by_key(|(target, .., range)| (*target, range.start));
        deliveries.dedup_by(|(target, .., later), (earlier_target, .., earlier)| {
            if target != earlier_target {
                return false;
            } else if earlier.end != addressees.len() {
                let start = addressees.len();
                addressees.extend_from_within(std::mem::replace(earlier, start..start));
            }
            addressees.extend_from_within(later.clone());
            earlier.end = addressees.len();
            true
        });
    }
}
