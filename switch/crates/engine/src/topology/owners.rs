//! Chooses the worker that owns each link.
//!
//! The links of an alternate group use each other's sessions, so they need the same owner, and that worker has to be
//! able to dial for them all. A link that has to change its owner here loses its sessions, so as few as possible do.

use std::cmp::Reverse;

use matip_record::WorkerId;

use super::LinkEntry;

/// `links` come with the owner that each has so far. `can_dial` says whether a worker can dial through a listener.
pub fn assign(
    links: &mut [LinkEntry],
    previous: &[LinkEntry],
    workers: usize,
    can_dial: impl Fn(WorkerId, usize) -> bool,
) {
    // When two links form a new group, the one whose alternate has changed is cheaper to move.
    let cost_of_moving = |(number, link): (usize, &LinkEntry)| match previous.get(number) {
        Some(old) if old.config.is_some() && old.keeps_sessions_as(link) => {
            1 + u32::from(old.effective_alternate() == link.effective_alternate())
        }
        _ => 0,
    };
    for group in alternate_groups(links) {
        let members = || group.iter().map(|&number| (number, &links[number]));
        let suits = |&worker: &WorkerId| {
            members().filter_map(|(_, link)| link.config.as_ref()?.via).all(|via| can_dial(worker, via))
        };
        let saved =
            |worker| -> u32 { members().filter(|(_, it)| it.owner == worker).map(cost_of_moving).sum() };
        let current = links[group[0]].owner;
        let in_turn = (current.index()..).take(workers).map(|n| WorkerId((n % workers) as u8));
        let owner = in_turn.filter(suits).min_by_key(|&worker| Reverse(saved(worker))).unwrap_or(current);
        for &number in &group {
            (links[number].owner, links[number].is_grouped) = (owner, group.len() > 1);
        }
    }
}

/// The sets of links that alternates and diversions connect. A diverted link stays connected to its configured
/// alternate too, so that ending the diversion moves nothing.
fn alternate_groups(links: &[LinkEntry]) -> Vec<Vec<usize>> {
    let mut neighbours = vec![Vec::new(); links.len()];
    for (number, link) in links.iter().enumerate() {
        for other in link.alternate.into_iter().chain(link.admin_state.diverted_to()) {
            neighbours[number].push(other.index());
            neighbours[other.index()].push(number);
        }
    }
    let mut seen = vec![false; links.len()];
    let group = |first: usize| {
        let (mut members, mut unvisited) = (Vec::new(), vec![first]);
        while let Some(link) = unvisited.pop() {
            if !std::mem::replace(&mut seen[link], true) {
                members.push(link);
                unvisited.append(&mut neighbours[link]);
            }
        }
        members
    };
    (0..links.len()).map(group).filter(|members| !members.is_empty()).collect()
}
