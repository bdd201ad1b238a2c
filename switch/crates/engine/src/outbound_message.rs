//! A delivery on its way out, as the very bytes that its link is to get.

use std::net::Ipv4Addr;
use std::num::NonZeroU64;

use bytes::BytesMut;
use matip_common::time::Timestamp;
use matip_record::{
    Delivery, HeaderTemplate, IncomingMessage, LinkId, MessageId, MessageRecord, MessageStamp, NewDelivery,
    Outcome, OutcomeKind, QueueId, message_length,
};
use matip_wire::Address;
use matip_wire::envelope::{Envelope, MAX_ADDRESSES};

/// An outbound message owns its bytes. Pointing into the batch that it came in would save a copy, but cost two locked
/// instructions and let one slow link pin a whole batch for each message.
#[derive(Default)]
pub struct OutboundMessage {
    pub id: MessageId,
    pub queue: QueueId,
    pub position: u64,
    pub received: Timestamp,
    /// The link that the message came from.
    pub source: LinkId,
    /// Whether it may only be sent as a possible duplicate.
    pub marked: bool,
    /// Whether a `[[copy]]` rule asked for it.
    pub is_copy: bool,
    /// How often it has been sent since start-up.
    pub attempts: u32,
    pub failure: FailedAttempt,
    /// Whether it has more addressees than one address block holds. It may then be sent in parts.
    pub is_wide: bool,
    /// How many addressees the parts delivered so far have served.
    pub served: u16,
    /// The origin is looked up only on a link with parallel sessions, which keeps the order of each origin.
    pub origin: Option<Address>,
    pub payload: Vec<u8>,
    /// The message's record. It is empty if the payload is the message as it came, which suits every ASCII link.
    pub record: Vec<u8>,
    /// What the payload is written for, if there is a record.
    pub format: PayloadFormat,
    /// The alternate link, while one of that link's sessions holds the message.
    pub via: Option<LinkId>,
}

/// Outbound messages in the order in which they are sent.
pub trait Messages: Iterator<Item = Box<OutboundMessage>> {}
impl<T: Iterator<Item = Box<OutboundMessage>>> Messages for T {}

const _: () = assert!(size_of::<OutboundMessage>() <= 128, "an outbound message takes two cache lines");

/// What is known of the last session that ended without delivering a message.
#[derive(Clone, Copy, Default)]
pub struct FailedAttempt {
    /// No other message was unacknowledged, so this one may be to blame.
    pub alone: bool,
    pub on_own_link: bool,
}

/// The part of a link's configuration that decides the bytes that it gets.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct PayloadFormat {
    /// The fingerprint of the coding, unless that is ASCII.
    pub charset: Option<NonZeroU64>,
    pub short_blocks: bool,
    /// Without BATAP, a possible duplicate has a PDM line.
    pub batap: bool,
}

impl OutboundMessage {
    /// Whether any part has been sent since start-up.
    pub(crate) fn has_been_sent(&self) -> bool {
        self.attempts > 0 || self.served > 0
    }

    /// Whether the whole delivery would be a possible duplicate.
    pub(crate) fn may_have_arrived(&self) -> bool {
        self.marked || self.served > 0
    }

    /// The message's delivery, if that is sent in parts on a link with this format.
    #[inline]
    pub(crate) fn delivery_in_parts(&self, format: PayloadFormat) -> Option<Delivery<'_>> {
        let delivery = self.is_wide.then(|| MessageRecord::parse(&self.record)?.deliveries().next())??;
        (format.short_blocks || delivery.is_readdressed()).then_some(delivery)
    }

    #[inline]
    pub(crate) fn has_more_parts(&self) -> bool {
        let reached = || usize::from(self.served) + MAX_ADDRESSES;
        self.is_wide && self.delivery_in_parts(self.format).is_some_and(|it| it.addressee_count() > reached())
    }

    pub(crate) fn find_origin(&mut self) {
        let bytes = MessageRecord::parse(&self.record).map_or(&self.payload[..], |record| record.bytes);
        self.origin = Envelope::parse(bytes).ok().map(|envelope| envelope.origin());
    }

    /// Makes up a record from the payload, if the message has none.
    #[cold]
    pub(crate) fn restore_record(&mut self) {
        if !self.record.is_empty() {
            return;
        }
        let envelope = Envelope::parse(&self.payload);
        let to: Vec<_> = envelope.iter().flat_map(|envelope| envelope.routing_block().addresses()).collect();
        let stamp = MessageStamp { id: self.id, received: self.received, priority: self.queue.priority };
        let delivery = NewDelivery { copy: self.is_copy, ..NewDelivery::verbatim(self.queue.link, &to) };
        let mut record = BytesMut::new();
        write_local_record(&mut record, self.source, stamp, &self.payload, delivery);
        (self.record, self.format) =
            (record.into(), PayloadFormat { short_blocks: true, ..Default::default() });
    }

    pub(crate) fn outcome(&self, kind: OutcomeKind, possible_duplicate: bool) -> Outcome {
        Outcome { id: self.id, queue: self.queue, position: self.position, kind, possible_duplicate }
    }

    #[inline]
    pub(crate) fn memory_bytes(&self) -> usize {
        size_of::<OutboundMessage>() + self.payload.capacity() + self.record.capacity()
    }
}

/// Writes a message record that has one delivery and names no peer.
pub fn write_local_record(
    out: &mut BytesMut,
    source: LinkId,
    stamp: MessageStamp,
    bytes: &[u8],
    to: NewDelivery<'_>,
) {
    let length = message_length(bytes.len(), 1, to.addressees.len());
    let header = HeaderTemplate::new(source, (Ipv4Addr::UNSPECIFIED, 0).into());
    header.write(out, length, stamp, IncomingMessage { bytes, possible_duplicate: false });
    to.write(out);
}
