//! Answering other nodes. Nothing is read from a connection, and nothing told, before it has shown the key.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use matip_common::limits::CLUSTER_CONNECTIONS;
use matip_common::text::printable;
use matip_record::MessageId;
use openraft::storage::Snapshot;
use tokio::net::TcpListener;
use tokio::task::{AbortHandle, JoinSet};

use super::channel::Channel;
use super::protocol::{AppendResponse, Call};
use super::{Greeting, Introduction, RpcReply, RpcRequest};
use crate::cluster::node::Node;
use crate::cluster::storage::{SnapshotFile, blocking};

/// How long a refusal stands before the caller is looked at again.
const REFUSAL_STANDS: Duration = Duration::from_secs(1);

/// Tasks, of which the oldest makes way. So strangers who hold connections open keep no node out.
#[derive(Default)]
struct Crowd(VecDeque<AbortHandle>);

impl Crowd {
    fn admit(&mut self, task: AbortHandle) {
        self.0.retain(|task| !task.is_finished());
        if self.0.len() == CLUSTER_CONNECTIONS {
            self.0.pop_front().into_iter().for_each(|oldest| oldest.abort());
        }
        self.0.push_back(task);
    }
}

pub async fn serve(listener: TcpListener, node: Arc<Node>) {
    let (mut handshakes, mut strangers, mut nodes) = (JoinSet::new(), Crowd::default(), Crowd::default());
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) => {
                    let key = node.cx.key.clone();
                    strangers.admit(handshakes.spawn(async move { (peer, Channel::accept(&key, stream).await) }));
                }
                // Out of descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            },
            Some(ended) = handshakes.join_next() => match ended {
                Ok((peer, Ok(channel))) => {
                    nodes.admit(tokio::spawn(converse(channel, peer, node.clone())).abort_handle());
                }
                Ok((peer, Err(error))) => node.cx.complain(format_args!("turned away {peer}: {error}")),
                Err(_) => {}
            },
        }
    }
}

/// The other end of a connection.
struct Caller {
    address: SocketAddr,
    greeting: Option<Greeting>,
    admitted: bool,
    refusal: Option<(Instant, String)>,
}

impl Caller {
    /// Why it may not make this request.
    async fn refusal(&mut self, request: &RpcRequest, node: &Node) -> Option<String> {
        let is_open_to_all = match request {
            RpcRequest::Process => true,
            RpcRequest::Introduce => self.greeting.is_none(),
            _ => false,
        };
        if self.admitted || is_open_to_all {
            return None;
        }
        if self.refusal.as_ref().is_none_or(|(when, _)| when.elapsed() >= REFUSAL_STANDS) {
            let cause = node.admit(self.greeting.as_ref()).await.err();
            self.refusal = cause.map(|cause| (Instant::now(), printable(cause.to_string().as_bytes())));
            self.admitted = self.refusal.is_none();
            if let Some((when, cause)) = &self.refusal {
                let words = format!("refused a node that calls from {}: {cause}", self.address.ip());
                node.cx.complain(format_args!("{words}"));
                node.cx.heard().refusal = Some((*when, words));
            }
        }
        self.refusal.as_ref().map(|(_, cause)| cause.clone())
    }

    fn introduced(&self, mut own: Introduction) -> RpcReply {
        match own.condition.take().filter(|_| self.greeting.is_some()) {
            Some(condition) => RpcReply::Described(own, condition),
            None => RpcReply::Introduced(own),
        }
    }
}

async fn converse(mut channel: Channel, address: SocketAddr, node: Arc<Node>) -> std::io::Result<()> {
    let greeting = if channel.has_greeting() { Some(channel.receive().await?) } else { None };
    let (mut caller, mut spool) = (Caller { address, greeting, admitted: false, refusal: None }, None);
    loop {
        let request = channel.receive().await?;
        if let Some(cause) = caller.refusal(&request, &node).await {
            channel.send(&RpcReply::Refused(cause)).await?;
            continue;
        }
        let reply = match request {
            RpcRequest::Introduce => node.introduce().await.map(|own| caller.introduced(own)),
            RpcRequest::Directive(directive) => node.carry_out(directive).await.map(|()| RpcReply::Done),
            RpcRequest::Impairment => Ok(RpcReply::Impairment(node.health.impairment(Duration::ZERO))),
            RpcRequest::Process => Ok(RpcReply::Process(node.cx.greeting.process)),
            RpcRequest::Raft(id, _) if id != node.cx.store.id => {
                Ok(RpcReply::Refused("it has a new disk".into()))
            }
            RpcRequest::Raft(_, call) => answer(call, &node, &mut spool).await,
        };
        channel.send(&reply.unwrap_or_else(|error| RpcReply::Refused(format!("{error:#}")))).await?;
    }
}

async fn answer(call: Call, node: &Node, spool: &mut Option<SnapshotFile>) -> Result<RpcReply> {
    let (raft, store) = (&node.raft, &node.cx.store);
    let own_vote = || node.with_metrics(|metrics| metrics.vote);
    Ok(match call {
        Call::Append(request) => {
            let last = request.last_log_id();
            let response = AppendResponse::new(raft.append_entries(request).await?, last);
            RpcReply::Appended { response, has_room: store.has_room() }
        }
        Call::PreVote(ballot) => RpcReply::Voted(raft.pre_vote(ballot.into_request(own_vote())).await?),
        Call::Vote(ballot) => RpcReply::Voted(raft.vote(ballot.into_request(own_vote())).await?),
        Call::Transfer(request) => RpcReply::Transferred(raft.handle_transfer_leader(request).await?),
        Call::SnapshotPart(records) => {
            // An empty part begins a snapshot.
            let mut file = if records.is_empty() { Some(SnapshotFile::new(store)?) } else { spool.take() };
            ensure!(file.is_some(), "no snapshot was begun");
            *spool = blocking(move || file.iter_mut().try_for_each(|file| file.add(&records)).map(|()| file))
                .await?;
            RpcReply::Done
        }
        Call::SnapshotEnd { vote, meta, next_id } => {
            ensure!(spool.is_some(), "no snapshot was begun");
            spool.iter_mut().for_each(|spool| spool.next_id = MessageId(next_id));
            RpcReply::Installed(
                raft.install_full_snapshot(vote, Snapshot { meta, snapshot: spool.take() }).await?.vote,
            )
        }
    })
}
