//! Pipelined replication: a leader sends entries without waiting for the earlier ones to be confirmed, and a follower
//! reads on while it writes.
//!
//! The requests and replies are those of a single call, in order. So either end may be of a release that does not
//! pipeline.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream, Fuse};
use futures_util::{Stream, StreamExt};
use openraft::errors::{Fatal, RPCError, Unreachable};
use openraft::raft::{AppendEntriesRequest, AppendResult};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::client::{connect, reply_timeout};
use super::connection::{RpcConnection, late, with_timeout};
use super::protocol::{AppendResponse, RaftCall};
use super::{RpcReply, RpcRequest};
use crate::cluster::context::NodeContext;
use crate::cluster::node::Node;
use crate::cluster::storage::entry_bytes;
use crate::cluster::types::{LogId, Member, NodeId, Types};

/// The most requests that wait for their replies on one connection. No request is added once they have so many bytes.
pub const REQUESTS_IN_FLIGHT: usize = 32;
const BYTES_IN_FLIGHT: usize = 8 << 20;

type Request = AppendEntriesRequest<Types>;
pub type Appended = Result<AppendResult<Types>, RPCError<Types>>;

/// The leader's end, for one follower.
pub struct AppendPipeline {
    cx: Arc<NodeContext>,
    id: NodeId,
    name: String,
    address: SocketAddr,
    connection: Option<RpcConnection>,
    /// The requests on that connection that have no reply yet.
    in_flight: VecDeque<SentRequest>,
}

struct SentRequest {
    previous: Option<LogId>,
    last: Option<LogId>,
    bytes: usize,
    /// When it was sent, or when the one before it was answered if that was later.
    since: Instant,
}

/// The requests that openraft wants sent.
struct Requests<S> {
    stream: Fuse<S>,
    /// A request without entries only says what is committed, which the next request does too. So it waits while
    /// others are in flight, and is dropped if another comes.
    held: Option<Request>,
}

impl AppendPipeline {
    pub fn new(cx: &Arc<NodeContext>, id: NodeId, member: &Member) -> AppendPipeline {
        let (name, address) = (member.name.clone(), cx.address_of(member));
        AppendPipeline { cx: cx.clone(), id, name, address, connection: None, in_flight: VecDeque::new() }
    }

    /// Sends the requests, and yields their results up to the first that is not a full success.
    pub fn run(
        &mut self,
        requests: impl Stream<Item = Request> + Send + Unpin + 'static,
    ) -> BoxStream<'_, Appended> {
        // An earlier run that ended early has left replies to come, which would pass for this run's.
        if !self.in_flight.is_empty() {
            self.disconnect();
        }
        let requests = Requests { stream: requests.fuse(), held: None };
        let results = stream::unfold(Some((self, requests)), |state| async move {
            let (pipeline, mut requests) = state?;
            match pipeline.next_result(&mut requests).await {
                Ok(result) => result.map(|(result, last)| {
                    let goes_on = result.as_ref().is_ok_and(|matched| *matched == last);
                    (Ok(result), goes_on.then_some((pipeline, requests)))
                }),
                Err(error) => {
                    pipeline.disconnect();
                    Some((Err(Unreachable::new(&error).into()), None))
                }
            }
        });
        results.boxed()
    }

    fn disconnect(&mut self) {
        self.connection = None;
        self.in_flight.clear();
    }

    /// Sends requests until a reply comes. Returns its result, and the last entry of the request that it answers.
    async fn next_result(
        &mut self,
        requests: &mut Requests<impl Stream<Item = Request> + Unpin>,
    ) -> io::Result<Option<(AppendResult<Types>, Option<LogId>)>> {
        loop {
            let (Some(connection), Some(oldest)) = (&mut self.connection, self.in_flight.front()) else {
                let request =
                    if requests.held.is_some() { requests.held.take() } else { requests.stream.next().await };
                let Some(request) = request else { return Ok(None) };
                self.send(request).await?;
                continue;
            };
            let bytes: usize = self.in_flight.iter().map(|sent| sent.bytes).sum();
            let has_room = self.in_flight.len() < REQUESTS_IN_FLIGHT && bytes < BYTES_IN_FLIGHT;
            tokio::select! {
                biased;
                reply = connection.receive() => return self.accept(reply?).map(Some),
                Some(request) = requests.stream.next(), if has_room => {
                    requests.held = None;
                    if request.entries.is_empty() { requests.held = Some(request) } else { self.send(request).await? }
                }
                () = sleep_until(oldest.since + reply_timeout(&self.cx)) => return Err(late()),
            }
        }
    }

    async fn send(&mut self, request: Request) -> io::Result<()> {
        let connection = match &mut self.connection {
            Some(connection) => connection,
            none => none.insert(connect(&self.cx, self.address).await?),
        };
        self.cx.check_release(connection.has_greeting())?;
        let (previous, last) = (request.prev_log_id, request.last_log_id());
        let bytes = request.entries.iter().map(entry_bytes).sum();
        self.in_flight.push_back(SentRequest { previous, last, bytes, since: Instant::now() });
        let request = RpcRequest::Raft(self.id, RaftCall::Append(request));
        with_timeout(reply_timeout(&self.cx), connection.send(&request)).await
    }

    fn accept(&mut self, reply: RpcReply) -> io::Result<(AppendResult<Types>, Option<LogId>)> {
        let unexpected = || io::Error::other("the reply does not fit the request");
        let RpcReply::Appended { response, has_room } = reply.unless_refused()? else {
            return Err(unexpected());
        };
        let SentRequest { previous, last, bytes, since } =
            self.in_flight.pop_front().ok_or_else(unexpected)?;
        self.in_flight.iter_mut().take(1).for_each(|next| next.since = Instant::now());
        let mut peers = self.cx.peers();
        peers.has_room.insert(self.id, has_room);
        if let Some(delays) = peers.delays.get_mut(&self.name).filter(|_| bytes == 0) {
            delays.heartbeats.add(since.elapsed());
        }
        Ok((response.into_result(previous, last).ok_or_else(unexpected)?, last))
    }
}

/// The follower's end: the appends of one connection that have no reply yet.
pub struct PendingAppends {
    node: Arc<Node>,
    /// The last entry of each.
    lasts: VecDeque<Option<LogId>>,
    /// openraft's stream, which ends at the first request that it rejects.
    stream: Option<AppendStream>,
}

struct AppendStream {
    requests: mpsc::UnboundedSender<Request>,
    results: BoxStream<'static, Result<AppendResult<Types>, Fatal<Types>>>,
}

impl PendingAppends {
    pub fn new(node: Arc<Node>) -> PendingAppends {
        PendingAppends { node, lasts: VecDeque::new(), stream: None }
    }

    pub fn len(&self) -> usize {
        self.lasts.len()
    }

    pub fn push(&mut self, request: Request) {
        if self.stream.is_none() && self.lasts.is_empty() {
            let (requests, mut received) = mpsc::unbounded_channel();
            let results =
                self.node.raft.stream_append(stream::poll_fn(move |cx| received.poll_recv(cx))).boxed();
            self.stream = Some(AppendStream { requests, results });
        }
        self.lasts.push_back(request.last_log_id());
        if let Some(stream) = &self.stream {
            // If openraft has stopped, the result says so.
            let _ = stream.requests.send(request);
        }
    }

    /// The reply to the oldest, if there is any. May be cancelled.
    pub async fn next_reply(&mut self) -> Option<RpcReply> {
        let last = *self.lasts.front()?;
        let result = match &mut self.stream {
            Some(stream) => stream.results.next().await,
            None => None,
        };
        self.lasts.pop_front();
        self.stream.take_if(|_| !matches!(result, Some(Ok(Ok(_)))));
        Some(match result {
            Some(Ok(result)) => RpcReply::Appended {
                response: AppendResponse::new(result, last),
                has_room: self.node.cx.store.has_room(),
            },
            Some(Err(error)) => RpcReply::Refused(error.to_string()),
            None => RpcReply::Refused("an earlier request was rejected".into()),
        })
    }
}
