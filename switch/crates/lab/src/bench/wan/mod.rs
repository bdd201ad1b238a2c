//! Measures one session across a long, lossy or narrow path, between the switch and a peer on a kernel socket.
//!
//! The session under test crosses the test bed's forwarder. Its messages come from, or go to, a second session on the
//! switch's own loopback. Nothing here spins, so several trials can run side by side.

mod bulk_flow;
mod cubic;
mod endpoint;
mod transfer;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use matip_common::limits::MAX_BENCH_WINDOW;
use matip_wire::matip;
use serde::Serialize;

use self::bulk_flow::BulkFlow;
use self::endpoint::Endpoint;
use self::transfer::Transfer;
use super::protocol::Matip;
use super::site::{self, SocketKind};
use super::{RunConfig, switch};
use crate::bed::{Bed, BedOptions, Bottleneck, Faults, Side};
use crate::process::SwitchProcess;

/// The number of the session that crosses the path, and of the one on loopback.
const DISTANT: u32 = 0;
const LOCAL: u32 = 1;
/// The most messages that may be undelivered. With BATAP, one window is in flight and another waits at the switch.
const BATAP_BACKLOG: u64 = 2 * MAX_BENCH_WINDOW as u64;
/// Without BATAP it is 10 MB, which is more than a link may have in flight, and than a Linux send buffer grows to.
const PLAIN_BACKLOG: u64 = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The switch sends.
    Outward,
    /// The peer sends.
    Inward,
}

/// A path, and the session that crosses it.
#[derive(Clone, Copy, Debug)]
pub struct WanCase {
    pub direction: Direction,
    pub round_trip: Duration,
    /// The share of frames that are lost in each direction, from 0 to 1.
    pub loss: f64,
    /// Whether the session uses BATAP, with the widest window.
    pub batap: bool,
    /// A narrow link, which the session shares with one bulk flow between kernel sockets in the same direction.
    pub shared_link: Option<Bottleneck>,
}

/// The field names are part of `--json`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct WanTrial {
    /// Verified deliveries.
    pub messages_per_second: f64,
    /// The TCP payload that carried them, MATIP's framing included.
    pub bits_per_second: f64,
    /// The TCP payload of the flow that shares the link.
    pub bulk_flow_bits_per_second: Option<f64>,
    /// The messages of the whole trial, warm-up included.
    pub verified: u64,
}

impl WanTrial {
    /// The session's part of what crossed a shared link, from 0 to 1.
    pub fn share(&self) -> Option<f64> {
        self.bulk_flow_bits_per_second.map(|other| self.bits_per_second / (self.bits_per_second + other))
    }
}

impl WanCase {
    /// Measures the `matip` binary at `program` once. Fails unless every message arrives once, in order and unchanged.
    /// Trials with the same `seed` lose the same frames, counted from the first.
    pub fn trial(
        &self,
        program: &Path,
        backend: SocketKind,
        seed: u64,
        config: &RunConfig,
    ) -> Result<WanTrial> {
        let (delay, bottleneck) = (self.round_trip / 2, self.shared_link);
        let faults = Faults { loss: self.loss, delay, bottleneck, seed, ..Faults::default() };
        let bed = Bed::new(BedOptions { faults: Some(faults), ..BedOptions::default() })?;
        let folder = site::scratch_folder(config)?;
        let configuration = self.configuration(&bed, backend, &config.server_cores);
        let switch = SwitchProcess::start(program, &configuration, folder.path(), Some(&bed.switch))?;
        let [wan, loopback] = [0, 1].map(|listener| switch.ready.listeners[listener].address);

        if backend == SocketKind::Kernel {
            cubic::select_in_process(switch.pid(), wan)?;
        }
        let open = |side: &Side, address, session, batap: bool| {
            let stream = cubic::connect(side, address, config.timeout)?;
            Endpoint::open(stream, Matip::new(session, batap.then_some(MAX_BENCH_WINDOW)), session, config)
        };
        let (distant, local) =
            (open(&bed.peers, wan, DISTANT, self.batap)?, open(&bed.switch, loopback, LOCAL, true)?);
        if backend == SocketKind::Kernel {
            cubic::check_in_process(switch.pid(), wan)?;
        }

        let ([sender, receiver], [source, sink]) = match self.direction {
            Direction::Outward => ([local, distant], [&bed.switch, &bed.peers]),
            Direction::Inward => ([distant, local], [&bed.peers, &bed.switch]),
        };
        let bulk_flow =
            self.shared_link.map(|_| BulkFlow::start(source, sink, config.timeout)).transpose()?;
        let backlog = if self.batap { BATAP_BACKLOG } else { PLAIN_BACKLOG };
        let trial = measure(Transfer::new(sender, receiver, backlog, config), bulk_flow, config)?;
        let overflowed = bed.forwarder_counts().overflowed;
        ensure!(overflowed == 0, "the forwarder could not keep up, and lost {overflowed} frames");
        Ok(trial)
    }

    /// Leaves everything at its default but the worker's core, the listeners and the links' BATAP settings.
    fn configuration(&self, bed: &Bed, backend: SocketKind, cores: &[usize]) -> String {
        let address = SocketAddr::from((bed.switch.ipv4[0], matip::PORT));
        let backend = match backend {
            SocketKind::Xdp => format!("backend = 'xdp'\ninterface = '{}'", bed.switch.interface),
            SocketKind::Kernel => "backend = 'kernel'".to_owned(),
        };
        let link_configs =
            [self.batap, true].map(|batap| switch::link_config(batap.then_some(MAX_BENCH_WINDOW)));
        let sources = [bed.peers.ipv4[0], Ipv4Addr::LOCALHOST].map(IpAddr::from);
        format!(
            "cores = {cores:?}\n[[listen]]\naddress = '{address}'\n{backend}\n\
             [[listen]]\naddress = '127.0.0.1:0'\nbackend = 'kernel'\n{}",
            switch::links(&sources, &link_configs, 2)
        )
    }
}

fn measure(mut transfer: Transfer<'_>, bulk_flow: Option<BulkFlow>, config: &RunConfig) -> Result<WanTrial> {
    let bulk_bytes = || bulk_flow.as_ref().map(BulkFlow::received_bytes);
    let (first, bulk_first) = (transfer.run_for(config.warm_up)?, bulk_bytes());
    let (last, bulk_last) = (transfer.run_for(config.duration)?, bulk_bytes());
    bulk_flow.map(BulkFlow::stop).transpose()?;
    let per_second = |count: u64| count as f64 / (last.at - first.at).as_secs_f64();
    Ok(WanTrial {
        messages_per_second: per_second(last.messages - first.messages),
        bits_per_second: 8.0 * per_second(last.bytes - first.bytes),
        bulk_flow_bits_per_second: bulk_first
            .zip(bulk_last)
            .map(|(first, last)| 8.0 * per_second(last - first)),
        verified: transfer.drain()?,
    })
}
