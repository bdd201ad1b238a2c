//! Measures searches in a large archive, and whether scraping, searching and reloading disturb the switching.
//!
//! Run it with `cargo bench --bench archive [-- MESSAGES]`. docs/performance.md gives the method and the figures.

mod api;
mod disturbance;
#[path = "../backlog/peers.rs"]
mod peers;
mod searches;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use matip_lab::process::SwitchProcess;
use rustix::fs::{Advice, fadvise};

use self::api::Api;
use self::peers::{BURST, Receiver, Sender, WINDOW};

const FULL_SIZE: u64 = 10_000_000;
/// The number of distinct origins, and of distinct addressees.
const ADDRESSES: u64 = 10_000;
/// Every so many messages, starting with the first, one goes to [`RARE`].
const RARE_EVERY: u64 = 200_000;
const RARE: &str = "RAREKBA";

/// Spreads the messages evenly over the addresses, so that nearly every block of the journal has nearly a third of them.
fn vary(number: u64, message: &mut [u8]) {
    let mut write = |at: usize, factor: u64| {
        let mut digits = (number.wrapping_mul(factor) >> 32) % ADDRESSES;
        for digit in &mut message[at..at + 4] {
            (*digit, digits) = (b'0' + (digits % 10) as u8, digits / 10);
        }
    };
    write(6, 0x9E37_79B9_7F4A_7C15);
    write(16, 0xD1B5_4A32_D192_ED03);
    if number.is_multiple_of(RARE_EVERY) {
        message[6..13].copy_from_slice(RARE.as_bytes());
    }
}

/// AA sends to BA, which checks that each message is the next, byte for byte and unmarked.
struct Relay {
    sender: Sender,
    receiver: Receiver,
}

impl Relay {
    fn open(switch: &SwitchProcess) -> Result<Relay> {
        let address = switch.address();
        let (mut sender, mut receiver) = (Sender::open(address, "AA", "BA")?, Receiver::open(address, "BA")?);
        (sender.template.vary, receiver.template.vary) = (vary, vary);
        Ok(Relay { sender, receiver })
    }

    fn fill(&mut self, count: u64) -> Result<()> {
        while self.sender.sent < count {
            self.sender.burst()?;
            self.receiver.receive_until(self.sender.sent.saturating_sub(WINDOW - BURST))?;
        }
        self.finish()
    }

    fn finish(&mut self) -> Result<()> {
        self.receiver.receive_until(self.sender.sent)?;
        self.sender.await_window(0)
    }
}

fn main() -> Result<()> {
    let count: u64 = peers::argument("messages", FULL_SIZE)?;
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let data = folder.path().join("data");

    // Segments shrink with the run, so that their number stays that of the full run with the default size.
    let segment_kibibytes = ((64 << 10) * count.min(FULL_SIZE) / FULL_SIZE).max(256);
    let journal = format!("[journal]\nsegment_size = '{segment_kibibytes}KiB'\nretain_size = '1024GiB'\n");
    let config = peers::configuration() + &journal;
    let program = env!("CARGO_BIN_EXE_matip-under-bench");
    let mut switch = SwitchProcess::start(program.as_ref(), &config, folder.path(), None)?;
    let api = Api::new(&switch.ready.admin, &data)?;

    let (mut relay, begin) = (Relay::open(&switch)?, Instant::now());
    relay.fill(count)?;
    let (count, took) = (relay.sender.sent, begin.elapsed());
    println!("{count} messages relayed in {took:.1?}: {:.0} a second", count as f64 / took.as_secs_f64());
    await_indexes(&data)?;

    searches::time_all(&api, count, &data)?;
    disturbance::compare(&api, &switch, &mut relay, &folder.path().join("matip.toml"))?;
    let (report, sent) = (switch.stop()?, relay.sender.sent);
    let [accepted, delivered] = ["accepted", "delivered"].map(|counter| report.counters[counter]);
    ensure!([accepted, delivered] == [sent; 2], "sent {sent}, accepted {accepted}, delivered {delivered}");
    println!("all {sent} messages were accepted and delivered, in order and unmarked: none was lost");
    Ok(())
}

fn files(data: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(data)?.filter_map(|entry| Some(entry.ok()?.path()));
    Ok(paths.filter(|path| path.extension().is_some_and(|own| own == extension)).collect())
}

fn await_indexes(data: &Path) -> Result<()> {
    let (begin, before) = (Instant::now(), files(data, "index")?.len());
    while files(data, "index")?.len() + 1 < files(data, "segment")?.len() {
        ensure!(begin.elapsed() < Duration::from_secs(600), "the indexes are not made");
        std::thread::sleep(Duration::from_millis(20));
    }
    let took = begin.elapsed();
    let size = |extension| {
        let paths = files(data, extension)?;
        let bytes: u64 = paths.iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum();
        anyhow::Ok(format!("{} files, {:.1} MB", paths.len(), bytes as f64 / 1e6))
    };
    println!("segments: {}; indexes: {}", size("segment")?, size("index")?);
    println!("{before} indexes were made during the load, and the rest within {took:.1?} of its end");
    Ok(())
}

/// Evicts the indexes from the page cache. Segments are never in it if the file system supports `O_DIRECT`.
fn forget_indexes(data: &Path) -> Result<()> {
    for path in files(data, "index")? {
        let file = File::open(path)?;
        file.sync_data()?;
        fadvise(&file, 0, None, Advice::DontNeed)?;
    }
    Ok(())
}
