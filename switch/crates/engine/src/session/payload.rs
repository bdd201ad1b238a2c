//! Decodes the payload of a data packet: translates it to ASCII and takes off the BATAP trailer, as its link requires.

use matip_record::IncomingMessage;
use matip_wire::batap::{self, Payload, Serials};
use matip_wire::charset::Charset;

use crate::ingress::Received;

pub enum Decoded<'a> {
    Acknowledgement(Serials<'a>),
    Message(Received<'a>),
}

/// `buffer` is for the translation.
#[inline(always)]
pub fn decode<'a>(raw: &'a [u8], config: &matip_config::Link, buffer: &'a mut Vec<u8>) -> Decoded<'a> {
    let ascii = config.charset.as_ref().map_or(raw, |charset| translate(raw, charset, config.batap, buffer));
    let (bytes, serial, possible_duplicate) = match config.batap.then(|| batap::decode(ascii)) {
        Some(Ok(Payload::Ack(serials))) => return Decoded::Acknowledgement(serials),
        Some(Ok(Payload::Message { message, serial, possible_duplicate })) => {
            (message, Some(serial), possible_duplicate)
        }
        Some(Err(_)) | None => (ascii, None, false),
    };
    Decoded::Message(Received { message: IncomingMessage { bytes, possible_duplicate }, serial, raw })
}

#[inline(never)]
fn translate<'a>(raw: &[u8], charset: &Charset, has_batap: bool, ascii: &'a mut Vec<u8>) -> &'a [u8] {
    ascii.clear();
    ascii.extend(raw.iter().map(|&code| charset.read(code)));
    let length = match batap::decode(ascii) {
        Ok(Payload::Message { message, .. }) if has_batap => message.len(),
        _ => ascii.len(),
    };
    charset.restore_padding(&raw[..length], &mut ascii[..length]);
    ascii
}
