//! What the connections and links of one worker have in common.

use std::collections::VecDeque;
use std::sync::Arc;

use matip_common::time::{Time, Timers, Timestamp};
use matip_record::log::FetchRequest;
use matip_record::{LinkId, WorkerId};

use super::batcher::Batcher;
use super::intake::Intake;
use super::translation::Translator;
use super::{ConnectionId, Counters, Event, Reconfiguration, SessionId, Topology, WorkerMessage};

pub struct Context {
    pub worker: WorkerId,
    pub topology: Arc<Topology>,
    /// Whether the log outlives the process, and so needs outcomes and horizons and can hold a backlog.
    pub durable: bool,
    /// This worker's part of `memory_limit`.
    pub memory_budget: usize,
    /// What the heads of its queues take of that.
    pub queued_bytes: usize,
    pub stopping: bool,
    pub changeover: Option<Arc<Reconfiguration>>,
    /// The sessions without BATAP that the switch ends as planned. What they leave unread would be lost.
    pub leaving: Vec<(SessionId, LinkId)>,
    pub sessions_begun: u32,
    pub now: Time,
    pub wall: Timestamp,
    pub ages: super::age::Ages,
    pub gate: super::gate::Gate,
    /// For each link, how far its opens over UDP have used up their pace.
    pub udp_opens: foldhash::HashMap<LinkId, Time>,
    pub intake: Intake,
    pub batcher: Batcher,
    pub laps: super::laps::Laps,
    pub translator: Translator,
    /// Those that have yet to be given to the log.
    pub fetches: VecDeque<FetchRequest>,
    /// The notes for each worker, this one included.
    pub bags: Vec<Vec<WorkerMessage>>,
    /// The connections that the backend should attend to.
    pub ready: Vec<ConnectionId>,
    /// Empty output buffers.
    pub spare_buffers: Vec<Vec<u8>>,
    pub connection_timers: Timers,
    pub link_timers: Timers,
    pub counters: Counters,
    pub gauges: super::gauges::Gauges,
    pub events: Vec<Event>,
}

impl Context {
    #[inline]
    pub fn post(&mut self, to: WorkerId, note: WorkerMessage) {
        self.bags[to.index()].push(note);
    }

    pub fn post_home(&mut self, link: LinkId, note: WorkerMessage) {
        self.post(self.topology.link(link).owner, note);
    }
}
