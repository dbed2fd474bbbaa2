//! Resources and URI templates.

use mcp_core::{
    Endpoint,
    protocol::{CacheScope, ReadResourceResult, Resource, ResourceContents, ResourceTemplate},
};
use mcp_test_support::*;
use mcp_transports::{Json, Server};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize, JsonSchema)]
struct Note {
    user: u32,
    path: String,
    extension: String,
    draft: Option<bool>,
}

fn server() -> Server {
    let notes = ResourceTemplate::new("notes://{user}/{+path}.{extension}{?draft}", "notes");
    let cached = || {
        ReadResourceResult::new([ResourceContents::new("a:part").text("x")])
            .ttl_ms(5)
            .cache_scope(CacheScope::Public)
    };
    Server::new("s", "1")
        .resource_template(notes, |_, note: Note| async { (note.user != 0).then_some(Json(note)) })
        .resource(
            Resource::new("notes://1/fixed.txt", "fixed").mime_type("text/plain"),
            |_| async { "fixed" },
        )
        .resource(Resource::new("a:binary", "binary"), |_| async { vec![0_u8, 255] })
        .resource(Resource::new("a:cached", "cached"), move |_| async move { cached() })
        .resource(Resource::new("a:empty", "empty"), |_| async { Vec::<ResourceContents>::new() })
        .resource(Resource::new("a:broken", "broken"), |_| async {
            Err::<String, _>("the disk is gone")
        })
}

fn read(uri: &str) -> Value {
    request(1, "resources/read", json!({"uri": uri}))
}

#[tokio::test]
async fn text_and_bytes_come_with_the_uri_and_format_of_their_resource() {
    for revision in REVISIONS {
        let mut wire = Wire::to(server()).await.speaking(revision).await;
        let fixed =
            json!([{"uri": "notes://1/fixed.txt", "mimeType": "text/plain", "text": "fixed"}]);
        assert_eq!(wire.call(read("notes://1/fixed.txt")).await["result"]["contents"], fixed);
        assert_eq!(
            wire.call(read("a:binary")).await["result"]["contents"],
            json!([{"uri": "a:binary", "blob": "AP8="}])
        );
        let cached = &wire.call(read("a:cached")).await["result"];
        assert_eq!(
            (&cached["contents"][0]["uri"], cached["ttlMs"] == 5),
            (&json!("a:part"), revision == MODERN)
        );
        assert_error(&wire.call(read("a:broken")).await, -32603, "the disk is gone");
    }
}

#[tokio::test]
async fn template_variables_are_decoded_and_typed() {
    let mut wire = Wire::to(server()).await.speaking(MODERN).await;
    for (uri, path, draft) in [
        ("notes://7/a.md", "a", Value::Null),
        ("notes://7/a/b.c/d.tar.md?x=1&draft=TRUE", "a/b.c/d.tar", json!(true)),
        ("notes://%37/caf%C3%A9%20é.md?draft=", "café é", Value::Null),
    ] {
        let contents = &wire.call(read(uri)).await["result"]["contents"][0];
        assert_eq!(
            (&contents["uri"], &contents["mimeType"]),
            (&json!(uri), &json!("application/json"))
        );
        let note: Value = serde_json::from_str(contents["text"].as_str().unwrap()).unwrap();
        assert_eq!(note, json!({"user": 7, "path": path, "extension": "md", "draft": draft}));
    }
}

#[tokio::test]
async fn an_unknown_resource_gets_the_code_of_the_callers_revision() {
    let dots = format!("notes://7/{}/", ".".repeat(8000));
    for revision in REVISIONS {
        let mut wire = Wire::to(server()).await.speaking(revision).await;
        for (uri, cause) in [
            ("a:none", "a:none"),
            ("a:empty", "not found"),
            ("notes://0/a.md", "not found"),
            ("notes://7/.md", "not found"),
            ("notes://7/%ff.md", "not found"),
            ("notes://me/a.md", "user: invalid type"),
            (&dots, "not found"),
        ] {
            let response = wire.call(read(uri)).await;
            assert_error(&response, if revision == MODERN { -32602 } else { -32002 }, cause);
            assert_eq!(response["error"]["data"]["uri"], uri);
        }
        assert_error(&wire.call(read(&"x".repeat(9000))).await, -32602, "8192");
        assert_error(&wire.call(request(1, "resources/read", json!({}))).await, -32602, "uri");
    }
}

#[test]
fn a_bad_template_stops_start_up() {
    for (template, cause) in [
        ("a:{user", "no }"),
        ("a:{=user}", "{=user}"),
        ("a:{user:x}", "{user:x}"),
        ("a:{?user}/b", "after its query"),
        ("a:{user}/{path}", "\"extension\""),
    ] {
        let server = Server::new("s", "1")
            .resource_template(ResourceTemplate::new(template, "t"), |_, _: Note| async { "" });
        let message = Endpoint::new(server).unwrap_err().to_string();
        assert!(message.contains(template) && message.contains(cause), "{message}");
    }
}
