//! BATAP serials over UDP, where counting answers proves nothing: one may be lost, and another come twice.

use matip_common::limits;
use matip_common::time::Time;
use matip_wire::batap::Serial;

/// With this many retired, the session is reopened to get them back.
const MOST_RETIRED: usize = 500;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// Free from this time, by which any double of its answer has come.
    Resting(Time),
    Sent,
    Repeated,
    /// The peer may still owe an answer, for any length of time.
    Retired,
}

/// Whether the peer has answered a serial in this session, which a forger would have to guess.
#[derive(Clone, Copy, PartialEq)]
enum Trust {
    Untested,
    /// One message is out, and no other follows until it is answered.
    Testing,
    Earned,
    /// It answered a serial that was not sent.
    Lost,
}

pub struct Lossy {
    next: Serial,
    uses: [Use; 1000],
    retired: usize,
    trust: Trust,
}

impl Lossy {
    pub fn new(first: Serial) -> Lossy {
        Lossy { next: first, uses: [Use::Resting(Time(0)); 1000], retired: 0, trust: Trust::Untested }
    }

    /// A new session counts on. Its open may have been a stray double, so the peer's debts still stand.
    pub fn restart(&mut self) {
        for used in self.uses.iter_mut().filter(|used| matches!(used, Use::Sent | Use::Repeated)) {
            *used = Use::Retired;
            self.retired += 1;
        }
        self.trust = Trust::Untested;
    }

    /// The peer has confirmed an open of ours, and so owes nothing any more.
    pub fn forgive(&mut self, now: Time) {
        self.restart();
        for used in self.uses.iter_mut().filter(|used| **used == Use::Retired) {
            *used = Use::Resting(now + limits::DATAGRAM_LIFETIME);
        }
        self.retired = 0;
    }

    /// When the next serial is free, unless that takes an answer or a new session.
    pub fn free_at(&mut self) -> Option<Time> {
        if self.retired >= MOST_RETIRED || matches!(self.trust, Trust::Testing | Trust::Lost) {
            return None;
        }
        (0..999).find_map(|_| match self.uses[usize::from(self.next.get())] {
            Use::Resting(until) => Some(until),
            _ => {
                self.next = self.next.next();
                None
            }
        })
    }

    pub fn free(&mut self, now: Time) -> Option<Serial> {
        let serial = (self.free_at()? <= now).then_some(self.next)?;
        self.next = serial.next();
        Some(serial)
    }

    pub fn sent(&mut self, serial: Serial) {
        let used = &mut self.uses[usize::from(serial.get())];
        *used = if matches!(used, Use::Resting(_)) { Use::Sent } else { Use::Repeated };
        if self.trust == Trust::Untested {
            self.trust = Trust::Testing;
        }
    }

    pub fn answered(&mut self, serial: Serial, now: Time) -> bool {
        let used = &mut self.uses[usize::from(serial.get())];
        match (*used, self.trust) {
            (_, Trust::Lost) => return false,
            (Use::Sent, _) => *used = Use::Resting(now + limits::DATAGRAM_LIFETIME),
            (Use::Repeated, _) => (*used, self.retired) = (Use::Retired, self.retired + 1),
            (Use::Resting(until), Trust::Testing) if until <= now => {
                self.trust = Trust::Lost;
                return false;
            }
            _ => return false,
        }
        self.trust = Trust::Earned;
        true
    }

    pub fn was_guessed_at(&self) -> bool {
        self.trust == Trust::Lost
    }
}

/// The last message that came under each serial, to know one that the network has doubled.
pub struct Doubles([Option<u32>; 1000]);

impl Default for Doubles {
    fn default() -> Doubles {
        Doubles([None; 1000])
    }
}

impl Doubles {
    pub fn has(&self, serial: Serial, message: &[u8]) -> bool {
        self.0[usize::from(serial.get())].is_some_and(|sum| sum == crc32fast::hash(message))
    }

    pub fn note(&mut self, serial: Serial, message: &[u8]) {
        self.0[usize::from(serial.get())] = Some(crc32fast::hash(message));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_serial_returns_only_when_no_answer_to_it_can_come() {
        let (mut serials, start) = (Lossy::new(Serial::FIRST), Time(1));
        for number in 1..=999 {
            let serial = serials.free(start).unwrap();
            (0..if number == 1 { 2 } else { 1 }).for_each(|_| serials.sent(serial));
            assert!(serials.answered(serial, start));
            assert!(!serials.answered(serial, start));
        }
        assert_eq!(serials.free(start), None);
        assert_eq!(serials.free(start + limits::DATAGRAM_LIFETIME), Serial::new(2), "001 was repeated");
    }

    #[test]
    fn retired_serials_come_back_with_our_own_open_alone() {
        let mut serials = Lossy::new(Serial::FIRST);
        for _ in 0..MOST_RETIRED {
            let serial = serials.free(Time(0)).unwrap();
            serials.sent(serial);
            serials.restart();
        }
        assert_eq!(serials.free_at(), None);
        serials.forgive(Time(0));
        assert_eq!(serials.free(Time(0)), Serial::new(501));
    }
}
