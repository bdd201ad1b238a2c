//! Three real nodes on one host, which talk over its loopback.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use matip_lab::bed::Side;
use matip_lab::process::SwitchProcess;
use matip_server::cluster::ClusterKey;
use matip_server::cluster::status::{ClusterStatus, Role};

const PROGRAM: &str = env!("CARGO_BIN_EXE_matip-under-bench");
const NAMES: [&str; 3] = ["a", "b", "c"];

pub struct Nodes<'a> {
    pub folders: [PathBuf; 3],
    /// The `matip` that the nodes run.
    pub program: &'a Path,
    members: String,
    side: Option<&'a Side>,
}

impl<'a> Nodes<'a> {
    pub fn new(folder: &Path, side: Option<&'a Side>) -> Result<Nodes<'a>> {
        ClusterKey::generate(&folder.join("cluster.key"))?;
        let folders = NAMES.map(|name| folder.join(name));
        folders.iter().try_for_each(fs::create_dir)?;
        // The cluster ports are on an address of their own, so that no other listener can take them in the meantime.
        let ports = NAMES.iter().map(|_| TcpListener::bind("127.0.0.2:0")).collect::<Result<Vec<_>, _>>()?;
        let member = |(name, port): (_, &TcpListener)| Ok(format!("{name} = '{}'", port.local_addr()?));
        let members = NAMES.iter().zip(&ports).map(member).collect::<Result<Vec<_>>>()?.join(", ");
        Ok(Nodes { folders, program: Path::new(PROGRAM), members, side })
    }

    /// Starts a node, with the default lease.
    pub fn start(&self, node: usize, config: &str) -> Result<SwitchProcess> {
        let (name, members) = (NAMES[node], &self.members);
        let table =
            format!("[cluster]\nnode = '{name}'\nmembers = {{ {members} }}\nkey_file = '../cluster.key'\n");
        SwitchProcess::start(self.program, &format!("{config}\n{table}"), &self.folders[node], self.side)
    }

    /// Runs `matip cluster` against a node.
    pub fn ask(&self, node: usize, command: &str) -> Result<ClusterStatus> {
        let mut matip =
            self.side.map_or_else(|| Command::new(self.program), |side| side.command(self.program));
        let output = matip
            .args(["cluster", command, "--json", "--config"])
            .arg(self.folders[node].join("matip.toml"))
            .output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// Forms the cluster, with the first node as its leader.
    pub fn form(&self) -> Result<()> {
        let roles: Vec<_> = self.ask(0, "init")?.members.iter().map(|member| member.role).collect();
        ensure!(
            roles == [Role::Leader, Role::Follower, Role::Follower],
            "the cluster has formed as {roles:?}"
        );
        Ok(())
    }
}
