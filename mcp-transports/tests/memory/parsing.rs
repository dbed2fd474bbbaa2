//! Messages with very many small values.

use std::collections::BTreeMap;

use mcp_test_support::*;
use mcp_transports::{
    Client, Context, Endpoint, Handler, Json, Method, RawJson, Reply, Request, Server,
    http::HttpConfig, memory::InMemory,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{TURN, peak};

/// A JSON array of about 2 MB that repeats `item`.
fn list(item: &str) -> String {
    format!("[{}{item}]", format!("{item},").repeat(2_100_000 / (item.len() + 1)))
}

/// Three shapes of JSON that have the most values for their size. Each takes the place of `DENSE` in a message.
fn dense_values() -> [String; 3] {
    [list(r#"{"":0}"#), list("[0]"), format!(r#"{{{}"":0}}"#, r#""":0,"#.repeat(420_000))]
}

#[derive(Deserialize, JsonSchema)]
struct Anything {
    data: Value,
}

#[derive(Deserialize, JsonSchema)]
struct Marked {
    #[schemars(extend("x-mcp-header" = "Region"))]
    region: String,
}

#[derive(Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Shape {
    Point,
    Circle(f32),
    // Its schema has rules, which are checked on a `Value`.
    #[schemars(skip)]
    Line(u8, u8),
    Label {
        text: String,
        extra: Option<Value>,
    },
}

#[derive(Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
struct Typed {
    numbers: Vec<f64>,
    shapes: BTreeMap<String, Vec<Shape>>,
}

#[derive(Deserialize, JsonSchema)]
struct Table {
    first: u32,
    rows: Vec<Row>,
}

#[derive(Deserialize, JsonSchema)]
#[expect(dead_code)]
struct Row {
    #[serde(default)]
    #[schemars(skip)]
    cells: [Option<String>; 20],
}

fn server() -> Server {
    sample::server()
        .tool("any", "", |_, args: Anything| async move { args.data.is_array().to_string() })
        .tool("marked", "", |_, args: Marked| async { args.region })
        .tool("typed", "", |_, args: Typed| async { Json(args) })
        .tool(
            "table",
            "",
            |_, args: Table| async move { format!("{} {}", args.first, args.rows.len()) },
        )
        .prompt("greet", "", |_, args: sample::Text| async { args.text })
}

#[tokio::test]
async fn no_request_takes_ten_times_its_size() {
    let _turn = TURN.lock().await;
    let server = Http::to(server(), HttpConfig::new());
    let asking = call(1, "ask", json!({"text": "?", "more": "DENSE"}));
    let mut answering = call(1, "ask", json!({"text": "?"}));
    answering["params"]["inputResponses"] = json!({"question": accept(json!({"text": "DENSE"}))});
    let listen = request(1, "subscriptions/listen", json!({"notifications": {}}));
    let requests = [
        with_meta(listen, "more", "DENSE"),
        request(1, "prompts/get", json!({"name": "greet", "arguments": {"text": "DENSE"}})),
        asking,
        answering,
        call(1, "marked", json!({"region": "north", "more": "DENSE"})),
        call(1, "any", json!({"data": "DENSE"})),
        call(1, "echo", json!({"text": "DENSE"})),
        call(1, "typed", json!({"numbers": "DENSE", "shapes": {}})),
    ];
    let mut messages = Vec::from(requests.map(|request| modern_with(request, all_capabilities())));
    messages.push(modern_with(
        call(1, "ask", json!({"text": "?"})),
        json!({"experimental": {"a": "DENSE"}}),
    ));
    messages.push(initialize(LEGACY, json!({"experimental": {"a": "DENSE"}})));
    for (shape, dense) in dense_values().iter().enumerate() {
        // The first shape goes into every message. The others go into one call for each way of reading arguments.
        for message in if shape == 0 { &messages[..] } else { &messages[4..7] } {
            let body = message.to_string().replace(r#""DENSE""#, dense);
            let size = body.len();
            let mut post = server.post_raw(body).header("mcp-param-region", "north");
            if message["method"] != "initialize" {
                post = post
                    .header("mcp-protocol-version", MODERN)
                    .header("mcp-method", message["method"].as_str().unwrap());
                post =
                    post.header("mcp-name", message["params"]["name"].as_str().unwrap_or_default());
            }
            let (answer, bytes) = peak(post.send()).await;
            assert!(bytes < 10 * size, "{bytes} bytes for {size} of {} in {message}", &dense[..9]);
            if !answer.is_stream() {
                assert_ne!(answer.response().await["error"]["code"], -32020, "{message}");
            }
        }
    }
}

#[tokio::test]
async fn a_refusal_names_the_cause_and_large_typed_arguments_are_read_as_ever() {
    let _turn = TURN.lock().await;
    let client = Http::to(server(), HttpConfig::new()).speaking(LEGACY).await;
    let dense =
        call(1, "any", json!({"data": "DENSE"})).to_string().replace(r#""DENSE""#, &list("[0]"));
    assert_tool_error(
        &client.post_raw(dense).send().await.response().await,
        "so many small values",
    );

    let label = Shape::Label { text: "é\n".into(), extra: Some(json!({"a": [1, null, "\""]})) };
    let shapes = vec![Shape::Point, Shape::Circle(0.5), Shape::Line(1, 2), label];
    let typed = Typed { numbers: vec![0.0; 1_100_000], shapes: [("a".into(), shapes)].into() };
    let sent = call(1, "typed", json!({"numbers": "DENSE", "shapes": typed.shapes})).to_string();
    let sent = sent.replace(r#""DENSE""#, &format!("[{}0]", "0,".repeat(1_099_999)));
    let response = client.post_raw(sent).send().await.response().await;
    assert!(Typed::deserialize(&response["result"]["structuredContent"]).unwrap() == typed);
}

/// The sample server, except that `reply` is its answer to the method `faked`.
fn faking(faked: Method, reply: Reply) -> impl Handler {
    sample::server().around(move |request: Request, cx: Context, next| {
        let reply = (*request.method() == faked).then(|| reply.clone());
        async move {
            match reply {
                Some(reply) => Ok(reply),
                None => next.call(request, cx).await,
            }
        }
    })
}

#[tokio::test]
async fn no_result_takes_ten_times_its_size_in_a_client() {
    let _turn = TURN.lock().await;
    let results = [
        (Method::TOOLS_CALL, r#"{"content":[],"_meta":{"a":DENSE}}"#, list(r#"{"":0}"#)),
        (
            Method::TOOLS_CALL,
            r#"{"content":DENSE}"#,
            list(r#"{"type":"text","text":"","_meta":{"a":[{"":0}]}}"#),
        ),
        (Method::TOOLS_CALL, r#"{"content":DENSE}"#, list("0")),
        (
            Method::TOOLS_LIST,
            r#"{"tools":[{"name":"a","inputSchema":{"a":DENSE}}]}"#,
            list(r#"{"":0}"#),
        ),
        (
            Method::TOOLS_LIST,
            r#"{"tools":DENSE}"#,
            list(r#"{"name":"a","inputSchema":{"":{"":0}}}"#),
        ),
    ];
    for (method, form, dense) in results {
        let result: RawJson = serde_json::from_str(&form.replace("DENSE", &dense)).unwrap();
        let server = faking(method.clone(), Reply::new(&result).unwrap());
        let client = Client::connect(InMemory::new(Endpoint::new(server).unwrap())).await.unwrap();
        let (outcome, bytes) = peak(async {
            match method {
                Method::TOOLS_CALL => client.call_tool("echo", ()).await.map(drop),
                _ => client.list_tools().await.map(drop),
            }
        })
        .await;
        // The server has a copy too.
        assert!(
            bytes < 11 * dense.len(),
            "{bytes} bytes for {} of {} in {form}",
            dense.len(),
            &dense[..9]
        );
        assert!(outcome.is_err(), "{form}");
        assert!(
            client
                .request::<RawJson>(method, json!({"name": "echo"}))
                .await
                .unwrap()
                .as_str()
                .len()
                > dense.len()
        );
    }
}

#[tokio::test]
async fn neither_a_second_attempt_nor_a_key_of_serde_json_gets_around_the_allowance() {
    let _turn = TURN.lock().await;
    let client = Http::to(server(), HttpConfig::new()).speaking(LEGACY).await;
    let ask = async |tool, arguments: String| {
        let body = call(1, tool, json!("HERE")).to_string().replace(r#""HERE""#, &arguments);
        let (answer, bytes) = peak(client.post_raw(body).send()).await;
        // This allocator holds a list twice while it doubles.
        assert!(bytes < 26 * crate::MIB, "{bytes} for {}", &arguments[..40]);
        answer.response().await
    };
    let table =
        |first, rows| format!(r#"{{"first":{first},"rows":[{}{{}}]}}"#, "{ },".repeat(rows));
    assert_eq!(text(&ask("table", table("3.0", 9) + &" ".repeat(200_000)).await), "3 10");
    for first in ["3", "3.0"] {
        assert_tool_error(&ask("table", table(first, 100_000)).await, "so many small values");
    }
    // A `Value` would take the string under this key for JSON, and parse it beyond every limit.
    for key in ["$serde_json::private::RawValue", r"\u0024serde_json::private::Raw\u0056alue"] {
        let hidden = format!(r#"{{"data":{{"{key}" : "[[0]]"}}}}"#);
        assert_error(&ask("any", hidden).await, -32700, "RawValue");
        let in_params =
            format!(r#"{{"jsonrpc":"2.0","id":1,"method":"ping","params":{{"{key}":"0"}}}}"#);
        assert_error(&client.post_raw(in_params).send().await.response().await, -32700, "RawValue");
    }
}
