//! Receiving the events that servers post: a tower service, which feeds a client's streams of events.
//!
//! Each subscription has a secret of its own, which exists before the server is asked. `urls` chooses its URL, `routes`
//! finds the subscriptions that a delivery may be for, and `verify` tells which of them it is.

mod routes;
mod urls;
mod verify;

use std::{
    convert::Infallible,
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Method, Request, Response, header};
use http_body::Body;
use mcp_client::events::receiving::{Delivery, Inlet, Receiver, Registration};
use mcp_core::{BoxError, Error, RawJson};
use parking_lot::Mutex;
use serde::{Deserialize, de::IgnoredAny};
use tower_service::Service;

use self::{
    routes::{Route, Routes},
    urls::Urls,
    verify::{Refusal, Signed},
};
use crate::delivery::{Control, ControlKind, Echo, Secret};

/// Receives webhooks for any number of subscriptions, at any number of servers. Clones share them.
///
/// Serve it at its URL, and give it to [`Follow::webhook`](mcp_client::events::Follow::webhook). It answers a server's
/// verification, checks each delivery's signature and age, and drops repeats. The server must be able to reach this very
/// process, since only it knows the secrets.
///
/// ```
/// use mcp_transports::{Client, Error, RawJson, webhooks::WebhookReceiver};
///
/// # async fn run(client: Client, listener: tokio::net::TcpListener) -> Result<(), Error> {
/// // A proxy in front of the listener has the certificate.
/// let receiver = WebhookReceiver::new("https://agent.example/hooks")?;
/// let app = axum::Router::new().route_service("/hooks", receiver.clone());
/// tokio::spawn(axum::serve(listener, app).into_future());
///
/// let events = client.follow_events::<RawJson>("message", ()).webhook(receiver).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct WebhookReceiver {
    urls: Arc<Mutex<Urls>>,
    routes: Routes,
}

impl WebhookReceiver {
    /// A receiver that servers reach at `url`, which must be an `https:` URL. Servers are given it with one more parameter in
    /// its query, which a proxy must pass on.
    pub fn new(url: &str) -> Result<Self, Error> {
        Ok(Self { urls: Arc::new(Mutex::new(Urls::new(url)?)), routes: Routes::default() })
    }

    /// Answers one request. Use this where a tower service does not fit.
    pub async fn handle<B>(&self, request: Request<B>) -> Response<String>
    where
        B: Body<Error: Into<BoxError>>,
    {
        self.receive(request).await.unwrap_or_else(|refusal| {
            tracing::debug!("refused a delivery to a webhook: {}", refusal.reason);
            refusal.into_response()
        })
    }

    async fn receive<B>(&self, request: Request<B>) -> Result<Response<String>, Refusal>
    where
        B: Body<Error: Into<BoxError>>,
    {
        let (head, body) = request.into_parts();
        if head.method != Method::POST {
            return Err(Refusal::NOT_A_POST);
        }
        let signed = Signed::read(&head.headers)?;
        let key = urls::key_in(&head.uri).ok_or(Refusal::UNKNOWN_SUBSCRIPTION)?;
        let candidates = self.routes.find(key, signed.subscription_id);
        let (route, body) = match signed.verify(body, &candidates).await {
            Ok(verified) => verified,
            // It may be for a subscription that another process has, or that this one has yet to hear of.
            Err(_) if candidates.bound.is_empty() => return Err(Refusal::UNKNOWN_SUBSCRIPTION),
            Err(refusal) => return Err(refusal),
        };
        let Some(body) = body else {
            tell_of_loss(route, signed.message_id);
            return Err(Refusal::TOO_LARGE);
        };
        take(route, signed.message_id, &body).inspect_err(|refusal| {
            if *refusal == Refusal::MALFORMED {
                tell_of_loss(route, signed.message_id);
            }
        })
    }
}

/// Tells of a gap, once, for a message that can never be taken. The server's cursor will pass it.
fn tell_of_loss(route: &Route, message_id: &str) {
    // If there is no room, the events are asked for again from before this one.
    let _ = route.inlet.deliver(&format!("refused {message_id}"), Delivery::Gap(None));
}

/// Acts on a `body` whose signature is verified.
fn take(route: &Route, message_id: &str, body: &[u8]) -> Result<Response<String>, Refusal> {
    #[derive(Deserialize)]
    struct Kind {
        r#type: Option<IgnoredAny>,
    }

    let json: RawJson = serde_json::from_slice(body).map_err(|_| Refusal::MALFORMED)?;
    let is_control = json.parse().is_ok_and(|kind: Kind| kind.r#type.is_some());
    let delivery = if is_control {
        let control: Control = json.parse().map_err(|_| Refusal::MALFORMED)?;
        match control.kind {
            ControlKind::Verification => return echo(control.challenge),
            ControlKind::Gap => Delivery::Gap(control.cursor),
            ControlKind::Terminated => Delivery::Terminated(match control.error {
                Some(error) => error.into(),
                None => Error::other("The server has ended the subscription"),
            }),
            ControlKind::Unknown => return Ok(Response::default()),
        }
    } else {
        Delivery::Event(json)
    };
    if !route.inlet.deliver(message_id, delivery) {
        return Err(Refusal::BEHIND);
    }
    Ok(Response::default())
}

/// The answer to a verification.
fn echo(challenge: Option<String>) -> Result<Response<String>, Refusal> {
    let echo = Echo { challenge: challenge.ok_or(Refusal::MALFORMED)? };
    let mut response = Response::new(serde_json::to_string(&echo).map_err(|_| Refusal::MALFORMED)?);
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}

impl Receiver for WebhookReceiver {
    fn register(
        &self,
        name: &str,
        arguments: &RawJson,
        inlet: Inlet,
    ) -> Result<Box<dyn Registration>, Error> {
        let mut urls = self.urls.lock();
        let key = urls.key_for(name, arguments)?;
        Ok(Box::new(self.routes.add(urls.with_key(&key), key, Secret::random()?, inlet)))
    }
}

impl<B> Service<Request<B>> for WebhookReceiver
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<String>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<String>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let receiver = self.clone();
        async move { Ok(receiver.handle(request).await) }.boxed()
    }
}

impl fmt::Debug for WebhookReceiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebhookReceiver").finish_non_exhaustive()
    }
}
