//! A tool runs once, does only what the user has approved, and is never cut between two writes.

mod cancelling;
mod parked;
mod questions;
mod random;
mod replicas;
mod stateless;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use mcp_core::{
    Context, Endpoint, EndpointConfig, Error, Handler, RawJson,
    ask::{Answer, Form},
    protocol::{ElicitAction, ElicitResult},
};
use mcp_test_support::*;
use mcp_transports::{Client, ClientConfig, Server};
use tokio::time::sleep;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Approval {
    ok: bool,
}

async fn approves(cx: &Context, key: &str, message: &str) -> Result<bool, Error> {
    let answer = cx.ask(key, Form::new(message)).await?;
    Ok(matches!(answer, Answer::Accepted(Approval { ok: true })))
}

fn yes() -> Value {
    accept(json!({"ok": true}))
}

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// What has happened, in its order.
#[derive(Clone, Default)]
struct Journal(Arc<Mutex<Vec<String>>>);

impl Journal {
    /// That of the server which has the call.
    fn of(cx: &Context) -> &Self {
        cx.state().unwrap()
    }

    fn note(&self, entry: impl Into<String>) {
        self.0.lock().unwrap().push(entry.into());
    }

    fn entries(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    async fn reaches(&self, expected: &[&str]) {
        eventually(|| self.entries().len() >= expected.len()).await;
        assert_eq!(self.entries(), expected);
    }

    fn server(&self) -> Server {
        Server::new("s", "1").state(self.clone())
    }

    /// Someone who notes each form here, and approves it unless its message has "keep" in it.
    fn user(&self) -> ClientConfig {
        let journal = self.clone();
        ClientConfig::new().max_rounds(1000).on_form(move |form| {
            journal.note(format!("shown {}", form.message));
            let content = RawJson::new(&json!({"ok": !form.message.contains("keep")}));
            async { Ok(ElicitResult::new(ElicitAction::Accept).content(content?)) }
        })
    }
}

/// Notes how each call of a tool has ended.
fn audited(server: Server) -> Server {
    server.around_tools(|cx, call| async move {
        let outcome = call.run().await;
        Journal::of(&cx).note(match &outcome {
            Ok(result) => format!("ended with {}", result.text()),
            Err(error) => format!("ended {:?}", error.kind()),
        });
        outcome
    })
}

/// A server whose tool `pay` notes that it has begun, asks, and notes what it does then.
fn paying(journal: &Journal) -> Server {
    journal.server().tool("pay", "", |cx: Context, _: Value| async move {
        Journal::of(&cx).note("begun");
        let deed = if approves(&cx, "pay", "Pay?").await? { "paid" } else { "not paid" };
        Journal::of(&cx).note(deed);
        Ok::<_, Error>(deed)
    })
}

fn pay() -> Value {
    call(1, "pay", json!({}))
}

/// The request that approves the question of [`pay`].
fn approving(asked: &Value) -> Value {
    retry(pay(), asked, json!({"pay": yes()}))
}

async fn modern_wire(handler: impl Handler, config: EndpointConfig) -> Wire {
    let endpoint = Endpoint::with_config(handler, config).unwrap();
    Wire::to_endpoint(endpoint).await.speaking_with(MODERN, all_capabilities()).await
}

/// Paused time jumps to the next timer even while bytes are on their way through a socket. For this long, the
/// next timer is always near.
fn keep_time_steady(time: Duration) {
    let ticking = async {
        loop {
            sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::spawn(tokio::time::timeout(time, ticking));
}

async fn client_of(handler: impl Handler, way: (&str, Via), config: ClientConfig) -> Client {
    connect(Endpoint::new(handler).unwrap(), way, config).await
}

async fn connect(endpoint: Endpoint, (revision, via): (&str, Via), config: ClientConfig) -> Client {
    if via == Via::Http {
        keep_time_steady(seconds(70));
    }
    let config = config.protocol(revision.parse().unwrap());
    Client::connect_with(vec![via.transport(endpoint).await], config).await.unwrap()
}
