//! How far back the archive is whole.

use matip_common::time::Timestamp;
use matip_record::MessageId;

use crate::filter::Matcher;

#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    /// It has every message that was accepted since. Of earlier ones it has only those that waited for long.
    pub oldest: Timestamp,
    /// Above the ID of every earlier one.
    pub first_id: MessageId,
    /// False if the journal began then, so that there are no earlier ones.
    pub has_predecessors: bool,
}

impl Coverage {
    /// Whether messages that fit may have left the archive.
    pub fn may_have_lost(&self, matcher: &Matcher) -> bool {
        self.has_predecessors
            && matcher.span.start < self.oldest
            && matcher.filter.id.first().is_none_or(|&lowest| lowest < self.first_id)
    }
}
