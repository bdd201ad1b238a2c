//! Service messages, which tell a sender what was intercepted and why, or has expired.
//!
//! One is never routed: it is put in the queue of the link that the message came from, in the same batch as
//! the outcome that it tells of. It quotes the envelope alone, never the text.

use std::io::Write;
use std::net::Ipv4Addr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use matip_common::limits;
use matip_common::time::{Time, Timestamp};
use matip_record as record;
use matip_record::{
    Delivery, HeaderTemplate, IncomingMessage, LinkId, MessageRecord, Outcome, OutcomeKind, Reason,
};
use matip_wire::envelope::Envelope;
use matip_wire::{Address, Priority};

use super::Counter;
use super::context::Context;
use super::parcel::Parcel;

/// More than the record of any service message takes.
pub const ROOM: usize = 2048;
/// The message type of ours, and by custom of other switches'.
const TYPE: &str = "SVC";
/// The addressees named for each reason: one line of them.
const NAMED: usize = 7;
const LONGEST_IDENTITY: usize = 16;

/// A link's allowance of service messages, which all workers draw on: the time until which it is spent.
#[derive(Default)]
pub struct Allowance(AtomicU64);

impl Allowance {
    fn take(&self, now: Time) -> bool {
        let most = now + limits::SERVICE_MESSAGE_INTERVAL * limits::SERVICE_MESSAGE_BURST;
        let spend = |spent| {
            Some(Time(spent).max(now) + limits::SERVICE_MESSAGE_INTERVAL).filter(|&until| until <= most)
        };
        self.0.fetch_update(Relaxed, Relaxed, |spent| spend(spent).map(|until| until.0)).is_ok()
    }
}

/// A service message that is yet to be written.
struct Notice {
    link: LinkId,
    to: Address,
    bytes: Vec<u8>,
}

impl Context {
    #[inline]
    pub fn wants_service_messages(&self, link: LinkId) -> bool {
        self.topology.link(link).config.as_ref().is_some_and(|terms| terms.service_messages)
    }

    /// Tells of the intercepted shares of the record just written, which is `length` bytes long and has
    /// [`ROOM`] behind it.
    #[cold]
    pub fn tell_of_arrival(&mut self, length: usize) {
        let batch = self.batcher.room_for(0);
        let record = batch[batch.len() - length..].to_vec();
        let message = MessageRecord::parse(&record).expect("a message was just written");
        let held = message.deliveries().filter_map(|share| Some((Some(share.reason()?), share)));
        if let Some(notice) = self.compose(&message, held) {
            self.send(notice);
        }
    }

    /// Records that a parcel is intercepted or has expired, and tells its sender.
    #[cold]
    pub fn record_withdrawal(&mut self, parcel: &mut Parcel, fate: OutcomeKind) {
        if self.wants_service_messages(parcel.source) {
            parcel.restore_record();
        }
        let reason = if let OutcomeKind::Intercepted(reason) = fate { Some(reason) } else { None };
        let notice = MessageRecord::parse(&parcel.record)
            .and_then(|message| self.compose(&message, message.deliveries().map(|share| (reason, share))));
        if notice.is_some() {
            self.batcher.write_outcomes(self.wall);
            self.batcher.room_for(record::outcomes_length(1) + ROOM);
        }
        if self.durable {
            let outcome = Outcome {
                id: parcel.id,
                queue: parcel.queue,
                position: parcel.position,
                kind: fate,
                possible_duplicate: parcel.may_have_arrived(),
            };
            self.batcher.add_outcome(outcome, self.now, self.wall);
        }
        if let Some(notice) = notice {
            self.batcher.write_outcomes(self.wall);
            self.send(notice);
        }
    }

    /// `None` if there is nothing to tell, or it must not be told. A share without a reason has expired.
    fn compose<'a>(
        &mut self,
        message: &MessageRecord<'a>,
        held: impl Iterator<Item = (Option<Reason>, Delivery<'a>)>,
    ) -> Option<Notice> {
        let link = message.source();
        let own = self.topology.address.filter(|_| self.wants_service_messages(link))?;
        let mut held: Vec<_> = held.filter(|(_, share)| !share.is_copy()).collect();
        held.sort_by_key(|&(reason, _)| reason);
        let forged = held.first()?.0 == Some(Reason::ForgedOrigin);
        let Some(envelope) =
            Envelope::parse(message.bytes).ok().filter(|envelope| !forged && !is_service(envelope, own))
        else {
            self.counters.count(Counter::ServiceMessagesBarred);
            return None;
        };
        let entry = self.topology.link(link);
        let stalled = self.intake.disk_full || self.batcher.is_paused();
        if stalled || entry.is_full() || !entry.allowance.take(self.now) || !entry.enter() {
            self.counters.count(Counter::ServiceMessagesDropped);
            return None;
        }

        let (to, time) = (envelope.origin(), day_and_time(self.wall));
        let mut bytes = Vec::new();
        let quoted = quotable(envelope.identity()).map(|identity| format!(" {identity}")).unwrap_or_default();
        let _ = write!(bytes, "\r\n\x01QK {to}\r\n.{own} {time}\r\n\x02{TYPE}\r\n");
        let fate = if held[0].0.is_some() { "IS HELD" } else { "HAS EXPIRED" };
        let _ = write!(bytes, "YOUR MESSAGE{quoted} {fate} AS {}\r\n", message.id());
        for shares in held.chunk_by(|one, next| one.0 == next.0) {
            write_reason(shares[0].0, shares.iter().flat_map(|(_, share)| share.addressees()), &mut bytes);
        }
        bytes.push(0x03);
        Some(Notice { link, to, bytes })
    }

    fn send(&mut self, Notice { link, to, bytes }: Notice) {
        let (stamp, length) = (self.stamp(Priority::Normal), record::message_length(bytes.len(), 1, 1));
        debug_assert!(length <= ROOM);
        let out = self.batcher.room_for(length);
        let arrival = IncomingMessage { bytes: &bytes, possible_duplicate: false };
        HeaderTemplate::new(link, (Ipv4Addr::UNSPECIFIED, 0).into()).write(out, length, stamp, arrival);
        record::write_delivery(out, link, None, true, &[to]);
        self.batcher.add_reader(self.topology.link(link).owner);
        self.counters.count(Counter::ServiceMessages);
    }
}

/// Whatever answers a service message of ours is addressed to us, however it is worded.
fn is_service(envelope: &Envelope<'_>, own: Address) -> bool {
    let mut addressees = envelope.routing_block().addresses().chain(envelope.normal_lines().addresses());
    envelope.origin() == own
        || envelope.message_type().eq_ignore_ascii_case(TYPE.as_bytes())
        || addressees.any(|address| address == own)
}

/// The origin line is free-form, so only what looks like a time or a serial number is quoted from it.
fn quotable(identity: &[u8]) -> Option<String> {
    let word = identity.split(|&byte| byte == b' ').next()?;
    let fits = word.len() <= LONGEST_IDENTITY
        && word.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'/')
        && word.iter().any(u8::is_ascii_digit);
    fits.then(|| String::from_utf8_lossy(word).to_ascii_uppercase())
}

fn write_reason(reason: Option<Reason>, mut addressees: impl Iterator<Item = Address>, out: &mut Vec<u8>) {
    let reason = reason.map_or("it was not delivered in time".to_owned(), |reason| reason.to_string());
    // Teletype alphabets have no apostrophe.
    let _ = write!(out, "{}\r\n", reason.to_ascii_uppercase().replace('\'', ""));
    let named: Vec<_> = addressees.by_ref().take(NAMED).map(|address| address.to_string()).collect();
    if !named.is_empty() {
        let _ = write!(out, "FOR {}\r\n", named.join(" "));
    }
    if let more @ 1.. = addressees.count() {
        let _ = write!(out, "AND {more} MORE\r\n");
    }
}

/// `DDHHMM` in UTC.
fn day_and_time(wall: Timestamp) -> String {
    let minutes = wall.0 / 60_000_000;
    // Years that start on 1 March have their leap day last, and months that follow a pattern of 153 days.
    let of_era = (minutes / 1440 + 719_468) % 146_097;
    let year = (of_era - of_era / 1460 + of_era / 36_524 - of_era / 146_096) / 365;
    let of_year = of_era - (365 * year + year / 4 - year / 100);
    let day = of_year - (153 * ((5 * of_year + 2) / 153) + 2) / 5 + 1;
    format!("{day:02}{:02}{:02}", minutes / 60 % 24, minutes % 60)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_is_day_hour_and_minute() {
        for (seconds, time) in
            [(0, "010000"), (951_868_740, "292359"), (951_868_800, "010000"), (1_798_720_440, "311234")]
        {
            assert_eq!(day_and_time(Timestamp(seconds * 1_000_000)), time);
        }
    }

    #[test]
    fn the_allowance_is_a_burst_and_then_a_rate() {
        let allowance = Allowance::default();
        let taken_at =
            |seconds: u64| (0..1000).filter(|_| allowance.take(Time(seconds * 1_000_000_000))).count();
        assert_eq!([0, 0, 1, 3, 3600].map(taken_at), [100, 0, 10, 20, 100]);
    }
}
