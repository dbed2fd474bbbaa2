//! A `subscriptions/listen` that follows tasks, beside whatever the handler inside tells of.

use std::{collections::BTreeMap, time::Duration};

use futures::future::{BoxFuture, OptionFuture};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::{
    Tasks,
    record::{Record, State, TaskId},
    tool::require,
    watchers::Listening,
};
use mcp_core::{
    Context, Error, Method, Notification, Reply, Request,
    exchange::{Detached, Step},
    listeners::{MAX_SUBSCRIPTIONS, tag},
    protocol::{ListenParams, SubscriptionFilter},
};

/// How often the tasks are read unasked, since nothing announces that a replica has died.
const RECHECK: Duration = Duration::from_secs(5);

/// The tasks that can still change, each with the revision that was last sent.
type Followed = BTreeMap<TaskId, Option<u64>>;

impl Tasks {
    pub(super) fn listen(
        &self,
        request: Request,
        cx: Context,
    ) -> BoxFuture<'_, Result<Reply, Error>> {
        match request.params::<ListenParams>() {
            Ok(params)
                if params.notifications.task_ids.as_ref().is_some_and(|it| !it.is_empty()) =>
            {
                Box::pin(self.listen_to_tasks(params, cx))
            }
            _ => self.next.call(request, cx),
        }
    }

    async fn listen_to_tasks(&self, mut params: ListenParams, cx: Context) -> Result<Reply, Error> {
        require(&cx)?;
        let asked = params.notifications.task_ids.take().unwrap_or_default();
        if asked.len() > MAX_SUBSCRIPTIONS {
            return Err(Error::invalid_params(format!(
                "A listener can follow {MAX_SUBSCRIPTIONS} tasks"
            )));
        }
        let (mut ours, mut followed) = (Vec::new(), Followed::new());
        for text in asked {
            let found = match TaskId::parse(&text) {
                Some(id) => self.engine().read(id, &cx).await?.map(|record| (id, record.state)),
                None => None,
            };
            match found {
                // Nothing tells us when it changes, so its caller polls.
                Some((_, State::Elsewhere { .. })) => {}
                Some((id, _)) => ours.extend(followed.insert(id, None).is_none().then_some(text)),
                None => params.notifications.task_ids.get_or_insert_default().push(text),
            }
        }
        let listening = self.engine().watchers.listen(followed.keys().copied().collect());

        let (mut inner, mut agreed) = (None, SubscriptionFilter::new());
        if params.notifications != agreed {
            let request = Request::new(Method::LISTEN, &params)?;
            let mut call = cx.detach(self.next.clone(), request, Default::default());
            let Step::Notified(acknowledgement) = call.step().await else {
                return call.into_reply();
            };
            (inner, agreed) = (Some(call), acknowledgement.params::<ListenParams>()?.notifications);
        }
        agreed.task_ids.get_or_insert_default().extend(ours);
        let acknowledgement = ListenParams::new(agreed).meta(tag(&cx)?);
        cx.notify(Notification::new(Method::LISTEN_ACKNOWLEDGED, &acknowledgement)?).await?;
        tokio::select! {
            Some(outcome) = OptionFuture::from(inner.map(|call| pass_on(call, &cx))) => outcome,
            outcome = self.tell(followed, listening, &cx) => outcome,
        }
    }

    /// Sends each task as it stands, and again whenever it has changed. A slow reader misses steps between.
    async fn tell(
        &self,
        mut followed: Followed,
        listening: Listening<'_>,
        cx: &Context,
    ) -> Result<Reply, Error> {
        let mut recheck = interval_at(Instant::now() + RECHECK, RECHECK);
        recheck.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut changed: Vec<_> = followed.keys().copied().collect();
        loop {
            for id in changed {
                let Some(sent) = followed.get(&id).copied() else { continue };
                // A store that is away is tried again at the next check.
                let Ok(record) = self.engine().read(id, cx).await else { continue };
                match &record {
                    Some(record) if !record.state.is_final() => {
                        followed.insert(id, Some(record.revision))
                    }
                    _ => followed.remove(&id),
                };
                let is_news = |it: &Record| it.state.is_final() || Some(it.revision) != sent;
                if let Some(record) = record.filter(is_news) {
                    let mut task = record.into_task(id, &self.settings)?;
                    task.meta.get_or_insert_default().extend(tag(cx)?);
                    cx.notify(Notification::new(Method::TASK_CHANGED, &task)?).await?;
                }
            }
            let is_shared = self.engine().replicas().is_some();
            changed = tokio::select! {
                changed = listening.changed() => changed.into_iter().collect(),
                _ = recheck.tick(), if is_shared && !followed.is_empty() => followed.keys().copied().collect(),
            };
        }
    }
}

async fn pass_on(mut call: Detached, cx: &Context) -> Result<Reply, Error> {
    while let Step::Notified(notification) = call.step().await {
        cx.notify(notification).await?;
    }
    call.into_reply()
}
