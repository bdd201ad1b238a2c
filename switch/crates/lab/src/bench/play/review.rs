//! Turns the recording of a play into its figures, with warnings where they may mislead.

use std::time::Duration;

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use matip_common::time::Time;
use matip_common::units::{thousands, time};
use matip_wire::Priority;

use super::outcome::{Latency, Percentile, Played, PlayedEvent, PriorityLatency, Rates, Sample};
use super::player::Player;
use super::recorder::{Followed, Reading, Recorder};
use super::traffic::least_bytes;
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
const LEAST_ROUND_TRIPS: u32 = 3;

fn seconds(time: Time) -> f64 {
    time.0 as f64 / 1e9
}

/// Fills in what the player and the recorder know, and leaves the other fields at their defaults.
pub fn review(
    plan: &RunConfig,
    profile: &Profile,
    player: &mut Player<'_>,
    recorder: &Recorder,
) -> Result<Played> {
    let readings = &recorder.readings;
    let offered = count_offered(plan, player, readings)?;
    let end = readings.partition_point(|reading| reading.at < player.score.end);
    let sample = |at: usize| Sample {
        at_seconds: seconds(readings[at].at),
        rates: rates(readings, &offered, at - 1, at),
        backlog: readings[at].backlog,
        waiting_at_senders: offered[at].saturating_sub(readings[at].accepted),
        p99_seconds: readings[at].p99.map(|p99| p99.as_secs_f64()),
    };
    let Latencies(mut all) = Latencies::default();
    player.latencies.iter().for_each(|latencies| all += &latencies.0);
    let by_priority = Priority::ALL.iter().zip(&player.latencies).filter(|(_, of)| !of.0.is_empty());
    let events: Vec<_> = recorder.events.iter().map(|event| played_event(profile, event)).collect();
    let drains: Option<Vec<_>> = events.iter().map(|event| event.drain_seconds).collect();
    let mut played = Played {
        duration_seconds: seconds(player.score.end),
        rates: rates(readings, &offered, 0, end),
        offered: offered[offered.len() - 1],
        accepted: player.accepted,
        delivered: player.audit.totals.delivered,
        marked_duplicates: player.audit.totals.marked_duplicates,
        mean_message_bytes: player.accepted_bytes as f64 / player.accepted.max(1) as f64,
        latency: latency(&all),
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
        ..Played::default()
    };
    played.warnings = warnings(profile, recorder, &played);
    Ok(played)
}

/// Counts the messages that were due by each reading, by generating their times again. A message that was never sent is
/// added to the latencies with its wait so far.
fn count_offered(plan: &RunConfig, player: &mut Player<'_>, readings: &[Reading]) -> Result<Vec<u64>> {
    let (mut offered, last) = (vec![0; readings.len()], readings.len() - 1);
    for session in 0..player.peers.len() {
        let mut at = 1;
        for label in player.offered(session) {
            while at < last && readings[at].at < label.due {
                at += 1;
            }
            offered[at] += 1;
            if label.sequence >= player.peers[session].issued {
                ensure!(!plan.is_interrupted(), "interrupted");
                let draw = player.audit.traffic.draw(label);
                player.latencies[draw.priority.index()].record(
                    label.due,
                    readings[last].at,
                    draw.copies.into(),
                );
            }
        }
    }
    (1..=last).for_each(|at| offered[at] += offered[at - 1]);
    Ok(offered)
}

fn rates(readings: &[Reading], offered: &[u64], from: usize, to: usize) -> Rates {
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

fn played_event(profile: &Profile, &Followed { cue, peak_backlog, drained }: &Followed) -> PlayedEvent {
    PlayedEvent {
        kind: cue.effect.name().to_owned(),
        link: cue.effect.link().map(|place| profile.links[place].name.clone()),
        start_seconds: seconds(cue.start),
        end_seconds: seconds(cue.end),
        peak_backlog,
        drain_seconds: drained.map(|drained| (drained - cue.end).as_secs_f64()),
    }
}

fn warnings(profile: &Profile, recorder: &Recorder, played: &Played) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut warn = |applies: bool, words: String| warnings.extend(applies.then_some(words));
    let [saturated, stalled] = [recorder.saturated, recorder.stalled].map(|lost| time(lost.as_secs_f64()));
    warn(
        played.generator_limited,
        format!(
            "the generator had no time to spare for {saturated} and no CPU for {stalled}, so the limit may be \
             its own and not the switch's"
        ),
    );
    warn(played.offered == 0, "no message came due; lengthen --duration, or raise --scale".to_owned());
    let unsent = played.offered - played.accepted;
    warn(
        unsent > 0,
        format!(
            "the load was not carried: {} messages never left their senders, and count with their wait so far",
            thousands(unsent as f64)
        ),
    );
    warn(
        recorder.left_over > 0,
        format!(
            "the backlog did not drain: the last {} copies were fetched without delay to be verified, so their \
             latency is understated",
            thousands(recorder.left_over as f64)
        ),
    );
    let is_late = |event: &&PlayedEvent| {
        event.drain_seconds.is_some_and(|drain| event.end_seconds + drain > played.duration_seconds)
    };
    let late = played.events.iter().filter(is_late).count();
    warn(
        late > 0,
        format!("{late} of the events drained only after the traffic had ended, and so sooner than in life"),
    );
    let is_brief = |Followed { cue, .. }: &&Followed| {
        let links = cue.effect.link().map_or(&profile.links[..], |place| &profile.links[place..=place]);
        let round_trip = links.iter().map(|link| link.round_trip).max().unwrap_or(Duration::ZERO);
        cue.end - cue.start < LEAST_ROUND_TRIPS * round_trip
    };
    let brief = recorder.events.iter().filter(is_brief).count();
    warn(
        brief > 0,
        format!(
            "{brief} of the events lasted under {LEAST_ROUND_TRIPS} round trips, which says little; lengthen \
             --duration, or narrow --from and --until"
        ),
    );
    for kind in profile.mix.iter().filter(|kind| kind.least_bytes < least_bytes(kind)) {
        warn(
            true,
            format!("a {} was made at least {} bytes long, to be verifiable", kind.name, least_bytes(kind)),
        );
    }
    warnings
}
