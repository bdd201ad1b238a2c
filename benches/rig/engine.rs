//! The engine alone, on the memory log: MATIP bytes in, routed, MATIP bytes out, and every delivery settled.

use std::net::SocketAddr;
use std::sync::Arc;

use matip_common::mailbox::Waker;
use matip_common::time::{Time, Timestamp};
use matip_engine::{ConnectionId, Engine, Topology};
use matip_journal::MemoryLog;
use matip_record::WorkerId;
use matip_wire::batap;
use matip_wire::batap::Serial;

use super::traffic::{self, Workload};

pub struct Rig {
    engine: Engine,
    log: MemoryLog,
    peers: Vec<Peer>,
    ready: Vec<ConnectionId>,
    workload: Workload,
    batap: bool,
    now: Time,
    /// The serial of the next message that the switch will send on each session.
    serial: Serial,
    acknowledgement: Vec<u8>,
    serials: Vec<Serial>,
}

struct Peer {
    /// A window of messages.
    input: Vec<u8>,
    received: u64,
}

impl Rig {
    pub fn new(workload: Workload, batap: bool) -> Rig {
        let config = workload.config(batap);
        let (stored, mut logs) = MemoryLog::open(&config, &[Waker::new().unwrap()]);
        let topology = Arc::new(Topology::new(&config, &stored, 1, |_, _| true));
        let mut engine = Engine::new(WorkerId(0), topology, &stored, 0);
        let peer = |session| {
            let id = engine
                .accept([192, 0, 2, 1].into(), SocketAddr::from(([192, 0, 2, 2], 1024 + session as u16)));
            engine.receive(id.unwrap(), &traffic::open(session, batap));
            let trailer = |n| {
                if batap { batap::trailer(Serial::new(n as u16).unwrap(), false).to_vec() } else { vec![] }
            };
            Peer {
                input: (1..=workload.window).flat_map(|n| traffic::data(session, &trailer(n))).collect(),
                received: 0,
            }
        };
        let peers = (0..workload.sessions).map(peer).collect();
        let (ready, now, acknowledgement, serials) = Default::default();
        let (log, serial) = (logs.remove(0), Serial::FIRST);
        let mut rig =
            Rig { engine, log, peers, ready, workload, batap, now, serial, acknowledgement, serials };
        assert_eq!(rig.drain(), 5 * workload.sessions, "each session is confirmed");
        rig
    }

    /// Every session acknowledges what it was sent, sends a window, and receives one. Returns the messages.
    pub fn round(&mut self) -> usize {
        self.now.0 += 100_000;
        self.engine.set_time(self.now, Timestamp(self.now.0 / 1000));
        for (session, peer) in self.peers.iter().enumerate() {
            let id = ConnectionId(session);
            if self.batap {
                self.engine.receive(id, &self.acknowledgement);
            } else {
                self.engine.tcp_acknowledged(id, peer.received);
            }
            self.engine.receive(id, &peer.input);
        }
        self.acknowledge_next_window();
        let expected = (self.peers[0].input.len() + self.acknowledgement.len()) * self.peers.len();
        assert_eq!(self.drain(), expected, "all that went in comes out");
        self.workload.sessions * self.workload.window
    }

    fn acknowledge_next_window(&mut self) {
        if self.batap {
            self.serials.clear();
            self.acknowledgement.clear();
            for _ in 0..self.workload.window {
                self.serials.push(self.serial);
                self.serial = self.serial.next();
            }
            batap::write_ack(&self.serials, &mut self.acknowledgement);
        }
    }

    /// Returns the bytes that came out.
    fn drain(&mut self) -> usize {
        self.engine.step(&mut self.log);
        self.engine.events().for_each(drop);
        self.engine.take_ready(&mut self.ready);
        let mut bytes = 0;
        for id in self.ready.drain(..) {
            let count = std::hint::black_box(self.engine.advance(id).unwrap().output()).len();
            self.engine.wrote(id, count);
            self.peers[id.0].received += count as u64;
            bytes += count;
        }
        bytes
    }
}
