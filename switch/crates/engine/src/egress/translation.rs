//! Translates a message for a link whose coding is not ASCII, or from the coding that it arrived in.

use matip_record::{MessageRecord, OriginalBytes};
use matip_wire::charset::{Charset, Page, REPLACEMENT, is_carried, text_range};
use matip_wire::envelope::Envelope;

/// Writes `ascii`, the payload for one delivery of `message`, in the coding `to`. Returns how many characters that
/// coding lacks.
pub fn translate(
    message: &MessageRecord<'_>,
    ascii: &[u8],
    to: Option<&Charset>,
    out: &mut Vec<u8>,
) -> usize {
    // An envelope that was not rewritten is translated like the text, so that it too can keep its bytes.
    let (kept, source) = if ascii == message.bytes && to.is_none_or(has_every_signal) {
        (0..ascii.len(), 0..ascii.len())
    } else {
        // The text may have grown, since a PDM or COR line that stood before the origin has been put before it.
        let (text, source) = (text_range(ascii), text_range(message.bytes));
        (text.end - source.len().min(text.len())..text.end, source)
    };
    let original = message.original().map(|it| OriginalBytes { bytes: &it.bytes[source], ..it });
    let original = original.filter(|original| original.bytes.len() == kept.len());
    write_envelope(&ascii[..kept.start], to, out)
        + write_text(&ascii[kept.clone()], original, to, out)
        + write_envelope(&ascii[kept.end..], to, out)
}

fn has_every_signal(charset: &Charset) -> bool {
    b"\r\n\x01\x02\x03".iter().all(|&signal| charset.code(signal).is_some())
}

fn write_envelope(ascii: &[u8], to: Option<&Charset>, out: &mut Vec<u8>) -> usize {
    let Some(to) = to else {
        out.extend_from_slice(ascii);
        return 0;
    };
    to.write_envelope(ascii, out)
}

/// Returns how many characters were replaced.
fn write_text(
    ascii: &[u8],
    original: Option<OriginalBytes<'_>>,
    to: Option<&Charset>,
    out: &mut Vec<u8>,
) -> usize {
    if let Some(original) = original.filter(|it| to.is_some_and(|to| it.fingerprint == to.fingerprint())) {
        out.extend_from_slice(original.bytes);
        return 0;
    }
    let start = out.len();
    let mut replaced = match to {
        Some(to) => to.write_all(ascii, out),
        None => {
            out.extend_from_slice(ascii);
            0
        }
    };
    let Some(original) = original else { return replaced };
    // ASCII lacks these characters, but the link's coding may have them.
    for at in memchr::memchr_iter(REPLACEMENT, ascii).filter(|&at| original.bytes[at] != original.replacement)
    {
        match national_code(original.bytes[at], original.fingerprint, to) {
            Some(code) => out[start + at] = code,
            None => replaced += 1,
        }
    }
    replaced
}

/// The byte in the coding `to` for a national character of the code page with this fingerprint.
#[cold]
fn national_code(original: u8, fingerprint: u64, to: Option<&Charset>) -> Option<u8> {
    let mut pages = [Page::Cp037, Page::Cp500].into_iter().map(Charset::ebcdic);
    let character = pages.find(|page| page.fingerprint() == fingerprint)?.national_character(original)?;
    let byte = u8::try_from(character).ok().filter(|&byte| is_carried(byte));
    to.map_or(byte, |to| to.national_code(character).or_else(|| to.code(byte?)))
}

/// Puts a `PDM` line at the start of the text of a translated payload, unless one is there.
#[cold]
pub fn mark_possible_duplicate(charset: &Charset, payload: &mut Vec<u8>) {
    let ascii: Vec<u8> = payload.iter().map(|&code| charset.read(code)).collect();
    if Envelope::parse(&ascii).is_ok_and(|envelope| !envelope.is_possible_duplicate()) {
        let text = text_range(&ascii).start;
        payload.splice(text..text, b"PDM\r\n".iter().filter_map(|&byte| charset.code(byte)));
    }
}
