//! Checking that a delivery is fresh, not too large and signed with its subscription's secret, and refusing one.

use std::{
    pin::pin,
    time::{Duration, SystemTime},
};

use bytes::Buf;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header};
use http_body::Body;
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::routes::{Candidates, Route};
use crate::delivery::{MESSAGE_ID, SIGNATURE, SUBSCRIPTION_ID, Signature, TIMESTAMP};

/// The largest body: a payload of 1 MiB, and room for what an event has around it.
const MAX_BODY: usize = (1 << 20) + (64 << 10);
/// A larger body is not kept, but up to this size its signature is checked, so that its loss can be told.
const MAX_CHECKED: usize = 16 << 20;
/// How long a body may take to come.
const MAX_READ_TIME: Duration = Duration::from_secs(30);
/// How far the time of a delivery may be from ours, in either direction.
const MAX_AGE: Duration = Duration::from_secs(300);

/// Why a delivery is not taken. A server tries again after each of these, except after `TOO_LARGE`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Refusal {
    status: StatusCode,
    pub(super) reason: &'static str,
}

impl Refusal {
    pub(super) const NOT_A_POST: Self =
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "A delivery is a POST");
    pub(super) const UNKNOWN_SUBSCRIPTION: Self =
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "This process has no such subscription");
    pub(super) const BEHIND: Self =
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "The reader of this subscription is behind");
    pub(super) const TOO_LARGE: Self =
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "The body is too large");
    pub(super) const MALFORMED: Self = Self::new(StatusCode::BAD_REQUEST, "The body is malformed");
    const UNSIGNED: Self = Self::new(
        StatusCode::BAD_REQUEST,
        "A delivery needs the headers webhook-id, webhook-timestamp, webhook-signature and X-MCP-Subscription-Id",
    );
    const STALE: Self =
        Self::new(StatusCode::BAD_REQUEST, "webhook-timestamp is not within five minutes of now");
    const FORGED: Self = Self::new(StatusCode::UNAUTHORIZED, "The signature is wrong");
    const INCOMPLETE: Self =
        Self::new(StatusCode::REQUEST_TIMEOUT, "The body did not come whole and in time");

    const fn new(status: StatusCode, reason: &'static str) -> Self {
        Self { status, reason }
    }

    pub(super) fn into_response(self) -> Response<String> {
        let mut response = Response::new(self.reason.to_owned());
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        if self == Self::NOT_A_POST {
            headers.insert(header::ALLOW, HeaderValue::from_static("POST"));
        }
        response
    }
}

/// The headers that sign a delivery.
pub(super) struct Signed<'a> {
    pub(super) subscription_id: &'a str,
    pub(super) message_id: &'a str,
    timestamp: &'a str,
    signatures: &'a str,
}

impl<'a> Signed<'a> {
    /// Fails if a header is missing, or the delivery is not fresh.
    pub(super) fn read(headers: &'a HeaderMap) -> Result<Self, Refusal> {
        let signed = Self {
            subscription_id: required(headers, &SUBSCRIPTION_ID)?,
            message_id: required(headers, &MESSAGE_ID)?,
            timestamp: required(headers, &TIMESTAMP)?,
            signatures: required(headers, &SIGNATURE)?,
        };
        let sent = Duration::from_secs(signed.timestamp.parse().map_err(|_| Refusal::STALE)?);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        if now.abs_diff(sent) > MAX_AGE {
            return Err(Refusal::STALE);
        }
        Ok(signed)
    }

    /// Reads the body, and finds the candidate whose secret has signed these very bytes. A body that is too large to
    /// keep is `None`.
    pub(super) async fn verify<'c>(
        &self,
        body: impl Body,
        candidates: &'c Candidates,
    ) -> Result<(&'c Route, Option<Vec<u8>>), Refusal> {
        // A stranger is turned away before the body is read.
        let likeliest = candidates.all().next().ok_or(Refusal::UNKNOWN_SUBSCRIPTION)?;
        let mut signatures = Vec::new();
        let reading = async {
            let _turn = likeliest.reading.acquire().await;
            for route in candidates.all() {
                signatures.push(route.secret.begin_signature(self.message_id, self.timestamp));
            }
            read_body(body, &mut signatures).await
        };
        let body = timeout(MAX_READ_TIME, reading).await.map_err(|_| Refusal::INCOMPLETE)??;
        for (route, signature) in candidates.all().zip(signatures) {
            if signature.is_among(self.signatures) {
                return Ok((route, body));
            }
        }
        Err(Refusal::FORGED)
    }
}

/// Adds a whole body to each of the `signatures`, and returns it unless it is too large to keep.
async fn read_body(
    body: impl Body,
    signatures: &mut [Signature],
) -> Result<Option<Vec<u8>>, Refusal> {
    let mut body = pin!(body);
    let mut kept = Vec::new();
    let mut length = 0;
    while let Some(frame) = body.frame().await {
        let Ok(mut data) = frame.map_err(|_| Refusal::INCOMPLETE)?.into_data() else { continue };
        length += data.remaining();
        if length > MAX_CHECKED {
            return Err(Refusal::TOO_LARGE);
        }
        let part = data.copy_to_bytes(data.remaining());
        for signature in &mut *signatures {
            signature.add(&part);
        }
        if length <= MAX_BODY {
            kept.extend_from_slice(&part);
        }
    }
    Ok((length <= MAX_BODY).then_some(kept))
}

fn required<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Result<&'a str, Refusal> {
    headers.get(name).and_then(|value| value.to_str().ok()).ok_or(Refusal::UNSIGNED)
}
