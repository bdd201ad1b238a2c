//! Lists and shows what is queued or intercepted.

use anyhow::Result;
use matip_common::text;
use matip_journal::filter::{Filter, Summary, TextValue};
use matip_record::{MessageId, Reason};
use matip_server::admin::api::queue_admin::{EntryPage, EntryQuery};
use matip_server::runtime::queue_admin::{ListedEntry, OpenedMessage};

use crate::remote::{RemoteArgs, SwitchArgs};
use crate::table::Table;
use crate::{print, print_json};

#[derive(clap::Args)]
pub struct ListArgs {
    #[command(flatten)]
    query: EntryQuery,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    target: SwitchArgs,
}

impl ListArgs {
    pub fn run(self, path: &str) -> Result<()> {
        let page: EntryPage = self.target.connect()?.get(path, &(self.query, self.filter))?;
        if self.json {
            return print_json(&page);
        }
        if page.messages.is_empty() {
            return print("No messages.");
        }
        let heading = ["ID", "RECEIVED", "FROM", "ORIGIN", "PRIORITY", "TYPE", "LINK", "STATE", "ADDRESSEES"];
        let mut table = Table::new(heading);
        for entry @ ListedEntry { summary, .. } in &page.messages {
            table.row([
                &summary.id,
                &format!("{:.0}", summary.received),
                &summary.from,
                summary.origin.as_deref().unwrap_or("-"),
                &summary.priority,
                summary.message_type.as_deref().unwrap_or("-"),
                summary.link.as_deref().unwrap_or("-"),
                &state(entry),
                &summary.addressees.join(" "),
            ]);
        }
        print(table)?;
        page.next.map_or(Ok(()), |next| print(printable(&format!("There are more: add --after {next}"))))
    }
}

#[derive(clap::Args)]
pub struct ShowArgs {
    /// The message's ID
    #[arg(value_parser = MessageId::read)]
    id: MessageId,
    #[command(flatten)]
    pub common: RemoteArgs,
}

impl ShowArgs {
    pub fn fetch<T: serde::de::DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.common.target.connect()?.get(&format!("{path}/{}", self.id), &())
    }

    pub fn run(self, path: &str) -> Result<()> {
        let opened: OpenedMessage = self.fetch(path)?;
        if self.common.json {
            return print_json(&opened);
        }
        let OpenedMessage { summary, entries, typed, .. } = &opened;
        let parent = summary.parent.as_ref().map(|id| format!(", in place of {id}")).unwrap_or_default();
        let Summary { id, received, from, priority, characters, .. } = summary;
        let arrival = format!("received {received:.3} from {from}");
        print(printable(&format!("{id}{parent}: {arrival}, {priority}, {characters} characters")))?;
        for entry @ ListedEntry { summary, .. } in entries {
            let to =
                if summary.addressees.is_empty() { "all of it".into() } else { summary.addressees.join(" ") };
            let link = summary.link.as_ref().map(|link| format!(" on {link}")).unwrap_or_default();
            let reason = summary.reason.as_ref().and_then(|reason| Reason::read(reason).ok());
            let why = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
            print(printable(&format!("  {to}{link}: {}{why}", state(entry))))?;
        }
        let Some(typed) = typed else {
            return print("Showing its text needs a token with the right `read`.");
        };
        print("")?;
        text::printable_lines(typed.trim_end().as_bytes()).try_for_each(print)
    }
}

fn state(ListedEntry { summary, in_flight, .. }: &ListedEntry) -> String {
    let state = summary.reason.as_deref().unwrap_or(if *in_flight { "in_flight" } else { "waiting" });
    let notes = [(summary.copy, ",copy"), (summary.possible_duplicate, ",marked")];
    notes.iter().filter(|(applies, _)| *applies).fold(state.to_owned(), |state, (_, note)| state + note)
}

fn printable(line: &str) -> String {
    text::printable(line.as_bytes())
}
