//! Segments from somebody who knows a connection's addresses and ports, but cannot see its traffic (RFC 5961, RFC
//! 6528).

use std::collections::BTreeSet;
use std::net::SocketAddrV4;

use crate::segment::{ACK, PEER, RST, SYN, Segment};
use crate::subject::{Bare, Ours, Subject};
use crate::talk::{SECOND, Talk};

fn reset(sequence: u32) -> Segment {
    Segment { flags: RST, sequence, window: 0, ..Segment::syn(PEER) }
}

fn is_challenge(answers: &[Segment]) -> bool {
    matches!(answers, [Segment { flags: ACK, ack: 1000, payload, .. }] if payload.is_empty())
}

#[test]
fn only_an_exact_reset_ends_a_connection() {
    let mut bare = Talk::<Bare>::open();
    bare.send(&reset(1001));
    assert!(!bare.subject.is_open());

    let mut talk = Talk::<Ours>::open();
    for guess in [reset(1001), reset(30_000), Segment { payload: b"WHY".into(), ..reset(1001) }] {
        assert!(is_challenge(&talk.send(&guess)), "{guess:?}");
        assert_eq!(talk.send(&guess), [], "challenges have a bounded rate");
        talk.wait(SECOND);
    }
    for outside in [999, 100_000, 1 << 31, 1000 + (1 << 31), u32::MAX] {
        assert_eq!(talk.send(&reset(outside)), []);
    }
    assert!(talk.subject.is_open());
    talk.send(&reset(1000));
    assert!(!talk.subject.is_open());
}

#[test]
fn a_syn_is_challenged_and_ends_nothing() {
    assert_eq!(Talk::<Bare>::open().send(&Segment::syn(PEER)), [], "a peer that has restarted hears nothing");

    let mut talk = Talk::<Ours>::open();
    for (flags, sequence) in [(SYN, 999), (SYN, 1000), (SYN | ACK, 1001), (SYN, 1000 + (1 << 31))] {
        assert!(is_challenge(&talk.send(&Segment { flags, sequence, ..talk.ack(0) })));
        talk.wait(SECOND);
    }
    assert!(talk.subject.is_open());
}

#[test]
fn data_with_a_guessed_ack_is_not_taken() {
    let mut talk = Talk::<Ours>::open();
    talk.write(100);
    talk.send(&talk.ack(100));
    for ack in [101, 1 << 20, 100 + (1 << 31), u32::MAX, u32::MAX - (1 << 20)] {
        talk.send(&Segment { payload: b"FORGED".into(), ..talk.ack(ack) });
    }
    talk.send(&Segment { payload: b"REAL".into(), ..talk.ack(100) });
    assert_eq!(talk.received, b"REAL");
}

#[test]
fn no_segment_causes_a_panic() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..100 {
        let mut talk = Talk::<Ours>::listening();
        talk.begin();
        for _ in 0..100 {
            let mut near = || [0, 0, 1, 100, 1 << 31, u32::MAX, 1 << 24, random.u32(..)][random.usize(..8)];
            let (sequence, ack) = (near().wrapping_add(1000 + talk.received.len() as u32), talk.at(near()));
            let flags = if random.bool() { ACK } else { random.u8(..32) };
            let (window, payload) = (random.u16(..2) * 500, vec![0; random.usize(..2) * 100]);
            talk.send(&Segment { peer: PEER, flags, sequence, ack, window, payload });
            if talk.subject.is_open() && talk.count("bytes_sent") == 58 {
                talk.write(100);
            }
        }
        assert_eq!(talk.count("frames_malformed") + talk.count("bad_checksums"), 0);
    }
}

#[test]
fn initial_sequence_numbers_follow_no_pattern() {
    fn numbers<S: Subject>(count: u16) -> Vec<u32> {
        let mut talk = Talk::<S>::listening();
        (1..=count)
            .map(|port| talk.send(&Segment::syn(SocketAddrV4::new(*PEER.ip(), port)))[0].sequence)
            .collect()
    }
    assert_eq!(numbers::<Bare>(1), numbers::<Bare>(1));
    assert_ne!(numbers::<Ours>(4), numbers::<Ours>(4), "the same SYNs at the same times");

    // The bounds are nine standard deviations wide.
    let numbers = numbers::<Ours>(2001);
    let steps: Vec<u32> = numbers.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect();
    assert!(BTreeSet::from_iter(&steps).len() > 1990);
    for (values, bit) in (0..32).flat_map(|bit| [(&numbers, bit), (&steps, bit)]) {
        let ones = values.iter().filter(|&value| value >> bit & 1 == 1).count();
        assert!((800..1200).contains(&ones), "bit {bit} is set in {ones} of 2000");
    }
}
