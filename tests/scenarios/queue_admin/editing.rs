//! `matip intercept edit`, from a file, a pipe and an editor.

use std::fs;
use std::process::{Output, Stdio};

use super::*;

fn edit_with(site: &Site, id: &str, editor: &str) -> Output {
    let mut command = site.command(&["intercept", "edit", id]);
    command.env_remove("VISUAL").env("EDITOR", editor).env("TMPDIR", site.folder());
    command.stdin(Stdio::null()).output().unwrap()
}

#[test]
fn an_edit_is_a_new_message_for_those_whom_the_old_one_missed() {
    let site = Site::loopback();
    let hub = site.start(&links());
    hand_over(&hub, [message("QU LHRKKBA HKGKK ATLKKZZ", "MVT")]);
    let old = first_id(&hub, "/intercept");
    let path = format!("/intercept/{old}/edit");
    for (to, words) in [
        ("QU LHRKKBA HKGKK", "an address is malformed"),
        ("QU LHRKKBA HKGKKCX ATLKKZZ", "no route matches"),
        ("QU LHRKKBA", "no addressee that is left to serve"),
        ("QU", "no readable addressee"),
    ] {
        hub.call("POST", &path, &json!({"text": message(to, "MVT")}).to_string()).expect_error(400, words);
    }
    let new = message("QS LHRKKBA HKGKKCX ATLKKDL", "MVT\r\nSMITH");
    assert_eq!(hub.post(&path, json!({"text": new, "dry_run": true}))["id"], Value::Null);
    let edited = hub.post(&path, json!({"text": new}));
    hub.call("POST", &path, &json!({"text": new}).to_string()).expect_error(404, "not in the intercept");
    assert!(!hub.get("/audit").to_string().contains("SMITH"));

    let hub = crash_and_restart(&site, hub, &links());
    assert_eq!(run(&hub, "intercept list"), "No messages.\n");
    let entry = &hub.get("/queue?link=CX")["messages"][0];
    assert!(entry["id"] == edited["id"] && entry["id"] != old, "{entry}");
    assert_eq!([&entry["parent"], &entry["priority"]], [&old, "emergency"]);
    expect_all(&hub, CX, [unmarked(with_block("QS HKGKKCX", &new))]);
    expect_all(&hub, DL, [unmarked(with_block("QS ATLKKDL", &new))]);
    expect_all(&hub, BA, [unmarked(with_block("QU LHRKKBA", &message("QU LHRKKBA ATLKKZZ", "MVT")))]);
}

#[test]
fn a_file_is_read_however_it_was_saved() {
    let site = Site::loopback();
    let hub = site.start(&links());
    let typed = "qu lhrkkba\n.JFKKKAA 251200\nMVT\nBA117\n";
    let windows = typed.replace('\n', "\r\n");
    let utf16 = format!("\u{FEFF}{windows}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files: [Vec<u8>; 5] = [
        typed.into(),
        format!("\u{FEFF}{windows}").into(),
        utf16,
        typed.replace('\n', "\r").into(),
        format!("\n\n{typed}NNNN\n\n").into(),
    ];
    hand_over(&hub, files.iter().map(|_| message("QU LHRKK", "MVT")));
    let file = site.folder().join("edit.txt");
    let from_file = |id: &str| format!("intercept edit {id} --file {}", file.display());
    for (bytes, words) in [
        (format!("{typed}NNNN\n{typed}").into_bytes(), "a second message starts on line 6"),
        (vec![], "it is empty"),
        ([typed.as_bytes(), b"M\xC4RZ"].concat(), "save it as UTF-8"),
    ] {
        fs::write(&file, bytes).unwrap();
        assert_says(&run_failing(&hub, &from_file(&first_id(&hub, "/intercept"))), words);
    }
    for (place, bytes) in files.iter().enumerate() {
        fs::write(&file, bytes).unwrap();
        let id = first_id(&hub, "/intercept");
        if place == 0 {
            let piped =
                site.command(&["intercept", "edit", &id]).stdin(fs::File::open(&file).unwrap()).output();
            assert!(piped.unwrap().status.success());
        } else {
            assert_says(&run(&hub, &from_file(&id)), &format!("is queued in place of {id}."));
        }
    }
    expect_all(&hub, BA, files.map(|_| unmarked(message("QU LHRKKBA", "MVT\r\nBA117"))));
}

#[test]
fn an_editor_changes_only_what_is_changed_in_it() {
    let site = Site::loopback();
    let hub = site.start(&links());
    let text = "MVT\r\nM\u{C4}RZ \x1B[2J \\x41\r\n";
    hand_over(&hub, [message("QU LHRKKZZ", text)]);
    let id = first_id(&hub, "/intercept");
    let drafts = || {
        let paths = fs::read_dir(site.folder()).unwrap().map(|entry| entry.unwrap().path());
        Vec::from_iter(paths.filter(|path| path.extension().is_some_and(|extension| extension == "txt")))
    };
    for (editor, words) in
        [("true", "nothing was changed"), ("false", "ended with"), ("sed -i s/KKZZ/KKYY/", "your edit is in")]
    {
        let output = edit_with(&site, &id, editor);
        assert_eq!(output.status.code(), Some(1));
        assert_says(&String::from_utf8_lossy(&output.stderr), words);
    }
    let [draft] = &drafts()[..] else { panic!("only the edit that was refused is kept") };
    assert_eq!(
        fs::read_to_string(draft).unwrap(),
        "QU LHRKKYY\n.JFKKKAA 251200\nMVT\nM\u{C4}RZ \\x1b[2J \\x41\n\n"
    );

    assert!(edit_with(&site, &id, "sed -i s/KKZZ/KKBA/").status.success());
    assert_eq!(drafts().len(), 1);
    expect_all(&hub, BA, [unmarked(message("QU LHRKKBA", text))]);
}

#[test]
fn a_translated_text_keeps_its_own_bytes() {
    use crate::codings::{EBCDIC, OPEN_EBCDIC, ebcdic};
    let site = Site::loopback();
    let hub = site.start(&[AA.plain(EBCDIC), BA.plain(EBCDIC), CX.plain(EBCDIC)]);
    // A control character that has no translation takes the place of the dollar sign.
    let priced = |to: &str, text: &str| {
        let control = |byte| if byte == b'$' { 0x21 } else { byte };
        let text = message(to, text);
        [&data(&text)[..4], &ebcdic(&text).into_iter().map(control).collect::<Vec<_>>()].concat()
    };
    let packet = |to| priced(to, "FARE 9$");
    let [sender, receiver] = [AA, BA].map(|partner| hub.connect(partner.host));
    sender.open(OPEN_EBCDIC);
    ["QU LHRKKCX", "QU LHRKK", "QU LHRKK", "QU LHRKK"].into_iter().for_each(|to| sender.send(&packet(to)));
    hub.expect_count("accepted", 4);
    assert_eq!(counts(&hub, "queue move --all --to BA"), [1, 1, 0]);
    assert!(edit_with(&site, &first_id(&hub, "/intercept"), "sed -i s/LHRKK/MANKKBA/").status.success());
    let both = "sed -i -e s/LHRKK/GLAKKBA/ -e s/FARE/COST/";
    assert!(edit_with(&site, &first_id(&hub, "/intercept"), both).status.success());
    assert_eq!(counts(&hub, "intercept redirect --all --to-address LGWKKBA"), [1, 1, 0]);
    receiver.open(OPEN_EBCDIC);
    ["QU LHRKKCX", "QU MANKKBA"].into_iter().for_each(|to| receiver.expect(&packet(to)));
    receiver.expect(&priced("QU GLAKKBA", "COST 9$"));
    receiver.expect(&packet("QU LGWKKBA"));
}
