//! Ending a request, and its stream, when its caller's access ends.
//!
//! Access ends when the caller is revoked, when its key is refused on a later check, and when its key expires.
//! Only a call outlasts the expiry, since it is owed its answer.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use http::{Response, request::Parts};
use mcp_core::{Caller, Method, exchange::Message};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Auth,
    key::{Key, ProofRefused},
};
use crate::{body::Body, rejection::Rejection};

/// How long a stream outlasts the last time that its key could be checked.
const MAX_DOUBT: Duration = Duration::from_secs(60);

/// What a request was let in with. [`Guard::authenticate`](crate::guard::Guard::authenticate) returns it.
#[derive(Debug, Default)]
pub struct Access(Option<Box<Granted>>);

/// The access of a request that has a caller.
#[derive(Debug)]
struct Granted {
    caller: Caller,
    /// Absent if the application's own login has put the caller in the request, so that we have no key to check.
    checked: Option<CheckedKey>,
    /// Whether the request is a call, which is owed its answer even if its key expires meanwhile.
    is_call: AtomicBool,
}

/// A key that has been accepted, with the settings that check it again.
#[derive(Clone, Debug)]
pub(crate) struct CheckedKey {
    pub(crate) auth: Arc<Auth>,
    pub(crate) key: Key,
}

impl Access {
    /// The access of the caller among the request's extensions. With no caller, it never ends.
    pub(crate) fn of(request: &Parts, checked: Option<CheckedKey>) -> Self {
        let Some(caller) = request.extensions.get::<Caller>().cloned() else { return Self(None) };
        Self(Some(Box::new(Granted { caller, checked, is_call: false.into() })))
    }

    /// If `message` subscribes to a webhook, which outlasts its request, lets the caller among the extensions of `request`
    /// [find out](Caller::key_is_refused) when its key is no longer accepted. No other caller holds its key.
    pub fn extend_to_webhooks(&self, request: &mut Parts, message: &Message) {
        let Some(granted) = &self.0 else { return };
        let Some(checked) = &granted.checked else { return };
        if message.members().any(subscribes_to_webhook) {
            request.extensions.insert(checked.clone().attach_to(granted.caller.clone()));
        }
    }

    /// Notes that the request is a call, which goes on when its key expires.
    pub(crate) fn outlast_expiry(&self) {
        if let Some(granted) = &self.0 {
            granted.is_call.store(true, Relaxed);
        }
    }

    /// Awaits `answering`, or gives it up with 403 if the access ends first.
    pub(crate) async fn unless_ended(
        &self,
        answering: impl Future<Output = Result<Response<Body>, Rejection>>,
    ) -> Result<Response<Body>, Rejection> {
        let Some(granted) = &self.0 else { return answering.await };
        // The box keeps this future small, and is made only once the answer is seen to take time.
        let ended = async { Box::pin(granted.ended()).await };
        tokio::select! {
            biased;
            outcome = answering => outcome,
            () = ended => Err(Rejection::revoked()),
        }
    }

    /// Has the stream of `response`, if it has one, end when the access does.
    pub fn limit(self, response: Response<Body>) -> Response<Body> {
        match self.0 {
            Some(granted) => response.map(|body| body.until(async move { granted.ended().await })),
            None => response,
        }
    }
}

fn subscribes_to_webhook(message: &Message) -> bool {
    matches!(message, Message::Request(_, request) if *request.method() == Method::EVENTS_SUBSCRIBE)
}

impl Granted {
    /// Returns when the access ends.
    async fn ended(&self) {
        tokio::select! {
            () = self.caller.revoked() => {}
            () = self.key_is_refused() => {}
            () = self.key_expires() => {}
        }
    }

    async fn key_is_refused(&self) {
        match &self.checked {
            Some(checked) => checked.until_refused(&self.caller).await,
            None => self.caller.key_is_refused().await,
        }
    }

    /// Returns when the key expires, unless the request is a call.
    async fn key_expires(&self) {
        let Some(time_left) = time_left(&self.caller) else { return pending().await };
        sleep(time_left).await;
        if self.is_call.load(Relaxed) {
            pending().await
        }
    }
}

/// The time until the caller's key expires, if it ever does.
fn time_left(caller: &Caller) -> Option<Duration> {
    Some(caller.expiry()?.duration_since(SystemTime::now()).unwrap_or_default())
}

impl CheckedKey {
    /// Lets whoever has `caller` find out when this key is no longer accepted.
    fn attach_to(self, caller: Caller) -> Caller {
        caller.rechecked(move |caller| {
            let checked = self.clone();
            Box::pin(async move { checked.until_refused(&caller).await })
        })
    }

    /// Checks the key again and again, and returns when it is refused. The checks stop once the key has expired,
    /// since a refusal would then say nothing new.
    async fn until_refused(&self, caller: &Caller) {
        let Self { auth, key } = self;
        let mut last_good = Instant::now();
        loop {
            sleep(auth.recheck_interval).await;
            let verdict = timeout(MAX_DOUBT, (auth.check)(key.clone())).await;
            if time_left(caller) == Some(Duration::ZERO) {
                return pending().await;
            }
            match verdict {
                Ok(Ok(Some(found))) if self.is_unchanged(&found, caller) => {
                    last_good = Instant::now()
                }
                // A DPoP proof is good only once, so a later check refuses it. It is looked at after its token, so the
                // token has passed.
                Ok(Err(error)) if error.is::<ProofRefused>() => last_good = Instant::now(),
                // The check could not be made, which is borne for a while.
                Ok(Err(_)) if last_good.elapsed() < MAX_DOUBT => {}
                _ => return,
            }
        }
    }

    /// Whether a later check has found the same identity, and that identity may still call.
    fn is_unchanged(&self, found: &Caller, caller: &Caller) -> bool {
        found.id() == caller.id() && self.auth.authorize(found, None).is_ok()
    }
}
