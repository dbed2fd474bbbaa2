//! Answers that come in another form or place than the specification has for them.

use std::{io::Write, sync::Mutex};

use axum::response::{IntoResponse, Response};
use flate2::{Compression, write::GzEncoder};
use futures::{StreamExt, channel::mpsc, stream};
use mcp_test_support::*;
use mcp_transports::ErrorKind;

use crate::{connect, connect_with, direct, script::*};

fn answer(seen: &Seen) -> Value {
    response(&seen.message, saying("right"))
}

fn with_text_id(seen: &Seen) -> Value {
    response(&json!({"id": seen.message["id"].to_string()}), saying("right"))
}

fn gzipped(media_type: &str, body: &str) -> Response {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body.as_bytes()).unwrap();
    ([("content-type", media_type), ("content-encoding", "gzip")], encoder.finish().unwrap())
        .into_response()
}

#[tokio::test]
async fn a_response_is_found_in_any_body_that_has_it() {
    let bodies: [fn(&Seen) -> Response; 12] = [
        |seen| events(format!("event: response\ndata: {}\n\n", answer(seen))),
        |seen| {
            let malformed = request(seen.message["id"].clone(), "roots/list", json!([1]));
            events(format!("data: {malformed}\n\ndata: {}\n\n", answer(seen)))
        },
        |seen| plain(200, &with_text_id(seen).to_string()),
        |seen| plain(202, &answer(seen).to_string()),
        |seen| plain(200, &json!([notification("a/b", json!({})), with_text_id(seen)]).to_string()),
        |seen| events(format!("data: {}\n\n", with_text_id(seen))),
        |seen| events(format!("data: {}\n\n", json!([7, answer(seen)]))),
        |seen| {
            events(format!(
                "data: {{\"jsonrpc\":\"2.0\",\"id\":null,\"result\":{{}}}}\n\ndata: {}\n\n",
                answer(seen)
            ))
        },
        |seen| events(format!("data: {}\n", answer(seen))),
        |seen| events(format!("data: {}", answer(seen))),
        |seen| gzipped("application/json", &answer(seen).to_string()),
        |seen| gzipped("text/event-stream", &format!("data: {}\n\n", answer(seen))),
    ];
    for (index, body) in bodies.into_iter().enumerate() {
        let script = Script::on("tools/call", body).await;
        let result =
            within(connect(&script.url).await.unwrap().call_tool("any", ()).into_future()).await;
        assert_eq!(result.unwrap_or_else(|error| panic!("{index}: {error}")).text(), "right");
    }
}

#[tokio::test]
async fn the_limit_on_a_message_holds_after_it_is_unpacked() {
    let script =
        Script::on("tools/call", |_| gzipped("application/json", &" ".repeat(1 << 20))).await;
    let client = connect_with(&script.url, direct().max_message_size(100_000)).await.unwrap();
    assert_fails(client.call_tool("any", ()).await, ErrorKind::Other, &["max_message_size"]);
}

#[tokio::test]
async fn an_error_with_no_id_or_a_made_up_one_belongs_to_its_post() {
    for id in [Value::Null, json!(""), json!("server-error"), json!(0)] {
        let error = failure(&json!({"id": id}), -32000, json!({}));
        for is_streamed in [false, true] {
            let error = error.clone();
            let script = Script::on("tools/call", move |_| {
                if is_streamed {
                    events(format!("data: {error}\n\n"))
                } else {
                    plain(200, &error.to_string())
                }
            })
            .await;
            let outcome = connect(&script.url).await.unwrap().call_tool("any", ()).await;
            assert_eq!(assert_fails(outcome, ErrorKind::Peer, &[]).code().get(), -32000);
        }
    }
}

#[tokio::test]
async fn a_response_may_come_on_the_sessions_own_stream() {
    for (status, also_initialize) in [(202, false), (204, false), (200, false), (202, true)] {
        let (sender, own) = mpsc::unbounded();
        let own = Mutex::new(Some(own));
        let script = Script::start(move |seen| {
            let response = match seen.what.as_str() {
                "GET" => return streamed("text/event-stream", own.lock().unwrap().take().unwrap()),
                "initialize" if also_initialize => response(&seen.message, welcoming(LEGACY)),
                "tools/call" => response(
                    &seen.message,
                    saying(seen.message["params"]["name"].as_str().unwrap()),
                ),
                _ => return seen.usual(),
            };
            sender.unbounded_send(format!("data: {response}\n\n")).unwrap();
            plain(status, if status == 202 { "Accepted" } else { "" })
        })
        .await;
        let client = connect(&script.url).await.unwrap();
        let call = async |name| assert_eq!(client.call_tool(name, ()).await.unwrap().text(), name);
        within(futures::future::join_all(["a", "b", "c"].map(call))).await;
    }
}

#[tokio::test]
async fn a_202_from_a_server_with_no_stream_fails_at_once() {
    let script = Script::on("tools/call", |_| plain(202, "")).await;
    let outcome = connect(&script.url).await.unwrap().call_tool("any", ()).await;
    assert_fails(outcome, ErrorKind::Io, &["unknown", "202", "no stream"]);
}

#[tokio::test]
async fn a_202_fails_when_the_stream_that_was_to_answer_it_breaks() {
    let script = Script::start(|seen| match seen.what.as_str() {
        "tools/call" => plain(202, ""),
        "GET" => events(""),
        _ => seen.usual(),
    })
    .await;
    let outcome = connect(&script.url).await.unwrap().call_tool("any", ()).await;
    assert_fails(outcome, ErrorKind::Io, &["unknown", "ended"]);
}

#[tokio::test]
async fn a_legacy_sse_server_may_answer_in_the_body_of_the_post() {
    let script = Script::start(|seen| match (seen.what.as_str(), seen.uri.path()) {
        ("GET", _) => {
            let first = "event: endpoint\ndata: http://0.0.0.0:1/inbox\n\n".to_owned();
            streamed("text/event-stream", stream::iter([first]).chain(stream::pending()))
        }
        (_, "/mcp") => plain(405, ""),
        _ => seen.usual(),
    })
    .await;
    let client = connect(&script.url).await.unwrap();
    assert_eq!(client.call_tool("any", ()).await.unwrap().text(), "usual");
}

#[tokio::test]
async fn a_probe_may_fail_in_any_way_if_initialize_works() {
    for status in [202, 401, 403, 404, 405, 415, 500, 502, 503] {
        let script = Script::on("server/discover", move |_| plain(status, "no")).await;
        assert_eq!(connect(&script.url).await.unwrap().protocol_version().as_str(), LEGACY);
    }
}
