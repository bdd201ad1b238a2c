//! Repairs an intercepted message by replacing it with what an operator typed.

use std::fmt::Write;

use foldhash::HashMap;
use matip_common::text;
use matip_record::{OperatorAction, OutcomeKind, Reason, SelectedEntry, SkipReason};
use matip_wire::{batap, matip};

use super::replacement::Replacement;
use super::{End, QueueChange};
use crate::Topology;
use crate::routing::Target;

/// SOH, STX, ETX and US, which frame the parts of a message. A typed message needs none of them.
const FRAMING: &[u8] = b"\x01\x02\x03\x1F";

/// A message as one would type it, safe for any editor or terminal. A byte that cannot be shown is written as `\xNN`.
pub fn editable_text(message: &[u8]) -> String {
    let lines: Vec<_> = text::lines(message).map(|line| escape(unframed(line))).collect();
    lines.join("\n").trim_start_matches('\n').to_owned()
}

fn unframed(line: &[u8]) -> &[u8] {
    let start = line.iter().position(|byte| !FRAMING.contains(byte)).unwrap_or(line.len());
    let end = line.iter().rposition(|byte| !FRAMING.contains(byte)).map_or(start, |last| last + 1);
    &line[start..end]
}

/// The byte that an escape at the start of `typed` stands for. Of printable ASCII, only the backslash has an escape.
fn escaped_byte(typed: &[u8]) -> Option<u8> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let [b'\\', b'x', high, low, ..] = typed else { return None };
    let byte = (digit(high)? << 4 | digit(low)?) as u8;
    (byte == b'\\' || !(b' '..=b'~').contains(&byte)).then_some(byte)
}

fn escape(line: &[u8]) -> String {
    let mut typed = String::new();
    let hide = |typed: &mut String, bytes: &[u8]| {
        bytes.iter().for_each(|byte| write!(typed, "\\x{byte:02x}").expect("a string has room"));
    };
    for chunk in line.utf8_chunks() {
        for (at, character) in chunk.valid().char_indices() {
            let rest = &chunk.valid().as_bytes()[at..];
            if character.is_control() || escaped_byte(rest).is_some() {
                hide(&mut typed, &rest[..character.len_utf8()]);
            } else {
                typed.push(character);
            }
        }
        hide(&mut typed, chunk.invalid());
    }
    typed
}

fn unescape(mut typed: &[u8]) -> Vec<u8> {
    let mut line = Vec::new();
    while let Some(&first) = typed.first() {
        let (byte, length) = escaped_byte(typed).map_or((first, 1), |byte| (byte, r"\xNN".len()));
        line.push(byte);
        typed = &typed[length..];
    }
    line
}

/// Turns `typed` back into bytes. An unchanged line gets its bytes from `old`, whether the operator took it from
/// [`editable_text`] or from the message's whole text.
fn retype(old: &[u8], typed: &str) -> Vec<u8> {
    let whole = text::lines(old).map(|line| (text::unicode(line), line));
    let plain = text::lines(old).map(unframed).map(|line| (escape(line), line));
    let old: HashMap<_, _> = whole.chain(plain).map(|(key, line)| (key.into_bytes(), line)).collect();
    let bytes = |line| old.get(line).map_or_else(|| unescape(line), |own| own.to_vec());
    text::lines(typed.as_bytes()).map(bytes).collect::<Vec<_>>().join(&b"\r\n"[..])
}

/// Replaces all `entries` that one message has in the intercept by a new message. The new message goes to each of its
/// addressees that no other delivery of the old one serves, and must have a route for all of them.
pub fn edit(
    entries: &[SelectedEntry<'_>],
    typed: &str,
    topology: &Topology,
) -> Result<QueueChange, SkipReason> {
    let message = entries.first().ok_or(SkipReason::InFlight)?.message;
    let old = entries.iter().map(|selected| selected.delivery).collect();
    let mut replacement = Replacement::new(OperatorAction::Edited, message, old, topology);
    replacement.bytes = retype(message.bytes, typed).into();
    if replacement.bytes.len() > matip::MAX_PAYLOAD - batap::TRAILER_LEN {
        return Err(SkipReason::WouldBeIntercepted(Reason::TooLong));
    }
    replacement.possible_duplicate |=
        entries.iter().any(|it| it.entry.possible_duplicate || it.message.possible_duplicate());
    let replacement = replacement.by_envelope();
    if let Some(reason) = replacement.targets().find_map(Target::reason) {
        return Err(SkipReason::WouldBeIntercepted(reason));
    }
    let outcome = OutcomeKind::Replaced(OperatorAction::Edited);
    let ends = entries.iter().map(|selected| End::new(selected, outcome)).collect();
    Ok(QueueChange { ends, record: replacement.write()? })
}

#[cfg(test)]
mod tests {
    use matip_wire::envelope::Envelope;

    use super::*;

    #[test]
    fn a_text_that_is_left_alone_keeps_its_bytes() {
        let old = b"\r\n\x01QU LHRKK\r\n.JFKKKAA\r\n\x02\r\nM\xC4RZ \x1B[2J\r\n\\x41\r\n\r\n\x03";
        for shown in [editable_text(old), text::unicode(old).replace("\r\n", "\n")] {
            let new = retype(old, &shown.replace("LHRKK", "LHRKKBA"));
            assert_eq!(Envelope::parse(&new).unwrap().text(), b"\r\nM\xC4RZ \x1B[2J\r\n\\x41\r\n");
        }
    }

    #[test]
    fn a_line_that_is_changed_keeps_the_rest_of_its_bytes() {
        let pieces: [&[u8]; 11] =
            [b"\xC4", b"\xC3\x84", b"\xC2\x85", b"\x85", b"\x1B", b"\\", b"x", b"c4", b"5c", b"41", b" "];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let line: Vec<u8> =
                (0..random.usize(..9)).flat_map(|_| random.choice(pieces).unwrap()).copied().collect();
            let typed = editable_text(&[b"OLD ", &line[..]].concat());
            assert!(!typed.contains(char::is_control), "{typed:?}");
            let retyped = retype(&line, &typed.replace("OLD", "NEW"));
            assert_eq!(retyped, [b"NEW ", &line[..]].concat(), "{typed:?}");
        }
    }
}
