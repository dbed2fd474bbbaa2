//! Telling from a refusal that the server has forgotten our session, and so has not run the request.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header::ACCEPT};
use mcp_core::{Error, ErrorCode, ErrorKind};

use super::{
    Download, Remote,
    remote::{Refused, Standing},
};

/// All the words of the SDKs' refusals. A tool's own 400, such as "Checkout session expired", has others.
const WORDS: &str = "a active an bad been by closed could error exist exists expired find first for \
    found given has header http id initialization initialize initialized initialised invalid is longer mcp \
    message missing no not or please provided recognized reinitialize request required server session sessionid \
    stale such terminated the this transport uninitialized unknown valid with yet does unauthorized code detail";

impl Remote {
    /// [`Remote::send`], for a request in a session. If the server has forgotten that, in whatever way it says
    /// so, the error is [`ErrorKind::Unsent`] and has a status.
    pub async fn send_in_session(
        &self,
        method: Method,
        headers: HeaderMap,
        json: Option<Bytes>,
    ) -> Result<Download, Error> {
        let sending = self.send_as(Standing::InSession, method, headers.clone(), json);
        let Refused { error, has_challenge } = match sending.await {
            Ok(download) => return Ok(download),
            Err(refusal) => refusal,
        };
        let is_forgotten = match judge(&error, has_challenge) {
            Forgotten::Perhaps => Box::pin(self.refuses_a_ping_alike(headers, &error)).await,
            verdict => verdict == Forgotten::Yes,
        };
        let Some(status) = error.status().filter(|_| is_forgotten) else { return Err(error) };
        let other_cause = if status == 401 { ", or refuses our key" } else { "" };
        let message = format!("The server has forgotten the session{other_cause}: {error}");
        let forgotten = Error::new(ErrorKind::Unsent, message).with_status(status);
        Err(error.setting().into_iter().fold(forgotten, Error::with_setting))
    }

    /// A refusal that a ping gets too, word for word, comes from no tool.
    async fn refuses_a_ping_alike(&self, mut headers: HeaderMap, refusal: &Error) -> bool {
        const PING: &[u8] = br#"{"jsonrpc":"2.0","id":"session","method":"ping"}"#;
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        let pinging = self.send_as(Standing::Unwelcome, Method::POST, headers, Some(PING.into()));
        let outcome = tokio::time::timeout(self.config.connect_timeout, pinging).await;
        matches!(outcome, Ok(Err(ping)) if ping.error.to_string() == refusal.to_string())
    }
}

/// How sure it is.
#[derive(Clone, Copy, PartialEq)]
enum Forgotten {
    No,
    /// It speaks of sessions in words that we do not know.
    Perhaps,
    Yes,
}

/// The specification says 404. `has_challenge` is whether a 401 came with `WWW-Authenticate`.
fn judge(refusal: &Error, has_challenge: bool) -> Forgotten {
    let text = refusal.to_string().to_lowercase();
    let is_on_topic = ["session", "initiali"].iter().any(|topic| text.contains(topic));
    // Some servers give this status to an unknown method or resource too.
    let names_another_cause = refusal.kind() == ErrorKind::Peer
        && matches!(
            refusal.code(),
            ErrorCode::METHOD_NOT_FOUND | ErrorCode::LEGACY_RESOURCE_NOT_FOUND
        );
    // Ids and numbers are no words.
    let mut words = text
        .split(|it: char| !it.is_alphanumeric() && it != '-')
        .filter(|token| !token.contains(|it: char| it.is_ascii_digit()))
        .flat_map(|token| token.split('-'))
        .filter(|word| !word.is_empty());
    match refusal.status() {
        Some(404 | 410) if is_on_topic || !names_another_cause => Forgotten::Yes,
        Some(401) if !has_challenge => Forgotten::Yes,
        Some(400)
            if is_on_topic && words.all(|word| WORDS.split_whitespace().any(|it| it == word)) =>
        {
            Forgotten::Yes
        }
        Some(400 | 409 | 422 | 500) if is_on_topic => Forgotten::Perhaps,
        _ => Forgotten::No,
    }
}
