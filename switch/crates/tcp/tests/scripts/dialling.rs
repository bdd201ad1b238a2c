//! The active open: SYN-SENT, and SYN-RECEIVED after a simultaneous open (RFC 9293).

use super::harness::{Script, script};

/// 3.5, figure 6.
#[test]
fn a_dial_offers_every_option_and_acknowledges_the_answer() {
    script(
        "       dial
                > S 0 sackOK ts win 16384..65535
                is dialling
         +100ms < S. 0 ack 1 mss 1000
                > . 1 ack 1 nots
                is open
                write 1500
                > . 1:1001 ack 1
                > P. 1001:1501 ack 1",
    );
}

/// RFC 6298, 2.1 and 5.5.
#[test]
fn a_syn_is_repeated_with_backoff_until_the_dial_times_out() {
    script(
        "       dial
                > S 0
         +1s    > S 0 sackOK ts
         +2s    > S 0
         +4s    > S 0
         +8s    > S 0
         +16s   > S 0
         +20s   > S 0
         +20s   > S 0
                is dialling
         +10s   is TimedOut",
    );
}

/// RFC 6298, 5.7 asks for 3 s, and Linux agrees. The ambiguous sample of 1 ms must not count.
#[test]
fn a_repeated_syn_gives_no_short_round_trip() {
    script(
        "       dial
                > S 0
         +1s    > S 0
         +1ms   < S. 0 ack 1
                > . 1 ack 1
                write 100
                > . 1:101
         +1s..3100ms > . 1:101",
    );
}

/// 3.10.7.3, first and second checks, and RFC 5961, 3.2.
#[test]
fn only_a_reset_that_acknowledges_the_syn_refuses_a_dial() {
    script(
        "dial
         > S 0
         < R 0
         < R. 0 ack 0
         < R. 0 ack 2
         is dialling
         < R. 0 ack 1
         is ConnectionRefused
         close
         +60s count connections 0",
    );
}

/// 3.10.7.3, first check, and 3.5.1, figure 9: this is how a half-open connection is found.
#[test]
fn an_ack_for_something_else_is_reset_and_the_dial_goes_on() {
    script(
        "       dial
                > S 0
                < . 300 ack 100
                > R 100
                < S. 0 ack 0
                > R 0
                < S. 0 ack 2
                > R 2
                is dialling
         +1s    > S 0
                < S. 0 ack 1
                > . 1 ack 1
                is open",
    );
}

/// 3.10.7.3, fifth check.
#[test]
fn a_segment_without_a_syn_does_not_complete_a_dial() {
    script("dial \n > S 0 \n < . 1 ack 1 \n < P. 1:101 ack 1 \n < F. 1 ack 1 \n is dialling \n read 0");
}

/// The peer repeats its SYN-ACK when our ACK is lost.
#[test]
fn a_repeated_syn_ack_is_acknowledged_again() {
    script(
        "       dial
                > S 0
                < S. 0 ack 1
                > . 1 ack 1
         +1s    < S. 0 ack 1
                > . 1 ack 1
                is open",
    );
}

/// 3.10.7.3 lets such data be taken or left, but the ACK has to say which.
#[test]
fn data_on_a_syn_ack_is_read_once() {
    for mut script in Script::variants() {
        let answer = &script.answers("dial \n > S 0 \n < SP. 0:100 ack 1")[0];
        assert_eq!(script.peer.ack(answer), 1 + script.application.read as i64);
        script.run("< P. 1:201 ack 1 \n +..1ms > . 1 ack 201 \n read 200");
    }
}

/// 3.5, figure 7, and MUST-10.
#[test]
fn both_sides_may_dial_at_once() {
    script(
        "       dial
                > S 0
         +50ms  < S 0 mss 1012 sackOK ts
                > S. 0 ack 1 sackOK ts
                is dialling
         +50ms  < S. 0 ack 1 mss 1012 sackOK ts
                skip
                < . 1 ack 1
                is open
                write 1500
                > . 1:1001 ack 1 ts
                > . 1001:1501",
    );
}

/// Unlike a listener's, this SYN-ACK stands for our own SYN, which has to arrive.
#[test]
fn a_simultaneous_open_survives_the_loss_of_our_syn_ack() {
    script(
        "       dial
                > S 0
                < S 0
                > S. 0 ack 1
         +900ms..1100ms > S. 0 ack 1
                < . 1 ack 1
                skip
                is open
         +10s",
    );
}

/// 3.10.7.4, second check, and MUST-11.
#[test]
fn a_reset_refuses_a_simultaneous_open() {
    script("dial \n > S 0 \n < S 0 \n > S. 0 ack 1 \n < R 1 \n is ConnectionRefused");
}

/// 3.10.2.
#[test]
fn bytes_written_during_a_dial_wait_for_its_end() {
    script("dial \n > S 0 \n write 100 \n +100ms < S. 0 ack 1 \n > P. 1:101 ack 1");
}

/// 3.10.4.
#[test]
fn a_dial_that_is_closed_sends_nothing_more() {
    for call in ["close", "abort"] {
        script(&format!("dial \n > S 0 \n {call} \n +5s count connections 0 \n < S. 0 ack 1 \n > R 1"));
    }
}

#[test]
fn a_syn_that_finds_the_queue_full_is_not_forgotten() {
    script("room 0 \n dial \n +10ms room 9 \n +..1ms > S 0");
}
