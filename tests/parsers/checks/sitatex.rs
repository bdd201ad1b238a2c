//! A SITATEX message becomes an envelope with its text at the end, and cutting a file into messages invents nothing.

use std::borrow::Cow;

use matip_wire::envelope::{Envelope, Error};
use matip_wire::{file, sitatex};

pub fn seeds() -> Vec<Vec<u8>> {
    let least = "=DESTINATION TYPE B\nSTX,LHRKKBA\n=ORIGIN\nJFKKKAA\n=TEXT\nHello\n";
    let full = "=HEADER\r\nRCV,2026/01/14 09:15\r\n=PRIORITY\r\nQU\r\n=DESTINATION TYPE B\r\nSTX,LHRKKBA\r\n\
                STX,CDGKKAF\r\n=ORIGIN\r\nJFKKKAA\r\n=DBLSIG\r\nQQ\r\n=MSGID\r\n140915\r\n=SUBJECT\r\nLate\r\n\
                =SMI\r\nMVT\r\n=TEXT\r\nZZ412/14\r\n";
    vec![least.into(), full.into(), [super::envelope::seeds().concat(), full.into(), least.into()].concat()]
}

pub fn check(bytes: &[u8]) {
    if let Ok(message) = sitatex::to_message(bytes) {
        match Envelope::parse(&message) {
            Ok(envelope) => {
                let last_line = envelope.text().rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
                let is_in_file =
                    |word: &[u8]| word.is_empty() || bytes.windows(word.len()).any(|window| window == word);
                assert!(
                    envelope.short_block().is_none()
                        && last_line.split(|&byte| byte == b' ').take(8).all(is_in_file)
                );
                assert!(
                    bytes
                        .windows(envelope.origin().as_bytes().len())
                        .any(|word| word.eq_ignore_ascii_case(envelope.origin().as_bytes()))
                );
            }
            // Only the addressees can be malformed. Some are so unlike an address that they are taken for text.
            Err(Error::NoOrigin(at)) => assert!(message[at..].windows(3).any(|start| start == b"\r\n.")),
            Err(error) => {
                assert!(matches!(error, Error::NoAddressee(_) | Error::TooManyAddresses(_)), "{error}")
            }
        }
    }

    let (mut line, mut end) = (1, bytes.as_ptr_range().start);
    for entry in file::messages(bytes) {
        assert!((line..=bytes.len()).contains(&entry.line));
        line = entry.line;
        if let Ok(Cow::Borrowed(message)) = entry.message {
            assert!(!message.is_empty() && end <= message.as_ptr(), "messages overlap");
            end = message.as_ptr_range().end;
        }
    }
}
