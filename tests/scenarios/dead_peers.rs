//! The timeout for a peer that stops answering. No setting shortens it, so both backends are tested at the same time.

use std::time::{Duration, Instant};

use matip_common::limits::{TCP_KEEP_ALIVE, TCP_SILENCE};

use crate::harness::*;
use crate::interfaces::run_shell;

const EK: Partner = Partner { code: "EK", host: 20 };

#[test]
fn a_dead_peer_times_out_and_a_live_peer_with_a_closed_window_does_not() {
    let sites = [Backend::Kernel, Backend::Xdp].map(|backend| Site::on_bed(backend, Default::default()));
    std::thread::scope(|scope| sites.iter().flatten().for_each(|site| drop(scope.spawn(|| wait_out(site)))));
}

/// BA dies, and EK is its alternate. CX and DL stop reading, and DL then dies.
fn wait_out(site: &Site) {
    let alternate = "alternate = 'EK'\nalternate_after = '0s'";
    let hub = site.start(&[AA.plain(""), BA.plain(alternate), CX.plain(""), DL.plain(""), EK.plain("")]);
    let [sender, _ba, cx, _dl, ek] = [AA, BA, CX, DL, EK].map(|partner| hub.plain_with_small_buffer(partner));
    ["CX", "DL"].iter().for_each(|code| sender.send_data(&padded(code, 1, 60_000)));
    std::thread::sleep(Duration::from_secs(1));
    let (peers, start) = (&site.test_bed().peers, Instant::now());
    for partner in [BA, DL] {
        run_shell(peers, &format!("ip address del {}/24 dev peers0", site.host(partner.host)));
    }
    sender.send_data(&numbered("BA", 1));

    std::thread::sleep(TCP_SILENCE - TCP_KEEP_ALIVE);
    assert_eq!(hub.count("sessions_ended"), 0, "after {:?}", start.elapsed());
    wait_within(TCP_KEEP_ALIVE + TIMEOUT, "the dead peers time out", || hub.count("sessions_ended") == 2);
    wait_until("both are logged", || hub.switch().log().matches("reason=\"timed out\"").count() == 2);
    assert!(ek.payload().contains("PDM\r\nNUMBER 1"));

    std::thread::sleep(Duration::from_secs(5));
    cx.expect_data(&padded("CX", 1, 60_000));
    assert_eq!(hub.count("sessions_ended"), 2);
}
