//! Timestamps and PAWS (RFC 7323).

use super::harness::{Script, script};
use crate::support::packet::distance;

/// 3.2 and 5.4.
#[test]
fn the_handshake_echoes_the_syn_and_our_clock_counts_milliseconds() {
    for mut script in Script::variants() {
        script.steps("< S 0 val 40");
        let mut stamp = |steps| script.answers(steps)[0].options.timestamps.unwrap();
        let (first, second) = (stamp(""), stamp("+100ms < . 1 ack 1 val 140 \n +400ms write 1"));
        assert_eq!(distance(first.0, second.0), 500);
        assert_eq!([first.1, second.1].map(|echo| distance(script.variant.peer_clock, echo)), [40, 140]);
    }
}

/// 4.3, case A.
#[test]
fn a_delayed_ack_echoes_the_earliest_segment() {
    script(
        "       open ts
                < P. 1:101 ack 1 val 201
                < P. 101:201 ack 1 val 202
                < P. 201:301 ack 1 val 303
         +..1ms > . 1 ack 301 ecr 201",
    );
}

/// 4.3, cases B and C, with the RFC's own example.
#[test]
fn the_echo_comes_from_the_segment_that_last_advanced_the_window() {
    script(
        "       open ts
                < P. 1:101 ack 1 val 201
         +..1ms > . 1 ack 101 ecr 201
                < P. 201:301 ack 1 val 303
                > . 1 ack 101 ecr 201
                < P. 101:201 ack 1 val 302
                > . 1 ack 301 ecr 302
                < P. 401:501 ack 1 val 305
                > . 1 ack 301 ecr 302
                < P. 301:401 ack 1 val 304
                > . 1 ack 501 ecr 304",
    );
}

/// 5.3, R1.
#[test]
fn an_old_timestamp_makes_a_segment_unacceptable() {
    script(
        "       open ts
                write 100
                > . 1:101
                < . 1 ack 1 val 300
                < P. 1:101 ack 101 val 120
                > . 101 ack 1 ecr 300
                < F. 1 ack 101 val -2000000000
                skip
                read 0
                acked 0
                is open
                < P. 1:101 ack 101 val 300
                read 100
                acked 100",
    );
}

/// 5.3: a segment is tested when it arrives, and not again when the hole before it is filled.
#[test]
fn queued_data_is_not_tested_again() {
    script(
        "open ts
         < P. 101:201 ack 1 val 140
         > . 1 ack 1
         < P. 1:101 ack 1 val 400
         > . 1 ack 201 ecr 400
         read 200",
    );
}

/// 5.3, R2 comes before R3. A timestamp far ahead would otherwise shut out the real peer.
#[test]
fn a_rejected_segment_does_not_set_the_recent_timestamp() {
    for rejected in ["P. 1000000:1000100 ack 1", "P. 1:101 ack 5000", "S 0", "P. -1000000:-999900 ack 1"] {
        script(&format!(
            "       open ts
                    < {rejected} val 1000000000
                    skip
                    < P. 1:101 ack 1 val 200
             +..1ms > . 1 ack 101 ecr 200"
        ));
    }
}

/// 5.2.
#[test]
fn a_reset_is_not_subject_to_paws() {
    script("open ts \n < R 1 val -5000 \n is ConnectionReset");
}

/// 3.2 would drop it. Linux takes it, since some middleboxes and old stacks leave the option out.
#[test]
fn a_segment_without_a_timestamp_is_accepted() {
    script("open ts \n < . 1 ack 1 val 150 \n < P. 1:101 ack 1 nots \n +..1ms > . 1 ack 101 ecr 150");
}

/// TS.Recent is then that of the SYN. With any other value, PAWS could refuse the peer for good.
#[test]
fn the_last_ack_of_a_handshake_may_lack_its_timestamp() {
    script(
        "       < S 0 val 5
                > S. 0 ack 1
                < . 1 ack 1 nots
                write 1
                > . 1:2 ecr 5
                < P. 1:101 ack 2 val 6
                read 100",
    );
}

#[test]
fn a_timestamp_of_zero_in_the_syn_says_nothing_of_the_peers_clock() {
    for mut script in Script::variants() {
        let value = |on_the_wire: u32| on_the_wire.wrapping_sub(script.variant.peer_clock);
        let (zero, late) = (value(0), value(0xC000_0000));
        script.run(&format!("< S 0 val {zero} \n > S. 0 ack 1 \n < P. 1:101 ack 1 val {late} \n read 100"));
    }
}

/// 4.3 holds from the first segment on.
#[test]
fn a_segment_that_overtakes_the_last_ack_does_not_set_the_recent_timestamp() {
    script(
        "< S 0 val 5
         > S. 0 ack 1
         < P. 101:201 ack 1 val 20
         > . 1 ack 1 ecr 5
         < P. 1:101 ack 1 val 10
         > . 1 ack 201",
    );
}

/// The peer's SYN-ACK has been lost for a while. A timeout of three times that would outlast `TCP_SILENCE`.
#[test]
fn a_long_round_trip_does_not_raise_the_timeout_above_20_seconds() {
    script(
        "       dial
                > S 0
         +1s    > S 0
         +2s    > S 0
         +4s    > S 0
         +8s    > S 0
         +15s   < S. 0 ack 1 ts echo 0
                > . 1 ack 1
                write 100
                > . 1:101
         +..20s > . 1:101",
    );
}

/// 3.2.
#[test]
fn a_timestamp_that_was_not_negotiated_is_ignored() {
    script(
        "       open
                < P. 1:101 ack 1 val 500
                < P. 101:201 ack 1 val 100
         +..1ms > . 1 ack 201 nots",
    );
}

/// 4.1: the echo tells which transmission arrived, so the backoff ends without waiting for fresh data.
#[test]
fn a_retransmission_is_timed_by_its_echo() {
    script(
        "       open ts
                write 100
                > . 1:101
         +300ms > . 1:101
         +600ms > . 1:101
         +100ms < . 1 ack 101
                write 100
                > . 101:201
         +295ms..310ms > . 101:201",
    );
}

/// An echo from the future or the distant past measures nothing.
#[test]
fn an_impossible_echo_does_not_upset_the_timer() {
    for error in [1000, 1 << 30, 1 << 31, 3 << 30] {
        for mut script in Script::variants() {
            script.run("open ts \n write 100 \n > . 1:101 \n +100ms");
            let mut ack = script.packet(". 1 ack 101");
            ack.options.timestamps = ack.options.timestamps.map(|it| (it.0, it.1.wrapping_add(error)));
            script.turn(&[ack.encode()]);
            script.run("acked 100 \n write 100 \n > . 101:201 \n +280ms..320ms > . 101:201");
        }
    }
}
