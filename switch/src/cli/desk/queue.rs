//! `matip queue`: what waits for the links of a running switch.

use std::convert::identity;

use anyhow::Result;

use super::{Action, List, Show};
use crate::admin::api::desk::Selection;
use crate::admin::api::queue::Move;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List what is queued: for each link, in the order in which it will leave
    List(List),
    /// Show one queued message
    Show(Show),
    /// Move queued messages to the end of another link's queue, in their order
    Move {
        /// The link that they go to
        #[arg(long, value_name = "LINK")]
        to: String,
        #[command(flatten)]
        action: Action,
    },
    /// Route queued messages again, by the routes in force
    Reroute(Action),
    /// Take queued messages into the intercept
    Intercept(Action),
    /// Drop queued messages; the archive keeps them for as long as any other
    Purge(Action),
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::List(list) => list.run("/queue"),
        Command::Show(show) => show.run("/queue"),
        Command::Move { to, action } => {
            action.run("/queue/move", "moved", |Selection { filter, all, dry_run }| Move {
                to,
                filter,
                all,
                dry_run,
            })
        }
        Command::Reroute(action) => action.run("/queue/reroute", "rerouted", identity),
        Command::Intercept(action) => action.run("/queue/intercept", "intercepted", identity),
        Command::Purge(action) => action.run("/queue/purge", "purged", identity),
    }
}
