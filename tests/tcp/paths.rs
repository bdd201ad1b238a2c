//! Paths whose MTU is below the interface's, and paths whose next hop the kernel gets wrong.

use std::net::SocketAddrV4;

use crate::segment::{PEER, Segment, too_big};
use crate::subject::{Ours, Subject};
use crate::talk::{MILLISECOND, SECOND, Talk};

/// Opens a connection, and leaves one full segment in flight.
fn sending() -> Talk<Ours> {
    let mut talk = Talk::open();
    assert_eq!(talk.write(1460)[0].payload.len(), 1460);
    talk
}

#[test]
fn an_icmp_report_shortens_segments_but_not_below_what_every_path_carries() {
    for (mtu, length) in [(1400, 1360), (576, 536), (68, 536), (0, 536), (9000, 1460)] {
        let mut talk = sending();
        talk.send_frame(too_big(PEER, talk.first, mtu));
        assert_eq!(talk.wait(SECOND)[0].payload.len(), length, "told {mtu}");
        assert_eq!(talk.count("too_big_reports"), u64::from(mtu < 1500));
    }
}

#[test]
fn a_report_that_does_not_fit_the_connection_is_ignored() {
    let mut talk = sending();
    let right = too_big(PEER, talk.first, 1000);
    let mut wrong = vec![
        too_big(PEER, talk.at(1460), 1000),
        too_big(PEER, talk.at(u32::MAX), 1000),
        too_big(PEER, talk.at(1 << 31), 1000),
        too_big(SocketAddrV4::new(*PEER.ip(), 1), talk.first, 1000),
    ];
    wrong.extend((0..right.len()).map(|length| right[..length].to_vec()));
    wrong.extend((34..right.len()).map(|at| [&right[..at], &[right[at] ^ 1], &right[at + 1..]].concat()));
    wrong.into_iter().for_each(|frame| assert_eq!(talk.send_frame(frame), []));
    assert_eq!(talk.wait(SECOND)[0].payload.len(), 1460);
}

#[test]
fn a_black_hole_is_found_within_seconds_and_forgotten_after_ten_minutes() {
    for (fits, length, seconds) in [(1400, 1240, 2), (900, 536, 4)] {
        let mut talk = sending();
        let start = talk.now;
        let through =
            (0..8).map(|_| talk.wait(20 * SECOND)[0].payload.len()).find(|&length| length + 40 <= fits);
        assert_eq!(through, Some(length));
        assert!(talk.now - start < seconds * SECOND);

        let mut length_after = |seconds: u32, acknowledged| {
            while talk.now - start < seconds * SECOND {
                talk.send(&talk.ack(acknowledged));
                talk.wait(SECOND);
            }
            talk.send(&talk.ack(acknowledged));
            talk.write(1460)[0].payload.len()
        };
        assert_eq!(length_after(500, 1460), length);
        assert_eq!(length_after(650, 2920), 1460);
    }
}

#[test]
fn a_timeout_tries_the_kernels_next_hop_and_a_valid_segment_restores_the_peers() {
    const KERNELS: u8 = 2;
    const PEERS: u8 = 9;
    let from_peer = |segment: Segment| [&segment.frame()[..11], &[PEERS], &segment.frame()[12..]].concat();
    let next_hop_of_a_write = |talk: &mut Talk<Ours>| {
        talk.subject.write(b"A");
        talk.subject.turn(talk.now, &mut Vec::new());
        talk.wire.frames().outgoing.pop().unwrap()[5]
    };
    let mut talk = Talk::open();
    talk.send_frame(from_peer(talk.ack(0)));
    assert_eq!(next_hop_of_a_write(&mut talk), PEERS);
    assert!(talk.repeats(0, SECOND));
    // The answer comes from another thread.
    assert!((0..5000).any(|_| {
        std::thread::sleep(MILLISECOND);
        next_hop_of_a_write(&mut talk) == KERNELS
    }));
    talk.send_frame(from_peer(Segment { sequence: 1 << 20, ..talk.ack(0) }));
    assert_eq!(next_hop_of_a_write(&mut talk), KERNELS, "a guess changes nothing");
    talk.send_frame(from_peer(talk.ack(1)));
    assert_eq!(next_hop_of_a_write(&mut talk), PEERS);
}
