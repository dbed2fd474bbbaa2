//! A server with the default settings: on stdio, or over HTTP with `--port 8000`, where `/`
//! is a test page. If `DEMO_TOKEN` is set, HTTP callers must send it as a bearer token,
//! and can then follow its events by webhook too.

use std::{future::ready, time::Duration};

use mcp_transports::{
    Caller, Change, Context, Error, Serve, Server,
    ask::{Answer, Form},
    events::{Emitter, EventSource},
    http::{
        HttpConfig,
        auth::{Auth, Key},
    },
    include_skills,
    protocol::{Progress, Reference, Resource, ResourceTemplate, Tool, ToolAnnotations},
    tasks::{self, Tasks},
    webhooks::Webhooks,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
struct Echo {
    /// The text to send back.
    text: String,
}

async fn echo(_: Context, args: Echo) -> String {
    args.text
}

#[derive(Deserialize, JsonSchema)]
struct Count {
    /// The number to count to.
    to: u32,
    /// How long to wait before each number, in milliseconds.
    #[serde(default)]
    delay_ms: u64,
}

async fn count(cx: Context, args: Count) -> &'static str {
    for number in 1..=args.to {
        if args.delay_ms > 0 {
            tokio::time::sleep(Duration::from_millis(args.delay_ms)).await;
        }
        cx.progress(Progress::new(number).total(args.to)).await;
    }
    "done"
}

#[derive(Deserialize, JsonSchema)]
struct Confirm {
    /// What the user is asked to confirm.
    action: String,
}

#[derive(Deserialize, JsonSchema)]
struct Confirmation {
    /// Go ahead?
    ok: bool,
}

async fn is_confirmed(cx: &Context, action: &str) -> Result<bool, Error> {
    let answer = cx.ask("confirm", Form::new(format!("Please confirm: {action}"))).await?;
    Ok(matches!(answer, Answer::Accepted(Confirmation { ok: true })))
}

async fn confirm(cx: Context, args: Confirm) -> Result<&'static str, Error> {
    Ok(if is_confirmed(&cx, &args.action).await? { "confirmed" } else { "declined" })
}

#[derive(Deserialize, JsonSchema)]
struct Job {
    /// How many steps the job has.
    steps: u32,
    /// How long to wait before each step, in milliseconds.
    #[serde(default)]
    delay_ms: u64,
    /// Whether to ask the user after the first step.
    #[serde(default)]
    confirm: bool,
}

async fn job(cx: Context, args: Job) -> Result<&'static str, Error> {
    if args.delay_ms.saturating_mul(args.steps.into()) > 1000 {
        tasks::start(&cx).await?;
    }
    for number in 1..=args.steps {
        tokio::time::sleep(Duration::from_millis(args.delay_ms)).await;
        cx.progress(Progress::new(number).total(args.steps)).await;
        if number == 1 && args.confirm && !is_confirmed(&cx, "go on with the job").await? {
            return Ok("declined");
        }
    }
    Ok("finished")
}

async fn announce(cx: Context, (): ()) -> Result<&'static str, Error> {
    cx.server()?.announce(Change::Tools);
    Ok("announced")
}

#[derive(Deserialize, JsonSchema)]
struct Square {
    number: i32,
}

#[derive(Deserialize, JsonSchema)]
struct Translate {
    /// The text to translate.
    text: String,
    /// The language to translate it into; French by default.
    language: Option<String>,
}

async fn translate(_: Context, args: Translate) -> String {
    format!(
        "Translate this into {}:\n\n{}",
        args.language.as_deref().unwrap_or("French"),
        args.text
    )
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Message {
    /// What the message is about.
    topic: String,
    /// What it says.
    text: String,
}

#[derive(Deserialize, JsonSchema)]
struct Topic {
    /// The only topic to hear of. With none, all messages come.
    topic: Option<String>,
}

async fn publish(cx: Context, message: Message) -> Result<&'static str, Error> {
    cx.state::<Emitter<Message>>()?.emit(message).await?;
    Ok("published")
}

fn is_on_topic(_: &Context, wanted: &Topic, message: &Message) -> bool {
    wanted.topic.as_ref().is_none_or(|topic| *topic == message.topic)
}

fn languages(typed: &str) -> Vec<String> {
    let matches = |name: &&str| name.to_lowercase().starts_with(&typed.to_lowercase());
    ["Finnish", "French", "German", "Japanese"]
        .into_iter()
        .filter(matches)
        .map(String::from)
        .collect()
}

fn read_only(name: &str, description: &str) -> Tool {
    Tool::new(name)
        .description(description)
        .annotations(ToolAnnotations::new().read_only_hint(true))
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    // Each connection is an open file. If this fails, the log names the limit when it is reached.
    let _ = rlimit::increase_nofile_limit(1 << 20);
    let about = Resource::new("demo://about", "about")
        .description("What this server is")
        .mime_type("text/plain");
    let menu = Resource::new("demo://files/café menu.txt", "menu")
        .description("A resource whose URI has an accent and a space")
        .mime_type("text/plain");
    let squares = ResourceTemplate::new("demo://squares/{number}", "squares")
        .description("The square of a number")
        .mime_type("text/plain");
    let messages = Emitter::new();
    let server = Server::new("demo", env!("CARGO_PKG_VERSION"))
        .tool_with(read_only("echo", "Send the text back"), echo)
        .tool_with(read_only("count", "Count to a number, reporting progress"), count)
        .tool_with(read_only("confirm", "Ask the user to confirm an action"), confirm)
        .tool_with(read_only("job", "Work in steps, as a task if that takes long"), job)
        .tool("announce", "Tell all listeners that the tool list changed", announce)
        .tool("publish", "Send a message to all who follow its topic", publish)
        .event("message", "A message was published", EventSource::emitted(&messages, is_on_topic))
        .state(messages)
        .resource(about, |_| async { "A server that shows what mcp-transports can do." })
        .resource(menu, |_| async { "Espresso, crème brûlée" })
        .resource_template(squares, |_, Square { number }| async move {
            i64::from(number).pow(2).to_string()
        })
        .embedded_skills(include_skills!("skills"))
        .prompt("translate", "Translate a text", translate)
        .completion(Reference::prompt("translate"), "language", |_, typed| async move {
            Ok(languages(&typed.argument.value))
        });
    let mut http = HttpConfig::new();
    let mut webhooks = Webhooks::new(server);
    if let Some(token) = std::env::var("DEMO_TOKEN").ok().filter(|token| !token.trim().is_empty()) {
        // The identity follows from the token, so that replacing the token also ends the webhooks in a store.
        let caller = Caller::new(format!("demo {}", &Key::new(&token).fingerprint()[..16]));
        http = http.auth(Auth::tokens([(token, caller.clone())]));
        webhooks = webhooks
            .restore_callers(move |id| ready(Ok((id == caller.id()).then(|| caller.clone()))));
    }
    Serve::new(Tasks::new(webhooks).on_demand("job")).http(http).test_page(true).run().await
}
