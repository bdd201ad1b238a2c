//! Measures how long traffic stops when a cluster's leader is killed under load, without and with a long backlog.
//!
//! Run it with `cargo bench --bench failover [-- MESSAGES]`. docs/performance.md gives the method and the figures.

#[path = "rig/cluster.rs"]
mod cluster;
#[path = "backlog/peers.rs"]
mod peers;

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use matip_lab::process::SwitchProcess;

use self::cluster::Nodes;
use self::peers::{BURST, Receiver, Sender};

const KILLS: usize = 9;
const TIMEOUT: Duration = Duration::from_secs(60);
/// The pause between a partner's attempts, and between the bursts of the load.
const PAUSE: Duration = Duration::from_millis(10);

fn main() -> Result<()> {
    let count: u64 = peers::argument("messages", 1_000_000)?;
    [0, count].into_iter().try_for_each(measure)
}

fn measure(backlog: u64) -> Result<()> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let nodes = Nodes::new(folder.path(), None)?;
    let start = |node| nodes.start(node, &peers::configuration());
    let mut switches = [start(0)?, start(1)?, start(2)?];
    nodes.form()?;
    let mut feeder = Sender::open(switches[0].address(), "CX", "DL")?;
    while feeder.sent < backlog {
        feeder.burst()?;
    }
    feeder.await_window(0)?;
    let backlog = { feeder }.sent;

    let (mut leader, mut gaps) = (0, Vec::new());
    for _ in 0..KILLS {
        let caught_up = |status: matip_server::cluster::status::ClusterStatus| {
            status.members.iter().all(|member| member.behind_entries == Some(0))
        };
        until("all nodes have caught up", || Ok(caught_up(nodes.ask(leader, "status")?).then_some(())))?;
        let killed = kill_under_load(&mut switches[leader])?;
        let next = until("a node serves", || {
            Ok((0..3).find(|&node| node != leader && carries(&switches[node]).is_ok()))
        })?;
        gaps.push(killed.elapsed());
        (switches[leader], leader) = (start(leader)?, next);
    }
    Receiver::open(switches[leader].address(), "DL")?.receive_until(backlog)?;
    gaps.sort_unstable();
    let (least, median, most) = (gaps[0], gaps[KILLS / 2], gaps[KILLS - 1]);
    println!(
        "backlog of {backlog}: traffic flowed again after {median:.2?} ({least:.2?} to {most:.2?} in {KILLS} kills); \
         the backlog then drained complete, in order and unmarked"
    );
    Ok(())
}

fn until<T>(what: &str, mut found: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(found) = found()? {
            return Ok(found);
        }
        ensure!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(PAUSE);
    }
}

/// Kills the switch while it accepts messages for a second dead link. Returns the moment of the kill.
fn kill_under_load(switch: &mut SwitchProcess) -> Result<Instant> {
    let mut load = Sender::open(switch.address(), "AA", "CX")?;
    scope(|scope| {
        scope.spawn(move || {
            while load.burst().is_ok() {
                sleep(PAUSE);
            }
        });
        sleep(Duration::from_millis(fastrand::u64(300..500)));
        let killed = Instant::now();
        switch.kill().map(|()| killed)
    })
}

/// Succeeds if this node acknowledges and delivers a burst.
fn carries(switch: &SwitchProcess) -> Result<()> {
    let mut sender = Sender::open(switch.address(), "AA", "BA")?;
    sender.burst()?;
    sender.await_window(0)?;
    Receiver::open(switch.address(), "BA")?.receive_until(BURST)
}
