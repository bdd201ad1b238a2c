//! Takes over an interface: binds its queues, loads and attaches the program, and makes a stack for each worker.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::device::{Device, Offloads};
use super::exchange::Exchange;
use super::half_open::Prefixes;
use super::program::{Attached, Mode, Program, Rules};
use super::rings::{self, Rings};
use super::stack::{Settings, Stack};
use crate::mailbox::Bell;
use crate::net::netdev::{self, Features};

#[derive(Clone, Debug)]
pub struct Options {
    pub mode: Mode,
    pub rings: rings::Options,
    pub batch: usize,
    pub window_bytes: usize,
    /// The local addresses that are on a VLAN, and its number.
    pub vlans: Vec<(IpAddr, u16)>,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            mode: Mode::Auto,
            rings: rings::Options::default(),
            batch: 64,
            window_bytes: 32 << 10,
            vlans: Vec::new(),
        }
    }
}

/// The controls in force, under their names in the configuration.
#[derive(Clone, Debug, Serialize)]
pub struct Controls {
    pub zero_copy: bool,
    pub need_wakeup: bool,
    pub busy_poll: bool,
    pub busy_poll_budget: Option<u16>,
    pub ring_size: u32,
    pub batch_size: usize,
    pub frame_size: u32,
    pub tcp_window: usize,
    pub checksum_offload: bool,
}

/// The program stays attached for as long as this lives.
pub struct Nic {
    pub device: Device,
    pub program: Program,
    pub controls: Controls,
    attached: Attached,
}

impl Nic {
    /// `crews` gives each stack's bell and its queues, of which it needs at least one.
    pub fn open(
        device: Device,
        rules: &Rules,
        options: &Options,
        crews: &[(Arc<Bell>, Vec<u32>)],
    ) -> Result<(Nic, Vec<Stack<Rings>>)> {
        let mut program = Program::load(rules)?;
        // A socket can be bound for zero-copy beside a generic program, and is then of no use.
        let insists = options.mode == Mode::Auto && options.rings.zero_copy == Some(true);
        // A driver turns zero-copy on only for a queue that has a program. Until its socket is registered, the
        // program drops that queue's segments, and the peer repeats them.
        let attached = program.attach(&device, if insists { Mode::Native } else { options.mode })?;
        let mut ring_options = options.rings.clone();
        if attached == Attached::Generic {
            ring_options.zero_copy.get_or_insert(false);
        }
        let bells: Vec<_> = crews.iter().map(|(bell, _)| bell.clone()).collect();
        let exchange = Exchange::for_device(&bells, device.index, &options.vlans)
            .context("cannot start looking up next hops")?;
        let settings = Settings {
            mac: device.mac,
            mtu: device.mtu as usize,
            listeners: rules.listeners.clone(),
            allowed: Arc::new(Prefixes::new(&rules.allowed)),
            vlans: options.vlans.clone(),
            batch: options.batch,
            window_bytes: options.window_bytes,
            trust_unfinished_checksums: device.driver == "veth",
        };
        let mut stacks = Vec::new();
        for (number, (_, queues)) in crews.iter().enumerate() {
            let bind = |&queue| {
                let rings = Rings::bind(&device, queue, &ring_options)?;
                program.register(queue, &rings).map(|()| rings)
            };
            let ports = queues.iter().map(bind).collect::<Result<_>>()?;
            stacks.push(Stack::new(ports, settings.clone(), exchange.clone(), number)?);
        }
        let zero_copy = stacks.iter().flat_map(Stack::ports).all(Rings::zero_copy);
        if ring_options.checksum_offload {
            let (features, offloads) = (netdev::features(device.index).ok(), device.offloads()?);
            check_checksum_offload(&device, zero_copy, features, offloads)?;
        }
        let controls = Controls {
            zero_copy,
            need_wakeup: ring_options.need_wakeup,
            busy_poll: ring_options.busy_poll.is_some(),
            busy_poll_budget: ring_options.busy_poll,
            ring_size: ring_options.ring_size,
            batch_size: options.batch.min(ring_options.ring_size as usize),
            frame_size: ring_options.frame_size_on(&device)?,
            tcp_window: options.window_bytes,
            checksum_offload: ring_options.checksum_offload,
        };
        Ok((Nic { device, program, controls, attached }, stacks))
    }

    /// The mode in force, such as "native, zero-copy".
    pub fn mode(&self) -> String {
        format!("{}, {}", self.attached, if self.controls.zero_copy { "zero-copy" } else { "copy" })
    }
}

/// The kernel refuses no request for a checksum. A zero-copy driver that does not know of them sends the frame
/// unfinished, and in copy mode the kernel quietly does the work itself.
pub fn check_checksum_offload(
    device: &Device,
    zero_copy: bool,
    features: Option<Features>,
    offloads: Offloads,
) -> Result<()> {
    let Device { name, driver, .. } = device;
    if zero_copy {
        ensure!(
            features.is_some_and(|features| features.transmit_checksum),
            "driver {driver} cannot offload checksums in zero-copy mode; remove `checksum_offload`"
        );
    } else {
        // Its frames are built in a way of their own, on which older kernels pass the request over.
        ensure!(
            driver != "virtio_net",
            "driver {driver} may send copied frames without their checksum; remove `checksum_offload`"
        );
        ensure!(
            offloads.transmit_checksum,
            "{name} does not offload checksums; run `ethtool -K {name} tx on`, or remove `checksum_offload`"
        );
    }
    Ok(())
}
