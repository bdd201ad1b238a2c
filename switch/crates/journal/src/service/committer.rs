//! The commit loop, as a step function that never sleeps. The journal's thread repeats it, and so does the simulator.
//!
//! While a commit is written, another thread may [stage](Committer::stage_ahead) the next. That leaves the queue index
//! ahead of the disk. So commands, fetches and background tasks wait for a commit behind which nothing was staged, and
//! nothing is staged while they wait.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use matip_common::limits;
use matip_common::mailbox::{Mailbox, Waker};
use matip_common::time::Timestamp;
use matip_record::WorkerId;
use matip_record::log::{FetchRequest, LogResponse};

use crate::{
    BackgroundTask, Error, Journal, LogChannel, LogRequest, PendingWrite, PlannedFetch, Result, TaskResult,
    WriteResult,
};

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
    /// Run the write, and pass its result to [`Committer::finish_write`].
    Write(PendingWrite),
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
    Write { began: Timestamp },
    Maintain { wrote: bool },
}

pub struct Committer {
    pub journal: Journal,
    pub channel: Arc<LogChannel>,
    pub commands: Arc<Mailbox<JournalCommand>>,
    /// Fetches that cannot be planned while the queue index is ahead of the disk.
    fetches: Vec<FetchRequest>,
    /// Whether this round has carried out a command. That may be a task's result, which the next task should follow.
    had_command: bool,
    outputs: VecDeque<CommitOutput>,
    phase: Phase,
}

impl Committer {
    /// `waker` belongs to the thread that will take the steps.
    pub fn new(journal: Journal, waker: &Arc<Waker>, workers: &[Arc<Waker>]) -> Committer {
        let channel = LogChannel::new(waker.clone(), workers, journal.has_room());
        let commands = Mailbox::new(limits::MAILBOX_BATCHES, waker.clone()).into();
        let (fetches, had_command, outputs) = Default::default();
        Committer { journal, channel, commands, fetches, had_command, outputs, phase: Phase::TakeInput }
    }

    /// Works until there is something for the caller to do. An error is final.
    pub fn step(&mut self, now: Timestamp) -> Result<CommitOutput> {
        loop {
            if let Some(output) = self.outputs.pop_front() {
                return Ok(output);
            }
            self.phase = match self.phase {
                Phase::TakeInput if self.journal.is_staged_ahead() => {
                    self.take_requests();
                    Phase::Commit
                }
                Phase::TakeInput if self.channel.is_closed() => {
                    return self.journal.close(now).map(|()| CommitOutput::Closed);
                }
                Phase::TakeInput => {
                    self.take_requests();
                    self.carry_out_commands(now)?;
                    self.plan_fetches();
                    Phase::Commit
                }
                Phase::Commit => match self.journal.begin_commit(now)? {
                    Some(write) => {
                        self.outputs.push_back(CommitOutput::Write(write));
                        Phase::Write { began: now }
                    }
                    None => Phase::Maintain { wrote: false },
                },
                Phase::Write { .. } => unreachable!("a write is finished before the next step"),
                Phase::Maintain { wrote } => {
                    self.outputs.extend(self.journal.next_task(now)?.map(CommitOutput::Task));
                    self.had_command = false;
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

    /// Stages one more batch for the next commit, if a write is under way. Returns whether it did.
    pub fn stage_ahead(&mut self) -> bool {
        let Phase::Write { began } = self.phase else { return false };
        self.take_requests();
        let only_batches_wait =
            self.fetches.is_empty() && self.commands.is_empty() && !self.channel.is_closed();
        only_batches_wait && !self.had_command && self.journal.stage_ahead(began)
    }

    pub fn finish_write(&mut self, result: WriteResult) {
        let respond = |to, response| self.outputs.push_back(CommitOutput::Response(to, response));
        self.phase = Phase::Maintain { wrote: self.journal.appender.finish_write(result, respond) };
    }

    fn take_requests(&mut self) {
        for request in self.channel.take_requests() {
            match request {
                LogRequest::Append(batch) => self.journal.append(batch),
                LogRequest::Fetch(fetch) => self.fetches.push(fetch),
            }
        }
    }

    fn carry_out_commands(&mut self, now: Timestamp) -> Result<()> {
        while let Some(command) = self.commands.receive() {
            self.had_command = true;
            match command {
                JournalCommand::Call(call) => call(&mut self.journal),
                JournalCommand::TaskDone(result) => self.journal.finish_task(result, now),
                JournalCommand::Fail(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn plan_fetches(&mut self) {
        let mut start = |planned| self.outputs.push_back(CommitOutput::Fetch(planned));
        self.fetches.retain(|&fetch| self.journal.plan_fetch(fetch).map(&mut start).is_err());
    }

    pub fn has_input(&self) -> bool {
        !self.channel.requests.is_empty() || !self.commands.is_empty() || self.channel.is_closed()
    }
}
