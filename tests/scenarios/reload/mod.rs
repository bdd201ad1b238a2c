//! Reloading: what changes, which sessions are closed for it, and what is refused.

mod against;
mod churn;

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::*;
use crate::tls::pki::{Secure, issue, secured};

on_both_backends!(
    routes_groups_copies_and_links_change_and_no_session_is_dropped,
    a_removed_link_is_parked_and_comes_back_with_its_backlog,
    new_session_settings_close_only_that_links_sessions,
    only_the_peer_that_is_no_longer_allowed_is_closed,
    a_link_dials_its_new_address,
    a_renewed_certificate_drops_no_session,
);

fn routes_groups_copies_and_links_change_and_no_session_is_dropped(site: Site) {
    let Some(site) = site.with_two_workers() else { return };
    let hub = site.start(&[AA.plain(""), BA.batap("")]);
    let (aa, ba) = (hub.plain(AA), hub.batap(BA));
    aa.send_data(&numbered("BA", 1));
    ba.expect_data(&first_copy(&numbered("BA", 1), 1));

    std::fs::write(site.folder().join("more.csv"), "match,link\n?????ZZ,BA\n").unwrap();
    let rules = "[[route_table]]\nfile = 'more.csv'\n[[group]]\naddress = 'LHRKKGP'\nmembers = ['LHRKKCX']\n\
                 [[copy]]\nlink = 'DL'\naddressees = ['?????ZZ']";
    // The links are in another order too, which must not change their numbers.
    let parts = [DL.plain(""), CX.plain(""), BA.batap("tries = 5"), AA.plain(""), rules.into()];
    let links = hub.reload(&parts);
    assert_eq!(
        links,
        json!({"added": ["DL", "CX"], "removed": [], "changed": ["BA"], "reconnecting": {}, "narrowed": []})
    );
    ba.acknowledge(1);
    let (cx, dl) = (hub.plain(CX), hub.plain(DL));
    aa.send_data(&numbered("ZZ", 2));
    ba.expect_data(&first_copy(&numbered("ZZ", 2), 2));
    ba.acknowledge(2);
    dl.expect_data(&numbered("ZZ", 2));
    aa.send_data(&numbered("GP", 3));
    assert!(cx.payload().starts_with("\r\n\x01QU LHRKKCX\r\n"));
    hub.expect_count("delivered", 3);
    assert_eq!(hub.count("sessions_ended"), 0);

    // The links that the reload added are in the journal, so their backlog survives a kill.
    drop(cx);
    hub.expect_count("sessions_ended", 1);
    aa.send_data(&numbered("CX", 4));
    hub.expect_count("accepted", 4);
    hub.kill();
    let hub = site.start(&[CX.plain("")]);
    assert!(hub.plain(CX).payload().contains("NUMBER 4"));
}

fn a_removed_link_is_parked_and_comes_back_with_its_backlog(mut site: Site) {
    for durability in ["sync", "memory"] {
        site.durability = durability;
        let hub = site.start(&[AA.plain(""), BA.plain("")]);
        let aa = hub.plain(AA);
        (0..200).for_each(|number| aa.send_data(&padded("BA", number, 500)));
        hub.expect_count("queued", 200);
        assert_eq!(hub.reload(&[AA.plain("")])["removed"], json!(["BA"]));
        aa.send_data(&numbered("BA", 999));
        hub.expect_count("intercepted", 1);

        // The link comes back with other settings, and with a limit that its backlog counts against.
        hub.reload(&[AA.plain(""), BA.batap("queue_limit = 201\nwhen_full = 'intercept'")]);
        (200..202).for_each(|number| aa.send_data(&padded("BA", number, 500)));
        hub.expect_count("intercepted", 2);
        let ba = hub.batap(BA);
        for number in 0..=200 {
            ba.expect_data(&first_copy(&padded("BA", number, 500), number + 1));
            ba.acknowledge(number + 1);
        }
        hub.expect_count("delivered", 201);
        aa.send_data(&numbered("BA", 202));
        ba.expect_data(&first_copy(&numbered("BA", 202), 202));
        ba.acknowledge(202);
    }
}

#[test]
fn a_backlog_leaves_in_the_form_that_its_link_has_by_then() {
    let site = Site::loopback();
    let hub = site.start(&[
        AA.plain(""),
        BA.plain("coding = 'ebcdic'\nshort_blocks = false"),
        CX.plain(""),
        DL.plain(""),
    ]);
    let (aa, both) = (hub.plain(AA), message("QU LHRKKBA ATLKKDL", "FOR BOTH"));
    [&both, &numbered("CX", 1)].into_iter().for_each(|message| aa.send_data(message));
    hub.expect_count("accepted", 2);
    hub.reload(&[AA.plain(""), BA.plain(""), CX.plain("coding = 'ebcdic'"), DL.plain("")]);
    hub.plain(BA).expect_data(&format!("\r\n\x01QU LHRKKBA\r\n.\x1F{both}"));
    let cx = hub.connect(CX.host);
    cx.open(b"\x01\xFE\x00\x06\x06\x00");
    assert!(cx.packet().windows(6).any(|word| word == b"\xD5\xE4\xD4\xC2\xC5\xD9"), "NUMBER in EBCDIC");
}

fn new_session_settings_close_only_that_links_sessions(site: Site) {
    let Some(site) = site.with_two_workers() else { return };
    let hub = site.start(&[AA.plain(""), BA.batap("window = 1")]);
    let (aa, ba) = (hub.plain(AA), hub.batap(BA));
    (1..=3).for_each(|number| aa.send_data(&numbered("BA", number)));
    ba.expect_data(&first_copy(&numbered("BA", 1), 1));

    // The reload waits for the message in flight, and all else goes on meanwhile.
    site.rewrite_config(&[AA.plain(""), BA.plain("")]);
    let reload = site.command(&["reload"]).stdout(std::process::Stdio::piped()).spawn().unwrap();
    hub.expect_log("closing sessions");
    let early = hub.connect(BA.host);
    early.send(OPEN_PLAIN);
    ba.send_data(&first_copy(&numbered("AA", 9), 1));
    aa.expect_data(&numbered("AA", 9));
    ba.acknowledge(1);
    ba.expect_acknowledgements([1]);
    ba.expect(CLOSE);
    ba.expect_hang_up();
    let said = String::from_utf8(reload.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(said, "link BA: reconnects, for a change of batap, window\nreloaded: 2 routes\n");

    early.expect(ACCEPT);
    (2..=3).for_each(|number| early.expect_data(&numbered("BA", number)));
    aa.expect_nothing();
    assert_eq!((hub.count("sessions_ended"), hub.count("marked")), (1, 0));
}

fn only_the_peer_that_is_no_longer_allowed_is_closed(site: Site) {
    let allowing = |hosts: &str| [BA.link(&format!("batap = false\nsessions = 2\nallow = [{hosts}]"))];
    let hub = site.start(&allowing("'HOST17', 'HOST18'"));
    let (stays, goes) = (hub.plain(BA), hub.plain(CX));
    assert_eq!(hub.reload(&allowing("'HOST17', 'HOST19'"))["narrowed"], json!(["BA"]));
    goes.expect(CLOSE);
    goes.expect_hang_up();
    hub.plain(DL).expect_nothing();
    stays.expect_nothing();

    let denied = || match site.backend {
        Backend::Kernel => hub.count("connections_denied"),
        Backend::Xdp => hub.report().interfaces[0].verdicts.denied,
    };
    let before = denied();
    let knock = site.socket(CX.host).connect_timeout(&hub.address.into(), Duration::from_millis(200));
    assert!(site.backend == Backend::Kernel || knock.is_err());
    wait_until("the source is denied", || denied() > before);
}

fn a_link_dials_its_new_address(site: Site) {
    let ports = [17, 18, 19].map(|host| site.listening_port(host));
    let dialling = |ports: &[&PeerPort]| {
        let addresses: Vec<_> = ports.iter().map(|port| port.address().to_string()).collect();
        [AA.plain(""), BA.link(&format!("batap = false\nvia = 'wan'\ndial = {addresses:?}"))]
    };
    let hub = site.start(&dialling(&[&ports[0]]));
    let first = ports[0].accept();
    first.confirm(OPEN_PLAIN);
    hub.expect_count("sessions_opened", 1);
    hub.reload(&dialling(&[&ports[1], &ports[0]]));
    first.expect_nothing();

    hub.reload(&dialling(&[&ports[2]]));
    first.expect(CLOSE);
    let second = ports[2].accept();
    second.confirm(OPEN_PLAIN);
    hub.plain(AA).send_data(&numbered("BA", 1));
    second.expect_data(&numbered("BA", 1));
}

fn a_renewed_certificate_drops_no_session(site: Site) {
    let site = secured(site);
    let demanding = |name: &str| {
        [BA.plain(&format!("sessions = 2\ntls = {{ authority = 'ca.pem', name = '{name}.example' }}"))]
    };
    let hub = site.start(&demanding("ba"));
    let open = |own| Secure::new(&site, hub.connect(BA.host), Some((own, own))).opened(OPEN_PLAIN);
    let shown = |peer: &Secure| peer.0.conn.peer_certificates().unwrap()[0].to_vec();
    let mut old = open("ba");
    issue(site.folder(), "hub", Some("ca"), 80);
    assert_eq!(hub.reload(&demanding("ba"))["changed"], json!([]));
    assert_ne!(shown(&open("ba")), shown(&old));
    old.send(STATUS_QUERY);
    old.expect(STATUS_RESPONSE);

    assert_eq!(hub.reload(&demanding("aa"))["reconnecting"], json!({"BA": ["tls"]}));
    old.expect(CLOSE);
    open("aa");
}

#[test]
fn a_sender_that_waits_for_a_full_link_follows_its_new_route() {
    let site = Site::loopback();
    let hub = site.start(&[AA.plain(""), BA.plain("queue_limit = 1"), CX.plain("")]);
    let (aa, cx) = (hub.plain(AA), hub.plain(CX));
    (1..=2).for_each(|number| aa.send_data(&numbered("BA", number)));
    hub.expect_count("pushed_back", 1);
    hub.reload(&[
        AA.plain(""),
        BA.plain("queue_limit = 1"),
        CX.plain(""),
        "[[route]]\nmatch = 'LHRKKBA'\nlink = 'CX'".into(),
    ]);
    cx.expect_data(&numbered("BA", 2));
    hub.plain(BA).expect_data(&numbered("BA", 1));
}

#[test]
fn a_bad_file_or_a_key_that_needs_a_restart_changes_nothing_and_is_audited() {
    let mut site = Site::loopback();
    site.journal = "segment_size = '512KiB'";
    let hub = site.start(&[AA.plain(""), BA.plain("")]);
    let (aa, ba) = (hub.plain(AA), hub.plain(BA));
    let hang_up = || kill_process(Pid::from_raw(hub.switch().pid() as i32).unwrap(), Signal::HUP).unwrap();

    site.rewrite_config(&[AA.plain("windw = 3")]);
    hub.call("POST", "/reload", "").expect_error(400, "windw");
    hang_up();
    hub.expect_log("by=\"signal\" action=\"reload\" failed=true");
    let is_audited = |by| hub.call("GET", "/audit", "").body.contains(&format!("\"{by}\""));
    wait_until("both are audited", || is_audited("admin") && is_audited("signal"));
    hub.expect_log("the old configuration goes on running");

    let file = site.folder().join("matip.toml");
    site.rewrite_config(&[AA.plain("")]);
    let text = std::fs::read_to_string(&file).unwrap();
    std::fs::write(&file, text.replace("512KiB", "1MiB").replace("'wan'", "'lan'")).unwrap();
    assert!(hub.matip_fails(&["reload"]).contains("a change of `journal`, `listen` needs a restart"));
    hub.call_as(&hub.token_for("wall", "watch"), "POST", "/reload", "").expect_error(403, "operate");
    aa.send_data(&numbered("BA", 1));
    ba.expect_data(&numbered("BA", 1));

    site.rewrite_config(&[AA.plain("")]);
    hang_up();
    ba.expect(CLOSE);
    hub.expect_log("reloaded added=0 removed=1");
    aa.expect_nothing();
}
