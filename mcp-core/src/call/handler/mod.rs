//! The trait of everything that answers requests.
//!
//! Any handler can wrap any other, so a wrapper must pass on every method of the trait, and not only `call`.

mod around;
mod run;

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;

pub use self::around::Around;
use super::{Context, EndpointHandle, Outline};
use crate::wire::{Error, Notification, Reply, Request};

/// Answers requests.
///
/// A server's handler speaks the newest revision only: it answers `server/discover` and never sees
/// `initialize`. The [`Endpoint`](crate::Endpoint) translates for older callers.
///
/// `()` is the handler that knows no method.
///
/// Most programs use a `Server`, and put [`around`](Handler::around) in front of
/// it. An `Err` reaches the caller as a JSON-RPC error, and a panic as -32603.
///
/// ```
/// use mcp_transports::{
///     Context, Error, Handler, Method, Reply, Request, async_trait,
///     protocol::{DiscoverResult, ServerCapabilities},
/// };
///
/// struct Empty;
///
/// #[async_trait]
/// impl Handler for Empty {
///     async fn call(&self, request: Request, _: Context) -> Result<Reply, Error> {
///         match *request.method() {
///             Method::DISCOVER => Reply::new(&DiscoverResult::new(ServerCapabilities::new())),
///             _ => Err(Error::method_not_found(request.method())),
///         }
///     }
/// }
/// ```
#[doc(alias = "ServerHandler")]
#[async_trait]
pub trait Handler: Send + Sync + 'static {
    /// Answers one request. Calls run concurrently. A cancelled call is dropped, unless a tool that writes has
    /// begun within it: see [`Context::is_cancelled`].
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error>;

    /// Takes one notification. On one connection, notifications start in the order of arrival.
    async fn notify(&self, _notification: Notification, _cx: Context) {}

    /// Is called once by each endpoint that will use this handler. An error, such as a mistake in how
    /// the handler was set up, stops start-up. A handler that wraps another must pass this on.
    fn attach(&self, _endpoint: &EndpointHandle) -> Result<(), Error> {
        Ok(())
    }

    /// What this handler is known to offer with no caller asking, so that a setting which names nothing can stop
    /// start-up. By default nothing is known. A handler that wraps another, and keeps its names, passes this on.
    fn outline(&self) -> Outline {
        Outline::new()
    }

    /// Puts `function` around every request, as middleware. It gets this handler as its third
    /// argument, and sees the same modern requests from callers of every revision. It runs once for a call,
    /// however many questions that asks, and can [ask](Context::ask) too.
    ///
    /// ```
    /// use mcp_transports::{Error, Handler, Method, Server};
    ///
    /// let handler = Server::new("s", "1").around(|request, cx, next| async move {
    ///     if *request.method() == Method::TOOLS_CALL && cx.caller().is_none() {
    ///         return Err(Error::invalid_request("Log in to call tools"));
    ///     }
    ///     next.call(request, cx).await
    /// });
    /// ```
    #[doc(alias = "middleware")]
    fn around<F, Fut>(self, function: F) -> Around<F>
    where
        Self: Sized,
        F: Fn(Request, Context, Arc<dyn Handler>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Reply, Error>> + Send,
    {
        Around::new(self, function)
    }
}

#[async_trait]
impl Handler for () {
    async fn call(&self, request: Request, _: Context) -> Result<Reply, Error> {
        Err(Error::method_not_found(request.method()))
    }
}

// Makes a pointer to a handler a handler. The signatures are what `async_trait` expands to, but the methods return
// the inner handler's future, which spares each call a second box.
macro_rules! forward {
    ($($pointer:ident),*) => {$(
        impl<H: Handler + ?Sized> Handler for $pointer<H> {
            fn call<'a: 'f, 'f>(&'a self, request: Request, cx: Context) -> BoxFuture<'f, Result<Reply, Error>>
            where
                Self: 'f,
            {
                (**self).call(request, cx)
            }

            fn notify<'a: 'f, 'f>(&'a self, notification: Notification, cx: Context) -> BoxFuture<'f, ()>
            where
                Self: 'f,
            {
                (**self).notify(notification, cx)
            }

            fn attach(&self, endpoint: &EndpointHandle) -> Result<(), Error> {
                (**self).attach(endpoint)
            }

            fn outline(&self) -> Outline {
                (**self).outline()
            }
        }
    )*};
}

forward!(Arc, Box);
