//! Bugs that can be planted at the seams between the switch and the simulator, to show that the checks work.
//! `cargo xtask simulate --planted` plants others in the source itself.

use matip_engine::WorkerMessage;
use matip_record::log::StoredState;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plant {
    /// The disk returns from a sync at once.
    SkipSync,
    /// A message that comes back from a session loses its mark.
    DropMark,
    /// It counts as delivered instead.
    LoseInFlight,
    /// The backend sends an old session's acknowledgement on a new one.
    OldAcknowledgement,
    /// Recovery marks nothing.
    IgnoreHorizon,
    /// Recovery marks everything.
    MarkBacklog,
}

impl Plant {
    pub fn spoil_stored(self, stored: &mut StoredState) {
        for marks in stored.queues.iter_mut().map(|queue| &mut queue.positions) {
            match self {
                Plant::IgnoreHorizon => marks.send_watermark = 0,
                Plant::MarkBacklog => marks.send_watermark = marks.tail.max(marks.send_watermark),
                _ => {}
            }
        }
    }

    pub fn spoil_bag(self, bag: &mut Vec<WorkerMessage>) {
        let spoil = |note| match (self, note) {
            (Plant::LoseInFlight, WorkerMessage::Returned(session, parcel)) => {
                WorkerMessage::Delivered(session, parcel)
            }
            (Plant::DropMark, WorkerMessage::Returned(session, mut parcel)) => {
                parcel.marked = false;
                WorkerMessage::Returned(session, parcel)
            }
            (_, note) => note,
        };
        *bag = bag.drain(..).map(spoil).collect();
    }
}
