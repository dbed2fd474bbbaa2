//! The rules for waiting on a server's task, which the client and the relay both keep.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{
    protocol::{InputRequest, Progress, ServerCapabilities, Task, TaskParams, TaskStatus},
    repair,
};
use crate::wire::{Error, ErrorCode, ErrorKind, Method, Quoted, RawJson};

/// How long an answer may go unheeded before it is sent again. A store that fails over can lose one.
const RESEND_AFTER: Duration = Duration::from_secs(10);
/// How long a cancellation may take, for which nobody waits.
pub const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);

pub fn has_tasks(server: &ServerCapabilities) -> bool {
    server.extensions.as_ref().is_some_and(|all| all.contains_key(Task::EXTENSION))
}

pub fn read(json: &RawJson) -> Result<Task, Error> {
    let repaired = |error| repair(&Method::TASKS_GET, json).ok_or(error)?.parse();
    let task = json.parse().or_else(repaired);
    task.map_err(|error| Error::other(format!("The server's task is malformed: {error}")))
}

/// A task of which only the id is known. It lacks its questions, and so is polled at once.
pub fn unseen(id: &str) -> Task {
    Task::new(id, TaskStatus::InputRequired, "", "")
}

/// What one who waits remembers from poll to poll.
#[derive(Default)]
pub struct Waiting {
    reported: Option<Progress>,
    /// Each answer, and when it was last sent.
    answers: BTreeMap<String, (RawJson, Option<Instant>)>,
}

impl Waiting {
    /// For a task that a call has just become. The call has told of its progress so far.
    pub fn after(made: &Task) -> Self {
        Self { reported: made.progress(), ..Self::default() }
    }

    /// The task's progress, if that is new. A status message alone counts as one step.
    pub fn progress(&mut self, task: &Task) -> Option<Progress> {
        let last = self.reported.as_ref();
        let step = || {
            let message = task.status_message.as_ref()?;
            let is_new = last.is_none_or(|last| last.message.as_ref() != Some(message));
            let number = last.map_or(1.0, |last| last.progress + 1.0);
            (is_new && task.status == TaskStatus::Working)
                .then(|| Progress::new(number).message(message))
        };
        let progress = task.progress().or_else(step)?;
        last.is_none_or(|last| progress.progress > last.progress)
            .then(|| self.reported.insert(progress).clone())
    }

    /// The task's questions that have no answer yet.
    pub fn questions(&self, task: &Task) -> BTreeMap<String, InputRequest> {
        let new = open(task).filter(|(key, _)| !self.answers.contains_key(*key));
        new.map(|(key, question)| (key.clone(), question.clone())).collect()
    }

    pub fn answer(&mut self, answers: BTreeMap<String, RawJson>) {
        self.answers.extend(answers.into_iter().map(|(key, answer)| (key, (answer, None))));
    }

    /// Sends the answers that the task waits for, and that are not on their way to it. One that does not
    /// get through is sent again the next time.
    pub async fn send_answers<Fut: Future<Output = Result<RawJson, Error>>>(
        &mut self,
        task: &Task,
        update: impl FnOnce(TaskParams) -> Fut,
    ) -> Result<(), Error> {
        let unsent = |(key, _): (&String, _)| {
            let (answer, sent) = self.answers.get(key)?;
            sent.is_none_or(|at| at.elapsed() >= RESEND_AFTER)
                .then(|| (key.clone(), answer.clone()))
        };
        let unsent: BTreeMap<_, _> = open(task).filter_map(unsent).collect();
        if unsent.is_empty() {
            return Ok(());
        }
        match update(TaskParams::new(&task.task_id).input_responses(unsent.clone())).await {
            Ok(_) => {
                let now = Some(Instant::now());
                self.answers.extend(unsent.into_iter().map(|(key, answer)| (key, (answer, now))));
                Ok(())
            }
            Err(error) if is_final(&error) => Err(error),
            Err(_) => Ok(()),
        }
    }
}

/// Since when every poll has failed.
#[derive(Default)]
pub struct Outage(Option<Instant>);

impl Outage {
    /// Turns a failure into `None` while the server may still come back, which it has `patience` to do.
    pub fn bear<T>(
        &mut self,
        outcome: Result<T, Error>,
        patience: Duration,
        id: &str,
    ) -> Result<Option<T>, Error> {
        let Err(error) = &outcome else {
            self.0 = None;
            return outcome.map(Some);
        };
        let failing_for = self.0.get_or_insert_with(Instant::now).elapsed();
        if is_final(error) {
            return outcome.map(Some);
        }
        if failing_for < patience {
            return Ok(None);
        }
        // A poll that was not sent must not pass for a call that was not.
        let message = format!(
            "The outcome of the task {} is unknown, as polls have failed: {error}",
            Quoted(id)
        );
        Err(Error::new(ErrorKind::Closed, message).with_source(error.clone()))
    }
}

fn is_final(error: &Error) -> bool {
    error.kind() == ErrorKind::Config
        || matches!(error.status(), Some(401 | 403 | 413))
        || [ErrorCode::INVALID_PARAMS, ErrorCode::MISSING_CLIENT_CAPABILITY].contains(&error.code())
        || error.code() == ErrorCode::METHOD_NOT_FOUND && error.kind() == ErrorKind::Peer
}

fn open(task: &Task) -> impl Iterator<Item = (&String, &InputRequest)> {
    task.input_requests.iter().flatten().filter(|_| task.status == TaskStatus::InputRequired)
}
