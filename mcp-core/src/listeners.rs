//! Serving `subscriptions/listen`, for any handler that has changes to tell of.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use serde::Serialize;
use tokio::sync::Notify;

use crate::{
    call::Context,
    schema::protocol::{
        JsonObject, ListCapability, ListenParams, ServerCapabilities, SubscriptionFilter,
    },
    wire::{Change, Error, Method, Notification, Request, key, uri},
};
use parking_lot::Mutex;

/// The most resources that one session or one `subscriptions/listen` may follow.
pub const MAX_SUBSCRIPTIONS: usize = 1000;
/// The longest URI that is matched against templates or followed, in bytes.
pub const MAX_URI: usize = 8 * 1024;
/// How many of the URIs that a changed one is a part of are looked up.
pub const MAX_PARENTS: usize = 128;
/// A listener that is this far behind gets each further change only once.
const BACKLOG: usize = 64;
/// One that is this far behind is told of the resource that it follows, and not of each part of that.
const MAX_BACKLOG_BYTES: usize = 256 * 1024;

/// Every listener under each change that it wants, told apart by its address.
#[derive(Default)]
pub struct Listeners(Mutex<BTreeMap<(Change, usize), Wish>>);

struct Wish {
    listener: Arc<Listener>,
    /// The change in the listener's own spelling, if that is not the key's.
    spelled: Option<Box<Change>>,
}

impl Wish {
    fn grant(&self, key: &Change, is_addressed: bool) {
        self.listener.push(self.spelled.as_deref().unwrap_or(key), is_addressed);
    }
}

/// The key of a change, which is the same for all spellings of a URI.
fn normal(change: &Change) -> Change {
    match change {
        Change::Resource(uri) => Change::Resource(uri::normal(uri)),
        list => list.clone(),
    }
}

/// A change on its way to one listener.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Notice {
    pub change: Change,
    /// Whether it was announced to this listener's caller alone.
    pub is_addressed: bool,
}

struct Listener {
    /// The identity of its caller.
    caller: Option<Box<str>>,
    unsent: Mutex<Unsent>,
    wake: Notify,
}

#[derive(Default)]
struct Unsent {
    changes: VecDeque<Notice>,
    /// Those of them that came while the listener was behind.
    late: BTreeSet<Notice>,
    bytes: usize,
}

fn size(change: &Change) -> usize {
    size_of::<Change>() + if let Change::Resource(uri) = change { uri.len() } else { 0 }
}

/// One `subscriptions/listen`, which collects changes until it is dropped.
pub struct Listening<'a> {
    cx: &'a Context,
    listeners: &'a Listeners,
    listener: Arc<Listener>,
    wanted: Vec<Change>,
}

impl Listener {
    fn push(&self, change: &Change, is_addressed: bool) {
        let notice = Notice { change: change.clone(), is_addressed };
        let mut unsent = self.unsent.lock();
        let is_repeat = unsent.changes.len() >= BACKLOG
            && (unsent.changes.iter().take(BACKLOG).any(|early| *early == notice)
                || !unsent.late.insert(notice.clone()));
        if !is_repeat {
            unsent.bytes += size(change);
            unsent.changes.push_back(notice);
            self.wake.notify_one();
        }
    }

    fn pop(&self) -> Option<Notice> {
        let mut unsent = self.unsent.lock();
        let notice = unsent.changes.pop_front()?;
        unsent.late.remove(&notice);
        unsent.bytes -= size(&notice.change);
        Some(notice)
    }

    fn has_room_for(&self, change: &Change) -> bool {
        self.unsent.lock().bytes + size(change) <= MAX_BACKLOG_BYTES
    }
}

impl Listeners {
    /// Tells, once each, those who follow `change` or a resource that it is a part of.
    pub fn tell(&self, change: &Change) {
        self.tell_to(change, None);
    }

    /// The same, or with a `caller` only those of them who have that identity.
    pub fn tell_to(&self, change: &Change, caller: Option<&str>) {
        let key = normal(change);
        let is_addressed = caller.is_some();
        let wishes = self.0.lock();
        let wanting = |key: Change| {
            let all = wishes.range((key.clone(), 0)..=(key, usize::MAX));
            all.filter(|(_, wish)| !is_addressed || wish.listener.caller.as_deref() == caller)
        };
        let mut told = BTreeSet::new();
        for ((_, address), wish) in wanting(key.clone()) {
            told.insert(address);
            wish.grant(&key, is_addressed);
        }
        let Change::Resource(uri) = &key else { return };
        for parent in uri::parents(uri).take(MAX_PARENTS) {
            for ((whole, address), wish) in wanting(Change::Resource(parent.into())) {
                if !told.insert(address) {
                    continue;
                }
                if wish.listener.has_room_for(change) {
                    wish.listener.push(change, is_addressed)
                } else {
                    wish.grant(whole, is_addressed)
                }
            }
        }
    }

    /// Tells each listener that all it follows has changed.
    pub fn tell_everything(&self) {
        for ((key, _), wish) in self.0.lock().iter() {
            wish.grant(key, false);
        }
    }

    /// This comes before the acknowledgement, since the client may act on that at once.
    pub fn register<'a>(&'a self, agreed: &SubscriptionFilter, cx: &'a Context) -> Listening<'a> {
        let uris = agreed.resource_subscriptions.iter().flatten().cloned().map(Change::Resource);
        let listener = Arc::new(Listener {
            caller: cx.caller().map(|caller| caller.id().into()),
            unsent: Mutex::default(),
            wake: Notify::new(),
        });
        let wanted = lists(agreed).chain(uris).collect();
        let listening = Listening { cx, listeners: self, listener, wanted };
        let wishes = listening.wanted.iter().map(|change| Wish {
            listener: listening.listener.clone(),
            spelled: (normal(change) != *change).then(|| Box::new(change.clone())),
        });
        self.0.lock().extend(listening.keys().zip(wishes));
        listening
    }
}

impl Listening<'_> {
    pub async fn acknowledge(&self, agreed: Box<SubscriptionFilter>) -> Result<(), Error> {
        let params = ListenParams::new(*agreed).meta(tag(self.cx)?);
        self.cx.notify(Notification::new(Method::LISTEN_ACKNOWLEDGED, &params)?).await
    }

    pub async fn next(&self) -> Notice {
        loop {
            match self.listener.pop() {
                Some(notice) => return notice,
                None => self.listener.wake.notified().await,
            }
        }
    }

    pub async fn send(&self, change: Change) -> Result<(), Error> {
        self.cx.notify(notification(change, self.cx)?).await
    }

    fn keys(&self) -> impl Iterator<Item = (Change, usize)> {
        self.wanted.iter().map(|change| (normal(change), Arc::as_ptr(&self.listener).addr()))
    }
}

impl Drop for Listening<'_> {
    fn drop(&mut self) {
        let mut listeners = self.listeners.0.lock();
        self.keys().for_each(|key| drop(listeners.remove(&key)));
    }
}

/// The part of what a `subscriptions/listen` asks for that a server with these capabilities has.
pub fn agree(request: &Request, has: &ServerCapabilities) -> Result<SubscriptionFilter, Error> {
    let asked = request.params::<ListenParams>()?.notifications;
    let uris = asked.resource_subscriptions.unwrap_or_default();
    if uris.len() > MAX_SUBSCRIPTIONS || uris.iter().any(|uri| uri.len() > MAX_URI) {
        let message = format!(
            "A listener can follow {MAX_SUBSCRIPTIONS} resources, with URIs of {MAX_URI} bytes"
        );
        return Err(Error::invalid_params(message));
    }
    let both = |asked: Option<bool>, list: &Option<ListCapability>| {
        (asked? && list.as_ref()?.list_changed?).then_some(true)
    };
    let mut agreed = SubscriptionFilter::new();
    agreed.tools_list_changed = both(asked.tools_list_changed, &has.tools);
    agreed.prompts_list_changed = both(asked.prompts_list_changed, &has.prompts);
    agreed.resources_list_changed = both(asked.resources_list_changed, &has.resources);
    let can_subscribe = has.resources.as_ref().is_some_and(|it| it.subscribe == Some(true));
    agreed.resource_subscriptions = Some(uris).filter(|uris| !uris.is_empty() && can_subscribe);
    Ok(agreed)
}

/// The `_meta` of a subscription's notifications.
pub fn tag(cx: &Context) -> Result<JsonObject, Error> {
    Ok(JsonObject::from_iter([(
        key::SUBSCRIPTION_ID.into(),
        serde_json::to_value(cx.request_id())?,
    )]))
}

pub fn notification(change: Change, cx: &Context) -> Result<Notification, Error> {
    #[derive(Serialize)]
    struct Params {
        #[serde(rename = "_meta")]
        meta: JsonObject,
        #[serde(skip_serializing_if = "Option::is_none")]
        uri: Option<String>,
    }
    let (method, uri) = parts(change);
    Notification::new(method, &Params { meta: tag(cx)?, uri })
}

/// The method of a change's notification, and the URI in that.
pub fn parts(change: Change) -> (Method, Option<String>) {
    match change {
        Change::Tools => (Method::TOOLS_CHANGED, None),
        Change::Prompts => (Method::PROMPTS_CHANGED, None),
        Change::Resource(uri) => (Method::RESOURCE_UPDATED, Some(uri)),
        _ => (Method::RESOURCES_CHANGED, None),
    }
}

/// The lists that a filter asks about.
pub fn lists(filter: &SubscriptionFilter) -> impl Iterator<Item = Change> + use<> {
    let lists = [
        (filter.tools_list_changed, Change::Tools),
        (filter.prompts_list_changed, Change::Prompts),
        (filter.resources_list_changed, Change::Resources),
    ];
    lists.into_iter().filter_map(|(wanted, change)| wanted?.then_some(change))
}
