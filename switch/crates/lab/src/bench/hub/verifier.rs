//! Verifies the deliveries of the `hub` workload on one thread. A message may pass those of a lower priority, so order
//! is checked for each sender, receiver and priority.

use std::collections::VecDeque;
use std::ops::Range;

use anyhow::{Result, anyhow, bail, ensure};

use super::mix::{Label, Message, Mix};
use crate::bench::figures::MessageCounts;
use crate::bench::steady::Traffic;

/// How far a sender in a closed loop may get ahead of its oldest undelivered message.
pub const MAX_LEAD: u32 = 64;

pub struct HubVerifier {
    mix: Mix,
    tag: u16,
    first: u32,
    /// Whether copies come as a MATIP switch writes them, and not as they were sent.
    rewritten: bool,
    senders: Vec<Sender>,
    message: Vec<u8>,
    counts: MessageCounts,
}

#[derive(Clone, Default)]
struct Sender {
    /// The sequence number of the first of `pending`.
    oldest: u64,
    /// For each message from the oldest incomplete one on, a bit for each of its deliveries that has not arrived.
    pending: VecDeque<u16>,
    completed: u64,
}

impl HubVerifier {
    pub fn new(sessions: &Range<u32>, tag: u16, rewritten: bool) -> HubVerifier {
        HubVerifier {
            mix: Mix::new(sessions.clone(), tag),
            tag,
            first: sessions.start,
            rewritten,
            senders: vec![Sender::default(); sessions.len()],
            message: Vec::new(),
            counts: MessageCounts::default(),
        }
    }
}

#[inline]
fn place_of(link: u32, message: Message<'_>) -> Option<usize> {
    message.deliveries().iter().position(|delivery| u32::from(delivery.link) == link)
}

impl Traffic for HubVerifier {
    #[inline]
    fn counts(&self) -> &MessageCounts {
        &self.counts
    }

    #[inline]
    fn count_accepted(&mut self, count: u64) {
        self.counts.accepted += count;
    }

    #[inline]
    fn sent(&self, sender: usize) -> u64 {
        self.senders[sender].oldest + self.senders[sender].pending.len() as u64
    }

    #[inline]
    fn allowance(&self, sender: usize, window: u64) -> u64 {
        let Sender { oldest, completed, .. } = self.senders[sender];
        (completed + window).min(oldest + u64::from(MAX_LEAD))
    }

    #[inline]
    fn issue(&mut self, sender: usize) -> &[u8] {
        let message = self.mix.message(self.first + sender as u32, self.sent(sender) as u32);
        let copies = message.deliveries().len();
        self.senders[sender].pending.push_back((1 << copies) - 1);
        self.counts.sent += 1;
        self.counts.copies_sent += copies as u64;
        self.message.clear();
        message.sent().append_to(&mut self.message);
        &self.message
    }

    #[inline]
    fn verify(&mut self, copy: &[u8], receiver: usize) -> Result<Option<(usize, u64)>> {
        let corrupt = || anyhow!("corrupt: a message of {} bytes is none that was sent", copy.len());
        let Label { tag, sender, sequence } = Label::find(copy).ok_or_else(corrupt)?;
        if tag != self.tag {
            self.counts.stale += 1;
            return Ok(None);
        }
        let (sender, receiver) = (u32::from(sender), self.first + receiver as u32);
        let index = sender.wrapping_sub(self.first) as usize;
        let state = self.senders.get_mut(index).ok_or_else(corrupt)?;
        let message = self.mix.message(sender, sequence);
        let Some(place) = place_of(receiver, message) else {
            bail!("misrouted: message {sequence} of session {sender} is not for this one");
        };
        let (delivery, sent) = (&message.deliveries()[place], message.sent());
        if !if self.rewritten { message.delivered(delivery).equals(copy) } else { sent.equals(copy) } {
            return Err(corrupt());
        }

        let lead = sequence.wrapping_sub(state.oldest as u32) as i32;
        ensure!(
            lead < state.pending.len() as i32,
            "corrupt: message {sequence} of session {sender} has arrived, and was never sent"
        );
        let is_pending =
            |lead: i32, place: usize| lead >= 0 && state.pending[lead as usize] >> place & 1 == 1;
        ensure!(
            is_pending(lead, place),
            "duplicate: message {sequence} of session {sender} has arrived again"
        );
        let (gap, before) = (i32::from(delivery.follows), sequence.wrapping_sub(delivery.follows.into()));
        let has_overtaken = lead >= gap
            && place_of(receiver, self.mix.message(sender, before))
                .is_some_and(|it| is_pending(lead - gap, it));
        ensure!(
            !has_overtaken,
            "lost or out of order: message {sequence} of session {sender} has arrived before message {before}"
        );

        let (arrived, pending) = (state.oldest + lead as u64, &mut state.pending[lead as usize]);
        *pending &= !(1 << place);
        state.completed += u64::from(*pending == 0);
        while state.pending.pop_front_if(|pending| *pending == 0).is_some() {
            state.oldest += 1;
        }
        self.counts.delivered += 1;
        self.counts.delivered_bytes += sent.size() as u64;
        Ok(Some((index, arrived)))
    }
}

#[cfg(test)]
mod tests {
    use super::super::mix::{LINKS, PERIOD};
    use super::*;

    const SENDER: usize = 17;

    /// A verifier that has sent two periods, and all their copies with their sequence numbers and receivers.
    fn sent() -> (HubVerifier, Vec<(u32, usize, Vec<u8>)>) {
        let (mut verifier, mut copies) = (HubVerifier::new(&(0..LINKS / 10), 9, true), Vec::new());
        for sequence in 0..2 * PERIOD {
            verifier.issue(SENDER);
            let message = verifier.mix.message(SENDER as u32, sequence);
            let deliveries = message.deliveries().iter();
            copies.extend(deliveries.map(|it| (sequence, it.link.into(), message.delivered(it).to_vec())));
        }
        (verifier, copies)
    }

    #[track_caller]
    fn assert_fails(verifier: &mut HubVerifier, copy: &[u8], receiver: usize, cause: &str) {
        let error = verifier.verify(copy, receiver).unwrap_err().to_string();
        assert!(error.starts_with(cause), "{error}");
    }

    #[test]
    fn a_copy_may_pass_only_those_of_another_priority_and_arrives_once() {
        let (mut verifier, mut copies) = sent();
        let mix = Mix::new(0..LINKS / 10, 9);
        let flow = |copy: &(u32, usize, _)| (mix.message(SENDER as u32, copy.0).priority(), copy.1);
        copies.sort_by_key(flow);
        for flow in copies.chunk_by(|one, next| flow(one) == flow(next)) {
            for (at, (sequence, receiver, copy)) in flow.iter().enumerate() {
                for (_, _, later) in &flow[at + 1..] {
                    assert_fails(&mut verifier, later, *receiver, "lost or out of order");
                }
                assert_eq!(verifier.verify(copy, *receiver).unwrap(), Some((SENDER, (*sequence).into())));
                assert_fails(&mut verifier, copy, *receiver, "duplicate");
            }
        }
        assert_eq!((verifier.counts.outstanding(), verifier.allowance(SENDER, 7)), (0, 2 * 64 + 7));
    }

    #[test]
    fn no_changed_byte_and_no_wrong_receiver_goes_unnoticed() {
        let (mut verifier, copies) = sent();
        for (_, receiver, copy) in &copies[..20] {
            for at in 0..copy.len() {
                let mut damaged = copy.clone();
                damaged[at] ^= 0x20;
                assert!(!matches!(verifier.verify(&damaged, *receiver), Ok(Some(_))), "byte {at}");
            }
            assert_fails(&mut verifier, copy, SENDER, "misrouted");
            assert!(verifier.verify(copy, *receiver).unwrap().is_some());
        }
        let unsent = verifier.mix.message(SENDER as u32, 2 * PERIOD);
        let (receiver, copy) =
            (unsent.deliveries()[0].link, unsent.delivered(&unsent.deliveries()[0]).to_vec());
        assert_fails(&mut verifier, &copy, receiver.into(), "corrupt");
    }

    #[test]
    fn a_late_message_holds_one_place_in_the_window() {
        let (mut verifier, copies) = sent();
        let late = copies[0].1;
        let others = copies.iter().filter(|(sequence, receiver, _)| *sequence < 7 && *receiver != late);
        others.for_each(|(_, receiver, copy)| _ = verifier.verify(copy, *receiver).unwrap());
        let waiting =
            copies.iter().filter(|(sequence, receiver, _)| *sequence < 7 && *receiver == late).count();
        assert_eq!(verifier.allowance(SENDER, 7), 14 - waiting as u64);
    }
}
