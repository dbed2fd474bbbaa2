//! `mcp-bridge inspect` and `mcp-bridge call`.

use mcp_test_support::*;
use mcp_transports::{
    Context, Endpoint, Error, Handler, Method,
    ask::Form,
    http::HttpConfig,
    protocol::{Resource, ResourceTemplate},
};
use tokio::io::AsyncWriteExt;

#[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
#[allow(dead_code)]
struct Order {
    count: u8,
    is_urgent: bool,
    note: Option<String>,
    size: Size,
}

#[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
enum Size {
    Small,
    Large,
}

async fn url(handler: impl Handler) -> String {
    format!("http://{}/mcp", serve_http(Endpoint::new(handler).unwrap(), HttpConfig::new()).await)
}

async fn server() -> String {
    let order = async |cx: Context, ()| {
        Ok::<_, Error>(format!(
            "{:?}",
            cx.ask("order", Form::<Order>::new("What?")).await?.accepted()
        ))
    };
    let server = sample::server()
        .tool("order", "Orders\u{1b}[2J\nand more", order)
        .prompt("greet", "Greets", async |_, _: sample::Text| "")
        .resource(Resource::new("a:1", "one"), async |_| "")
        .resource_template(
            ResourceTemplate::new("a:/{text}", "any"),
            async |_, _: sample::Text| "",
        );
    url(server).await
}

/// Its exit code, stdout and stderr.
async fn run(args: &[&str], typed: &str) -> (i32, String, String) {
    let mut command = Process::command(env!("CARGO_BIN_EXE_mcp-bridge"));
    command.args(args).env("MCP_BRIDGE_DIR", env!("CARGO_TARGET_TMPDIR"));
    let mut child = command.stderr(std::process::Stdio::piped()).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(typed.as_bytes()).await;
    let output = within(child.wait_with_output()).await.unwrap();
    let [out, log] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code().unwrap(), out, log)
}

#[tokio::test]
async fn inspect_tells_what_a_server_offers() {
    let url = server().await;
    let (code, text, _) = run(&["inspect", &url], "").await;
    for part in [
        "sample 1.2.3, over streamable_http with revision 2026-07-28\n",
        "\nTools: 12\n  echo(text: string)\n      Echoes\n  sleep(ms?: integer, to?: integer)\n",
        "  order()\n      Orders\u{fffd}[2J\n\nPrompts: 1\n  greet(text)\n",
        "Resources: 1\n  a:1\n",
        "Resource templates: 1\n  a:/{text}\n",
    ] {
        assert!(code == 0 && text.contains(part), "{part} in {text}");
    }
    let (_, text, _) = run(&["inspect", "--json", &url, "--protocol", "legacy"], "").await;
    let report: Value = serde_json::from_str(&text).unwrap();
    let listed = Wire::to(sample::server())
        .await
        .speaking(LEGACY)
        .await
        .call(request(1, "tools/list", json!({})))
        .await;
    assert_eq!(
        (&report["protocolVersion"], &report["tools"][0]),
        (&json!(LEGACY), &listed["result"]["tools"][0])
    );
    let firsts = [
        &report["prompts"][0]["name"],
        &report["resources"][0]["uri"],
        &report["resourceTemplates"][0]["uriTemplate"],
    ];
    assert_eq!(firsts, ["greet", "a:1", "a:/{text}"]);
}

#[tokio::test]
async fn call_prints_the_result_alone_and_exits_with_1_if_the_tool_failed() {
    let url = server().await;
    assert_eq!(
        run(&["call", &url, "echo", " {\"text\":\r\n\"é\"} "], "").await,
        (0, "é\n".into(), String::new())
    );
    let (code, text, log) = run(&["call", &url, "count", r#"{"to": 3}"#], "").await;
    assert!((code, &*text) == (0, "done\n") && log.ends_with("progress: 3 of 3\n"), "{log}");
    let (code, text, _) = run(&["call", "--json", &url, "fail"], "").await;
    assert_eq!(
        (code, &serde_json::from_str::<Value>(&text).unwrap()["isError"]),
        (1, &json!(true))
    );
    assert!(run(&["call", &url, "everything"], "").await.2.contains("4 of other content"));
    let (code, _, log) = run(&["call", &url, "echo", "text=a"], "").await;
    assert!(code == 1 && log.contains("must be a JSON object"), "{log}");
}

#[tokio::test]
async fn a_forms_questions_are_asked_until_they_are_answered() {
    let url = server().await;
    for protocol in ["auto", "legacy"] {
        let args = ["call", &url, "order", "--protocol", protocol];
        let (_, text, log) = run(&args, "many\r\n 2 \r\nYes\r\n\r\nlarge\r\n\r\n").await;
        assert_eq!(text, "Some(Order { count: 2, is_urgent: true, note: None, size: Large })\n");
        assert!(
            log.contains("What?")
                && log.contains("not a whole number")
                && log.contains("Small or Large"),
            "{log}"
        );
        assert_eq!(run(&args, "2\n").await.1, "None\n");
    }
}

#[tokio::test]
async fn a_failure_names_its_step() {
    let failing = sample::server().around(async |request, cx, next| match *request.method() {
        Method::DISCOVER => next.call(request, cx).await,
        _ => Err(Error::other("out of order")),
    });
    let (url, nobody) = (url(failing).await, format!("http://127.0.0.1:{}/mcp", free_port()));
    for (args, parts) in [
        (&["inspect", &nobody][..], ["Error while connecting", "refused"]),
        (&["inspect", &url], ["Error while listing tools", "out of order"]),
        (&["call", &url, "echo"], ["Error while calling the tool", "out of order"]),
    ] {
        let (code, text, log) = run(args, "").await;
        assert!(code == 1 && text.is_empty() && parts.iter().all(|it| log.contains(it)), "{log}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_childs_stderr_is_shown_when_it_fails() {
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let entry = json!({"command": "/bin/sh", "args": ["-c", "echo set $WHAT >&2; exec /bin/cat >/dev/null"], "env": {"WHAT": "A_KEY"}});
    std::fs::write(&file, json!({"servers": {"mine": entry}}).to_string()).unwrap();
    let from_file = ["inspect", "--timeout", "1", "--config", file.to_str().unwrap(), "mine"];
    for args in [&["call", "/bin/sh -c 'echo set A_KEY >&2; exit 3'", "any"][..], &from_file] {
        let (code, _, log) = run(args, "").await;
        assert!(
            code == 1
                && log.contains("while connecting")
                && log.contains("stderr ends with:\n  set A_KEY\n"),
            "{log}"
        );
    }
}

#[tokio::test]
async fn inspect_lists_skills() {
    let skill = "---\nname: refunds\ndescription: Pay a customer back\n---\nAsk for the order.\n";
    let url = url(sample::server().embedded_skills([("refunds/SKILL.md", skill)])).await;
    let (_, text, _) = run(&["inspect", &url], "").await;
    assert!(
        text.ends_with("Skills: 1\n  skill://refunds/SKILL.md\n      Pay a customer back\n"),
        "{text}"
    );
    let report: Value =
        serde_json::from_str(&run(&["inspect", "--json", &url], "").await.1).unwrap();
    assert_eq!(report["skills"][0]["frontmatter"]["name"], "refunds");
}
