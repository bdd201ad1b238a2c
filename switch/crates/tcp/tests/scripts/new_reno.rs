//! Loss recovery with a peer that has no SACK (RFC 5681, 3.2, and RFC 6582).

use super::harness::{Script, script};

const TEN_IN_FLIGHT: &str = "open mss 1000 \n write 10000 \n >> 1:10001 \n +100ms";
const THREE_DUPLICATES: &str = "< . 1 ack 1 \n < . 1 ack 1 \n < . 1 ack 1";

#[test]
fn the_third_duplicate_ack_brings_one_retransmission() {
    script(&format!(
        "{TEN_IN_FLIGHT}
                {THREE_DUPLICATES}
                > . 1:1001
                {THREE_DUPLICATES}
                {THREE_DUPLICATES}
         +100ms < . 1 ack 10001
         +10s   count retransmission_timeouts 0"
    ));
}

/// RFC 5681, 2.
#[test]
fn window_updates_data_and_old_acks_are_not_duplicates() {
    script(&format!(
        "{TEN_IN_FLIGHT}
         < . 1 ack 1001
         < . 1 ack 1001 win 61000
         < . 1 ack 1001 win 62000
         < . 1 ack 1001 win 63000
         < P. 1:11 ack 1001
         < P. 11:21 ack 1001
         < P. 21:31 ack 1001
         < . 31 ack 1
         < . 31 ack 1
         < . 31 ack 1
         count segments_retransmitted 0"
    ));
}

/// RFC 3042.
#[test]
fn the_first_two_duplicates_each_let_a_new_segment_out() {
    script(
        "       open mss 1000
                write 15000
                >> 1:10001
         +100ms < . 1 ack 1
                > . 10001:11001
                < . 1 ack 1
                > . 11001:12001
                < . 1 ack 1
                > . 1:1001",
    );
}

/// RFC 6582, 3.2, step 3.
#[test]
fn a_partial_ack_brings_the_next_hole_at_once() {
    script(&format!(
        "{TEN_IN_FLIGHT}
                {THREE_DUPLICATES}
                > . 1:1001
                {THREE_DUPLICATES}
                < . 1 ack 1
         +100ms < . 1 ack 3001
                > . 3001:4001
         +100ms < . 1 ack 7001
                > . 7001:8001
         +100ms < . 1 ack 10001
         +10s   count retransmission_timeouts 0"
    ));
}

/// RFC 6582, 4: with many holes, slow start is quicker than one round trip for each.
#[test]
fn the_fifth_hole_brings_all_that_is_outstanding() {
    script(&format!(
        "{TEN_IN_FLIGHT}
                {THREE_DUPLICATES}
                > . 1:1001
         +100ms < . 1 ack 1001
                > . 1001:2001
         +100ms < . 1 ack 2001
                > . 2001:3001
         +100ms < . 1 ack 3001
                > . 3001:4001
         +100ms < . 1 ack 4001
                >> 4001:6001"
    ));
}

/// RFC 3465, 2.3: most of what such an ACK covers left the network long ago.
#[test]
fn an_ack_that_jumps_ahead_after_a_timeout_opens_the_window_by_two_segments() {
    script(
        "       open mss 1000
                write 40000
                >> 1:10001
         +300ms > . 1:1001
         +100ms < . 1 ack 1001
                >> 1001:3001
         +100ms < . 1 ack 2001
                >> 3001:5001
                < . 1 ack 9001
                >> 9001:14001",
    );
}

/// RFC 6582, 3.2, step 2, and 4: needless retransmissions cause such duplicates.
#[test]
fn duplicates_after_a_timeout_start_no_fast_retransmit() {
    for mut script in Script::variants() {
        script.run(&format!("{TEN_IN_FLIGHT} \n +200ms > . 1:1001 \n +100ms < . 1 ack 1001 \n >> 1001:3001"));
        for packet in (0..4).flat_map(|_| script.answers("< . 1 ack 1001")).collect::<Vec<_>>() {
            assert!(script.peer.range(&packet).start >= 3001);
        }
    }
}

#[test]
fn a_lost_fast_retransmit_is_left_to_the_timer() {
    script(&format!("{TEN_IN_FLIGHT} \n {THREE_DUPLICATES} \n > . 1:1001 \n +200ms..301ms > . 1:1001"));
}

#[test]
fn a_fast_retransmit_that_finds_the_queue_full_is_not_forgotten() {
    script(&format!("{TEN_IN_FLIGHT} \n room 0 \n {THREE_DUPLICATES} \n +5ms room 9 \n +..1ms > . 1:1001"));
}

#[test]
fn duplicate_acks_count_for_short_segments_too() {
    for mut script in Script::variants() {
        script.run("open mss 1000");
        (0..4).for_each(|_| script.run("write 100 \n skip"));
        let sent = script.answers(&format!("+100ms {THREE_DUPLICATES}"));
        assert_eq!(script.peer.range(&sent[0]).start, 1);
    }
}
