//! Judges the facts of a NIC against the settings that the switch would use on it.

use std::collections::{BTreeMap, BTreeSet};

use matip_common::text::shell_word;
use matip_config::Interface;
use matip_net::xdp::attachment;
use matip_net::xdp::attachment::{NATIVE_NEEDS, USUAL_MTU, XdpOptions, check_checksum_offload};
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

/// The memory that the NIC's rings would lock. If zero-copy is optional and would exceed the limit, the switch uses
/// copy mode.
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
    findings.extend(
        [check.mtu(), check.peer(), check.checksum_offload(), check.busy_poll()].into_iter().flatten(),
    );
    if let Some(workers) = workers {
        findings.extend(check.placement(workers));
    }
    findings.into_iter().map(|finding| finding.about(&nic.device.name)).collect()
}

impl<'a> NicCheck<'a> {
    fn new(nic: &'a Nic, settings: &'a Interface, host: &'a Host) -> Self {
        NicCheck {
            nic,
            settings,
            options: uplinks::options(settings),
            host,
            name: shell_word(&nic.device.name),
        }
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
            return Err(attachment::mtu_error(device, base, "native XDP"));
        }
        let is_likely = device.features.is_some() || self.settings.zero_copy.is_some();
        let is_native = self.options.tries_native(device) && self.mtu_allows_native();
        Ok(zero_copy.filter(|_| is_native && is_likely).unwrap_or(self.copying()))
    }

    fn driver(&self) -> Finding {
        let (device, options) = (&self.nic.device, &self.options);
        let say = |level: Level, what: &str| level.of("driver", format!("{} {what}", device.driver));
        match (self.layout(), device.features) {
            (Err(refusal), _) if refusal.check == "driver" => refusal.into(),
            (_, None) => say(Level::Unknown, "cannot be asked for its XDP features before Linux 6.3"),
            (_, Some(features)) if !features.native && options.insists_on_native() => say(
                Level::Failure,
                &format!("has no native XDP as it is set up; remove `mode`, or note that {NATIVE_NEEDS}"),
            ),
            (_, Some(features)) if !features.native => say(
                Level::Warning,
                &format!("has no native XDP as it is set up, and generic XDP is slower; {NATIVE_NEEDS}"),
            ),
            _ if device.quirks().forgets_program && options.insists_on_native() => say(
                Level::Warning,
                "forgets a native program when the link goes down, and the switch then restarts",
            ),
            _ if device.quirks().forgets_program => {
                say(Level::Ok, "forgets a native program when the link goes down, so it gets generic XDP")
            }
            (_, Some(features)) if features.zero_copy => say(Level::Ok, "has native XDP and zero-copy"),
            _ => say(Level::Ok, "has native XDP, in copy mode only"),
        }
    }

    fn program(&self) -> Finding {
        match self.nic.program {
            None => Level::Ok.of("xdp program", "none is attached"),
            Some((_, id)) if self.host.runner == Runner::Running && self.nic.is_configured => {
                Level::Ok.of("xdp program", format!("program {id} is attached, and the switch is running"))
            }
            Some((mode, id)) => Level::Failure
                .of(
                    "xdp program",
                    format!("program {id} is attached; if a process such as a switch holds it, stop that"),
                )
                .fixed_by(format!("ip link set dev {} {mode} off", self.name)),
        }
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
        let (offloads, turn_off) = (self.nic.offloads, |what| format!("ethtool -K {} {what} off", self.name));
        let mut faults = Vec::new();
        if offloads.large_receive {
            faults.push((
                "LRO merges segments past the size of a frame, and many drivers refuse XDP with it",
                "lro",
            ));
        }
        if offloads.vlan_stripping && self.nic.carries_vlans {
            faults.push((
                "the NIC strips VLAN tags, so partners on a VLAN would get untagged answers",
                "rxvlan",
            ));
        }
        let (messages, features): (Vec<_>, Vec<_>) = faults.into_iter().unzip();
        if messages.is_empty() {
            return Level::Ok.of("offloads", "no LRO, and no VLAN device loses its tags");
        }
        features
            .into_iter()
            .map(turn_off)
            .fold(Level::Warning.of("offloads", messages.join("; ")), Finding::fixed_by)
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
        self.settings.checksum_offload.then(|| {
            match check_checksum_offload(&self.nic.device, zero_copy, self.nic.offloads) {
                _ if self.host.version() < (6, 11) => {
                    Level::Failure.of(CHECK, "it needs Linux 6.11; remove `checksum_offload`")
                }
                Ok(()) => Level::Ok.of(CHECK, "the device can finish checksums"),
                Err(refusal) => refusal.into(),
            }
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
        let assigned =
            match uplinks::assign_queues(std::slice::from_ref(&self.nic.device), self.settings, workers) {
                Ok(assigned) => assigned,
                Err(error) => {
                    let needed = self.settings.queues.iter().flatten().max().map_or(1, |last| last + 1);
                    return vec![
                        Level::Failure
                            .of("queues", error.to_string())
                            .fixed_by(self.set_queues(needed as usize)),
                    ];
                }
            };
        let served: QueueCores = assigned
            .iter()
            .zip(workers)
            .flat_map(|(queues, &core)| queues.iter().map(move |queue| (queue.number, core)))
            .collect();
        let queues = self.queues(served.len(), self.settings.cores.as_deref().unwrap_or(workers).len());
        let all = [
            Some(queues),
            self.rss(&served),
            self.rss_hash(&served),
            Some(self.interrupts(&served, workers)),
            self.irqbalance(),
            self.numa(&served),
        ];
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
            return (served.len() < count as usize).then(|| {
                Level::Warning
                    .of("rss", "no table keeps segments off the queues that are not served; remove `queues`")
            });
        };
        let fed: BTreeSet<u32> = table.iter().copied().collect();
        let lost: Vec<_> = fed.iter().filter(|queue| !served.contains_key(queue)).collect();
        let idle: Vec<_> = served.keys().filter(|queue| !fed.contains(queue)).collect();
        let finding = if !lost.is_empty() {
            Level::Failure.of(
                "rss",
                format!(
                    "it feeds queues {lost:?}, where segments are dropped unless a flow rule steers them away"
                ),
            )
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
        let without_ports = ["tcp4", "tcp6"]
            .into_iter()
            .zip(self.nic.hashes_ports)
            .filter(|(_, ports)| *ports == Some(false));
        let mend: Vec<_> = without_ports
            .map(|(flow, _)| format!("ethtool -N {} rx-flow-hash {flow} sdfn", self.name))
            .collect();
        (served.len() > 1).then(|| match self.nic.hashes_ports {
            [None, None] => Level::Unknown.of("rss hash", "the driver does not say what it hashes"),
            _ if mend.is_empty() => Level::Ok.of("rss hash", "it covers the ports"),
            _ => Finding {
                mend,
                ..Level::Warning.of("rss hash", "it ignores the ports, so one host's sessions share a queue")
            },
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
        let spare: Vec<usize> =
            self.host.cores.iter().copied().filter(|core| is_near(core) && !workers.contains(core)).collect();
        let is_shared = self.settings.busy_poll.is_some() || spare.is_empty();
        let better = |(turn, Interrupt { queue, number, cores }): (usize, &Interrupt)| {
            let (is_right, core) = if is_shared {
                (cores[..] == [served[queue]], served[queue])
            } else {
                (cores.iter().all(|core| is_near(core) && !workers.contains(core)), spare[turn % spare.len()])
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
        (self.host.runs_irqbalance && self.nic.device.driver != "veth").then(|| {
            Level::Warning
                .of("irqbalance", "it runs, and may move the interrupts")
                .fixed_by("systemctl stop irqbalance")
        })
    }

    fn numa(&self, served: &QueueCores) -> Option<Finding> {
        let node = self.nic.node.as_ref()?;
        let far: BTreeSet<_> = served.values().filter(|core| !node.cores.contains(core)).collect();
        Some(if far.is_empty() {
            Level::Ok.of("numa", format!("the workers are on its node, {}", node.number))
        } else {
            let (far, near) = (Vec::from_iter(far), &node.cores);
            Level::Warning
                .of("numa", format!("cores {far:?} are not on its node; choose `cores` from {near:?}"))
        })
    }
}
