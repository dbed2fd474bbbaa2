//! Finding the era.

use std::time::Duration;

use mcp_core::{Endpoint, EndpointConfig, ErrorKind, memory::InMemory};
use mcp_test_support::*;
use mcp_transports::ClientConfig;

use crate::{Client, Script, connect, expect, pinned, welcome};

#[tokio::test]
async fn the_newest_revision_that_the_server_has_is_found() {
    for revision in REVISIONS {
        let served =
            REVISIONS.iter().filter(|date| **date <= revision).map(|date| date.parse().unwrap());
        let endpoint =
            Endpoint::with_config(sample::server(), EndpointConfig::new().protocols(served));
        let server = Client::connect(InMemory::new(endpoint.unwrap())).await.unwrap().server();
        assert_eq!(server.protocol_version.as_str(), revision);
        assert_eq!(server.implementation.unwrap().name, "sample");
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_refused_ignored_or_misunderstood_means_legacy() {
    for reply in [Some(-32601), Some(-32602), Some(0), None] {
        let mut script = Script::start(ClientConfig::new());
        let mut wire = script.accept().await;
        let probe = expect(&mut wire, "server/discover").await;
        match reply {
            Some(0) => wire.send(response(&probe, json!({}))).await,
            Some(code) => wire.send(failure(&probe, code, json!({}))).await,
            None => {}
        }
        welcome(&mut wire).await;
        assert_eq!(script.outcome().await.unwrap().server().protocol_version.as_str(), LEGACY);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_exits_on_the_probe_is_started_again_as_legacy() {
    let mut script = Script::start(ClientConfig::new());
    expect(&mut script.accept().await, "server/discover").await;
    let mut wire = script.accept().await;
    welcome(&mut wire).await;
    assert_eq!(script.outcome().await.unwrap().server().protocol_version.as_str(), LEGACY);
}

#[tokio::test(start_paused = true)]
async fn a_late_answer_to_the_probe_counts_and_start_up_has_its_own_timeout() {
    for refusal_first in [false, true] {
        let mut script = Script::start(ClientConfig::new().timeout(Duration::from_secs(5)));
        let mut wire = script.accept().await;
        tokio::time::sleep(Duration::from_secs(70)).await;
        let probe = expect(&mut wire, "server/discover").await;
        let hello = expect(&mut wire, "initialize").await;
        if refusal_first {
            wire.send(failure(&hello, -32601, json!({}))).await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        wire.send(response(&probe, discovered())).await;
        assert_eq!(script.outcome().await.unwrap().server().protocol_version.as_str(), MODERN);
    }
    let mut silent = Script::start(ClientConfig::new());
    assert_fails(silent.outcome().await, ErrorKind::Timeout, &["120s", "startup_timeout"]);
}

#[tokio::test(start_paused = true)]
async fn a_modern_refusal_is_final_unless_it_offers_a_legacy_revision() {
    for (supported, falls_back) in
        [(json!(["2099-01-01"]), false), (json!(["2099-01-01", LEGACY]), true)]
    {
        let mut script = Script::start(ClientConfig::new());
        let mut wire = script.accept().await;
        let probe = wire.next().await;
        wire.send(failure(&probe, -32022, json!({"supported": supported}))).await;
        if falls_back {
            welcome(&mut wire).await;
            script.outcome().await.unwrap();
        } else {
            assert_eq!(script.outcome().await.unwrap_err().code().get(), -32022);
            assert!(wire.finish().await.is_empty());
        }
    }
}

#[tokio::test]
async fn a_pin_that_the_server_cannot_meet_says_what_to_change() {
    for (pin, served, cure) in [
        (MODERN, LEGACY, "unpin"),
        (LEGACY, "2025-03-26", "pin no protocol"),
        (LEGACY, MODERN, MODERN),
    ] {
        let config = EndpointConfig::new().protocols([served.parse().unwrap()]);
        let transport = InMemory::new(Endpoint::with_config(sample::server(), config).unwrap());
        let error = Client::connect_with(vec![Box::new(transport)], pinned(pin)).await.unwrap_err();
        assert!(error.to_string().contains(cure), "{error}");
    }
}

#[tokio::test]
async fn the_settings_for_the_revision_combine_in_any_order() {
    let older = "2025-03-26".parse().unwrap();
    let modern = MODERN.parse().unwrap();
    let legacy = LEGACY.parse().unwrap();
    for (config, expected) in [
        (ClientConfig::new().legacy().prefer(older), older),
        (ClientConfig::new().prefer(older).legacy(), older),
        (ClientConfig::new().legacy().prefer(modern), legacy),
        (ClientConfig::new().prefer(modern).legacy(), legacy),
        (ClientConfig::new().protocol(modern).legacy().prefer(older), modern),
        (ClientConfig::new().legacy().prefer(older).protocol(modern), modern),
    ] {
        let client = connect(sample::server(), config).await;
        assert_eq!(client.protocol_version(), expected);
    }
}
