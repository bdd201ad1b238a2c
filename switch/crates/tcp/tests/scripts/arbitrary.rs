//! Random segments, in every state. The harness checks every answer, and every byte that is read.

use fastrand::Rng;

use super::harness::Script;
use crate::support::MILLISECOND;
use crate::support::packet::{ACK, PSH, Packet, SYN};

const BEGINNINGS: [&str; 6] = [
    "< S 0 sackOK \n skip",
    "dial \n skip",
    "open",
    "open mss 100 sackOK",
    "open mss 200 sackOK wscale 2 ts",
    "open mss 100 sackOK \n write 900 \n skip \n close \n skip",
];

/// A sequence number that is mostly at or near the byte after `count`, and sometimes anywhere.
fn near(count: usize, random: &mut Rng) -> i64 {
    let (small, any) = (random.i64(-400..400), random.i64(..));
    let offset = [0, 0, 0, 1, -1, small, small, small, 1 << 31, 1 << 24, any][random.usize(..11)];
    i64::from(offset.wrapping_add(count as i64 + 1) as i32)
}

/// Returns the segment, and how many bytes it acknowledges.
fn segment(script: &mut Script, random: &mut Rng) -> (Packet, i64) {
    let (read, written) = (script.application.read, script.application.written);
    let flags = if random.u8(..20) > 0 { ACK | PSH } else { random.u8(..) };
    // A SYN elsewhere, or payload across it, would begin another stream than the one that the harness knows.
    let start = Some(near(read, random)).filter(|start| !(-300..1).contains(start)).unwrap_or(1);
    let start = if flags & SYN == 0 { start } else { 0 };
    let (end, window) = (start + random.i64(-200..300).max(0), random.u16(..4) * 500);
    let [ack, left, right] = [300, 200, 0].map(|lag| near(written.saturating_sub(lag), random));
    let fields = format!(". {start}:{end} ack {ack} win {window} sack {left}:{right}");
    (Packet { flags, ..script.packet(&fields) }, ack - 1)
}

#[test]
fn no_segment_causes_a_panic_or_a_false_delivery() {
    let random = &mut Rng::with_seed(5);
    let (mut read, mut delivered) = (0, 0);
    for mut script in (0..30).flat_map(|_| Script::variants()) {
        script.run(BEGINNINGS[random.usize(..BEGINNINGS.len())]);
        let mut most_acknowledged = 0;
        for _ in 0..100 {
            let (packet, acknowledged) = segment(&mut script, random);
            if acknowledged <= script.application.written as i64 {
                most_acknowledged = most_acknowledged.max(acknowledged);
            }
            script.turn(&[packet.encode()]);
            script.take();
            script.wait(random.u32(..200) * MILLISECOND);
            script.take();
            if script.application.state == "open" {
                let count = script.application.acknowledged(&script.host) as i64;
                assert!(count <= most_acknowledged, "{count} bytes count as delivered");
                delivered = delivered.max(count);
                script.application.write_some(&mut script.host, random.usize(..200));
            }
        }
        read = read.max(script.application.read);
    }
    assert!(read > 1000 && delivered > 1000, "too few segments were acceptable");
}
