//! Which cores the workers get.

use anyhow::{Context, Result, bail, ensure};

use crate::limits;

/// More workers than this rarely help kernel sockets, and each spins on a core.
const KERNEL_WORKERS: usize = 4;

/// The configured cores, checked; or else the last of those allowed, since interrupts and daemons favour the
/// first. By default there is a worker for each of `queues`, on at most half the cores.
pub fn choose(configured: Option<&[usize]>, queues: Option<usize>) -> Result<Vec<usize>> {
    let allowed = core_affinity::get_core_ids().context("cannot tell which CPUs this process may use")?;
    let allowed: Vec<usize> = allowed.into_iter().map(|core| core.id).collect();
    let Some(cores) = configured else {
        let count = queues.unwrap_or(KERNEL_WORKERS).min(allowed.len() / 2).clamp(1, limits::WORKERS);
        return Ok(allowed[allowed.len() - count..].to_vec());
    };
    if let Some(core) = cores.iter().find(|core| !allowed.contains(core)) {
        bail!("`cores` names CPU {core}, but this process may only use {allowed:?}; change `cores` or leave it out");
    }
    ensure!(cores.len() <= limits::WORKERS, "`cores` names {} CPUs, and {} is the most", cores.len(), limits::WORKERS);
    Ok(cores.to_vec())
}

/// Keeps the calling thread on `core`.
pub fn pin(core: usize) {
    if !core_affinity::set_for_current(core_affinity::CoreId { id: core }) {
        tracing::warn!(core, "cannot pin a thread to its CPU");
    }
}
