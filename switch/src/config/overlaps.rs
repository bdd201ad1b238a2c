//! Finds routes where only the order in the file decides, which may surprise.
//!
//! Routes are compared shape by shape through hash tables, never pair by pair.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Route, Warning};

/// Routes with wildcards in the same places, in the order of the file.
type Shape<'a> = Vec<(usize, &'a Route)>;

/// At most one warning for each route.
pub fn find(routes: &[Route]) -> impl Iterator<Item = Warning> {
    let mut ranks = BTreeMap::<u32, BTreeMap<u64, Shape>>::new();
    for (place, route) in routes.iter().enumerate() {
        let rank = ranks.entry(route.pattern.fixed_characters()).or_default();
        rank.entry(route.pattern.mask()).or_default().push((place, route));
    }
    let mut beaten_by = BTreeMap::new();
    for shapes in ranks.values() {
        for (mask, winners) in shapes {
            for (other_mask, losers) in shapes {
                find_ties(winners, losers, mask & other_mask, &mut beaten_by);
            }
        }
    }
    beaten_by.into_iter().map(|(loser, winner)| describe(&routes[loser], &routes[winner]))
}

/// Two patterns share an address exactly if they agree on the `common` bits that both fix.
fn find_ties(winners: &Shape, losers: &Shape, common: u64, beaten_by: &mut BTreeMap<usize, usize>) {
    let mut first = HashMap::default();
    for &(place, route) in winners {
        let sources = route.from.iter().copied().map(Some).chain(route.from.is_empty().then_some(None));
        for from in sources {
            first.entry((route.pattern.value() & common, from)).or_insert((place, route));
        }
    }
    for &(place, route) in losers {
        // An exception for some links before the rule for all is how `from` is meant to be used, so a
        // route for all links is compared only with its like.
        let sources = route.from.iter().copied().map(Some).chain([None]);
        let mut rivals = sources.filter_map(|from| first.get(&(route.pattern.value() & common, from)));
        let surprises = |rival: &Route| rival.link != route.link || rival.pattern == route.pattern;
        if let Some(&(winner, _)) = rivals.find(|(earlier, rival)| *earlier < place && surprises(rival)) {
            beaten_by.entry(place).or_insert(winner);
        }
    }
}

fn describe(loser: &Route, winner: &Route) -> Warning {
    let pattern = loser.pattern;
    let elsewhere = if winner.file.is_none() && loser.file.is_some() { " of the configuration" } else { "" };
    let place = winner.place() + elsewhere;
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
