//! Asking all parts at once, and going on without those that are slow.
//!
//! A slow part is waited for once. After that it is hardly waited for, until it has answered again. The full wait is
//! `list_timeout`, whose default is in `parts`.

use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{self, Poll},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::join_all, stream::FuturesUnordered};
use mcp_core::{
    Context, Error, Notification, RawJson, Request,
    wire::{json::Members, key},
};
use tokio::time::timeout;

use super::part::Part;
use crate::members::{PROGRESS_TOKEN, members_of};

/// The wait for a part that is known to be slow, in case it no longer is.
const SHORT_WAIT: Duration = Duration::from_millis(100);

/// The params for a request that the merge itself sends to parts on behalf of `request`. They have its `_meta`, but
/// ask for no progress and no logs, which would come from all parts at once.
pub(super) fn params_on_behalf_of(request: &Request) -> Result<Members, Error> {
    let mut params = Members::default();
    if let Some(meta) = request.params::<Members>()?.get("_meta") {
        let mut meta = members_of(Some(meta))?;
        meta.remove(PROGRESS_TOKEN);
        meta.remove(key::LOG_LEVEL);
        params.set("_meta", RawJson::new(&meta)?);
    }
    Ok(params)
}

/// Runs `ask` for each of `parts`, and returns for each its answer, if it has one in time.
///
/// It waits `list_timeout` after the last answer, and three times that while there is none. `has_stand_in` says
/// whether an earlier answer of a part can be used instead, and such a part gets only [`SHORT_WAIT`]. `on_late` gets
/// the answers that come afterwards.
pub(super) async fn gather<T, Fut>(
    parts: &[Arc<Part>],
    list_timeout: Duration,
    has_stand_in: impl Fn(&Part) -> bool,
    mut ask: impl FnMut(&Arc<Part>) -> Fut,
    on_late: impl Fn(&Part, T) + Clone + Send + 'static,
) -> Vec<Option<T>>
where
    T: Send + 'static,
    Fut: Future<Output = Option<T>> + Send + 'static,
{
    let mut pending = FuturesUnordered::new();
    for (index, part) in parts.iter().enumerate() {
        pending.push(Asking { index, answer: Box::pin(ask(part)) });
    }
    let mut is_awaited: Vec<bool> =
        parts.iter().map(|part| !part.is_late.load(Relaxed) && !has_stand_in(part)).collect();
    let mut answers: Vec<Option<T>> = parts.iter().map(|_| None).collect();

    loop {
        let wait = if !is_awaited.contains(&true) {
            SHORT_WAIT
        } else if answers.iter().any(Option::is_some) {
            list_timeout
        } else {
            list_timeout.saturating_mul(3)
        };
        let Ok(Some((index, answer))) = timeout(wait, pending.next()).await else { break };
        if answer.is_some() {
            parts[index].is_late.store(false, Relaxed);
        }
        answers[index] = answer;
        is_awaited[index] = false;
    }

    for Asking { index, answer } in pending {
        let part = &parts[index];
        // All callers share this flag, so only a part that has had the full wait counts as late.
        if is_awaited[index] && !part.is_late.swap(true, Relaxed) {
            tracing::warn!("{} is slow to answer, and is not waited for until it does", part.name);
        }
        part.finish_in_background(await_late_answer(part.clone(), answer, on_late.clone()));
    }
    answers
}

async fn await_late_answer<T>(
    part: Arc<Part>,
    answer: impl Future<Output = Option<T>>,
    on_late: impl Fn(&Part, T),
) {
    if let Some(answer) = answer.await {
        part.is_late.store(false, Relaxed);
        on_late(&part, answer);
    }
}

/// The future of one part's answer. Unlike in an `async` block, its `index` can be read while it is still pending.
struct Asking<F> {
    /// The part's place among those that are asked.
    index: usize,
    answer: F,
}

impl<F: Future + Unpin> Future for Asking<F> {
    type Output = (usize, F::Output);

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Self::Output> {
        self.answer.poll_unpin(task).map(|answer| (self.index, answer))
    }
}

/// Gives `notification` to each of `parts`, and hardly waits for a slow one.
pub(super) async fn notify_all(parts: &[Arc<Part>], notification: Notification, cx: Context) {
    join_all(parts.iter().map(|part| notify(part, notification.clone(), cx.clone()))).await;
}

async fn notify(part: &Part, notification: Notification, cx: Context) {
    let handler = part.handler.clone();
    let mut notifying = async move { handler.notify(notification, cx).await }.boxed();
    if timeout(SHORT_WAIT, &mut notifying).await.is_err() {
        part.finish_in_background(notifying);
    }
}
