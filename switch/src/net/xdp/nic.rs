//! Takes over an interface: binds its queues, loads and attaches the program, and makes a stack for each worker.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::device::Device;
use super::exchange::Exchange;
use super::program::{Attached, Mode, Program, Rules};
use super::rings::{self, Rings};
use super::stack::{Settings, Stack};
use crate::mailbox::Bell;

#[derive(Clone, Debug)]
pub struct Options {
    pub mode: Mode,
    pub rings: rings::Options,
    pub batch: usize,
    pub window_bytes: usize,
}

impl Default for Options {
    fn default() -> Options {
        Options { mode: Mode::Auto, rings: rings::Options::default(), batch: 256, window_bytes: 32 << 10 }
    }
}

/// The program stays attached for as long as this lives.
pub struct Nic {
    pub device: Device,
    pub program: Program,
    attached: Attached,
    zero_copy: bool,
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
        // A driver turns zero-copy on only for a queue that has a program. Until its socket is registered, the
        // program drops that queue's segments, and the peer repeats them.
        let attached = program.attach(&device, options.mode)?;
        let mut ring_options = options.rings.clone();
        if attached == Attached::Generic {
            ring_options.zero_copy.get_or_insert(false);
        }
        let bells: Vec<_> = crews.iter().map(|(bell, _)| bell.clone()).collect();
        let exchange = Exchange::for_device(&bells, device.index).context("cannot start a thread")?;
        let settings = Settings {
            mac: device.mac,
            mtu: device.mtu as usize,
            listeners: rules.listeners.clone(),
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
        Ok((Nic { device, program, attached, zero_copy }, stacks))
    }

    /// The mode in force, such as "native, zero-copy".
    pub fn mode(&self) -> String {
        format!("{}, {}", self.attached, if self.zero_copy { "zero-copy" } else { "copy" })
    }
}
