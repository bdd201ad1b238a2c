//! Fetches the state of a batch of connections into the cache, when there are too many for it to stay there.

use matip_common::prefetch;

use super::{ConnectionId, Engine};

impl Engine {
    /// These connections are about to have messages delivered, receive others, and be sent more.
    #[inline]
    pub fn prefetch(&self, ids: impl Iterator<Item = ConnectionId> + Clone) {
        if self.connections.len() <= prefetch::CONNECTION_THRESHOLD {
            return;
        }
        let connections = ids.filter_map(|id| self.connections.get(id.0));
        connections.clone().for_each(prefetch::value);
        let sessions = connections.filter_map(|connection| connection.current_session());
        let home = |link: matip_record::LinkId| self.links.links.get(link.index())?.as_deref();
        for session in sessions.clone() {
            session.outbound.anticipate_list();
            prefetch::value(self.cx.topology.link(session.link));
            self.cx.topology.router.anticipate(session.link);
            home(session.link).into_iter().for_each(prefetch::value);
        }
        for session in sessions {
            session.outbound.anticipate_parcel();
            home(session.link).into_iter().for_each(|link| link.seats.anticipate());
        }
    }
}
