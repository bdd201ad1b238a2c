//! `matip queue` and `matip intercept`, and the options and output that they share.

mod editor;
pub mod intercept;
mod interrupt;
pub mod queue;
mod view;

use anyhow::{Result, ensure};
use matip_common::text;
use matip_journal::filter::{Filter, TextValue};
use matip_record::{MessageId, SkipReason};
use matip_server::admin::api::queue_admin::{Selection, SelectionRequest};
use matip_server::runtime::queue_admin::ActionResult;
use serde::Serialize;

pub use self::view::{ListArgs, ShowArgs};
use super::remote::SwitchArgs;
use super::{print, print_json, print_note};

/// For each reason to skip a message, the options that overcome it.
const REMEDIES: [(SkipReason, &str); 3] = [
    (SkipReason::Copy, "--copies"),
    (SkipReason::SeveralDeliveries, "--link, --reason or --addressee"),
    (SkipReason::SeveralAddressees, "--instead-of"),
];

/// The options that choose the messages for an action.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true).args([
    "ids", "all", "dry_run", "preview", "id", "since", "until", "origin", "addressee", "from", "link", "priority", "message_type",
    "reason", "text",
]))]
pub struct ActionArgs {
    /// Messages by their IDs, as with --id
    #[arg(value_name = "ID", value_parser = MessageId::read)]
    ids: Vec<MessageId>,
    /// Act on every message. Required if there is no filter
    #[arg(long)]
    all: bool,
    /// Only count, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Act only on what a dry run counted, by the name that it printed
    #[arg(long, value_name = "NAME")]
    preview: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    target: SwitchArgs,
}

impl ActionArgs {
    /// Posts an action that takes nothing but the selection.
    pub fn run_plain(self, path: &str, done: &str) -> Result<()> {
        self.run(path, done, |selection| SelectionRequest { selection })
    }

    /// Posts the `body` made from the selection, and prints the counts. `done` is a word such as "purged".
    pub fn run<T: Serialize>(self, path: &str, done: &str, body: impl FnOnce(Selection) -> T) -> Result<()> {
        self.run_with_noun(["message", "messages"], path, done, body)
    }

    /// Like [`ActionArgs::run`], but counts `things` other than messages, named in the singular and the plural.
    pub fn run_with_noun<T: Serialize>(
        self,
        things: [&str; 2],
        path: &str,
        done: &str,
        body: impl FnOnce(Selection) -> T,
    ) -> Result<()> {
        let ActionArgs { ids, all, dry_run, preview, json, mut filter, target } = self;
        filter.id.extend(ids);
        let by_id = !filter.id.is_empty();
        let selection = Selection { filter, shares: Vec::new(), preview, all, dry_run };
        let result = interrupt::post(&target.connect()?, path, &body(selection))?;
        if json { print_json(&result) } else { print_result(&result, things, done) }?;
        result.oldest.filter(|_| result.incomplete).into_iter().for_each(warn_of_incomplete);
        ensure!(!result.stopped, "it was stopped, and the rest is untouched");
        let is_missing = by_id && result.matched == 0;
        ensure!(!is_missing, "no such message is there; `matip archive show ID` says where one is");
        let was_blocked = result.causes.iter().any(|it| it.cause != SkipReason::AlreadyThere.name());
        ensure!(result.changed > 0 || !was_blocked || dry_run, "nothing could be {done}");
        Ok(())
    }
}

fn print_result(result: &ActionResult, things: [&str; 2], done: &str) -> Result<()> {
    let (things, would) =
        (things[usize::from(result.matched != 1)], if result.dry_run { "would be " } else { "" });
    print(format_args!("{} {things} matched, {} {would}{done}.", result.matched, result.changed))?;
    for skipped in &result.causes {
        let remedy = REMEDIES.iter().find(|(reason, _)| reason.name() == skipped.cause);
        let remedy = remedy.map(|(_, flags)| format!(" ({flags})")).unwrap_or_default();
        let explanation = text::printable(skipped.explanation.as_bytes());
        print(format_args!("{} {would}skipped: {explanation}{remedy}.", skipped.count))?;
    }
    if let Some(preview) = result.preview.as_ref().filter(|_| result.changed > 0) {
        let preview = text::shell_word(preview);
        print_note(format!("To act on these and no others, put --preview {preview} in place of --dry-run."));
    }
    Ok(())
}

/// Warns that a request reached further back than the archive's `oldest` time.
pub fn warn_of_incomplete(oldest: jiff::Timestamp) {
    tracing::warn!("this is incomplete: the archive reaches back only to {oldest:.0}");
}
