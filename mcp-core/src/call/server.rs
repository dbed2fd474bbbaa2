//! The way from a context back to its server. It points against the order of the layers, and is the
//! one thing that a [`Server`] can do and a handler of your own cannot.

use super::Context;
use crate::{
    server::Server,
    wire::{Error, ErrorKind},
};

pub(crate) fn routed_by(mut cx: Context, server: &Server) -> Context {
    cx.server = Some(server.clone());
    cx
}

impl Context {
    /// The value of this type that was given to [`Server::state`].
    pub fn state<T: Send + Sync + 'static>(&self) -> Result<&T, Error> {
        self.server.as_ref().and_then(Server::state_of).ok_or_else(|| {
            let name = std::any::type_name::<T>();
            let message =
                format!("The server has no state of type {name}; give it to Server::state");
            Error::new(ErrorKind::Config, message)
        })
    }

    /// The server that routed the call, for announcing changes or adding and removing tools.
    /// Middleware around it has none.
    pub fn server(&self) -> Result<&Server, Error> {
        self.server.as_ref().ok_or_else(|| Error::other("No Server has routed this call"))
    }
}
