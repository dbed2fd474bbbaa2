//! Our types and our messages against the specification's schemas and examples.

use std::{collections::BTreeMap, fs, path::PathBuf};

use mcp_core::exchange::Message;
use mcp_test_support::*;
use mcp_transports::{Notification, Reply, Request, protocol::*};
use serde::{Serialize, de::DeserializeOwned};

/// A copy of the `schema` folder of the specification's repository.
fn spec() -> PathBuf {
    std::env::var_os("MCP_SPEC_DIR")
        .unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/spec").into())
        .into()
}

fn through<T: DeserializeOwned + Serialize>(json: &Value) -> Value {
    let typed: T = serde_json::from_str(&json.to_string()).unwrap();
    serde_json::from_str(&serde_json::to_string(&typed).unwrap()).unwrap()
}

/// Through the type that we have for the schema's type `name`.
fn typed(name: &str, json: &Value) -> Value {
    let round_trip = match name {
        "TextContent" | "ImageContent" | "AudioContent" | "ResourceLink" | "EmbeddedResource"
        | "ToolUseContent" | "ToolResultContent" => through::<Content>,
        "TextResourceContents" | "BlobResourceContents" => through::<ResourceContents>,
        "CallToolRequestParams" => through::<CallToolParams>,
        "CallToolResult" => through::<CallToolResult>,
        "CancelledNotificationParams" => through::<Cancelled>,
        "ClientCapabilities" => through::<ClientCapabilities>,
        "CompleteRequestParams" => through::<CompleteParams>,
        "CompleteResult" => through::<CompleteResult>,
        "CreateMessageRequestParams" => through::<CreateMessageParams>,
        "CreateMessageResult" => through::<CreateMessageResult>,
        "DiscoverResult" => through::<DiscoverResult>,
        "ElicitRequestParams" | "ElicitRequestFormParams" | "ElicitRequestURLParams" => {
            through::<ElicitParams>
        }
        "ElicitResult" => through::<ElicitResult>,
        "GetPromptRequestParams" => through::<GetPromptParams>,
        "GetPromptResult" => through::<GetPromptResult>,
        "InputRequests" => through::<BTreeMap<String, InputRequest>>,
        "InputRequiredResult" => through::<InputRequiredResult>,
        "ListPromptsResult" => through::<ListPromptsResult>,
        "ListResourceTemplatesResult" => through::<ListResourceTemplatesResult>,
        "ListResourcesResult" => through::<ListResourcesResult>,
        "ListRootsResult" => through::<ListRootsResult>,
        "ListToolsResult" => through::<ListToolsResult>,
        "LoggingMessageNotificationParams" => through::<LogMessage>,
        "ModelPreferences" => through::<ModelPreferences>,
        "ProgressNotificationParams" => through::<Progress>,
        "ReadResourceRequestParams" | "ResourceUpdatedNotificationParams" => {
            through::<ResourceParams>
        }
        "ReadResourceResult" => through::<ReadResourceResult>,
        "Resource" => through::<Resource>,
        "Root" => through::<Root>,
        "SamplingMessage" => through::<SamplingMessage>,
        "ServerCapabilities" => through::<ServerCapabilities>,
        "SubscriptionsListenRequestParams" | "SubscriptionsAcknowledgedNotificationParams" => {
            through::<ListenParams>
        }
        "Tool" => through::<Tool>,
        "PaginatedRequestParams"
        | "ListPromptsRequestParams"
        | "ListResourcesRequestParams"
        | "ListResourceTemplatesRequestParams"
        | "ListToolsRequestParams" => through::<ListParams>,
        // These have no members but `_meta`, or are JSON Schema, or are typed by their question.
        "DiscoverRequestParams"
        | "ListRootsRequestParams"
        | "SubscriptionsListenResult"
        | "InputResponses" => through::<JsonObject>,
        _ if name.ends_with("ListChangedNotificationParams") => through::<JsonObject>,
        _ if name.ends_with("Schema") => through::<mcp_transports::RawJson>,
        _ => panic!("no type for {name}"),
    };
    round_trip(json)
}

/// Decodes a message, takes its payload through its type, and encodes it again.
fn message(name: &str, json: &Value) -> Value {
    let params = || json.get("params").map(|params| typed(&format!("{name}Params"), params));
    let rebuilt = match Message::decode(json.to_string().into(), 128).unwrap() {
        Message::Request(id, request) => {
            Message::Request(id, Request::new(request.method().clone(), &params()).unwrap())
        }
        Message::Notification(it) => {
            Message::Notification(Notification::new(it.method().clone(), &params()).unwrap())
        }
        Message::Response(id, Ok(reply)) => {
            let result = typed(name.strip_suffix("Response").unwrap(), &reply.parse().unwrap());
            Message::Response(id, Reply::new(&result))
        }
        error => error,
    };
    serde_json::from_slice(&rebuilt.encode()).unwrap()
}

/// JSON has one kind of number, and `Value` has two.
fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}

#[test]
#[ignore = "needs ../shared"]
fn every_example_survives_a_round_trip() {
    let mut examples = 0;
    for folder in fs::read_dir(spec().join(MODERN).join("examples")).unwrap().map(Result::unwrap) {
        let name = folder.file_name().into_string().unwrap();
        for file in fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().path()) {
            let json: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
            let after = if json.get("jsonrpc").is_some() {
                message(&name, &json)
            } else if name.ends_with("Error") {
                message(&name, &json!({"jsonrpc": "2.0", "id": 1, "error": json}))["error"].take()
            } else if name.ends_with("Request") {
                let mut request = through::<InputRequest>(&json);
                request
                    .get_mut("params")
                    .into_iter()
                    .for_each(|it| *it = typed(&format!("{name}Params"), it));
                request
            } else {
                typed(&name, &json)
            };
            assert!(same(&json, &after), "{file:?} became {after:#}");
            examples += 1;
        }
    }
    assert_eq!(examples, 129);
}

/// Checks every message of a conversation against one revision's schema.
struct Checker {
    schema: Value,
    validators: BTreeMap<&'static str, jsonschema::Validator>,
    wire: Wire,
}

impl Checker {
    fn check(&mut self, name: &'static str, json: &Value) {
        let validator = self.validators.entry(name).or_insert_with(|| {
            let mut root = self.schema.clone();
            root["$ref"] = format!(
                "#/{}/{name}",
                if root.get("$defs").is_some() { "$defs" } else { "definitions" }
            )
            .into();
            jsonschema::validator_for(&root).unwrap()
        });
        if let Err(error) = validator.validate(json) {
            panic!("not a {name}: {error} at {}\n{json:#}", error.instance_path());
        }
    }

    fn check_message(&mut self, message: &Value, result: &'static str) {
        self.check("JSONRPCMessage", message);
        match (message.get("method"), message.get("id"), message.get("result")) {
            (Some(_), Some(_), _) => self.check("ServerRequest", message),
            (Some(_), None, _) => self.check("ServerNotification", message),
            (_, _, Some(json)) if json["resultType"] == "input_required" => {
                self.check("InputRequiredResult", json)
            }
            (_, _, Some(json)) => self.check(result, json),
            _ => {}
        }
    }

    async fn run(&mut self, method: &str, params: Value, result: &'static str) -> Value {
        let request = with_meta(
            with_progress(request(1, method, params)),
            "io.modelcontextprotocol/logLevel",
            "debug",
        );
        let heard = self.wire.converse(request, |question| match question["method"].as_str().unwrap() {
            "roots/list" => json!({"roots": []}),
            "elicitation/create" => json!({"action": "decline"}),
            _ => json!({"role": "assistant", "model": "m", "content": {"type": "text", "text": ""}}),
        });
        let mut heard = heard.await;
        heard.iter().for_each(|message| self.check_message(message, result));
        heard.pop().unwrap()["result"].take()
    }
}

#[tokio::test]
#[ignore = "needs ../shared"]
async fn all_that_we_send_fits_the_schema_of_its_revision() {
    // One set of arguments serves every tool and prompt, since each ignores those of the others.
    let arguments = ["text", "prompt", "message", "region", "arg1", "arg2", "resourceUri"]
        .map(|name| (name, "a:b"));
    let arguments = Value::from_iter(arguments);
    for program in [env!("CARGO_BIN_EXE_conformance-server"), &crate::built("sample-server")] {
        for revision in REVISIONS {
            let mut server = Process::start(program, &[], &[]);
            let schema = serde_json::from_slice(
                &fs::read(spec().join(revision).join("schema.json")).unwrap(),
            )
            .unwrap();
            let wire = server.wire().speaking_with(revision, all_capabilities()).await;
            let mut checker = Checker { schema, validators: BTreeMap::new(), wire };
            if revision == MODERN {
                checker.run("server/discover", json!({}), "DiscoverResult").await;
                let all = json!({"notifications": {"toolsListChanged": true, "promptsListChanged": true}});
                let ack = checker.wire.call(request("listen", "subscriptions/listen", all)).await;
                checker.check_message(&ack, "SubscriptionsListenResult");
            } else {
                checker
                    .run(
                        "initialize",
                        initialize(revision, all_capabilities())["params"].take(),
                        "InitializeResult",
                    )
                    .await;
                checker.run("ping", json!({}), "EmptyResult").await;
                checker
                    .run(
                        "resources/subscribe",
                        json!({"uri": "test://watched-resource"}),
                        "EmptyResult",
                    )
                    .await;
            }
            let mut checked = 0;
            for (kind, list, method, key, result) in [
                ("tools", "ListToolsResult", "tools/call", "name", "CallToolResult"),
                ("prompts", "ListPromptsResult", "prompts/get", "name", "GetPromptResult"),
                ("resources", "ListResourcesResult", "resources/read", "uri", "ReadResourceResult"),
            ] {
                let listed = checker.run(&format!("{kind}/list"), json!({}), list).await;
                for entry in
                    listed[kind].as_array().into_iter().flatten().chain([&json!({key: "no:such"})])
                {
                    checked += usize::from(
                        checker
                            .run(method, json!({key: entry[key], "arguments": arguments}), result)
                            .await
                            .is_object(),
                    );
                    checker.run(method, json!({key: entry[key]}), result).await;
                }
            }
            assert!(checked >= 7, "only {checked} results under {revision}");
            checker.run("resources/templates/list", json!({}), "ListResourceTemplatesResult").await;
            let typing = json!({"ref": {"type": "ref/prompt", "name": "test_prompt_with_arguments"}, "argument": {"name": "arg1", "value": "p"}});
            checker.run("completion/complete", typing, "CompleteResult").await;
            for last in checker.wire.finish().await {
                checker.check_message(&last, "SubscriptionsListenResult");
            }
        }
    }
}
