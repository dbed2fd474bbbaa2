//! Getting, refreshing and widening tokens.

use std::{any::Any, time::Duration};

use mcp_core::{BoxError, ErrorKind, async_trait};
use mcp_http_auth::{Credentials, Grant, MemoryTokenStore, OAuthConfig, StoreKey, TokenStore};
use mcp_test_support::*;
use mcp_transports::ClientConfig;

use crate::{Protected, browsing, connect, whoami};

#[tokio::test]
async fn many_calls_share_one_login_and_one_step_up_on_every_transport() {
    for (path, revision) in [("mcp", MODERN), ("mcp", LEGACY), ("sse", LEGACY)] {
        let server = Protected::start().await;
        let config = ClientConfig::new().protocol(revision.parse().unwrap());
        let client = connect(&format!("{}/{path}", server.url), browsing(), config).await.unwrap();
        assert_eq!(whoami(&client).await, format!("{}#ada", server.issuer.url));
        let calls = (0..20).map(|_| client.call_tool("echo", json!({"text": "a"})).into_future());
        futures::future::try_join_all(calls).await.unwrap();

        let logins = server.issuer.seen("/authorization");
        assert_eq!(
            logins.iter().map(|it| &it["scope"]).collect::<Vec<_>>(),
            ["read", "read write"]
        );
        assert_eq!(server.issuer.seen("/registration").len(), 1);
        for request in [logins, server.issuer.seen("authorization_code")].concat() {
            assert_eq!(
                request["resource"], server.url,
                "it is sent as published, with no last slash"
            );
            assert!(!request.contains_key("authorization") && !request.contains_key("x-tenant"));
        }
    }
}

#[tokio::test]
async fn the_time_that_a_user_takes_counts_against_no_other_timeout() {
    let (server, short) = (Protected::start().await, Duration::from_millis(700));
    let slow = OAuthConfig::new().on_authorize(move |url| async move {
        tokio::time::sleep(short * 2).await;
        browse(&url).await;
        Ok(())
    });
    let config = ClientConfig::new()
        .timeout(short)
        .max_timeout(short)
        .startup_timeout(short)
        .probe_timeout(short);
    let client = connect(&format!("{}/mcp", server.url), slow, config).await.unwrap();
    assert_eq!(client.server().protocol_version.as_str(), MODERN);
    client.call_tool("echo", json!({"text": "a"})).await.unwrap();
}

#[tokio::test]
async fn a_token_is_refreshed_and_only_a_refusal_of_that_leads_to_a_login() {
    let server = Protected::with(|it| it.refetch_interval(Duration::ZERO)).await;
    let (issuer, store) = (&server.issuer, MemoryTokenStore::new());
    let counts = || ["/authorization", "refresh_token"].map(|what| issuer.seen(what).len());
    issuer.state().expires_in = 0;
    let client = server.connect(browsing().store(store.clone())).await.unwrap();
    issuer.state().expires_in = 3600;
    whoami(&client).await;
    let [logins, early] = counts();
    assert!(logins == 1 && early > 0, "it is refreshed before the server refuses it");

    let void_tokens = async || {
        issuer.rotate();
        server.bearing(&issuer.token(&server.url, json!({}))).get().await;
    };
    void_tokens().await;
    issuer.state().is_down = true;
    assert_fails(client.call_tool("whoami", ()).await, ErrorKind::Config, &["503"]);
    issuer.state().is_down = false;
    whoami(&client).await;
    assert_eq!(counts(), [1, early + 1]);
    server.connect(browsing().store(store.clone())).await.unwrap();
    assert_eq!(counts(), [1, early + 1], "another client takes it from the store");

    void_tokens().await;
    server.connect(browsing().store(store)).await.unwrap();
    assert_eq!(counts(), [1, early + 2], "or refreshes the stored one, if the server refuses that");

    void_tokens().await;
    issuer.state().grants.clear();
    whoami(&client).await;
    assert_eq!(counts(), [2, early + 3]);
}

#[tokio::test]
async fn a_wrong_state_or_iss_is_refused_and_its_code_goes_nowhere() {
    let server = Protected::start().await;
    for (changes, cause) in [
        (json!({"state": "forged"}), "wrong state"),
        (json!({"state": null}), "wrong state"),
        (json!({"iss": null}), "as its iss"),
        (json!({"iss": server.issuer.url.clone() + "/", "error": "bait"}), "as its iss"),
        (json!({"code": null, "error": "access_denied"}), "access_denied"),
    ] {
        server.issuer.state().redirect = changes;
        let config = browsing().login_timeout(Duration::from_secs(if cause == "wrong state" {
            1
        } else {
            60
        }));
        let error = assert_fails(server.connect(config).await, ErrorKind::Config, &[cause]);
        assert!(!error.to_string().contains("bait"));
    }
    assert!(server.issuer.seen("authorization_code").is_empty());
}

#[tokio::test]
async fn a_server_that_is_never_satisfied_gets_only_so_many_logins() {
    let server = Protected::start().await;
    let issuer = &server.issuer;
    let client = server
        .connect(OAuthConfig::new().on_authorize(|url| async move {
            browse(&url.replace("+write", "")).await;
            Ok(())
        }))
        .await
        .unwrap();
    for _ in 0..3 {
        assert_eq!(
            client.call_tool("echo", json!({"text": "a"})).await.unwrap_err().status(),
            Some(403)
        );
    }
    assert_eq!(issuer.seen("/authorization").len(), 2);
    whoami(&client).await;
}

#[tokio::test]
async fn a_client_can_act_for_itself_with_either_kind_of_secret() {
    for (method, member) in
        [("client_secret_basic", "authorization"), ("client_secret_post", "client_secret")]
    {
        let server = Protected::start().await;
        server.issuer.state().metadata["token_endpoint_auth_methods_supported"] = json!([method]);
        let config =
            OAuthConfig::new().grant(Grant::ClientCredentials).client("robot", Some("secret"));
        server
            .connect(config)
            .await
            .unwrap()
            .call_tool("echo", json!({"text": "a"}))
            .await
            .unwrap();
        let asked = server.issuer.seen("client_credentials");
        assert!(asked[0].contains_key(member) && asked[1]["scope"] == "read write", "{asked:?}");
    }
}

#[tokio::test]
async fn a_device_code_is_shown_and_polled_for() {
    let server = Protected::start().await;
    let issuer = server.issuer.clone();
    let config = OAuthConfig::new().grant(Grant::DeviceCode).on_device_code(move |prompt| {
        let issuer = issuer.clone();
        async move {
            eventually(|| issuer.seen("urn:ietf:params:oauth:grant-type:device_code").len() > 1)
                .await;
            assert_eq!((&*prompt.code, browse(&prompt.url).await), ("ABCD", 200));
            Ok(())
        }
    });
    assert!(whoami(&server.connect(config).await.unwrap()).await.ends_with("#ada"));
}

#[tokio::test]
async fn a_step_up_that_failed_can_be_tried_again() {
    let server = Protected::start().await;
    let client = server.connect(browsing()).await.unwrap();
    let echo = || client.call_tool("echo", json!({"text": "a"}));
    server.issuer.state().redirect = json!({"error": "access_denied"});
    assert_fails(echo().await, ErrorKind::Config, &["access_denied"]);
    server.issuer.state().redirect = json!({});
    assert_eq!(echo().await.unwrap().text(), "a");
}

#[tokio::test]
async fn a_rotating_token_survives_a_store_that_cannot_save() {
    struct Full(MemoryTokenStore);
    #[async_trait]
    impl TokenStore for Full {
        async fn lock(&self, key: &StoreKey) -> Result<Box<dyn Any + Send + Sync>, BoxError> {
            self.0.lock(key).await
        }

        async fn load(&self, key: &StoreKey) -> Result<Option<Credentials>, BoxError> {
            self.0.load(key).await
        }

        async fn save(&self, _: &StoreKey, _: &Credentials) -> Result<(), BoxError> {
            Err("the disk is full".into())
        }
    }
    let (server, store) = (Protected::start().await, MemoryTokenStore::new());
    server.issuer.state().expires_in = 0;
    server.connect(browsing().store(store.clone())).await.unwrap();
    let client = server.connect(browsing().store(Full(store))).await.unwrap();
    for _ in 0..3 {
        whoami(&client).await;
    }
    let mut spent: Vec<_> =
        server.issuer.seen("refresh_token").iter().map(|it| it["refresh_token"].clone()).collect();
    let count = spent.len();
    spent.dedup();
    assert!(count > 3 && spent.len() == count, "{spent:?}");
}
