//! The messages that the client has sent with BATAP and that are not acknowledged yet.

use std::collections::VecDeque;
use std::time::Instant;

use matip_wire::batap::Serial;

#[derive(Clone)]
pub struct Unacknowledged {
    /// The message's place in the order of sending, from 0.
    place: usize,
    pub serial: Serial,
    pub message: Vec<u8>,
    tries: u32,
    repeat_at: Instant,
}

pub struct SendWindow {
    /// The message that is to be repeated next comes first.
    messages: VecDeque<Unacknowledged>,
    pushed: usize,
    next_serial: Serial,
    /// How many copies are unanswered under each serial. A serial is not reused until none is, because a late answer
    /// would acknowledge the newer message.
    unanswered: Vec<u32>,
}

impl SendWindow {
    pub fn new() -> Self {
        Self { messages: VecDeque::new(), pushed: 0, next_serial: Serial::FIRST, unanswered: vec![0; 1000] }
    }

    /// Adds a message, and returns its serial. `None` if no serial is free.
    pub fn push(&mut self, message: &[u8], repeat_at: Instant) -> Option<Serial> {
        let serials = std::iter::successors(Some(self.next_serial), |serial| Some(serial.next()));
        let serial = serials.take(999).find(|&serial| *self.copies(serial) == 0)?;
        *self.copies(serial) = 1;
        let (place, message) = (self.pushed, message.to_vec());
        self.messages.push_back(Unacknowledged { place, serial, message, tries: 1, repeat_at });
        (self.pushed, self.next_serial) = (place + 1, serial.next());
        Some(serial)
    }

    pub fn acknowledge(&mut self, serial: Serial) {
        *self.copies(serial) = self.copies(serial).saturating_sub(1);
        // Answers nearly always come in order, so the search ends at the first message.
        if let Some(at) = self.messages.iter().position(|sent| sent.serial == serial) {
            self.messages.remove(at);
        }
    }

    pub fn next_repeat(&self) -> Option<Instant> {
        self.messages.front().map(|sent| sent.repeat_at)
    }

    /// Uses up one try of the message that is to be repeated next, and returns it. `None` if it has no try left.
    pub fn retry(&mut self, repeat_at: Instant, max_tries: u32, will_send: bool) -> Option<Unacknowledged> {
        let sent = self.messages.pop_front_if(|sent| sent.tries < max_tries)?;
        *self.copies(sent.serial) += u32::from(will_send);
        Some(self.messages.push_back_mut(Unacknowledged { tries: sent.tries + 1, repeat_at, ..sent }).clone())
    }

    /// Each message's place in the order of sending.
    pub fn places(&self) -> impl ExactSizeIterator<Item = usize> {
        self.messages.iter().map(|sent| sent.place)
    }

    fn copies(&mut self, serial: Serial) -> &mut u32 {
        &mut self.unanswered[usize::from(serial.get())]
    }
}
