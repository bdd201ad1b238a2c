//! The journal's threads. One commits, one reads backlogs back, and one does the chores, so that neither a
//! worker nor a commit ever waits for anything slow.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Context;
use matip_common::limits;
use matip_common::mailbox::{Mailbox, Waker};
use matip_common::time::Timestamp;

use super::archive::{Archive, ArchiveView, Coverage};
use super::disk::Disk;
use super::error::{Error, Result};
use super::identity;
use super::log_channel::{DiskLog, LogChannel, LogRequest};
use super::store::{Journal, PlannedFetch};
use super::task::{BackgroundTask, TaskResult};

/// What comes from other threads than the workers'.
enum Errand {
    Ask(Box<dyn FnOnce(&mut Journal) + Send>),
    Done(TaskResult),
    Fail(Error),
}

struct Shared {
    disk: Arc<dyn Disk>,
    archive: Arc<Archive>,
    hatch: Arc<LogChannel>,
    errands: Mailbox<Errand>,
    bell: Arc<Waker>,
}

impl Shared {
    fn send(&self, errand: Errand) {
        self.hatch.send_blocking(&self.errands, errand);
    }
}

/// The journal, for a thread that may wait.
#[derive(Clone)]
pub struct JournalHandle(Arc<Shared>);

impl JournalHandle {
    pub fn disk(&self) -> &Arc<dyn Disk> {
        &self.0.disk
    }

    /// All that is committed by now.
    pub fn archive(&self) -> anyhow::Result<ArchiveView> {
        Ok(self.0.archive.clone().view(self.ask(|journal| journal.extent())?))
    }

    /// Retention goes on while the archive is read, so this is best asked afterwards.
    pub fn coverage(&self) -> anyhow::Result<Coverage> {
        self.ask(|journal| journal.coverage())
    }

    /// Runs `question` between two commits. The next one waits meanwhile, so it has to be short.
    pub fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Journal) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        self.ask_within(Duration::from_secs(30), question)
    }

    pub fn ask_within<T: Send + 'static>(
        &self,
        patience: Duration,
        question: impl FnOnce(&mut Journal) -> T + Send + 'static,
    ) -> anyhow::Result<T> {
        let (reply, answer) = sync_channel(1);
        self.0.send(Errand::Ask(Box::new(move |journal| drop(reply.send(question(journal))))));
        answer.recv_timeout(patience).context("the journal does not answer")
    }
}

pub struct JournalService {
    shared: Arc<Shared>,
    committer: JoinHandle<Result<()>>,
}

impl JournalService {
    /// Also returns an end for each worker's bell. `prepare` runs first on the committing thread.
    pub fn start(
        journal: Journal,
        disk: Arc<dyn Disk>,
        bells: &[Arc<Waker>],
        prepare: impl FnOnce() + Send + 'static,
    ) -> anyhow::Result<(JournalService, Vec<DiskLog>)> {
        let bell = Waker::new()?;
        let shared = Arc::new(Shared {
            archive: Archive::new(&disk.path("")),
            disk,
            hatch: LogChannel::new(bell.clone(), bells, journal.has_room()),
            errands: Mailbox::new(limits::MAILBOX_BATCHES, bell.clone()),
            bell,
        });
        // Neither channel can grow far: a queue has one fetch out at a time, and the journal one chore.
        let ((fetchings, to_read), (chores, to_do)) = (channel(), channel());
        spawn("journal-read", &shared, move |shared| read(shared, &to_read))?;
        spawn("journal-chores", &shared, move |shared| do_chores(shared, &to_do))?;
        let handle = JournalHandle(shared.clone());
        let extent = move || handle.ask(|journal| journal.extent()).ok();
        spawn("journal-index", &shared, move |shared| shared.archive.keep_indexed(extent))?;
        let committer = spawn("journal", &shared, move |shared| {
            prepare();
            commit(shared, journal, &fetchings, &chores)
        })?;
        let ends = shared.hatch.worker_logs();
        Ok((JournalService { shared, committer }, ends))
    }

    pub fn handle(&self) -> JournalHandle {
        JournalHandle(self.shared.clone())
    }

    /// If so, nothing commits any more, and [`Service::close`] says why.
    pub fn has_failed(&self) -> bool {
        self.committer.is_finished()
    }

    pub fn close(self) -> anyhow::Result<()> {
        self.shared.hatch.close();
        self.shared.bell.wake();
        let result =
            self.committer.join().map_err(|_| anyhow::anyhow!("the journal's thread has panicked"))?;
        result.context("the journal has failed, and nothing more is acknowledged")
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    shared: &Arc<Shared>,
    work: impl FnOnce(&Shared) -> T + Send + 'static,
) -> anyhow::Result<JoinHandle<T>> {
    let shared = shared.clone();
    std::thread::Builder::new()
        .name(name.to_owned())
        .spawn(move || work(&shared))
        .context("cannot start a thread")
}

fn commit(
    shared: &Shared,
    mut journal: Journal,
    fetchings: &Sender<PlannedFetch>,
    chores: &Sender<BackgroundTask>,
) -> Result<()> {
    let mut fetches = Vec::new();
    let hatch = &shared.hatch;
    while !hatch.is_closed() {
        let now = Timestamp::now();
        while let Some(request) = hatch.requests.receive() {
            match request {
                LogRequest::Append(batch) => journal.append(batch),
                LogRequest::Fetch(fetch) => fetches.push(fetch),
            }
        }
        while let Some(errand) = shared.errands.receive() {
            match errand {
                Errand::Ask(question) => question(&mut journal),
                Errand::Done(done) => journal.finish_task(done, now),
                Errand::Fail(error) => return Err(error),
            }
        }
        // The threads at the other end of these channels live for as long as this one.
        fetches.retain(|&fetch| {
            journal.plan_fetch(fetch).map(|fetching| drop(fetchings.send(fetching))).is_err()
        });
        let wrote = journal.commit(now, |reader, answer| shared.hatch.answer(reader, answer))?;
        if let Some(chore) = journal.next_task(now)? {
            let _ = chores.send(chore);
        }
        hatch.set_room(journal.has_room());
        if !wrote {
            shared.bell.sleep([], journal.idle_timeout(), || {
                !hatch.requests.is_empty() || !shared.errands.is_empty() || hatch.is_closed()
            });
        }
    }
    journal.close(Timestamp::now())?;
    // A backup from this run is then known for one, even if it is written over these very files.
    if identity::is_copy(&*shared.disk)? { Ok(()) } else { identity::renew_unless_full(&*shared.disk) }
}

fn read(shared: &Shared, fetchings: &Receiver<PlannedFetch>) {
    for fetching in fetchings {
        match fetching.run(&*shared.disk) {
            Ok((reader, answer)) => shared.hatch.answer(reader, answer),
            Err(error) => shared.send(Errand::Fail(error)),
        }
    }
}

fn do_chores(shared: &Shared, chores: &Receiver<BackgroundTask>) {
    for chore in chores {
        shared.send(chore.run(&*shared.disk).map_or_else(Errand::Fail, Errand::Done));
    }
}
