//! Declared rules hold, however the arguments are written.
#![expect(dead_code, reason = "the types are here for their schemas")]

use mcp_core::protocol::Tool;
use mcp_test_support::*;
use mcp_transports::Server;
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};

use crate::schemas::taking;

#[derive(Debug, Deserialize, JsonSchema)]
struct Page {
    #[serde(alias = "limit")]
    #[schemars(range(max = 9))]
    size: Option<u32>,
}

/// What the tool is given, or the error.
async fn given<A: DeserializeOwned + JsonSchema + std::fmt::Debug + Send + 'static>(
    arguments: Value,
) -> String {
    let server =
        Server::new("s", "1").tool("t", "", |_, args: A| async move { format!("{args:?}") });
    let response =
        Wire::to(server).await.speaking(MODERN).await.call(call(1, "t", arguments)).await;
    let text = response["result"]["content"][0]["text"].as_str().unwrap();
    text.trim_start_matches(r#"Invalid arguments for the tool "t": "#).into()
}

const TOO_LARGE: &str = "size: 99 is greater than the maximum of 9";

#[tokio::test]
async fn rules_that_the_type_cannot_express_are_enforced() {
    #[derive(Deserialize, JsonSchema)]
    struct Batch {
        #[schemars(range(min = 1, max = 50))]
        size: Option<u32>,
    }
    let mut wire = taking::<Batch>().await;
    for fine in [json!(50), json!(1.0), Value::Null] {
        assert_eq!(text(&wire.call(call(1, "t", json!({"size": fine}))).await), "ran");
    }
    assert_tool_error(
        &wire.call(call(1, "t", json!({"size": 51}))).await,
        "size: 51 is greater than the maximum of 50",
    );
    assert_tool_error(&wire.call(call(1, "t", json!({"size": 0}))).await, "minimum of 1");
}

#[tokio::test]
async fn an_alias_has_the_rules_of_its_field() {
    #[derive(Debug, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    struct Book {
        #[serde(alias = "leaves")]
        pages: Vec<Page>,
        #[serde(default)]
        marks: std::collections::BTreeMap<u8, (f32, Page)>,
    }
    assert_eq!(given::<Page>(json!({"limit": 9.0, "unknown": 1})).await, "Page { size: Some(9) }");
    for large in [json!(99), json!(99.0)] {
        assert_eq!(given::<Page>(json!({"limit": large})).await, TOO_LARGE);
    }
    // Only the schema's own names are converted, so this is no way around the rule.
    assert!(given::<Page>(json!({"limit": "99"})).await.starts_with("limit: invalid type: string"));
    let book = |size| json!({"leaves": vec![json!({"limit": size, "a/b": 0}); 100]});
    assert_eq!(given::<Book>(book(99)).await, format!("pages.0.{TOO_LARGE}"));
    assert_eq!(given::<Book>(book(1)).await.matches("Some(1)").count(), 100);

    assert_eq!(
        given::<Book>(json!({"pages": [], "marks": {"1": [0.5, {"limit": 99}]}})).await,
        format!("marks.1.1.{TOO_LARGE}")
    );
    assert!(given::<Page>(json!({"limit": 1, "size": 2})).await.contains("size"));

    let mut crowded: Value = (0..100).map(|number| (format!("k{number}"), number)).collect();
    assert_eq!(given::<Page>(crowded.clone()).await, "Page { size: None }");
    crowded["limit"] = 99.into();
    assert_eq!(given::<Page>(crowded).await, "too many members are not in the schema");
}

#[tokio::test]
async fn the_variant_that_serde_takes_must_keep_its_rules() {
    #[derive(Debug, Deserialize, JsonSchema)]
    #[serde(untagged)]
    enum Query {
        Nested { inner: Box<Query> },
        Paged(Page),
        Named { name: String },
        Anything {},
    }
    #[derive(Debug, Deserialize, JsonSchema)]
    #[serde(untagged)]
    enum Strict {
        Named { name: String },
        Paged(Page),
    }
    #[derive(Debug, Deserialize, JsonSchema)]
    #[serde(tag = "kind")]
    enum Tagged {
        Paged(Page),
        Other { size: u32 },
    }
    assert_eq!(given::<Query>(json!({"size": 99, "name": "a"})).await, TOO_LARGE);
    assert_eq!(
        given::<Query>(json!({"inner": {"inner": {"size": 99}}})).await,
        format!("inner.inner.{TOO_LARGE}")
    );
    assert_eq!(given::<Query>(json!({"size": true, "name": "a"})).await, r#"Named { name: "a" }"#);
    assert_eq!(given::<Query>(json!({"limit": 99})).await, TOO_LARGE);
    assert_eq!(given::<Strict>(json!({"limit": 9})).await, "Paged(Page { size: Some(9) })");
    assert_eq!(given::<Tagged>(json!({"kind": "Paged", "limit": 99})).await, TOO_LARGE);
    assert_eq!(given::<Tagged>(json!({"kind": "Other", "size": 99})).await, "Other { size: 99 }");
    assert!(given::<Tagged>(json!({"kind": "None"})).await.contains("`Paged` or `Other`"));
}

#[tokio::test]
async fn what_is_flattened_keeps_its_rules_and_its_other_members() {
    #[derive(Debug, Deserialize, JsonSchema)]
    struct Search {
        #[serde(flatten)]
        page: Option<Page>,
        #[serde(flatten)]
        rest: std::collections::BTreeMap<String, Value>,
    }
    #[derive(Debug, Deserialize, JsonSchema)]
    #[serde(tag = "by")]
    enum Order {
        Page(Page),
        Name,
    }
    #[derive(Debug, Deserialize, JsonSchema)]
    struct Sorted {
        #[serde(flatten)]
        order: Option<Order>,
    }
    for name in ["size", "limit"] {
        assert_eq!(given::<Search>(json!({name: 99})).await, TOO_LARGE);
        let kept = given::<Search>(json!({name: 1, "more": true})).await;
        assert!(kept.contains("Some(1)") && kept.contains("more"), "{kept}");
        assert_eq!(given::<Sorted>(json!({"by": "Page", name: 99})).await, TOO_LARGE);
    }

    assert_eq!(given::<Sorted>(json!({})).await, "Sorted { order: None }");
}

#[tokio::test]
async fn addresses_are_checked() {
    #[derive(Debug, Deserialize, JsonSchema)]
    struct Contact {
        #[schemars(email)]
        mail: Option<String>,
        #[schemars(url)]
        page: Option<String>,
    }
    let fine = json!({"mail": "a+b@mail.example", "page": "https://café.example/a b"});
    assert!(given::<Contact>(fine).await.starts_with("Contact"));
    assert_eq!(
        given::<Contact>(json!({"mail": "nobody"})).await,
        r#"mail: "nobody" is not a "email""#
    );
    assert_eq!(given::<Contact>(json!({"page": "a b"})).await, r#"page: "a b" is not a "uri""#);
}

#[tokio::test]
async fn a_wrong_value_of_an_enum_is_told_all_the_right_ones() {
    #[derive(Debug, Deserialize, JsonSchema)]
    enum Day {
        /// The first.
        Mon,
        Tue,
        Wed,
        Thu,
        Fri,
    }
    #[derive(Debug, Deserialize, JsonSchema)]
    struct Plain {
        day: Day,
    }
    #[derive(Debug, Deserialize, JsonSchema)]
    struct Ruled {
        day: Option<Day>,
        page: Option<Page>,
    }
    let days = ["Mon", "Tue", "Wed", "Thu", "Fri"];
    let wrong = json!({"day": "Sun"});
    let tool = Tool::new("t").input_schema(
        json!({"properties": {"day": {"oneOf": days.map(|day| json!({"const": day}))}}}),
    );
    let mut wire = Wire::to(Server::new("s", "1").tool_with(tool, |_, _: Value| async {}))
        .await
        .speaking(MODERN)
        .await;
    let from_a_schema = wire.call(call(1, "t", wrong.clone())).await.to_string();
    for error in [given::<Plain>(wrong.clone()).await, given::<Ruled>(wrong).await, from_a_schema] {
        assert!(days.iter().chain(&["day: "]).all(|words| error.contains(words)), "{error}");
    }
}

#[tokio::test]
async fn a_variants_alias_is_taken_and_the_rules_beside_it_hold() {
    #[derive(Debug, Deserialize, JsonSchema)]
    enum Level {
        /// Hardly any.
        Low,
        #[serde(alias = "mid")]
        Medium,
    }
    #[derive(Debug, Deserialize, JsonSchema)]
    struct Filter {
        all: Vec<Level>,
        least: Option<Level>,
        #[schemars(extend("enum" = ["up"]))]
        order: Option<String>,
        page: Page,
    }
    let filter = |size| json!({"all": ["mid", "Low"], "least": "mid", "page": {"size": size}});
    assert!(given::<Filter>(filter(1)).await.contains("[Medium, Low], least: Some(Medium)"));
    assert_eq!(given::<Filter>(filter(99)).await, format!("page.{TOO_LARGE}"));
    let mut unlisted = filter(1);
    unlisted["order"] = "down".into();
    assert_eq!(given::<Filter>(unlisted).await, r#"order: "down" is not one of ["up"]"#);
}
