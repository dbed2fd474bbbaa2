//! Change notifications for legacy clients, taken from `subscriptions/listen` calls that the
//! endpoint makes for them: one for the lists, and one for each resource.
//!
//! The calls are polled only while the session has somewhere to write. Until then changes wait in
//! the handler, so a session with no stream costs no task and loses nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
    task::{self, Poll, Waker},
};

use bytes::Bytes;
use futures::{StreamExt, stream::SelectAll};

use super::{
    Endpoint, Quota,
    exchange::{Exchange, Peer},
};
use crate::{
    call::{Context, Envelope, Negotiated, outbox::End},
    listeners::{self, MAX_SUBSCRIPTIONS, MAX_URI},
    schema::protocol::{ListenParams, ResourceParams, SubscriptionFilter},
    wire::{Change, Error, ErrorCode, Message, Method, Reply, Request},
};
use parking_lot::Mutex;

/// A call runs the user's code when it is polled or dropped, and that code may use the session. So
/// neither is ever done under the lock.
#[derive(Default)]
pub(super) struct Subscriptions(Mutex<State>);

#[derive(Default)]
struct State {
    list_call: Option<Context>,
    resource_calls: BTreeMap<String, Context>,
    /// Absent while they are being polled, and until there is one, since an empty set takes the memory of
    /// one member.
    acknowledged: Option<SelectAll<Box<Exchange>>>,
    reader: Option<Waker>,
    /// Counts the calls that have been ended from outside, for a reader that has them meanwhile.
    ended: u64,
    /// How many of those may still be among the acknowledged.
    unswept: usize,
    /// The lists that the handler has agreed to tell of.
    lists: Vec<Change>,
}

/// The same for every session.
static LISTEN_TO_LISTS: LazyLock<Result<Request, Error>> = LazyLock::new(|| {
    let tools = SubscriptionFilter::new().tools_list_changed(true);
    listen_to(tools.prompts_list_changed(true).resources_list_changed(true))
});

fn listen_to(filter: SubscriptionFilter) -> Result<Request, Error> {
    Request::new(Method::LISTEN, &ListenParams::new(filter))
}

fn is_running(call: &Context) -> bool {
    call.output().outbox.end().is_none()
}

impl Subscriptions {
    pub(super) fn poll_next(&self, task: &mut task::Context<'_>) -> Poll<Bytes> {
        let (listens, ended) = {
            let mut state = self.0.lock();
            state.reader = Some(task.waker().clone());
            (state.acknowledged.take(), state.ended)
        };
        let Some(mut listens) = listens else { return Poll::Pending };
        let next = loop {
            match listens.poll_next_unpin(task) {
                Poll::Ready(Some(item)) if item.is_response() => {}
                Poll::Ready(Some(item)) => break Poll::Ready(item.into_frame()),
                _ => break Poll::Pending,
            }
        };
        let mut state = self.0.lock();
        let is_reader = state.reader.as_ref().is_some_and(|it| it.will_wake(task.waker()));
        if is_reader && state.ended == ended && state.acknowledged.is_none() {
            state.acknowledged = Some(listens);
        } else {
            drop(state);
            self.keep(listens);
        }
        next
    }

    /// Has those polled that are still wanted.
    fn keep(&self, listens: impl IntoIterator<Item = Box<Exchange>>) {
        let mut unwanted = Vec::new();
        let mut state = self.0.lock();
        for listen in listens {
            if listen.context().is_some_and(|cx| !cx.is_cancelled()) {
                state.acknowledged.get_or_insert_default().push(listen);
            } else {
                unwanted.push(listen);
            }
        }
        let reader = state.reader.take();
        drop(state);
        reader.into_iter().for_each(Waker::wake);
    }

    /// Ends the calls that `take` takes out.
    fn end(&self, take: impl FnOnce(&mut State) -> Vec<Context>) {
        let mut state = self.0.lock();
        let over = take(&mut state);
        over.iter().for_each(|cx| cx.output().outbox.close(End::Cancelled));
        state.unswept += over.len();
        // A sweep goes through all the others, so among many it waits until it is worth that.
        if over.is_empty() || state.unswept * 16 < state.resource_calls.len() {
            return;
        }
        (state.ended, state.unswept) = (state.ended + 1, 0);
        let listens = state.acknowledged.take();
        drop(state);
        // They are dropped here, since nothing may be polling.
        self.keep(listens.into_iter().flatten());
    }

    pub(super) fn clear(&self) {
        self.end(|state| {
            state.lists.clear();
            std::mem::take(&mut state.resource_calls)
                .into_values()
                .chain(state.list_call.take())
                .collect()
        });
    }

    pub(super) fn followed(&self) -> Vec<Change> {
        let state = self.0.lock();
        state
            .lists
            .iter()
            .cloned()
            .chain(state.resource_calls.keys().cloned().map(Change::Resource))
            .collect()
    }

    /// Ends the call for `uri`, if there is one.
    pub(super) fn unsubscribe(&self, uri: String) {
        self.end(|state| state.resource_calls.remove(&uri).into_iter().collect());
    }

    /// Makes the call for `uri` unless it is there already. This is done as the request is read, so
    /// that subscribing and unsubscribing take effect in their order.
    fn open(
        &self,
        endpoint: &Endpoint,
        negotiated: &Negotiated,
        envelope: &Envelope,
        uri: Option<String>,
    ) -> Result<Option<Exchange>, Error> {
        let mut state = self.0.lock();
        let known =
            uri.as_ref().map_or(state.list_call.as_ref(), |uri| state.resource_calls.get(uri));
        if known.is_some_and(is_running) {
            return Ok(None);
        }
        if state.resource_calls.len() >= MAX_SUBSCRIPTIONS {
            state.resource_calls.retain(|_, call| is_running(call));
        }
        if state.resource_calls.len() >= MAX_SUBSCRIPTIONS {
            let message = format!("A session can follow at most {MAX_SUBSCRIPTIONS} resources");
            return Err(Error::protocol(ErrorCode::OVERLOADED, message));
        }
        let request = match &uri {
            Some(uri) => listen_to(SubscriptionFilter::new().resource_subscriptions([uri.clone()])),
            None => LISTEN_TO_LISTS.clone(),
        }?;
        let listen = endpoint.context(
            Some(0.into()),
            request,
            negotiated.clone(),
            envelope.without_headers(),
        );
        let exchange = Exchange::start(endpoint, listen.clone(), None, Quota::Listen, |cx| {
            endpoint.clone().listen(cx)
        })
        .map_err(|refusal| refusal.error)?;
        match uri {
            Some(uri) => state.resource_calls.insert(uri, listen),
            None => state.list_call.replace(listen),
        };
        Ok(Some(exchange))
    }
}

/// Keeps a call once the handler has acknowledged it, and returns what it has agreed to send.
async fn adopt(peer: &Peer, mut listen: Exchange) -> Result<Option<SubscriptionFilter>, Error> {
    // With no frame, it was cancelled by a later unsubscribe.
    let Some(first) = listen.next().await else { return Ok(None) };
    let agreed: ListenParams = match peer.endpoint().decode(first.into_frame()) {
        Ok(Message::Notification(ack)) if *ack.method() == Method::LISTEN_ACKNOWLEDGED => {
            ack.params()?
        }
        Ok(Message::Response(_, Err(error))) => return Err(error),
        _ => return Err(Error::other("subscriptions/listen was not acknowledged")),
    };
    if agreed.notifications != SubscriptionFilter::new() && !peer.is_finished() {
        peer.subscriptions().0.lock().lists.extend(listeners::lists(&agreed.notifications));
        peer.subscriptions().keep([Box::new(listen)]);
    }
    Ok(Some(agreed.notifications))
}

pub(super) async fn follow_lists(cx: &Context, peer: &Peer) -> Result<(), Error> {
    match peer.subscriptions().open(
        peer.endpoint(),
        &cx.origin().negotiated,
        &cx.origin().envelope,
        None,
    )? {
        Some(listen) => adopt(peer, listen).await.map(drop),
        None => Ok(()),
    }
}

/// Follows the lists and these resources, and no others.
pub(super) fn follow_exactly(
    peer: Peer,
    negotiated: &Negotiated,
    uris: BTreeSet<String>,
) -> impl Future<Output = ()> + use<> {
    let (subscriptions, envelope) = (peer.subscriptions(), peer.envelope());
    subscriptions.end(|state| {
        let unwanted = state.resource_calls.extract_if(.., |uri, _| !uris.contains(uri));
        unwanted.map(|(_, call)| call).collect()
    });
    let wanted = [None].into_iter().chain(uris.into_iter().map(Some));
    let listens: Vec<_> = wanted
        .filter_map(|uri| subscriptions.open(peer.endpoint(), negotiated, &envelope, uri).ok()?)
        .collect();
    async move {
        for listen in listens {
            if let Err(error) = adopt(&peer, listen).await {
                tracing::debug!("a subscription was not taken up: {error}");
            }
        }
    }
}

pub(super) fn subscribe(cx: Context, peer: Peer) -> impl Future<Output = Result<Reply, Error>> {
    let listen = cx.received().params().and_then(|ResourceParams { uri, .. }| {
        match cx.origin().negotiated.handshake {
            Some(_) if uri.len() > MAX_URI => Err(Error::invalid_params(format!(
                "A URI that is followed can have {MAX_URI} bytes"
            ))),
            Some(_) => peer.subscriptions().open(
                peer.endpoint(),
                &cx.origin().negotiated,
                &cx.origin().envelope,
                Some(uri),
            ),
            None => Err(Error::invalid_request("Subscriptions need a session; turn off stateless")),
        }
    });
    async move {
        if let Some(listen) = listen?
            && adopt(&peer, listen)
                .await?
                .is_some_and(|agreed| agreed.resource_subscriptions.is_none())
        {
            return Err(Error::method_not_found(&Method::RESOURCES_SUBSCRIBE));
        }
        Ok(Reply::empty())
    }
}
