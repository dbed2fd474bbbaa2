//! Where posts may go. Every address here is on loopback; the other ranges are tested in `addresses.rs`.

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::{Arc, Mutex},
};

use mcp_transports::ErrorKind;

use super::*;

const ALLOWED: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const NOT_ALLOWED: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 2));

fn to_host(host: &str, hook: &Hook) -> Value {
    let url = format!("https://{host}:{}/", hook.port);
    hook.subscribe("note", "/", json!({"delivery": {"url": url, "secret": SECRET}}))
}

/// Gives every host the addresses that are in `answer` at the time.
fn resolving(webhooks: Webhooks, answer: &Arc<Mutex<Vec<IpAddr>>>) -> Webhooks {
    let answer = answer.clone();
    webhooks.resolver(move |_| std::future::ready(Ok(answer.lock().unwrap().clone())))
}

#[tokio::test(start_paused = true)]
async fn by_default_loopback_is_refused_in_every_spelling_as_an_unknown_host_is() {
    let hook = hook().await;
    let webhooks = Webhooks::new(Notes::new().server()).resolver(|host| async move {
        match &*host {
            "localhost" => Ok(vec![ALLOWED]),
            "mapped.test" => Ok(vec![Ipv4Addr::LOCALHOST.to_ipv6_mapped().into()]),
            _ => Err("unknown".into()),
        }
    });
    let site = Site::new(webhooks.root_certificates(&*hook.certified.authority));
    let unknown = site.call("ada", to_host("unknown.test", &hook)).await;
    assert_error(&unknown, -32027, "MCP_WEBHOOK_NETWORKS");
    assert_eq!(unknown["error"]["data"]["reason"], "connection_refused");
    let hosts =
        "127.0.0.1 127.1 2130706433 0x7f.0.0.1 0177.0.0.1 127.0.0.1. %31%32%37.0.0.1 １２７.0.0.1
        [::1] [::ffff:127.0.0.1] [::FFFF:7f00:1] localhost LOCALHOST mapped.test";
    for host in hosts.split_whitespace() {
        assert_eq!(site.call("ada", to_host(host, &hook)).await, unknown, "{host}");
    }
    assert_eq!(hook.connections(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_host_is_checked_at_each_connection_and_all_its_addresses_must_be_allowed() {
    let hook = hook().await;
    let notes = Notes::new();
    let answer = Arc::new(Mutex::new(vec![ALLOWED, NOT_ALLOWED]));
    let site = Site::new(resolving(webhooks(notes.server(), &hook), &answer));
    assert_error(&site.call("ada", to_host("localhost", &hook)).await, -32027, "cannot be reached");
    assert_eq!(hook.connections(), 0);

    *answer.lock().unwrap() = vec![ALLOWED];
    site.result("ada", to_host("localhost", &hook)).await;
    assert_eq!(hook.verifications()[0].header("host"), format!("localhost:{}", hook.port));
    *answer.lock().unwrap() = vec![ALLOWED, NOT_ALLOWED];
    // A post that times out takes its connection with it.
    hook.react(|_| Reaction::Hang);
    notes.write("a").await;
    assert_eq!(posted_within(30, &hook).await, ["a"]);
    assert_eq!(hook.connections(), 1);
    let refreshed = site.result("ada", to_host("localhost", &hook)).await;
    assert_eq!(refreshed["deliveryStatus"]["lastError"], "connection_refused");
}

#[tokio::test(start_paused = true)]
async fn no_redirect_is_followed() {
    let hook = hook().await;
    let notes = Notes::new();
    let site = Site::new(webhooks(notes.server(), &hook));
    site.result("ada", subscribe(&hook)).await;
    let target = hook.url("/target");
    hook.react(move |_| Reaction::Redirect(target.clone()));
    assert_error(&site.call("bob", subscribe(&hook)).await, -32027, "challenge");
    notes.write("a").await;
    assert_eq!(posted_within(3, &hook).await, ["a", "a"]);
    assert!([hook.posts(), hook.verifications()].concat().iter().all(|post| post.path == "/"));
}

#[tokio::test(start_paused = true)]
async fn a_certificate_of_another_authority_or_for_another_name_is_refused() {
    let hook = hook().await;
    let stranger = Hook::start().await;
    let answer = Arc::new(Mutex::new(vec![ALLOWED]));
    let site = Site::new(resolving(webhooks(Notes::new().server(), &hook), &answer));
    for request in [subscribe(&stranger), to_host("other.test", &hook)] {
        assert_eq!(site.call("ada", request).await["error"]["data"]["reason"], "tls_error");
    }
    assert!(hook.verifications().is_empty() && stranger.verifications().is_empty());
}

#[test]
fn a_bad_setting_stops_start_up_and_is_named() {
    let bad_network = Endpoint::new(Webhooks::new(()).allow_networks(["10.0.0.0/40"]));
    assert_fails(bad_network, ErrorKind::Config, &["allow_networks", "10.0.0.0/40"]);
    let bad_pem = Endpoint::new(Webhooks::new(()).root_certificates("no PEM"));
    assert_fails(bad_pem, ErrorKind::Config, &["root_certificates"]);
}
