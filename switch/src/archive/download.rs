//! `matip archive export` and `matip archive traffic`, which stream the switch's response to standard output.

use std::io::{self, ErrorKind, IsTerminal, Read, Write};

use anyhow::{Context, Result, ensure};
use matip_journal::filter::{Filter, TextValue, TimeBound};
use matip_server::admin::api::archive::export::{ExportFormat, ExportQuery, INCOMPLETE_BEFORE};
use matip_server::admin::api::traffic::{TrafficFormat, TrafficQuery};

use crate::queue_admin::warn_of_incomplete;
use crate::remote::{RemoteArgs, SwitchArgs};

#[derive(clap::Args)]
pub struct Export {
    /// What to write
    #[arg(long, default_value = "csv", ignore_case = true)]
    format: ExportFormat,
    /// The same as --format jsonl
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    target: SwitchArgs,
}

#[derive(clap::Args)]
pub struct Traffic {
    /// From the minute that has this time: RFC 3339, a date or a time in UTC, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = TimeBound::<false>::read)]
    since: Option<TimeBound<false>>,
    /// Up to this time. A date includes its whole day
    #[arg(long, value_name = "TIME", value_parser = TimeBound::<true>::read)]
    until: Option<TimeBound<true>>,
    /// Only this link
    #[arg(long, value_parser = String::read)]
    link: Option<String>,
    #[command(flatten)]
    common: RemoteArgs,
}

pub fn export(Export { format, json, filter, target }: Export) -> Result<()> {
    let format = if json { ExportFormat::Jsonl } else { format };
    ensure!(
        format != ExportFormat::Messages || !io::stdout().is_terminal(),
        "messages can hold anything that a terminal obeys; send them to a file, as in `> messages.tty`"
    );
    let query = (ExportQuery { format }, filter);
    let (answer, oldest) =
        target.connect()?.download_with_header("/archive/export", &query, INCOMPLETE_BEFORE)?;
    pass_on(answer)?;
    oldest.map(|time| time.parse()).transpose()?.into_iter().for_each(warn_of_incomplete);
    Ok(())
}

pub fn traffic(Traffic { since, until, link, common: RemoteArgs { json, target } }: Traffic) -> Result<()> {
    let (since, until) = (since.as_ref().map(TextValue::write), until.as_ref().map(TextValue::write));
    let format = if json { TrafficFormat::Json } else { TrafficFormat::Csv };
    pass_on(target.connect()?.download("/traffic", &TrafficQuery { since, until, link, format })?)
}

/// Copies the response to standard output. It is no failure if the reader has seen enough and closes the pipe.
fn pass_on(mut answer: impl Read) -> Result<()> {
    let (mut out, mut buffer) = (io::stdout().lock(), vec![0; 64 << 10]);
    loop {
        let length =
            answer.read(&mut buffer).context("the switch broke off, so the output is not complete")?;
        match out.write_all(&buffer[..length]).and_then(|()| out.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
            written => written.context("cannot write to standard output")?,
        }
        if length == 0 {
            return Ok(());
        }
    }
}
