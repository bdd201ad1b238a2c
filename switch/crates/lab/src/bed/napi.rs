//! Chooses where and how the kernel takes in the frames that cross the veth pair, which has no interrupts to steer.

#![allow(unsafe_code)]

use std::{fs, io};

use anyhow::{Context, Result, ensure};
use matip_net::xdp::device::Device;
use matip_net::{netdev, netlink};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_setaffinity};
use serde::{Deserialize, Serialize};

use super::{Bed, Side};

/// Linux's default queueing discipline for a NIC holds about as many.
const FIFO_PACKETS: u32 = 10_000;

/// An end of the pair has NAPI only if it has an XDP program, or GRO. Any other end is always served as in `Softirq`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum NapiMode {
    /// As veth comes: each frame at once, inside the sender's system call
    #[default]
    Softirq,
    /// In batches, by a thread on the sender's CPUs that runs as each system call returns
    Sender,
    /// In batches, by a thread on the receiver's CPUs
    Receiver,
    /// The same with GRO, so that kernel sockets too do all their receiving on their own CPUs, as behind a NIC
    ReceiverGro,
}

impl Bed {
    /// Applies `mode` to the queues that have NAPI now, also while frames flow. `cores` are the CPUs of the switch, and
    /// those of the peers. Any mode but the default needs Linux 6.17.
    pub fn set_napi_mode(&self, mode: NapiMode, cores: [&[usize]; 2]) -> Result<()> {
        let ends = [(&self.switch, &self.peers, cores), (&self.peers, &self.switch, [cores[1], cores[0]])];
        for (receiver, sender, [own, other]) in ends {
            let cores = if mode == NapiMode::Sender { other } else { own };
            set_direction(receiver, sender, mode, cores)
                .with_context(|| format!("cannot change the NAPI mode of {}", receiver.interface))?;
        }
        Ok(())
    }
}

/// veth's ring holds 256 frames. When it is full, a sender with a queueing discipline waits, and any other loses frames.
fn set_direction(receiver: &Side, sender: &Side, mode: NapiMode, cores: &[usize]) -> Result<()> {
    let set_fifo =
        |packets| sender.run(|| Ok(netlink::set_fifo(Device::find(&sender.interface)?.index, packets)?));
    let (device, wants_gro) = (receiver.device()?, mode == NapiMode::ReceiverGro);
    let has_gro = receiver.run(|| device.feature("rx-gro")).is_some_and(|gro| gro.is_on);
    // An end that loses its NAPI with GRO would never wake a sender that waits.
    if mode == NapiMode::Softirq || (has_gro && !wants_gro) {
        set_fifo(None)?;
    }
    receiver.run(|| device.set_gro(wants_gro))?;
    receiver.run(|| set_threads(&device, mode, cores))?;
    if mode == NapiMode::Softirq { Ok(()) } else { set_fifo(Some(FIFO_PACKETS)) }
}

fn set_threads(device: &Device, mode: NapiMode, cores: &[usize]) -> Result<()> {
    let is_threaded = mode != NapiMode::Softirq;
    for napi in netdev::napi_instances(device.index)? {
        if napi.thread.is_some() != is_threaded {
            netdev::set_threaded(napi.id, is_threaded).context("threaded NAPI needs Linux 6.17")?;
        }
    }
    for thread in netdev::napi_instances(device.index)?.into_iter().filter_map(|napi| napi.thread) {
        // The kernel gives the ID that the thread has outside any container.
        let is_visible =
            fs::read_to_string(format!("/proc/{thread}/comm")).is_ok_and(|it| it.starts_with("napi/"));
        ensure!(is_visible || !is_threaded, "the kernel's threads are hidden from this PID namespace");
        if let Some(thread) = Pid::from_raw(thread).filter(|_| is_visible) {
            let mut set = CpuSet::new();
            cores.iter().for_each(|&core| set.set(core));
            sched_setaffinity(Some(thread), &set)?;
            set_real_time(thread, mode == NapiMode::Sender)?;
        }
    }
    Ok(())
}

/// A real-time thread runs before the sender goes on, so that the receiver can work while the sender does.
fn set_real_time(thread: Pid, is_real_time: bool) -> io::Result<()> {
    let (policy, priority) = if is_real_time { (libc::SCHED_FIFO, 1) } else { (libc::SCHED_OTHER, 0) };
    // SAFETY: the kernel's `sched_param` is one `int`, which the call only reads.
    let status = unsafe {
        libc::syscall(libc::SYS_sched_setscheduler, thread.as_raw_pid(), policy, &raw const priority)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
