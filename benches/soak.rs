//! A long run with reconnects, reloads and retention at work, in which memory, descriptors and disk must stay level.
//!
//! `cargo bench --bench soak [-- MINUTES]`, as root. A switch on each backend and a cluster run side by side.

#[path = "archive/api.rs"]
mod api;
#[path = "rig/cluster.rs"]
mod cluster;
#[path = "backlog/peers.rs"]
mod peers;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use matip_lab::bed::{Bed, Side};
use matip_lab::process::SwitchProcess;
use matip_server::runtime::footprint::resident_bytes;

use self::api::Api;
use self::cluster::Nodes;
use self::peers::{BURST, Receiver, Sender};

const JOURNAL: &str = "[journal]\nsegment_size = '4MiB'\nretain_size = '48MiB'\n";
/// Each round has new sessions, a reload, a scrape and a search.
const ROUND: Duration = Duration::from_millis(500);
const ROUNDS_OF_BACKLOG: usize = 40;
/// The mean of the run's last fifth may be at most this factor above that of its second fifth.
const MAX_GROWTH: f64 = 1.1;
const LOG_LINES: usize = 100;
const MEASURES: [&str; 4] = ["resident MB", "descriptors", "threads", "MB on disk"];

struct Subject<'a> {
    name: &'a str,
    switches: Vec<(SwitchProcess, PathBuf)>,
    bed: Option<&'a Bed>,
    nodes: Option<&'a Nodes<'a>>,
}

fn main() -> Result<()> {
    let minutes: f64 = peers::argument("minutes", 30.0)?;
    let [of_kernel, of_xdp, of_cluster] = [(); 3].map(|()| tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")));
    let (of_kernel, of_xdp, of_cluster) = (of_kernel?, of_xdp?, of_cluster?);
    let (bed, nodes) = (Bed::new(Default::default())?, Nodes::new(of_cluster.path(), None)?);

    let config = peers::configuration() + JOURNAL;
    let on_bed = config
        .replace("127.0.0.1:0", &format!("{}:351", bed.switch.ipv4[0]))
        .replace("127.0.0.1", &bed.peers.ipv4[0].to_string())
        .replace("'kernel'", &format!("'xdp'\ninterface = '{}'", bed.switch.interface));
    let single = |config: &str, folder: &Path, side| {
        let program = env!("CARGO_BIN_EXE_matip-under-bench");
        let switch = SwitchProcess::start(program.as_ref(), config, folder, side)?;
        anyhow::Ok(vec![(switch, folder.to_owned())])
    };
    let three = (0..3).map(|node| Ok((nodes.start(node, &config)?, nodes.folders[node].clone())));
    let (on_kernel, on_xdp) =
        (single(&config, of_kernel.path(), None)?, single(&on_bed, of_xdp.path(), Some(&bed.switch))?);
    let subjects = [
        Subject { name: "kernel", switches: on_kernel, bed: None, nodes: None },
        Subject { name: "xdp", switches: on_xdp, bed: Some(&bed), nodes: None },
        Subject { name: "cluster", switches: three.collect::<Result<_>>()?, bed: None, nodes: Some(&nodes) },
    ];
    nodes.form()?;

    println!("| Subject | Messages | Reloads | {} |\n|---|{}", MEASURES.join(" | "), "---:|".repeat(6));
    let length = Duration::from_secs_f64(60.0 * minutes);
    thread::scope(|scope| {
        let runs = subjects.map(|subject| scope.spawn(move || subject.run(length)));
        runs.map(|run| run.join().expect("no run panics")).into_iter().collect()
    })
}

fn within<T: Send>(side: Option<&Side>, work: impl FnOnce() -> T + Send) -> T {
    match side {
        Some(side) => side.run(work),
        None => work(),
    }
}

impl Subject<'_> {
    /// On failure, prints the end of each log, since the folders are removed with the run.
    fn run(mut self, length: Duration) -> Result<()> {
        self.soak(length).inspect_err(|error| {
            eprintln!("{} failed at {}: {error:#}", self.name, jiff::Timestamp::now());
            for (switch, folder) in &self.switches {
                let log = switch.log();
                let mut last: Vec<_> = log.lines().rev().take(LOG_LINES).collect();
                last.reverse();
                eprintln!("The log of {}:\n{}", folder.display(), last.join("\n"));
            }
        })
    }

    fn soak(&mut self, length: Duration) -> Result<()> {
        let (start, mut samples, mut messages, mut leader) = (Instant::now(), Vec::new(), 0, 0);
        while start.elapsed() < length {
            let (address, peers) = (self.switches[leader].0.address(), self.bed.map(|bed| &bed.peers));
            let mut feeder = within(peers, || Sender::open(address, "CX", "DL"))?;
            for _ in 0..ROUNDS_OF_BACKLOG {
                let next = Instant::now() + ROUND;
                feeder.burst()?;
                messages += within(peers, || relay(address))?;
                self.operate(samples.len())?;
                samples.push(self.sample()?);
                thread::sleep(next.saturating_duration_since(Instant::now()));
            }
            feeder.await_window(0)?;
            within(peers, || Receiver::open(address, "DL")?.receive_until(feeder.sent))?;
            messages += { feeder }.sent;
            if let Some(nodes) = self.nodes {
                let name = nodes.ask(leader, "transfer")?.leader.context("no node serves")?;
                leader = usize::from(name.as_bytes()[0] - b'a');
            }
        }
        self.switches.iter_mut().try_for_each(|(switch, _)| switch.stop().map(drop))?;

        let fifths: Vec<_> = samples.chunks_exact(samples.len() / 5).collect();
        let mean = |fifth: usize, measure: usize| {
            fifths[fifth].iter().map(|sample| sample[measure]).sum::<f64>() / fifths[fifth].len() as f64
        };
        let cells: Vec<_> =
            (0..MEASURES.len()).map(|it| format!("{:.1}, {:.1}", mean(1, it), mean(4, it))).collect();
        println!("| {} | {messages} | {} | {} |", self.name, samples.len(), cells.join(" | "));
        for (measure, name) in MEASURES.iter().enumerate() {
            let is_level = mean(4, measure) <= MAX_GROWTH * mean(1, measure);
            ensure!(is_level, "{}: {name} did not stay level", self.name);
        }
        Ok(())
    }

    fn operate(&self, round: usize) -> Result<()> {
        self.switches.iter().try_for_each(|(switch, folder)| {
            let path = folder.join("matip.toml");
            let text = fs::read_to_string(&path)?;
            let base = text.split("\n# changes").next().unwrap_or_default();
            fs::write(path, format!("{base}\n# changes\n[[route]]\nmatch = '{round:05}ZZ'\nlink = 'DL'\n"))?;
            let api = Api::new(&switch.ready.admin, &folder.join("data"))?;
            within(self.bed.map(|bed| &bed.switch), || {
                api.reload()
                    .and_then(|()| api.scrape())
                    .and_then(|()| api.get("/archive?addressee=LHRKKDL&limit=10").map(drop))
            })
        })
    }

    /// The [`MEASURES`], summed over the nodes.
    fn sample(&self) -> Result<[f64; 4]> {
        let mut sums = [0.0; 4];
        for (switch, folder) in &self.switches {
            let count =
                |what| anyhow::Ok(fs::read_dir(format!("/proc/{}/{what}", switch.pid()))?.count() as f64);
            // Retention may remove a file meanwhile.
            let files = fs::read_dir(folder.join("data"))?.filter_map(|file| file.ok()?.metadata().ok());
            let disk = files.map(|file| file.len()).sum::<u64>() as f64 / 1e6;
            let resident = resident_bytes(switch.pid()).context("the switch has gone")? as f64 / 1e6;
            let own = [resident, count("fd")?, count("task")?, disk];
            sums.iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
        }
        Ok(sums)
    }
}

/// Relays and checks some messages over new sessions, and returns their number.
fn relay(address: std::net::SocketAddr) -> Result<u64> {
    let (mut sender, mut receiver) = (Sender::open(address, "AA", "BA")?, Receiver::open(address, "BA")?);
    for _ in 0..20 {
        sender.burst()?;
        receiver.receive_until(sender.sent - BURST)?;
    }
    receiver.receive_until(sender.sent)?;
    sender.await_window(0).map(|()| sender.sent)
}
