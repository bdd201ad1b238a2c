//! MATIP and BATAP against bytes written out by hand.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::batap::{Payload, Serial};
use super::matip::{Coding, Error, Hld, Hlds, Open, Packet, Refusal};
use super::{batap, matip};

/// Makes a property test try the same cases on every run.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(351), failure_persistence: None, ..Default::default() }
}

#[test]
fn every_packet_has_its_bytes_and_waits_for_the_last() {
    let hlds = Some(Hlds { sender: Hld(0x1112), recipient: Hld(0x2223) });
    let open = Open { coding: Coding::Ascii, batap: true, gateway: false, hlds };
    let plain = Open { coding: Coding::Ebcdic, batap: false, gateway: true, hlds: None };
    for (bytes, packet) in [
        (&b"\x01\x00\x00\x07MVT"[..], Packet::Data(b"MVT")),
        (b"\x01\xFE\x00\x0A\x04\x22\x11\x12\x22\x23", Packet::Open(open)),
        (b"\x01\xFE\x00\x06\x06\x04", Packet::Open(plain)),
        (b"\x01\xFD\x00\x05\x00", Packet::Accept),
        (b"\x01\xFD\x00\x05\x44", Packet::Refuse(Refusal::UnknownSender)),
        (b"\x01\xFD\x00\x05\x7F", Packet::Refuse(Refusal::Other(0x7F))),
        (b"\x01\xFC\x00\x05\x84", Packet::Close(0x84)),
        (b"\x01\xFB\x00\x04", Packet::StatusQuery),
        (b"\x01\xFA\x00\x04", Packet::StatusResponse),
        (b"\x01\xF9\x00\x04", Packet::Stop),
        (b"\x01\xF8\x00\x04", Packet::Resume),
        (b"\x01\x90\x00\x04", Packet::Unknown(0x90)),
    ] {
        assert_eq!(matip::decode(&[bytes, b"next"].concat()), Ok(Some((packet, bytes.len()))));
        assert!((0..bytes.len()).all(|cut| matip::decode(&bytes[..cut]) == Ok(None)));
        let mut encoded = Vec::new();
        packet.encode(&mut encoded);
        assert_eq!(encoded, bytes);
    }
}

#[test]
fn a_bad_open_is_refused_for_its_cause() {
    for (bytes, refusal) in [
        (&b"\x01\xFE\x00\x0C\x14\x20\x00\x21\x00\x00\x00\x00"[..], Refusal::Mismatch),
        (b"\x01\xFE\x00\x06\x05\x00", Refusal::Mismatch),
        (b"\x01\xFE\x00\x04", Refusal::Incoherent),
        (b"\x01\xFE\x00\x06\x04\x22", Refusal::Incoherent),
        (b"\x01\xFE\x00\x0A\x04\x20\x11\x11\x22\x22", Refusal::Incoherent),
        (b"\x01\xFE\x00\x06\x04\x30", Refusal::Protection),
    ] {
        assert_eq!(matip::decode(bytes), Ok(Some((Packet::BadOpen(refusal), bytes.len()))));
    }
}

#[test]
fn a_stream_that_is_not_matip_fails_at_once() {
    assert_eq!(matip::decode(b"G"), Err(Error::Version(b'G')));
    assert_eq!(matip::decode(b"\x01\x00\x00\x03"), Err(Error::Length(3)));
    assert_eq!(matip::decode(b"\x01\xFD\x00\x04"), Err(Error::EmptyConfirm));
}

#[test]
fn batap_tells_messages_from_acknowledgements() {
    let Ok(Payload::Ack(serials)) = batap::decode(b"IMA999000") else { panic!("not an acknowledgement") };
    assert_eq!(serials.map(Serial::get).collect::<Vec<_>>(), [999, 0]);
    let Ok(Payload::Message { message, serial, possible_duplicate }) = batap::decode(b"IMAKKZZP042") else {
        panic!("not a message")
    };
    assert_eq!((message, serial.get(), possible_duplicate), (&b"IMAKKZZ"[..], 42, true));
    assert_eq!(batap::decode(b"IMA0012").unwrap_err(), batap::Error::Ack(4));
    assert_eq!(batap::decode(b"MVTX001").unwrap_err(), batap::Error::Trailer(7));
}

#[test]
fn batap_writes_trailers_and_splits_long_acknowledgements() {
    assert_eq!(batap::trailer(Serial::new(999).unwrap().next(), false), *b" 001");
    assert_eq!(batap::trailer(Serial::new(120).unwrap(), true), *b"P120");
    let mut out = Vec::new();
    batap::write_ack(&[Serial::FIRST; 21_843], &mut out);
    assert!(out.starts_with(b"\x01\x00\xFF\xFDIMA001001"));
    assert_eq!(&out[0xFFFD..], b"\x01\x00\x00\x0AIMA001");
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_packet_of_valid_length_survives_encoding(command in 0xF0_u8.., body: Vec<u8>, cut in 1_usize..8) {
        let body = &body[..cut.min(body.len())];
        let bytes = [&[1, command, 0, 4 + body.len() as u8], body].concat();
        prop_assume!(!body.is_empty());
        let (packet, length) = matip::decode(&bytes).unwrap().unwrap();
        prop_assert_eq!(length, bytes.len());
        let mut again = Vec::new();
        packet.encode(&mut again);
        prop_assert_eq!(matip::decode(&again), Ok(Some((packet, again.len()))));
    }

    #[test]
    fn batap_accounts_for_every_byte(payload in "(IMA)?[ P0-9é]{0,9}") {
        let mut again = Vec::new();
        match batap::decode(payload.as_bytes()) {
            Ok(Payload::Ack(serials)) => batap::write_ack(&serials.collect::<Vec<_>>(), &mut again),
            Ok(Payload::Message { message, serial, possible_duplicate }) => {
                Packet::Data(&[message, &batap::trailer(serial, possible_duplicate)].concat()).encode(&mut again);
            }
            Err(_) => return Ok(()),
        }
        prop_assert_eq!(&again[matip::HEADER_LEN..], payload.as_bytes());
    }
}
