//! The commit loop, as a step function that never sleeps. The journal's thread repeats it, and so does the simulator.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use matip_common::limits;
use matip_common::mailbox::{Mailbox, Waker};
use matip_common::time::Timestamp;
use matip_record::WorkerId;
use matip_record::log::{FetchRequest, LogResponse};

use crate::{BackgroundTask, Error, Journal, LogChannel, LogRequest, PlannedFetch, Result, TaskResult};

/// What threads other than the workers send to the commit loop.
pub enum JournalCommand {
    Call(Box<dyn FnOnce(&mut Journal) + Send>),
    TaskDone(TaskResult),
    Fail(Error),
}

/// What the caller of [`Committer::step`] has to do before the next step.
pub enum CommitOutput {
    /// Pass the response on to the worker.
    Response(WorkerId, LogResponse),
    /// Have another thread run the fetch, and pass its response on.
    Fetch(PlannedFetch),
    /// Have another thread run the task, and send its result back as a command.
    Task(BackgroundTask),
    /// Do nothing: a commit is complete, and the next may follow at once.
    Committed,
    /// Sleep for this long, or until the committer [has input](Committer::has_input).
    Idle(Duration),
    /// Stop: the log channel was closed, and now the journal is too.
    Closed,
}

/// The parts of one round. Each part's outputs are handed out before the next runs, so none waits for a sync.
enum Phase {
    TakeInput,
    Commit,
    Maintain { wrote: bool },
}

pub struct Committer {
    pub journal: Journal,
    pub channel: Arc<LogChannel>,
    pub commands: Arc<Mailbox<JournalCommand>>,
    /// Fetches that cannot be planned while the queue index is ahead of the disk.
    fetches: Vec<FetchRequest>,
    outputs: VecDeque<CommitOutput>,
    phase: Phase,
}

impl Committer {
    /// `waker` belongs to the thread that will take the steps.
    pub fn new(journal: Journal, waker: &Arc<Waker>, workers: &[Arc<Waker>]) -> Committer {
        let channel = LogChannel::new(waker.clone(), workers, journal.has_room());
        let commands = Mailbox::new(limits::MAILBOX_BATCHES, waker.clone()).into();
        let (fetches, outputs) = Default::default();
        Committer { journal, channel, commands, fetches, outputs, phase: Phase::TakeInput }
    }

    /// Works until there is something for the caller to do. It waits for nothing but the disk. An error is final.
    pub fn step(&mut self, now: Timestamp) -> Result<CommitOutput> {
        loop {
            if let Some(output) = self.outputs.pop_front() {
                return Ok(output);
            }
            self.phase = match self.phase {
                Phase::TakeInput if self.channel.is_closed() => {
                    return self.journal.close(now).map(|()| CommitOutput::Closed);
                }
                Phase::TakeInput => {
                    self.take_input(now)?;
                    Phase::Commit
                }
                Phase::Commit => {
                    let respond = |to, response| self.outputs.push_back(CommitOutput::Response(to, response));
                    Phase::Maintain { wrote: self.journal.commit(now, respond)? }
                }
                Phase::Maintain { wrote } => {
                    self.outputs.extend(self.journal.next_task(now)?.map(CommitOutput::Task));
                    self.channel.set_room(self.journal.has_room());
                    self.outputs.push_back(match wrote {
                        true => CommitOutput::Committed,
                        false => CommitOutput::Idle(self.journal.idle_timeout()),
                    });
                    Phase::TakeInput
                }
            };
        }
    }

    fn take_input(&mut self, now: Timestamp) -> Result<()> {
        while let Some(request) = self.channel.requests.receive() {
            match request {
                LogRequest::Append(batch) => self.journal.append(batch),
                LogRequest::Fetch(fetch) => self.fetches.push(fetch),
            }
        }
        while let Some(command) = self.commands.receive() {
            match command {
                JournalCommand::Call(call) => call(&mut self.journal),
                JournalCommand::TaskDone(result) => self.journal.finish_task(result, now),
                JournalCommand::Fail(error) => return Err(error),
            }
        }
        let mut start = |planned| self.outputs.push_back(CommitOutput::Fetch(planned));
        self.fetches.retain(|&fetch| self.journal.plan_fetch(fetch).map(&mut start).is_err());
        Ok(())
    }

    pub fn has_input(&self) -> bool {
        !self.channel.requests.is_empty() || !self.commands.is_empty() || self.channel.is_closed()
    }
}
