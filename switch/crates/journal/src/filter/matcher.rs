//! Holds a filter against message records.

use std::ops::Range;

use matip_common::time::Timestamp;
use matip_record::{Delivery, LinkId, MessageRecord, Reason};
use matip_wire::envelope::PartialEnvelope;
use matip_wire::{Address, Pattern};

use super::Filter;

/// A filter with its links by number.
#[derive(Clone, Debug)]
pub struct Matcher {
    /// Its IDs are sorted.
    pub filter: Filter,
    pub from: Option<LinkId>,
    pub link: Option<LinkId>,
    pub span: Range<Timestamp>,
}

impl Filter {
    /// `names` are the links', by number.
    pub fn bind(mut self, names: &[String]) -> Result<Matcher, String> {
        let number =
            |name: &Option<String>| name.as_deref().map(|name| LinkId::named(name, names)).transpose();
        let span = self.since.map_or(Timestamp(0), |since| since.0)
            ..self.until.map_or(Timestamp(u64::MAX), |until| until.0);
        if span.start > span.end {
            return Err("`since` is later than `until`".into());
        }
        self.id.sort_unstable();
        Ok(Matcher { from: number(&self.from)?, link: number(&self.link)?, span, filter: self })
    }
}

impl Matcher {
    /// Whether the message fits in all that its shares have in common.
    pub fn matches_message(&self, message: &MessageRecord<'_>) -> bool {
        let Filter { id, origin, priority, message_type, text, .. } = &self.filter;
        let fits_outline = |outline: PartialEnvelope<'_>| {
            fits_any(origin, outline.origin)
                && message_type
                    .as_ref()
                    .is_none_or(|word| word.as_bytes().eq_ignore_ascii_case(outline.message_type))
        };
        (id.is_empty() || id.binary_search(&message.id()).is_ok())
            && self.span.contains(&message.received())
            && self.from.is_none_or(|from| from == message.source())
            && priority.is_none_or(|priority| priority == message.priority)
            && ((origin.is_empty() && message_type.is_none())
                || fits_outline(PartialEnvelope::of(message.bytes)))
            && text.as_ref().is_none_or(|text| contains(message.bytes, text.as_bytes()))
    }

    /// Whether one of its shares fits in the rest. `reason` is why that is in the intercept.
    pub fn matches_delivery(&self, share: &Delivery<'_>, reason: Option<Reason>) -> bool {
        self.link.is_none_or(|link| link == share.link())
            && self.filter.reason.is_none_or(|wanted| reason == Some(wanted))
            && fits_any(&self.filter.addressee, share.addressees())
    }
}

fn fits_any(patterns: &[Pattern], addresses: impl IntoIterator<Item = Address>) -> bool {
    patterns.is_empty()
        || addresses.into_iter().any(|address| patterns.iter().any(|pattern| pattern.matches(address)))
}

fn contains(bytes: &[u8], text: &[u8]) -> bool {
    let Some(first) = text.first() else { return true };
    memchr::memchr2_iter(first.to_ascii_uppercase(), first.to_ascii_lowercase(), bytes)
        .any(|at| bytes[at..].get(..text.len()).is_some_and(|there| there.eq_ignore_ascii_case(text)))
}
