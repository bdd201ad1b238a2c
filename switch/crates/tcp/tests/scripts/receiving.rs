//! Which bytes reach the application, in ESTABLISHED (RFC 9293, 3.10.7.4), and the window that is offered for them.

use super::harness::{Script, script};

#[test]
fn bytes_in_order_are_offered_straight_from_the_frame() {
    let mut script = Script::variants().next().unwrap();
    script.run("open \n << P. 1:501 ack 1 \n read 500 \n count buffer_bytes 0");
    assert_eq!(script.application.read_directly, 500);
}

#[test]
fn bytes_from_a_frame_do_not_overtake_unread_ones() {
    for mut script in Script::variants() {
        script.run("open \n pause \n < P. 1:101 ack 1");
        script.application.is_paused = false;
        script.run("< P. 101:201 ack 1 \n read 200 \n < P. 201:301 ack 1 \n read 300");
    }
}

/// 3.9.1.2: PSH is no condition for delivery.
#[test]
fn bytes_without_psh_are_delivered() {
    script("open \n < . 1:101 ack 1 \n +100us read 100 \n +..1ms > . 1 ack 101");
}

/// SHLD-31, and RFC 5681, 4.2.
#[test]
fn segments_out_of_order_wait_and_are_acknowledged_at_once() {
    script(
        "open
         < P. 2001:3001 ack 1
         > . 1 ack 1
         < P. 4001:5001 ack 1
         > . 1 ack 1
         < P. 1001:2001 ack 1
         > . 1 ack 1
         read 0
         < P. 1:1001 ack 1
         > . 1 ack 3001
         read 3000
         < P. 3001:3501 ack 1
         > . 1 ack 3501
         < P. 3501:4001 ack 1
         > . 1 ack 5001
         read 5000",
    );
}

#[test]
fn a_duplicate_is_acknowledged_and_not_read_again() {
    script(
        "       open
                < P. 1:101 ack 1
         +..1ms > . 1 ack 101
                < P. 1:101 ack 1
                > . 1 ack 101
                < P. 51:101 ack 1   # Every one is answered, or the peer would time out again.
                > . 1 ack 101
                read 100",
    );
}

/// 3.10.7.4: only the new parts count.
#[test]
fn repacketised_and_overlapping_segments_are_trimmed() {
    script(
        "       open
                < P. 1:101 ack 1
         +..1ms > . 1 ack 101
                < P. 1:301 ack 1
         +..1ms > . 1 ack 301
                < P. 501:601 ack 1
                > . 1 ack 301
                < P. 701:801 ack 1
                > . 1 ack 301
                < P. 551:751 ack 1
                > . 1 ack 301
                < P. 1001:1011 ack 1
                > . 1 ack 301
                < P. 951:1101 ack 1
                > . 1 ack 301
                < P. 300:502 ack 1
                > . 1 ack 801
                < P. 201:1201 ack 1
                > . 1 ack 1201
                read 1200",
    );
}

/// A receiver may forget some islands, but what it acknowledges has to be right.
#[test]
fn a_thousand_holes_are_filled_in_any_order() {
    for (seed, mut script) in (0..).zip(Script::variants()) {
        script.run("open sackOK");
        let mut starts: Vec<_> = (1..4001).step_by(2).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut starts);
        let frames = starts.iter().map(|at| script.packet(&format!("P. {at}:{} ack 1", at + 2)).encode());
        let frames: Vec<_> = frames.collect();
        script.turn(&frames);
        let last = script.take().pop().unwrap();
        assert_eq!(script.peer.ack(&last), 1 + script.application.read as i64);
        script.run("<< P. 1:4001 ack 1 \n skip \n read 4000");
    }
}

#[test]
fn a_segment_with_an_old_ack_keeps_its_payload() {
    script(
        "open
         write 100
         > . 1:101
         < P. 6:12 ack 101
         > . 101 ack 1
         < P. 1:6 ack 1
         > . 101 ack 12
         read 11
         acked 100",
    );
}

/// Two peers that time out together send only such segments, and would otherwise stall.
#[test]
fn the_ack_on_a_repeated_segment_counts() {
    script(
        "open
         < P. 1:12 ack 1
         write 100
         > . 1:101 ack 12
         < P. 1:6 ack 101
         > . 101 ack 12
         +2s acked 100",
    );
}

/// 3.10.7.4, fifth check.
#[test]
fn a_segment_without_the_ack_flag_is_dropped() {
    script("open \n < P 1:101 \n < F 1 \n < - 1:101 \n +1s read 0 \n is open");
}

/// 3.8.5 and RFC 6093: urgent bytes stay in the stream.
#[test]
fn urgent_data_is_read_in_line() {
    script(
        "       open
                < PU. 1:101 ack 1 urg 1
                < PU. 101:201 ack 1 urg 65535
                < PU. 201:301 ack 1 urg 0
         +..1ms > . 1 ack 301
                read 300",
    );
}

/// 3.1. Ethernet pads a short frame to 60 bytes.
#[test]
fn padding_is_not_payload() {
    for mut script in Script::variants() {
        script.run("open");
        let frame = [script.packet("P. 1:2 ack 1").encode(), vec![0; 20]].concat();
        script.turn(&[frame]);
        script.run("+..1ms > . 1 ack 2 \n read 1");
    }
}

fn small_windows() -> impl Iterator<Item = Script> {
    Script::variants_with(|settings| settings.window_bytes = 8000).map(|mut script| {
        script.run("open mss 1000 \n pause");
        script
    })
}

/// 3.10.7.4, table 6.
#[test]
fn bytes_beyond_the_window_are_not_taken() {
    for mut script in small_windows() {
        script.run(
            "       < P. 8001:8101 ack 1
                    > . 1 ack 1 win 8000
                    << P. 1:7501 ack 1
                    > . 1 ack 7501 win 500
                    < FP. 7501:8501 ack 1
             +..1ms > . 1 ack 8001 win 0
                    resume
             +..1ms > . 1 ack 8001 win 8000
                    read 8000
                    is open",
        );
    }
}

/// MUST-66, and 3.8.6.1.
#[test]
fn a_shut_window_answers_probes_and_takes_acks_and_resets() {
    for mut script in small_windows() {
        script.run(
            "       << P. 1:8001 ack 1
                    > . 1 ack 8001 win 0
             +1s    < P. 8001:8002 ack 1   # BSD probes with the next byte.
                    > . 1 ack 8001 win 0
             +1s    < . 8000 ack 1         # Linux probes with an old number.
                    > . 1 ack 8001 win 0
                    write 200
                    > . 1:201 win 0
                    < . 8001 ack 101
                    acked 100
                    < P. 8001:8002 ack 201
                    > . 201 ack 8001 win 0
                    acked 200
                    < R 8001
             +60s   resume
                    is ConnectionReset",
        );
    }
}

/// 3.8.6.2.2 and MUST-39.
#[test]
fn the_window_does_not_reopen_in_small_steps() {
    for mut script in small_windows() {
        script.run(
            "       < P. 1:11 ack 1
             +..1ms > . 1 ack 11 win 7990
             +1s    resume   # Ten bytes are not worth a window update.
             +1s    pause
                    << P. 11:8011 ack 1
                    > . 1 ack 8011 win 0
             +1s    resume
                    > . 1 ack 8011 win 8000",
        );
    }
}

/// These bytes count as delivered for the peer, so a reset must not take them from the application.
#[test]
fn acknowledged_bytes_can_be_read_after_a_reset() {
    script(
        "       open
                pause
                < P. 1:101 ack 1
         +..1ms > . 1 ack 101
                < R 101
         +1s    resume
                read 100
                is ConnectionReset",
    );
}
