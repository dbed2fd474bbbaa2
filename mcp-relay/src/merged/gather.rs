//! Asking all parts at once, and going on without those that are slow.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::time::timeout;

use super::{Merged, Part};
use mcp_core::{Context, Notification};

/// How many requests to one part may go on after their callers have stopped waiting, and for how long.
pub(super) const MAX_OVERTIME: usize = 64;
const OVERTIME: Duration = Duration::from_secs(180);
/// The wait for a part that is known to be slow, in case it no longer is.
const SHORT_WAIT: Duration = Duration::from_millis(100);

impl Part {
    fn in_overtime(&self, work: impl Future<Output = ()> + Send + 'static) {
        if let Ok(permit) = self.overtime.clone().try_acquire_owned() {
            tokio::spawn(timeout(OVERTIME, work).map(|_| drop(permit)));
        }
    }
}

impl Merged {
    /// The answer of each part that has one in time. `on_late` gets those that come afterwards.
    pub(super) async fn gather<T: Send + 'static, Fut>(
        &self,
        parts: &[Arc<Part>],
        can_do_without: impl Fn(&Part) -> bool,
        mut ask: impl FnMut(&Arc<Part>) -> Fut,
        on_late: impl Fn(&Part, T) + Clone + Send + 'static,
    ) -> Vec<Option<T>>
    where
        Fut: Future<Output = Option<T>> + Send + 'static,
    {
        let mut pending: FuturesUnordered<_> = parts
            .iter()
            .enumerate()
            .map(|(index, part)| Asking(index, Box::pin(ask(part))))
            .collect();
        let mut is_awaited: Vec<_> =
            parts.iter().map(|part| !part.is_late.load(Relaxed) && !can_do_without(part)).collect();
        let mut answers: Vec<_> = parts.iter().map(|_| None).collect();
        loop {
            let wait = match (is_awaited.contains(&true), answers.iter().any(Option::is_some)) {
                (false, _) => SHORT_WAIT,
                (true, true) => self.list_timeout,
                (true, false) => self.list_timeout.saturating_mul(3),
            };
            let Ok(Some((index, answer))) = timeout(wait, pending.next()).await else { break };
            parts[index].is_late.fetch_and(answer.is_none(), Relaxed);
            (answers[index], is_awaited[index]) = (answer, false);
        }
        for Asking(index, asking) in pending {
            let (part, on_late) = (parts[index].clone(), on_late.clone());
            if !part.is_late.swap(true, Relaxed) && is_awaited[index] {
                tracing::warn!(
                    "{} is slow to answer, and is not waited for until it does",
                    part.name
                );
            }
            parts[index].in_overtime(async move {
                if let Some(answer) = asking.await {
                    part.is_late.store(false, Relaxed);
                    on_late(&part, answer);
                }
            });
        }
        answers
    }
}

/// A future that is known by its index, also before it has ended.
struct Asking<F>(usize, F);

impl<F: Future + Unpin> Future for Asking<F> {
    type Output = (usize, F::Output);

    fn poll(
        mut self: std::pin::Pin<&mut Self>,
        task: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Self::Output> {
        self.1.poll_unpin(task).map(|output| (self.0, output))
    }
}

pub(super) async fn tell(parts: Vec<Arc<Part>>, notification: Notification, cx: Context) {
    let telling = parts.into_iter().map(|part| {
        let (handler, notification, cx) = (part.handler.clone(), notification.clone(), cx.clone());
        let mut work = async move { handler.notify(notification, cx).await }.boxed();
        async move {
            if timeout(SHORT_WAIT, &mut work).await.is_err() {
                part.in_overtime(work);
            }
        }
    });
    join_all(telling).await;
}
