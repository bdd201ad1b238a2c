//! What each action makes of a share.

use matip_record::{
    Delivery, LinkId, MessageRecord, NO_LINK, OperatorAction, OutcomeKind, Reason, SelectedEntry, SkipReason,
};
use matip_wire::{Address, Pattern};

use super::sequel::Sequel;
use super::{End, QueueChange, redirect};
use crate::Topology;
use crate::routing::Target;

#[derive(Clone, Debug)]
pub enum QueueAction {
    /// Out of its queue, into that of this link.
    Move(LinkId),
    /// Out of its queue, to where the routes now lead.
    Reroute,
    /// Out of its queue, into the intercept.
    Intercept,
    /// Out of its queue or the intercept, for good.
    Discard,
    /// Out of the intercept, to where the routes now lead.
    Retry,
    /// Out of the intercept, to these addressees or else its own, by this link or else by the routes. The new
    /// addressees replace those that `instead_of` names as a list shows them, and the others stay.
    Redirect { addressees: Vec<Address>, instead_of: Vec<String>, link: Option<LinkId> },
}

/// How far the operator has let an action reach into the shares that it is for.
#[derive(Default)]
pub struct ActionLimits {
    /// If there are any, no addressee outside these is dropped, redirected or resent to.
    pub addressees: Vec<Pattern>,
    /// Whether a copy may go to another link than its own.
    pub copies: bool,
}

impl ActionLimits {
    pub(super) fn covers(&self, addressee: Address) -> bool {
        self.addressees.is_empty() || self.addressees.iter().any(|pattern| pattern.matches(addressee))
    }
}

impl QueueAction {
    /// False for a share that has none of the addressees that are to be replaced.
    pub fn applies_to(&self, pick: &SelectedEntry<'_>) -> bool {
        !matches!(self, QueueAction::Redirect { instead_of, .. } if !redirect::concerns(pick, instead_of))
    }

    pub fn plan(
        &self,
        pick: &SelectedEntry<'_>,
        reach: &ActionLimits,
        topology: &Topology,
    ) -> Result<QueueChange, SkipReason> {
        let ending = |fate| Ok(QueueChange { ends: vec![End::new(pick, fate)], ..QueueChange::default() });
        let sequel = |act| Sequel::new(act, pick.message, vec![pick.delivery], topology);
        let is_stray_copy = pick.delivery.is_copy() && self.leads_away_from(pick.delivery.link());
        let mut sequel = match self {
            _ if is_stray_copy && !reach.copies => return Err(SkipReason::Copy),
            QueueAction::Intercept => return ending(OutcomeKind::Intercepted(Reason::Operator)),
            QueueAction::Discard if !pick.delivery.addressees().all(|addressee| reach.covers(addressee)) => {
                return Err(SkipReason::OtherAddressees);
            }
            QueueAction::Discard => return ending(OutcomeKind::Discarded),
            QueueAction::Move(link) => sequel(OperatorAction::Moved).by_link(*link)?,
            QueueAction::Reroute if is_for_a_link(pick) => return Err(SkipReason::NotRouted),
            QueueAction::Reroute => sequel(OperatorAction::Rerouted).by_routes(),
            QueueAction::Retry => retry(pick, sequel(OperatorAction::Retried), topology)?,
            QueueAction::Redirect { addressees, instead_of, link } => {
                let sequel = redirect::readdress(
                    pick,
                    sequel(OperatorAction::Redirected),
                    addressees,
                    instead_of,
                    reach,
                )?;
                match link {
                    Some(link) => sequel.by_link(*link)?,
                    None => sequel.by_routes(),
                }
            }
        };
        let here = Target::Link(pick.entry.queue.link);
        if pick.entry.reason.is_none() && sequel.targets().all(|target| target == here) {
            return Err(SkipReason::AlreadyThere);
        }
        // To another link a copy looks like the original, which its addressees get as well.
        sequel.marked |= pick.entry.possible_duplicate || is_stray_copy;
        Ok(QueueChange {
            ends: vec![End::new(pick, OutcomeKind::Replaced(sequel.act))],
            record: sequel.write()?,
        })
    }

    fn leads_away_from(&self, own: LinkId) -> bool {
        match self {
            QueueAction::Move(link) => *link != own,
            QueueAction::Redirect { addressees, link, .. } => !addressees.is_empty() || *link != Some(own),
            _ => false,
        }
    }
}

/// Routing a copy would serve its addressees twice. A service message is the only one that has no peer.
fn is_for_a_link(pick: &SelectedEntry<'_>) -> bool {
    pick.delivery.is_copy() || pick.message.peer().ip().is_unspecified()
}

fn retry<'a>(
    pick: &SelectedEntry<'a>,
    sequel: Sequel<'a>,
    topology: &Topology,
) -> Result<Sequel<'a>, SkipReason> {
    let sequel = match (pick.entry.reason, pick.delivery.link()) {
        (Some(reason @ Reason::MalformedAddress), _) => return Err(SkipReason::WouldBeIntercepted(reason)),
        (_, NO_LINK) if is_for_a_link(pick) => return Err(SkipReason::NotRouted),
        (_, link) if is_for_a_link(pick) => sequel.by_link(link)?,
        _ if sequel.was_never_routed() => sequel.by_envelope(),
        _ => sequel.by_routes(),
    };
    let is_full = |target| matches!(target, Target::Link(link) if topology.link(link).is_full());
    if pick.entry.reason == Some(Reason::QueueFull) && sequel.targets().any(is_full) {
        return Err(SkipReason::WouldBeIntercepted(Reason::QueueFull));
    }
    Ok(sequel)
}

/// Sends these `shares` of a message again, as one new message that is marked as a possible duplicate: each on the
/// link that it was queued for, or all on the link `to`.
pub fn resend<'a>(
    message: MessageRecord<'a>,
    shares: Vec<Delivery<'a>>,
    to: Option<LinkId>,
    reach: &ActionLimits,
    topology: &'a Topology,
) -> Result<QueueChange, SkipReason> {
    let addressees = shares.iter().filter(|share| !share.is_copy()).flat_map(Delivery::addressees);
    let others = addressees.filter(|&addressee| !reach.covers(addressee)).collect();
    let sequel = Sequel::new(OperatorAction::Resent, message, shares, topology).without(others);
    let mut sequel = match to {
        Some(link) => sequel.by_link(link)?,
        None => sequel.by_own_links(),
    };
    sequel.marked = true;
    Ok(QueueChange { ends: Vec::new(), record: sequel.write()? })
}
