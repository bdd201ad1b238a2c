//! smoltcp as a [`Stack`], with no workaround for its faults.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::mem::take;
use std::time::Duration;

use fastrand::Rng;
use matip_tcp::ReadStatus;
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{Device, DeviceCapabilities, Medium, RxToken, TxToken};
use smoltcp::socket::tcp::{CongestionControl, RecvError, Socket, SocketBuffer, State};
use smoltcp::time::Instant;
use smoltcp::wire::{HardwareAddress, IpCidr};

use super::scenario::{HostPlan, pick};
use super::stack::{Event, FIRST_PORT, Frames, Reader, Stack};
use crate::support::packet::{Packet, Route};

/// With these seeds, smoltcp's first sequence number is some 20,000 below 2^32 and 2^31.
const SEEDS_NEAR_A_WRAP: [u64; 2] = [23_055, 209_070];

thread_local! {
    /// smoltcp takes its timestamps from a function without arguments.
    static MILLISECONDS: Cell<u32> = const { Cell::new(0) };
}

/// Each connection has an interface of its own, so that its timers can be told from those of the others.
struct Connection {
    interface: Interface,
    sockets: SocketSet<'static>,
    handle: SocketHandle,
    is_open: bool,
    is_closed: bool,
    written: usize,
}

impl Connection {
    fn socket(&mut self) -> &mut Socket<'static> {
        self.sockets.get_mut(self.handle)
    }
}

pub struct Smoltcp {
    route: Route,
    wire: Wire,
    connections: Vec<Connection>,
    now: Instant,
}

impl Smoltcp {
    pub fn new(plan: &HostPlan, route: Route, count: usize, listens: bool, random: &mut Rng) -> Smoltcp {
        let ethernet = Packet::new(route.clone(), 0, 0).encode()[..route.ethernet_bytes()].to_vec();
        let mut wire = Wire {
            mtu: plan.mtu,
            incoming: VecDeque::new(),
            outgoing: Outgoing { ethernet, frames: Vec::new() },
        };
        let connection = |_| {
            let mut config = Config::new(HardwareAddress::Ip);
            config.random_seed = pick(random, SEEDS_NEAR_A_WRAP);
            let mut interface = Interface::new(config, &mut wire, Instant::ZERO);
            let own = IpCidr::new(route.source.ip().into(), 24);
            interface.update_ip_addrs(|addresses| addresses.extend([own]));
            let buffer = || SocketBuffer::new(vec![0; plan.window_bytes.min(1 << 20)]);
            let mut socket = Socket::new(buffer(), buffer());
            socket.set_congestion_control(CongestionControl::Reno);
            socket.set_nagle_enabled(random.bool());
            socket.set_tsval_generator(Some(|| MILLISECONDS.get()));
            if listens {
                socket.listen(route.source).unwrap();
            }
            let mut sockets = SocketSet::new(Vec::new());
            let handle = sockets.add(socket);
            Connection { interface, sockets, handle, is_open: false, is_closed: false, written: 0 }
        };
        let connections = (0..count).map(connection).collect();
        Smoltcp { route, wire, connections, now: Instant::ZERO }
    }
}

impl Stack for Smoltcp {
    /// The transmit queue is never full, since smoltcp forgets a fast retransmit that finds it so.
    fn receive(&mut self, now: Duration, frames: Frames, _: usize, _: Reader) -> Vec<(usize, Event)> {
        self.now = Instant::from_micros(now.as_micros() as i64);
        MILLISECONDS.set((now.as_millis() as u32).wrapping_sub(500));
        for (index, frame) in frames {
            let Connection { interface, sockets, .. } = &mut self.connections[index];
            self.wire.incoming.push_back(frame);
            interface.poll_ingress_single(self.now, &mut self.wire, sockets);
        }
        let mut events = Vec::new();
        for (index, connection) in self.connections.iter_mut().enumerate().filter(|it| !it.1.is_closed) {
            if !connection.is_open && connection.socket().may_send() {
                connection.is_open = true;
                events.push((index, Event::Opened));
            }
            if connection.is_open {
                events.push((index, Event::Progress));
                if connection.socket().can_recv() || !connection.socket().may_recv() {
                    events.push((index, Event::Readable));
                }
            }
        }
        events
    }

    fn transmit(&mut self) -> Vec<Vec<u8>> {
        for Connection { interface, sockets, .. } in &mut self.connections {
            interface.poll(self.now, &mut self.wire, sockets);
        }
        take(&mut self.wire.outgoing.frames)
    }

    fn due(&mut self) -> Option<Duration> {
        let due = self.connections.iter_mut().filter_map(|it| it.interface.poll_at(self.now, &it.sockets));
        // A timer that has expired in vain would otherwise make it spin.
        let soonest = self.now + smoltcp::time::Duration::from_millis(1);
        due.min().map(|due| Duration::from_micros(due.max(soonest).total_micros() as u64))
    }

    fn dial(&mut self, connection: usize) {
        let Connection { interface, sockets, handle, .. } = &mut self.connections[connection];
        let local = (self.route.source.ip(), FIRST_PORT + connection as u16);
        let socket = sockets.get_mut::<Socket>(*handle);
        socket.connect(interface.context(), self.route.destination, local).unwrap();
    }

    fn read(&mut self, connection: usize, sink: &mut dyn FnMut(&[u8])) -> ReadStatus {
        let consume = |bytes: &mut [u8]| {
            sink(bytes);
            (bytes.len(), bytes.len())
        };
        match self.connections[connection].socket().recv(consume) {
            Ok(0) => ReadStatus::Drained,
            Ok(_) => ReadStatus::More,
            Err(RecvError::Finished) => ReadStatus::Finished,
            Err(RecvError::InvalidState) => ReadStatus::Broken(ErrorKind::ConnectionReset),
        }
    }

    fn write(&mut self, connection: usize, bytes: &[u8]) -> Result<usize, ErrorKind> {
        let connection = &mut self.connections[connection];
        let count = connection.socket().send_slice(bytes).map_err(|_| ErrorKind::ConnectionReset)?;
        connection.written += count;
        Ok(count)
    }

    fn acknowledged(&self, connection: usize) -> usize {
        let Connection { sockets, handle, written, .. } = &self.connections[connection];
        written - sockets.get::<Socket>(*handle).send_queue()
    }

    fn close(&mut self, connection: usize, reset: bool) {
        let connection = &mut self.connections[connection];
        connection.is_closed = true;
        if reset { connection.socket().abort() } else { connection.socket().close() }
    }

    /// smoltcp can be left with data or a FIN to deliver and no timer. That happens when its peer's window shuts with
    /// data in flight, when a retransmission timeout finds the window shut, and at a fast retransmit of a lone FIN.
    fn has_known_stall(&mut self, connection: usize) -> bool {
        let connection = &mut self.connections[connection];
        let socket = connection.socket();
        let owes_fin = matches!(socket.state(), State::FinWait1 | State::Closing | State::LastAck);
        (socket.send_queue() > 0 || owes_fin)
            && connection.interface.poll_at(self.now, &connection.sockets).is_none()
    }
}

/// Carries IP packets in Ethernet frames.
struct Wire {
    mtu: usize,
    incoming: VecDeque<Vec<u8>>,
    outgoing: Outgoing,
}

struct Outgoing {
    ethernet: Vec<u8>,
    frames: Vec<Vec<u8>>,
}

struct Incoming(Vec<u8>);

impl Device for Wire {
    type RxToken<'a> = Incoming;
    type TxToken<'a> = &'a mut Outgoing;

    fn receive(&mut self, _: Instant) -> Option<(Incoming, &mut Outgoing)> {
        let packet = self.incoming.pop_front()?.split_off(self.outgoing.ethernet.len());
        Some((Incoming(packet), &mut self.outgoing))
    }

    fn transmit(&mut self, _: Instant) -> Option<&mut Outgoing> {
        Some(&mut self.outgoing)
    }

    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        (capabilities.medium, capabilities.max_transmission_unit) = (Medium::Ip, self.mtu);
        capabilities
    }
}

impl RxToken for Incoming {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(&self.0)
    }
}

impl TxToken for &mut Outgoing {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, length: usize, write: F) -> R {
        let mut frame = [self.ethernet.clone(), vec![0; length]].concat();
        let result = write(&mut frame[self.ethernet.len()..]);
        self.frames.push(frame);
        result
    }
}
