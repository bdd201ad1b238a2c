//! Packets that are put together from known parts, in every form, are read as those parts.

use fastrand::Rng;
use matip_wire::envelope;
use matip_wire::envelope::Envelope;

/// The headings that may stand before a message. All but the last two may also follow another message.
const HEADINGS: [&str; 12] = [
    "",
    "\n",
    "ZCZC OSA0042 140915\n",
    "ZCZC 042 ",
    "\x01ZCZC OSA0042\n",
    "20270114 091500\n",
    "OSA042\n",
    "From: telex@example.invalid\nTo: AMSKKZZ\nSubject: QU FRAKKZZ .NET message\n\n",
    "<usr> ARRIVAL </usr>\n",
    "ZCZC\n140915\n",
    "RFH \0\0\0\x02\0\0\x03\x0A\0\0\x01\x11MQSTR   \0\0\0.<mcd><Msd>jms_text</Msd></mcd>  \n",
    "\u{FEFF}",
];
const FURTHER_HEADINGS: usize = HEADINGS.len() - 2;
const ADDRESSES: [&str; 4] = ["LHRKKZZ", "SIN05XH", "PEKDP1E", "OSLRMZZZ"];
/// A quoted message. It always comes first in a text, because after an ETX or `NNNN` it could be a second message.
const QUOTATION: &str = "SI\nQU FRAKKZZ\n.AMSKKZZ 140800\nQUOTED";
const TEXT_LINES: [&str; 11] = [
    "MVT",
    "1TEST/ONE",
    "JOHNSON",
    ".L/AAAAAA",
    "J 738 .C12Y150 LNABC",
    "PART1\x03\n-LHR 1PAX",
    "\x03ENDPART1",
    "ZCZC OSA042",
    "NNNN\nFWD",
    "Tromsø \x02",
    "=TEXT",
];
const TRAILERS: [&str; 5] = ["\n\x03", "\x03", "\n\x03\n\n", "\n\x03\nNNNN\n", "\n\x03\x03\0\0  "];

#[derive(Debug, PartialEq)]
struct Parts {
    code: Option<String>,
    addressees: Vec<String>,
    marked: bool,
    text: String,
}

fn write(random: &mut Rng, is_first: bool, is_last: bool, packet: &mut String) -> Parts {
    let line_end = random.choice(["\n", "\r\n"]).unwrap();
    let code = random.choice([None, Some("QU"), Some("SS"), Some("QD"), Some("FF")]).unwrap();
    let addressees: Vec<_> = (0..random.usize(1..4)).map(|_| random.choice(ADDRESSES).unwrap()).collect();
    let mut text = Vec::from_iter((random.u8(..5) == 0).then_some(QUOTATION));
    text.extend((0..random.usize(1..5)).map(|_| random.choice(TEXT_LINES).unwrap()));
    let marked = random.u8(..5) == 0;

    let heading = HEADINGS[random.usize(..if is_first { HEADINGS.len() } else { FURTHER_HEADINGS })];
    let mut head = random.choice(["", "\x01"]).unwrap().to_owned();
    head.extend(code.map(|code| format!("{code} ")));
    // One word at the end of a heading's line is no addressee unless a code says so.
    let gaps = if heading.ends_with(' ') && code.is_none() { &[" ", "  "][..] } else { &[" ", "  ", "\n"] };
    head += &addressees.join(random.choice(gaps).unwrap());
    head += if marked { "\nPDM\n" } else { random.choice(["\n", "\n\n", " "]).unwrap() };
    head += random.choice([".OSLKLZZ\n", ".OSLKLZZ 140915\n", ".OSLKLZZ QQ/140915\n\x02"]).unwrap();
    if random.bool() {
        head.make_ascii_lowercase();
    }
    let open_ends = if is_last { &["", "\n", "\nNNNN\n"][..] } else { &[] };
    let trailer = random.choice([&TRAILERS, open_ends].concat()).unwrap();
    let text = text.join("\n");
    *packet += &[heading, &head, &text, trailer].concat().replace('\n', line_end);
    let addressees = addressees.into_iter().map(String::from).collect();
    Parts { code: code.map(String::from), addressees, marked, text: text.replace('\n', line_end) }
}

fn read(message: &[u8]) -> Option<Parts> {
    let envelope =
        Envelope::parse(message).ok().filter(|envelope| envelope.origin().as_str() == "OSLKLZZ")?;
    let words = envelope.routing_block().words().map(|word| word.ok().map(|address| address.to_string()));
    Some(Parts {
        code: envelope.priority_code().map(|code| code.to_string()),
        addressees: words.collect::<Option<_>>()?,
        marked: envelope.is_possible_duplicate(),
        text: String::from_utf8(envelope.text().into()).ok()?,
    })
}

#[test]
fn a_packet_is_read_as_the_parts_that_it_was_made_of() {
    let mut random = Rng::with_seed(351);
    for _ in 0..20_000 {
        let (count, mut packet) = (random.usize(1..4), String::new());
        let parts: Vec<_> =
            (1..=count).map(|nth| Some(write(&mut random, nth == 1, nth == count, &mut packet))).collect();
        assert_eq!(Vec::from_iter(envelope::messages(packet.as_bytes()).map(read)), parts, "{packet:?}");
        crate::checks::envelope::check(packet.as_bytes());
    }
}

#[test]
fn lines_in_any_order_are_all_accounted_for() {
    let ends = ["\x03", "NNNN", "\x02PNL", ".", "PDM", ""];
    let others =
        ["LHRKK CDGKKZZ", "Lhrkkzz", "ZCZC LHA042 LHRKKZZ 251200", "FROM GATEWAY", "ZZ412/14OCT OSL"];
    let envelopes =
        ["QU LHRKKZZ\n.OSLKLZZ", "\x01SS CDGKKZZ\n.OSLKLZZ 140915\n\x02MVT", "\x01QU FRAKKZZ", ".OSLKLZZ"];
    let kinds = [&HEADINGS[..], &TEXT_LINES, &ADDRESSES, &ends, &others, &envelopes, &envelopes];
    let mut random = Rng::with_seed(351);
    for _ in 0..20_000 {
        let mut line = |_| {
            let kind = random.choice(kinds).unwrap();
            random.choice(kind).unwrap().trim_end_matches('\n')
        };
        let packet = Vec::from_iter((0..8).map(&mut line))[random.usize(..7)..].join("\r\n");
        let check = || crate::checks::envelope::check(packet.as_bytes());
        assert!(std::panic::catch_unwind(check).is_ok(), "on {packet:?}");
    }
}
