//! The roots of one connection. A legacy server asks for them when it likes, often right after the handshake, and then
//! keeps to them in every later call.
//!
//! So a call waits for a request for roots that is still open, and a connection that has been given one caller's
//! roots serves only callers with the same.

use std::time::Duration;

use mcp_client::Client;
use mcp_core::{CallOptions, Context, Error, Method, Notification, RawJson, Reply, Request};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use crate::relay::mailbox::Question;

/// A host that has not answered by then may have no stream but those of its calls.
const BEFORE_ASKING_AGAIN: Duration = Duration::from_secs(1);
/// How long a call waits for a host that has been asked again.
const MAX_WAIT: Duration = Duration::from_secs(5);
/// The pause after roots are given. Servers take them up in the background, and do not say when they have.
const TAKING_EFFECT: Duration = Duration::from_millis(100);

/// Which servers are given callers' roots.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RootsGoTo {
    Nobody,
    /// A child gets no roots from a caller over HTTP, since the child's files are those of this machine.
    WhereHarmless,
    Everybody,
}

/// What one server has asked and been told about roots.
#[derive(Default)]
pub(crate) struct Roots(Mutex<RootsState>);

#[derive(Default)]
struct RootsState {
    were_requested: bool,
    /// The result of `roots/list` that the server has been given.
    given: Option<RawJson>,
    held: Option<HeldRequest>,
}

/// A server's `roots/list` that came when no call could take it.
pub(crate) struct HeldRequest {
    question: Question,
    since: Instant,
}

impl Roots {
    /// Whether the connection can serve a caller with these roots, or with none that are known.
    pub(crate) fn suit(&self, roots: Option<&RawJson>) -> bool {
        self.0.lock().given.as_ref().is_none_or(|given| Some(given) == roots)
    }

    /// Whether the server has ever asked for roots.
    pub(crate) fn were_requested(&self) -> bool {
        self.0.lock().were_requested
    }

    /// Notes that the server asks for roots, and returns them if they are known.
    pub(super) fn note_request(&self) -> Option<RawJson> {
        let mut state = self.0.lock();
        state.were_requested = true;
        state.given.clone()
    }

    /// Notes the roots with which a caller has answered the server.
    pub(crate) fn note_answer(&self, roots: &RawJson) {
        self.0.lock().given = Some(roots.clone());
    }

    /// Keeps a request for roots for the next call.
    pub(super) fn hold(&self, question: Question) {
        self.0.lock().held = Some(HeldRequest { question, since: Instant::now() });
    }

    /// The request that is held, if the server still waits for its answer.
    pub(crate) fn take_held(&self) -> Option<HeldRequest> {
        self.0.lock().held.take().filter(|held| !held.question.answer.is_closed())
    }

    /// Makes `roots` those of the connection that `client` has, unless it has roots already.
    pub(crate) async fn give(&self, roots: &RawJson, client: &Client) -> Result<(), Error> {
        let had_roots = self.0.lock().given.replace(roots.clone()).is_some();
        if had_roots {
            return Ok(());
        }
        if let Some(held) = self.take_held() {
            let _ = held.question.answer.send(Reply::new(roots));
        } else if self.were_requested() {
            // The server has given up on its request, and this makes it ask again.
            let _ = client.notify(Notification::new(Method::ROOTS_CHANGED, &())?).await;
        } else {
            return Ok(());
        }
        sleep(TAKING_EFFECT).await;
        Ok(())
    }
}

impl HeldRequest {
    /// Waits for a session's host to answer. If the host does not, it is asked again on the stream of the call `cx`.
    pub(crate) async fn await_host(self, cx: &Context) {
        let Self { mut question, since } = self;
        let asking_again = async {
            sleep_until(since + BEFORE_ASKING_AGAIN).await;
            let request = Request::new(Method::ROOTS_LIST, &question.request.params)?;
            cx.request(request, CallOptions::new().with_timeout(MAX_WAIT)).await
        };
        let answer = tokio::select! {
            () = question.answer.closed() => None,
            outcome = asking_again => outcome.ok(),
        };
        if let Some(answer) = answer {
            let _ = question.answer.send(Ok(answer));
        }
        sleep(TAKING_EFFECT).await;
    }
}
