//! The two things under test, the switch's stack and bare smoltcp, each listening on a wire in memory.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use matip_common::mailbox::Waker;
use matip_common::time::Time;
use matip_net::xdp::frame::EthernetHeader;
use matip_net::xdp::frame_queue::{FrameQueue, Transmit};
use matip_net::xdp::half_open::AllowedPrefixes;
use matip_net::xdp::handoff::FlowHandoff;
use matip_net::xdp::stack::{EndpointSettings, Stack, StackSettings};
use matip_net::{Backend, ReadStatus, Signal, StreamId};
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::socket::tcp::{CongestionControl, Socket, SocketBuffer};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpCidr};

use crate::segment::{ETHERNET_BYTES, PEER, PEER_MAC, SWITCH, SWITCH_MAC};

const WINDOW: usize = 32 << 10;

#[derive(Default)]
pub struct Frames {
    pub incoming: VecDeque<Vec<u8>>,
    pub outgoing: Vec<Vec<u8>>,
    /// Whether there is no buffer to send from.
    pub is_full: bool,
}

#[derive(Clone, Default)]
pub struct Wire(Arc<Mutex<Frames>>);

impl Wire {
    pub fn frames(&self) -> MutexGuard<'_, Frames> {
        self.0.lock().unwrap()
    }
}

/// A server with one connection.
pub trait Subject {
    fn listen(wire: Wire) -> Self;
    /// Adds what it has read to `received`. Returns when it wants its next turn.
    fn turn(&mut self, now: Time, received: &mut Vec<u8>) -> Time;
    fn write(&mut self, bytes: &[u8]);
    fn is_open(&self) -> bool;
}

pub fn stack(wire: Wire) -> Stack<Wire> {
    let allowed =
        AllowedPrefixes::new(&["10.0.0.0/8", "192.0.2.16/28"].map(|text| text.parse().unwrap())).into();
    let tcp = EndpointSettings { mtu: 1500, listeners: vec![SWITCH.into()], allowed, window_bytes: WINDOW };
    let header = EthernetHeader::new(PEER_MAC, SWITCH_MAC, &[], (*PEER.ip()).into());
    let handoff = FlowHandoff::new(&[Waker::new().unwrap()], move |_| Some(header)).unwrap();
    Stack::new(vec![wire], StackSettings { tcp, batch: 256, ..Default::default() }, handoff, 0).unwrap()
}

pub struct Ours {
    pub stack: Stack<Wire>,
    stream: Option<StreamId>,
}

impl Subject for Ours {
    fn listen(wire: Wire) -> Self {
        Ours { stack: stack(wire), stream: None }
    }

    fn turn(&mut self, now: Time, received: &mut Vec<u8>) -> Time {
        let mut signals = Vec::new();
        self.stack.poll(now, &mut signals);
        for signal in signals {
            if let Signal::Accepted { stream, .. } = signal {
                self.stream = Some(stream);
            } else if let Signal::Readable(stream) = signal
                && self.stack.read(stream, &mut |bytes| received.extend(bytes)) != ReadStatus::Drained
            {
                self.stream = None;
                self.stack.close(stream, true);
            }
        }
        self.stack.flush();
        self.stack.due()
    }

    fn write(&mut self, bytes: &[u8]) {
        assert_eq!(self.stack.write(self.stream.unwrap(), bytes), Ok(bytes.len()));
    }

    fn is_open(&self) -> bool {
        self.stream.is_some()
    }
}

pub struct Bare {
    wire: Wire,
    interface: Interface,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
}

impl Subject for Bare {
    fn listen(mut wire: Wire) -> Self {
        let mut interface = Interface::new(Config::new(HardwareAddress::Ip), &mut wire, Instant::ZERO);
        interface.update_ip_addrs(|addresses| addresses.extend([IpCidr::new((*SWITCH.ip()).into(), 32)]));
        let mut socket =
            Socket::new(SocketBuffer::new(vec![0; WINDOW]), SocketBuffer::new(vec![0; 2 * WINDOW]));
        socket.set_congestion_control(CongestionControl::Reno);
        socket.set_nagle_enabled(false);
        socket.listen(SWITCH.port()).unwrap();
        let mut sockets = SocketSet::new(Vec::new());
        Bare { handle: sockets.add(socket), wire, interface, sockets }
    }

    fn turn(&mut self, now: Time, received: &mut Vec<u8>) -> Time {
        let now = Instant::from_micros(now.0 as i64 / 1000);
        self.interface.poll(now, &mut self.wire, &mut self.sockets);
        let _ =
            self.sockets.get_mut::<Socket>(self.handle).recv(|bytes| (bytes.len(), received.extend(&*bytes)));
        self.interface
            .poll_at(now, &self.sockets)
            .map_or(Time::NEVER, |due| Time(due.total_micros() as u64 * 1000))
    }

    fn write(&mut self, bytes: &[u8]) {
        assert_eq!(self.sockets.get_mut::<Socket>(self.handle).send_slice(bytes), Ok(bytes.len()));
    }

    fn is_open(&self) -> bool {
        self.sockets.get::<Socket>(self.handle).may_send()
    }
}

impl FrameQueue for Wire {
    fn receive(&mut self, _: usize, mut each: impl FnMut(&[u8], &mut Self)) -> usize {
        let frames = std::mem::take(&mut self.frames().incoming);
        frames.iter().for_each(|frame| each(frame, self));
        frames.len()
    }
}

impl Transmit for Wire {
    fn has_room(&mut self) -> bool {
        !self.frames().is_full
    }

    fn transmit(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let mut frame = vec![0; length];
        fill(&mut frame);
        self.frames().outgoing.push(frame);
        true
    }
}

pub struct Arrived(Vec<u8>);

impl Device for Wire {
    type RxToken<'a> = Arrived;
    type TxToken<'a> = Wire;

    fn receive(&mut self, _: Instant) -> Option<(Arrived, Wire)> {
        Some((Arrived(self.frames().incoming.pop_front()?), self.clone()))
    }

    fn transmit(&mut self, _: Instant) -> Option<Wire> {
        self.has_room().then(|| self.clone())
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ip, 1500);
        capabilities
    }
}

impl RxToken for Arrived {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0[ETHERNET_BYTES..])
    }
}

impl TxToken for Wire {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        let mut frame = vec![0; ETHERNET_BYTES + length];
        let result = write(&mut frame[ETHERNET_BYTES..]);
        self.frames().outgoing.push(frame);
        result
    }
}
