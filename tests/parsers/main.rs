//! Seeded property tests of every parser: its check must hold for each of its seeds, and for mutations of them.
//!
//! The fuzz targets in fuzz/ run the same checks.

mod checks;
mod packets;

use fastrand::Rng;

/// Bytes that mean something to one parser or another.
const SIGNIFICANT: &[u8] = b"\x00\x01\x02\x03\x1F\r\n .=P0\x7F\x80\xFE\xFF";

fn mutate(seeds: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut input = random.choice(seeds).expect("a parser has seeds").clone();
    for _ in 0..random.usize(1..=6) {
        let start = random.usize(..=input.len());
        let span = start..input.len().min(start + random.usize(..24));
        let byte = if random.bool() { random.u8(..) } else { SIGNIFICANT[random.usize(..SIGNIFICANT.len())] };
        match random.u8(..12) {
            0 => input.truncate(start),
            1 => input.insert(start, byte),
            2 => drop(input.drain(span)),
            3 => input[span].fill_with(|| random.u8(..)),
            4 => drop(input.splice(start..start, input[span].to_vec())),
            5 => input.extend(&seeds[random.usize(..seeds.len())]),
            _ => input.iter_mut().skip(start).take(1).for_each(|old| *old = byte),
        }
    }
    input
}

fn holds(check: fn(&[u8]), seeds: &[Vec<u8>], cases: usize) {
    let mut random = Rng::with_seed(351);
    for input in seeds.iter().cloned().chain((0..cases).map(|_| mutate(seeds, &mut random))) {
        assert!(std::panic::catch_unwind(|| check(&input)).is_ok(), "on b\"{}\"", input.escape_ascii());
    }
}

macro_rules! properties {
    ($($parser:ident: $cases:literal),*) => {$(
        #[test]
        fn $parser() {
            holds(checks::$parser::check, &checks::$parser::seeds(), $cases);
        }
    )*};
}

properties! {
    archive: 1000, batap: 20_000, datagram: 20_000, envelope: 20_000, frame: 20_000, journal: 20_000, matip: 5000,
    sitatex: 10_000, stack: 5000
}
