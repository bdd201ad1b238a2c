//! Notices a message that goes round and round between switches.
//!
//! Type B has no hop count, so the switch remembers by which link each recent message first came. When the same
//! message comes by another link, that is a lap. Each arrival by the first link allows so many more laps, so an
//! application that repeats itself is never caught.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use matip_common::time::Time;
use matip_common::{limits, prefetch};
use matip_record::{LinkId, MessageRecord, NO_LINK};
use matip_wire::Address;
use matip_wire::envelope::Envelope;

const WAYS: usize = 4;
const BUCKETS: usize = limits::REMEMBERED_MESSAGES / WAYS;
/// Arrivals are entered so many at a time, by when their buckets are in the cache.
const PENDING: usize = 16;
/// The unit of an entry's time.
const TICK: Duration = Duration::from_secs(10);

/// Stands for what no switch changes in a message: its origin line, and its text but for a `PDM` line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint(u64);

/// The recent messages of all workers. Two that write one bucket at once may cost it an entry, which is no worse than
/// its age would do, so all access is relaxed.
pub struct Recent {
    buckets: Box<[Bucket; BUCKETS]>,
    keys: RandomState,
}

/// Newest first.
#[derive(Debug, Default)]
#[repr(align(32))]
struct Bucket([AtomicU64; WAYS]);

#[derive(Clone, Copy)]
struct Entry {
    /// 24 bits of the fingerprint that do not choose the bucket.
    tag: u32,
    tick: u8,
    first: u16,
    laps_left: u16,
}

impl Entry {
    #[inline(always)]
    fn pack(self) -> u64 {
        let Entry { tag, tick, first, laps_left } = self;
        u64::from(tag) << 40 | u64::from(tick) << 32 | u64::from(first) << 16 | u64::from(laps_left)
    }

    #[inline(always)]
    fn unpack(word: u64) -> Entry {
        Entry {
            tag: (word >> 40) as u32,
            tick: (word >> 32) as u8,
            first: (word >> 16) as u16,
            laps_left: word as u16,
        }
    }

    #[inline(always)]
    fn new(print: Fingerprint, first: LinkId, laps_left: u16, tick: u8) -> Entry {
        Entry { tag: (print.0 >> 40) as u32, tick, first: first.0 as u16, laps_left }
    }

    /// What becomes of it when the message comes again, as `fresh` describes.
    #[cold]
    fn followed_by(self, fresh: Entry) -> Entry {
        let pause = TICK * fresh.tick.wrapping_sub(self.tick).into();
        let laps_left = match self.laps_left {
            0 if pause > limits::LOOP_INTERVAL => return fresh,
            _ if pause > limits::LOOP_INTERVAL => fresh.laps_left,
            left if fresh.first != self.first => left.saturating_sub(1),
            // What earlier arrivals have not used lapses.
            left => (left >> u32::from(!pause.is_zero())).saturating_add(fresh.laps_left),
        };
        Entry { first: self.first, laps_left, ..fresh }
    }
}

impl Default for Recent {
    fn default() -> Recent {
        let buckets: Box<[Bucket]> = (0..BUCKETS).map(|_| Bucket::default()).collect();
        Recent { buckets: buckets.try_into().expect("there are so many"), keys: RandomState::default() }
    }
}

impl Recent {
    #[inline(always)]
    pub fn fingerprint(&self, origin: Address, identity: &[u8], text: &[u8]) -> Fingerprint {
        // Its two ends hold the time. An envelope that is rewritten is put in capitals.
        let end =
            |bytes: Option<&[u8; 4]>| u64::from(bytes.map_or(0, |&it| u32::from_le_bytes(it) & !0x2020_2020));
        let identity = end(identity.first_chunk()) << 32 | end(identity.last_chunk());
        let mut hasher = self.keys.build_hasher();
        hasher.write(text.strip_prefix(b"PDM\r\n").unwrap_or(text));
        hasher.write_u128(u128::from(identity) << 64 | u128::from(u64::from_le_bytes(origin.to_array())));
        Fingerprint(hasher.finish())
    }

    #[inline(always)]
    fn bucket(&self, print: Fingerprint) -> &Bucket {
        &self.buckets[print.0 as usize % BUCKETS]
    }

    /// Makes the message the newest of its bucket. If it was there, `update` gives its entry, which is returned.
    #[inline(always)]
    fn enter(&self, print: Fingerprint, fresh: Entry, update: impl FnOnce(Entry) -> Entry) -> Option<Entry> {
        let Bucket(slots) = self.bucket(print);
        let words = slots.each_ref().map(|slot| slot.load(Relaxed));
        let put_first = |entry: Entry, place: usize| {
            (0..place).for_each(|way| slots[way + 1].store(words[way], Relaxed));
            slots[0].store(entry.pack(), Relaxed);
        };
        let Some(place) = words.iter().position(|&word| Entry::unpack(word).tag == fresh.tag) else {
            put_first(fresh, WAYS - 1);
            return None;
        };
        Some(update(Entry::unpack(words[place]))).inspect(|&entry| put_first(entry, place))
    }
}

/// One worker's part.
pub struct Laps {
    pub recent: Arc<Recent>,
    pending: Vec<(Fingerprint, LinkId, u16)>,
    /// The messages that have used up their laps, each with its first link, and until when it is intercepted.
    looping: HashMap<Fingerprint, (u16, Time)>,
    swept: u8,
}

fn tick(now: Time) -> u8 {
    (now.0 / TICK.as_nanos() as u64) as u8
}

impl Laps {
    pub fn new(recent: Arc<Recent>) -> Laps {
        Laps { recent, pending: Vec::with_capacity(PENDING), looping: HashMap::default(), swept: 0 }
    }

    #[inline]
    pub fn fingerprint(&self, envelope: &Envelope<'_>) -> Fingerprint {
        self.recent.fingerprint(envelope.origin(), envelope.identity(), envelope.text())
    }

    #[inline(always)]
    pub fn is_looping(&self, print: Fingerprint, from: LinkId, now: Time) -> bool {
        !self.looping.is_empty() && self.has_used_up_laps(print, from, now)
    }

    #[cold]
    fn has_used_up_laps(&self, print: Fingerprint, from: LinkId, now: Time) -> bool {
        self.looping.get(&print).is_some_and(|&(first, until)| first != from.0 as u16 && now < until)
    }

    /// A message is taken in to be sent on. Another switch may rightly return it once for each of its `addressees`.
    #[inline(always)]
    pub fn note(&mut self, print: Fingerprint, from: LinkId, addressees: usize, now: Time) {
        prefetch::lines::<1>(std::ptr::from_ref(self.recent.bucket(print)).cast());
        self.pending.push((
            print,
            from,
            (usize::from(limits::LOOP_RETURNS) + addressees).min(limits::MAX_LOOP_RETURNS.into()) as u16,
        ));
        if self.pending.len() == PENDING {
            self.enter_pending(now);
        }
    }

    /// To be called before any of those messages can leave.
    #[inline]
    pub fn enter_pending(&mut self, now: Time) {
        let (tick, recent) = (tick(now), &*self.recent);
        for &(print, from, laps) in &self.pending {
            let fresh = Entry::new(print, from, laps, tick);
            if let Some(entry) = recent.enter(print, fresh, |old| old.followed_by(fresh))
                && entry.laps_left == 0
            {
                // By then the entry has lapsed too.
                self.looping.insert(print, (entry.first, now + limits::LOOP_INTERVAL + TICK));
            }
        }
        self.pending.clear();
        if std::mem::replace(&mut self.swept, tick) != tick {
            self.looping.retain(|_, &mut (_, until)| now < until);
        }
    }

    /// A message is about to leave that may have been forgotten since it came: it has waited on the disk or in the
    /// intercept. The link of one that has `circulated` says nothing, since it came by that on a lap.
    pub fn recall(&mut self, message: &MessageRecord<'_>, circulated: bool, now: Time) {
        let Ok(envelope) = Envelope::parse(message.bytes) else { return };
        let first = if circulated { NO_LINK } else { message.source() };
        let print = self.fingerprint(&envelope);
        let fresh = Entry::new(print, first, limits::LOOP_RETURNS + 1, tick(now));
        self.recent.enter(print, fresh, |old| if circulated { fresh } else { old });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const APPLICATION: LinkId = LinkId(0);
    const TRUNK: LinkId = LinkId(1);

    /// How many of `count` arrivals pass, each `pause` after the one before.
    fn passing(laps: &mut Laps, now: &mut Time, from: LinkId, count: usize, pause: Duration) -> usize {
        let print = Fingerprint(0xABCD_EF12_3456_789A);
        let mut passes = || {
            *now = *now + pause;
            let passes = !laps.is_looping(print, from, *now);
            passes.then(|| laps.note(print, from, 1, *now));
            laps.enter_pending(*now);
            passes
        };
        (0..count).filter(|_| passes()).count()
    }

    #[test]
    fn only_returns_by_another_link_are_laps() {
        let (mut laps, mut now, soon) = (Laps::new(Arc::default()), Time(0), Duration::from_micros(1));
        let allowed = usize::from(limits::LOOP_RETURNS) + 1;
        assert_eq!(passing(&mut laps, &mut now, APPLICATION, 3, soon), 3);
        assert_eq!(passing(&mut laps, &mut now, TRUNK, 1000, soon), 3 * allowed);
        assert_eq!(passing(&mut laps, &mut now, APPLICATION, 100_000, soon), 100_000);
    }

    #[test]
    fn an_application_that_has_moved_to_another_link_is_not_caught_for_good() {
        let (mut laps, mut now, second) = (Laps::new(Arc::default()), Time(0), Duration::from_secs(1));
        passing(&mut laps, &mut now, APPLICATION, 1, second);
        assert_eq!(passing(&mut laps, &mut now, TRUNK, 500, 2 * limits::LOOP_INTERVAL), 500);
        assert!(passing(&mut laps, &mut now, TRUNK, 200, second) < 200);
        assert_eq!(passing(&mut laps, &mut now, TRUNK, 1000, second), 1000);
    }

    #[test]
    fn a_loop_is_caught_among_much_other_traffic() {
        let (mut laps, mut now, mut random) =
            (Laps::new(Arc::default()), Time(0), fastrand::Rng::with_seed(1));
        passing(&mut laps, &mut now, APPLICATION, 1, Duration::ZERO);
        let lap = |_: &u32| {
            (0..5000).for_each(|_| laps.note(Fingerprint(random.u64(..)), APPLICATION, 1, now));
            passing(&mut laps, &mut now, TRUNK, 1, Duration::from_secs(1)) == 1
        };
        assert_eq!((0..100).take_while(lap).count(), usize::from(limits::LOOP_RETURNS) + 1);
    }
}
