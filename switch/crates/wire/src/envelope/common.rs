//! The fast path of [`Envelope::parse`]. In one pass it reads the canonical form and the common departures from it: missing
//! control characters, other line ends, stray blanks, lower case, short blocks, and a plain heading or trailer.
//!
//! It decides nothing by itself. Any message that it declines goes to the general parser, and the tests hold that the
//! general parser reads every message that it accepts in the same way.

use super::lines::{is_likely_address, is_mail_header, is_stamp, is_usual_code};
use super::{ADDRESSES_PER_LINE, Block, Envelope, MAX_ADDRESSES, Marks, ending, general, second};
use crate::scan::{
    self, ETX, Layout, SOH, STX, US, is_gap, is_line_end, offset_in, skip_while, split_before,
};
use crate::{Address, PriorityCode};

/// Takes only the usual form of each part, which leaves the compiler a straight path with few unknowns.
#[inline(always)]
pub(super) fn parse_usual(message: &[u8]) -> Option<Envelope<'_>> {
    let (code, line) = usual_opening(message)?;
    let AddressLines { block, rest, .. } = regular_line(line).filter(|lines| lines.is_canonical)?;
    let OriginLine { origin, identity, rest, .. } = usual_origin_line(rest)?;
    let (normal, text) = (Block { code: Some(code), ..block }, usual_text(rest)?);
    Some(Envelope { short: None, normal, origin, identity, marks: Marks::default(), text, canonical: true })
}

#[inline(always)]
pub(super) fn parse(message: &[u8]) -> Option<Envelope<'_>> {
    let AddressLines { block: mut normal, mut rest, mut is_canonical, mut shares_line } =
        read_block(message, true)?;
    let mut short = None;
    while let [US | b'\r' | b'\n', next @ ..] = rest {
        std::hint::cold_path();
        short.get_or_insert(normal);
        AddressLines { block: normal, rest, shares_line, .. } = read_later_block(next)?;
        is_canonical = false;
    }
    let OriginLine { origin, identity, rest, is_canonical: has_canonical_origin } =
        usual_origin_line(rest).or_else(|| other_origin_line(rest))?;
    let text = match usual_text(rest) {
        Some(text) => text,
        None => {
            let text = other_text(rest, identity, shares_line)?;
            is_canonical &=
                matches!(rest, [b'\r', b'\n', STX, all @ .., b'\r', b'\n', ETX] if all.len() == text.len());
            text
        }
    };
    let (marks, canonical) = (Marks::default(), is_canonical && has_canonical_origin);
    Some(Envelope { short, normal, origin, identity, marks, text, canonical })
}

struct AddressLines<'a> {
    block: Block<'a>,
    /// What follows the dot that ends the block.
    rest: &'a [u8],
    is_canonical: bool,
    /// Whether that dot stands on an address line.
    shares_line: bool,
}

#[inline(never)]
fn read_later_block(bytes: &[u8]) -> Option<AddressLines<'_>> {
    read_block(bytes, false)
}

#[inline(always)]
fn read_block(bytes: &[u8], may_have_heading: bool) -> Option<AddressLines<'_>> {
    let (code, line, has_canonical_opening) = match usual_opening(bytes) {
        Some((code, line)) => (Some(code), line, true),
        None => {
            let (code, line) = other_opening(bytes, may_have_heading)?;
            (code, line, bytes.len() == 3 + line.len() && bytes.starts_with(b"\r\n\x01"))
        }
    };
    let mut lines = regular_line(line).or_else(|| other_lines(line))?;
    (lines.block.code, lines.is_canonical) = (code, lines.is_canonical && has_canonical_opening);
    Some(lines)
}

#[inline(always)]
fn usual_opening(bytes: &[u8]) -> Option<(PriorityCode, &[u8])> {
    const OPENING: Layout = Layout::new(b"\r\n\x01AA #         ");
    let start = bytes.first_chunk()?;
    OPENING.fitting(start).at_least(7).then(|| (PriorityCode([start[3], start[4]]), &bytes[6..]))
}

/// Reads the addresses of a [regular](Block::is_regular) block.
#[inline(always)]
fn regular_line(line: &[u8]) -> Option<AddressLines<'_>> {
    const LAST: Layout = Layout::new(b"#######\r\n.      ");
    for start in (0..ADDRESSES_PER_LINE).map(|place| 8 * place) {
        let next = line.get(start..)?.first_chunk()?;
        let (length, is_canonical, shares_line) = match (LAST.fitting(next), next[7], next[8]) {
            (fitting, ..) if fitting.at_least(10) => (10, true, false),
            (fitting, ..) if !fitting.at_least(7) => return None,
            (_, b' ', b'.') => (9, false, true),
            (_, b' ', _) => continue,
            (_, b'\n', b'.') => (9, false, false),
            _ => return None,
        };
        let block = Block { code: None, addresses: &line[..start + 8], doubtful: &[], is_regular: true };
        return Some(AddressLines { block, rest: &line[start + length..], is_canonical, shares_line });
    }
    None
}

/// Reads addresses of either length and letter case, with any blanks and line ends between them.
#[inline(never)]
fn other_lines(lines: &[u8]) -> Option<AddressLines<'_>> {
    let (mut rest, mut on_line, mut is_canonical) = (lines, 0, true);
    for _ in 0..MAX_ADDRESSES {
        let (_, is_in_capitals, after) = Address::split(rest)?;
        let (gap, next) = split_before(after, |byte| !matches!(byte, b' ' | b'\r' | b'\n'));
        let (is_last, is_one_blank) = (next.first() == Some(&b'.'), gap == b" ");
        on_line = if is_one_blank { on_line + 1 } else { 0 };
        is_canonical &=
            is_in_capitals && (gap == b"\r\n" || (is_one_blank && !is_last && on_line < ADDRESSES_PER_LINE));
        if gap.is_empty() {
            return None;
        } else if is_last {
            let addresses = &lines[..lines.len() - after.len()];
            let block = Block { code: None, addresses, doubtful: &[], is_regular: false };
            return Some(AddressLines {
                block,
                rest: &next[1..],
                is_canonical,
                shares_line: !gap.iter().any(is_line_end),
            });
        }
        rest = next;
    }
    None
}

struct OriginLine<'a> {
    origin: Address,
    identity: &'a [u8],
    /// What follows, from the line end or STX on.
    rest: &'a [u8],
    is_canonical: bool,
}

/// Reads an origin of seven capitals and digits, with a time or no identity.
#[inline(always)]
fn usual_origin_line(bytes: &[u8]) -> Option<OriginLine<'_>> {
    const WITH_TIME: Layout = Layout::new(b"####### ######\r\n");
    let line = bytes.first_chunk()?;
    let (identity, rest) = match WITH_TIME.fitting(line) {
        fitting if fitting.at_least(15) || (fitting.at_least(14) && line[14] == b'\n') => {
            (&line[8..14], &bytes[14..])
        }
        fitting if fitting.at_least(7) && is_line_end(&line[7]) => (&line[7..7], &bytes[7..]),
        _ => return None,
    };
    Some(OriginLine {
        origin: Address::from_first_seven(line.first_chunk()?),
        identity,
        rest,
        is_canonical: true,
    })
}

#[inline(never)]
fn other_origin_line(bytes: &[u8]) -> Option<OriginLine<'_>> {
    let (origin, mut is_canonical, mut rest) = Address::split(bytes)?;
    let mut identity = &rest[..0];
    if let [b' ', line @ ..] = rest {
        let (untrimmed, has_lower_case) = scan::printable_prefix(line);
        (identity, rest) = (untrimmed.trim_ascii(), &line[untrimmed.len()..]);
        is_canonical &= !has_lower_case && identity.len() == untrimmed.len() && !identity.is_empty();
    }
    matches!(rest, [b'\r' | b'\n' | STX, ..]).then_some(OriginLine { origin, identity, rest, is_canonical })
}

/// Reads whatever stands before a block's first address. Returns the priority code, and the bytes from that address on.
#[inline(never)]
fn other_opening(mut rest: &[u8], may_have_heading: bool) -> Option<(Option<PriorityCode>, &[u8])> {
    let mut has_heading = false;
    loop {
        while let [b'\r' | b'\n', after @ ..] = rest {
            rest = after;
        }
        let line = rest.strip_prefix(&[SOH]).unwrap_or(rest);
        if let Some((code, addresses)) = split_code(line) {
            return Some((Some(code), addresses));
        }
        let has_soh = line.len() < rest.len();
        let Some(after) = skip_heading(line).filter(|_| may_have_heading) else {
            // With neither a code nor SOH, only its first word shows that the line is no heading.
            let is_certain = has_soh || (!has_heading && !is_stamp(Address::split(line)?.0.as_bytes()));
            return is_certain.then_some((None, line));
        };
        if !after.first().is_some_and(is_line_end) {
            let (code, addresses) = split_code(after).filter(|_| is_usual_code(&after[..2]))?;
            let first = &addresses[..Address::split(addresses)?.0.as_bytes().len()];
            return (line.starts_with(b"ZCZC") && is_likely_address(first))
                .then_some((Some(code), addresses));
        }
        (rest, has_heading) = (after, true);
    }
}

#[inline(always)]
fn split_code(line: &[u8]) -> Option<(PriorityCode, &[u8])> {
    let [a, b, b' ', rest @ ..] = line else { return None };
    Some((PriorityCode::parse(&[*a, *b]).ok()?, skip_while(rest, |&byte| byte == b' ')))
}

/// Skips a mail header, or a circuit's serial number and time, which `ZCZC` may precede.
#[inline(always)]
fn skip_heading(line: &[u8]) -> Option<&[u8]> {
    let (has_signal, stamps) = line.strip_prefix(b"ZCZC ").map_or((false, line), |stamps| (true, stamps));
    let [b'A'..=b'Z', b'A'..=b'Z', b'A'..=b'Z', serial @ ..] = stamps else { return skip_mail_header(line) };
    let Some(rest) = skip_number(serial, 3) else { return skip_mail_header(line) };
    skip_number(rest, 1).or(has_signal.then_some(rest))
}

/// Skips from `fewest` to six digits that end a word, and one blank after them.
#[inline(always)]
fn skip_number(bytes: &[u8], fewest: usize) -> Option<&[u8]> {
    let digits = scan::leading_digits(bytes.first_chunk()?);
    let ([b' ', rest @ ..] | rest @ [b'\r' | b'\n', ..]) = &bytes[digits..] else { return None };
    (fewest..=6).contains(&digits).then_some(rest)
}

#[cold]
fn skip_mail_header(bytes: &[u8]) -> Option<&[u8]> {
    let (line, _) = scan::printable_prefix(bytes);
    Some(&bytes[line.len()..]).filter(|rest| rest.first().is_some_and(is_line_end) && is_mail_header(line))
}

#[inline(always)]
fn usual_text(rest: &[u8]) -> Option<&[u8]> {
    // With a byte of the text, each end is one word to compare.
    let [start, end] = [rest.first_chunk()?, rest.last_chunk()?].map(|&word| u32::from_le_bytes(word));
    let is_enclosed = start << 8 == u32::from_le_bytes([0, b'\r', b'\n', STX])
        && end >> 8 == u32::from_le_bytes([b'\r', b'\n', ETX, 0]);
    let text = rest.get(3..rest.len() - 3)?;
    (is_enclosed && !scan::may_have_stx_or_etx(text)).then_some(text)
}

/// Finds the text in what follows the origin line, if there is certainly no second message in it.
#[inline(never)]
fn other_text<'a>(rest: &'a [u8], identity: &[u8], shares_line: bool) -> Option<&'a [u8]> {
    let (body, has_stx) = general::skip_to_text(rest);
    // Without STX, the text may have begun on the origin line.
    if !has_stx && ((shares_line && identity.iter().any(is_gap)) || ending::is_trailer(body)) {
        return None;
    }
    let start = offset_in(rest, body);
    match ending::usual(body) {
        Some((text, true)) if has_stx && !scan::may_have_stx_or_etx(text) => Some(text),
        Some((text, _)) if !second::may_be_in(&rest[start - 1..start + text.len()]) => Some(text),
        _ => unusual_text(body, has_stx, &rest[start - 1..]),
    }
}

/// `bytes` are the `body`, and one byte before it.
#[cold]
fn unusual_text<'a>(body: &'a [u8], has_stx: bool, bytes: &[u8]) -> Option<&'a [u8]> {
    let text = ending::text(body);
    let is_alone = ending::is_trailer(&body[text.len()..]) && !second::may_be_in(&bytes[..=text.len()]);
    (is_alone || second::find(body, has_stx).is_none()).then_some(text)
}
