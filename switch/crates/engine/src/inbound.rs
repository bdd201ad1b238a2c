//! The receiving half of a session: takes messages in or pushes back, and acknowledges what has committed.

use std::sync::Arc;

use matip_common::limits;
use matip_common::time::Time;
use matip_config as config;
use matip_record::{HeaderTemplate, IncomingMessage};
use matip_wire::batap;
use matip_wire::batap::{Payload, Serial};
use matip_wire::charset::Charset;
use matip_wire::matip::Packet;

use super::batcher::FollowUp;
use super::context::Context;
use super::held::Held;
use super::intake::Blocker;
use super::serials::Doubles;
use super::stream::{Carrier, Stream};
use super::{Counter, SessionId};

pub struct Inbound {
    session: SessionId,
    pub terms: Arc<config::Link>,
    letterhead: HeaderTemplate,
    /// What the session waits for. Unless it is holding messages, its stream is not read meanwhile.
    pub blocker: Option<Blocker>,
    /// When it was last pushed back.
    pub blocked_at: Time,
    /// Whether a message waits for the link's earlier connections to drain.
    pub behind: bool,
    held: Option<Box<Held>>,
    doubles: Option<Box<Doubles>>,
    told_to_stop: bool,
    /// The messages taken in whose commit is awaited, to acknowledge them.
    pub uncommitted: usize,
    /// The serials that may be acknowledged, and by when they should be.
    committed: Vec<Serial>,
    acknowledge_by: Time,
}

/// The packet was not taken, and has to be offered again.
pub struct Later;

impl Inbound {
    pub fn new(
        session: SessionId,
        terms: Arc<config::Link>,
        letterhead: HeaderTemplate,
        carrier: Carrier,
    ) -> Inbound {
        Inbound {
            doubles: (terms.batap && carrier != Carrier::Tcp).then(Box::default),
            session,
            terms,
            letterhead,
            blocker: None,
            blocked_at: Time::NEVER,
            behind: false,
            held: None,
            told_to_stop: false,
            uncommitted: 0,
            committed: Vec::new(),
            acknowledge_by: Time::NEVER,
        }
    }

    #[inline]
    pub fn wants_input(&self) -> bool {
        (self.blocker.is_none() && !self.behind) || self.held.is_some()
    }

    /// Whether its stream is left unread for want of room, which may last for any length of time.
    pub fn is_pushed_back(&self) -> bool {
        !self.wants_input() && self.blocker != Some(Blocker::Commit)
    }

    /// Whether all that was held has committed, and the sender now has to repeat what was left.
    #[inline]
    pub fn is_overrun(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.first().is_none()) && self.uncommitted == 0
    }

    /// Takes the messages that can take the short cut, on a link without BATAP, and returns the rest of `packets`.
    #[inline(always)]
    pub fn plain_run<'a>(&self, packets: &'a [u8], cx: &mut Context) -> &'a [u8] {
        cx.take_in_run(&self.letterhead, packets)
    }

    /// Any message on such a link. If it has to wait, the TCP window pushes back.
    #[inline(never)]
    pub fn plain(&mut self, bytes: &[u8], stream: &mut Stream, cx: &mut Context) -> Result<(), Later> {
        cx.take_in_any(&self.letterhead, IncomingMessage { bytes, possible_duplicate: false }).map_err(
            |blocker| {
                self.wait_for(blocker, stream, cx);
                Later
            },
        )
    }

    /// The same in a coding other than ASCII.
    pub fn translated(
        &mut self,
        charset: &Charset,
        bytes: &[u8],
        stream: &mut Stream,
        cx: &mut Context,
    ) -> Result<(), Later> {
        cx.take_in_translated(&self.letterhead, charset, false, None, bytes).map(drop).map_err(|blocker| {
            self.wait_for(blocker, stream, cx);
            Later
        })
    }

    /// A payload, other than an acknowledgement, on a link with BATAP. Only ASCII comes `decoded`.
    #[inline]
    pub fn protected(
        &mut self,
        payload: &[u8],
        decoded: Option<Payload<'_>>,
        stream: &mut Stream,
        cx: &mut Context,
    ) -> Result<(), Later> {
        if self.held.is_none() {
            let Err(blocker) = self.take(payload, decoded, cx) else { return Ok(()) };
            self.wait_for(blocker, stream, cx);
            if blocker == Blocker::Commit {
                return Err(Later);
            }
        }
        let held = self.held.get_or_insert_with(|| Held::new(&cx.topology).into());
        if !held.push(payload, cx.topology.most_held_bytes()) {
            cx.counters.count(Counter::LeftUnacknowledged);
        }
        Ok(())
    }

    #[inline]
    fn take(
        &mut self,
        payload: &[u8],
        decoded: Option<Payload<'_>>,
        cx: &mut Context,
    ) -> Result<(), Blocker> {
        let Some(Payload::Message { message: bytes, serial, possible_duplicate }) = decoded else {
            return self.take_undecoded(payload, cx);
        };
        let possible_duplicate =
            possible_duplicate || self.doubles.as_ref().is_some_and(|seen| seen.has(serial, bytes));
        cx.take_in(&self.letterhead, IncomingMessage { bytes, possible_duplicate })?;
        if let Some(seen) = &mut self.doubles {
            seen.note(serial, bytes);
        }
        self.owe(serial, cx);
        Ok(())
    }

    #[inline(never)]
    fn take_undecoded(&mut self, payload: &[u8], cx: &mut Context) -> Result<(), Blocker> {
        let Some(charset) = &self.terms.charset else {
            return cx.take_in_unframed(&self.letterhead, payload);
        };
        if let Some(serial) =
            cx.take_in_translated(&self.letterhead, charset, true, self.doubles.as_deref_mut(), payload)?
        {
            self.owe(serial, cx);
        }
        Ok(())
    }

    #[inline]
    fn owe(&mut self, serial: Serial, cx: &mut Context) {
        cx.batcher.after_commit(FollowUp::Acknowledge(self.session, serial));
        self.uncommitted += 1;
    }

    #[cold]
    fn wait_for(&mut self, blocker: Blocker, stream: &mut Stream, cx: &mut Context) {
        self.blocker = Some(blocker);
        cx.intake.wait(stream.id, blocker);
        if blocker != Blocker::Commit {
            cx.counters.count(if matches!(blocker, Blocker::Rate(_)) {
                Counter::RateLimited
            } else {
                Counter::PushedBack
            });
            self.push_back(stream, cx);
        }
    }

    pub fn push_back(&mut self, stream: &mut Stream, cx: &mut Context) {
        self.blocked_at = cx.now;
        stream.wake_by(cx.now + limits::UNREAD_CHECK, cx);
        self.tell_to_stop(stream, cx);
    }

    /// For a session that has given up its output.
    pub fn never_tell_to_stop(&mut self) {
        self.told_to_stop = true;
    }

    pub fn tell_to_stop(&mut self, stream: &mut Stream, cx: &mut Context) {
        if self.terms.stop_resume && !std::mem::replace(&mut self.told_to_stop, true) {
            stream.send(Packet::Stop, cx);
        }
    }

    /// The blocker has gone: takes in what was held, as far as the next one.
    pub fn unblock(&mut self, stream: &mut Stream, cx: &mut Context) {
        self.blocker = None;
        let Some(mut held) = self.held.take() else { return };
        while let Some(payload) = held.first() {
            let decoded = batap::decode(payload).ok().filter(|_| self.terms.charset.is_none());
            if let Err(blocker) = self.take(payload, decoded, cx) {
                self.wait_for(blocker, stream, cx);
                break;
            }
            held.remove_first();
        }
        self.held = Some(held).filter(|held| held.first().is_some() || held.overflowed);
    }

    #[inline]
    pub fn committed(&mut self, serial: Serial, stream: &mut Stream, cx: &mut Context) {
        if self.committed.is_empty() {
            self.acknowledge_by = cx.now + self.terms.ack_delay;
        }
        self.uncommitted -= 1;
        self.committed.push(serial);
        stream.stir(cx);
    }

    /// Sends the replies that are due: acknowledgements in one packet, and a resume after a stop.
    #[inline]
    pub fn reply(&mut self, stream: &mut Stream, cx: &mut Context) {
        if !self.committed.is_empty() {
            // A sender with a full window would only stand still for the rest of the delay.
            if self.acknowledge_by <= cx.now || self.committed.len() >= self.terms.window.into() {
                self.acknowledge(stream, cx);
            } else {
                stream.wake_by(self.acknowledge_by, cx);
            }
        }
        if self.told_to_stop && self.blocker.is_none() && !self.behind && !cx.stopping {
            self.told_to_stop = false;
            stream.send(Packet::Resume, cx);
        }
    }

    pub fn acknowledge(&mut self, stream: &mut Stream, cx: &mut Context) {
        if !self.committed.is_empty() {
            match &self.terms.charset {
                None => batap::write_ack(&self.committed, stream.buffer(cx)),
                Some(charset) => {
                    batap::write_ack_with(&self.committed, |byte| charset.write(byte), stream.buffer(cx))
                }
            }
            self.committed.clear();
        }
    }
}
