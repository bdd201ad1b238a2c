//! The cores, memory, network and disk that the switch's host needs.

use matip_config::defaults;
use matip_journal::sizes::{
    BATCH_HEADER_BYTES, BLOCK_BYTES, CHECKPOINT_BYTES_PER_DELIVERY, INDEX_BYTES_PER_DELIVERY, SPARE_ONE_IN,
    SPARE_SEGMENTS,
};
use matip_net::xdp::attachment;
use matip_record as record;
use matip_wire::{batap, matip};

use super::costs::{record_bytes, work};
use super::link::LinkDemand;
use super::result::{HostSizing, LinkSizing};
use super::traffic::PlannedTraffic;
use super::{PlanRequest, round_up};

/// One core for the journal's commits, and one for the other threads, the API and the system.
pub const OTHER_CORES: u64 = 2;
/// The overhead of a frame: preamble, Ethernet header, checksum and gap, IPv4, and TCP with timestamps.
pub const FRAME_BYTES: usize = 8 + 14 + 4 + 12 + 20 + 32;
/// The most TCP payload that an Ethernet frame holds.
const SEGMENT_BYTES: usize = 1448;
/// The most that a session takes while it is idle.
const IDLE_SESSION_BYTES: f64 = 12_000.0;
pub const FRAMING_BYTES: usize = matip::HEADER_LEN + batap::TRAILER_LEN;
pub const ACKNOWLEDGEMENT_BYTES: usize = matip::HEADER_LEN + b"IMA001".len();

/// The bytes on the wire of a message that shares its frames with no other.
pub fn wire_bytes(message_bytes: f64) -> f64 {
    let packet = message_bytes + FRAMING_BYTES as f64;
    packet + (packet / SEGMENT_BYTES as f64).ceil() * FRAME_BYTES as f64
}

/// The bits a second in one direction: its messages, and the acknowledgements of the opposite direction's.
pub fn wire_bits(messages: f64, message_bytes: f64, acknowledgements: f64) -> f64 {
    8.0 * (messages * wire_bytes(message_bytes)
        + acknowledgements * (ACKNOWLEDGEMENT_BYTES + FRAME_BYTES) as f64)
}

/// The bytes that a commit adds to its records.
pub fn commit_bytes() -> usize {
    BATCH_HEADER_BYTES + record::outcomes_length(0)
}

/// The most that a connection's receive window grows to on the xdp backend, by default.
pub fn tcp_window_bytes() -> f64 {
    attachment::XdpOptions::default().window_bytes as f64
}

/// A model of the host under the whole traffic.
pub struct HostModel<'a> {
    pub request: &'a PlanRequest,
    pub traffic: &'a PlannedTraffic,
}

impl HostModel<'_> {
    pub fn work(&self, batch: f64) -> [f64; 4] {
        work(self.traffic.mean_bytes, self.traffic.copy_bytes, self.traffic.fan_out, batch)
    }

    /// A worker's time for a message and its copies, if each travels alone.
    pub fn message_seconds(&self) -> f64 {
        self.request.costs.worker_seconds(self.work(1.0))
    }

    /// The part of [`Self::message_seconds`] that one copy takes.
    pub fn copy_seconds(&self) -> f64 {
        self.message_seconds() / (1.0 + self.traffic.fan_out)
    }

    pub fn record_bytes(&self) -> f64 {
        record_bytes(self.traffic.mean_bytes, self.traffic.fan_out)
    }

    pub fn journal_per_second(&self) -> f64 {
        1.0 / self.request.costs.journal_seconds(self.record_bytes())
    }

    /// The bits that one incoming message causes: received, and sent.
    pub fn bits(&self) -> [f64; 2] {
        let PlannedTraffic { mean_bytes, copy_bytes, fan_out, .. } = *self.traffic;
        [wire_bits(1.0, mean_bytes, fan_out), wire_bits(fan_out, copy_bytes, 1.0)]
    }

    /// The copies a second that the heaviest drain adds to the peak.
    pub fn drain_surplus(&self, demands: &[LinkDemand<'_>]) -> f64 {
        let surplus = |demand: &LinkDemand<'_>| {
            f64::from(demand.link.count) * (demand.drain_rates()[0] - demand.peaks()[0])
        };
        demands.iter().map(surplus).fold(0.0, f64::max)
    }

    fn busy_workers(&self, demands: &[LinkDemand<'_>]) -> f64 {
        self.traffic.incoming.peak() * self.message_seconds()
            + self.drain_surplus(demands) * self.copy_seconds()
    }

    pub fn workers(&self, demands: &[LinkDemand<'_>]) -> u64 {
        round_up(self.busy_workers(demands) / (1.0 - self.request.headroom)).max(1)
    }

    /// The most copies a second that the host can send to one link. The link's queue is on one worker, and its backlog
    /// is assumed to be read as fast as it was written. It gets its usual rate plus the spare capacity.
    pub fn most_for(&self, demand: &LinkDemand<'_>, workers: u64) -> f64 {
        let (link, mean) = (demand.link, self.traffic.incoming.mean());
        let spare = |capacity: f64, message: f64, copy: f64| match mean * message {
            used if used > capacity => link.receive_share * capacity / message,
            used => link.receive_share * mean + (capacity - used) / copy / f64::from(link.count),
        };
        let by_workers = spare(workers as f64, self.message_seconds(), self.copy_seconds());
        let by_port =
            spare(self.request.port_bits_per_second, self.bits()[1], wire_bits(1.0, link.mean_bytes, 0.0));
        let by_journal = 1.0 / self.request.costs.journal_seconds(record_bytes(link.mean_bytes, 1.0));
        [1.0 / self.copy_seconds(), by_workers, by_port, by_journal].into_iter().fold(f64::INFINITY, f64::min)
    }

    /// At low rates a message and its outcome each get their own commit. At high rates commits run back to back.
    pub fn commits_at(&self, rate: f64) -> f64 {
        (2.0 * rate).min(1.0 / self.request.costs.commit_seconds.value)
    }

    fn journal_bytes_at(&self, rate: f64) -> f64 {
        rate * self.record_bytes() + self.commits_at(rate) * commit_bytes() as f64
    }

    /// The journal's reserve, plus the oldest segment, which is partly past the retention.
    pub fn spare_bytes(&self, backlog: f64) -> f64 {
        ((SPARE_SEGMENTS + 1) * defaults::SEGMENT_SIZE) as f64
            + backlog * self.record_bytes() / SPARE_ONE_IN as f64
    }

    /// How long the journal holds a message. An undelivered message stays even beyond the retention.
    pub fn kept_seconds(&self, links: &[LinkSizing]) -> f64 {
        let undelivered = |link: &LinkSizing| Some(link.outage?.seconds + link.outage?.drain_within_seconds);
        links.iter().filter_map(undelivered).fold(self.request.retain_seconds, f64::max)
    }

    pub fn sizing(&self, demands: &[LinkDemand<'_>], links: &[LinkSizing]) -> HostSizing {
        let (costs, incoming) = (&self.request.costs, &self.traffic.incoming);
        let (peak, mean, workers) = (incoming.peak(), incoming.mean(), self.workers(demands));
        let (backlog, sessions) = (most_queued(links), all_sessions(links));
        let journal_bytes = self.journal_bytes_at(mean) * self.kept_seconds(links);
        HostSizing {
            peak_per_second: peak,
            mean_per_second: mean,
            worker_per_second: 1.0 / self.message_seconds(),
            worker_saturated_per_second: 1.0 / costs.worker_seconds(self.work(self.mean_window())),
            journal_per_second: self.journal_per_second(),
            busy_workers: self.busy_workers(demands),
            workers,
            cores: workers.saturating_add(OTHER_CORES),
            memory_bytes: workers as f64 * costs.process_bytes.value
                + sessions * self.session_bytes()
                + defaults::MEMORY_LIMIT as f64
                + backlog * INDEX_BYTES_PER_DELIVERY as f64,
            received_bits_per_second: peak * self.bits()[0],
            sent_bits_per_second: peak * self.bits()[1],
            // A segment may be filled with zeros first, and each commit writes the last partial block again.
            disk_bytes_per_second: 2.0 * self.journal_bytes_at(peak)
                + self.commits_at(peak) * BLOCK_BYTES as f64,
            commits_per_second: self.commits_at(peak),
            journal_bytes,
            disk_bytes: (journal_bytes + self.spare_bytes(backlog) + checkpoint_bytes(backlog))
                / (1.0 - self.request.headroom),
        }
    }

    /// An idle session's state, and a send buffer for a window of messages. Buffers come in powers of two.
    pub fn session_bytes(&self) -> f64 {
        let window = self.traffic.links.iter().map(|link| f64::from(link.window)).fold(0.0, f64::max);
        IDLE_SESSION_BYTES + 2.0 * window * (self.traffic.copy_bytes + FRAMING_BYTES as f64)
    }

    /// The single window size that would give the same number of session turns as the links' actual windows.
    fn mean_window(&self) -> f64 {
        let links = self.traffic.links.iter();
        let links = links.map(|link| (f64::from(link.count) * link.receive_share, f64::from(link.window)));
        let (copies, turns) =
            links.fold((0.0, 0.0), |sums, (copies, window)| (sums.0 + copies, sums.1 + copies / window));
        copies / turns
    }
}

/// The largest backlog, assuming that only one link, or one group of identical links, is down at a time.
pub fn most_queued(links: &[LinkSizing]) -> f64 {
    let queued = |link: &LinkSizing| {
        f64::from(link.count)
            * link.with_recommended.peak_backlog_messages.unwrap_or(link.backlog_messages) as f64
    };
    links.iter().map(queued).fold(0.0, f64::max)
}

pub fn all_sessions(links: &[LinkSizing]) -> f64 {
    links.iter().map(|link| f64::from(link.count) * link.sessions.max(link.sessions_recommended) as f64).sum()
}

/// There are two checkpoints at times, since the last one stays until the next is complete.
pub fn checkpoint_bytes(backlog: f64) -> f64 {
    2.0 * backlog * CHECKPOINT_BYTES_PER_DELIVERY as f64
}
