//! `matip archive resend`: sends delivered messages again.

use anyhow::Result;
use matip_server::admin::api::archive::resend::Resend;

use crate::queue_admin::ActionArgs;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The link that they go to [default: the one that had them]
    #[arg(long, value_name = "LINK")]
    to: Option<String>,
    /// Take the messages that `archive search` lists for this filter: its times are then those of arrival
    #[arg(long)]
    as_listed: bool,
    #[command(flatten)]
    action: ActionArgs,
}

pub fn run(Args { to, as_listed, action }: Args) -> Result<()> {
    // A message that went to two links is resent to each.
    action.run_with_noun(["delivery", "deliveries"], "/archive/resend", "resent", |selection| Resend {
        to,
        as_listed,
        selection,
    })
}
