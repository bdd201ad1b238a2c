//! `[cluster]`: this node, the others, and how they know each other.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use matip_common::limits::{CLUSTER_LEASE, CLUSTER_MEMBERS};
use serde::Deserialize;
use toml::Spanned;

use super::Durability;
use super::diagnostic::{Problem, SourceFile};
use super::values::{Name, Period, Text, value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    /// The name of this node, which is one of the `members`.
    pub node: String,
    pub members: BTreeMap<String, SocketAddr>,
    pub key_file: PathBuf,
    /// How long a leader serves without hearing from a majority.
    pub lease: Duration,
    pub floating: Option<Floating>,
}

/// An address that the leader takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Floating {
    pub address: IpNet,
    pub interface: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [cluster] table")]
pub struct Written {
    node: Spanned<Text<Name>>,
    members: Spanned<BTreeMap<String, Spanned<String>>>,
    key_file: Spanned<PathBuf>,
    lease: Option<Spanned<Text<Period>>>,
    floating: Option<WrittenFloating>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `address` and `interface`")]
struct WrittenFloating {
    address: Spanned<String>,
    interface: Text<Name>,
}

pub fn check(written: &Written, durability: Durability, source: &mut SourceFile) -> Result<Cluster, Problem> {
    if durability == Durability::Memory {
        return Err(Problem::at(&written.node, "a cluster replicates the journal, and this switch has none")
            .help("remove durability = \"memory\""));
    }
    let members = check_members(&written.members, source)?;
    let node = value(&written.node).0.clone();
    if !members.contains_key(&node) {
        return Err(Problem::at(&written.node, format!("`{node}` is not among the `members`"))
            .suggest(&node, members.keys().map(String::as_str)));
    }
    let lease = match &written.lease {
        Some(lease) if !CLUSTER_LEASE.contains(&value(lease).0) => {
            let (min, max) = (CLUSTER_LEASE.start(), CLUSTER_LEASE.end());
            return Err(Problem::at(lease, format!("`lease` is from {min:?} to {max:?}")));
        }
        Some(lease) => value(lease).0,
        None => Duration::from_millis(800),
    };
    let floating = written.floating.as_ref().map(check_floating).transpose()?;
    Ok(Cluster { node, members, key_file: source.locate(&written.key_file), lease, floating })
}

fn check_members(
    written: &Spanned<BTreeMap<String, Spanned<String>>>,
    source: &mut SourceFile,
) -> Result<BTreeMap<String, SocketAddr>, Problem> {
    let mut members = BTreeMap::new();
    for (name, text) in written.get_ref() {
        let Name(name) = name.parse().map_err(|error| Problem::at(text, format!("its name: {error}")))?;
        let address = text.get_ref().trim().parse::<SocketAddr>().ok();
        let address = address.filter(|address| address.port() != 0 && !address.ip().is_unspecified());
        let address = address.ok_or_else(|| {
            Problem::at(text, "expected the IP address and port at which the others reach this node")
                .help("such as \"192.0.2.1:7351\"; host names are not looked up")
        })?;
        if let Some((other, _)) = members.iter().find(|(_, theirs)| **theirs == address) {
            return Err(Problem::at(text, format!("`{name}` and `{other}` have the same address")));
        }
        members.insert(name, address);
    }
    if !CLUSTER_MEMBERS.contains(&members.len()) {
        let (min, max) = (CLUSTER_MEMBERS.start(), CLUSTER_MEMBERS.end());
        return Err(
            Problem::at(written, format!("a cluster has {min} to {max} members")).help("use three or five")
        );
    }
    if members.len() % 2 == 0 {
        let fewer = members.len() - 1;
        source.warn(written, format!("{} members outlive no more failures than {fewer} do", members.len()));
    }
    Ok(members)
}

fn check_floating(written: &WrittenFloating) -> Result<Floating, Problem> {
    let address = written.address.get_ref().trim().parse().map_err(|_| {
        Problem::at(&written.address, "expected an address with its prefix length, such as \"192.0.2.10/24\"")
    })?;
    Ok(Floating { address, interface: written.interface.0.0.clone() })
}
