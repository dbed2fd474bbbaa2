//! Others' clients over HTTPS and HTTP/2.

use mcp_test_support::*;

use crate::{built, command, output, python};

async fn secure(
    program: &str,
    before: &[&str],
    after: &[&str],
    certified: &Certified,
) -> (Process, String) {
    let [_, certificate, key] = &certified.files;
    let flags = ["--port", "0", "--tls-cert", certificate, "--tls-key", key];
    let server = Process::start(built(program), &[before, &flags, after].concat(), &[]);
    let url = format!("https://{}", server.address().await);
    assert!(server.log().contains(&format!("listening on {url}/mcp")));
    (server, url)
}

#[tokio::test]
#[ignore = "needs Node and Python"]
async fn official_clients_see_the_same_with_tls_and_in_both_versions() {
    let folder = tempfile::tempdir().unwrap();
    let (certified, plain) =
        (certify(folder.path()), Process::start(built("demo"), &["--port", "0"], &[]));
    let (_demo, url) = secure("demo", &[], &[], &certified).await;
    for (era, kind, path) in
        [("legacy", "http", "mcp"), ("legacy", "sse", "sse"), ("modern", "http", "mcp")]
    {
        let run = async |first: &[&str], url: &str| {
            let mut node = command("node");
            node.args(first).args(["client.js", era, kind, &format!("{url}/{path}")]);
            output(node.env("NODE_EXTRA_CA_CERTS", &certified.files[0])).await
        };
        let expected = run(&[], &format!("http://{}", plain.address().await)).await;
        assert!(expected.contains("confirmed"), "{expected}");
        assert_eq!(
            [run(&[], &url).await, run(&["--import", "./http2.js"], &url).await],
            [&*expected; 2]
        );
    }
    let mut client = command(python("mcp-1.30"));
    assert_eq!(
        output(client.args([
            "../python/over_http2.py",
            &format!("{url}/mcp"),
            &certified.files[0]
        ]))
        .await,
        "100 ['HTTP/2']\n"
    );
}

#[tokio::test]
#[ignore = "needs curl"]
async fn curl_in_each_version_also_to_the_bridge() {
    let folder = tempfile::tempdir().unwrap();
    let (certified, plain) =
        (certify(folder.path()), Process::start(built("demo"), &["--port", "0"], &[]));
    let (_bridge, secure) =
        secure("mcp-bridge", &["serve"], &["--", &built("demo")], &certified).await;
    let curl = |url: &str, tool: &str, arguments| {
        let mut curl = command("curl");
        curl.args(["--silent", "--show-error", "--cacert", &certified.files[0], url]);
        curl.args([
            "--json",
            &modern(call(1, tool, arguments)).to_string(),
            "--header",
            &format!("Mcp-Name: {tool}"),
        ]);
        curl.args([
            "--header",
            &format!("MCP-Protocol-Version: {MODERN}"),
            "--header",
            "Mcp-Method: tools/call",
        ]);
        curl
    };
    let plain = format!("http://{}", plain.address().await);
    for (url, flag, version) in [
        (&plain, "--http1.1", "1.1"),
        (&plain, "--http2-prior-knowledge", "2"),
        (&plain, "--http2", "1.1"),
        (&secure, "--http1.1", "1.1"),
        (&secure, "--http2", "2"),
    ] {
        let mut curl = curl(&format!("{url}/mcp"), "echo", json!({"text": "hello"}));
        let said = output(curl.args([flag, "--write-out", " in %{http_version}"])).await;
        assert!(said.contains("hello") && said.ends_with(&format!(" in {version}")), "{said}");
    }
    let mut curl =
        curl(&format!("{secure}/mcp?[1-100]"), "count", json!({"to": 1, "delay_ms": 2000}));
    let said = output(curl.args([
        "--parallel",
        "--parallel-max",
        "100",
        "--write-out",
        "<%{num_connects}>",
    ]))
    .await;
    assert_eq!(["done", "<1>", "<0>"].map(|part| said.matches(part).count()), [100, 1, 99]);
}

#[tokio::test]
#[ignore = "needs curl"]
async fn curl_gets_the_status_of_a_head_and_of_a_post_that_is_refused_unread() {
    let demo = Process::start(built("demo"), &["--port", "0"], &[("DEMO_TOKEN", "secret")]);
    let (address, body) = (demo.address().await, " ".repeat(100_000));
    for _ in 0..20 {
        for (args, path, status) in
            [(&["--head"][..], "health", "200"), (&["--json", &body], "mcp", "401")]
        {
            let mut curl = command("curl");
            curl.args(["-sS", "--http2-prior-knowledge", "-o", "/dev/null", "-w", "%{http_code}"]);
            assert_eq!(
                output(curl.args(args).arg(format!("http://{address}/{path}"))).await,
                status
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs the workspace's programs"]
async fn an_expired_certificate_is_named_in_the_log() {
    let (key, file) =
        (rcgen::KeyPair::generate().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let mut params = rcgen::CertificateParams::default();
    params.not_after = rcgen::date_time_ymd(2020, 1, 1);
    std::fs::write(&file, params.self_signed(&key).unwrap().pem() + &key.serialize_pem()).unwrap();
    let path = file.path().to_str().unwrap();
    let demo =
        Process::start(built("demo"), &["--port", "0", "--tls-cert", path, "--tls-key", path], &[]);
    demo.address().await;
    assert!(demo.log().contains(&format!("clients will refuse {path:?}: certificate expired")));
}

#[tokio::test]
#[ignore = "needs Chromium and Node"]
async fn chromium_keeps_a_hundred_streams_open_on_one_connection() {
    let folder = tempfile::tempdir().unwrap();
    let (_demo, url) = secure("demo", &[], &[], &certify(folder.path())).await;
    let seen: Value =
        serde_json::from_str(&output(command("node").args(["streams.js", &url])).await).unwrap();
    assert_eq!(seen, json!({"open": 100, "echo": "hello", "connections": 1, "versions": ["h2"]}));
}
