//! Paths whose MTU is below the interface's (RFC 1191, RFC 8201), and paths whose next hop changes.

use super::harness::Script;
use crate::support::SECOND;

/// Opens a connection, and leaves one full segment in flight. Also returns its length.
fn sending() -> impl Iterator<Item = (Script, usize)> {
    Script::variants().map(|mut script| {
        let full = 1500 - script.peer.route.header_bytes();
        script.run(&format!("open mss 1460 \n write {full} \n > . 1:{}", full + 1));
        (script, full)
    })
}

#[test]
fn an_icmp_report_shortens_segments_at_once_but_not_below_what_every_path_carries() {
    for (mtu, lengths) in [(1400, [1360, 1340]), (576, [536, 1220]), (68, [536, 1220]), (0, [536, 1220])] {
        for (mut script, full) in sending() {
            let length = lengths[usize::from(script.variant.is_ipv6)];
            script.run(&format!("icmp 1 {mtu} \n > . 1:{0} \n >> {0}:{1}", length + 1, full + 1));
            script.run("count too_big_reports 1 \n count retransmission_timeouts 0");
        }
    }
}

/// RFC 4884, 4.1 puts a length in the word that holds the MTU.
#[test]
fn a_report_with_a_length_field_is_understood() {
    for (mut script, _) in sending().filter(|(script, _)| !script.variant.is_ipv6) {
        let (mut report, icmp) = (script.peer.too_big(1, 1400), script.peer.route.ethernet_bytes() + 20);
        // What this field gains, the length of the quoted packet loses, so that the checksum stays right.
        (report[icmp + 5], report[icmp + 8 + 3]) = (7, report[icmp + 8 + 3] - 7);
        script.turn(&[report]);
        script.run("> . 1:1361 \n skip");
    }
}

/// RFC 1191, 6.4: the loss was not congestion.
#[test]
fn a_report_brings_the_whole_flight_again_and_its_repeats_nothing() {
    for mut script in Script::variants() {
        script.run("open mss 1400 sackOK \n write 7000 \n >> 1:7001 \n +10ms icmp 1 1300 \n >> 1:7001");
        script.run("icmp 1401 1300 \n icmp 2801 1300 \n count too_big_reports 1");
    }
}

/// RFC 5927, 4.1.
#[test]
fn a_report_that_does_not_fit_the_connection_is_ignored() {
    for (mut script, full) in sending() {
        let right = script.peer.too_big(1, 1300);
        let mut wrong = Vec::from([full as i64 + 1, 0, 1 << 31].map(|at| script.peer.too_big(at, 1300)));
        wrong.push(script.peer.too_big(1, 9000));
        script.peer.route.source.set_port(1);
        wrong.push(script.peer.too_big(1, 1300));
        script.peer.route.source.set_port(40_000);
        wrong.extend((0..right.len()).map(|length| right[..length].to_vec()));
        let icmp = script.peer.route.ethernet_bytes() + script.peer.route.header_bytes() - 20;
        wrong.extend(
            (icmp..right.len()).map(|at| [&right[..at], &[right[at] ^ 1], &right[at + 1..]].concat()),
        );
        script.turn(&wrong);
        script.run(&format!("+300ms > . 1:{} \n count too_big_reports 0", full + 1));
    }
}

/// RFC 2923, 2.1, and RFC 1191, 6.3.
#[test]
fn a_black_hole_is_found_within_seconds_and_forgotten_after_ten_minutes() {
    for (fits, seconds) in [(1280, 3), (576, 5)] {
        for (mut script, full) in sending().filter(|it| fits == 1280 || !it.0.variant.is_ipv6) {
            let (start, length) = (script.now, fits - script.peer.route.header_bytes());
            let mut next_length = |_| {
                script.wait(20 * SECOND);
                script.take()[0].payload.len()
            };
            assert_eq!((0..8).map(&mut next_length).find(|&it| it <= length), Some(length));
            assert!(script.now - start < seconds * SECOND);

            for (seconds, length) in [(500, length), (650, full)] {
                let ack = format!("skip \n < . 1 ack {} \n skip", script.application.written + 1);
                while script.now - start < seconds * SECOND {
                    script.run(&ack);
                    script.wait(10 * SECOND);
                }
                assert_eq!(script.answers(&format!("{ack} \n write {full}"))[0].payload.len(), length);
            }
        }
    }
}

#[test]
fn a_timeout_tries_the_kernels_next_hop_and_a_valid_segment_restores_the_peers() {
    for mut script in Script::variants() {
        script.run("open");
        let (kernels, peers) = (script.peer.route.source_mac, [2, 0, 0, 0, 0, 9]);
        (script.peer.route.source_mac, script.peer.checks_route) = (peers, false);
        let mut next_hop = |steps| script.answers(steps)[0].route.destination_mac;
        assert_eq!(next_hop("< . 1 ack 1 \n write 1"), peers);
        assert_eq!(next_hop("+300ms > . 1:2 \n +600ms > . 1:2 \n < . 0 ack 5"), kernels);
        assert_eq!(next_hop("+1s < . 1000000 ack 1"), kernels, "a guess changes nothing");
        assert_eq!(next_hop("< . 1 ack 2 \n write 1"), peers);
    }
}
