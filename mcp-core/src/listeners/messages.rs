//! The messages of a subscription: what its request asks for, and the notifications that it is sent.
//!
//! Every notification carries the id of the `subscriptions/listen` request, by which the client routes it.

use serde::Serialize;

use super::{MAX_SUBSCRIPTIONS, MAX_URI};
use crate::{
    call::Context,
    schema::protocol::{
        JsonObject, ListCapability, ListenParams, ServerCapabilities, SubscriptionFilter,
    },
    wire::{Change, Error, Notification, Request, key},
};

/// The part of what a `subscriptions/listen` asks for that a server with these `capabilities` can serve.
///
/// It fails for a request that is malformed, or goes beyond [`MAX_SUBSCRIPTIONS`] or [`MAX_URI`].
pub fn agree(
    request: &Request,
    capabilities: &ServerCapabilities,
) -> Result<SubscriptionFilter, Error> {
    let asked = request.params::<ListenParams>()?.notifications;
    let uris = asked.resource_subscriptions.unwrap_or_default();
    if uris.len() > MAX_SUBSCRIPTIONS || uris.iter().any(|uri| uri.len() > MAX_URI) {
        let message = format!(
            "A listener can follow {MAX_SUBSCRIPTIONS} resources, with URIs of {MAX_URI} bytes"
        );
        return Err(Error::invalid_params(message));
    }
    let ServerCapabilities { tools, prompts, resources, .. } = capabilities;
    let mut agreed = SubscriptionFilter::new();
    agreed.tools_list_changed = agree_on_list(asked.tools_list_changed, tools);
    agreed.prompts_list_changed = agree_on_list(asked.prompts_list_changed, prompts);
    agreed.resources_list_changed = agree_on_list(asked.resources_list_changed, resources);
    agreed.events_list_changed = agree_on_list(asked.events_list_changed, &capabilities.events());
    let can_subscribe = resources.as_ref().is_some_and(|list| list.subscribe == Some(true));
    if can_subscribe && !uris.is_empty() {
        agreed.resource_subscriptions = Some(uris);
    }
    Ok(agreed)
}

/// One list's flag in the agreed filter: set if the client has asked and the server tells of changes to that list,
/// and otherwise absent.
fn agree_on_list(asked: Option<bool>, capability: &Option<ListCapability>) -> Option<bool> {
    let tells_of_changes = capability.as_ref().is_some_and(|list| list.list_changed == Some(true));
    if asked == Some(true) && tells_of_changes { Some(true) } else { None }
}

/// The changes of lists that `filter` asks to hear of.
pub fn lists(filter: &SubscriptionFilter) -> impl Iterator<Item = Change> + use<> {
    let flags = [
        (filter.tools_list_changed, Change::Tools),
        (filter.prompts_list_changed, Change::Prompts),
        (filter.resources_list_changed, Change::Resources),
        (filter.events_list_changed, Change::Events),
    ];
    flags.into_iter().filter(|(flag, _)| *flag == Some(true)).map(|(_, change)| change)
}

/// The `_meta` for the notifications of the request that `cx` serves, which stays open. It holds that request's id.
pub fn tag(cx: &Context) -> Result<JsonObject, Error> {
    let id = serde_json::to_value(cx.request_id())?;
    Ok(JsonObject::from_iter([(key::SUBSCRIPTION_ID.into(), id)]))
}

/// The notification that tells of `change`, for the `subscriptions/listen` that `cx` serves.
pub fn notification(change: Change, cx: &Context) -> Result<Notification, Error> {
    #[derive(Serialize)]
    struct Params<'a> {
        #[serde(rename = "_meta")]
        meta: JsonObject,
        #[serde(skip_serializing_if = "Option::is_none")]
        uri: Option<&'a str>,
    }

    Notification::new(change.method(), &Params { meta: tag(cx)?, uri: change.uri() })
}
