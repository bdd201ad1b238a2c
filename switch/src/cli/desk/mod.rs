//! `matip queue` and `matip intercept`, and the options and output that they share.

mod editor;
pub mod intercept;
pub mod queue;
mod view;

use anyhow::{Result, ensure};
use serde::Serialize;

pub use self::view::{List, Show};
use super::remote::Target;
use super::{print, print_json};
use crate::admin::api::desk::Selection;
use crate::engine::desk::Obstacle;
use crate::engine::record::MessageId;
use crate::journal::filter::{Filter, Word};
use crate::runtime::desk::Tally;
use crate::text;

/// The messages that an action is for.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true).args([
    "ids", "all", "dry_run", "id", "since", "until", "origin", "addressee", "from", "link", "priority", "message_type",
    "reason", "text",
]))]
pub struct Action {
    /// Messages by their IDs, as with --id
    #[arg(value_name = "ID", value_parser = MessageId::read)]
    ids: Vec<MessageId>,
    /// Every message. Without a filter, this is needed
    #[arg(long)]
    all: bool,
    /// Only count, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    target: Target,
}

impl Action {
    /// Posts the `body` that the selection becomes, and says what was `done`, which is a word such as "purged".
    pub fn run<T: Serialize>(self, path: &str, done: &str, body: impl FnOnce(Selection) -> T) -> Result<()> {
        self.run_on(["message", "messages"], path, done, body)
    }

    /// The same for other `things`, in the singular and the plural.
    pub fn run_on<T: Serialize>(
        self,
        things: [&str; 2],
        path: &str,
        done: &str,
        body: impl FnOnce(Selection) -> T,
    ) -> Result<()> {
        let Action { ids, all, dry_run, json, mut filter, target } = self;
        filter.id.extend(ids);
        let by_id = !filter.id.is_empty();
        let tally: Tally = target.connect()?.post(path, &body(Selection { filter, all, dry_run }))?;
        if json { print_json(&tally) } else { show_tally(&tally, things, done) }?;
        ensure!(
            tally.matched > 0 || !by_id,
            "no such message is there; `matip archive show ID` says where one is"
        );
        let hindered = tally.causes.iter().any(|skipped| skipped.cause != Obstacle::AlreadyThere.name());
        ensure!(tally.changed > 0 || !hindered || dry_run, "nothing could be {done}");
        Ok(())
    }
}

fn show_tally(tally: &Tally, things: [&str; 2], done: &str) -> Result<()> {
    let (things, would) =
        (things[usize::from(tally.matched != 1)], if tally.dry_run { "would be " } else { "" });
    print(format_args!("{} {things} matched, {} {would}{done}.", tally.matched, tally.changed))?;
    tally.causes.iter().try_for_each(|skipped| {
        print(format_args!(
            "{} {would}skipped: {}.",
            skipped.count,
            text::printable(skipped.explanation.as_bytes())
        ))
    })
}
