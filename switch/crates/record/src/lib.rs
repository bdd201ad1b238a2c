//! The records that the switch logs, the IDs in them, and the [`Log`](log::Log) trait through which they are stored.
//!
//! The engine writes records, the journal stores them, and both read them back. This crate is all that the two share.
//! docs/journal.md gives the layout of each record.

mod admin_state;
mod delivery_index;
mod header_template;
mod ids;
mod layout;
pub mod log;
mod message;
mod operator_action;
mod outcomes;
mod reason;
mod selection;

use bytes::BufMut;

pub use self::admin_state::{AdminState, DeliveryMode};
pub use self::delivery_index::{DeliveryIndex, IndexEntry, PayloadSource, RewriteSpans};
pub use self::header_template::*;
pub use self::ids::{LinkId, MessageId, NO_LINK, QueueId, WorkerId};
use self::layout::*;
pub use self::layout::{
    ADDRESSEE_LEN, DELIVERY_HEADER_LEN, MESSAGE_HEADER_LEN, ORIGINAL_HEADER_LEN, PREFIX_LEN,
    SEND_WATERMARK_LEN,
};
pub use self::message::*;
pub use self::operator_action::OperatorAction;
pub use self::outcomes::*;
pub use self::reason::Reason;
pub use self::selection::{QueueEntry, SelectedEntry, SkipReason};

/// How far one queue has been filled, and how far it may have been sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueuePositions {
    /// The position that the next delivery will get.
    pub tail: u64,
    /// No delivery at or past this position has been sent, except as a possible duplicate.
    pub send_watermark: u64,
}

/// A record of any kind, borrowed from its bytes.
pub enum Record<'a> {
    Message(MessageRecord<'a>),
    Outcomes(Outcomes<'a>),
    /// Moves a queue's [send watermark](QueuePositions::send_watermark).
    SendWatermark(QueueId, u64),
    /// Binds a link's number to its name, and gives the positions of its four queues.
    Link(LinkId, &'a str, [QueuePositions; 4]),
    /// Replaces a link's admin state.
    AdminState(LinkId, AdminState),
    /// Raft metadata, which only a cluster's journal reads.
    Replication(&'a [u8]),
}

impl<'a> Record<'a> {
    /// Reads one whole record. `None` if it is of no known kind, or too short for its kind.
    #[inline]
    pub fn parse(record: &'a [u8]) -> Option<Record<'a>> {
        let body = record.get(PREFIX_LEN..)?;
        match record[KIND] {
            MESSAGE => MessageRecord::parse(record).map(Record::Message),
            OUTCOMES => Outcomes::parse(record).map(Record::Outcomes),
            SEND_WATERMARK if record.len() == SEND_WATERMARK_LEN => {
                Some(Record::SendWatermark(queue_at(body)?, u64_at(body, 5)))
            }
            ADMIN_STATE if record.len() == ADMIN_STATE_LEN => {
                let delivery_mode = match body[4] {
                    0 => DeliveryMode::Normal,
                    1 => DeliveryMode::Held,
                    2 => DeliveryMode::Diverted(link_at(body, 6)),
                    _ => return None,
                };
                let state = AdminState { delivery_mode, intake_held: body[5] != 0 };
                Some(Record::AdminState(link_at(body, 0), state))
            }
            REPLICATION => Some(Record::Replication(body)),
            LINK => {
                let name = str::from_utf8(record.get(LINK_LEN..)?).ok()?;
                let at = |at| QueuePositions { tail: u64_at(body, at), send_watermark: u64_at(body, at + 8) };
                Some(Record::Link(link_at(body, 0), name, std::array::from_fn(|queue| at(4 + 16 * queue))))
            }
            _ => None,
        }
    }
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

/// Like [`split`], for records that are to be changed in place.
#[inline]
pub fn split_mut(mut batch: &mut [u8]) -> impl Iterator<Item = &mut [u8]> {
    std::iter::from_fn(move || batch.split_off_mut(..length(batch)?))
}

pub fn write_replication(out: &mut impl BufMut, parts: &[&[u8]]) {
    write_prefix(out, REPLICATION, PREFIX_LEN + parts.iter().map(|part| part.len()).sum::<usize>());
    parts.iter().for_each(|part| out.put_slice(part));
}

pub fn write_send_watermark(out: &mut impl BufMut, queue: QueueId, watermark: u64) {
    write_prefix(out, SEND_WATERMARK, SEND_WATERMARK_LEN);
    out.put_u32_le(queue.link.0);
    out.put_u8(queue.priority.index() as u8);
    out.put_u64_le(watermark);
}

pub fn write_admin_state(out: &mut impl BufMut, link: LinkId, state: AdminState) {
    write_prefix(out, ADMIN_STATE, ADMIN_STATE_LEN);
    out.put_u32_le(link.0);
    out.put_u8(match state.delivery_mode {
        DeliveryMode::Normal => 0,
        DeliveryMode::Held => 1,
        DeliveryMode::Diverted(_) => 2,
    });
    out.put_u8(state.intake_held.into());
    out.put_u32_le(state.diverted_to().unwrap_or(NO_LINK).0);
}

pub fn write_link(out: &mut impl BufMut, link: LinkId, name: &str, queues: [QueuePositions; 4]) {
    write_prefix(out, LINK, LINK_LEN + name.len());
    out.put_u32_le(link.0);
    for QueuePositions { tail, send_watermark } in queues {
        out.put_u64_le(tail);
        out.put_u64_le(send_watermark);
    }
    out.put_slice(name.as_bytes());
}
