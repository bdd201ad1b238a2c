//! Any bytes at all, as a batch and as records: each is read within its bounds, the ledger's books balance, and a
//! checksum notices a changed bit.

use bytes::BytesMut;
use matip_common::time::Timestamp;
use matip_journal::format::{BatchHeader, HEADER_LEN, ParsedHeader, Salt};
use matip_journal::queue_index::QueueIndex;
use matip_journal::replica::log_metadata::{EntryHeader, EntryId, RaftLogMetadata};
use matip_record as record;
use matip_record::{
    AdminState, DeliveryMode, HeaderTemplate, IncomingMessage, LinkId, MessageId, MessageRecord,
    MessageStamp, NO_LINK, NewDelivery, OperatorAction, OriginalBytes, Outcome, OutcomeKind, QueueId,
    QueuePositions, Reason, Record,
};
use matip_wire::Priority;

pub const SALT: Salt = Salt(351);
/// The ledger makes room for every link below a record's, which for millions of them takes long.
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
        let letterhead =
            HeaderTemplate::new(LinkId(0), "192.0.2.2:1024".parse().unwrap()).translated(translated);
        let length = record::message_length(bytes.len(), 2, 1) + original.len();
        letterhead.write(
            &mut out,
            length,
            MessageStamp { id, received, priority: queue.priority },
            IncomingMessage { bytes, possible_duplicate: false },
        );
        record::write_delivery(&mut out, queue.link, None, true, &["LHRKKBA".parse().unwrap()]);
        record::write_delivery(&mut out, NO_LINK, Some(Reason::NoRoute), false, &[]);
        out.extend(original);
        record::write_send_watermark(&mut out, queue, 64);
        let delivered = |carrier| OutcomeKind::Delivered { via_link: carrier, characters: 40 };
        let outcomes =
            [OutcomeKind::Intercepted(Reason::TooLong), delivered(Some(queue.link)), delivered(None)]
                .map(|fate| Outcome { possible_duplicate: false, id, queue, position: 0, kind: fate });
        record::write_outcomes(&mut out, received, &outcomes);
        BatchHeader { salt: SALT, index: 1, ..BatchHeader::default() }.write(&mut out);
        assert_eq!(record::split(&out[HEADER_LEN..]).filter_map(Record::parse).count(), 4);
        out.to_vec()
    };
    let acts = [OperatorAction::Moved, OperatorAction::Edited, OperatorAction::Resent]
        .map(|act| with_act(batch(act == OperatorAction::Moved), act));
    [batch(false), batch(true), replicated(&batch(false))].into_iter().chain(acts).collect()
}

/// Adds an operator's act on the batch's message, and an order of each kind.
fn with_act(batch: Vec<u8>, act: OperatorAction) -> Vec<u8> {
    let message = record::split(&batch[HEADER_LEN..]).find_map(MessageRecord::parse).unwrap();
    let (mut out, priority) = (BytesMut::from(&batch[..]), message.priority);
    let queue = QueueId { link: NO_LINK, priority };
    let outcomes = [OutcomeKind::Replaced(act), OutcomeKind::Discarded, OutcomeKind::Expired]
        .map(|fate| Outcome { possible_duplicate: true, id: message.id(), queue, position: 0, kind: fate });
    record::write_outcomes(&mut out, Timestamp(3), &outcomes);
    let addressees = vec!["CDGKKAF".parse().unwrap()];
    let part = NewDelivery {
        link: LinkId(2),
        reason: None,
        addressees,
        verbatim: false,
        copy: false,
        readdressed: true,
    };
    let arrival = IncomingMessage { bytes: message.bytes, possible_duplicate: true };
    let mut sequel = message.replacement(act, priority, arrival, &[part], message.original());
    if act.creates_message() {
        record::restamp(
            &mut sequel,
            MessageStamp { id: MessageId(1 << 20), received: Timestamp(3), priority },
        );
    }
    out.extend(sequel);
    for delivery in [DeliveryMode::Normal, DeliveryMode::Held, DeliveryMode::Diverted(LinkId(2))] {
        record::write_admin_state(
            &mut out,
            LinkId(1),
            AdminState { delivery_mode: delivery, intake_held: act.creates_message() },
        );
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
    let mut ledger = QueueIndex::default();
    assert!(record::split(&batch[HEADER_LEN..]).all(|record| ledger.apply(record, 0, 0).is_some()));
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

    let mut ledger = QueueIndex::default();
    for (segment, record) in (0..).zip(record::split(body)) {
        let mut signed = record.to_vec();
        SALT.sign(&mut signed);
        assert_eq!(SALT.record(&signed), Some(&signed[..]));
        flip(&mut signed);
        assert_eq!(SALT.record(&signed), None);
        if links(record).iter().all(|&link| link.0 < LINKS || link == NO_LINK) {
            ledger.apply(record, segment, 0);
        }
    }
    check_ledger(&ledger);
    if let Some((mark, records)) = EntryHeader::split(body) {
        let again = mark.encode(records);
        let (read, rest) = EntryHeader::split(&again).unwrap();
        assert_eq!(
            (read.id, read.applied, read.members, rest),
            (mark.id, mark.applied, mark.members, records)
        );
    }
}

/// Its totals are those of its slots, and what it restates at the start of a segment is read back.
fn check_ledger(ledger: &QueueIndex) {
    let slots = || ledger.all_slots().flat_map(|(_, index)| index.iter()).map(|(_, slot)| slot);
    assert_eq!(ledger.live_deliveries, slots().count() as u64);
    assert_eq!(ledger.live_bytes, slots().map(|slot| slot.weight()).sum::<u64>());
    assert_eq!(ledger.intercepted, slots().filter(|slot| slot.reason.is_some()).count() as u64);

    let (mut opening, mut next) = (Vec::new(), QueueIndex::default());
    ledger.write_links(&mut opening);
    ledger.log_metadata.write_record(&mut opening);
    assert!(record::split(&opening).all(|record| next.apply(record, 0, 0).is_some()));
    assert!(next.admin_states().eq(ledger.admin_states()) && next.tails().eq(ledger.tails()));
    assert_eq!((next.link_names(), &next.log_metadata), (ledger.link_names(), &ledger.log_metadata));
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
            message.deliveries().map(|share| share.link()).collect()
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
        Some(Record::AdminState(link, orders)) => orders.diverted_to().into_iter().chain([link]).collect(),
    }
}

/// The journal's view of the shares is the engine's, and rewriting them changes nothing else.
fn check_message(message: &MessageRecord<'_>, record: &[u8]) {
    let addressees: usize = message.deliveries().map(|share| share.addressees().count()).sum();
    assert!(
        record::message_length(message.bytes.len(), message.deliveries().count(), addressees) <= record.len()
    );
    let mut copy = record.to_vec();
    record::deliveries_mut(&mut copy).for_each(|mut share| share.set_position(7));
    let rewritten = MessageRecord::parse(&copy).unwrap();
    assert!(rewritten.deliveries().map(|share| share.position()).eq(message.deliveries().map(|_| 7)));
    assert_eq!((rewritten.bytes, rewritten.peer()), (message.bytes, message.peer()));
    assert_eq!(
        rewritten.original().map(|original| original.bytes),
        message.original().map(|original| original.bytes)
    );
    assert!(message.original().is_none_or(|original| original.bytes.len() == message.bytes.len()));
}
