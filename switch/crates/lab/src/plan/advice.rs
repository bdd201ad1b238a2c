//! Puts a plan into sentences: the recommendation, the obstacles and the notes.

use matip_common::limits::{MAX_SESSIONS_PER_LINK, WORKERS};
use matip_common::units::{bytes, clock, count, number, per_second, time};
use matip_journal::sizes::KEPT_FREE_ONE_IN;

use super::host::{FRAMING_BYTES, tcp_window_bytes};
use super::link::ServedLink;
use super::result::{Drain, LinkSizing, Outage, Sizing};
use super::{YearPlan, exceeds};

pub fn sessions(number: u64) -> String {
    count(number as f64, "session")
}

/// How a sentence refers to the link.
pub fn name(year: &YearPlan<'_>, link: &LinkSizing) -> String {
    match (&year.host.traffic.name, link.count) {
        (None, _) => link.link.clone(),
        (_, 1) => format!("link {}", link.link),
        (_, count) => format!("each of the {count} links {}", link.link),
    }
}

impl Outage {
    /// Returns a phrase such as "an outage of 4 h from 06:00".
    pub fn describe(&self) -> String {
        let slowdown = |rate| format!("a slowdown to {} for", per_second(rate));
        let what = self.slowed_to_per_second.map_or("an outage of".to_owned(), slowdown);
        let start = self.start_seconds.map(|start| format!(" from {}", clock(start)));
        format!("{what} {}{}", time(self.seconds), start.unwrap_or_default())
    }
}

fn drains(drain: &Drain) -> String {
    drain.drain_seconds.map_or("never drains".to_owned(), |seconds| format!("drains in {}", time(seconds)))
}

pub fn recommendation(year: &YearPlan<'_>, sizing: &Sizing) -> String {
    let (link, host) = (&sizing.link, &sizing.host);
    let (recommended, name) = (sessions(link.sessions_recommended), name(year, link));
    let (cores, memory) = (count(host.cores as f64, "core"), bytes(host.memory_bytes));
    let equipment = format!("{cores}, {memory} of memory and {} of disk", bytes(host.disk_bytes));
    let has = year.links[year.focus].demand.link.sessions;
    let has = has.map(|has| format!(" (it has {has})")).unwrap_or_default();
    let opening = match limits(year, sizing).is_empty() {
        true => "Recommended:",
        false => "This cannot be done as asked. It would take",
    };
    let mut text = format!("{opening} {recommended} for {name}{has}, and a host with {equipment}.");
    if let Some(outage) = link.outage {
        let (backlog, drain) =
            (count(link.backlog_messages as f64, "message"), drains(&link.with_recommended));
        text += &format!(" After {}, a backlog of {backlog} then {drain}.", outage.describe());
    }
    if link.sessions_minimum < link.sessions_recommended {
        let backlog =
            link.outage.map(|_| format!(", and with that the backlog {}", drains(&link.with_minimum)));
        let minimum = sessions(link.sessions_minimum);
        text +=
            &format!(" The least that keeps up with the peak is {minimum}{}.", backlog.unwrap_or_default());
    }
    let is_short = |of: &&LinkSizing| of.link != link.link && of.sessions < of.sessions_recommended;
    let need = |of: &LinkSizing| format!("{} for {}", number(of.sessions_recommended as f64), of.link);
    let others: Vec<_> = sizing.links.iter().filter(is_short).map(need).collect();
    match others.len() {
        0 => text,
        1..=4 => format!("{text} Other links need more sessions than they have: {}.", others.join(", ")),
        many => format!("{text} {many} other links need more sessions than they have."),
    }
}

pub fn obstacles(year: &YearPlan<'_>, sizing: &Sizing) -> Vec<String> {
    let as_given =
        year.links.iter().zip(&sizing.links).filter(|(served, _)| served.demand.link.sessions.is_some());
    [limits(year, sizing), as_given.filter_map(|(served, link)| shortfall(year, served, link)).collect()]
        .concat()
}

/// Lists the limits that more sessions or cores cannot remove.
fn limits(year: &YearPlan<'_>, sizing: &Sizing) -> Vec<String> {
    let (host, request, mut found) = (&sizing.host, year.host.request, Vec::new());
    let [received, sent] = year.host.bits();
    let port = request.port_bits_per_second / received.max(sent);
    let workers = request.workers.unwrap_or(WORKERS as u64) as f64 * host.worker_per_second;
    let parts = [
        ("The journal", host.journal_per_second, "Use a faster disk, or several switches."),
        ("The network port", port, "Use a faster one, and say so with --port-speed."),
        ("The workers", workers, "Use more of them, or several switches."),
    ];
    for (part, capacity, remedy) in parts.into_iter().filter(|part| exceeds(host.peak_per_second, part.1)) {
        let (which, rate, result) = match exceeds(host.mean_per_second, capacity) {
            true => ("mean", host.mean_per_second, "the backlog at the senders never drains"),
            false => ("peak", host.peak_per_second, "the senders are pushed back"),
        };
        let (capacity, rate) = (per_second(capacity), per_second(rate));
        found.push(format!("{part} can take {capacity} and the {which} is {rate}, so {result}. {remedy}"));
    }
    let links = year.links.iter().zip(&sizing.links);
    found.extend(links.filter_map(|(served, link)| link_limit(year, served, link)));
    found
}

fn link_limit(year: &YearPlan<'_>, served: &ServedLink<'_>, link: &LinkSizing) -> Option<String> {
    let (name, demand) = (name(year, link), &served.demand);
    let wanted = demand.drain_rates()[0].max(link.to_peer_per_second);
    let usual_remedy = "Raise the window, allow more time, or split the link.";
    let wider = |window| format!("A window of {window} would do with {}.", sessions(link.sessions));
    if link.sessions_recommended > MAX_SESSIONS_PER_LINK.into() {
        let most = sessions(MAX_SESSIONS_PER_LINK.into());
        Some(format!("A link has at most {most}, and {name} needs more. {usual_remedy}"))
    } else if exceeds(wanted, served.host_per_second) {
        let (most, wanted) = (per_second(served.host_per_second), per_second(wanted));
        let remedy = "Allow more time, or use a faster host.";
        Some(format!("The host can send {name} {most}, and {wanted} are needed. {remedy}"))
    } else if exceeds(wanted, link.with_recommended.capacity_per_second) {
        let remedy = link.window_instead.map_or(usual_remedy.to_owned(), wider);
        Some(format!(
            "Each origin keeps to one session, and {name} has too few origins to fill those that it needs. {remedy}"
        ))
    } else {
        None
    }
}

/// Says why the sessions that a link has today are too few, if they are.
fn shortfall(year: &YearPlan<'_>, served: &ServedLink<'_>, link: &LinkSizing) -> Option<String> {
    let (has, name) = (sessions(link.sessions), name(year, link));
    let fault = match (link.with_sessions.drain_seconds, link.outage) {
        _ if link.sessions >= link.sessions_recommended => return None,
        (None, _) => format!("{name} has nothing to spare over the day, so a backlog never drains"),
        _ if link.sessions < link.sessions_minimum => {
            let behind = link.rush.map(|rush| {
                let (backlog, drain) = (number(rush.backlog_messages as f64), time(rush.drain_seconds));
                let at = clock(rush.at_seconds);
                format!(": by {at}, {backlog} messages wait, which take {drain} to drain")
            });
            let peak = per_second(served.demand.at_peak().per_second);
            format!("{name} falls behind at its peak of {peak}{}", behind.unwrap_or_default())
        }
        (Some(seconds), Some(outage)) if exceeds(seconds, outage.drain_within_seconds) => {
            let [needed, allowed] = [seconds, outage.drain_within_seconds].map(time);
            format!("{name} takes {needed} to drain, where {allowed} is allowed")
        }
        _ => return None,
    };
    let window = link.window_instead.map(|window| format!(", or a window of {window}"));
    let recommended = sessions(link.sessions_recommended);
    Some(format!("With its {has}, {fault}. Give it {recommended}{}.", window.unwrap_or_default()))
}

pub fn notes(year: &YearPlan<'_>, sizing: &Sizing) -> Vec<String> {
    let (request, traffic, link) = (year.host.request, year.host.traffic, &sizing.link);
    let mut notes = Vec::new();
    if request.costs.origin.is_none() {
        notes.push(
            "Nothing was measured on this host, so cores and the journal's speed rest on assumed costs. Run `matip bench \
             --calibrate --json > host.json`, and add `--bench host.json`."
                .to_owned(),
        );
    }
    notes.extend(request.costs.caveats.iter().cloned());
    if request.origins.is_none() && link.sessions_recommended > 1 {
        notes.push(
            "Each origin keeps to one session, so parallel sessions help only if the messages come from many origins. \
             `--origins` says how many there are."
                .to_owned(),
        );
    }
    if link.outage.is_none() {
        notes.push("No outage is planned for. `--outage 4h` plans for one.".to_owned());
    }
    if exceeds(1.0 / KEPT_FREE_ONE_IN as f64, request.headroom) {
        notes.push(format!(
            "Set `retain_size` to {} or more. Without it the archive leaves a fifth of the disk free, which is more \
             than this headroom, and would not last {}.",
            bytes(sizing.host.journal_bytes * 1.01),
            time(request.retain_seconds)
        ));
    }
    let sending = traffic.links.iter().filter(|link| link.sends.peak() > 0.0 || traffic.name.is_none());
    let widest = f64::from(sending.map(|link| link.window).max().unwrap_or(0))
        * (traffic.mean_bytes + FRAMING_BYTES as f64);
    if widest > tcp_window_bytes() {
        notes.push(format!(
            "On the xdp backend, set `tcp_window` to {} or more, so that it holds a window of messages.",
            bytes(widest * 1.01)
        ));
    }
    notes
}
