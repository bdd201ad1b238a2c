//! Service messages, which tell a sender what was intercepted and why, or what has expired.
//!
//! A service message is never routed. It is put in the queue of the link that the message came from, in the same batch
//! as the record that it tells of. It quotes the envelope alone, never the text.

use std::io::Write;

use matip_common::time::Timestamp;
use matip_record::{Delivery, LinkId, MessageRecord, NewDelivery, Reason, message_length};
use matip_wire::{Address, Priority, envelope::Envelope};

use crate::batcher::Batcher;
use crate::environment::Environment;
use crate::metrics::{Counter, Metrics};
use crate::outbound_message::write_local_record;

/// More than the record of any service message takes.
pub const MAX_RECORD_BYTES: usize = 2048;
/// The message type of our service messages, and by custom of other switches'.
const TYPE: &str = "SVC";
/// The addressees named for each reason: one line of them.
const NAMED_ADDRESSEES: usize = 7;
const MAX_QUOTED_IDENTITY: usize = 16;

/// A service message that is yet to be recorded.
pub struct ServiceMessage {
    link: LinkId,
    to: Address,
    bytes: Vec<u8>,
}

pub fn is_wanted_by(link: LinkId, env: &Environment) -> bool {
    env.topology.link(link).config.as_ref().is_some_and(|config| config.service_messages)
}

impl ServiceMessage {
    /// Returns `None` if there is nothing to tell, or it must not be told. A delivery without a reason has expired.
    pub fn compose<'a>(
        message: &MessageRecord<'a>,
        undelivered: impl Iterator<Item = (Option<Reason>, Delivery<'a>)>,
        env: &Environment,
        batcher: &Batcher,
        metrics: &mut Metrics,
    ) -> Option<ServiceMessage> {
        let link = message.source();
        let own = env.topology.address.filter(|_| is_wanted_by(link, env))?;
        let mut undelivered: Vec<_> = undelivered.filter(|(_, delivery)| !delivery.is_copy()).collect();
        undelivered.sort_by_key(|&(reason, _)| reason);
        let first_reason = undelivered.first()?.0;
        let may_answer =
            |it: &Envelope<'_>| first_reason != Some(Reason::ForgedOrigin) && !is_service(it, own);
        let Some(envelope) = Envelope::parse(message.bytes).ok().filter(may_answer) else {
            metrics.count(Counter::ServiceMessagesBarred);
            return None;
        };
        debug_assert!(!batcher.is_paused(), "nothing is accepted or withdrawn during a pause");
        if batcher.disk_full || !env.topology.link(link).admit_service_message(env.now) {
            metrics.count(Counter::ServiceMessagesDropped);
            return None;
        }

        let (to, time, mut bytes) = (envelope.origin(), day_and_time(env.wall), Vec::new());
        let quoted = quotable(envelope.identity()).map(|identity| format!(" {identity}")).unwrap_or_default();
        let outcome = if first_reason.is_some() { "IS HELD" } else { "HAS EXPIRED" };
        let _ = write!(bytes, "\r\n\x01QK {to}\r\n.{own} {time}\r\n\x02{TYPE}\r\n");
        let _ = write!(bytes, "YOUR MESSAGE{quoted} {outcome} AS {}\r\n", message.id());
        for group in undelivered.chunk_by(|one, next| one.0 == next.0) {
            let addressees = group.iter().flat_map(|(_, delivery)| delivery.addressees());
            write_reason(group[0].0, addressees, &mut bytes);
        }
        bytes.push(0x03);
        Some(ServiceMessage { link, to, bytes })
    }

    /// The caller has made room for [`MAX_RECORD_BYTES`], so that this does not start a new batch.
    pub fn record(self, env: &Environment, batcher: &mut Batcher, metrics: &mut Metrics) {
        let (stamp, length) =
            (batcher.stamp(Priority::Normal, env.wall), message_length(self.bytes.len(), 1, 1));
        debug_assert!(length <= MAX_RECORD_BYTES);
        let delivery = NewDelivery::verbatim(self.link, std::slice::from_ref(&self.to));
        let start = batcher.room_for(length).len();
        write_local_record(batcher.records(), self.link, stamp, &self.bytes, delivery);
        batcher.index_record(start, env);
        metrics.count(Counter::ServiceMessages);
    }
}

/// Whether a message is itself a service message. Anything addressed to the switch counts, since it may answer one of ours.
fn is_service(envelope: &Envelope<'_>, own: Address) -> bool {
    let mut addressees = envelope.routing_block().addresses().chain(envelope.normal_lines().addresses());
    envelope.origin() == own
        || envelope.message_type().eq_ignore_ascii_case(TYPE.as_bytes())
        || addressees.any(|address| address == own)
}

/// The origin line is free-form, so only what looks like a time or a serial number is quoted from it.
fn quotable(identity: &[u8]) -> Option<String> {
    let word = identity.split(|&byte| byte == b' ').next()?;
    let fits = word.len() <= MAX_QUOTED_IDENTITY
        && word.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'/')
        && word.iter().any(u8::is_ascii_digit);
    fits.then(|| String::from_utf8_lossy(word).to_ascii_uppercase())
}

fn write_reason(reason: Option<Reason>, mut addressees: impl Iterator<Item = Address>, out: &mut Vec<u8>) {
    let reason = reason.map_or("it was not delivered in time".to_owned(), |reason| reason.to_string());
    // Teletype alphabets have no apostrophe.
    let _ = write!(out, "{}\r\n", reason.to_ascii_uppercase().replace('\'', ""));
    let named: Vec<_> =
        addressees.by_ref().take(NAMED_ADDRESSEES).map(|address| address.to_string()).collect();
    if !named.is_empty() {
        let _ = write!(out, "FOR {}\r\n", named.join(" "));
    }
    if let more @ 1.. = addressees.count() {
        let _ = write!(out, "AND {more} MORE\r\n");
    }
}

/// `DDHHMM` in UTC.
fn day_and_time(wall: Timestamp) -> String {
    jiff::Timestamp::from(wall).strftime("%d%H%M").to_string()
}

#[test]
fn the_time_is_day_hour_and_minute() {
    let times =
        [0, 951_868_740, 951_868_800, 1_798_720_440].map(|it| day_and_time(Timestamp(it * 1_000_000)));
    assert_eq!(times, ["010000", "292359", "010000", "311234"]);
}
