//! Telling a callback which call its question is for.
//!
//! Every callback for a question runs within [`CallInfo::scope`], also when the call is not known. So a callback
//! never sees the call of another callback that happens to be waiting for it.

use std::borrow::Cow;

use http::Extensions;
use mcp_core::Request;

tokio::task_local! {
    /// The call that the running callback's question is for, if that is known.
    static CURRENT: Option<CallInfo>;
}

/// The call that a question is for. A callback such as [`on_form`](crate::ClientConfig::on_form) gets it from
/// [`CallInfo::current`].
#[derive(Clone, Debug)]
pub struct CallInfo {
    request: Request,
    extensions: Extensions,
}

impl CallInfo {
    pub(crate) fn new(request: Request, extensions: Extensions) -> Self {
        Self { request, extensions }
    }

    /// The call whose question is being answered, if that is known.
    ///
    /// It works within [`on_form`](crate::ClientConfig::on_form), [`on_link`](crate::ClientConfig::on_link),
    /// [`on_sampling`](crate::ClientConfig::on_sampling) and [`on_roots`](crate::ClientConfig::on_roots), both in
    /// the closure and in the future that the closure returns. Outside them it is `None`. That includes a task or
    /// a thread that a callback spawns, so get the call first and move it there.
    ///
    /// With a modern server the call is always known. A legacy server names no call, except by the stream on
    /// Streamable HTTP, so its question is taken to be for the only call in progress that is not waiting for a form
    /// already. The result is `None` if there are several such calls, if there is none, or if a call was cancelled
    /// in the last 30 seconds.
    ///
    /// ```
    /// use mcp_transports::{CallInfo, ClientConfig, protocol::{ElicitAction, ElicitResult}};
    ///
    /// /// Attached with `client.call_tool(..).extension(Chat(7))`.
    /// #[derive(Clone)]
    /// struct Chat(u32);
    ///
    /// let config = ClientConfig::new().on_form(|form| async move {
    ///     let call = CallInfo::current();
    ///     if let Some(Chat(number)) = call.as_ref().and_then(|call| call.extension()) {
    ///         println!("in chat {number}: {}", form.message);
    ///     }
    ///     Ok(ElicitResult::new(ElicitAction::Decline))
    /// });
    /// ```
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Option::clone).ok().flatten()
    }

    /// Makes `call` the [current](CallInfo::current) one whenever `work` is polled.
    pub(crate) fn scope<F: Future>(call: Option<Self>, work: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(call, work)
    }

    /// The call's method and params.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// The tool, the prompt or the URI that the call is about.
    pub fn name(&self) -> Option<Cow<'_, str>> {
        self.request.name()
    }

    /// The `T` that was attached with [`Call::extension`](crate::Call::extension).
    pub fn extension<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.extensions.get()
    }
}
