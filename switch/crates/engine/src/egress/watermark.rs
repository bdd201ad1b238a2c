//! A queue's send watermark, which decides what is marked as a possible duplicate after a crash.
//!
//! A delivery is sent unmarked only from below a watermark that has committed. So after a crash, whatever is
//! undelivered below the watermark may have been sent, and nothing above it has. The watermark runs a little ahead of
//! the sending, so that no message waits for it, and falls back when the link goes down.

use matip_common::limits;

const MIN_LEAD: u64 = 32;

#[derive(Default)]
pub struct SendWatermark {
    committed: u64,
    proposed: Option<u64>,
    /// How far ahead the watermark is put. The lead grows when sending had to wait, and shrinks when it did not.
    lead: u64,
    had_to_wait: bool,
    /// A delivery below this position may be sent without a change of the watermark.
    pub(super) clear_below: u64,
    /// Nothing from this position on has been sent and come back undelivered. What was delivered does not count,
    /// since parallel sessions deliver past messages that were never sent.
    unsent_from: u64,
    /// What lies below this may have been sent before start-up.
    suspect_below: u64,
}

impl SendWatermark {
    pub fn recovered(committed: u64, tail: u64) -> SendWatermark {
        SendWatermark {
            committed,
            lead: MIN_LEAD,
            clear_below: committed.saturating_sub(MIN_LEAD / 2),
            unsent_from: committed.min(tail),
            suspect_below: committed.min(tail),
            ..SendWatermark::default()
        }
    }

    /// Whether the delivery at `position` may have been sent before start-up.
    pub fn may_have_been_sent(&self, position: u64) -> bool {
        position < self.suspect_below
    }

    /// A crash may find either the committed watermark or the proposed one, so both must cover the position.
    pub fn covers(&mut self, position: u64) -> bool {
        let covered = position < self.committed && self.proposed.is_none_or(|proposed| position < proposed);
        self.had_to_wait |= !covered;
        covered
    }

    /// The delivery at `position` was sent, and has come back undelivered.
    pub fn note_returned(&mut self, position: u64) {
        self.unsent_from = self.unsent_from.max(position + 1);
    }

    /// The watermark to commit, if sending at `position` has come near the present one.
    pub fn raise(&mut self, position: u64) -> Option<u64> {
        if position < self.clear_below || self.proposed.is_some() {
            return None;
        }
        let lead =
            if std::mem::take(&mut self.had_to_wait) { self.lead * 2 } else { self.lead - self.lead / 16 };
        self.lead = lead.clamp(MIN_LEAD, limits::SEND_WATERMARK_LEAD);
        self.propose(position + self.lead)
    }

    /// The watermark to commit, if the present one is further ahead than a link with nothing in flight needs.
    pub fn lower(&mut self) -> Option<u64> {
        if self.committed <= self.unsent_from || self.proposed.is_some() {
            return None;
        }
        (self.lead, self.had_to_wait) = (MIN_LEAD, false);
        self.propose(self.unsent_from)
    }

    fn propose(&mut self, watermark: u64) -> Option<u64> {
        (self.proposed, self.clear_below) = (Some(watermark), self.committed.min(watermark));
        self.proposed
    }

    pub fn is_settled(&self) -> bool {
        self.proposed.is_none()
    }

    pub fn commit(&mut self) {
        self.committed = self.proposed.take().unwrap_or(self.committed);
        self.clear_below = self.committed.saturating_sub(self.lead / 2);
    }
}
