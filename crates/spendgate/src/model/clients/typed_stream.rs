//! A typed client that streams. Its chunks pass the stages as the events of a Chat Completions stream.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use spendgate_core::ledger::FaultKind;
use spendgate_wire::ModelCall;
use tokio::sync::{mpsc, oneshot};
use tower::BoxError;

use super::deltas::{Reader, Writer};
use super::typed_stages::{self, TypedClient};
use crate::session::Unread;
use crate::typed::{AnyChunk, Items, ReadChunk, Streaming};
use crate::{Body, Delta, Finish, ModelError, ModelRequest, Session};

const PROPER_END: Delta = Delta::End { finish: Finish::Done, usage: None };

type MakeChunk = fn(Delta) -> Option<AnyChunk>;

pub(super) async fn pass<Q: ModelRequest, S: TypedClient<Q>>(
    (request, streaming): (Q, Streaming<Q::Response, Q::Error>),
    session: Session,
    mut inner: S,
) -> Result<Q::Response, S::Error> {
    let Streaming { read, chunk, write } = streaming;
    let prompt = request.prompt().streamed();
    let ((keep, originals), (keep_error, mut own_error)) = (mpsc::unbounded_channel(), oneshot::channel());
    let send = move |call: ModelCall, session: Session| async move {
        match inner.call(request).await {
            Ok(chunks) => Ok(as_events::<Q>(read(chunks), call, chunk(PROPER_END).is_some(), keep)),
            Err(error) => {
                let outcome = typed_stages::as_if_over_http::<Q, _>(&error, &session);
                let _ = keep_error.send(error);
                outcome
            }
        }
    };
    let (passed, outcome) = typed_stages::through_the_stages(&session, prompt, false, send).await;
    let body = match outcome {
        Ok(response) if response.status().is_success() => response.into_body(),
        outcome => {
            let error =
                typed_stages::read(&passed.call, outcome).await.err().unwrap_or(ModelError::Malformed);
            return Err(own_error.try_recv().unwrap_or_else(|_| Q::error(error).into()));
        }
    };
    let is_untouched = passed.is_live && passed.fault().is_none_or(|fault| fault == FaultKind::Latency);
    Ok(write(if is_untouched {
        own_chunks::<Q>(body, originals)
    } else {
        made_chunks::<Q>(body, passed.call, chunk)
    }))
}

/// The response that a provider would have sent. Each chunk is one frame of it, and is sent to `keep` as well.
fn as_events<Q: ModelRequest>(
    chunks: Items<ReadChunk, Q::Error>,
    call: ModelCall,
    needs_end: bool,
    keep: mpsc::UnboundedSender<Result<AnyChunk, Q::Error>>,
) -> Response<Body> {
    let (mut writer, unread) = (Writer::default(), Unread::default());
    let is_unread = Arc::clone(&unread.0);
    let frames = chunks.map(Some).chain(stream::iter([None])).map(move |chunk| {
        let events = match chunk {
            None => writer.close(needs_end),
            Some(Ok((deltas, chunk))) => {
                let events = writer.events(&call, deltas);
                is_unread.store(!writer.has_read_any, Ordering::Relaxed);
                let _ = keep.send(Ok(chunk));
                events
            }
            Some(Err(error)) => {
                let _ = keep.send(Err(error));
                return Err(BoxError::from("the client's stream broke"));
            }
        };
        Ok(Frame::data(Bytes::from(events)))
    });
    let mut response = Response::new(Body::new(StreamBody::new(frames)));
    response.extensions_mut().insert(unread);
    response
}

/// Hands each of the client's own chunks on once the meter has read its frame.
fn own_chunks<Q: ModelRequest>(
    body: Body,
    mut originals: mpsc::UnboundedReceiver<Result<AnyChunk, Q::Error>>,
) -> Items<AnyChunk, Q::Error> {
    body.into_data_stream().flat_map(move |_| stream::iter(originals.try_recv().ok())).boxed()
}

/// Makes the chunks of a reply that a recording, a script or a fault has written.
fn made_chunks<Q: ModelRequest>(body: Body, call: ModelCall, chunk: MakeChunk) -> Items<AnyChunk, Q::Error> {
    let step = move |state: Option<(Body, Reader, ModelCall)>| async move {
        let (mut body, mut reader, call) = state?;
        // It is `Ok(true)` at the end of the body.
        let progress = match body.frame().await {
            Some(Ok(frame)) => reader.push(&call, &frame.into_data().unwrap_or_default()).map(|()| false),
            Some(Err(_)) => Err(ModelError::TimedOut),
            None => Ok(true),
        };
        let is_over = progress != Ok(false);
        let end = if is_over { reader.close() } else { None };
        let mut items = Vec::from_iter(reader.deltas.drain(..).filter_map(chunk).map(Ok));
        if is_over {
            let last = progress.and_then(|_| last_chunk(end, chunk));
            items.extend(last.map_err(Q::error).transpose());
        }
        Some((stream::iter(items), (!is_over).then_some((body, reader, call))))
    };
    stream::unfold(Some((body, Reader::default(), call)), step).flatten().boxed()
}

/// An agent cannot be blamed for missing what its client cannot show, so such an end is an error.
fn last_chunk(end: Option<Delta>, chunk: MakeChunk) -> Result<Option<AnyChunk>, ModelError> {
    match end {
        Some(end @ Delta::End { finish: Finish::Done, .. }) => Ok(chunk(end)),
        Some(end) => chunk(end).map(Some).ok_or(ModelError::Malformed),
        None => chunk(PROPER_END).map(|_| None).ok_or(ModelError::Malformed),
    }
}
