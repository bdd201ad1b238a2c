//! `matip reload`: has a running switch read its configuration again, and says what came of it.

use anyhow::Result;

use super::remote::Target;
use super::{count, print, print_json};
use crate::admin::api::reload::Reloaded;
use crate::text::printable;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

pub fn run(args: Args) -> Result<()> {
    let reloaded: Reloaded = args.target.connect()?.post("/reload", &serde_json::json!({}))?;
    if args.json {
        return print_json(&reloaded);
    }
    let warnings = reloaded.warnings.iter().map(|warning| format!("warning: {warning}"));
    for line in warnings.chain(reloaded.links.lines()) {
        print(printable(line.as_bytes()))?;
    }
    print(format_args!("reloaded: {}", count(reloaded.routes, "route")))
}
