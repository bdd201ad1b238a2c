//! Answering other nodes. Nothing is read from a connection, and nothing told, before it has shown the key.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use openraft::storage::Snapshot;
use tokio::net::TcpListener;
use tokio::task::{AbortHandle, JoinSet};

use super::channel::Channel;
use super::protocol::{AppendResponse, Call};
use super::{Reply, Request};
use crate::cluster::node::Node;
use crate::cluster::storage::{Spool, blocking};
use crate::engine::record::MessageId;
use crate::limits::CLUSTER_CONNECTIONS;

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
                Ok((_, Ok(channel))) => nodes.admit(tokio::spawn(converse(channel, node.clone())).abort_handle()),
                Ok((peer, Err(error))) => node.cx.complain(format_args!("turned away {peer}: {error}")),
                Err(_) => {}
            },
        }
    }
}

async fn converse(mut channel: Channel, node: Arc<Node>) -> std::io::Result<()> {
    let mut spool = None;
    loop {
        let reply = match channel.receive().await? {
            Request::Introduce => node.introduce().await.map(Reply::Introduced),
            Request::Directive(directive) => node.carry_out(directive).await.map(|()| Reply::Done),
            Request::Impairment => Ok(Reply::Impairment(node.health.impairment(Duration::ZERO))),
            Request::Raft(id, _) if id != node.cx.store.id => Ok(Reply::Refused("it has a new disk".into())),
            Request::Raft(_, call) => answer(call, &node, &mut spool).await,
        };
        channel.send(&reply.unwrap_or_else(|error| Reply::Refused(format!("{error:#}")))).await?;
    }
}

async fn answer(call: Call, node: &Node, spool: &mut Option<Spool>) -> Result<Reply> {
    let (raft, store) = (&node.raft, &node.cx.store);
    let own_vote = || node.with_metrics(|metrics| metrics.vote);
    Ok(match call {
        Call::Append(request) => {
            let last = request.last_log_id();
            let response = AppendResponse::new(raft.append_entries(request).await?, last);
            Reply::Appended { response, has_room: store.has_room() }
        }
        Call::PreVote(ballot) => Reply::Voted(raft.pre_vote(ballot.into_request(own_vote())).await?),
        Call::Vote(ballot) => Reply::Voted(raft.vote(ballot.into_request(own_vote())).await?),
        Call::Transfer(request) => Reply::Transferred(raft.handle_transfer_leader(request).await?),
        Call::SnapshotPart(records) => {
            // An empty part begins a snapshot.
            let mut file = if records.is_empty() { Some(Spool::new(store)?) } else { spool.take() };
            ensure!(file.is_some(), "no snapshot was begun");
            *spool = blocking(move || file.iter_mut().try_for_each(|file| file.add(&records)).map(|()| file))
                .await?;
            Reply::Done
        }
        Call::SnapshotEnd { vote, meta, next_id } => {
            ensure!(spool.is_some(), "no snapshot was begun");
            spool.iter_mut().for_each(|spool| spool.next_id = MessageId(next_id));
            Reply::Installed(
                raft.install_full_snapshot(vote, Snapshot { meta, snapshot: spool.take() }).await?.vote,
            )
        }
    })
}
