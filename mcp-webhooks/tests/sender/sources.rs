//! Event types of every kind: with only poll, with no replay, removed, renamed, and behind a relay.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use mcp_transports::{
    Client, Error, Merged, Method, Notification, Relay, Reply, Request, async_trait,
    memory::InMemory,
    protocol::{DeliveryMode, EventType},
};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_type_with_only_poll_is_polled() {
    let hook = hook().await;
    let notes = Notes::new();
    let polled = EventType::new("note").delivery([DeliveryMode::POLL]);
    let site = Site::new(webhooks(Server::new("s", "1").event_with(polled, notes.source()), &hook));
    let start = site.result("ada", subscribe(&hook)).await["cursor"].take();
    let all: Vec<_> = (0..100).map(|number| number.to_string()).collect();
    for text in &all {
        notes.write(text).await;
    }
    assert_eq!(posted_within(5, &hook).await, all);

    // The first poll has events, which the result's cursor must not pass.
    let replay = hook.subscribe("note", "/again", json!({"cursor": start}));
    assert_eq!(site.result("ada", replay).await["cursor"], start);
    assert_eq!(posted_within(5, &hook).await, all);
}

#[tokio::test(start_paused = true)]
async fn a_type_that_is_removed_terminates_its_subscriptions() {
    let hook = hook().await;
    let server = Notes::new().server();
    let site = Site::new(webhooks(server.clone(), &hook));
    site.result("ada", subscribe(&hook)).await;
    assert!(server.remove_event("note"));
    let error = hook.next().await.body["error"].take();
    assert!(error["code"] == -32023 && error["data"]["kind"] == "event", "{error}");
    assert_error(&site.call("ada", hook.unsubscribe("note", "/")).await, -32023, "subscription");
}

/// Has a type with no replay, whose streams send `events` events and then end, and a type with only webhooks.
struct Forgetful {
    streams: AtomicUsize,
    events: usize,
}

#[async_trait]
impl Handler for Forgetful {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        match (request.method().clone(), request.name().as_deref()) {
            (Method::EVENTS_LIST, _) => Reply::new(&json!({"events": [
                {"name": "note", "delivery": ["webhook", "push"], "ours": 1},
                {"name": "theirs", "delivery": ["webhook"]},
            ]})),
            (Method::EVENTS_STREAM, Some("note")) if cx.is_trial_read() => Ok(Reply::empty()),
            (Method::EVENTS_STREAM, Some("note")) => {
                let stream = self.streams.fetch_add(1, SeqCst);
                cx.notify(Notification::new(Method::EVENTS_ACTIVE, &json!({}))?).await?;
                for number in 0..self.events {
                    let text = format!("{stream}.{number}");
                    let event = json!({"eventId": text, "name": "note", "timestamp": "2027-01-01T00:00:00Z", "data": {"text": text}});
                    cx.notify(Notification::new(Method::EVENT, &event)?).await?;
                }
                pass(50).await;
                Ok(Reply::empty())
            }
            (Method::EVENTS_STREAM | Method::EVENTS_POLL, name) => {
                Err(EventType::unsupported(name.unwrap(), &DeliveryMode::PUSH))
            }
            (method, _) => panic!("{method:?} was passed on"),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_replay_each_break_of_the_stream_is_a_gap() {
    let hook = hook().await;
    let site = Site::new(webhooks(Forgetful { streams: 0.into(), events: 2 }, &hook));
    let result = site.result("ada", subscribe(&hook)).await;
    assert!(result["cursor"].is_null() && result["truncated"] == false, "{result}");
    assert_eq!(posted_within(48, &hook).await, ["0.0", "0.1"]);
    // A refresh's stream takes over with no break.
    site.result("ada", subscribe(&hook)).await;
    assert_eq!(posted_within(48, &hook).await, ["1.0", "1.1"]);
    assert_eq!(posted_within(5, &hook).await, ["(gap)", "2.0", "2.1"]);
}

#[tokio::test(start_paused = true)]
async fn with_no_replay_what_a_full_queue_has_no_room_for_is_a_gap() {
    let hook = hook().await;
    hook.react(
        |post| if post.kind() == "event" { Reaction::Answer(503, "") } else { Reaction::Accept },
    );
    let site = Site::new(webhooks(Forgetful { streams: 0.into(), events: 100 }, &hook));
    site.result("ada", subscribe(&hook)).await;
    assert!(posted_within(4, &hook).await.contains(&"(gap)".into()));
    hook.react(|_| Reaction::Accept);
    assert_eq!(posted_within(20, &hook).await.len(), 32);
}

#[tokio::test(start_paused = true)]
async fn a_type_that_has_only_an_upstreams_own_webhooks_is_not_offered() {
    let hook = hook().await;
    let site = Site::new(webhooks(Forgetful { streams: 0.into(), events: 0 }, &hook));
    let listed = site.result("ada", request(1, "events/list", json!({}))).await;
    let events = listed["events"].as_array().unwrap();
    assert!(events.len() == 1 && events[0]["ours"] == 1, "{listed}");
    assert_eq!(events[0]["delivery"], json!(["push", "webhook"]));
    let refusal = site.call("ada", hook.subscribe("theirs", "/", json!({}))).await;
    assert_eq!(refusal["error"]["data"], json!({"feature": "deliveryMode", "value": "webhook"}));
}

#[tokio::test(start_paused = true)]
async fn a_relayed_part_of_a_merge_is_delivered_under_its_merged_name() {
    for is_around_the_merge in [true, false] {
        let hook = hook().await;
        let notes = Notes::new();
        let upstream = Endpoint::new(notes.server()).unwrap();
        let relay = Relay::shared(move |config| {
            Client::connect_with(vec![Box::new(InMemory::new(upstream.clone()))], config)
        });
        let merged = Merged::new("all", "1");
        let handler: Arc<dyn Handler> = if is_around_the_merge {
            merged.insert("far", relay.into_part()).unwrap();
            Arc::new(webhooks(merged, &hook))
        } else {
            merged.insert("far", webhooks(relay.into_part(), &hook)).unwrap();
            Arc::new(merged)
        };
        let site = Site::new(handler);
        for caller in ["ada", "bob"] {
            site.result(caller, hook.subscribe("far__note", "/", json!({}))).await;
        }
        site.result("bob", hook.unsubscribe("far__note", "/")).await;
        pass(30).await;
        notes.write("a").await;
        assert_eq!(posted_within(1, &hook).await, ["a"]);
        assert_eq!(hook.posts()[0].body["name"], "far__note");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_with_no_events_knows_neither_method() {
    let hook = hook().await;
    let site = Site::new(webhooks(Server::new("s", "1"), &hook));
    let open = Http::to(webhooks(Server::new("s", "1"), &hook), HttpConfig::new());
    for request in [subscribe(&hook), hook.unsubscribe("note", "/")] {
        let method = request["method"].as_str().unwrap();
        assert_error(&site.call("ada", request.clone()).await, -32601, method);
        assert_error(&open.speaking(MODERN).await.call(request.clone()).await, -32601, method);
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_replay_a_refused_gap_is_posted_again_after_a_refresh() {
    let hook = hook().await;
    let site = Site::new(webhooks(Forgetful { streams: 0.into(), events: 0 }, &hook));
    site.result("ada", subscribe(&hook)).await;
    hook.react(|_| Reaction::Answer(410, ""));
    assert_eq!(posted_within(60, &hook).await, ["(gap)"]);
    hook.react(|_| Reaction::Accept);
    site.result("ada", subscribe(&hook)).await;
    assert_eq!(posted_within(5, &hook).await, ["(gap)"]);
}

#[tokio::test(start_paused = true)]
async fn frequent_refreshes_do_not_keep_the_cursor_of_a_quiet_subscription_from_moving() {
    let hook = hook().await;
    let notes = Notes::new();
    let site = Site::new(webhooks(notes.server(), &hook));
    let quiet = || hook.subscribe("note", "/", json!({"arguments": {"begins": "a"}}));
    let start = site.result("ada", quiet()).await["cursor"].take();
    notes.write("b").await;
    pass(10).await;
    site.result("ada", quiet()).await;
    pass(10).await;
    assert_ne!(site.result("ada", quiet()).await["cursor"], start);
}

/// Has a type with only poll and no replay. Each poll takes one event away, and the second is never answered.
struct Draining(AtomicUsize);

#[async_trait]
impl Handler for Draining {
    async fn call(&self, request: Request, _: Context) -> Result<Reply, Error> {
        if *request.method() != Method::EVENTS_POLL {
            return Err(EventType::unsupported("note", &DeliveryMode::PUSH));
        }
        let text = self.0.fetch_add(1, SeqCst).to_string();
        if text == "1" {
            std::future::pending::<()>().await;
        }
        let event = json!({"eventId": text, "name": "note", "timestamp": "2027-01-01T00:00:00Z", "data": {"text": text}});
        Reply::new(&json!({"events": [event], "nextPollMs": 10_000}))
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_replay_a_refresh_keeps_what_its_own_poll_brings_and_tells_of_a_poll_that_it_cuts_off()
 {
    let hook = hook().await;
    let site = Site::new(webhooks(Draining(0.into()), &hook));
    site.result("ada", subscribe(&hook)).await;
    assert_eq!(posted_within(15, &hook).await, ["0"]);
    site.result("ada", subscribe(&hook)).await;
    assert_eq!(posted_within(1, &hook).await, ["(gap)", "2"]);
    site.result("ada", subscribe(&hook)).await;
    assert_eq!(posted_within(1, &hook).await, ["3"]);
}
