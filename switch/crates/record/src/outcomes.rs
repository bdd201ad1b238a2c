//! The record that says how shares ended.

use super::*;

const OUTCOME_LEN: usize = 24;
/// What follows an outcome that has a carrier.
const CARRIER_LEN: usize = 4;
const OUTCOMES_LEN: usize = PREFIX_LEN + 8;

/// How a share left its queue, or the intercept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutcomeKind {
    Delivered {
        /// The link whose session took it, if that was not its own.
        via_link: Option<LinkId>,
        /// As written for that link. Networks bill by them.
        characters: u16,
    },
    Expired,
    Intercepted(Reason),
    /// An operator purged it from its queue, or discarded it from the intercept.
    Discarded,
    /// An operator's act ended it. The message record that takes its place comes next in the batch.
    Replaced(OperatorAction),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    pub id: MessageId,
    pub queue: QueueId,
    pub position: u64,
    pub kind: OutcomeKind,
    /// For a share that is intercepted: whether it may have left, and so may only leave again marked.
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

impl Iterator for Outcomes<'_> {
    type Item = Outcome;

    #[inline]
    fn next(&mut self) -> Option<Outcome> {
        let entry = self.entries.split_off(..OUTCOME_LEN)?;
        let delivered = |carrier| OutcomeKind::Delivered {
            via_link: carrier,
            characters: u16::from_le_bytes(field(entry, 6)),
        };
        let fate = match entry[5] {
            1 => delivered(None),
            2 => OutcomeKind::Expired,
            3 => OutcomeKind::Intercepted(Reason::from_record(entry[6], false)?),
            4 => OutcomeKind::Discarded,
            5 => OutcomeKind::Replaced(OperatorAction::from_code(entry[6])?),
            6 => delivered(Some(LinkId(u32_at(self.entries.split_off(..CARRIER_LEN)?, 0)))),
            _ => return None,
        };
        Some(Outcome {
            queue: queue_at(entry)?,
            kind: fate,
            possible_duplicate: entry[7] != 0 && !matches!(fate, OutcomeKind::Delivered { .. }),
            position: u64_at(entry, 8),
            id: MessageId(u64_at(entry, 16)),
        })
    }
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
        let marked = outcome.possible_duplicate.into();
        (entry[5], [entry[6], entry[7]]) = match outcome.kind {
            OutcomeKind::Delivered { via_link: None, characters } => (1, characters.to_le_bytes()),
            OutcomeKind::Expired => (2, [0, marked]),
            OutcomeKind::Intercepted(reason) => (3, [reason.to_record().0, marked]),
            OutcomeKind::Discarded => (4, [0, marked]),
            OutcomeKind::Replaced(act) => (5, [act.code(), marked]),
            OutcomeKind::Delivered { via_link: Some(_), characters } => (6, characters.to_le_bytes()),
        };
        set(&mut entry, 8, outcome.position.to_le_bytes());
        set(&mut entry, 16, outcome.id.0.to_le_bytes());
        out.extend_from_slice(&entry);
        if let OutcomeKind::Delivered { via_link: Some(carrier), .. } = outcome.kind {
            out.put_u32_le(carrier.0);
        }
    }
    let length = (out.len() - start) as u32;
    set(&mut out[start..], LENGTH, length.to_le_bytes());
}
