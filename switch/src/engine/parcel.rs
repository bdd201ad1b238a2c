//! A share on its way out: the very bytes that its link is to get, in a buffer that is used again.

use super::LinkId;
use super::context::Context;
use super::record::{Message, MessageId, QueueId, Share};
use crate::time::Timestamp;
use crate::wire::{Address, Priority, envelope};
use crate::{config, limits};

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
    /// Known only on a link with parallel sessions, which keeps the order of each origin.
    pub origin: Option<Address>,
    pub payload: Vec<u8>,
    /// Its message's record, where an alternate or a service message may need more than the payload.
    pub record: Vec<u8>,
    /// On a link with an alternate: whether the payload is written for that.
    pub diverted: bool,
}

impl Parcel {
    #[cold]
    fn blank() -> Box<Parcel> {
        let (id, position, received, marked, copy, attempts, origin, payload, record, diverted) =
            Default::default();
        let queue = QueueId { link: LinkId(0), priority: Priority::default() };
        Box::new(Parcel {
            id,
            queue,
            position,
            received,
            marked,
            copy,
            attempts,
            origin,
            payload,
            record,
            diverted,
        })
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
    /// The intercept, where there is no journal to hold it.
    #[expect(clippy::vec_box, reason = "parcels come boxed")]
    intercepted: Vec<Box<Parcel>>,
    intercepted_bytes: usize,
}

impl Depot {
    /// Without `terms`, the parcel holds the message as it arrived.
    #[inline(always)]
    pub fn pack(
        &mut self,
        message: &Message<'_>,
        share: &Share<'_>,
        position: u64,
        terms: Option<&config::Link>,
    ) -> Box<Parcel> {
        let mut parcel = self.spare.pop().unwrap_or_else(Parcel::blank);
        parcel.id = message.id();
        parcel.queue = QueueId { link: share.link(), priority: message.priority };
        parcel.received = message.received();
        parcel.marked = message.possible_duplicate();
        (parcel.position, parcel.attempts, parcel.copy) = (position, 0, share.is_copy());
        match terms {
            Some(terms) if !share.verbatim() => self.rewrite(message, share, terms, &mut parcel.payload),
            _ => parcel.payload.extend_from_slice(message.bytes),
        }
        parcel
    }

    #[inline(never)]
    fn rewrite(&mut self, message: &Message<'_>, share: &Share<'_>, terms: &config::Link, out: &mut Vec<u8>) {
        self.addressees.clear();
        self.addressees.extend(share.addressees());
        let written = if share.is_readdressed() && !terms.short_blocks {
            envelope::readdress(message.bytes, &self.addressees, out)
        } else {
            envelope::rewrite(message.bytes, &self.addressees, terms.short_blocks, out)
        };
        if written.is_err() {
            // The envelope was read once already, when it was routed. An empty parcel is intercepted.
            out.clear();
        }
    }

    pub fn intercept(&mut self, parcel: Box<Parcel>, cx: &mut Context) {
        if cx.durable {
            return self.give_back(parcel);
        }
        self.intercepted_bytes += parcel.weight();
        self.intercepted.push(parcel);
        cx.intake.intercept_full = self.intercepted_bytes > cx.memory_budget / 2;
    }

    #[inline]
    pub fn give_back(&mut self, mut parcel: Box<Parcel>) {
        if parcel.payload.capacity().max(parcel.record.capacity()) <= limits::SPARE_PARCEL_BYTES
            && self.spare.len() < limits::SPARE_PARCELS
        {
            parcel.payload.clear();
            parcel.record.clear();
            self.spare.push(parcel);
        }
    }
}
