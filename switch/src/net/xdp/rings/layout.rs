//! What an operator can choose of a queue's rings, the sizes that follow, and why the kernel may refuse them.

use std::io;

use anyhow::{Result, ensure};
use xdp::umem::{FrameSize, UmemCfg, UmemCfgBuilder};
use xdp::{RingConfig, RingConfigBuilder};

use crate::limits::{MAX_RING_SIZE, MIN_RING_SIZE};
use crate::net::xdp::device::Device;
use crate::net::xdp::offload;
use crate::net::xdp::startup::{PRIVILEGES, is_taken};

/// The kernel keeps this much of every buffer for itself.
pub const HEADROOM: u32 = 256;
/// Buffers for each slot of a ring: one sending, one in the RX ring, one in a zero-copy NIC's own ring.
pub const BUFFERS_PER_SLOT: u32 = 3;

#[derive(Clone, Debug)]
pub struct Options {
    /// None takes zero-copy where the driver has it; `Some(true)` insists on it.
    pub zero_copy: Option<bool>,
    /// Frames that can wait in each direction: a power of two.
    pub ring_size: u32,
    /// Bytes in a buffer, 2048 or 4096. None takes the smaller one if the MTU fits.
    pub frame_size: Option<u32>,
    /// Lets the driver say when it needs a system call. Otherwise it keeps polling, and every flush makes one.
    pub need_wakeup: bool,
    /// Runs the driver's queue from `receive` and `flush`, for up to this many frames at a time.
    pub busy_poll: Option<u16>,
    /// Leaves the TCP checksum of each frame sent to the device.
    pub checksum_offload: bool,
}

impl Options {
    /// The size of a buffer on this device. Fails if that cannot hold its MTU.
    pub fn frame_size_on(&self, device: &Device) -> Result<u32> {
        let smallest = if device.check_frames_fit(self.capacity(2048)).is_ok() { 2048 } else { 4096 };
        let bytes = self.frame_size.unwrap_or(smallest);
        ensure!(matches!(bytes, 2048 | 4096), "the frame size is {bytes}, and must be 2048 or 4096");
        device.check_frames_fit(self.capacity(bytes)).map(|()| bytes)
    }

    /// The longest frame that a buffer holds.
    pub(super) fn capacity(&self, frame_size: u32) -> u32 {
        frame_size - HEADROOM - if self.checksum_offload { offload::REQUEST_BYTES as u32 } else { 0 }
    }

    /// The memory that one queue locks.
    pub fn locked_bytes(&self, frame_size: u32) -> u64 {
        u64::from(BUFFERS_PER_SLOT * self.ring_size) * u64::from(frame_size)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            zero_copy: None,
            ring_size: 2048,
            frame_size: None,
            need_wakeup: true,
            busy_poll: None,
            checksum_offload: false,
        }
    }
}

/// The checked sizes of the buffers and the rings.
pub struct Layout {
    pub frame_size: u32,
    pub umem: UmemCfg,
    pub rings: RingConfig,
}

impl Layout {
    pub fn new(device: &Device, options: &Options) -> Result<Self> {
        let slots = options.ring_size;
        ensure!(
            slots.is_power_of_two() && (MIN_RING_SIZE..=MAX_RING_SIZE).contains(&slots),
            "the ring size is {slots}, and must be a power of two from {MIN_RING_SIZE} to {MAX_RING_SIZE}"
        );
        let bytes = options.frame_size_on(device)?;
        let frame_size = if bytes == 2048 { FrameSize::TwoK } else { FrameSize::FourK };
        let umem = UmemCfgBuilder {
            frame_size,
            frame_count: BUFFERS_PER_SLOT * slots,
            // Not `tx_checksum`: see `offload`.
            tx_timestamp: options.checksum_offload,
            ..Default::default()
        };
        let rings = RingConfigBuilder {
            rx_count: slots,
            tx_count: slots,
            fill_count: 2 * slots,
            completion_count: slots,
        };
        Ok(Self { frame_size: bytes, umem: umem.build()?, rings: rings.build()? })
    }
}

pub fn explain(error: &io::Error, device: &Device, options: &Options, layout: &Layout) -> String {
    let locked_mebibytes = options.locked_bytes(layout.frame_size).div_ceil(1 << 20);
    match error.raw_os_error() {
        _ if is_taken(error) => {
            "another AF_XDP socket holds the queue, perhaps another switch's; `ss --xdp -p` names it"
                .to_owned()
        }
        Some(libc::EPERM | libc::EACCES) => PRIVILEGES.to_owned(),
        Some(libc::ENOBUFS | libc::ENOMEM) => format!(
            "each queue locks {locked_mebibytes} MiB of memory; grant CAP_IPC_LOCK, raise the limit \
             (`ulimit -l`, or LimitMEMLOCK under systemd), or use smaller rings"
        ),
        Some(libc::EAFNOSUPPORT) => {
            "the kernel lacks CONFIG_XDP_SOCKETS, or a sandbox forbids AF_XDP; use backend = \"kernel\""
                .to_owned()
        }
        Some(libc::ENODEV) => "the interface has gone".to_owned(),
        Some(libc::ENETDOWN) => format!("the interface is down; run `ip link set {} up`", device.name),
        Some(libc::EINVAL) if options.checksum_offload => {
            "`checksum_offload` needs Linux 6.11 or later".to_owned()
        }
        _ if options.zero_copy == Some(true) => {
            format!(
                "driver {} has no zero-copy, or not with its present settings; allow copy mode",
                device.driver
            )
        }
        _ => "this needs Linux 5.11 or later, and the number of queues must not change meanwhile".to_owned(),
    }
}
