//! Seeded mangling of a real journal. Nothing panics, and a repair always leaves a journal that opens, with every
//! undelivered message whose record is still there. `MATIP_MANGLINGS` sets how many seeds.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

type Files = BTreeMap<PathBuf, Vec<u8>>;

const DELIVERED: usize = 700;
const SENT: usize = 1300;

fn mangle(files: &mut Files, random: &mut Rng) {
    let pick = |random: &mut Rng| random.choice(files.keys()).unwrap().clone();
    let (path, other) = (pick(random), pick(random));
    let (source, bytes) = (files[&other].clone(), files.get_mut(&path).unwrap());
    let (start, length) = (place(bytes, random), 1 << random.usize(..16));
    let range = start..bytes.len().min(start + length);
    match random.usize(..8) {
        0 | 1 => random.fill(&mut bytes[range]),
        2 => bytes[range].fill(0),
        3 => bytes.truncate(start),
        // A write that went to the wrong place.
        4 | 5 => {
            bytes[range].iter_mut().zip(&source[place(&source, random)..]).for_each(|(to, from)| *to = *from)
        }
        6 => *bytes = source,
        _ => drop(files.remove(&path)),
    }
}

/// Half the time the start of a batch, where damage matters most.
fn place(bytes: &[u8], random: &mut Rng) -> usize {
    let batches: Vec<_> = memchr::memmem::find_iter(bytes, b"MTJB").collect();
    random.choice(batches).filter(|_| random.bool()).unwrap_or_else(|| random.usize(..=bytes.len()))
}

/// How many of the undelivered messages' records lie unharmed where they were.
fn unharmed(original: &Files, mangled: &Files) -> u64 {
    let finder = memchr::memmem::Finder::new("\r\n\x01QU");
    let count = |(path, bytes): (&PathBuf, &Vec<u8>)| {
        let number = |at: usize| u64::from_le_bytes(bytes[at - 48..at - 40].try_into().unwrap()) as usize - 1;
        let records =
            finder.find_iter(bytes).filter(|&at| number(at) >= DELIVERED).map(|at| at - 64..at + 1024);
        records
            .filter(|record| {
                mangled.get(path).and_then(|now| now.get(record.clone())) == bytes.get(record.clone())
            })
            .count()
    };
    original.iter().map(count).sum::<usize>() as u64
}

#[test]
fn a_repair_always_leaves_a_journal_that_opens() {
    let site = Site::loopback();
    let hub = site.start(&links());
    hand_over(&hub, (0..DELIVERED).map(nth));
    expect_backlog(&hub, (0..DELIVERED).map(nth), false);
    hand_over(&hub, (DELIVERED..SENT).map(nth));
    hub.stop();
    let kept = [files(&site, ".segment"), files(&site, "checkpoint")].concat();
    let original: Files = kept.into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect();
    assert_eq!(unharmed(&original, &original), (SENT - DELIVERED) as u64);

    for seed in 0..setting("MATIP_MANGLINGS", 40) {
        let (mut mangled, mut random) = (original.clone(), Rng::with_seed(seed));
        (0..random.usize(1..=4)).for_each(|_| mangle(&mut mangled, &mut random));
        files(&site, "").iter().for_each(|path| fs::remove_file(path).unwrap());
        mangled.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());

        // Either verdict will do: `journal` fails the test on a panic.
        let _ = journal(&site, "check");
        let run =
            |subcommand| journal(&site, subcommand).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        run("repair");
        let survey = run("check");
        let count = |field| survey["queues"][0][field].as_u64().unwrap_or(0);
        assert!(count("messages") >= unharmed(&original, &mangled), "seed {seed}: {survey}");
        assert_eq!(count("marked"), count("messages"), "seed {seed}");
        site.try_start(&links()).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
    }
}
