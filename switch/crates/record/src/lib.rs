//! The records of the log, as bytes. The engine writes them, and reads them back once they are committed.
//!
//! docs/journal.md gives the layout. Numbers are little-endian. Every record starts with its checksum,
//! length and kind; the checksum, like a share's position, is left for the journal to fill in.

mod act;
mod letterhead;
mod link_id;
pub mod log;
mod message;
mod orders;
mod outcomes;
mod plain;
mod reason;
mod selection;
mod sequel;
mod worker_id;

use std::fmt;
use std::str::FromStr;

use bytes::{BufMut, BytesMut};
use matip_common::time::Timestamp;
use matip_wire::{Address, Priority};

pub use self::act::OperatorAction;
pub use self::letterhead::*;
pub use self::link_id::LinkId;
pub use self::message::*;
pub use self::orders::{AdminState, DeliveryMode};
pub use self::outcomes::*;
pub use self::plain::*;
pub use self::reason::Reason;
pub use self::selection::{QueueEntry, SelectedEntry, SkipReason};
pub use self::sequel::*;
pub use self::worker_id::WorkerId;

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
pub const MESSAGE_HEADER_LEN: usize = 64;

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
pub const DELIVERY_HEADER_LEN: usize = 16;
pub const ADDRESSEE_LEN: usize = 8;

const VERBATIM: u8 = 1;
const SETTLED: u8 = 2;
const COPY: u8 = 4;
const MARKED: u8 = 8;
const READDRESSED: u8 = 16;
const SPECIAL_REASON: u8 = 32;

pub const SEND_WATERMARK_LEN: usize = PREFIX_LEN + 13;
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

/// Where a queue stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueuePositions {
    /// The position that the next share will get.
    pub tail: u64,
    /// No share at or past this position has left unmarked.
    pub send_watermark: u64,
}

pub enum Record<'a> {
    Message(MessageRecord<'a>),
    Outcomes(Outcomes<'a>),
    SendWatermark(QueueId, u64),
    /// Binds a link's number to its name, and says where its queues stand.
    Link(LinkId, &'a str, [QueuePositions; 4]),
    /// Replaces a link's orders.
    AdminState(LinkId, AdminState),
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
            MESSAGE => MessageRecord::parse(record).map(Record::Message),
            OUTCOMES => Outcomes::parse(record).map(Record::Outcomes),
            HORIZON if record.len() == SEND_WATERMARK_LEN => {
                Some(Record::SendWatermark(queue_at(body)?, u64_at(body, 5)))
            }
            ORDERS if record.len() == ORDERS_LEN => {
                let delivery = match body[4] {
                    0 => DeliveryMode::Normal,
                    1 => DeliveryMode::Held,
                    2 => DeliveryMode::Diverted(LinkId(u32_at(body, 6))),
                    _ => return None,
                };
                Some(Record::AdminState(
                    LinkId(u32_at(body, 0)),
                    AdminState { delivery_mode: delivery, intake_held: body[5] != 0 },
                ))
            }
            REPLICATION => Some(Record::Replication(body)),
            LINK => {
                let name = str::from_utf8(record.get(LINK_LEN..)?).ok()?;
                let marks = |n| QueuePositions {
                    tail: u64_at(body, 4 + 16 * n),
                    send_watermark: u64_at(body, 12 + 16 * n),
                };
                Some(Record::Link(LinkId(u32_at(body, 0)), name, std::array::from_fn(marks)))
            }
            _ => None,
        }
    }
}

fn set_reason(share: &mut [u8], reason: Reason) {
    let (code, special) = reason.to_record();
    share[SHARE_REASON] = code;
    share[SHARE_FLAGS] |= if special { SPECIAL_REASON } else { 0 };
}

#[inline]
fn queue_at(bytes: &[u8]) -> Option<QueueId> {
    Some(QueueId { link: LinkId(u32_at(bytes, 0)), priority: Priority::from_index(bytes[4].into())? })
}

#[inline]
fn write_prefix(out: &mut impl BufMut, kind: u8, length: usize) {
    out.put_u32_le(0);
    out.put_u32_le(length as u32);
    out.put_u8(kind);
}

pub fn write_replication(out: &mut impl BufMut, parts: &[&[u8]]) {
    write_prefix(out, REPLICATION, PREFIX_LEN + parts.iter().map(|part| part.len()).sum::<usize>());
    parts.iter().for_each(|part| out.put_slice(part));
}

pub fn write_send_watermark(out: &mut impl BufMut, queue: QueueId, horizon: u64) {
    write_prefix(out, HORIZON, SEND_WATERMARK_LEN);
    out.put_u32_le(queue.link.0);
    out.put_u8(queue.priority.index() as u8);
    out.put_u64_le(horizon);
}

pub fn write_admin_state(out: &mut impl BufMut, link: LinkId, orders: AdminState) {
    write_prefix(out, ORDERS, ORDERS_LEN);
    out.put_u32_le(link.0);
    out.put_u8(match orders.delivery_mode {
        DeliveryMode::Normal => 0,
        DeliveryMode::Held => 1,
        DeliveryMode::Diverted(_) => 2,
    });
    out.put_u8(orders.intake_held.into());
    out.put_u32_le(orders.diverted_to().unwrap_or(NO_LINK).0);
}

pub fn write_link(out: &mut impl BufMut, link: LinkId, name: &str, marks: [QueuePositions; 4]) {
    write_prefix(out, LINK, LINK_LEN + name.len());
    out.put_u32_le(link.0);
    for QueuePositions { tail, send_watermark: horizon } in marks {
        out.put_u64_le(tail);
        out.put_u64_le(horizon);
    }
    out.put_slice(name.as_bytes());
}
