//! A steady workload: how many sessions send what to whom, and how fast.

use std::ops::Range;

use anyhow::{Result, ensure};
use matip_common::limits::{MAX_BENCH_FAN_OUT, MAX_BENCH_ROUTES, MAX_BENCH_SESSIONS, MAX_BENCH_WINDOW};
use matip_wire::{batap, matip};
use serde::{Deserialize, Serialize};

use super::hub::{mix, verifier};
use super::messages;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Preset {
    /// 256 sessions with 1 message in flight each
    Chatty,
    /// 256 sessions with 10 each
    Windowed,
    /// 16 sessions with 256 each
    Bulk,
    /// A hub's real mix of traffic on 200 links, with BATAP and the journal
    Hub,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Workload {
    pub sessions: u32,
    /// How many messages of one sender may be undelivered (in a closed loop) or unacknowledged (in any loop).
    pub window: u32,
    /// The size of a message, envelope included.
    pub message_bytes: usize,
    /// The addressees of a message, each on another session.
    pub fan_out: u32,
    /// The number of addresses, spread evenly over the sessions. A sender rotates through its receivers' addresses.
    pub routes: u32,
    /// Messages a second from all senders together. If it is set, the loop is open.
    pub rate: Option<f64>,
    /// Whether the messages are the hub's [`mix`]. The size and the fan-out are then its approximate means.
    #[serde(default)]
    pub hub: bool,
}

const HUB: Workload = Workload {
    sessions: mix::LINKS,
    window: mix::WINDOW,
    message_bytes: 600,
    fan_out: 3,
    routes: mix::ROUTES,
    rate: None,
    hub: true,
};

impl From<Preset> for Workload {
    fn from(preset: Preset) -> Workload {
        match preset {
            Preset::Chatty => Workload::uniform(256, 1),
            Preset::Windowed => Workload::uniform(256, 10),
            Preset::Bulk => Workload::uniform(16, 256),
            Preset::Hub => HUB,
        }
    }
}

impl Workload {
    /// A closed loop of 200-byte messages with one addressee.
    pub const fn uniform(sessions: u32, window: u32) -> Workload {
        Workload {
            sessions,
            window,
            message_bytes: 200,
            fan_out: 1,
            routes: sessions,
            rate: None,
            hub: false,
        }
    }

    /// The smallest message with so many addressees.
    pub fn min_bytes(fan_out: u32) -> usize {
        messages::min_bytes(fan_out)
    }

    /// The name of the preset with these sessions and this window, or "custom".
    pub fn name(&self) -> &'static str {
        if self.hub {
            return "hub";
        }
        let presets = [(Preset::Chatty, "chatty"), (Preset::Windowed, "windowed"), (Preset::Bulk, "bulk")];
        let fits = |preset: Workload| (preset.sessions, preset.window) == (self.sessions, self.window);
        presets.into_iter().find(|(preset, _)| fits((*preset).into())).map_or("custom", |(_, name)| name)
    }

    /// The size of a group of consecutive sessions that send only to each other.
    pub(super) fn group_size(&self) -> u32 {
        if self.hub { mix::MIN_LINKS } else { (self.fan_out + 1).next_power_of_two() }
    }

    /// How many messages the switch may have in flight to one session.
    pub(super) fn link_window(&self) -> u32 {
        if self.hub { self.window } else { self.window * self.fan_out }
    }

    /// How far a sender in a closed loop may get ahead of its oldest undelivered message.
    pub(super) fn max_lead(&self) -> u32 {
        if self.hub { verifier::MAX_LEAD } else { self.window }
    }

    /// The sessions of one of the `threads`. It gets whole groups, so it sees both ends of every message.
    pub(super) fn sessions_of(&self, thread: usize, threads: usize) -> Range<u32> {
        let groups = (self.sessions / self.group_size()) as usize;
        let edge = |thread: usize| (groups * thread / threads) as u32 * self.group_size();
        edge(thread)..edge(thread + 1)
    }

    pub fn check(&self, threads: usize) -> Result<()> {
        let Workload { sessions, window, message_bytes, fan_out, routes, rate, hub } = *self;
        ensure!(
            !hub || *self == Workload { rate, ..HUB },
            "of the hub workload, only the rate can be varied"
        );
        for (what, value, max) in [
            ("--sessions", sessions, MAX_BENCH_SESSIONS),
            ("--window", window, MAX_BENCH_WINDOW),
            ("--fan-out", fan_out, MAX_BENCH_FAN_OUT),
            ("--routes", routes, MAX_BENCH_ROUTES),
        ] {
            ensure!((1..=max).contains(&value), "{what} is {value}, and must be from 1 to {max}");
        }
        let group_size = self.group_size();
        ensure!(
            sessions.is_multiple_of(group_size),
            "with a fan-out of {fan_out}, sessions talk in groups of {group_size}, so --sessions must be a multiple of that"
        );
        ensure!(
            (1..=(sessions / group_size) as usize).contains(&threads),
            "each of {threads} threads needs at least {group_size} sessions, and there are {sessions}"
        );
        ensure!(routes >= sessions, "--routes is {routes}, and each of the {sessions} sessions needs one");
        let min = messages::min_bytes(fan_out);
        let block = if fan_out > 1 { messages::SHORT_BLOCK.len() } else { 0 };
        let max = matip::MAX_PAYLOAD - batap::TRAILER_LEN - block;
        ensure!(
            (min..=max).contains(&message_bytes),
            "--size is {message_bytes}, and with a fan-out of {fan_out} must be from {min} to {max}"
        );
        ensure!(rate.is_none_or(|rate| (1.0..=1e9).contains(&rate)), "--rate must be from 1 to 1000000000");
        Ok(())
    }
}
