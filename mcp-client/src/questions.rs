//! Answering one question of a server with the user's callbacks.
//!
//! A question is answered in the same way whether it came as a legacy server's request, in an `input_required`
//! result or in a task. The client declares a capability for each callback that is set.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use mcp_core::{
    BoxError, Error, Method, RawJson, Reply, Request,
    protocol::{
        ClientCapabilities, CreateMessageParams, CreateMessageResult, ElicitAction, ElicitParams,
        ElicitResult, JsonObject, ListRootsResult, Root,
    },
};
use serde_json::Value;

use crate::call_info::CallInfo;

/// An async function of the user's, from params `P` to a result `R`.
pub(crate) type Callback<P, R> =
    Arc<dyn Fn(P) -> BoxFuture<'static, Result<R, BoxError>> + Send + Sync>;

/// Erases the types of a user's closure and of its future.
pub(crate) fn boxed<P, R, Fut>(
    callback: impl Fn(P) -> Fut + Send + Sync + 'static,
) -> Callback<P, R>
where
    Fut: Future<Output = Result<R, BoxError>> + Send + 'static,
{
    Arc::new(move |params| callback(params).boxed())
}

/// The user's callback for each kind of question.
#[derive(Clone, Default)]
pub(crate) struct QuestionCallbacks {
    pub(crate) form: Option<Callback<ElicitParams, ElicitResult>>,
    pub(crate) link: Option<Callback<ElicitParams, ElicitAction>>,
    pub(crate) sampling: Option<Callback<CreateMessageParams, CreateMessageResult>>,
    pub(crate) roots: Option<Callback<(), Vec<Root>>>,
}

impl QuestionCallbacks {
    /// Whether there is a callback for any kind of question.
    pub(crate) fn can_answer(&self) -> bool {
        self.has_elicitation() || self.sampling.is_some() || self.roots.is_some()
    }

    fn has_elicitation(&self) -> bool {
        self.form.is_some() || self.link.is_some()
    }

    /// Adds to `capabilities` what these callbacks can do.
    pub(crate) fn declare(&self, capabilities: &mut ClientCapabilities) {
        if self.form.is_some() {
            capabilities.elicitation.get_or_insert_default().form.get_or_insert_default();
        }
        if self.link.is_some() {
            capabilities.elicitation.get_or_insert_default().url.get_or_insert_default();
        }
        if self.sampling.is_some() {
            capabilities.sampling.get_or_insert_default();
        }
        if self.roots.is_some() {
            capabilities.roots.get_or_insert_default();
        }
    }

    /// Answers one question. `call` is the call that the question is for, if that is known.
    pub(crate) async fn answer(
        &self,
        question: &Request,
        call: Option<CallInfo>,
    ) -> Result<Reply, Error> {
        match *question.method() {
            Method::CREATE_MESSAGE => {
                let message = run(&self.sampling, question, question.params()?, call).await?;
                Reply::new(&message)
            }
            Method::ROOTS_LIST => {
                let roots = run(&self.roots, question, (), call).await?;
                Reply::new(&ListRootsResult::new(roots))
            }
            Method::ELICIT => Reply::new(&self.elicit(question, call).await?),
            _ => Err(Error::method_not_found(question.method())),
        }
    }

    /// Shows the user a form or a link, whichever the question has.
    async fn elicit(
        &self,
        question: &Request,
        call: Option<CallInfo>,
    ) -> Result<ElicitResult, Error> {
        let params: ElicitParams = question.params()?;
        let has_this_mode =
            if is_link(&params) { self.link.is_some() } else { self.form.is_some() };
        // With neither callback, it is the whole method that the client lacks, and `run` says so.
        if self.has_elicitation() && !has_this_mode {
            let message = "The client did not declare this mode of elicitation";
            return Err(Error::invalid_params(message));
        }
        if is_link(&params) {
            let action = run(&self.link, question, params, call).await?;
            return Ok(ElicitResult::new(action));
        }
        let schema = params.requested_schema.clone();
        let result = run(&self.form, question, params, call).await?;
        match schema {
            Some(schema) if result.action == ElicitAction::Accept => with_defaults(result, &schema),
            _ => Ok(result),
        }
    }
}

/// Whether an elicitation asks the user to open a page, rather than to fill in a form.
pub(crate) fn is_link(params: &ElicitParams) -> bool {
    params.mode.as_deref() == Some("url")
}

/// The error for a server that does not stop asking.
pub(crate) fn too_many_rounds(max_rounds: u32) -> Error {
    Error::other(format!("The server was still asking after {max_rounds} rounds (max_rounds)"))
}

/// Runs the callback for `question` with `call` as the current call. It fails if there is no callback.
async fn run<P, R>(
    callback: &Option<Callback<P, R>>,
    question: &Request,
    params: P,
    call: Option<CallInfo>,
) -> Result<R, Error> {
    let Some(callback) = callback else {
        let error = Error::method_not_found(question.method());
        let message = format!("{error}: the client has no callback for it");
        return Err(error.reworded(message));
    };
    // The closure is called inside the block, so that its own body is within the scope too.
    let answer = CallInfo::scope(call, async move { callback(params).await });
    Ok(answer.await?)
}

/// Gives each field that an accepted form has left out its default from the form's `schema`.
fn with_defaults(result: ElicitResult, schema: &RawJson) -> Result<ElicitResult, Error> {
    let mut content = match &result.content {
        Some(content) => content.parse()?,
        None => JsonObject::new(),
    };
    let schema: Value = schema.parse()?;
    if let Some(fields) = schema["properties"].as_object() {
        for (name, field) in fields {
            if let Some(default) = field.get("default") {
                content.entry(name).or_insert_with(|| default.clone());
            }
        }
    }
    Ok(result.content(RawJson::new(&content)?))
}
