//! `matip demo`: runs the demo, and prints what happened.

use std::fmt::{self, Write};
use std::io;
use std::path::Path;

use anstream::adapter::strip_str;
use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use matip_common::text::shell_word;
use matip_lab::demo::{self, DemoResult, MessageResult};
use matip_record::Reason;

use super::{print, print_json};

const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const GOOD: Style = AnsiColor::Green.on_default();
const NOTABLE: Style = AnsiColor::Yellow.on_default();

#[derive(clap::Args)]
pub struct Args {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<()> {
    let program = std::env::current_exe().context("cannot find this program's own file")?;
    let result = demo::run(&program).context("the demo failed")?;
    if args.json {
        return print_json(&result);
    }
    let mut text = String::new();
    write_setup(&result, &mut text)?;
    for step in &result.acts {
        writeln!(text, "\n{BOLD}{}{BOLD:#}", step.title)?;
        step.messages.iter().try_for_each(|message| write_message(message, &mut text))?;
    }
    write_result(&result, &program, &mut text)?;
    match AutoStream::choice(&io::stdout()) {
        ColorChoice::Never => print(strip_str(text.trim_end())),
        _ => print(text.trim_end()),
    }
}

fn write_setup(result: &DemoResult, out: &mut String) -> fmt::Result {
    let address = result.address;
    writeln!(out, "{BOLD}Flight ZZ101 from New York to London, in Type B messages over MATIP{BOLD:#}\n")?;
    if let Some(xdp) = &result.xdp {
        writeln!(out, "  Switch  {address} on {GOOD}AF_XDP ({}){GOOD:#}, with TCP in user space", xdp.mode)?;
        writeln!(out, "  Peers   ordinary kernel TCP clients, across a private {} pair", xdp.driver)?;
    } else {
        write!(out, "  Switch  {address} on the {NOTABLE}kernel backend{NOTABLE:#}, ")?;
        writeln!(out, "without kernel bypass")?;
        writeln!(out, "  Peers   ordinary kernel TCP clients, on loopback")?;
    }
    writeln!(out, "\n  {DIM}Link          Route    Receipt  Role{DIM:#}")?;
    for link in result.links {
        let receipt = if link.batap { "BATAP" } else { "TCP" };
        writeln!(out, "  {:<14}{:<9}{receipt:<9}{}", link.name, link.route, link.role)?;
    }
    Ok(())
}

/// Writes one line for each destination of the message.
fn write_message(message: &MessageResult, out: &mut String) -> fmt::Result {
    let MessageResult { number, priority, kind, about, from, .. } = message;
    let mut lead = format!("  {DIM}#{number}{DIM:#} {priority} {kind} {about:<17}  {from:>12}");
    let indent = " ".repeat(strip_str(&lead).to_string().len());
    let mut lead = || std::mem::replace(&mut lead, indent.clone());
    for copy in &message.copies {
        write!(out, "{} → {:<13}{} {GOOD}✓{GOOD:#}", lead(), copy.link, copy.addressees)?;
        if !copy.addressees.split(' ').all(|addressee| message.to.contains(&addressee)) {
            write!(out, " {DIM}in {}{DIM:#}", message.to.join(" "))?;
        }
        writeln!(out)?;
    }
    if let Some(addressee) = message.intercepted {
        writeln!(out, "{} → {NOTABLE}{:<13}{addressee}{NOTABLE:#} {}", lead(), "intercept", Reason::NoRoute)?;
    }
    Ok(())
}

fn write_result(result: &DemoResult, program: &Path, out: &mut String) -> fmt::Result {
    let DemoResult { accepted, delivered, intercepted, .. } = result;
    write!(out, "\n{GOOD}✓{GOOD:#} {BOLD}{accepted} messages accepted, ")?;
    writeln!(out, "{delivered} copies delivered, {intercepted} intercepted.{BOLD:#}")?;
    writeln!(out, "  Every copy was checked byte for byte, and the switch's counters agree.")?;
    if let Some(xdp) = &result.xdp {
        let (received, sent) = (xdp.frames_received, xdp.frames_sent);
        writeln!(out, "  {received} frames in and {sent} out bypassed the kernel's network stack.")?;
    }
    if let Some(reason) = &result.xdp_unavailable {
        writeln!(out, "\n{NOTABLE}This run did not use AF_XDP:{NOTABLE:#} {reason}.")?;
    }
    if result.needs_root {
        writeln!(out, "For the full demo:\n\n  sudo {} demo", shell_word(program))?;
    }
    Ok(())
}
