//! Calling other nodes, for openraft and for ourselves.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use matip_journal::replica::snapshot::SnapshotReader;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::v2::RaftNetworkV2;
use openraft::network::{RPCOption, RaftNetworkFactory};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use tokio::sync::{mpsc, oneshot};

use super::channel::{Channel, within};
use super::protocol::Call;
use super::{RpcReply, RpcRequest};
use crate::cluster::context::Context;
use crate::cluster::storage::{SnapshotFile, blocking};
use crate::cluster::types::{Member, NodeId, SnapshotMeta, Types, Vote};

const PART_PATIENCE: Duration = Duration::from_secs(30);
/// The receiver writes the whole snapshot to its journal before it answers.
const INSTALL_PATIENCE: Duration = Duration::from_mins(30);

type Errand = (RpcRequest, Duration, oneshot::Sender<io::Result<RpcReply>>);

/// A connection that is made when it is needed. It has a task of its own, so that a caller who gives up does not cost
/// a handshake.
pub struct Line(mpsc::Sender<Errand>);

async fn connect(cx: &Context, address: SocketAddr) -> io::Result<Channel> {
    let mut channel = Channel::connect(&cx.key, address).await?;
    if channel.has_greeting() {
        channel.send(&cx.greeting).await?;
    }
    Ok(channel)
}

impl Line {
    pub fn new(cx: &Arc<Context>, address: SocketAddr) -> Line {
        let (cx, (line, mut errands)) = (cx.clone(), mpsc::channel::<Errand>(1));
        tokio::spawn(async move {
            let mut kept = None;
            while let Some((request, patience, reply)) = errands.recv().await {
                let exchange = async {
                    let mut channel = match kept.take() {
                        Some(channel) => channel,
                        None => connect(&cx, address).await?,
                    };
                    if matches!(request, RpcRequest::Raft(..) | RpcRequest::Directive(_)) {
                        cx.check_release(channel.has_greeting())?;
                    }
                    let reply = within(patience, async {
                        channel.send(&request).await?;
                        channel.receive().await
                    });
                    let reply = reply.await?;
                    kept = Some(channel);
                    Ok(reply)
                };
                if !reply.is_closed() {
                    let _ = reply.send(exchange.await);
                }
            }
        });
        Line(line)
    }

    pub async fn call(&self, request: RpcRequest, patience: Duration) -> io::Result<RpcReply> {
        let (reply, answer) = oneshot::channel();
        self.0
            .send((request, patience, reply))
            .await
            .map_err(|_| io::Error::other("the node is stopping"))?;
        match answer.await.map_err(io::Error::other)?? {
            RpcReply::Refused(why) => Err(io::Error::new(io::ErrorKind::PermissionDenied, why)),
            reply => Ok(reply),
        }
    }
}

pub struct Network(pub Arc<Context>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: NodeId, member: &Member) -> Peer {
        let line = Line::new(&self.0, self.0.address_of(member));
        Peer { id, name: member.name.clone(), line, cx: self.0.clone() }
    }
}

pub struct Peer {
    id: NodeId,
    name: String,
    line: Line,
    cx: Arc<Context>,
}

fn odd_reply() -> Unreachable<Types> {
    Unreachable::new(&io::Error::other("the reply does not fit the request"))
}

impl Peer {
    async fn call(&self, call: Call) -> Result<RpcReply, Unreachable<Types>> {
        let patience = (3 * self.cx.settings.lease).max(Duration::from_secs(2));
        self.line
            .call(RpcRequest::Raft(self.id, call), patience)
            .await
            .map_err(|error| Unreachable::new(&error))
    }

    async fn poll(&self, call: Call) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let RpcReply::Voted(response) = self.call(call).await? else { return Err(odd_reply().into()) };
        Ok(response)
    }

    /// The parts are spooled by the connection, so a line that breaks ends the snapshot.
    async fn send_snapshot(&self, vote: Vote, meta: SnapshotMeta) -> io::Result<RpcReply> {
        // It takes a while to make, so first see that the node is there.
        self.line
            .call(RpcRequest::Raft(self.id, Call::SnapshotPart(Default::default())), PART_PATIENCE)
            .await?;
        if let Some(last) = meta.last_log_id {
            self.cx.store.written(last).await;
        }
        let (shelved, last) = (self.cx.store.ask(|journal| journal.entry_reader()).await?, meta.last_log_id);
        let mut snapshot =
            blocking(move || SnapshotReader::as_of(shelved, last.map(crate::cluster::types::journal_id)))
                .await?;
        loop {
            let part;
            (part, snapshot) = blocking(move || snapshot.next_part().map(|part| (part, snapshot))).await?;
            let Some(part) = part else { break };
            self.line.call(RpcRequest::Raft(self.id, Call::SnapshotPart(part)), PART_PATIENCE).await?;
        }
        let end = Call::SnapshotEnd { vote, meta, next_id: { snapshot }.next_id().0 };
        self.line.call(RpcRequest::Raft(self.id, end), INSTALL_PATIENCE).await
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Option<SnapshotFile>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let (previous, last) = (request.prev_log_id, request.last_log_id());
        let heartbeat = request.entries.is_empty().then(Instant::now);
        let RpcReply::Appended { response, has_room } = self.call(Call::Append(request)).await? else {
            return Err(odd_reply().into());
        };
        let mut heard = self.cx.heard();
        heard.room.insert(self.id, has_room);
        if let Some(sent) = heartbeat
            && let Some(delays) = heard.delays.get_mut(&self.name)
        {
            delays.heartbeats.add(sent.elapsed());
        }
        Ok(response.into_result(previous, last).ok_or_else(odd_reply)?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.poll(Call::PreVote(request.into())).await
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.poll(Call::Vote(request.into())).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let RpcReply::Transferred(response) = self.call(Call::Transfer(request)).await? else {
            return Err(odd_reply().into());
        };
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
            Ok(_) => Err(odd_reply().into()),
            Err(error) => {
                self.cx.complain(format_args!("cannot send a snapshot: {error}"));
                Err(Unreachable::new(&error).into())
            }
        }
    }
}
