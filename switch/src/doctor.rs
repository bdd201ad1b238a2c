//! `matip doctor`: says what on this host would stop or slow the switch, and changes nothing.

use anyhow::ensure;
use matip_common::text;
use matip_config::Config;
use matip_server::admin::files;
use matip_server::doctor::{self, Finding, Level, Runner};
use serde_json::json;

use super::config_file::ConfigFile;
use super::{count, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
    /// Check this interface, and no other
    #[arg(long, short, value_name = "NAME")]
    interface: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let file = args.config.find();
    let config = file.map(Config::load).transpose()?;
    let in_use = config.as_ref().is_some_and(|config| files::running_url(&config.data_dir).is_ok());
    let runner = file.map_or(Runner::ThisUser, |file| Runner::of(file, in_use));
    let findings = doctor::examine(config.as_ref(), runner, args.interface.as_deref())?;
    let number = |level| findings.iter().filter(|finding| finding.level == level).count();
    let (failures, warnings) = (number(Level::Failure), number(Level::Warning));
    if args.json {
        print(json!({ "failures": failures, "warnings": warnings, "findings": findings }))?;
    } else {
        for group in findings.chunk_by(|one, next| one.subject == next.subject) {
            print(text::unicode(group[0].subject.as_bytes()))?;
            group.iter().try_for_each(show)?;
        }
        print(format_args!("{}, {}", count(failures, "failure"), count(warnings, "warning")))?;
    }
    ensure!(failures == 0, "the switch would not work here");
    Ok(())
}

fn show(finding: &Finding) -> anyhow::Result<()> {
    let level = format!("{:?}", finding.level).to_lowercase();
    print(format_args!("  {level:<8} {:<16} {}", finding.check, text::unicode(finding.message.as_bytes())))?;
    let show_command = |command: &String| print(format!("{:27} $ {}", "", text::unicode(command.as_bytes())));
    finding.mend.iter().try_for_each(show_command)
}
