//! The control characters of Type B, and the ways of cutting bytes into lines and words that the parsers share.

pub const SOH: u8 = 0x01;
pub const STX: u8 = 0x02;
pub const ETX: u8 = 0x03;
pub const US: u8 = 0x1F;

/// Where `part`, which must be a slice of `whole`, starts in it.
#[inline]
pub fn offset_in(whole: &[u8], part: &[u8]) -> usize {
    part.as_ptr().addr() - whole.as_ptr().addr()
}

pub fn split_before(bytes: &[u8], is_end: impl Fn(&u8) -> bool) -> (&[u8], &[u8]) {
    bytes.split_at(bytes.iter().position(is_end).unwrap_or(bytes.len()))
}

pub fn words(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(is_gap).filter(|word| !word.is_empty())
}

/// Whether the byte separates words: a blank, a control character, or part of a pasted no-break space.
pub fn is_gap(byte: &u8) -> bool {
    matches!(byte, 0..=b' ' | 0xC2 | 0xA0)
}

pub fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

/// Skips a byte-order mark. Each of several files that were joined may start with one.
pub fn skip_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(bytes)
}

/// Takes a line off the front of `rest`, and returns it without its line end. Teleprinters send the CR twice.
pub fn take_line<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (line, end) = rest.split_at(memchr::memchr2(b'\r', b'\n', rest).unwrap_or(rest.len()));
    let ([b'\r', b'\r', b'\n', after @ ..] | [b'\r', b'\n', after @ ..] | [_, after @ ..] | after) = end;
    (!std::mem::replace(rest, after).is_empty()).then_some(line)
}
