//! What an endpoint offers the handler that it serves.
//!
//! The endpoint owns its handler. So nothing here may lead back to the endpoint, or a handler that kept its
//! handle could never be dropped.

use std::{
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::BoxFuture;
use http::Extensions;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Context, Envelope, Negotiated, Origin, context::CallSettings};
use crate::{
    budget::Budget,
    caller::Caller,
    store::Store,
    wire::{Id, ProtocolVersion, Request},
};

/// How far an endpoint has come with stopping.
#[derive(Default)]
pub(crate) struct Shutdown {
    /// Cancelled when the shutdown begins.
    pub(crate) stopping: CancellationToken,
    /// Cancelled when the work of `on_shutdown` is over.
    pub(crate) wound_down: CancellationToken,
    /// Cancelled when the calls that still run are to be ended.
    pub(crate) cancelling: CancellationToken,
    /// Whatever delays the shutdown holds a clone.
    pub(crate) delays: Arc<()>,
    /// What is to run when the shutdown begins.
    pub(crate) work: Mutex<Vec<BoxFuture<'static, ()>>>,
}

/// What [`Handler::attach`](crate::Handler::attach) gets of an [`Endpoint`](crate::Endpoint): the settings that
/// concern a handler, and a part in its shutdown. A handler may keep it, since it does not keep the endpoint alive.
#[derive(Clone)]
pub struct EndpointHandle {
    store: Option<Arc<dyn Store>>,
    settings: Arc<CallSettings>,
    /// A clone of [`Shutdown::cancelling`], which can be awaited even when the endpoint is gone.
    cancelling: CancellationToken,
    shutdown: Weak<Shutdown>,
}

impl EndpointHandle {
    pub(crate) fn new(
        store: Option<Arc<dyn Store>>,
        settings: Arc<CallSettings>,
        shutdown: &Arc<Shutdown>,
    ) -> Self {
        let cancelling = shutdown.cancelling.clone();
        Self { store, settings, cancelling, shutdown: Arc::downgrade(shutdown) }
    }

    /// A context for work that goes on in the name of `caller` when no request of theirs is at hand, as after a
    /// restart. `request` is what it is taken to have received. See [`Context::call_endpoint`].
    pub fn context_for(&self, caller: Caller, request: Request) -> Context {
        let mut extensions = Extensions::new();
        extensions.insert(caller);
        let origin = Origin {
            negotiated: Negotiated::bare(ProtocolVersion::V2026_07_28),
            envelope: Envelope::new().extensions(extensions),
        };
        Context::new(Some(Id::from(0)), request, origin, self.settings.clone())
    }

    /// The store that replicas share, if there is one. See [`EndpointConfig::store`](crate::EndpointConfig::store).
    pub fn store(&self) -> Option<&Arc<dyn Store>> {
        self.store.as_ref()
    }

    /// How long a question waits for its answer. See
    /// [`EndpointConfig::answer_timeout`](crate::EndpointConfig::answer_timeout).
    pub fn answer_timeout(&self) -> Duration {
        self.settings.answer_timeout
    }

    /// How long a cancelled tool that writes may go on. See
    /// [`EndpointConfig::grace_period`](crate::EndpointConfig::grace_period).
    pub fn grace_period(&self) -> Duration {
        self.settings.grace_period
    }

    /// The budget of [`EndpointConfig::max_memory`](crate::EndpointConfig::max_memory), from which a handler takes its
    /// own limits.
    pub fn budget(&self) -> &Budget {
        &self.settings.budget
    }

    /// The one `T` of this endpoint, for handlers that must know of each other. The first to ask has it made by `make`.
    pub fn shared<T: Send + Sync + 'static>(&self, make: impl FnOnce() -> T) -> Arc<T> {
        self.settings.shared.lock().get_or_insert_with(|| Arc::new(make())).clone()
    }

    /// Whether the endpoint is stopping, or has been dropped.
    pub fn is_stopping(&self) -> bool {
        self.shutdown.upgrade().is_none_or(|shutdown| shutdown.stopping.is_cancelled())
    }

    /// Resolves when a shutdown cancels the calls that still run. See
    /// [`Endpoint::cancelling`](crate::Endpoint::cancelling).
    pub fn cancelling(&self) -> impl Future<Output = ()> + Send + use<> {
        self.cancelling.clone().cancelled_owned()
    }

    /// Has `work` run when the shutdown begins. It is dropped if the endpoint is gone. See
    /// [`Endpoint::on_shutdown`](crate::Endpoint::on_shutdown).
    pub fn on_shutdown(&self, work: impl Future<Output = ()> + Send + 'static) {
        if let Some(shutdown) = self.shutdown.upgrade() {
            shutdown.work.lock().push(Box::pin(work));
        }
    }
}

impl fmt::Debug for EndpointHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EndpointHandle").finish_non_exhaustive()
    }
}
