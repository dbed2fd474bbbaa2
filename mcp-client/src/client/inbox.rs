//! What a server sends unasked: questions, progress, logs and changes.

use mcp_core::async_trait;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{broadcast, watch};

use super::{
    CallInfo, ClientConfig, cache::Cache, callbacks::Callback, calls::Calls, changes::Wanted,
    following::TaskListener,
};
use mcp_core::{
    Change, Context, Error, Handler, Method, Notification, RawJson, Reply, Request,
    listeners::MAX_URI,
    protocol::{
        ElicitAction, ElicitParams, ElicitResult, JsonObject, ListRootsResult, ListenParams,
        LogMessage, Progress, ResourceParams, SubscriptionFilter,
    },
    schema::repair,
    wire::{json, key},
};
use parking_lot::Mutex;

pub(super) struct Inbox {
    pub(super) config: ClientConfig,
    pub(super) calls: Calls,
    pub(super) cache: Cache,
    pub(super) changes: broadcast::Sender<Change>,
    pub(super) wanted: Mutex<Wanted>,
    /// What the server has last agreed to tell of, unless it did not say.
    pub(super) acknowledged: watch::Sender<Option<SubscriptionFilter>>,
}

/// Marks what comes for the client's own `subscriptions/listen`.
#[derive(Clone)]
pub(super) struct OwnListener;

impl Inbox {
    pub(super) fn new(config: ClientConfig) -> Self {
        let (calls, cache, wanted, acknowledged) = Default::default();
        Self { config, calls, cache, changes: broadcast::Sender::new(256), wanted, acknowledged }
    }

    /// Answers one question, in whichever way it came.
    pub(super) async fn answer(
        &self,
        question: &Request,
        call: Option<CallInfo>,
    ) -> Result<Reply, Error> {
        let config = &self.config;
        match *question.method() {
            Method::CREATE_MESSAGE => {
                Reply::new(&run(&config.sample, question, (question.params()?, call)).await?)
            }
            Method::ROOTS_LIST => {
                Reply::new(&ListRootsResult::new(run(&config.roots, question, ((), call)).await?))
            }
            Method::ELICIT => match question.params::<ElicitParams>()? {
                asked
                    if config.form.is_some() != config.link.is_some()
                        && config.link.is_some() != (asked.mode.as_deref() == Some("url")) =>
                {
                    Err(Error::invalid_params(
                        "The client did not declare this mode of elicitation",
                    ))
                }
                link if link.mode.as_deref() == Some("url") => {
                    Reply::new(&ElicitResult::new(run(&config.link, question, (link, call)).await?))
                }
                form => {
                    let schema = form.requested_schema.clone();
                    Reply::new(&with_defaults(
                        run(&config.form, question, (form, call)).await?,
                        schema,
                    )?)
                }
            },
            _ => Err(Error::method_not_found(question.method())),
        }
    }

    pub(super) fn too_many_rounds(&self) -> Error {
        Error::other(format!(
            "The server was still asking after {} rounds (max_rounds)",
            self.config.max_rounds
        ))
    }

    /// Reports changes that may have been missed.
    pub(super) fn report(&self, changes: Vec<Change>) {
        self.cache.clear();
        changes.into_iter().for_each(|change| drop(self.changes.send(change)));
    }

    fn take(&self, notification: &Notification, cx: &Context) -> Result<(), Error> {
        let announce = |change| {
            self.cache.forget(&change);
            if self.config.handler.is_none() {
                let _ = self.changes.send(change);
            }
        };
        match *notification.method() {
            Method::PROGRESS => {
                let progress: Progress = params(notification)?;
                let token = progress.progress_token.as_ref().and_then(json::our_id);
                let callback = token.and_then(|token| self.calls.note_progress(&token));
                callback.inspect(|callback| callback(progress));
            }
            Method::LOG_MESSAGE => {
                let message: LogMessage = params(notification)?;
                if let Some((_, log)) =
                    self.config.log.as_ref().filter(|(least, _)| message.level >= *least)
                {
                    log(message);
                }
            }
            // One that names another subscription may be a late one, of a listener that was given up.
            Method::LISTEN_ACKNOWLEDGED => {
                let params = notification.params::<ListenParams>().ok();
                let meta = params.as_ref().and_then(|it| it.meta.as_ref());
                if cx.extension::<OwnListener>().is_some()
                    || meta.is_none_or(|it| !it.contains_key(key::SUBSCRIPTION_ID))
                {
                    self.acknowledged.send_replace(params.map(|it| it.notifications));
                }
            }
            Method::TOOLS_CHANGED => announce(Change::Tools),
            Method::PROMPTS_CHANGED => announce(Change::Prompts),
            Method::RESOURCES_CHANGED => announce(Change::Resources),
            Method::RESOURCE_UPDATED if notification.raw_params().is_none() => {
                self.report(self.followed());
            }
            Method::RESOURCE_UPDATED => {
                let ResourceParams { uri, .. } = notification.params()?;
                if uri.len() <= MAX_URI {
                    announce(Change::Resource(uri));
                } else {
                    // The queue is bounded by count, so it gets what this may be a part of.
                    self.report(self.followed());
                }
            }
            _ => {
                if let Some(callback) = &self.config.on_notification {
                    callback(notification.clone());
                }
            }
        }
        Ok(())
    }
}

fn params<T: DeserializeOwned>(notification: &Notification) -> Result<T, Error> {
    notification.params().or_else(|error| {
        let params = notification.raw_params();
        params.and_then(|params| repair(notification.method(), &params)).ok_or(error)?.parse()
    })
}

async fn run<P, R>(callback: &Callback<P, R>, question: &Request, params: P) -> Result<R, Error> {
    let callback = callback.as_ref().ok_or_else(|| {
        let error = Error::method_not_found(question.method());
        let message = format!("{error}: the client has no callback for it");
        error.reworded(message)
    })?;
    Ok(callback(params).await?)
}

fn with_defaults(result: ElicitResult, schema: Option<RawJson>) -> Result<ElicitResult, Error> {
    let Some(schema) = schema.filter(|_| result.action == ElicitAction::Accept) else {
        return Ok(result);
    };
    let mut content: JsonObject =
        result.content.as_ref().map(RawJson::parse).transpose()?.unwrap_or_default();
    for (name, field) in schema.parse::<Value>()?["properties"].as_object().into_iter().flatten() {
        if let Some(default) = field.get("default") {
            content.entry(name).or_insert_with(|| default.clone());
        }
    }
    Ok(result.content(RawJson::new(&content)?))
}

#[async_trait]
impl Handler for Inbox {
    async fn call(&self, question: Request, cx: Context) -> Result<Reply, Error> {
        if let Some(handler) = &self.config.handler {
            return handler.call(question, cx).await;
        }
        let answering = self.calls.answering(&question, cx.extension(), self.config.max_rounds);
        let answering = answering.ok_or_else(|| self.too_many_rounds())?;
        let answer = self.answer(&question, answering.call.clone());
        let answer = answering.abandoned.run_until_cancelled(answer).await;
        answer.unwrap_or_else(|| {
            Err(Error::other("The call that this question is for was cancelled"))
        })
    }

    async fn notify(&self, notification: Notification, cx: Context) {
        if let Some(listener) = cx.extension::<TaskListener>() {
            return listener.take(&notification);
        }
        if let Err(error) = self.take(&notification, &cx) {
            tracing::warn!("skipped a notification: {error}");
        }
        if let Some(handler) = &self.config.handler {
            handler.notify(notification, cx).await;
        }
    }
}
