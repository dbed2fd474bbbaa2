//! Reading a request's body within the limits.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use bytes::{Buf, Bytes, BytesMut};
use http::{
    HeaderMap, StatusCode,
    header::{CONTENT_ENCODING, CONTENT_TYPE, EXPECT},
};
use mcp_core::{
    Error,
    exchange::{Message, Quoted, Skim},
};

use super::{Guard, Rejection};
use crate::{headers::undoubled, timeout::within};

/// How long an oversized body is read and thrown away. A client that is still sending would
/// otherwise see a reset connection and not the reason.
const DRAIN: Duration = Duration::from_secs(1);

impl Guard {
    /// The message in a POST's body, which must be JSON, within `max_body_size` and `read_timeout`.
    pub async fn read(
        &self,
        headers: &HeaderMap,
        body: impl http_body::Body,
    ) -> Result<Message, Rejection> {
        check_type(headers)?;
        let (limit, time_limit) = (self.config().max_body_size, self.read_timeout());
        let mut body = pin!(body);
        let mut skim = Skim::default();
        if body.size_hint().lower() <= limit as u64 {
            let (whole, bytes) = within(time_limit, pin!(collect(body.as_mut(), self)))
                .await
                .ok_or_else(|| {
                    let message =
                        format!("The body took over {time_limit:?} to arrive; raise read_timeout");
                    Rejection::new(StatusCode::REQUEST_TIMEOUT, message)
                })??;
            if whole {
                return Ok(self.endpoint().decode(bytes)?);
            }
            skim.feed(&bytes);
        }
        if !headers.contains_key(EXPECT) {
            let drain = async {
                while let Ok(Some(chunk)) = next(body.as_mut()).await {
                    skim.feed(&chunk);
                }
            };
            within(DRAIN, pin!(drain)).await;
        }
        let error = Error::invalid_request(format!(
            "The message is over {limit} bytes; raise max_body_size"
        ));
        Err(Rejection::from(skim.refuse(error)).status(StatusCode::PAYLOAD_TOO_LARGE))
    }
}

fn check_type(headers: &HeaderMap) -> Result<(), Rejection> {
    for (name, wanted) in [(CONTENT_TYPE, "application/json"), (CONTENT_ENCODING, "identity")] {
        let Some(value) = headers.get(&name) else { continue };
        let essence =
            undoubled(value.as_bytes()).split(|byte| *byte == b';').next().unwrap_or_default();
        if !essence.trim_ascii().eq_ignore_ascii_case(wanted.as_bytes()) {
            let value = String::from_utf8_lossy(value.as_bytes());
            let message = format!("The {name} is {}; it must be {wanted}", Quoted(&value));
            return Err(Rejection::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
        }
    }
    Ok(())
}

/// One body's part of `max_arriving_bytes`.
struct Share<'a> {
    guard: &'a Guard,
    bytes: usize,
}

impl Share<'_> {
    fn grow_to(&mut self, bytes: usize) -> Result<(), Rejection> {
        let more = bytes - std::mem::replace(&mut self.bytes, bytes);
        if self.guard.0.arriving.fetch_add(more, Relaxed) + more
            > self.guard.config().max_arriving_bytes
        {
            return Err(Rejection::unavailable(
                "The server is busy; try again later, or raise max_arriving_bytes",
            ));
        }
        Ok(())
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.guard.0.arriving.fetch_sub(self.bytes, Relaxed);
    }
}

/// Reads until the end or until the limit is passed, and says whether it was the end.
async fn collect(
    mut body: Pin<&mut impl http_body::Body>,
    guard: &Guard,
) -> Result<(bool, Bytes), Rejection> {
    let limit = guard.config().max_body_size;
    // Most bodies come as one chunk, which needs no copy.
    let first = next(body.as_mut()).await?.unwrap_or_default();
    if body.is_end_stream() {
        return Ok((first.len() <= limit, first));
    }
    let (mut bytes, mut share) = (BytesMut::from(first), Share { guard, bytes: 0 });
    while bytes.len() <= limit && !body.is_end_stream() {
        share.grow_to(bytes.len())?;
        match next(body.as_mut()).await? {
            Some(chunk) => bytes.extend_from_slice(&chunk),
            None => break,
        }
    }
    Ok((bytes.len() <= limit, bytes.freeze()))
}

async fn next(mut body: Pin<&mut impl http_body::Body>) -> Result<Option<Bytes>, Rejection> {
    match poll_fn(|task| body.as_mut().poll_frame(task)).await {
        // Trailers end the data too.
        Some(Ok(frame)) => {
            Ok(frame.into_data().ok().map(|mut data| data.copy_to_bytes(data.remaining())))
        }
        Some(Err(_)) => {
            Err(Rejection::new(StatusCode::BAD_REQUEST, "The body broke off before its end"))
        }
        None => Ok(None),
    }
}
