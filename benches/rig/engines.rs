//! Engines alone, with no TCP: MATIP bytes in, routed, MATIP bytes out, and every delivery settled.

use std::sync::Arc;

use matip_common::time::{Time, Timestamp};
use matip_engine::{ConnectionId, Engine, Topology, WorkerMessage};
use matip_journal::MemoryLog;
use matip_record::WorkerId;

use crate::rig::Rig;
use crate::rig::peers::Peers;
use crate::rig::traffic::Workload;

/// Input is cut into pieces of this length, as TCP would cut it.
const SEGMENT_BYTES: usize = 1448;
/// Each buffer of the rig has room for more than a turn needs, so that it never grows in a worker's turn.
const ROOM: usize = 1 << 17;

pub struct Engines {
    workers: Vec<Worker>,
    peers: Peers,
    /// The messages on their way to each worker.
    mailboxes: Vec<Vec<WorkerMessage>>,
    now: Time,
}

struct Worker {
    engine: Engine,
    log: MemoryLog,
    /// By connection.
    streams: Vec<Stream>,
    /// The connections that have input, or whose peer has read something.
    active: Vec<ConnectionId>,
    ready: Vec<ConnectionId>,
}

struct Stream {
    session: usize,
    input: Vec<u8>,
    output: Vec<u8>,
    acknowledged: u64,
}

impl Rig for Engines {
    fn new(workload: Workload) -> (Engines, Arc<Topology>) {
        let wakers = workload.wakers();
        let (topology, stored, logs) = workload.open(&workload.config(), &wakers);
        let worker = |(number, log): (u8, _)| {
            let mut engine = Engine::new(WorkerId(number), topology.clone(), &stored, 0);
            let stream = |session| {
                engine.accept([192, 0, 2, 1].into(), ([192, 0, 2, 2], 1024 + session as u16).into()).unwrap();
                Stream { session, input: Vec::new(), output: Vec::with_capacity(ROOM), acknowledged: 0 }
            };
            let streams = workload.sessions_of(WorkerId(number)).into_iter().map(stream).collect();
            Worker { streams, engine, log, active: Vec::new(), ready: Vec::new() }
        };
        let (workers, peers) = ((0..).zip(logs).map(worker).collect(), Peers::new(workload));
        let mailboxes = wakers.iter().map(|_| Vec::with_capacity(ROOM / 16)).collect();
        (Engines { workers, peers, mailboxes, now: Time(0) }, topology)
    }

    fn peers(&mut self) -> &mut Peers {
        &mut self.peers
    }

    fn engines(&mut self) -> impl Iterator<Item = &mut Engine> {
        self.workers.iter_mut().map(|worker| &mut worker.engine)
    }

    fn peers_turn(&mut self) {
        self.pass_output();
        self.peers.send();
        self.pass_input();
    }

    fn workers_turn(&mut self) {
        self.now.0 += 100_000;
        for (number, worker) in self.workers.iter_mut().enumerate() {
            worker.turn(number, &mut self.mailboxes, self.now);
        }
    }
}

impl Engines {
    fn pass_output(&mut self) {
        for worker in &mut self.workers {
            for (id, stream) in worker.streams.iter_mut().enumerate().filter(|(_, it)| !it.output.is_empty())
            {
                self.peers.receive(stream.session, &stream.output);
                stream.acknowledged += stream.output.drain(..).len() as u64;
                worker.active.push(ConnectionId(id));
            }
        }
    }

    fn pass_input(&mut self) {
        for worker in &mut self.workers {
            for (id, stream) in (0..).map(ConnectionId).zip(&mut worker.streams) {
                stream.input = std::mem::take(self.peers.unsent(stream.session));
                if !stream.input.is_empty() && !worker.active.contains(&id) {
                    worker.active.push(id);
                }
            }
        }
    }
}

impl Worker {
    /// Calls the engine as a real worker's turn does. Copying the output stands in for TCP's copy.
    fn turn(&mut self, number: usize, mailboxes: &mut [Vec<WorkerMessage>], now: Time) {
        let engine = &mut self.engine;
        engine.set_time(now, Timestamp(now.0 / 1000));
        engine.prefetch(self.active.iter().copied());
        for id in self.active.drain(..) {
            let stream = &self.streams[id.0];
            stream.input.chunks(SEGMENT_BYTES).for_each(|segment| engine.receive(id, segment));
            engine.tcp_acknowledged(id, stream.acknowledged);
        }
        engine.handle_messages(&mut mailboxes[number]);
        engine.step(&mut self.log);
        engine.outboxes().for_each(|(to, messages)| mailboxes[to.index()].append(messages));
        engine.events().for_each(drop);
        engine.take_ready(&mut self.ready);
        for id in self.ready.drain(..) {
            let output = engine.advance(id).unwrap().output();
            if let count @ 1.. = output.len() {
                self.streams[id.0].output.extend_from_slice(output);
                engine.wrote(id, count);
            }
        }
    }
}
