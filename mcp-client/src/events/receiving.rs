//! For the author of a receiver of webhooks. Most programs use `webhooks::WebhookReceiver`, which is built on this.

use std::fmt::Debug;

use mcp_core::{Error, RawJson, protocol::WebhookDelivery};

pub use super::inlet::{Delivery, Inlet};

/// Receives what servers post, verifies it, and hands it to the subscription that it is for.
///
/// ```
/// use mcp_transports::{
///     Error, RawJson,
///     events::receiving::{Inlet, Receiver, Registration},
///     protocol::WebhookDelivery,
/// };
///
/// # fn tell_proxy(inlet: Inlet) -> (String, String) { Default::default() }
/// /// Gets its deliveries from a proxy, which gives each subscription a new URL and verifies what comes there.
/// #[derive(Debug)]
/// struct Proxy;
///
/// struct AtProxy(WebhookDelivery);
///
/// impl Receiver for Proxy {
///     fn register(&self, _: &str, _: &RawJson, inlet: Inlet) -> Result<Box<dyn Registration>, Error> {
///         let (url, secret) = tell_proxy(inlet);
///         Ok(Box::new(AtProxy(WebhookDelivery::new(url).secret(secret))))
///     }
/// }
///
/// impl Registration for AtProxy {
///     fn delivery(&self) -> WebhookDelivery {
///         self.0.clone()
///     }
///
///     fn bind(&mut self, _: Option<&str>) {}
/// }
/// ```
pub trait Receiver: Debug + Send + Sync + 'static {
    /// Chooses a URL and a new secret for a subscription to the event type `name`. From now on `inlet` gets each
    /// delivery that is signed with that secret.
    ///
    /// The URL must never have been used with this name and these arguments, not even by an earlier process. A server
    /// ignores the cursor of a subscription that it still has, so it would not replay what was accepted and never read.
    fn register(
        &self,
        name: &str,
        arguments: &RawJson,
        inlet: Inlet,
    ) -> Result<Box<dyn Registration>, Error>;
}

/// One subscription's place at a [`Receiver`]. It is dropped when the subscription ends.
pub trait Registration: Send + Sync {
    /// The URL and the secret, for the server.
    fn delivery(&self) -> WebhookDelivery;

    /// Notes what the deliveries have in their header `X-MCP-Subscription-Id`. That is `None` at first and whenever the
    /// server is asked again, since it may verify the URL and deliver before it has told its id.
    fn bind(&mut self, id: Option<&str>);
}
