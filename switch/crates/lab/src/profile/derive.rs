//! Writes a profile that fits a switch's traffic counts. Comments in the profile mark each value as derived or assumed.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use matip_common::limits::{MAX_BENCH_FAN_OUT, MAX_PROFILE_SESSIONS, PROFILE_MESSAGE_BYTES};

use super::counts::{self, TrafficCounts};
use super::{Profile, ProfileLink, TimeOfDay};

const ASSUMED_ROUND_TRIP: Duration = Duration::from_millis(20);
const ASSUMED_WINDOW: u32 = 7;
/// A minute is a burst if it exceeds its hour's mean by this factor, and by this many standard deviations.
const MIN_BURST: f64 = 1.2;
const MIN_BURST_DEVIATIONS: f64 = 4.0;
const FITTING_ROUNDS: usize = 100;

pub fn derive(path: &Path) -> Result<String> {
    let counts = counts::read(path)?;
    let copies: f64 = counts.links.values().map(|link| link.messages_out).sum();
    ensure!(copies > 0.0, "{}: no message went out, so the receivers are unknown", path.display());
    let hours = hours(&counts);
    let (opening, closing) =
        (heading(&counts)? + &day(&hours), mix(&counts, copies) + &burst(&counts, &hours));
    let text = |receives: &[f64]| format!("{opening}{}{closing}", links(&counts, receives));
    let received: Vec<_> = counts.links.values().map(|link| link.messages_out).collect();
    let draft = Profile::parse(&text(&received), "the derived profile");
    Ok(text(&fit(draft.context("these counts give no valid profile")?, &received)))
}

/// Finds the weights that give each link its share of `received`. They equal the counts, unless a link receives so much
/// that its probability for a message with a wide fan-out would exceed one.
fn fit(mut profile: Profile, received: &[f64]) -> Vec<f64> {
    let (total, copies) = (received.iter().sum::<f64>(), profile.per_message(|kind| kind.fan_out.into()));
    for _ in 0..FITTING_ROUNDS {
        let by_kind: Vec<_> =
            profile.mix.iter().map(|kind| (kind.share, profile.receive_chances(kind.fan_out))).collect();
        for (index, link) in profile.links.iter_mut().enumerate().filter(|(_, link)| link.receives > 0.0) {
            let chance: f64 = by_kind.iter().map(|(share, chances)| share * chances[index]).sum();
            link.receives *= (copies * received[index] / total).min(1.0) / chance;
        }
    }
    let sum: f64 = profile.links.iter().map(|link| link.receives).sum();
    let weight =
        |(link, count): (&ProfileLink, &f64)| (total * link.receives / sum).round().max(count.min(1.0));
    profile.links.iter().zip(received).map(weight).collect()
}

/// Returns the first and the last minute of the counts.
fn span(counts: &TrafficCounts) -> (i64, i64) {
    let mut minutes = counts.minutes.keys().copied();
    let first = minutes.next().unwrap_or_default();
    (first, minutes.next_back().unwrap_or(first))
}

fn heading(counts: &TrafficCounts) -> Result<String> {
    let (first, last) = span(counts);
    let [from, to] = [first, last].map(|minute| jiff::Timestamp::from_second(minute * 60));
    let (from, to, messages) = (from?, to?, counts.minutes.values().sum::<f64>());
    Ok(format!(
        "# Made by `matip profile derive`. Times are UTC. Check every value that is marked as assumed.\n\
         description = \"Derived from the counts of {messages} messages, from {from} to {to}\"\n\
         growth = \"0%\"  # assumed\n"
    ))
}

/// For each hour of the day that the counts cover, the messages a minute on the day when it was busiest.
fn hours(counts: &TrafficCounts) -> [Option<f64>; 24] {
    let (first, last) = span(counts);
    let mut hours: [Option<f64>; 24] = [None; 24];
    for hour in (first.div_euclid(60)..=last.div_euclid(60)).take(24) {
        hours[hour.rem_euclid(24) as usize] = Some(0.0);
    }
    let mut totals = BTreeMap::<i64, f64>::new();
    for (minute, messages) in &counts.minutes {
        *totals.entry(minute.div_euclid(60)).or_default() += messages;
    }
    for (hour, messages) in totals {
        let covered = last.min(hour * 60 + 59) - first.max(hour * 60) + 1;
        let busiest = hours[hour.rem_euclid(24) as usize].get_or_insert(0.0);
        *busiest = busiest.max(messages / covered as f64);
    }
    hours
}

/// Rounds to four significant digits, but keeps all digits before the point.
fn rounded(number: f64) -> f64 {
    let scale = 10_f64.powf((3.0 - number.log10().floor()).clamp(0.0, 12.0));
    (number * scale).round() / scale
}

fn day(hours: &[Option<f64>; 24]) -> String {
    let known = || hours.iter().flatten().map(|per_minute| per_minute / 60.0);
    let mean = rounded(known().sum::<f64>() / known().count() as f64);
    let step = |(hour, per_minute): (usize, &Option<f64>)| match per_minute {
        Some(per_minute) => format!("    {},  # {hour:02}:00\n", rounded(per_minute / 60.0)),
        None => format!("    {mean},  # {hour:02}:00, assumed: the mean, as the counts do not cover it\n"),
    };
    format!(
        "rate = {}  # derived: messages a second in the busiest hour\n\n\
         # Derived: messages a second in each hour, on the day when that hour was busiest.\n\
         curve = [\n{}]\n",
        rounded(known().fold(0.0, f64::max)),
        hours.iter().enumerate().map(step).collect::<String>()
    )
}

fn links(counts: &TrafficCounts, receives: &[f64]) -> String {
    let per_session = f64::from(ASSUMED_WINDOW) / ASSUMED_ROUND_TRIP.as_secs_f64();
    let max = MAX_PROFILE_SESSIONS / counts.links.len() as u32;
    let table = |((name, link), receives): ((&String, &counts::LinkCounts), &f64)| {
        let sessions = ((2.0 * link.busiest_minute / 60.0 / per_session).ceil() as u32).clamp(1, max);
        format!(
            "\n[[link]]\nname = {}\n\
             sends = {}  # derived: messages in\n\
             receives = {receives}  # derived: the weight that gives it its {} messages out\n\
             rtt = \"{ASSUMED_ROUND_TRIP:?}\"  # assumed\n\
             window = {ASSUMED_WINDOW}  # assumed\n\
             sessions = {sessions}  # assumed, from twice its busiest minute of {} messages\n",
            toml::Value::from(name.as_str()),
            link.messages_in,
            link.messages_out,
            link.busiest_minute
        )
    };
    counts.links.iter().zip(receives).map(table).collect()
}

/// Writes the two whole fan-outs on either side of the mean, with the shares that give that mean.
fn mix(counts: &TrafficCounts, copies: f64) -> String {
    let messages: f64 = counts.minutes.values().sum();
    let receivers = counts.links.values().filter(|link| link.messages_out > 0.0).count() as u32;
    let (mean_bytes, mean_copies) = ((counts.characters_in / messages).round() as u64, copies / messages);
    let size = mean_bytes.clamp(*PROFILE_MESSAGE_BYTES.start(), *PROFILE_MESSAGE_BYTES.end());
    let fan_out = mean_copies.clamp(1.0, receivers.min(MAX_BENCH_FAN_OUT).into());
    let source = |fits: bool| if fits { "derived:" } else { "assumed: the nearest possible to" };
    let table = |(links, share): (f64, f64)| {
        format!(
            "\n[[message]]\ntype = \"ANY\"  # assumed: the counts do not tell types apart\n\
             priority = \"normal\"  # assumed\n\
             size = {size}  # {} the mean of {mean_bytes} characters\n\
             fan_out = {links}\n\
             share = {}  # {} {} copies a message\n",
            source(size == mean_bytes),
            rounded(100.0 * share),
            source(fan_out == mean_copies),
            rounded(mean_copies)
        )
    };
    let shares = [(fan_out.floor(), 1.0 - fan_out.fract()), (fan_out.ceil(), fan_out.fract())];
    shares.into_iter().filter(|(_, share)| *share > 0.0).map(table).collect()
}

fn burst(counts: &TrafficCounts, hours: &[Option<f64>; 24]) -> String {
    let busiest = counts.minutes.iter().max_by(|one, other| one.1.total_cmp(other.1));
    let Some((minute, &messages)) = busiest else { return String::new() };
    let minute = minute.rem_euclid(24 * 60) as u64;
    let usual = hours[minute as usize / 60].unwrap_or(messages);
    if messages < MIN_BURST * usual || messages < usual + MIN_BURST_DEVIATIONS * usual.sqrt() {
        return "\n# Derived: the busiest minute is no burst. Assumed: there is none shorter than a minute.\n".into();
    }
    format!(
        "\n# Derived: the busiest minute, with {messages} messages. Assumed: there is no sharper burst within it.\n\
         [[burst]]\nat = \"{}\"\nlasts = \"1min\"\nfactor = {}\n",
        TimeOfDay(Duration::from_mins(minute)),
        rounded(messages / usual)
    )
}
