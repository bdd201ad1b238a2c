//! Chooses the workers' CPU cores, and pins threads to them or keeps threads off them.

use anyhow::{Context, Result, bail, ensure};
use matip_common::limits;
use matip_config::Config;
use matip_net::xdp::device::Device;
use matip_net::xdp::uplink::Uplink;

/// More workers than this rarely help kernel sockets, and each spins on a core.
const KERNEL_WORKERS: usize = 4;

/// The CPUs that this process may use.
pub fn allowed() -> Result<Vec<usize>> {
    let allowed = core_affinity::get_core_ids().context("cannot tell which CPUs this process may use")?;
    Ok(allowed.into_iter().map(|core| core.id).collect())
}

pub fn check_allowed(key: &str, cores: &[usize], allowed: &[usize]) -> Result<()> {
    let Some(core) = cores.iter().find(|core| !allowed.contains(core)) else { return Ok(()) };
    bail!("{key} names CPU {core}, but this process may only use {allowed:?}; change it or leave it out")
}

/// Returns the configured cores after checking them, or else the default for these uplinks.
pub fn choose(config: &Config, uplinks: &[Uplink]) -> Result<Vec<usize>> {
    let allowed = allowed()?;
    let Some(cores) = &config.cores else {
        let queues = |uplink: &Uplink| {
            let chosen = super::uplinks::settings(config, uplink).ok().and_then(|settings| settings.queues);
            let fewest = uplink.devices.iter().map(|device| device.queues as usize).min();
            chosen.map(|queues| queues.len()).or(fewest)
        };
        let devices = uplinks.iter().flat_map(|uplink| &uplink.devices);
        let near: Vec<usize> = devices.filter_map(Device::numa_node).flat_map(|node| node.cores).collect();
        let queues = uplinks.iter().filter_map(queues).max().unwrap_or(KERNEL_WORKERS);
        return Ok(by_default(allowed, &near, config.journal.core, queues));
    };
    check_allowed("`cores`", cores, &allowed)?;
    let (count, most) = (cores.len(), limits::WORKERS);
    ensure!(count <= most, "`cores` names {count} CPUs, and {most} is the most");
    Ok(cores.clone())
}

/// Chooses one core for each of `queues`, but at most half of the cores `near` the NICs (or of all, if none is near).
/// It prefers the last cores, since interrupts and daemons favour the first, and avoids the journal's core if it can.
fn by_default(mut cores: Vec<usize>, near: &[usize], journal: Option<usize>, queues: usize) -> Vec<usize> {
    if cores.iter().any(|core| near.contains(core)) {
        cores.retain(|core| near.contains(core));
    }
    let count = queues.min(cores.len() / 2).clamp(1, limits::WORKERS);
    cores.sort_by_key(|&core| Some(core) != journal);
    cores.split_off(cores.len() - count)
}

pub fn pin(core: usize) {
    if !core_affinity::set_for_current(core_affinity::CoreId { id: core }) {
        tracing::warn!(core, "cannot pin a thread to its CPU");
    }
}

/// Keeps the calling thread, and the threads that it starts, off these cores. At least one core is always left to it.
pub fn avoid(cores: &[usize]) {
    let Ok(mut allowed) = rustix::thread::sched_getaffinity(None) else { return };
    for &core in cores {
        if allowed.count() > 1 {
            allowed.unset(core);
        }
    }
    if let Err(error) = rustix::thread::sched_setaffinity(None, &allowed) {
        tracing::warn!(%error, "cannot keep a thread off the workers' CPUs");
    }
}

#[cfg(test)]
mod tests {
    use super::by_default;

    #[test]
    fn default_cores_are_near_the_nic_and_off_the_journal() {
        let (all, first_node) = (|| (0..16).collect(), [0, 1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(by_default(all(), &[], None, 2), [14, 15]);
        assert_eq!(by_default(all(), &first_node, None, 64), [4, 5, 6, 7]);
        assert_eq!(by_default(all(), &first_node, Some(7), 2), [5, 6]);
        assert_eq!(by_default(vec![9], &first_node, Some(9), 2), [9]);
    }
}
