//! The server that has routed a call, and the servers that it was merged into.
//!
//! This crate does not know any server's type, so a server is only a [`Router`] here.

use std::{
    any::{Any, TypeId},
    sync::Arc,
};

/// A handler that routes calls to functions, and has values for those functions to share.
pub trait Router: Any + Send + Sync {
    /// The shared value whose type is `kind`, if the router has one.
    fn state(&self, kind: TypeId) -> Option<&(dyn Any + Send + Sync)>;
}

/// The way that a call has taken through merged servers, as a list that starts at the innermost server.
#[derive(Clone)]
pub(super) struct Route {
    /// The server that has the call.
    server: Arc<dyn Router>,
    /// The way to the server that `server` was merged into, if it was.
    whole: Option<Arc<Route>>,
}

impl Route {
    /// The way to `server`, which has got the call from the end of `whole`, or from no other server.
    pub(super) fn new(server: Arc<dyn Router>, whole: Option<Self>) -> Self {
        Self { server, whole: whole.map(Arc::new) }
    }

    /// The server that has the call, if it is an `S`.
    pub(super) fn server<S: Router>(&self) -> Option<&S> {
        let server: &dyn Any = &*self.server;
        server.downcast_ref()
    }

    /// The shared value of type `T`, from the innermost server that has one.
    pub(super) fn state<T: 'static>(&self) -> Option<&T> {
        let mut route = self;
        loop {
            if let Some(value) = route.server.state(TypeId::of::<T>())
                && let Some(value) = value.downcast_ref()
            {
                return Some(value);
            }
            route = route.whole.as_deref()?;
        }
    }
}
