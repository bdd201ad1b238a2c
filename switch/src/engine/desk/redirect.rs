//! Works out which addressees of an intercepted share a redirect is for. The others stay in the intercept.

use std::ops::Range;

use super::sequel::{Sequel, was_never_routed};
use super::{Obstacle, Pick, Reach};
use crate::engine::Reason;
use crate::text;
use crate::wire::Address;
use crate::wire::envelope::Envelope;

/// In `instead_of`, it stands for every addressee of a share.
const ALL: &str = "*";

enum Addressee {
    Sound(Address),
    /// Where it stands in the message.
    Malformed(Range<usize>),
}

impl Addressee {
    fn is_among(&self, words: &[String], message: &[u8]) -> bool {
        let own = match self {
            Addressee::Sound(address) => address.to_string(),
            Addressee::Malformed(place) => text::printable(&message[place.clone()]),
        };
        words.iter().any(|word| word == ALL || word.eq_ignore_ascii_case(&own))
    }
}

fn addressees_of(pick: &Pick<'_>) -> Vec<Addressee> {
    let (message, is_whole) = (pick.message.bytes, was_never_routed(&pick.message, &[pick.share]));
    let envelope = Envelope::parse(message).ok();
    let written = envelope.iter().flat_map(|envelope| envelope.routing_block().words()).map(|word| {
        word.map_or_else(
            |word| {
                let start = word.as_ptr().addr() - message.as_ptr().addr();
                Addressee::Malformed(start..start + word.len())
            },
            Addressee::Sound,
        )
    });
    if is_whole {
        written.collect()
    } else if pick.holding.reason == Some(Reason::MalformedAddress) {
        written.filter(|addressee| matches!(addressee, Addressee::Malformed(_))).collect()
    } else {
        pick.share.addressees().map(Addressee::Sound).collect()
    }
}

pub fn concerns(pick: &Pick<'_>, instead_of: &[String]) -> bool {
    instead_of.is_empty()
        || instead_of.iter().any(|word| word == ALL)
        || addressees_of(pick).iter().any(|addressee| addressee.is_among(instead_of, pick.message.bytes))
}

/// Puts the `new` addressees, if there are any, in place of those that `instead_of` or else the `reach` names. If
/// neither names any, the share has to have only one.
pub fn readdress<'a>(
    pick: &Pick<'a>,
    mut sequel: Sequel<'a>,
    new: &[Address],
    instead_of: &[String],
    reach: &Reach,
) -> Result<Sequel<'a>, Obstacle> {
    let is_meant = |addressee: &Addressee| match addressee {
        _ if !instead_of.is_empty() => addressee.is_among(instead_of, pick.message.bytes),
        Addressee::Sound(address) => reach.covers(*address),
        Addressee::Malformed(_) => reach.addressees.is_empty(),
    };
    let (meant, others): (Vec<_>, Vec<_>) = addressees_of(pick).into_iter().partition(is_meant);
    if meant.len() > 1 && !new.is_empty() && instead_of.is_empty() && reach.addressees.is_empty() {
        return Err(Obstacle::SeveralAddressees);
    }
    if others.is_empty() {
        return Ok(sequel.readdress(new));
    }
    let can_be_parted = !sequel.was_never_routed() && !pick.share.is_copy();
    let reason = pick.holding.reason.filter(|_| can_be_parted).ok_or(Obstacle::OtherAddressees)?;
    // Malformed addresses are known only by the message's bytes. They never leave the switch, so nobody misses these.
    for addressee in meant {
        if let Addressee::Malformed(place) = addressee {
            sequel.bytes.to_mut()[place].fill(b' ');
        }
    }
    let sound = |other| if let Addressee::Sound(address) = other { Some(address) } else { None };
    Ok(sequel.without(others.into_iter().filter_map(sound).collect()).with_remainder(reason).readdress(new))
}
