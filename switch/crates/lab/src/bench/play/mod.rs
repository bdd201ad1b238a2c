//! Plays a traffic profile against the switch, with BATAP on every link. One such run is called a play.
//!
//! Only the profile's timeline is compressed: its curve and the times of its events. Rates, round trips, windows and
//! delays stay as written, so the switch sees the real load at each moment, but for a shorter time.

mod analysis;
mod driver;
mod messages;
mod peer;
mod player;
mod recorder;
pub mod results;
mod schedule;
mod verifier;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use matip_common::limits::{MAX_PLAY, MAX_PLAYED_MESSAGES};
use matip_common::units::{number, thousands};
use matip_server::runtime::footprint;
use tracing::info;

use self::player::Player;
use self::results::PlayResult;
use self::schedule::Schedule;
use super::figures::ring_drops;
use super::generator::{Endpoints, Generator};
use super::host::{HostInfo, ResourceUsage};
use super::site::{Location, TrialSite};
use super::switch::{self, LocalSwitch};
use super::threads::{GeneratorThread, ThreadGroup};
use super::workload::Workload;
use super::{RunConfig, Subject};
use crate::profile::{DAY, MessageKind, Profile, ProfileLink};

#[derive(Clone, Copy, Debug)]
pub struct PlayOptions {
    pub seed: u64,
    /// The factor by which the profile's rates are multiplied.
    pub scale: f64,
    /// The part of the day to play, as times since midnight.
    pub from: Duration,
    pub until: Duration,
}

impl Default for PlayOptions {
    fn default() -> PlayOptions {
        PlayOptions { seed: 1, scale: 1.0, from: Duration::ZERO, until: DAY }
    }
}

/// Checks that a play of this `duration` is possible. Any error is a usage error.
pub fn check(profile: &Profile, options: &PlayOptions, duration: Duration) -> Result<()> {
    ensure!(options.from < options.until && options.until <= DAY, "--from must be earlier than --until");
    ensure!(options.scale > 0.0 && options.scale.is_finite(), "--scale must be more than zero");
    ensure!((Duration::from_millis(1)..=MAX_PLAY).contains(&duration), "a play lasts from 1ms to a day");
    let messages = Schedule::new(profile, options, duration).expected_messages;
    let [count, max] = [messages, MAX_PLAYED_MESSAGES as f64].map(thousands);
    let fits = messages <= MAX_PLAYED_MESSAGES as f64;
    ensure!(fits, "this play would have {count} messages, and can have {max}; lower --scale or --duration");
    Ok(())
}

/// Plays for `config.duration` against a fresh switch. Fails unless every copy arrives in order, unchanged, and at most
/// once unmarked. The workload, warm-up and repeats in `config` are ignored.
pub fn run(
    config: &RunConfig,
    subject: &LocalSwitch,
    profile: &Profile,
    options: &PlayOptions,
) -> Result<PlayResult> {
    check(profile, options, config.duration)?;
    ensure!(config.generator_cores.len() == 1, "a profile is played by one thread");
    matip_server::runtime::allow_many_files();
    let config =
        &RunConfig { workload: nearest_workload(profile), warm_up: Duration::ZERO, ..config.clone() };
    let played = play(config, subject, profile, options).with_context(|| subject.name())?;
    let (copies, rate) = (thousands(played.delivered as f64), number(played.rates.delivered_per_second));
    info!("{}: {copies} copies verified, {rate} a second", played.subject);
    Ok(played)
}

fn play(
    config: &RunConfig,
    subject: &LocalSwitch,
    profile: &Profile,
    options: &PlayOptions,
) -> Result<PlayResult> {
    let site = TrialSite::new(config)?;
    let mut switch = subject.start(&site, config, &links(profile, &site))?;
    let endpoints = Endpoints::new(&site, switch.address());
    let (_nic, backends) = site.backends(config, endpoints.target)?;
    let schedule = Schedule::new(profile, options, config.duration);
    let work = |thread: GeneratorThread<'_>, backend| {
        let player = Player::new(profile, &schedule, options.seed);
        let protocols = (0..player.peers.len()).map(|session| player.protocol(session)).collect();
        let mut generator = Generator::new(thread, &endpoints, backend, protocols, player, 0);
        let recorder = driver::drive(&mut generator);
        let drops = generator.close(recorder.is_err());
        Ok((analysis::analyse(config, &mut generator.accounting, &recorder?)?, drops))
    };
    let cpu = || ResourceUsage::now(Some(switch.pid())).server_cpu;
    let (mut results, [before, _]) = ThreadGroup::run(config, &site, backends, work, || Ok(cpu()))?;
    let spent = cpu().zip(before).map(|(after, before)| after - before);
    let (mut played, own_drops) = results.remove(0);
    let interface = switch.report()?.interfaces.pop();
    let drops = interface.and_then(|interface| ring_drops(&interface.counters));
    for (drops, end) in [(own_drops, "generator"), (drops, "switch")] {
        let warning = |drops| format!("{} frames were dropped at the {end}'s rings", thousands(drops as f64));
        played.warnings.extend(drops.filter(|&drops| drops > 0).map(warning));
    }
    Ok(PlayResult {
        profile: profile.name.clone(),
        illustrative: profile.illustrative,
        subject: subject.name(),
        place: if matches!(config.location, Location::Bed { .. }) { "veth" } else { "loopback" }.to_owned(),
        host: HostInfo::this(),
        workers: config.server_cores.len(),
        links: profile.link_count(),
        sessions: profile.session_count(),
        seed: options.seed,
        scale: options.scale,
        compression: (options.until - options.from).div_duration_f64(config.duration),
        from_seconds: options.from.as_secs_f64(),
        cpu_microseconds_per_message: spent
            .filter(|_| played.delivered > 0)
            .map(|spent| spent.as_secs_f64() * 1e6 / played.delivered as f64),
        server_peak_resident_bytes: footprint::peak_resident_bytes(switch.pid()),
        ..played
    })
}

/// The steady workload nearest to the profile. It is used only to size the rings.
fn nearest_workload(profile: &Profile) -> Workload {
    let sessions = profile.session_count();
    let in_flight: u32 = profile.links.iter().map(|link| link.window_slots()).sum();
    Workload {
        message_bytes: profile.per_message(MessageKind::mean_bytes) as usize,
        rate: Some(profile.rate),
        ..Workload::uniform(sessions, in_flight.div_ceil(sessions))
    }
}

/// Configures the switch's links, with a long `ack_timeout` so that a slow receiver causes no repeats.
fn links(profile: &Profile, site: &TrialSite) -> String {
    let common = "batap = true\nhairpin = true\nack_timeout = \"2d\"";
    let link_configs = profile.links.iter().flat_map(|&ProfileLink { window, sessions, count, .. }| {
        vec![format!("{common}\nwindow = {window}\nsessions = {sessions}"); count as usize]
    });
    switch::links(&site.sources, &link_configs.collect::<Vec<_>>(), profile.link_count())
}
