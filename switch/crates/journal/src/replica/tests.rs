//! Sequences of events that a running node meets too seldom for a scenario to show them.

use std::time::Duration;

use bytes::BytesMut;
use matip_record::log::RecordBatch;
use matip_record::{self as record, LinkId, MessageId, QueueId, WorkerId};
use matip_wire::Priority;

use super::*;
use crate::disk::Directory;
use crate::{BackgroundTask, DeliveryId};

const QUEUE: QueueId = QueueId { link: LinkId(0), priority: Priority::Emergency };
const MESSAGE_BYTES_WITHOUT_TEXT: usize = 64 + 16;

/// The records of a link and of a message that is first in its queue, as docs/journal.md lays them out.
fn link_and_message(text: &str) -> BytesMut {
    let mut message = [&[0; 64], text.as_bytes(), &[0; 16]].concat();
    let length = message.len() as u32;
    message[4..8].copy_from_slice(&length.to_le_bytes());
    message[8] = 1;
    message[60..64].copy_from_slice(&(text.len() as u32).to_le_bytes());
    record::set_carried_forward(&mut message);
    let mut records = BytesMut::new();
    record::write_link(&mut records, QUEUE.link, "BA", Default::default());
    records.extend_from_slice(&message);
    records
}

fn commit(journal: &mut Journal, records: BytesMut, now: Timestamp) {
    journal.append(RecordBatch { author: WorkerId(0), readers: 0, records, index: None });
    journal.commit(now, |_, _| {}).unwrap();
}

#[test]
fn retention_carries_nothing_into_a_snapshot() {
    let folder = tempfile::tempdir().unwrap();
    let disk: Arc<dyn Disk> = Arc::new(Directory::open(folder.path()).unwrap());
    let retain_for = Duration::from_secs(1);
    let settings = config::Journal { segment_size: 256 << 10, retain_for, retain_size: 1 << 30, core: None };
    let mut journal = open(disk.clone(), &settings, Arc::default(), None, Salt(1), Timestamp(0)).unwrap();
    commit(&mut journal, link_and_message("NO MAJORITY GOT THIS"), Timestamp(0));
    let mut seconds = 1..100;
    let (carry, now) = loop {
        let now = Timestamp(seconds.next().expect("retention comes to the message") * 1_000_000);
        journal.commit(now, |_, _| {}).unwrap();
        match journal.next_task(now).unwrap() {
            Some(carry @ BackgroundTask::CarryForward(_)) => break (carry, now),
            Some(other) => journal.finish_task(other.run(&*disk).unwrap(), now),
            None => {}
        }
    };

    // The task finishes as late as the journal allows.
    let mut carried = Some(carry.run(&*disk).unwrap());
    while journal.begin_install(MessageId(0)).is_none() {
        journal.finish_task(carried.take().unwrap(), now);
    }
    let (mut snapshot, text) = (BytesMut::new(), "ACKNOWLEDGED");
    RaftLogMetadata::write_reset(&mut snapshot);
    snapshot.extend(link_and_message(text));
    commit(&mut journal, snapshot, now);
    carried.into_iter().for_each(|carried| journal.finish_task(carried, now));
    journal.commit(now, |_, _| {}).unwrap();

    let slot = journal.queue_index().get(DeliveryId(QUEUE, 0)).unwrap();
    assert_eq!(slot.location.length as usize, MESSAGE_BYTES_WITHOUT_TEXT + text.len());
}
