//! Bare clients and a sample server for the workspace's tests. The bare clients share no code with what
//! they test: they send what they are given and show what comes back.
#![allow(missing_docs, missing_debug_implementations)]

mod authority;
mod connect;
mod exercise;
mod hook;
mod http;
mod issuer;
mod messages;
mod mix;
mod process;
mod properties;
pub mod sample;
pub mod script;
mod store;
mod unruly;
mod wire;

use std::time::Duration;

pub use serde_json::{Value, json};

pub use self::{
    authority::{Certified, certify},
    connect::{Via, WAYS, client_of, http_transport, serve_http, serve_in_turns},
    exercise::{confirming, exercise},
    hook::{Hook, Post, Reaction, SECRET, serve_https},
    http::{Answer, Event, Http, Outbound},
    issuer::{Form, Issuer, browse, now},
    messages::*,
    mix::Mix,
    process::{Process, free_port, signal},
    properties::{cuts, seeded, split},
    store::Spy,
    unruly::{Posted, Stalled, Unruly},
    wire::Wire,
};

/// Fails a test that would otherwise hang. The limit is above every timeout that tests wait out.
pub async fn within<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), future).await.expect("nothing happened in time")
}

/// Waits for something that another task is about to do.
pub async fn eventually(condition: impl Fn() -> bool) {
    within(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}
