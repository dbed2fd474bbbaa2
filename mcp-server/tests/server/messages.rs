//! JSON-RPC as peers really write it.

use mcp_test_support::*;

async fn legacy() -> Wire {
    Wire::to(sample::server()).await.speaking(LEGACY).await
}

#[tokio::test]
async fn ids_are_echoed_with_their_type() {
    let mut wire = legacy().await;
    for id in ["0", "-1", "7", r#""7""#, r#""""#, r#""é\n""#, "18446744073709551616", "1.5"] {
        wire.write(format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"method\":\"ping\"}}\n")).await;
        assert_eq!(
            wire.line().await,
            format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{{}}}}\n")
        );
    }
}

#[tokio::test]
async fn null_params_and_arguments_are_absent() {
    let mut wire = legacy().await;
    assert!(wire.call(request(1, "tools/list", Value::Null)).await["result"]["tools"].is_array());
    for params in
        [json!({"name": "sleep"}), json!({"name": "sleep", "arguments": null, "_meta": null})]
    {
        assert_eq!(text(&wire.call(request(2, "tools/call", params)).await), "slept");
    }
}

#[tokio::test]
async fn every_spelling_of_a_request_gives_the_same_result() {
    let mut wire = Wire::to(sample::server()).await;
    let expected = wire.call(modern(call(1, "count", json!({"to": 3})))).await;
    assert_eq!(text(&expected), "done");
    let respelled = concat!(
        r#" { "params" : { "_meta" : { "io.modelcontextprotocol\/clientCapabilities" : { } ,"#,
        r#" "io.modelcontextprotocol\/protocolVersion" : "2026\u002d07-28" } , "extra" : [ ] ,"#,
        "\t\r",
        r#""arguments" : { "t\u006f" : 30e-1 } , "name" : "c\u006funt" } , "extra" : 1 ,"#,
        r#" "\u006dethod" : "tools\/call" , "id" : 1.0 , "jsonrpc" : "2\u002e0" } "#,
    );
    assert_eq!(wire.call_raw(respelled).await, expected);
}

#[tokio::test]
async fn a_refusal_names_the_cause_and_carries_the_id_if_there_is_one() {
    let deep = format!(
        r#"{{"method":"ping","params":{{"a":{}"]\"["{}}},"id":9}}"#,
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    let cases: [(&[u8], i64, &str, Value); 15] = [
        (b"INFO starting {\"id\":3}", -32700, "Parse error", Value::Null),
        (br#"{"jsonrpc":"2.0","id":9,"method":"#, -32700, "EOF", json!(9)),
        (b"{\"method\":\"ping\",\"params\":{\"a\":\"\xff\"},\"id\":9}", -32700, "UTF-8", json!(9)),
        (b"42", -32600, "object", Value::Null),
        (b"[]", -32600, "batch", Value::Null),
        (br#"{"id":9,"method":"ping"}"#, -32600, "jsonrpc", json!(9)),
        (br#"{"jsonrpc":"1.0","id":"9","method":"ping"}"#, -32600, "jsonrpc", json!("9")),
        (br#"{"jsonrpc":"2.0","id":9,"method":5}"#, -32600, "method", json!(9)),
        (br#"{"jsonrpc":"2.0","id":9}"#, -32600, "method", json!(9)),
        (br#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#, -32600, "id", Value::Null),
        (br#"{"jsonrpc":"2.0","id":9,"method":"a","method":"b"}"#, -32600, "duplicate", json!(9)),
        (br#"{"jsonrpc":"2.0","id":9,"method":"ping","params":[1]}"#, -32602, "object", json!(9)),
        (
            br#"{"jsonrpc":"2.0","id":9,"method":"ping","params":{"_meta":1}}"#,
            -32602,
            "_meta",
            json!(9),
        ),
        (br#"{"jsonrpc":"2.0","id":9,"method":"no/such"}"#, -32601, "no/such", json!(9)),
        (deep.as_bytes(), -32600, "max_depth", json!(9)),
    ];
    let mut wire = legacy().await;
    for (line, code, cause, id) in cases {
        let response = wire.call_raw(line).await;
        assert_error(&response, code, cause);
        assert_eq!(response.get("id"), Some(&id).filter(|id| !id.is_null()), "{response}");
        wire.assert_quiet().await;
    }
}

#[tokio::test]
async fn a_key_that_is_repeated_or_is_not_unicode_is_refused_wherever_the_protocol_reads_keys() {
    let mut wire = legacy().await;
    for (place, known, code) in [
        (r#""params":{},HERE"#, "method", -32600),
        (r#""params":{HERE}"#, "name", -32602),
        (r#""params":{"_meta":{HERE}}"#, "progressToken", -32602),
    ] {
        let repeated = format!(r#""{known}":null,"{known}":"ping""#);
        for (keys, cause) in [(&*repeated, "duplicate field"), (r#""\ud800":1"#, "surrogate")] {
            let rest = place.replace("HERE", keys);
            let request = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"ping",{rest}}}"#);
            assert_error(&wire.call_raw(&request).await, code, cause);
        }
    }
}

#[tokio::test]
async fn brackets_in_text_and_wide_arrays_are_not_nesting() {
    let brackets = "[{\"\\".repeat(500);
    let arguments = json!({"text": brackets, "wide": vec![json!([{}]); 500]});
    assert_eq!(text(&legacy().await.call(call(1, "echo", arguments)).await), brackets);
}

#[tokio::test]
async fn notifications_and_responses_are_never_answered() {
    let mut wire = legacy().await;
    for message in [
        notification("no/such", json!({})),
        notification("no/such", json!([1])),
        notification("notifications/cancelled", json!({"requestId": {}})),
        cancel(99),
        notification("notifications/progress", json!({"progressToken": "late", "progress": 1})),
        json!({"jsonrpc": "2.0", "id": 99, "result": {}}),
        json!({"jsonrpc": "2.0", "id": 99, "result": 5}),
        json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "what?"}}),
    ] {
        wire.send(message).await;
    }
    wire.assert_quiet().await;
}

#[tokio::test]
async fn a_batch_is_answered_as_a_batch_under_2025_03_26() {
    let mut wire = Wire::to(sample::server()).await.speaking("2025-03-26").await;
    let batch = json!([
        with_progress(call(1, "count", json!({"to": 1, "ms": 5}))),
        notification("no/such", json!({})),
        echo(2, "two"),
        initialize("2025-03-26", json!({})),
        7,
    ]);
    assert_eq!(wire.call(batch).await["method"], "notifications/progress");
    let responses = wire.next().await;
    let by_id = |id: Value| {
        responses.as_array().unwrap().iter().find(|response| response["id"] == id).unwrap()
    };
    assert_eq!(responses.as_array().unwrap().len(), 4);
    assert_eq!((text(by_id(json!(1))), text(by_id(json!(2)))), ("done", "two"));
    assert_error(by_id(json!("init")), -32600, "batch");
    assert_error(by_id(Value::Null), -32600, "object");

    wire.send(json!([cancel(1)])).await;
    wire.assert_quiet().await;
    assert_error(&wire.call(vec![echo(1, ""); 1001].into()).await, -32600, "1000");
}

#[tokio::test]
async fn later_revisions_refuse_a_batch() {
    for revision in ["2025-06-18", LEGACY, MODERN] {
        let (server, probe) = sample::probed();
        let mut wire = Wire::to(server).await.speaking(revision).await;
        assert_error(&wire.call(json!([call(1, "sleep", json!({}))])).await, -32600, "2025-03-26");
        probe.reaches(0, 0, 0).await;
    }
}

#[test]
fn unknown_members_and_content_types_survive_a_round_trip() {
    let json = json!({
        "content": [
            {"type": "text", "text": "a", "annotations": {"priority": 0.25, "mood": "calm"}},
            {"type": "hologram", "depth": 3},
        ],
        "vendor": {"a": [1]},
    });
    let result: mcp_core::protocol::CallToolResult =
        serde_json::from_str(&json.to_string()).unwrap();
    assert_eq!(result.content[0].as_text(), Some("a"));
    assert_eq!(serde_json::to_value(&result).unwrap(), json);
}

#[test]
fn a_text_block_is_read_alike_however_it_is_written() {
    use mcp_core::protocol::{CallToolResult, Content};
    let read = |block: &str| serde_json::from_str::<Content>(block).unwrap();
    for block in [
        r#"{"type":"text","text":"é\"}"}"#,
        r#"{"type":"text","text": "\u00e9\"}" }"#,
        r#"{"text":"é\"}","type":"text"}"#,
    ] {
        assert_eq!(read(block), Content::text("é\"}"), "{block}");
    }
    let with_more = r#"{"type":"text","text":"a","vendor":"b"}"#;
    assert_eq!(serde_json::to_string(&read(with_more)).unwrap(), with_more);
    let blocks = ["".into(), read(with_more), Content::image(b"png", "image/png"), "c".into()];
    assert_eq!(CallToolResult::new(blocks).text(), "\na\nc");
}
