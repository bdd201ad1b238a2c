//! The general parser, which reads an envelope as people and old systems write it: control characters optional, any line
//! ends, any letter case, stray blanks, a heading before and `NNNN` after.
//!
//! It drops only what it recognises. If text seems to stand in the envelope, the message is unreadable.

use super::lines::*;
use super::second::{self, Second};
use super::{Block, Envelope, Error, MAX_ADDRESSES, Marks, ending, heading};
use crate::scan::*;
use crate::{Address, PriorityCode};

/// When the origin shares a line with the addresses, more words than this after it, with a name or a flight among them, are
/// taken for a text that has lost its line ends.
const MOST_IDENTITY_WORDS: usize = 3;
/// The longest word after the origin that can be a time with a double signature, or a serial number.
const LONGEST_TIME: usize = 16;

#[inline(never)]
pub(super) fn parse(message: &[u8]) -> Result<Envelope<'_>, Error> {
    let mut reader = Reader::new(message);
    let envelope = reader.read();
    match reader.second_message() {
        Some(Second::Certain(start)) => Err(Error::SecondMessage(offset_in(message, start))),
        Some(Second::Possible(start)) => envelope.and(Err(Error::SecondMessage(offset_in(message, start)))),
        None => envelope.map(|envelope| Envelope { text: ending::text(reader.body), ..envelope }),
    }
}

/// Finds the offset of a second message, if there certainly is one.
pub(super) fn cut(payload: &[u8]) -> Option<usize> {
    match Reader::after_reading(payload).second_message()? {
        Second::Certain(start) => Some(offset_in(payload, start)),
        Second::Possible(_) => None,
    }
}

pub(super) fn heading_length(message: &[u8]) -> usize {
    let Reader { heading, .. } = Reader::after_reading(message);
    offset_in(message, heading) + heading.len()
}

/// Whether `bytes` start a message rather than continue a text. After an optional heading, there must be address lines that
/// are confirmed by control characters, a priority code or an origin.
pub(super) fn starts_message(bytes: &[u8]) -> bool {
    let mut reader = Reader::new(bytes);
    let is_whole = match reader.read() {
        Ok(_) | Err(Error::TooManyAddresses(_)) => true,
        Err(Error::NoAddressee(_)) => reader.code.is_some(),
        Err(_) => false,
    };
    let block = &bytes[offset_in(bytes, reader.heading) + reader.heading.len()..];
    let Some(line) = lines(block).next() else { return false };
    let signs =
        [line[0] == SOH, has_usual_code(line), is_all_addresses(line) && words(line).any(is_likely_address)];
    let has_origin =
        reader.origin.is_some_and(|origin| line[0] == SOH || is_likely_address(origin.as_bytes()));
    heading::doubtful(reader.heading, block).is_empty()
        && ((is_whole && has_origin) || signs.into_iter().filter(|&sign| sign).count() >= 2)
}

/// Reads one envelope. Its fields keep what was read even if the message turns out to be unreadable.
pub(super) struct Reader<'a> {
    message: &'a [u8],
    heading: &'a [u8],
    pub first: Option<Block<'a>>,
    pub code: Option<PriorityCode>,
    pub origin: Option<Address>,
    /// The bytes from the start of the text to the end of the payload.
    pub body: &'a [u8],
    /// Whether STX opens the body. `None` if there is no origin line, so that the start of the body is a guess.
    has_stx: Option<bool>,
}

impl<'a> Reader<'a> {
    fn new(message: &'a [u8]) -> Self {
        let empty = &message[..0];
        Self { message, heading: empty, first: None, code: None, origin: None, body: empty, has_stx: None }
    }

    pub fn after_reading(message: &'a [u8]) -> Self {
        let mut reader = Self::new(message);
        let _ = reader.read();
        reader
    }

    fn second_message(&self) -> Option<Second<'a>> {
        match self.has_stx {
            Some(has_stx) => second::find(self.body, has_stx),
            None => second::find(&self.body[memchr::memchr(ETX, self.body)?..], false),
        }
    }

    /// Reads the envelope, and takes all the rest of the payload for its text.
    fn read(&mut self) -> Result<Envelope<'a>, Error> {
        let message = self.message;
        let mut rest = skip_bom(message);
        let (mut short, mut error, mut marks) = (None::<Block<'a>>, None, Marks::default());
        let (normal, before_dot) = loop {
            let (before, after) = rest.split_at(find_dot(rest));
            let block = self.read_block(before, after)?;
            marks = lines(before).fold(marks, Marks::with);
            let dot = offset_in(message, after);
            if words(block.addresses).nth(MAX_ADDRESSES).is_some() {
                error.get_or_insert(Error::TooManyAddresses(dot));
            }
            match &mut short {
                None if block.addresses().next().is_none() => {
                    _ = error.get_or_insert(Error::NoAddressee(dot))
                }
                // Only the first block is routed on, so a line without addresses in a later block is reported with the
                // first.
                Some(short) if short.doubtful.is_empty() => {
                    short.doubtful = stray_line(block).unwrap_or(block.doubtful)
                }
                _ => {}
            }
            rest = skip_while(&after[1..], |byte| matches!(byte, b' ' | b'\t' | 0xC2 | 0xA0));
            if !matches!(rest.first(), Some(&(US | SOH | b'\r' | b'\n'))) {
                break (block, before);
            }
            short.get_or_insert(block);
        };

        let (word, after) = split_before(rest, |byte| !byte.is_ascii_alphanumeric());
        let after = after.strip_prefix("\u{A0}".as_bytes()).unwrap_or(after);
        let (identity, after) = split_before(after, |byte| is_line_end(byte) || matches!(*byte, STX | ETX));
        let (body, has_stx) = skip_to_text(after);
        (self.body, self.has_stx) = (body, Some(has_stx));

        let shares_line =
            before_dot.rsplit(is_line_end).next().is_some_and(|line| words(line).next().is_some());
        // A word with a leading dot is no origin if it follows words that are not addresses. It is text, such as a cabin
        // layout.
        let own = &before_dot[offset_in(before_dot, normal.addresses)..];
        let text = match shares_line {
            true => words(own).find(|other| {
                !is_address(other)
                    && !is_mark(other)
                    && (!is_likely_address(word) || !may_be_addresses(other))
            }),
            false => {
                stray_line(normal).or(lines(normal.doubtful).next()).filter(|_| !is_likely_address(word))
            }
        };
        if let Some(text) = text.filter(|_| !has_stx) {
            return Err(self.text_starts_at(text));
        }
        self.origin = Address::parse(word).ok();
        error.map_or(Ok(()), Err)?;
        let origin = self.origin.ok_or(Error::MalformedOrigin(offset_in(message, rest)))?;
        if let Some(text) = text_in_identity(identity, shares_line, self.body).filter(|_| !has_stx) {
            return Err(self.text_starts_at(text));
        }
        let (identity, text) = (trim(identity), self.body);
        Ok(Envelope { short, normal, origin, identity, marks, text, canonical: false })
    }

    /// Reads the heading and address lines in `before`. `after` starts with the dot that ends them, if there is one.
    fn read_block(&mut self, before: &'a [u8], after: &'a [u8]) -> Result<Block<'a>, Error> {
        let (heading, own) = before.split_at(heading::length(before));
        if self.first.is_none() {
            self.heading = heading;
        }
        if let Some(text) = heading::find_text(heading, own) {
            return Err(self.text_starts_at(text));
        }
        let doubtful = heading::doubtful(heading, own);
        let own = strip_marks(own);
        let (first, rest) = split_before(own, is_gap);
        let code = PriorityCode::parse(first).ok();
        let (valid, others) = own.split_at(address_lines_length(own));
        let block = Block {
            code,
            addresses: trim(&valid[if code.is_some() { offset_in(own, rest) } else { 0 }..]),
            doubtful: if doubtful.is_empty() { others } else { doubtful },
            is_regular: false,
        };
        self.first.get_or_insert(block);
        self.code = self.code.or(code);

        let signal = memchr::memchr2(STX, ETX, own).map(|at| &own[at..]);
        let text = match after {
            [b'.', line @ ..] if is_closed(line) => find_text_before_envelope(own),
            [b'.', ..] => find_text(own),
            _ => lines(own).skip(1).find(|line| !is_mostly_addresses(line)).or(Some(after)),
        };
        text.or(signal).map_or(Ok(block), |text| Err(self.text_starts_at(text)))
    }

    fn text_starts_at(&mut self, text: &[u8]) -> Error {
        let at = offset_in(self.message, text);
        (self.body, self.has_stx) = (&self.message[at..], None);
        Error::NoOrigin(at)
    }
}

/// Whether US or STX follows the line of a dot, which shows that the sender meant the lines before it as an envelope.
fn is_closed(after_dot: &[u8]) -> bool {
    let end = split_before(after_dot, |byte| is_line_end(byte) || matches!(*byte, SOH | STX | ETX | US)).1;
    end.starts_with(&[US]) || skip_to_text(end).1
}

/// The length of a block's address lines, which end at the first later line that may be a sentence.
fn address_lines_length(block: &[u8]) -> usize {
    let fits = |line: &&[u8]| is_half_addresses(line) || is_garbled(line) || is_mark(line);
    lines(block).skip(1).find(|line| !fits(line)).map_or(block.len(), |line| offset_in(block, line))
}

/// Finds the dot that starts a word, or else where the address lines end without one.
fn find_dot(bytes: &[u8]) -> usize {
    let (mut from, breaks_line) = (0, |byte: &u8| is_line_end(byte) || *byte == SOH);
    while let Some(at) = memchr::memchr3(b'.', STX, ETX, &bytes[from..]).map(|at| from + at) {
        from = at + 1;
        match bytes[at..] {
            [b'.', 0 | b'<', ..] if bytes[..at].ends_with(&[0]) => {}
            [b'.', ..] if !bytes[..at].last().is_none_or(is_gap) => {}
            [b'.', ..] if bytes[..at].rsplit(breaks_line).next().is_some_and(is_mail_header) => {
                from += split_before(&bytes[from..], breaks_line).0.len();
            }
            [STX | ETX, ..] if is_in_number(bytes, at) => {}
            _ => return at,
        }
    }
    bytes.len()
}

/// Finds text in a block that US or STX closes. There, an odd line counts as text only if another envelope starts at or
/// after it.
fn find_text_before_envelope(block: &[u8]) -> Option<&[u8]> {
    let mut rest = lines(block).skip(1);
    let stray = rest.find(|line| !(is_half_addresses(line) || is_near_addresses(line) || is_mark(line)))?;
    (has_start_signal(stray)
        || rest.any(|line| has_usual_code(line) || has_start_signal(line) || line[0] == SOH))
    .then_some(stray)
}

/// Finds the line at which text starts, in a block that no control character closes.
fn find_text(block: &[u8]) -> Option<&[u8]> {
    let mut rest = lines(block).peekable();
    let first = rest.next()?;
    let is_one_word = |line: &[u8]| words(line).nth(1).is_none() && !line.contains(&b'/');
    let holds_addresses = |line| is_mostly_addresses(line) || may_be_addresses(line);
    let starts_well = has_code(first) || words(first).take(2).any(is_address);
    if !(starts_well || holds_addresses(first) || is_one_word(first)) {
        return Some(first);
    }
    // Some senders repeat the priority code on each line. After a line without one, a code starts a quoted message.
    let (mut all_coded, mut stray) = (has_code(first), None);
    while let Some(line) = rest.next() {
        all_coded &= has_usual_code(line);
        if !all_coded && !is_mostly_addresses(line) {
            stray.get_or_insert(line);
        }
        let fits = holds_addresses(line) || is_mark(line) || (is_one_word(line) && rest.peek().is_none());
        if !all_coded && (has_usual_code(line) || !fits) {
            return stray.or(Some(line));
        }
    }
    None
}

/// Finds the first line of a block that has no address, not counting the line of the priority code.
fn stray_line(block: Block<'_>) -> Option<&[u8]> {
    let is_stray = |line: &&[u8]| !words(line).any(is_address);
    let mut lines = lines(block.addresses);
    lines.next().filter(|line| block.code.is_none() && is_stray(line)).or_else(|| lines.find(is_stray))
}

/// Finds the start of a text that has lost its line ends, and so stands on the origin line.
fn text_in_identity<'a>(identity: &'a [u8], shares_line: bool, body: &[u8]) -> Option<&'a [u8]> {
    let is_time = |word: &[u8]| word.len() <= LONGEST_TIME && word.iter().any(u8::is_ascii_digit);
    let text = words(identity).nth(words(identity).next().is_some_and(is_time).into())?;
    let is_crowded = shares_line
        && words(identity).nth(MOST_IDENTITY_WORDS).is_some()
        && identity[offset_in(identity, text)..].contains(&b'/');
    (is_crowded || ending::skip_trailer(body).is_empty()).then_some(text)
}

/// Trims blanks, and lines of `PDM` or `COR`, from both ends.
fn strip_marks(bytes: &[u8]) -> &[u8] {
    let mut others = lines(bytes).filter(|line| !is_mark(line));
    let Some(first) = others.next() else { return &bytes[bytes.len()..] };
    let last = others.next_back().unwrap_or(first);
    trim(skip_while(&bytes[offset_in(bytes, first)..offset_in(bytes, last) + last.len()], is_gap))
}

/// Skips to the text, which starts after STX or else on the line after the origin. Also returns whether there is an STX.
#[inline]
pub(super) fn skip_to_text(after_origin: &[u8]) -> (&[u8], bool) {
    if let [STX, text @ ..] = skip_while(after_origin, u8::is_ascii_whitespace) {
        return (text, true);
    }
    // Teleprinters send the carriage return twice.
    let ([b'\r', b'\r', b'\n', text @ ..] | [b'\r', b'\n', text @ ..] | [b'\r' | b'\n', text @ ..] | text) =
        after_origin;
    (text, false)
}

fn trim(bytes: &[u8]) -> &[u8] {
    let end = bytes.iter().rposition(|&byte| byte > b' ').map_or(0, |at| at + 1);
    skip_while(&bytes[..end], |&byte| byte <= b' ')
}
