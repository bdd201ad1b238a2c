//! Works out which addressees of an intercepted delivery a redirect is for. The others stay in the intercept.

use std::ops::Range;

use matip_common::text;
use matip_record::{Reason, SelectedEntry, SkipReason};
use matip_wire::Address;
use matip_wire::envelope::{Envelope, PartialEnvelope, offset_in};

use super::ActionLimits;
use super::replacement::{Replacement, was_never_routed};

/// The word in `instead_of` that stands for every addressee of a delivery.
const ALL: &str = "*";
/// What a listing shows for malformed addresses that may be words of the text.
const WITHHELD: &str = "?";

enum Addressee {
    Valid(Address),
    /// A malformed address, as its range in the message.
    Malformed(Range<usize>),
    Withheld,
}

impl Addressee {
    fn is_among(&self, words: &[String], message: &[u8]) -> bool {
        let own = match self {
            Addressee::Valid(address) => address.to_string(),
            Addressee::Malformed(place) => text::printable(&message[place.clone()]),
            Addressee::Withheld => WITHHELD.into(),
        };
        words.iter().any(|word| word == ALL || word.eq_ignore_ascii_case(&own))
    }
}

fn addressees_of(selected: &SelectedEntry<'_>) -> Vec<Addressee> {
    let message = selected.message.bytes;
    let block = Envelope::parse(message).ok().map(|envelope| envelope.routing_block());
    let written = || block.iter().flat_map(|block| block.words());
    let malformed = || match PartialEnvelope::of(message).mistyped() {
        Some(words) => {
            let place = |word: &[u8]| offset_in(message, word)..offset_in(message, word) + word.len();
            words.into_iter().map(place).map(Addressee::Malformed).collect()
        }
        None if block.is_none() => vec![Addressee::Withheld],
        None => written().filter(Result::is_err).map(|_| Addressee::Withheld).collect::<Vec<_>>(),
    };
    if was_never_routed(&selected.message, &[selected.delivery]) {
        written().flatten().map(Addressee::Valid).chain(malformed()).collect()
    } else if selected.entry.reason == Some(Reason::MalformedAddress) {
        malformed()
    } else {
        selected.delivery.addressees().map(Addressee::Valid).collect()
    }
}

pub fn applies_to(selected: &SelectedEntry<'_>, instead_of: &[String]) -> bool {
    instead_of.is_empty()
        || instead_of.iter().any(|word| word == ALL)
        || addressees_of(selected).iter().any(|it| it.is_among(instead_of, selected.message.bytes))
}

/// Puts the `new` addressees, if there are any, in place of those that `instead_of` or else the `limits` name. If neither
/// names any, the delivery must have only one addressee.
pub fn readdress<'a>(
    selected: &SelectedEntry<'a>,
    mut replacement: Replacement<'a>,
    new: &[Address],
    instead_of: &[String],
    limits: &ActionLimits,
) -> Result<Replacement<'a>, SkipReason> {
    let is_meant = |addressee: &Addressee| match addressee {
        _ if !instead_of.is_empty() => addressee.is_among(instead_of, selected.message.bytes),
        Addressee::Valid(address) => limits.covers(*address),
        Addressee::Malformed(_) | Addressee::Withheld => limits.addressees.is_empty(),
    };
    let (meant, others): (Vec<_>, Vec<_>) = addressees_of(selected).into_iter().partition(is_meant);
    if meant.len() > 1 && !new.is_empty() && instead_of.is_empty() && limits.addressees.is_empty() {
        return Err(SkipReason::SeveralAddressees);
    }
    if others.is_empty() {
        return Ok(replacement.readdress(new));
    }
    let can_be_split = !replacement.never_routed && !selected.delivery.is_copy();
    let reason = selected.entry.reason.filter(|_| can_be_split).ok_or(SkipReason::OtherAddressees)?;
    // A malformed address is stored nowhere but in the message, so it is blanked out there once it is dealt with. Nothing is
    // lost, because malformed addresses are never sent.
    for addressee in meant {
        if let Addressee::Malformed(place) = addressee {
            replacement.bytes.to_mut()[place].fill(b' ');
        }
    }
    if !reads_alike(selected.message.bytes, &replacement.bytes) {
        return Err(SkipReason::OtherAddressees);
    }
    let valid = |other| if let Addressee::Valid(address) = other { Some(address) } else { None };
    replacement.left_out = others.into_iter().filter_map(valid).collect();
    replacement.remainder = Some(reason);
    Ok(replacement.readdress(new))
}

/// Whether two envelopes read the same. A line that was blanked out must not change where the text begins.
fn reads_alike(old: &[u8], new: &[u8]) -> bool {
    let (Ok(old), Ok(new)) = (Envelope::parse(old), Envelope::parse(new)) else { return false };
    (old.origin(), old.text()) == (new.origin(), new.text())
        && old.routing_block().addresses().eq(new.routing_block().addresses())
}
