//! Repairs an intercepted message by replacing it with what an operator typed.

use foldhash::HashMap;

use super::sequel::Sequel;
use super::{Change, Obstacle, Pick};
use crate::engine::record::Fate;
use crate::engine::router::Target;
use crate::engine::{Act, Reason, Topology};
use crate::text;
use crate::wire::{batap, matip};

/// SOH, STX, ETX and US, which frame the parts of a message. One that is typed needs none.
const SIGNALS: &[u8] = b"\x01\x02\x03\x1F";

/// A message as one would type it, safe for any editor or terminal.
pub fn typed_form(message: &[u8]) -> String {
    let lines: Vec<_> = text::lines(message).map(|line| text::printable(unframed(line))).collect();
    lines.join("\n").trim_start_matches('\n').to_owned()
}

fn unframed(line: &[u8]) -> &[u8] {
    let start = line.iter().position(|byte| !SIGNALS.contains(byte)).unwrap_or(line.len());
    let end = line.iter().rposition(|byte| !SIGNALS.contains(byte)).map_or(start, |last| last + 1);
    &line[start..end]
}

/// The bytes that `typed` stands for. A line that was shown with escapes, and left alone, gets its own bytes back.
fn retype(old: &[u8], typed: &str) -> Vec<u8> {
    let shown = |line| [(text::printable(unframed(line)), unframed(line)), (text::unicode(line), line)];
    let old: HashMap<_, _> =
        text::lines(old).flat_map(shown).map(|(key, line)| (key.into_bytes(), line)).collect();
    let lines = text::lines(typed.as_bytes()).map(|line| old.get(line).copied().unwrap_or(line));
    lines.collect::<Vec<_>>().join(&b"\r\n"[..])
}

/// Replaces all the `picks`, which are one message's entries in the intercept, by a new message. That goes to each of
/// its addressees that no other share of the old one serves, and has to have a route for all of them.
pub fn edit(picks: &[Pick<'_>], typed: &str, topology: &Topology) -> Result<Change, Obstacle> {
    let message = picks.first().ok_or(Obstacle::InFlight)?.message;
    let mut sequel =
        Sequel::new(Act::Edited, message, picks.iter().map(|pick| pick.share).collect(), topology);
    sequel.bytes = retype(message.bytes, typed).into();
    if sequel.bytes.len() > matip::MAX_PAYLOAD - batap::TRAILER_LEN {
        return Err(Obstacle::Because(Reason::TooLong));
    }
    sequel.marked |= picks.iter().any(|pick| pick.holding.marked || pick.message.possible_duplicate());
    let sequel = sequel.by_envelope();
    if let Some(Target::Intercept(reason)) =
        sequel.targets().find(|target| matches!(target, Target::Intercept(_)))
    {
        return Err(Obstacle::Because(reason));
    }
    let ends = picks.iter().map(|pick| pick.end(Fate::Replaced(Act::Edited))).collect();
    Ok(Change { ends, record: sequel.write()? })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::envelope::Envelope;

    #[test]
    fn a_text_that_is_left_alone_keeps_its_bytes() {
        let old = b"\r\n\x01QU LHRKK\r\n.JFKKKAA\r\n\x02\r\nM\xC4RZ \x1B[2J\r\n\\x41\r\n\r\n\x03";
        for shown in [typed_form(old), text::unicode(old).replace("\r\n", "\n")] {
            let new = retype(old, &shown.replace("LHRKK", "LHRKKBA"));
            assert_eq!(Envelope::parse(&new).unwrap().text(), b"\r\nM\xC4RZ \x1B[2J\r\n\\x41\r\n");
        }
    }
}
