//! Segments from somebody who knows a connection's addresses and ports, but cannot see its traffic (RFC 5961).

use matip_common::limits::TCP_SILENCE;

use super::harness::{Script, script};
use crate::support::SECOND;

/// 3.2 and 7.
#[test]
fn only_an_exact_reset_ends_a_connection() {
    for mut script in Script::variants() {
        script.run("open");
        for guess in ["R 2", "R 30000", "R 2:5", "R. 65000 ack 1"] {
            script.run(&format!("+1s < {guess} \n > . 1 ack 1 \n < {guess}"));
        }
        for outside in [0, -1000, 100_000, 1 << 31, 1 + (1i64 << 31)] {
            script.run(&format!("+1s < R {outside}"));
        }
        script.run("is open \n read 0 \n < R 1 \n is ConnectionReset");
    }
}

/// 4.2.
#[test]
fn a_syn_is_challenged_and_ends_nothing() {
    for mut script in Script::variants() {
        script.run("open");
        for guess in ["S 0", "S 1", "S. 2 ack 1", "S 2147483649", "S 1:101", "SF. 1 ack 1"] {
            script.run(&format!("+1s < {guess} \n > . 1 ack 1"));
        }
        script.run("is open \n read 0");
    }
}

/// 4.2, and RFC 9293, 3.5.1, figure 9.
#[test]
fn a_peer_that_has_restarted_gets_rid_of_the_old_connection() {
    script(
        "open
         < S 500000
         > . 1 ack 1
         < R 1
         is ConnectionReset
         close
         < S 500000
         > S. 0 ack 500001",
    );
}

/// 5.2.
#[test]
fn data_with_a_guessed_ack_is_not_taken() {
    for mut script in Script::variants() {
        script.run("open \n write 100 \n > . 1:101 \n < . 1 ack 101");
        for ack in [102, 1 << 20, 101 + (1i64 << 31), 100 + (1 << 31), 0, -(1 << 20)] {
            script.run(&format!("+1s < FP. 1:7 ack {ack} \n > . 101 ack 1"));
        }
        script.run("read 0 \n acked 100 \n < P. 1:5 ack 101 \n read 4 \n is open");
    }
}

#[test]
fn a_segment_outside_the_window_acknowledges_nothing() {
    for mut script in Script::variants() {
        script.run("open \n write 100 \n > . 1:101");
        for sequence in [100_000, 1 << 30, 1i64 << 31, 1 + (1 << 31), -(1 << 30), -20_000_000] {
            script.run(&format!("< . {sequence} ack 101 \n skip"));
            script.run(&format!("< P. {sequence}:{} ack 101 \n skip \n acked 0 \n read 0", sequence + 10));
        }
    }
}

/// 7. Two ends that disagree about the numbers would otherwise answer each other for ever.
#[test]
fn answers_to_empty_segments_outside_the_window_have_a_bounded_rate() {
    for mut script in Script::variants() {
        script.run("open");
        let answers: usize = (0..200).map(|_| script.answers("+10ms < . 1000000 ack 1").len()).sum();
        assert!((1..=20).contains(&answers), "{answers} answers in two seconds");
    }
}

#[test]
fn guesses_do_not_keep_a_dead_connection_alive() {
    for mut script in Script::variants() {
        script.run("open");
        let end = script.now + TCP_SILENCE + SECOND;
        while script.now < end {
            script.wait(SECOND);
            script.run("skip \n < P. 1000000:1000010 ack 1 \n skip \n < R 5 \n skip \n < . 1 ack 9 \n skip");
        }
        script.run("is TimedOut");
    }
}
