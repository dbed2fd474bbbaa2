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
        let refused = match sending.await {
            Ok(download) => return Ok(download),
            Err(refusal) => refusal,
        };
        let (verdict, error) = (judge(&refused), refused.error);
        let is_forgotten = match verdict {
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
    /// It may come from a tool, or speaks of sessions in words that we do not know.
    Perhaps,
    Yes,
}

/// The specification says 404.
fn judge(Refused { error, has_challenge, has_id }: &Refused) -> Forgotten {
    let text = error.to_string().to_lowercase();
    let is_on_topic = ["session", "initiali"].iter().any(|topic| text.contains(topic));
    // Some servers give this status to an unknown method or resource too.
    let names_another_cause = error.kind() == ErrorKind::Peer
        && matches!(
            error.code(),
            ErrorCode::METHOD_NOT_FOUND | ErrorCode::LEGACY_RESOURCE_NOT_FOUND
        );
    // A session's id is no word, and neither is a number in what answers no request.
    let is_id = |token: &str| {
        token.contains(|it: char| it.is_ascii_digit()) && (token.len() >= 8 || !has_id)
    };
    let said = text.split_once(": ").map_or(&*text, |(_status, said)| said);
    let mut words = said
        .split(|it: char| !it.is_alphanumeric() && it != '-')
        .filter(|token| !is_id(token))
        .flat_map(|token| token.split('-'))
        .filter(|word| !word.is_empty());
    let has_sdk_words =
        is_on_topic && words.all(|word| WORDS.split_whitespace().any(|it| it == word));
    match error.status() {
        Some(401) if *has_challenge => Forgotten::No,
        Some(400 | 401 | 404 | 410) if has_sdk_words => Forgotten::Yes,
        Some(404 | 410) if names_another_cause && !is_on_topic => Forgotten::No,
        Some(401 | 404 | 410) if *has_id => Forgotten::Perhaps,
        Some(401 | 404 | 410) => Forgotten::Yes,
        Some(400 | 409 | 422) if is_on_topic => Forgotten::Perhaps,
        _ => Forgotten::No,
    }
}
