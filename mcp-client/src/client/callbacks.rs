//! The callbacks by which a client answers a server's questions, and takes its news.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};

use super::{CallInfo, ClientConfig, ConnectionState};
use mcp_core::{
    BoxError, Notification,
    protocol::{
        CreateMessageParams, CreateMessageResult, ElicitAction, ElicitParams, ElicitResult,
        LogLevel, LogMessage, Root,
    },
};

pub(super) type Callback<P, R> =
    Option<Arc<dyn Fn(P) -> BoxFuture<'static, Result<R, BoxError>> + Send + Sync>>;
pub(super) type Answer<P, R> = Callback<(P, Option<CallInfo>), R>;
pub(super) type OnNotification = Arc<dyn Fn(Notification) + Send + Sync>;
pub(super) type Logger = Arc<dyn Fn(LogMessage) + Send + Sync>;

pub(super) fn boxed<P, R, Fut>(
    callback: impl Fn(P) -> Fut + Send + Sync + 'static,
) -> Callback<P, R>
where
    Fut: Future<Output = Result<R, BoxError>> + Send + 'static,
{
    Some(Arc::new(move |params| callback(params).boxed()))
}

impl ClientConfig {
    pub(super) fn declare_callbacks(mut self) -> Self {
        let capabilities = &mut self.capabilities;
        if self.form.is_some() {
            capabilities.elicitation.get_or_insert_default().form.get_or_insert_default();
        }
        if self.link.is_some() {
            capabilities.elicitation.get_or_insert_default().url.get_or_insert_default();
        }
        if self.sample.is_some() {
            capabilities.sampling.get_or_insert_default();
        }
        if self.roots.is_some() {
            capabilities.roots.get_or_insert_default();
        }
        self
    }

    pub(super) fn can_answer(&self) -> bool {
        self.form.is_some() || self.link.is_some() || self.sample.is_some() || self.roots.is_some()
    }

    /// Shows forms to the user. Fields that an accepted form leaves out get their defaults. The callback's
    /// future is dropped if its call is cancelled.
    #[doc(alias = "elicitation")]
    pub fn on_form<Fut>(
        self,
        callback: impl Fn(ElicitParams) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<ElicitResult, BoxError>> + Send + 'static,
    {
        self.on_form_with_call(move |params, _| callback(params))
    }

    /// [`on_form`](ClientConfig::on_form), with the call that asks, if that is known.
    ///
    /// It always is with a modern server. A legacy one names no call, except by the stream on Streamable
    /// HTTP, so the question is taken to be for the only call in progress that is not waiting for a form
    /// already. If there are several, or none, or one was cancelled in the last 30 seconds, the callback gets `None`.
    ///
    /// ```
    /// use mcp_transports::{ClientConfig, protocol::{ElicitAction, ElicitResult}};
    ///
    /// /// Attached with `client.call_tool(..).extension(Chat(7))`.
    /// #[derive(Clone)]
    /// struct Chat(u32);
    ///
    /// let config = ClientConfig::new().on_form_with_call(|form, call| async move {
    ///     if let Some(Chat(number)) = call.as_ref().and_then(|call| call.extension()) {
    ///         println!("in chat {number}: {}", form.message);
    ///     }
    ///     Ok(ElicitResult::new(ElicitAction::Decline))
    /// });
    /// ```
    pub fn on_form_with_call<Fut>(
        mut self,
        callback: impl Fn(ElicitParams, Option<CallInfo>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<ElicitResult, BoxError>> + Send + 'static,
    {
        self.form = boxed(move |(params, call)| callback(params, call));
        self.declare_callbacks()
    }

    /// Asks the user whether to open a page. Show them the whole URL, and never open it unasked.
    #[doc(alias = "elicitation")]
    pub fn on_link<Fut>(
        self,
        callback: impl Fn(ElicitParams) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<ElicitAction, BoxError>> + Send + 'static,
    {
        self.on_link_with_call(move |params, _| callback(params))
    }

    /// [`on_link`](ClientConfig::on_link), with the call that asks, if that is known.
    pub fn on_link_with_call<Fut>(
        mut self,
        callback: impl Fn(ElicitParams, Option<CallInfo>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<ElicitAction, BoxError>> + Send + 'static,
    {
        self.link = boxed(move |(params, call)| callback(params, call));
        self.declare_callbacks()
    }

    /// Asks a model.
    ///
    /// ```
    /// use mcp_transports::{ClientConfig, protocol::{Content, CreateMessageResult, Role}};
    ///
    /// let config = ClientConfig::new().on_sampling(|asked| async move {
    ///     let text = format!("{} messages were read", asked.messages.len()); // ask your model here
    ///     Ok(CreateMessageResult::new(Role::Assistant, Content::text(text), "my-model"))
    /// });
    /// ```
    #[doc(alias = "sampling")]
    pub fn on_sampling<Fut>(
        self,
        callback: impl Fn(CreateMessageParams) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<CreateMessageResult, BoxError>> + Send + 'static,
    {
        self.on_sampling_with_call(move |params, _| callback(params))
    }

    /// [`on_sampling`](ClientConfig::on_sampling), with the call that asks, if that is known.
    pub fn on_sampling_with_call<Fut>(
        mut self,
        callback: impl Fn(CreateMessageParams, Option<CallInfo>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<CreateMessageResult, BoxError>> + Send + 'static,
    {
        self.sample = boxed(move |(params, call)| callback(params, call));
        self.declare_callbacks()
    }

    /// Lists the folders and files that the server should work in. When they change, call
    /// [`Client::roots_changed`](crate::Client::roots_changed).
    ///
    /// ```
    /// use mcp_transports::{ClientConfig, protocol::Root};
    ///
    /// let config = ClientConfig::new().on_roots(|| async { Ok(vec![Root::new("file:///project")]) });
    /// ```
    #[doc(alias = "roots")]
    pub fn on_roots<Fut>(self, callback: impl Fn() -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<Vec<Root>, BoxError>> + Send + 'static,
    {
        self.on_roots_with_call(move |_| callback())
    }

    /// [`on_roots`](ClientConfig::on_roots), with the call that asks, if that is known.
    pub fn on_roots_with_call<Fut>(
        mut self,
        callback: impl Fn(Option<CallInfo>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<Vec<Root>, BoxError>> + Send + 'static,
    {
        self.roots = boxed(move |((), call)| callback(call));
        self.declare_callbacks()
    }

    /// Takes the server's log messages of `level` and above. The callback must be quick.
    pub fn on_log(
        mut self,
        level: LogLevel,
        callback: impl Fn(LogMessage) + Send + Sync + 'static,
    ) -> Self {
        self.log = Some((level, Arc::new(callback)));
        self
    }

    /// Takes each notification that is not progress, a log message or a change, such as an extension's. The
    /// callback must be quick.
    pub fn on_notification(
        mut self,
        callback: impl Fn(Notification) + Send + Sync + 'static,
    ) -> Self {
        self.on_notification = Some(Arc::new(callback));
        self
    }

    /// Takes each state of the connection, from [`ConnectionState::Connecting`] on, and so also those before
    /// there is a client to [watch](crate::Client::states). The callback must be quick.
    pub fn on_state(mut self, callback: impl Fn(&ConnectionState) + Send + Sync + 'static) -> Self {
        self.on_state = Some(Arc::new(callback));
        self
    }
}
