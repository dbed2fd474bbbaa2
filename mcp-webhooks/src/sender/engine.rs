//! Answering `events/subscribe` and `events/unsubscribe`, and starting the task of each subscription.
//!
//! A subscription runs where its latest refresh was taken, since only that replica has the subscriber's key and data.
//! All that starts or ends one subscription in this process takes turns.

use std::{sync::Arc, time::Duration};

use mcp_core::{
    Caller, Context, EndpointHandle, Error, ErrorCode, ErrorKind,
    budget::{Budget, Gauge, Holder, Limited, Portion},
    protocol::{DeliveryMode, EventParams, EventType, SubscribeEventsResult},
};
use serde::Serialize;
use tokio::sync::oneshot;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    grant::grant,
    key::Key,
    limits::Slots,
    poster::Poster,
    record::{Progress, Record, Terms},
    replicas::Replicas,
    running::{Command, Running},
    settings::Settings,
    source::Opened,
    subscriber::Restorer,
    subscription::{Services, Subscription},
    turns::Turns,
    verification::Verifier,
};
use crate::delivery::Secret;

pub(super) struct Engine {
    pub(super) services: Arc<Services>,
    /// Present if there is a store, and the author has said how to restore a caller.
    pub(super) restorer: Option<Restorer>,
    verifier: Verifier,
    subscriptions: Arc<Gauge>,
    turns: Turns,
    tasks: TaskTracker,
}

/// An `events/subscribe` whose caller may have the events, and whose URL wants them.
struct Accepted {
    opened: Opened,
    /// The record that it makes if the subscription is new.
    record: Record,
    grant: Duration,
    portion: Option<Portion>,
}

impl Engine {
    pub(super) fn new(
        settings: &Settings,
        endpoint: Option<&EndpointHandle>,
    ) -> Result<Self, Error> {
        let store = endpoint.and_then(EndpointHandle::store);
        let restorer = match (&settings.find_caller, endpoint) {
            (Some(find_caller), Some(endpoint)) if store.is_some() => {
                Some(Restorer { find_caller: find_caller.clone(), endpoint: endpoint.clone() })
            }
            _ => None,
        };
        let services = Services {
            poster: Poster::new(settings)?,
            slots: Slots::new(),
            running: Running::default(),
            replicas: store.map(|store| Replicas::new(store.clone(), restorer.is_some())),
            stopping: CancellationToken::new(),
        };
        let budget = endpoint.map_or_else(Budget::default, |endpoint| endpoint.budget().clone());
        Ok(Self {
            services: Arc::new(services),
            restorer,
            verifier: Verifier::default(),
            subscriptions: budget.gauge(Limited::Webhooks, settings.max_subscriptions),
            turns: Turns::default(),
            tasks: TaskTracker::new(),
        })
    }

    pub(super) async fn subscribe(
        self: Arc<Self>,
        cx: Context,
    ) -> Result<SubscribeEventsResult, Error> {
        let accepted = self.accept(cx.lasting()).await?;
        // On a task of its own, so that a cancelled request leaves no record that names an owner who does not deliver.
        let tasks = self.tasks.clone();
        let started = tasks.spawn(async move { self.refresh_or_start(accepted).await });
        started.await.map_err(Error::other)?
    }

    /// Checks all that can refuse a subscription. The URL comes last, so that no refused caller can have it posted to.
    async fn accept(&self, cx: Context) -> Result<Accepted, Error> {
        let (key, params) = Key::read(&cx)?;
        let key_expiry = cx.caller().and_then(Caller::expiry);
        let secret = secret_in(&params)?;
        let id = key.id()?;
        let is_here = self.services.running.get(&id).is_some();
        let portion = if is_here { None } else { Some(self.take_portion(&key)?) };

        let opened = match open_as_asked(cx).await {
            Ok(opened) => opened,
            Err(error) if error.code() == ErrorCode::FORBIDDEN => {
                self.end(&id, Some(error.clone())).await?;
                return Err(error);
            }
            Err(error) => return Err(error),
        };

        let grant = grant(params.ttl_ms, self.restorer.is_some(), key_expiry);
        let owner = self.services.replicas.as_ref().map(|replicas| replicas.id);
        let progress = Progress::default();
        let record = Record { id, key, terms: Terms::new(secret.reveal(), grant), progress, owner };
        if !is_here && !self.services.has(&record.id).await? {
            let destination = record.destination()?;
            let Services { poster, slots, .. } = &*self.services;
            self.verifier.verify(poster, slots, &record.key.caller, &destination).await?;
        }
        Ok(Accepted { opened, record, grant, portion })
    }

    fn take_portion(&self, key: &Key) -> Result<Portion, Error> {
        let portion = self.subscriptions.take(1, Some(Holder::identity(&key.caller)));
        portion.map_err(|error| EventType::too_many_subscriptions(error.to_string()))
    }

    async fn refresh_or_start(
        &self,
        mut accepted: Accepted,
    ) -> Result<SubscribeEventsResult, Error> {
        let id = accepted.record.id.clone();
        let _turn = self.turns.wait_for(&id).await;
        if let Some(commands) = self.services.running.get(&id) {
            let cx = accepted.opened.cx.clone();
            let (reply, replied) = oneshot::channel();
            let refresh = Command::Refresh {
                opened: Box::new(accepted.opened.after_overlap().await),
                terms: accepted.record.terms.clone(),
                grant: accepted.grant,
                reply,
            };
            let _ = commands.send(refresh).await;
            match replied.await {
                Ok(outcome) => return outcome,
                Err(_) => commands.closed().await,
            }
            // The subscription has ended meanwhile, and has taken the source with it.
            accepted.opened = open_as_asked(cx).await?;
        }
        self.start(accepted).await
    }

    /// Starts a subscription that does not run here. It goes on from its stored watermark, if it has a record.
    async fn start(&self, accepted: Accepted) -> Result<SubscribeEventsResult, Error> {
        let Accepted { opened, mut record, grant, portion } = accepted;
        if self.services.stopping.is_cancelled() {
            return Err(Error::new(ErrorKind::Closed, "The server is stopping; try again"));
        }
        let portion = match portion {
            Some(portion) => portion,
            None => self.take_portion(&record.key)?,
        };
        record.progress.watermark = place_before(&opened)?;
        let inbox = self.services.running.add(&record.id);
        let earlier = match &self.services.replicas {
            Some(replicas) => replicas.claim(&record, grant).await?,
            None => None,
        };
        if let Some(earlier) = &earlier {
            record = record.continuing(earlier);
        }
        let mut subscription = Subscription::new(self.services.clone(), record, grant);
        let result = if earlier.is_some() {
            subscription.refresh(opened)?
        } else {
            subscription.begin(opened)?
        };
        self.tasks.spawn(subscription.run(inbox, portion));
        Ok(result)
    }

    /// Goes on with a subscription whose owner has gone, unless another replica does.
    pub(super) async fn adopt(&self, orphan: &Record) -> Result<(), Error> {
        let (Some(replicas), Some(restorer)) = (&self.services.replicas, &self.restorer) else {
            return Ok(());
        };
        let _turn = self.turns.wait_for(&orphan.id).await;
        if let Some(commands) = self.services.running.get(&orphan.id) {
            if replicas.load(&orphan.id).await?.is_some_and(|now| now.owner == Some(replicas.id)) {
                return Ok(());
            }
            // This replica was the owner once, and has not noticed that another took over.
            let _ = commands.send(Command::End(None)).await;
            commands.closed().await;
        }
        let portion = self.take_portion(&orphan.key)?;
        let inbox = self.services.running.add(&orphan.id);
        let Some(record) = replicas.adopt(orphan).await? else { return Ok(()) };
        let time_left = record.terms.expires.left();
        let mut subscription = Subscription::new(self.services.clone(), record, time_left);
        subscription.restore(restorer.clone());
        self.tasks.spawn(subscription.run(inbox, portion));
        Ok(())
    }

    pub(super) async fn unsubscribe(&self, cx: &Context) -> Result<(), Error> {
        #[derive(Serialize)]
        struct Missing {
            kind: &'static str,
        }

        let (key, _) = Key::read(cx)?;
        if self.end(&key.id()?, None).await? {
            return Ok(());
        }
        Err(Error::protocol(ErrorCode::NOT_FOUND, "There is no such subscription")
            .with_data(&Missing { kind: "subscription" }))
    }

    /// Ends a subscription wherever it runs, and says whether there was one. If it runs here, it posts the `error`.
    async fn end(&self, id: &str, error: Option<Error>) -> Result<bool, Error> {
        let _turn = self.turns.wait_for(id).await;
        let mut has_ended = false;
        if let Some(commands) = self.services.running.get(id) {
            has_ended = commands.send(Command::End(error)).await.is_ok();
            commands.closed().await;
        }
        if let Some(replicas) = &self.services.replicas {
            has_ended |= replicas.end(id, |_| true).await?;
        }
        Ok(has_ended)
    }

    /// Stops all deliveries, and leaves the subscriptions to other replicas.
    pub(super) async fn stop(&self) {
        self.services.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        if let Some(replicas) = &self.services.replicas {
            // If this fails, the lease runs out.
            let _ = replicas.leave().await;
        }
    }
}

/// Opens the source that the `events/subscribe` of `cx` asks for.
async fn open_as_asked(cx: Context) -> Result<Opened, Error> {
    let params: EventParams = cx.received().params()?;
    Opened::new(cx, params.cursor, params.max_age_ms).await
}

/// The watermark of a new subscription. It lies before the events and the gap that its source has brought first.
fn place_before(opened: &Opened) -> Result<Option<String>, Error> {
    let EventParams { cursor: asked_from, .. } = opened.cx.received().params()?;
    let first = &opened.first;
    Ok(match &first.cursor {
        Some(_) if !first.events.is_empty() => asked_from,
        Some(_) if first.follows_gap && asked_from.is_some() => asked_from,
        cursor => cursor.clone(),
    })
}

fn secret_in(params: &EventParams) -> Result<Secret, Error> {
    let delivery = params.delivery.as_ref();
    if let Some(mode) = delivery.and_then(|delivery| delivery.mode.as_ref())
        && *mode != DeliveryMode::WEBHOOK
    {
        return Err(Error::invalid_params("Invalid params: delivery.mode must be webhook"));
    }
    delivery.and_then(|delivery| delivery.secret.as_deref()).unwrap_or_default().parse()
}
