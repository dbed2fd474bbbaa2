//! What becomes of a tool's error: its code, `map_errors`, middleware and timeouts.

use std::{io, time::Duration};

use anyhow::Context as _;
use mcp_core::{BoxError, Context, Error, ErrorCode, ask::Form, protocol::CallToolResult};
use mcp_test_support::{sample::Text, *};
use mcp_transports::Server;

async fn wire_to(server: Server) -> Wire {
    Wire::to(server).await.speaking_with(MODERN, all_capabilities()).await
}

fn refusal() -> Error {
    Error::protocol(ErrorCode::new(7), "Not today").with_data(&json!({"retry": 1}))
}

#[tokio::test]
async fn a_refusal_keeps_its_code_in_any_wrapper() {
    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Own(Error);

    let through = || Err::<(), _>(anyhow::Error::from(refusal()));
    let server = Server::new("s", "1")
        .tool("bare", "", move |_, ()| async move { through() })
        .tool("context", "", move |_, ()| async move { through().context("while loading") })
        .tool("boxed", "", move |_, ()| async move { Ok::<_, BoxError>(through()?) })
        .tool("caused", "", |_, ()| async {
            Err::<(), _>(anyhow::Error::from(refusal().with_source("a cause")))
        })
        .tool("own", "", |_, ()| async { Err::<(), _>(Own(refusal())) })
        .tool("other", "", |_, ()| async {
            Err::<(), _>(anyhow::Error::from(Error::other("plain").with_source(refusal())))
        })
        .prompt("p", "", move |_, ()| async move { through().map(|()| "") });
    let mut wire = wire_to(server).await;
    let calls = ["bare", "context", "boxed", "caused", "own"].map(|tool| call(1, tool, json!({})));
    for request in calls.into_iter().chain([request(1, "prompts/get", json!({"name": "p"}))]) {
        assert_eq!(
            wire.call(request).await["error"],
            json!({"code": 7, "message": "Not today", "data": {"retry": 1}})
        );
    }
    assert_tool_error(&wire.call(call(1, "other", json!({}))).await, "plain");
}

/// Has functions that fail in every way, and a part with a map of its own.
fn mapping_server() -> Server {
    let missing = || io::Error::new(io::ErrorKind::NotFound, "/secret/path");
    let part = Server::new("part", "1")
        .tool("theirs", "", |_, ()| async { Err::<(), _>("secret") })
        .map_errors(|_| Error::other("the part's"))
        .map_errors(|error| Error::other(format!("{error} words")));
    Server::new("s", "1")
        .tool("io", "", move |_, ()| async move { Err::<(), _>(missing()) })
        .tool(
            "anyhow",
            "",
            move |_, ()| async move { Err::<(), _>(anyhow::Error::from(missing())) },
        )
        .tool("ours", "", move |_, ()| async move { Err::<(), Error>(missing().into()) })
        .tool("deep", "", move |_, ()| async move { Err::<(), _>(missing()).context("secret") })
        .tool("refused", "", |_, ()| async { Err::<(), _>(refusal()) })
        .tool("asks", "", |cx: Context, ()| async move {
            cx.ask("q", Form::<Text>::new("?")).await.map(drop).context("secret")
        })
        .prompt("p", "", |_, ()| async { Err::<String, _>("secret") })
        .merge(part)
        .map_errors(|error| match error.find::<io::Error>() {
            Some(_) => Error::other("no such file"),
            None => Error::invalid_params("our words"),
        })
}

#[tokio::test]
async fn one_function_decides_what_callers_see_of_each_failure() {
    let with_middleware = mapping_server().around_tools(|_, call| async move { call.run().await });
    for server in [mapping_server(), with_middleware] {
        let mut wire = wire_to(server).await;
        for (tool, words) in [
            ("io", "no such file"),
            ("anyhow", "no such file"),
            ("deep", "no such file"),
            ("ours", "no such file"),
            ("theirs", "the part's words"),
        ] {
            assert_eq!(
                wire.call(call(1, tool, json!({}))).await["result"]["content"][0]["text"],
                words
            );
        }
        assert_error(&wire.call(call(1, "refused", json!({}))).await, 7, "Not today");
        assert_eq!(
            wire.call(call(1, "asks", json!({}))).await["result"]["resultType"],
            "input_required"
        );
        assert_error(
            &wire.call(request(1, "prompts/get", json!({"name": "p"}))).await,
            -32602,
            "our words",
        );
    }
}

#[tokio::test]
async fn tool_middleware_has_the_state_the_definition_the_outcome_and_keys_of_its_own() {
    let server = sample::server()
        .state("the state")
        .around_tools(|cx, call| async move {
            let text = match call.run().await {
                Ok(result) => result.text(),
                Err(error) if error.kind() == mcp_core::ErrorKind::Other => {
                    format!("error {error}")
                }
                Err(error) => return Err(error),
            };
            let about = call.tool().description.as_deref().unwrap();
            Ok(CallToolResult::new([format!("{}, {about}, {text}", cx.state::<&str>()?).into()]))
        })
        .around_tools(|cx, call| async move {
            let own =
                cx.ask("question", Form::<Text>::new("outer")).await?.accepted().unwrap().text;
            Ok(CallToolResult::new([format!("{own}: {}", call.run().await?.text()).into()]))
        });
    for revision in [LEGACY, MODERN] {
        let mut wire =
            Wire::to(server.clone()).await.speaking_with(revision, all_capabilities()).await;
        let mut run = async |tool, arguments| {
            let heard = wire.converse(call(1, tool, arguments), |question| {
                accept(json!({"text": question["params"]["message"]}))
            });
            heard.await.pop().unwrap()
        };
        assert_eq!(
            text(&run("ask", json!({"text": "inner"})).await),
            "outer: the state, Asks, inner"
        );
        assert_eq!(
            text(&run("fail", json!({})).await),
            "outer: the state, Fails, error the disk is full"
        );
        assert_tool_error(&run("echo", json!({})).await, "Invalid arguments");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tool_is_dropped_at_its_own_timeout() {
    let (server, probe) = sample::probed();
    let server =
        server.tool_timeout("sleep", Duration::from_secs(5)).map_errors(|_| Error::other("hidden"));
    let mut wire = wire_to(Server::new("whole", "1").nest("a", server.clone())).await;
    assert_eq!(text(&wire.call(call(1, "a__sleep", json!({"ms": 4000}))).await), "slept");
    assert_tool_error(
        &wire.call(call(1, "a__sleep", json!({"ms": 6000}))).await,
        "stopped after 5s",
    );
    assert_eq!(text(&wire.call(call(1, "a__count", json!({"to": 1, "ms": 6000}))).await), "done");
    probe.reaches(3, 2, 1).await;
    let misspelt = mcp_core::Endpoint::new(server.tool_timeout("slep", Duration::ZERO));
    assert_fails(misspelt, mcp_core::ErrorKind::Config, &["slep"]);
}
