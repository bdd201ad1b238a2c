//! What nodes say to each other. Each request has one reply. A variant goes by its place, so new ones go last.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use matip_journal::replica::hard_state::Backup;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize};

use crate::cluster::types::{LogId, NodeId, SnapshotMeta, Types, Vote};
use crate::runtime::health::Impairment;

/// What a caller sends first. It has no reply: a caller that is not admitted has its requests refused.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub name: String,
    /// Random, and new at each start.
    pub process: u64,
    /// As its configuration has them.
    pub members: BTreeMap<String, SocketAddr>,
}

#[derive(Serialize, Deserialize)]
pub enum RpcRequest {
    Introduce,
    Directive(AdminRequest),
    /// For that node alone. One that has lost its disk must not answer in its old name.
    Raft(NodeId, Call),
    /// How well partners could reach it.
    Impairment,
    /// The `process` of its greeting. Admission depends on it, so whoever has the key is told.
    Process,
}

#[derive(Serialize, Deserialize)]
pub enum Call {
    Append(AppendEntriesRequest<Types>),
    PreVote(Ballot),
    Vote(Ballot),
    Transfer(TransferLeaderRequest<Types>),
    SnapshotPart(Bytes),
    SnapshotEnd { vote: Vote, meta: SnapshotMeta, next_id: u64 },
}

#[derive(Serialize, Deserialize)]
pub enum RpcReply {
    Done,
    Refused(String),
    Introduced(Introduction),
    Appended {
        response: AppendResponse,
        has_room: bool,
    },
    Voted(VoteResponse<Types>),
    Transferred(TransferLeaderResponse<Types>),
    Installed(Vote),
    Impairment(Impairment),
    Process(u64),
    /// In place of `Introduced`, to a caller that has greeted.
    Described(Introduction, Condition),
}

/// A request for a vote.
#[derive(Serialize, Deserialize)]
pub struct Ballot {
    vote: Vote,
    last_log_id: Option<LogId>,
    /// Whether the leader of the term before has told the candidate to stand.
    leadership_transfer: bool,
}

impl From<VoteRequest<Types>> for Ballot {
    fn from(VoteRequest { vote, last_log_id, leadership_transfer_from }: VoteRequest<Types>) -> Ballot {
        Ballot { vote, last_log_id, leadership_transfer: leadership_transfer_from.is_some() }
    }
}

impl Ballot {
    /// openraft wants to know which leader has handed over. A term has only one, so a voter whose `own` vote is for
    /// the leader of the term before knows it. No other voter's lease is lifted.
    pub fn into_request(self, own: Vote) -> VoteRequest<Types> {
        let Ballot { vote, last_log_id, leadership_transfer } = self;
        let follows = own.committed && vote.leader_id.term.checked_sub(1) == Some(own.leader_id.term);
        VoteRequest {
            vote,
            last_log_id,
            leadership_transfer_from: (leadership_transfer && follows).then_some(own),
        }
    }
}

/// What a follower did with entries. openraft leaves the bytes of this to us.
#[derive(Serialize, Deserialize)]
pub enum AppendResponse {
    Success,
    PartialSuccess(Option<LogId>),
    Conflict,
    HigherVote(Vote),
}

impl AppendResponse {
    /// For a request that ends with the entry `last`.
    pub fn new(result: AppendResult<Types>, last: Option<LogId>) -> AppendResponse {
        match result {
            Ok(matched) if matched == last => AppendResponse::Success,
            Ok(matched) => AppendResponse::PartialSuccess(matched),
            Err(AppendError::Conflict { log_id: _, hint: _ }) => AppendResponse::Conflict,
            Err(AppendError::HigherVote(vote)) => AppendResponse::HigherVote(vote),
        }
    }

    /// `None` if it cannot be the answer to the entries after `previous` and up to `last`.
    pub fn into_result(self, previous: Option<LogId>, last: Option<LogId>) -> Option<AppendResult<Types>> {
        match self {
            AppendResponse::Success => Some(Ok(last)),
            AppendResponse::PartialSuccess(matched) => {
                (previous..=last).contains(&matched).then_some(Ok(matched))
            }
            AppendResponse::Conflict => Some(Err(AppendError::Conflict { log_id: previous?, hint: None })),
            AppendResponse::HigherVote(vote) => Some(Err(AppendError::HigherVote(vote))),
        }
    }
}

/// An operator's wish, which any node passes to the leader.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AdminRequest {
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
    /// It travels beside the rest. A node of the first release has none.
    #[serde(skip)]
    pub condition: Option<Condition>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Condition {
    /// That of its greeting.
    pub process: u64,
    pub lease: Duration,
    /// What its journal has lately taken for a write.
    pub write_time: Duration,
    /// Whether it has lately handed over because that was too long.
    pub held_down: bool,
    /// What its data directory is a copy of, until it is in a cluster again.
    pub backup: Option<Backup>,
}

impl Introduction {
    pub fn backup(&self) -> Option<Backup> {
        self.condition.as_ref()?.backup
    }
}
