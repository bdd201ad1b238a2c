//! Turns the threads' raw counts into the figures of one trial. The field names are part of `--json`.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;
use matip_common::time::Time;
use matip_net::xdp::attachment::Attachment;
use serde::{Deserialize, Serialize};

use super::RunConfig;
use super::host::{HostInfo, ResourceUsage};
use super::site::TrialSite;
use crate::bed::NapiMode;

/// A histogram of latencies in nanoseconds, with three significant digits.
pub struct Latencies(pub(super) Histogram<u64>);

impl Default for Latencies {
    fn default() -> Latencies {
        const DAY: u64 = 86_400_000_000_000;
        Latencies(Histogram::new_with_max(DAY, 3).expect("the bounds are valid"))
    }
}

impl Latencies {
    #[inline]
    pub fn record(&mut self, departure: Time, arrival: Time, count: u64) {
        self.0.saturating_record_n(arrival.0.saturating_sub(departure.0), count);
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }

    pub fn merge<'a>(parts: impl IntoIterator<Item = &'a Latencies>) -> Histogram<u64> {
        parts.into_iter().fold(Latencies::default().0, |all, part| all + &part.0)
    }
}

/// The messages of one generator thread so far.
#[derive(Clone, Copy, Default)]
pub struct MessageCounts {
    pub sent: u64,
    /// Messages that the server has acknowledged.
    pub accepted: u64,
    /// A message counts once for each of its receivers in `copies_sent` and `delivered`.
    pub copies_sent: u64,
    pub delivered: u64,
    /// The sizes of the delivered messages, as they were sent.
    pub delivered_bytes: u64,
    pub rewritten: u64,
    pub stale: u64,
    pub marked_duplicates: u64,
}

impl MessageCounts {
    /// The copies that have not arrived yet.
    pub fn outstanding(&self) -> u64 {
        self.copies_sent - self.delivered
    }
}

/// One thread's running totals at one moment.
#[derive(Clone, Copy)]
pub struct Reading {
    pub at: Time,
    pub idle: Duration,
    pub counts: MessageCounts,
    pub frames: Option<Frames>,
}

#[derive(Clone, Copy, Default)]
pub struct Frames {
    pub sent: u64,
    pub received: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

/// What one generator thread has measured.
pub struct ThreadResult {
    /// The readings at the start and the end of the measurement.
    pub readings: [Reading; 2],
    /// Whether the protocol acknowledges messages.
    pub acknowledged: bool,
    pub counts: MessageCounts,
    pub latencies: Latencies,
    pub ring_drops: Option<u64>,
}

impl ThreadResult {
    fn per_second(&self, count: impl Fn(&Reading) -> Option<u64>) -> Option<f64> {
        let [first, last] = &self.readings;
        Some((count(last)? - count(first)?) as f64 / (last.at - first.at).as_secs_f64())
    }
}

/// Sums a backend's counters of frames that found no room in a ring. Returns None for kernel sockets.
pub fn ring_drops(counters: &BTreeMap<impl Borrow<str> + Ord, u64>) -> Option<u64> {
    Some(counters.get("rx_ring_full")? + counters.get("rx_dropped")?)
}

/// Describes the generator's or the server's end of the wire.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TrialHost {
    #[serde(flatten)]
    pub host: HostInfo,
    pub driver: Option<String>,
    /// The XDP mode, such as "native, copy". None on kernel sockets.
    pub xdp_mode: Option<String>,
    pub ring_drops: Option<u64>,
}

impl TrialHost {
    pub fn kernel(driver: Option<String>) -> TrialHost {
        TrialHost { host: HostInfo::this(), driver, xdp_mode: None, ring_drops: None }
    }

    pub fn attached(attachment: &Attachment) -> TrialHost {
        TrialHost::xdp(attachment.driver(), attachment.mode())
    }

    pub fn xdp(driver: &str, mode: String) -> TrialHost {
        TrialHost { xdp_mode: Some(mode), ..TrialHost::kernel(Some(driver.to_owned())) }
    }
}

/// Latency percentiles in microseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Percentiles {
    pub mean: f64,
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p99_9: f64,
    pub p99_99: f64,
    pub max: f64,
}

impl Percentiles {
    /// Returns pairs of a percentile and its latency in seconds.
    pub fn curve(&self) -> [[f64; 2]; 5] {
        [[50.0, self.p50], [90.0, self.p90], [99.0, self.p99], [99.9, self.p99_9], [99.99, self.p99_99]]
            .map(|[percentile, microseconds]| [percentile, microseconds / 1e6])
    }
}

/// CPU microseconds for each verified delivery.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CpuTime {
    /// The time of the server's process, including any spinning.
    pub server: Option<f64>,
    /// The time of the generator's turns that found work.
    pub generator: Option<f64>,
    /// The time of all CPUs of the generator's host, less the generator's idle turns.
    pub total: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    /// Verified deliveries. A message counts once for each link that gets it.
    pub messages_per_second: f64,
    /// The target rate of an open loop.
    pub offered_per_second: Option<f64>,
    pub sent_per_second: f64,
    /// Counted from acknowledgements, or by the server if the protocol has none.
    pub accepted_per_second: Option<f64>,
    /// The payload of the verified deliveries, without any framing.
    pub message_bits_per_second: f64,
    /// Ethernet frames at the generator. None on kernel sockets, which do not count them.
    pub frames_sent_per_second: Option<f64>,
    pub frames_received_per_second: Option<f64>,
    pub bits_sent_per_second: Option<f64>,
    pub bits_received_per_second: Option<f64>,
    pub latency_microseconds: Percentiles,
    pub cpu_microseconds_per_message: CpuTime,
    /// The idle time of the generator's busiest thread, from 0 to 1.
    pub generator_idle_share: f64,
    /// The memory of the server's whole process at the end of the measurement.
    pub server_resident_bytes: Option<u64>,
    pub server_resident_bytes_per_session: Option<u64>,
    /// Whether the server acknowledged each message.
    pub acknowledged: bool,
    /// `sent`, `verified`, `rewritten` and `stale` cover the whole trial, warm-up included.
    pub sent: u64,
    pub verified: u64,
    pub rewritten: u64,
    pub stale: u64,
    pub generator: TrialHost,
    pub server: Option<TrialHost>,
    /// How the test bed took frames in. None elsewhere.
    pub napi: Option<NapiMode>,
}

impl Trial {
    pub fn new(
        config: &RunConfig,
        site: &TrialSite,
        results: Vec<ThreadResult>,
        usage: [ResourceUsage; 2],
        generator: TrialHost,
        server: Option<TrialHost>,
    ) -> Trial {
        let rate = |count: &dyn Fn(&Reading) -> Option<u64>| {
            results.iter().map(|result| result.per_second(count)).sum::<Option<f64>>()
        };
        let frames = |count: fn(Frames) -> u64| rate(&|reading| reading.frames.map(count));
        let total =
            |count: fn(&MessageCounts) -> u64| results.iter().map(|result| count(&result.counts)).sum();
        let [first, last] = usage;
        let sampled = |value: fn(&ResourceUsage) -> Option<f64>| {
            Some((value(&last)? - value(&first)?) / (last.at - first.at).as_secs_f64())
        };

        let delivered = rate(&|reading| Some(reading.counts.delivered)).unwrap_or(0.0);
        let per_message = |cores: f64| (delivered > 0.0).then(|| cores.max(0.0) * 1e6 / delivered);
        let idle_nanoseconds = |reading: &Reading| Some(reading.idle.as_nanos() as u64);
        let idle_shares: Vec<_> =
            results.iter().filter_map(|result| Some(result.per_second(idle_nanoseconds)? / 1e9)).collect();
        let idle_cores: f64 = idle_shares.iter().sum();
        let ring_drops = results.iter().map(|result| result.ring_drops).sum();
        let (resident, sessions) = (last.server_resident_bytes, u64::from(config.workload.sessions));
        let acknowledged = results.iter().all(|result| result.acknowledged);
        Trial {
            messages_per_second: delivered,
            offered_per_second: config.workload.rate,
            sent_per_second: rate(&|reading| Some(reading.counts.sent)).unwrap_or(0.0),
            accepted_per_second: match acknowledged {
                true => rate(&|reading| Some(reading.counts.accepted)),
                false => sampled(|usage| Some(usage.accepted? as f64)),
            },
            message_bits_per_second: rate(&|reading| Some(8 * reading.counts.delivered_bytes)).unwrap_or(0.0),
            frames_sent_per_second: frames(|frames| frames.sent),
            frames_received_per_second: frames(|frames| frames.received),
            bits_sent_per_second: frames(|frames| 8 * frames.bytes_sent),
            bits_received_per_second: frames(|frames| 8 * frames.bytes_received),
            latency_microseconds: percentiles(&results),
            cpu_microseconds_per_message: CpuTime {
                server: sampled(|usage| Some(usage.server_cpu?.as_secs_f64())).and_then(per_message),
                generator: per_message(results.len() as f64 - idle_cores),
                total: sampled(|usage| Some(usage.host_cpu?.as_secs_f64()))
                    .and_then(|cores| per_message(cores - idle_cores)),
            },
            generator_idle_share: idle_shares.into_iter().fold(1.0, f64::min),
            server_resident_bytes: resident,
            server_resident_bytes_per_session: resident.map(|bytes| bytes / sessions),
            acknowledged,
            sent: total(|counts| counts.sent),
            verified: total(|counts| counts.delivered),
            rewritten: total(|counts| counts.rewritten),
            stale: total(|counts| counts.stale),
            generator: TrialHost { ring_drops, ..generator },
            server,
            napi: site.napi(),
        }
    }

    pub fn deliveries_per_message(&self) -> f64 {
        if self.sent == 0 { 1.0 } else { self.verified as f64 / self.sent as f64 }
    }
}

fn percentiles(results: &[ThreadResult]) -> Percentiles {
    let all = Latencies::merge(results.iter().map(|result| &result.latencies));
    let [p50, p90, p99, p99_9, p99_99, max] =
        [0.5, 0.9, 0.99, 0.999, 0.9999, 1.0].map(|quantile| all.value_at_quantile(quantile) as f64 / 1e3);
    Percentiles { mean: all.mean() / 1e3, p50, p90, p99, p99_9, p99_99, max }
}
