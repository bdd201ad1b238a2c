//! The caps on accepted connections: on all, on those without a session, and on those of one source.
//!
//! A source at its own cap is turned away. At the other caps the connection that has gone longest without a
//! session makes room, so a crowd that only holds connections cannot lock out a partner who opens at once.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use matip_common::time::Time;
use matip_config::{Admission, Config, Rate};
use parking_lot::{Mutex, MutexGuard};

use super::ConnectionId;
use super::pace::Pace;

/// Which cap a connection met.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Excess {
    #[error("the source has reached connections_per_second")]
    TooFast,
    #[error("the source has reached max_unopened_per_source")]
    SourceUnopened,
    #[error("the switch has reached max_unopened")]
    Unopened,
    #[error("the switch has reached max_connections")]
    Connections,
    #[error("the switch is near its limit on open files")]
    Descriptors,
}

/// The counts of all workers. Its lock is taken when a connection or a session begins or ends, never for a message.
pub struct Census {
    pub caps: Admission,
    pace: Pace,
    counts: Arc<Mutex<Counts>>,
}

#[derive(Default)]
struct Counts {
    connections: usize,
    unopened: usize,
    unopened_of: HashMap<IpAddr, usize>,
    /// An entry in the past says no more than none, and those are swept out when the table has doubled.
    booked: HashMap<IpAddr, Time>,
    sweep_at: usize,
}

impl Census {
    /// It goes on with the counts of the `previous` one.
    pub fn new(config: &Config, previous: Option<&Census>) -> Arc<Census> {
        let per_second = config.connections_per_second;
        let pace = Pace::new(Rate { per_second, burst: per_second });
        let counts = previous.map(|census| census.counts.clone()).unwrap_or_default();
        Arc::new(Census { caps: config.admission, pace, counts })
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock()
    }

    /// Counts a new connection against its source's rate.
    pub fn pace(&self, source: IpAddr, now: Time) -> Result<(), Excess> {
        let mut counts = self.counts();
        if counts.booked.len() >= counts.sweep_at {
            counts.booked.retain(|_, booked| *booked > now);
            counts.sweep_at = (2 * counts.booked.len()).max(1024);
        }
        let booked = counts.booked.entry(source).or_default();
        if !self.pace.allows(*booked, now) {
            return Err(Excess::TooFast);
        }
        *booked = self.pace.book(*booked, now);
        Ok(())
    }
}

/// One worker's accepted connections.
pub struct Gate {
    pub census: Arc<Census>,
    /// The source of each, and its key in `unopened` while it has no session.
    admitted: HashMap<usize, (IpAddr, Option<u64>)>,
    /// Oldest first.
    unopened: BTreeMap<u64, ConnectionId>,
}

impl Gate {
    pub fn new(census: Arc<Census>) -> Gate {
        Gate { census, admitted: HashMap::default(), unopened: BTreeMap::new() }
    }

    /// Counts a connection in. Returns the one that has to make room for it, which is counted out.
    pub fn admit(
        &mut self,
        id: ConnectionId,
        source: IpAddr,
        lacks_descriptors: bool,
    ) -> Result<Option<ConnectionId>, Excess> {
        let (caps, mut counts) = (self.census.caps, self.census.counts());
        if counts.unopened_of.get(&source).is_some_and(|&count| count >= caps.max_unopened_per_source) {
            return Err(Excess::SourceUnopened);
        }
        let oldest = self.unopened.values().next().copied();
        let displaced = if counts.connections >= caps.max_connections {
            Some(oldest.ok_or(Excess::Connections)?)
        } else if lacks_descriptors {
            Some(oldest.ok_or(Excess::Descriptors)?)
        } else if counts.unopened >= caps.max_unopened {
            Some(oldest.ok_or(Excess::Unopened)?)
        } else {
            None
        };
        counts.connections += 1;
        drop(counts);
        displaced.into_iter().for_each(|oldest| self.remove(oldest));
        self.admitted.insert(id.0, (source, None));
        self.closed(id);
        Ok(displaced)
    }

    /// The connection is without a session from now on.
    pub fn closed(&mut self, id: ConnectionId) {
        let Some((source, key @ None)) = self.admitted.get_mut(&id.0) else { return };
        let next = self.unopened.last_key_value().map_or(0, |(last, _)| last + 1);
        self.unopened.insert(*key.insert(next), id);
        let mut counts = self.census.counts();
        counts.unopened += 1;
        *counts.unopened_of.entry(*source).or_default() += 1;
    }

    pub fn opened(&mut self, id: ConnectionId) {
        let Some((source, key)) = self.admitted.get_mut(&id.0) else { return };
        let Some(key) = key.take() else { return };
        self.unopened.remove(&key);
        let mut counts = self.census.counts();
        counts.unopened -= 1;
        if let Some(count @ 2..) = counts.unopened_of.remove(source) {
            counts.unopened_of.insert(*source, count - 1);
        }
    }

    pub fn remove(&mut self, id: ConnectionId) {
        self.opened(id);
        if self.admitted.remove(&id.0).is_some() {
            self.census.counts().connections -= 1;
        }
    }
}
