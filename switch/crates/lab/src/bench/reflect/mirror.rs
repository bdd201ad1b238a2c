//! The far end of the reflector benchmark, which sends each frame straight back.

use std::net::SocketAddr;
use std::panic::resume_unwind;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use anyhow::Result;
use ipnet::IpNet;
use matip_net::xdp::attachment::Attachment;
use matip_net::xdp::frame::split_ethernet;
use matip_net::xdp::frame_queue::{FrameQueue, Transmit};
use matip_net::xdp::program::SteeringRules;
use matip_net::xdp::rings::Rings;
use matip_net::xdp::uplink::Uplink;
use matip_server::runtime::cores;

use super::{attach, ring_drops};
use crate::bench::figures::TrialHost;
use crate::bench::{RunConfig, site};

pub struct Mirror {
    attachment: Attachment,
    threads: Vec<(usize, Vec<Rings>)>,
}

impl Mirror {
    /// Takes the frames for `address` from the `allowed` sources, with a thread on each of `cores`.
    pub fn open(
        interface: &str,
        address: SocketAddr,
        allowed: Vec<IpNet>,
        cores: &[usize],
        config: &RunConfig,
    ) -> Result<Mirror> {
        let rules = SteeringRules { listeners: vec![address], allowed, ..SteeringRules::default() };
        let (attachment, rings) = attach(Uplink::find(interface)?, rules, cores.len(), config)?;
        Ok(Mirror { attachment, threads: cores.iter().copied().zip(rings).collect() })
    }

    /// Reflects frames until `stop` is set. Returns their number and a description of this end.
    pub fn run(mut self, stop: &AtomicBool) -> (u64, TrialHost) {
        let frames = thread::scope(|scope| {
            let threads =
                self.threads.iter_mut().map(|(core, rings)| scope.spawn(|| reflect(*core, rings, stop)));
            let threads: Vec<_> = threads.collect();
            threads.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))).sum()
        });
        let ring_drops = self.threads.iter().map(|(_, queues)| ring_drops(queues)).sum();
        (frames, TrialHost { ring_drops, ..TrialHost::attached(&self.attachment) })
    }
}

fn reflect(core: usize, queues: &mut [Rings], stop: &AtomicBool) -> u64 {
    cores::pin(core);
    let mut frames = 0;
    while !stop.load(Relaxed) {
        let before = frames;
        for rings in &mut *queues {
            rings.receive(site::BATCH, |frame, out| {
                frames += u64::from(out.transmit(frame.len(), |copy| {
                    copy.copy_from_slice(frame);
                    swap_addresses(copy);
                }));
            });
            rings.flush();
        }
        if frames == before {
            thread::yield_now();
        }
    }
    frames
}

/// Swaps source and destination, which leaves the checksums valid. A frame with IP options is not a probe, so only its
/// MAC addresses are swapped.
#[inline]
pub(super) fn swap_addresses(frame: &mut [u8]) {
    let pairs = match split_ethernet(frame) {
        Some((link, [0x45, ..])) => [(0, 6), (link.len() + 12, 4), (link.len() + 20, 2)],
        Some((link, [0x60..=0x6F, ..])) => [(0, 6), (link.len() + 8, 16), (link.len() + 40, 2)],
        _ => [(0, 6), (0, 0), (0, 0)],
    };
    for (at, length) in pairs {
        if let Some(pair) = frame.get_mut(at..at + 2 * length) {
            let (first, second) = pair.split_at_mut(length);
            first.swap_with_slice(second);
        }
    }
}
