//! The journal's threads. One commits, one reads backlogs back, and one does the chores, so that neither a
//! worker nor a commit ever waits for anything slow.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Context;

use super::archive::{Archive, View};
use super::chore::{Chore, Done};
use super::disk::Disk;
use super::error::{Error, Result};
use super::store::{Fetching, Journal};
use crate::engine::WorkerId;
use crate::engine::log::{Answer, Batch, Fetch, Log};
use crate::limits;
use crate::mailbox::{Bell, Mailbox};
use crate::time::Timestamp;

enum Request {
    Append(Batch),
    Fetch(Fetch),
    Ask(Box<dyn FnOnce(&mut Journal) + Send>),
    Done(Done),
    Fail(Error),
}

/// The flags are relaxed: each is a hint that guards no other memory, and a bell follows each change.
struct Shared {
    disk: Arc<dyn Disk>,
    archive: Arc<Archive>,
    requests: Mailbox<Request>,
    answers: Arc<[Mailbox<Answer>]>,
    bell: Arc<Bell>,
    has_room: AtomicBool,
    closing: AtomicBool,
}

impl Shared {
    /// Workers and the committer always empty their mailboxes, so the wait is short.
    fn insist<T>(&self, mailbox: &Mailbox<T>, mut item: T) {
        while let Err(back) = mailbox.send(item) {
            if self.closing.load(Relaxed) {
                return;
            }
            item = back;
            std::thread::yield_now();
        }
    }
}

/// One worker's end of the journal.
pub struct DiskLog {
    worker: WorkerId,
    shared: Arc<Shared>,
    /// Requests that found the mailbox full.
    unsent: VecDeque<Request>,
}

impl DiskLog {
    fn send(&mut self) {
        while let Some(request) = self.unsent.pop_front() {
            if let Err(request) = self.shared.requests.send(request) {
                return self.unsent.push_front(request);
            }
        }
    }
}

impl Log for DiskLog {
    fn has_room(&self) -> bool {
        self.shared.has_room.load(Relaxed)
    }

    fn append(&mut self, batch: Batch) {
        self.unsent.push_back(Request::Append(batch));
    }

    fn fetch(&mut self, fetch: Fetch) {
        self.unsent.push_back(Request::Fetch(fetch));
    }

    fn poll(&mut self) -> Option<Answer> {
        self.send();
        self.shared.answers[self.worker.index()].receive()
    }

    fn has_work(&self) -> bool {
        !self.unsent.is_empty() || !self.shared.answers[self.worker.index()].is_empty()
    }
}

/// The journal, for a thread that may wait.
#[derive(Clone)]
pub struct Handle(Arc<Shared>);

impl Handle {
    pub fn disk(&self) -> &Arc<dyn Disk> {
        &self.0.disk
    }

    /// All that is committed by now.
    pub fn archive(&self) -> anyhow::Result<View> {
        Ok(self.0.archive.clone().view(self.ask(|journal| journal.extent())?))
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
        self.0.insist(
            &self.0.requests,
            Request::Ask(Box::new(move |journal| drop(reply.send(question(journal))))),
        );
        answer.recv_timeout(patience).context("the journal does not answer")
    }
}

pub struct Service {
    shared: Arc<Shared>,
    committer: JoinHandle<Result<()>>,
}

impl Service {
    /// Also returns an end for each worker's bell. `prepare` runs first on the committing thread.
    pub fn start(
        journal: Journal,
        disk: Arc<dyn Disk>,
        bells: &[Arc<Bell>],
        prepare: impl FnOnce() + Send + 'static,
    ) -> anyhow::Result<(Service, Vec<DiskLog>)> {
        let bell = Bell::new()?;
        let shared = Arc::new(Shared {
            archive: Archive::new(&disk.path("")),
            disk,
            requests: Mailbox::new(limits::MAILBOX_BATCHES * bells.len(), bell.clone()),
            answers: Mailbox::each(limits::MAILBOX_BATCHES, bells),
            bell,
            has_room: AtomicBool::new(journal.has_room()),
            closing: AtomicBool::new(false),
        });
        // Neither channel can grow far: a queue has one fetch out at a time, and the journal one chore.
        let ((fetchings, to_read), (chores, to_do)) = (channel(), channel());
        spawn("journal-read", &shared, move |shared| read(shared, &to_read))?;
        spawn("journal-chores", &shared, move |shared| do_chores(shared, &to_do))?;
        let handle = Handle(shared.clone());
        let extent = move || handle.ask(|journal| journal.extent()).ok();
        spawn("journal-index", &shared, move |shared| shared.archive.keep_indexed(extent))?;
        let committer = spawn("journal", &shared, move |shared| {
            prepare();
            commit(shared, journal, &fetchings, &chores)
        })?;
        let end =
            |worker| DiskLog { worker: WorkerId(worker), shared: shared.clone(), unsent: VecDeque::new() };
        let ends = (0..bells.len() as u8).map(end).collect();
        Ok((Service { shared, committer }, ends))
    }

    pub fn handle(&self) -> Handle {
        Handle(self.shared.clone())
    }

    /// If so, nothing commits any more, and [`Service::close`] says why.
    pub fn has_failed(&self) -> bool {
        self.committer.is_finished()
    }

    pub fn close(self) -> anyhow::Result<()> {
        self.shared.closing.store(true, Relaxed);
        self.shared.bell.ring();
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
    fetchings: &Sender<Fetching>,
    chores: &Sender<Chore>,
) -> Result<()> {
    let mut fetches = Vec::new();
    while !shared.closing.load(Relaxed) {
        let now = Timestamp::now();
        while let Some(request) = shared.requests.receive() {
            match request {
                Request::Append(batch) => journal.append(batch),
                Request::Fetch(fetch) => fetches.push(fetch),
                Request::Ask(question) => question(&mut journal),
                Request::Done(done) => journal.finish_chore(done, now),
                Request::Fail(error) => return Err(error),
            }
        }
        // The threads at the other end of these channels live for as long as this one.
        fetches.retain(|&fetch| journal.plan(fetch).map(|fetching| fetchings.send(fetching)).is_err());
        let wrote =
            journal.commit(now, |reader, answer| shared.insist(&shared.answers[reader.index()], answer))?;
        if let Some(chore) = journal.next_chore(now)? {
            let _ = chores.send(chore);
        }
        if shared.has_room.load(Relaxed) != journal.has_room() {
            shared.has_room.store(journal.has_room(), Relaxed);
        }
        if !wrote {
            shared.bell.sleep([], journal.patience(), || {
                !shared.requests.is_empty() || shared.closing.load(Relaxed)
            });
        }
    }
    journal.close(Timestamp::now())
}

fn read(shared: &Shared, fetchings: &Receiver<Fetching>) {
    for fetching in fetchings {
        match fetching.run(&*shared.disk) {
            Ok((reader, answer)) => shared.insist(&shared.answers[reader.index()], answer),
            Err(error) => shared.insist(&shared.requests, Request::Fail(error)),
        }
    }
}

fn do_chores(shared: &Shared, chores: &Receiver<Chore>) {
    for chore in chores {
        shared.insist(&shared.requests, chore.run(&*shared.disk).map_or_else(Request::Fail, Request::Done));
    }
}
