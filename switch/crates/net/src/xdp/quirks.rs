//! What some drivers do that the kernel does not tell. docs/xdp.md lists the same.

#[derive(Clone, Copy, Debug)]
pub struct Quirks {
    /// In zero-copy it uses a multiple of this many bytes of each buffer, and drops longer frames.
    pub buffer_step: u32,
    /// It forgets a native program when the link goes down, while the kernel still lists it.
    pub forgets_program: bool,
    /// It has no wire, so a sender on the same machine may never finish its checksums.
    pub is_virtual: bool,
    /// It sits on a NIC that is out of reach, and gets the segments that were merged there.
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
