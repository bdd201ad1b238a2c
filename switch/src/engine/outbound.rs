//! The sending half of a session: frames the parcels lent to it, and holds them until they are delivered.

use std::collections::VecDeque;
use std::sync::Arc;

use super::context::Context;
use super::parcel::Parcel;
use super::stream::Stream;
use super::{Cause, Counter, Note, SessionId, WorkerId};
use crate::config;
use crate::time::Time;
use crate::wire::batap::{self, Serial};
use crate::wire::matip;

pub struct Outbound {
    session: SessionId,
    home: WorkerId,
    pub terms: Arc<config::Link>,
    batap: bool,
    /// Whether the peer has asked us to stop sending.
    stopped: bool,
    /// Lent but not yet framed, because of a stop or for want of a serial.
    waiting: VecDeque<Box<Parcel>>,
    flights: VecDeque<Flight>,
    /// The bytes framed for those flights, repeats included.
    pub framed_bytes: usize,
}

struct Flight {
    parcel: Box<Parcel>,
    /// Where its first copy starts in the stream.
    start: u64,
    /// The length of one copy.
    length: u32,
    copies: u32,
    serial: Serial,
    /// When to stop waiting for its acknowledgement.
    due: Time,
}

impl Outbound {
    pub fn new(session: SessionId, home: WorkerId, terms: Arc<config::Link>) -> Outbound {
        let (waiting, flights) = Default::default();
        Outbound {
            session,
            home,
            batap: terms.batap,
            terms,
            stopped: false,
            waiting,
            flights,
            framed_bytes: 0,
        }
    }

    /// Whether no message awaits its acknowledgement.
    pub fn is_idle(&self) -> bool {
        self.flights.is_empty()
    }

    /// Whether every message has begun to leave, given that the stream is `written` up to there.
    pub fn has_left(&self, written: u64) -> bool {
        self.flights.back().is_none_or(|flight| flight.start < written)
    }

    #[inline(always)]
    pub fn send(&mut self, parcel: Box<Parcel>, stream: &mut Stream, cx: &mut Context) {
        if self.stopped || !self.waiting.is_empty() {
            self.waiting.push_back(parcel);
        } else if let Err(parcel) = self.launch(parcel, stream, cx) {
            self.waiting.push_back(parcel);
            stream.stir(cx);
        }
    }

    #[inline(always)]
    fn launch(
        &mut self,
        parcel: Box<Parcel>,
        stream: &mut Stream,
        cx: &mut Context,
    ) -> Result<(), Box<Parcel>> {
        let start = stream.offset();
        let mut flight =
            Flight { parcel, start, length: 0, copies: 0, serial: Serial::FIRST, due: Time::NEVER };
        if self.batap {
            let Some(serial) = stream.serials.get_or_insert_default().free(cx.now) else {
                return Err(flight.parcel);
            };
            flight.serial = serial;
            self.framed_bytes += flight.frame_with_trailer(&self.terms, stream, cx);
        } else {
            self.framed_bytes += flight.frame(&[], stream, cx);
        }
        self.flights.push_back(flight);
        Ok(())
    }

    /// Sends what had to wait. Fails if it never can.
    #[inline]
    pub fn send_waiting(&mut self, stream: &mut Stream, cx: &mut Context) -> Result<(), Cause> {
        while !self.stopped
            && let Some(parcel) = self.waiting.pop_front()
        {
            if let Err(parcel) = self.launch(parcel, stream, cx) {
                self.waiting.push_front(parcel);
                if let Some(at) = stream.serials.as_mut().and_then(|serials| serials.free_at()) {
                    stream.wake_by(at, cx);
                    return Ok(());
                }
                return if self.is_idle() { Err(Cause::NoFreeSerial) } else { Ok(()) };
            }
        }
        Ok(())
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    pub fn stop(&mut self) {
        self.stopped = true;
    }

    /// The wait for each acknowledgement starts over, since the peer had said that it was not ready.
    pub fn resume(&mut self, stream: &mut Stream, cx: &mut Context) {
        if std::mem::take(&mut self.stopped) && self.batap {
            let due = cx.now + self.terms.ack_timeout;
            self.flights.iter_mut().for_each(|flight| flight.due = due);
            stream.wake_by(due, cx);
        }
        stream.stir(cx);
    }

    /// The parcels that are delivered now that the peer's TCP has acknowledged the stream up to `offset`.
    #[inline(always)]
    pub fn transported(&mut self, offset: u64) -> Option<impl Iterator<Item = Box<Parcel>>> {
        self.flights.front().filter(|flight| !self.batap && flight.end() <= offset)?;
        Some(std::iter::from_fn(move || {
            let flight = self.flights.pop_front_if(|flight| flight.end() <= offset)?;
            self.framed_bytes -= flight.length as usize;
            Some(flight.parcel)
        }))
    }

    #[inline]
    pub fn acknowledged(&mut self, serial: Serial, stream: &mut Stream, cx: &mut Context) {
        if !stream.serials.as_mut().is_some_and(|serials| serials.answered(serial, cx.now)) {
            // Over UDP, a wrong guess ends the session when its timer next runs.
            stream.wake_by(cx.now, cx);
            return cx.counters.count(Counter::StrayAcknowledgements);
        }
        // No flight has the serial if this answers a repeat whose first copy was answered too.
        let index = self.flights.iter().position(|flight| flight.serial == serial);
        let flight = if index == Some(0) {
            self.flights.pop_front()
        } else {
            index.and_then(|i| self.flights.remove(i))
        };
        if let Some(flight) = flight {
            self.framed_bytes -= flight.length as usize * flight.copies as usize;
            cx.post(self.home, Note::Delivered(self.session, flight.parcel));
        }
    }

    /// Repeats the messages whose acknowledgement is overdue. Fails if one has had all its tries.
    pub fn repeat_overdue(&mut self, stream: &mut Stream, cx: &mut Context) -> Result<(), Cause> {
        if self.stopped || !self.batap {
            return Ok(());
        }
        let spent = |flight: &Flight| {
            flight.copies >= self.terms.tries
                || self.terms.max_attempts.is_some_and(|most| flight.parcel.attempts >= most)
        };
        if self.flights.iter().any(|flight| flight.due <= cx.now && spent(flight)) {
            return Err(Cause::Unacknowledged);
        }
        for flight in &mut self.flights {
            if flight.due <= cx.now {
                flight.parcel.marked = true;
                self.framed_bytes += flight.frame_with_trailer(&self.terms, stream, cx);
                cx.counters.count(Counter::Repeated);
            }
            stream.wake_by(flight.due, cx);
        }
        Ok(())
    }

    /// Gives every parcel back to its home, marked if it starts before `left`: any byte before that
    /// offset may reach the peer.
    pub fn give_up(self, left: u64, cx: &mut Context) {
        for Flight { mut parcel, start, copies, .. } in self.flights {
            if start < left {
                parcel.marked = true;
            } else {
                parcel.attempts -= copies;
            }
            cx.post(self.home, Note::Returned(self.session, parcel));
        }
        for parcel in self.waiting {
            cx.post(self.home, Note::Returned(self.session, parcel));
        }
    }
}

impl Flight {
    #[inline]
    fn end(&self) -> u64 {
        self.start + u64::from(self.length)
    }

    /// Adds a copy to the stream, and returns its length.
    #[inline(always)]
    fn frame(&mut self, trailer: &[u8], stream: &mut Stream, cx: &mut Context) -> usize {
        let payload = &self.parcel.payload;
        let length = payload.len() + trailer.len();
        let out = stream.buffer(cx);
        out.extend_from_slice(&matip::data_header(length));
        out.extend_from_slice(payload);
        if !trailer.is_empty() {
            out.extend_from_slice(trailer);
        }
        stream.stir(cx);
        if self.parcel.marked {
            cx.counters.count(Counter::Marked);
        }
        self.parcel.attempts = self.parcel.attempts.wrapping_add(1);
        self.copies += 1;
        self.length = (matip::HEADER_LEN + length) as u32;
        self.length as usize
    }

    #[inline]
    fn frame_with_trailer(&mut self, terms: &config::Link, stream: &mut Stream, cx: &mut Context) -> usize {
        stream.serials.get_or_insert_default().sent(self.serial);
        self.due = cx.now + terms.ack_timeout;
        stream.wake_by(self.due, cx);
        let trailer = batap::trailer(self.serial, self.parcel.marked);
        self.frame(
            &terms.charset.as_ref().map_or(trailer, |charset| trailer.map(|byte| charset.write(byte))),
            stream,
            cx,
        )
    }
}
