//! The record that says how deliveries ended.

use bytes::{BufMut, BytesMut};
use matip_common::time::Timestamp;

use crate::*;

const OUTCOME_LEN: usize = 24;
/// The size of the link number that follows an outcome with a `via_link`.
const VIA_LINK_LEN: usize = 4;
const OUTCOMES_LEN: usize = PREFIX_LEN + 8;

/// How a delivery left its queue or the intercept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutcomeKind {
    Delivered {
        /// The link whose session sent the message, if that was not the delivery's own link.
        via_link: Option<LinkId>,
        /// The length of the message as it was sent. Networks bill by characters.
        characters: u16,
    },
    Expired,
    Intercepted(Reason),
    /// An operator purged the delivery from its queue, or discarded it from the intercept.
    Discarded,
    /// An operator action ended the delivery. The message record that replaces it comes next in the batch.
    Replaced(OperatorAction),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub id: MessageId,
    pub queue: QueueId,
    pub position: u64,
    pub kind: OutcomeKind,
    /// For an intercepted delivery, whether it may have been sent, and so may only be sent again as a possible duplicate.
    pub possible_duplicate: bool,
}

/// The outcomes that one worker saw at one time.
#[derive(Clone)]
pub struct Outcomes<'a> {
    pub time: Timestamp,
    entries: &'a [u8],
}

impl<'a> Outcomes<'a> {
    #[inline]
    pub(super) fn parse(record: &'a [u8]) -> Option<Outcomes<'a>> {
        let entries = record.get(OUTCOMES_LEN..)?;
        Some(Outcomes { time: Timestamp(u64_at(record, PREFIX_LEN)), entries })
    }
}

impl Outcomes<'_> {
    /// Passes over outcomes of the commonest kind, a delivery by the link's own session, for as long as `is_handled` is
    /// true of their queue and position.
    #[inline]
    pub fn skip_delivered(&mut self, mut is_handled: impl FnMut(QueueId, u64) -> bool) {
        let skipped = self.entries.as_chunks::<OUTCOME_LEN>().0.iter().take_while(|&entry| {
            entry[5] == 1 && queue_at(entry).is_some_and(|queue| is_handled(queue, u64_at(entry, 8)))
        });
        self.entries = &self.entries[OUTCOME_LEN * skipped.count()..];
    }
}

impl Iterator for Outcomes<'_> {
    type Item = Outcome;

    #[inline]
    fn next(&mut self) -> Option<Outcome> {
        let entry = self.entries.split_off(..OUTCOME_LEN)?;
        let delivered =
            |via_link| OutcomeKind::Delivered { via_link, characters: u16::from_le_bytes(field(entry, 6)) };
        let kind = match entry[5] {
            1 => delivered(None),
            2 => OutcomeKind::Expired,
            3 => OutcomeKind::Intercepted(Reason::from_record(entry[6], false)?),
            4 => OutcomeKind::Discarded,
            5 => OutcomeKind::Replaced(OperatorAction::from_code(entry[6])?),
            6 => delivered(Some(link_at(self.entries.split_off(..VIA_LINK_LEN)?, 0))),
            _ => return None,
        };
        Some(Outcome {
            queue: queue_at(entry)?,
            kind,
            possible_duplicate: entry[7] != 0 && !matches!(kind, OutcomeKind::Delivered { .. }),
            position: u64_at(entry, 8),
            id: MessageId(u64_at(entry, 16)),
        })
    }
}

/// The most bytes that a record of `count` outcomes takes.
pub fn outcomes_length(count: usize) -> usize {
    OUTCOMES_LEN + count * (OUTCOME_LEN + VIA_LINK_LEN)
}

pub fn write_outcomes(out: &mut BytesMut, time: Timestamp, outcomes: &[Outcome]) {
    let mut writer = OutcomesWriter::default();
    outcomes.iter().for_each(|&outcome| writer.add(outcome));
    writer.finish(out, time);
}

/// Gathers outcomes for one record.
#[derive(Default)]
pub struct OutcomesWriter {
    entries: Vec<u8>,
}

impl OutcomesWriter {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The length that the record has by now.
    #[inline]
    pub fn length(&self) -> usize {
        OUTCOMES_LEN + self.entries.len()
    }

    #[inline(always)]
    pub fn add(&mut self, Outcome { id, queue, position, kind, possible_duplicate }: Outcome) {
        let marked = possible_duplicate.into();
        let (code, [low, high]) = match kind {
            OutcomeKind::Delivered { via_link: None, characters } => (1, characters.to_le_bytes()),
            OutcomeKind::Expired => (2, [0, marked]),
            OutcomeKind::Intercepted(reason) => (3, [reason.to_record().0, marked]),
            OutcomeKind::Discarded => (4, [0, marked]),
            OutcomeKind::Replaced(action) => (5, [action.code(), marked]),
            OutcomeKind::Delivered { via_link: Some(_), characters } => (6, characters.to_le_bytes()),
        };
        let details = u32::from_le_bytes([queue.priority.index() as u8, code, low, high]);
        let words = [u64::from(queue.link.0) | u64::from(details) << 32, position, id.0];
        self.entries.extend_from_slice(words.map(u64::to_le_bytes).as_flattened());
        if let OutcomeKind::Delivered { via_link: Some(via_link), .. } = kind {
            self.entries.extend_from_slice(&via_link.0.to_le_bytes());
        }
    }

    /// Appends the record, and begins another.
    pub fn finish(&mut self, out: &mut BytesMut, time: Timestamp) {
        write_prefix(out, OUTCOMES, self.length());
        out.put_u64_le(time.0);
        out.extend_from_slice(&self.entries);
        self.entries.clear();
    }
}
