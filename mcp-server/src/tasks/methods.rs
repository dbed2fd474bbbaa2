//! `tasks/get`, `tasks/update` and `tasks/cancel`, on whichever replica they arrive.

use super::{
    Tasks,
    record::{Answers, Record, State, TaskId},
    replicas::Audience,
    tool::require,
};
use mcp_core::{
    Context, Error, ErrorCode, Method, Reply, Request,
    ask::{Link, Question, Roots},
    exchange::Quoted,
    protocol::{CreateMessageParams, Task, TaskParams},
    schema::replies,
};

/// The most that one round's answers may hold together.
const MAX_ROUND: usize = 1 << 20;

impl Tasks {
    pub(super) async fn serve(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        require(&cx)?;
        let Some(text) = request.task_id() else {
            return Err(Error::invalid_params("Invalid params: taskId must be a string"));
        };
        let Some(id) = TaskId::parse(&text) else {
            return Box::pin(self.pass_on(&text, request, cx)).await;
        };
        let record = match self.engine().read(id, &cx).await? {
            Some(record) => record,
            None => match Box::pin(self.pass_on(&text, request.clone(), cx.clone())).await {
                Err(unknown) if unknown.code() == ErrorCode::INVALID_PARAMS => {
                    Box::pin(self.engine().recover(id, &cx)).await?.ok_or(unknown)?
                }
                outcome => return outcome,
            },
        };
        match (request.method(), &record.state) {
            (_, State::Elsewhere { tool, job }) => {
                Box::pin(self.serve_job(id, record.clone(), (tool, job), &request, &cx)).await
            }
            (&Method::TASKS_GET, _) => reply(&record.into_task(id, &self.settings)?),
            _ => Box::pin(self.change(id, &request)).await,
        }
    }

    /// The handler inside may have tasks of its own, as a relay does.
    async fn pass_on(&self, id: &str, request: Request, cx: Context) -> Result<Reply, Error> {
        self.next.call(request, cx).await.map_err(|error| match error.code() {
            ErrorCode::METHOD_NOT_FOUND => {
                Error::invalid_params(format!("The task {} is unknown, or has expired", Quoted(id)))
            }
            _ => error,
        })
    }

    async fn change(&self, id: TaskId, request: &Request) -> Result<Reply, Error> {
        let is_update = *request.method() == Method::TASKS_UPDATE;
        let answers = is_update.then(|| answers(request)).transpose()?;
        let change = |record: &mut Record| match &answers {
            Some(answers) => accept(&mut record.state, answers),
            None => {
                record.state = State::Cancelled;
                Ok(true)
            }
        };
        self.engine().edit(id, None, Audience::All, change).await?;
        Ok(Reply::empty())
    }
}

pub(super) fn answers(request: &Request) -> Result<Answers, Error> {
    let missing = || Error::invalid_params("Invalid params: inputResponses must be an object");
    request.params::<TaskParams>()?.input_responses.ok_or_else(missing)
}

/// Takes the answers to the questions that are open, and says whether there were any.
fn accept(state: &mut State, answers: &Answers) -> Result<bool, Error> {
    let State::Asking(asking) = state else { return Ok(false) };
    let wanted: Vec<_> =
        answers.iter().filter(|(key, _)| asking.questions.contains_key(*key)).collect();
    let size: usize = wanted.iter().map(|(_, answer)| answer.as_str().len()).sum();
    let answered: usize = asking.answers.values().map(|answer| answer.as_str().len()).sum();
    if answered + size > MAX_ROUND {
        return Err(Error::invalid_params(format!("The answers are over {MAX_ROUND} bytes")));
    }
    for (key, answer) in &wanted {
        let checked = match asking.questions[*key].method {
            Method::ELICIT => Link::read(answer).map(drop),
            Method::ROOTS_LIST => Roots::read(answer).map(drop),
            Method::CREATE_MESSAGE => CreateMessageParams::read(answer).map(drop),
            _ => Ok(()),
        };
        checked.map_err(|reason| {
            Error::invalid_params(format!("Invalid answer to {}: {reason}", Quoted(key)))
        })?;
    }
    for (key, answer) in &wanted {
        asking.questions.remove(*key);
        asking.answers.insert((*key).clone(), (*answer).clone());
    }
    Ok(!wanted.is_empty())
}

pub(super) fn reply(task: &Task) -> Result<Reply, Error> {
    replies::written(serde_json::to_string(task)?, task.meta.is_none())
}
