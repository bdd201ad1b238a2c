//! The client side of the transport, for openraft's calls and for our own.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use matip_journal::replica::SnapshotReader;
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::v2::RaftNetworkV2;
use openraft::network::{RPCOption, RaftNetworkFactory};
use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use tokio::sync::{mpsc, oneshot};

use super::connection::{RpcConnection, with_timeout};
use super::pipeline::{AppendPipeline, Appended};
use super::protocol::RaftCall;
use super::{RpcReply, RpcRequest};
use crate::cluster::context::NodeContext;
use crate::cluster::storage::{SnapshotFile, blocking};
use crate::cluster::types::{Member, NodeId, SnapshotMeta, Types, Vote, journal_id};

const PART_TIMEOUT: Duration = Duration::from_secs(30);
/// The receiver writes the whole snapshot to its journal before it answers.
const INSTALL_TIMEOUT: Duration = Duration::from_mins(30);

type Voted = Result<VoteResponse<Types>, RPCError<Types>>;
type PendingCall = (RpcRequest, Duration, oneshot::Sender<io::Result<RpcReply>>);

/// Calls one node, and connects when needed. The connection lives in a task of its own, so that it survives a caller
/// that gives up, and the next call needs no new handshake.
pub struct RpcClient(mpsc::Sender<PendingCall>);

/// How long the other node may take to answer one of openraft's calls.
pub(super) fn reply_timeout(cx: &NodeContext) -> Duration {
    (3 * cx.settings.lease).max(Duration::from_secs(2))
}

pub(super) async fn connect(cx: &NodeContext, address: SocketAddr) -> io::Result<RpcConnection> {
    let mut connection = RpcConnection::connect(&cx.key, address).await?;
    if connection.has_greeting() {
        connection.send(&cx.greeting).await?;
    }
    Ok(connection)
}

impl RpcClient {
    pub fn new(cx: &Arc<NodeContext>, address: SocketAddr) -> RpcClient {
        let (cx, (client, mut calls)) = (cx.clone(), mpsc::channel::<PendingCall>(1));
        tokio::spawn(async move {
            let mut kept = None;
            while let Some((request, timeout, reply)) = calls.recv().await {
                let exchange = async {
                    let mut connection = match kept.take() {
                        Some(connection) => connection,
                        None => connect(&cx, address).await?,
                    };
                    if matches!(request, RpcRequest::Raft(..) | RpcRequest::Admin(_)) {
                        cx.check_release(connection.has_greeting())?;
                    }
                    let reply = with_timeout(timeout, async {
                        connection.send(&request).await?;
                        connection.receive().await
                    });
                    let reply = reply.await?;
                    kept = Some(connection);
                    Ok(reply)
                };
                if !reply.is_closed() {
                    let _ = reply.send(exchange.await);
                }
            }
        });
        RpcClient(client)
    }

    pub async fn call(&self, request: RpcRequest, timeout: Duration) -> io::Result<RpcReply> {
        let (reply, answer) = oneshot::channel();
        let sent = self.0.send((request, timeout, reply)).await;
        sent.map_err(|_| io::Error::other("the node is stopping"))?;
        answer.await.map_err(io::Error::other)??.unless_refused()
    }
}

impl RaftNetworkFactory<Types> for Arc<NodeContext> {
    type Network = RaftClient;

    async fn new_client(&mut self, id: NodeId, member: &Member) -> RaftClient {
        let (client, appends) =
            (RpcClient::new(self, self.address_of(member)), AppendPipeline::new(self, id, member));
        RaftClient { id, client, appends, cx: self.clone() }
    }
}

pub struct RaftClient {
    id: NodeId,
    client: RpcClient,
    appends: AppendPipeline,
    cx: Arc<NodeContext>,
}

fn unexpected_reply() -> Unreachable<Types> {
    Unreachable::new(&io::Error::other("the reply does not fit the request"))
}

impl RaftClient {
    async fn call_within(&self, call: RaftCall, timeout: Duration) -> io::Result<RpcReply> {
        self.client.call(RpcRequest::Raft(self.id, call), timeout).await
    }

    async fn call(&self, call: RaftCall) -> Result<RpcReply, Unreachable<Types>> {
        self.call_within(call, reply_timeout(&self.cx)).await.map_err(|error| Unreachable::new(&error))
    }

    async fn request_vote(&self, call: RaftCall) -> Voted {
        let RpcReply::Voted(response) = self.call(call).await? else { return Err(unexpected_reply().into()) };
        Ok(response)
    }

    /// Sends a snapshot in parts. The receiver collects them per connection, and drops them if that breaks.
    async fn send_snapshot(&self, vote: Vote, meta: SnapshotMeta) -> io::Result<RpcReply> {
        // Building a snapshot takes a while, so first check with an empty part that the node is there.
        self.call_within(RaftCall::SnapshotPart(Default::default()), PART_TIMEOUT).await?;
        if let Some(last) = meta.last_log_id {
            self.cx.store.written(last).await;
        }
        let (reader, last) = (self.cx.store.ask(|journal| journal.entry_reader()).await?, meta.last_log_id);
        let mut snapshot = blocking(move || SnapshotReader::as_of(reader, last.map(journal_id))).await?;
        loop {
            let part;
            (part, snapshot) = blocking(move || snapshot.next_part().map(|part| (part, snapshot))).await?;
            let Some(part) = part else { break };
            self.call_within(RaftCall::SnapshotPart(part), PART_TIMEOUT).await?;
        }
        let end = RaftCall::SnapshotEnd { vote, meta, next_id: { snapshot }.next_id().0 };
        self.call_within(end, INSTALL_TIMEOUT).await
    }
}

impl RaftNetworkV2<Types> for RaftClient {
    type SnapshotData = Option<SnapshotFile>;

    async fn append_entries(&mut self, request: AppendEntriesRequest<Types>, _: RPCOption) -> Appended {
        let result = self.appends.run(stream::iter([request])).next().await;
        result.expect("a request has a result")
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Appended>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(std::future::ready(Ok(self.appends.run(requests))))
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Voted {
        self.request_vote(RaftCall::PreVote(request.into())).await
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Voted {
        self.request_vote(RaftCall::Vote(request.into())).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let reply = self.call(RaftCall::Transfer(request)).await?;
        let RpcReply::Transferred(response) = reply else { return Err(unexpected_reply().into()) };
        Ok(response)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, Option<SnapshotFile>>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let reply = tokio::select! {
            reply = self.send_snapshot(vote, snapshot.meta) => reply,
            closed = cancel => return Err(closed.into()),
        };
        match reply {
            Ok(RpcReply::Installed(vote)) => Ok(SnapshotResponse::new(vote)),
            Ok(_) => Err(unexpected_reply().into()),
            Err(error) => {
                self.cx.warn_throttled(format_args!("cannot send a snapshot: {error}"));
                Err(Unreachable::new(&error).into())
            }
        }
    }
}
