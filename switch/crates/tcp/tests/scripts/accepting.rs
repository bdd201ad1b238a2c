//! The passive open: CLOSED, LISTEN and SYN-RECEIVED (RFC 9293).

use std::collections::BTreeSet;

use matip_common::limits::CONNECT_DEADLINE;
use matip_common::time::Time;

use super::harness::{Script, script};
use crate::support::SECOND;
use crate::support::host::HostConfig;
use crate::support::packet::{ACK, Packet, RST, Route, SYN};
use crate::support::placement::syn_ack_at;

/// 3.5, figure 6.
#[test]
fn three_segments_open_a_connection() {
    script(
        "       < S 0 mss 1000
                > S. 0 ack 1
                is absent
                count half_open 1
                count connections 0
         +100ms < . 1 ack 1
                is open
                count half_open 0
                count connections 1
         +10s",
    );
}

/// Without this, the scripts would not cross the wraps that they claim to.
#[test]
fn every_variant_gets_the_numbers_it_asks_for() {
    for mut script in Script::variants() {
        let syn = &script.answers(if script.variant.dials { "dial" } else { "< S 0 ts" })[0];
        assert!(script.variant.placement.is_met_by(syn), "{syn:?}");
    }
}

#[test]
fn a_syn_gets_one_answer_and_its_repeat_the_same() {
    for mut script in Script::variants() {
        let first = script.answers("< S 0 mss 1000 sackOK wscale 2");
        assert_eq!(script.answers("+2s < S 0 mss 1000 sackOK wscale 2"), first);
        assert_ne!(script.answers("< S 5")[0].sequence, first[0].sequence);
        script.run("count half_open 1 \n +60s");
    }
}

/// RFC 6298, 3: the ACK may answer either SYN-ACK. A sample of 1 ms would make the RTO 201 ms.
#[test]
fn a_repeated_syn_ack_gives_no_short_round_trip() {
    script(
        "       < S 0
                > S. 0 ack 1
         +1s    < S 0
                > S. 0 ack 1
         +1ms   < . 1 ack 1
                write 100
                > . 1:101
         +1s..3100ms > . 1:101",
    );
}

/// 3.10.7.4, fifth check, in SYN-RECEIVED.
#[test]
fn only_the_right_ack_completes_a_handshake() {
    script(
        "< S 0 mss 1000
         > S. 0 ack 1
         < . 1 ack 2
         > R 2
         < . 1 ack 0
         > R 0
         < P 1:5
         skip
         < . 1000000 ack 1
         skip
         < . -1000 ack 1
         skip
         is absent
         < . 1 ack 1
         is open",
    );
}

#[test]
fn the_last_ack_may_carry_data() {
    script(
        "       < S 0 mss 1000
                > S. 0 ack 1
                < P. 1:5 ack 1
                read 4
                count half_open 0
                write 2000
                > . 1:1001 ack 5   # The SYN's options hold.
                > . 1001:2001",
    );
}

#[test]
fn the_last_ack_may_carry_data_and_a_fin() {
    script(
        "       < S 0
                > S. 0 ack 1
                < FP. 1:5 ack 1
         +..1ms > . 1 ack 6
                read 4
                is finished",
    );
}

/// 3.10.7.4: any segment in the window completes the handshake. A reset here would end a sound connection.
#[test]
fn a_later_segment_may_overtake_the_last_ack() {
    script(
        "       < S 0 sackOK
                > S. 0 ack 1
                < P. 101:201 ack 1
                > . 1 ack 1 sack 101:201
                < P. 1:101 ack 1
                > . 1 ack 201
                read 200",
    );
}

/// 3.10.7.2 lets such data wait or be dropped. It must not be acknowledged and then forgotten.
#[test]
fn data_on_a_syn_is_not_acknowledged_and_comes_again() {
    script(
        "       < S 0:100
                > S. 0 ack 1
                < P. 1:101 ack 1
         +..1ms > . 1 ack 101
                read 100",
    );
}

/// 3.5, figure 8.
#[test]
fn a_reset_undoes_the_handshake_of_an_old_syn() {
    script(
        "< S -10
         > S. 0 ack -9
         < R -9
         < . -9 ack 1
         > R 1
         < S 0
         > S. 0 ack 1
         < . 1 ack 1
         is open",
    );
}

/// RFC 5961, 3.2.
#[test]
fn a_guessed_reset_does_not_end_a_handshake() {
    script("< S 0 \n > S. 0 ack 1 \n < R 2 \n skip \n < R 100000 \n < . 1 ack 1 \n is open");
}

#[test]
fn a_handshake_has_a_deadline() {
    for mut script in Script::variants() {
        script.run(&format!(
            "< S 0 \n > S. 0 ack 1 \n +{CONNECT_DEADLINE:?} < . 1 ack 1 \n > R 1 \n is absent"
        ));
        script.peer.route.source.set_port(1);
        script.run("< S 0 \n > S. 0 ack 1 \n count half_open 1 \n count handshakes_dropped 1");
    }
}

/// 3.10.7.2.
#[test]
fn a_listener_resets_an_ack_and_ignores_a_reset() {
    script(
        "< . 1 ack 77
         > R 77
         < S. 0 ack 77
         > R 77
         < R 0
         < R. 0 ack 77
         < SR 0
         count half_open 0",
    );
}

/// 3.10.7.1. The SYN and the FIN count in the length.
#[test]
fn a_closed_port_answers_everything_but_a_reset_with_a_reset() {
    for mut script in Script::variants() {
        script.peer.route.destination.set_port(352);
        script.run(
            "< S 0
             > R. 0 ack 1
             < S 0:10
             > R. 0 ack 11
             < F 5:15
             > R. 0 ack 16
             < P. 1:101 ack 500
             > R 500
             < R 1
             < R. 1 ack 500
             count half_open 0",
        );
    }
}

/// 3.9.2.3 and MUST-57.
#[test]
fn a_syn_from_or_to_a_group_gets_no_answer() {
    for mut script in Script::variants() {
        let groups: &[&str] = if script.variant.is_ipv6 {
            &["ff02::1", "::"]
        } else {
            &["224.0.0.1", "255.255.255.255", "0.0.0.0"]
        };
        let route = script.peer.route.clone();
        for address in groups.iter().map(|text| text.parse().unwrap()) {
            script.peer.route = Route { source: std::net::SocketAddr::new(address, 9), ..route.clone() };
            script.run("< S 0 \n < . 1 ack 1");
            script.peer.route =
                Route { destination: std::net::SocketAddr::new(address, 351), ..route.clone() };
            script.run("< S 0 \n count half_open 0");
        }
    }
}

/// RFC 3168, 6.1.1: the answer of a host without ECN has neither flag.
#[test]
fn an_offer_of_ecn_is_declined() {
    script("< SEW 0 \n > S. 0 ack 1 \n < . 1 ack 1 \n is open");
}

/// RFC 6528, 3.
#[test]
fn initial_sequence_numbers_follow_a_clock_and_no_other_pattern() {
    let (mut config, now) = (HostConfig::new(Route::to_server(false, &[]).reversed()), Time(0) + SECOND);
    let first = syn_ack_at(&config, now).sequence;
    assert_eq!(syn_ack_at(&config, now + SECOND).sequence.wrapping_sub(first), 250_000);
    config.secret[15] ^= 1;
    assert_ne!(syn_ack_at(&config, now).sequence, first);

    let mut script = Script::variants().next().unwrap();
    let mut number = |port| {
        script.peer.route.source.set_port(port);
        script.answers("< S 0")[0].sequence
    };
    let numbers: Vec<u32> = (1..=2001).map(&mut number).collect();
    let steps: Vec<u32> = numbers.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect();
    assert!(BTreeSet::from_iter(&steps).len() > 1990);
    // The bounds are nine standard deviations wide.
    for (values, bit) in (0..32).flat_map(|bit| [(&numbers, bit), (&steps, bit)]) {
        let ones = values.iter().filter(|&value| value >> bit & 1 == 1).count();
        assert!((800..1200).contains(&ones), "bit {bit} is set in {ones} of 2000");
    }
}

/// 3.1. The checksum covers the addresses, the TCP header and the payload.
#[test]
fn a_damaged_or_truncated_segment_is_dropped() {
    for mut script in Script::variants() {
        let route = script.peer.route.clone();
        let syn = Packet { payload: b"ODD".into(), ..Packet::new(route.clone(), SYN, 0) }.encode();
        let addresses = route.ethernet_bytes() + if script.variant.is_ipv6 { 8 } else { 0 };
        let damaged = (addresses..syn.len()).map(|at| [&syn[..at], &[syn[at] ^ 4], &syn[at + 1..]].concat());
        script.turn(&damaged.chain((0..syn.len()).map(|length| syn[..length].into())).collect::<Vec<_>>());
        assert_eq!(script.take(), []);
        script.turn(&[syn]);
        assert_eq!(script.take()[0].flags & (SYN | ACK | RST), SYN | ACK);
    }
}
