//! The way from a call back to the server that routed it, which gives [`Context::server`] and [`Context::state`].
//!
//! This crate does not know any server's type. A server is a [`Router`] here, and names its own type by
//! implementing [`RoutedBy`] for [`Context`].

use std::{any::type_name, sync::Arc};

pub use super::router::Router;
use super::{Context, router::Route};
use crate::wire::{Error, ErrorKind};

/// Says that [`Context::server`] returns an `S`.
///
/// `mcp_server` implements this for its `Server`. With that one implementation the compiler knows the type,
/// so that `cx.server()?.announce(..)` needs no annotation and no import. Do not add a second.
pub trait RoutedBy<S: Router> {}

/// Returns `cx` as a function of `server` is to get it. Any server that had the call before is forgotten.
pub fn routed_by(mut cx: Context, server: Arc<dyn Router>) -> Context {
    cx.route = Some(Route::new(server, None));
    cx
}

/// Returns `cx` as a function of `part` is to get it, where `part` was merged into the server that has the call.
pub fn passed_to(mut cx: Context, part: Arc<dyn Router>) -> Context {
    let whole = cx.route.take();
    cx.route = Some(Route::new(part, whole));
    cx
}

impl Context {
    /// The value of this type that was given to `Server::state`, of this server or of one that it was merged into.
    pub fn state<T: Send + Sync + 'static>(&self) -> Result<&T, Error> {
        if let Some(value) = self.route.as_ref().and_then(Route::state) {
            return Ok(value);
        }
        let name = type_name::<T>();
        let message = format!("The server has no state of type {name}; give it to Server::state");
        Err(Error::new(ErrorKind::Config, message))
    }

    /// The `Server` that routed the call, for announcing changes or adding and removing tools.
    ///
    /// It fails in middleware that is given to [`Handler::around`](crate::Handler::around), since no server has the
    /// call yet. It works in middleware that is given to `Server::around_tools`.
    ///
    /// ```
    /// use mcp_transports::{Change, Context, Error};
    ///
    /// async fn restock(cx: Context, (): ()) -> Result<&'static str, Error> {
    ///     cx.server()?.announce(Change::Resource("shop://stock".into()));
    ///     Ok("The shelves are full")
    /// }
    /// ```
    pub fn server<S: Router>(&self) -> Result<&S, Error>
    where
        Self: RoutedBy<S>,
    {
        let server = self.route.as_ref().and_then(Route::server);
        server.ok_or_else(|| Error::other("No Server has routed this call"))
    }
}
