//! Every form of envelope that real traffic has, on the wire, and the canonical bytes that leave for it.

use std::process::Command;

use serde_json::json;

use crate::codings::{EBCDIC, OPEN_EBCDIC, ebcdic, packet, session};
use crate::harness::*;
use crate::journal::{hand_over, take};

on_both_backends!(
    every_sample_leaves_in_canonical_form,
    every_variation_leaves_in_canonical_form,
    the_messages_of_one_packet_are_taken_all_or_none,
    a_second_message_is_routed_by_itself_or_intercepted_with_the_first,
    each_message_of_a_translated_packet_keeps_its_own_bytes
);

fn links() -> [String; 3] {
    [AA.plain(""), BA.plain(""), "[[route]]\nmatch = '*'\nlink = 'BA'".into()]
}

fn every_sample_leaves_in_canonical_form(site: Site) {
    let hub = site.start(&links());
    let (sender, receiver) = (hub.plain(AA), hub.plain(BA));
    let send = |name: &str| {
        let path = format!("{}/../tests/messages/{name}.tty", env!("CARGO_MANIFEST_DIR"));
        sender.send(&packet(&[&std::fs::read(path).unwrap()]));
    };
    ["no-origin", "layout-as-origin", "one-line", "sitatex-on-wire", "sitatex-zczc"]
        .into_iter()
        .for_each(send);
    for (name, expected) in [
        ("canonical", &b"QU LHRKKZZ\r\n.OSLKLZZ 140915\r\n\x02MVT\r\nZZ412/14.LNXYZ.OSL\r\nAD0902/0914 EA1108 LHR"[..]),
        ("line-end-after-etx", b"QD LHRKKZZ\r\n.OSLKL7Z 140915/OPSA\r\n\x02LDM\r\nZZ412/14.LNXYZ.Y180.2/4"),
        ("national-characters", b"QU LHRKKZZ\r\n.OSLKLZZ\r\n\x02SI \x8f\x90\x88\x82\x85\x92"),
        ("no-priority", b"LHRKPZZ\r\n.OSLRMZZ 140600\r\n\x02PNL\nZZ412/14JAN OSL PART1\n-LHR001Y\n1TEST/ONE\n.L/AAAAAA\nENDPNL"),
        ("nothing-before-soh", b"QU AMS05XH\r\n.OSLKLZZ QQ/140915\r\n\x02FSU\n999-00000011OSLAMS/T1K4"),
        ("one-bad-address", b"QU LHRKKZZ\r\n.OSLKLZZ 140915\r\n\x02MVT"),
        ("short-block-typed", b"QU LHRKKZZ\r\n.\x1F\r\n\x01QU CDGKKZZ LHRKKZZ\r\n.OSLKLZZ 149999\r\n\x02DIV\nZZ412/14.LNXYZ.LHR"),
        ("short-block", b"QN LHRKKZZ\r\n.\x1F\r\n\x01QN CDGKKZZ FRAKKZZ\r\n.OSLKLZZ 140915\r\n\x02MVT\r\nZZ412/14.LNXYZ.OSL"),
        ("typed-lower-case", b"QU LHRKKZZ CDGKKZZ\r\n.OSLKLZZ 140915\r\n\x02Please hold ZZ412"),
        ("wrapped-addresses", b"QK LHRKKZZ CDGKKZZ FRAKKZZ LHRKKZZ\r\n.OSLRMZZZ 14060\r\n\x02PDM\r\nADL\r\nZZ412/14JAN OSL PART1\r\nENDADL"),
        ("heading-lines", b"QU LHRKKZZ\r\n.OSLKLZZ 140915\r\n\x02MVT\nZZ412/14.LNABC.LHR\nAA1112/1120"),
        ("heading-word", b"QU LHRKKZZ\r\n.OSLKLZZ 140915\r\n\x02LDM\nZZ412/14.LNABC.Y162.2/4"),
        ("heading-after-soh", b"QU LHRKKZZ\r\n.OSLKLZZ 140915\r\n\x02MVT\nZZ412/14.LNABC.OSL"),
        ("zczc-on-address-line", b"QU LHRKKZZ CDGKKZZ\r\n.OSLKLZZ 140915\r\n\x02MVT\nZZ412/14.LNABC.OSL"),
        ("mq-header", b"QU LHRKKZZ\r\n.OSLKLZZ 140915\r\n\x02MVT\r\nZZ412/14.LNABC.OSL"),
        ("pdm-before-origin", b"QU LHRKKZZ\r\n.OSLKLZZ 140915\r\n\x02PDM\r\nMVT\nZZ412/14.LNABC.OSL"),
        ("etx-in-text", b"QU LHRKKZZ CDGKKZZ\r\n.OSLKLZZ 140915\r\n\x02PSM\r\nZZ412/14JAN OSL PART1\x03\r\n-LHR 1PAX / 1SSR\r\nENDPSM"),
        ("two-in-one-packet", b"QU LHRKKZZ\r\n.OSLKLZZ 140915\r\n\x02MVT\r\nZZ412/14.LNABC.OSL"),
    ] {
        send(name);
        receiver.expect(&packet(&[b"\r\n\x01", expected, b"\r\n\x03"]));
    }
    receiver.expect_data("\r\n\x01QU CDGKKZZ\r\n.OSLKLZZ 140916\r\n\x02MVT\r\nZZ88/14.LNABD.OSL\r\n\x03");
    hub.expect_count("intercepted", 6);
}

fn every_variation_leaves_in_canonical_form(site: Site) {
    let hub = site.start(&links());
    let (sender, receiver) = (hub.plain(AA), hub.plain(BA));
    for form in [
        "QU LHRKKBA\r\n.JFKKKAA 251200\r\nMVT",
        "\x01QU LHRKKBA\r\n.JFKKKAA 251200\r\nMVT\r\n",
        "QU LHRKKBA\r\n.JFKKKAA 251200\r\n\x02MVT",
        "QU LHRKKBA\r\n.JFKKKAA 251200\r\nMVT\x03",
        "\n\x01QU LHRKKBA\r.JFKKKAA 251200\r\r\n\x02MVT\n\x03\r\n\r\n",
        "ZCZC LHA042 251200\r\n\x01QU LHRKKBA\r\n.JFKKKAA 251200\r\n\x02MVT\r\n\x03\r\nNNNN\r\n",
        "zczc lha042\nqu lhrkkba\n.jfkkkaa 251200\nMVT\nnnnn\n",
        "\r\n\r\n  QU   LHRKKBA \r\n\r\n .JFKKKAA  251200 \r\nMVT\r\n",
        "QU LHRKKBA\n.  \nQU LHRKKBA\n.JFKKKAA 251200\nMVT",
        "\r\n\x01QU LHRKKBA\r\n.\x1F\r\n\x01QU ATLKKDL\r\n.\x1F\r\n\x01QU LHRKKBA\r\n.JFKKKAA 251200\r\n\x02MVT\r\n\x03",
    ] {
        sender.send_data(form);
        receiver.expect_data("\r\n\x01QU LHRKKBA\r\n.JFKKKAA 251200\r\n\x02MVT\r\n\x03");
    }
}

fn the_messages_of_one_packet_are_taken_all_or_none(site: Site) {
    let links = [AA.batap(""), BA.batap(""), CX.batap("queue_limit = 1")];
    let hub = site.start(&links);
    let sender = hub.batap(AA);
    sender.send_data(&first_copy(&numbered("CX", 0), 1));
    sender.expect_acknowledgements([1]);
    sender.send_data(&marked_copy(&[numbered("BA", 1), numbered("CX", 2), numbered("CX", 3)].concat(), 2));
    hub.expect_count("pushed_back", 1);
    sender.expect_nothing();
    let (ba, cx) = (hub.batap(BA), hub.batap(CX));
    ba.expect_nothing();

    assert_eq!(take(&cx), (numbered("CX", 0), false));
    sender.expect_acknowledgements([2]);
    assert_eq!([take(&cx), take(&cx)], [2, 3].map(|number| (numbered("CX", number), true)));
    assert_eq!(take(&ba), (numbered("BA", 1), true));
    ba.expect_nothing();

    sender.send_data(&first_copy("QU LHRKKBA\nPDM\n.JFKKKAA 251200\nMVT", 3));
    assert_eq!(take(&ba), (message("QU LHRKKBA", "PDM\r\nMVT"), true));
}

fn a_second_message_is_routed_by_itself_or_intercepted_with_the_first(site: Site) {
    let hub = site.start(&[AA.plain(""), BA.plain(""), CX.plain("")]);
    let [sender, ba, cx] = [AA, BA, CX].map(|partner| hub.plain(partner));
    let [first, second] = ["QU LHRKKBA", "QU HKGKKCX"].map(|line| message(line, "MVT"));
    let [typed_first, typed_second] =
        ["LHRKKBA", "HKGKKCX"].map(|to| format!("ZCZC A1\nQU {to}\n.JFKKKAA 251200\nMVT\n"));
    sender.send_data(&format!("{typed_first}{typed_second}"));
    for payload in [
        format!("{}{second}", first.trim_end_matches("\r\n\x03")),
        format!("{first}\r\nMessage-Id: 1\r\n{}", second.replace('\x01', "")),
        format!("{typed_first}NNNN\n{typed_second}NNNN"),
    ] {
        sender.send_data(&payload);
        ba.expect_data(&first);
        cx.expect_data(&second);
    }
    hub.expect_count("intercepted", 1);
}

fn each_message_of_a_translated_packet_keeps_its_own_bytes(site: Site) {
    let hub = site.start(&[AA.plain(EBCDIC), BA.plain(EBCDIC)]);
    let [sender, receiver] = [AA, BA].map(|partner| session(&hub, partner, OPEN_EBCDIC));
    // Neither FF nor 15 survives a translation to ASCII and back, so each has to keep its original byte.
    let around = |head: &str, byte: u8| [ebcdic(head), vec![byte], ebcdic("A\r\n\x03")].concat();
    let head = "\r\n\x01QU LHRKKBA\r\n.JFKKKAA\r\n\x02";
    sender.send(&packet(&[&around(head, 0xFF), &around("QU LHRKKBA\nPDM\n.JFKKKAA\n", 0x15)]));
    receiver.expect(&packet(&[&around(head, 0xFF)]));
    receiver.expect(&packet(&[&around(&format!("{head}PDM\r\n"), 0x15)]));
}

#[test]
fn a_full_packet_of_messages_is_routed_unless_groups_make_it_too_costly() {
    let site = Site::loopback();
    let members: Vec<_> = (0..500).map(|number| format!("L{number:04}BA")).collect();
    let group = format!("[[group]]\naddress = 'HDQGPZZ'\nmembers = {members:?}");
    let hub = site.start(&[AA.batap(""), BA.plain(""), group]);
    let many =
        |to: &str| (0..2000).map(|number| format!("QS {to}\n.JFKKKAA\n{number}\x03")).collect::<String>();
    hand_over(&hub, [many("HDQGPZZ"), many("LHRKKBA")]);
    let receiver = hub.plain(BA);
    for number in 0..2000 {
        receiver.expect_data(&format!("\r\n\x01QS LHRKKBA\r\n.JFKKKAA\r\n\x02{number}\r\n\x03"));
    }
    let held = &hub.get("/intercept")["messages"][0];
    assert_eq!(
        json!([held["reason"], held["characters"]]),
        json!(["several_messages", many("HDQGPZZ").len()])
    );
}

#[test]
fn the_intercept_shows_what_can_be_read_and_nothing_of_the_text() {
    let site = Site::loopback();
    let hub = site.start(&[AA.batap(""), BA.plain("")]);
    let cases = [
        ("QS LHRKK\n.OSLKLZZ\nMVT", json!(["emergency", "OSLKLZZ", "MVT", ["LHRKK"]])),
        ("QD LHRKKBA\n.OSL\nLDM", json!(["deferred", null, "LDM", []])),
        ("QU LHRKKBA .OSLKLZZ 140915 PSM 1TEST/ONE", json!(["urgent", "OSLKLZZ", "PSM", []])),
        ("QU LHRKKBA\nPNL\n1TEST/ONE\nQU LHRKKBA\n.OSLKLZZ\nFWD\n", json!(["urgent", null, "PNL", []])),
        ("QU LHRKKBA\nPNL\nTESTSON\n.OSLKLZZ\nFWD\n", json!(["urgent", null, "PNL", []])),
        ("QU LHRKKBA\nTESTER\n.OSLKLZZ\nFWD", json!(["urgent", "OSLKLZZ", "FWD", ["?"]])),
        ("QU LHRKKBA 1TEST/ONE\n.OSLKLZZ\nFWD", json!(["urgent", "OSLKLZZ", "FWD", ["?"]])),
        ("QU LHRKKBA\nDECEASED TESTER SMITH\n.OSLKLZZ\nFWD", json!(["urgent", "OSLKLZZ", "FWD", ["?"]])),
        ("QU LHRKKBA\nPLEASE REBOOK TESTSON\n.OSLKLZZ\nFWD", json!(["urgent", "OSLKLZZ", "FWD", ["?"]])),
        ("QU LHRKKBA\nLEE/ANN MRS", json!(["urgent", null, null, []])),
        ("QU LHRKKBA\nSMITH/JOHN MR", json!(["urgent", null, null, []])),
        ("QU LHRKKBA\nFFM/8", json!(["urgent", null, "FFM", []])),
        ("TESTSON\nQU LHRKKBA\n.OSLKLZZ\nFWD", json!(["urgent", "OSLKLZZ", "FWD", ["?"]])),
    ];
    hand_over(&hub, cases.iter().map(|(message, _)| message.to_string()));
    let token = hub.token_for("wall", "watch");
    let watch = |path: &str| hub.call_as(&token, "GET", path, "").ok();
    let mut rows = watch("/intercept")["messages"].as_array().unwrap().clone();
    rows.sort_by_key(|row| row["id"].to_string());
    let shown =
        rows.iter().map(|row| json!([row["priority"], row["origin"], row["type"], row["addressees"]]));
    assert_eq!(Vec::from_iter(shown), cases.map(|(_, expected)| expected));

    for list in ["/intercept", "/archive"] {
        let found = watch(&format!("{list}?origin=OSLKLZZ&type=MVT&priority=emergency"))["messages"].take();
        assert_eq!(json!([found[0]["id"], found[1]]), json!([rows[0]["id"], null]), "{list}");
        assert_eq!(hub.get(&format!("{list}?type=SMITH"))["messages"], json!([]), "{list}");
    }

    let ids = rows.iter().map(|row| row["id"].as_str().unwrap());
    for path in ids.flat_map(|id| ["/intercept", "/archive"].map(|list| format!("{list}/{id}"))) {
        assert!(!watch(&path).to_string().contains("TEST"), "{path}");
    }
    assert!(!watch("/archive").to_string().contains("TEST") && !hub.switch().log().contains("TEST"));
}

/// The fixture was written by a switch that ended a text at its first ETX, and read EBCDIC's national characters as `?`.
/// It holds five of the samples, then `MÜLLER` and a new line in EBCDIC, for BA and for CX.
#[test]
fn a_backlog_that_was_read_by_older_rules_loses_nothing() {
    let mut site = Site::loopback();
    site.journal = "segment_size = '256KiB'\nretain_for = '100years'";
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/messages/backlog-1.tar.gz");
    output(Command::new("tar").args(["--no-same-owner", "-xzf", fixture]).current_dir(site.folder()));
    let hub = site.start(&[AA.batap(""), BA.plain(""), CX.plain(EBCDIC)]);

    let ba = hub.plain(BA);
    ba.expect(&packet(&[include_bytes!("../messages/etx-in-text.tty")]));
    ba.expect_data("\r\n\x01QU LHRKKZZ\r\n.OSLKLZZ 140915\r\n\x02PDM\r\nMVT\nZZ412/14.LNABC.OSL\r\n\x03");
    ba.expect(&packet(&[b"\r\n\x01QU LHRKKZZ\r\n.JFKKKAA 251200\r\n\x02M\xDCLLER\n\r\n\x03"]));
    let cx = session(&hub, CX, OPEN_EBCDIC);
    let head = ebcdic("\r\n\x01QU HKGKKCX\r\n.JFKKKAA 251200\r\n\x02");
    cx.expect(&packet(&[&head[..], b"\xD4\xFC\xD3\xD3\xC5\xD9\x15", &ebcdic("\r\n\x03")]));

    let held = |reason: &str, text: &str| {
        let rows = hub.get(&format!("/intercept?reason={reason}&text={text}"));
        rows["messages"].as_array().unwrap().len()
    };
    for (reason, text) in [("too_many_addresses", "LNABD"), ("no_origin", "Crew"), ("no_origin", "LHR1120")] {
        wait_until(&format!("{text} is intercepted"), || held(reason, text) == 1);
    }
    ba.expect_nothing();
}
