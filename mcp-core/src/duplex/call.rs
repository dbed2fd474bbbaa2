//! One exchange of a duplex session, from its first poll to its response.
//!
//! An [`Exchange`] runs the call for one incoming message, and is a stream of all that the call sends. Its first poll
//! is timed wherever it runs, since that time decides where the next call of the same [`CallKind`] starts: on the task
//! that reads the session, or on a task of its own.

use std::{
    task::{Context, Poll},
    time::Instant,
};

use futures::StreamExt;

use super::inline::{CallKind, InlineScores};
use crate::endpoint::exchange::{Exchange, Outgoing, Peer};

/// An exchange that has not been polled yet.
pub(super) struct NewCall {
    exchange: Exchange,
    /// Absent if the message must keep its order. See [`CallKind::of`].
    kind: Option<CallKind>,
}

impl NewCall {
    pub(super) fn new(exchange: Exchange) -> Self {
        let kind = CallKind::of(&exchange);
        Self { exchange, kind }
    }

    /// Whether no later message may overtake this one.
    pub(super) fn must_keep_order(&self) -> bool {
        self.kind.is_none()
    }

    /// Whether the call starts on the reader's task, and not on a task of its own.
    pub(super) fn starts_inline(&self, scores: &InlineScores) -> bool {
        self.kind.is_none_or(|kind| scores.is_quick(kind))
    }

    /// Runs the exchange up to its first item or its first wait, and scores how long that took.
    pub(super) fn start(mut self, scores: &InlineScores, task: &mut Context<'_>) -> StartedCall {
        let began = Instant::now();
        let first = self.exchange.poll_next_unpin(task);
        if let Some(kind) = self.kind {
            scores.record(kind, began.elapsed());
        }
        StartedCall { first, exchange: self.exchange }
    }
}

/// An exchange that has been polled once.
pub(super) struct StartedCall {
    /// What the first poll gave.
    first: Poll<Option<Outgoing>>,
    exchange: Exchange,
}

impl StartedCall {
    /// If the first poll has ended the call, queues its response, if it has one. Otherwise returns the call.
    pub(super) fn respond_if_ended(self, peer: &Peer) -> Option<Self> {
        match self.first {
            Poll::Ready(None) => None,
            Poll::Ready(Some(item)) if item.is_response() => {
                peer.respond(item.into_frame());
                None
            }
            _ => Some(self),
        }
    }

    /// Sends all that the exchange yields.
    pub(super) async fn forward(self, peer: Peer) {
        let mut exchange = self.exchange;
        let stays_open = exchange.context().is_some_and(|cx| cx.received().method().stays_open());
        let mut next = match self.first {
            Poll::Ready(item) => item,
            Poll::Pending => exchange.next().await,
        };
        while let Some(item) = next {
            if item.is_response() {
                peer.respond(item.into_frame());
                return;
            }
            let sent = if stays_open {
                peer.outbox().send_with_others(item.into_frame()).await
            } else {
                peer.outbox().send(item.into_frame()).await
            };
            if sent.is_err() {
                return;
            }
            next = exchange.next().await;
        }
    }
}
