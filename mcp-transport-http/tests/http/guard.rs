//! Origins, hosts, CORS and the limits on a body.

use mcp_test_support::*;
use mcp_transport_http::{HttpConfig, guard::Guard};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::serve;

async fn assert_verdicts(
    config: HttpConfig,
    header: &'static str,
    allowed: &[&str],
    refused: &[&str],
) {
    let client = serve(config).speaking(MODERN).await;
    for value in allowed {
        assert_eq!(
            client.with(header, value).post(echo(1, "")).send().await.status,
            200,
            "{value}"
        );
    }
    for value in refused {
        for outbound in [client.post(echo(1, "")), client.request("GET"), client.request("OPTIONS")]
        {
            let answer = outbound.header(header, value).send().await;
            assert_eq!(answer.header("access-control-allow-origin"), None);
            answer.assert_refused(403, -32600, &format!("allowed_{header}s")).await;
        }
    }
}

#[tokio::test]
async fn by_default_only_loopback_is_accepted() {
    let local = [
        "localhost",
        "LOCALHOST:8000",
        "localhost.",
        "127.0.0.1:1",
        "127.9.9.9",
        "[::1]",
        "[::1]:80",
    ];
    let foreign = [
        "evil.example",
        "localhost.evil.example",
        "127.0.0.1.evil.example",
        "localhost@evil.example",
        "0.0.0.0",
        "localhost:x",
        "é",
    ];
    assert_verdicts(HttpConfig::new(), "host", &local, &foreign).await;
    let local =
        ["http://localhost:5173", "HTTPS://LocalHost", "http://127.0.0.1", "http://[::1]:3000"];
    let foreign = [
        "https://evil.example",
        "null",
        "",
        "localhost",
        "http://localhost.evil.example",
        "http://localhost:80@evil.example",
    ];
    assert_verdicts(HttpConfig::new(), "origin", &local, &foreign).await;
}

#[tokio::test]
async fn listed_sites_are_accepted_however_they_were_typed() {
    let origins =
        HttpConfig::new().allowed_origins([" HTTPS://App.Example:443/ ", "vscode-webview://abc"]);
    let allowed = ["https://app.example", "vscode-webview://abc", "http://localhost"];
    assert_verdicts(
        origins,
        "origin",
        &allowed,
        &["http://app.example", "https://app.example:8443"],
    )
    .await;
    let hosts = || HttpConfig::new().allowed_hosts(["Any.Example", "one.example:8443"]);
    for config in [hosts(), hosts().exposed()] {
        assert_verdicts(
            config,
            "host",
            &["any.example:1", "one.example:8443", "localhost"],
            &["one.example", "x.any.example"],
        )
        .await;
    }
    let public = || HttpConfig::new().public_url("https://pub.example/tools/");
    assert_verdicts(public(), "host", &["pub.example"], &["other.example"]).await;
    assert_verdicts(public(), "origin", &["https://pub.example"], &["http://pub.example"]).await;
    assert_verdicts(
        HttpConfig::new().allowed_origins(["*"]),
        "origin",
        &["https://any.example"],
        &[],
    )
    .await;
    assert_verdicts(HttpConfig::new().exposed(), "host", &["any.example"], &[]).await;
    assert_verdicts(HttpConfig::new().exposed(), "origin", &[], &["https://any.example"]).await;
}

#[test]
fn a_malformed_site_is_a_start_up_error() {
    for (config, named) in [
        (HttpConfig::new().allowed_origins(["app.example"]), "allowed_origins"),
        (HttpConfig::new().allowed_origins(["*", "https://app.example/path"]), "allowed_origins"),
        (HttpConfig::new().allowed_hosts(["https://mcp.example"]), "allowed_hosts"),
        (HttpConfig::new().allowed_hosts(["*.example"]), "allowed_hosts"),
        (HttpConfig::new().public_url("example.com"), "public_url"),
        (HttpConfig::new().public_url("https://me:hunter2@example.com"), "public_url"),
    ] {
        let message = Guard::new(mcp_core::Endpoint::client(()), config).unwrap_err().to_string();
        assert!(message.contains(named) && !message.contains("hunter2"), "{message}");
    }
}

#[tokio::test]
async fn an_allowed_page_may_send_and_read_the_mcp_headers() {
    let page = serve(HttpConfig::new()).with("origin", "http://localhost:5173");
    let preflight = page
        .request("OPTIONS")
        .header("access-control-request-headers", "mcp-param-region")
        .send()
        .await;
    assert_eq!(
        (preflight.status, preflight.header("access-control-allow-methods")),
        (204, Some("GET, POST, DELETE"))
    );
    for name in ["authorization", "mcp-session-id", "mcp-name", "last-event-id", "mcp-param-region"]
    {
        assert!(preflight.header("access-control-allow-headers").unwrap().contains(name), "{name}");
    }
    for answer in [
        preflight,
        page.post(initialize(LEGACY, json!({}))).send().await,
        page.post_raw("bad").send().await,
    ] {
        assert_eq!(answer.header("access-control-allow-origin"), Some("http://localhost:5173"));
        let exposed = answer.header("access-control-expose-headers").unwrap();
        assert!(exposed.contains("Mcp-Session-Id") && exposed.contains("WWW-Authenticate"));
    }
}

#[tokio::test]
async fn the_body_must_be_json_in_any_spelling() {
    let client = serve(HttpConfig::new().stateless(true));
    let pretty = format!("\u{feff}{:#}\r\n", echo(1, "a")).replace('\n', "\r\n");
    for outbound in [
        client.post_raw(pretty).header("content-type", "Application/JSON ; charset=UTF-8"),
        client.post(echo(1, "a")).without("content-type"),
    ] {
        assert_eq!(text(&outbound.send().await.response().await), "a");
    }
    for (name, value) in [("content-type", "text/plain"), ("content-encoding", "gzip")] {
        client
            .post(echo(1, ""))
            .header(name, value)
            .send()
            .await
            .assert_refused(415, -32600, value)
            .await;
    }
}

#[tokio::test]
async fn a_body_over_the_limit_is_413_with_its_id() {
    let fits = echo(6, &"x".repeat(200_000)).to_string();
    let client = serve(HttpConfig::new().stateless(true).max_body_size(fits.len()));
    for encoding in [None, Some("chunked")] {
        let post = |body: String| {
            encoding
                .into_iter()
                .fold(client.post_raw(body), |post, value| post.header("transfer-encoding", value))
        };
        assert_eq!(post(fits.clone()).send().await.status, 200);
        let answer = post(fits.clone() + " ").send().await;
        assert_eq!(answer.assert_refused(413, -32600, "max_body_size").await["id"], 6);
    }
}

#[tokio::test(start_paused = true)]
async fn a_sender_that_stalls_is_refused() {
    for (length, status, seconds) in [(100_u64, "408", 30), (1 << 30, "413", 1)] {
        let mut pipe = serve(HttpConfig::new()).pipe();
        let started = tokio::time::Instant::now();
        let head =
            format!("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n{{");
        pipe.write_all(head.as_bytes()).await.unwrap();
        let mut response = String::new();
        within(pipe.read_to_string(&mut response)).await.unwrap();
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{response}");
        assert_eq!(started.elapsed().as_secs(), seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn bodies_that_are_still_arriving_share_a_limit() {
    let client = serve(HttpConfig::new().max_arriving_bytes(1500));
    let start = async || {
        let mut pipe = client.pipe();
        let head = "POST /mcp HTTP/1.1\r\nContent-Length: 5000\r\n\r\n";
        pipe.write_all((head.to_owned() + &" ".repeat(1000)).as_bytes()).await.unwrap();
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        pipe
    };
    for _ in 0..2 {
        let mut first = start().await;
        let mut second = start().await;
        let mut status = [0; 12];
        for (pipe, expected) in [(&mut second, b"HTTP/1.1 503"), (&mut first, b"HTTP/1.1 408")] {
            pipe.read_exact(&mut status).await.unwrap();
            assert_eq!(&status, expected);
        }
    }
}
