//! Turns the recording of a play into its figures, with warnings where they may mislead.

use std::time::Duration;

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use matip_common::time::Time;
use matip_common::units::{thousands, time};
use matip_wire::Priority;

use super::messages::min_bytes;
use super::player::Player;
use super::recorder::{Recorder, TimelineReading, TrackedEvent};
use super::results::{Latency, Percentile, PlayResult, PlayedEvent, PriorityLatency, Rates, Sample};
use crate::bench::RunConfig;
use crate::bench::figures::Latencies;
use crate::profile::Profile;

const PERCENTILES: [f64; 19] = [
    0.0, 10.0, 25.0, 50.0, 60.0, 70.0, 80.0, 85.0, 90.0, 95.0, 97.5, 99.0, 99.5, 99.75, 99.9, 99.95, 99.99,
    99.999, 100.0,
];
/// The generator may have been the limit if it was saturated or stalled for this share of the play.
const LIMITING_SHARE: f64 = 0.05;
/// An event shorter than this many round trips ends before a realistic queue has formed.
const MIN_ROUND_TRIPS: u32 = 3;

fn seconds(time: Time) -> f64 {
    time.0 as f64 / 1e9
}

/// Fills in what the player and the recorder know, and leaves the other fields at their defaults.
pub fn analyse(config: &RunConfig, player: &mut Player<'_>, recorder: &Recorder) -> Result<PlayResult> {
    let (profile, readings) = (player.profile, &recorder.readings);
    let offered = count_offered(config, player, recorder)?;
    let end = readings.partition_point(|reading| reading.at < player.schedule.end);
    let sample = |at: usize| Sample {
        at_seconds: seconds(readings[at].at),
        rates: rates(readings, &offered, at - 1, at),
        backlog: readings[at].backlog,
        waiting_at_senders: offered[at].saturating_sub(readings[at].accepted),
        p99_seconds: readings[at].p99.map(|p99| p99.as_secs_f64()),
    };
    let counts = player.verifier.counts;
    let by_priority = Priority::ALL.iter().zip(&player.latencies).filter(|(_, of)| !of.0.is_empty());
    let events: Vec<_> = recorder.events.iter().map(|event| played_event(profile, event)).collect();
    let drains: Option<Vec<_>> = events.iter().map(|event| event.drain_seconds).collect();
    let mut played = PlayResult {
        duration_seconds: seconds(player.schedule.end),
        rates: rates(readings, &offered, 0, end),
        offered: offered[offered.len() - 1],
        accepted: counts.accepted,
        delivered: counts.delivered,
        marked_duplicates: counts.marked_duplicates,
        mean_message_bytes: player.accepted_bytes as f64 / counts.accepted.max(1) as f64,
        latency: latency(&Latencies::merge(&player.latencies)),
        latency_by_priority: by_priority
            .map(|(priority, of)| PriorityLatency { priority: priority.to_string(), latency: latency(&of.0) })
            .collect(),
        timeline: (1..readings.len()).map(sample).collect(),
        events,
        peak_backlog: recorder.peak_backlog,
        drain_seconds: drains.and_then(|drains| drains.into_iter().reduce(f64::max)),
        generator_idle_share: (readings[end].idle - readings[0].idle).as_secs_f64()
            / seconds(readings[end].at),
        generator_limited: recorder.saturated + recorder.stalled
            > (readings[readings.len() - 1].at - Time(0)).mul_f64(LIMITING_SHARE),
        ..PlayResult::default()
    };
    played.warnings = warnings(profile, recorder, &played);
    Ok(played)
}

/// Counts the messages that were due by each reading, by generating their times again. A message that was never sent is
/// added to the latencies with its wait so far.
fn count_offered(config: &RunConfig, player: &mut Player<'_>, recorder: &Recorder) -> Result<Vec<u64>> {
    let readings = &recorder.readings;
    let (mut offered, last) = (vec![0; readings.len()], readings.len() - 1);
    for session in 0..player.peers.len() {
        let mut at = 1;
        for label in player.offered(session) {
            while at < last && readings[at].at < label.due {
                at += 1;
            }
            offered[at] += 1;
            if label.sequence >= player.peers[session].issued {
                ensure!(!config.is_interrupted(), "interrupted");
                let draw = player.verifier.traffic.draw(label);
                let latencies = &mut player.latencies[draw.priority.index()];
                latencies.record(label.due, readings[last].at, draw.copies.into());
            }
        }
    }
    (1..=last).for_each(|at| offered[at] += offered[at - 1]);
    Ok(offered)
}

fn rates(readings: &[TimelineReading], offered: &[u64], from: usize, to: usize) -> Rates {
    let (first, last) = (readings[from], readings[to]);
    let per_second = |count: u64| count as f64 / (last.at - first.at).as_secs_f64();
    Rates {
        offered_per_second: per_second(offered[to] - offered[from]),
        accepted_per_second: per_second(last.accepted - first.accepted),
        delivered_per_second: per_second(last.delivered - first.delivered),
    }
}

fn latency(nanoseconds: &Histogram<u64>) -> Latency {
    let at = |percentile: f64| nanoseconds.value_at_percentile(percentile) as f64 / 1e9;
    Latency {
        count: nanoseconds.len(),
        mean_seconds: nanoseconds.mean() / 1e9,
        p50_seconds: at(50.0),
        p99_seconds: at(99.0),
        max_seconds: at(100.0),
        curve: PERCENTILES.map(|percentile| Percentile { percentile, seconds: at(percentile) }).into(),
    }
}

fn played_event(profile: &Profile, event: &TrackedEvent) -> PlayedEvent {
    let TrackedEvent { scheduled, peak_backlog, drained } = *event;
    PlayedEvent {
        kind: scheduled.effect.name().to_owned(),
        link: scheduled.effect.link().map(|entry| profile.links[entry].name.clone()),
        start_seconds: seconds(scheduled.start),
        end_seconds: seconds(scheduled.end),
        peak_backlog,
        drain_seconds: drained.map(|drained| (drained - scheduled.end).as_secs_f64()),
    }
}

fn warnings(profile: &Profile, recorder: &Recorder, played: &PlayResult) -> Vec<String> {
    let mut warnings = Vec::new();
    if played.generator_limited {
        let [saturated, stalled] =
            [recorder.saturated, recorder.stalled].map(|lost| time(lost.as_secs_f64()));
        warnings.push(format!(
            "the generator had no time to spare for {saturated} and no CPU for {stalled}, so the limit may be \
             its own and not the switch's"
        ));
    }
    if played.offered == 0 {
        warnings.push("no message came due; lengthen --duration, or raise --scale".to_owned());
    }
    let is_late = |event: &&PlayedEvent| {
        event.drain_seconds.is_some_and(|drain| event.end_seconds + drain > played.duration_seconds)
    };
    let is_brief = |TrackedEvent { scheduled, .. }: &&TrackedEvent| {
        let links = scheduled.effect.link().map_or(&profile.links[..], |entry| &profile.links[entry..=entry]);
        let round_trip = links.iter().map(|link| link.round_trip).max().unwrap_or(Duration::ZERO);
        scheduled.end - scheduled.start < MIN_ROUND_TRIPS * round_trip
    };
    // In each text, N stands for the count.
    let mut warn = |count: u64, text: &str| {
        warnings.extend((count > 0).then(|| text.replacen('N', &thousands(count as f64), 1)));
    };
    warn(
        played.offered - played.accepted,
        "the load was not carried: N messages never left their senders, and count with their wait so far",
    );
    warn(
        recorder.left_over,
        "the backlog did not drain: the last N copies were fetched without delay to be verified, so their \
         latency is understated",
    );
    let late = played.events.iter().filter(is_late).count() as u64;
    warn(late, "N of the events drained only after the traffic had ended, and so sooner than in real use");
    let advice = "lengthen --duration, or narrow --from and --until";
    let brief = recorder.events.iter().filter(is_brief).count() as u64;
    warn(
        brief,
        &format!("N of the events lasted under {MIN_ROUND_TRIPS} round trips, which says little; {advice}"),
    );
    for kind in profile.mix.iter().filter(|kind| kind.min_bytes < min_bytes(kind)) {
        let (name, bytes) = (&kind.name, min_bytes(kind));
        warnings.push(format!("a {name} was made at least {bytes} bytes long, to be verifiable"));
    }
    warnings
}
