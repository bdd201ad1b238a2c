//! Verifies the deliveries of a uniform workload on one thread. A copy counts if its content, its receiver and its order
//! are right. Any other copy ends the run.

use std::ops::Range;

use anyhow::{Error, Result, anyhow, bail};

use super::figures::MessageCounts;
use super::messages::{MessageBuilder, MessageLabel, Mismatch};
use super::steady::Traffic;
use super::workload::Workload;

/// A session is named by its index among this thread's sessions.
pub struct Verifier {
    messages: MessageBuilder,
    first: u32,
    fan_out: usize,
    message_bytes: u64,
    sent: Vec<u64>,
    /// How many messages have arrived, for each sender and each of its receivers.
    arrived: Vec<u64>,
    counts: MessageCounts,
}

impl Verifier {
    pub fn new(workload: &Workload, sessions: &Range<u32>, tag: u32) -> Verifier {
        let fan_out = workload.fan_out as usize;
        Verifier {
            messages: MessageBuilder::new(workload, tag),
            first: sessions.start,
            fan_out,
            message_bytes: workload.message_bytes as u64,
            sent: vec![0; sessions.len()],
            arrived: vec![0; sessions.len() * fan_out],
            counts: MessageCounts::default(),
        }
    }
}

impl Traffic for Verifier {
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
        self.sent[sender]
    }

    #[inline]
    fn allowance(&self, sender: usize, window: u64) -> u64 {
        self.arrived[sender * self.fan_out..][..self.fan_out].iter().copied().min().unwrap_or(0) + window
    }

    #[inline]
    fn issue(&mut self, sender: usize) -> &[u8] {
        let label = MessageLabel { sender: self.first + sender as u32, sequence: self.sent[sender] as u32 };
        self.sent[sender] += 1;
        self.counts.sent += 1;
        self.counts.copies_sent += self.fan_out as u64;
        self.messages.make(label)
    }

    #[inline]
    fn verify(&mut self, copy: &[u8], receiver: usize) -> Result<Option<(usize, u64)>> {
        let receiver = self.first + receiver as u32;
        let label = match self.messages.recognise(copy, receiver) {
            Some(label) => label,
            None => match self.messages.classify(copy, receiver) {
                Mismatch::Rewritten(label) => {
                    self.counts.rewritten += 1;
                    label
                }
                Mismatch::Stale => {
                    self.counts.stale += 1;
                    return Ok(None);
                }
                Mismatch::Corrupt => {
                    bail!("corrupt: a message of {} bytes is none that was sent", copy.len())
                }
            },
        };
        let position = (label.sender ^ receiver) as usize;
        if !(1..=self.fan_out).contains(&position) {
            bail!("misrouted: message {} of session {} is not for this one", label.sequence, label.sender);
        }
        let sender = (label.sender - self.first) as usize;
        let arrived = &mut self.arrived[sender * self.fan_out + position - 1];
        let sequence = *arrived;
        if label.sequence != sequence as u32 || sequence == self.sent[sender] {
            return Err(order_error(label, sequence as u32, self.sent[sender] - sequence));
        }
        *arrived += 1;
        self.counts.delivered += 1;
        self.counts.delivered_bytes += self.message_bytes;
        Ok(Some((sender, sequence)))
    }
}

#[cold]
fn order_error(MessageLabel { sender, sequence }: MessageLabel, expected: u32, in_flight: u64) -> Error {
    match u64::try_from(sequence.wrapping_sub(expected) as i32) {
        Err(_) => anyhow!("duplicate: message {sequence} of session {sender} has arrived again"),
        Ok(ahead) if ahead < in_flight => anyhow!(
            "lost or out of order: message {sequence} of session {sender} has arrived before message {expected}"
        ),
        Ok(_) => anyhow!("corrupt: message {sequence} of session {sender} has arrived, and was never sent"),
    }
}

#[cfg(test)]
mod tests {
    use super::super::workload::Preset;
    use super::*;

    #[test]
    fn a_message_is_complete_once_each_of_its_addressees_has_it_and_no_other() {
        let mut verifier = Verifier::new(&Workload { fan_out: 2, ..Preset::Chatty.into() }, &(8..16), 1);
        let message = verifier.issue(5).to_vec();
        for other in [5, 6, 0] {
            let error = verifier.verify(&message, other).err().unwrap();
            assert!(error.to_string().starts_with("misrouted"), "{error}");
        }
        for (receiver, completed) in [(4, 0), (7, 1)] {
            assert_eq!(verifier.verify(&message, receiver).unwrap(), Some((5, 0)));
            assert_eq!((verifier.allowance(5, 0), verifier.counts.outstanding()), (completed, 1 - completed));
        }
    }
}
