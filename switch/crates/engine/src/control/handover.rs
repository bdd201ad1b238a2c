//! Keeps a session's worker messages in order while its link moves to another owner.
//!
//! From `Pause` until `Resume` the link sends nothing, and both owners set its messages aside, so that the old owner has
//! committed all its outcomes before it gives the link up. At `Install` each worker starts to address
//! the new owner, and sends every worker a marker. So a worker that has all the markers has all that was meant for it as
//! an old owner, and passes that on. The new owner handles those messages first, and then the ones that it has set aside.

use matip_record::WorkerId;

use super::reconfiguration::Reconfiguration;
use crate::environment::Environment;
use crate::worker_message::{Outbox, WorkerMessage};

#[derive(Default)]
pub struct Handover {
    set_aside: Vec<WorkerMessage>,
    markers: usize,
}

impl Handover {
    pub fn send_markers(env: &Environment, outbox: &mut Outbox) {
        (0..env.topology.workers)
            .for_each(|worker| outbox.send(WorkerId(worker as u8), WorkerMessage::Marker));
    }

    /// Hands the message back if it can be handled now.
    pub fn filter(&mut self, message: WorkerMessage, env: &Environment) -> Option<WorkerMessage> {
        match message.for_owner_of() {
            Some(link) if env.link_diff(link).follows => self.set_aside.push(message),
            None if matches!(message, WorkerMessage::Marker) => self.markers += 1,
            _ => return Some(message),
        }
        None
    }

    /// Passes on the messages for other owners, once no more can come. Returns whether it has.
    pub fn flush(&mut self, change: &Reconfiguration, env: &Environment) -> bool {
        let has_all = self.markers == env.topology.workers;
        if has_all {
            change.forwarded.lock().extend(self.set_aside.extract_if(.., |message| !is_own(message, env)));
        }
        has_all
    }

    /// The messages that this worker is to handle as the new owner, in order.
    pub fn finish(self, change: &Reconfiguration, env: &Environment) -> Vec<WorkerMessage> {
        change.forwarded.lock().extract_if(.., |message| is_own(message, env)).chain(self.set_aside).collect()
    }
}

fn is_own(message: &WorkerMessage, env: &Environment) -> bool {
    message.for_owner_of().is_some_and(|link| env.owner(link) == env.worker)
}
