//! The NICs underneath the interfaces that listeners name.
//!
//! The XDP program has to run where frames arrive. On a VLAN device it would see them after the NIC has merged them,
//! and a socket on a bond does not receive from the members. A NIC takes one program, so its VLANs share an [`Uplink`].

use anyhow::{Context, Result, bail, ensure};
use matip_common::limits::MAX_BOND_MEMBERS;
use matip_common::text::shell_word;
use netlink_packet_route::link::BondMode::{ActiveBackup, BalanceRr, BalanceXor, Ieee8023Ad};
use netlink_packet_route::link::InfoKind;

use super::device::Device;
use super::startup::SetupError;
use crate::interfaces::{Interface, Interfaces, VlanTag};

/// A NIC, or a bond of NICs.
#[derive(Clone, Debug)]
pub struct Uplink {
    /// The bond, or else the NIC.
    pub base: Interface,
    pub devices: Vec<Device>,
    /// The interfaces on this uplink that the configuration names, each with the VLAN tags of its frames.
    pub named: Vec<(Interface, Vec<VlanTag>)>,
}

impl Uplink {
    /// Finds the uplink of an interface in the calling thread's network namespace.
    pub fn find(name: &str) -> Result<Uplink> {
        Uplink::of(&Interfaces::read()?, name)
    }

    /// Naming a bond's member selects the whole bond, since a failover would move the traffic to another member.
    pub fn of(interfaces: &Interfaces, name: &str) -> Result<Uplink> {
        let named = interfaces.get(Device::find(name)?.index).context("the interface is new; try again")?;
        let (lower, tags) = interfaces.below_vlans(named);
        ensure!(tags.len() <= 2, "{name} has {} VLAN tags, and two are the most", tags.len());
        let bond =
            lower.controller.and_then(|index| interfaces.get(index)).filter(|it| it.bond_mode.is_some());
        let base = bond.unwrap_or(lower);
        let devices =
            nics(interfaces, base)?.into_iter().map(|nic| Device::find(&nic.name)).collect::<Result<_>>()?;
        // Keep the name that was asked for, which may be an alternative name.
        let named = vec![(Interface { name: name.to_owned(), ..named.clone() }, tags)];
        Ok(Uplink { base: base.clone(), devices, named })
    }

    /// Merges the uplinks that have the same NICs.
    pub fn merge(uplinks: impl IntoIterator<Item = Uplink>) -> Vec<Uplink> {
        let mut merged: Vec<Uplink> = Vec::new();
        for uplink in uplinks {
            match merged.iter_mut().find(|other| other.base.index == uplink.base.index) {
                Some(other) => other.named.extend(uplink.named),
                None => merged.push(uplink),
            }
        }
        merged
    }

    /// The name under which counters are reported: the named interface, or the base if several are named.
    pub fn name(&self) -> &str {
        match &self.named[..] {
            [(only, _)] => &only.name,
            _ => &self.base.name,
        }
    }

    /// Returns `None` unless the interface of that name is on this uplink.
    pub fn tags_of(&self, name: &str) -> Option<&[VlanTag]> {
        self.named.iter().find(|(interface, _)| interface.name == name).map(|(_, tags)| &tags[..])
    }

    /// The lowest MTU of the uplink's interfaces.
    pub fn mtu(&self) -> u32 {
        self.named.iter().map(|(interface, _)| interface.mtu).fold(self.base.mtu, u32::min)
    }

    /// A bit for each of `devices` on which frames are now to be sent and received.
    pub fn active(&self, interfaces: &Interfaces) -> u32 {
        let is_active = |nic: &Interface| {
            let is_member = nic.controller == Some(self.base.index) && nic.is_active_member;
            nic.outage().is_none() && (nic.index == self.base.index || is_member)
        };
        let bit = |(index, device): (usize, &Device)| {
            u32::from(interfaces.get(device.index).is_some_and(is_active)) << index
        };
        self.devices.iter().enumerate().map(bit).sum()
    }

    /// Fails if a NIC strips the `outer` tag, since the program could not tell the VLAN and replies would go untagged.
    pub fn check_tag(&self, outer: VlanTag) -> Result<(), SetupError> {
        let (feature, word) = match outer == VlanTag::customer(outer.id) {
            true => ("rx-vlan-hw-parse", "rxvlan"),
            false => ("rx-vlan-stag-hw-parse", "rx-vlan-stag-hw-parse"),
        };
        let strips = |device| Some((device, Device::feature(device, feature).filter(|it| it.is_on)?));
        let stripping: Vec<_> = self.devices.iter().filter_map(strips).collect();
        let Some((Device { name, .. }, _)) = stripping.first() else { return Ok(()) };
        let cause = format!("{name} strips VLAN tags, so no session could open on VLAN {}", outer.id);
        if stripping.iter().any(|(_, feature)| feature.is_fixed) {
            let cause = format!("{cause}, and cannot stop; use backend = \"kernel\"");
            return Err(SetupError::new("vlan", cause));
        }
        let names = stripping.iter().map(|(device, _)| shell_word(&device.name));
        Err(SetupError::new("vlan", cause)
            .fixed_by(names.map(|name| format!("ethtool -K {name} {word} off"))))
    }
}

fn nics<'a>(interfaces: &'a Interfaces, base: &'a Interface) -> Result<Vec<&'a Interface>> {
    let (name, members) = (&base.name, Vec::from_iter(interfaces.members(base)));
    let refuse = |cause: String| SetupError::new("interface", cause);
    match (&base.kind, base.bond_mode) {
        (_, Some(ActiveBackup | Ieee8023Ad | BalanceXor | BalanceRr)) => {
            ensure!(!members.is_empty(), "the bond {name} has no members");
            ensure!(members.len() <= MAX_BOND_MEMBERS, "the bond {name} has over {MAX_BOND_MEMBERS} members");
            Ok(members)
        }
        (_, Some(mode)) => bail!(refuse(format!(
            "the bond {name} is in mode {mode}, which rewrites or doubles frames; make it active-backup or 802.3ad, \
             or use backend = \"kernel\""
        ))),
        (Some(kind), _) if matches!(&*kind.to_string(), "bridge" | "team" | "openvswitch") => {
            // Suggest a hardware port or a bond, since those most likely lead to the partners.
            let port = members.iter().min_by_key(|port| port.kind.is_some() && port.bond_mode.is_none());
            let way_out = port.filter(|_| *kind == InfoKind::Bridge).map_or_else(String::new, |port| {
                format!("name the port that leads to the partners, as in interface = {:?}, or ", port.name)
            });
            bail!(refuse(format!(
                "{name} is a {kind} device, which AF_XDP cannot serve; {way_out}use backend = \"kernel\""
            )))
        }
        _ => Ok(vec![base]),
    }
}
