//! Prompts and completion.

use mcp_core::{
    Endpoint,
    protocol::{Content, PromptMessage, Reference, ResourceTemplate},
};
use mcp_test_support::*;
use mcp_transports::Server;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Poem {
    /// What it is about.
    topic: String,
    lines: Option<u8>,
}

fn server() -> Server {
    Server::new("s", "1")
        .prompt("poem", "Write a poem", |_, poem: Poem| async move {
            format!("{} {:?}", poem.topic, poem.lines)
        })
        .prompt("sound", "", |_, ()| async {
            PromptMessage::assistant(Content::audio(b"wav", "audio/wav"))
        })
        .resource_template(ResourceTemplate::new("poems://{topic}", "poems"), |_, _: Poem| async {
            ""
        })
        .completion(Reference::prompt("poem"), "lines", |_, _| async {
            Ok((0..150).map(|n| n.to_string()).collect())
        })
        .completion(Reference::template("poems://{topic}"), "topic", |_, typed| async move {
            Ok(vec![typed.argument.value + "!"])
        })
}

fn get(name: &str, arguments: Value) -> Value {
    request(1, "prompts/get", json!({"name": name, "arguments": arguments}))
}

#[tokio::test]
async fn arguments_are_listed_in_their_order_and_parsed_from_text() {
    for revision in REVISIONS {
        let mut wire = Wire::to(server()).await.speaking(revision).await;
        assert_eq!(
            wire.call(request(1, "prompts/list", json!({}))).await["result"]["prompts"][0]["arguments"],
            json!([{"name": "topic", "description": "What it is about.", "required": true}, {"name": "lines", "required": false}])
        );
        for (lines, expected) in [
            (json!(" 4 "), "12 Some(4)"),
            (json!(4), "12 Some(4)"),
            (json!(""), "12 None"),
            (Value::Null, "12 None"),
        ] {
            let messages = &wire.call(get("poem", json!({"topic": "12", "lines": lines}))).await["result"]
                ["messages"];
            assert_eq!(
                messages,
                &json!([{"role": "user", "content": {"type": "text", "text": expected}}])
            );
        }
        assert_error(&wire.call(get("poem", Value::Null)).await, -32602, "\"topic\" is missing");
        assert_error(
            &wire.call(get("poem", json!({"topic": "a", "lines": "many"}))).await,
            -32602,
            "lines: invalid type",
        );
        assert_error(&wire.call(get("nope", json!({}))).await, -32602, "Unknown prompt \"nope\"");
        let kind = if revision == "2024-11-05" { "resource" } else { "audio" };
        assert_eq!(
            wire.call(get("sound", json!({}))).await["result"]["messages"][0]["content"]["type"],
            kind
        );
    }
}

#[tokio::test]
async fn completion_is_capped_and_empty_where_nothing_is_registered() {
    let complete = |of: Value, name: &str| {
        request(
            1,
            "completion/complete",
            json!({"ref": of, "argument": {"name": name, "value": "se"}}),
        )
    };
    let prompt = |name| json!({"type": "ref/prompt", "name": name});
    let mut wire = Wire::to(server()).await.speaking(MODERN).await;
    let many = &wire.call(complete(prompt("poem"), "lines")).await["result"]["completion"];
    assert_eq!(
        (many["values"].as_array().unwrap().len(), &many["total"], &many["hasMore"]),
        (100, &json!(150), &json!(true))
    );
    assert_eq!(
        wire.call(complete(prompt("poem"), "topic")).await["result"]["completion"]["values"],
        json!([])
    );
    let template = json!({"type": "ref/resource", "uri": "poems://{topic}"});
    assert_eq!(
        wire.call(complete(template, "topic")).await["result"]["completion"]["values"],
        json!(["se!"])
    );
    assert_error(&wire.call(complete(prompt("nope"), "topic")).await, -32602, "Unknown prompt");

    let mistaken = server().completion(Reference::prompt("typo"), "a", |_, _| async { Ok(vec![]) });
    assert!(Endpoint::new(mistaken).unwrap_err().to_string().contains("\"typo\""));
}
