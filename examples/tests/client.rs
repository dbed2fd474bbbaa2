//! Our client against `demo`, as a library and as the `client` program.

use mcp_test_support::*;
use mcp_transports::{
    Connect,
    http::client::HttpClientConfig,
    protocol::{CompleteParams, PartialArgument, Reference},
};

const DEMO: &str = env!("CARGO_BIN_EXE_demo");

fn command() -> String {
    format!("'{DEMO}' --transport stdio")
}

#[tokio::test]
async fn everything_works_on_every_transport_and_revision() {
    let demo = Process::start(DEMO, &["--port", "0"], &[]);
    let (address, http) = (demo.address().await, demo.http().await);
    let url = |path| format!("http://{address}/{path}");
    for (transport, target) in
        [("stdio", command()), ("streamable_http", url("mcp")), ("sse", url("sse"))]
    {
        for revision in REVISIONS.into_iter().filter(|it| (transport, *it) != ("sse", MODERN)) {
            let config = confirming().protocol(revision.parse().unwrap());
            let connect = Connect::new().client(config).http(HttpClientConfig::new().proxy(None));
            let client = connect.to(&target).await.unwrap();
            assert_eq!(
                (client.server().transport, client.server().protocol_version.as_str()),
                (transport, revision)
            );
            exercise(&client).await;

            assert_eq!(client.list_resources().await.unwrap()[0].uri, "demo://about");
            let skill = client.list_skills().await.unwrap().remove(0);
            assert_eq!(
                client.read_skill(&skill).await.unwrap().uri,
                "skill://try-the-demo/SKILL.md"
            );
            client.read_skill_file(&skill, "references/symptoms.md").await.unwrap();
            assert_eq!(client.list_resource_templates().await.unwrap()[0].name, "squares");
            assert_eq!(
                client.read_resource("demo://squares/12").await.unwrap().contents[0]
                    .text
                    .as_deref(),
                Some("144")
            );
            assert_eq!(client.list_prompts().await.unwrap()[0].name, "translate");
            assert_eq!(
                client.get_prompt("translate", &[("text", "Hi")]).await.unwrap().messages.len(),
                1
            );
            let typed = CompleteParams::new(
                Reference::prompt("translate"),
                PartialArgument::new("language", "g"),
            );
            assert_eq!(client.complete(typed).await.unwrap().completion.values, ["German"]);
            client.close().await.unwrap();
        }
    }
    let metrics = http.path("/metrics").get().await.text().await;
    for line in [
        r#"mcp_errors_total{kind="cancelled"} 9"#,
        r#"mcp_sessions_active{transport="streamable_http"} 0"#,
    ] {
        assert!(metrics.contains(line), "no {line} in {metrics}");
    }
}

/// Whether it succeeded, its stdout and its stderr.
async fn run(args: &[&str], env: &[(&str, &str)]) -> (bool, String, String) {
    let mut command = Process::command(env!("CARGO_BIN_EXE_client"));
    let output = within(command.args(args).envs(env.iter().copied()).output()).await.unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.success(), stdout, stderr)
}

#[tokio::test]
async fn the_program_describes_a_server_or_prints_one_result() {
    let demo = Process::start(DEMO, &["--port", "0"], &[]);
    let sse = format!("http://{}/sse", demo.address().await);
    for (target, found) in [
        (command(), format!("stdio\nrevision: {MODERN}")),
        (sse, format!("sse\nrevision: {LEGACY}")),
    ] {
        let (succeeded, listing, _) = run(&[&target], &[]).await;
        assert!(succeeded && listing.contains(&found) && listing.contains("  echo: "), "{listing}");
        let (succeeded, result, log) = run(&[&target, "count", r#"{"to": 2}"#], &[]).await;
        assert!(succeeded && log.contains("progress: 2"), "{log}");
        assert_eq!(serde_json::from_str::<Value>(&result).unwrap()["content"][0]["text"], "done");
    }
    for (args, cause) in [(["echo", "{text"], "JSON object"), (["absent", "{}"], "Unknown tool")] {
        let (succeeded, stdout, log) = run(&[&command(), args[0], args[1]], &[]).await;
        assert!(!succeeded && stdout.is_empty() && log.contains(cause), "{log}");
    }
}

#[tokio::test]
async fn the_environment_names_the_proxy_and_its_exceptions() {
    let demo = Process::start(DEMO, &["--port", "0"], &[]);
    let proxy = Http::to_app(axum::Router::new().fallback(async || "this is the proxy")).await;
    let (url, proxy) =
        (format!("http://{}/mcp", demo.address().await), format!("http://{}", proxy.address()));
    assert!(run(&[&url], &[("HTTP_PROXY", &proxy)]).await.0, "loopback is always an exception");

    // This is another name for the same port, which `demo` itself refuses.
    let url = url.replace("127.0.0.1", "0.0.0.0");
    assert!(run(&[&url], &[("HTTP_PROXY", &proxy)]).await.2.contains("this is the proxy"));
    let (_, _, log) = run(&[&url], &[("HTTP_PROXY", &proxy), ("no_proxy", "0.0.0.0")]).await;
    assert!(!log.contains("this is the proxy") && log.contains("0.0.0.0"), "{log}");
}

#[tokio::test]
async fn a_child_stays_on_stdio_whatever_port_its_parent_has() {
    let mut client = Process::command(env!("CARGO_BIN_EXE_client"));
    let output = within(client.env("PORT", "0").arg(env!("CARGO_BIN_EXE_demo")).output()).await;
    assert!(String::from_utf8(output.unwrap().stdout).unwrap().contains("stdio"));
}
