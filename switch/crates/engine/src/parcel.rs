//! A share on its way out: the very bytes that its link is to get, in a buffer that is used again.

use std::net::Ipv4Addr;
use std::num::NonZeroU64;

use bytes::BytesMut;
use matip_common::time::Timestamp;
use matip_common::{limits, prefetch};
use matip_config as config;
use matip_record as record;
use matip_record::{
    Delivery, HeaderTemplate, IncomingMessage, LinkId, MessageId, MessageRecord, MessageStamp, QueueId,
    Reason, SimpleRecord,
};
use matip_wire::envelope::{Envelope, MAX_ADDRESSES};
use matip_wire::{Address, Priority, envelope};

/// A parcel owns a copy of its message. Sharing the batch that it came in would save the copy, but cost two
/// locked instructions and let one slow link pin a whole batch for each message.
pub struct Parcel {
    pub id: MessageId,
    pub queue: QueueId,
    pub position: u64,
    pub received: Timestamp,
    /// Whether it may only leave as a possible duplicate.
    pub marked: bool,
    /// Whether a `[[copy]]` rule asked for it.
    pub copy: bool,
    /// The copies that have left since start-up.
    pub attempts: u32,
    pub failure: Failure,
    /// Whether its share has more addressees than a short block holds.
    pub is_wide: bool,
    /// The addressees whose parts are delivered.
    pub served: u16,
    /// Known only on a link with parallel sessions, which keeps the order of each origin.
    pub origin: Option<Address>,
    pub payload: Vec<u8>,
    /// The link that its message came from.
    pub source: LinkId,
    /// Its message's record, if the payload cannot stand in for that. Without one, the payload is the message as
    /// it came, and suits every link that takes ASCII.
    pub record: Vec<u8>,
    /// With a record: what the payload is written for.
    pub form: Form,
    /// The other link whose session holds it, while one does.
    pub carrier: Option<LinkId>,
}

/// What is known of the last session that ended without delivering a parcel.
#[derive(Clone, Copy, Default)]
pub struct Failure {
    /// No other message was unacknowledged, so this one may be to blame.
    pub alone: bool,
    /// It was a session of the parcel's own link.
    pub at_home: bool,
}

const _: () = assert!(size_of::<Parcel>() <= 128, "a parcel takes two cache lines");

/// What of a link's terms decides the bytes that it gets.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Form {
    /// The fingerprint of its coding.
    charset: Option<NonZeroU64>,
    pub short_blocks: bool,
    /// Without it, a possible duplicate has a PDM line.
    batap: bool,
}

impl Form {
    pub fn of(terms: &config::Link) -> Form {
        Form {
            charset: terms.charset.as_ref().map(|charset| NonZeroU64::MIN | charset.fingerprint()),
            short_blocks: terms.short_blocks,
            batap: terms.batap,
        }
    }
}

impl Parcel {
    #[cold]
    fn blank() -> Box<Parcel> {
        let (id, position, received, marked, copy, attempts, origin, payload, record, form, carrier) =
            Default::default();
        let (queue, source) = (QueueId { link: LinkId(0), priority: Priority::default() }, LinkId(0));
        Box::new(Parcel {
            id,
            queue,
            position,
            received,
            marked,
            copy,
            attempts,
            failure: Failure::default(),
            is_wide: false,
            served: 0,
            origin,
            payload,
            source,
            record,
            form,
            carrier,
        })
    }

    #[inline]
    pub fn suits(&self, form: Form) -> bool {
        if self.record.is_empty() { form.charset.is_none() } else { self.form == form }
    }

    /// Whether any of it has been sent since start-up.
    pub fn has_left(&self) -> bool {
        self.attempts > 0 || self.served > 0
    }

    /// Whether the whole share would be a possible duplicate.
    pub fn may_have_arrived(&self) -> bool {
        self.marked || self.served > 0
    }

    /// Its share, if that leaves in parts on such a link.
    #[inline]
    pub fn parted_share(&self, form: Form) -> Option<Delivery<'_>> {
        let share =
            self.is_wide.then(|| MessageRecord::parse(&self.record)?.deliveries().next()).flatten()?;
        (form.short_blocks || share.is_readdressed()).then_some(share)
    }

    /// Whether addressees are left for a further part.
    pub fn has_more(&self) -> bool {
        self.parted_share(self.form)
            .is_some_and(|it| it.addressee_count() > usize::from(self.served) + MAX_ADDRESSES)
    }

    pub fn find_origin(&mut self) {
        let bytes = MessageRecord::parse(&self.record).map_or(&self.payload[..], |message| message.bytes);
        self.origin = Envelope::parse(bytes).ok().map(|envelope| envelope.origin());
    }

    /// Why its payload is empty or too long.
    #[cold]
    pub fn why_unfit(&self) -> Reason {
        let unreadable =
            MessageRecord::parse(&self.record).and_then(|message| Envelope::parse(message.bytes).err());
        unreadable.map_or(Reason::TooLong, Reason::from)
    }

    /// Makes up a record from the payload, if it has none.
    #[cold]
    pub fn restore_record(&mut self) {
        if !self.record.is_empty() {
            return;
        }
        let envelope = Envelope::parse(&self.payload);
        let to: Vec<_> = envelope.iter().flat_map(|envelope| envelope.routing_block().addresses()).collect();
        let (mut out, length) = (BytesMut::new(), record::message_length(self.payload.len(), 1, to.len()));
        let stamp = MessageStamp { id: self.id, received: self.received, priority: self.queue.priority };
        let arrival = IncomingMessage { bytes: &self.payload, possible_duplicate: false };
        HeaderTemplate::new(self.source, (Ipv4Addr::UNSPECIFIED, 0).into())
            .write(&mut out, length, stamp, arrival);
        record::write_delivery(&mut out, self.queue.link, None, true, &to);
        if self.copy {
            record::set_copy(&mut out, to.len());
        }
        (self.record, self.form) = (out.into(), Form { charset: None, short_blocks: true, batap: false });
    }

    /// The memory that it takes.
    #[inline]
    pub fn weight(&self) -> usize {
        size_of::<Parcel>() + self.payload.capacity() + self.record.capacity()
    }
}

/// Makes a worker's parcels.
#[derive(Default)]
pub struct Depot {
    #[expect(clippy::vec_box, reason = "the boxes are what is kept for use again")]
    spare: Vec<Box<Parcel>>,
    addressees: Vec<Address>,
}

impl Depot {
    #[inline(always)]
    pub fn pack(
        &mut self,
        message: &MessageRecord<'_>,
        share: &Delivery<'_>,
        position: u64,
        served: u16,
        terms: &config::Link,
    ) -> Box<Parcel> {
        let mut parcel = self.label(message, share.link(), position);
        (parcel.marked, parcel.copy) = (message.possible_duplicate(), share.is_copy());
        (parcel.is_wide, parcel.served) = (share.addressee_count() > MAX_ADDRESSES, served);
        if share.is_verbatim() && !(parcel.is_wide && terms.short_blocks) {
            parcel.payload.extend_from_slice(message.bytes);
        } else {
            self.addressees.clear();
            self.addressees.extend(share.addressees().skip(served.into()).take(MAX_ADDRESSES));
            self.rewrite(message, share, terms, &mut parcel.payload);
        }
        parcel
    }

    #[inline(always)]
    pub fn pack_plain(
        &mut self,
        SimpleRecord { message, link }: SimpleRecord<'_>,
        position: u64,
    ) -> Box<Parcel> {
        let mut parcel = self.label(&message, link, position);
        (parcel.marked, parcel.copy, parcel.is_wide, parcel.served) = (false, false, false, 0);
        parcel.payload.extend_from_slice(message.bytes);
        parcel
    }

    #[inline(always)]
    fn label(&mut self, message: &MessageRecord<'_>, link: LinkId, position: u64) -> Box<Parcel> {
        let mut parcel = self.spare.pop().unwrap_or_else(Parcel::blank);
        (parcel.id, parcel.queue) = (message.id(), QueueId { link, priority: message.priority });
        (parcel.received, parcel.source) = (message.received(), message.source());
        (parcel.position, parcel.attempts, parcel.failure) = (position, 0, Failure::default());
        parcel
    }

    #[inline(never)]
    fn rewrite(
        &mut self,
        message: &MessageRecord<'_>,
        share: &Delivery<'_>,
        terms: &config::Link,
        out: &mut Vec<u8>,
    ) {
        let written = if share.is_readdressed() && !terms.short_blocks {
            envelope::readdress(message.bytes, &self.addressees, out)
        } else {
            envelope::rewrite(message.bytes, &self.addressees, terms.short_blocks, out)
        };
        if written.is_err() {
            // An earlier release may have routed what this one cannot read. An empty parcel is intercepted.
            out.clear();
        }
    }

    #[inline]
    pub fn give_back(&mut self, mut parcel: Box<Parcel>) {
        if parcel.payload.capacity() + parcel.record.capacity() <= limits::POOLED_BUFFER_BYTES
            && self.spare.len() < limits::POOLED_BUFFERS
        {
            // It is mostly used again within the turn.
            prefetch::lines::<4>(parcel.payload.as_ptr());
            parcel.payload.clear();
            parcel.record.clear();
            self.spare.push(parcel);
        }
    }
}
