//! Taking the notifications of the `subscriptions/listen` that follows one task.
//!
//! Only the latest news is kept, since each notification has the task's whole state.

use mcp_core::{
    Method, Notification,
    protocol::{ListenParams, Task},
    schema::waiting,
};
use tokio::sync::watch;

/// What was last heard from a task's listener.
#[derive(Clone)]
pub(crate) enum TaskNews {
    /// The listener is not acknowledged yet, or has ended.
    Nothing,
    /// The server will tell of the task's changes.
    Agreed,
    /// The server has left the task out of its acknowledgement.
    Refused,
    /// The task has changed, and now stands like this.
    Changed(Box<Task>),
}

/// Is attached to the `subscriptions/listen` of one task, and so to each notification that comes for it.
#[derive(Clone)]
pub(crate) struct TaskListener {
    task_id: String,
    news: watch::Sender<TaskNews>,
}

impl TaskListener {
    pub(crate) fn new(task_id: String, news: watch::Sender<TaskNews>) -> Self {
        Self { task_id, news }
    }

    /// Passes on what a notification says about the task, if it says anything.
    pub(crate) fn take(&self, notification: &Notification) {
        let news = match *notification.method() {
            Method::LISTEN_ACKNOWLEDGED if self.is_agreed_in(notification) => TaskNews::Agreed,
            Method::LISTEN_ACKNOWLEDGED => TaskNews::Refused,
            Method::TASK_CHANGED => {
                let Some(params) = notification.raw_params() else { return };
                match waiting::read(&params) {
                    Ok(task) if task.task_id == self.task_id => TaskNews::Changed(Box::new(task)),
                    _ => return,
                }
            }
            _ => return,
        };
        self.news.send_replace(news);
    }

    fn is_agreed_in(&self, acknowledgement: &Notification) -> bool {
        let Ok(agreed) = acknowledgement.params::<ListenParams>() else { return false };
        agreed.notifications.task_ids.is_some_and(|ids| ids.contains(&self.task_id))
    }
}
