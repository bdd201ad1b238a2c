//! SYN cookies (RFC 4987, 3.6): an initial sequence number that holds what is needed of the SYN, and proves to us that
//! we chose it. So a flood of SYNs takes no memory, and crowds nobody out.
//!
//! The lowest eight bits are the SYN's options, and the rest is a keyed hash. Whether timestamps are in use shows in
//! the ACK itself.

use std::hash::Hasher;

use matip_common::limits;
use matip_common::time::Time;
use siphasher::sip::SipHasher13;

use crate::frame::FlowKey;
use crate::handshake::{MIN_MSS, SynOptions};

/// The peer's MSS is rounded down to one of these.
const MSS: [u16; 8] = [MIN_MSS, 536, 1220, 1360, 1400, 1440, 1460, 8940];
const NO_WINDOW_SCALE: u8 = 15;

pub struct Cookies {
    secret: SipHasher13,
    /// A cookie is good in the period in which it was made, and in the next.
    last_period: Option<u64>,
}

impl Cookies {
    pub fn new(secret: SipHasher13) -> Cookies {
        Cookies { secret, last_period: None }
    }

    pub fn make(&mut self, key: &FlowKey, peer_initial: u32, options: &SynOptions, now: Time) -> u32 {
        let mss = MSS.iter().rposition(|&mss| mss <= options.mss).unwrap_or(0) as u8;
        let bits =
            mss << 5 | options.window_scale.unwrap_or(NO_WINDOW_SCALE) << 1 | u8::from(options.has_sack);
        self.last_period = Some(period(now));
        self.sign(key, peer_initial, bits, period(now))
    }

    /// Returns the SYN's options if the cookie is ours. Outside a flood there is none to be guessed.
    ///
    /// The hash covers the peer's exact initial number, so that a later segment cannot pass for the first.
    pub fn check(&self, key: &FlowKey, peer_initial: u32, cookie: u32, now: Time) -> Option<SynOptions> {
        let (bits, mut periods) = (cookie as u8, period(now).saturating_sub(1)..=self.last_period?);
        periods.any(|period| self.sign(key, peer_initial, bits, period) == cookie).then(|| SynOptions {
            mss: MSS[usize::from(bits >> 5)],
            window_scale: Some(bits >> 1 & 0xF).filter(|&scale| scale != NO_WINDOW_SCALE),
            has_sack: bits & 1 == 1,
            has_timestamps: false,
        })
    }

    fn sign(&self, key: &FlowKey, peer_initial: u32, bits: u8, period: u64) -> u32 {
        let mut hasher = self.secret;
        hasher.write(&key.to_bytes());
        hasher.write_u32(peer_initial);
        hasher.write_u64(period << 8 | u64::from(bits));
        (hasher.finish() as u32) << 8 | u32::from(bits)
    }
}

fn period(now: Time) -> u64 {
    now.0 / limits::CONNECT_DEADLINE.as_nanos() as u64
}
