//! Half-open connections: what completes one, and which is dropped when there are too many.

use std::net::{Ipv4Addr, SocketAddrV4};

use matip_common::limits::{CONNECT_DEADLINE, HALF_OPEN_CONNECTIONS};
use matip_net::Backend;

use crate::segment::{ACK, PEER, RST, Segment};
use crate::subject::{Ours, Subject};
use crate::talk::{MILLISECOND, SECOND, Talk};

#[test]
fn a_syn_gets_one_answer_and_its_repeat_the_same() {
    let mut talk = Talk::<Ours>::listening();
    let answer = talk.send(&Segment::syn(PEER));
    assert_eq!(talk.wait(SECOND), [], "a forged SYN must not be multiplied");
    assert_eq!(talk.send(&Segment::syn(PEER)), answer);
    assert_ne!(talk.send(&Segment { sequence: 5, ..Segment::syn(PEER) })[0].sequence, answer[0].sequence);
    assert_eq!(talk.count("half_open"), 1);
}

#[test]
fn only_the_right_ack_completes_a_handshake_and_it_may_carry_data() {
    let mut talk = Talk::<Ours>::listening();
    talk.begin();
    assert_eq!(talk.send(&talk.ack(1))[0].flags, RST);
    talk.send(&Segment { flags: RST, sequence: 1001, ..talk.ack(0) });
    assert!(!talk.subject.is_open());
    talk.send(&Segment { flags: ACK, payload: b"OPEN".into(), ..talk.ack(0) });
    talk.wait(MILLISECOND);
    assert_eq!((&talk.received[..], talk.count("half_open")), (&b"OPEN"[..], 0));
    assert_eq!(talk.write(2000)[0].payload.len(), 1460, "the SYN's options hold");
}

#[test]
fn a_handshake_has_a_deadline() {
    let mut talk = Talk::<Ours>::listening();
    talk.begin();
    talk.wait(CONNECT_DEADLINE);
    assert_eq!(talk.send(&talk.ack(0))[0].flags, RST);
    talk.send(&Segment::syn(SocketAddrV4::new(*PEER.ip(), 1)));
    assert_eq!([talk.count("half_open"), talk.count("handshakes_dropped")], [1, 1]);
}

#[test]
fn a_flood_from_one_prefix_crowds_out_only_itself() {
    let (mut talk, room) = (Talk::<Ours>::listening(), HALF_OPEN_CONNECTIONS as u64);
    talk.begin();
    for number in 0..room as u32 + 999 {
        talk.send(&Segment::syn(SocketAddrV4::new(Ipv4Addr::from_bits(0x0A00_0001 + number), 40_000)));
    }
    assert_eq!([talk.count("half_open"), talk.count("handshakes_dropped")], [room, 1000]);
    assert!(talk.subject.stack.is_empty(), "none of them has buffers");
    talk.send(&talk.ack(0));
    assert!(talk.subject.is_open(), "the oldest of all is still there");
}
