//! Checks `[[interface]]`, as far as that is possible without the device.

use matip_common::limits::TCP_WINDOW_BYTES;
use toml::Spanned;

use super::diagnostic::{Problem, SourceFile};
use super::load::{Names, distinct};
use super::values::{Size, Within, value};
use super::{Backend, Interface, Listener, XdpMode, file};

/// The kernel's own budget: the frames that it takes from a queue for each interrupt.
const BUSY_POLL_BUDGET: u16 = 64;

/// `workers` are the top-level `cores`.
pub fn check(
    written: &[file::Interface],
    listeners: &[Listener],
    workers: Option<&[usize]>,
    source: &mut SourceFile,
) -> Result<Vec<Interface>, Problem> {
    Names::new("interface", written.iter().map(|interface| &interface.name))?;
    for interface in written {
        let name = &value(&interface.name).0;
        let backend = Backend::Xdp { interface: name.clone() };
        if !listeners.iter().any(|listener| listener.backend == backend) {
            source.warn(&interface.name, format!("no xdp listener uses the interface `{name}`"));
        }
    }
    written.iter().map(|interface| check_one(interface, workers)).collect()
}

/// Every core that an interface names, if any does.
pub fn cores(interfaces: &[Interface]) -> Option<Vec<usize>> {
    let mut cores: Vec<usize> =
        interfaces.iter().flat_map(|interface| &interface.cores).flatten().copied().collect();
    cores.sort_unstable();
    cores.dedup();
    (!cores.is_empty()).then_some(cores)
}

fn check_one(written: &file::Interface, workers: Option<&[usize]>) -> Result<Interface, Problem> {
    let mode = written.mode.as_ref().map_or(XdpMode::Auto, |mode| mode.0);
    if let Some(zero_copy) = &written.zero_copy
        && *zero_copy.get_ref()
        && mode == XdpMode::Generic
    {
        return Err(Problem::at(zero_copy, "generic mode always copies").help("set mode = \"native\""));
    }
    let busy_poll = match (written.busy_poll, &written.busy_poll_budget) {
        (Some(true), budget) => {
            Some(budget.as_ref().map_or(BUSY_POLL_BUDGET, |budget| budget.get_ref().get()))
        }
        (None, Some(budget)) => return Err(Problem::at(budget, "a budget needs busy_poll = true")),
        _ => None,
    };
    Ok(Interface {
        name: value(&written.name).0.clone(),
        mode,
        zero_copy: written.zero_copy.as_ref().map(|zero_copy| *zero_copy.get_ref()),
        need_wakeup: written.need_wakeup,
        busy_poll,
        ring_size: written.ring_size.as_ref().map(check_ring_size).transpose()?,
        batch: written.batch_size.map(Within::get),
        frame_size: written.frame_size.as_ref().map(check_frame_size).transpose()?,
        tcp_window: written.tcp_window.as_ref().map(check_tcp_window).transpose()?,
        checksum_offload: written.checksum_offload.unwrap_or(false),
        queues: written.queues.as_ref().map(|queues| distinct(queues, "queue")).transpose()?,
        cores: check_cores(written, workers)?,
    })
}

fn check_ring_size<const MIN: i64, const MAX: i64>(
    written: &Spanned<Within<MIN, MAX>>,
) -> Result<u32, Problem> {
    let slots: u32 = written.get_ref().get();
    if slots.is_power_of_two() {
        return Ok(slots);
    }
    let above = slots.next_power_of_two();
    Err(Problem::at(written, "`ring_size` must be a power of two")
        .help(format!("try {} or {above}", above / 2)))
}

fn check_frame_size(written: &Spanned<Size>) -> Result<u32, Problem> {
    match written.get_ref().0 {
        bytes @ (2048 | 4096) => Ok(bytes as u32),
        bytes => Err(Problem::at(written, format!("`frame_size` is 2048 or 4096 bytes, not {bytes}"))),
    }
}

fn check_tcp_window(written: &Spanned<Size>) -> Result<usize, Problem> {
    if TCP_WINDOW_BYTES.contains(&written.get_ref().0) {
        return Ok(written.get_ref().0 as usize);
    }
    let (min, max) = (TCP_WINDOW_BYTES.start() >> 10, TCP_WINDOW_BYTES.end() >> 20);
    Err(Problem::at(written, format!("`tcp_window` is from {min}KiB to {max}MiB")))
}

fn check_cores(written: &file::Interface, workers: Option<&[usize]>) -> Result<Option<Vec<usize>>, Problem> {
    let Some(list) = &written.cores else { return Ok(None) };
    let cores = distinct(list, "core")?;
    if let Some(core) = cores.iter().find(|core| workers.is_some_and(|workers| !workers.contains(core))) {
        return Err(Problem::at(list, format!("no worker runs on core {core}"))
            .help("add it to the top-level `cores`"));
    }
    if let Some(queues) = written.queues.as_ref().filter(|queues| queues.get_ref().len() < cores.len()) {
        return Err(Problem::at(list, "there are more cores than queues, and a queue has one worker")
            .and(queues.span(), "the queues"));
    }
    Ok(Some(cores))
}
