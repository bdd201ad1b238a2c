//! What nodes say to each other. Each request has one reply. A variant goes by its place, so new ones go last.

use std::net::SocketAddr;

use bytes::Bytes;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use serde::{Deserialize, Serialize};

use crate::cluster::types::{NodeId, SnapshotMeta, Types, Vote};
use crate::runtime::health::Impairment;

#[derive(Serialize, Deserialize)]
pub enum Request {
    Introduce,
    Directive(Directive),
    /// For that node alone. One that has lost its disk must not answer in its old name.
    Raft(NodeId, Call),
    /// How well partners could reach it.
    Impairment,
}

#[derive(Serialize, Deserialize)]
pub enum Call {
    Append(AppendEntriesRequest<Types>),
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    SnapshotPart(Bytes),
    SnapshotEnd { vote: Vote, meta: SnapshotMeta, next_id: u64 },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done,
    Refused(String),
    Introduced(Introduction),
    Appended { response: AppendEntriesResponse<Types>, has_room: bool },
    Voted(VoteResponse<Types>),
    Transferred(TransferLeaderResponse<Types>),
    Installed(Vote),
    Impairment(Impairment),
}

/// An operator's wish, which any node passes to the leader.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Directive {
    Add { name: String, address: SocketAddr },
    Remove { name: String },
    Transfer { to: Option<String> },
}

/// What a node says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Introduction {
    pub name: String,
    pub id: NodeId,
    pub version: String,
    /// Of its cluster, if it has ever been in one.
    pub founder: Option<NodeId>,
    /// The undelivered shares in its journal, if it has not.
    pub own_backlog: u64,
    /// Of its links and routes.
    pub fingerprint: u64,
    /// In its log.
    pub entries: u64,
    /// The term in which it serves partners, if it does. What was heard a moment ago may be of an earlier one.
    pub serving_term: Option<u64>,
    /// Whether its disk has room for messages, and writes them.
    pub fit: bool,
}
