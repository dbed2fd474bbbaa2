//! Reading a response, and telling what it is when it is not what was asked for.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use bytes::{Bytes, BytesMut};
use http::{
    HeaderMap, StatusCode,
    header::{CONTENT_TYPE, DATE, RETRY_AFTER, WWW_AUTHENTICATE},
};
use httpdate::parse_http_date;
use mcp_core::{
    Error,
    exchange::{Message, Quoted},
};

use super::{
    Events, Remote,
    events::too_large,
    remote::Refused,
    sending::{failure, limited},
};

const MAX_ERROR_BODY: usize = 64 * 1024;

/// A successful response whose body has yet to be read.
pub struct Download {
    pub(super) response: reqwest::Response,
    /// Where it came from, after redirects.
    pub(super) from: Remote,
}

impl Download {
    pub(super) fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    /// Where the response came from, after redirects.
    pub fn remote(&self) -> &Remote {
        &self.from
    }

    pub(super) fn is(&self, media_type: &str) -> bool {
        let value = self
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default();
        value
            .split(';')
            .next()
            .is_some_and(|essence| essence.trim().eq_ignore_ascii_case(media_type))
    }

    /// The body as an event stream, or an error that shows what it is instead.
    pub async fn events(self) -> Result<Events, Error> {
        if self.is("text/event-stream") {
            Ok(Events::new(self))
        } else {
            Err(self.into_refusal().await.error)
        }
    }

    pub(super) async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        limited(self.from.config.body_timeout, "body_timeout", self.response.chunk())
            .await?
            .map_err(failure)
    }

    /// The whole body, within `max_message_size`.
    pub async fn bytes(mut self) -> Result<Bytes, Error> {
        let (limit, mut body) = (self.from.max_message_size(), BytesMut::new());
        self.read(limit, &mut body).await?;
        if body.len() > limit { Err(too_large(limit)) } else { Ok(body.freeze()) }
    }

    /// Reads until the end, or until there is more than `limit`.
    pub(super) async fn read(&mut self, limit: usize, body: &mut BytesMut) -> Result<(), Error> {
        while body.len() <= limit
            && let Some(chunk) = self.chunk().await?
        {
            body.extend_from_slice(&chunk);
        }
        Ok(())
    }

    pub(super) async fn into_refusal(mut self) -> Refused {
        let mut body = BytesMut::new();
        // The status matters more than the rest of a body that breaks off or never ends.
        let _ = tokio::time::timeout(Duration::from_secs(1), self.read(MAX_ERROR_BODY, &mut body))
            .await;
        let body = Bytes::from(self.from.keys.hide(&body).into_owned());
        if let Some(log) = &self.from.log {
            log.received(
                &[format!("HTTP {} ", self.response.status().as_u16()).as_bytes(), &body].concat(),
            );
        }
        let has_id =
            matches!(Message::decode(body.clone(), 128), Ok(Message::Response(Some(_), _)));
        let error = unexpected(self.response.status(), body);
        Refused {
            error: self.retry_after().into_iter().fold(error, Error::with_retry_after),
            has_challenge: self.headers().contains_key(WWW_AUTHENTICATE),
            has_id,
        }
    }

    fn retry_after(&self) -> Option<Duration> {
        let is_busy = matches!(self.response.status().as_u16(), 429 | 503);
        let header = |name| Some(self.headers().get(name)?.to_str().ok()?.trim());
        let given = header(RETRY_AFTER).filter(|_| is_busy)?;
        if let Ok(seconds) = given.parse() {
            return Duration::try_from_secs_f64(seconds).ok();
        }
        // By the server's clock, which may be far from ours.
        let now = header(DATE)
            .and_then(|date| parse_http_date(date).ok())
            .unwrap_or_else(SystemTime::now);
        Some(parse_http_date(given).ok()?.duration_since(now).unwrap_or_default())
    }
}

const CHECK_THE_KEY: &str = "; check the key or token that is sent, or set up an OAuth login";

/// For a 401 or 403 that a login has not cured.
pub(super) fn despite_a_new_token(error: Error) -> Error {
    let (cure, setting) = match error.status() {
        Some(403) => ("the issuer has not granted the scopes that the server needs", "scopes"),
        _ => ("check that its audience is this server", "resource"),
    };
    let message = format!(
        "{}; a new token was refused too: {cure}",
        error.to_string().trim_end_matches(CHECK_THE_KEY)
    );
    error.reworded(message).with_setting(setting)
}

/// The error for a response that is not what was asked for.
pub(super) fn unexpected(status: StatusCode, body: Bytes) -> Error {
    let is_denied = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
    let cure = match status {
        _ if is_denied => CHECK_THE_KEY,
        StatusCode::NOT_FOUND | StatusCode::OK => {
            "; check the URL's path, which is often /mcp or /sse"
        }
        _ => "",
    };
    let error = match Message::decode(body.clone(), 128) {
        Ok(Message::Response(_, Err(error))) => {
            let message = format!("HTTP {}: {error}", status.as_u16());
            error.reworded(message)
        }
        _ => Error::other(format!(
            "HTTP {status}: {}{cure}",
            Quoted(String::from_utf8_lossy(&body).trim())
        )),
    }
    .with_status(status.as_u16());
    if is_denied { error.with_setting("header") } else { error }
}

impl fmt::Debug for Download {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Download").field("from", &self.from).finish_non_exhaustive()
    }
}
