//! How a share is written for a link: its address block, its coding, and the mark of a possible duplicate.

use matip_record as record;
use matip_record::{Delivery, MessageRecord, OutcomeKind, Reason};
use matip_wire::envelope;

use super::Link;
use crate::context::Context;
use crate::parcel::{Depot, Parcel};
use crate::translation;

impl Link {
    /// The share's first `served` addressees have had their part.
    #[inline]
    pub fn pack(
        &self,
        message: &MessageRecord<'_>,
        share: &Delivery<'_>,
        position: u64,
        served: u16,
        depot: &mut Depot,
        cx: &mut Context,
    ) -> Box<Parcel> {
        let mut parcel = depot.pack(message, share, position, served, &self.terms);
        let translated = self.terms.charset.is_some() || message.is_translated();
        if translated && !parcel.payload.is_empty() {
            cx.translate_copy(message, self.terms.charset.as_deref(), &mut parcel.payload);
        }
        let lacks_block = !self.terms.short_blocks && message.single_delivery().is_none();
        let may_change = self.kin.is_some() || !message.is_plain();
        if translated || !share.is_verbatim() || parcel.is_wide || lacks_block || may_change {
            message.copy_with(share, &mut parcel.record);
            parcel.form = self.form;
        }
        if self.keeps_origins {
            parcel.find_origin();
        }
        parcel
    }

    /// Writes a parcel anew for this link, which need not be the parcel's own.
    #[inline(never)]
    fn repack(&self, parcel: &mut Parcel, depot: &mut Depot, cx: &mut Context) {
        parcel.restore_record();
        if self.form.short_blocks && !parcel.form.short_blocks {
            // The router may have let it leave as it came only because its link took no short block.
            record::deliveries_mut(&mut parcel.record).for_each(|mut share| share.clear_verbatim());
        }
        let message = MessageRecord::parse(&parcel.record).expect("the record was restored");
        let share = message.deliveries().next().expect("the parcel is of a share");
        let mut fresh = self.pack(&message, &share, parcel.position, parcel.served, depot, cx);
        std::mem::swap(&mut parcel.payload, &mut fresh.payload);
        parcel.form = self.form;
        depot.give_back(fresh);
    }

    /// One part of a share is delivered, and the next takes its place in the queue.
    #[cold]
    pub fn go_on_with(&mut self, mut parcel: Box<Parcel>, depot: &mut Depot, cx: &mut Context) {
        parcel.served += envelope::MAX_ADDRESSES as u16;
        (parcel.attempts, parcel.failure) = (0, Default::default());
        self.repack(&mut parcel, depot, cx);
        self.returned(parcel, cx);
    }

    /// Adds a PDM line where one is due, and tells whether the parcel may go at all. Its age is
    /// this link's business, and all else that of the `carrier`, whose session is to send it.
    #[inline]
    pub(super) fn make_ready(
        &self,
        carrier: &Link,
        parcel: &mut Parcel,
        depot: &mut Depot,
        cx: &mut Context,
    ) -> Result<(), OutcomeKind> {
        if carrier.id != self.id && self.would_loop(parcel, carrier.id, cx) {
            return Err(OutcomeKind::Intercepted(Reason::Loop));
        }
        if !parcel.suits(carrier.form) {
            carrier.repack(parcel, depot, cx);
        }
        // If it now leaves whole, it is for those too who have had their part.
        parcel.marked |= parcel.served > 0 && parcel.parted_share(carrier.form).is_none();
        let terms = &*carrier.terms;
        if parcel.marked {
            // A link's own failure says nothing of how its alternate will fare, nor the other way round.
            let is_to_blame = parcel.failure.alone && parcel.failure.at_home == (carrier.id == self.id);
            if is_to_blame && terms.max_attempts.is_some_and(|most| parcel.attempts >= most) {
                return Err(OutcomeKind::Intercepted(Reason::TooManyAttempts));
            }
            if !terms.batap && !parcel.payload.is_empty() {
                parcel.restore_record();
                parcel.form = carrier.form;
                match &terms.charset {
                    None => envelope::mark_possible_duplicate(&mut parcel.payload),
                    Some(charset) => translation::mark_possible_duplicate(charset, &mut parcel.payload),
                }
            }
        }
        if !(1..=carrier.longest).contains(&parcel.payload.len()) {
            Err(OutcomeKind::Intercepted(parcel.why_unfit()))
        } else if self.terms.expire_after.is_some_and(|age| cx.ages.of(parcel.received, cx.wall) >= age) {
            Err(OutcomeKind::Expired)
        } else {
            Ok(())
        }
    }
}
