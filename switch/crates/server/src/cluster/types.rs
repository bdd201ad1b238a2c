//! The types that openraft is instantiated with, and their conversions to and from the journal's types.

use std::fmt;
use std::net::SocketAddr;

use bytes::Bytes;
use matip_journal::replica::{self, EntryId};
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias;
use openraft::vote::RaftLeaderId;
use serde::{Deserialize, Serialize};

use super::storage::StateMachine;

openraft::declare_raft_types!(
    pub Types:
        D = Records,
        R = (),
        Node = Member,
        LeaderId = LeaderId<u64, NodeId>,
);

/// Identifies a node for as long as it keeps its data directory.
pub type NodeId = u64;
pub type Raft = openraft::Raft<Types, StateMachine>;
pub type Entry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Metrics = openraft::RaftMetrics<Types>;
pub type Membership = openraft::Membership<NodeId, Member>;
pub type StoredMembership = alias::StoredMembershipOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub address: SocketAddr,
    /// The node that formed the cluster. It tells apart two clusters that share a key.
    pub founder: NodeId,
}

/// openraft's test suite needs a default member.
impl Default for Member {
    fn default() -> Member {
        Member { name: String::new(), address: ([0, 0, 0, 0], 0).into(), founder: 0 }
    }
}

/// The payload of an entry: the records of one or more of the workers' batches.
#[derive(Clone, Serialize, Deserialize)]
pub struct Records(pub Bytes);

/// Shows only the length, because openraft logs its entries and these hold passenger data.
impl fmt::Display for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

pub fn journal_id(id: LogId) -> EntryId {
    EntryId { term: id.leader_id.term, index: id.index }
}

pub fn raft_id(id: EntryId) -> LogId {
    LogId::new(id.term.into(), id.index)
}

pub fn journal_vote(Vote { leader_id, committed }: Vote) -> replica::Vote {
    replica::Vote { term: leader_id.term, voted_for: leader_id.voted_for, committed }
}

pub fn raft_vote(replica::Vote { term, voted_for, committed }: replica::Vote) -> Vote {
    Vote { leader_id: LeaderId::new(term, voted_for), committed }
}

/// The membership as the journal stores it. The format is our own, so that it does not change when openraft's does.
#[derive(Serialize, Deserialize)]
struct StoredMembers {
    /// There are two sets during a joint consensus, and otherwise one.
    voters: Vec<std::collections::BTreeSet<NodeId>>,
    members: std::collections::BTreeMap<NodeId, Member>,
}

pub fn write_membership(membership: &Membership) -> String {
    let members = membership.nodes().map(|(&id, member)| (id, member.clone())).collect();
    let stored = StoredMembers { voters: membership.get_joint_config().clone(), members };
    serde_json::to_string(&stored).expect("numbers and strings make JSON")
}

pub fn read_membership(json: &str) -> std::io::Result<Membership> {
    let StoredMembers { voters, members } = serde_json::from_str(json)?;
    Membership::new(voters, members).map_err(std::io::Error::other)
}
