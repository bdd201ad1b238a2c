//! Nodes whose data directory is restored from a backup, or is to be repaired.
//!
//! Such a node has forgotten entries and votes that the others count on, so it never goes on under its ID. A copy
//! starts as a new node, with its backlog marked. If its cluster still runs, the leader takes it in like one with an
//! empty disk. If every node is a copy, the latest forms a new cluster.

use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use matip_config::Config;
use matip_journal::disk::Disk;
use matip_journal::identity;
use matip_journal::replica::hard_state::{Backup, HardStateFile};
use tracing::warn;

use super::node::Node;

const ROUND: Duration = Duration::from_millis(250);
const CONNECT_PATIENCE: Duration = Duration::from_secs(2);

impl Node {
    /// Forms the cluster anew once that falls to this node. Returns when it has another member.
    pub(super) async fn form_from_backups(self: Arc<Self>) {
        let Some(own) = self.cx.store.backup else { return };
        while self.with_metrics(|metrics| metrics.membership_config.nodes().count()) <= 1 {
            if self.has_latest_backup(own) {
                match self.found().await {
                    Ok(()) => {
                        warn!("every node's data directory was a copy; the cluster goes on from this one")
                    }
                    Err(error) => self.cx.complain(format_args!("cannot form the cluster anew: {error:#}")),
                }
            }
            tokio::time::sleep(ROUND).await;
        }
    }

    /// Whether every other member has a backup too, and none a later one. Names settle a tie.
    fn has_latest_backup(&self, own: Backup) -> bool {
        let (settings, heard) = (&self.cx.settings, self.cx.heard());
        settings.members.keys().filter(|name| **name != settings.node).all(|name| {
            heard.of(name).and_then(|other| other.backup()).is_some_and(|other| {
                other.founder == own.founder && (other.last, &settings.node) < (own.last, name)
            })
        })
    }
}

/// Fails if the directory is that of a node whose cluster may go on. A repair ends its membership.
pub fn check_repair(disk: Arc<dyn Disk>, config: &Config) -> Result<()> {
    let (path, is_copy) = (disk.path(""), identity::is_copy(&*disk)?);
    let peers = match HardStateFile::load(disk) {
        Ok(Some(file)) if file.get().vote.is_some() => file.get().peers.clone(),
        Ok(_) => return Ok(()),
        // That file is damaged too.
        Err(_) => Default::default(),
    };
    ensure!(
        config.cluster.is_none(),
        "{} belongs to a node of a cluster, which is not repaired. If it is damaged, empty its data directory, and it \
         catches up from the others. If it is restored from a backup, just start it. If a majority is lost for good, \
         stop all nodes and remove [cluster] first",
        path.display()
    );
    // A copy takes no node from the cluster.
    for (name, address) in peers.iter().filter(|_| !is_copy) {
        if TcpStream::connect_timeout(address, CONNECT_PATIENCE).is_ok() {
            bail!(
                "{} belongs to a cluster whose node `{name}` still runs at {address}, and both would deliver the \
                 backlog; stop all nodes for good first, or empty this one's data directory and put [cluster] back",
                path.display()
            );
        }
    }
    Ok(())
}
