//! The caps on accepted connections: on all, on those without a session, and on those of one source.
//!
//! A source at its own cap is turned away. At the other caps, the connection that has gone longest without a session
//! makes room. So a crowd that only holds connections cannot lock out a partner who opens at once.

use std::collections::BTreeMap;
use std::net::IpAddr;

use foldhash::HashMap;
use matip_common::{limits, time::Time};
use matip_config::Rate;
use matip_record::LinkId;

use crate::environment::Environment;
use crate::metrics::ConnectionCap;
use crate::rate_limiter::RateLimiter;
use crate::topology::Topology;
use crate::worker_message::{ConnectionId, SessionId};

/// Counts a new connection against its source's `connections_per_second`. Returns false if it exceeds that.
pub fn book_connection(source: IpAddr, env: &Environment) -> bool {
    let (per_second, mut counts) =
        (env.topology.connections_per_second, env.topology.shared.connections.lock());
    if counts.booked.len() >= counts.sweep_at {
        counts.booked.retain(|_, booked| *booked > env.now);
        counts.sweep_at = (2 * counts.booked.len()).max(1024);
    }
    RateLimiter::new(Rate { per_second, burst: per_second })
        .try_pass(counts.booked.entry(source).or_default(), env.now)
}

/// One worker's accepted connections, and the opens on them.
#[derive(Default)]
pub struct Admission {
    /// The source of each connection, and its key in `unopened` while it has no session.
    admitted: HashMap<usize, (IpAddr, Option<u64>)>,
    /// The connections without a session, oldest first.
    unopened: BTreeMap<u64, ConnectionId>,
    /// For each link, the state of the rate limiter on its opens over UDP.
    udp_opens: HashMap<LinkId, Time>,
    sessions_begun: u32,
}

impl Admission {
    /// Counts a connection in. Returns the one that has to make room for it, which is counted out.
    pub fn admit(
        &mut self,
        id: ConnectionId,
        source: IpAddr,
        lacks_descriptors: bool,
        topology: &Topology,
    ) -> Result<Option<ConnectionId>, ConnectionCap> {
        let (caps, mut counts) = (topology.admission, topology.shared.connections.lock());
        let of_source = counts.unopened_by_source.get(&source);
        if of_source.is_some_and(|&count| count >= caps.max_unopened_per_source) {
            return Err(ConnectionCap::SourceUnopened);
        }
        let reached = match () {
            () if counts.total >= caps.max_connections => Some(ConnectionCap::Connections),
            () if lacks_descriptors => Some(ConnectionCap::Descriptors),
            () => (counts.unopened >= caps.max_unopened).then_some(ConnectionCap::Unopened),
        };
        let displaced = reached.map(|cap| self.unopened.values().next().copied().ok_or(cap)).transpose()?;
        counts.total += 1;
        drop(counts);
        displaced.inspect(|&oldest| self.remove(oldest, topology));
        self.admitted.insert(id.0, (source, None));
        self.session_closed(id, topology);
        Ok(displaced)
    }

    pub fn session_closed(&mut self, id: ConnectionId, topology: &Topology) {
        let Some((source, key @ None)) = self.admitted.get_mut(&id.0) else { return };
        let next = self.unopened.last_key_value().map_or(0, |(last, _)| last + 1);
        self.unopened.insert(*key.insert(next), id);
        let mut counts = topology.shared.connections.lock();
        counts.unopened += 1;
        *counts.unopened_by_source.entry(*source).or_default() += 1;
    }

    pub fn session_opened(&mut self, id: ConnectionId, topology: &Topology) {
        let Some((source, key)) = self.admitted.get_mut(&id.0) else { return };
        let Some(key) = key.take() else { return };
        self.unopened.remove(&key);
        let mut counts = topology.shared.connections.lock();
        counts.unopened -= 1;
        if let Some(count @ 2..) = counts.unopened_by_source.remove(source) {
            counts.unopened_by_source.insert(*source, count - 1);
        }
    }

    pub fn remove(&mut self, id: ConnectionId, topology: &Topology) {
        self.session_opened(id, topology);
        if self.admitted.remove(&id.0).is_some() {
            topology.shared.connections.lock().total -= 1;
        }
    }

    /// Limits the opens over UDP that a link takes without a probe, since any of them may be forged.
    pub fn allows_udp_open(&mut self, link: LinkId, env: &Environment) -> bool {
        let burst = u32::from(env.topology.config(link).sessions) + limits::UDP_SPARE_OPENS;
        RateLimiter::new(Rate { per_second: 1, burst })
            .try_pass(self.udp_opens.entry(link).or_default(), env.now)
    }

    pub fn new_session(&mut self, connection: ConnectionId, env: &Environment) -> SessionId {
        self.sessions_begun = self.sessions_begun.wrapping_add(1);
        SessionId::new(env.worker, connection, self.sessions_begun)
    }
}
