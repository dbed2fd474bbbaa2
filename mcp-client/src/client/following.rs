//! Following a task: by notifications where the server offers them, and otherwise by polls.

use std::time::Duration;

use futures::{Stream, stream};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{Client, connection::unlimited, meta::with_meta};
use mcp_core::{
    Error, Method, Notification, Request,
    protocol::{ListenParams, SubscriptionFilter, Task, TaskStatus},
    schema::waiting::{self, Outage},
};

/// How often a task is polled although the server tells of it, since a stream can die in silence.
const BACKSTOP: Duration = Duration::from_secs(10);

/// Takes what comes for the `subscriptions/listen` of one task.
#[derive(Clone)]
pub(super) struct TaskListener {
    id: String,
    heard: watch::Sender<Heard>,
}

#[derive(Clone)]
enum Heard {
    Nothing,
    Agreed,
    Refused,
    Task(Box<Task>),
}

impl TaskListener {
    pub(super) fn take(&self, notification: &Notification) {
        let heard = match *notification.method() {
            Method::LISTEN_ACKNOWLEDGED => {
                let agreed = notification.params::<ListenParams>().ok();
                let ids = agreed.and_then(|it| it.notifications.task_ids).unwrap_or_default();
                if ids.contains(&self.id) { Heard::Agreed } else { Heard::Refused }
            }
            Method::TASK_CHANGED => match notification.raw_params().as_ref().map(waiting::read) {
                Some(Ok(task)) if task.task_id == self.id => Heard::Task(Box::new(task)),
                _ => return,
            },
            _ => return,
        };
        self.heard.send_replace(heard);
    }
}

struct Following {
    client: Client,
    latest: Task,
    seen_at: Instant,
    outage: Outage,
    /// The listener's task, from the first wait on.
    listening: Option<JoinSet<Result<(), Error>>>,
    heard: watch::Sender<Heard>,
    news: watch::Receiver<Heard>,
    /// Whether the server will tell of whatever has changed since `latest`.
    is_told: bool,
}

impl Client {
    /// Gives `task`, and then the task as it stands after each poll or notification, until it has ended.
    /// Nothing is answered or cancelled. It fails when the server has forgotten the task, or has failed
    /// every poll for [`ClientConfig::timeout`](crate::ClientConfig::timeout).
    pub fn follow_task(
        &self,
        task: Task,
    ) -> impl Stream<Item = Result<Task, Error>> + Send + use<> {
        let (heard, news) = watch::channel(Heard::Nothing);
        let following = Following {
            client: self.clone(),
            latest: task,
            seen_at: Instant::now(),
            outage: Outage::default(),
            listening: None,
            heard,
            news,
            is_told: false,
        };
        stream::try_unfold((following, true), async |(mut following, is_first)| {
            if !is_first && following.latest.outcome().is_some() {
                return Ok(None);
            }
            if !is_first || !is_whole(&following.latest) {
                following.latest = following.next(is_first).await?;
                following.seen_at = Instant::now();
            }
            Ok(Some((following.latest.clone(), (following, false))))
        })
    }
}

/// The result that announces a task need have no more than its status.
fn is_whole(task: &Task) -> bool {
    match task.status {
        TaskStatus::InputRequired => task.input_requests.is_some(),
        TaskStatus::Completed => task.result.is_some(),
        TaskStatus::Failed => task.error.is_some(),
        _ => true,
    }
}

impl Following {
    async fn next(&mut self, mut is_due: bool) -> Result<Task, Error> {
        loop {
            if !std::mem::take(&mut is_due)
                && let Some(task) = self.pause().await
            {
                return Ok(task);
            }

            let has_agreed = matches!(*self.news.borrow(), Heard::Agreed | Heard::Task(_));
            let polled = self.client.task(&self.latest.task_id).await;
            self.seen_at = Instant::now();
            self.is_told = has_agreed && polled.is_ok();
            let shared = &self.client.shared;
            let can_return = !shared.stopped.is_cancelled()
                && (shared.inbox.config.reconnects || shared.connections.latest().is_alive());
            let patience = if can_return { shared.inbox.config.timeout } else { Duration::ZERO };
            if let Some(task) = self.outage.bear(polled, patience, &self.latest.task_id)? {
                return Ok(task);
            }
        }
    }

    /// Waits until a poll is due, or for a notification that makes one needless.
    async fn pause(&mut self) -> Option<Task> {
        if self.listening.is_none() {
            self.listening = Some(self.listen());
        }
        let listening = self.listening.as_mut()?;
        loop {
            let least = if self.is_told { BACKSTOP } else { Duration::ZERO };
            let interval = self.latest.poll_interval().max(least);
            let stopped = &self.client.shared.stopped;
            let heard = tokio::select! {
                biased;
                Ok(()) = self.news.changed() => self.news.borrow_and_update().clone(),
                Some(_) = listening.join_next() => {
                    self.heard.send_replace(Heard::Nothing);
                    Heard::Nothing
                }
                () = sleep(interval.saturating_sub(self.seen_at.elapsed())) => return None,
                () = stopped.cancelled() => return None,
            };
            match heard {
                Heard::Task(task) if is_whole(&task) => {
                    self.is_told = true;
                    return Some(*task);
                }
                Heard::Task(_) => return None,
                Heard::Refused => listening.abort_all(),
                Heard::Agreed | Heard::Nothing => self.is_told = false,
            }
        }
    }

    fn listen(&self) -> JoinSet<Result<(), Error>> {
        let (shared, id) = (self.client.shared.clone(), self.latest.task_id.clone());
        let params = ListenParams::new(SubscriptionFilter::new().task_ids([id.clone()]));
        let options = unlimited().with_extension(TaskListener { id, heard: self.heard.clone() });
        let mut listening = JoinSet::new();
        listening.spawn(async move {
            let connection = shared.connection().await?;
            let (config, version) = (&shared.inbox.config, connection.server.protocol_version);
            let request = Request::new(Method::LISTEN, &params)?;
            let request = with_meta(&request, config, version, None, true)?;
            connection.session.request(request, options).await.map(drop)
        });
        listening
    }
}
