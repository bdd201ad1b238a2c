//! A hash table of routes, in which a look-up mostly takes one multiplication and one cache line. A general hash map takes
//! three times the instructions and two cache lines, and every message pays for that.
//!
//! The keys come from the configuration, so no peer can make them collide.

use matip_record::LinkId;

use super::table::Rule;

/// The key of an empty slot. No address has these bytes.
const VACANT: u64 = u64::MAX;
/// 2^64 divided by the golden ratio.
const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;

/// A table with open addressing. The number of slots is a power of two, and at most half of them are taken.
#[derive(Clone, Debug)]
pub struct RuleMap {
    slots: Vec<(u64, Rule)>,
    taken: usize,
}

impl Default for RuleMap {
    fn default() -> RuleMap {
        RuleMap::with_slots(2)
    }
}

impl RuleMap {
    fn with_slots(count: usize) -> RuleMap {
        RuleMap { slots: vec![(VACANT, Rule { route: 0, link: LinkId(0) }); count], taken: 0 }
    }

    /// Returns the key's rule, or else the empty slot where it belongs.
    #[inline(always)]
    fn probe(&self, key: u64) -> Result<Rule, usize> {
        let product = u128::from(key) * u128::from(SPREAD);
        let mut place = (((product >> 64) as u64 ^ product as u64) >> 32) as usize;
        loop {
            place &= self.slots.len() - 1;
            match self.slots[place] {
                (found, rule) if found == key => return Ok(rule),
                (VACANT, _) => return Err(place),
                _ => place += 1,
            }
        }
    }

    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<Rule> {
        self.probe(key).ok()
    }

    /// Inserts a rule, unless the key has one already.
    pub fn insert(&mut self, key: u64, rule: Rule) {
        if 2 * self.taken == self.slots.len() {
            let old = std::mem::replace(self, RuleMap::with_slots(4 * self.taken));
            let taken = old.slots.into_iter().filter(|slot| slot.0 != VACANT);
            taken.for_each(|(key, rule)| self.insert(key, rule));
        }
        if let Err(place) = self.probe(key) {
            self.slots[place] = (key, rule);
            self.taken += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Addresses differ in few bits, which a poor hash would pile up.
    #[test]
    fn keys_as_alike_as_addresses_are_found_within_a_few_slots() {
        for key in [|n| format!("{n:05}ZZ\0"), |n| format!("LH{n:05}\0"), |n| format!("\0\0\0{n:05}")] {
            let key = |number: u32| u64::from_le_bytes(key(number).into_bytes().try_into().unwrap());
            let (mut rules, rule) = (RuleMap::default(), |route| Rule { route, link: LinkId(0) });
            (0..130_000).for_each(|route| rules.insert(key(route % 65_000), rule(route)));
            assert!((0..99_999).all(|route| rules.get(key(route)) == (route < 65_000).then(|| rule(route))));
            let longest_run = rules.slots.split(|slot| slot.0 == VACANT).map(<[_]>::len).max();
            assert!(longest_run < Some(100), "{longest_run:?}");
        }
    }
}
