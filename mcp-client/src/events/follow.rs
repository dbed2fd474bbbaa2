//! A subscription as its user sets it up. Nothing is sent until it is awaited.

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use mcp_core::{
    Error, RawJson,
    protocol::{DeliveryMode, JsonObject},
};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    backlog::Backlog,
    receiving::Receiver,
    stream::EventStream,
    subscription::{Settings, Subscription},
};
use crate::client::Client;

impl Client {
    /// Follows the event type `name`, whose payloads are read as `P`. The `arguments` serialize to an object, or are `()`.
    ///
    /// Awaiting it subscribes. It fails if the server refuses, and otherwise no later event is missed without a
    /// [gap](super::Update::Gap) to say so. The stream connects again by itself, and drops repeats.
    ///
    /// ```
    /// use futures::StreamExt;
    /// use mcp_transports::events::Update;
    ///
    /// #[derive(serde::Deserialize)]
    /// struct Message {
    ///     text: String,
    /// }
    ///
    /// # async fn run(client: mcp_transports::Client) -> Result<(), mcp_transports::Error> {
    /// let mut events = client.follow_events::<Message>("message", serde_json::json!({"topic": "news"})).await?;
    /// while let Some(update) = events.next().await {
    ///     if let Update::Event(event) = update? {
    ///         println!("{}", event.data.text);
    ///     }
    /// }
    /// # Ok(())
    /// # }
    /// ```
    #[doc(alias("events/stream", "events/poll", "events/subscribe"))]
    pub fn follow_events<P: DeserializeOwned>(
        &self,
        name: &str,
        arguments: impl Serialize,
    ) -> Follow<P> {
        Follow {
            client: self.clone(),
            name: name.to_owned(),
            arguments: as_object(arguments),
            cursor: None,
            max_unread: 4 << 20,
            settings: Settings {
                mode: None,
                receiver: None,
                max_age: None,
                heartbeat: None,
                min_poll_interval: Duration::from_secs(1),
            },
            payload: PhantomData,
        }
    }
}

/// A subscription that starts when it is awaited, and then gives its [`EventStream`].
///
/// ```
/// use std::time::Duration;
///
/// use mcp_transports::RawJson;
///
/// # async fn run(client: mcp_transports::Client) -> Result<(), mcp_transports::Error> {
/// let stored = std::fs::read_to_string("cursor.txt").ok();
/// let events = client.follow_events::<RawJson>("message", ()).cursor(stored).max_age(Duration::from_secs(3600)).await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "nothing is followed until this is awaited"]
pub struct Follow<P> {
    client: Client,
    name: String,
    arguments: Result<RawJson, Error>,
    cursor: Option<String>,
    max_unread: usize,
    settings: Settings,
    payload: PhantomData<fn() -> P>,
}

impl<P> Follow<P> {
    /// Starts after a [cursor](EventStream::cursor) that was stored. With `None`, the default, it starts from now.
    pub fn cursor(mut self, cursor: impl Into<Option<String>>) -> Self {
        self.cursor = cursor.into();
        self
    }

    /// Has the server replay no event that is older than this, at the start or after a break. Those that it leaves out
    /// are a gap.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.settings.max_age = Some(age);
        self
    }

    /// Uses this mode, and fails if the server does not offer it. By default the mode is the first that is offered of
    /// [webhook](Follow::webhook), push and poll.
    pub fn mode(mut self, mode: DeliveryMode) -> Self {
        self.settings.mode = Some(mode);
        self
    }

    /// Has the server post the events to `receiver`, if it offers that. It usually is a `webhooks::WebhookReceiver`.
    pub fn webhook(mut self, receiver: impl Receiver) -> Self {
        self.settings.receiver = Some(Arc::new(receiver));
        self
    }

    /// Asks for a heartbeat this often on a stream. The server decides, and usually grants 30 seconds if it is not asked.
    /// After three have failed to come, the stream is opened again.
    pub fn heartbeat(mut self, interval: Duration) -> Self {
        self.settings.heartbeat = Some(interval);
        self
    }

    /// Waits at least this long between polls, whatever the server suggests: one second by default. It does not hold
    /// while the server has more events waiting.
    pub fn min_poll_interval(mut self, interval: Duration) -> Self {
        self.settings.min_poll_interval = interval;
        self
    }

    /// How many bytes of events may wait to be read: 4 MiB by default, and one message more. Then the subscription
    /// pauses, and goes on from its cursor once half of them are read. With no cursor there is a gap.
    pub fn max_unread(mut self, bytes: usize) -> Self {
        self.max_unread = bytes.max(1);
        self
    }
}

impl<P: 'static> IntoFuture for Follow<P> {
    type Output = Result<EventStream<P>, Error>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async move {
            let subscription = Subscription {
                client: self.client,
                name: self.name,
                arguments: self.arguments?,
                settings: self.settings,
                backlog: Backlog::new(self.cursor, self.max_unread),
            };
            EventStream::start(subscription).await
        }
        .boxed()
    }
}

impl<P> fmt::Debug for Follow<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follow").field("name", &self.name).finish_non_exhaustive()
    }
}

/// `arguments` as the object that is sent.
fn as_object(arguments: impl Serialize) -> Result<RawJson, Error> {
    let json = RawJson::new(&arguments)?;
    match json.as_str() {
        "null" => RawJson::new(&JsonObject::new()),
        object if object.starts_with('{') => Ok(json),
        _ => Err(Error::invalid_params("The arguments of a subscription must be an object")),
    }
}
