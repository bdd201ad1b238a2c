//! `matip decode`: shows saved messages as the switch reads them.

use std::path::PathBuf;

use anyhow::ensure;
use serde_json::json;

use super::{count, message, print};
use crate::text;
use crate::wire::envelope::Envelope;
use crate::wire::matip::MAX_PAYLOAD;

#[derive(clap::Args)]
pub struct Args {
    /// Files of one message each; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print one JSON object for each file
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut unreadable = 0;
    for path in &args.files {
        let name = message::name(path);
        let report = message::read(path, MAX_PAYLOAD).and_then(|bytes| {
            let envelope = Envelope::parse(&bytes)?;
            let mut object = message::to_json(&bytes);
            object["file"] = name.as_str().into();
            Ok(if args.json { object.to_string() } else { format!("{name}\n{}", describe(&envelope)) })
        });
        unreadable += usize::from(report.is_err());
        print(report.unwrap_or_else(|error| match args.json {
            true => json!({ "file": name, "error": format!("{error:#}") }).to_string(),
            false => format!("{name}\n  unreadable  {error:#}"),
        }))?;
    }
    ensure!(unreadable == 0, "{unreadable} of {} could not be read", count(args.files.len(), "file"));
    Ok(())
}

fn describe(envelope: &Envelope<'_>) -> String {
    let all_addressees = envelope.short_block().map(|_| message::addresses(envelope.normal_lines()).join(" "));
    let fields = [
        ("priority", envelope.priority_code().map_or("none".into(), |code| code.to_string())),
        ("route to", message::addresses(envelope.routing_block()).join(" ")),
        ("malformed", message::malformed(envelope.routing_block()).join(" ")),
        ("addressees", all_addressees.unwrap_or_default()),
        ("origin", envelope.origin().to_string()),
        ("identity", text::printable(envelope.identity())),
        ("marked", if envelope.is_possible_duplicate() { "possible duplicate" } else { "" }.into()),
        ("text", text::printable_lines(envelope.text()).collect::<Vec<_>>().join(&format!("\n{:14}", ""))),
    ];
    let filled = fields.iter().filter(|(_, value)| !value.is_empty());
    filled.map(|(label, value)| format!("  {label:12}{value}")).collect::<Vec<_>>().join("\n")
}
