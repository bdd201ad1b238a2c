//! Finds where a text ends. An ETX ends it only if a trailer or another message follows; any other ETX is part of the text.

use super::lines::is_padding;
use crate::scan::{ETX, SOH, is_line_end};

/// What [`text`] returns for the usual endings, which hold nothing but a trailer, and whether the ending has an ETX.
#[inline(always)]
pub(super) fn usual(body: &[u8]) -> Option<(&[u8], bool)> {
    let mut rest = without_line_end(body);
    if let Some((before @ [.., b'\n'], b"NNNN")) = rest.split_last_chunk() {
        rest = without_line_end(before);
    }
    let (text, has_etx) =
        rest.strip_suffix(&[ETX]).map_or((rest, false), |closed| (without_line_end(closed), true));
    let goes_on = is_padding(text.last()?) || is_end_signal(text.last_chunk()?);
    (!goes_on).then_some((text, has_etx))
}

/// The text that `body` starts with, without its trailer and one line end. `body` holds no second message.
pub(super) fn text(body: &[u8]) -> &[u8] {
    let unpadded = trim_padding(body);
    let mut filled = unpadded;
    while let Some((before, _)) = filled.split_last_chunk().filter(|(_, end)| is_end_signal(end)) {
        filled = trim_padding(before);
    }
    let end = match body[filled.len()..].iter().position(|&byte| byte == ETX) {
        Some(at) => filled.len() + at,
        None if filled.len() == unpadded.len() => body.len(),
        None => {
            let last_line = unpadded.iter().rposition(is_line_end).map_or(0, |at| at + 1);
            let is_trailer = unpadded[last_line..].trim_ascii().try_into().is_ok_and(is_end_signal);
            if is_trailer { last_line } else { body.len() }
        }
    };
    without_line_end(&body[..end])
}

#[inline(always)]
fn without_line_end(bytes: &[u8]) -> &[u8] {
    let ([rest @ .., b'\r', b'\n'] | [rest @ .., b'\r' | b'\n'] | rest) = bytes;
    rest
}

#[inline(always)]
pub(super) fn is_trailer(bytes: &[u8]) -> bool {
    !matches!(bytes, [b'!'..=b'M' | b'O'..=b'Z', ..]) && skip_trailer(bytes).is_empty()
}

#[inline]
pub(super) fn is_end_signal(bytes: &[u8; 4]) -> bool {
    bytes.map(|byte| byte & !0x20) == *b"NNNN"
}

#[inline]
fn trim_padding(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|byte| !is_padding(byte)).map_or(0, |at| at + 1)]
}

/// Skips `NNNN` and padding, up to any SOH.
pub(super) fn skip_trailer(mut rest: &[u8]) -> &[u8] {
    loop {
        rest = match rest.split_first_chunk() {
            Some((word, after)) if is_end_signal(word) && after.first().is_none_or(is_padding) => after,
            _ if rest.first().is_some_and(|byte| is_padding(byte) && *byte != SOH) => &rest[1..],
            _ => return rest,
        };
    }
}
