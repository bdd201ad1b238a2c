//! `matip send` on a link that has a backlog.

use std::process::Command;

use crate::harness::*;
use crate::journal::hand_over;

on_both_backends!(send_leaves_the_backlog_of_its_link_alone);

fn send_leaves_the_backlog_of_its_link_alone(site: Site) {
    let interface = site.bed.as_ref().map(|bed| format!("interface = '{}'", bed.switch.interface));
    let port = if site.bed.is_some() { 351 } else { 0 };
    let udp = format!(
        "[[listen]]\nname = 'udp'\ntransport = 'udp'\naddress = '{}:{port}'\n{}",
        site.host(1),
        interface.unwrap_or_default()
    );
    let link = |partner: Partner, batap, hld| {
        partner.link(&format!("batap = {batap}\nallow = ['0.0.0.0/0']\npeer_hld = {hld}"))
    };
    let mut hub = site.start(&[AA.batap("window = 50"), link(BA, false, 1), link(CX, true, 2), udp]);
    let addresses = [0, 1].map(|listener| hub.switch().ready.listeners[listener].address);
    hub.address = addresses[1];
    let backlog = |partner: Partner| (0..20).map(move |number| numbered(partner.code, number));
    hand_over(&hub, backlog(BA).chain(backlog(CX)));

    let file = site.folder().join("messages.tty");
    std::fs::write(&file, numbered("AA", 0).repeat(20)).unwrap();
    for (to, transport) in addresses.into_iter().zip(["--transport=udp", "--transport=tcp"]) {
        for session in [&["--hld=1"][..], &["--hld=2", "--batap"]] {
            let program = env!("CARGO_BIN_EXE_matip-under-test");
            let mut send =
                site.bed.as_ref().map_or_else(|| Command::new(program), |bed| bed.peers.command(program));
            let sent = send
                .args(["send", transport, "--to", &to.to_string()])
                .args(session)
                .arg(&file)
                .output()
                .unwrap();
            assert!(sent.status.success() && sent.stdout.is_empty(), "{transport} {session:?}: {sent:?}");
        }
    }
    hub.expect_count("accepted", 120);

    let [ba, cx] = [BA, CX].map(|partner| hub.connect(partner.host));
    ba.open(&open_with_hlds(1, 0));
    backlog(BA).for_each(|message| ba.expect_data(&message));
    cx.open(&batap_open_with_hlds(2, 0));
    backlog(CX).for_each(|message| assert_eq!(crate::journal::take(&cx), (message, false)));
}
