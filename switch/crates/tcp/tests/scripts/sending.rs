//! Sending within the peer's window, and what counts as delivered (RFC 9293, 3.8.6 and 3.10.7.4).

use matip_common::limits::TCP_KEEP_ALIVE;

use super::harness::{Script, script};
use crate::support::{MILLISECOND, SECOND};

/// MUST-61. There is no Nagle algorithm.
#[test]
fn a_write_leaves_at_once_and_its_last_segment_has_psh() {
    script(
        "open mss 1000
         write 2500
         > . 1:1001 ack 1
         > . 1001:2001
         > P. 2001:2501
         write 1
         > P. 2501:2502",
    );
}

#[test]
fn writes_that_wait_share_a_segment() {
    script("open \n room 0 \n write 10 \n write 20 \n write 30 \n room 9 \n +..1ms > P. 1:61");
}

#[test]
fn a_full_queue_only_delays_segments() {
    script(
        "       open mss 1000
                room 2
                write 5000
                >> 1:2001
         +10ms  room 9
         +..1ms >> 2001:5001
                count segments_retransmitted 0",
    );
}

#[test]
fn only_the_cumulative_ack_counts_as_delivery() {
    script(
        "       open mss 1000 sackOK
                write 3000
                >> 1:3001
                acked 0
         +100ms < . 1 ack 1 sack 1001:3001
                acked 0
                < . 1 ack 2
                acked 1
                < . 1 ack 1
                acked 1
                < . 1 ack 3001
                acked 3000
         +10s",
    );
}

/// 3.10.7.4, fifth check. These bytes are written, but the peer cannot have them.
#[test]
fn an_ack_for_bytes_not_yet_sent_is_refused() {
    script(
        "open mss 1000 win 1000
         write 3000
         > . 1:1001
         < . 1 ack 1002
         > . 1001 ack 1
         < . 1 ack 3001
         skip
         acked 0",
    );
}

#[test]
fn after_an_ack_in_mid_segment_only_the_rest_is_repeated() {
    script(
        "       open mss 1000
                write 1000
                > . 1:1001
         +100ms < . 1 ack 334
                acked 333
         +300ms > . 334:1001",
    );
}

#[test]
fn the_window_bounds_what_is_in_flight() {
    script(
        "       open mss 1000 win 3000
                write 9000
                >> 1:3001
         +100ms < . 1 ack 1001
                >> 3001:4001
                < . 1 ack 2001 win 2000
                < . 1 ack 2001 win 5000
                >> 4001:7001",
    );
}

/// 3.8.6.2.1, rule 3: half of the largest window is worth sending.
#[test]
fn a_window_smaller_than_a_segment_is_used() {
    for window in [1, 100] {
        script(&format!(
            "       open mss 1000 win {window}
                    write 1000
                    > . 1:{0}
             +100ms < . 1 ack {0}
                    > . {0}:{1}",
            1 + window,
            1 + 2 * window
        ));
    }
}

/// 3.8.6.2.1 and MUST-38.
#[test]
fn a_sliver_of_a_large_window_is_not_filled_at_once() {
    script(
        "       open mss 1000 win 4000
                write 9000
                >> 1:4001
         +100ms < . 1 ack 101
                < . 1 ack 901
                < . 1 ack 1001
                > . 4001:5001",
    );
}

/// 3.8.6.2.1, rule 4.
#[test]
fn a_sliver_is_filled_in_the_end() {
    script(
        "       open mss 1000 win 4000
                write 9000
                >> 1:4001
         +100ms < . 1 ack 4001 win 100
         +..1s  > . 4001:4101",
    );
}

/// 3.10.7.4, SND.WL1 and SND.WL2.
#[test]
fn a_reordered_segment_does_not_update_the_window() {
    script(
        "       open mss 1000 win 2000
                write 9000
                >> 1:2001
         +100ms < . 1 ack 2001 win 0
                < . 1 ack 1001 win 60000",
    );
    script(
        "open mss 1000
         < P. 101:201 ack 1 win 2000
         > . 1 ack 1
         < P. 1:101 ack 1 win 0
         > . 1 ack 201
         write 9000
         >> 1:2001",
    );
}

/// The rule for SND.WL1 would keep the old window here, and move its edge forward with the ACK number.
#[test]
fn a_retransmission_with_a_new_ack_does_not_stretch_the_window() {
    script(
        "       open mss 1000 win 2000
                write 9000
                >> 1:2001
         +100ms < P. 101:201 ack 1
                > . 2001 ack 1
                < P. 1:101 ack 2001 win 0
                > . 2001 ack 201",
    );
}

/// 3.8.6.1, SHLD-29 and SHLD-30.
#[test]
fn a_shut_window_is_probed_with_backoff() {
    script(
        "       open mss 1000 win 0
                write 2000
         +300ms > . 0 ack 1
                < . 1 ack 1
         +600ms > . 0 ack 1
         +1200ms > . 0:1 ack 1   # Some old peers answer only a probe with a byte.
                < . 1 ack 1 win 5000
                >> 1:2001
                count retransmission_timeouts 0",
    );
}

/// MUST-37.
#[test]
fn a_window_may_stay_shut_for_as_long_as_the_peer_answers() {
    for mut script in Script::variants() {
        script.run("open mss 1400 \n write 200 \n > . 1:201 \n +100ms < . 1 ack 201 win 0 \n write 2000");
        let end = script.now + 3600 * SECOND;
        while script.now < end {
            script.wait(TCP_KEEP_ALIVE + MILLISECOND);
            script.run("> . 200 ack 1 \n < . 1 ack 201");
        }
        script.run("< . 1 ack 201 win 60000 \n > . 201:1601 \n > . 1601:2201");
    }
}

/// MUST-34 and SHLD-15. The peer drops what was in flight, and its later window update is lost.
#[test]
fn a_window_that_is_taken_back_is_probed() {
    script(
        "       open
                write 200
                > . 1:201
         +100ms < . 1 ack 1 win 0
         +..600ms > . 0 ack 1
                < . 1 ack 1 win 60000
         +..600ms > . 1:201",
    );
}

/// 3.8.6: this is no reason to give up, however long it lasts.
#[test]
fn a_window_that_is_taken_back_may_stay_shut() {
    for mut script in Script::variants() {
        script.run("open mss 1000 \n write 2000 \n >> 1:2001 \n +100ms < . 1 ack 1 win 0");
        (0..40).for_each(|_| script.run("+..21s > . 0 ack 1 \n < . 1 ack 1"));
        script.run("< . 1 ack 1 win 60000 \n +..1s > . 1:1001 \n skip \n is open");
    }
}

/// SHLD-15 and SHLD-16.
#[test]
fn nothing_new_is_sent_beyond_a_window_that_has_shrunk() {
    script(
        "       open mss 1000 win 4000
                write 9000
                >> 1:4001
         +100ms < . 1 ack 1001 win 1000
         +300ms > . 1001:2001
         +100ms < . 1 ack 4001 win 1000
                > . 4001:5001",
    );
}

/// Some of the peer's own data may be missing, so that its ACKs have a sequence number ahead of the expected one.
#[test]
fn data_in_flight_is_sent_again_after_a_window_shuts_and_reopens() {
    for sequence in [1, 51] {
        script(&format!(
            "       open
                    write 200
                    > . 1:201
             +100ms < . {sequence} ack 101 win 0
                    < . {sequence} ack 101 win 60000
             +..310ms > . 101:201
             +..610ms > . 101:201"
        ));
    }
}

#[test]
fn a_window_that_keeps_shutting_and_reopening_brings_the_flight_only_once() {
    for mut script in Script::variants() {
        let toggle = "< . 1 ack 1 win 0 \n < . 1 ack 1 win 60000";
        script.run(&format!("open mss 1000 \n write 5000 \n >> 1:5001 \n {toggle} \n >> 1:5001"));
        (0..100).for_each(|_| script.run(toggle));
        script.run("+300ms > . 1:1001");
    }
}

#[test]
fn the_status_shows_the_round_trip_the_windows_and_retransmissions() {
    for mut script in Script::variants() {
        script.run("open mss 1000 win 5000 \n write 100 \n > . 1:101 \n +300ms > . 1:101");
        let stats = script.host.endpoint.stats(script.application.stream.unwrap());
        assert_eq!((stats.retransmissions, stats.round_trip), (1, Some(100 * MILLISECOND)));
        assert!((1000..=5000).contains(&stats.send_window), "{}", stats.send_window);
        assert!((65_535..=65_536).contains(&stats.receive_window), "{}", stats.receive_window);
    }
}
