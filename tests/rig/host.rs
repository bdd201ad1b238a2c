//! The host under test: a guest with its NICs, the VLAN and bond above them, and a cable to the partners.
//!
//! The partners' kernel need not have VLAN and bond devices. So where those are tested, the cables lead to a
//! top-of-rack switch, which is a network namespace in the guest with NICs of its own and an uplink to the partners.

use std::ops::Deref;

use crate::guest::Guest;
use crate::partners::{self, HUB};
use crate::wait_until;

#[derive(Clone, Copy)]
pub struct Setup {
    pub driver: &'static str,
    /// QEMU's model, with its options.
    pub model: &'static str,
    pub queues: u32,
    pub mtu: u32,
    /// The options of each VLAN device, the outermost first.
    pub vlans: &'static [&'static str],
    /// The options of a bond of two NICs.
    pub bond: Option<&'static str>,
    /// The keys of the switch's `[[interface]]`.
    pub keys: &'static str,
}

pub const VIRTIO: Setup = Setup {
    driver: "virtio_net",
    model: "virtio-net-pci",
    queues: 1,
    mtu: 1500,
    vlans: &[],
    bond: None,
    keys: "",
};
/// A NIC with more queues than the guest has CPUs.
pub const VIRTIO_QUEUES: Setup = Setup { model: "virtio-net-pci,mq=on,vectors=10", queues: 4, ..VIRTIO };
/// Zero-copy needs a device that uses the DMA interface.
pub const VIRTIO_DMA: Setup = Setup { model: "virtio-net-pci,disable-legacy=on,iommu_platform=on", ..VIRTIO };
pub const VIRTIO_DMA_QUEUES: Setup =
    Setup { model: "virtio-net-pci,disable-legacy=on,iommu_platform=on,mq=on,vectors=10", ..VIRTIO_QUEUES };
pub const IGB: Setup = Setup { driver: "igb", model: "igb", ..VIRTIO };
pub const E1000E: Setup = Setup { driver: "e1000e", model: "e1000e", ..VIRTIO };
pub const VMXNET3: Setup = Setup { driver: "vmxnet3", model: "vmxnet3", ..VIRTIO };

pub const ACTIVE_BACKUP: &str = "mode active-backup";
/// The partners must learn the new MAC address, and a single announcement can be lost while the rack comes up.
pub const CHANGING_MAC: &str = "mode active-backup fail_over_mac active num_grat_arp 50";
pub const LACP: &str = "mode 802.3ad lacp_rate fast xmit_hash_policy layer3+4";
pub const STATIC: &str = "mode balance-xor";

/// LACP takes only ports that state a speed.
const RACK_MODEL: &str = "virtio-net-pci,speed=1000,duplex=full";

impl Setup {
    pub const fn jumbo(self) -> Setup {
        Setup { mtu: 9000, ..self }
    }

    pub const fn vlan(self) -> Setup {
        Setup { vlans: &["id 100"], ..self }
    }

    pub const fn two_tags(self) -> Setup {
        Setup { vlans: &["protocol 802.1ad id 7", "id 100"], ..self }
    }

    pub const fn bond(self, options: &'static str) -> Setup {
        Setup { bond: Some(options), ..self }
    }

    pub const fn keys(self, keys: &'static str) -> Setup {
        Setup { keys, ..self }
    }

    /// The host's NICs are eth0 and up.
    pub fn nics(&self) -> std::ops::Range<usize> {
        0..if self.bond.is_some() { 2 } else { 1 }
    }

    /// The interface that has the addresses.
    pub fn interface(&self) -> String {
        self.add_vlans(self.base(), "").1
    }

    /// The commands, each starting with `command`, that stack the VLAN devices on `lower`, and the name of the topmost.
    fn add_vlans(&self, lower: &str, command: &str) -> (Vec<String>, String) {
        let (mut commands, mut name) = (Vec::new(), lower.to_owned());
        for options in self.vlans {
            let upper = format!("{name}.{}", options.rsplit(' ').next().unwrap());
            commands.push(format!("{command} link {name} name {upper} up type vlan {options}"));
            name = upper;
        }
        (commands, name)
    }

    fn base(&self) -> &'static str {
        if self.bond.is_some() { "bond0" } else { "eth0" }
    }

    fn has_rack(&self) -> bool {
        !self.vlans.is_empty() || self.bond.is_some()
    }

    /// The host's NICs, and then those of the rack. Each has a root port of its own, as igb needs.
    fn devices(&self) -> Vec<String> {
        let tap = |queues| format!("tap,ifname=tap0,script=no,downscript=no,vnet_hdr=on,queues={queues}");
        let cabled = |model| self.nics().map(move |nic| (model, format!("hubport,hubid={nic}")));
        let nics: Vec<_> = match self.has_rack() {
            true => cabled(self.model).chain(cabled(RACK_MODEL)).chain([(RACK_MODEL, tap(1))]).collect(),
            false => vec![(self.model, tap(self.queues))],
        };
        let options = |(number, (model, wire))| {
            format!(
                "-device pcie-root-port,id=port{number},chassis={number} -netdev {wire},id=wire{number} \
                 -device {model},id=eth{number},bus=port{number},netdev=wire{number},romfile="
            )
        };
        nics.into_iter().enumerate().map(options).collect()
    }
}

pub struct Host {
    pub setup: Setup,
    guest: Guest,
}

impl Deref for Host {
    type Target = Guest;

    fn deref(&self) -> &Guest {
        &self.guest
    }
}

impl Host {
    pub fn boot(kernel: &str, setup: Setup) -> Host {
        Host::boot_with(kernel, setup, &[], "")
    }

    pub fn boot_with(kernel: &str, setup: Setup, devices: &[String], parameters: &str) -> Host {
        let rack = if setup.has_rack() { ",virtio_net,8021q,bonding,bridge" } else { "" };
        let parameters = format!("drivers={}{rack} {parameters}", setup.driver);
        let host =
            Host { guest: Guest::boot(kernel, &[&setup.devices(), devices].concat(), &parameters), setup };
        partners::set_up(&host.outside, setup.mtu);
        if setup.has_rack() {
            host.build_rack();
        }
        host.build_interface();
        host
    }

    /// Sets up the bond, VLANs and addresses. Call this again after the NICs have been removed and have come back.
    pub fn build_interface(&self) {
        let (setup, mut lines) = (&self.setup, Vec::new());
        let (base, mtu) = (setup.base(), setup.mtu);
        if let Some(options) = setup.bond {
            lines.push(format!("ip link set bond0 type bond miimon 100 {options}"));
            lines.extend(setup.nics().map(|nic| format!("ip link set eth{nic} master bond0")));
        }
        lines.push(format!("ip link set {base} mtu {mtu} up"));
        lines.extend(setup.add_vlans(base, "ip link add").0);
        self.run(&lines.join("; "));
        self.add_addresses(&setup.interface());
    }

    pub fn add_addresses(&self, interface: &str) {
        let [ipv4, ipv6] = HUB;
        self.run(&format!(
            "echo 1 > /proc/sys/net/ipv6/conf/{interface}/keep_addr_on_down; \
             ip address add {ipv4}/24 dev {interface}; ip address add {ipv6}/64 dev {interface} nodad"
        ));
    }

    fn build_rack(&self) {
        let (setup, count) = (&self.setup, self.setup.nics().len());
        let mtu = setup.mtu;
        let mut ports: Vec<_> = (count..2 * count).map(|nic| format!("eth{nic}")).collect();
        let uplink = format!("eth{}", 2 * count);
        let mut lines = vec!["netns add rack".to_owned()];
        lines.extend(ports.iter().chain([&uplink]).map(|nic| format!("link set {nic} mtu {mtu} netns rack")));
        let mut inside = Vec::new();
        if let Some(options @ (LACP | STATIC)) = setup.bond {
            inside.push(format!("add lag mtu {mtu} type bond miimon 100 {options}"));
            inside.extend(ports.iter().map(|port| format!("set {port} master lag")));
            ports = vec!["lag".into()];
        }
        inside.push("add fabric up type bridge".into());
        for port in ports {
            inside.push(format!("set {port} up"));
            let (commands, top) = setup.add_vlans(&port, "add");
            inside.extend(commands.into_iter().chain([format!("set {top} master fabric")]));
        }
        inside.push(format!("set {uplink} master fabric up"));
        lines.extend(inside.iter().map(|line| format!("-n rack link {line}")));
        self.run(&format!("ip {}", lines.join("; ip ")));
    }

    /// Waits until every interface that is up has a carrier.
    pub fn expect_carrier(&self) {
        wait_until("there is a carrier", || {
            let links = self.run("ip -oneline link show up");
            links.lines().all(|link| link.contains("LOWER_UP") && !link.contains("NO-CARRIER"))
        });
    }

    /// Plugs in or pulls out the cable of one of the host's NICs.
    pub fn set_cable(&self, nic: usize, plugged: bool) {
        self.set_link(&format!("eth{nic}"), plugged);
        if self.setup.has_rack() {
            self.set_link(&format!("eth{}", self.setup.nics().len() + nic), plugged);
        }
    }

    /// Unbinds a NIC from its driver, and returns its PCI address.
    pub fn unbind(&self, nic: &str) -> String {
        let slot = self.run(&format!("basename $(readlink /sys/class/net/{nic}/device)"));
        self.run(&format!("echo {slot} > /sys/bus/pci/drivers/{}/unbind", self.setup.driver));
        slot
    }

    pub fn bind(&self, slot: &str) {
        self.run(&format!("echo {slot} > /sys/bus/pci/drivers/{}/bind", self.setup.driver));
    }

    /// All that `ethtool` and `ip` say of how the NICs are set up.
    pub fn settings(&self) -> String {
        let of_nic = |nic| {
            format!(
                "for part in k l g; do ethtool -$part eth{nic} || :; done; cat /sys/class/net/eth{nic}/mtu"
            )
        };
        self.run(&self.setup.nics().map(of_nic).collect::<Vec<_>>().join("; "))
    }
}
