//! What a message costs a worker from frame in to frame out, TCP included, on a device in memory. This is the
//! part of the cost that stays on a zero-copy NIC.
//!
//! Each thread runs one worker and that worker's peers in turn, and only the worker's turns are timed. With two
//! workers every message crosses from one to the other. `--json` prints the rows as JSON.

#[path = "rig/traffic.rs"]
mod traffic;

use std::iter::StepBy;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use matip_common::mailbox::Waker;
use matip_common::time::{Clock, Time};
use matip_engine::{Engine, Topology};
use matip_journal::MemoryLog;
use matip_net::xdp::attachment;
use matip_net::xdp::frame::{EthernetHeader, FlowKey};
use matip_net::xdp::frame_queue::{FrameQueue, Transmit};
use matip_net::xdp::handoff::FlowHandoff;
use matip_net::xdp::stack::{EndpointSettings, Stack, StackSettings};
use matip_net::{Backend, Signal};
use matip_record::WorkerId;
use matip_server::runtime::cores;
use matip_server::runtime::io_driver::IoDriver;
use matip_server::runtime::worker::{Worker, WorkerChannels};
use serde_json::json;

use self::traffic::{WORKLOADS, Workload};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const WARM_UP: Duration = Duration::from_millis(300);
const MEASURED: Duration = Duration::from_secs(1);
const CONFIRM: &[u8] = b"\x01\xFD\x00\x05\x00";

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

/// One worker's peers. Each sends a message for each one that it receives, and checks every byte.
struct Peers {
    stack: Stack<Plug>,
    sessions: Vec<Peer>,
    signals: Vec<Signal>,
    window: usize,
    messages: u64,
}

struct Peer {
    sends: Vec<u8>,
    expects: Vec<u8>,
    unsent: Vec<u8>,
    unchecked: Vec<u8>,
    confirmed: bool,
}

impl Peers {
    fn new(plug: Plug, numbers: StepBy<Range<usize>>, window: usize, own: u8, switch: SocketAddr) -> Peers {
        let next_hop = |key: FlowKey| Some(EthernetHeader::new([4; 6], [2; 6], &[], key.peer().ip()));
        let mut stack =
            stack(plug, vec![], &FlowHandoff::new(&[Waker::new().unwrap()], next_hop).unwrap(), 0);
        let session = |number| {
            stack.dial(Some([192, 0, 2, own].into()), switch).unwrap();
            let (sends, expects) = (traffic::data(number, &[]), traffic::data(number ^ 1, &[]));
            let unsent = traffic::open(number, false);
            Peer { sends, expects, unsent, unchecked: Vec::new(), confirmed: false }
        };
        Peers { sessions: numbers.map(session).collect(), stack, signals: Vec::new(), window, messages: 0 }
    }

    fn turn(&mut self, now: Time) {
        self.stack.poll(now, &mut self.signals);
        for signal in self.signals.drain(..) {
            let (Signal::Connected { stream, .. } | Signal::Readable(stream) | Signal::Progress(stream)) =
                signal
            else {
                unreachable!("the peers do not listen")
            };
            let peer = &mut self.sessions[stream.0];
            self.stack.read(stream, &mut |bytes| peer.unchecked.extend_from_slice(bytes));
            if !peer.confirmed && peer.unchecked.starts_with(CONFIRM) {
                peer.confirmed = true;
                peer.unchecked.drain(..CONFIRM.len());
                peer.unsent.extend(peer.sends.repeat(self.window));
            }
            let count = peer.unchecked.len() / peer.expects.len();
            for message in peer.unchecked.chunks_exact(peer.expects.len()) {
                assert_eq!(message, peer.expects);
                peer.unsent.extend_from_slice(&peer.sends);
            }
            peer.unchecked.drain(..count * peer.expects.len());
            self.messages += count as u64;
            let written = self.stack.write(stream, &peer.unsent).unwrap();
            peer.unsent.drain(..written);
        }
        self.stack.flush();
    }
}

/// The nanoseconds that the workers, taken together, spend on a message.
fn measure(workload: Workload, cores: &[usize]) -> f64 {
    let (config, workers) = (workload.config(false), cores.len());
    let switch = config.listeners[0].address;
    let wakers: Vec<_> = cores.iter().map(|_| Waker::new().unwrap()).collect();
    let (stored, logs) = MemoryLog::open(&config, &wakers);
    let topology = Arc::new(Topology::new(&config, &stored, workers, |_, _| true));
    let handoff = FlowHandoff::new(&wakers, |_| None).unwrap();
    let channels = Arc::new(WorkerChannels::new(wakers, Waker::new().unwrap()));
    let (messages, nanoseconds, start) = (AtomicU64::new(0), AtomicU64::new(0), Instant::now());
    let work = |index: usize, log| {
        cores::pin(cores[index]);
        let (id, (near, far), clock) = (WorkerId(index as u8), cable(), Clock::default());
        let io_driver = IoDriver::new(vec![Box::new(stack(near, vec![switch], &handoff, index))], vec![None]);
        let mut worker =
            Worker::new(id, Engine::new(id, topology.clone(), &stored, 0), log, io_driver, channels.clone());
        let mut peers =
            Peers::new(far, (index..workload.sessions).step_by(workers), workload.window, 16 + id.0, switch);
        let mut spent = Duration::ZERO;
        while start.elapsed() < WARM_UP + MEASURED {
            if start.elapsed() < WARM_UP {
                (spent, peers.messages) = (Duration::ZERO, 0);
            }
            peers.turn(clock.now());
            let now = clock.now();
            if worker.turn(now) {
                spent += clock.now() - now;
            }
        }
        assert!(peers.sessions.iter().all(|peer| peer.confirmed) && peers.messages > 0);
        messages.fetch_add(peers.messages, Relaxed);
        nanoseconds.fetch_add(spent.as_nanos() as u64, Relaxed);
    };
    std::thread::scope(|scope| {
        for (index, log) in logs.into_iter().enumerate() {
            scope.spawn(move || work(index, log));
        }
    });
    nanoseconds.into_inner() as f64 / messages.into_inner() as f64
}

fn main() {
    let cores = matip_lab::bench::allowed_cores().unwrap();
    assert!(cores.len() >= 2, "this needs two CPUs");
    let mut rows = Vec::new();
    for workers in [1, 2] {
        for workload in WORKLOADS {
            let mut runs = [(); 3].map(|()| measure(workload, &cores[..workers]));
            runs.sort_by(f64::total_cmp);
            let (nanoseconds, rate) = (runs[1], workers as f64 * 1e9 / runs[1]);
            let name = workload.name;
            eprintln!("{name:9} {workers} workers {nanoseconds:5.0} ns a message, {rate:9.0} a second");
            rows.push(json!({ "workload": workload.name, "workers": workers, "nanoseconds": nanoseconds, "messages_per_second": rate }));
        }
    }
    if std::env::args().any(|argument| argument == "--json") {
        println!("{}", json!(rows));
    }
}
