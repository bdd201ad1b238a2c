//! Takes the workers through the steps of a reconfiguration. No worker gets a step until all have finished the last.
//!
//! [`Rollout::step`] never blocks. The thread that makes the change repeats it, and so does the simulator.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;

use matip_common::limits;
use matip_common::time::Time;
use matip_engine::{Reconfiguration, ReconfigurationStep as Step};
use matip_record::WorkerId;

use super::worker::WorkerChannels;

/// The first pause before a worker that has not finished a step is given it again. Each further pause is doubled.
const FIRST_PAUSE: Duration = Duration::from_micros(100);

/// What a rollout has done, or waits for.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    /// Step again once the workers [have replied](Rollout::await_replies), or at this deadline.
    AwaitingReplies(Time),
    /// Step again at this time.
    PausedUntil(Time),
    /// All workers have finished this step.
    Finished(Step),
    Done,
    /// The workers did not finish this step in time.
    CalledOff(Step),
}

pub struct Rollout {
    channels: Arc<WorkerChannels>,
    change: Arc<Reconfiguration>,
    deadline: Time,
    /// The current step, and those after it.
    steps: VecDeque<Step>,
    /// The workers that have not finished the current step. It is empty until that step begins.
    behind: Vec<WorkerId>,
    /// Yields each worker that has finished, and disconnects once every command has been run or dropped.
    replies: Option<Receiver<WorkerId>>,
    pause: Duration,
    /// The step at which the change was called off.
    overdue: Option<Step>,
    /// Whether a step has begun that cannot be taken back.
    is_final: bool,
}

impl Rollout {
    pub fn new(channels: Arc<WorkerChannels>, change: Arc<Reconfiguration>, deadline: Time) -> Rollout {
        let (steps, behind, pause) = (change.steps().into(), Vec::new(), FIRST_PAUSE);
        Rollout {
            channels,
            change,
            deadline,
            steps,
            behind,
            replies: None,
            pause,
            overdue: None,
            is_final: false,
        }
    }

    pub fn step(&mut self, now: Time) -> Progress {
        let Some(&step) = self.steps.front() else {
            return self.overdue.map_or(Progress::Done, Progress::CalledOff);
        };
        if self.replies.is_none() {
            self.send(step);
        }
        if !self.await_replies(Duration::ZERO) && now < self.deadline {
            return Progress::AwaitingReplies(self.deadline);
        }
        self.replies = None;
        if self.behind.is_empty() {
            self.steps.pop_front();
            return Progress::Finished(step);
        }
        if now >= self.deadline || self.channels.is_dismissed() {
            return self.call_off(step, now);
        }
        if step == Step::Drain && self.pause == FIRST_PAUSE && !self.change.keeps_sessions() {
            tracing::info!("closing sessions that the change affects");
        }
        let until = now + self.pause;
        self.pause = (self.pause * 2).min(Duration::from_millis(if step == Step::Drain { 20 } else { 1 }));
        Progress::PausedUntil(until)
    }

    /// Gives the step to each worker that has not finished it.
    fn send(&mut self, step: Step) {
        if self.behind.is_empty() {
            (self.behind, self.pause) = (self.channels.workers().collect(), FIRST_PAUSE);
        }
        if matches!(step, Step::Migrate | Step::Install) {
            (self.deadline, self.is_final) = (Time::NEVER, true);
        }
        let (reply, replies) = sync_channel(self.behind.len());
        for &worker in &self.behind {
            let (change, reply) = (self.change.clone(), reply.clone());
            // A worker whose mailbox is full stays behind, and gets the step again after the pause.
            let _ = self.channels.send(worker, move |engine, _| {
                if engine.reconfigure(&change, step) {
                    let _ = reply.send(worker);
                }
            });
        }
        self.replies = Some(replies);
    }

    /// Waits at most `timeout` for a reply, and collects all that have come. Returns whether no more will come.
    pub fn await_replies(&mut self, mut timeout: Duration) -> bool {
        while let Some(replies) = &self.replies {
            match replies.recv_timeout(std::mem::take(&mut timeout)) {
                Ok(finished) => self.behind.retain(|&worker| worker != finished),
                Err(error) => return error == RecvTimeoutError::Disconnected,
            }
        }
        true
    }

    /// Replaces the remaining steps with the one that takes the change back. If that is overdue too, it gives up.
    fn call_off(&mut self, step: Step, now: Time) -> Progress {
        // A change that is final is only called off because the workers are dismissed, and they must not resume half-way.
        if let Some(first) = self.overdue.or(self.is_final.then_some(step)) {
            return Progress::CalledOff(first);
        }
        (self.steps, self.behind, self.overdue) = ([Step::Resume].into(), Vec::new(), Some(step));
        self.deadline = now + limits::RECONFIGURATION_DEADLINE;
        Progress::PausedUntil(now)
    }
}

#[cfg(test)]
mod tests {
    use matip_common::mailbox::Waker;
    use matip_config::Config;
    use matip_engine::Topology;

    use super::*;

    /// Another wait for the second worker would take the rollout past its deadline.
    #[test]
    fn a_reply_does_not_start_the_timeout_again() {
        let file = "[[listen]]\naddress = '127.0.0.1:351'\nbackend = 'kernel'\n\
                    [[link]]\nname = 'A'\nbatap = true\nallow = ['127.0.0.1/32']";
        let (config, waker) = (Config::parse(file, "test.toml").unwrap(), Waker::new().unwrap());
        let channels = Arc::new(WorkerChannels::new(vec![waker.clone(); 2], waker));
        let (stored, _) = matip_journal::MemoryLog::open(&config, &channels.wakers);
        let topology = Arc::new(Topology::new(&config, &stored, 2, |_, _| true));
        let mut rollout =
            Rollout::new(channels, Reconfiguration::new(topology.clone(), topology), Time::NEVER);
        let (reply, replies) = sync_channel(1);
        (rollout.behind, rollout.replies) = (vec![WorkerId(0), WorkerId(1)], Some(replies));
        reply.send(WorkerId(0)).unwrap();
        assert!(!rollout.await_replies(Duration::from_hours(1)));
        assert_eq!(rollout.behind, [WorkerId(1)]);
    }
}
