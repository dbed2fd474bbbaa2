//! The methods of [`Server`] that add, remove and filter its event types.

use std::sync::Arc;

use mcp_core::{BoxError, Context, Error, protocol::EventType};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::Server;
use crate::{events::EventSource, filters::Filter};

/// # Events
impl Server {
    /// Adds an event type, which modern clients follow by poll or by push. Its two schemas come from the types of the
    /// source's arguments and payload. With `()` for the arguments, it has none.
    ///
    /// ```
    /// use mcp_transports::{Server, events::{Emitter, EventSource}};
    ///
    /// #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    /// struct Built {
    ///     commit: String,
    /// }
    ///
    /// let builds = Emitter::<Built>::new();
    /// let source = EventSource::emitted(&builds, |_, (), _| true);
    /// let server = Server::new("ci", "1.0.0").event("built", "A build has ended", source);
    /// ```
    #[doc(alias("events/list", "events/poll", "events/stream", "trigger"))]
    pub fn event<A>(self, name: &str, description: &str, source: EventSource<A>) -> Self
    where
        A: DeserializeOwned + JsonSchema + Send + Sync + 'static, // #[derive(serde::Deserialize, schemars::JsonSchema)]
    {
        self.event_with(EventType::new(name).description(description), source)
    }

    /// [`Server::event`], with a title, metadata, schemas of your own, or only one mode of delivery.
    pub fn event_with<A>(self, event_type: EventType, source: EventSource<A>) -> Self
    where
        A: DeserializeOwned + JsonSchema + Send + Sync + 'static, // #[derive(serde::Deserialize, schemars::JsonSchema)]
    {
        let added = self.add_event(event_type, source);
        self.keep_mistake(added)
    }

    /// Adds an event type while the server runs, and tells listeners. A server that starts with none must be
    /// [`expecting`](Server::expecting) them.
    pub fn add_event<A>(&self, event_type: EventType, source: EventSource<A>) -> Result<(), Error>
    where
        A: DeserializeOwned + JsonSchema + Send + Sync + 'static, // #[derive(serde::Deserialize, schemars::JsonSchema)]
    {
        self.settings.events.add(&self.settings.info.name, event_type, source)
    }

    /// Removes an event type, terminates its subscriptions, tells listeners, and says whether it was there.
    pub fn remove_event(&self, name: &str) -> bool {
        self.settings.events.remove(name)
    }

    /// [`Server::filter_tools`], for event types. It is asked again before events are sent and every ten seconds, and a
    /// subscription to a type that has become hidden is terminated.
    pub fn filter_events(
        self,
        filter: impl Fn(&Context, &EventType) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.add_filter(Filter::new(filter))
    }

    /// [`Server::filter_events`], for a filter that must look something up.
    pub fn filter_events_async<F, Fut>(self, filter: F) -> Self
    where
        F: Fn(Context, Arc<EventType>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<bool, BoxError>> + Send + 'static,
    {
        self.add_filter(Filter::new_async(filter))
    }
}
