//! Reads any bytes as a batch and as records. Each is read within its bounds, the queue index's totals stay right, and a
//! checksum notices a changed bit.

use bytes::BytesMut;
use matip_common::time::Timestamp;
use matip_journal::QueueIndex;
use matip_journal::format::{BatchHeader, HEADER_LEN, ParsedHeader, Salt};
use matip_journal::replica::{EntryHeader, EntryId, RaftLogMetadata};
use matip_record as record;
use matip_record::{
    AdminState, DeliveryMode, HeaderTemplate, IncomingMessage, LinkId, MessageId, MessageRecord,
    MessageStamp, NO_LINK, NewDelivery, OperatorAction, OriginalBytes, Outcome, OutcomeKind, QueueId,
    QueuePositions, Reason, Record, Target,
};
use matip_wire::Priority;

pub const SALT: Salt = Salt(351);
/// The most links in a record that is applied. The index allocates for every lower link number, which for millions takes
/// long.
const LINKS: u32 = 64;

pub fn seeds() -> Vec<Vec<u8>> {
    let queue = QueueId { link: LinkId(1), priority: Priority::Urgent };
    let (id, received, bytes) = (MessageId(1), Timestamp(2), &b"QU LHRKKBA\n.JFKKKAA\nMVT"[..]);
    let batch = |translated: bool| {
        let (mut out, mut original) = (BytesMut::zeroed(HEADER_LEN), Vec::new());
        record::write_link(&mut out, queue.link, "carrier", [QueuePositions::default(); 4]);
        if translated {
            OriginalBytes { fingerprint: 3, replacement: 0x6F, bytes }.write(&mut original);
        }
        let template = HeaderTemplate::new(LinkId(0), ([192, 0, 2, 2], 1024).into()).translated(translated);
        let length = record::message_length(bytes.len(), 2, 1) + original.len();
        let stamp = MessageStamp { id, received, priority: queue.priority };
        template.write(&mut out, length, stamp, IncomingMessage { bytes, possible_duplicate: false });
        NewDelivery::verbatim(queue.link, &["LHRKKBA".parse().unwrap()]).write(&mut out);
        NewDelivery::new(Target::Intercept(Reason::NoRoute), &[]).write(&mut out);
        out.extend(original);
        record::write_send_watermark(&mut out, queue, 64);
        let delivered = |via_link| OutcomeKind::Delivered { via_link, characters: 40 };
        let outcomes =
            [OutcomeKind::Intercepted(Reason::TooLong), delivered(Some(queue.link)), delivered(None)]
                .map(|kind| Outcome { possible_duplicate: false, id, queue, position: 0, kind });
        record::write_outcomes(&mut out, received, &outcomes);
        BatchHeader { salt: SALT, index: 1, ..BatchHeader::default() }.write(&mut out);
        assert_eq!(record::split(&out[HEADER_LEN..]).filter_map(Record::parse).count(), 4);
        out.to_vec()
    };
    let actions = [OperatorAction::Moved, OperatorAction::Edited, OperatorAction::Resent]
        .map(|action| with_action(batch(action == OperatorAction::Moved), action));
    [batch(false), batch(true), replicated(&batch(false))].into_iter().chain(actions).collect()
}

/// Adds an operator action on the batch's message, and an admin state of each kind.
fn with_action(batch: Vec<u8>, action: OperatorAction) -> Vec<u8> {
    let message = record::split(&batch[HEADER_LEN..]).find_map(MessageRecord::parse).unwrap();
    let (mut out, priority) = (BytesMut::from(&batch[..]), message.priority);
    let queue = QueueId { link: NO_LINK, priority };
    let outcomes = [OutcomeKind::Replaced(action), OutcomeKind::Discarded, OutcomeKind::Expired]
        .map(|kind| Outcome { possible_duplicate: true, id: message.id(), queue, position: 0, kind });
    record::write_outcomes(&mut out, Timestamp(3), &outcomes);
    let addressees = ["CDGKKAF".parse().unwrap()];
    let delivery =
        NewDelivery { readdressed: true, ..NewDelivery::new(Target::Link(LinkId(2)), &addressees) };
    let incoming = IncomingMessage { bytes: message.bytes, possible_duplicate: true };
    let mut replacement = message.replacement(action, priority, incoming, &[delivery], message.original());
    if action.creates_message() {
        let stamp = MessageStamp { id: MessageId(1 << 20), received: Timestamp(3), priority };
        record::restamp(&mut replacement, stamp);
    }
    out.extend(replacement);
    for delivery_mode in [DeliveryMode::Normal, DeliveryMode::Held, DeliveryMode::Diverted(LinkId(2))] {
        let state = AdminState { delivery_mode, intake_held: action.creates_message() };
        record::write_admin_state(&mut out, LinkId(1), state);
    }
    sealed(out)
}

/// The batch as a cluster's entry, followed by the two other replication records.
fn replicated(batch: &[u8]) -> Vec<u8> {
    let (id, applied) = (EntryId { term: 2, index: 9 }, Some(EntryId { term: 1, index: 8 }));
    let mut out = BytesMut::zeroed(HEADER_LEN);
    out.extend(EntryHeader { id, applied, members: "{}" }.encode(&batch[HEADER_LEN..]));
    RaftLogMetadata { terms: vec![id], applied, ..RaftLogMetadata::default() }.write_record(&mut out);
    RaftLogMetadata::write_reset(&mut out);
    sealed(out)
}

fn sealed(mut batch: BytesMut) -> Vec<u8> {
    BatchHeader { salt: SALT, index: 1, ..BatchHeader::default() }.write(&mut batch);
    let mut index = QueueIndex::default();
    assert!(record::split(&batch[HEADER_LEN..]).all(|record| index.apply(record, 0, 0).is_some()));
    batch.to_vec()
}

pub fn check(batch: &[u8]) {
    let Some(body) = batch.get(HEADER_LEN..) else { return assert!(ParsedHeader::parse(batch).is_err()) };
    let header = ParsedHeader::parse(batch).map_or(BatchHeader::default(), |frame| frame.header);
    let mut again = batch.to_vec();
    header.write(&mut again);
    assert!(
        ParsedHeader::parse(&again).is_ok_and(|frame| frame.header == header && frame.matches_body(body))
    );
    flip(&mut again);
    assert!(!ParsedHeader::parse(&again).is_ok_and(|frame| frame.matches_body(&again[HEADER_LEN..])));

    let mut index = QueueIndex::default();
    for (segment, record) in (0..).zip(record::split(body)) {
        let mut signed = record.to_vec();
        SALT.sign(&mut signed);
        assert_eq!(SALT.record(&signed), Some(&signed[..]));
        flip(&mut signed);
        assert_eq!(SALT.record(&signed), None);
        if links(record).iter().all(|&link| link.0 < LINKS || link == NO_LINK) {
            index.apply(record, segment, 0);
        }
    }
    check_index(&index);
    if let Some((mark, records)) = EntryHeader::split(body) {
        let again = mark.encode(records);
        let (read, rest) = EntryHeader::split(&again).unwrap();
        assert_eq!(
            (read.id, read.applied, read.members, rest),
            (mark.id, mark.applied, mark.members, records)
        );
    }
}

/// The index's totals must match its slots, and what it writes at the start of a segment must read back the same.
fn check_index(index: &QueueIndex) {
    let slots = || index.all_slots().flat_map(|(_, index)| index.iter()).map(|(_, slot)| slot);
    assert_eq!(index.live_deliveries, slots().count() as u64);
    assert_eq!(index.live_bytes(), slots().map(|slot| slot.weight()).sum::<u64>());
    assert_eq!(index.intercepted, slots().filter(|slot| slot.reason.is_some()).count() as u64);

    let (mut opening, mut next) = (Vec::new(), QueueIndex::default());
    index.write_links(&mut opening);
    index.log_metadata.write_record(&mut opening);
    assert!(record::split(&opening).all(|record| next.apply(record, 0, 0).is_some()));
    assert!(next.admin_states().eq(index.admin_states()) && next.tails().eq(index.tails()));
    assert_eq!((next.link_names(), &next.log_metadata), (index.link_names(), &index.log_metadata));
}

/// Changes one bit, which the bytes themselves choose.
fn flip(bytes: &mut [u8]) {
    let bit = bytes.iter().map(|&byte| usize::from(byte)).sum::<usize>() % (8 * bytes.len());
    bytes[bit / 8] ^= 1 << (bit % 8);
}

/// Reads all of a record, and returns the links that it names.
fn links(record: &[u8]) -> Vec<LinkId> {
    match Record::parse(record) {
        None | Some(Record::Replication(_)) => Vec::new(),
        Some(Record::Message(message)) => {
            check_message(&message, record);
            message.deliveries().map(|delivery| delivery.link()).collect()
        }
        Some(Record::Outcomes(outcomes)) => {
            let (time, outcomes, mut again) = (outcomes.time, Vec::from_iter(outcomes), BytesMut::new());
            record::write_outcomes(&mut again, time, &outcomes);
            assert!(
                matches!(Record::parse(&again), Some(Record::Outcomes(read)) if read.clone().eq(outcomes.iter().copied()))
            );
            outcomes.iter().map(|outcome| outcome.queue.link).collect()
        }
        Some(Record::SendWatermark(QueueId { link, .. }, _) | Record::Link(link, ..)) => vec![link],
        Some(Record::AdminState(link, state)) => state.diverted_to().into_iter().chain([link]).collect(),
    }
}

/// The mutable view of the deliveries must match the read-only one, and changing them must change nothing else.
fn check_message(message: &MessageRecord<'_>, record: &[u8]) {
    let addressees: usize = message.deliveries().map(|delivery| delivery.addressees().count()).sum();
    assert!(
        record::message_length(message.bytes.len(), message.deliveries().count(), addressees) <= record.len()
    );
    let mut copy = record.to_vec();
    record::deliveries_mut(&mut copy).for_each(|mut delivery| delivery.set_position(7));
    let rewritten = MessageRecord::parse(&copy).unwrap();
    assert!(rewritten.deliveries().map(|delivery| delivery.position()).eq(message.deliveries().map(|_| 7)));
    assert_eq!((rewritten.bytes, rewritten.peer()), (message.bytes, message.peer()));
    assert_eq!(
        rewritten.original().map(|original| original.bytes),
        message.original().map(|original| original.bytes)
    );
    assert!(message.original().is_none_or(|original| original.bytes.len() == message.bytes.len()));
}
