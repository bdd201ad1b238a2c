//! `matip link`: an operator's orders for one link of a running switch.

mod trace;

use anyhow::Result;
use matip_common::text::printable;
use matip_server::admin::api::links::{Closed, Diversion, Hold, LinkOrders};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::remote::{RemoteArgs, path_segment};
use super::{count, print, print_json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stop delivery to a link. Its messages queue until it is released
    Hold {
        /// Stop taking messages from the link instead
        #[arg(long)]
        intake: bool,
        #[command(flatten)]
        link: Link,
    },
    /// End a link's holds and its diversion
    Release(Link),
    /// Send a link's backlog and new messages over another link's sessions, until it is released
    Divert {
        /// The link that is to carry them
        #[arg(long, value_name = "LINK")]
        to: String,
        #[command(flatten)]
        link: Link,
    },
    /// Close a link's sessions in good order. Either end may open new ones at once
    Close(Link),
    /// Save what a link sends and gets as a pcap, for tcpdump or Wireshark
    Trace(trace::Args),
}

#[derive(clap::Args)]
pub struct Link {
    /// The link's name
    name: String,
    #[command(flatten)]
    common: RemoteArgs,
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Hold { intake, link } => link.act("hold", &Hold { intake }, describe),
        Command::Trace(args) => trace::run(args),
        Command::Release(link) => link.act("release", &json!({}), describe),
        Command::Divert { to, link } => link.act("divert", &Diversion { to }, describe),
        Command::Close(link) => link.act("close", &json!({}), |closed: Closed| {
            format!("{}: closing {}", closed.name, count(closed.sessions, "session"))
        }),
    }
}

impl Link {
    fn act<T: Serialize + DeserializeOwned>(
        &self,
        action: &str,
        request: &impl Serialize,
        describe: impl FnOnce(T) -> String,
    ) -> Result<()> {
        let answer: T = self
            .common
            .target
            .connect()?
            .post(&format!("/links/{}/{action}", path_segment(&self.name)), request)?;
        if self.common.json { print_json(&answer) } else { print(printable(describe(answer).as_bytes())) }
    }
}

fn describe(
    LinkOrders { name, hold_delivery, hold_intake, diverted_to, reconnecting }: LinkOrders,
) -> String {
    let orders = [
        hold_delivery.then(|| "delivery is held".to_owned()),
        diverted_to.map(|target| format!("diverted to {target}")),
        hold_intake.then(|| "intake is held".to_owned()),
        (!reconnecting.is_empty())
            .then(|| format!("any sessions of {} were closed", reconnecting.join(", "))),
    ];
    match &orders.into_iter().flatten().collect::<Vec<_>>()[..] {
        [] => format!("{name}: neither held nor diverted"),
        orders => format!("{name}: {}", orders.join("; ")),
    }
}
