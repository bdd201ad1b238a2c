//! Opens the journal for a switch, and tells the operator what it holds.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use matip_common::mailbox::Waker;
use matip_common::time::Timestamp;
use matip_config::Config;
use matip_journal::DiskLog;
use matip_journal::disk::Directory;
use matip_journal::format::Salt;
use matip_journal::service::JournalService;
use matip_record::log::StoredState;
use tracing::{info, warn};

use super::cores;

/// Starts the journal, and returns it with the stored state and a log for each worker.
pub fn open(config: &Config, wakers: &[Arc<Waker>]) -> Result<(JournalService, StoredState, Vec<DiskLog>)> {
    let (core, start) = (config.journal.core, Instant::now());
    let disk = Arc::new(Directory::create(&config.data_dir)?);
    let salt = Salt::random()?;
    let (journal, stored) = matip_journal::open(disk.clone(), config, wakers.len(), salt, Timestamp::now())?;

    let queued: u64 = stored.queues.iter().map(|queue| queue.depth).sum();
    let intercepted = journal.queue_index().intercepted;
    let (directory, milliseconds) = (config.data_dir.display(), start.elapsed().as_millis());
    info!(%directory, queued, intercepted, milliseconds, core, "journal recovered");
    warn_of_parked(config, &stored);

    let pin = move || core.into_iter().for_each(cores::pin);
    let (service, logs) = JournalService::start(journal, disk, wakers, pin)?;
    Ok((service, stored, logs))
}

fn warn_of_parked(config: &Config, stored: &StoredState) {
    let configured: HashSet<&str> = config.link_names().collect();
    let mut parked = BTreeMap::<&str, u64>::new();
    for queue in stored.queues.iter().filter(|queue| queue.depth > 0) {
        *parked.entry(&stored.links[queue.queue.link.index()]).or_default() += queue.depth;
    }
    for (link, messages) in parked.into_iter().filter(|(link, _)| !configured.contains(link)) {
        let problem = "a link that is no longer configured has a backlog";
        warn!(link, messages, "{problem}; it is kept until the link is back");
    }
}
