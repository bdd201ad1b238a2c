//! Links in EBCDIC and in a site's own table, and what crosses between them and ASCII.

use crate::harness::*;

on_both_backends!(
    ebcdic_and_ascii_are_translated_with_trailers_and_acknowledgements,
    a_backlog_keeps_its_bytes_for_the_same_coding_across_a_restart,
    a_table_without_control_characters_gets_a_typed_envelope,
    held_messages_of_the_greatest_length_keep_their_bytes,
    latin_1_crosses_to_a_code_page_and_back,
    padding_around_an_ebcdic_message_is_no_text,
);

pub const OPEN_EBCDIC: &[u8] = b"\x01\xFE\x00\x06\x06\x00";
const OPEN_EBCDIC_BATAP: &[u8] = b"\x01\xFE\x00\x06\x06\x20";
pub const EBCDIC: &str = "coding = 'ebcdic'";

/// Translates the characters that all EBCDIC pages have in common. The codes follow from the layout of a punched card.
pub fn ebcdic(text: &str) -> Vec<u8> {
    let code = |byte| match byte {
        b'A'..=b'I' => 0xC1 + (byte - b'A'),
        b'J'..=b'R' => 0xD1 + (byte - b'J'),
        b'S'..=b'Z' => 0xE2 + (byte - b'S'),
        b'0'..=b'9' => 0xF0 + (byte - b'0'),
        b' ' => 0x40,
        b'.' => 0x4B,
        b'\n' => 0x25,
        control => control,
    };
    text.bytes().map(code).collect()
}

pub fn packet(parts: &[&[u8]]) -> Vec<u8> {
    let payload = parts.concat();
    [&b"\x01\x00"[..], &(4 + payload.len() as u16).to_be_bytes(), &payload].concat()
}

/// The packet of a canonical message whose text is given in the coding.
fn coded(code: fn(&str) -> Vec<u8>, to: &str, text: &[u8], trailer: &str) -> Vec<u8> {
    let header = code(&format!("\r\n\x01{to}\r\n.JFKKKAA 251200\r\n\x02"));
    packet(&[&header, text, &code("\r\n\x03"), &code(trailer)])
}

fn ascii(text: &str) -> Vec<u8> {
    text.into()
}

pub fn session(hub: &Hub, partner: Partner, open: &[u8]) -> Peer {
    let peer = hub.connect(partner.host);
    peer.open(open);
    peer
}

fn ebcdic_and_ascii_are_translated_with_trailers_and_acknowledgements(site: Site) {
    let hub = site.start(&[AA.batap(EBCDIC), BA.plain(""), CX.plain("coding = 'ebcdic-500'")]);
    let mainframe = hub.connect(AA.host);
    mainframe.send(OPEN_BATAP);
    mainframe.expect(&refusal(0x41));
    mainframe.open(OPEN_EBCDIC_BATAP);
    let (ba, cx) = (hub.plain(BA), session(&hub, CX, OPEN_EBCDIC));

    // In page 037: a, [, a new line, é and ?.
    let text = b"\x81\xBA\x15\x51\x6F";
    mainframe.send(&coded(ebcdic, "QU LHRKKBA", text, " 001"));
    mainframe.expect(b"\x01\x00\x00\x0A\xC9\xD4\xC1\xF0\xF0\xF1");
    ba.expect(&coded(ascii, "QU LHRKKBA", b"a[\n\xE9?", ""));

    mainframe.send(&coded(ebcdic, "QU HKGKKCX", text, "P002"));
    mainframe.expect(&packet(&[&ebcdic("IMA002")]));
    cx.expect(&coded(ebcdic, "QU HKGKKCX", b"\xD7\xC4\xD4\x0D\x25\x81\x4A\x25\x51\x6F", ""));

    ba.send(&coded(ascii, "QU JFKKKAA", b"a[\n\x8F\x90", ""));
    mainframe.expect(&coded(ebcdic, "QU JFKKKAA", b"\x81\xBA\x25\x6F\x6F", " 001"));
    mainframe.send(&packet(&[&ebcdic("IMA001")]));
    hub.expect_count("delivered", 3);
    hub.expect_count("replaced_characters", 2);

    mainframe.send(&coded(ebcdic, "QU LHRKKBA", text, ""));
    hub.expect_count("intercepted", 1);
}

fn a_backlog_keeps_its_bytes_for_the_same_coding_across_a_restart(site: Site) {
    let text: Vec<u8> = (0..=u8::MAX).filter(|&byte| byte != 0x03).collect();
    let hub = site.start(&[AA.batap(EBCDIC), BA.batap(EBCDIC), CX.plain("")]);
    let sender = session(&hub, AA, OPEN_EBCDIC_BATAP);
    let header = [&ebcdic("QU LHRKKBA")[..], b"\x15", &ebcdic(".JFKKKAA 251200"), b"\x15"].concat();
    sender.send(&packet(&[&header, &text, &ebcdic(" 001")]));
    sender.expect(&packet(&[&ebcdic("IMA001")]));
    sender.send(&coded(ebcdic, "QU HKGKKCX", b"\xBA\x15\xBB", " 002"));
    sender.expect(&packet(&[&ebcdic("IMA002")]));
    hub.kill();

    // What was queued stays in the coding that it came in, whatever its link has now.
    let hub = site.start(&[AA.batap(""), BA.batap(EBCDIC), CX.plain("")]);
    session(&hub, BA, OPEN_EBCDIC_BATAP).expect(&coded(ebcdic, "QU LHRKKBA", &text, " 001"));
    hub.plain(CX).expect_data(&message("QU HKGKKCX", "[\n]"));
    assert_eq!(hub.count("replaced_characters"), 0);
}

fn a_table_without_control_characters_gets_a_typed_envelope(site: Site) {
    const ALPHABET: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789 .?\r\n";
    let code = |text: &str| text.chars().map(|c| ALPHABET.find(c).unwrap() as u8).collect::<Vec<_>>();
    let rows: String =
        ALPHABET.bytes().enumerate().map(|(code, ascii)| format!("{code:02X} {ascii:02X}\n")).collect();
    std::fs::write(site.folder().join("ipars.txt"), rows).unwrap();
    let table = "coding = 'ipars'\ncoding_table = 'ipars.txt'";
    let hub = site.start(&[AA.batap(""), BA.plain(table), CX.plain(table)]);
    let [ba, cx] = [BA, CX].map(|partner| session(&hub, partner, b"\x01\xFE\x00\x06\x02\x00"));
    let aa = hub.batap(AA);

    aa.send_data(&marked_copy(&message("QU LHRKKBA", "MVT/1"), 1));
    aa.expect_acknowledgements([1]);
    ba.expect(&packet(&[&code("\r\nQU LHRKKBA\r\n.JFKKKAA 251200\r\nPDM\r\nMVT?1\r\n")]));

    ba.send(&packet(&[&code("QU HKGKKCX\n.LHRKKBA\nA"), b"\xFF"]));
    cx.expect(&packet(&[&code("\r\nQU HKGKKCX\r\n.LHRKKBA\r\nA"), b"\xFF", &code("\r\n")]));
    ba.send(&packet(&[&code("QU JFKKKAA\n.LHRKKBA\nA"), b"\xFF"]));
    aa.expect_data("\r\n\x01QU JFKKKAA\r\n.LHRKKBA\r\n\x02A?\r\n\x03 001");
    hub.expect_count("replaced_characters", 2);
}

fn held_messages_of_the_greatest_length_keep_their_bytes(site: Site) {
    let hub = site.start(&[AA.batap(EBCDIC), BA.batap(&format!("{EBCDIC}\nqueue_limit = 1"))]);
    let sender = session(&hub, AA, OPEN_EBCDIC_BATAP);
    let nth =
        |number: u8| coded(ebcdic, "QU LHRKKBA", &vec![0x50 + number; 65_491], &format!(" {number:03}"));
    assert_eq!(nth(1).len(), 0xFFFF);
    (1..=5).for_each(|number| sender.send(&nth(number)));
    hub.expect_count("pushed_back", 1);
    let receiver = session(&hub, BA, OPEN_EBCDIC_BATAP);
    for number in 1..=5 {
        receiver.expect(&nth(number));
        receiver.send(&packet(&[&ebcdic(&format!("IMA{number:03}"))]));
    }
    hub.expect_count("delivered", 5);
}

fn latin_1_crosses_to_a_code_page_and_back(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain(EBCDIC), CX.plain("coding = 'ebcdic-500'")]);
    let aa = hub.plain(AA);
    // MÜLLER and the cent sign, which the pages have in different places.
    for (partner, cent) in [(BA, 0x4A), (CX, 0xB0)] {
        let (mainframe, to) = (session(&hub, partner, OPEN_EBCDIC), format!("QU LHRKK{}", partner.code));
        aa.send(&coded(ascii, &to, b"M\xDCLLER\xA2", ""));
        mainframe.expect(&coded(ebcdic, &to, &[0xD4, 0xFC, 0xD3, 0xD3, 0xC5, 0xD9, cent], ""));

        let all = Vec::from_iter(0xA0..=0xFF);
        aa.send(&coded(ascii, &to, &all, ""));
        let packet = mainframe.packet();
        let text = &packet[packet.len() - 3 - all.len()..][..all.len()];
        mainframe.send(&coded(ebcdic, "QU JFKKKAA", text, ""));
        aa.expect(&coded(ascii, "QU JFKKKAA", &all, ""));
    }
    assert_eq!(hub.count("replaced_characters"), 0);
}

/// `FF` and `20` are control characters that ASCII lacks.
fn padding_around_an_ebcdic_message_is_no_text(site: Site) {
    let hub = site.start(&[AA.batap(EBCDIC), BA.plain(""), CX.plain(EBCDIC)]);
    let (sender, ba, cx) =
        (session(&hub, AA, OPEN_EBCDIC_BATAP), hub.plain(BA), session(&hub, CX, OPEN_EBCDIC));
    let (text, padding) = (b"\xFF\xC1\x03\xFF\xC2\xFF", b"\xFF\x20\x40\xFF");
    let [to_ba, to_cx] = ["QU LHRKKBA", "QU HKGKKCX"].map(|to| coded(ebcdic, to, text, ""));
    let typed = ebcdic("QU LHRKKBA\n.JFKKKAA 251200\nTYPED\nNNNN");

    sender.send(&packet(&[&to_ba[4..], padding, &ebcdic(" 001")]));
    sender.send(&packet(&[padding, &to_cx[4..], padding, &to_ba[4..], padding, &ebcdic(" 002")]));
    sender.send(&packet(&[&typed, padding, &ebcdic(" 003")]));
    (0..2).for_each(|_| ba.expect_data(&message("QU LHRKKBA", "?A\x03?B?")));
    ba.expect_data(&message("QU LHRKKBA", "TYPED"));
    cx.expect(&to_cx);
    assert_eq!((hub.count("replaced_characters"), hub.count("intercepted")), (6, 0));
}
