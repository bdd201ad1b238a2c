//! Holds an endpoint's connections by number, and finds each by its addresses and ports.

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::{Index, IndexMut};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use crate::frame::FlowKey;

pub struct FlowTable<T> {
    flows: Slab<T>,
    /// It has only the numbers, so it stays in the cache when the flows do not.
    numbers: HashTable<u32>,
    keys: RandomState,
}

#[inline(always)]
#[expect(clippy::manual_hash_one, reason = "`hash_one` is not inlined")]
fn hash(keys: &RandomState, key: &FlowKey) -> u64 {
    let mut hasher = keys.build_hasher();
    key.hash(&mut hasher);
    hasher.finish()
}

impl<T: AsRef<FlowKey>> FlowTable<T> {
    pub fn new() -> FlowTable<T> {
        FlowTable { flows: Slab::new(), numbers: HashTable::new(), keys: RandomState::default() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.flows.len()
    }

    /// The number that the next flow will get.
    pub fn next_number(&self) -> usize {
        self.flows.vacant_key()
    }

    #[inline(always)]
    pub fn find(&self, key: &FlowKey) -> Option<usize> {
        let is_it = |&number: &u32| self.flows[number as usize].as_ref() == key;
        self.numbers.find(hash(&self.keys, key), is_it).map(|&number| number as usize)
    }

    #[inline(always)]
    pub fn has(&self, number: usize, key: &FlowKey) -> bool {
        self.flows.get(number).is_some_and(|flow| flow.as_ref() == key)
    }

    /// Returns a flow that is very likely the one with this key, without touching it.
    #[inline(always)]
    pub fn guess(&self, key: &FlowKey) -> Option<usize> {
        self.numbers.find(hash(&self.keys, key), |_| true).map(|&number| number as usize)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, number: usize) -> Option<&mut T> {
        self.flows.get_mut(number)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (usize, &mut T)> {
        self.flows.iter_mut()
    }

    pub fn insert(&mut self, flow: T) -> usize {
        let (key, number) = (*flow.as_ref(), self.flows.insert(flow));
        let rehash = |&other: &u32| hash(&self.keys, self.flows[other as usize].as_ref());
        self.numbers.insert_unique(hash(&self.keys, &key), number as u32, rehash);
        number
    }

    pub fn remove(&mut self, number: usize) -> T {
        let flow = self.flows.remove(number);
        let entry =
            self.numbers.find_entry(hash(&self.keys, flow.as_ref()), |&other| other as usize == number);
        entry.expect("each flow has an entry").remove();
        flow
    }
}

impl<T> Index<usize> for FlowTable<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, number: usize) -> &T {
        &self.flows[number]
    }
}

impl<T> IndexMut<usize> for FlowTable<T> {
    #[inline(always)]
    fn index_mut(&mut self, number: usize) -> &mut T {
        &mut self.flows[number]
    }
}
