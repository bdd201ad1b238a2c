//! Takes over an uplink: loads and attaches the program, binds the queues, and makes a stack for each worker.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use matip_common::mailbox::Waker;
use matip_common::text::shell_word;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::device::{Device, Offloads};
use super::handoff::FlowHandoff;
use super::next_hop::{LocalAddress, Resolver};
use super::program::{AttachMode, Program, SteeringRules};
use super::rings::{self, BufferLayout, RingOptions, Rings};
use super::stack::{EndpointSettings, Stack, StackSettings};
use super::startup::{SetupError, Unavailable, is_taken};
use super::uplink::Uplink;
use crate::interfaces::Interfaces;

/// Every driver with native XDP supports this MTU.
pub const USUAL_MTU: u32 = 1500;
/// Advice for drivers that report no native XDP or zero-copy until these conditions hold.
pub const NATIVE_NEEDS: &str = "some drivers need `lro` and `rx-gro-hw` off (`ethtool -K`), \
    at most half their channels (`ethtool -L`), or an MTU of 1500";

/// The XDP mode that the operator asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// Native if the driver supports it reliably, and generic otherwise.
    #[default]
    Auto,
    Native,
    Generic,
}

#[derive(Clone, Debug)]
pub struct XdpOptions {
    pub mode: Mode,
    pub rings: RingOptions,
    pub batch: usize,
    pub window_bytes: usize,
}

impl Default for XdpOptions {
    fn default() -> XdpOptions {
        let window_bytes = EndpointSettings::default().window_bytes;
        XdpOptions { mode: Mode::Auto, rings: RingOptions::default(), batch: 64, window_bytes }
    }
}

impl XdpOptions {
    /// Whether the options rule out generic mode.
    pub fn insists_on_native(&self) -> bool {
        self.mode == Mode::Native || self.rings.zero_copy == Some(true)
    }

    pub fn tries_native(&self, device: &Device) -> bool {
        self.insists_on_native() || (self.mode == Mode::Auto && !device.quirks().forgets_program)
    }

    /// The zero-copy layout to try in native mode, if any. Fails if zero-copy is required and is known not to work.
    pub fn zero_copy_layout(&self, device: &Device, base: &str) -> Result<Option<BufferLayout>, SetupError> {
        let is_offered = device.features.is_none_or(|features| features.zero_copy);
        let (layout, driver) = (self.rings.zero_copy_on(device), &device.driver);
        let refuse = |check, cause: &str| Err(SetupError::new(check, format!("driver {driver} {cause}")));
        match self.rings.zero_copy {
            Some(false) => Ok(None),
            None => Ok(layout.filter(|_| is_offered)),
            Some(true) if !is_offered => refuse(
                "driver",
                &format!("has no zero-copy as it is set up; allow copy mode, or note that {NATIVE_NEEDS}"),
            ),
            Some(true) if layout.is_some() => Ok(layout),
            Some(true) if device.mtu > USUAL_MTU => Err(mtu_error(device, base, "zero-copy")),
            Some(true) => refuse("mtu", "needs larger frames for zero-copy; remove `frame_size`"),
        }
    }
}

/// The error for a driver that lacks `mode` at the device's MTU, which is set on `base`: the device or its bond.
pub fn mtu_error(device: &Device, base: &str, mode: &str) -> SetupError {
    let Device { name, driver, mtu, .. } = device;
    SetupError::new("mtu", format!("{name} has an MTU of {mtu}, at which driver {driver} has no {mode}"))
        .fixed_by([format!("ip link set dev {} mtu {USUAL_MTU}", shell_word(base))])
}

/// The XDP settings in force, under their names in the configuration, and the values that follow from them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AppliedSettings {
    pub zero_copy: bool,
    pub need_wakeup: bool,
    pub busy_poll: bool,
    pub busy_poll_budget: Option<u16>,
    pub ring_size: u32,
    pub batch_size: usize,
    pub frame_size: u32,
    pub tcp_window: usize,
    pub checksum_offload: bool,
    pub multi_buffer: bool,
    pub mtu: u32,
}

/// A receive queue of one of an uplink's devices.
#[derive(Clone, Copy, Debug)]
pub struct NicQueue {
    pub device: usize,
    pub number: u32,
}

/// An uplink with the XDP program attached. The program stays attached for as long as this lives.
pub struct Attachment {
    /// The devices' queue counts are those read after attaching.
    pub uplink: Uplink,
    pub program: Program,
    /// The mode in force on each device.
    pub attached: Vec<AttachMode>,
    /// The zero-copy layout of each device, until its driver has refused it.
    zero_copy: Vec<Option<BufferLayout>>,
    /// The layout of each socket that has been bound.
    layouts: Vec<BufferLayout>,
    has_multi_buffer: bool,
    options: XdpOptions,
    rules: SteeringRules,
}

impl Attachment {
    /// Attaches the program. This comes before any socket, because a driver enables zero-copy only on a queue that has
    /// a program. Until a queue has its socket, the program drops our segments there and the peer retransmits them.
    pub fn new(mut uplink: Uplink, rules: SteeringRules, options: XdpOptions) -> Result<Attachment> {
        let mut program = Program::load(&rules)?;
        let has_multi_buffer = rings::has_multi_buffer()?;
        check_devices(&uplink, has_multi_buffer)?;
        let layout_of = |device| options.zero_copy_layout(device, &uplink.base.name);
        let mut zero_copy = uplink.devices.iter().map(layout_of).collect::<Result<Vec<_>, _>>()?;
        let copying = options.rings.copying(uplink.base.mtu, has_multi_buffer);
        program.set_devices(&uplink.devices, (copying.mtu < uplink.base.mtu).then_some(copying.mtu))?;

        let mut attached = Vec::new();
        for (device, zero_copy) in uplink.devices.iter().zip(&mut zero_copy) {
            let how =
                attach(&mut program, device, &uplink, &options, has_multi_buffer && device.mtu > USUAL_MTU)?;
            zero_copy.take_if(|_| how == AttachMode::Generic);
            attached.push(how);
        }
        // virtio_net adds queues for a program, and receives on those too.
        for device in &mut uplink.devices {
            *device = Device::find(&device.name)?;
        }
        let layouts = Vec::new();
        Ok(Attachment { uplink, program, attached, zero_copy, layouts, has_multi_buffer, options, rules })
    }

    /// Binds an AF_XDP socket to a queue, and registers it with the program.
    pub fn bind(&mut self, queue: NicQueue) -> Result<Rings> {
        let (device, options) = (&self.uplink.devices[queue.device], &self.options.rings);
        let bind = |layout| Rings::bind(device, queue.number, options, layout);
        let copying = || bind(options.copying(device.mtu, self.has_multi_buffer));
        let rings = match self.zero_copy[queue.device].map(bind) {
            Some(Err(error)) if options.zero_copy.is_none() => {
                // If the driver did not claim to have zero-copy, the failure is not worth logging.
                if device.features.is_some() {
                    info!("using copy mode: {error:#}");
                }
                self.zero_copy[queue.device] = None;
                copying()
            }
            outcome => outcome.unwrap_or_else(copying),
        }?;
        if options.checksum_offload {
            check_checksum_offload(device, rings.layout().zero_copy, device.offloads()?)?;
        }
        self.program.register(queue, &rings)?;
        self.layouts.push(rings.layout());
        Ok(rings)
    }

    /// Makes a stack for each of the `workers`, given as its waker and its queues, at least one on every device.
    pub fn stacks(
        &mut self,
        workers: &[(Arc<Waker>, Vec<NicQueue>)],
        sources: Vec<LocalAddress>,
    ) -> Result<Vec<Stack<Rings>>> {
        let wakers: Vec<_> = workers.iter().map(|(waker, _)| waker.clone()).collect();
        let mut resolver = Resolver::new(self.uplink.clone(), sources);
        let handoff = FlowHandoff::new(&wakers, move |key| resolver.resolve(key))
            .context("cannot start looking up next hops")?;
        handoff.set_active_devices(self.uplink.active(&Interfaces::read()?));

        let rings = self.bind_all(workers).or_else(|error| {
            // The first queues' larger frames may have used up the memory that can be locked.
            if self.options.rings.zero_copy.is_some() || !self.layouts.iter().any(|layout| layout.zero_copy) {
                return Err(error);
            }
            info!("using copy mode on every queue: {error:#}");
            self.layouts.clear();
            self.zero_copy.fill(None);
            self.bind_all(workers)
        })?;
        let tcp = EndpointSettings {
            mtu: self.controls().mtu as usize,
            listeners: self.rules.listeners.clone(),
            window_bytes: self.options.window_bytes,
            ..EndpointSettings::default()
        };
        let trust_unfinished_checksums = self.uplink.devices.iter().all(|device| device.quirks().is_virtual);
        let stack = |(number, rings): (usize, _)| {
            let devices = workers[number].1.iter().map(|queue| queue.device).collect();
            let (tcp, batch) = (tcp.clone(), self.options.batch);
            let settings = StackSettings { tcp, devices, batch, trust_unfinished_checksums };
            Ok(Stack::new(rings, settings, handoff.clone(), number)?)
        };
        rings.into_iter().enumerate().map(stack).collect()
    }

    fn bind_all(&mut self, workers: &[(Arc<Waker>, Vec<NicQueue>)]) -> Result<Vec<Vec<Rings>>> {
        workers.iter().map(|(_, queues)| queues.iter().map(|&queue| self.bind(queue)).collect()).collect()
    }

    /// Where the sockets differ, this reports the least capable.
    pub fn controls(&self) -> AppliedSettings {
        let (XdpOptions { rings, batch, window_bytes, .. }, layouts) = (&self.options, self.layouts.iter());
        AppliedSettings {
            zero_copy: layouts.clone().all(|layout| layout.zero_copy),
            need_wakeup: rings.need_wakeup,
            busy_poll: rings.busy_poll.is_some(),
            busy_poll_budget: rings.busy_poll,
            ring_size: rings.ring_size,
            batch_size: (rings.ring_size as usize).min(*batch),
            frame_size: layouts.clone().map(|layout| layout.frame_size).min().unwrap_or(0),
            tcp_window: *window_bytes,
            checksum_offload: rings.checksum_offload,
            multi_buffer: layouts.clone().all(|layout| layout.multi_buffer),
            mtu: layouts.map(|layout| layout.mtu).fold(self.uplink.mtu(), u32::min),
        }
    }

    /// The mode in force, such as "native, zero-copy".
    pub fn mode(&self) -> String {
        let is_generic = self.attached.contains(&AttachMode::Generic);
        let how = if is_generic { AttachMode::Generic } else { AttachMode::Native };
        format!("{how}, {}", if self.controls().zero_copy { "zero-copy" } else { "copy" })
    }

    /// The driver of the first device.
    pub fn driver(&self) -> &str {
        &self.uplink.devices[0].driver
    }
}

/// Assigns the `chosen` queues of each device, or else all its queues, round robin to at most `workers` workers. A
/// worker that gets any queue has one on every device, so that its connections survive a bond's failover.
pub fn assign_queues(
    devices: &[Device],
    chosen: Option<&[u32]>,
    workers: usize,
) -> Result<Vec<Vec<NicQueue>>> {
    let served = |device: &Device| chosen.map_or_else(|| (0..device.queues).collect(), <[u32]>::to_vec);
    let workers = devices.iter().map(|device| served(device).len()).fold(workers, usize::min);
    let mut assigned = vec![Vec::new(); workers];
    for (index, device @ &Device { ref name, queues: count, .. }) in devices.iter().enumerate() {
        for (number, worker) in served(device).into_iter().zip((0..workers).cycle()) {
            ensure!(number < count, "`queues` names queue {number}, and {name} has {count}, numbered from 0");
            assigned[worker].push(NicQueue { device: index, number });
        }
    }
    Ok(assigned)
}

pub fn check_devices(uplink: &Uplink, has_multi_buffer: bool) -> Result<(), SetupError> {
    let stacked = uplink.devices.iter().find(|device| device.quirks().is_stacked && !has_multi_buffer);
    let Some(Device { name, .. }) = stacked else { return Ok(()) };
    let cause = format!(
        "the NIC under {name} merges segments into frames that AF_XDP cannot take before Linux 6.6; \
         name that NIC, or use backend = \"kernel\""
    );
    Err(SetupError::new("interface", cause))
}

fn attach(
    program: &mut Program,
    device: &Device,
    uplink: &Uplink,
    options: &XdpOptions,
    multi_buffer: bool,
) -> Result<AttachMode> {
    let mut attach = |how| program.attach(device, how, multi_buffer).map(|()| how);
    if options.tries_native(device) {
        let Err(error) = attach(AttachMode::Native) else { return Ok(AttachMode::Native) };
        let is_final = is_taken(&error) || error.kind() == io::ErrorKind::PermissionDenied;
        let error = explain(&error, device, uplink, AttachMode::Native);
        if is_final || options.insists_on_native() {
            return Err(error);
        }
        warn!("using generic XDP, which is slower: {error:#}");
    }
    attach(AttachMode::Generic).map_err(|error| explain(&error, device, uplink, AttachMode::Generic))
}

fn explain(error: &io::Error, device: &Device, uplink: &Uplink, how: AttachMode) -> anyhow::Error {
    let Device { name, driver, .. } = device;
    let has_native = device.features.map(|features| features.native);
    let cause = match error.raw_os_error() {
        _ if is_taken(error) => anyhow!(
            "another XDP program is attached, perhaps another switch's; `ip link show {name}` names it. \
             Stop its owner, or remove it with `ip link set {name} xdp off`"
        ),
        Some(libc::EPERM) => Unavailable::not_permitted("do so").into(),
        Some(libc::ENODEV) => anyhow!("the interface has gone"),
        _ if how == AttachMode::Generic => anyhow!("this needs Linux 5.10 or later"),
        _ if device.mtu > USUAL_MTU && has_native != Some(false) => {
            mtu_error(device, &uplink.base.name, "native XDP").into()
        }
        _ => anyhow!("driver {driver} has no native XDP as it is set up; {NATIVE_NEEDS}"),
    };
    cause.context(format!("cannot attach the XDP program to {name} in {how} mode ({error})"))
}

/// Fails if checksum offload would not work, which the kernel never reports. A zero-copy driver without the feature
/// sends the frame with its checksum unfinished, and in copy mode the kernel silently computes the checksum itself.
pub fn check_checksum_offload(
    device: &Device,
    zero_copy: bool,
    offloads: Offloads,
) -> Result<(), SetupError> {
    let Device { name, driver, features, .. } = device;
    let refuse = |cause: String| SetupError::new("checksum offload", cause);
    let blame_driver = |what| Err(refuse(format!("driver {driver} {what}; remove `checksum_offload`")));
    match zero_copy {
        true if features.is_some_and(|features| features.transmit_checksum) => Ok(()),
        true => blame_driver("cannot offload checksums in zero-copy mode"),
        // virtio_net builds its frames on a path of its own, on which older kernels ignore the request.
        false if driver == "virtio_net" => blame_driver("may send copied frames without their checksum"),
        false if offloads.transmit_checksum => Ok(()),
        false => Err(refuse(format!("{name} does not offload checksums, which `checksum_offload` needs"))
            .fixed_by([format!("ethtool -K {} tx on", shell_word(name))])),
    }
}
