//! Histories, which answer "where is my message?"

use super::*;

#[test]
fn each_addressee_has_a_history_of_its_own() {
    let site = Site::loopback();
    let hub = site.start(&[
        AA.batap("window = 50\naddressees = ['?????BA', '?????CX', '?????DL', '?????ZZ']"),
        BA.plain("alternate = 'DL'\nalternate_after = '0s'"),
        CX.plain("expire_after = '1s'"),
        DL.plain(""),
        "[[link]]\nname = 'feed'\nbatap = false\nallow = ['HOST20']\n[[copy]]\nlink = 'feed'\naddressees = ['LHR*']".into(),
    ]);
    let (sent, start) = (message("QU LHRKKBA HKGKKCX OSLKKZZ CDGKKAF", "MVT"), now());
    hand_over(&hub, [sent.clone(), "NOISE".into()]);
    let dl = hub.plain(DL);
    dl.payload();

    expect_soon(|| history(&hub, &id(0)).iter().filter(|line| line.contains(", ")).count(), 2);
    let mut lines = history(&hub, &id(0));
    lines.sort();
    lines.retain(|line| !line.contains(" copy") || line.starts_with("LHR"));
    assert_eq!(
        lines,
        [
            "CDGKKAF: not_ours",
            "HKGKKCX: queued CX, expired CX",
            "LHRKKBA copy: queued feed",
            "LHRKKBA: queued BA, delivered DL",
            "OSLKKZZ: intercepted no_route",
        ]
    );
    assert_eq!(history(&hub, &id(1)), ["nobody: intercepted no_origin"]);

    let shown = hub.matip_json(&["archive", "show", "m1"]);
    assert_eq!((&shown["text"], &shown["from"]), (&json!(sent), &json!("AA")));
    assert!(shown["peer"].as_str().unwrap().starts_with("127.0.0.16:"));
    let expired =
        shown["addressees"].as_array().unwrap().iter().find(|it| it["address"] == "HKGKKCX").unwrap();
    let time = |text: &str| text.parse::<jiff::Timestamp>().unwrap();
    let [queued, gone] = [0, 1].map(|at| time(expired["history"][at]["time"].as_str().unwrap()));
    assert!(queued.duration_since(time(&start)).as_secs() >= 0 && gone.duration_since(queued).as_secs() >= 1);
}

#[test]
fn a_history_spans_segments_workers_and_restarts() {
    let Some(site) = Site::loopback().with_two_workers() else { return };
    let all = links_with_cx();
    let hub = site.start(&all);
    hand_over(&hub, [numbered("CX", 0)]);
    (0..4).for_each(|round| relay(&hub, round * 150..(round + 1) * 150));
    let stuck = found(&hub, "link=CX").remove(0);
    assert_eq!(history(&hub, &stuck), ["LHRKKCX: queued CX"]);
    hub.stop();

    let hub = site.start(&all);
    hub.plain(CX).expect_data(&numbered("CX", 0));
    expect_history(&hub, &stuck, &["LHRKKCX: queued CX, delivered CX"]);
    for other in found(&hub, "link=BA").iter().step_by(37) {
        assert_eq!(history(&hub, other), ["LHRKKBA: queued BA, delivered BA"]);
    }
}

#[test]
fn the_text_takes_the_right_to_read_and_stays_text_in_a_terminal() {
    let site = Site::loopback();
    let hub = site.start(&links());
    hand_over(&hub, [message("QU LHRKKBA", "SECRET \x1b[2J\r\nPASSENGER")]);
    let shown = hub.matip(&["archive", "show", &id(0)]);
    assert!(shown.contains("SECRET \\x1b[2J\nPASSENGER") && shown.contains("queued"), "{shown}");

    let token = hub.token_for("night", "watch,operate");
    for path in ["/archive", "/archive/M1", "/archive/export", "/archive/export?format=jsonl"] {
        let answer = hub.call_as(&token, "GET", path, "");
        assert!(answer.body.contains(&id(0)) && !answer.body.contains("SECRET"), "{answer:?}");
    }
    for path in ["/archive?text=SECRET", "/archive/export?text=SECRET", "/archive/export?format=messages"] {
        hub.call_as(&token, "GET", path, "").expect_error(403, "read");
    }
}

#[test]
fn what_operators_did_is_in_the_history_and_makes_no_second_message() {
    let site = Site::loopback();
    let hub = site.start(&links_with_cx());
    hand_over(&hub, [numbered("BA", 0), numbered("ZZ", 1), numbered("ZZ", 2), numbered("BA", 3)]);
    hub.matip(&["queue", "move", "--to", "CX", &id(0)]);
    hub.post("/intercept/redirect", json!({"filter": {"id": id(1)}, "addressees": ["HKGKKCX"]}));
    hub.post(&format!("/intercept/{}/edit", id(2)), json!({"text": numbered("CX", 2)}));
    hub.matip(&["queue", "intercept", &id(3)]);
    hub.matip(&["intercept", "discard", &id(3)]);
    let cx = hub.plain(CX);
    (0..3).for_each(|_| drop(cx.payload()));

    let child = found(&hub, "").remove(0);
    expect_history(&hub, &id(0), &["LHRKKBA: queued BA, moved BA, queued CX, delivered CX"]);
    expect_history(
        &hub,
        &id(1),
        &["LHRKKZZ: intercepted no_route, redirected", "HKGKKCX: queued CX, delivered CX"],
    );
    expect_history(&hub, &id(2), &[&format!("LHRKKZZ: intercepted no_route, edited {child}")]);
    expect_history(&hub, &id(3), &["LHRKKBA: queued BA, intercepted BA operator, discarded BA"]);
    expect_history(&hub, &child, &["LHRKKCX: queued CX, delivered CX"]);
    assert_eq!(hub.get(&format!("/archive/{child}"))["parent"], id(2));

    assert_eq!(found(&hub, "")[1..], ids([3, 2, 1, 0]));
    assert_eq!(found(&hub, "link=CX")[1..], ids([1, 0]));
    assert_eq!(found(&hub, "link=BA"), ids([3, 0]));
    let rows = hub.get("/traffic?format=json");
    let sum = |key: &str| rows.as_array().unwrap().iter().map(|row| row[key].as_u64().unwrap()).sum::<u64>();
    assert_eq!((sum("messages_in"), sum("messages_out")), (4, 3));
}
