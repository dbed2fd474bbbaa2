//! A legacy server's roots. It asks for them when it likes, often right after the handshake, and then
//! keeps to them in every later call.
//!
//! So a call waits for a request that is still open, and a connection that has been given one caller's
//! roots serves only callers with the same.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Relay,
    connection::Connection,
    mailbox::Question,
    pool::{Lease, Need, Usage},
    translate::Params,
};
use mcp_core::{
    CallOptions, Context, Error, Method, Notification, RawJson, Reply, Request,
    protocol::{InputRequest, JsonObject},
};
use parking_lot::Mutex;

/// A host that has not answered by then may have no stream but those of its calls.
const BEFORE_ASKING_AGAIN: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(5);
/// Servers take up their roots in the background, and do not say when they have.
const TAKING_EFFECT: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Roots(Mutex<State>);

#[derive(Default)]
struct State {
    were_requested: bool,
    given: Option<RawJson>,
    /// A request that came when no call could take it.
    held: Option<(Question, Instant)>,
}

impl Roots {
    /// Whether the connection can serve a caller with these roots, or with none that are known.
    pub(super) fn suit(&self, roots: Option<&RawJson>) -> bool {
        self.0.lock().given.as_ref().is_none_or(|given| Some(given) == roots)
    }

    /// Returns the roots, if they are known.
    pub(super) fn note_request(&self) -> Option<RawJson> {
        let mut state = self.0.lock();
        state.were_requested = true;
        state.given.clone()
    }

    pub(super) fn note_answer(&self, roots: &RawJson) {
        self.0.lock().given = Some(roots.clone());
    }

    pub(super) fn hold(&self, question: Question) {
        self.0.lock().held = Some((question, Instant::now()));
    }

    fn were_requested(&self) -> bool {
        self.0.lock().were_requested
    }

    fn take_held(&self) -> Option<(Question, Instant)> {
        self.0.lock().held.take().filter(|(question, _)| !question.answer.is_closed())
    }
}

impl Relay {
    /// A connection on which this call can run, under its caller's roots.
    pub(super) async fn lease_for_call(
        &self,
        params: &Params,
        cx: &Context,
    ) -> Result<Lease, Error> {
        let mut need = self.need(cx, Usage::Shared);
        if cx.session().is_some() {
            let lease = self.lease(&need, cx).await?;
            if let Some((question, since)) = lease.connection.inbound.roots.take_held() {
                Box::pin(await_host(question, since, cx)).await;
            }
            return Ok(lease);
        }
        if params.takes_messages(&need.capabilities, cx) {
            need.usage = Usage::Alone;
        }
        let has_roots = need.capabilities.roots.is_some() && params.can_ask();
        let are_wanted = |need: &Need| {
            let connections = self.shared.pools.connections(&need.key);
            connections.iter().any(|it| it.inbound.roots.were_requested())
        };
        if !has_roots || !are_wanted(&need) {
            let lease = self.lease(&need, cx).await?;
            // One that was opened just now may have asked.
            if !has_roots || !lease.connection.inbound.roots.were_requested() {
                return Ok(lease);
            }
        }
        let question =
            InputRequest::new(Method::ROOTS_LIST).params(RawJson::new(&JsonObject::new())?);
        let roots = Box::pin(self.unless_closed(cx.ask("roots", question))).await?;
        need.roots = Some(roots.clone());
        let lease = self.lease(&need, cx).await?;
        Box::pin(give(&lease.connection, &roots)).await?;
        Ok(lease)
    }
}

/// Waits for a session's host to answer, and if it does not, asks it on this call's stream.
async fn await_host(mut question: Question, since: Instant, cx: &Context) {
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

/// Makes these the connection's roots, unless they are already.
async fn give(connection: &Connection, roots: &RawJson) -> Result<(), Error> {
    let state = &connection.inbound.roots;
    if state.0.lock().given.replace(roots.clone()).is_some() {
        return Ok(());
    }
    match state.take_held() {
        Some((question, _)) => drop(question.answer.send(Reply::new(roots))),
        // It has given up on its request.
        None if state.were_requested() => {
            let changed = Notification::new(Method::ROOTS_CHANGED, &())?;
            let _ = connection.client.notify(changed).await;
        }
        None => return Ok(()),
    }
    sleep(TAKING_EFFECT).await;
    Ok(())
}
