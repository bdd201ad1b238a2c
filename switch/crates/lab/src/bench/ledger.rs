//! Verifies the deliveries of a steady workload on one thread. A copy counts if its content, its receiver and its order
//! are right. Any other copy ends the run.

use std::ops::Range;

use anyhow::{Error, Result, anyhow, bail};

use super::messages::{Label, Messages, Oddity};
use super::workload::Workload;

/// A session is named by its index among this thread's sessions.
pub struct Ledger {
    messages: Messages,
    first: u32,
    fan_out: usize,
    sent: Vec<u64>,
    /// How many messages have arrived, for each sender and each of its receivers.
    arrived: Vec<u64>,
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub sent: u64,
    /// Copies, so a message counts once for each addressee.
    pub delivered: u64,
    pub rewritten: u64,
    pub stale: u64,
}

pub struct Delivery {
    pub sender: usize,
    pub sequence: u64,
}

impl Ledger {
    pub fn new(workload: &Workload, share: &Range<u32>, tag: u32) -> Ledger {
        let fan_out = workload.fan_out as usize;
        Ledger {
            messages: Messages::new(workload, tag),
            first: share.start,
            fan_out,
            sent: vec![0; share.len()],
            arrived: vec![0; share.len() * fan_out],
            totals: Totals::default(),
        }
    }

    #[inline]
    pub fn sent(&self, sender: usize) -> u64 {
        self.sent[sender]
    }

    /// How many messages of `sender` have reached all their addressees.
    #[inline]
    pub fn completed(&self, sender: usize) -> u64 {
        self.arrived[sender * self.fan_out..][..self.fan_out].iter().copied().min().unwrap_or(0)
    }

    /// Copies that are yet to arrive.
    pub fn outstanding(&self) -> u64 {
        self.totals.sent * self.fan_out as u64 - self.totals.delivered
    }

    /// Builds the next message of `sender`, and counts it as sent.
    #[inline]
    pub fn issue(&mut self, sender: usize) -> &[u8] {
        let label = Label { sender: self.first + sender as u32, sequence: self.sent[sender] as u32 };
        self.sent[sender] += 1;
        self.totals.sent += 1;
        self.messages.make(label)
    }

    /// Checks and counts a copy. Returns None for a message left over from another run.
    #[inline]
    pub fn verify(&mut self, copy: &[u8], receiver: usize) -> Result<Option<Delivery>> {
        let receiver = self.first + receiver as u32;
        let label = match self.messages.recognise(copy, receiver) {
            Some(label) => label,
            None => match self.messages.examine(copy, receiver) {
                Oddity::Rewritten(label) => {
                    self.totals.rewritten += 1;
                    label
                }
                Oddity::Stale => {
                    self.totals.stale += 1;
                    return Ok(None);
                }
                Oddity::Corrupt => bail!("corrupt: a message of {} bytes is none that was sent", copy.len()),
            },
        };
        let place = (label.sender ^ receiver) as usize;
        if !(1..=self.fan_out).contains(&place) {
            bail!("misrouted: message {} of session {} is not for this one", label.sequence, label.sender);
        }
        let sender = (label.sender - self.first) as usize;
        let arrived = &mut self.arrived[sender * self.fan_out + place - 1];
        let sequence = *arrived;
        if label.sequence != sequence as u32 || sequence == self.sent[sender] {
            return Err(out_of_turn(label, sequence as u32, self.sent[sender] - sequence));
        }
        *arrived += 1;
        self.totals.delivered += 1;
        Ok(Some(Delivery { sender, sequence }))
    }
}

#[cold]
fn out_of_turn(Label { sender, sequence }: Label, expected: u32, under_way: u64) -> Error {
    match u64::try_from(sequence.wrapping_sub(expected) as i32) {
        Err(_) => anyhow!("duplicate: message {sequence} of session {sender} has arrived again"),
        Ok(ahead) if ahead < under_way => {
            anyhow!(
                "lost or out of order: message {sequence} of session {sender} has arrived before message {expected}"
            )
        }
        Ok(_) => anyhow!("corrupt: message {sequence} of session {sender} has arrived, and was never sent"),
    }
}

#[cfg(test)]
mod tests {
    use super::super::workload::Preset;
    use super::*;

    #[test]
    fn a_message_is_complete_once_each_of_its_addressees_has_it_and_no_other() {
        let mut ledger = Ledger::new(&Workload { fan_out: 2, ..Preset::Chatty.into() }, &(8..16), 1);
        let message = ledger.issue(5).to_vec();
        for stranger in [5, 6, 0] {
            assert!(
                ledger
                    .verify(&message, stranger)
                    .is_err_and(|error| error.to_string().starts_with("misrouted"))
            );
        }
        for (receiver, completed) in [(4, 0), (7, 1)] {
            assert_eq!(ledger.verify(&message, receiver).unwrap().unwrap().sender, 5);
            assert_eq!((ledger.completed(5), ledger.outstanding()), (completed, 1 - completed));
        }
    }
}
