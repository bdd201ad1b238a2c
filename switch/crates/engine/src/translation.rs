//! Messages from and for links whose coding is not ASCII.
//!
//! The switch routes on ASCII. A record therefore holds such a message twice: translated, and as it arrived. From
//! the second, a link of the same coding gets the text's own bytes, whatever the configuration says by then.

use std::ops::Range;

use matip_record::{HeaderTemplate, IncomingMessage, MessageRecord, OriginalBytes};
use matip_wire::batap;
use matip_wire::batap::{Payload, Serial};
use matip_wire::charset::{Charset, Page, REPLACEMENT, is_carried, text_range};
use matip_wire::envelope::Envelope;

use super::Counter;
use super::context::Context;
use super::intake::Blocker;
use super::serials::Doubles;

/// A worker's buffers, kept so that translating allocates nothing in steady state.
#[derive(Default)]
pub struct Translator {
    ascii: Vec<u8>,
    /// The payload that is being taken in, as it arrived.
    payload: Vec<u8>,
    /// What a record has before those bytes.
    coding: Vec<u8>,
}

impl Context {
    /// Calls `read` with the payload in ASCII.
    pub fn in_ascii<T>(
        &mut self,
        charset: &Charset,
        payload: &[u8],
        read: impl FnOnce(&mut [u8], &mut Context) -> T,
    ) -> T {
        let mut ascii = std::mem::take(&mut self.translator.ascii);
        ascii.clear();
        ascii.extend(payload.iter().map(|&code| charset.read(code)));
        let result = read(&mut ascii, self);
        self.translator.ascii = ascii;
        result
    }

    /// Takes a payload in, and returns the serial to acknowledge it by, if it has one.
    #[inline(never)]
    pub fn take_in_translated(
        &mut self,
        from: &HeaderTemplate,
        charset: &Charset,
        batap: bool,
        doubles: Option<&mut Doubles>,
        payload: &[u8],
    ) -> Result<Option<Serial>, Blocker> {
        [Blocker::Disk, Blocker::Commit].into_iter().try_for_each(|blocker| self.check(blocker))?;
        self.in_ascii(charset, payload, |ascii, cx| {
            let (length, serial, possible_duplicate) = match batap.then(|| batap::decode(ascii)) {
                Some(Ok(Payload::Message { message, serial, possible_duplicate })) => {
                    (message.len(), Some(serial), possible_duplicate)
                }
                _ => (ascii.len(), None, false),
            };
            charset.restore_padding(&payload[..length], &mut ascii[..length]);
            let bytes = &ascii[..length];
            let doubles = doubles.zip(serial);
            let possible_duplicate =
                possible_duplicate || doubles.as_ref().is_some_and(|(seen, serial)| seen.has(*serial, bytes));
            let (fingerprint, replacement) = (charset.fingerprint(), charset.write(REPLACEMENT));
            cx.translator.coding.clear();
            OriginalBytes { fingerprint, replacement, bytes: &[] }.write(&mut cx.translator.coding);
            payload.clone_into(&mut cx.translator.payload);
            match serial {
                None if batap => cx.take_in_unframed(from, bytes),
                _ => cx.take_in_any(from, IncomingMessage { bytes, possible_duplicate }),
            }?;
            if let Some((seen, serial)) = doubles {
                seen.note(serial, bytes);
            }
            Ok(serial)
        })
    }

    /// The length of what ends the record of a message of `length` bytes under this letterhead.
    #[inline]
    pub fn original_length(&self, from: &HeaderTemplate, length: usize) -> usize {
        if from.is_translated() { self.translator.coding.len() + length } else { 0 }
    }

    /// Ends the record of the message that stands at `place` in the payload.
    #[inline]
    pub fn write_original(&mut self, from: &HeaderTemplate, place: Range<usize>) {
        if from.is_translated() {
            let out = self.batcher.room_for(0);
            out.extend_from_slice(&self.translator.coding);
            out.extend_from_slice(&self.translator.payload[place]);
        }
    }

    /// Turns the ASCII `copy` of a message into the coding of its link.
    #[inline(never)]
    pub fn translate_copy(&mut self, message: &MessageRecord<'_>, to: Option<&Charset>, copy: &mut Vec<u8>) {
        let ascii = &mut self.translator.ascii;
        ascii.clear();
        ascii.append(copy);
        // An envelope that was not rewritten is translated like the text, so that it too can keep its bytes.
        let (kept, source) = if ascii == message.bytes && to.is_none_or(has_every_signal) {
            (0..ascii.len(), 0..ascii.len())
        } else {
            // A mark that stood before the origin has been put before the text.
            let (text, source) = (text_range(ascii), text_range(message.bytes));
            (text.end - source.len().min(text.len())..text.end, source)
        };
        let original =
            message.original().map(|original| OriginalBytes { bytes: &original.bytes[source], ..original });
        let original = original.filter(|original| original.bytes.len() == kept.len());
        let replaced = write_envelope(&ascii[..kept.start], to, copy)
            + write_text(&ascii[kept.clone()], original, to, copy)
            + write_envelope(&ascii[kept.end..], to, copy);
        self.counters.add(Counter::ReplacedCharacters, replaced as u64);
    }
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
    if let Some((original, _)) =
        original.zip(to).filter(|(original, to)| original.fingerprint == to.fingerprint())
    {
        out.extend_from_slice(original.bytes);
        return 0;
    }
    let mut pages = [Page::Cp037, Page::Cp500].into_iter().map(Charset::ebcdic);
    let page = original.and_then(|original| pages.find(|page| page.fingerprint() == original.fingerprint));
    let code = |at: usize| match original {
        // The record's translation lacks this one, but the link may have it.
        Some(original) if ascii[at] == REPLACEMENT && original.bytes[at] != original.replacement => {
            let character = page?.national_character(original.bytes[at])?;
            let byte = u8::try_from(character).ok().filter(|&byte| is_carried(byte));
            to.map_or(byte, |to| to.national_code(character).or_else(|| to.code(byte?)))
        }
        _ => to.map_or(Some(ascii[at]), |to| to.code(ascii[at])),
    };
    let (replacement, mut replaced) = (to.map_or(REPLACEMENT, |to| to.write(REPLACEMENT)), 0);
    out.extend((0..ascii.len()).map(code).map(|code| {
        replaced += usize::from(code.is_none());
        code.unwrap_or(replacement)
    }));
    replaced
}

/// Puts a `PDM` line at the start of the text of a translated copy, unless one is there.
#[cold]
pub fn mark_possible_duplicate(charset: &Charset, copy: &mut Vec<u8>) {
    let ascii: Vec<u8> = copy.iter().map(|&code| charset.read(code)).collect();
    if Envelope::parse(&ascii).is_ok_and(|envelope| !envelope.is_possible_duplicate()) {
        let text = text_range(&ascii).start;
        copy.splice(text..text, b"PDM\r\n".iter().filter_map(|&byte| charset.code(byte)));
    }
}
