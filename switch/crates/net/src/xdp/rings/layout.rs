//! The operator's options for a queue's rings, and the buffer layout that follows from them, the MTU and the driver.

use anyhow::{Result, ensure};
use matip_common::limits::{MAX_RING_SIZE, MIN_RING_SIZE};

use crate::xdp::device::Device;

/// The kernel keeps this much of every buffer for itself.
pub const HEADROOM: u32 = 256;
/// Each ring slot needs three buffers: one being sent, one in the RX ring, and one in a zero-copy NIC's own ring.
pub const BUFFERS_PER_SLOT: u32 = 3;
/// The length of an Ethernet header with two VLAN tags.
pub const LINK_HEADERS: u32 = 22;
/// A NIC that writes into the buffer itself may count the frame check sequence too.
const CHECK_SEQUENCE: u32 = 4;

#[derive(Clone, Debug)]
pub struct RingOptions {
    /// `None` uses zero-copy if the driver has it, and `Some(true)` requires it.
    pub zero_copy: Option<bool>,
    /// How many frames can wait in each direction. It must be a power of two.
    pub ring_size: u32,
    /// The size of a buffer, 2048 or 4096. `None` takes 2048 in copy mode if the MTU fits, and 4096 otherwise.
    pub frame_size: Option<u32>,
    /// Lets the driver say when it needs a system call. Otherwise it keeps polling, and every flush makes one.
    pub need_wakeup: bool,
    /// Polls the driver from `receive` and `flush`, for up to this many frames at a time.
    pub busy_poll: Option<u16>,
    /// Leaves the TCP checksum of each frame sent to the device.
    pub checksum_offload: bool,
}

impl Default for RingOptions {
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

/// The mode and buffer size with which a socket is bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferLayout {
    pub zero_copy: bool,
    /// Whether a frame may span several buffers.
    pub multi_buffer: bool,
    pub frame_size: u32,
    /// The longest packet that the socket carries, which may be below the device's MTU.
    pub mtu: u32,
}

impl RingOptions {
    pub(super) fn check(&self) -> Result<()> {
        let (slots, bytes) = (self.ring_size, self.frame_size.unwrap_or(2048));
        ensure!(
            slots.is_power_of_two() && (MIN_RING_SIZE..=MAX_RING_SIZE).contains(&slots),
            "the ring size is {slots}, and must be a power of two from {MIN_RING_SIZE} to {MAX_RING_SIZE}"
        );
        ensure!(matches!(bytes, 2048 | 4096), "the frame size is {bytes}, and must be 2048 or 4096");
        Ok(())
    }

    /// The layout for copy mode. It works with any MTU, because only the switch's frames reach these buffers and TCP
    /// can ask for shorter ones. `multi_buffer` is used whenever the kernel has it, since a virtual device may deliver
    /// frames beyond its MTU.
    pub fn copying(&self, device_mtu: u32, multi_buffer: bool) -> BufferLayout {
        let holds = |frame_size: u32| frame_size.saturating_sub(HEADROOM + LINK_HEADERS);
        let frame_size = self.frame_size.unwrap_or(if device_mtu <= holds(2048) { 2048 } else { 4096 });
        let mtu = if multi_buffer { device_mtu } else { device_mtu.min(holds(frame_size)) };
        BufferLayout { zero_copy: false, multi_buffer, frame_size, mtu }
    }

    /// The layout for zero-copy mode, in which the kernel's frames land in these buffers too. So this returns `None`
    /// unless the whole MTU fits in as many buffers as the driver can chain.
    pub fn zero_copy_on(&self, device: &Device) -> Option<BufferLayout> {
        let (frame_size, step) = (self.frame_size.unwrap_or(4096), device.quirks().buffer_step);
        let capacity = frame_size.saturating_sub(HEADROOM) / step * step;
        let buffers = (device.mtu + LINK_HEADERS + CHECK_SEQUENCE).div_ceil(capacity.max(1));
        let chained = device.features.map_or(1, |features| features.zero_copy_buffers.max(1));
        let layout = BufferLayout { zero_copy: true, multi_buffer: buffers > 1, frame_size, mtu: device.mtu };
        (buffers <= chained).then_some(layout)
    }

    /// The memory that one queue locks.
    pub fn locked_bytes(&self, frame_size: u32) -> u64 {
        u64::from(BUFFERS_PER_SLOT * self.ring_size) * u64::from(frame_size)
    }
}
