//! Seeded corruption of a real journal. Nothing panics, and a repair always leaves a journal that opens, with every
//! undelivered message whose record is still there. `MATIP_MANGLINGS` sets how many seeds are tried.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

type Files = BTreeMap<PathBuf, Vec<u8>>;

const DELIVERED: usize = 700;
const SENT: usize = 1300;

fn corrupt(files: &mut Files, random: &mut Rng) {
    let pick = |random: &mut Rng| random.choice(files.keys()).unwrap().clone();
    let (path, other) = (pick(random), pick(random));
    let (source, bytes) = (files[&other].clone(), files.get_mut(&path).unwrap());
    let (start, length) = (offset(bytes, random), 1 << random.usize(..16));
    let range = start..bytes.len().min(start + length);
    match random.usize(..8) {
        0 | 1 => random.fill(&mut bytes[range]),
        2 => bytes[range].fill(0),
        3 => bytes.truncate(start),
        // A write that went to the wrong place.
        4 | 5 => {
            bytes[range].iter_mut().zip(&source[offset(&source, random)..]).for_each(|(to, from)| *to = *from)
        }
        6 => *bytes = source,
        _ => drop(files.remove(&path)),
    }
}

/// A random offset. Half the time it is the start of a batch, where damage matters most.
fn offset(bytes: &[u8], random: &mut Rng) -> usize {
    let batches: Vec<_> = memchr::memmem::find_iter(bytes, b"MTJB").collect();
    random.choice(batches).filter(|_| random.bool()).unwrap_or_else(|| random.usize(..=bytes.len()))
}

/// How many of the undelivered messages' records lie unharmed where they were.
fn count_intact(original: &Files, corrupted: &Files) -> u64 {
    let finder = memchr::memmem::Finder::new("\r\n\x01QU");
    let count = |(path, bytes): (&PathBuf, &Vec<u8>)| {
        let number = |at: usize| u64::from_le_bytes(bytes[at - 48..at - 40].try_into().unwrap()) as usize - 1;
        let records =
            finder.find_iter(bytes).filter(|&at| number(at) >= DELIVERED).map(|at| at - 64..at + 1024);
        let now = corrupted.get(path);
        records.filter(|it| now.and_then(|now| now.get(it.clone())) == bytes.get(it.clone())).count()
    };
    original.iter().map(count).sum::<usize>() as u64
}

#[test]
fn a_repair_always_leaves_a_journal_that_opens() {
    let site = Site::loopback();
    let hub = site.start(&links());
    relay(&hub, 0..DELIVERED);
    hand_over(&hub, (DELIVERED..SENT).map(nth));
    hub.stop();
    let kept = [files(&site, ".segment"), files(&site, "checkpoint")].concat();
    let original: Files = kept.into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect();
    assert_eq!(count_intact(&original, &original), (SENT - DELIVERED) as u64);

    for seed in 0..setting("MATIP_MANGLINGS", 40) {
        let (mut corrupted, mut random) = (original.clone(), Rng::with_seed(seed));
        (0..random.usize(1..=4)).for_each(|_| corrupt(&mut corrupted, &mut random));
        files(&site, "").iter().for_each(|path| fs::remove_file(path).unwrap());
        corrupted.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());

        // The check may pass or fail, but `journal` fails the test if it panics.
        let _ = journal(&site, "check");
        let run =
            |subcommand| journal(&site, subcommand).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        run("repair");
        let report = run("check");
        let count = |field| report["queues"][0][field].as_u64().unwrap_or(0);
        assert!(count("messages") >= count_intact(&original, &corrupted), "seed {seed}: {report}");
        assert_eq!(count("marked"), count("messages"), "seed {seed}");
        site.try_start(&links()).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
}
