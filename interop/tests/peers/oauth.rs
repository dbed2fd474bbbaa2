//! Real authorization servers, in front of `protected` and of servers on other SDKs.

use std::time::Duration;

use mcp_test_support::*;
use mcp_transports::{
    ClientConfig, Connect,
    http::client::HttpClientConfig,
    oauth::{Grant, OAuthConfig},
};

use crate::{built, command, output, published::listening, python, redis::KEY};

pub struct Scene {
    issuer: Process,
    pub url: String,
    _server: Process,
}

impl Scene {
    pub async fn start(token_format: &str) -> Self {
        Self::with(token_format, "", &[]).await
    }

    async fn with(token_format: &str, client_key: &str, flags: &[&str]) -> Self {
        let issuer = Process::spawn(
            command("node").args(["issuer.js", token_format]).env("CLIENT_KEY", client_key),
        );
        let (port, issuer_url) =
            (free_port().to_string(), format!("http://{}", issuer.address().await));
        let url = format!("http://127.0.0.1:{port}/mcp");
        let args = ["--port", &port, "--resource", &url, "--issuer", &issuer_url];
        let _server = Process::start(
            built("protected"),
            &[&args, flags].concat(),
            &[("CLIENT_ID", "server"), ("CLIENT_SECRET", "secret"), ("DPOP_SECRET", KEY)],
        );
        _server.address().await;
        Self { issuer, url, _server }
    }

    pub async fn issuer_url(&self) -> String {
        format!("http://{}", self.issuer.address().await)
    }

    pub fn grants(&self, kind: &str) -> usize {
        self.issuer.log().matches(&format!("granted {kind}")).count()
    }
}

/// A browser with no cookies from earlier logins.
pub async fn log_in(url: String) -> Result<(), mcp_transports::BoxError> {
    let browser = reqwest::Client::builder().no_proxy().cookie_store(true).build()?;
    let page = browser.get(url).send().await?.text().await?;
    page.contains("You can close this page").then_some(()).ok_or(page.into())
}

fn connect(oauth: OAuthConfig) -> Connect {
    Connect::new().http(HttpClientConfig::new().proxy(None)).oauth(oauth)
}

#[tokio::test]
#[ignore = "needs Node"]
async fn our_client_logs_in_refreshes_and_steps_up() {
    for (token_format, revision) in [("jwt", LEGACY), ("opaque", MODERN)] {
        let scene = Scene::start(token_format).await;
        let config = ClientConfig::new().protocol(revision.parse().unwrap());
        let client = connect(OAuthConfig::new().on_authorize(log_in))
            .client(config)
            .to(&scene.url)
            .await
            .unwrap();
        let notes = async || client.call_tool("read_notes", ()).await.unwrap().text();
        assert_eq!(notes().await, "Notes of ada:");
        tokio::time::sleep(Duration::from_secs(4)).await;
        assert_eq!(notes().await, "Notes of ada:");
        eventually(|| scene.grants("refresh_token") > 0).await;
        assert_eq!(scene.grants("authorization_code"), 1);

        client.call_tool("add_note", json!({"text": "milk"})).await.unwrap();
        assert_eq!(notes().await, "Notes of ada:\nmilk");
        eventually(|| scene.grants("authorization_code") == 2).await;

        let robot =
            OAuthConfig::new().grant(Grant::ClientCredentials).client("robot", Some("secret"));
        let robot = connect(robot).to(&scene.url).await.unwrap();
        assert!(robot.call_tool("read_notes", ()).await.unwrap().text().ends_with("robot:"));
    }
}

#[tokio::test]
#[ignore = "needs Node"]
async fn both_typescript_clients_log_in() {
    let scene = Scene::start("jwt").await;
    for era in ["legacy", "modern"] {
        assert_eq!(
            output(command("node").args(["login.js", era, &scene.url])).await,
            "Notes of ada:\n"
        );
    }
}

#[tokio::test]
#[ignore = "needs Python"]
async fn our_client_logs_in_and_refreshes_at_the_python_issuers() {
    let scenes = [
        ("mcp-1.30", &["../python/issuer_on_sdk1.py", "$PORT"][..]),
        ("mcp-1.30", &["../python/issuer_on_sdk1.py", "$PORT", "client_secret_basic"]),
        ("fastmcp-4", &["../python/issuer_on_fastmcp.py", "$PORT"]),
    ];
    let logins = scenes.map(async |(environment, words)| {
        let port = free_port();
        let server = listening(&[&[&*python(environment)], words].concat(), port).await;
        let client = connect(OAuthConfig::new().on_authorize(log_in));
        let client = client.to(&format!("http://127.0.0.1:{port}/mcp")).await.unwrap();
        for pause in [0, 3] {
            tokio::time::sleep(Duration::from_secs(pause)).await;
            assert_eq!(client.call_tool("hello", ()).await.unwrap().text(), "hello");
        }
        eventually(|| server.log().contains("granted refresh_token")).await;
        assert_eq!(server.log().matches("granted authorization_code").count(), 1);
    });
    futures::future::join_all(logins).await;
}

#[tokio::test]
#[ignore = "needs Node"]
async fn bound_tokens_work_for_a_user_and_for_a_bridge_that_signs() {
    let (pair, folder) = (
        rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let key = folder.path().join("key.pem");
    std::fs::write(&key, pair.serialize_pem()).unwrap();
    let scenes = ["jwt", "opaque"].map(async |token_format| {
        let scene = Scene::with(token_format, &pair.public_key_pem(), &["--require-dpop"]).await;
        let user = connect(OAuthConfig::new().on_authorize(log_in)).to(&scene.url).await.unwrap();
        let args = [
            &scene.url,
            "--client-credentials",
            "--client-key",
            key.to_str().unwrap(),
            "--static-oauth-client-info",
            r#"{"client_id": "signer"}"#,
        ];
        let mut bridge = Process::start(
            built("mcp-bridge"),
            &args,
            &[("MCP_BRIDGE_DIR", folder.path().to_str().unwrap())],
        );
        let mut wire = bridge.wire().speaking(LEGACY).await;
        for pause in [0, 4] {
            tokio::time::sleep(Duration::from_secs(pause)).await;
            assert_eq!(user.call_tool("read_notes", ()).await.unwrap().text(), "Notes of ada:");
            assert!(text(&wire.call(call(1, "read_notes", json!({}))).await).ends_with("signer:"));
        }
        eventually(|| scene.grants("refresh_token") > 0 && scene.grants("client_credentials") > 1)
            .await;
        assert_eq!(scene.grants("authorization_code"), 1);
    });
    futures::future::join_all(scenes).await;
}
