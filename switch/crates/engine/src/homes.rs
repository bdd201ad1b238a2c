//! Chooses the worker that is home to each link.
//!
//! Links that lend each other sessions need the same home, and that worker has to be able to dial for them all.
//! A link that changes its home loses its sessions, so as few as possible do.

use std::cmp::Reverse;

use matip_record::WorkerId;

use super::topology::LinkEntry;

/// `links` come with the home that each has so far. `attachment` says how much a move would cost one, and
/// `can_dial` whether a worker can dial through a listener.
pub fn settle(
    links: &mut [LinkEntry],
    workers: usize,
    attachment: impl Fn(usize, &LinkEntry) -> u32,
    can_dial: impl Fn(WorkerId, usize) -> bool,
) {
    for family in families(links) {
        let members = || family.iter().map(|&number| (number, &links[number]));
        let suits = |&worker: &WorkerId| {
            members().filter_map(|(_, link)| link.config.as_ref()?.via).all(|via| can_dial(worker, via))
        };
        let staying = |worker| -> u32 {
            members()
                .filter(|(_, link)| link.owner == worker)
                .map(|(number, link)| attachment(number, link))
                .sum()
        };
        let in_turn = (links[family[0]].owner.index()..).take(workers).map(|n| WorkerId((n % workers) as u8));
        let home = in_turn.filter(suits).min_by_key(|&worker| Reverse(staying(worker)));
        let home = home.unwrap_or(links[family[0]].owner);
        family.iter().for_each(|&number| links[number].owner = home);
    }
}

/// The sets of links that alternates and diversions tie together. A diverted link stays tied to its alternate,
/// so that a release moves nothing.
fn families(links: &[LinkEntry]) -> Vec<Vec<usize>> {
    let mut neighbours = vec![Vec::new(); links.len()];
    for (number, link) in links.iter().enumerate() {
        for other in link.alternate.into_iter().chain(link.admin_state.diverted_to()) {
            neighbours[number].push(other.index());
            neighbours[other.index()].push(number);
        }
    }
    let mut seen = vec![false; links.len()];
    let family = |first: usize| {
        let (mut members, mut unvisited) = (Vec::new(), vec![first]);
        while let Some(link) = unvisited.pop() {
            if !std::mem::replace(&mut seen[link], true) {
                members.push(link);
                unvisited.append(&mut neighbours[link]);
            }
        }
        members
    };
    (0..links.len()).map(family).filter(|members| !members.is_empty()).collect()
}
