//! The next deadline of each flow. Nearly every segment postpones its flow's deadline, so postponing must cost only a
//! store. It must not move an entry in a heap, or cause a wake-up that loads the flow into the cache for nothing.
//!
//! The deadlines are the leaves of a tree, in which no node is later than any below it. A node is brought up to date
//! only when its time has come, and then for all its children at once.

use matip_common::time::Time;

const CHILDREN: usize = 16;

pub struct Deadlines {
    /// The leaves first, in groups that have the same parent. The last level is one group.
    levels: Vec<Vec<[Time; CHILDREN]>>,
    root: Time,
}

impl Default for Deadlines {
    fn default() -> Deadlines {
        Deadlines { levels: vec![vec![[Time::NEVER; CHILDREN]]], root: Time::NEVER }
    }
}

impl Deadlines {
    /// Makes room for this key.
    pub fn reserve(&mut self, key: usize) {
        let (mut groups, mut level) = (key / CHILDREN + 1, 0);
        while self.levels[level].len() < groups {
            self.levels[level].resize(groups, [Time::NEVER; CHILDREN]);
            (groups, level) = (groups.div_ceil(CHILDREN), level + 1);
            if level == self.levels.len() {
                self.levels.push(vec![[Time::NEVER; CHILDREN]]);
                self.levels[level][0][0] = self.root;
            }
        }
    }

    #[inline(always)]
    pub fn set(&mut self, mut key: usize, at: Time) {
        if std::mem::replace(&mut self.levels[0].as_flattened_mut()[key], at) <= at {
            return;
        }
        for level in &mut self.levels[1..] {
            key /= CHILDREN;
            match &mut level.as_flattened_mut()[key] {
                parent if *parent <= at => return,
                parent => *parent = at,
            }
        }
        self.root = self.root.min(at);
    }

    /// No deadline is earlier than this.
    pub fn next(&self) -> Time {
        self.root
    }

    /// Returns a key whose deadline has passed, and clears that deadline.
    #[inline]
    pub fn pop_due(&mut self, now: Time) -> Option<usize> {
        if self.root > now {
            return None;
        }
        let found = self.search(self.levels.len() - 1, 0, now);
        found.map_err(|earliest| self.root = earliest).ok()
    }

    /// If nothing below this group is due, returns the time that its parent is to have.
    fn search(&mut self, level: usize, group: usize, now: Time) -> Result<usize, Time> {
        while let Some(child) = self.levels[level][group].iter().position(|&at| at <= now) {
            let key = group * CHILDREN + child;
            if level == 0 {
                self.levels[0][group][child] = Time::NEVER;
                return Ok(key);
            }
            match self.search(level - 1, key, now) {
                Ok(key) => return Ok(key),
                Err(earliest) => self.levels[level][group][child] = earliest,
            }
        }
        Err(self.levels[level][group].into_iter().fold(Time::NEVER, Time::min))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_key_is_due_exactly_at_the_deadline_last_set() {
        let mut random = fastrand::Rng::with_seed(3);
        let (mut deadlines, mut model) = (Deadlines::default(), [Time::NEVER; 600]);
        let mut fired = 0;
        for now in (0..20_000).map(|milliseconds| Time(0) + Duration::from_millis(milliseconds)) {
            // The tree grows while it is in use.
            let key = random.usize(..model.len().min(1 + now.0 as usize / 10_000_000));
            deadlines.reserve(key);
            model[key] = now + Duration::from_millis(random.u64(..300));
            deadlines.set(key, model[key]);
            while let Some(key) = deadlines.pop_due(now) {
                assert_eq!(std::mem::replace(&mut model[key], Time::NEVER), now);
                fired += 1;
            }
            assert!(now < deadlines.next() && model.iter().all(|&at| deadlines.next() <= at));
        }
        assert!(fired > 5000, "{fired}");
    }
}
