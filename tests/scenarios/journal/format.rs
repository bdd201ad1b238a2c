//! The files' format, against bytes written out by hand from docs/journal.md.

use super::*;

const SALT: u32 = 0x1122_3344;
const NO_LINK: u32 = u32::MAX;
/// 2026-01-01T00:00:00Z.
const TIME: u64 = 1_767_225_600_000_000;

/// CRC-32 as in zlib, continued from `start`.
fn crc(start: u32, bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0xEDB8_8320);
    !bytes.iter().fold(!start, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}

fn words(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

struct Format {
    version: u16,
    salt: u32,
    /// From version 2 on, the number of the segment.
    segment: u64,
}

impl Format {
    fn batch(&self, index: u64, time: u64, next_id: u64, body: &[u8]) -> Vec<u8> {
        let (length, checksum) = ((body.len() as u32).to_le_bytes(), crc(self.salt, body).to_le_bytes());
        let numbers = words(&[self.segment, index, index - 1, time, next_id, 1]);
        let fields = [
            &self.version.to_le_bytes()[..],
            &[0, 0],
            &self.salt.to_le_bytes(),
            &length,
            &checksum,
            &numbers,
        ]
        .concat();
        [b"MTJB", &crc(0, &fields).to_le_bytes()[..], &fields, body].concat()
    }

    fn record(&self, kind: u8, parts: &[&[u8]]) -> Vec<u8> {
        let body = parts.concat();
        let signed = [&(9 + body.len() as u32).to_le_bytes()[..], &[kind], &body].concat();
        [&crc(self.salt, &signed).to_le_bytes()[..], &signed].concat()
    }

    /// The link records of a new journal.
    fn links(&self) -> Vec<u8> {
        let link =
            |(number, name): (u32, &str)| self.record(4, &[&number.to_le_bytes(), &[0; 64], name.as_bytes()]);
        [(NO_LINK, ""), (0, "AA"), (1, "BA")].map(link).concat()
    }

    /// An urgent message from AA on 127.0.0.16, with one delivery that leaves for BA byte for byte.
    fn message(&self, id: u64, time: u64, port: u16, position: u64) -> Vec<u8> {
        let text = numbered("BA", id as usize);
        let peer = [&b"\0\0\0\0\0\0\0\0\0\0\xFF\xFF\x7F\0\0\x10"[..], &port.to_le_bytes(), &[0, 0]].concat();
        let delivery = [&[1, 0, 0, 0, 1, 0, 1, 0][..], &position.to_le_bytes(), b"LHRKKBA\0"].concat();
        let length = (text.len() as u32).to_le_bytes();
        self.record(
            1,
            &[&[1, 0, 0], &[0; 4], &words(&[id, time, 0]), &peer, &length, text.as_bytes(), &delivery],
        )
    }
}

/// Four messages for BA: one delivered, one intercepted, one below the send watermark and one above it.
fn write_journal(site: &Site, version: u16) {
    let segment_number = u32::from(version > 1);
    let format = Format { version, salt: SALT ^ segment_number, segment: segment_number.into() };
    let messages: Vec<_> = (1..=4).flat_map(|id| format.message(id, TIME, 4000, id - 1)).collect();
    let watermark = format.record(3, &[&[1, 0, 0, 0, 1], &words(&[3])]);
    let (delivered, intercepted) = ([1, 0, 0, 0, 1, 1, 0, 0], [1, 0, 0, 0, 1, 3, 11, 0]);
    let outcomes =
        format.record(2, &[&words(&[TIME]), &delivered, &words(&[0, 1]), &intercepted, &words(&[1, 2])]);
    let mut bytes = format.batch(1, TIME, 0, &format.links());
    bytes.extend(format.batch(2, TIME, 5, &messages));
    bytes.extend(format.batch(3, TIME, 5, &[watermark, outcomes].concat()));
    if version > 1 {
        // What the file held before: a batch that would come next, but for its salt.
        let earlier = Format { version: 1, salt: SALT, segment: 0 };
        bytes.resize(4096, 0);
        bytes.extend(earlier.batch(4, TIME, 6, &earlier.message(5, TIME, 4000, 4)));
    }
    bytes.resize(256 << 10, 0);
    fs::create_dir(site.data_dir()).unwrap();
    fs::write(segment(site, 1), bytes).unwrap();
}

#[test]
fn a_journal_written_by_hand_is_read() {
    (1..=2).for_each(read_journal);
}

fn read_journal(version: u16) {
    let site = Site::loopback();
    write_journal(&site, version);
    let hub = site.start(&links());
    let receiver = hub.batap(BA);
    assert_eq!([take(&receiver), take(&receiver)], [(numbered("BA", 3), true), (numbered("BA", 4), false)]);
    receiver.expect_nothing();
    hub.stop();

    let expected = serde_json::json!([{
        "id": "M000000000002", "received": "2026-01-01T00:00:00.000Z", "from": "AA", "peer": "127.0.0.16:4000",
        "link": "BA", "reason": "too_many_attempts", "addressees": ["LHRKKBA"],
    }]);
    assert_eq!(journal(&site, "check").unwrap()["intercept"], expected);
}

#[test]
fn the_switch_writes_the_documented_bytes() {
    let site = Site::loopback();
    let hub = site.start(&links());
    let sender = hub.batap(AA);
    let port = sender.stream.local_addr().unwrap().port();
    sender.send_data(&first_copy(&numbered("BA", 1), 1));
    sender.expect_data("IMA001");
    hub.stop();

    // The salt and the times are the switch's to choose.
    let bytes = fs::read(segment(&site, 1)).unwrap();
    let time_at = |offset: usize| u64::from_le_bytes(bytes[offset..offset + 8].try_into().unwrap());
    let format =
        Format { version: 1, salt: u32::from_le_bytes(bytes[12..16].try_into().unwrap()), segment: 0 };
    let mut expected = format.batch(1, time_at(48), 0, &format.links());
    let message = format.message(1, time_at(expected.len() + 72 + 24), port, 0);
    expected.extend(format.batch(2, time_at(expected.len() + 48), 2, &message));
    expected.extend(format.batch(3, time_at(expected.len() + 48), 2, &[]));
    assert_eq!(bytes[..expected.len()], expected);
    assert!(bytes.len() == 256 << 10 && bytes[expected.len()..].iter().all(|&byte| byte == 0));
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let site = Site::loopback();
    write_journal(&site, 3);
    let before = fs::read(segment(&site, 1)).unwrap();
    let refusals = [
        refusal_to_start(&site),
        journal(&site, "check").unwrap_err(),
        journal(&site, "repair").unwrap_err(),
    ];
    refusals.iter().for_each(|refusal| assert_says(refusal, "0000000001.segment has format version 3"));
    assert!(files(&site, "") == [segment(&site, 1)] && fs::read(segment(&site, 1)).unwrap() == before);
}
