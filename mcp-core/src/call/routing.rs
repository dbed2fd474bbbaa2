//! The way from a call back to the server that routed it, which gives [`Context::server`] and [`Context::state`].
//!
//! This crate does not know any server's type. A server is a [`Router`] here, and names its own type by
//! implementing [`RoutedBy`] for [`Context`].

use std::{
    any::{Any, TypeId, type_name},
    sync::Arc,
};

use super::Context;
use crate::wire::{Error, ErrorKind};

/// A handler that routes calls to functions, and has values for those functions to share.
pub trait Router: Any + Send + Sync {
    /// The shared value whose type is `kind`, if it has one.
    fn state(&self, kind: TypeId) -> Option<&(dyn Any + Send + Sync)>;
}

/// Says that [`Context::server`] returns an `S`.
///
/// `mcp_server` implements this for its `Server`. With that one implementation the compiler knows the type,
/// so that `cx.server()?.announce(..)` needs no annotation and no import. Do not add a second.
pub trait RoutedBy<S: Router> {}

/// The server that has the call, and the servers that it is a part of.
#[derive(Clone)]
pub(super) struct Routed {
    server: Arc<dyn Router>,
    whole: Option<Arc<Routed>>,
}

/// `cx`, for a function of `server`. Any server that had the call before is forgotten.
pub fn routed_by(mut cx: Context, server: Arc<dyn Router>) -> Context {
    cx.routed = Some(Routed { server, whole: None });
    cx
}

/// `cx`, for a function of `part`, which was merged into the server that has the call so far.
pub fn passed_to(mut cx: Context, part: Arc<dyn Router>) -> Context {
    let whole = cx.routed.take().map(Arc::new);
    cx.routed = Some(Routed { server: part, whole });
    cx
}

impl Context {
    /// The value of this type that was given to `Server::state`, of this server or of one that it was merged into.
    pub fn state<T: Send + Sync + 'static>(&self) -> Result<&T, Error> {
        let mut next = self.routed.as_ref();
        while let Some(Routed { server, whole }) = next {
            if let Some(value) =
                server.state(TypeId::of::<T>()).and_then(|value| value.downcast_ref())
            {
                return Ok(value);
            }
            next = whole.as_deref();
        }
        let name = type_name::<T>();
        let message = format!("The server has no state of type {name}; give it to Server::state");
        Err(Error::new(ErrorKind::Config, message))
    }

    /// The `Server` that routed the call, for announcing changes or adding and removing tools. Middleware that is
    /// given to [`Handler::around`](crate::Handler::around) has none yet, and that of `Server::around_tools` has.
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
        let router = self.routed.as_ref().map(|routed| &*routed.server as &dyn Any);
        let server = router.and_then(|router| router.downcast_ref());
        server.ok_or_else(|| Error::other("No Server has routed this call"))
    }
}
