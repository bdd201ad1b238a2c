//! Measures a steady load with and without operators at work. The periods alternate, so that drift affects both alike.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use matip_lab::process::SwitchProcess;
use matip_wire::matip::Coding;

use crate::api::Api;
use crate::peers::{self, BURST};
use crate::{RARE, Relay, searches};

const PERIOD: Duration = Duration::from_secs(3);
const PERIODS: usize = 3;
/// The time between two bursts.
const BURST_INTERVAL: Duration = Duration::from_millis(5);
const PROBE_PAUSE: Duration = Duration::from_millis(1);
const SCRAPE_PAUSE: Duration = Duration::from_millis(100);
const RELOAD_PAUSE: Duration = Duration::from_millis(250);

/// Times are in microseconds.
struct Figures {
    /// The time from when a burst was due until its last message arrived.
    delivery: Histogram<u64>,
    /// The time to answer a MATIP status query, which needs the worker but no commit.
    answer: Histogram<u64>,
    /// How many scrapes, searches and reloads were done.
    done: [usize; 3],
}

pub fn compare(api: &Api, switch: &SwitchProcess, relay: &mut Relay, config: &Path) -> Result<()> {
    let mut probe = peers::open(peers::connect(switch.address())?, "CX", Coding::Ascii)?;
    let new =
        || anyhow::Ok(Figures { delivery: Histogram::new(3)?, answer: Histogram::new(3)?, done: [0; 3] });
    let (mut alone, mut disturbed) = (new()?, new()?);
    let base = fs::read_to_string(config)?;
    let reload = |round| {
        fs::write(config, format!("{base}\n[[route]]\nmatch = '{round:05}ZZ'\nlink = 'DL'\n"))?;
        api.reload()
    };
    let queries = [format!("addressee={RARE}"), "origin=1234KAA".into(), "text=MVT&addressee=12*".into()];
    let search = |round: usize| searches::search(api, &queries[round % queries.len()]).map(drop);
    for _ in 0..PERIODS {
        run_period(relay, &mut probe, &mut alone, &[])?;
        let tasks: [Task<'_>; 3] =
            [(SCRAPE_PAUSE, &|_| api.scrape()), (Duration::ZERO, &search), (RELOAD_PAUSE, &reload)];
        run_period(relay, &mut probe, &mut disturbed, &tasks)?;
    }

    let rate = BURST as f64 / BURST_INTERVAL.as_secs_f64();
    let columns = "Delivery: median | 99% | longest | Worker's answer: median | 99% | longest";
    println!("| At {rate:.0} messages/s | {columns} |");
    println!("|---|---|---|---|---|---|---|");
    let [scrapes, searches, reloads] = disturbed.done;
    let beside = format!("Beside {scrapes} scrapes, {searches} searches and {reloads} reloads");
    for (name, Figures { delivery, answer, .. }) in [("Alone", alone), (&beside, disturbed)] {
        let cells = [delivery, answer].map(|times| {
            let cell = |quantile| format!("{:.2} ms", times.value_at_quantile(quantile) as f64 / 1e3);
            [0.5, 0.99, 1.0].map(cell).join(" | ")
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
    Ok(())
}

/// A repeated operator task: the pause between two rounds, and the work of one round.
type Task<'a> = (Duration, &'a (dyn Fn(usize) -> Result<()> + Sync));

fn run_period(relay: &mut Relay, probe: &mut TcpStream, into: &mut Figures, tasks: &[Task]) -> Result<()> {
    let Figures { delivery, answer, done } = into;
    let begin = Instant::now();
    thread::scope(|scope| {
        let ask = move |_| {
            let (asked, mut response) = (Instant::now(), [0; 4]);
            probe.write_all(b"\x01\xFB\x00\x04").and_then(|()| probe.read_exact(&mut response))?;
            ensure!(response == *b"\x01\xFA\x00\x04", "a status query is answered by {response:02X?}");
            Ok(answer.record(asked.elapsed().as_micros() as u64)?)
        };
        let probing = scope.spawn(move || repeat(begin, PROBE_PAUSE, ask));
        let working: Vec<_> =
            tasks.iter().map(|&(pause, work)| scope.spawn(move || repeat(begin, pause, work))).collect();
        for due in (0..).map(|burst| BURST_INTERVAL * burst).take_while(|due| *due < PERIOD) {
            thread::sleep(due.saturating_sub(begin.elapsed()));
            relay.sender.burst()?;
            relay.finish()?;
            delivery.record((begin.elapsed() - due).as_micros() as u64)?;
        }
        for (thread, done) in working.into_iter().zip(done) {
            *done += thread.join().expect("a task does not panic")?;
        }
        probing.join().expect("the probe does not panic").map(drop)
    })
}

/// Repeats `work` until the period is over, and returns the number of rounds.
fn repeat(begin: Instant, pause: Duration, mut work: impl FnMut(usize) -> Result<()>) -> Result<usize> {
    let mut rounds = 0;
    while begin.elapsed() < PERIOD {
        work(rounds)?;
        rounds += 1;
        thread::sleep(pause);
    }
    Ok(rounds)
}
