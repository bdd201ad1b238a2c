//! Driver behaviour that the kernel does not report. docs/xdp.md has the same list.

#[derive(Clone, Copy, Debug)]
pub struct Quirks {
    /// In zero-copy mode the driver rounds a buffer's size down to a multiple of this, and drops longer frames.
    pub buffer_step: u32,
    /// The driver forgets a native program when the link goes down, although the kernel still lists the program.
    pub forgets_program: bool,
    /// The device is virtual, so a sender on the same machine may leave its checksums unfinished.
    pub is_virtual: bool,
    /// The device sits on a NIC that the switch cannot attach to, and gets the segments that GRO has merged there.
    pub is_stacked: bool,
}

impl Quirks {
    pub fn of(driver: &str) -> Quirks {
        let is_stacked = matches!(driver, "macvlan" | "ipvlan" | "802.1Q VLAN Support" | "vxlan" | "geneve");
        Quirks {
            buffer_step: if matches!(driver, "igb" | "igc" | "ixgbe") { 1024 } else { 128 },
            forgets_program: driver == "vmxnet3",
            is_virtual: is_stacked || matches!(driver, "veth" | "virtio_net" | "tun" | "vif"),
            is_stacked,
        }
    }
}
