//! Every byte of a payload is delivered, or is envelope, heading or trailer, or else its message is intercepted. A copy is
//! canonical, and keeps the text, the origin and the addressees.
//!
//! The check compares the bytes that came with the bytes that leave, and uses none of the parser's own rules.

use matip_wire::envelope;
use matip_wire::envelope::Envelope;

pub fn seeds() -> Vec<Vec<u8>> {
    let forms = [
        "\r\n\x01QU LHRKKBA\r\n.JFKKKAA 251200\r\n\x02MVT\r\nZZ412/14\r\n\x03",
        "\r\n\x01QN LHRKKBA\r\n.\x1F\r\n\x01QN CDGKKAF\r\nFRAKKLHX\r\n.JFKKKAA QQ/251200\r\n\x02PDM\r\nLDM\r\n\x03\r\n",
        "ZCZC LHA042 251200\nqu lhrkkba\n.\nqu cdgkkaf lhrkkba\n.jfkkkaa\nCOR\n.L/A\nNNNN\n",
        "LHRKKBA CDGKK HKGKKCX\r\r\n.JFKKKAA 25\r\r\nTromsø",
        "\x01QU LHRKKBA\r\n.JFKKKAA\r\n\x02PSM\x03\r\n1TEST/ONE\r\n\x03\r\nNNNN\r\n\0\0",
        "ZCZC 042 SS LHRKKBA\nCDGKKAF\nPDM\n.JFKKKAA 251200\nMVT\n",
        "From: a@example.invalid\nSubject: Arrival message\n\nQU LHRKKBA .JFKKKAA 251200\nMVT",
        "RFH \0\0\0\x02\0\0\0H\0\0\x01\x11MQSTR   \0\0\0 <mcd/>\r\n\x01QU LHRKKBA\r\n.JFKKKAA\r\n\x02MVT\r\n\x03",
        "QD LHRKKBA\nASM\nZZ412/14\nJ 738 .C12Y150 LNABC\nOSL0915 LHR1120\n",
        "ZCZC LHA042 251200\nPNL\n1TEST/ONE\nZCZC LHA043\nQU LHRKKBA\n.JFKKKAA\nFWD\nNNNN\n",
        "QU LHRKKBA\n.JFKKKAA\n\x01QU CDGKKAF\nNNNN\n.JFKKKAA\n\x02PNL",
        "ZCZC LHA042 CDGKKAF 251200\nHKGKK ATLKKDL\n\x01QU LHRKKBA\n.JFKKKAA\n\x02MVT\n",
    ];
    forms.map(Vec::from).into()
}

pub fn check(payload: &[u8]) {
    let messages: Vec<_> = envelope::messages(payload).collect();
    assert_eq!(messages.concat(), payload);
    for message in messages {
        assert_eq!(envelope::messages(message).count(), 1);
        let mut out = Vec::new();
        let Ok(original) = Envelope::parse(message) else {
            assert!(envelope::rewrite(message, &[], true, &mut out).is_err() && out.is_empty());
            continue;
        };
        check_copies(message, &original);
        check_text(message, original.text());
        // With a malformed address, the intercept gets the whole message too.
        if original.routing_block().words().all(|word| word.is_ok()) {
            envelope::rewrite(message, &[], false, &mut out).unwrap();
            account(message, &original, &out);
        }
    }
}

fn check_copies(message: &[u8], original: &Envelope<'_>) {
    let addressees = [original.routing_block().addresses().last().expect("an envelope has an addressee")];
    for short_blocks in [false, true] {
        let mut out = Vec::new();
        envelope::rewrite(message, &addressees, short_blocks, &mut out).unwrap();
        let copy = Envelope::parse(&out).unwrap();
        assert!(is_marked(copy.text(), original.text()) && copy.origin() == original.origin());
        assert_eq!(copy.is_possible_duplicate(), original.is_possible_duplicate());
        assert_eq!(copy.priority_code().is_some(), original.priority_code().is_some());
        assert!(copy.is_canonical() || copy.short_block().is_some());
        assert!(copy.routing_block().words().all(|word| word.is_ok()));
        assert!(!short_blocks || copy.routing_block().addresses().all(|address| address == addressees[0]));

        let mark: &[u8] = if original.is_possible_duplicate() { b"" } else { b"PDM\r\n" };
        let marked = [mark, copy.text()].concat();
        envelope::mark_possible_duplicate(&mut out);
        assert_eq!(Envelope::parse(&out).unwrap().text(), marked);
    }
}

/// Accounts for every byte of `message` in `copy`. The envelope that was `read` only says where the text starts and ends.
fn account(message: &[u8], read: &Envelope<'_>, copy: &[u8]) {
    let (text, has_short_block) = (read.text(), read.short_block().is_some());
    let (head, rest) = message.split_at(text.as_ptr().addr() - message.as_ptr().addr());
    let (copy_head, copy_text) = copy.split_at(copy.iter().position(|&byte| byte == 0x02).unwrap() + 1);
    assert!(is_marked(copy_text.strip_suffix(b"\r\n\x03").unwrap(), text), "the text is not delivered");
    let trailer = rest[text.len()..].iter().filter(|&&byte| byte > b' ' && byte != 0x7F && byte != 0xFF);
    assert!(trailer.map(u8::to_ascii_uppercase).collect::<Vec<_>>().chunks(4).all(|word| word == b"NNNN"));

    let head = head.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(head);
    let origin = copy_head.windows(3).rposition(|start| start == b"\r\n.").unwrap();
    let head = without_end(head, &copy_head[origin..]).expect("the origin line is not delivered");
    let (marks, lines): (Vec<_>, Vec<_>) = lines(head)
        .partition(|line| matches!(&squeeze(line)[..], b"PDM" | b"COR") && words(line).count() == 1);
    for mark in marks {
        assert!(squeeze(copy_text).windows(3).any(|word| word == squeeze(mark)), "a mark is not delivered");
    }

    // Of a message with short blocks, the first has been routed on. The others are for other networks.
    if has_short_block {
        let is_dot = |line: &&[u8]| !line.contains(&0) && squeeze(line) == b".";
        let is_text = |line: &&[u8]| is_name(line) && words(line).count() == 1 && !line.contains(&b':');
        let later = lines.iter().skip_while(|line| !is_dot(line));
        return assert!(!{ later }.any(is_text), "a line of text is left off");
    }
    let block = lines.join(&b'\n');
    check_heading(without_end(&block, &copy_head[..origin]).expect("an address line is not delivered"));
}

/// Each line that is silently left off must be recognisable as a heading. Not looking like an envelope is not enough.
fn check_heading(heading: &[u8]) {
    let (mut in_header, mut in_binary) = (false, false);
    for line in lines(heading).filter(|line| !line.is_empty()) {
        let name = line.split(|&byte| byte == b':').next().filter(|name| name.len() < line.len());
        in_header = name.is_some_and(|name| !name.contains(&b' ')) || (in_header && is_blank(&line[0]));
        let is_structured = in_header || in_binary || line.contains(&0) || line.starts_with(b"<");
        in_binary = line.contains(&0);

        let has_signal = words(line).next().is_some_and(|word| word.eq_ignore_ascii_case(b"ZCZC"));
        let fits = |word: &[u8]| {
            let is_stamp = word.iter().any(u8::is_ascii_digit) && !is_name(word) && !is_plain_address(word);
            is_stamp || is_trailer(word) || (has_signal && word.len() <= 4)
        };
        assert!(is_structured || words(line).all(fits), "what may be text or an addressee is left off");
    }
}

/// A text may quote a message, but no envelope stands in it after an end, or with control characters of its own.
fn check_text(message: &[u8], text: &[u8]) {
    let (head, rest) = message.split_at(text.as_ptr().addr() - message.as_ptr().addr());
    let is_enclosed = head.ends_with(b"\x02") && rest.contains(&0x03);
    let lines: Vec<_> = text.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty()).collect();
    let mut has_ended = false;
    for (place, line) in lines.iter().enumerate() {
        let (has_soh, next) =
            (line[0] == 0x01, |ahead: usize| lines.get(place + ahead).copied().unwrap_or_default());
        if let Some((b"QU " | b"SS ", address)) = line[has_soh.into()..].split_first_chunk()
            && address.split(|&byte| byte == b' ').all(is_plain_address)
        {
            let follows_etx = place > 0 && lines[place - 1].ends_with(b"\x03");
            let origin = next(1).strip_prefix(b".").and_then(|rest| rest.split(|&byte| byte == b' ').next());
            let has_stx = next(1).iter().all(|&byte| byte >= b' ') && next(2).starts_with(b"\x02");
            let stands_alone = has_ended || has_stx || (has_soh && !is_enclosed);
            assert!(
                !(follows_etx || (origin.is_some_and(is_plain_address) && stands_alone)),
                "a second message is delivered as text"
            );
        }
        has_ended |= line.contains(&0x03) || (!is_enclosed && *line == b"NNNN");
    }
}

fn is_plain_address(word: &[u8]) -> bool {
    word.len() == 7 && word.iter().all(u8::is_ascii_uppercase)
}

/// Whether a word is a passenger's name such as `1TEST/ONE`, or a flight such as `ZZ412/14`.
fn is_name(word: &[u8]) -> bool {
    let mut parts = word.split(|&byte| byte == b'/');
    let letters = |part: &[u8]| part.iter().filter(|byte| byte.is_ascii_alphabetic()).count();
    word.contains(&b'/') && (word[0].is_ascii_alphabetic() || parts.all(|part| letters(part) >= 2))
}

fn is_trailer(word: &[u8]) -> bool {
    word.split(|byte| matches!(byte, 0x7F | 0xFF))
        .all(|part| part.is_empty() || part.eq_ignore_ascii_case(b"NNNN"))
}

/// Whether `copy` is the `text`, with at most `PDM` and `COR` lines before it.
fn is_marked(copy: &[u8], text: &[u8]) -> bool {
    copy.strip_suffix(text)
        .is_some_and(|marks| marks.chunks(5).all(|mark| matches!(mark, b"PDM\r\n" | b"COR\r\n")))
}

fn is_blank(byte: &u8) -> bool {
    *byte <= b' ' || "\u{A0}".as_bytes().contains(byte)
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(is_blank).filter(|word| !word.is_empty())
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|byte| b"\r\n\x01".contains(byte))
}

fn squeeze(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().filter(|byte| !is_blank(byte)).map(u8::to_ascii_uppercase).collect()
}

/// Strips `end` from the end of `bytes`, ignoring blanks and letter case.
fn without_end<'a>(mut bytes: &'a [u8], end: &[u8]) -> Option<&'a [u8]> {
    for wanted in squeeze(end).into_iter().rev() {
        let at = bytes.iter().rposition(|byte| !is_blank(byte))?;
        bytes = (bytes[at].to_ascii_uppercase() == wanted).then(|| &bytes[..at])?;
    }
    Some(bytes)
}
