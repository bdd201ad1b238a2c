//! Judges the facts of a NIC against the settings that the switch would use on it.

use std::collections::{BTreeMap, BTreeSet};

use matip_common::text::shell_word;
use matip_config::Interface;
use matip_net::xdp::attachment::{NATIVE_NEEDS, USUAL_MTU, XdpOptions, check_checksum_offload, mtu_error};
use matip_net::xdp::device::NumaNode;
use matip_net::xdp::rings::BufferLayout;
use matip_net::xdp::startup::SetupError;

use super::facts::{Host, Interrupt, Nic, Runner};
use super::{Finding, Level};
use crate::runtime::uplinks;

/// The part of a page that a driver keeps for itself, when a frame has to fit in one buffer.
const PAGE_OVERHEAD: u32 = 600;

/// The core of the worker for each queue that is served.
type QueueCores = BTreeMap<u32, usize>;

struct NicCheck<'a> {
    nic: &'a Nic,
    settings: &'a Interface,
    options: XdpOptions,
    host: &'a Host,
    /// The interface's name, quoted for a shell.
    name: String,
}

/// The memory that the NIC's rings would lock. An optional zero-copy that exceeds the limit gives way to copy mode.
pub fn locked_bytes(nic: &Nic, settings: &Interface, host: &Host) -> u64 {
    let check = NicCheck::new(nic, settings, host);
    let queues = settings.queues.as_ref().map_or(nic.device.queues as usize, Vec::len);
    let bytes = |layout: BufferLayout| queues as u64 * check.options.rings.locked_bytes(layout.frame_size);
    let is_allowed =
        |&bytes: &u64| settings.zero_copy.is_some() || host.memory_limit().is_none_or(|limit| bytes <= limit);
    check.layout().ok().map(bytes).filter(is_allowed).unwrap_or(bytes(check.copying()))
}

/// If the `workers`' cores are unknown, the checks that depend on them are left out.
pub fn judge(nic: &Nic, settings: &Interface, workers: Option<&[usize]>, host: &Host) -> Vec<Finding> {
    let check = NicCheck::new(nic, settings, host);
    let mut findings = vec![check.driver(), check.program(), check.offloads()];
    let optional = [check.mtu(), check.peer(), check.checksum_offload(), check.busy_poll()];
    findings.extend(optional.into_iter().flatten());
    findings.extend(workers.into_iter().flat_map(|workers| check.placement(workers)));
    findings.into_iter().map(|finding| finding.about(&nic.device.name)).collect()
}

impl<'a> NicCheck<'a> {
    fn new(nic: &'a Nic, settings: &'a Interface, host: &'a Host) -> Self {
        let (options, name) = (uplinks::options(settings), shell_word(&nic.device.name));
        NicCheck { nic, settings, options, host, name }
    }

    /// Whether a program in the driver could be given the longest frame.
    fn mtu_allows_native(&self) -> bool {
        let (device, host) = (&self.nic.device, self.host);
        let spans_buffers =
            device.features.is_some_and(|it| it.multi_buffer) && host.has_multi_buffer != Some(false);
        spans_buffers || device.mtu + PAGE_OVERHEAD <= host.page_bytes
    }

    fn copying(&self) -> BufferLayout {
        self.options.rings.copying(self.nic.device.mtu, self.host.has_multi_buffer.unwrap_or(false))
    }

    /// Predicts the layout that `serve` will use. It does not attach to find out, because that resets some NICs.
    fn layout(&self) -> Result<BufferLayout, SetupError> {
        let Nic { device, base, .. } = self.nic;
        let zero_copy = self.options.zero_copy_layout(device, base)?;
        if self.options.insists_on_native() && !self.mtu_allows_native() {
            return Err(mtu_error(device, base, "native XDP"));
        }
        let is_likely = device.features.is_some() || self.settings.zero_copy.is_some();
        let is_native = self.options.tries_native(device) && self.mtu_allows_native();
        Ok(zero_copy.filter(|_| is_native && is_likely).unwrap_or(self.copying()))
    }

    fn driver(&self) -> Finding {
        const NOT_NATIVE: &str = "has no native XDP as it is set up";
        const FORGETS: &str = "forgets a native program when the link goes down";
        let (device, insists) = (&self.nic.device, self.options.insists_on_native());
        let (level, what) = match (self.layout(), device.features) {
            (Err(refusal), _) if refusal.check == "driver" => return refusal.into(),
            (_, None) => (Level::Unknown, "cannot be asked for its XDP features before Linux 6.3".to_owned()),
            (_, Some(features)) => match (features.native, device.quirks().forgets_program) {
                (false, _) if insists => {
                    (Level::Failure, format!("{NOT_NATIVE}; remove `mode`, or note that {NATIVE_NEEDS}"))
                }
                (false, _) => {
                    (Level::Warning, format!("{NOT_NATIVE}, and generic XDP is slower; {NATIVE_NEEDS}"))
                }
                (true, true) if insists => {
                    (Level::Warning, format!("{FORGETS}, and the switch then restarts"))
                }
                (true, true) => (Level::Ok, format!("{FORGETS}, so it gets generic XDP")),
                _ if features.zero_copy => (Level::Ok, "has native XDP and zero-copy".to_owned()),
                _ => (Level::Ok, "has native XDP, in copy mode only".to_owned()),
            },
        };
        level.of("driver", format!("{} {what}", device.driver))
    }

    fn program(&self) -> Finding {
        const CHECK: &str = "xdp program";
        let Some((mode, id)) = self.nic.program else { return Level::Ok.of(CHECK, "none is attached") };
        if self.host.runner == Runner::Running && self.nic.is_configured {
            return Level::Ok.of(CHECK, format!("program {id} is attached, and the switch is running"));
        }
        let message = format!("program {id} is attached; if a process such as a switch holds it, stop that");
        Level::Failure.of(CHECK, message).fixed_by(format!("ip link set dev {} {mode} off", self.name))
    }

    fn mtu(&self) -> Option<Finding> {
        let (device, mtu) = (&self.nic.device, self.nic.device.mtu);
        let layout = match self.layout() {
            Ok(layout) => layout,
            Err(refusal) => return (refusal.check == "mtu").then(|| refusal.into()),
        };
        let has_native =
            self.options.tries_native(device) && device.features.is_none_or(|features| features.native);
        let offers_zero_copy =
            self.settings.zero_copy.is_none() && device.features.is_some_and(|it| it.zero_copy);
        let slower = match self.mtu_allows_native() {
            false => Some("generic XDP"),
            true => (offers_zero_copy && !layout.zero_copy && mtu > USUAL_MTU).then_some("copy mode"),
        };
        Some(match slower.filter(|_| has_native) {
            Some(mode) => Level::Warning
                .of("mtu", format!("{mtu} leaves only {mode}, which is slower"))
                .fixed_by(format!("ip link set dev {} mtu {USUAL_MTU}", shell_word(&self.nic.base))),
            None if layout.mtu < mtu => {
                Level::Ok.of("mtu", format!("{mtu}, of which the switch uses {}", layout.mtu))
            }
            None => Level::Ok.of("mtu", format!("{mtu} is served by frames of {} bytes", layout.frame_size)),
        })
    }

    fn offloads(&self) -> Finding {
        const LRO: &str = "LRO merges segments past the size of a frame, and many drivers refuse XDP with it";
        const VLAN: &str = "the NIC strips VLAN tags, so partners on a VLAN would get untagged answers";
        let Nic { offloads, carries_vlans, .. } = *self.nic;
        let fault = |message, feature| (message, format!("ethtool -K {} {feature} off", self.name));
        let lro = offloads.large_receive.then(|| fault(LRO, "lro"));
        let vlan = (offloads.vlan_stripping && carries_vlans).then(|| fault(VLAN, "rxvlan"));
        let (messages, mend): (Vec<_>, Vec<_>) = lro.into_iter().chain(vlan).unzip();
        if messages.is_empty() {
            return Level::Ok.of("offloads", "no LRO, and no VLAN device loses its tags");
        }
        Finding { mend, ..Level::Warning.of("offloads", messages.join("; ")) }
    }

    fn peer(&self) -> Option<Finding> {
        (self.nic.device.driver == "veth").then(|| match &self.nic.peer {
            None => Level::Unknown
                .of("veth peer", "it is in another namespace; `ethtool -K PEER tx off` there is safest"),
            Some((peer, offloads)) if offloads.transmit_checksum || offloads.segmentation => Level::Warning
                .of("veth peer", format!("{peer} leaves checksums unfinished, and may send segments uncut"))
                .fixed_by(format!("ethtool -K {} tx off tso off", shell_word(peer))),
            Some((peer, _)) => Level::Ok.of("veth peer", format!("{peer} sends finished frames")),
        })
    }

    fn checksum_offload(&self) -> Option<Finding> {
        const CHECK: &str = "checksum offload";
        let zero_copy = self.layout().is_ok_and(|layout| layout.zero_copy);
        let outcome = check_checksum_offload(&self.nic.device, zero_copy, self.nic.offloads);
        self.settings.checksum_offload.then(|| match outcome {
            _ if self.host.version() < (6, 11) => {
                Level::Failure.of(CHECK, "it needs Linux 6.11; remove `checksum_offload`")
            }
            Ok(()) => Level::Ok.of(CHECK, "the device can finish checksums"),
            Err(refusal) => refusal.into(),
        })
    }

    fn busy_poll(&self) -> Option<Finding> {
        self.settings.busy_poll.map(|_| match self.nic.defers_interrupts {
            None => Level::Unknown.of("busy poll", "/sys does not show this namespace's devices"),
            Some(true) => Level::Ok.of("busy poll", "interrupts are deferred"),
            Some(false) => Level::Warning
                .of("busy poll", "interrupts are not deferred, so they compete with the worker")
                .fixed_by(format!("echo 2 > /sys/class/net/{}/napi_defer_hard_irqs", self.name))
                .fixed_by(format!("echo 200000 > /sys/class/net/{}/gro_flush_timeout", self.name)),
        })
    }

    /// Checks how frames get from the wire to the workers: queues, RSS, interrupts and NUMA.
    fn placement(&self, workers: &[usize]) -> Vec<Finding> {
        let devices = std::slice::from_ref(&self.nic.device);
        let assigned = match uplinks::assign_queues(devices, self.settings, workers) {
            Ok(assigned) => assigned,
            Err(error) => {
                let needed = self.settings.queues.iter().flatten().max().map_or(1, |last| last + 1);
                let fix = self.set_queues(needed as usize);
                return vec![Level::Failure.of("queues", error.to_string()).fixed_by(fix)];
            }
        };
        let mut served = QueueCores::new();
        for (queues, &core) in assigned.iter().zip(workers) {
            served.extend(queues.iter().map(|queue| (queue.number, core)));
        }
        let queues = self.queues(served.len(), self.settings.cores.as_deref().unwrap_or(workers).len());
        let (rss, hash) = (self.rss(&served), self.rss_hash(&served));
        let interrupts = self.interrupts(&served, workers);
        let all = [Some(queues), rss, hash, Some(interrupts), self.irqbalance(), self.numa(&served)];
        all.into_iter().flatten().collect()
    }

    fn set_queues(&self, count: usize) -> String {
        if self.nic.device.driver == "veth" {
            format!("ethtool -L {} rx {count} tx {count}", self.name)
        } else {
            format!("ethtool -L {} combined {count}", self.name)
        }
    }

    fn queues(&self, queues: usize, workers: usize) -> Finding {
        let counts = format!("queues: {queues}, workers: {workers}");
        if queues.is_multiple_of(workers) {
            return Level::Ok.of("queues", counts);
        }
        let uneven = Level::Warning.of("queues", format!("{counts}, so the load is uneven"));
        if self.settings.queues.is_some() { uneven } else { uneven.fixed_by(self.set_queues(workers)) }
    }

    fn rss(&self, served: &QueueCores) -> Option<Finding> {
        let count = self.nic.device.queues;
        let Some(table) = &self.nic.indirection_table else {
            let message = "no table keeps segments off the queues that are not served; remove `queues`";
            return (served.len() < count as usize).then(|| Level::Warning.of("rss", message));
        };
        let fed: BTreeSet<u32> = table.iter().copied().collect();
        let lost: Vec<_> = fed.iter().filter(|queue| !served.contains_key(queue)).collect();
        let idle: Vec<_> = served.keys().filter(|queue| !fed.contains(queue)).collect();
        let finding = if !lost.is_empty() {
            let harm = "where segments are dropped unless a flow rule steers them away";
            Level::Failure.of("rss", format!("it feeds queues {lost:?}, {harm}"))
        } else if !idle.is_empty() {
            Level::Warning.of("rss", format!("it never feeds queues {idle:?}"))
        } else {
            return Some(Level::Ok.of("rss", "it feeds exactly the queues that are served"));
        };
        let weights: Vec<_> =
            (0..count).map(|queue| if served.contains_key(&queue) { "1" } else { "0" }).collect();
        Some(finding.fixed_by(format!("ethtool -X {} weight {}", self.name, weights.join(" "))))
    }

    fn rss_hash(&self, served: &QueueCores) -> Option<Finding> {
        let flows = ["tcp4", "tcp6"].into_iter().zip(self.nic.hashes_ports);
        let fix = |(flow, _)| format!("ethtool -N {} rx-flow-hash {flow} sdfn", self.name);
        let mend: Vec<_> = flows.filter(|(_, hashes_ports)| *hashes_ports == Some(false)).map(fix).collect();
        let harm = "it ignores the ports, so one host's sessions share a queue";
        (served.len() > 1).then(|| match self.nic.hashes_ports {
            [None, None] => Level::Unknown.of("rss hash", "the driver does not say what it hashes"),
            _ if mend.is_empty() => Level::Ok.of("rss hash", "it covers the ports"),
            _ => Finding { mend, ..Level::Warning.of("rss hash", harm) },
        })
    }

    /// An interrupt belongs on its worker's core with busy polling, and otherwise on a spare one near the NIC.
    fn interrupts(&self, served: &QueueCores, workers: &[usize]) -> Finding {
        let known: Vec<_> =
            self.nic.interrupts.iter().filter(|interrupt| served.contains_key(&interrupt.queue)).collect();
        if known.is_empty() {
            return Level::Unknown.of("interrupts", "the driver names none for its queues");
        }
        let is_near = |core: &usize| self.nic.node.as_ref().is_none_or(|node| node.cores.contains(core));
        let is_spare = |core: &usize| is_near(core) && !workers.contains(core);
        let spare: Vec<usize> = self.host.cores.iter().copied().filter(is_spare).collect();
        let is_shared = self.settings.busy_poll.is_some() || spare.is_empty();
        let better = |(turn, Interrupt { queue, number, cores }): (usize, &Interrupt)| {
            let (is_right, core) = if is_shared {
                (cores[..] == [served[queue]], served[queue])
            } else {
                (cores.iter().all(is_spare), spare[turn % spare.len()])
            };
            (!is_right).then(|| format!("echo {core} > /proc/irq/{number}/smp_affinity_list"))
        };
        let mend: Vec<_> = known.into_iter().enumerate().filter_map(better).collect();
        let place =
            if is_shared { "on their workers' cores" } else { "near the NIC and off the workers' cores" };
        if mend.is_empty() {
            return Level::Ok.of("interrupts", format!("they are {place}"));
        }
        Finding { mend, ..Level::Warning.of("interrupts", format!("they belong {place}")) }
    }

    fn irqbalance(&self) -> Option<Finding> {
        let warning = Level::Warning.of("irqbalance", "it runs, and may move the interrupts");
        let matters = self.host.runs_irqbalance && self.nic.device.driver != "veth";
        matters.then(|| warning.fixed_by("systemctl stop irqbalance"))
    }

    fn numa(&self, served: &QueueCores) -> Option<Finding> {
        let NumaNode { number, cores: near } = self.nic.node.as_ref()?;
        let far: BTreeSet<_> = served.values().filter(|core| !near.contains(core)).collect();
        let advice = format!("are not on its node; choose `cores` from {near:?}");
        Some(match &Vec::from_iter(far)[..] {
            [] => Level::Ok.of("numa", format!("the workers are on its node, {number}")),
            far => Level::Warning.of("numa", format!("cores {far:?} {advice}")),
        })
    }
}
