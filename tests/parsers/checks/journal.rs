//! Any bytes at all, as a batch and as records: each is read within its bounds, the ledger's books balance, and a
//! checksum notices a changed bit.

use bytes::BytesMut;
use matip_switch::engine::record::{
    self, Arrival, Fate, Letterhead, Marks, Message, MessageId, NO_LINK, Original, Outcome, QueueId, Record,
    Stamp,
};
use matip_switch::engine::{LinkId, Reason};
use matip_switch::journal::format::{Frame, HEADER_LEN, Header, Salt};
use matip_switch::journal::ledger::Ledger;
use matip_switch::time::Timestamp;
use matip_switch::wire::Priority;

const SALT: Salt = Salt(351);
/// The ledger makes room for every link below a record's, which for millions of them takes long.
const LINKS: u32 = 64;

pub fn seeds() -> Vec<Vec<u8>> {
    let queue = QueueId { link: LinkId(1), priority: Priority::Urgent };
    let (id, received, bytes) = (MessageId(1), Timestamp(2), &b"QU LHRKKBA\n.JFKKKAA\nMVT"[..]);
    let batch = |translated: bool| {
        let (mut out, mut original) = (BytesMut::zeroed(HEADER_LEN), Vec::new());
        record::write_link(&mut out, queue.link, "carrier", [Marks::default(); 4]);
        if translated {
            Original { fingerprint: 3, replacement: 0x6F, bytes }.write(&mut original);
        }
        let letterhead = Letterhead::new(LinkId(0), "192.0.2.2:1024".parse().unwrap()).translated(translated);
        let length = record::message_length(bytes.len(), 2, 1) + original.len();
        letterhead.write(
            &mut out,
            length,
            Stamp { id, received, priority: queue.priority },
            Arrival { bytes, possible_duplicate: false },
        );
        record::write_share(&mut out, queue.link, None, true, &["LHRKKBA".parse().unwrap()]);
        record::write_share(&mut out, NO_LINK, Some(Reason::NoRoute), false, &[]);
        out.extend(original);
        record::write_horizon(&mut out, queue, 64);
        let delivered = |carrier| Fate::Delivered { carrier, characters: 40 };
        let outcomes = [Fate::Intercepted(Reason::TooLong), delivered(Some(queue.link)), delivered(None)]
            .map(|fate| Outcome { marked: false, id, queue, position: 0, fate });
        record::write_outcomes(&mut out, received, &outcomes);
        Header { salt: SALT, index: 1, ..Header::default() }.write(&mut out);
        assert_eq!(record::split(&out[HEADER_LEN..]).filter_map(Record::parse).count(), 4);
        out.to_vec()
    };
    vec![batch(false), batch(true)]
}

pub fn check(batch: &[u8]) {
    let Some(body) = batch.get(HEADER_LEN..) else { return assert!(Frame::parse(batch).is_err()) };
    let header = Frame::parse(batch).map_or(Header::default(), |frame| frame.header);
    let mut again = batch.to_vec();
    header.write(&mut again);
    assert!(Frame::parse(&again).is_ok_and(|frame| frame.header == header && frame.fits(body)));
    flip(&mut again);
    assert!(!Frame::parse(&again).is_ok_and(|frame| frame.fits(&again[HEADER_LEN..])));

    let mut ledger = Ledger::default();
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
    let slots =
        Vec::from_iter(ledger.indexes().flat_map(|(_, index)| index.iter()).map(|(_, slot)| slot.weight()));
    assert_eq!((ledger.live_shares, ledger.live_bytes), (slots.len() as u64, slots.iter().sum()));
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
            message.shares().map(|share| share.link()).collect()
        }
        Some(Record::Outcomes(outcomes)) => outcomes.map(|outcome| outcome.queue.link).collect(),
        Some(Record::Horizon(QueueId { link, .. }, _) | Record::Link(link, ..)) => vec![link],
        Some(Record::Orders(link, orders)) => orders.diverted_to().into_iter().chain([link]).collect(),
    }
}

/// The journal's view of the shares is the engine's, and rewriting them changes nothing else.
fn check_message(message: &Message<'_>, record: &[u8]) {
    let addressees: usize = message.shares().map(|share| share.addressees().count()).sum();
    assert!(
        record::message_length(message.bytes.len(), message.shares().count(), addressees) <= record.len()
    );
    let mut copy = record.to_vec();
    record::shares_mut(&mut copy).for_each(|mut share| share.set_position(7));
    let rewritten = Message::parse(&copy).unwrap();
    assert!(rewritten.shares().map(|share| share.position()).eq(message.shares().map(|_| 7)));
    assert_eq!((rewritten.bytes, rewritten.peer()), (message.bytes, message.peer()));
    assert_eq!(
        rewritten.original().map(|original| original.bytes),
        message.original().map(|original| original.bytes)
    );
    assert!(message.original().is_none_or(|original| original.bytes.len() == message.bytes.len()));
}
