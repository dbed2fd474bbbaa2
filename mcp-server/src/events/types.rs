//! A server's event types: registering them, and starting the poll or the stream that names one.
//!
//! To a caller, an event type that a filter hides is the same as one that does not exist. A [*part*](crate::parts) is a
//! server that was merged into another, its *whole*.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::SystemTime,
};

use futures::FutureExt;
use mcp_core::{
    BoxError, Context, EndpointHandle, Error, Method, Reply, Request,
    lists::{self, List},
    protocol::{DeliveryMode, EventParams, EventType},
    schema::{derive, rules::ArgumentType},
};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::{
    emitted::AnyEmitter,
    feed::Start,
    occurrence::milliseconds,
    source::EventSource,
    stream::stream,
    subscription::{Check, Subscription},
};
use crate::{
    arguments::ArgumentReader,
    catalog::{Entry, Item, Listing},
    changes::Changes,
    filters::{Filters, PendingAnswers, Subject},
    parts::Part,
    registry::Registry,
    work::Work,
};

/// Reads a request's arguments, and makes its subscription under the name that the caller has used.
type Subscribe =
    dyn Fn(Arc<str>, &EventParams, Context) -> Result<Subscription, Error> + Send + Sync;

/// An event type in a server's list.
pub(crate) struct EventItem {
    /// The definition under the name that it has in this server.
    definition: Arc<EventType>,
    subscribe: Arc<Subscribe>,
    emitter: Option<Arc<dyn AnyEmitter>>,
    /// Where a store has the emitter's log. It is named for the server that has declared the type, and so is the same
    /// in every whole.
    log_key: Arc<str>,
    /// Is cancelled when the type is removed from this server, or from the part that it comes from.
    removed: CancellationToken,
}

impl Item for EventItem {
    fn list() -> &'static List {
        &lists::EVENTS
    }

    fn subject(&self, _: Option<&str>) -> Subject {
        Subject::Event(self.definition.clone())
    }

    fn copy_for_whole(&self, part: &Part) -> Self {
        let mut definition = EventType::clone(&self.definition);
        definition.name = part.name_in_whole(&definition.name);
        Self {
            definition: Arc::new(definition),
            subscribe: self.subscribe.clone(),
            emitter: self.emitter.clone(),
            log_key: self.log_key.clone(),
            removed: self.removed.child_token(),
        }
    }
}

impl EventItem {
    /// Attaches its emitter, if it has one. With a store, an emitter has one log, and a log one emitter.
    fn attach(&self, endpoint: &EndpointHandle) -> Result<(), Error> {
        let Some(emitter) = &self.emitter else { return Ok(()) };
        if endpoint.store().is_some() {
            endpoint.shared(LogOwners::default).claim(emitter, self)?;
        }
        if emitter.attach(endpoint, &self.log_key) {
            return Ok(());
        }
        let reason =
            "has the emitter of another type; with a store, give each type an emitter of its own";
        Err(Self::mistake(&self.definition.name, reason))
    }
}

/// The event types of one server.
#[derive(Clone)]
pub(crate) struct EventTypes {
    registry: Arc<Registry<EventItem>>,
    /// The endpoint that emitters are attached to: the first that has a store, or else the first.
    endpoint: Arc<Mutex<Option<EndpointHandle>>>,
}

impl EventTypes {
    pub(crate) fn new(filters: &Filters, changes: &Arc<Changes>) -> Self {
        Self { registry: Registry::new(filters, changes), endpoint: Arc::default() }
    }

    pub(crate) fn registry(&self) -> &Arc<Registry<EventItem>> {
        &self.registry
    }

    pub(crate) fn add<A>(
        &self,
        server_name: &str,
        definition: EventType,
        source: EventSource<A>,
    ) -> Result<(), Error>
    where
        A: DeserializeOwned + JsonSchema + Send + Sync + 'static,
    {
        let name = definition.name.clone();
        let reader = completed(definition, &source)
            .and_then(|definition| {
                ArgumentReader::new(definition, derive::accepted::<A>, &ArgumentType::of::<A>())
            })
            .map_err(|reason| EventItem::mistake(&name, reason))?;
        let definition = reader.definition().clone();
        let emitter = source.emitter.clone();
        let subscribe: Arc<Subscribe> = Arc::new(move |name, params, cx| {
            let given = params.arguments.as_ref().map_or("{}", |arguments| arguments.as_str());
            let arguments = Arc::new(reader.read::<A>(given, &cx)?);
            Ok(subscription_to(&source, name, arguments, params, cx))
        });
        let log_key = format!("events:{server_name}:{name}").into();
        let listing = Listing::new(&name, &*definition)?;
        self.registry.add(
            listing,
            EventItem {
                definition,
                subscribe,
                emitter,
                log_key,
                removed: CancellationToken::new(),
            },
        )
    }

    /// Removes an event type, ends its streams, and says whether it was there.
    pub(crate) fn remove(&self, name: &str) -> bool {
        let Some(entry) = self.registry.catalog().get(name) else { return false };
        let was_there = self.registry.remove(name);
        entry.item.removed.cancel();
        was_there
    }

    /// Attaches each emitter to `endpoint`, now and as they are added.
    pub(crate) fn attach(&self, endpoint: &EndpointHandle) -> Result<(), Error> {
        {
            let mut current = self.endpoint.lock();
            if current
                .as_ref()
                .is_none_or(|current| current.store().is_none() && endpoint.store().is_some())
            {
                *current = Some(endpoint.clone());
            }
        }
        for entry in self.registry.catalog().entries() {
            entry.item.attach(endpoint)?;
        }
        let current = self.endpoint.clone();
        self.registry.check_from_now_on(move |item| {
            let endpoint = current.lock().clone();
            endpoint.map_or(Ok(()), |endpoint| item.attach(&endpoint))
        })
    }

    /// Starts an `events/poll` or an `events/stream`. Webhooks are for a handler around the server.
    pub(crate) fn start(&self, request: &Request, cx: Context) -> Result<Work, Error> {
        let params: EventParams = request.params()?;
        let mode = match *request.method() {
            Method::EVENTS_POLL => DeliveryMode::POLL,
            Method::EVENTS_STREAM => DeliveryMode::PUSH,
            _ => DeliveryMode::WEBHOOK,
        };
        let entry = self
            .registry
            .catalog()
            .get(&params.name)
            .ok_or_else(|| EventItem::unknown(&params.name))?;
        let is_shown = self.check_shown(entry.clone(), cx.clone());
        Ok(Box::pin(async move {
            // Nothing else may be said of an event type to a caller from whom it is hidden.
            if let Some(pending) = is_shown() {
                pending.await?;
            }
            if !entry.item.definition.offers(&mode) {
                return Err(EventType::unsupported(&params.name, &mode).into());
            }
            let removed = entry.item.removed.clone();
            let serving = entry.start_in_own_server(cx, |item, cx| {
                let mut subscription =
                    (item.subscribe)(params.name.as_str().into(), &params, cx.clone())?;
                subscription.checks.push(is_shown);
                Ok::<_, Error>(serve(subscription, mode, params, removed, cx).boxed())
            })?;
            serving.await
        }))
    }

    /// The check that the filters show `entry` to the caller of `cx`.
    fn check_shown(&self, entry: Arc<Entry<EventItem>>, cx: Context) -> Check {
        let registry = self.registry.clone();
        Box::new(move || {
            let mut pending = PendingAnswers::default();
            let is_shown_so_far = registry.shows_so_far(&entry, &cx, &mut pending);
            if is_shown_so_far && pending.is_empty() {
                return None;
            }
            let unknown = EventItem::unknown(&entry.listing.name);
            Some(Box::pin(async move {
                if is_shown_so_far && pending.all_agree().await? {
                    Ok(())
                } else {
                    Err(unknown.into())
                }
            }))
        })
    }
}

/// Serves `subscription` by `mode`, once its caller has passed every check.
async fn serve(
    mut subscription: Subscription,
    mode: DeliveryMode,
    params: EventParams,
    removed: CancellationToken,
    cx: Context,
) -> Result<Reply, BoxError> {
    subscription.check().await?;
    if cx.is_trial_read() {
        return Ok(Reply::empty());
    }
    if mode == DeliveryMode::POLL {
        return subscription.poll(&params).await;
    }
    let name = subscription.name.clone();
    tokio::select! {
        biased;
        () = removed.cancelled() => Err(EventItem::unknown(&name).into()),
        Err(error) = stream(subscription, params.heartbeat_ms, cx) => Err(error),
    }
}

/// `definition`, with what its author has left out. An error ends a sentence about the event type.
fn completed<A>(mut definition: EventType, source: &EventSource<A>) -> Result<EventType, String> {
    let served = [DeliveryMode::PUSH, DeliveryMode::POLL];
    let modes = definition.delivery.get_or_insert_with(|| served.to_vec());
    if modes.is_empty() || modes.iter().any(|mode| !served.contains(mode)) {
        return Err(
            "must be delivered by push, poll or both; Webhooks adds webhooks to those".into()
        );
    }
    let schema = definition.payload_schema.get_or_insert_with(source.payload_schema);
    if schema.get("type").is_some_and(|kind| kind != "object") {
        return Err(
            "needs a payload that is a JSON object, such as a struct with named fields".into()
        );
    }
    Ok(definition)
}

/// The subscription to `source` that `params` ask for, with a check for each of the source's `allow` functions.
fn subscription_to<A: Send + Sync + 'static>(
    source: &EventSource<A>,
    name: Arc<str>,
    arguments: Arc<A>,
    params: &EventParams,
    cx: Context,
) -> Subscription {
    let mut checks: Vec<Check> = Vec::new();
    for allows in &source.allows {
        let allows = allows.clone();
        let cx = cx.clone();
        let arguments = arguments.clone();
        checks.push(Box::new(move || {
            Some(forbidden_unless(allows(cx.clone(), arguments.clone())).boxed())
        }));
    }
    // A limit on age means nothing to a subscription that starts now.
    let max_age = params.max_age_ms.filter(|_| params.cursor.is_some());
    let not_before = max_age
        .map(|age| milliseconds(SystemTime::now()).saturating_sub(age.max(0).unsigned_abs()));
    let feed = (source.open)(Start { cx, arguments, cursor: params.cursor.clone(), not_before });
    Subscription { name, feed, checks, poll_interval: source.poll_interval }
}

async fn forbidden_unless(is_allowed: Work<bool>) -> Result<(), BoxError> {
    if is_allowed.await? {
        return Ok(());
    }
    Err(Error::forbidden("This caller may not follow these events").into())
}

/// Which emitter has each log of one endpoint's store. Two that shared a log would get each other's events.
#[derive(Default)]
struct LogOwners(Mutex<BTreeMap<Arc<str>, LogOwner>>);

struct LogOwner {
    emitter: Weak<dyn AnyEmitter>,
    removed: CancellationToken,
}

impl LogOwners {
    fn claim(&self, emitter: &Arc<dyn AnyEmitter>, item: &EventItem) -> Result<(), Error> {
        let mut owners = self.0.lock();
        owners.retain(|_, owner| owner.emitter.strong_count() > 0 && !owner.removed.is_cancelled());
        let emitter = Arc::downgrade(emitter);
        let owner = owners
            .entry(item.log_key.clone())
            .or_insert(LogOwner { emitter: emitter.clone(), removed: item.removed.clone() });
        if owner.emitter.ptr_eq(&emitter) {
            return Ok(());
        }
        let reason = "has two emitters in servers of one name, which a store cannot tell apart; rename one server";
        Err(EventItem::mistake(&item.definition.name, reason))
    }
}
