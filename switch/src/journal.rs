//! `matip journal`: looks into, and repairs, the data directory of a switch that is not running.

use std::sync::Arc;

use anyhow::{Result, ensure};
use matip_common::text;
use matip_common::time::Timestamp;
use matip_config::Config;
use matip_journal::directory::Directory;
use matip_journal::repair::Damage;
use matip_journal::survey::{Backlog, Survey};
use matip_journal::{identity, repair, survey};
use matip_server::runtime::privileges::as_owner_of;
use serde_json::json;

use super::config_file::ConfigFile;
use super::{count, print};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Verify every checksum, and show the backlogs and the intercept
    Check {
        #[command(flatten)]
        common: Common,
        /// How many intercepted messages to list
        #[arg(long, value_name = "COUNT", default_value_t = 100)]
        limit: usize,
        /// Show their text too, which may hold passenger data
        #[arg(long)]
        with_text: bool,
    },
    /// Save all that is readable, list what is not, and mark all that is queued as possibly duplicate
    ///
    /// Run it also after rolling a file system or a machine back to a snapshot.
    Repair(Common),
    /// Say that the data directory is no backup but was moved here, so that its backlog leaves unmarked
    ///
    /// Run it before the first start, and only if the switch has not run since the files were copied. The old
    /// directory must never be started again.
    Moved(Common),
}

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    config: ConfigFile,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Check { common, limit, with_text } => {
            let survey =
                survey::survey(&Directory::open(&Config::load(common.config.path()?)?.data_dir)?, limit)?;
            if common.json {
                print(survey_as_json(&survey, with_text)?)
            } else {
                show_survey(&survey, with_text)
            }
        }
        Command::Repair(common) => {
            let config = Config::load(common.config.path()?)?;
            let (queues, damage) = as_owner_of(&config.data_dir, || {
                let directory = Arc::new(Directory::open(&config.data_dir)?);
                matip_server::cluster::check_repair(directory.clone(), &config)?;
                let (journal, damage) = repair::repair(directory, &config, Timestamp::now())?;
                Ok((survey::backlogs(journal.queue_index()), damage))
            })?;
            if common.json {
                return print(json!({ "damage": damage, "queues": queues }));
            }
            damage.iter().try_for_each(show_damage)?;
            print(format!(
                "{} patched. All that is queued or intercepted will leave marked.",
                count(damage.len(), "damaged place")
            ))?;
            show_backlogs(&queues)
        }
        Command::Moved(common) => {
            let path = Config::load(common.config.path()?)?.data_dir;
            let survey = as_owner_of(&path, || {
                let directory = Directory::open(&path)?;
                // While the old directory is still there is the time to find that not all has arrived.
                let survey = survey::survey(&directory, 0)?;
                ensure!(survey.segments > 0, "{} holds no journal; check `data_dir`", path.display());
                identity::renew(&directory)?;
                Ok(survey)
            })?;
            if common.json {
                return print(json!({ "was_copy": survey.copy, "queues": survey.queues }));
            }
            print("The journal is sound, and this directory is now the original. Delete the old one.")?;
            show_backlogs(&survey.queues)
        }
    }
}

fn survey_as_json(survey: &Survey, with_text: bool) -> Result<serde_json::Value> {
    let mut value = serde_json::to_value(survey)?;
    for (index, entry) in survey.intercept.iter().enumerate().filter(|_| with_text) {
        value["intercept"][index]["text"] = text::unicode(&entry.message).into();
    }
    Ok(value)
}

fn show_survey(survey: &Survey, with_text: bool) -> Result<()> {
    let (segments, mebibytes) = (count(survey.segments, "segment"), survey.bytes as f64 / f64::from(1 << 20));
    print(format!(
        "The journal is sound: {segments}, {mebibytes:.1} MiB, format version {}.",
        survey.format_version
    ))?;
    if survey.torn_bytes > 0 {
        print(format!(
            "Its last commit never finished; start-up will cut off those {} bytes.",
            survey.torn_bytes
        ))?;
    }
    if survey.copy {
        print(
            "The directory is a copy: start-up will mark all that is undelivered, unless `matip journal moved` is run.",
        )?;
    }
    show_backlogs(&survey.queues)?;
    print(format!("Intercepted: {}", survey.intercepted))?;
    for entry in &survey.intercept {
        let to = entry.link.as_ref().map(|link| format!(" to {link}")).unwrap_or_default();
        let line = format!("  {} {} from {}{to}: {}", entry.id, entry.received, entry.from, entry.reason);
        print(format!("{line} {}", entry.addressees.join(" ")).trim_end())?;
        text::printable_lines(&entry.message)
            .filter(|_| with_text)
            .try_for_each(|line| print(format!("    | {line}")))?;
    }
    Ok(())
}

fn show_backlogs(queues: &[Backlog]) -> Result<()> {
    print(format!("Queued: {}", queues.iter().map(|queue| queue.messages).sum::<u64>()))?;
    queues.iter().try_for_each(|Backlog { link, priority, messages, marked }| {
        print(format!("  {link}, {priority}: {messages}, of which {marked} may have left before"))
    })
}

fn show_damage(damage: &Damage) -> Result<()> {
    let file = damage.file.display();
    let Some(copy) = &damage.saved_as else {
        return print(format!("{file} was missing; whatever it held is lost"));
    };
    let (offset, length, saved) = (damage.offset, damage.length, count(damage.messages_saved, "message"));
    print(format!(
        "{file}, {length} bytes at offset {offset}: {saved} saved; the original is in {}",
        copy.display()
    ))?;
    damage.unreadable.iter().try_for_each(|lost| {
        let guess = lost.message.as_ref().map(|id| format!(", apparently message {id}")).unwrap_or_default();
        print(format!("  unreadable: {} bytes at offset {}{guess}", lost.length, lost.offset))
    })
}
