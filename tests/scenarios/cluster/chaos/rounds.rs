//! Injects the faults. Traffic has to flow during each, unless all nodes are down, and again after it.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

use self::Fault::*;
use self::Victim::*;
use crate::cluster::is_ready;
use crate::cluster::lan::{Discovery, LONG_TIMEOUT, Lan, Loss, expect_vote};
use crate::harness::*;
use crate::journal::load::Load;

#[derive(Clone, Copy, Debug)]
pub enum Victim {
    Leader,
    Follower,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill(Victim),
    Freeze(Victim),
    /// The node is cut off from the other nodes, but partners still reach it.
    CutOff(Victim),
    /// What the node sends to the other nodes is lost.
    Mute(Victim, Loss),
    /// What the other nodes send to the node is lost.
    Deafen(Victim, Loss),
    EmptyDisk(Victim),
    KillAll,
}

pub const FAULTS: [Fault; 14] = [
    Kill(Leader),
    Kill(Follower),
    Freeze(Leader),
    Freeze(Follower),
    CutOff(Leader),
    CutOff(Follower),
    Mute(Leader, Loss::Packets),
    Mute(Leader, Loss::Calls),
    Mute(Follower, Loss::Packets),
    Deafen(Leader, Loss::Packets),
    Deafen(Follower, Loss::Calls),
    EmptyDisk(Leader),
    EmptyDisk(Follower),
    KillAll,
];

/// This is more than the senders can have in flight, so the last of these messages were sent after the fault.
const SOME_MESSAGES: usize = 200;
/// This is more than the retention keeps.
const MANY_MESSAGES: usize = 7000;

/// What the nodes log, and what it is counted as.
const EVENTS: [(&str, &str); 4] = [
    ("this node leads", "leader epochs"),
    ("taking back entries", "truncations"),
    ("caught up from the leader's snapshot", "snapshots"),
    ("back with an empty disk", "new IDs"),
];

pub struct Rounds<'a> {
    lan: &'a Lan,
    load: &'a Load,
    random: fastrand::Rng,
    hubs: [Option<Hub<'a>>; 3],
    events: BTreeMap<&'static str, usize>,
    /// The checkpoint files that were seen after a round, by node and modification time.
    checkpoints: HashSet<(usize, SystemTime)>,
    newest_segments: [usize; 3],
}

impl<'a> Rounds<'a> {
    pub fn new(lan: &'a Lan, load: &'a Load, random: fastrand::Rng) -> Self {
        load.calm.store(true, Relaxed);
        let (events, checkpoints, newest_segments) = Default::default();
        Rounds { lan, load, random, hubs: lan.form().map(Some), events, checkpoints, newest_segments }
    }

    pub fn play(&mut self, fault: Fault) {
        let (leader, step) = (self.leader(), self.random.usize(1..3));
        let node = match fault {
            Kill(Follower) | Freeze(Follower) | CutOff(Follower) | EmptyDisk(Follower) => (leader + step) % 3,
            Mute(Follower, _) | Deafen(Follower, _) => (leader + step) % 3,
            _ => leader,
        };
        let (lan, others) = (self.lan, [(node + 1) % 3, (node + 2) % 3]);
        let mute = |loss| others.map(|other| lan.cut(node, other, loss));
        let deafen = |loss| others.map(|other| lan.cut(other, node, loss));
        // The fault strikes at full speed.
        self.load.calm.store(false, Relaxed);
        sleep(Duration::from_micros(self.random.u64(80_000..200_000)));
        match fault {
            Kill(_) | EmptyDisk(_) => {
                self.kill(node);
                self.serve_without(node, ());
                if let EmptyDisk(_) = fault {
                    fs::remove_dir_all(lan.sites[node].data_dir()).unwrap();
                    self.newest_segments[node] = 0;
                }
                self.restart(node);
                expect_vote(self.hub(node));
            }
            Freeze(_) => self.serve_without(node, self.hub(node).freeze()),
            CutOff(_) => self.serve_without(node, (mute(Loss::Packets), deafen(Loss::Packets))),
            Mute(_, loss) => self.serve_without(node, mute(loss)),
            Deafen(_, loss) => self.serve_without(node, deafen(loss)),
            KillAll => {
                let mut nodes = [0, 1, 2];
                self.random.shuffle(&mut nodes);
                nodes.into_iter().for_each(|node| self.kill(node));
                self.load.calm.store(true, Relaxed);
                nodes.into_iter().for_each(|node| self.restart(node));
            }
        }
        self.expect_traffic(SOME_MESSAGES);
        self.look_at_files();
    }

    /// Stops the nodes, checks their journals, and returns how often each kind of thing has happened.
    pub fn end(mut self) -> BTreeMap<&'static str, usize> {
        for node in 0..3 {
            self.count_events(node);
            self.hubs[node].take().unwrap().stop();
            output(&mut self.lan.sites[node].command(&["journal", "check"]));
        }
        self.events.insert("checkpoints seen", self.checkpoints.len());
        self.events
    }

    fn hub(&self, node: usize) -> &Hub<'a> {
        self.hubs[node].as_ref().unwrap()
    }

    /// The node that serves, once it alone has the floating address, if there is one.
    fn leader(&self) -> usize {
        let (lan, mut found) = (self.lan, None);
        wait_within(LONG_TIMEOUT, "one node serves, and the partners know it", || {
            sleep(Duration::from_millis(20));
            found = (0..3).find(|&node| is_ready(self.hub(node)));
            let has_address = || {
                lan.floats_to() == found
                    && (0..3).all(|node| lan.holds_floating(node) == (found == Some(node)))
            };
            found.is_some() && (lan.discovery == Discovery::EachAddress || has_address())
        });
        found.unwrap()
    }

    /// Ends the `fault` once the others have served without the node. Sometimes they do so for longer than the
    /// retention.
    fn serve_without<Guard>(&mut self, node: usize, fault: Guard) {
        self.load.calm.store(true, Relaxed);
        self.expect_traffic(SOME_MESSAGES);
        if self.random.u8(..3) == 0 {
            print!(", for long");
            self.load.calm.store(false, Relaxed);
            self.expect_traffic(MANY_MESSAGES);
            self.load.calm.store(true, Relaxed);
        }
        print!(", node {node}");
        drop(fault);
    }

    fn expect_traffic(&self, messages: usize) {
        let counts = || [self.load.acknowledged(), self.load.copies(0), self.load.copies(1)];
        for _ in 0..messages / SOME_MESSAGES {
            let before = counts();
            wait_within(LONG_TIMEOUT, "traffic flows", || {
                sleep(Duration::from_millis(5));
                counts().into_iter().zip(before).all(|(now, before)| now >= before + SOME_MESSAGES)
            });
        }
    }

    fn kill(&mut self, node: usize) {
        self.hub(node).switch().kill().unwrap();
        self.count_events(node);
        self.hubs[node].take().unwrap().kill();
    }

    /// Restarts a node. Half the time it is killed once more while it truncates its log, catches up or installs a
    /// snapshot.
    fn restart(&mut self, node: usize) {
        self.hubs[node] = Some(self.lan.start(node));
        if self.random.bool() {
            sleep(Duration::from_micros(self.random.u64(..300_000)));
            self.kill(node);
            self.hubs[node] = Some(self.lan.start(node));
        }
    }

    fn count_events(&mut self, node: usize) {
        let log = self.hub(node).switch().log();
        for (words, event) in EVENTS {
            *self.events.entry(event).or_default() += log.matches(words).count();
        }
    }

    /// Counts new segments and checkpoints, which are not logged. If segments are removed, the backlog must have been
    /// carried forward.
    fn look_at_files(&mut self) {
        for (node, site) in self.lan.sites.iter().enumerate() {
            let files = fs::read_dir(site.data_dir()).unwrap().map(|file| file.unwrap().file_name());
            let number = |name: std::ffi::OsString| name.to_str()?.strip_suffix(".segment")?.parse().ok();
            let newest: usize = files.filter_map(number).max().unwrap_or(0);
            let before = std::mem::replace(&mut self.newest_segments[node], newest);
            *self.events.entry("segments").or_default() += newest.saturating_sub(before);
            let checkpoint =
                fs::metadata(site.data_dir().join("checkpoint")).and_then(|file| file.modified());
            self.checkpoints.extend(checkpoint.map(|time| (node, time)));
        }
    }
}
