//! `matip profile`: lists, shows, checks and derives traffic profiles.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;
use matip_common::units::{number, thousands};
use matip_lab::profile::{self, MessageKind, Profile, SHIPPED, TimeOfDay};
use matip_lab::report::document::ReportTable;
use serde::Serialize;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the shipped profiles, which are illustrative
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a shipped profile, as a starting point for your own
    Show {
        #[arg(ignore_case = true, value_parser = PossibleValuesParser::new(SHIPPED.map(|(name, _)| name)))]
        name: String,
    },
    /// Check a profile, and print its totals
    Check {
        /// A file, or the name of a shipped profile
        profile: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the profile that fits the traffic counts that a switch has exported
    Derive {
        /// The counts, as CSV
        file: PathBuf,
    },
}

/// The field names are part of `--json`.
#[derive(Serialize)]
struct ProfileTotals {
    name: String,
    description: Option<String>,
    illustrative: bool,
    links: u32,
    sessions: u32,
    messages_per_day: f64,
    /// The peak includes bursts.
    peak_per_second: f64,
    peak_at: String,
    mean_message_bytes: f64,
    copies_per_message: f64,
    events: usize,
}

pub fn run(command: Command) -> Result<()> {
    let totals = |name: &str| Profile::load(name).map(ProfileTotals::of);
    super::print(match command {
        Command::List { json } => {
            let all = SHIPPED.iter().map(|(name, _)| totals(name)).collect::<Result<Vec<_>>>()?;
            let paragraphs: Vec<_> = all.iter().map(ProfileTotals::render).collect();
            if json { serde_json::to_string_pretty(&all)? } else { paragraphs.join("\n\n") }
        }
        Command::Show { name } => profile::shipped(&name).context("no such profile")?.trim_end().to_owned(),
        Command::Check { profile, json: true } => serde_json::to_string_pretty(&totals(&profile)?)?,
        Command::Check { profile, json: false } => totals(&profile)?.render(),
        Command::Derive { file } => profile::derive(&file)?.trim_end().to_owned(),
    })
}

impl ProfileTotals {
    fn of(profile: Profile) -> ProfileTotals {
        let (mut messages, mut peak) = (0.0, (0.0, Default::default()));
        for &[start, end] in profile.changes().array_windows() {
            let rate = profile.offered_per_second(start);
            messages += rate * (end - start).as_secs_f64();
            if rate > peak.0 {
                peak = (rate, start);
            }
        }
        ProfileTotals {
            links: profile.link_count(),
            sessions: profile.session_count(),
            messages_per_day: messages.round(),
            peak_per_second: peak.0,
            peak_at: TimeOfDay(peak.1).to_string(),
            mean_message_bytes: profile.per_message(MessageKind::mean_bytes),
            copies_per_message: profile.per_message(|kind| kind.fan_out.into()),
            events: profile.events.len(),
            illustrative: profile.illustrative,
            name: profile.name,
            description: profile.description,
        }
    }

    fn render(&self) -> String {
        let label = if self.illustrative { " (illustrative)" } else { "" };
        let description = self.description.as_ref().map(|words| format!(": {words}")).unwrap_or_default();
        let rows = [
            ("links", self.links.to_string()),
            ("sessions", self.sessions.to_string()),
            ("messages a day", thousands(self.messages_per_day)),
            (&format!("a second at the peak, {}", self.peak_at), number(self.peak_per_second)),
            ("bytes a message", thousands(self.mean_message_bytes)),
            ("copies a message", format!("{:.2}", self.copies_per_message)),
            ("events", self.events.to_string()),
        ];
        let rows = rows.map(|(label, value)| vec![format!("  {label}"), value]).into();
        format!("{}{label}{description}\n{}", self.name, ReportTable { head: Vec::new(), labels: 1, rows })
    }
}
