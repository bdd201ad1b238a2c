//! Hands out BATAP serials so that an acknowledgement can never be taken for the wrong message.

use crate::wire::batap::Serial;

pub struct Serials {
    next: Serial,
    /// For each serial, the copies sent under it that have had no answer.
    unanswered: [u8; 1000],
}

impl Default for Serials {
    fn default() -> Serials {
        Serials { next: Serial::FIRST, unanswered: [0; 1000] }
    }
}

impl Serials {
    /// A new session counts from 001 again, passing over the serials that are still unanswered.
    pub fn restart(&mut self) {
        self.next = Serial::FIRST;
    }

    /// The next serial with no unanswered copy.
    #[inline]
    pub fn free(&mut self) -> Option<Serial> {
        (0..999).find_map(|_| {
            let serial = self.next;
            self.next = serial.next();
            (*self.copies(serial) == 0).then_some(serial)
        })
    }

    #[inline]
    pub fn sent(&mut self, serial: Serial) {
        *self.copies(serial) = self.copies(serial).saturating_add(1);
    }

    /// False if nothing was outstanding under `serial`.
    #[inline]
    pub fn answered(&mut self, serial: Serial) -> bool {
        let before = *self.copies(serial);
        *self.copies(serial) = before.saturating_sub(1);
        before > 0
    }

    #[inline]
    fn copies(&mut self, serial: Serial) -> &mut u8 {
        &mut self.unanswered[usize::from(serial.get())]
    }
}
