//! What each action makes of a share.

use matip_record::{Act, Fate, LinkId, Message, NO_LINK, Obstacle, Pick, Reason, Share};
use matip_wire::{Address, Pattern};

use super::sequel::Sequel;
use super::{Change, End, redirect};
use crate::Topology;
use crate::router::Target;

#[derive(Clone, Debug)]
pub enum Action {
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
pub struct Reach {
    /// If there are any, no addressee outside these is dropped, redirected or resent to.
    pub addressees: Vec<Pattern>,
    /// Whether a copy may go to another link than its own.
    pub copies: bool,
}

impl Reach {
    pub(super) fn covers(&self, addressee: Address) -> bool {
        self.addressees.is_empty() || self.addressees.iter().any(|pattern| pattern.matches(addressee))
    }
}

impl Action {
    /// False for a share that has none of the addressees that are to be replaced.
    pub fn concerns(&self, pick: &Pick<'_>) -> bool {
        !matches!(self, Action::Redirect { instead_of, .. } if !redirect::concerns(pick, instead_of))
    }

    pub fn plan(&self, pick: &Pick<'_>, reach: &Reach, topology: &Topology) -> Result<Change, Obstacle> {
        let ending = |fate| Ok(Change { ends: vec![End::new(pick, fate)], ..Change::default() });
        let sequel = |act| Sequel::new(act, pick.message, vec![pick.share], topology);
        let is_stray_copy = pick.share.is_copy() && self.leads_away_from(pick.share.link());
        let mut sequel = match self {
            _ if is_stray_copy && !reach.copies => return Err(Obstacle::Copy),
            Action::Intercept => return ending(Fate::Intercepted(Reason::Operator)),
            Action::Discard if !pick.share.addressees().all(|addressee| reach.covers(addressee)) => {
                return Err(Obstacle::OtherAddressees);
            }
            Action::Discard => return ending(Fate::Discarded),
            Action::Move(link) => sequel(Act::Moved).by_link(*link)?,
            Action::Reroute if is_for_a_link(pick) => return Err(Obstacle::NotRouted),
            Action::Reroute => sequel(Act::Rerouted).by_routes(),
            Action::Retry => retry(pick, sequel(Act::Retried), topology)?,
            Action::Redirect { addressees, instead_of, link } => {
                let sequel =
                    redirect::readdress(pick, sequel(Act::Redirected), addressees, instead_of, reach)?;
                match link {
                    Some(link) => sequel.by_link(*link)?,
                    None => sequel.by_routes(),
                }
            }
        };
        let here = Target::Link(pick.holding.queue.link);
        if pick.holding.reason.is_none() && sequel.targets().all(|target| target == here) {
            return Err(Obstacle::AlreadyThere);
        }
        // To another link a copy looks like the original, which its addressees get as well.
        sequel.marked |= pick.holding.marked || is_stray_copy;
        Ok(Change { ends: vec![End::new(pick, Fate::Replaced(sequel.act))], record: sequel.write()? })
    }

    fn leads_away_from(&self, own: LinkId) -> bool {
        match self {
            Action::Move(link) => *link != own,
            Action::Redirect { addressees, link, .. } => !addressees.is_empty() || *link != Some(own),
            _ => false,
        }
    }
}

/// Routing a copy would serve its addressees twice. A service message is the only one that has no peer.
fn is_for_a_link(pick: &Pick<'_>) -> bool {
    pick.share.is_copy() || pick.message.peer().ip().is_unspecified()
}

fn retry<'a>(pick: &Pick<'a>, sequel: Sequel<'a>, topology: &Topology) -> Result<Sequel<'a>, Obstacle> {
    let sequel = match (pick.holding.reason, pick.share.link()) {
        (Some(reason @ Reason::MalformedAddress), _) => return Err(Obstacle::Because(reason)),
        (_, NO_LINK) if is_for_a_link(pick) => return Err(Obstacle::NotRouted),
        (_, link) if is_for_a_link(pick) => sequel.by_link(link)?,
        _ if sequel.was_never_routed() => sequel.by_envelope(),
        _ => sequel.by_routes(),
    };
    let is_full = |target| matches!(target, Target::Link(link) if topology.link(link).is_full());
    if pick.holding.reason == Some(Reason::QueueFull) && sequel.targets().any(is_full) {
        return Err(Obstacle::Because(Reason::QueueFull));
    }
    Ok(sequel)
}

/// Sends these `shares` of a message again, as one new message that is marked as a possible duplicate: each on the
/// link that it was queued for, or all on the link `to`.
pub fn resend<'a>(
    message: Message<'a>,
    shares: Vec<Share<'a>>,
    to: Option<LinkId>,
    reach: &Reach,
    topology: &'a Topology,
) -> Result<Change, Obstacle> {
    let addressees = shares.iter().filter(|share| !share.is_copy()).flat_map(Share::addressees);
    let others = addressees.filter(|&addressee| !reach.covers(addressee)).collect();
    let sequel = Sequel::new(Act::Resent, message, shares, topology).without(others);
    let mut sequel = match to {
        Some(link) => sequel.by_link(link)?,
        None => sequel.by_own_links(),
    };
    sequel.marked = true;
    Ok(Change { ends: Vec::new(), record: sequel.write()? })
}
