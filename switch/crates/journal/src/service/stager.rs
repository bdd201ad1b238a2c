//! The thread that stages the next commit while the commit thread waits for the disk.
//!
//! The commit thread locks the committer at all other times, and writes by itself. So no commit waits for one thread to
//! hand it to another, and under light load the stager never runs.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, Thread};

use super::Committer;
use crate::{PendingWrite, Result};

pub struct Stager {
    shared: Arc<Shared>,
    thread: Thread,
}

struct Shared {
    /// This mutex is the standard library's, so that a panic on either thread stops the other too.
    committer: Mutex<Committer>,
    /// Tells the stager when to leave the mutex alone. This and the next are hints that guard no memory.
    is_writing: AtomicBool,
    has_ended: AtomicBool,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Committer> {
        self.committer.lock().expect("the journal's other thread has not panicked")
    }

    fn stage_when_unparked(&self) {
        while !self.has_ended.load(Relaxed) {
            let has_staged = self.is_writing.load(Relaxed) && self.lock().stage_ahead();
            if !has_staged {
                thread::park();
            }
        }
    }
}

impl Stager {
    pub fn start(committer: Committer) -> io::Result<Stager> {
        let (channel, (is_writing, has_ended)) = (committer.channel.clone(), Default::default());
        let shared = Arc::new(Shared { committer: committer.into(), is_writing, has_ended });
        let (builder, own) = (thread::Builder::new().name("journal-stage".into()), shared.clone());
        let thread = builder.spawn(move || own.stage_when_unparked())?.thread().clone();
        channel.stager.get_or_init(|| thread.clone());
        Ok(Stager { shared, thread })
    }

    pub fn committer(&self) -> MutexGuard<'_, Committer> {
        self.shared.lock()
    }

    /// Runs and finishes a write, and leaves the committer to the stager meanwhile.
    pub fn run_write(
        &self,
        committer: MutexGuard<'_, Committer>,
        write: PendingWrite,
    ) -> Result<MutexGuard<'_, Committer>> {
        drop(committer);
        self.shared.is_writing.store(true, Relaxed);
        let result = write.run();
        self.shared.is_writing.store(false, Relaxed);
        let mut committer = self.committer();
        committer.finish_write(result?);
        Ok(committer)
    }
}

impl Drop for Stager {
    fn drop(&mut self) {
        self.shared.has_ended.store(true, Relaxed);
        self.thread.unpark();
    }
}
