//! The records of the log, as bytes. The engine writes them, and reads them back once they are committed.
//!
//! docs/journal.md gives the layout. Numbers are little-endian. Every record starts with its checksum,
//! length and kind; the checksum, like a share's position, is left for the journal to fill in.

mod sequel;

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use bytes::{BufMut, BytesMut};

pub use self::sequel::{Part, restamp, set_possible_duplicate};
use super::{Act, Delivery, LinkId, Orders, Reason};
use crate::time::Timestamp;
use crate::wire::{Address, Priority};

const LENGTH: usize = 4;
const KIND: usize = 8;
/// Checksum, length and kind.
pub const PREFIX_LEN: usize = 9;

const MESSAGE: u8 = 1;
const OUTCOMES: u8 = 2;
const HORIZON: u8 = 3;
const LINK: u8 = 4;
const ORDERS: u8 = 5;
const REPLICATION: u8 = 7;

// Offsets in a message record.
const PRIORITY: usize = 9;
const FLAGS: usize = 10;
const ACT: usize = 11;
const SOURCE: usize = 12;
const ID: usize = 16;
const TIME: usize = 24;
const PARENT: usize = 32;
const PEER: usize = 40;
const TEXT_LENGTH: usize = 60;
pub const MESSAGE_LEN: usize = 64;

const POSSIBLE_DUPLICATE: u8 = 1;
const CARRIED: u8 = 2;
const TRANSLATED: u8 = 4;
const HAS_PARENT: u8 = 8;
/// What stands before the bytes of an [`Original`]. It is longer than an addressee, so it never passes for one.
const ORIGINAL_LEN: usize = 9;

// Offsets in a share.
const SHARE_FLAGS: usize = 4;
const SHARE_REASON: usize = 5;
const SHARE_COUNT: usize = 6;
const SHARE_POSITION: usize = 8;
pub const SHARE_LEN: usize = 16;
pub const ADDRESSEE_LEN: usize = 8;

const VERBATIM: u8 = 1;
const SETTLED: u8 = 2;
const COPY: u8 = 4;
const MARKED: u8 = 8;
const READDRESSED: u8 = 16;

const OUTCOME_LEN: usize = 24;
/// What follows an outcome that has a carrier.
const CARRIER_LEN: usize = 4;
const OUTCOMES_LEN: usize = PREFIX_LEN + 8;
pub const HORIZON_LEN: usize = PREFIX_LEN + 13;
const ORDERS_LEN: usize = PREFIX_LEN + 10;
const LINK_LEN: usize = PREFIX_LEN + 4 + 16 * Priority::ALL.len();

/// Stands for the link of a share that has none: intercepted on arrival, or not ours.
pub const NO_LINK: LinkId = LinkId(u32::MAX);

/// A message's name for life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId(pub u64);

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "M{:012X}", self.0)
    }
}

impl FromStr for MessageId {
    type Err = &'static str;

    /// Takes either letter case, and needs no leading zeros.
    fn from_str(text: &str) -> Result<MessageId, Self::Err> {
        let digits = text.strip_prefix(['M', 'm']).filter(|digits| !digits.starts_with('+'));
        let number = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        number.map(MessageId).ok_or("a message ID is M and hexadecimal digits, such as M00000000002A")
    }
}

/// One of a link's four queues. The shares that enter it are numbered from zero: their positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueId {
    pub link: LinkId,
    pub priority: Priority,
}

/// How a share left its queue, or the intercept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Delivered {
        /// The link whose session took it, if that was not its own.
        carrier: Option<LinkId>,
        /// As written for that link. Networks bill by them.
        characters: u16,
    },
    Expired,
    Intercepted(Reason),
    /// An operator purged it from its queue, or discarded it from the intercept.
    Discarded,
    /// An operator's act ended it. The message record that takes its place comes next in the batch.
    Replaced(Act),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub id: MessageId,
    pub queue: QueueId,
    pub position: u64,
    pub fate: Fate,
    /// For a share that is intercepted: whether it may have left, and so may only leave again marked.
    pub marked: bool,
}

/// Where a queue stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// The position that the next share will get.
    pub tail: u64,
    /// No share at or past this position has left unmarked.
    pub horizon: u64,
}

pub enum Record<'a> {
    Message(Message<'a>),
    Outcomes(Outcomes<'a>),
    Horizon(QueueId, u64),
    /// Binds a link's number to its name, and says where its queues stand.
    Link(LinkId, &'a str, [Marks; 4]),
    /// Replaces a link's orders.
    Orders(LinkId, Orders),
    /// The journal's own, in a cluster.
    Replication(&'a [u8]),
}

#[inline]
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    bytes[at..at + N].try_into().expect("the range has N bytes")
}

#[inline]
fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(field(bytes, at))
}

#[inline]
fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(field(bytes, at))
}

#[inline]
fn set<const N: usize>(bytes: &mut [u8], at: usize, value: [u8; N]) {
    bytes[at..at + N].copy_from_slice(&value);
}

/// The length of the record that `bytes` start with, if they hold all of it.
#[inline]
pub fn length(bytes: &[u8]) -> Option<usize> {
    let length = u32_at(bytes.get(..PREFIX_LEN)?, LENGTH) as usize;
    (PREFIX_LEN..=bytes.len()).contains(&length).then_some(length)
}

/// Cuts a batch into its records.
#[inline]
pub fn split(mut batch: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || batch.split_off(..length(batch)?))
}

impl<'a> Record<'a> {
    /// Reads one whole record. `None` if it is of no known kind, or too short for its kind.
    pub fn parse(record: &'a [u8]) -> Option<Record<'a>> {
        let body = record.get(PREFIX_LEN..)?;
        match record[KIND] {
            MESSAGE => Message::parse(record).map(Record::Message),
            OUTCOMES => {
                let entries = record.get(OUTCOMES_LEN..)?;
                Some(Record::Outcomes(Outcomes { time: Timestamp(u64_at(body, 0)), entries }))
            }
            HORIZON if record.len() == HORIZON_LEN => Some(Record::Horizon(queue_at(body)?, u64_at(body, 5))),
            ORDERS if record.len() == ORDERS_LEN => {
                let delivery = match body[4] {
                    0 => Delivery::Usual,
                    1 => Delivery::Held,
                    2 => Delivery::Diverted(LinkId(u32_at(body, 6))),
                    _ => return None,
                };
                Some(Record::Orders(LinkId(u32_at(body, 0)), Orders { delivery, intake_held: body[5] != 0 }))
            }
            REPLICATION => Some(Record::Replication(body)),
            LINK => {
                let name = str::from_utf8(record.get(LINK_LEN..)?).ok()?;
                let marks = |n| Marks { tail: u64_at(body, 4 + 16 * n), horizon: u64_at(body, 12 + 16 * n) };
                Some(Record::Link(LinkId(u32_at(body, 0)), name, std::array::from_fn(marks)))
            }
            _ => None,
        }
    }
}

fn queue_at(bytes: &[u8]) -> Option<QueueId> {
    Some(QueueId { link: LinkId(u32_at(bytes, 0)), priority: Priority::from_index(bytes[4].into())? })
}

/// A message as it arrived, with the result of routing it.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    head: &'a [u8; MESSAGE_LEN],
    shares: &'a [u8],
    pub priority: Priority,
    /// Envelope and text in ASCII, without a BATAP trailer.
    pub bytes: &'a [u8],
}

impl<'a> Message<'a> {
    #[inline]
    pub fn parse(record: &'a [u8]) -> Option<Message<'a>> {
        let (head, rest) =
            record.split_first_chunk::<MESSAGE_LEN>().filter(|(head, _)| head[KIND] == MESSAGE)?;
        let (bytes, shares) = rest.split_at_checked(u32_at(head, TEXT_LENGTH) as usize)?;
        Some(Message { head, shares, priority: Priority::from_index(head[PRIORITY].into())?, bytes })
    }

    #[inline]
    pub fn id(&self) -> MessageId {
        MessageId(u64_at(self.head, ID))
    }

    #[inline]
    pub fn received(&self) -> Timestamp {
        Timestamp(u64_at(self.head, TIME))
    }

    /// The operator's act that wrote this record, unless a peer or the switch sent the message.
    #[inline]
    pub fn act(&self) -> Option<Act> {
        Act::from_code(self.head[ACT])
    }

    /// The message that this one is an edit or a resend of.
    pub fn parent(&self) -> Option<MessageId> {
        (self.head[FLAGS] & HAS_PARENT != 0).then(|| MessageId(u64_at(self.head, PARENT)))
    }

    pub fn source(&self) -> LinkId {
        LinkId(u32_at(self.head, SOURCE))
    }

    pub fn peer(&self) -> SocketAddr {
        let address = Ipv6Addr::from(field::<16>(self.head, PEER)).to_canonical();
        SocketAddr::new(address, u16::from_le_bytes(field(self.head, PEER + 16)))
    }

    /// Whether it came with BATAP's `P` flag, or may have left before an operator's act.
    #[inline]
    pub fn possible_duplicate(&self) -> bool {
        self.head[FLAGS] & POSSIBLE_DUPLICATE != 0
    }

    /// Whether it came in ASCII, without the `P` flag, and not by an operator's act.
    #[inline]
    pub fn is_plain(&self) -> bool {
        let unusual = u16::from_le_bytes([POSSIBLE_DUPLICATE | TRANSLATED, u8::MAX]);
        u16::from_le_bytes([self.head[FLAGS], self.head[ACT]]) & unusual == 0
    }

    #[inline]
    pub fn is_translated(&self) -> bool {
        self.head[FLAGS] & TRANSLATED != 0
    }

    /// What arrived, if that was not ASCII.
    pub fn original(&self) -> Option<Original<'a>> {
        let (head, bytes) = self.split_shares().1.split_first_chunk::<ORIGINAL_LEN>()?;
        Some(Original { fingerprint: u64_at(head, 0), replacement: head[8], bytes })
    }

    /// The shares, and the original that may follow them.
    #[inline]
    fn split_shares(&self) -> (&'a [u8], &'a [u8]) {
        if !self.is_translated() {
            return (self.shares, &[]);
        }
        self.shares
            .len()
            .checked_sub(ORIGINAL_LEN + self.bytes.len())
            .map_or((&[], &[]), |end| self.shares.split_at(end))
    }

    /// Whether it has been through a journal, and so its shares have their positions.
    pub fn is_stamped(&self) -> bool {
        u32_at(self.head, 0) != 0
    }

    /// Whether this is retention's copy of an earlier record.
    pub fn carried(&self) -> bool {
        self.head[FLAGS] & CARRIED != 0
    }

    /// Appends the whole record.
    pub fn copy_to(&self, out: &mut Vec<u8>) {
        [self.head, self.bytes, self.shares].iter().for_each(|part| out.extend_from_slice(part));
    }

    /// Its only share, if it has one with one addressee.
    #[inline]
    pub fn single_share(&self) -> Option<Share<'a>> {
        let (head, addressees) =
            self.shares.split_first_chunk().filter(|(_, addressees)| addressees.len() == 8)?;
        Some(Share { head, addressees })
    }

    #[inline]
    pub fn shares(&self) -> impl Iterator<Item = Share<'a>> + use<'a> {
        let mut rest = self.split_shares().0;
        std::iter::from_fn(move || {
            let (head, addressees) = rest.split_off(..share_length(rest)?)?.split_first_chunk()?;
            Some(Share { head, addressees })
        })
    }
}

/// A message in the coding that it arrived in, byte for byte beside its translation.
#[derive(Clone, Copy)]
pub struct Original<'a> {
    /// That of the coding.
    pub fingerprint: u64,
    /// The coding's own `?`. Any other byte that was translated to one is a character that ASCII lacks.
    pub replacement: u8,
    pub bytes: &'a [u8],
}

impl Original<'_> {
    pub fn write(&self, out: &mut impl BufMut) {
        out.put_u64_le(self.fingerprint);
        out.put_u8(self.replacement);
        out.put_slice(self.bytes);
    }
}

#[inline]
fn share_length(bytes: &[u8]) -> Option<usize> {
    Some(
        SHARE_LEN
            + ADDRESSEE_LEN * usize::from(u16::from_le_bytes(field(bytes.get(..SHARE_LEN)?, SHARE_COUNT))),
    )
}

/// The addressees of a message that go one way.
#[derive(Clone, Copy)]
pub struct Share<'a> {
    head: &'a [u8; SHARE_LEN],
    addressees: &'a [u8],
}

impl<'a> Share<'a> {
    #[inline]
    pub fn link(&self) -> LinkId {
        LinkId(u32_at(self.head, 0))
    }

    #[inline]
    pub fn position(&self) -> u64 {
        u64_at(self.head, SHARE_POSITION)
    }

    /// Whether the message leaves byte for byte.
    #[inline]
    pub fn verbatim(&self) -> bool {
        self.head[SHARE_FLAGS] & VERBATIM != 0
    }

    /// Whether a `[[copy]]` rule asked for it, so that its addressees are served by other shares.
    #[inline]
    pub fn is_copy(&self) -> bool {
        self.head[SHARE_FLAGS] & COPY != 0
    }

    /// Whether nothing is left to do: the addressees are not ours, or were served before the record was
    /// carried forward.
    #[inline]
    pub fn settled(&self) -> bool {
        self.head[SHARE_FLAGS] & SETTLED != 0
    }

    /// Whether an operator gave it addressees that the envelope need not name.
    #[inline]
    pub fn is_readdressed(&self) -> bool {
        self.head[SHARE_FLAGS] & READDRESSED != 0
    }

    /// Whether both are the same share of the same record.
    pub fn is(&self, other: &Share<'_>) -> bool {
        (self.head, self.addressees) == (other.head, other.addressees)
    }

    /// Whether it may have left before it was intercepted.
    pub fn marked(&self) -> bool {
        self.head[SHARE_FLAGS] & MARKED != 0
    }

    /// Why the share is in the intercept, if it is.
    #[inline]
    pub fn reason(&self) -> Option<Reason> {
        Reason::from_code(self.head[SHARE_REASON])
    }

    pub fn addressees(&self) -> impl Iterator<Item = Address> + use<'a> {
        self.addressees.as_chunks().0.iter().filter_map(|&bytes| Address::from_array(bytes))
    }
}

/// The part of a share that the journal may rewrite.
pub struct ShareMut<'a>(&'a mut [u8]);

impl ShareMut<'_> {
    #[inline]
    pub fn get(&self) -> Share<'_> {
        let (head, addressees) = self.0.split_first_chunk().expect("a share has a head");
        Share { head, addressees }
    }

    #[inline]
    pub fn set_position(&mut self, position: u64) {
        set(self.0, SHARE_POSITION, position.to_le_bytes());
    }

    /// It no longer leaves byte for byte.
    pub fn rewrite(&mut self) {
        self.0[SHARE_FLAGS] &= !VERBATIM;
    }

    pub fn settle(&mut self) {
        self.0[SHARE_FLAGS] |= SETTLED;
    }

    pub fn intercept(&mut self, reason: Reason, marked: bool) {
        self.0[SHARE_REASON] = reason.code();
        self.0[SHARE_FLAGS] |= if marked { MARKED } else { 0 };
    }
}

/// The shares of `record`, which are none unless it is a message.
#[inline]
pub fn shares_mut(record: &mut [u8]) -> impl Iterator<Item = ShareMut<'_>> {
    let (start, length) = Message::parse(record)
        .map_or((0, 0), |message| (MESSAGE_LEN + message.bytes.len(), message.split_shares().0.len()));
    let mut rest = &mut record[start..][..length];
    std::iter::from_fn(move || rest.split_off_mut(..share_length(rest)?).map(ShareMut))
}

pub fn set_carried(message: &mut [u8]) {
    message[FLAGS] |= CARRIED;
}

/// What all the records of one session's messages have in common.
pub struct Letterhead([u8; MESSAGE_LEN]);

/// What is known of a message on arrival.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub bytes: &'a [u8],
    pub possible_duplicate: bool,
}

impl Letterhead {
    pub fn new(source: LinkId, peer: SocketAddr) -> Letterhead {
        let mut head = [0; MESSAGE_LEN];
        head[KIND] = MESSAGE;
        set(&mut head, SOURCE, source.0.to_le_bytes());
        let address = match peer.ip() {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        set(&mut head, PEER, address.octets());
        set(&mut head, PEER + 16, peer.port().to_le_bytes());
        Letterhead(head)
    }

    /// Says whether its records end in an [`Original`].
    pub fn translated(mut self, translated: bool) -> Letterhead {
        self.0[FLAGS] |= if translated { TRANSLATED } else { 0 };
        self
    }

    #[inline]
    pub fn is_translated(&self) -> bool {
        self.0[FLAGS] & TRANSLATED != 0
    }

    #[inline]
    pub fn source(&self) -> LinkId {
        LinkId(u32_at(&self.0, SOURCE))
    }

    /// Writes a message record of `length` bytes up to its shares, which [`write_share`] adds.
    #[inline(always)]
    pub fn write(&self, out: &mut BytesMut, length: usize, stamp: Stamp, arrival: Arrival<'_>) {
        let start = out.len();
        out.extend_from_slice(&self.0);
        let head = &mut out[start..][..MESSAGE_LEN];
        set(head, LENGTH, (length as u32).to_le_bytes());
        head[PRIORITY] = stamp.priority.index() as u8;
        if arrival.possible_duplicate {
            head[FLAGS] |= POSSIBLE_DUPLICATE;
        }
        set(head, ID, stamp.id.0.to_le_bytes());
        set(head, TIME, stamp.received.0.to_le_bytes());
        set(head, TEXT_LENGTH, (arrival.bytes.len() as u32).to_le_bytes());
        out.extend_from_slice(arrival.bytes);
    }
}

/// What the switch adds to a message on arrival.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub id: MessageId,
    pub received: Timestamp,
    pub priority: Priority,
}

#[inline]
pub fn message_length(bytes: usize, shares: usize, addressees: usize) -> usize {
    MESSAGE_LEN + bytes + shares * SHARE_LEN + addressees * 8
}

/// A share with neither a link nor a reason is not ours.
#[inline(always)]
pub fn write_share(out: &mut BytesMut, link: LinkId, reason: Option<Reason>, verbatim: bool, to: &[Address]) {
    let mut head = [0; SHARE_LEN];
    set(&mut head, 0, link.0.to_le_bytes());
    let settled = link == NO_LINK && reason.is_none();
    head[SHARE_FLAGS] = if verbatim { VERBATIM } else { 0 } | if settled { SETTLED } else { 0 };
    head[SHARE_REASON] = reason.map_or(0, Reason::code);
    let count = u16::try_from(to.len()).expect("the router limits the addressees of a message");
    set(&mut head, SHARE_COUNT, count.to_le_bytes());
    if let [only] = to {
        return out.extend_from_slice([field(&head, 0), field(&head, 8), only.to_array()].as_flattened());
    }
    out.extend_from_slice(&head);
    for address in to {
        out.extend_from_slice(&address.to_array());
    }
}

/// Marks the share just written, for `addressees` addressees, as a copy.
pub fn set_copy(out: &mut [u8], addressees: usize) {
    out[out.len() - 8 * addressees - SHARE_LEN + SHARE_FLAGS] |= COPY;
}

/// The outcomes that one worker saw at one time.
#[derive(Clone)]
pub struct Outcomes<'a> {
    pub time: Timestamp,
    entries: &'a [u8],
}

impl Iterator for Outcomes<'_> {
    type Item = Outcome;

    #[inline]
    fn next(&mut self) -> Option<Outcome> {
        let entry = self.entries.split_off(..OUTCOME_LEN)?;
        let delivered =
            |carrier| Fate::Delivered { carrier, characters: u16::from_le_bytes(field(entry, 6)) };
        let fate = match entry[5] {
            1 => delivered(None),
            2 => Fate::Expired,
            3 => Fate::Intercepted(Reason::from_code(entry[6])?),
            4 => Fate::Discarded,
            5 => Fate::Replaced(Act::from_code(entry[6])?),
            6 => delivered(Some(LinkId(u32_at(self.entries.split_off(..CARRIER_LEN)?, 0)))),
            _ => return None,
        };
        Some(Outcome {
            queue: queue_at(entry)?,
            fate,
            marked: entry[7] != 0 && !matches!(fate, Fate::Delivered { .. }),
            position: u64_at(entry, 8),
            id: MessageId(u64_at(entry, 16)),
        })
    }
}

fn write_prefix(out: &mut impl BufMut, kind: u8, length: usize) {
    out.put_u32_le(0);
    out.put_u32_le(length as u32);
    out.put_u8(kind);
}

/// The most that so many outcomes take.
pub fn outcomes_length(count: usize) -> usize {
    OUTCOMES_LEN + count * (OUTCOME_LEN + CARRIER_LEN)
}

pub fn write_outcomes(out: &mut BytesMut, time: Timestamp, outcomes: &[Outcome]) {
    let start = out.len();
    write_prefix(out, OUTCOMES, 0);
    out.put_u64_le(time.0);
    for outcome in outcomes {
        let mut entry = [0; OUTCOME_LEN];
        set(&mut entry, 0, outcome.queue.link.0.to_le_bytes());
        entry[4] = outcome.queue.priority.index() as u8;
        let marked = outcome.marked.into();
        (entry[5], [entry[6], entry[7]]) = match outcome.fate {
            Fate::Delivered { carrier: None, characters } => (1, characters.to_le_bytes()),
            Fate::Expired => (2, [0, marked]),
            Fate::Intercepted(reason) => (3, [reason.code(), marked]),
            Fate::Discarded => (4, [0, marked]),
            Fate::Replaced(act) => (5, [act.code(), marked]),
            Fate::Delivered { carrier: Some(_), characters } => (6, characters.to_le_bytes()),
        };
        set(&mut entry, 8, outcome.position.to_le_bytes());
        set(&mut entry, 16, outcome.id.0.to_le_bytes());
        out.extend_from_slice(&entry);
        if let Fate::Delivered { carrier: Some(carrier), .. } = outcome.fate {
            out.put_u32_le(carrier.0);
        }
    }
    let length = (out.len() - start) as u32;
    set(&mut out[start..], LENGTH, length.to_le_bytes());
}

pub fn write_replication(out: &mut impl BufMut, parts: &[&[u8]]) {
    write_prefix(out, REPLICATION, PREFIX_LEN + parts.iter().map(|part| part.len()).sum::<usize>());
    parts.iter().for_each(|part| out.put_slice(part));
}

pub fn write_horizon(out: &mut impl BufMut, queue: QueueId, horizon: u64) {
    write_prefix(out, HORIZON, HORIZON_LEN);
    out.put_u32_le(queue.link.0);
    out.put_u8(queue.priority.index() as u8);
    out.put_u64_le(horizon);
}

pub fn write_orders(out: &mut impl BufMut, link: LinkId, orders: Orders) {
    write_prefix(out, ORDERS, ORDERS_LEN);
    out.put_u32_le(link.0);
    out.put_u8(match orders.delivery {
        Delivery::Usual => 0,
        Delivery::Held => 1,
        Delivery::Diverted(_) => 2,
    });
    out.put_u8(orders.intake_held.into());
    out.put_u32_le(orders.diverted_to().unwrap_or(NO_LINK).0);
}

pub fn write_link(out: &mut impl BufMut, link: LinkId, name: &str, marks: [Marks; 4]) {
    write_prefix(out, LINK, LINK_LEN + name.len());
    out.put_u32_le(link.0);
    for Marks { tail, horizon } in marks {
        out.put_u64_le(tail);
        out.put_u64_le(horizon);
    }
    out.put_slice(name.as_bytes());
}
