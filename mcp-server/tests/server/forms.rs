//! Forms from Rust types.
#![expect(dead_code, reason = "the types are here for their schemas")]

use mcp_core::{Error, ask::Form};
use mcp_test_support::*;
use mcp_transports::Server;
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};

async fn asking<T: DeserializeOwned + JsonSchema + 'static>(revision: &str) -> Wire {
    let server = Server::new("s", "1").tool("t", "", |cx, ()| async move {
        Ok::<_, Error>(cx.ask("k", Form::<T>::new("?")).await?.accepted().map_or("no", |_| "yes"))
    });
    Wire::to(server).await.speaking_with(revision, all_capabilities()).await
}

fn start() -> Value {
    call(1, "t", json!({}))
}

#[derive(Deserialize, JsonSchema)]
enum Size {
    /// Small
    S,
    M,
}

#[derive(Deserialize, JsonSchema)]
struct Order {
    /// Which size?
    size: Size,
    #[schemars(range(max = 9))]
    count: Option<u32>,
    #[schemars(email)]
    address: String,
}

#[tokio::test]
async fn fields_keep_their_order_and_choices_take_the_form_of_the_revision() {
    let titled = json!({"type": "string", "description": "Which size?", "oneOf": [{"const": "M", "title": "M"}, {"const": "S", "title": "Small"}]});
    let early = json!({"type": "string", "description": "Which size?", "enum": ["M", "S"], "enumNames": ["M", "Small"]});
    for (revision, size) in [(LEGACY, titled), ("2025-06-18", early)] {
        let mut wire = asking::<Order>(revision).await;
        wire.send(start()).await;
        let line = wire.line().await;
        assert!(
            ["\"size\":", "\"count\":", "\"address\":"]
                .map(|key| line.find(key).unwrap())
                .is_sorted()
        );
        assert_eq!(
            serde_json::from_str::<Value>(&line).unwrap()["params"]["requestedSchema"],
            json!({
                "type": "object",
                "properties": {"size": size, "count": {"type": "integer", "minimum": 0, "maximum": 9}, "address": {"type": "string", "format": "email"}},
                "required": ["size", "address"],
            })
        );
    }
}

#[tokio::test]
async fn answers_are_read_and_checked() {
    let mut wire = asking::<Order>(MODERN).await;
    let order = |count| accept(json!({"size": "S", "count": count, "address": "a@b.example"}));
    for (answer, expected) in [
        (order(2.0), "yes"),
        (json!({"action": "decline"}), "no"),
        (json!({"action": "cancel", "content": null}), "no"),
    ] {
        assert_eq!(text(&wire.converse(start(), |_| answer.clone()).await[1]), expected);
    }
    assert_error(&wire.converse(start(), |_| json!({"action": "accept"})).await[1], -32602, "size");
    #[cfg(feature = "validate")]
    assert_error(&wire.converse(start(), |_| order(10.0)).await[1], -32602, "maximum of 9");
}

#[tokio::test]
async fn a_form_that_cannot_be_shown_says_why() {
    #[derive(Deserialize, JsonSchema)]
    struct Nested {
        order: Order,
    }
    #[derive(Deserialize, JsonSchema)]
    struct Several {
        sizes: Vec<Size>,
    }
    assert_tool_error(
        &asking::<Nested>(MODERN).await.call(start()).await,
        "Nested cannot show its field \"order\"",
    );
    assert_error(
        &asking::<Several>("2025-06-18").await.call(start()).await,
        -32600,
        "several choices",
    );
}

#[tokio::test]
async fn a_choice_of_several_may_declare_its_type() {
    #[derive(Deserialize, JsonSchema)]
    #[schemars(extend("type" = "string"))]
    enum Topping {
        #[schemars(title = "Olives")]
        O,
    }
    #[derive(Deserialize, JsonSchema)]
    struct Pizza {
        toppings: Vec<Topping>,
    }
    let mut wire = asking::<Pizza>(LEGACY).await;
    wire.send(start()).await;
    let question: Value = serde_json::from_str(&wire.line().await).unwrap();
    assert_eq!(
        question["params"]["requestedSchema"]["properties"]["toppings"]["items"],
        json!({"anyOf": [{"const": "O", "title": "Olives"}]})
    );
}
