//! Loss recovery with SACK: RACK and the tail loss probe (RFC 8985), and blocks that are wrong or taken back.

use super::harness::{Script, script};
use crate::support::SECOND;

const TEN_IN_FLIGHT: &str = "open mss 1000 sackOK \n write 10000 \n >> 1:10001";

fn after_ten(text: &str) {
    script(&format!("{TEN_IN_FLIGHT} \n {text}"));
}

/// 6.2, step 4: without reordering so far, three segments that overtake one prove its loss.
#[test]
fn three_sacked_segments_bring_a_retransmission_at_once() {
    after_ten(
        "+100ms < . 1 ack 1 sack 1001:2001
                < . 1 ack 1 sack 1001:3001
                < . 1 ack 1 sack 1001:4001
                > . 1:1001
                < . 1 ack 1 sack 1001:10001
         +100ms < . 1 ack 10001
         +10s   count segments_retransmitted 1",
    );
}

/// 6.2, step 5, and 6.3: the reordering window is a quarter of the least round trip.
#[test]
fn one_sacked_segment_brings_a_retransmission_after_the_reordering_window() {
    after_ten("+100ms < . 1 ack 1 sack 1001:2001 \n +24ms..28ms > . 1:1001");
}

#[test]
fn reordering_within_the_window_brings_none() {
    after_ten("+100ms < . 1 ack 1 sack 1001:3001 \n +20ms < . 1 ack 10001 \n +10s");
}

/// 6.2, steps 3 and 4.
#[test]
fn after_reordering_three_sacked_segments_prove_nothing() {
    after_ten(
        "+100ms < . 1 ack 1 sack 1001:2001
                < . 1 ack 2001
                < . 1 ack 2001 sack 3001:9001
         +20ms  < . 1 ack 10001
         +10s",
    );
}

#[test]
fn several_holes_are_filled_in_one_round_trip_and_nothing_else_is_repeated() {
    after_ten(
        "+100ms < . 1 ack 1 sack 6001:10001 sack 3001:5001 sack 1001:2001
                > . 1:1001
                > . 2001:3001
                > . 5001:6001
         +100ms < . 1 ack 2001 sack 3001:5001 sack 6001:10001
                < . 1 ack 5001 sack 6001:10001
                < . 1 ack 10001
         +10s   acked 10000",
    );
}

/// RFC 2018, 5: an ACK has room for few blocks, so the earlier ones still hold.
#[test]
fn blocks_add_up_over_acks() {
    after_ten(
        "+100ms < . 1 ack 1 sack 1001:5001
                > . 1:1001
                < . 1 ack 1 sack 6001:10001
                > . 5001:6001",
    );
}

/// 9.1, example 2.
#[test]
fn a_lost_retransmission_is_found_without_a_timeout() {
    after_ten(
        "+100ms < . 1 ack 1 sack 1001:10001
                > . 1:1001
         +10ms  write 1000
                > . 10001:11001
         +100ms < . 1 ack 1 sack 1001:11001
         +..26ms > . 1:1001
                count retransmission_timeouts 0",
    );
}

/// 7.2 and 7.3, and the example in 3.4.
#[test]
fn a_probe_repeats_the_last_segment_and_its_sack_repairs_the_tail() {
    after_ten(
        "+100ms < . 1 ack 7001
         +202ms > . 9001:10001
         +100ms < . 1 ack 7001 sack 9001:10001
                > . 7001:8001
                skip
                count retransmission_timeouts 0",
    );
}

/// 7.3.
#[test]
fn a_probe_is_new_data_if_there_is_any() {
    script("open mss 1000 sackOK \n write 15000 \n >> 1:10001 \n +202ms > . 10001:11001");
}

/// 7.3.
#[test]
fn a_probe_keeps_within_the_peers_window() {
    script("open mss 1000 sackOK win 3000 \n write 15000 \n >> 1:3001 \n +202ms > . 2001:3001");
}

/// 7.3.
#[test]
fn there_is_one_probe_and_then_the_timeout() {
    after_ten(
        "+202ms > . 9001:10001 \n +300ms > . 1:1001 \n count retransmission_timeouts 1 \n +600ms > . 1:1001",
    );
}

/// 7.2: the peer may be delaying its ACK of a single segment.
#[test]
fn a_single_segment_is_not_probed_early() {
    script("open mss 1000 sackOK \n write 100 \n > . 1:101 \n +300ms..402ms > . 1:101");
}

#[test]
fn a_lost_fin_is_probed_too() {
    script(
        "       open mss 1000 sackOK
                write 2000
                >> 1:2001
                close
                > F. 2001
         +202ms > F. 2001
         +100ms < . 1 ack 2002
         +10s",
    );
}

/// RFC 2018, 8. The bytes are still there to be sent, because only the cumulative ACK frees them.
#[test]
fn bytes_that_the_peer_reneges_on_are_sent_again() {
    for mut script in Script::variants() {
        script.run(&format!("{TEN_IN_FLIGHT} \n +100ms < . 1 ack 1 sack 1001:10001 \n > . 1:1001"));
        let (start, mut next) = (script.now, 1001);
        while next < 10_001 {
            script.steps(&format!("+100ms < . 1 ack {next}"));
            script.wait(SECOND);
            let sent = script.take();
            assert_eq!(script.peer.range(&sent[0]).start, next);
            next = script.peer.range(sent.last().unwrap()).end;
        }
        assert!(script.now - start < 2 * SECOND);
        script.run("< . 1 ack 10001 \n acked 10000");
    }
}

#[test]
fn blocks_that_make_no_sense_are_ignored() {
    for block in ["5001:10002", "20001:30001", "9001:2001", "5001:5001", "-5000:9001", "2001:2147485649"] {
        after_ten(&format!("+100ms < . 1 ack 1 sack {block} \n +90ms < . 1 ack 10001 \n +10s"));
    }
}

/// A middlebox may have divided the segments.
#[test]
fn a_block_in_mid_segment_leaves_no_byte_out() {
    for mut script in Script::variants() {
        let sent = script.answers(&format!("{TEN_IN_FLIGHT} \n +100ms < . 1 ack 1 sack 1501:10001"));
        let ranges: Vec<_> = sent.iter().map(|packet| script.peer.range(packet)).collect();
        assert!((1..1501).all(|byte| ranges.iter().any(|range| range.contains(&byte))), "{ranges:?}");
        assert!(ranges.iter().all(|range| range.end <= 2001), "{ranges:?}");
    }
}

/// RFC 2883, 5.1: the network has copied a segment, and nothing is missing.
#[test]
fn reports_of_duplicates_are_no_sign_of_loss() {
    after_ten(
        "+100ms < . 1 ack 2001
                < . 1 ack 2001 sack 1:1001
                < . 1 ack 2001 sack 1001:2001
                < . 1 ack 2001 sack 1:1001
                < . 1 ack 2001 sack 1001:2001
         +90ms  < . 1 ack 10001
         +10s",
    );
}

#[test]
fn a_peer_that_offers_sack_and_sends_no_blocks_still_gets_its_data() {
    after_ten(
        "+100ms < . 1 ack 1
                < . 1 ack 1
                < . 1 ack 1
         +..202ms skip
         +..301ms > . 1:1001",
    );
}
