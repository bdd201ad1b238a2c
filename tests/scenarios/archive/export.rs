//! Exports, read by the programs that they are for.

use super::*;

/// The link that `matip send` comes in on.
const SENDER: &str = "[[link]]\nname = 'desk'\nbatap = true\nallow = ['127.0.0.1']";

/// Exports the messages that match, and has `matip send` send the file to the same switch.
fn export_and_send(hub: &Hub, filter: &[&str]) {
    let file = hub.site.folder().join("messages.tty");
    let export = [&["archive", "export", "--format", "messages"], filter].concat();
    std::fs::write(&file, hub.matip(&export)).unwrap();
    let mut send = std::process::Command::new(env!("CARGO_BIN_EXE_matip-under-test"));
    output(send.args(["send", "--batap", "--to", &hub.address.to_string()]).arg(&file));
}

#[test]
fn a_spreadsheet_gets_text_and_a_script_gets_the_message() {
    let site = Site::loopback();
    let hub = site.start(&links());
    let texts = ["=HYPERLINK(\"x\",\"y\")", "MVT\r\n<b>, \x1b[2J;=1+1"];
    hand_over(&hub, texts.map(|text| message("QU LHRKKBA MANKKBA", text)));

    let sheet = hub.matip(&["archive", "export"]);
    let mut reader = csv::Reader::from_reader(sheet.as_bytes());
    let rows: Vec<std::collections::HashMap<String, String>> =
        reader.deserialize().map(Result::unwrap).collect();
    let cells = |column: &str| rows.iter().map(|row| row[column].clone()).collect::<Vec<_>>();
    assert_eq!(cells("id"), ids([0, 1]));
    assert_eq!(cells("text"), ["'=HYPERLINK(\"x\",\"y\")", "MVT\n<b>, \\x1b[2J;'=1+1"]);
    assert_eq!(cells("addressees"), ["LHRKKBA MANKKBA"; 2]);

    let line = hub.matip_json(&["archive", "export", "--type", "MVT"]);
    assert_eq!(line["text"], message("QU LHRKKBA MANKKBA", texts[1]));
}

#[test]
fn send_reads_an_export_and_the_same_messages_arrive_in_the_same_order() {
    let site = Site::loopback();
    let hub = site.start(&[&links()[..], &[SENDER.into()]].concat());
    let typed = "qu lhrkkba\n.jfkkkaa 251200\nTYPED\n".to_owned();
    let odd = [typed, message("QU LHRKKBA", "A\r\nNNNN\r\nZCZC"), nth(0) + "\r\n0042 251200"];
    hand_over(&hub, odd.into_iter().chain((1..400).map(nth)));
    let receiver = hub.batap(BA);
    let take_all = || (0..402).map(|_| take(&receiver).0).collect::<Vec<_>>();
    let first = take_all();

    export_and_send(&hub, &["--link", "BA"]);
    assert!(take_all() == first);
}

#[test]
fn an_export_that_is_sent_again_reaches_only_the_addressees_that_match_and_keeps_its_marks() {
    let site = Site::loopback();
    let more = "[[link]]\nname = 'feed'\nbatap = false\nallow = ['HOST20']\n[[copy]]\nlink = 'feed'\ntypes = ['LDM']";
    let hub = site.start(&[AA.batap(""), BA.plain(""), CX.plain(""), SENDER.into(), more.into()]);
    let (sender, ba, cx) = (hub.batap(AA), hub.plain(BA), hub.plain(CX));
    let to = "QU LHRKKBA MANKKBA HKGKKCX";
    sender.send_data(&first_copy(&message(to, "MVT"), 1));
    sender.send_data(&marked_copy(&message(to, "PNL"), 2));
    sender.send_data(&first_copy(&message(to, "LDM"), 3));
    sender.expect_acknowledgements(1..=3);
    let take = |peer: &Peer| [(); 3].map(|()| peer.payload());
    let (for_ba, for_cx) = (take(&ba), take(&cx));
    assert_eq!(for_ba.each_ref().map(|copy| copy.contains("PDM")), [false, true, false]);

    let until = now();
    let send_again = |filter: &[&str]| export_and_send(&hub, &[&["--until", &until], filter].concat());
    // Order within a link is kept, so each round shows that the one before had nothing more for it.
    send_again(&["--link", "BA"]);
    assert_eq!(take(&ba), for_ba);
    send_again(&["--addressee", "MANKKBA", "--type", "MVT"]);
    assert!(ba.payload().starts_with("\r\n\x01QU MANKKBA\r\n.\x1F"));
    send_again(&["--link", "feed"]);
    [&ba, &cx].iter().for_each(|peer| assert!(peer.payload().contains("PDM\r\nLDM")));
    send_again(&[]);
    assert_eq!((take(&ba), take(&cx)), (for_ba, for_cx));

    hub.matip(&["archive", "resend", &id(0), "--link", "CX"]);
    let resent = cx.payload();
    let export = hub.matip(&["archive", "export", "--format", "messages", "--type", "MVT"]);
    assert!(resent.contains("PDM") && export.ends_with(&resent), "{export:?}");
}
