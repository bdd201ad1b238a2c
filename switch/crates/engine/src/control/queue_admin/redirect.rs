//! Works out which addressees of an intercepted share a redirect is for. The others stay in the intercept.

use std::ops::Range;

use matip_common::text;
use matip_record::{Reason, SelectedEntry, SkipReason};
use matip_wire::Address;
use matip_wire::envelope::{Envelope, PartialEnvelope, offset_in};

use super::ActionLimits;
use super::sequel::{Sequel, was_never_routed};

/// In `instead_of`, it stands for every addressee of a share.
const ALL: &str = "*";
/// What a list shows for malformed addresses that may be words of the text.
const WITHHELD: &str = "?";

enum Addressee {
    Sound(Address),
    /// Where it stands in the message.
    Malformed(Range<usize>),
    Withheld,
}

impl Addressee {
    fn is_among(&self, words: &[String], message: &[u8]) -> bool {
        let own = match self {
            Addressee::Sound(address) => address.to_string(),
            Addressee::Malformed(place) => text::printable(&message[place.clone()]),
            Addressee::Withheld => WITHHELD.into(),
        };
        words.iter().any(|word| word == ALL || word.eq_ignore_ascii_case(&own))
    }
}

fn addressees_of(pick: &SelectedEntry<'_>) -> Vec<Addressee> {
    let message = pick.message.bytes;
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
    if was_never_routed(&pick.message, &[pick.delivery]) {
        written().flatten().map(Addressee::Sound).chain(malformed()).collect()
    } else if pick.entry.reason == Some(Reason::MalformedAddress) {
        malformed()
    } else {
        pick.delivery.addressees().map(Addressee::Sound).collect()
    }
}

pub fn concerns(pick: &SelectedEntry<'_>, instead_of: &[String]) -> bool {
    instead_of.is_empty()
        || instead_of.iter().any(|word| word == ALL)
        || addressees_of(pick).iter().any(|addressee| addressee.is_among(instead_of, pick.message.bytes))
}

/// Puts the `new` addressees, if there are any, in place of those that `instead_of` or else the `reach` names. If
/// neither names any, the share has to have only one.
pub fn readdress<'a>(
    pick: &SelectedEntry<'a>,
    mut sequel: Sequel<'a>,
    new: &[Address],
    instead_of: &[String],
    reach: &ActionLimits,
) -> Result<Sequel<'a>, SkipReason> {
    let is_meant = |addressee: &Addressee| match addressee {
        _ if !instead_of.is_empty() => addressee.is_among(instead_of, pick.message.bytes),
        Addressee::Sound(address) => reach.covers(*address),
        Addressee::Malformed(_) | Addressee::Withheld => reach.addressees.is_empty(),
    };
    let (meant, others): (Vec<_>, Vec<_>) = addressees_of(pick).into_iter().partition(is_meant);
    if meant.len() > 1 && !new.is_empty() && instead_of.is_empty() && reach.addressees.is_empty() {
        return Err(SkipReason::SeveralAddressees);
    }
    if others.is_empty() {
        return Ok(sequel.readdress(new));
    }
    let can_be_parted = !sequel.was_never_routed() && !pick.delivery.is_copy();
    let reason = pick.entry.reason.filter(|_| can_be_parted).ok_or(SkipReason::OtherAddressees)?;
    // Malformed addresses are known only by the message's bytes. They never leave the switch, so nobody misses these.
    for addressee in meant {
        if let Addressee::Malformed(place) = addressee {
            sequel.bytes.to_mut()[place].fill(b' ');
        }
    }
    if !reads_alike(pick.message.bytes, &sequel.bytes) {
        return Err(SkipReason::OtherAddressees);
    }
    let sound = |other| if let Addressee::Sound(address) = other { Some(address) } else { None };
    Ok(sequel.without(others.into_iter().filter_map(sound).collect()).with_remainder(reason).readdress(new))
}

/// A line that has become blank must not change where the addresses end and the text begins.
fn reads_alike(old: &[u8], new: &[u8]) -> bool {
    let (Ok(old), Ok(new)) = (Envelope::parse(old), Envelope::parse(new)) else { return false };
    (old.origin(), old.text()) == (new.origin(), new.text())
        && old.routing_block().addresses().eq(new.routing_block().addresses())
}
