//! The events extension on a server, in lines of JSON: alone, across replicas, through the relay and in a merge.

mod access;
mod declaring;
mod merged;
mod polls;
mod relay;
mod replicas;
mod streams;
mod upstream;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use mcp_test_support::*;
use mcp_transports::{
    Caller, Context, Endpoint, EndpointConfig, Error, Handler, Server, Transport,
    events::{Emitter, EventSource, NewEvent},
    stdio::Lines,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
const NOT_FOUND: i64 = -32023;
const FORBIDDEN: i64 = -32024;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Message {
    topic: String,
    text: String,
}

#[derive(Deserialize, JsonSchema)]
struct Topic {
    topic: Option<String>,
}

fn message(text: impl ToString) -> Message {
    Message { topic: "news".into(), text: text.to_string() }
}

fn source(messages: &Emitter<Message>) -> EventSource<Topic> {
    EventSource::emitted(messages, |_, wanted: &Topic, message| {
        wanted.topic.as_ref().is_none_or(|topic| *topic == message.topic)
    })
}

fn chat_of(messages: &Emitter<Message>) -> Server {
    Server::new("chat", "1").event("message", "A message was sent", source(messages))
}

/// A server with the event type `message`, and its emitter.
fn chat() -> (Server, Emitter<Message>) {
    let messages = Emitter::new();
    (chat_of(&messages), messages)
}

async fn emit_all(messages: &Emitter<Message>, texts: impl IntoIterator<Item: ToString>) {
    for text in texts {
        messages.emit(message(text)).await.unwrap();
    }
}

/// A modern client that follows the event type `name`.
struct Follower {
    wire: Wire,
    name: &'static str,
}

impl Follower {
    async fn of(handler: impl Handler) -> Self {
        Self::at(&Endpoint::new(handler).unwrap(), "ada").await
    }

    async fn at(endpoint: &Endpoint, caller: &str) -> Self {
        let (ours_in, theirs_out) = tokio::io::duplex(1 << 16);
        let (theirs_in, ours_out) = tokio::io::duplex(1 << 16);
        let lines = Lines::new(theirs_in, theirs_out).caller(Caller::new(caller));
        let mut wire = Wire::new(ours_in, ours_out).speaking(MODERN).await;
        wire.session = Some(lines.connect(endpoint.clone()).await.unwrap());
        Self { wire, name: "message" }
    }

    fn following(self, name: &'static str) -> Self {
        Self { name, ..self }
    }

    /// The first message in answer to a request about the event type.
    async fn ask(&mut self, id: &str, method: &str, mut params: Value) -> Value {
        params["name"] = self.name.into();
        self.wire.call(request(id, method, params)).await
    }

    async fn list(&mut self) -> Vec<Value> {
        let listed = self.wire.call(request("list", "events/list", json!({}))).await;
        listed["result"]["events"].as_array().unwrap_or_else(|| panic!("{listed}")).clone()
    }

    /// The result of a poll.
    async fn poll(&mut self, params: Value) -> Value {
        let response = self.ask("poll", "events/poll", params).await;
        assert_eq!(response["result"]["resultType"], "complete", "{response}");
        response["result"].clone()
    }

    /// A cursor for the present.
    async fn now(&mut self) -> Value {
        self.poll(json!({})).await["cursor"].clone()
    }

    /// Opens the stream `s`, and returns the params of its confirmation.
    async fn stream(&mut self, params: Value) -> Value {
        let first = self.ask("s", "events/stream", params).await;
        params_of(first, "active")
    }

    /// The params of the next message, which must be a notification of this kind on the stream `s`.
    async fn next(&mut self, kind: &str) -> Value {
        params_of(self.wire.next().await, kind)
    }

    async fn next_text(&mut self) -> String {
        self.next("event").await["data"]["text"].as_str().unwrap().to_owned()
    }

    /// Checks that the stream `s` is terminated with `code`, and then gets its result.
    async fn assert_terminated(&mut self, code: i64) {
        assert_eq!(self.next("terminated").await["error"]["code"], code);
        let last = self.wire.next().await;
        assert_eq!(last["result"]["_meta"][SUBSCRIPTION_ID], "s", "{last}");
    }
}

#[track_caller]
fn params_of(notification: Value, kind: &str) -> Value {
    assert_eq!(notification["method"], format!("notifications/events/{kind}"), "{notification}");
    assert_eq!(notification["params"]["_meta"][SUBSCRIPTION_ID], "s", "{notification}");
    notification["params"].clone()
}

/// The texts of the events in a poll's result.
fn texts(polled: &Value) -> Vec<&str> {
    let events = polled["events"].as_array().unwrap();
    events.iter().map(|event| event["data"]["text"].as_str().unwrap()).collect()
}

/// A switch that starts on.
#[derive(Clone)]
struct Switch(Arc<AtomicBool>);

impl Switch {
    fn new() -> Self {
        Self(Arc::new(AtomicBool::new(true)))
    }

    fn is_on(&self) -> bool {
        self.0.load(SeqCst)
    }

    fn set(&self, is_on: bool) {
        self.0.store(is_on, SeqCst);
    }
}
