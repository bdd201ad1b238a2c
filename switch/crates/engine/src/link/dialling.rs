//! When a link dials.

use std::net::SocketAddr;

use super::Link;
use crate::ConnectionId;
use crate::context::Context;
use crate::dialler::Dialler;

impl Link {
    /// Whether the link lacks a session that it should dial for.
    pub fn lacks_session(&self) -> bool {
        let sessions = |dialler: &Dialler| dialler.connections().len() + self.seats.accepted();
        self.dialler.as_deref().is_some_and(|dialler| sessions(dialler) < self.terms.sessions.into())
            && !self.seats.is_clogged()
    }

    /// The first address, if it is time to dial it beside a session on a later one. That session stays
    /// until the new one opens and asks for its seat.
    pub fn retry_first(&mut self, connection: ConnectionId, cx: &mut Context) -> Option<SocketAddr> {
        let dialler = self.dialler.as_deref_mut()?;
        let under_way = dialler.connections().len() + self.seats.accepted() > self.terms.sessions.into();
        let (standbys, due) = dialler.standbys().filter(|_| !under_way && !cx.stopping)?;
        let seat = { standbys }.find_map(|standby| self.seats.of_dialled(standby))?;
        if cx.now < due {
            cx.link_timers.wake_by(self.id.index(), due);
            return None;
        }
        self.seats.put_first(seat);
        Some(dialler.dial_first(connection))
    }
}
