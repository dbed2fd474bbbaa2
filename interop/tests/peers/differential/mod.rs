//! Published servers behave the same through `mcp-bridge` as without it.
//!
//! An official client of each era runs `node/transcript.js` against a server, directly and then by each
//! route through the bridge. The transcripts may differ only as `allowed` says.

mod allowed;
mod gateway;

use std::{collections::BTreeSet, time::Duration};

use mcp_test_support::*;
use tokio::{net::TcpStream, time::sleep};

use crate::{built, command, installed, output, python};

/// How a server is started. `FOLDER` and `$PORT` in its command are filled in.
struct Subject<'a> {
    script: &'a str,
    command: &'a [&'a str],
    /// Where it listens, and so which transport it has. None for stdio.
    path: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    Direct,
    /// `mcp-bridge URL`, which for a server on stdio leads to `mcp-bridge serve`.
    FromStdio,
    /// `mcp-bridge serve`, by each of its transports.
    FromHttp,
    FromSse,
}

impl Subject<'_> {
    async fn transcript(&self, era: &str, route: Route) -> Value {
        let scratch = tempfile::tempdir().unwrap();
        let (folder, port) = (scratch.path().to_str().unwrap(), free_port());
        let fill = |word: &&str| word.replace("FOLDER", folder).replace("$PORT", &port.to_string());
        let words: Vec<_> = self.command.iter().map(fill).collect();
        let mut client = command("node");
        client.args(["transcript.js", self.script, folder, era]);

        let (server, url) = match self.path {
            None if route == Route::Direct => {
                return serde_json::from_str(&output(client.arg("stdio").args(words)).await)
                    .unwrap();
            }
            None => {
                let mut serve = command(built("mcp-bridge"));
                let bridge = Process::spawn(
                    serve.args(["serve", "--port", "0", "--roots", "--"]).args(words),
                );
                let path = if route == Route::FromSse { "sse" } else { "mcp" };
                let url = format!("http://{}/{path}", bridge.address().await);
                (bridge, url)
            }
            Some(path) => {
                let mut start = command(&words[0]);
                let server =
                    Process::spawn(start.args(&words[1..]).stdout(std::process::Stdio::null()));
                within(async {
                    while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
                        sleep(Duration::from_millis(50)).await;
                    }
                })
                .await;
                (server, format!("http://127.0.0.1:{port}/{path}"))
            }
        };
        match route {
            Route::FromStdio => client.args(["stdio", &built("mcp-bridge"), &url]),
            _ if url.ends_with("sse") => client.args(["sse", &url]),
            _ => client.args(["http", &url]),
        };
        let transcript = serde_json::from_str(&output(&mut client).await).unwrap();
        if self.path.is_none() {
            server.signal("TERM").await;
            server.exit().await;
        }
        transcript
    }

    /// Returns the legacy client's direct transcript.
    async fn assert_is_unchanged(&self) -> Value {
        let (mut faults, mut baselines) = (Vec::new(), Vec::new());
        for era in ["legacy", "either"] {
            let routes: &[_] = match (self.path, era) {
                (Some(_), _) => &[Route::FromStdio],
                (None, "legacy") => &[Route::FromStdio, Route::FromHttp, Route::FromSse],
                (None, _) => &[Route::FromStdio, Route::FromHttp],
            };
            let direct = self.transcript(era, Route::Direct).await;
            for route in routes {
                let mut both = [direct.clone(), self.transcript(era, *route).await];
                // The bridge offers the modern era, whatever the server has.
                assert_eq!(both[1]["server"]["isModern"], era == "either");
                allowed::leave_out(self.script, &mut both);
                let found = differences("", &both[0], &both[1]);
                faults.extend(found.iter().map(|it| format!("{era}, {route:?}: {it}")));
            }
            baselines.push(direct);
        }
        assert!(faults.is_empty(), "{:?}\n{}", self.command, faults.join("\n"));
        baselines.remove(0)
    }
}

fn differences(path: &str, direct: &Value, bridged: &Value) -> Vec<String> {
    match (direct, bridged) {
        _ if direct == bridged => Vec::new(),
        (Value::Object(left), Value::Object(right)) => {
            let (absent, keys) =
                (json!("(absent)"), BTreeSet::from_iter(left.keys().chain(right.keys())));
            let compare = |key: &String| {
                let [left, right] = [left, right].map(|it| it.get(key).unwrap_or(&absent));
                differences(&format!("{path}/{key}"), left, right)
            };
            keys.into_iter().flat_map(compare).collect()
        }
        _ => vec![format!("{path} was {direct} and became {bridged}")],
    }
}

fn said<'a>(transcript: &'a Value, step: &str) -> &'a str {
    text(&transcript["steps"][step])
}

/// Runs a server of `scripts.js`'s `fixture` on stdio and by each of `listening`.
async fn assert_fixture_is_unchanged(program: &[&str], listening: &[(&str, &[&str])]) {
    let listening = listening.iter().map(|(path, flags)| (Some(*path), *flags));
    for (path, flags) in [(None, &[][..])].into_iter().chain(listening) {
        let command = &[program, flags].concat();
        let seen = Subject { script: "fixture", command, path }.assert_is_unchanged().await;
        // Two runs that failed alike would match too.
        for (step, part) in [
            ("form", "Zoë"),
            ("sampling", "Paris"),
            ("roots", "FOLDER/inside"),
            ("count 3", "3"),
            ("tool error", "The disk is full"),
        ] {
            assert!(said(&seen, step).contains(part), "{step}: {}", seen["steps"][step]);
        }
        assert_eq!(seen["steps"]["progress and logs"]["progress"][1]["progress"], 2);
    }
}

#[tokio::test]
#[ignore = "needs Node and Python"]
async fn fastmcp() {
    let program = [&python("fastmcp-4"), "../python/on_fastmcp.py"];
    assert_fixture_is_unchanged(&program, &[("mcp", &["$PORT"])]).await;
}

#[tokio::test]
#[ignore = "needs Node and Python"]
async fn the_python_sdk_1() {
    let program = [&python("mcp-1.30"), "../python/on_sdk1.py"];
    assert_fixture_is_unchanged(&program, &[("mcp", &["$PORT"]), ("sse", &["$PORT", "sse"])]).await;
}

#[tokio::test]
#[ignore = "needs Node"]
async fn rmcp() {
    assert_fixture_is_unchanged(&[&built("on-rmcp")], &[("mcp", &["--port", "$PORT"])]).await;
}

#[tokio::test]
#[ignore = "needs Node"]
async fn the_everything_server() {
    let program = installed("mcp-server-everything");
    for (transport, path) in
        [("stdio", None), ("streamableHttp", Some("mcp")), ("sse", Some("sse"))]
    {
        let command =
            &["env", "PORT=$PORT", "node", "--import", "./loopback.js", &program, transport];
        let seen = Subject { script: "everything", command, path }.assert_is_unchanged().await;
        assert!(said(&seen, "sampling").contains("Paris"), "{seen}");
        assert_eq!(seen["steps"]["form"]["result"].to_string().matches("Zoë").count(), 2, "{seen}");
    }
}

#[tokio::test]
#[ignore = "needs Node"]
async fn the_filesystem_server() {
    let command = &[&installed("mcp-server-filesystem"), "FOLDER"];
    let seen = Subject { script: "filesystem", command, path: None }.assert_is_unchanged().await;
    assert_eq!(said(&seen, "inside"), "one\r\ntwo\n");
    assert!(said(&seen, "outside").starts_with("Access denied"), "{seen}");
}

#[tokio::test]
#[ignore = "needs Node"]
async fn the_memory_server() {
    let command = &["env", "MEMORY_FILE_PATH=FOLDER/graph.jsonl", &installed("mcp-server-memory")];
    let seen = Subject { script: "memory", command, path: None }.assert_is_unchanged().await;
    assert!(said(&seen, "search").contains("tea"), "{seen}");
}
