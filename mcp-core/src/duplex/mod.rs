//! A session over any stream and sink of frames. stdio, legacy SSE and the in-memory pair are all
//! built on it, and so can a transport of your own be.

mod driver;
mod inline;
mod task;
mod write_timer;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{Sink, Stream, TryStreamExt, future::BoxFuture};

use self::driver::Driver;
use crate::{
    call::Envelope,
    endpoint::{
        Endpoint,
        exchange::{Exchange, Peer},
    },
    session::{CallOptions, Session, SessionInfo},
    wire::{Error, Message, Notification, Refusal, Reply, Request},
};

/// One incoming message, made from its [`Bytes`] or from the [`Refusal`] of one that was too large
/// to read.
#[derive(Debug)]
pub struct Frame(Contents);

#[derive(Debug)]
enum Contents {
    Bytes(Bytes),
    Message(Box<(Message, Envelope)>),
    /// With whether the observers have yet to be told.
    Refusal(Box<Refusal>, bool),
}

impl From<Bytes> for Frame {
    fn from(bytes: Bytes) -> Self {
        Self(Contents::Bytes(bytes))
    }
}

impl From<Refusal> for Frame {
    fn from(refusal: Refusal) -> Self {
        Self(Contents::Refusal(Box::new(refusal), true))
    }
}

impl Frame {
    /// A message that the transport has decoded itself, and what came with it.
    pub fn message(message: Message, envelope: Envelope) -> Self {
        Self(Contents::Message(Box::new((message, envelope))))
    }

    /// A refusal that the transport has reported to [`Endpoint::refused`] itself.
    pub fn refused_already(refusal: Refusal) -> Self {
        Self(Contents::Refusal(Box::new(refusal), false))
    }

    fn accept(self, peer: &Peer) -> Result<Exchange, Refusal> {
        let outcome = match self.0 {
            Contents::Bytes(bytes) => peer
                .endpoint()
                .decode(bytes)
                .and_then(|message| peer.accept(message, peer.envelope())),
            Contents::Message(delivery) => peer.accept(delivery.0, delivery.1),
            Contents::Refusal(refusal, true) => Err(*refusal),
            Contents::Refusal(refusal, false) => return Err(*refusal),
        };
        outcome.inspect_err(|refusal| peer.endpoint().refused(refusal.error().code().label()))
    }
}

/// Runs a session in a task of its own. Each frame is one JSON-RPC message, and no outgoing frame
/// has a line break in it.
///
/// The session ends gently when `incoming` ends, when it is closed or dropped, or when the endpoint
/// shuts down: running calls get the grace period, their responses are flushed, and `outgoing` is
/// closed. An error from either half ends it at once.
pub fn spawn<F: Into<Frame>>(
    local: &Endpoint,
    info: SessionInfo,
    incoming: impl Stream<Item = Result<F, Error>> + Send + 'static,
    outgoing: impl Sink<Bytes, Error = Error> + Send + 'static,
) -> Arc<dyn Session> {
    start(Driver::new(Peer::new(local, info), incoming.map_ok(|frame| frame.into()), outgoing))
}

/// [`spawn`], for a transport that tells its peer of each message that it has accepted.
///
/// At a shutdown it goes on reading. Once no call is running it calls `close_input`, which must make
/// `incoming` end after the frames that are in it; those are then served too, within the grace period.
///
/// It is taken to be one session of many, and so is ended early if it stops reading while memory is short.
pub fn spawn_draining<F: Into<Frame>>(
    local: &Endpoint,
    info: SessionInfo,
    incoming: impl Stream<Item = Result<F, Error>> + Send + 'static,
    outgoing: impl Sink<Bytes, Error = Error> + Send + 'static,
    close_input: impl FnOnce() + Send + 'static,
) -> Arc<dyn Session> {
    let mut driver =
        Driver::new(Peer::new(local, info), incoming.map_ok(|frame| frame.into()), outgoing);
    driver.close_input = Some(Box::new(close_input));
    start(driver)
}

fn start(driver: Driver) -> Arc<dyn Session> {
    let peer = driver.peer.clone();
    peer.open();
    task::spawn(driver);
    Arc::new(Handle(peer))
}

struct Handle(Peer);

// What every call goes through passes the inner future on, with no second box.
#[async_trait]
impl Session for Handle {
    fn request<'a: 'f, 'f>(
        &'a self,
        request: Request,
        options: CallOptions,
    ) -> BoxFuture<'f, Result<Reply, Error>>
    where
        Self: 'f,
    {
        self.0.request(request, options)
    }

    async fn notify(&self, notification: Notification) -> Result<(), Error> {
        self.0.notify(notification).await
    }

    async fn initialized(&self) {
        self.0.initialized().await;
    }

    async fn close(&self) -> Result<(), Error> {
        self.0.wind_down();
        self.0.closed().await
    }

    fn closed<'a: 'f, 'f>(&'a self) -> BoxFuture<'f, Result<(), Error>>
    where
        Self: 'f,
    {
        self.0.closed()
    }

    fn info(&self) -> SessionInfo {
        self.0.info()
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.wind_down();
    }
}
