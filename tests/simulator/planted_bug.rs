//! Bugs that can be planted where the switch meets the simulator, to show that the checks work. `cargo xtask simulate
//! --planted` plants others in the source itself.

use matip_engine::WorkerMessage;
use matip_record::log::StoredState;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlantedBug {
    /// The disk returns from a sync without making anything stable.
    SkipSync,
    /// A message that a session returns loses its possible-duplicate mark.
    DropMark,
    /// A message that a session returns counts as delivered.
    LoseInFlight,
    /// The backend sends an old session's acknowledgement on a new one.
    OldAcknowledgement,
    /// Recovery marks no message as a possible duplicate.
    IgnoreWatermark,
    /// Recovery marks every queued message as a possible duplicate.
    MarkBacklog,
}

impl PlantedBug {
    pub fn corrupt_stored(self, stored: &mut StoredState) {
        for positions in stored.queues.iter_mut().map(|queue| &mut queue.positions) {
            match self {
                PlantedBug::IgnoreWatermark => positions.send_watermark = 0,
                PlantedBug::MarkBacklog => {
                    positions.send_watermark = positions.tail.max(positions.send_watermark)
                }
                _ => {}
            }
        }
    }

    pub fn corrupt_outbox(self, outbox: &mut Vec<WorkerMessage>) {
        let corrupt = |message| match (self, message) {
            (PlantedBug::LoseInFlight, WorkerMessage::Returned(session, outbound)) => {
                WorkerMessage::Delivered(session, outbound)
            }
            (PlantedBug::DropMark, WorkerMessage::Returned(session, mut outbound)) => {
                outbound.marked = false;
                WorkerMessage::Returned(session, outbound)
            }
            (_, message) => message,
        };
        *outbox = outbox.drain(..).map(corrupt).collect();
    }
}
