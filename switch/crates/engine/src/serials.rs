//! Hands out BATAP serials so that an acknowledgement can never be taken for the wrong message.

mod lossy;

use matip_common::time::Time;
use matip_wire::batap::Serial;

pub use self::lossy::Doubles;
use self::lossy::Lossy;

pub struct Serials {
    /// Over UDP, this takes the place of the rest.
    lossy: Option<Box<Lossy>>,
    next: Serial,
    /// For each serial, the copies sent under it that have had no answer.
    unanswered: [u8; 1000],
}

impl Default for Serials {
    fn default() -> Serials {
        Serials { lossy: None, next: Serial::FIRST, unanswered: [0; 1000] }
    }
}

impl Serials {
    pub fn lossy(first: Serial) -> Serials {
        Serials { lossy: Some(Box::new(Lossy::new(first))), ..Serials::default() }
    }

    /// See [`Lossy::forgive`].
    pub fn forgive(&mut self, now: Time) {
        self.lossy.iter_mut().for_each(|lossy| lossy.forgive(now));
    }

    /// When a serial comes free by the passing of time alone.
    pub fn free_at(&mut self) -> Option<Time> {
        self.lossy.as_mut()?.free_at()
    }

    pub fn was_guessed_at(&self) -> bool {
        self.lossy.as_ref().is_some_and(|lossy| lossy.was_guessed_at())
    }

    /// A new session counts from 001 again, passing over the serials that are still unanswered.
    pub fn restart(&mut self) {
        self.next = Serial::FIRST;
        self.lossy.iter_mut().for_each(|lossy| lossy.restart());
    }

    /// The next serial with no unanswered copy.
    #[inline]
    pub fn free(&mut self, now: Time) -> Option<Serial> {
        if let Some(lossy) = &mut self.lossy {
            return lossy.free(now);
        }
        (0..999).find_map(|_| {
            let serial = self.next;
            self.next = serial.next();
            (*self.copies(serial) == 0).then_some(serial)
        })
    }

    #[inline]
    pub fn sent(&mut self, serial: Serial) {
        if let Some(lossy) = &mut self.lossy {
            return lossy.sent(serial);
        }
        *self.copies(serial) = self.copies(serial).saturating_add(1);
    }

    /// False if nothing was outstanding under `serial`.
    #[inline]
    pub fn answered(&mut self, serial: Serial, now: Time) -> bool {
        if let Some(lossy) = &mut self.lossy {
            return lossy.answered(serial, now);
        }
        let before = *self.copies(serial);
        *self.copies(serial) = before.saturating_sub(1);
        before > 0
    }

    #[inline]
    fn copies(&mut self, serial: Serial) -> &mut u8 {
        &mut self.unanswered[usize::from(serial.get())]
    }
}
