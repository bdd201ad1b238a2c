//! SYN cookies (RFC 4987, 3.6), which take over when the table of handshakes is full.

use matip_common::limits::{CONNECT_DEADLINE, HALF_OPEN_CONNECTIONS};

use super::harness::Script;
use crate::support::packet::{Packet, SYN};

/// Filling the table takes a while, so only an IPv4 and an IPv6 variant are flooded.
fn flooded(before: &str) -> impl Iterator<Item = Script> {
    Script::variants().skip(1).take(2).map(move |mut script| {
        script.run(before);
        let mut syn = Packet::new(script.peer.route.clone(), SYN, 0);
        let mut frame = |port| {
            syn.route.source.set_port(port);
            syn.encode()
        };
        let flood: Vec<_> = (1..=HALF_OPEN_CONNECTIONS as u16).map(&mut frame).collect();
        script.host.receive(script.now, &flood, |_, _| false);
        assert_eq!(script.host.transmit().len(), flood.len());
        script.run(&format!("count half_open {HALF_OPEN_CONNECTIONS} \n count buffer_bytes 0"));
        script
    })
}

#[test]
fn a_flood_does_not_crowd_out_an_earlier_handshake() {
    for mut script in flooded("< S 0 \n > S. 0 ack 1") {
        script.run("count syn_cookies_sent 1 \n < . 1 ack 1 \n is open \n count syn_cookies_accepted 0");
    }
}

#[test]
fn a_cookie_keeps_the_options_of_its_syn() {
    for mut script in flooded("") {
        script.run(
            "       < S 0 mss 1460 sackOK wscale 7 ts
                    > S. 0 ack 1 sackOK ts
                    count syn_cookies_sent 1
             +100ms < P. 1:101 ack 1 win 2
                    is open
                    read 100
                    count syn_cookies_accepted 1
                    write 200
                    > . 1:201 ack 101 ts   # Two units of 128 bytes have room for this.
             +10ms  < P. 201:301 ack 201 win 500
                    > . 201 ack 101 sack 201:301 win 60000..70000
                    < P. 101:201 ack 201
                    > . 201 ack 301",
        );
        assert!((1200..=1448).contains(&script.answers("write 3000")[0].payload.len()));
    }
}

#[test]
fn a_cookie_invents_no_option_and_never_rounds_the_mss_up() {
    for mut script in flooded("") {
        for (port, mss) in (50_000..).zip([64, 100, 535, 536, 1000, 1219, 1300, 1399, 1439]) {
            script.peer.route.source.set_port(port);
            let answer = &script.answers(&format!("< S 0 mss {mss}"))[0];
            assert_eq!((answer.options.scale, answer.options.sack_permitted), (None, false));
            let length = script.answers("< . 1 ack 1 \n write 2000")[0].payload.len();
            assert!(length <= mss && (mss < 536 || length >= 536), "{length} bytes for an MSS of {mss}");
            script.steps("abort \n skip");
        }
        script.run("count syn_cookies_accepted 9");
    }
}

#[test]
fn a_cookie_fits_only_its_own_connection() {
    for mut script in flooded("") {
        script.run("< S 0 mss 1460 \n > S. 0 ack 1");
        for wrong in (0..32).map(|bit| 1 + (1i64 << bit)).chain(-64..1).chain(2..64) {
            script.run(&format!("< . 1 ack {wrong} \n skip \n is absent"));
        }
        script.peer.route.source.set_port(50_000);
        script.run("< . 1 ack 1 \n > R 1 \n is absent \n count syn_cookies_accepted 0");
    }
}

/// If the first segment is lost and the second were taken for the first, the stream would lose its start unnoticed.
#[test]
fn a_later_segment_cannot_redeem_a_cookie() {
    for mut script in flooded("") {
        script.run("< S 0 mss 1460 \n > S. 0 ack 1");
        for start in 2..300 {
            script.run(&format!("< P. {start}:400 ack 1 \n skip \n is absent"));
        }
        script.run("< P. 1:400 ack 1 \n +..1ms > . 1 ack 400 \n read 399");
    }
}

#[test]
fn a_cookie_lasts_for_the_deadline_and_not_for_three() {
    for (delay, outcome) in [(CONNECT_DEADLINE * 99 / 100, "is open"), (CONNECT_DEADLINE * 3, "> R 1")] {
        for mut script in flooded("") {
            script
                .run(&format!("< S 0 \n > S. 0 ack 1 \n +{}ms < . 1 ack 1 \n {outcome}", delay.as_millis()));
        }
    }
}

/// A late copy of the first segment would otherwise open the connection again, and its messages be read twice.
#[test]
fn a_handshake_that_was_remembered_is_no_cookie() {
    for mut script in flooded("< S 0 \n > S. 0 ack 1") {
        script.run("< P. 1:101 ack 1 \n abort \n skip \n < P. 1:101 ack 1 \n > R 1 \n is closed");
    }
}
