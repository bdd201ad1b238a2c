//! `matip send`: sends files as messages, and succeeds only once the peer has them all.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use matip_client::{Received, Settings};
use serde_json::json;
use tracing::{info, warn};

use super::message::{MessageFile, Place, Saved};
use super::{coding, count, message, print, session};

#[derive(clap::Args)]
pub struct Args {
    /// Files of messages, also from SITATEX; - is standard input
    #[arg(default_value = "-", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The peer; the port is 351 if left out
    #[arg(long, value_name = "HOST:PORT")]
    to: String,
    #[command(flatten)]
    session: session::Args,
    /// With BATAP, how many messages may be unacknowledged
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..=999))]
    window: u16,
    /// How long to wait for an answer; with BATAP, the time before a repeat
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = session::parse_timeout)]
    timeout: Duration,
    /// With BATAP, how often to send a message before giving up
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    tries: u32,
    /// Do not tell the peer to stop sending, for one that does not know the command; it may then deliver its queue here
    #[arg(long)]
    no_stop: bool,
    /// Print the result, and any message from the peer, as JSON objects
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let Args { window, timeout, tries, .. } = args;
    let settings = Settings { window, timeout, tries, sends_only: !args.no_stop, ..args.session.settings()? };
    // Every file is read and checked before anything is sent, so that a bad one does not leave the job half done.
    let read = |path: &PathBuf| MessageFile::read(path, None).with_context(|| message::name(path));
    let files = args.files.iter().map(read).collect::<anyhow::Result<Vec<_>>>()?;
    let messages = prepare(&files, &settings, args.session.is_udp())?;
    let mut client = args.session.open(&args.to, settings)?;

    let mut sent = 0;
    let mut send_all = || -> anyhow::Result<()> {
        for (_, message) in &messages {
            client.feed(message)?;
            sent += 1;
            client.take_received().try_for_each(|received| keep(received, &settings, args.json))?;
        }
        Ok(client.flush()?)
    };
    let outcome = send_all();
    // Without BATAP, a failure leaves every message in doubt.
    let mut in_doubt = BTreeSet::from_iter(if settings.batap { sent } else { 0 }..messages.len());
    in_doubt.extend(client.unacknowledged());
    client.close(|received| keep(received, &settings, args.json))?;

    let names =
        Vec::from_iter(in_doubt.iter().filter(|_| outcome.is_err()).map(|&at| messages[at].0.to_string()));
    if args.json {
        let confirmed = messages.len() - names.len();
        print(json!({ "confirmed": confirmed, "unconfirmed": names, "batap": settings.batap }))?;
    }
    if let Err(error) = outcome {
        bail!("{error:#}; not confirmed: {}", names.join(", "));
    }
    let by = match settings {
        Settings { batap: true, .. } => "BATAP",
        _ if args.session.is_udp() => "nothing, since this is UDP without --batap",
        _ => "the peer's TCP",
    };
    info!("sent {}, acknowledged by {by}", count(messages.len(), "message"));
    Ok(())
}

/// A message's place in its file, and its bytes in the session's coding.
type Prepared<'a> = (Place<'a>, Cow<'a, [u8]>);

fn prepare<'a>(
    files: &'a [MessageFile],
    settings: &Settings,
    udp: bool,
) -> anyhow::Result<Vec<Prepared<'a>>> {
    let (mut messages, max_len) = (Vec::new(), settings.max_message_len(udp));
    for file in files {
        let has_readable = LazyCell::new(|| {
            file.messages().flat_map(|it| it.message).any(|it| message::envelope(&it).is_ok())
        });
        for Saved { place: name, message, left_off } in file.messages() {
            let message = message.with_context(|| name.to_string())?;
            if !left_off.is_empty() {
                let sections = left_off.join(", ");
                warn!(
                    "{name}: not sent, since Type B has no place for it: {sections}; what the addressees need belongs in =TEXT"
                );
            }
            if let Err(error) = message::envelope(&message) {
                // A malformed message may be a test of the intercept, so only a file in another encoding is refused.
                ensure!(!message.contains(&0) || *has_readable, "{name}: {error}");
                warn!("{name}: {error}; a switch will intercept it");
            }
            let (bytes, replaced) = match settings.charset {
                Some(charset) => {
                    let (bytes, replaced) =
                        coding::from_text(charset, &message).with_context(|| name.to_string())?;
                    (bytes.into(), replaced)
                }
                None => (message, 0),
            };
            if replaced > 0 {
                warn!("{name}: `?` replaces {} that the coding lacks", count(replaced, "character"));
            }
            let fits = bytes.len() <= max_len;
            ensure!(fits, "{name}: the message is longer than the {max_len} bytes that a packet holds");
            messages.push((name, bytes));
        }
    }
    Ok(messages)
}

/// Handles a message from a peer that ignores the stop and delivers its own queue. With BATAP the peer keeps the message,
/// since it is not acknowledged. Without BATAP this is the only copy, so it is printed.
fn keep(received: Received, settings: &Settings, json: bool) -> anyhow::Result<()> {
    if received.serial.is_some() {
        info!("the peer sent a message, which stays with it until `matip recv` acknowledges it");
        return Ok(());
    }
    warn!("the peer sent a message, which goes to standard output");
    super::recv::show(&[received], settings.charset, json)
}
