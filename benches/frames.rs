//! What a message costs the workers from frame in to frame out, TCP included, on devices in memory. This is the part of
//! the cost that stays on a zero-copy NIC.

#[path = "rig/measure.rs"]
mod measure;
mod rig;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use matip_common::mailbox::Waker;
use matip_common::time::{Time, Timestamp};
use matip_engine::{Engine, Topology};
use matip_journal::MemoryLog;
use matip_net::xdp::attachment;
use matip_net::xdp::frame::{EthernetHeader, FlowKey};
use matip_net::xdp::frame_queue::{FrameQueue, Transmit};
use matip_net::xdp::handoff::FlowHandoff;
use matip_net::xdp::stack::{EndpointSettings, Stack, StackSettings};
use matip_net::{Backend, ReadStatus, Signal, StreamId};
use matip_record::WorkerId;
use matip_server::runtime::io_driver::IoDriver;
use matip_server::runtime::worker::{Worker, WorkerChannels};

use self::rig::Rig;
use self::rig::peers::Peers;
use self::rig::traffic::Workload;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Frames stored one after the other, with the offset at which each ends.
#[derive(Default)]
struct Frames {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

/// One end of a cable. Frames change hands by swapping buffers, as they do by descriptors on a NIC.
#[derive(Default)]
struct Plug {
    incoming: Arc<Mutex<Frames>>,
    outgoing: Arc<Mutex<Frames>>,
    received: Frames,
    staged: Frames,
}

fn cable() -> (Plug, Plug) {
    let one = Plug::default();
    (Plug { incoming: one.outgoing.clone(), outgoing: one.incoming.clone(), ..Plug::default() }, one)
}

impl FrameQueue for Plug {
    fn receive(&mut self, _: usize, mut each: impl FnMut(&[u8], &mut Self)) -> usize {
        let mut frames =
            std::mem::replace(&mut *self.incoming.lock().unwrap(), std::mem::take(&mut self.received));
        let count = frames.ends.len();
        frames.ends.drain(..).fold(0, |start, end| {
            each(&frames.bytes[start..end], self);
            end
        });
        self.received = frames;
        count
    }
}

impl Transmit for Plug {
    fn has_room(&mut self) -> bool {
        true
    }

    fn transmit(&mut self, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let Frames { bytes, ends } = &mut self.staged;
        let start = ends.last().copied().unwrap_or(0);
        bytes.resize(bytes.len().max(start + length), 0);
        fill(&mut bytes[start..start + length]);
        ends.push(start + length);
        true
    }

    fn flush(&mut self) -> bool {
        let mut outgoing = self.outgoing.lock().unwrap();
        if outgoing.ends.is_empty() {
            std::mem::swap(&mut *outgoing, &mut self.staged);
        }
        !self.staged.ends.is_empty()
    }
}

fn stack(plug: Plug, listeners: Vec<SocketAddr>, handoff: &Arc<FlowHandoff>, number: usize) -> Stack<Plug> {
    let (tcp, batch) =
        (EndpointSettings { listeners, ..Default::default() }, attachment::XdpOptions::default().batch);
    Stack::new(vec![plug], StackSettings { tcp, batch, ..Default::default() }, handoff.clone(), number)
        .unwrap()
}

/// The far end of one worker's cable.
struct Host {
    stack: Stack<Plug>,
    /// The session on each stream.
    sessions: Vec<usize>,
}

struct Workers {
    workers: Vec<Worker<MemoryLog>>,
    hosts: Vec<Host>,
    peers: Peers,
    signals: Vec<Signal>,
    now: Time,
}

impl Rig for Workers {
    fn new(workload: Workload) -> (Workers, Arc<Topology>) {
        let config = workload.config();
        let (switch, wakers) = (config.listeners[0].address, workload.wakers());
        let (topology, stored, logs) = workload.open(&config, &wakers);
        let handoff = FlowHandoff::new(&wakers, |_| None).unwrap();
        let channels = Arc::new(WorkerChannels::new(wakers, Waker::new().unwrap()));
        let next_hop = |key: FlowKey| Some(EthernetHeader::new([4; 6], [2; 6], &[], key.peer().ip()));
        let pair = |(id, log): (WorkerId, _)| {
            let (near, far) = cable();
            let io =
                IoDriver::new(vec![Box::new(stack(near, vec![switch], &handoff, id.index()))], vec![None]);
            let worker =
                Worker::new(id, Engine::new(id, topology.clone(), &stored, 0), log, io, channels.clone());
            let mut stack =
                stack(far, vec![], &FlowHandoff::new(&[Waker::new().unwrap()], next_hop).unwrap(), 0);
            let sessions = workload.sessions_of(id);
            sessions
                .iter()
                .for_each(|_| _ = stack.dial(Some([192, 0, 2, 16 + id.0].into()), switch).unwrap());
            (worker, Host { stack, sessions })
        };
        let (workers, hosts) = (0..).map(WorkerId).zip(logs).map(pair).unzip();
        let mut rig =
            Workers { workers, hosts, peers: Peers::new(workload), signals: Vec::new(), now: Time(0) };
        // A thread finds the hosts' next hops, so connecting takes real time.
        let turn = |rig: &mut Workers| {
            std::thread::sleep(Duration::from_millis(1));
            rig.workers_turn();
        };
        rig.until(turn, |rig| rig.peers.are_open());
        (rig, topology)
    }

    fn peers(&mut self) -> &mut Peers {
        &mut self.peers
    }

    fn engines(&mut self) -> impl Iterator<Item = &mut Engine> {
        self.workers.iter_mut().map(|worker| &mut worker.engine)
    }

    fn peers_turn(&mut self) {
        for Host { stack, sessions } in &mut self.hosts {
            stack.poll(self.now, &mut self.signals);
            for signal in self.signals.drain(..) {
                if let Signal::Readable(stream) = signal {
                    let mut receive = |bytes: &[u8]| self.peers.receive(sessions[stream.0], bytes);
                    while matches!(stack.read(stream, &mut receive), ReadStatus::More) {}
                }
            }
        }
        self.peers.send();
        for Host { stack, sessions } in &mut self.hosts {
            for (stream, &session) in (0..).map(StreamId).zip(&*sessions) {
                let unsent = self.peers.unsent(session);
                if !unsent.is_empty() {
                    unsent.drain(..stack.write(stream, unsent).unwrap());
                }
            }
            stack.flush();
        }
    }

    fn workers_turn(&mut self) {
        self.now.0 += 100_000;
        for worker in &mut self.workers {
            worker.step(|_| true, self.now, Timestamp(self.now.0 / 1000));
        }
    }
}

fn main() -> anyhow::Result<()> {
    measure::main::<Workers>()
}
