//! `matip decode`: shows saved messages as the switch reads them.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use matip_common::text;
use matip_wire::matip::MAX_PAYLOAD;
use serde_json::json;

use super::message::{MessageFile, Saved};
use super::{coding, count, message, print};

#[derive(clap::Args)]
pub struct Args {
    /// Files of messages, also from SITATEX; - is standard input
    #[arg(default_value = "-", value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    coding: coding::Args,
    /// Print one JSON object for each message
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let (_, charset) = args.coding.load()?;
    let (mut unreadable, mut all) = (0, 0);
    for path in &args.files {
        let file = message::name(path);
        let mut show = |name: &str, line: Option<usize>, bytes: Result<Vec<u8>>, left_off: &[String]| {
            let read = bytes.and_then(|bytes| Ok((describe(&bytes, left_off)?, message::to_json(&bytes))));
            (unreadable, all) = (unreadable + usize::from(read.is_err()), all + 1);
            let (lines, mut object) = read.unwrap_or_else(|error| {
                (format!("  unreadable  {error:#}"), json!({ "error": format!("{error:#}") }))
            });
            (object["file"], object["line"]) = (file.as_str().into(), line.into());
            object["left_off"] = left_off.into();
            print(if args.json { object.to_string() } else { format!("{name}\n{lines}") })
        };
        match MessageFile::read(path, charset) {
            Ok(file) => file.messages().try_for_each(|Saved { place, message, left_off }| {
                show(
                    &place.to_string(),
                    Some(place.line),
                    message.map(Vec::from).map_err(Into::into),
                    &left_off,
                )
            })?,
            Err(error) => show(&file, None, Err(error), &[])?,
        }
    }
    ensure!(unreadable == 0, "{unreadable} of {} could not be read", count(all, "message"));
    Ok(())
}

fn describe(bytes: &[u8], left_off: &[String]) -> Result<String> {
    let fits = bytes.len() <= MAX_PAYLOAD;
    ensure!(fits, "the message is longer than the {MAX_PAYLOAD} bytes that a packet holds");
    let envelope = message::envelope(bytes)?;
    let all_addressees =
        envelope.short_block().map(|_| message::addresses(envelope.normal_lines()).join(" "));
    let fields = [
        ("priority", envelope.priority_code().map_or("none".into(), |code| code.to_string())),
        ("route to", message::addresses(envelope.routing_block()).join(" ")),
        ("malformed", message::malformed(envelope.routing_block()).join(" ")),
        ("addressees", all_addressees.unwrap_or_default()),
        ("origin", envelope.origin().to_string()),
        ("identity", text::printable(envelope.identity())),
        ("marked", if envelope.is_possible_duplicate() { "possible duplicate" } else { "" }.into()),
        ("left off", left_off.join(", ")),
        ("text", text::printable_lines(envelope.text()).collect::<Vec<_>>().join(&format!("\n{:14}", ""))),
    ];
    let filled = fields.iter().filter(|(_, value)| !value.is_empty());
    Ok(filled.map(|(label, value)| format!("  {label:12}{value}")).collect::<Vec<_>>().join("\n"))
}
