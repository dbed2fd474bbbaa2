//! `Webhooks` in front of a server, with bare subscribers and a bare receiver on loopback. Time is paused.
#![cfg(feature = "server")]

mod access;
mod guard;
mod limits;
mod replicas;
mod retries;
mod rights;
mod sources;
mod subscribing;

use std::time::Duration;

use mcp_test_support::*;
use mcp_transports::{
    Caller, Context, Endpoint, EndpointConfig, Handler, Server,
    events::{Emitter, EventSource},
    http::{HttpConfig, StreamableHttp, auth::Auth},
    webhooks::Webhooks,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Note {
    text: String,
}

#[derive(Deserialize, JsonSchema)]
struct Filter {
    begins: Option<String>,
    min_length: Option<f64>,
}

fn matches(_: &Context, filter: &Filter, note: &Note) -> bool {
    note.text.starts_with(filter.begins.as_deref().unwrap_or_default())
        && note.text.len() as f64 >= filter.min_length.unwrap_or_default()
}

/// An emitter of the event type `note`.
#[derive(Clone)]
struct Notes(Emitter<Note>);

impl Notes {
    fn new() -> Self {
        Self(Emitter::new())
    }

    fn source(&self) -> EventSource<Filter> {
        EventSource::emitted(&self.0, matches)
    }

    fn server(&self) -> Server {
        Server::new("notes", "1").event("note", "A note was written", self.source())
    }

    async fn write(&self, text: impl ToString) {
        self.0.emit(Note { text: text.to_string() }).await.unwrap();
    }
}

/// A receiver for a test with paused time. That would leap to the next timeout whenever a socket is waited for, so
/// it is made to pass in small steps.
async fn hook() -> Hook {
    tokio::spawn(async {
        loop {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    });
    Hook::start().await
}

/// Webhooks that may post to `hook`.
fn webhooks(handler: impl Handler, hook: &Hook) -> Webhooks {
    Webhooks::new(handler)
        .allow_networks(["127.0.0.1"])
        .root_certificates(&*hook.certified.authority)
}

/// An endpoint over HTTP.
struct Site {
    endpoint: Endpoint,
    http: Http,
}

impl Site {
    /// Any token is the name of its caller.
    fn new(handler: impl Handler) -> Self {
        Self::with(handler, EndpointConfig::new(), Self::any_token())
    }

    fn any_token() -> Auth {
        Auth::new(|key| async move { Ok(Some(Caller::new(key.expose()))) })
    }

    fn with(handler: impl Handler, config: EndpointConfig, auth: Auth) -> Self {
        let endpoint = Endpoint::with_config(handler, config).unwrap();
        let service = StreamableHttp::new(endpoint.clone(), HttpConfig::new().auth(auth)).unwrap();
        Self { endpoint, http: Http::to_service(service) }
    }

    async fn call(&self, token: &str, request: Value) -> Value {
        let client = self.http.with("authorization", &format!("Bearer {token}"));
        client.speaking(MODERN).await.call(request).await
    }

    async fn result(&self, token: &str, request: Value) -> Value {
        let response = self.call(token, request).await;
        assert!(response["result"].is_object(), "{response}");
        response["result"].clone()
    }
}

/// Subscribes to all notes.
fn subscribe(hook: &Hook) -> Value {
    hook.subscribe("note", "/", json!({}))
}

/// The text of a note, or else the kind of the post in brackets.
fn shown(post: &Post) -> String {
    match post.body["data"]["text"].as_str() {
        Some(text) => text.to_owned(),
        None => format!("({})", post.kind()),
    }
}

async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

/// What has been posted since it was last asked, once that many more seconds have passed.
async fn posted_within(seconds: u64, hook: &Hook) -> Vec<String> {
    pass(seconds).await;
    hook.rest().iter().map(shown).collect()
}

/// How many seconds a result grants, rounded up to tens.
fn granted(result: &Value) -> u64 {
    let end = humantime::parse_rfc3339(result["refreshBefore"].as_str().unwrap()).unwrap();
    let left = end.duration_since(std::time::SystemTime::now()).unwrap_or_default();
    left.as_secs().div_ceil(10) * 10
}

const NOTHING: [&str; 0] = [];
