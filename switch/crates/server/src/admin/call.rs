//! What a handler is given: who is calling, and ways to do work that blocks without holding up other requests.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use axum::body::{Body, Bytes};
use axum::extract::FromRequestParts;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use matip_common::limits;
use serde::Serialize;
use tokio::sync::{Semaphore, mpsc};

use super::tokens::Caller;
use super::{Admin, Error, Json, Result};

/// The pieces in which a stream is sent.
const CHUNK_BYTES: usize = 64 << 10;

/// Each kind of work waits only for its own kind, so no export or search delays a remedy or a look at the status.
pub struct Lanes {
    pub scrapes: Arc<Semaphore>,
    pub watching: Lane,
    reading: Lane,
    streaming: Lane,
    changing: Lane,
}

impl Default for Lanes {
    fn default() -> Lanes {
        let [watching, reading, streaming, changing] =
            [(); 4].map(|()| Lane(Semaphore::new(limits::HTTP_JOBS).into()));
        Lanes { scrapes: Semaphore::new(limits::HTTP_SCRAPES).into(), watching, reading, streaming, changing }
    }
}

#[derive(Clone)]
pub struct Lane(Arc<Semaphore>);

impl Lane {
    /// Once `work` has begun it is finished, even if the client hangs up.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let busy = || Error::unavailable("the switch is busy with other requests of this kind; try again");
        let place = tokio::time::timeout(limits::HTTP_JOB_WAIT, self.0.clone().acquire_owned()).await;
        let place = place.map_err(|_| busy())?;
        tokio::task::spawn_blocking(move || (work(), drop(place)).0).await.map_err(|_| busy())?
    }
}

pub struct Call {
    pub admin: Arc<Admin>,
    pub caller: Caller,
}

impl FromRequestParts<Arc<Admin>> for Call {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, admin: &Arc<Admin>) -> Result<Call> {
        let caller =
            parts.extensions.get().cloned().ok_or_else(|| Error::forbidden("no token was checked"))?;
        Ok(Call { admin: admin.clone(), caller })
    }
}

impl Call {
    /// Answers with what `work` finds. It may block.
    pub async fn read<T: Send + 'static>(
        self,
        work: impl FnOnce(&Admin) -> Result<T> + Send + 'static,
    ) -> Result<Json<T>> {
        let admin = self.admin.clone();
        self.admin.lanes.reading.run(move || work(&admin).map(Json)).await
    }

    /// Like [`Call::read`], for an operator's action. The audit log gets the `request`, and the answer or the error.
    pub async fn act<T: Serialize + Send + 'static>(
        self,
        action: &'static str,
        request: impl Serialize + Send + 'static,
        work: impl FnOnce(&Admin) -> Result<T> + Send + 'static,
    ) -> Result<Json<T>> {
        let Call { admin, caller } = self;
        let lane = admin.lanes.changing.clone();
        lane.run(move || {
            let entry = admin.audit.begin(&caller.name, action, &request);
            let outcome = work(&admin);
            admin.audit.finish(entry, outcome.as_ref());
            outcome.map(Json)
        })
        .await
    }

    /// For what only a cluster's leader can do.
    pub fn on_leader(self) -> Result<Call> {
        self.admin.cluster.iter().try_for_each(|node| node.ensure_leader()).map_err(Error::unavailable)?;
        Ok(self)
    }

    /// Answers with what `work` writes, at the client's pace. An error after the first bytes breaks the connection
    /// off, so that a part cannot pass for the whole.
    pub async fn stream(
        self,
        content_type: &'static str,
        work: impl FnOnce(&Admin, &mut dyn Write) -> Result<()> + Send + 'static,
    ) -> Result<Response> {
        let (sender, mut chunks) = mpsc::channel(4);
        let (lane, pipe) = (self.admin.lanes.streaming.clone(), Pipe(sender.clone()));
        let write = move || {
            let mut output = BufWriter::with_capacity(CHUNK_BYTES, pipe);
            let outcome = work(&self.admin, &mut output).and_then(|()| Ok(output.flush()?));
            drop(output.into_parts());
            outcome
        };
        tokio::spawn(async move {
            if let Err(error) = lane.run(write).await {
                // Nobody is left to tell if the client has gone.
                let _ = sender.send(Err(error)).await;
            }
        });
        let first = chunks.recv().await.transpose()?;
        let all =
            stream::iter(first.map(Ok)).chain(stream::poll_fn(move |context| chunks.poll_recv(context)));
        Ok(([(CONTENT_TYPE, content_type)], Body::from_stream(all)).into_response())
    }
}

struct Pipe(mpsc::Sender<Result<Bytes>>);

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.0.is_closed() { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}
