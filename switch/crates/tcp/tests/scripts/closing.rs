//! Closing: FIN-WAIT-1 and -2, CLOSING, TIME-WAIT, CLOSE-WAIT and LAST-ACK (RFC 9293, 3.6), and aborting.

use super::harness::{Script, script};
use crate::support::SECOND;
use crate::support::packet::RST;

const FIN_WAIT_1: &str = "open mss 1000 \n close \n > F. 1 ack 1";
const FIN_WAIT_2: &str = "open mss 1000 \n close \n > F. 1 ack 1 \n +100ms < . 1 ack 2";
const TIME_WAIT: &str = "open mss 1000 \n close \n > F. 1 ack 1 \n +100ms < F. 1 ack 2 \n > . 2 ack 2";
const CLOSE_WAIT: &str = "open mss 1000 \n < F. 1 ack 1 \n +..1ms > . 1 ack 2 \n is finished";

fn after(state: &str, text: &str) {
    script(&format!("{state} \n {text}"));
}

/// Figure 12, peer A.
#[test]
fn we_close_first() {
    after(
        FIN_WAIT_2,
        "+100ms < F. 1 ack 2
                > . 2 ack 2
                count connections 0
         +100s",
    );
}

/// Figure 12, peer B.
#[test]
fn the_peer_closes_first() {
    after(
        CLOSE_WAIT,
        "       close
                > F. 1 ack 2
         +100ms < . 2 ack 2
                count connections 0
                < . 2 ack 2
                > R 2
         +100s",
    );
}

/// Figure 13.
#[test]
fn both_close_at_once() {
    after(
        FIN_WAIT_1,
        "+50ms  < F. 1 ack 1
                > . 2 ack 2
         +250ms > F. 1 ack 2   # CLOSING still repeats its FIN.
                < . 2 ack 2
                count connections 0
         +1s    < F. 1 ack 2
                > . 2 ack 2
         +100s",
    );
}

#[test]
fn a_lost_fin_is_sent_again() {
    after(FIN_WAIT_1, "+300ms > F. 1 ack 1 \n +600ms > F. 1 \n +1200ms > F. 1 \n < . 1 ack 2 \n +10s");
    after(CLOSE_WAIT, "close \n > F. 1 \n +300ms > F. 1 ack 2 \n +600ms > F. 1 \n +1200ms > F. 1");
}

#[test]
fn we_may_send_after_the_peers_fin() {
    after(
        CLOSE_WAIT,
        "       write 2000
                >> 1:2001
         +100ms < . 2 ack 1001
         +300ms > . 1001:2001 ack 2
                < . 2 ack 2001
                acked 2000",
    );
}

#[test]
fn a_repeated_fin_is_acknowledged_again() {
    after(CLOSE_WAIT, "+300ms < F. 1 ack 1 \n > . 1 ack 2");
}

/// 3.10.7.4, seventh step.
#[test]
fn nothing_after_a_fin_is_read() {
    after(
        CLOSE_WAIT,
        "< P. 2:102 ack 1 \n skip \n < P. 1:101 ack 1 \n skip \n write 1 \n > . 1:2 ack 2 \n read 0",
    );
}

/// SHLD-31. If it were dropped, the stream would end only after the peer's timeout.
#[test]
fn a_fin_waits_for_the_bytes_before_it() {
    for (early, missing) in [("FP. 101:201", "1:101"), ("F. 201", "1:201")] {
        script(&format!(
            "open
             < {early} ack 1
             > . 1 ack 1
             is open
             < P. {missing} ack 1
             > . 1 ack 202
             read 200
             is finished"
        ));
    }
}

#[test]
fn a_fin_on_a_repeated_segment_counts() {
    script(
        "       open
                < P. 1:101 ack 1
         +..1ms > . 1 ack 101
                < FP. 1:101 ack 1
         +..1ms > . 1 ack 102
                read 100
                is finished",
    );
}

#[test]
fn the_end_is_read_after_the_unread_bytes() {
    script(
        "open \n pause \n < FP. 1:101 ack 1 \n +..1ms > . 1 ack 102 \n +10s resume \n read 100 \n is finished",
    );
}

/// 3.10.4.
#[test]
fn our_fin_follows_all_that_was_written() {
    script(
        "       open mss 1000 win 1000
                write 2500
                > . 1:1001
                close
         +100ms < . 1 ack 1001
                > . 1001:2001
         +100ms < . 1 ack 2001
                > F. 2001:2501
         +100ms < . 1 ack 2501   # This leaves the FIN out.
         +300ms > F. 2501",
    );
}

#[test]
fn a_repeated_part_of_the_data_does_not_carry_the_fin() {
    script(
        "       open mss 1000
                write 2000
                >> 1:2001
                close
                > F. 2001
         +300ms > . 1:1001",
    );
}

/// With a FIN, the peer would take the bytes that it has for the whole stream.
#[test]
fn data_that_outlasts_the_linger_is_given_up_without_a_fin() {
    for mut script in Script::variants() {
        script.run("open mss 1000 win 0 \n write 100 \n close \n +300ms > . 0 \n +600ms > . 0:1");
        script.run("+90ms count connections 1");
        script.wait(SECOND);
        assert!(script.take().iter().all(|packet| packet.has(RST)));
        script.run("count connections 0 \n count buffer_bytes 0 \n < . 1 ack 1 win 1000 \n > R 1 \n +100s");
    }
}

#[test]
fn input_after_a_close_is_acknowledged_and_discarded() {
    after(
        FIN_WAIT_2,
        "       << P. 1:60001 ack 2
                > . 2 ack 60001
                << P. 60001:120001 ack 2
                > . 2 ack 120001
                count buffer_bytes 0
                < F. 120001 ack 2
                > . 2 ack 120002
                read 0",
    );
}

/// 3.6.1: a peer without BATAP would take each ACK for a delivery.
#[test]
fn input_after_the_linger_is_reset() {
    after(FIN_WAIT_2, "+1s < P. 1:101 ack 2 \n > R 2 \n count connections 0");
}

/// A SYN removes the closed connection while a later frame of its batch is still expected for it.
#[test]
fn prefetching_a_second_queue_survives_a_replaced_connection() {
    for mut script in Script::variants() {
        script.run(TIME_WAIT);
        let syn = script.packet("S 100000").encode();
        script.turn_with(&[syn.clone(), syn], |_, host| {
            host.endpoint.prefetch(|streams| assert_eq!(streams, []))
        });
        script.run("skip");
    }
}

/// 3.10.7.4, and MUST-13.
#[test]
fn time_wait_answers_a_repeated_fin_and_ends_after_a_minute() {
    after(TIME_WAIT, "+50s < F. 1 ack 2 \n > . 2 ack 2 \n +61s < F. 1 ack 2 \n > R 2");
}

#[test]
fn a_peer_that_never_closes_is_forgotten() {
    for state in [FIN_WAIT_1, FIN_WAIT_2] {
        for mut script in Script::variants() {
            script.run(state);
            let start = script.now;
            while script.now - start < 62 * SECOND {
                script.wait(SECOND);
                script.take();
                assert!(script.now - start <= SECOND || script.host.endpoint.connections() == 0);
            }
            script.run("+100s < F. 1 ack 2 \n > R 2");
        }
    }
}

/// MAY-2.
#[test]
fn a_new_syn_replaces_a_closed_connection() {
    for state in [TIME_WAIT, FIN_WAIT_2] {
        for mut script in Script::variants() {
            script.run(state);
            script.peer.isn = script.peer.isn.wrapping_add(100_000);
            script.run("+1s < S 0 \n > S. 0 ack 1 \n < P. 1:101 ack 1 \n +..1ms > . 1 ack 101 \n read 100");
        }
    }
}

#[test]
fn a_dial_may_take_the_port_of_a_connection_in_time_wait() {
    after(TIME_WAIT, "+1s dial \n > S 0 \n < S. 100000 ack 1 \n > . 1 ack 100001 \n is open");
}

/// A copy of the connection's own SYN is not new. The peer may still need our FIN, or our ACK of its own.
#[test]
fn an_old_syn_does_not_replace_a_closed_connection() {
    after(FIN_WAIT_2, "< S 0 \n > . 2 ack 1 \n < F. 1 ack 2 \n > . 2 ack 2");
    after(TIME_WAIT, "< S 0 \n > . 2 ack 2 \n count half_open 0");
}

#[test]
fn a_syn_does_not_replace_a_connection_that_has_data_to_deliver() {
    script(
        "       open
                write 100
                > . 1:101
                close
                > F. 101
                < S 100000
                > . 102 ack 1
         +300ms skip
                count half_open 0",
    );
}

/// 3.10.5.
#[test]
fn an_abort_sends_one_reset_at_the_next_sequence_number() {
    script(
        "       open mss 1000 win 1000
                write 3000
                > . 1:1001
                abort
                > R. 1001
                count connections 0
                count buffer_bytes 0
         +100s  < . 1 ack 1001
                > R 1001",
    );
}

/// 3.10.7.4, second check.
#[test]
fn a_reset_ends_a_closing_connection() {
    after(FIN_WAIT_1, "< R 1 \n count connections 0 \n +100s");
    after(FIN_WAIT_2, "< R 1 \n < F. 1 ack 2 \n > R 2");
    after(CLOSE_WAIT, "close \n > F. 1 \n < R 2 \n count connections 0 \n +100s");
}

#[test]
fn a_reset_delivers_nothing_and_fails_the_next_write() {
    for (state, next) in [("open", 1), (CLOSE_WAIT, 2)] {
        for mut script in Script::variants() {
            script.run(&format!("{state} \n write 100 \n > . 1:101 \n < R. {next} ack 101 \n +100s acked 0"));
            let outcome = script.host.endpoint.write(script.application.stream.unwrap(), b"LATE");
            assert_eq!(outcome, Err(std::io::ErrorKind::ConnectionReset));
            script.run("close \n count connections 0");
        }
    }
}
