//! When data in order is acknowledged (RFC 9293, 3.8.6.3, and RFC 5681, 4.2).

use super::harness::script;

#[test]
fn two_full_segments_are_acknowledged_in_their_turn() {
    script(
        "open mss 1460
         < P. 1:1461 ack 1
         < P. 1461:2921 ack 1
         > . 1 ack 2921",
    );
}

/// MUST-58.
#[test]
fn one_ack_covers_a_whole_turn() {
    script("open mss 1000 \n << P. 1:10001 ack 1 \n > . 1 ack 10001 \n +10s");
}

#[test]
fn an_ack_waits_briefly_while_the_application_only_listens() {
    script(
        "       open
                < P. 1:101 ack 1
         +300us < P. 101:201 ack 1   # This does not put the ACK off.
         +200us > . 1 ack 201
         +10s",
    );
}

#[test]
fn an_ack_waits_for_the_reply_of_an_application_that_has_been_replying() {
    script(
        "       open
                < P. 1:101 ack 1
                write 10
                > . 1:11 ack 101
         +50ms  < P. 101:201 ack 11
         +30ms  write 10
                > . 11:21 ack 201
         +50ms  < P. 201:301 ack 21
         +40ms  > . 21 ack 301       # No reply came, so the next ACK does not wait for one.
                < P. 301:401 ack 21
         +500us > . 21 ack 401",
    );
}

#[test]
fn an_ack_is_not_acknowledged() {
    script("open \n < . 1 ack 1 \n < . 1 ack 1 win 100 \n < . 500 ack 1 \n +10s");
}

#[test]
fn an_ack_that_finds_the_queue_full_is_not_forgotten() {
    for (segment, ack) in [("P. 1:101", 101), ("P. 101:201", 1), ("F. 1", 2)] {
        script(&format!("open \n room 0 \n < {segment} ack 1 \n +10ms room 9 \n +..1ms > . 1 ack {ack}"));
    }
}

#[test]
fn an_ack_does_not_wait_behind_data_that_cannot_be_sent() {
    script("open win 0 \n write 100 \n < P. 1:101 ack 1 \n +..41ms > . 1 ack 101");
}

/// Fast retransmit counts these, so the end of the turn must not merge them.
#[test]
fn every_segment_out_of_order_gets_its_own_ack() {
    script("open \n << P. 1001:4001 ack 1 \n > . 1 ack 1 \n > . 1 ack 1 \n > . 1 ack 1");
}

/// RFC 5681, 2: with data or another window, an ACK is no duplicate.
#[test]
fn duplicate_acks_repeat_the_window() {
    script(
        "       open
                < P. 1:101 ack 1
         +..1ms > . 1 ack 101 win 65435..65535
                < P. 201:1201 ack 1
                > . 1 ack 101 win 65435..65535
                < P. 1201:2201 ack 1
                > . 1 ack 101 win 65435..65535",
    );
}
