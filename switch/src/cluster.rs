//! `matip cluster`: forms a cluster, shows it and changes it.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use matip_common::text::printable;
use matip_server::admin::api::cluster::{NewMember, Transfer};
use matip_server::cluster::ClusterKey;
use matip_server::cluster::status::{ClusterStatus, Role};
use serde_json::json;

use super::remote::{RemoteArgs, path_segment};
use super::table::Table;
use super::{print, print_json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a new key, to be copied to every node
    Keygen {
        /// A file that does not exist yet
        file: PathBuf,
    },
    /// Form the cluster from the configured members, with the messages of this node
    Init(RemoteArgs),
    /// Show the members, and who leads
    Status(RemoteArgs),
    /// Add a running node, which votes once it has caught up
    Add {
        /// Its `node`
        name: String,
        /// Its address among its `members`
        address: SocketAddr,
        #[command(flatten)]
        common: RemoteArgs,
    },
    /// Remove a node that does not lead
    Remove {
        /// Its `node`
        name: String,
        #[command(flatten)]
        common: RemoteArgs,
    },
    /// Have the leader finish what is in flight, and hand over
    Transfer {
        /// The next leader; by default, the voter that is furthest along
        name: Option<String>,
        #[command(flatten)]
        common: RemoteArgs,
    },
}

pub fn run(command: Command) -> Result<()> {
    let (status, RemoteArgs { json, .. }): (ClusterStatus, _) = match command {
        Command::Keygen { file } => {
            ClusterKey::generate(&file)?;
            let file = file.display();
            return print(format_args!("Wrote {file}. Copy it to every node, and name it as `key_file`."));
        }
        Command::Init(common) => (common.target.connect()?.post("/cluster/init", &json!({}))?, common),
        Command::Status(common) => (common.target.connect()?.get("/cluster", &())?, common),
        Command::Add { name, address, common } => {
            (common.target.connect()?.post("/cluster/members", &NewMember { name, address })?, common)
        }
        Command::Remove { name, common } => {
            (common.target.connect()?.delete(&format!("/cluster/members/{}", path_segment(&name)))?, common)
        }
        Command::Transfer { name, common } => {
            (common.target.connect()?.post("/cluster/transfer", &Transfer { to: name })?, common)
        }
    };
    if json { print_json(&status) } else { print(describe(&status)) }
}

/// Formats the status as a headline and a table of the members and their problems.
pub fn describe(status: &ClusterStatus) -> String {
    let headline = match &status.leader {
        Some(leader) => format!("Node {leader} leads and serves, in term {}.", status.term),
        None if status.role == Role::Outside => {
            "This node is in no cluster yet. `matip cluster init` forms one.".into()
        }
        None => "NO NODE SERVES: the cluster has no leader with a majority.".into(),
    };
    let mut table = Table::new(["NODE", "ADDRESS", "ROLE", "BEHIND", "VERSION", "TROUBLE"]);
    for member in &status.members {
        let prefix = if member.reachable { "" } else { "UNREACHABLE: " };
        let error = member.error.as_ref().map(|error| format!("{prefix}{error}"));
        let differs = (member.same_configuration == Some(false))
            .then(|| format!("ITS LINKS OR ROUTES DIFFER from those of {}", status.node));
        let problems = Vec::from_iter(differs.into_iter().chain(error)).join("; ");
        table.row([
            format!("{}{}", member.name, if member.name == status.node { " (this)" } else { "" }),
            member.address.to_string(),
            format!("{:?}", member.role).to_lowercase(),
            member.behind_entries.map_or("-".into(), |entries| entries.to_string()),
            member.version.clone().unwrap_or("-".into()),
            problems,
        ]);
    }
    format!("{}\n\n{table}", printable(headline.as_bytes()))
}
