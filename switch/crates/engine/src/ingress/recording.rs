//! Writes the record of a routed message into the open batch.
//!
//! The switch routes on ASCII. A message in another coding is therefore recorded twice: translated, and as it arrived.
//! A link of the same coding then gets the text's own bytes, whatever the configuration says by that time.

use matip_record::{self as record, MessageRecord, NewDelivery, OriginalBytes, Reason};
use matip_wire::{Address, Priority, charset::REPLACEMENT};

use super::{Received, Source};
use crate::batcher::Batcher;
use crate::environment::Environment;
use crate::metrics::Metrics;
use crate::routing::{Purpose, RoutedDelivery, RoutingResult, Target};
use crate::service_message::{self, ServiceMessage};

/// Where a message goes. With a [`SingleDelivery`], the compiler removes the loops over the deliveries.
pub trait Routed {
    fn priority(&self) -> Priority;
    /// Whether the envelope says that the message is a possible duplicate.
    fn is_marked(&self) -> bool;
    fn deliveries(&self) -> impl ExactSizeIterator<Item = RoutedDelivery<'_>>;
}

/// A message that goes to one target as a whole and unchanged.
pub struct SingleDelivery<'a> {
    pub priority: Priority,
    pub target: Target,
    pub addressees: &'a [Address],
}

impl Routed for SingleDelivery<'_> {
    fn priority(&self) -> Priority {
        self.priority
    }

    fn is_marked(&self) -> bool {
        false
    }

    #[inline(always)]
    fn deliveries(&self) -> impl ExactSizeIterator<Item = RoutedDelivery<'_>> {
        let SingleDelivery { target, addressees, .. } = *self;
        let verbatim = matches!(target, Target::Link(_));
        std::iter::once(RoutedDelivery { target, purpose: Purpose::Delivery, verbatim, addressees })
    }
}

impl Routed for RoutingResult {
    fn priority(&self) -> Priority {
        self.priority
    }

    fn is_marked(&self) -> bool {
        self.possible_duplicate
    }

    fn deliveries(&self) -> impl ExactSizeIterator<Item = RoutedDelivery<'_>> {
        RoutingResult::deliveries(self)
    }
}

#[inline(always)]
pub fn length(source: &Source<'_>, bytes: &[u8], routed: &impl Routed) -> usize {
    let addressees = routed.deliveries().map(|delivery| delivery.addressees.len()).sum();
    let original =
        if source.config.charset.is_some() { record::ORIGINAL_HEADER_LEN + bytes.len() } else { 0 };
    record::message_length(bytes.len(), routed.deliveries().len(), addressees) + original
}

/// Records the message and counts it against its link's limits. Returns for how many addressees it is forwarded.
#[inline(always)]
pub fn write(
    source: &Source<'_>,
    Received { mut message, raw, .. }: Received<'_>,
    routed: &impl Routed,
    env: &Environment,
    batcher: &mut Batcher,
    metrics: &mut Metrics,
) -> usize {
    metrics.traffic(source.link).received += 1;
    source.entry.rate_limiter.iter().for_each(|limiter| limiter.book(env.now));
    message.possible_duplicate |= routed.is_marked();
    let (stamp, length) = (batcher.stamp(routed.priority(), env.wall), length(source, message.bytes, routed));
    // A service message has to commit with the intercept that it tells of, so the batch needs room for both.
    let out = batcher.room_for(length + service_message::MAX_RECORD_BYTES);
    let start = out.len();
    source.header.write(out, length, stamp, message);

    let (mut forwarded, mut tells_sender) = (0, false);
    for delivery in routed.deliveries() {
        let target = match delivery.target {
            Target::Link(link) if env.topology.link(link).admit() => {
                batcher.add_reader(env.owner(link));
                forwarded +=
                    if delivery.purpose == Purpose::Delivery { delivery.addressees.len() } else { 0 };
                delivery.target
            }
            Target::Link(_) => Target::Intercept(Reason::QueueFull),
            other => other,
        };
        // A payload without a serial may not be a message at all, so nobody is told of it.
        tells_sender |= matches!(target, Target::Intercept(reason) if reason != Reason::NoSerial);
        NewDelivery { target, ..delivery.to_record() }.write(batcher.room_for(0));
    }
    if let Some(charset) = &source.config.charset {
        let (fingerprint, replacement) = (charset.fingerprint(), charset.write(REPLACEMENT));
        OriginalBytes { fingerprint, replacement, bytes: &raw[..message.bytes.len()] }
            .write(batcher.room_for(0));
    }
    debug_assert_eq!(batcher.room_for(0).len() - start, length, "a record is as long as its header says");
    if tells_sender && source.config.service_messages {
        tell_sender(start, env, batcher, metrics);
    }
    forwarded
}

/// Adds a service message about the intercepted deliveries of the last record, which begins at `start` in the batch.
#[cold]
fn tell_sender(start: usize, env: &Environment, batcher: &mut Batcher, metrics: &mut Metrics) {
    let record = batcher.room_for(0)[start..].to_vec();
    let message = MessageRecord::parse(&record).expect("a message was just written");
    let intercepted = message.deliveries().filter_map(|delivery| Some((Some(delivery.reason()?), delivery)));
    if let Some(service_message) = ServiceMessage::compose(&message, intercepted, env, batcher, metrics) {
        service_message.record(env, batcher, metrics);
    }
}
