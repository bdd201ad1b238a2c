//! Plays a traffic profile against the switch, with BATAP on every link. One such run is called a play.
//!
//! Only the profile's timeline is compressed: its curve and the times of its events. Rates, round trips, windows and
//! delays stay as written, so the switch sees the real load at each moment, but for a shorter time.

mod audit;
mod conductor;
pub mod outcome;
mod peer;
mod player;
mod recorder;
mod review;
mod score;
pub mod table;
mod traffic;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use matip_common::limits::{MAX_PLAY, MAX_PLAYED_MESSAGES};
use matip_common::units::{number, thousands};
use matip_server::runtime::footprint;
use tracing::info;

use self::conductor::Conductor;
use self::outcome::Played;
use self::player::Player;
use self::recorder::Recorder;
use self::score::Score;
use super::crew::Crew;
use super::driver::Driver;
use super::figures::ring_drops;
use super::generator::{Endpoints, Generator};
use super::host::{Host, Usage};
use super::site::{Place, TrialSite};
use super::switch::Own;
use super::workload::Workload;
use super::{RunConfig, Subject, switch};
use crate::profile::{DAY, Kind, Profile};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub seed: u64,
    /// The factor by which the profile's rates are multiplied.
    pub scale: f64,
    /// The part of the day to play, as times since midnight.
    pub from: Duration,
    pub until: Duration,
}

impl Default for Options {
    fn default() -> Options {
        Options { seed: 1, scale: 1.0, from: Duration::ZERO, until: DAY }
    }
}

/// Checks that a play of this `duration` is possible. Any error is a usage error.
pub fn check(profile: &Profile, options: &Options, duration: Duration) -> Result<()> {
    ensure!(options.from < options.until && options.until <= DAY, "--from must be earlier than --until");
    ensure!(options.scale > 0.0 && options.scale.is_finite(), "--scale must be more than zero");
    ensure!((Duration::from_millis(1)..=MAX_PLAY).contains(&duration), "a play lasts from 1ms to a day");
    let messages = Score::new(profile, options, duration).expected_messages;
    ensure!(
        messages <= MAX_PLAYED_MESSAGES as f64,
        "this play would have {} messages, and can have {}; lower --scale or --duration",
        thousands(messages),
        thousands(MAX_PLAYED_MESSAGES as f64)
    );
    Ok(())
}

/// Plays for `config.duration` against a fresh switch. Fails unless every copy arrives in order, unchanged, and at most
/// once unmarked. The workload, warm-up and repeats in `config` are ignored.
pub fn run(plan: &RunConfig, subject: &Own, profile: &Profile, options: &Options) -> Result<Played> {
    check(profile, options, plan.duration)?;
    ensure!(plan.generator_cores.len() == 1, "a profile is played by one thread");
    matip_server::runtime::allow_many_files();
    let plan = &RunConfig { workload: outline(profile), warm_up: Duration::ZERO, ..plan.clone() };
    let played = play(plan, subject, profile, options).with_context(|| subject.name())?;
    info!(
        "{}: {} copies verified, {} a second",
        played.subject,
        thousands(played.delivered as f64),
        number(played.rates.delivered_per_second)
    );
    Ok(played)
}

fn play(plan: &RunConfig, subject: &Own, profile: &Profile, options: &Options) -> Result<Played> {
    let site = TrialSite::new(plan)?;
    let mut switch = subject.start(&site, plan, &links(profile, &site))?;
    let endpoints = Endpoints { sources: site.sources.clone(), target: switch.ready.listeners[0].address };
    let (_nic, backends) = site.backends(plan, endpoints.target)?;
    let score = Score::new(profile, options, plan.duration);
    let work = |crew: &Crew<'_>, thread, backend| {
        let (player, mut recorder) =
            (Player::new(profile, &score, options.seed), Recorder::new(profile, &score));
        let protocols = (0..player.peers.len()).map(|session| player.protocol(session)).collect();
        let mut driver = Driver::new(crew, thread, Generator::new(backend, protocols, player, 0));
        let outcome = Conductor::new(&endpoints).play(&mut driver, &mut recorder);
        let drops = driver.ring_drops();
        driver.close(outcome.is_err());
        outcome?;
        Ok((review::review(plan, profile, &mut driver.generator.books, &recorder)?, drops))
    };
    let cpu = || Usage::now(Some(switch.pid())).server_cpu;
    let (mut shifts, [before, _]) = Crew::run(plan, &site, backends, work, || Ok(cpu()))?;
    let spent = cpu().zip(before).map(|(after, before)| after - before);
    let (mut played, own_drops) = shifts.remove(0);
    let interface = switch.report()?.interfaces.pop();
    let drops = interface.and_then(|interface| ring_drops(|name| interface.counters.get(name).copied()));
    for (drops, end) in [(own_drops, "generator"), (drops, "switch")] {
        let warning = |drops| format!("{} frames were dropped at the {end}'s rings", thousands(drops as f64));
        played.warnings.extend(drops.filter(|&drops| drops > 0).map(warning));
    }
    Ok(Played {
        profile: profile.name.clone(),
        illustrative: profile.illustrative,
        subject: subject.name(),
        place: if matches!(plan.place, Place::Bed { .. }) { "veth" } else { "loopback" }.to_owned(),
        host: Host::this(),
        workers: plan.server_cores.len(),
        links: profile.link_count(),
        sessions: profile.session_count(),
        seed: options.seed,
        scale: options.scale,
        compression: (options.until - options.from).div_duration_f64(plan.duration),
        from_seconds: options.from.as_secs_f64(),
        cpu_microseconds_per_message: spent
            .filter(|_| played.delivered > 0)
            .map(|spent| spent.as_secs_f64() * 1e6 / played.delivered as f64),
        server_peak_resident_bytes: footprint::peak_resident_bytes(switch.pid()),
        ..played
    })
}

/// The steady workload nearest to the profile. It is used only to size the rings.
fn outline(profile: &Profile) -> Workload {
    let sessions = profile.session_count();
    let in_flight: u32 = profile.links.iter().map(|link| link.count * link.sessions * link.window).sum();
    Workload {
        sessions,
        window: in_flight.div_ceil(sessions),
        message_bytes: profile.per_message(Kind::mean_bytes) as usize,
        fan_out: 1,
        routes: sessions,
        rate: Some(profile.rate),
    }
}

/// Configures the switch's links, with a long `ack_timeout` so that a slow receiver causes no repeats.
fn links(profile: &Profile, site: &TrialSite) -> String {
    let terms = profile.links.iter().flat_map(|link| {
        let (window, sessions) = (link.window, link.sessions);
        let terms = format!(
            "batap = true\nwindow = {window}\nsessions = {sessions}\nhairpin = true\nack_timeout = \"2d\""
        );
        std::iter::repeat_n(terms, link.count as usize)
    });
    switch::links(site, &terms.collect::<Vec<_>>(), profile.link_count())
}
