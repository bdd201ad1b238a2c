//! The retransmission timer (RFC 6298), keep-alives and giving up (RFC 9293, 3.8.3 and 3.8.4).

use std::time::Duration;

use matip_common::limits::{TCP_KEEP_ALIVE, TCP_SILENCE};

use super::harness::{Script, script};
use crate::support::packet::RST;
use crate::support::{MILLISECOND, SECOND};

/// Answers every segment with `reply` until the stream ends. Returns how many whole seconds that took.
fn outlast(script: &mut Script, reply: &str) -> Duration {
    let start = script.now;
    while script.application.state == "open" {
        assert!(script.now - start < 600 * SECOND, "the connection lasts");
        script.wait(100 * MILLISECOND);
        if script.take().iter().any(|packet| !packet.has(RST)) {
            script.run(reply);
        }
    }
    (script.now - start).as_secs() as u32 * SECOND
}

/// 2.2 and 5.4 to 5.6.
#[test]
fn the_timeout_doubles_up_to_20_seconds_and_silence_ends_the_connection() {
    script(
        "       open
                write 100
                > . 1:101
         +300ms > . 1:101
         +600ms > . 1:101
         +1200ms > . 1:101
         +2400ms > . 1:101
         +4800ms > . 1:101
         +9600ms > . 1:101
         +19200ms > . 1:101
         +20s   > . 1:101
         +20s   > . 1:101
                count retransmission_timeouts 9
                count segments_retransmitted 9
         +1899ms is open",
    );
    for mut script in Script::variants() {
        script.run("open \n write 100 \n skip");
        assert_eq!(outlast(&mut script, ""), TCP_SILENCE);
        script.run("is TimedOut \n acked 0 \n count buffer_bytes 0");
    }
}

/// 2.3: SRTT = 7/8 * 100 + 1/8 * 260 = 120, and RTTVAR = 3/4 * 50 + 1/4 * 160 = 77.5.
#[test]
fn a_sample_moves_the_mean_and_the_variation() {
    script(
        "       open
                write 100
                > . 1:101
         +260ms < . 1 ack 101
                write 100
                > . 101:201
         +430ms > . 101:201",
    );
}

/// Linux's margin, in place of the floor of one second in 2.4.
#[test]
fn on_a_short_path_a_lost_last_segment_is_sent_again_after_200_ms() {
    for rounds in [0, 20] {
        for mut script in Script::variants() {
            script.run("< S 0 \n > S. 0 \n +1ms < . 1 ack 1");
            (1..=rounds)
                .for_each(|round| script.run(&format!("write 1 \n skip \n +1ms < . 1 ack {}", round + 1)));
            script.run(&format!("write 1 \n skip \n +201ms > . {}:{}", rounds + 1, rounds + 2));
        }
    }
}

/// 3 and 5: Karn's algorithm keeps the backoff until fresh data is acknowledged.
#[test]
fn a_retransmission_gives_no_sample() {
    script(
        "       open
                write 100
                > . 1:101
         +300ms > . 1:101
         +1ms   < . 1 ack 101
                write 100
                > . 101:201
         +599ms < . 1 ack 101 win 50000
         +1ms   > . 101:201
         +1ms   < . 1 ack 201
                write 100
                > . 201:301
         +100ms < . 1 ack 301
                write 100
                > . 301:401
         +300ms > . 301:401",
    );
}

/// 5.1.
#[test]
fn later_writes_do_not_put_the_timeout_off() {
    script(
        "       open mss 100
                write 100
                > . 1:101
         +200ms write 100
                > . 101:201
         +100ms > . 1:101",
    );
}

/// 5.2 and 5.3.
#[test]
fn an_ack_of_new_data_restarts_the_timer_and_the_last_stops_it() {
    script(
        "       open mss 100
                write 200
                >> 1:201
         +100ms < . 1 ack 101
         +100ms < P. 1:101 ack 101
         +..41ms > . 201 ack 101
         +159ms..201ms > . 101:201
                < . 101 ack 201
         +19s",
    );
}

/// RFC 5681, 3.1: the loss window is one segment, and slow start follows.
#[test]
fn after_a_timeout_everything_is_sent_again_in_slow_start() {
    script(
        "       open mss 1000
                write 10000
                >> 1:10001
         +300ms > . 1:1001
         +100ms < . 1 ack 1001
                >> 1001:3001
         +100ms < . 1 ack 2001
                >> 3001:5001
                < . 1 ack 10001   # The rest had arrived after all.
                acked 10000
         +10s",
    );
}

/// RFC 9293, 3.8.3. This peer talks, but nothing of ours reaches it.
#[test]
fn fifteen_timeouts_in_a_row_end_a_connection() {
    for mut script in Script::variants() {
        script.run("open \n write 100 \n skip");
        assert!(outlast(&mut script, "< . 1 ack 1") > 2 * TCP_SILENCE);
        script.run("is TimedOut");
        assert!((14..=16).contains(&script.host.count("retransmission_timeouts")));
    }
}

#[test]
fn a_timeout_that_finds_the_queue_full_is_not_forgotten() {
    script("open \n write 100 \n > . 1:101 \n room 0 \n +310ms room 9 \n +..1ms > . 1:101");
}

#[test]
fn keep_alives_hold_an_idle_connection_and_end_a_dead_one() {
    for mut script in Script::variants() {
        script.run("open ts");
        (0..10).for_each(|_| script.run(&format!("+{TCP_KEEP_ALIVE:?} > . 0 ack 1 \n < . 1 ack 1")));
        assert_eq!(outlast(&mut script, ""), TCP_SILENCE);
        script.run("is TimedOut \n count retransmission_timeouts 0");
    }
}

/// RFC 9293, 3.8.4: a keep-alive may carry a byte of garbage.
#[test]
fn the_peers_keep_alives_are_answered() {
    script("open \n < . 0 ack 1 \n > . 1 ack 1 \n +1s < . 0:1 ack 1 \n > . 1 ack 1 \n read 0");
}

#[test]
fn a_shut_window_of_a_silent_peer_ends_the_connection() {
    for mut script in Script::variants() {
        script.run("open win 0 \n write 100");
        assert_eq!(outlast(&mut script, ""), TCP_SILENCE);
        script.run("is TimedOut");
    }
}
