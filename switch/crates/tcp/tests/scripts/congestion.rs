//! The congestion window, seen as the segments that one round trip carries: slow start (RFC 5681, RFC 6928), CUBIC
//! (RFC 9438), HyStart++ (RFC 9406), PRR (RFC 6937), and the undoing of a needless reduction (RFC 3522, RFC 3708).

use super::harness::{Script, script};
use crate::support::packet::Packet;

const OPEN: &str = "open mss 1000 sackOK wscale 7";

/// Keeps the send buffer full. Returns what that and the steps before it let out.
fn fill(script: &mut Script) -> Vec<Packet> {
    script.turn_with(&[], |application, host| _ = application.write_some(host, 200_000));
    script.take()
}

/// Acknowledges each segment of a flight after the round trip, and returns the next flight.
fn round(script: &mut Script, flight: &[Packet], milliseconds: u32) -> Vec<Packet> {
    script.run(&format!("+{milliseconds}ms"));
    let mut next = Vec::new();
    for packet in flight {
        script.steps(&format!("< . 1 ack {}", script.peer.range(packet).end));
        next.extend(fill(script));
    }
    next
}

/// The sizes of the next flights of a sender that has nothing in flight.
fn flights(script: &mut Script, round_trips: &[u32]) -> Vec<usize> {
    let mut flight = fill(script);
    let mut sizes = vec![flight.len()];
    for &milliseconds in round_trips {
        flight = round(script, &flight, milliseconds);
        sizes.push(flight.len());
    }
    sizes
}

/// Long flights take a while, so they are played in three variants whose numbers wrap within them.
fn few_variants() -> impl Iterator<Item = Script> {
    Script::variants().skip(9).take(3)
}

#[test]
fn slow_start_doubles_from_ten_segments() {
    for mut script in few_variants() {
        script.run(OPEN);
        assert_eq!(flights(&mut script, &[100; 3]), [10, 20, 40, 80]);
    }
}

/// RFC 5681, 3.1, and RFC 3465.
#[test]
fn dividing_an_ack_gains_nothing() {
    for mut script in Script::variants() {
        script.run(&format!("{OPEN} \n write 16000 \n >> 1:10001 \n +100ms"));
        let sent = (1..=100).flat_map(|part| script.answers(&format!("< . 1 ack {}", 1 + 10 * part)));
        assert!((1000..=2000).contains(&sent.map(|packet| packet.payload.len()).sum::<usize>()));
    }
}

/// RFC 9438, 5.8.
#[test]
fn the_window_does_not_grow_while_the_application_leaves_it_unused() {
    for mut script in few_variants() {
        script.run(OPEN);
        for count in 1..=50 {
            script.run(&format!("write 2000 \n skip \n +100ms < . 1 ack {}", 1 + 2000 * count));
        }
        assert_eq!(flights(&mut script, &[]), [10]);
    }
}

/// RFC 5681, 4.1.
#[test]
fn the_window_starts_again_after_idleness() {
    for (idle, size) in [("100ms", 20), ("10s", 10)] {
        for mut script in Script::variants() {
            script.run(&format!("{OPEN} \n write 10000 \n >> 1:10001 \n +100ms"));
            script.run(&format!("< . 1 ack 5001 \n < . 1 ack 10001 \n +{idle}"));
            assert_eq!(fill(&mut script).len(), size, "after {idle}");
        }
    }
}

/// RFC 9406, 4.2: a longer round trip slows the growth to a quarter.
#[test]
fn slow_start_eases_off_when_a_queue_builds() {
    for mut script in few_variants() {
        script.run(OPEN);
        let sizes = flights(&mut script, &[100, 100, 130, 130]);
        assert!(sizes[2] == 40 && sizes[4] > sizes[3] && sizes[4] <= sizes[3] * 13 / 10, "{sizes:?}");
    }
}

/// Loses the first of a flight of 40. Returns the number of segments that each later ACK lets out, and all of them.
fn lose_one_of_forty(script: &mut Script) -> (Vec<usize>, Vec<Packet>) {
    script.run(OPEN);
    assert_eq!(flights(script, &[100; 2]), [10, 20, 40]);
    script.run("+100ms");
    let mut answer = |count| {
        script.steps(&format!("< . 1 ack 30001 sack 31001:{}", 31_001 + 1000 * count));
        fill(script)
    };
    let answers: Vec<_> = (1..40).map(&mut answer).collect();
    (answers.iter().map(Vec::len).collect(), answers.concat())
}

/// RFC 6937, 3, with the factor 0.7 of RFC 9438, 4.6.
#[test]
fn recovery_spreads_seven_tenths_of_a_window_over_the_round_trip() {
    for mut script in few_variants() {
        let (counts, sent) = lose_one_of_forty(&mut script);
        assert!((27..=31).contains(&sent.len()), "{counts:?}");
        assert!(counts.iter().all(|&count| count <= 2), "a burst: {counts:?}");
        assert!(counts.windows(4).all(|four| four != [0; 4]), "a silence: {counts:?}");
    }
}

/// RFC 9438, 4.2 and 4.3. K is the cube root of 40 * 0.3 / 0.4, which is 3.1 s. With a round trip of 250 ms, Reno
/// would add only two segments a second.
#[test]
fn after_a_loss_the_window_levels_off_at_its_old_size_and_then_climbs() {
    for mut script in few_variants().take(1) {
        let (_, mut flight) = lose_one_of_forty(&mut script);
        flight.retain(|packet| script.peer.range(packet).start > 30_001);
        let mut sizes = Vec::new();
        for _ in 0..28 {
            flight = round(&mut script, &flight, 250);
            sizes.push(flight.len());
        }
        let expected = [(0, 27..=32), (4, 35..=39), (9, 38..=42), (14, 38..=43), (27, 56..=72)];
        assert!(expected.iter().all(|(round, size)| size.contains(&sizes[*round])), "{sizes:?}");
    }
}

/// Sends ten segments and repeats the first. Returns the size of the flight that follows `ending`.
fn flight_after_recovery(options: &str, ending: &str) -> impl Iterator<Item = usize> {
    Script::variants().map(move |mut script| {
        script.run(&format!("open {options} \n write 10000 \n >> 1:10001 \n {ending}"));
        fill(&mut script).len()
    })
}

const FAST_RETRANSMIT: &str = "+100ms < . 1 ack 1 sack 1001:10001 \n > . 1:1001";

/// RFC 3522, 3.2.
#[test]
fn an_echo_of_the_first_transmission_undoes_the_reduction() {
    let options = "mss 1012 sackOK ts";
    let needless = format!("{FAST_RETRANSMIT} \n +5ms < . 1 ack 10001 echo 1");
    assert!(flight_after_recovery(options, &needless).all(|size| size >= 10));
    let needed = format!("{FAST_RETRANSMIT} \n +100ms < . 1 ack 10001");
    assert!(flight_after_recovery(options, &needed).all(|size| (2..=8).contains(&size)));
}

/// RFC 3708, 3.
#[test]
fn a_report_that_the_retransmission_was_a_duplicate_undoes_the_reduction() {
    let ending =
        |block| format!("{FAST_RETRANSMIT} \n +5ms < . 1 ack 10001 \n +95ms < . 1 ack 10001 {block}");
    assert!(flight_after_recovery("mss 1000 sackOK", &ending("sack 1:1001")).all(|size| size >= 10));
    assert!(flight_after_recovery("mss 1000 sackOK", &ending("")).all(|size| size <= 8));
    assert!(flight_after_recovery("mss 1000 sackOK", &ending("sack 5001:6001")).all(|size| size <= 8));
}

/// RFC 3708, 3: every retransmission has to be reported, and a copy of one report does not stand for another.
#[test]
fn one_needless_retransmission_of_two_undoes_nothing() {
    let ending = "
        +100ms < . 1 ack 1 sack 2001:10001
               >> 1:2001
        +100ms < . 1 ack 10001
               < . 1 ack 10001 sack 1:1001
               < . 1 ack 10001 sack 1:1001";
    assert!(flight_after_recovery("mss 1000 sackOK", ending).all(|size| size <= 8));
}

/// RFC 4015, 3.1: the flight was only delayed, so the rest of it is not repeated.
#[test]
fn a_needless_timeout_repeats_one_segment() {
    script(
        "       open mss 1012 ts
                write 10000
                >> 1:10001
         +300ms > . 1:1001
         +10ms  < . 1 ack 1001 echo 1
                < . 1 ack 2001 echo 1
                < . 1 ack 10001 echo 1
                count segments_retransmitted 1",
    );
}

/// RFC 8985, 7.4.2: without a report of a duplicate, the probe has repaired a loss.
#[test]
fn a_loss_that_a_probe_repairs_still_reduces_the_window() {
    let flights = |block| {
        let ending = format!(
            "+202ms > . 9001:10001
             +100ms < . 1 ack 10001 {block}
                    write 1000
                    > . 10001:11001
             +100ms < . 1 ack 11001"
        );
        flight_after_recovery("mss 1000 sackOK", &ending).collect::<Vec<_>>()
    };
    let (repaired, needless) = (flights(""), flights("sack 9001:10001"));
    assert!(repaired.iter().zip(&needless).all(|(less, more)| less < more), "{repaired:?} {needless:?}");
}
