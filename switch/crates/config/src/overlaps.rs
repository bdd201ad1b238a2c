//! Finds routes where only the order in the file decides, which may surprise.
//!
//! Routes are compared shape by shape through hash tables, never pair by pair.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashMapExt};

use super::{Route, Warning};

/// The routes with wildcards in the same places, as indexes. There can be millions, so an index has 32 bits.
type Shape = Vec<u32>;
/// Stands for the source of a route that has no `from`.
const ANY: u32 = u32::MAX;

/// At most one warning for each route.
pub fn find(routes: &[Route]) -> impl Iterator<Item = Warning> {
    let mut ranks = BTreeMap::<u32, BTreeMap<u64, Shape>>::new();
    for (place, route) in (0..).zip(routes) {
        let rank = ranks.entry(route.pattern.fixed_characters()).or_default();
        rank.entry(route.pattern.mask()).or_default().push(place);
    }
    let mut beaten_by = BTreeMap::new();
    for shapes in ranks.values() {
        for (mask, winners) in shapes {
            for (other_mask, losers) in shapes {
                find_ties(routes, [winners, losers], mask & other_mask, &mut beaten_by);
            }
        }
    }
    beaten_by.into_iter().map(|(loser, winner)| describe(&routes[loser as usize], &routes[winner as usize]))
}

/// Two patterns share an address exactly if they agree on the `common` bits that both fix.
fn find_ties(
    routes: &[Route],
    [winners, losers]: [&Shape; 2],
    common: u64,
    beaten_by: &mut BTreeMap<u32, u32>,
) {
    let route_at = |place: u32| &routes[place as usize];
    let key = |route: &Route, from: u32| (route.pattern.value() & common, from);
    let mut first = HashMap::with_capacity(winners.len());
    for &place in winners {
        let route = route_at(place);
        for from in route.from.iter().map(|&link| link as u32).chain(route.from.is_empty().then_some(ANY)) {
            first.entry(key(route, from)).or_insert(place);
        }
    }
    for &place in losers {
        let route = route_at(place);
        // `from` is meant for exceptions that come before the rule for all links. So a route without `from` is
        // compared only with other routes without it.
        let sources = route.from.iter().map(|&link| link as u32).chain([ANY]);
        let mut rivals = sources.filter_map(|from| first.get(&key(route, from)).copied());
        let surprises = |rival: &Route| rival.link != route.link || rival.pattern == route.pattern;
        if let Some(winner) = rivals.find(|&rival| rival < place && surprises(route_at(rival))) {
            beaten_by.entry(place).or_insert(winner);
        }
    }
}

fn describe(loser: &Route, winner: &Route) -> Warning {
    let pattern = loser.pattern;
    let elsewhere = if winner.file.is_none() && loser.file.is_some() { " of the configuration" } else { "" };
    let place = winner.location() + elsewhere;
    let message = if winner.pattern != pattern {
        let other = winner.pattern;
        format!(
            "{pattern} overlaps {other} on {place}, which has as many fixed characters and wins as the first"
        )
    } else if winner.from.is_empty() || winner.from == loser.from {
        format!("this route for {pattern} is never used, since the one on {place} comes first")
    } else {
        format!("this route for {pattern} shares a `from` link with the one on {place}, which comes first")
    };
    Warning { file: loser.file.clone(), line: loser.line, message }
}
