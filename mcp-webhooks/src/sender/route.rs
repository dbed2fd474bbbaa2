//! [`Webhooks`] as a [`Handler`]: its start-up, and the three methods that concern it. All others go to the handler
//! inside, with no allocation.

use std::sync::Arc;

use futures::future::BoxFuture;
use mcp_core::{
    Context, EndpointHandle, Error, ErrorCode, Handler, Method, Notification, Outline, Reply,
    Request,
    protocol::{DeliveryMode, EventType},
    wire::object::Object,
};
use serde_json::value::RawValue;
use tokio::runtime::Handle;

use super::{Webhooks, engine::Engine, upkeep};

// What `async_trait` expands to, but passing the inner future on, which spares each call a second box.
impl Handler for Webhooks {
    fn call<'a: 'f, 'f>(
        &'a self,
        request: Request,
        cx: Context,
    ) -> BoxFuture<'f, Result<Reply, Error>>
    where
        Self: 'f,
    {
        // An endpoint that was made outside a runtime could not start this.
        if self.settings.find_caller.is_some()
            && !self.upkeep.is_completed()
            && let Some(Ok(engine)) = self.engine.get()
        {
            self.start_upkeep(engine);
        }
        match *request.method() {
            Method::EVENTS_LIST => Box::pin(self.list(request, cx)),
            // Neither is passed on. A server behind a relay would take all the relay's callers for one.
            Method::EVENTS_SUBSCRIBE => Box::pin(self.subscribe(cx)),
            Method::EVENTS_UNSUBSCRIBE => Box::pin(self.unsubscribe(cx)),
            _ => self.next.call(request, cx),
        }
    }

    fn notify<'a: 'f, 'f>(&'a self, notification: Notification, cx: Context) -> BoxFuture<'f, ()>
    where
        Self: 'f,
    {
        self.next.notify(notification, cx)
    }

    fn attach(&self, endpoint: &EndpointHandle) -> Result<(), Error> {
        self.next.attach(endpoint)?;
        let engine = self.engine(Some(endpoint))?.clone();
        if engine.restorer.is_some() {
            self.start_upkeep(&engine);
        }
        // An endpoint that is dropped with no shutdown drops this work, and so stops the deliveries too.
        let stop_on_drop = engine.services.stopping.clone().drop_guard();
        endpoint.on_shutdown(async move {
            drop(stop_on_drop);
            engine.stop().await;
        });
        Ok(())
    }

    fn outline(&self) -> Outline {
        self.next.outline()
    }
}

impl Webhooks {
    /// The engine. A handler that is called with no endpoint gets one with no store.
    fn engine(&self, endpoint: Option<&EndpointHandle>) -> Result<&Arc<Engine>, Error> {
        let engine =
            self.engine.get_or_init(|| Engine::new(&self.settings, endpoint).map(Arc::new));
        engine.as_ref().map_err(Error::clone)
    }

    /// Starts the background work, once there is a runtime for it.
    fn start_upkeep(&self, engine: &Arc<Engine>) {
        if let Ok(runtime) = Handle::try_current() {
            self.upkeep.call_once(|| drop(runtime.spawn(upkeep::run(engine.clone()))));
        }
    }

    async fn subscribe(&self, cx: Context) -> Result<Reply, Error> {
        let engine = self.engine(None)?;
        self.start_upkeep(engine);
        if cx.caller().is_none() {
            self.require_extension(&cx).await?;
        }
        Reply::new(&engine.clone().subscribe(cx).await?)
    }

    async fn unsubscribe(&self, cx: Context) -> Result<Reply, Error> {
        if let Err(refusal) = self.engine(None)?.unsubscribe(&cx).await {
            self.require_extension(&cx).await?;
            return Err(refusal);
        }
        Ok(Reply::empty())
    }

    /// Refuses the method as unknown if the handler inside has no events, as a relay's server may not.
    async fn require_extension(&self, cx: &Context) -> Result<(), Error> {
        let list = Request::new(Method::EVENTS_LIST, &())?;
        match self.next.call(list, cx.clone()).await {
            Err(error) if error.code() == ErrorCode::METHOD_NOT_FOUND => {
                Err(Error::method_not_found(cx.received().method()))
            }
            _ => Ok(()),
        }
    }

    /// The list of the handler inside, in which exactly those event types have `webhook` that this caller can get by it.
    async fn list(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let has_identity = cx.caller().is_some();
        let reply = self.next.call(request, cx).await?;
        let Some(mut result) = Object::read(reply.json().as_str()) else { return Ok(reply) };
        let Some(events) = result.get("events") else { return Ok(reply) };
        let mut events: Vec<EventType> = serde_json::from_str(events)?;
        events.retain_mut(|event| offer_webhook(event, has_identity));
        result.set("events", serde_json::to_string(&events)?);
        // The list now depends on who asks.
        result.remove("cacheScope");
        Reply::new(&RawValue::from_string(result.write().into_owned())?)
    }
}

/// Adds or removes the mode, and says whether the event type can still be followed in any way.
fn offer_webhook(event: &mut EventType, has_identity: bool) -> bool {
    let can_be_read = event.offers(&DeliveryMode::PUSH) || event.offers(&DeliveryMode::POLL);
    let Some(modes) = &mut event.delivery else { return true };
    modes.retain(|mode| *mode != DeliveryMode::WEBHOOK);
    if has_identity && can_be_read {
        modes.push(DeliveryMode::WEBHOOK);
    }
    !modes.is_empty()
}
