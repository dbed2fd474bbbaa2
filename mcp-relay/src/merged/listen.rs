//! One listener for the changes of all parts, whichever those are by and by.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::Instant,
};

use super::{
    LISTS, Merged, Part, State,
    lists::capabilities,
    members::{text_of, with, with_param},
    resources::Owner,
};
use mcp_core::{
    Change, Context, Error, ErrorCode, Method, Notification, Reply, Request,
    exchange::Step,
    listeners::{agree, lists, notification, tag},
    protocol::{ListenParams, SubscriptionFilter},
    retry::Backoff,
    wire::uri,
};

/// A part's listener that has lasted this long is opened again with little delay.
const STABLE: Duration = Duration::from_secs(10);

/// What one listener wants of one part.
struct Follower {
    merged: Merged,
    part: Arc<Part>,
    request: Request,
    /// The resources, as the part knows them, that are wanted under their own URIs, and under aliases.
    plain: Vec<String>,
    aliased: Vec<String>,
    /// All that is wanted, as the listener names it.
    wanted: SubscriptionFilter,
    cx: Context,
    to: mpsc::Sender<Notification>,
}

fn is_within(uri: &str, wholes: &[String]) -> bool {
    let uri = uri::normal(uri);
    wholes.iter().any(|whole| uri.starts_with(&uri::normal(whole)))
}

impl Follower {
    /// Listens, and does so again whenever that ends, for as long as the part has anything to tell of.
    async fn run(self, acknowledged: oneshot::Sender<SubscriptionFilter>) {
        let (mut acknowledged, mut backoff) = (Some(acknowledged), Backoff::default());
        loop {
            let (handler, began) = (self.part.handler.clone(), Instant::now());
            let mut call = self.cx.listen_to(handler, self.request.clone());
            while let Step::Notified(said) = call.step().await {
                if *said.method() != Method::LISTEN_ACKNOWLEDGED {
                    self.pass_on(said).await;
                    continue;
                }
                let agreed =
                    said.params().map(|it: ListenParams| it.notifications).unwrap_or_default();
                let has_nothing = agreed == SubscriptionFilter::new();
                if acknowledged.take().is_none_or(|it| it.send(self.as_wanted(agreed)).is_err()) {
                    self.tell_of_everything().await;
                }
                if has_nothing {
                    return;
                }
            }
            acknowledged = None;
            let is_refusal = |error: Error| {
                use ErrorCode as Code;
                matches!(
                    error.code(),
                    Code::METHOD_NOT_FOUND | Code::INVALID_PARAMS | Code::LEGACY_RESOURCE_NOT_FOUND
                )
            };
            if call.into_reply().is_err_and(is_refusal) {
                return;
            }
            if began.elapsed() >= STABLE {
                backoff = Backoff::default();
            }
            backoff.wait(Duration::from_secs(1)).await;
        }
    }

    /// What the part has agreed to, in the listener's names.
    fn as_wanted(&self, mut agreed: SubscriptionFilter) -> SubscriptionFilter {
        let uris = agreed.resource_subscriptions.take().unwrap_or_default();
        let is_agreed = |own: &&String| is_within(own, &uris);
        let aliases = self.aliased.iter().filter(is_agreed).map(|own| self.part.alias(own));
        agreed.task_ids.iter_mut().flatten().for_each(|id| *id = self.part.prefixed(id));
        agreed.resource_subscriptions(
            self.plain.iter().filter(is_agreed).cloned().chain(aliases).collect::<Vec<_>>(),
        )
    }

    /// For all that may have changed while nobody listened.
    async fn tell_of_everything(&self) {
        let aliases = self.aliased.iter().map(|own| self.part.alias(own));
        let uris = self.plain.iter().cloned().chain(aliases).map(Change::Resource);
        for change in lists(&self.wanted).chain(uris).collect::<Vec<_>>() {
            if let Ok(notification) = notification(change, &self.cx) {
                let _ = self.to.send(notification).await;
            }
        }
    }

    async fn pass_on(&self, said: Notification) {
        let (method, params) = (said.method().clone(), said.raw_params());
        let renamed = match (&method, &params) {
            (&Method::TASK_CHANGED, Some(task)) => {
                let relinked = self.merged.relinked(task, &self.part, None, &self.cx);
                self.part.with_task_prefixed(relinked.as_ref().unwrap_or(task))
            }
            (&Method::RESOURCE_UPDATED, Some(params)) => {
                let own = text_of(params, "uri").filter(|own| is_within(own, &self.aliased));
                if own.as_ref().is_some_and(|own| is_within(own, &self.plain)) {
                    let _ = self.to.send(said.clone()).await;
                }
                own.and_then(|own| with(params, "uri", &self.part.alias(&own)).ok())
            }
            _ => None,
        };
        let renamed = renamed.and_then(|params| Notification::new(method, &params).ok());
        let _ = self.to.send(renamed.unwrap_or(said)).await;
    }
}

/// One `subscriptions/listen`.
struct Listener<'a> {
    merged: &'a Merged,
    request: Request,
    wanted: SubscriptionFilter,
    /// Where the wanted resources led when it began. A part that is replaced keeps those of its name.
    resources: Vec<Owner>,
    cx: &'a Context,
    to: mpsc::Sender<Notification>,
    /// Each on a task of its own, since a legacy session's listener is polled only while it has a stream.
    followers: BTreeMap<String, (Arc<Part>, JoinSet<()>)>,
}

impl Listener<'_> {
    /// Gives what the part agrees to, which fails if it cannot be listened to now.
    fn follow(&mut self, part: &Arc<Part>) -> oneshot::Receiver<SubscriptionFilter> {
        let (mut plain, mut aliased) = (Vec::new(), Vec::new());
        for owner in self.resources.iter().filter(|owner| owner.part.name == part.name) {
            if owner.is_alias {
                aliased.push(owner.own.clone());
            } else {
                plain.push(owner.own.clone());
            }
        }
        let own_id = |id: &String| part.unprefixed(id).map(String::from);
        let ids: Vec<_> = self.wanted.task_ids.iter().flatten().filter_map(own_id).collect();
        let mut filter = self.wanted.clone();
        filter.resource_subscriptions =
            Some([&plain[..], &aliased].concat()).filter(|it| !it.is_empty());
        filter.task_ids = Some(ids).filter(|ids| !ids.is_empty());

        let ((acknowledge, acknowledged), mut task) = (oneshot::channel(), JoinSet::new());
        match with_param(&self.request, "notifications", &filter) {
            Ok(request) if filter != SubscriptionFilter::new() => {
                let (part, wanted, cx, to) =
                    (part.clone(), self.wanted.clone(), self.cx.clone(), self.to.clone());
                let merged = self.merged.clone();
                task.spawn(
                    Follower { merged, part, request, plain, aliased, wanted, cx, to }
                        .run(acknowledge),
                );
            }
            _ => drop(acknowledge.send(SubscriptionFilter::new())),
        }
        self.followers.insert(part.name.clone(), (part.clone(), task));
        acknowledged
    }

    /// All lists are agreed to, since parts come and go, and of the rest what some part agrees to.
    async fn begin(&mut self) -> Result<SubscriptionFilter, Error> {
        let (merged, parts) = (self.merged, self.merged.parts(self.cx));
        let uris = self.wanted.resource_subscriptions.clone().unwrap_or_default();
        merged.learn_owners(&uris, &parts, &self.request, self.cx).await?;
        for uri in &uris {
            self.resources.extend(merged.owner(uri, &parts, self.cx).await);
        }
        let is_concerned = |part: &&Arc<Part>| {
            let has_task = |id: &String| part.unprefixed(id).is_some();
            lists(&self.wanted).next().is_some()
                || self.wanted.task_ids.iter().flatten().any(has_task)
                || self.resources.iter().any(|owner| owner.part.name == part.name)
        };
        let concerned: Vec<_> = parts.iter().filter(is_concerned).cloned().collect();
        let (state, mut agreed) = (merged.state.clone(), self.wanted.clone());
        let ask = |part: &Arc<Part>| {
            let acknowledged = self.follow(part);
            async { acknowledged.await.ok() }
        };
        // Its lists may have been left out meanwhile.
        let on_late = move |_: &Part, _| state.send_modify(State::change_every_list);
        let answers: Vec<_> = merged
            .gather(&concerned, |_| false, ask, on_late)
            .await
            .into_iter()
            .flatten()
            .collect();
        let keep = |wanted: &mut Option<Vec<String>>,
                    of: fn(&SubscriptionFilter) -> &Option<Vec<String>>| {
            let is_agreed = |one: &String| answers.iter().flat_map(of).any(|all| all.contains(one));
            wanted.iter_mut().for_each(|wanted| wanted.retain(is_agreed));
            wanted.take_if(|wanted| wanted.is_empty());
        };
        keep(&mut agreed.resource_subscriptions, |it| &it.resource_subscriptions);
        keep(&mut agreed.task_ids, |it| &it.task_ids);
        Ok(agreed)
    }

    /// Follows the parts that there are now.
    fn renew(&mut self) {
        let parts = self.merged.parts(self.cx);
        self.followers
            .retain(|_, (followed, _)| parts.iter().any(|part| Arc::ptr_eq(part, followed)));
        for part in &parts {
            if !self.followers.contains_key(&part.name) {
                drop(self.follow(part));
            }
        }
    }
}

impl Merged {
    pub(super) async fn listen(&self, request: Request, cx: &Context) -> Result<Reply, Error> {
        let mut wanted = agree(&request, &capabilities()?)?;
        wanted.task_ids = request.params::<ListenParams>()?.notifications.task_ids;
        let (mut state, (to, mut said)) = (self.state.subscribe(), mpsc::channel(16));
        let mut told = state.borrow().changes;
        let mut listener = Listener {
            merged: self,
            request,
            wanted,
            resources: Vec::new(),
            cx,
            to,
            followers: BTreeMap::new(),
        };
        let agreed = ListenParams::new(listener.begin().await?).meta(tag(cx)?);
        cx.notify(Notification::new(Method::LISTEN_ACKNOWLEDGED, &agreed)?).await?;
        loop {
            tokio::select! {
                Some(notification) = said.recv() => {
                    if cx.may_forward(&notification).await {
                        cx.notify(notification).await?;
                    }
                }
                Ok(()) = state.changed() => {
                    let changes = state.borrow_and_update().changes;
                    listener.renew();
                    for (index, change) in LISTS.into_iter().enumerate() {
                        if told[index] != changes[index] && lists(&listener.wanted).any(|it| it == change) {
                            cx.notify(notification(change, cx)?).await?;
                        }
                    }
                    told = changes;
                }
            }
        }
    }
}
