//! The sessions that serve one link, as its home sees them, and how much each has been lent.

use std::collections::VecDeque;

use foldhash::HashMap;
use matip_common::{limits, prefetch};
use matip_config as config;
use matip_wire::Address;
use matip_wire::matip::Refusal;

use super::context::Context;
use super::parcel::Parcel;
use super::{ConnectionId, SessionId, WorkerMessage};

/// How far into a queue to look for an origin whose session has room.
const LOOK_AHEAD: usize = 512;

#[derive(Default)]
pub struct Seats {
    /// Oldest first.
    seats: Vec<Seat>,
    /// The sessions that wait for a seat, and whether each was dialled.
    line: VecDeque<(SessionId, bool)>,
    /// The sessions that have given up their seat and are still read, oldest first.
    draining: VecDeque<SessionId>,
    capacity: usize,
    /// What one seat may have out: parcels, and bytes.
    credit: (usize, usize),
    /// With parallel sessions: each origin that has parcels out, on which session, and how many. An origin
    /// changes session only when it has none out, which keeps its order.
    origins: HashMap<Option<Address>, (SessionId, usize)>,
}

struct Seat {
    session: SessionId,
    dialled: bool,
    /// A session is lent nothing until it has said that it is open.
    paused: bool,
    evicted: bool,
    left: bool,
    /// Whether the one parcel that it holds is to have no other beside it.
    reserved: bool,
    parcels: usize,
    bytes: usize,
}

impl Seat {
    #[inline(always)]
    fn is_open(&self) -> bool {
        !self.paused && !self.evicted && !self.reserved
    }
}

/// What one open session may be lent.
pub struct Credit<'a> {
    seat: &'a mut Seat,
    most: (usize, usize),
}

impl Credit<'_> {
    #[inline(always)]
    pub fn session(&self) -> SessionId {
        self.seat.session
    }

    /// So many parcels, as long as those before take less than so many bytes.
    #[inline(always)]
    pub fn left(&self) -> (usize, usize) {
        (self.most.0.saturating_sub(self.seat.parcels), self.most.1.saturating_sub(self.seat.bytes))
    }

    #[inline(always)]
    pub fn book(self, parcels: usize, bytes: usize) {
        self.seat.parcels += parcels;
        self.seat.bytes += bytes;
    }
}

impl Seats {
    /// The number of sessions may only change while there is none. Unless it `lends`, no seat has any credit.
    pub fn fit(&mut self, terms: &config::Link, lends: bool) {
        self.capacity = terms.sessions.into();
        self.credit = match (lends, terms.batap) {
            (false, _) => (0, 0),
            (true, true) => (terms.window.into(), limits::IN_FLIGHT_BYTES_BATAP),
            (true, false) => (usize::MAX, limits::IN_FLIGHT_BYTES),
        };
    }

    /// Whether there is a session, and no operator has said not to use it.
    pub fn is_lending(&self) -> bool {
        !self.is_empty() && self.credit.0 > 0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.seats.is_empty()
    }

    /// Whether no session is left that could have a word for this worker.
    pub fn is_vacant(&self) -> bool {
        self.is_empty() && self.draining.is_empty()
    }

    pub fn has_open(&self) -> bool {
        self.credit.0 > 0 && self.seats.iter().any(Seat::is_open)
    }

    /// Whether so many connections are draining that the link is to have no further one.
    pub fn is_clogged(&self) -> bool {
        self.draining.len() >= self.capacity + limits::UNDRAINED_CONNECTIONS
    }

    #[inline]
    pub fn anticipate(&self) {
        self.seats.first().into_iter().for_each(prefetch::value);
    }

    /// The sessions, seated or waiting, that the peer connected for.
    pub fn accepted(&self) -> usize {
        self.seats.iter().filter(|seat| !seat.dialled).count()
            + self.line.iter().filter(|(_, dialled)| !dialled).count()
    }

    pub fn join(&mut self, session: SessionId, dialled: bool, cx: &mut Context) {
        if !dialled && (self.is_clogged() || self.line.len() >= self.capacity + limits::WAITING_OPENS) {
            return cx.post(session.worker(), WorkerMessage::Refused(session, Refusal::AlreadyOpen));
        }
        self.line.push_back((session, dialled));
        self.arrange(cx);
    }

    /// The parcels that the sessions hold.
    pub fn lent(&self) -> usize {
        self.seats.iter().map(|seat| seat.parcels).sum()
    }

    /// The seat of the session on a connection that the home has dialled.
    pub fn of_dialled(&self, connection: ConnectionId) -> Option<usize> {
        self.seats.iter().position(|seat| seat.dialled && seat.session.connection() == connection)
    }

    /// Makes this the seat that a newer session takes.
    pub fn put_first(&mut self, seat: usize) {
        self.seats[..=seat].rotate_right(1);
    }

    pub fn set_paused(&mut self, session: SessionId, paused: bool) {
        if let Some(seat) = self.seats.iter_mut().find(|seat| seat.session == session) {
            seat.paused = paused;
        }
    }

    /// The session gives up its seat, and has messages still to take in.
    pub fn drain(&mut self, session: SessionId, cx: &mut Context) {
        self.draining.push_back(session);
        self.vacate(session, cx);
    }

    /// All that the session took in has committed, so the next in turn may take in its own.
    pub fn leave(&mut self, session: SessionId, cx: &mut Context) {
        let was_first = self.draining.front() == Some(&session);
        self.draining.retain(|&other| other != session);
        if was_first {
            let seated = self.seats.iter().map(|seat| seat.session).filter(|_| self.draining.is_empty());
            for next in self.draining.front().copied().into_iter().chain(seated) {
                cx.post(next.worker(), WorkerMessage::Proceed(next));
            }
        }
        self.line.retain(|&(other, _)| other != session);
        self.vacate(session, cx);
    }

    fn vacate(&mut self, session: SessionId, cx: &mut Context) {
        if let Some(seat) = self.seats.iter_mut().find(|seat| seat.session == session) {
            (seat.paused, seat.left) = (true, true);
        }
        self.arrange(cx);
    }

    /// Frees the seats whose session and parcels are all back, seats those who wait, and evicts the oldest
    /// sessions for those who still do.
    #[cold]
    fn arrange(&mut self, cx: &mut Context) {
        self.seats.retain(|seat| !seat.left || seat.parcels > 0);
        while self.seats.len() < self.capacity
            && let Some((session, dialled)) = self.line.pop_front()
        {
            self.seats.push(Seat {
                session,
                dialled,
                paused: true,
                evicted: false,
                left: false,
                reserved: false,
                parcels: 0,
                bytes: 0,
            });
            cx.post(session.worker(), WorkerMessage::Seated { session, behind: !self.draining.is_empty() });
        }
        let vacating = self.seats.iter().filter(|seat| seat.evicted || seat.left).count();
        let staying = self.seats.iter_mut().filter(|seat| !seat.evicted && !seat.left);
        for seat in staying.take(self.line.len().saturating_sub(vacating)) {
            seat.evicted = true;
            cx.post(seat.session.worker(), WorkerMessage::Evict(seat.session));
        }
    }

    #[inline]
    fn has_room(&self, seat: &Seat) -> bool {
        seat.is_open() && seat.parcels < self.credit.0 && seat.bytes < self.credit.1
    }

    /// The index of the parcel to send next, and of the seat to lend it to. The first `passed` parcels
    /// are known to wait for a session that has no room.
    #[inline]
    pub fn choose(&self, head: &VecDeque<Box<Parcel>>, passed: usize) -> Option<(usize, usize)> {
        if self.capacity == 1 {
            return self.has_room(self.seats.first()?).then_some((0, 0));
        }
        let open = || self.seats.iter().enumerate().filter(|(_, seat)| self.has_room(seat));
        let (emptiest, _) = open().min_by_key(|(_, seat)| seat.parcels)?;
        head.iter().take(LOOK_AHEAD).enumerate().skip(passed).find_map(|(index, parcel)| {
            match self.origins.get(&parcel.origin) {
                Some(&(session, _)) => {
                    open().find(|(_, seat)| seat.session == session).map(|(seat, _)| (index, seat))
                }
                None => Some((index, emptiest)),
            }
        })
    }

    /// That of the link's only session, if it has one that is being lent to.
    #[inline(always)]
    pub fn sole_credit(&mut self) -> Option<Credit<'_>> {
        let seat = self.seats.first_mut().filter(|seat| self.capacity == 1 && seat.is_open())?;
        Some(Credit { seat, most: self.credit })
    }

    pub fn is_idle(&self, seat: usize) -> bool {
        self.seats[seat].parcels == 0
    }

    /// Counts a parcel as lent, and returns the session that is to get it. If it goes `alone`, that session gets
    /// nothing else until it is back.
    #[inline(always)]
    pub fn book(&mut self, seat: usize, parcel: &Parcel, alone: bool) -> SessionId {
        let seat = &mut self.seats[seat];
        seat.parcels += 1;
        seat.bytes += parcel.payload.len();
        seat.reserved = alone;
        if self.capacity > 1 {
            self.origins.entry(parcel.origin).or_insert((seat.session, 0)).1 += 1;
        }
        seat.session
    }

    /// The parcel is no longer out.
    #[inline]
    pub fn release_origin(&mut self, parcel: &Parcel) {
        if self.capacity > 1
            && let Some((_, count)) = self.origins.get_mut(&parcel.origin)
        {
            *count -= 1;
            if *count == 0 {
                self.origins.remove(&parcel.origin);
            }
        }
    }

    pub fn take_back_one(&mut self, session: SessionId, parcel: &Parcel, cx: &mut Context) {
        self.release_origin(parcel);
        self.take_back(session, 1, parcel.payload.len(), cx);
    }

    #[inline(always)]
    pub fn take_back(&mut self, session: SessionId, parcels: usize, bytes: usize, cx: &mut Context) {
        let seat = self.seats.iter_mut().find(|seat| seat.session == session);
        let seat = seat.expect("a seat stays until its parcels are back");
        seat.parcels -= parcels;
        seat.bytes -= bytes;
        seat.reserved = false;
        if seat.left {
            self.arrange(cx);
        }
    }
}
