//! All that a seed decides before a run begins.

use std::time::Duration;

use fastrand::Rng;
use matip_tcp::EndpointSettings;

use super::application::{Ending, Plan};
use super::middlebox::Middlebox;
use super::path::{Bottleneck, NarrowLink, PathConfig};
use super::{CLIENT, SERVER};
use crate::support::placement::Placement;
use crate::support::{MICROSECOND, MILLISECOND, SECOND};

#[derive(Clone, Debug)]
pub struct HostPlan {
    pub mtu: usize,
    pub window_bytes: usize,
    pub pool_bytes: usize,
    /// For the first connection.
    pub placement: Placement,
    /// The share of turns in which the transmit queue has room for only a few frames.
    pub queue_full: f64,
    /// How long a frame waits for a turn, so that a turn can have several.
    pub latency: Duration,
}

impl Default for HostPlan {
    fn default() -> HostPlan {
        let EndpointSettings { mtu, window_bytes, pool_bytes, .. } = EndpointSettings::default();
        let placement = Placement::Sequence(0);
        HostPlan { mtu, window_bytes, pool_bytes, placement, queue_full: 0.0, latency: 50 * MICROSECOND }
    }
}

#[derive(Clone, Debug, Default)]
pub struct ConnectionPlan {
    pub dial_after: Duration,
    pub applications: [Plan; 2],
}

#[derive(Debug, Default)]
pub struct Scenario {
    pub seed: u64,
    /// The side that smoltcp plays.
    pub smoltcp: Option<usize>,
    pub is_ipv6: bool,
    pub vlans: &'static [u16],
    pub offloads_checksum: bool,
    pub hosts: [HostPlan; 2],
    /// By the side that sends on it.
    pub paths: [PathConfig; 2],
    pub middlebox: Middlebox,
    pub connections: Vec<ConnectionPlan>,
}

pub fn pick<T: Copy, const N: usize>(random: &mut Rng, choices: [T; N]) -> T {
    choices[random.usize(..N)]
}

/// A duration up to `most`.
pub fn up_to(random: &mut Rng, most: Duration) -> Duration {
    most.mul_f64(random.f64())
}

impl Scenario {
    pub fn new(seed: u64) -> Scenario {
        let random = &mut Rng::with_seed(seed);
        let smoltcp = pick(random, [None, None, Some(CLIENT), Some(SERVER)]);
        let delay = pick(random, [50, 1000, 5000, 20_000, 100_000]) * MICROSECOND;
        let middlebox = Middlebox {
            mss: pick(random, [None, None, None, None, Some(1360), Some(536), Some(100)]),
            strips_mss: random.u8(..10) == 0,
            strips_scale: random.u8(..4) == 0,
            strips_sack_permitted: random.u8(..3) == 0,
            strips_timestamps: random.u8(..3) == 0,
            strips_later_options: pick(random, [0.0, 0.0, 0.0, 0.0, 0.0, 0.2]),
            splits: pick(random, [0.0, 0.0, 0.0, 0.1]),
        };
        let count = pick(random, [1, 1, 1, 2, 5]);
        // Some old peers have room for less than a segment.
        let tiny_window = smoltcp.and(pick(random, [None, None, None, Some(100), Some(1000)]));
        let segment_bytes = usize::from(middlebox.mss.unwrap_or(1460)).min(tiny_window.unwrap_or(usize::MAX));
        let most_bytes = pick(random, [20, 200, 500, 1500]) * segment_bytes / count;
        let mut connections: Vec<_> = (0..count).map(|_| connection(random, delay, most_bytes)).collect();
        connections[0].dial_after = Duration::ZERO;
        let mut hosts =
            [CLIENT, SERVER].map(|side| host(random, delay, connections[0].applications[side].bytes));
        if let Some((side, bytes)) = smoltcp.zip(tiny_window) {
            hosts[side].window_bytes = bytes;
        }
        let is_calm = random.u8(..8) == 0;
        Scenario {
            seed,
            smoltcp,
            is_ipv6: random.u8(..3) == 0,
            vlans: pick(random, [&[], &[], &[7], &[100, 7]]),
            offloads_checksum: false,
            hosts,
            paths: [CLIENT, SERVER].map(|side| match is_calm {
                true => PathConfig { delay, ..PathConfig::default() },
                // smoltcp has no path MTU discovery.
                false => path(random, delay, smoltcp != Some(side)),
            }),
            middlebox,
            connections,
        }
    }
}

fn host(random: &mut Rng, delay: Duration, bytes: usize) -> HostPlan {
    let wrap = pick(random, [0u32, 1 << 31]);
    // The clock of the sequence numbers runs on while the SYN is on its way.
    let lead = delay.as_micros() as u32 / 4 + random.u32(..=bytes as u32);
    let placement = match random.u8(..4) {
        0 => Placement::Timestamp(wrap.wrapping_sub(random.u32(..=10 * delay.as_millis() as u32 + 5))),
        _ => Placement::Sequence(wrap.wrapping_sub(lead)),
    };
    let default = HostPlan::default();
    HostPlan {
        mtu: pick(random, [default.mtu, default.mtu, 9000]),
        window_bytes: pick(random, [4 << 10, 20_000, 65_535, 300_000, default.window_bytes]),
        pool_bytes: pick(random, [0, 50_000, default.pool_bytes, default.pool_bytes]),
        placement,
        queue_full: pick(random, [0.0, 0.0, 0.05, 0.3]),
        latency: pick(random, [0, 20, 300]) * MICROSECOND,
    }
}

fn path(random: &mut Rng, delay: Duration, may_be_narrow: bool) -> PathConfig {
    let outage = |random: &mut Rng| {
        let (start, longest) = (
            up_to(random, 30 * delay),
            pick(random, [4 * delay, SECOND, SECOND, 10 * SECOND, 10 * SECOND])
                * pick(random, [1, 1, 1, 1, 12]),
        );
        start..start + up_to(random, longest)
    };
    let bottleneck = Bottleneck {
        bytes_per_second: pick(random, [100_000, 1_000_000, 10_000_000]),
        queue_bytes: pick(random, [4000, 15_000, 60_000]),
    };
    let narrow = NarrowLink { mtu: pick(random, [1280, 1400, 1499]), reports: random.bool() };
    PathConfig {
        delay,
        loss: pick(random, [0.0, 0.0, 0.005, 0.02, 0.05, 0.1]),
        damage: pick(random, [0.0, 0.0, 0.01]),
        duplication: pick(random, [0.0, 0.0, 0.01, 0.2]),
        reordering: pick(random, [0.0, 0.0, 0.02, 0.3]),
        lateness: pick(random, [delay / 4, delay, 5 * delay, 300 * MILLISECOND]),
        outages: (0..pick(random, [0, 0, 1, 3])).map(|_| outage(random)).collect(),
        bottleneck: random.bool().then_some(bottleneck),
        narrow_link: (may_be_narrow && random.u8(..8) == 0).then_some(narrow),
    }
}

fn connection(random: &mut Rng, delay: Duration, most_bytes: usize) -> ConnectionPlan {
    let mut applications = [CLIENT, SERVER].map(|_| {
        let largest_write = pick(random, [60, 1500, 20_000, 500_000]);
        let most_bytes = pick(random, [100, most_bytes, most_bytes, most_bytes]).min(300 * largest_write);
        Plan {
            bytes: random.usize(..most_bytes),
            largest_write,
            rests: pick(random, [0.0, 0.1, 1.0]),
            longest_rest: pick(random, [MILLISECOND, 3 * delay, 3 * delay, SECOND]),
            pauses: pick(random, [0.0, 0.0, 0.01, 0.05, 0.2]),
            longest_pause: pick(random, [10 * delay, 2 * SECOND]),
            takes_offers: pick(random, [0.0, 0.5, 1.0]),
            ending: pick(random, [Ending::WhenAcknowledged, Ending::WhenAcknowledged, Ending::WhenWritten]),
            aborts_at: (random.u8(..25) == 0).then(|| up_to(random, 40 * delay)),
        }
    });
    // A SYN-ACK is never repeated, so the client has to speak first, as it does in MATIP.
    applications[CLIENT].bytes += 1;
    if random.bool() {
        applications[random.usize(..2)].ending = Ending::AfterPeer;
    }
    ConnectionPlan { dial_after: up_to(random, 20 * delay), applications }
}
