//! What a protected server accepts.

use std::time::Duration;

use base64::prelude::*;
use jsonwebtoken::{EncodingKey, Header};
use mcp_core::ErrorKind;
use mcp_http_auth::ResourceServer;
use mcp_test_support::*;

use crate::Protected;

impl Protected {
    pub fn token(&self, mut changes: Value) -> String {
        changes.as_object_mut().unwrap().entry("scope").or_insert("read".into());
        self.issuer.token(&self.url, changes)
    }

    pub async fn status(&self, token: &str) -> u16 {
        self.bearing(token).post(modern(call(1, "whoami", json!({})))).send().await.status
    }
}

#[tokio::test]
async fn a_401_points_to_metadata_that_any_page_can_read() {
    let server = Protected::start().await;
    let path = "/.well-known/oauth-protected-resource";
    let challenge =
        format!(r#"Bearer realm="mcp", scope="read", resource_metadata="{}{path}""#, server.url);
    for refused in [server.http.post(echo(1, "")), server.http.path("/sse").request("GET")] {
        let refused = refused.send().await;
        assert_eq!((refused.status, refused.header("www-authenticate")), (401, Some(&*challenge)));
    }
    for path in [path.to_owned(), format!("{path}/mcp")] {
        let answer = server.http.with("origin", "https://any.example").path(&path).get().await;
        assert_eq!(answer.header("access-control-allow-origin"), Some("*"));
        let expected = json!({"resource": server.url, "authorization_servers": [server.issuer.url], "scopes_supported": ["read"], "bearer_methods_supported": ["header"]});
        assert_eq!(answer.response().await, expected);
    }
}

#[tokio::test]
async fn a_token_with_any_fault_gets_401() {
    let (server, other) =
        (Protected::with(|it| it.audience("api://notes")).await, Issuer::start().await);
    let good = [
        json!({}),
        json!({"aud": ["x", server.url.clone() + "/"]}),
        json!({"aud": "api://notes"}),
        json!({"scope": null, "scp": ["read"]}),
    ];
    for changes in good {
        assert_eq!(server.status(&server.token(changes.clone())).await, 200, "{changes}");
    }
    let claims = json!({"iss": server.issuer.url, "sub": "ada", "aud": server.url, "exp": now() + 60, "scope": "read"});
    let shared = Header { kid: Some("shared".into()), ..Header::default() };
    let signed = server.token(json!({}));
    let (_, rest) = signed.split_once('.').unwrap();
    let with_header = |header: Value, rest| {
        format!("{}.{rest}", BASE64_URL_SAFE_NO_PAD.encode(header.to_string()))
    };
    let mut bad = vec![
        "opaque".into(),
        other.token(&server.url, claims.clone()),
        jsonwebtoken::encode(&shared, &claims, &EncodingKey::from_secret(b"secret").unwrap())
            .unwrap(),
        with_header(json!({"alg": "none"}), &rest[..=rest.find('.').unwrap()]),
        with_header(json!({"alg": "RS256", "kid": "k"}), rest),
    ];
    for (claim, wrong) in [
        ("exp", json!(now() - 10)),
        ("iss", json!(other.url)),
        ("aud", json!(server.url.clone() + "/x")),
        ("sub", json!("")),
    ] {
        bad.extend([wrong, Value::Null].map(|value| server.token(json!({claim: value}))));
    }
    bad.extend(
        [json!({"nbf": now() + 60}), json!({"cnf": {"jkt": "x"}})].map(|it| server.token(it)),
    );
    for (index, token) in bad.iter().enumerate() {
        let answer = server.bearing(token).post(modern(call(1, "whoami", json!({})))).send().await;
        assert_eq!(answer.status, 401, "token {index}");
        assert!(answer.header("www-authenticate").unwrap().contains(r#"error="invalid_token""#));
    }
}

#[tokio::test]
async fn keys_are_cached_and_fetched_again_on_rotation_at_a_bounded_rate() {
    let server = Protected::with(|it| it.refetch_interval(Duration::from_secs(3600))).await;
    assert_eq!(server.status(&server.token(json!({}))).await, 200);
    server.issuer.rotate();
    for _ in 0..20 {
        assert_eq!(server.status(&server.token(json!({}))).await, 401);
    }
    assert_eq!(server.issuer.seen("/keys").len(), 1);

    let server = Protected::with(|it| it.refetch_interval(Duration::ZERO)).await;
    let old = server.token(json!({}));
    assert_eq!([server.status(&old).await, server.status(&old).await], [200; 2]);
    assert_eq!(server.issuer.seen("/keys").len(), 1);
    server.issuer.rotate();
    assert_eq!(
        [server.status(&server.token(json!({}))).await, server.status(&old).await],
        [200, 401]
    );
}

async fn let_pass(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

#[tokio::test]
async fn a_withdrawn_key_is_not_taken_after_a_quiet_time_nor_for_ever_with_the_issuer_down() {
    const HOUR: Duration = Duration::from_secs(3600);
    let server = Protected::start().await;
    let old = server.token(json!({}));
    assert_eq!(server.status(&old).await, 200);
    server.issuer.rotate();
    let_pass(HOUR).await;
    let new = server.token(json!({}));
    assert_eq!([server.status(&old).await, server.status(&new).await], [401, 200]);

    server.issuer.state().is_down = true;
    for (hours, status) in [(1, 200), (24, 503)] {
        let_pass(hours * HOUR).await;
        assert_eq!(server.status(&new).await, status);
    }
}

#[tokio::test]
async fn with_the_issuer_down_the_answer_is_503_unless_keys_are_cached() {
    let server =
        Protected::with(|it| it.refetch_interval(Duration::ZERO).introspection("id", "secret"))
            .await;
    for (is_down, jwt, opaque) in [(true, 503, 503), (false, 200, 401), (true, 200, 503)] {
        server.issuer.state().is_down = is_down;
        assert_eq!(
            [server.status(&server.token(json!({}))).await, server.status("opaque").await],
            [jwt, opaque]
        );
    }
}

#[tokio::test]
async fn opaque_tokens_are_introspected_under_the_same_rules() {
    let server = Protected::with(|it| it.introspection("id", "secret")).await;
    let active =
        |aud: &str| json!({"active": true, "client_id": "robot", "scope": "read", "aud": aud});
    let mut refresh = active(&server.url);
    refresh["token_type"] = "refresh_token".into();
    let known = [
        ("good", active(&server.url)),
        ("other", active("https://other.example")),
        ("refresh", refresh),
    ];
    server.issuer.state().opaque.extend(known.map(|(token, claims)| (token.into(), claims)));
    for _ in 0..3 {
        let response = server.bearing("good").call(modern(call(1, "whoami", json!({})))).await;
        assert_eq!(text(&response), format!("{}#client robot", server.issuer.url));
    }
    let asked = server.issuer.seen("/introspection");
    assert_eq!((asked.len(), &*asked[0]["authorization"]), (1, "Basic aWQ6c2VjcmV0"));
    for token in ["other", "refresh", "unknown"] {
        assert_eq!(server.status(token).await, 401, "{token}");
    }
}

#[tokio::test]
async fn a_missing_scope_gets_403_with_all_that_is_needed_also_inside_a_batch() {
    let server =
        Protected::with(|it| it.implies("admin", ["write"]).implies("write", ["read"])).await;
    assert_eq!(server.status(&server.token(json!({"scope": "reader"}))).await, 403);
    let reader = server.bearing(&server.token(json!({})));
    let (old, (_stream, poster)) = (reader.speaking("2025-03-26").await, reader.sse("/sse").await);
    let escaped = echo(1, "").to_string().replace("echo", "\\u0065cho");
    for request in [
        reader.post(modern(echo(1, ""))),
        old.post(json!([echo(1, "")])),
        old.post_raw(escaped),
        poster.post(echo(1, "")),
    ] {
        let refused = request.send().await;
        assert!(
            refused
                .header("www-authenticate")
                .unwrap()
                .contains(r#"error="insufficient_scope", scope="read write", resource_metadata"#)
        );
        refused.assert_refused(403, -32600, "read write").await;
    }
    let admin = server.bearing(&server.token(json!({"scope": "admin"})));
    assert_eq!(text(&admin.call(modern(echo(1, "a"))).await), "a");
}

#[tokio::test]
async fn a_session_outlasts_its_token_and_serves_no_other_subject() {
    let server = Protected::start().await;
    let session = server.bearing(&server.token(json!({}))).speaking(LEGACY).await;
    for (changes, status) in [(json!({"jti": "refreshed"}), 200), (json!({"sub": "eve"}), 404)] {
        let client = session.with("authorization", &format!("Bearer {}", server.token(changes)));
        assert_eq!(client.post(call(1, "whoami", json!({}))).send().await.status, status);
    }
}

#[test]
fn a_malformed_setting_is_named() {
    let good = "https://a.example";
    for (settings, named) in [
        (ResourceServer::new("a.example/mcp", good), "resource"),
        (ResourceServer::new(good, "http://login.example"), "issuer"),
        (ResourceServer::new(good, good).scopes(["read write"]), "scope"),
    ] {
        assert_fails(settings.build(), ErrorKind::Config, &[named]);
    }
}

#[tokio::test]
async fn an_issuer_on_loopback_is_never_asked_through_a_proxy() {
    let proxy = Issuer::start().await;
    let server =
        Protected::with(|it| it.http(crate::direct().proxy(Some(&proxy.url)).no_proxy(""))).await;
    assert_eq!(server.status(&server.token(json!({}))).await, 200);
}
