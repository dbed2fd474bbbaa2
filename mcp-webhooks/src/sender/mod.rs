//! Delivering a server's events to the URLs of its subscribers.

// A request:
// - `route` is the `Handler`, and `engine` answers `events/subscribe` and `events/unsubscribe`.
// - `key` tells subscriptions apart, `grant` says how long one lasts, and `verification` asks a new URL for consent.
//
// One subscription, which is a task in the table `running`:
// - `subscription` is that task, and `subscriber` watches the access of its caller.
// - `source` reads events from the endpoint, and `intake` moves them to the `queue`.
// - `poster` sends each message, to one of the `addresses` that the `settings` allow, within the `limits`.
//
// With a store:
// - `replicas` keeps each subscription's `record`, and the `directory` lists them.
// - `upkeep` keeps this replica's lease, and takes over from a replica that has gone.
mod addresses;
mod directory;
mod engine;
mod grant;
mod intake;
mod key;
mod limits;
mod poster;
mod queue;
mod record;
mod replicas;
mod route;
mod running;
mod settings;
mod source;
mod subscriber;
mod subscription;
mod turns;
mod upkeep;
mod verification;

use std::{
    fmt,
    net::IpAddr,
    sync::{Arc, Once, OnceLock},
};

use futures::FutureExt;
use mcp_core::{BoxError, Caller, Error, Handler};

use self::{engine::Engine, settings::Settings};

/// A handler that offers the events of another by webhook too, to callers with an [identity](Caller).
///
/// It reads each subscription's events as the subscriber would, by `events/stream` or `events/poll`, so the same
/// middleware and permissions apply. It posts them, signed, to a URL that has said that it wants them. A post that
/// fails is tried again, and an event that is given up is told of as a gap.
///
/// Only `https:` URLs with public addresses are posted to. The operator can allow other networks with the variable
/// `MCP_WEBHOOK_NETWORKS`, and trust further authorities with `MCP_WEBHOOK_CA_FILE`.
///
/// ```
/// use mcp_transports::{Server, webhooks::Webhooks};
///
/// let server = Server::new("orders", "1.0.0"); // with its event types
/// let handler = Webhooks::new(server); // give this to `serve`
/// ```
#[doc(alias("events/subscribe", "callback"))]
#[must_use]
pub struct Webhooks {
    /// The handler that has the events.
    next: Arc<dyn Handler>,
    settings: Settings,
    /// Made when an endpoint attaches this handler, since only then is the store known.
    engine: OnceLock<Result<Arc<Engine>, Error>>,
    upkeep: Once,
}

impl Webhooks {
    /// Offers by webhook each event type of `handler` that has push or poll.
    pub fn new(handler: impl Handler) -> Self {
        Self {
            next: Arc::new(handler),
            settings: Settings::default(),
            engine: OnceLock::new(),
            upkeep: Once::new(),
        }
    }

    /// Also posts to addresses in these networks, besides those of `MCP_WEBHOOK_NETWORKS`. Any caller with an
    /// identity can then have a verification posted there. A value that is no address or network stops start-up.
    ///
    /// ```
    /// # let webhooks = mcp_transports::webhooks::Webhooks::new(());
    /// let webhooks = webhooks.allow_networks(["10.20.0.0/16", "::1"]);
    /// ```
    pub fn allow_networks(mut self, networks: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.networks.extend(networks.into_iter().map(Into::into));
        self
    }

    /// Trusts the certificates in this PEM text, besides the system's and those of `MCP_WEBHOOK_CA_FILE`.
    ///
    /// ```no_run
    /// # let webhooks = mcp_transports::webhooks::Webhooks::new(());
    /// let webhooks = webhooks.root_certificates(std::fs::read("company-ca.pem")?);
    /// # Ok::<_, std::io::Error>(())
    /// ```
    pub fn root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.settings.root_certificates.push(pem.into());
        self
    }

    /// Finds the addresses of a host with `resolve`, in place of the system's resolver. It is asked for each new
    /// connection, and the host is refused unless all its addresses are allowed.
    ///
    /// ```
    /// use std::net::Ipv4Addr;
    ///
    /// # let webhooks = mcp_transports::webhooks::Webhooks::new(());
    /// let webhooks = webhooks.resolver(|host| async move {
    ///     match host.as_str() {
    ///         "hooks.test" => Ok(vec![Ipv4Addr::LOCALHOST.into()]),
    ///         _ => Err("unknown host".into()),
    ///     }
    /// });
    /// ```
    pub fn resolver<F, Fut>(mut self, resolve: F) -> Self
    where
        F: Fn(String) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Vec<IpAddr>, BoxError>> + Send + 'static,
    {
        self.settings.resolver = Some(Arc::new(move |host| resolve(host).boxed()));
        self
    }

    /// Lets a subscription in the endpoint's store go on by itself when the process that delivered it has gone.
    ///
    /// The store has only the subscriber's [id](Caller::id). `find` returns the caller with that id, with the data that
    /// your authentication would give it, or `None` if it has no access any more, which terminates the subscription.
    /// After an error nothing is delivered, and nothing is lost. It is asked again every 10 seconds, until the
    /// subscriber's next refresh brings a real request. A restored caller has no key and no headers.
    ///
    /// Without this, such a subscription waits for its next refresh, so none is granted more than two minutes.
    ///
    /// ```
    /// use mcp_transports::Caller;
    ///
    /// # async fn is_active(_: &str) -> Result<bool, std::io::Error> { Ok(true) }
    /// # let webhooks = mcp_transports::webhooks::Webhooks::new(());
    /// let webhooks = webhooks.restore_callers(|id| async move {
    ///     Ok(is_active(&id).await?.then(|| Caller::new(id)))
    /// });
    /// ```
    pub fn restore_callers<F, Fut>(mut self, find: F) -> Self
    where
        F: Fn(String) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<Caller>, BoxError>> + Send + 'static,
    {
        self.settings.find_caller = Some(Arc::new(move |id| find(id).boxed()));
        self
    }

    /// How many subscriptions this process delivers: 10,000 by default, or one for each 2 MiB of
    /// [`max_memory`](mcp_core::EndpointConfig::max_memory) if that is fewer. One caller can have three quarters.
    ///
    /// ```
    /// let webhooks = mcp_transports::webhooks::Webhooks::new(()).max_subscriptions(50_000);
    /// ```
    pub fn max_subscriptions(mut self, subscriptions: usize) -> Self {
        self.settings.max_subscriptions = Some(subscriptions);
        self
    }
}

impl Drop for Webhooks {
    fn drop(&mut self) {
        if let Some(Ok(engine)) = self.engine.get() {
            engine.services.stopping.cancel();
        }
    }
}

impl fmt::Debug for Webhooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhooks")
            .field("networks", &self.settings.networks)
            .finish_non_exhaustive()
    }
}
