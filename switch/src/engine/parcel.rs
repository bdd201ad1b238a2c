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
    /// The copies that have left since start-up.
    pub attempts: u32,
    /// Known only on a link with parallel sessions, which keeps the order of each origin.
    pub origin: Option<Address>,
    /// The memory charged for it.
    pub weight: usize,
    pub payload: Vec<u8>,
}

/// Makes a worker's parcels, and keeps account of the memory in them.
#[derive(Default)]
pub struct Depot {
    #[expect(clippy::vec_box, reason = "the boxes are what is kept for use again")]
    spare: Vec<Box<Parcel>>,
    spare_bytes: usize,
    addressees: Vec<Address>,
    /// The intercept, where there is no journal to hold it.
    #[expect(clippy::vec_box, reason = "parcels come boxed")]
    intercepted: Vec<Box<Parcel>>,
    intercepted_bytes: usize,
    /// The weight of all parcels made here and not yet given back.
    pub held_bytes: usize,
}

impl Depot {
    /// Without `terms`, the parcel holds the message as it arrived.
    #[inline]
    pub fn pack(&mut self, message: &Message<'_>, share: &Share<'_>, terms: Option<&config::Link>) -> Box<Parcel> {
        let mut parcel = self.take();
        parcel.id = message.id();
        parcel.queue = QueueId { link: share.link(), priority: message.priority };
        parcel.received = message.received();
        parcel.marked = message.possible_duplicate();
        parcel.attempts = 0;
        match terms {
            Some(terms) if !share.verbatim() => self.rewrite(message, share, terms, &mut parcel.payload),
            _ => parcel.payload.extend_from_slice(message.bytes),
        }
        if terms.is_some_and(|terms| terms.sessions > 1) {
            parcel.origin = envelope::Envelope::parse(message.bytes).ok().map(|envelope| envelope.origin());
        }
        parcel.weight = size_of::<Parcel>() + parcel.payload.capacity();
        self.held_bytes += parcel.weight;
        parcel
    }

    fn rewrite(&mut self, message: &Message<'_>, share: &Share<'_>, terms: &config::Link, out: &mut Vec<u8>) {
        self.addressees.clear();
        self.addressees.extend(share.addressees());
        if envelope::rewrite(message.bytes, &self.addressees, terms.short_blocks, out).is_err() {
            // The envelope was read once already, when it was routed. An empty parcel is intercepted.
            out.clear();
        }
    }

    #[inline]
    fn take(&mut self) -> Box<Parcel> {
        let Some(parcel) = self.spare.pop() else {
            return Box::new(Parcel {
                id: MessageId::default(),
                queue: QueueId { link: LinkId(0), priority: Priority::ALL[0] },
                position: 0,
                received: Timestamp::default(),
                marked: false,
                attempts: 0,
                origin: None,
                weight: 0,
                payload: Vec::new(),
            });
        };
        self.spare_bytes -= parcel.weight;
        parcel
    }

    pub fn intercept(&mut self, parcel: Box<Parcel>, cx: &mut Context) {
        if cx.durable {
            return self.give_back(parcel);
        }
        self.intercepted_bytes += parcel.weight;
        self.intercepted.push(parcel);
        cx.intake.intercept_full = self.intercepted_bytes > cx.memory_budget / 2;
    }

    #[inline]
    pub fn give_back(&mut self, mut parcel: Box<Parcel>) {
        self.held_bytes -= parcel.weight;
        if parcel.weight <= limits::SPARE_PARCEL_BYTES && self.spare_bytes < limits::SPARE_PARCELS_BYTES {
            parcel.payload.clear();
            self.spare_bytes += parcel.weight;
            self.spare.push(parcel);
        }
    }
}
