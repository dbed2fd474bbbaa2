//! `mcp-bridge call`: one call of a tool. It ends with a failure if the tool reports one.

use parking_lot::Mutex;
use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use mcp_transports::{
    BoxError, ClientConfig, RawJson,
    protocol::{CallToolResult, Content, LogLevel, Progress},
};

use super::{arguments, during, form, with_client};
use crate::{
    flags,
    terminal::{print, say},
};

/// The least time between two lines of progress.
const PAUSE: Duration = Duration::from_millis(100);

/// The callback that shows progress: always the last step, and of the others not too many.
fn show_progress() -> impl Fn(Progress) {
    let shown = Mutex::new(None::<Instant>);
    move |Progress { progress, total, message, .. }| {
        let mut shown = shown.lock();
        if total == Some(progress) || shown.is_none_or(|time| time.elapsed() >= PAUSE) {
            *shown = Some(Instant::now());
            let total = total.map(|total| format!(" of {total}")).unwrap_or_default();
            let message = message.map(|message| format!(", {message}")).unwrap_or_default();
            say(&format!("progress: {progress}{total}{message}"));
        }
    }
}

/// Prints the text of a result, or its structured output if it has no text.
fn print_text(result: &CallToolResult) {
    let text = result.text();
    match &result.structured_content {
        Some(structured) if text.is_empty() => print(structured.as_str()),
        _ => print(&text),
    }
    let others = result.content.iter().filter(|block| !matches!(block, Content::Text(_))).count();
    if others > 0 {
        say(&format!(
            "Besides its text, the result has {others} of other content; --json shows that."
        ));
    }
}

pub async fn call(flags: &flags::Call) -> Result<ExitCode, BoxError> {
    let arguments = arguments(flags.arguments.as_deref())?;
    let config = form::answering(ClientConfig::new())
        .on_log(LogLevel::Info, |message| say(&format!("log: {}", message.data)));
    with_client(&flags.look, config, async |client| {
        let call = client.call_tool(flags.tool.trim(), arguments).on_progress(show_progress());
        let result = call.await.map_err(during("calling the tool"))?;
        if flags.look.json {
            print(RawJson::new(&result).map_err(during("writing the result"))?.as_str());
        } else {
            print_text(&result);
        }
        Ok(!result.failed())
    })
    .await
}
