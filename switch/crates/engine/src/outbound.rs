//! The sending half of a session: frames the parcels lent to it, and holds them until they are delivered.

use std::collections::VecDeque;
use std::sync::Arc;

use matip_common::prefetch;
use matip_common::time::Time;
use matip_config as config;
use matip_record::WorkerId;
use matip_wire::batap::Serial;
use matip_wire::{batap, matip};

use super::context::Context;
use super::parcel::Parcel;
use super::stream::Stream;
use super::{Counter, EndCause, SessionId, WorkerMessage};

pub struct Outbound {
    session: SessionId,
    home: WorkerId,
    pub terms: Arc<config::Link>,
    batap: bool,
    /// Whether the peer has asked us to stop sending.
    stopped: bool,
    /// Lent but not yet framed, because of a stop or for want of a serial.
    waiting: VecDeque<Box<Parcel>>,
    /// Without BATAP: those that the peer's TCP has yet to acknowledge, and where each starts in the stream.
    streamed: Vec<(u64, Box<Parcel>)>,
    /// With BATAP: those that the peer has yet to acknowledge.
    flights: VecDeque<Flight>,
    /// Whether the peer has acknowledged any by BATAP.
    answered: bool,
    /// The bytes framed for either, repeats included.
    pub framed_bytes: usize,
}

struct Flight {
    parcel: Box<Parcel>,
    /// Where its first copy starts in the stream.
    start: u64,
    copies: u32,
    serial: Serial,
    /// When to stop waiting for its acknowledgement.
    due: Time,
}

impl Outbound {
    pub fn new(session: SessionId, home: WorkerId, terms: Arc<config::Link>) -> Outbound {
        let (waiting, streamed, flights) = Default::default();
        Outbound {
            session,
            home,
            batap: terms.batap,
            terms,
            stopped: false,
            waiting,
            streamed,
            flights,
            answered: false,
            framed_bytes: 0,
        }
    }

    #[inline]
    pub fn anticipate_list(&self) {
        self.streamed.first().into_iter().for_each(prefetch::value);
        self.flights.front().into_iter().for_each(prefetch::value);
    }

    #[inline]
    pub fn anticipate_parcel(&self) {
        let first = self.streamed.first().map(|(_, parcel)| parcel);
        first
            .or(self.flights.front().map(|flight| &flight.parcel))
            .into_iter()
            .for_each(|it| prefetch::value(&**it));
    }

    /// Whether no message awaits its acknowledgement.
    pub fn is_idle(&self) -> bool {
        self.streamed.is_empty() && self.flights.is_empty()
    }

    /// Whether the peer was sent messages with BATAP, and has acknowledged none.
    pub fn is_ignored(&self) -> bool {
        !self.answered && !self.flights.is_empty()
    }

    /// Whether every message has begun to leave, given that the stream is `written` up to there.
    pub fn has_left(&self, written: u64) -> bool {
        let last = self.streamed.last().map(|&(start, _)| start);
        last.or(self.flights.back().map(|flight| flight.start)).is_none_or(|start| start < written)
    }

    /// Whether a parcel would leave at once, and need no trailer.
    #[inline(always)]
    pub fn is_plain_sailing(&self) -> bool {
        !self.batap && !self.stopped && self.waiting.is_empty()
    }

    #[inline(always)]
    pub fn send(&mut self, parcel: Box<Parcel>, stream: &mut Stream, cx: &mut Context) {
        if self.stopped || !self.waiting.is_empty() {
            self.waiting.push_back(parcel);
            stream.stir(cx);
        } else if let Err(parcel) = self.launch(parcel, stream, cx) {
            self.waiting.push_back(parcel);
        }
    }

    /// Hands the parcel back if no serial is free.
    #[inline(always)]
    fn launch(
        &mut self,
        parcel: Box<Parcel>,
        stream: &mut Stream,
        cx: &mut Context,
    ) -> Result<(), Box<Parcel>> {
        stream.stir(cx);
        if !self.batap {
            stream.buffer(cx);
            cx.counters.add(Counter::Marked, parcel.marked.into());
            self.launch_plain(parcel, stream);
        } else if let Some(serial) = stream.serials.get_or_insert_default().free(cx.now) {
            let mut flight = Flight { parcel, start: stream.offset(), copies: 0, serial, due: Time::NEVER };
            self.framed_bytes += flight.frame(&self.terms, stream, cx);
            self.flights.push_back(flight);
        } else {
            return Err(parcel);
        }
        Ok(())
    }

    /// The caller has stirred the stream, and counts a marked parcel.
    #[inline(always)]
    pub fn launch_plain(&mut self, mut parcel: Box<Parcel>, stream: &mut Stream) {
        let start = stream.offset();
        self.framed_bytes += frame(&mut parcel, &[], stream.tail());
        self.streamed.push((start, parcel));
    }

    /// Sends what had to wait. Fails if it never can.
    #[inline]
    pub fn send_waiting(&mut self, stream: &mut Stream, cx: &mut Context) -> Result<(), EndCause> {
        while !self.stopped
            && let Some(parcel) = self.waiting.pop_front()
        {
            if let Err(parcel) = self.launch(parcel, stream, cx) {
                self.waiting.push_front(parcel);
                if let Some(at) = stream.serials.as_mut().and_then(|serials| serials.free_at()) {
                    stream.wake_by(at, cx);
                    return Ok(());
                }
                return if self.is_idle() { Err(EndCause::NoFreeSerial) } else { Ok(()) };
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
    pub fn transported(&mut self, offset: u64) -> Option<impl ExactSizeIterator<Item = Box<Parcel>>> {
        let (mut count, mut bytes) = (0, 0);
        while let Some((start, parcel)) = self.streamed.get(count)
            && let length = matip::HEADER_LEN + parcel.payload.len()
            && start + length as u64 <= offset
        {
            (count, bytes) = (count + 1, bytes + length);
        }
        self.framed_bytes -= bytes;
        (count > 0).then(|| self.streamed.drain(..count).map(|(_, parcel)| parcel))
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
            self.answered = true;
            let length = matip::HEADER_LEN + flight.parcel.payload.len() + batap::TRAILER_LEN;
            self.framed_bytes -= length * flight.copies as usize;
            cx.post(self.home, WorkerMessage::Delivered(self.session, flight.parcel));
        }
    }

    /// Repeats the messages whose acknowledgement is overdue. Fails if one has had all its tries.
    pub fn repeat_overdue(&mut self, stream: &mut Stream, cx: &mut Context) -> Result<(), EndCause> {
        if self.stopped || !self.batap {
            return Ok(());
        }
        let spent = |flight: &Flight| {
            flight.copies >= self.terms.tries
                || self.terms.max_attempts.is_some_and(|most| flight.parcel.attempts >= most)
        };
        if self.flights.iter().any(|flight| flight.due <= cx.now && spent(flight)) {
            return Err(EndCause::Unacknowledged);
        }
        for flight in &mut self.flights {
            if flight.due <= cx.now {
                flight.parcel.marked = true;
                self.framed_bytes += flight.frame(&self.terms, stream, cx);
                cx.counters.count(Counter::Repeated);
                stream.stir(cx);
            }
            stream.wake_by(flight.due, cx);
        }
        Ok(())
    }

    /// Gives every parcel back to its home, marked if it starts before `left`: any byte before that
    /// offset may reach the peer.
    pub fn give_up(&mut self, left: u64, cx: &mut Context) {
        let starts = self.streamed.iter().map(|&(start, _)| start);
        let alone = starts.chain(self.flights.iter().map(|it| it.start)).filter(|&at| at < left).count() == 1;
        self.framed_bytes = 0;
        let streamed = self.streamed.drain(..).map(|(start, parcel)| (parcel, start, 1));
        let flights = self.flights.drain(..).map(|flight| (flight.parcel, flight.start, flight.copies));
        for (mut parcel, start, copies) in streamed.chain(flights) {
            if start < left {
                (parcel.marked, parcel.failure.alone) = (true, alone);
            } else {
                parcel.attempts -= copies;
            }
            cx.post(self.home, WorkerMessage::Returned(self.session, parcel));
        }
        for parcel in self.waiting.drain(..) {
            cx.post(self.home, WorkerMessage::Returned(self.session, parcel));
        }
    }
}

impl Flight {
    /// Adds a copy to the stream, and returns its length.
    #[inline(always)]
    fn frame(&mut self, terms: &config::Link, stream: &mut Stream, cx: &mut Context) -> usize {
        stream.serials.get_or_insert_default().sent(self.serial);
        (self.copies, self.due) = (self.copies + 1, cx.now + terms.ack_timeout);
        stream.wake_by(self.due, cx);
        cx.counters.add(Counter::Marked, self.parcel.marked.into());
        let mut trailer = batap::trailer(self.serial, self.parcel.marked);
        if let Some(charset) = &terms.charset {
            trailer = trailer.map(|byte| charset.write(byte));
        }
        frame(&mut self.parcel, &trailer, stream.buffer(cx))
    }
}

/// Writes the parcel's packet, and returns its length.
#[inline(always)]
fn frame(parcel: &mut Parcel, trailer: &[u8], out: &mut Vec<u8>) -> usize {
    parcel.attempts = parcel.attempts.wrapping_add(1);
    let (payload, length) = (&parcel.payload[..], parcel.payload.len() + trailer.len());
    out.extend_from_slice(&matip::data_header(length));
    out.extend_from_slice(payload);
    if !trailer.is_empty() {
        out.extend_from_slice(trailer);
    }
    matip::HEADER_LEN + length
}
