//! In whose name a subscription is delivered, and how that access ends.
//!
//! A subscriber is the caller of the latest `events/subscribe`, with all its data and its key. After a restart there is
//! only its id, from which the author's function may *restore* a caller. Without one, nothing is delivered.

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::future::BoxFuture;
use mcp_core::{
    Caller, Context, EndpointHandle, Error, Method, ProtocolVersion, Request,
    protocol::{EventParams, JsonObject},
    wire::key::{CAPABILITIES, VERSION},
};
use tokio::time::{sleep, timeout};

use super::{key::Key, settings::FindCaller};

/// How often a restored caller is looked up again, and how long that may take.
const RECHECK: Duration = Duration::from_secs(10);

/// What has become of a subscriber's access.
pub(super) enum Access {
    /// It holds, for the caller of this context.
    Confirmed(Context),
    /// Nothing may be delivered until it is confirmed, or the subscription is refreshed.
    InDoubt,
    /// The subscription is terminated with this error.
    Ended(Error),
}

/// Waits for the next change of a subscriber's access.
pub(super) type AccessWatch = BoxFuture<'static, Access>;

/// Watches the caller of a request, whose context is `cx`.
pub(super) fn watch(cx: &Context) -> AccessWatch {
    let Some(caller) = cx.caller().cloned() else { return Box::pin(async { revoked() }) };
    Box::pin(async move {
        tokio::select! {
            biased;
            () = caller.revoked() => revoked(),
            // The subscriber may have another key, so this error invites a new subscription, and `Forbidden` would not.
            () = caller.key_is_refused() => Access::Ended(Error::other(
                "The key that this subscription was made with is no longer accepted; subscribe again",
            )),
            () = key_expires(&caller) => Access::InDoubt,
        }
    })
}

async fn key_expires(caller: &Caller) {
    let Some(expiry) = caller.expiry() else { return pending().await };
    let time_left = expiry.duration_since(SystemTime::now()).unwrap_or_default();
    if !time_left.is_zero() {
        sleep(time_left).await;
    }
}

fn revoked() -> Access {
    Access::Ended(Error::forbidden("The subscriber's access has been taken away"))
}

/// Makes callers from their ids.
#[derive(Clone)]
pub(super) struct Restorer {
    pub(super) find_caller: Arc<FindCaller>,
    pub(super) endpoint: EndpointHandle,
}

impl Restorer {
    /// Looks up the subscriber of `key` now.
    pub(super) fn restore(&self, key: &Key) -> AccessWatch {
        Box::pin(self.clone().look_up(key.clone()))
    }

    /// Looks the subscriber up again in a while. `confirmed` is the context that the last lookup gave, if it gave one.
    pub(super) fn restore_later(&self, key: &Key, confirmed: Option<&Context>) -> AccessWatch {
        let lookup = self.restore(key);
        let meanwhile = match confirmed {
            Some(cx) => watch(cx),
            None => Box::pin(pending()),
        };
        Box::pin(async move {
            tokio::select! {
                biased;
                access = meanwhile => access,
                access = async { sleep(RECHECK).await; lookup.await } => access,
            }
        })
    }

    async fn look_up(self, key: Key) -> Access {
        let found = timeout(RECHECK, (self.find_caller)(key.caller.clone())).await;
        match found.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(Some(caller)) if caller.id() == key.caller => match request_for(key) {
                Ok(request) => Access::Confirmed(self.endpoint.context_for(caller, request)),
                Err(error) => Access::Ended(error),
            },
            Ok(_) => revoked(),
            Err(error) => {
                tracing::warn!("a webhook waits, since its caller cannot be restored: {error}");
                Access::InDoubt
            }
        }
    }
}

/// What a restored subscriber is taken to have sent.
fn request_for(key: Key) -> Result<Request, Error> {
    let mut meta = JsonObject::new();
    meta.insert(VERSION.into(), ProtocolVersion::V2026_07_28.as_str().into());
    meta.insert(CAPABILITIES.into(), JsonObject::new().into());
    let mut params = EventParams::new(key.name).meta(meta);
    params.arguments = key.arguments;
    Request::new(Method::EVENTS_SUBSCRIBE, &params)
}
