//! Timers, and the ways in which smoltcp by itself stalls or loses what it was sent.

use std::time::Duration;

use matip_common::limits::{TCP_KEEP_ALIVE, TCP_SILENCE};

use crate::segment::Segment;
use crate::subject::{Bare, Ours, Subject};
use crate::talk::{MILLISECOND, SECOND, Talk};

const SOON: Duration = Duration::from_millis(300);
const EVER: Duration = Duration::from_secs(3600);

#[test]
fn a_lost_last_segment_is_sent_again_within_300_ms() {
    fn repeats<S: Subject>(rounds: u32, most: Duration) -> bool {
        let mut talk = Talk::<S>::open();
        for round in 1..=rounds {
            talk.write(100);
            talk.wait(MILLISECOND);
            talk.send(&talk.ack(100 * round));
        }
        talk.write(100);
        talk.repeats(100 * rounds, most)
    }
    for rounds in [0, 20] {
        assert!(!repeats::<Bare>(rounds, SOON) && repeats::<Bare>(rounds, SECOND));
        assert!(repeats::<Ours>(rounds, SOON));
    }
}

#[test]
fn a_fast_retransmit_that_finds_no_frame_is_not_forgotten() {
    fn repeats<S: Subject>(most: Duration) -> bool {
        let mut talk = Talk::<S>::open();
        (0..4).for_each(|_| assert_eq!(talk.write(100).len(), 1));
        talk.wire.frames().is_full = true;
        (0..3).for_each(|_| assert_eq!(talk.send(&talk.ack(0)), []));
        talk.wire.frames().is_full = false;
        talk.repeats(0, most)
    }
    assert!(!repeats::<Bare>(EVER));
    assert!(repeats::<Ours>(MILLISECOND));
}

#[test]
fn data_in_flight_is_sent_again_after_a_window_shuts_and_reopens() {
    /// Some of the peer's own data may be missing, so that the sequence number of its ACKs is `ahead` of the expected
    /// one.
    fn repeats<S: Subject>(ahead: u32, most: Duration) -> bool {
        let mut talk = Talk::<S>::open();
        talk.write(200);
        let ack = Segment { sequence: 1000 + ahead, ..talk.ack(100) };
        assert_eq!(talk.send(&Segment { window: 0, ..ack.clone() }), []);
        talk.wire.frames().incoming.push_back(ack.frame());
        // The first repeat is lost as well.
        talk.repeats(100, most) && talk.repeats(100, most)
    }
    for ahead in [0, 50] {
        assert!(!repeats::<Bare>(ahead, EVER));
        assert!(repeats::<Ours>(ahead, SOON));
    }
}

#[test]
fn a_window_that_is_taken_back_is_probed() {
    fn resumes<S: Subject>(most: Duration) -> bool {
        let mut talk = Talk::<S>::open();
        talk.write(200);
        talk.send(&Segment { window: 0, ..talk.ack(0) });
        // The window has reopened since, and the window update was lost.
        let probes = talk.wait(most);
        assert!(probes.iter().all(|probe| probe.sequence == talk.first.wrapping_sub(1)), "{probes:?}");
        !probes.is_empty() && talk.send(&talk.ack(0))[0].payload.len() == 200
    }
    assert!(!resumes::<Bare>(EVER));
    assert!(resumes::<Ours>(2 * SOON));
}

#[test]
fn a_window_may_stay_shut_for_as_long_as_the_peer_answers() {
    let mut talk = Talk::<Ours>::open();
    talk.write(200);
    let (shut, end) = (Segment { window: 0, ..talk.ack(200) }, talk.now + EVER);
    talk.send(&shut);
    talk.write(2000);
    while talk.now < end {
        assert_eq!(talk.wait(TCP_KEEP_ALIVE).len(), 1);
        talk.send(&shut);
    }
    assert_eq!(talk.send(&talk.ack(200))[0].payload.len(), 1460);
}

#[test]
fn a_segment_with_an_old_ack_keeps_its_payload() {
    fn received<S: Subject>() -> Vec<u8> {
        let mut talk = Talk::<S>::open();
        talk.write(100);
        talk.send(&Segment { sequence: 1005, payload: b"SECOND".into(), ..talk.ack(100) });
        talk.send(&Segment { payload: b"FIRST".into(), ..talk.ack(0) });
        talk.received
    }
    assert_eq!(received::<Bare>(), b"");
    assert_eq!(received::<Ours>(), b"FIRSTSECOND");
}

#[test]
fn the_ack_on_a_repeated_segment_counts() {
    fn repeats<S: Subject>() -> bool {
        let mut talk = Talk::<S>::open();
        talk.send(&Segment { payload: b"FIRSTSECOND".into(), ..talk.ack(0) });
        talk.write(100);
        assert_eq!(talk.send(&Segment { payload: b"FIRST".into(), ..talk.ack(100) })[0].ack, 1011);
        talk.repeats(0, 2 * SECOND)
    }
    assert!(repeats::<Bare>());
    assert!(!repeats::<Ours>());
}

#[test]
fn keep_alives_hold_an_idle_connection_and_end_a_dead_one() {
    let mut talk = Talk::<Ours>::open();
    for _ in 0..10 {
        let (before, probes) = (talk.now, talk.wait(EVER));
        assert_eq!((talk.now - before, probes[0].sequence), (TCP_KEEP_ALIVE, talk.first.wrapping_sub(1)));
        talk.send(&talk.ack(0));
    }
    let peers_probe = Segment { sequence: 999, ..talk.ack(0) };
    assert_eq!(talk.send(&peers_probe)[0].ack, 1000);

    let last_heard = talk.now;
    for _ in 0..4 {
        assert!(talk.subject.is_open());
        talk.wait(EVER);
    }
    assert_eq!(talk.now - last_heard, TCP_SILENCE);
    talk.wait(MILLISECOND);
    assert!(!talk.subject.is_open());
}
