//! Tools that run as tasks.

use std::time::Duration;

use mcp_transports::{
    Context, Error, Server,
    ask::{Answer, Form},
    tasks::{self, Tasks},
};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::time::sleep;

type Text = Result<String, Error>;

#[derive(Deserialize, JsonSchema)]
struct Name {
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct Computation {
    #[serde(default)]
    seconds: f64,
    #[serde(default)]
    label: String,
}

#[derive(Deserialize, JsonSchema)]
struct File {
    filename: String,
}

#[derive(Deserialize, JsonSchema)]
struct Sure {
    confirm: bool,
}

async fn slow_compute(_: Context, args: Computation) -> Text {
    sleep(Duration::try_from_secs_f64(args.seconds).map_err(Error::other)?).await;
    Ok(format!("Computed {} in {} s", args.label, args.seconds))
}

async fn failing_job(cx: Context, (): ()) -> Text {
    tasks::require(&cx)?;
    sleep(Duration::from_secs(1)).await;
    Err(Error::other("The job has failed, as it always does"))
}

async fn protocol_error_job(cx: Context, (): ()) -> Text {
    tasks::start(&cx).await?;
    panic!("this tool always panics");
}

async fn confirm_delete(cx: Context, File { filename }: File) -> Text {
    Ok(match cx.ask("delete", Form::new(format!("Delete {filename}?"))).await? {
        Answer::Accepted(Sure { confirm: true }) => format!("Deleted {filename}"),
        _ => format!("Kept {filename}"),
    })
}

async fn multi_input(cx: Context, (): ()) -> Text {
    let name = cx.ask("name", Form::new("What is your name?"));
    let sure = cx.ask("sure", Form::new("Are you sure?"));
    Ok(match tokio::try_join!(name, sure)? {
        (Answer::Accepted(Name { name }), Answer::Accepted(Sure { confirm })) => {
            format!("{name} says {confirm}")
        }
        _ => "Declined".into(),
    })
}

async fn ask_and_start(cx: Context, (): ()) -> Text {
    let Answer::Accepted(Name { name }) =
        cx.ask("user_name", Form::new("What is your name?")).await?
    else {
        return Ok("Declined".into());
    };
    tasks::start(&cx).await?;
    Ok(format!("Hello, {name}!"))
}

pub fn add(server: Server) -> Tasks {
    let server = server
        .tool(
            "greet",
            "Greets at once",
            |_, Name { name }| async move { format!("Hello, {name}!") },
        )
        .tool("slow_compute", "Takes its time", slow_compute)
        .tool("failing_job", "Fails as a tool, and only as a task", failing_job)
        .tool("protocol_error_job", "Fails as a call", protocol_error_job)
        .tool("confirm_delete", "Asks within its task", confirm_delete)
        .tool("multi_input", "Asks two things at once", multi_input)
        .tool("test_tool_with_task", "Asks, and then becomes a task", ask_and_start);
    Tasks::new(server)
        .always("slow_compute")
        .always("failing_job")
        .always("confirm_delete")
        .always("multi_input")
        .on_demand("protocol_error_job")
        .on_demand("test_tool_with_task")
}
