//! A tenure: the time for which this node leads, holds the lease, and has one set of engines at work.
//!
//! Engines never outlive their tenure. Each starts from the ledger, as after a crash, so the send horizon decides
//! what is marked after a failover as it does after a restart.

use std::collections::{BTreeSet, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::BytesMut;
use matip_common::limits::CARRIER_LOSS;
use matip_common::mailbox::Waker;
use matip_journal::log_channel::{LogChannel, LogRequest};
use matip_record::log::RecordBatch;
use openraft::impls::ProgressResponder;
use openraft::{Instant, ServerState};
use tracing::{info, warn};

use super::async_waker::AsyncWaker;
use super::node::{Duty, Node};
use super::types::{Metrics, NodeId, Records};

/// How often the lease is looked at.
pub const TICK: Duration = Duration::from_millis(20);
/// One entry is written while the one before waits for its majority. More would only make them smaller.
const ENTRIES_IN_FLIGHT: usize = 2;
/// An entry takes no further batch once it is this long.
const ENTRY_BYTES: usize = 1 << 20;

pub struct Tenure {
    pub term: u64,
    /// Closed when the tenure is over.
    pub hatch: Arc<LogChannel>,
    /// Whether the workers are to finish what is in flight, and end it.
    pub resigning: AtomicBool,
}

/// The term, if this node leads and a majority has said so within the lease. A founder that is still alone is no
/// majority of anything.
fn lease(metrics: &Metrics, length: Duration) -> Option<u64> {
    let fresh = metrics.last_quorum_acked.is_some_and(|acked| acked.into_inner().elapsed() < length);
    let formed =
        metrics.membership_config.membership().get_joint_config().iter().all(|voters| voters.len() > 1);
    (metrics.state == ServerState::Leader && fresh && formed).then_some(metrics.current_term)
}

impl Node {
    pub(super) fn lease(&self) -> Option<u64> {
        self.with_metrics(|metrics| lease(metrics, self.cx.settings.lease))
    }

    /// Serves whenever this node may.
    pub(super) async fn lead(self: Arc<Self>) -> Result<()> {
        let alarm = AsyncWaker::new(Waker::new()?)?;
        loop {
            tokio::time::sleep(TICK).await;
            let Some(term) = self.lease().filter(|_| !self.is_stepping_aside()) else { continue };
            let hatch = LogChannel::new(alarm.bell().clone(), &self.workers, false);
            let tenure = Arc::new(Tenure { term, hatch, resigning: false.into() });
            let cause = tokio::select! {
                biased;
                cause = self.watch_lease(&tenure) => cause,
                Err(error) = self.serve(&tenure, &alarm) => Some(error),
            };
            tenure.hatch.close();
            self.bell.wake();
            match cause {
                Some(cause) => warn!(term, "no longer serving: {cause:#}"),
                None => info!(term, "no longer serving"),
            }
        }
    }

    /// Returns why the tenure has to end, or `None` if it was ended on purpose.
    async fn watch_lease(&self, tenure: &Tenure) -> Option<anyhow::Error> {
        while !tenure.hatch.is_closed() {
            if self.lease() != Some(tenure.term) {
                return Some(anyhow!("a majority has not confirmed this node as leader within the lease"));
            }
            if self.is_stepping_aside() && self.disk_is_stuck() {
                return Some(anyhow!("what is in flight cannot be written"));
            }
            if self.is_stepping_aside() && self.health.impairment(CARRIER_LOSS).is_cut_off {
                return Some(anyhow!("what is in flight cannot reach the partners"));
            }
            tenure.hatch.set_room(self.majority_has_room());
            if self.is_stepping_aside() && !tenure.resigning.swap(true, Relaxed) {
                self.bell.wake();
            }
            tokio::time::sleep(TICK).await;
        }
        None
    }

    /// A node whose disk is full takes no new message, and keeps its last room for the records that let it drain.
    fn majority_has_room(&self) -> bool {
        let membership = self.with_metrics(|metrics| metrics.membership_config.clone());
        let heard = self.cx.heard();
        let is_full = |id: &NodeId| heard.room.get(id) == Some(&false);
        let is_gone = |id: &NodeId| {
            let name = membership.membership().get_node(id).map(|member| &member.name);
            name.and_then(|name| heard.introductions.get(name)).is_some_and(Result::is_err)
        };
        let enough = |voters: &BTreeSet<NodeId>| {
            let with_room = voters.iter().filter(|id| !is_full(id) && !is_gone(id)).count();
            !voters.iter().any(is_full) || 2 * with_room > voters.len()
        };
        let majority = membership.membership().get_joint_config().iter().all(enough);
        drop(heard);
        majority && self.cx.store.has_room()
    }

    async fn serve(&self, tenure: &Arc<Tenure>, alarm: &AsyncWaker) -> Result<Infallible> {
        // Once this has committed, so has all that the ledger has folded.
        self.raft.write_blank().await?;
        let workers = self.workers.len();
        let stored = self.cx.store.ask(move |journal| journal.stored(workers)).await?;
        let entry_bytes = ENTRY_BYTES.min(stored.credit_bytes);
        self.assign(Duty::Serve(tenure.clone(), stored));
        self.propose(tenure.term, &tenure.hatch, alarm, entry_bytes).await
    }

    /// Makes entries of the workers' batches, and tells the workers of each that commits.
    async fn propose(
        &self,
        term: u64,
        hatch: &Arc<LogChannel>,
        alarm: &AsyncWaker,
        entry_bytes: usize,
    ) -> Result<Infallible> {
        let (mut waiting, mut in_flight) = (VecDeque::new(), VecDeque::new());
        loop {
            self.take_requests(hatch, &mut waiting);
            while in_flight.len() < ENTRIES_IN_FLIGHT && !waiting.is_empty() {
                let (batches, records) = gather(&mut waiting, entry_bytes);
                let (responder, outcome) = ProgressResponder::complete_only();
                self.raft.write(records).with_leader(term).responder(responder).await?;
                in_flight.push_back((batches, outcome));
            }
            let has_place = in_flight.len() < ENTRIES_IN_FLIGHT;
            let outcome = tokio::select! {
                Some(outcome) = async { Some((&mut in_flight.front_mut()?.1).await) } => outcome,
                () = alarm.wait(|| !hatch.requests.is_empty()), if has_place => continue,
            };
            outcome??;
            let (batches, _) = in_flight.pop_front().expect("its outcome has just come");
            // The batch that numbers new links has no reader.
            for batch in batches.into_iter().filter(|batch: &RecordBatch| batch.readers != 0) {
                batch.commit(|reader, answer| hatch.answer(reader, answer));
            }
        }
    }

    fn take_requests(&self, hatch: &Arc<LogChannel>, waiting: &mut VecDeque<RecordBatch>) {
        while let Some(request) = hatch.requests.receive() {
            match request {
                LogRequest::Append(batch) => waiting.push_back(batch),
                LogRequest::Fetch(fetch) => {
                    let hatch = hatch.clone();
                    self.cx.store.fetch(fetch, move |answer| hatch.answer(fetch.reader, answer));
                }
            }
        }
    }
}

/// The first batches that wait, and their records as one entry.
fn gather(waiting: &mut VecDeque<RecordBatch>, most_bytes: usize) -> (Vec<RecordBatch>, Records) {
    let (mut batches, mut bytes) = (Vec::new(), 0);
    while let Some(batch) =
        waiting.pop_front_if(|batch| bytes == 0 || bytes + batch.records.len() <= most_bytes)
    {
        bytes += batch.records.len();
        batches.push(batch);
    }
    let mut records = BytesMut::with_capacity(bytes);
    batches.iter().for_each(|batch| records.extend_from_slice(&batch.records));
    (batches, Records(records.freeze()))
}
