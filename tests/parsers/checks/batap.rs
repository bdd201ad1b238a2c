//! BATAP accounts for every byte: what it reads, it writes again as it was.

use matip_wire::batap;
use matip_wire::batap::Payload;
use matip_wire::matip::{HEADER_LEN, MAX_PAYLOAD};

pub fn seeds() -> Vec<Vec<u8>> {
    ["IMA001", "IMA999000042", "MVT 001", "IMAKKZZP042", " 000"].map(Vec::from).into()
}

pub fn check(payload: &[u8]) {
    let payload = &payload[..payload.len().min(MAX_PAYLOAD)];
    match batap::decode(payload) {
        Ok(Payload::Ack(serials)) => {
            let mut packet = Vec::new();
            batap::write_ack(&Vec::from_iter(serials), &mut packet);
            assert_eq!(&packet[HEADER_LEN..], payload);
        }
        Ok(Payload::Message { message, serial, possible_duplicate }) => {
            assert_eq!([message, &batap::trailer(serial, possible_duplicate)].concat(), payload);
        }
        Err(_) => assert!(!matches!(payload, [.., b' ' | b'P', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9'])),
    }
}
