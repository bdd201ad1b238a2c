//! A queue's send horizon, which decides what is marked as a possible duplicate after a crash.
//!
//! A share leaves unmarked only from below a horizon that has committed. So after a crash, whatever is
//! undelivered below the horizon may have left, and nothing above it has. The horizon runs a little ahead
//! of the sending, so that no message waits for it, and falls back when the link goes down.

use matip_common::limits;

const LEAST_REACH: u64 = 32;

pub struct Horizon {
    committed: u64,
    proposed: Option<u64>,
    /// How far ahead it is put. It grows when sending had to wait, and shrinks when it did not.
    reach: u64,
    starved: bool,
    /// Below this, a position is covered and calls for no new horizon.
    clear: u64,
    /// Nothing at or past this position has left and come back undelivered. What was delivered does not
    /// count: parallel sessions deliver past shares that have never left.
    untouched: u64,
    /// What lies below this may have left before start-up.
    suspect: u64,
}

impl Horizon {
    /// For a log that no restart will read.
    pub fn unlimited() -> Horizon {
        Horizon::recovered(u64::MAX, 0)
    }

    pub fn recovered(committed: u64, tail: u64) -> Horizon {
        let suspect = committed.min(tail);
        Horizon {
            clear: committed.saturating_sub(LEAST_REACH / 2),
            committed,
            proposed: None,
            reach: LEAST_REACH,
            starved: false,
            untouched: suspect,
            suspect,
        }
    }

    pub fn may_have_left(&self, position: u64) -> bool {
        position < self.suspect
    }

    /// Below this, a share may leave without a word to the horizon.
    #[inline]
    pub fn clear(&self) -> u64 {
        self.clear
    }

    /// A crash may find either the committed horizon or the proposed one, so both must cover it.
    #[inline]
    pub fn covers(&mut self, position: u64) -> bool {
        let covered = position < self.committed && self.proposed.is_none_or(|proposed| position < proposed);
        self.starved |= !covered;
        covered
    }

    #[inline]
    pub fn left(&mut self, position: u64) {
        self.untouched = self.untouched.max(position + 1);
    }

    /// The horizon to commit, if sending at `position` has come near this one.
    #[inline]
    pub fn advance(&mut self, position: u64) -> Option<u64> {
        if position < self.clear || self.proposed.is_some() {
            return None;
        }
        let reach =
            if std::mem::take(&mut self.starved) { self.reach * 2 } else { self.reach - self.reach / 16 };
        self.reach = reach.clamp(LEAST_REACH, limits::SEND_WATERMARK_LEAD);
        self.propose(position + self.reach)
    }

    /// The horizon to commit, if it is further ahead than a link with nothing lent needs.
    pub fn retreat(&mut self) -> Option<u64> {
        if self.committed <= self.untouched || self.proposed.is_some() {
            return None;
        }
        (self.reach, self.starved) = (LEAST_REACH, false);
        self.propose(self.untouched)
    }

    fn propose(&mut self, horizon: u64) -> Option<u64> {
        (self.proposed, self.clear) = (Some(horizon), self.committed.min(horizon));
        self.proposed
    }

    pub fn is_settled(&self) -> bool {
        self.proposed.is_none()
    }

    pub fn commit(&mut self) {
        self.committed = self.proposed.take().unwrap_or(self.committed);
        self.clear = self.committed.saturating_sub(self.reach / 2);
    }
}
