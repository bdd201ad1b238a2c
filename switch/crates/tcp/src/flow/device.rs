//! The network device that smoltcp sees during one call: at most one packet to receive, and a queue to send on.

use matip_common::time::Time;
use smoltcp::phy::{ChecksumCapabilities, Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::time::Instant;
use smoltcp::wire::TcpSeqNumber;

use crate::Transmit;
use crate::frame::{self, EthernetHeader};

/// The most bytes in a frame that has no payload.
const HEADERS_ONLY: usize = 128;

/// What the flows of an endpoint share during a turn.
#[derive(Default)]
pub struct Turn {
    /// The interface's MTU. A flow's path may allow less.
    pub mtu: usize,
    pub now: Time,
    pub frames_sent: u64,
    pub bytes_sent: u64,
    /// The length of the payload and TCP options of the last segment sent.
    pub last_payload: usize,
    /// The sequence number of the last SYN sent. smoltcp does not reveal it in any other way.
    pub last_syn: Option<TcpSeqNumber>,
}

impl Turn {
    pub fn new(mtu: usize, now: Time) -> Turn {
        Turn { mtu, now, ..Turn::default() }
    }
}

/// A queue that discards what it is given, for replaying a handshake that has already taken place.
pub struct Discard;

impl Transmit for Discard {
    fn has_room(&mut self) -> bool {
        true
    }

    fn transmit(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        fill(&mut [0; HEADERS_ONLY][..length]);
        true
    }
}

/// Lets smoltcp write an IP packet straight into a frame, and adds the Ethernet header and the checksums.
pub struct CallDevice<'a, T> {
    pub turn: &'a mut Turn,
    pub ethernet: &'a EthernetHeader,
    pub incoming: Option<&'a [u8]>,
    pub out: &'a mut T,
}

pub struct Incoming<'a>(&'a [u8]);

impl<T: Transmit> Device for CallDevice<'_, T> {
    type RxToken<'t>
        = Incoming<'t>
    where
        Self: 't;
    type TxToken<'t>
        = &'t mut Self
    where
        Self: 't;

    #[inline]
    fn receive(&mut self, _: Instant) -> Option<(Incoming<'_>, Self::TxToken<'_>)> {
        Some((Incoming(self.incoming.take()?), self))
    }

    #[inline]
    fn transmit(&mut self, _: Instant) -> Option<Self::TxToken<'_>> {
        self.out.has_room().then_some(self)
    }

    #[inline]
    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = self.turn.mtu;
        capabilities.checksum = ChecksumCapabilities::ignored();
        capabilities
    }
}

impl RxToken for Incoming<'_> {
    #[inline]
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl<T: Transmit> TxToken for &mut CallDevice<'_, T> {
    #[inline]
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        if !self.out.has_room() {
            // Only an immediate answer to a segment gets here. That is an ACK or a reset, whose loss TCP tolerates.
            return write(&mut [0; HEADERS_ONLY][..length]);
        }
        let (ethernet, mut result) = (self.ethernet.as_bytes(), None);
        let offloaded = self.out.offloads_checksum();
        self.out.transmit(ethernet.len() + length, |frame| {
            let (header, packet) = frame.split_at_mut(ethernet.len());
            header.copy_from_slice(ethernet);
            result = Some(write(packet));
            self.turn.last_payload = length - if frame::is_ipv4(packet) { 40 } else { 60 };
            self.turn.last_syn = frame::fill_checksums(packet, offloaded).or(self.turn.last_syn);
        });
        self.turn.frames_sent += 1;
        self.turn.bytes_sent += (ethernet.len() + length) as u64;
        result.expect("the queue had room")
    }
}
