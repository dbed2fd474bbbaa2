//! What proxies and browsers add to a request.

use mcp_core::Endpoint;
use mcp_test_support::*;
use mcp_transport_http::{HttpConfig, ResponseMode, StreamableHttp};

#[tokio::test]
async fn a_header_may_be_doubled_but_not_given_two_values() {
    for revision in [LEGACY, MODERN] {
        let http = Http::to(sample::server(), HttpConfig::new()).speaking(revision).await;
        let with =
            |name, value: &str| http.post(echo(1, "a")).without(name).header(name, value).send();
        for doubled in
            [format!("{revision}, {revision}"), format!("{revision},{revision} ,{revision}")]
        {
            assert_eq!(text(&with("mcp-protocol-version", &doubled).await.response().await), "a");
        }
        with("mcp-protocol-version", &format!("{revision}, 2025-06-18"))
            .await
            .assert_refused(400, -32020, "twice")
            .await;
        assert_eq!(with("content-type", "application/json, application/json").await.status, 200);
        if revision == LEGACY {
            assert_eq!(
                with("mcp-session-id", &format!("{0}, {0}", http.session_id())).await.status,
                200
            );
        } else {
            // A gateway that forbids the tool would not know it under this name.
            assert_eq!(with("mcp-name", "echo, echo").await.status, 400);
        }
    }
}

#[tokio::test]
async fn only_a_listed_origin_may_send_credentials_and_only_if_that_is_asked_for() {
    let listed = || HttpConfig::new().allowed_origins(["https://app.example"]);
    for (config, origin, allowed) in [
        (listed().allow_credentials(true), "https://app.example", Some("true")),
        (listed().allow_credentials(true), "http://localhost:3000", None),
        (listed(), "https://app.example", None),
    ] {
        let http = Http::to(sample::server(), config).with("origin", origin);
        for answer in [
            http.request("OPTIONS").send().await,
            http.post(initialize(LEGACY, json!({}))).send().await,
        ] {
            assert_eq!(answer.header("access-control-allow-origin"), Some(origin));
            assert_eq!(answer.header("access-control-allow-credentials"), allowed);
        }
    }
    let everyone = HttpConfig::new().allowed_origins(["*"]).allow_credentials(true);
    let refused = StreamableHttp::new(Endpoint::new(sample::server()).unwrap(), everyone);
    assert_fails(refused, mcp_core::ErrorKind::Config, &["allow_credentials"]);
}

#[tokio::test]
async fn a_missing_capability_is_a_400_in_every_mode() {
    let ask = |cx: mcp_core::Context, ()| async move {
        cx.ask("roots", mcp_core::ask::Roots).await.map(|_| "")
    };
    for mode in [ResponseMode::Auto, ResponseMode::Json, ResponseMode::Stream] {
        let server = mcp_transports::Server::new("s", "1").tool("t", "", ask);
        let http = Http::to(server, HttpConfig::new().response_mode(mode)).speaking(MODERN).await;
        http.post(call(1, "t", json!({}))).send().await.assert_refused(400, -32021, "roots").await;
    }
}
