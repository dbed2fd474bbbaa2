//! Reading, dispatching and writing.
//!
//! Reading and writing take turns in one task, and neither waits for the other. A quick call thus
//! costs no spawn and no wake-up, and the responses to one read leave in one write.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::{
    FutureExt, Sink, Stream, StreamExt,
    future::{BoxFuture, MaybeDone, lazy, maybe_done},
    stream::BoxStream,
};
use tokio::{sync::oneshot, task::JoinSet, time::timeout};

use super::{Frame, inline::InlineScores, write_timer::WriteTimer};
use crate::{
    endpoint::exchange::{Exchange, Outgoing, Peer},
    wire::{Error, ErrorKind, Likeness, Refusal},
};

/// Junk is answered only so often in a row, because some peers answer our error with more junk.
const MAX_JUNK_ANSWERS: u32 = 32;
/// How many frames are read, and how many written, before other tasks get a turn.
const FRAMES_PER_TURN: usize = 256;
const SPAWNS_PER_TURN: usize = 32;

pub(super) struct Driver {
    pub(super) peer: Peer,
    pub(super) scores: Arc<InlineScores>,
    incoming: BoxStream<'static, Result<Frame, Error>>,
    outgoing: Pin<Box<dyn Sink<Bytes, Error = Error> + Send>>,
    ending: BoxFuture<'static, ()>,
    calls: JoinSet<()>,
    junk: u32,
    is_reading: bool,
    /// Set once the session is ending.
    grace: Option<MaybeDone<BoxFuture<'static, ()>>>,
    /// Makes `incoming` end, for a transport that has promised to take what is in it.
    pub(super) close_input: Option<Box<dyn FnOnce() + Send>>,
    write_timer: WriteTimer,
    unflushed: bool,
}

/// What has been done since the task was last woken.
#[derive(Default)]
pub(super) struct Turn {
    frames: usize,
    spawns: usize,
    /// Whether reading has stopped for unsent responses.
    paused: bool,
}

/// An exchange that has run up to its first wait, with what that gave.
pub(super) struct Started {
    first: Poll<Option<Outgoing>>,
    exchange: Exchange,
}

impl Started {
    /// Runs `exchange`, and scores how long that took under its key.
    pub(super) fn new(
        mut exchange: Exchange,
        key: Option<u64>,
        scores: &InlineScores,
        task: &mut Context<'_>,
    ) -> Self {
        let began = std::time::Instant::now();
        let first = exchange.poll_next_unpin(task);
        if let Some(key) = key {
            scores.record(key, began.elapsed());
        }
        Self { first, exchange }
    }

    /// Sends all that the exchange yields.
    async fn forward(self, peer: Peer) {
        let mut items = self.exchange;
        let mut next = match self.first {
            Poll::Ready(item) => item,
            Poll::Pending => items.next().await,
        };
        while let Some(item) = next {
            if item.is_response() {
                return peer.respond(item.into_frame());
            }
            if peer.outbox().send(item.into_frame()).await.is_err() {
                return;
            }
            next = items.next().await;
        }
    }
}

impl Driver {
    pub(super) fn new(
        peer: Peer,
        incoming: impl Stream<Item = Result<Frame, Error>> + Send + 'static,
        outgoing: impl Sink<Bytes, Error = Error> + Send + 'static,
    ) -> Self {
        Self {
            scores: Arc::default(),
            incoming: incoming.boxed(),
            outgoing: Box::pin(outgoing),
            ending: peer.ending().boxed(),
            calls: JoinSet::new(),
            junk: 0,
            is_reading: true,
            grace: None,
            close_input: None,
            write_timer: WriteTimer::new(),
            unflushed: false,
            peer,
        }
    }

    pub(super) fn begin_turn(&mut self, task: &mut Context<'_>) -> Turn {
        self.peer.outbox().disarm();
        if self.grace.is_none() && self.ending.poll_unpin(task).is_ready() {
            self.start_grace();
            if self.close_input.is_none() || !self.peer.endpoint().is_stopping() {
                self.stop_reading();
            }
        }
        Turn::default()
    }

    fn stop_reading(&mut self) {
        self.is_reading = false;
        self.peer.wind_down();
        self.start_grace();
    }

    fn start_grace(&mut self) {
        let endpoint = self.peer.endpoint();
        self.grace.get_or_insert_with(|| {
            maybe_done(timeout(endpoint.grace_period(), endpoint.cancelling()).map(drop).boxed())
        });
    }

    /// Takes the frames that have arrived, up to the next that is to start on this task.
    pub(super) fn read(
        &mut self,
        turn: &mut Turn,
        task: &mut Context<'_>,
    ) -> Result<Option<(Exchange, Option<u64>)>, Error> {
        while self.is_reading && turn.frames < FRAMES_PER_TURN && turn.spawns < SPAWNS_PER_TURN {
            turn.paused = self.peer.is_backed_up();
            if turn.paused {
                break;
            }
            let Poll::Ready(frame) = self.incoming.poll_next_unpin(task) else { break };
            turn.frames += 1;
            match frame.transpose()?.map(|frame| frame.accept(&self.peer)) {
                None => self.stop_reading(),
                Some(Err(refusal)) => self.refuse(&refusal),
                Some(Ok(exchange)) => {
                    if exchange.has_response() {
                        self.junk = 0;
                    }
                    let key = InlineScores::key(&exchange);
                    if key.is_none_or(|key| self.scores.is_quick(key)) {
                        return Ok(Some((exchange, key)));
                    }
                    self.spawn(exchange, key);
                    turn.spawns += 1;
                }
            }
        }
        Ok(None)
    }

    fn spawn(&mut self, exchange: Exchange, key: Option<u64>) {
        let (peer, scores) = (self.peer.clone(), self.scores.clone());
        self.calls.spawn(async move {
            let started = lazy(|task| Started::new(exchange, key, &scores, task)).await;
            started.forward(peer).await;
        });
    }

    /// Sends the response of a call that has started on this task, or gives it a task of its own.
    pub(super) fn carry_on(&mut self, started: Started, turn: &mut Turn) {
        match started.first {
            Poll::Ready(None) => {}
            Poll::Ready(Some(item)) if item.is_response() => {
                self.peer.respond(item.into_frame());
            }
            _ => {
                self.calls.spawn(started.forward(self.peer.clone()));
                turn.spawns += 1;
            }
        }
    }

    /// Counts a call that is blocking another thread as running, and goes on with it when it is sent.
    pub(super) fn await_blocked(&mut self) -> oneshot::Sender<Started> {
        let (sender, started) = oneshot::channel::<Started>();
        let peer = self.peer.clone();
        self.calls.spawn(async move {
            if let Ok(started) = started.await {
                started.forward(peer).await;
            }
        });
        sender
    }

    /// Writes, and says whether the session is over.
    pub(super) fn end_turn(&mut self, turn: &Turn, task: &mut Context<'_>) -> Result<bool, Error> {
        // After a spawn this also lets another worker take us over, in case the call blocks.
        // After several responses it puts us behind all who awaited them, whose next requests then
        // leave in one write.
        let may_have_woken_many = turn.frames > 1 && self.peer.endpoint().is_client();
        if turn.frames == FRAMES_PER_TURN || turn.spawns > 0 || may_have_woken_many {
            task.waker().wake_by_ref();
        }
        while let Poll::Ready(Some(_)) = self.calls.poll_join_next(task) {}
        let flushed = self.write(task)?;
        self.peer.count_backlog();
        if turn.paused && !self.peer.is_backed_up() {
            task.waker().wake_by_ref();
        }
        let Some(grace) = &mut self.grace else { return Ok(false) };
        if self.calls.is_empty() && flushed && !self.is_reading {
            return Ok(true);
        }
        if grace.poll_unpin(task).is_ready() {
            if self.is_reading {
                self.stop_reading();
                task.waker().wake_by_ref();
            }
            self.peer.abort_calls();
        }
        // Until now a call may have been waiting for an answer.
        if let Some(close) = self.close_input.take_if(|_| self.calls.is_empty()) {
            close();
        }
        Ok(false)
    }

    pub(super) async fn close(mut self) -> Result<(), Error> {
        let limit = self.peer.endpoint().write_timeout();
        let close = poll_fn(|task| self.outgoing.as_mut().poll_close(task));
        timeout(limit, close).await.unwrap_or_else(|_| Err(self.stalled()))
    }

    fn refuse(&mut self, refusal: &Refusal) {
        let is_client = self.peer.endpoint().is_client();
        let is_request = refusal.id.is_some() && refusal.looks_like == Likeness::Request;
        if !is_request {
            self.junk = self.junk.saturating_add(1);
            if self.junk <= MAX_JUNK_ANSWERS {
                tracing::warn!("skipped a frame: {}", refusal.error());
            }
        }
        let answer = is_request || !is_client && self.junk <= MAX_JUNK_ANSWERS;
        if !self.peer.settle(refusal) && answer {
            self.peer.respond(refusal.encode());
        }
    }

    /// Writes what the sink will take. Returns true if all is written and flushed.
    fn write(&mut self, task: &mut Context<'_>) -> Result<bool, Error> {
        self.write_timer.register(task);
        for _ in 0..=FRAMES_PER_TURN {
            if self.outgoing.as_mut().poll_ready(&mut self.write_timer.watching())?.is_pending() {
                return self.wait(task);
            }
            let Poll::Ready(Some(frame)) = self.peer.poll_outgoing(task) else {
                let (sink, watching) = (self.outgoing.as_mut(), &mut self.write_timer.watching());
                if self.unflushed && sink.poll_flush(watching)?.is_pending() {
                    return self.wait(task);
                }
                self.unflushed = false;
                self.write_timer.clear();
                return Ok(true);
            };
            if let Some(log) = self.peer.endpoint().wire_log() {
                log.sent(&frame);
            }
            self.outgoing.as_mut().start_send(frame)?;
            self.unflushed = true;
            self.write_timer.clear();
        }
        task.waker().wake_by_ref();
        Ok(false)
    }

    fn wait(&mut self, task: &mut Context<'_>) -> Result<bool, Error> {
        // A server may read nothing while a tool runs. Each call has a timeout of its own.
        if self.peer.endpoint().is_client() && self.grace.is_none() {
            return Ok(false);
        }
        if self.write_timer.is_over(self.peer.endpoint().write_timeout(), task) {
            return Err(self.stalled());
        }
        // On stdio there is no other session to make room for.
        if self.close_input.is_some()
            && self.write_timer.has_second_passed(task)
            && self.peer.is_in_the_way()
        {
            let message =
                "The peer left our output unread while others need the room (max_call_bytes)";
            tracing::warn!("ended a session: {message}");
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        Ok(false)
    }

    fn stalled(&self) -> Error {
        let timeout = self.peer.endpoint().write_timeout();
        let message = format!("The peer left our output unread for {timeout:?} (write_timeout)");
        Error::new(ErrorKind::Timeout, message)
    }
}
