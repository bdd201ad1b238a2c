//! Builds the messages of a play. A message follows entirely from the seed and the [`PlayLabel`] that it carries, so the
//! receiver can build it again and compare every byte, and the generator need not remember a backlog.

use std::ops::Range;

use matip_common::limits::PROFILE_MESSAGE_BYTES;
use matip_common::time::Time;
use matip_wire::Priority;

use crate::bench::messages::{END, NUMBER_BYTES, SHORT_BLOCK, address, filler, letters, number, separator};
use crate::profile::{MessageKind, Profile};

/// A link spreads its messages over parallel sessions by origin, so there must be many origins, as in real traffic.
const ORIGINS: f64 = 1024.0;
/// The text ends in a stamp: the label and a checksum of it.
const STAMP_BYTES: usize = 4 * NUMBER_BYTES;
/// A text starts at a random offset below this in the filler, so that a splice of two messages is noticed.
const FILLER_STARTS: usize = 4096;
/// A probability of one, in fixed point.
const CERTAIN: u64 = 1 << 32;
const CODES: [&[u8; 2]; 4] = [b"QS", b"QU", b"QK", b"QD"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlayLabel {
    pub session: u16,
    pub sequence: u32,
    /// The stamp holds the low 48 bits of the due time.
    pub due: Time,
}

/// A copy's label, with the attributes that follow from it.
pub type Recognised = (PlayLabel, Attributes);

/// The randomly drawn properties of a message.
#[derive(Clone, Copy)]
pub struct Attributes {
    pub priority: Priority,
    pub origin: u32,
    pub copies: u32,
    pub bytes: usize,
    kind: usize,
    first_mark: u64,
    filler_start: usize,
}

pub struct PlayMessages {
    seed: u64,
    mix: Vec<MixEntry>,
    /// The origins of each session. No two sessions share an origin, which keeps its messages in order.
    origins: Vec<Range<u32>>,
    filler: Vec<u8>,
    message: Vec<u8>,
}

struct MixEntry {
    kind: MessageKind,
    /// The cumulative share of the mix, up to and including this kind.
    threshold: f64,
    min_bytes: usize,
    /// The links' cumulative probabilities. Marks spaced [`CERTAIN`] apart from a random start hit each link with
    /// exactly its probability, and none twice (systematic sampling).
    edges: Vec<u64>,
}

/// The size of a message with no filler: the envelope, the type and the stamp.
pub fn min_bytes(kind: &MessageKind) -> usize {
    let addresses: usize =
        (0..kind.fan_out).map(|position| separator(position).len() + address(0).len()).sum();
    "\r\n\x01QK\r\n.AAAAAAA\r\n\x02\r\n".len() + addresses + kind.name.len() + STAMP_BYTES + END.len()
}

/// Derives an independent seed for each `number`, with SplitMix64's mixing function.
pub fn reseed(seed: u64, number: u64) -> u64 {
    let mut mixed = seed.wrapping_add(number.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    mixed = (mixed ^ mixed >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    mixed ^ mixed >> 31
}

impl PlayMessages {
    pub fn new(profile: &Profile, seed: u64) -> PlayMessages {
        let mut threshold = 0.0;
        let mixed = |kind: &MessageKind| {
            let (mut edges, mut edge) = (Vec::new(), 0);
            for (link, chance) in profile.links.iter().zip(profile.receive_chances(kind.fan_out)) {
                for _ in 0..link.count {
                    edge += (chance * CERTAIN as f64) as u64;
                    edges.push(edge);
                }
            }
            threshold += kind.share;
            MixEntry { kind: kind.clone(), threshold, min_bytes: min_bytes(kind), edges }
        };
        let mix = profile.mix.iter().filter(|kind| kind.share > 0.0).map(mixed).collect();
        let (mut origins, mut next) = (Vec::new(), 0);
        for link in &profile.links {
            let each = ((ORIGINS * link.sends / f64::from(link.sessions)).ceil() as u32).max(1);
            for _ in 0..link.count * link.sessions {
                origins.push(next..next + each);
                next += each;
            }
        }
        let filler_bytes = FILLER_STARTS + *PROFILE_MESSAGE_BYTES.end() as usize;
        let filler = filler(filler_bytes, &mut fastrand::Rng::with_seed(seed));
        PlayMessages { seed, mix, origins, filler, message: Vec::new() }
    }

    pub fn origin_count(&self) -> usize {
        self.origins.last().map_or(0, |origins| origins.end as usize)
    }

    /// Returns None if there is no such session.
    pub fn first_origin(&self, session: u16) -> Option<u32> {
        self.origins.get(usize::from(session)).map(|origins| origins.start)
    }

    #[inline]
    fn seed_of(&self, label: PlayLabel) -> u64 {
        reseed(self.seed, u64::from(label.session) << 32 | u64::from(label.sequence))
    }

    #[inline]
    pub fn draw(&self, label: PlayLabel) -> Attributes {
        let mut random = fastrand::Rng::with_seed(self.seed_of(label));
        let chance = random.f64();
        let index = self.mix.partition_point(|mixed| mixed.threshold <= chance).min(self.mix.len() - 1);
        let MixEntry { kind, min_bytes, edges, .. } = &self.mix[index];
        let room = edges[edges.len() - 1] - u64::from(kind.fan_out - 1) * CERTAIN;
        Attributes {
            priority: kind.priority,
            origin: random.u32(self.origins[usize::from(label.session)].clone()),
            copies: kind.fan_out,
            bytes: random.usize(kind.min_bytes..=kind.max_bytes).max(*min_bytes),
            kind: index,
            first_mark: random.u64(..room),
            filler_start: random.usize(..FILLER_STARTS),
        }
    }

    /// The links that the message goes to.
    #[inline]
    pub fn receivers(&self, draw: Attributes) -> impl Iterator<Item = usize> {
        self.mix[draw.kind].receivers(draw)
    }

    #[inline]
    pub fn make(&mut self, label: PlayLabel, draw: Attributes) -> &[u8] {
        let check = reseed(self.seed_of(label), label.due.0) as u32;
        let (mixed, message) = (&self.mix[draw.kind], &mut self.message);
        message.clear();
        message.extend_from_slice(b"\r\n\x01");
        message.extend_from_slice(CODES[draw.priority.index()]);
        for (position, link) in (0..).zip(mixed.receivers(draw)) {
            message.extend_from_slice(separator(position));
            message.extend_from_slice(&address(link as u32));
        }
        let text = &self.filler[draw.filler_start..][..draw.bytes - mixed.min_bytes];
        let (origin, name) = (address(draw.origin), mixed.kind.name.as_bytes());
        for part in [b"\r\n.", &origin[..], b"\r\n\x02", name, b"\r\n", text] {
            message.extend_from_slice(part);
        }
        let high = u32::from(label.session) << 16 | (label.due.0 >> 32) as u32;
        let stamp = [high, label.due.0 as u32, label.sequence, check].map(letters);
        message.extend_from_slice(stamp.as_flattened());
        message.extend_from_slice(END);
        message
    }

    /// Identifies `copy` if it is a message of this play, behind the short block for `link` if it needs one.
    #[inline]
    pub fn recognise(&mut self, copy: &[u8], link: usize) -> Option<Recognised> {
        let stamp = copy.strip_suffix(END)?.last_chunk::<STAMP_BYTES>()?;
        let [high, low, sequence] = [0, 1, 2].map(|at| number(&stamp[at * NUMBER_BYTES..][..NUMBER_BYTES]));
        let due = Time(u64::from(high & 0xFFFF) << 32 | u64::from(low));
        let label = PlayLabel { session: (high >> 16) as u16, sequence, due };
        self.first_origin(label.session)?;
        let draw = self.draw(label);
        let mut block = SHORT_BLOCK;
        block[3..5].copy_from_slice(CODES[draw.priority.index()]);
        block[6..13].copy_from_slice(&address(link as u32));
        let message = if draw.copies > 1 { copy.strip_prefix(&block)? } else { copy };
        (self.make(label, draw) == message).then_some((label, draw))
    }
}

impl MixEntry {
    #[inline]
    fn receivers(&self, draw: Attributes) -> impl Iterator<Item = usize> {
        let marks = (0..draw.copies).map(move |position| draw.first_mark + u64::from(position) * CERTAIN);
        marks.map(|mark| self.edges.partition_point(|&edge| edge <= mark))
    }
}
