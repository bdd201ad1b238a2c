//! The messages that the client has sent under BATAP and that are not acknowledged yet.

use std::collections::VecDeque;
use std::time::Instant;

use matip_wire::batap;
use matip_wire::batap::{Serial, TRAILER_LEN};

struct Sent {
    place: usize,
    serial: Serial,
    /// The message and its trailer.
    payload: Vec<u8>,
    tries: u32,
    due: Instant,
}

pub struct Window {
    /// The one that is due next comes first.
    sent: VecDeque<Sent>,
    pushed: usize,
    next_serial: Serial,
    /// Copies without an answer, by serial. A late answer must not acknowledge a newer message.
    unanswered: Vec<u32>,
}

impl Default for Window {
    fn default() -> Self {
        Self { sent: VecDeque::new(), pushed: 0, next_serial: Serial::FIRST, unanswered: vec![0; 1000] }
    }
}

impl Window {
    /// Adds a message, and returns the payload to send. `None` if no serial is free.
    pub fn push(&mut self, message: &[u8], due: Instant) -> Option<&[u8]> {
        let serials = std::iter::successors(Some(self.next_serial), |serial| Some(serial.next()));
        let serial = serials.take(999).find(|&serial| *self.copies(serial) == 0)?;
        self.next_serial = serial.next();
        *self.copies(serial) = 1;
        let payload = [message, &batap::trailer(serial, false)].concat();
        self.pushed += 1;
        Some(
            &self.sent.push_back_mut(Sent { place: self.pushed - 1, serial, payload, tries: 1, due }).payload,
        )
    }

    pub fn acknowledge(&mut self, serial: Serial) {
        *self.copies(serial) = self.copies(serial).saturating_sub(1);
        self.sent.retain(|sent| sent.serial != serial);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.sent.front().map(|sent| sent.due)
    }

    /// Spends a try of the message that is due next, and returns its repeat. `None` if it has none left.
    pub fn retry(&mut self, due: Instant, max_tries: u32, will_send: bool) -> Option<&[u8]> {
        let mut sent = self.sent.pop_front_if(|sent| sent.tries < max_tries)?;
        *self.copies(sent.serial) += u32::from(will_send);
        sent.payload.truncate(sent.payload.len() - TRAILER_LEN);
        sent.payload.extend(batap::trailer(sent.serial, true));
        Some(&self.sent.push_back_mut(Sent { tries: sent.tries + 1, due, ..sent }).payload)
    }

    /// Each message's place in the order of sending.
    pub fn places(&self) -> impl ExactSizeIterator<Item = usize> {
        self.sent.iter().map(|sent| sent.place)
    }

    fn copies(&mut self, serial: Serial) -> &mut u32 {
        &mut self.unanswered[usize::from(serial.get())]
    }
}
