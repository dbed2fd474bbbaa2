//! The schemas that hosts are shown.
#![expect(dead_code, reason = "the types are here for their schemas")]

use mcp_test_support::*;
use mcp_transports::{Json, Server};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub async fn taking<A: DeserializeOwned + JsonSchema>() -> Wire {
    Wire::to(Server::new("s", "1").tool("t", "", |_, _: A| async { "ran" }))
        .await
        .speaking(MODERN)
        .await
}

async fn listed(mut wire: Wire) -> Value {
    wire.call(request(1, "tools/list", json!({}))).await["result"]["tools"][0].take()
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Place {
    floor: Option<u8>,
}

#[derive(Deserialize, JsonSchema)]
enum Speed {
    Slow,
    Fast,
}

#[derive(Deserialize, JsonSchema)]
struct Order {
    /// Where to.
    to: Place,
    /// Where from.
    from: Option<Place>,
    speed: Option<Speed>,
    #[serde(default)]
    note: Option<String>,
    anything: Value,
    labels: serde_json::Map<String, Value>,
}

#[tokio::test]
async fn nested_optional_and_free_form_arguments_have_a_plain_schema() {
    let place = |description| {
        let floor = json!({"type": "integer", "minimum": 0, "maximum": 255});
        json!({"type": "object", "description": description, "properties": {"floor": floor}})
    };
    assert_eq!(
        listed(taking::<Order>().await).await["inputSchema"],
        json!({
            "type": "object",
            "properties": {
                "to": place("Where to."),
                "from": place("Where from."),
                "speed": {"type": "string", "enum": ["Slow", "Fast"]},
                "note": {"type": "string"},
                "anything": {},
                "labels": {"type": "object"},
            },
            "required": ["to", "anything", "labels"],
        })
    );
}

#[tokio::test]
async fn recursive_free_form_and_enum_arguments_are_objects_at_the_root() {
    #[derive(Deserialize, JsonSchema)]
    struct Node {
        children: Vec<Node>,
    }
    #[derive(Deserialize, JsonSchema)]
    #[serde(tag = "kind")]
    enum Shape {
        Circle { radius: f64 },
        Point,
    }
    let tree = listed(taking::<Node>().await).await["inputSchema"].take();
    assert_eq!(
        (&tree["type"], &tree["properties"]["children"]["items"]),
        (&json!("object"), &json!({"$ref": "#"}))
    );
    assert_eq!(listed(taking::<Shape>().await).await["inputSchema"]["type"], "object");
    assert_eq!(
        listed(taking::<Value>().await).await["inputSchema"],
        json!({"type": "object", "properties": {}})
    );
}

#[tokio::test]
async fn an_output_schema_allows_the_null_that_none_becomes() {
    let server = Server::new("s", "1").tool("t", "", |_, ()| async { Json(Place { floor: None }) });
    let tool = listed(Wire::to(server).await.speaking(LEGACY).await).await;
    assert_eq!(tool["outputSchema"]["properties"]["floor"]["type"], json!(["integer", "null"]));
}

#[tokio::test]
async fn an_enum_as_the_arguments_is_one_object_that_describes_its_variants() {
    #[derive(Deserialize, JsonSchema)]
    #[serde(tag = "kind", rename_all = "lowercase")]
    enum Shape {
        /// A round one.
        Circle {
            name: String,
            radius: f64,
        },
        Square {
            filled: Option<bool>,
            name: String,
            side: f64,
        },
    }
    let description = "- \"circle\", with name, radius: A round one.\n- \"square\", with filled (optional), name, side";
    let mut schema = listed(taking::<Shape>().await).await["inputSchema"].take();
    schema["required"].as_array_mut().unwrap().sort_by_key(Value::to_string);
    assert_eq!(
        schema,
        json!({
            "type": "object",
            "properties": {
                "kind": {"type": "string", "enum": ["circle", "square"], "description": description},
                "name": {"type": "string"},
                "radius": {"type": "number"},
                "side": {"type": "number"},
                "filled": {"type": "boolean"},
            },
            "required": ["kind", "name"],
        })
    );
    let mut wire = taking::<Shape>().await;
    assert_eq!(
        text(&wire.call(call(1, "t", json!({"kind": "circle", "radius": "1", "name": ""}))).await),
        "ran"
    );
    assert_tool_error(
        &wire.call(call(1, "t", json!({"kind": "circle", "name": ""}))).await,
        "radius",
    );
    let wrong = json!({"filled": null, "kind": "square", "name": "", "side": "long"});
    assert_tool_error(&wire.call(call(1, "t", wrong)).await, "side: invalid type: string");
    assert_tool_error(
        &wire.call(call(1, "t", json!({"kind": "oval"}))).await,
        "`circle` or `square`",
    );
}

#[tokio::test]
async fn no_kind_of_enum_leaves_a_combination_at_the_root() {
    #[derive(Deserialize, JsonSchema)]
    enum External {
        A { a: u8 },
        B(Place),
    }
    #[derive(Deserialize, JsonSchema)]
    #[serde(tag = "t", content = "c")]
    enum Adjacent {
        A(u8),
        B(String),
        C,
    }
    #[derive(Deserialize, JsonSchema)]
    #[serde(untagged)]
    enum Untagged {
        Id { id: u8 },
        Name { name: String },
    }
    #[derive(Deserialize, JsonSchema)]
    #[serde(tag = "op")]
    enum Tree {
        Leaf(Place),
        Node { children: Vec<Tree> },
    }
    #[derive(Deserialize, JsonSchema)]
    struct Flattened {
        own: u8,
        #[serde(flatten)]
        one: Adjacent,
        #[serde(flatten)]
        other: Option<Untagged>,
    }
    for (wire, names, required) in [
        (taking::<External>().await, "A B", json!(null)),
        (taking::<Adjacent>().await, "c t", json!(["t"])),
        (taking::<Untagged>().await, "id name", json!(null)),
        (taking::<Tree>().await, "children floor op", json!(["op"])),
        (taking::<Flattened>().await, "c id name own t", json!(["own", "t"])),
    ] {
        let schema = listed(wire).await["inputSchema"].take();
        assert!(
            ["oneOf", "anyOf", "allOf"].iter().all(|keyword| schema.get(keyword).is_none()),
            "{schema}"
        );
        let mut found: Vec<_> = schema["properties"].as_object().unwrap().keys().cloned().collect();
        found.sort();
        assert_eq!(
            (&*found.join(" "), &schema["required"], &schema["type"]),
            (names, &required, &json!("object"))
        );
    }
}

#[tokio::test]
async fn a_documented_enum_is_a_plain_one_and_a_tuple_has_items() {
    #[derive(Deserialize, JsonSchema)]
    enum Size {
        Medium,
        /// For one
        /// person.
        Small,
    }
    #[derive(Deserialize, JsonSchema)]
    struct Plot {
        /// How large?
        size: Option<Size>,
        at: (f64, f64),
        tag: (String, bool),
    }
    let string = json!({"type": "string"});
    let boolean = json!({"type": "boolean"});
    assert_eq!(
        listed(taking::<Plot>().await).await["inputSchema"]["properties"],
        json!({
            "size": {"type": "string", "enum": ["Medium", "Small"], "description": "How large?\n\n- \"Small\": For one person."},
            "at": {"type": "array", "items": {"type": "number"}, "minItems": 2, "maxItems": 2},
            "tag": {"type": "array", "prefixItems": [string, boolean], "items": {"anyOf": [string, boolean]}, "minItems": 2, "maxItems": 2},
        })
    );
}
