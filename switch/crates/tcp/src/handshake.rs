//! Opening a connection: the options of a SYN, initial sequence numbers, and the passive open (RFC 9293, 3.5).
//!
//! A SYN that has been answered leaves a small record, or none if it got a cookie. It becomes a connection only when
//! the peer's ACK arrives.

use std::time::Duration;

use foldhash::HashMap;
use matip_common::limits;
use matip_common::time::Time;
use siphasher::sip::SipHasher13;

use crate::Transmit;
use crate::cookie::Cookies;
use crate::frame::FlowKey;
use crate::receiver::UNSCALED_WINDOW;
use crate::segment::{ACK, MSS, NOP, RST, SACK_PERMITTED, SYN, Segment, TIMESTAMPS_PREFIX, WINDOW_SCALE};
use crate::template::{Outgoing, Template};
use crate::turn::Turn;

/// A peer cannot have its segments cut shorter than this.
pub const MIN_MSS: u16 = 64;
/// RFC 7323, 2.3.
const MAX_WINDOW_SCALE: u8 = 14;
/// How often the records are searched for those that have expired, while SYNs arrive.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

/// What a peer's SYN offers.
#[derive(Clone, Copy)]
pub struct SynOptions {
    pub mss: u16,
    pub window_scale: Option<u8>,
    pub has_sack: bool,
    pub has_timestamps: bool,
}

impl SynOptions {
    /// Stands for the peer's options until they are known, so that our SYN offers everything.
    pub const ALL: SynOptions =
        SynOptions { mss: MIN_MSS, window_scale: Some(0), has_sack: true, has_timestamps: true };

    pub fn of(syn: &Segment) -> SynOptions {
        // RFC 9293, 3.7.1.
        let default_mss = if syn.key.peer().is_ipv4() { 536 } else { 1220 };
        SynOptions {
            mss: syn.mss().filter(|&mss| mss > 0).unwrap_or(default_mss).max(MIN_MSS),
            window_scale: match syn.option(WINDOW_SCALE) {
                Some(&[scale]) => Some(scale.min(MAX_WINDOW_SCALE)),
                _ => None,
            },
            has_sack: syn.option(SACK_PERMITTED).is_some_and(<[u8]>::is_empty),
            has_timestamps: syn.options().timestamps.is_some(),
        }
    }

    /// Our own window scale: the least that can express the largest window, provided that the peer scales too.
    pub fn own_scale(&self, turn: &Turn) -> u8 {
        self.window_scale.map_or(0, |_| (turn.window_bytes - 1).ilog2().saturating_sub(15) as u8)
    }
}

/// The SYNs that have passed between two ends.
#[derive(Clone, Copy)]
pub struct Handshake {
    /// ISS, and IRS once the peer's SYN has come.
    pub initial: u32,
    pub peer_initial: Option<u32>,
    pub options: SynOptions,
    /// What our timestamps are ahead of the clock, so that they do not reveal it (RFC 7323, 7.1).
    pub timestamp_offset: u32,
    /// The timestamp in the peer's SYN, which is the first TS.Recent.
    pub peer_timestamp: u32,
    /// When our SYN was last sent, if that is known.
    pub sent_at: Option<Time>,
    pub is_repeated: bool,
}

impl Handshake {
    /// Sends our SYN, with an ACK if the peer's has come.
    pub fn send(&mut self, key: &FlowKey, template: &Template, turn: &mut Turn, out: &mut impl Transmit) {
        let mss = u16::try_from(turn.interface_mtu - key.header_bytes()).unwrap_or(u16::MAX);
        let [high, low] = mss.to_be_bytes();
        let value = turn.ticks.wrapping_add(self.timestamp_offset);
        let SynOptions { window_scale, has_sack, has_timestamps, .. } = self.options;
        let offers = [
            ([MSS, 4, high, low], true),
            ([NOP, NOP, SACK_PERMITTED, 2], has_sack),
            (TIMESTAMPS_PREFIX, has_timestamps),
            (value.to_be_bytes(), has_timestamps),
            (self.peer_timestamp.to_be_bytes(), has_timestamps),
            ([NOP, WINDOW_SCALE, 3, self.options.own_scale(turn)], window_scale.is_some()),
        ];
        let (mut words, mut count) = ([[0; 4]; 6], 0);
        for (word, _) in offers.into_iter().filter(|&(_, is_offered)| is_offered) {
            (words[count], count) = (word, count + 1);
        }
        let syn = Outgoing {
            sequence: self.initial,
            ack: self.peer_initial.map_or(0, |initial| initial.wrapping_add(1)),
            flags: self.peer_initial.map_or(SYN, |_| SYN | ACK),
            window: turn.window_bytes.min(UNSCALED_WINDOW) as u16,
            options: words[..count].as_flattened(),
            ..Outgoing::default()
        };
        turn.send(template, &syn, out);
        self.is_repeated |= self.sent_at.replace(turn.now).is_some();
    }

    pub fn take_syn(&mut self, syn: &Segment) {
        (self.peer_initial, self.options) = (Some(syn.sequence()), SynOptions::of(syn));
        self.peer_timestamp = timestamp_of(syn);
    }

    pub fn is_acknowledged_by(&self, segment: &Segment) -> bool {
        segment.has(ACK) && segment.ack() == self.initial.wrapping_add(1)
    }

    /// Whether the segment begins in the window of our SYN-ACK, or just before it as a keep-alive does.
    fn has_in_window(&self, segment: &Segment) -> bool {
        let offset = self.peer_initial.map(|initial| segment.sequence().wrapping_sub(initial));
        offset.is_some_and(|offset| offset as usize <= UNSCALED_WINDOW + 1)
    }

    fn has_expired(&self, now: Time) -> bool {
        self.sent_at.is_some_and(|sent| now >= sent + limits::CONNECT_DEADLINE)
    }
}

/// An endpoint's secret, and the connections that peers have begun to open.
pub struct Handshakes {
    secret: SipHasher13,
    half_open: HashMap<FlowKey, Handshake>,
    next_sweep: Time,
    cookies: Cookies,
}

impl Handshakes {
    pub fn new(secret: [u8; 16]) -> Handshakes {
        let secret = SipHasher13::new_with_key(&secret);
        Handshakes {
            secret,
            half_open: HashMap::default(),
            next_sweep: Time(0),
            cookies: Cookies::new(secret),
        }
    }

    pub fn half_open(&self) -> usize {
        self.half_open.len()
    }

    /// A number that no peer can predict.
    pub fn random(&self, input: u64) -> u64 {
        self.secret.hash(&input.to_ne_bytes())
    }

    /// The initial sequence number is a keyed hash of the two ends, plus a clock that ticks every 4 µs (RFC 6528, 3).
    pub fn begin(&self, key: &FlowKey, now: Time) -> Handshake {
        let hash = self.secret.hash(&key.to_bytes());
        Handshake {
            initial: (hash as u32).wrapping_add((now.0 / 4000) as u32),
            peer_initial: None,
            options: SynOptions::ALL,
            timestamp_offset: (hash >> 32) as u32,
            peer_timestamp: 0,
            sent_at: None,
            is_repeated: false,
        }
    }

    /// Sends one SYN-ACK, which is never retransmitted, so that a forged SYN is not multiplied. If it is lost, the peer
    /// repeats its SYN and gets the same one. If the peer's ACK is lost, its first data completes the handshake.
    pub fn answer(&mut self, syn: &Segment, turn: &mut Turn, out: &mut impl Transmit) {
        self.sweep(turn);
        let (key, peer_initial) = (&syn.key, Some(syn.sequence()));
        let known = self.half_open.get(key).copied();
        let mut handshake = known
            .filter(|known| known.peer_initial == peer_initial && !known.has_expired(turn.now))
            .unwrap_or_else(|| self.begin(key, turn.now));
        handshake.take_syn(syn);
        let is_remembered = known.is_some() || self.half_open.len() < limits::HALF_OPEN_CONNECTIONS;
        if !is_remembered {
            handshake.initial = self.cookies.make(key, syn.sequence(), &handshake.options, turn.now);
            turn.counters.syn_cookies_sent += 1;
        }
        handshake.send(key, &Template::new(key, &syn.reply_header()), turn, out);
        if is_remembered {
            self.half_open.insert(*key, handshake);
        }
    }

    /// Returns the handshake that the segment completes.
    ///
    /// A repeated SYN can reach another endpoint, which answers it too. The ACK number tells whose answer the peer took.
    pub fn complete(&mut self, segment: &Segment, turn: &mut Turn) -> Option<Handshake> {
        let key = &segment.key;
        if segment.flags() & (SYN | RST | ACK) != ACK {
            return None;
        }
        let known = self.half_open.get(key).filter(|known| !known.has_expired(turn.now));
        if known.is_some_and(|known| known.is_acknowledged_by(segment) && known.has_in_window(segment)) {
            return self.half_open.remove(key);
        }
        let (initial, peer_initial) = (segment.ack().wrapping_sub(1), segment.sequence().wrapping_sub(1));
        let options = self.cookies.check(key, peer_initial, initial, turn.now)?;
        let options = SynOptions { has_timestamps: segment.options().timestamps.is_some(), ..options };
        turn.counters.syn_cookies_accepted += 1;
        self.half_open.remove(key);
        let (peer_initial, peer_timestamp) = (Some(peer_initial), timestamp_of(segment));
        Some(Handshake { initial, peer_initial, options, peer_timestamp, ..self.begin(key, turn.now) })
    }

    /// Forgets a handshake if the segment is an exact reset for it (RFC 5961, 3.2), and returns whether it did.
    pub fn cancel(&mut self, segment: &Segment) -> bool {
        let is_exact = |known: &Handshake| known.peer_initial == Some(segment.sequence().wrapping_sub(1));
        segment.has(RST)
            && self.half_open.get(&segment.key).is_some_and(is_exact)
            && self.half_open.remove(&segment.key).is_some()
    }

    fn sweep(&mut self, turn: &mut Turn) {
        if turn.now >= self.next_sweep {
            let expired = self.half_open.extract_if(|_, handshake| handshake.has_expired(turn.now));
            turn.counters.handshakes_dropped += expired.count() as u64;
            self.next_sweep = turn.now + SWEEP_INTERVAL;
        }
    }
}

fn timestamp_of(segment: &Segment) -> u32 {
    segment.options().timestamps.map_or(0, |timestamps| timestamps.value)
}

/// Answers a segment that belongs to no connection with a reset (RFC 9293, 3.10.7.1).
pub fn reject(segment: &Segment, turn: &mut Turn, out: &mut impl Transmit) {
    let reset = match segment.flags() {
        flags if flags & RST != 0 => return,
        flags if flags & ACK != 0 => Outgoing { sequence: segment.ack(), flags: RST, ..Outgoing::default() },
        _ => {
            let ack = segment.sequence().wrapping_add(segment.length());
            Outgoing { ack, flags: RST | ACK, ..Outgoing::default() }
        }
    };
    turn.send(&Template::new(&segment.key, &segment.reply_header()), &reset, out);
}
