//! The "device" that smoltcp sees for one call: at most one packet in, and a port to send on.

use smoltcp::phy::{ChecksumCapabilities, Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::time::Instant;
use smoltcp::wire::TcpSeqNumber;

use super::frame;
use super::frame::EthernetHeader;
use super::frame_queue::FrameQueue;

pub struct WireEnd<'a, P> {
    pub incoming: Option<&'a [u8]>,
    pub outlet: Outlet<'a, P>,
    pub mtu: usize,
}

/// Puts Ethernet and the checksums around smoltcp's packets, which it writes straight into a frame.
pub struct Outlet<'a, P> {
    pub port: &'a mut P,
    pub link: &'a EthernetHeader,
    pub sent: &'a mut Sent,
}

/// What has left through an outlet.
#[derive(Default)]
pub struct Sent {
    pub frames: u64,
    pub bytes: u64,
    /// The length of the last segment, past a header without options.
    pub payload: usize,
    /// The sequence number of the last SYN.
    pub syn: Option<TcpSeqNumber>,
}

pub struct Incoming<'a>(&'a [u8]);

impl<'a, P: FrameQueue> Device for WireEnd<'a, P> {
    type RxToken<'t>
        = Incoming<'t>
    where
        Self: 't;
    type TxToken<'t>
        = &'t mut Outlet<'a, P>
    where
        Self: 't;

    #[inline]
    fn receive(&mut self, _: Instant) -> Option<(Incoming<'_>, Self::TxToken<'_>)> {
        Some((Incoming(self.incoming.take()?), &mut self.outlet))
    }

    #[inline]
    fn transmit(&mut self, _: Instant) -> Option<Self::TxToken<'_>> {
        self.outlet.port.has_room().then_some(&mut self.outlet)
    }

    #[inline]
    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = self.mtu;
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

impl<P: FrameQueue> TxToken for &mut Outlet<'_, P> {
    #[inline]
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        if !self.port.has_room() {
            // Only an immediate answer to a segment gets here: an ACK or a reset, which TCP can do without.
            return write(&mut [0; 128][..length]);
        }
        let (link, mut result) = (self.link.as_bytes(), None);
        let offloaded = self.port.offloads_checksum();
        self.port.transmit(link.len() + length, |frame| {
            let (header, packet) = frame.split_at_mut(link.len());
            header.copy_from_slice(link);
            result = Some(write(packet));
            self.sent.payload = length - if packet[0] >> 4 == 4 { 40 } else { 60 };
            self.sent.syn = frame::fill_checksums(packet, offloaded).or(self.sent.syn);
        });
        self.sent.frames += 1;
        self.sent.bytes += (link.len() + length) as u64;
        result.expect("the port had room")
    }
}
