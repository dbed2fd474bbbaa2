//! The setters for the callbacks by which a client answers a server's questions and takes its notifications.
//!
//! Each setter of a callback for questions also declares the capability that the callback implies.

use std::sync::Arc;

use mcp_core::{
    BoxError, Notification,
    protocol::{
        CreateMessageParams, CreateMessageResult, ElicitAction, ElicitParams, ElicitResult,
        LogLevel, LogMessage, Root,
    },
};

use super::ClientConfig;
use crate::{questions::boxed, state::ConnectionState};

pub(crate) type OnNotification = Arc<dyn Fn(Notification) + Send + Sync>;

/// The user's callback for the server's log messages.
#[derive(Clone)]
pub(crate) struct OnLog {
    /// The least severe level that the callback takes.
    pub(crate) level: LogLevel,
    pub(crate) callback: Arc<dyn Fn(LogMessage) + Send + Sync>,
}

impl ClientConfig {
    /// Adds what the callbacks imply to the capabilities.
    pub(super) fn declare_callbacks(mut self) -> Self {
        self.callbacks.declare(&mut self.capabilities);
        self
    }

    /// Shows forms to the user. Fields that an accepted form leaves out get their defaults. The callback's
    /// future is dropped if its call is cancelled.
    ///
    /// Within this callback and the three others for questions, [`CallInfo::current`](crate::CallInfo::current)
    /// tells which call asks.
    #[doc(alias = "elicitation")]
    pub fn on_form<Fut>(
        mut self,
        callback: impl Fn(ElicitParams) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<ElicitResult, BoxError>> + Send + 'static,
    {
        self.callbacks.form = Some(boxed(callback));
        self.declare_callbacks()
    }

    /// Asks the user whether to open a page. Show them the whole URL, and never open it unasked.
    #[doc(alias = "elicitation")]
    pub fn on_link<Fut>(
        mut self,
        callback: impl Fn(ElicitParams) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<ElicitAction, BoxError>> + Send + 'static,
    {
        self.callbacks.link = Some(boxed(callback));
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
        mut self,
        callback: impl Fn(CreateMessageParams) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<CreateMessageResult, BoxError>> + Send + 'static,
    {
        self.callbacks.sampling = Some(boxed(callback));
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
    pub fn on_roots<Fut>(mut self, callback: impl Fn() -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<Vec<Root>, BoxError>> + Send + 'static,
    {
        self.callbacks.roots = Some(boxed(move |()| callback()));
        self.declare_callbacks()
    }

    /// Takes the server's log messages of `level` and above. The callback must be quick.
    pub fn on_log(
        mut self,
        level: LogLevel,
        callback: impl Fn(LogMessage) + Send + Sync + 'static,
    ) -> Self {
        self.on_log = Some(OnLog { level, callback: Arc::new(callback) });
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

    /// Takes each state of the connection, from [`ConnectionState::Connecting`] on, and so also the states before
    /// there is a client to [watch](crate::Client::states). The callback must be quick.
    pub fn on_state(mut self, callback: impl Fn(&ConnectionState) + Send + Sync + 'static) -> Self {
        self.on_state = Some(Arc::new(callback));
        self
    }
}
