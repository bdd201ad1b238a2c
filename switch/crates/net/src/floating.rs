//! A floating IP address, which moves between the nodes of a cluster. It is added with a short lifetime and renewed
//! often, so the kernel removes it by itself if the process is killed or frozen.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use matip_common::limits::{FLOATING_ANNOUNCEMENTS, FLOATING_LIFETIME, FLOATING_REMINDER};
use matip_tcp::checksum::Sum;
use matip_tcp::frame::{IPV6, Mac};
use rustix::net::{SendFlags, send};
use tracing::debug;

use super::xdp::device::Device;
use super::{netlink, packet};

const RENEW_EVERY: Duration = Duration::from_millis(250);

/// Dropping this releases the address. It must be used in the network namespace in which it was created.
pub struct FloatingAddress {
    interface: String,
    index: u32,
    address: IpNet,
    socket: OwnedFd,
    lease: Option<Lease>,
}

#[derive(Clone, Copy)]
struct Lease {
    /// Whether the interface has no address of its own in the network, and so no route to it.
    brings_route: bool,
    taken: Instant,
    renewed: Instant,
    announced: Instant,
}

impl FloatingAddress {
    /// Prepares the address without adding it. This needs CAP_NET_RAW, and every method needs CAP_NET_ADMIN.
    pub fn new(interface: &str, address: IpNet) -> Result<FloatingAddress> {
        let index = Device::find_for(interface, "a floating address needs")?.index;
        let lifetime = netlink::lifetime_of(address.addr()).context("cannot list this host's addresses")?;
        ensure!(
            lifetime.is_none_or(|lifetime| lifetime <= FLOATING_LIFETIME),
            "the floating address {} is one of this host's own; choose one that no host has, since the leader adds it",
            address.addr()
        );
        let socket = packet::open(index, packet::HEARS_NOTHING)
            .context("a floating address needs root or CAP_NET_RAW, to be announced")?;
        // An earlier process may have left the address behind. Removing it also tests the permission to add it later.
        netlink::remove_address(index, address).context("a floating address needs root or CAP_NET_ADMIN")?;
        Ok(FloatingAddress { interface: interface.to_owned(), index, address, socket, lease: None })
    }

    /// Adds the address to the interface and tells the neighbours.
    pub fn take(&mut self) -> Result<()> {
        self.add().with_context(|| self.failure("take"))
    }

    fn add(&mut self) -> Result<()> {
        // The interface has a new index if it was removed and has come back.
        self.index = Device::find(&self.interface)?.index;
        packet::bind(&self.socket, self.index, packet::HEARS_NOTHING)?;
        let own = netlink::addresses(self.index)?;
        let brings_route = !own.iter().any(|own| *own != self.address.addr() && self.address.contains(own));
        let now = Instant::now();
        netlink::add_temporary_address(self.index, self.address, brings_route)?;
        self.lease = Some(Lease { brings_route, taken: now, renewed: now, announced: now });
        self.announce();
        Ok(())
    }

    /// Extends the address's lifetime, or takes the address if it is not held or has expired. Call this at least a few
    /// times a second. A call that comes too early does nothing.
    pub fn renew(&mut self) -> Result<()> {
        let now = Instant::now();
        let Some(mut lease) = self.lease.filter(|lease| now - lease.renewed < FLOATING_LIFETIME) else {
            return self.take();
        };
        if now - lease.renewed < RENEW_EVERY {
            return Ok(());
        }
        if netlink::add_temporary_address(self.index, self.address, lease.brings_route).is_err() {
            self.lease = None;
            return self.take();
        }
        lease.renewed = now;
        if now - lease.taken < FLOATING_ANNOUNCEMENTS || now - lease.announced >= FLOATING_REMINDER {
            lease.announced = now;
            self.announce();
        }
        self.lease = Some(lease);
        Ok(())
    }

    /// Removes the address, if it is held. Close kernel connections first, since they cannot send their FIN afterwards.
    pub fn release(&mut self) -> Result<()> {
        if self.lease.take().is_some() {
            netlink::remove_address(self.index, self.address).with_context(|| self.failure("release"))?;
        }
        Ok(())
    }

    /// Tells the neighbours where the address is. A failure is only logged, since announcements are repeated anyway.
    fn announce(&self) {
        // A bond may have changed its MAC address.
        let sent = Device::find(&self.interface).and_then(|Device { mac, .. }| {
            let frame = match self.address.addr() {
                IpAddr::V4(address) => gratuitous_arp(mac, address),
                IpAddr::V6(address) => neighbour_advertisement(mac, address),
            };
            Ok(send(&self.socket, &frame, SendFlags::DONTWAIT)?)
        });
        if let Err(error) = sent {
            debug!("{}: {error:#}", self.failure("announce"));
        }
    }

    fn failure(&self, verb: &str) -> String {
        format!("cannot {verb} the floating address {} on {}", self.address, self.interface)
    }
}

impl Drop for FloatingAddress {
    fn drop(&mut self) {
        // If this fails, the address expires by itself.
        let _ = self.release();
    }
}

/// Builds a broadcast ARP request for our own address (RFC 5227, section 2.3).
fn gratuitous_arp(mac: Mac, address: Ipv4Addr) -> Vec<u8> {
    const ARP: [u8; 2] = [0x08, 0x06];
    const REQUEST_FOR_IPV4_ON_ETHERNET: [u8; 8] = [0, 1, 0x08, 0x00, 6, 4, 0, 1];
    let address = address.octets();
    [&[0xFF; 6][..], &mac, &ARP, &REQUEST_FOR_IPV4_ON_ETHERNET, &mac, &address, &[0; 6], &address].concat()
}

/// Builds an unsolicited advertisement to all nodes, which overrides their caches (RFC 4861, section 7.2.6).
fn neighbour_advertisement(mac: Mac, address: Ipv6Addr) -> Vec<u8> {
    const ALL_NODES_MAC: Mac = [0x33, 0x33, 0, 0, 0, 1];
    const ALL_NODES: [u8; 16] = Ipv6Addr::new(0xFF02, 0, 0, 0, 0, 0, 0, 1).octets();
    const ICMPV6: u8 = libc::IPPROTO_ICMPV6 as u8;
    const OVERRIDING_ADVERTISEMENT: [u8; 8] = [136, 0, 0, 0, 0x20, 0, 0, 0];
    const TARGET_MAC_OPTION: [u8; 2] = [2, 1];
    let address = address.octets();
    let mut icmp = [&OVERRIDING_ADVERTISEMENT[..], &address, &TARGET_MAC_OPTION, &mac].concat();
    let length = icmp.len() as u8;
    let sum = Sum::default().plus(&address).plus(&ALL_NODES).plus(&[0, length, 0, ICMPV6]).plus(&icmp);
    icmp[2..4].copy_from_slice(&sum.complement());
    let header = [0x60, 0, 0, 0, 0, length, ICMPV6, u8::MAX];
    [&ALL_NODES_MAC[..], &mac, &IPV6, &header, &address, &ALL_NODES, &icmp].concat()
}
