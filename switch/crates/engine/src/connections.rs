//! A worker's connections, and the way that a link's parcels take to them.

use std::ops::{Deref, DerefMut};

use slab::Slab;

use super::context::Context;
use super::parcel::Parcel;
use super::session::Session;
use super::stream::Stream;
use super::{Connection, SessionId, WorkerMessage};

#[derive(Default)]
pub struct Connections(Slab<Connection>);

impl Connections {
    /// A session on this worker gets the parcel at once, and one on another by a note. If the session is
    /// gone, the parcel goes back to its home.
    #[inline]
    pub fn lend(&mut self, session: SessionId, parcel: Box<Parcel>, cx: &mut Context) {
        match self.find(session, cx) {
            Some((session, stream)) => session.outbound.send(parcel, stream, cx),
            None if session.worker() != cx.worker => {
                cx.post(session.worker(), WorkerMessage::Lend(session, parcel))
            }
            None => cx.post_home(parcel.queue.link, WorkerMessage::Returned(session, parcel)),
        }
    }

    /// If it is open, and on this worker.
    #[inline(always)]
    pub fn find(&mut self, session: SessionId, cx: &Context) -> Option<(&mut Session, &mut Stream)> {
        self.0.get_mut(session.connection().0).filter(|_| session.worker() == cx.worker)?.session(session)
    }
}

impl Deref for Connections {
    type Target = Slab<Connection>;

    fn deref(&self) -> &Slab<Connection> {
        &self.0
    }
}

impl DerefMut for Connections {
    fn deref_mut(&mut self) -> &mut Slab<Connection> {
        &mut self.0
    }
}
