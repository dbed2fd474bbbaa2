//! What a caller and the log are told of a function's failure.

use std::sync::Arc;

use futures::{FutureExt, TryFutureExt, future::BoxFuture};

use super::Server;
use mcp_core::{BoxError, Error, ErrorKind};

pub(super) type Mapper = dyn Fn(Error) -> Error + Send + Sync;

/// The most of a chain of causes that is logged, in bytes.
const MAX_LOGGED: usize = 8192;

/// Among an error's causes, it says that the error is already what the caller is to see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Settled(#[source] Error);

/// Keeps `shown` from being mapped, and `cause` for the log.
pub(super) fn settled(shown: Error, cause: Error) -> Error {
    shown.with_source(Settled(cause))
}

/// Whether it is a function's own failure, which for a tool becomes a result that the model reads.
pub(super) fn is_failure(error: &Error) -> bool {
    use ErrorKind::{Arguments, Cancelled, InputRequired, Protocol};
    !matches!(error.kind(), Protocol | Arguments | InputRequired | Cancelled)
}

impl Server {
    /// Decides what callers see when a tool, a prompt, a resource or a method fails. By default that is
    /// the error's text. Either way the log gets the error with all of its causes.
    ///
    /// `map` is not given refusals, such as [`Error::invalid_params`], and may return one. The errors of a
    /// [part](Server::merge) that has a `map` of its own go to that alone. A second `map` is given what the
    /// first returns.
    ///
    /// ```
    /// use mcp_transports::{Error, Server};
    ///
    /// let server = Server::new("files", "1").map_errors(|error| match error.find::<std::io::Error>() {
    ///     Some(io) if io.kind() == std::io::ErrorKind::NotFound => Error::other("There is no such file"),
    ///     _ => Error::other("The server has failed; try again later"),
    /// });
    /// ```
    pub fn map_errors(mut self, map: impl Fn(Error) -> Error + Send + Sync + 'static) -> Self {
        let mapper = &mut self.settings().mapper;
        *mapper = Some(match mapper.take() {
            Some(earlier) => Arc::new(move |error| map(earlier(error))),
            None => Arc::new(map),
        });
        self
    }

    fn mapped(&self, error: Error) -> Error {
        match &self.0.mapper {
            Some(map) if is_failure(&error) && error.find::<Settled>().is_none() => {
                settled(map(error.clone()), error)
            }
            _ => error,
        }
    }

    /// For a part: its work, with its own `map`.
    pub(super) fn mapping<T: 'static>(
        &self,
        work: BoxFuture<'static, Result<T, BoxError>>,
    ) -> BoxFuture<'static, Result<T, BoxError>> {
        if self.0.mapper.is_none() {
            return work;
        }
        let server = self.clone();
        work.map_err(move |error| server.mapped(error.into()).into()).boxed()
    }

    /// Logs a failure of `what`, and returns what its caller is to see.
    #[cold]
    pub(super) fn report(&self, error: Error, what: impl FnOnce() -> String) -> Error {
        let error = self.mapped(error);
        let cause = error.find::<Settled>().map(|Settled(cause)| cause);
        if let Some(cause) = cause.or(Some(&error).filter(|error| is_failure(error))) {
            let chain = format!("{cause:?}");
            tracing::warn!(
                "{} failed: {:?}",
                what(),
                &chain[..chain.floor_char_boundary(MAX_LOGGED)]
            );
        }
        error
    }
}
