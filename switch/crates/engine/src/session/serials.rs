//! Hands out BATAP serials so that an acknowledgement can never be taken for the wrong message.

use matip_common::{limits, time::Time};
use matip_wire::batap::Serial;

/// With this many serials retired, a UDP session is reopened to get them back.
const MAX_RETIRED: usize = 500;

#[expect(clippy::large_enum_variant, reason = "the whole value is boxed, and TCP is the common case")]
pub enum SerialAllocator {
    /// For each serial, how many transmissions under it have had no answer.
    Tcp { next: Serial, unanswered: [u8; 1000] },
    /// Over UDP, counting answers proves nothing: one may be lost, and another come twice.
    Udp(Box<UdpSerials>),
}

pub struct UdpSerials {
    next: Serial,
    states: [SerialState; 1000],
    retired: usize,
    trust: Trust,
}

#[derive(Clone, Copy, PartialEq)]
enum SerialState {
    /// The serial is free from this time, by which any duplicate of its answer has come.
    FreeFrom(Time),
    Sent,
    Repeated,
    /// The peer may still owe an answer, for any length of time.
    Retired,
}

/// Whether the peer has answered a serial in this session, which a forger would have to guess.
#[derive(Clone, Copy, PartialEq)]
enum Trust {
    Untested,
    /// One message is in flight, and no other follows until it is answered.
    Testing,
    Earned,
    /// The peer answered a serial that was not sent.
    Lost,
}

fn index(serial: Serial) -> usize {
    serial.get().into()
}

fn take(next: &mut Serial) -> Serial {
    std::mem::replace(next, next.next())
}

impl Default for SerialAllocator {
    fn default() -> SerialAllocator {
        SerialAllocator::Tcp { next: Serial::FIRST, unanswered: [0; 1000] }
    }
}

impl SerialAllocator {
    /// `secret` picks the first serial.
    pub fn for_udp(secret: u32) -> SerialAllocator {
        let next = Serial::new(1 + (secret % 999) as u16).unwrap_or(Serial::FIRST);
        let states = [SerialState::FreeFrom(Time(0)); 1000];
        SerialAllocator::Udp(Box::new(UdpSerials { next, states, retired: 0, trust: Trust::Untested }))
    }

    /// A new session begins. Over TCP it counts from 001 again, skipping the serials that are still unanswered. Over
    /// UDP it counts on, and since its open may have been a stray duplicate, the old answers may still come.
    pub fn restart(&mut self) {
        match self {
            SerialAllocator::Tcp { next, .. } => *next = Serial::FIRST,
            SerialAllocator::Udp(udp) => {
                let is_unanswered = |it: &&mut _| matches!(it, SerialState::Sent | SerialState::Repeated);
                for state in udp.states.iter_mut().filter(is_unanswered) {
                    (*state, udp.retired) = (SerialState::Retired, udp.retired + 1);
                }
                udp.trust = Trust::Untested;
            }
        }
    }

    /// The peer has confirmed an open of ours over UDP, and so owes no answer any more.
    pub fn forget_unanswered(&mut self, now: Time) {
        let SerialAllocator::Udp(udp) = self else { return };
        for state in udp.states.iter_mut().filter(|state| !matches!(state, SerialState::FreeFrom(_))) {
            *state = SerialState::FreeFrom(now + limits::DATAGRAM_LIFETIME);
        }
        (udp.retired, udp.trust) = (0, Trust::Untested);
    }

    /// When the next serial is free by the passing of time alone, without an answer or a new session.
    pub fn next_free_at(&mut self) -> Option<Time> {
        let SerialAllocator::Udp(udp) = self else { return None };
        if udp.retired >= MAX_RETIRED || matches!(udp.trust, Trust::Testing | Trust::Lost) {
            return None;
        }
        for _ in 0..999 {
            match udp.states[index(udp.next)] {
                SerialState::FreeFrom(time) => return Some(time),
                _ => udp.next = udp.next.next(),
            }
        }
        None
    }

    /// The serial for a new message, which counts as [sent](Self::sent).
    #[inline(always)]
    pub fn allocate(&mut self, now: Time) -> Option<Serial> {
        if let SerialAllocator::Tcp { next, unanswered } = self
            && let count @ 0 = &mut unanswered[index(*next)]
        {
            *count = 1;
            return Some(take(next));
        }
        self.allocate_any(now)
    }

    #[inline(never)]
    fn allocate_any(&mut self, now: Time) -> Option<Serial> {
        self.next_free(now).inspect(|&serial| self.sent(serial))
    }

    fn next_free(&mut self, now: Time) -> Option<Serial> {
        match (self.next_free_at(), self) {
            (_, SerialAllocator::Tcp { next, unanswered }) => {
                (0..999).map(|_| take(next)).find(|&it| unanswered[index(it)] == 0)
            }
            (free_at, SerialAllocator::Udp(udp)) => (free_at? <= now).then(|| take(&mut udp.next)),
        }
    }

    #[inline]
    pub fn sent(&mut self, serial: Serial) {
        match self {
            SerialAllocator::Tcp { unanswered, .. } => {
                unanswered[index(serial)] = unanswered[index(serial)].saturating_add(1)
            }
            SerialAllocator::Udp(udp) => udp.sent(serial),
        }
    }

    /// Returns false if nothing was outstanding under `serial`.
    #[inline]
    pub fn answered(&mut self, serial: Serial, now: Time) -> bool {
        match self {
            SerialAllocator::Tcp { unanswered, .. } => {
                let count = &mut unanswered[index(serial)];
                std::mem::replace(count, count.saturating_sub(1)) > 0
            }
            SerialAllocator::Udp(udp) => udp.answered(serial, now),
        }
    }

    pub fn was_guessed_at(&self) -> bool {
        matches!(self, SerialAllocator::Udp(udp) if udp.trust == Trust::Lost)
    }
}

impl UdpSerials {
    fn sent(&mut self, serial: Serial) {
        let state = &mut self.states[index(serial)];
        *state =
            if matches!(state, SerialState::FreeFrom(_)) { SerialState::Sent } else { SerialState::Repeated };
        if self.trust == Trust::Untested {
            self.trust = Trust::Testing;
        }
    }

    fn answered(&mut self, serial: Serial, now: Time) -> bool {
        let state = &mut self.states[index(serial)];
        match (*state, self.trust) {
            (_, Trust::Lost) => return false,
            (SerialState::Sent, _) => *state = SerialState::FreeFrom(now + limits::DATAGRAM_LIFETIME),
            (SerialState::Repeated, _) => (*state, self.retired) = (SerialState::Retired, self.retired + 1),
            (SerialState::FreeFrom(time), Trust::Testing) if time <= now => {
                self.trust = Trust::Lost;
                return false;
            }
            _ => return false,
        }
        self.trust = Trust::Earned;
        true
    }
}

/// The checksum of the last message that came under each serial, to recognise one that the network has duplicated.
pub struct DuplicateFilter([Option<u32>; 1000]);

impl DuplicateFilter {
    pub fn new() -> Box<DuplicateFilter> {
        Box::new(DuplicateFilter([None; 1000]))
    }

    pub fn contains(&self, serial: Serial, message: &[u8]) -> bool {
        self.0[index(serial)].is_some_and(|sum| sum == crc32fast::hash(message))
    }

    pub fn insert(&mut self, serial: Serial, message: &[u8]) {
        self.0[index(serial)] = Some(crc32fast::hash(message));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_serial_returns_only_when_no_answer_to_it_can_come() {
        let (mut serials, start) = (SerialAllocator::for_udp(0), Time(1));
        for number in 1..=999 {
            let serial = serials.next_free(start).unwrap();
            (0..if number == 1 { 2 } else { 1 }).for_each(|_| serials.sent(serial));
            assert!(serials.answered(serial, start));
            assert!(!serials.answered(serial, start));
        }
        assert_eq!(serials.next_free(start), None);
        assert_eq!(serials.next_free(start + limits::DATAGRAM_LIFETIME), Serial::new(2), "001 was repeated");
    }

    #[test]
    fn retired_serials_come_back_with_our_own_open_alone() {
        let mut serials = SerialAllocator::for_udp(0);
        for _ in 0..MAX_RETIRED {
            let serial = serials.next_free(Time(0)).unwrap();
            serials.sent(serial);
            serials.restart();
        }
        assert_eq!(serials.next_free_at(), None);
        serials.forget_unanswered(Time(0));
        assert_eq!(serials.next_free(Time(0)), Serial::new(501));
    }
}
