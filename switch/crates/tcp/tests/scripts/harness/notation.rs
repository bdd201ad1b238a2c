//! Parses the times and segments in a script.
//!
//! A segment is its flags as tcpdump writes them, its sequence number or range, and named fields. Sequence numbers
//! count from the SYN, so the first byte is 1. In an expected segment, PSH and any field that is not named may have any
//! value, but SACK blocks must always be named.
//!
//! | Field | From the peer | Expected |
//! |---|---|---|
//! | `ack 1`, `sack 5:9`, `mss 1000`, `wscale 7`, `sackOK` | as on the wire | the same |
//! | `win 500` | as on the wire, and it stays for later segments | in bytes, and `win 1..500` is a range |
//! | `ts`, `nots` | with or without a timestamp, which otherwise follows the handshake | the same |
//! | `val 5` | TSval, which is otherwise the script's time in milliseconds | |
//! | `ecr 5` | | TSecr |
//! | `echo 1001` | TSecr is that of the first segment sent at 1001, and not that of the latest | |
//! | `urg 5`, `options 0204ffff` | the urgent pointer; the bytes of the options | |

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use crate::support::MICROSECOND;
use crate::support::packet::FLAG_LETTERS;

#[derive(Clone, Default)]
pub struct Fields {
    pub flags: u8,
    pub start: i64,
    pub end: i64,
    pub ack: Option<i64>,
    pub window: Option<(u32, u32)>,
    pub urgent: u16,
    pub sack: Vec<(i64, i64)>,
    pub mss: Option<u16>,
    pub scale: Option<u8>,
    pub sack_permitted: bool,
    pub has_timestamps: Option<bool>,
    pub value: Option<i64>,
    pub echoed_value: Option<i64>,
    pub echoed_segment: Option<i64>,
    pub raw_options: Vec<u8>,
}

impl Fields {
    pub fn parse(words: &[&str]) -> Fields {
        let flag = |letter| FLAG_LETTERS.iter().find(|it| it.0 == letter).expect("a flag").1;
        let flags = words[0].chars().filter(|&letter| letter != '-').map(flag).sum();
        let (start, end) = pair(words[1], ":");
        let (mut fields, mut words) = (Fields { flags, start, end, ..Fields::default() }, words[2..].iter());
        while let Some(&name) = words.next() {
            let mut value = || *words.next().expect("a value");
            match name {
                "ack" => fields.ack = Some(number(value())),
                "win" => fields.window = Some(pair(value(), "..")),
                "urg" => fields.urgent = number(value()),
                "sack" => fields.sack.push(pair(value(), ":")),
                "mss" => fields.mss = Some(number(value())),
                "wscale" => fields.scale = Some(number(value())),
                "sackOK" => fields.sack_permitted = true,
                "ts" | "nots" => fields.has_timestamps = Some(name == "ts"),
                "val" => (fields.value, fields.has_timestamps) = (Some(number(value())), Some(true)),
                "ecr" => fields.echoed_value = Some(number(value())),
                "echo" => fields.echoed_segment = Some(number(value())),
                "options" => fields.raw_options = hexadecimal(value()),
                _ => panic!("there is no field {name}"),
            }
        }
        fields
    }

    /// Divides the range into segments of `length` bytes.
    pub fn split(self, length: usize) -> impl Iterator<Item = Fields> {
        let starts = (self.start..self.end).step_by(length);
        starts.map(move |start| Fields { start, end: self.end.min(start + length as i64), ..self.clone() })
    }
}

pub fn number<T: FromStr<Err: Debug>>(word: &str) -> T {
    word.parse().unwrap_or_else(|error| panic!("{word:?}: {error:?}"))
}

/// One number stands for both.
fn pair<T: FromStr<Err: Debug>>(word: &str, separator: &str) -> (T, T) {
    let (first, second) = word.split_once(separator).unwrap_or((word, word));
    (number(first), number(second))
}

fn hexadecimal(word: &str) -> Vec<u8> {
    let digits = word.replace('_', "");
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
}

/// Parses `5ms`, `1ms..5ms` or `..5ms`.
pub fn times(word: &str) -> RangeInclusive<Duration> {
    let time = |word| humantime::parse_duration(word).unwrap_or_else(|error| panic!("{word:?}: {error}"));
    match word.split_once("..") {
        Some(("", most)) => Duration::ZERO..=time(most),
        Some((least, most)) => time(least)..=time(most),
        None => time(word)..=time(word) * 101 / 100 + 50 * MICROSECOND,
    }
}
