//! Tools and a prompt that ask the client. Each is written once for both eras.

use mcp_transports::{
    Context, Error, Server,
    ask::{Answer, Form, Roots},
    protocol::CreateMessageParams,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

type Text = Result<String, Error>;

#[derive(Deserialize, JsonSchema)]
struct ForModel {
    prompt: String,
}

#[derive(Deserialize, JsonSchema)]
struct ForUser {
    message: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Account {
    /// User's response
    username: String,
    /// User's email address
    email: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(default)]
struct Profile {
    name: String,
    age: u32,
    score: f64,
    status: Status,
    verified: bool,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            name: "John Doe".into(),
            age: 30,
            score: 95.5,
            status: Status::Active,
            verified: true,
        }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Status {
    Active,
    Inactive,
    Pending,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Choices {
    untitled_single: Untitled,
    titled_single: Titled,
    #[schemars(extend("enumNames" = ["Option One", "Option Two", "Option Three"]))]
    legacy_enum: Short,
    untitled_multi: Vec<Untitled>,
    titled_multi: Vec<Titled>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Untitled {
    Option1,
    Option2,
    Option3,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Titled {
    /// First Option
    Value1,
    /// Second Option
    Value2,
    /// Third Option
    Value3,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Short {
    Opt1,
    Opt2,
    Opt3,
}

#[derive(Deserialize, JsonSchema)]
struct Name {
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct Color {
    color: String,
}

#[derive(Deserialize, JsonSchema)]
struct Confirm {
    ok: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Setting {
    context: String,
}

async fn show_form<T: DeserializeOwned + Serialize + JsonSchema>(
    cx: Context,
    message: String,
) -> Text {
    let (action, content) = match cx.ask("form", Form::<T>::new(message)).await? {
        Answer::Accepted(content) => ("accept", serde_json::to_string(&content)?),
        Answer::Declined => ("decline", "{}".into()),
        _ => ("cancel", "{}".into()),
    };
    Ok(format!("Elicitation completed: action={action}, content={content}"))
}

async fn name(cx: &Context, key: &str) -> Text {
    let answer = cx.ask(key, Form::<Name>::new("What is your name?")).await?;
    Ok(answer.accepted().map_or("stranger".into(), |it| it.name))
}

async fn sample(cx: &Context, key: &str, prompt: &str) -> Text {
    Ok(cx.ask(key, CreateMessageParams::prompt(prompt, 100)).await?.content.text())
}

async fn roots(cx: &Context) -> Text {
    Ok(cx
        .ask("client_roots", Roots)
        .await?
        .into_iter()
        .map(|root| root.uri)
        .collect::<Vec<_>>()
        .join(", "))
}

async fn hello(cx: Context, (): ()) -> Text {
    Ok(format!("Hello, {}!", name(&cx, "user_name").await?))
}

async fn capital(cx: Context, (): ()) -> Text {
    sample(&cx, "capital_question", "What is the capital of France?").await
}

async fn with_state(cx: Context, (): ()) -> Text {
    let answer = cx.ask("confirm", Form::<Confirm>::new("Please confirm")).await?;
    Ok(format!("state-ok: {}", answer.accepted().is_some_and(|it| it.ok)))
}

async fn all_at_once(cx: Context, (): ()) -> Text {
    let (name, greeting, roots) = tokio::try_join!(
        name(&cx, "user_name"),
        sample(&cx, "greeting", "Generate a greeting"),
        roots(&cx)
    )?;
    Ok(format!("{greeting} {name} in {roots}"))
}

async fn one_by_one(cx: Context, (): ()) -> Text {
    let name = name(&cx, "step1").await?;
    let answer = cx.ask("step2", Form::<Color>::new("What is your favorite color?")).await?;
    Ok(format!("{name} likes {}", answer.accepted().map_or("nothing".into(), |it| it.color)))
}

async fn whoever_can(cx: Context, (): ()) -> Text {
    if cx.can_ask(&Form::<Name>::new("What is your name?")) {
        hello(cx, ()).await
    } else {
        capital(cx, ()).await
    }
}

async fn prompt(cx: Context, (): ()) -> Text {
    let answer =
        cx.ask("user_context", Form::<Setting>::new("What context should the prompt use?")).await?;
    Ok(format!("Use this context: {}", answer.accepted().map_or("none".into(), |it| it.context)))
}

pub fn add(server: Server) -> Server {
    server
        .tool("test_sampling", "Asks the model", |cx, args: ForModel| async move {
            sample(&cx, "sample", &args.prompt).await.map(|text| format!("LLM response: {text}"))
        })
        .tool("test_elicitation", "Shows a form", |cx, args: ForUser| {
            show_form::<Account>(cx, args.message)
        })
        .tool("test_elicitation_sep1034_defaults", "Shows defaults", |cx, ()| {
            show_form::<Profile>(cx, "Check these".into())
        })
        .tool("test_elicitation_sep1330_enums", "Shows choices", |cx, ()| {
            show_form::<Choices>(cx, "Choose".into())
        })
        .tool("test_missing_capability", "Needs sampling", capital)
        .tool("test_streaming_elicitation", "Asks for a name", hello)
        .tool("test_input_required_result_elicitation", "Asks for a name", hello)
        .tool("test_input_required_result_sampling", "Asks the model", capital)
        .tool("test_input_required_result_list_roots", "Asks for roots", |cx, ()| async move {
            roots(&cx).await
        })
        .tool("test_input_required_result_request_state", "Asks, with state", with_state)
        .tool("test_input_required_result_tampered_state", "Asks, with state", with_state)
        .tool(
            "test_input_required_result_multiple_inputs",
            "Asks three things at once",
            all_at_once,
        )
        .tool("test_input_required_result_multi_round", "Asks in two rounds", one_by_one)
        .tool("test_input_required_result_capabilities", "Asks whom it can", whoever_can)
        .prompt("test_input_required_result_prompt", "Asks for context", prompt)
}
