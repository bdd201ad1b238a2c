//! What each action makes of a share.

use super::sequel::Sequel;
use super::{Change, Obstacle, Pick};
use crate::engine::record::{Fate, Message, NO_LINK, Share};
use crate::engine::router::Target;
use crate::engine::{Act, LinkId, Reason, Topology};
use crate::wire::Address;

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
    /// Out of the intercept, to these addressees or else its own, by this link or else by the routes.
    Redirect { addressees: Vec<Address>, link: Option<LinkId> },
}

impl Action {
    pub fn plan(&self, pick: &Pick<'_>, topology: &Topology) -> Result<Change, Obstacle> {
        let ending = |fate| Ok(Change { ends: vec![pick.end(fate)], ..Change::default() });
        let sequel = |act| Sequel::new(act, pick.message, vec![pick.share], topology);
        let mut sequel = match self {
            Action::Intercept => return ending(Fate::Intercepted(Reason::Operator)),
            Action::Discard => return ending(Fate::Discarded),
            Action::Move(link) => sequel(Act::Moved).by_link(*link)?,
            Action::Reroute if is_for_a_link(pick) => return Err(Obstacle::NotRouted),
            Action::Reroute => sequel(Act::Rerouted).by_routes(),
            Action::Retry => retry(pick, sequel(Act::Retried), topology)?,
            Action::Redirect { addressees, link } => {
                let sequel = sequel(Act::Redirected).readdress(addressees);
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
        sequel.marked |= pick.holding.marked;
        Ok(Change { ends: vec![pick.end(Fate::Replaced(sequel.act))], record: sequel.write()? })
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
    topology: &'a Topology,
) -> Result<Change, Obstacle> {
    if shares.is_empty() {
        return Err(Obstacle::NotDelivered);
    }
    let sequel = Sequel::new(Act::Resent, message, shares, topology);
    let mut sequel = match to {
        Some(link) => sequel.by_link(link)?,
        None => sequel.by_own_links(),
    };
    sequel.marked = true;
    Ok(Change { ends: Vec::new(), record: sequel.write()? })
}
