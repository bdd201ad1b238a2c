//! `matip archive show`: prints a message, and what became of each addressee.

use anyhow::Result;
use matip_common::text;
use matip_journal::archive::{AddresseeHistory, History, HistoryEvent};

use crate::queue_admin::ShowArgs;
use crate::table::Table;
use crate::{print, print_json};

pub fn run(args: ShowArgs) -> Result<()> {
    let history: History = args.fetch("/archive")?;
    if args.common.json {
        return print_json(&history);
    }
    let mut facts = Table::new(["Message", &text::printable(history.id.as_bytes())]);
    let from = history.peer.map_or(history.from.clone(), |peer| format!("{} ({peer})", history.from));
    for (name, value) in [
        ("Received", Some(format!("{:.3}", history.received))),
        ("From", Some(from)),
        ("Made of", history.parent),
        ("Origin", history.origin),
        ("Priority", Some(history.priority)),
        ("Type", history.message_type),
        ("Characters", Some(history.characters.to_string())),
        ("Marked", history.possible_duplicate.then(|| "as a possible duplicate".into())),
    ] {
        value.inspect(|value| facts.row([name, value]));
    }
    let mut events = Table::new(["ADDRESSEE", "TIME", "EVENT", "LINK", "NOTE"]);
    for AddresseeHistory { address, copy, history } in history.addressees {
        let mut name = address.unwrap_or("(none)".into()) + if copy { " (copy)" } else { "" };
        for HistoryEvent { time, event, link, reason, id } in history {
            let time = time.map_or("(not kept)".into(), |time| format!("{time:.3}"));
            let note = reason.or(id.map(|id| format!("as {id}"))).unwrap_or_default();
            events.row([std::mem::take(&mut name), time, event, link.unwrap_or_default(), note]);
        }
    }
    let body = history.text.map_or("The text takes the right to read.".into(), |message| {
        let message = message.replace(['\x01', '\x02', '\x03'], "");
        text::printable_lines(message.trim_matches(['\r', '\n']).as_bytes()).collect::<Vec<_>>().join("\n")
    });
    print(format_args!("{facts}\n\n{events}\n\n{body}"))
}
