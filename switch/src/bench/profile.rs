//! The options of `matip bench --profile`.

use std::time::Duration;

use anyhow::{Result, ensure};
use matip_lab::bench::play::PlayOptions;
use matip_lab::profile::{Profile, TimeOfDay};

/// The default duration of a play, unless the chosen part of the day is shorter.
const DEFAULT_DURATION: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct ProfileArgs {
    /// Play a day of this traffic, with BATAP and the journal: regional, hub, disruption, or a file
    #[arg(long, value_name = "NAME|FILE", conflicts_with_all = [
        "workload", "sessions", "window", "size", "fan_out", "routes", "transport", "tls", "durability", "rate",
        "reflect", "warm_up", "repeats", "threads", "target", "listen",
    ])]
    pub profile: Option<String>,
    /// Where in the day to start
    #[arg(long, value_name = "HH:MM", default_value = "00:00", requires = "profile")]
    from: TimeOfDay,
    /// Where in the day to end
    #[arg(long, value_name = "HH:MM", default_value = "24:00", requires = "profile")]
    until: TimeOfDay,
    /// Multiply the profile's rates by this
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, requires = "profile")]
    scale: f64,
    /// Add this many years of the profile's growth
    #[arg(long, value_name = "N", default_value_t = 0.0, requires = "profile")]
    years: f64,
    /// The same seed gives the same messages, due at the same times
    #[arg(long, value_name = "N", default_value_t = PlayOptions::default().seed, requires = "profile")]
    seed: u64,
}

impl ProfileArgs {
    pub fn options(&self, profile: &Profile) -> Result<PlayOptions> {
        ensure!((0.0..=100.0).contains(&self.years), "--years must be from 0 to 100");
        let scale = self.scale * profile.growth_after(self.years);
        Ok(PlayOptions { seed: self.seed, scale, from: self.from.0, until: self.until.0 })
    }

    pub fn default_duration(&self) -> Duration {
        DEFAULT_DURATION.min(self.until.0.saturating_sub(self.from.0))
    }
}
