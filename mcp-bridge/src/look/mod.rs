//! `mcp-bridge inspect`, `call` and `follow`: one connection to a server, for a person at a terminal.
//!
//! Stdout has only the report, the result or the events. A failure names its step on stderr, with the end of a child's stderr.
//!
//! This module connects, and tells of failures. `inspect`, `call` and `follow` are the commands. `form` puts a server's
//! questions to the person, and `fields` reads schemas.

mod call;
mod fields;
mod follow;
mod form;
mod inspect;

use std::{collections::VecDeque, process::ExitCode, sync::Arc};

use mcp_host::filter::Filter;
use mcp_transports::{
    BoxError, Client, ClientConfig, Connect, Error, RawJson, ServerEntry, Strategy,
    protocol::JsonObject,
};
use parking_lot::Mutex;

pub use self::{call::call, follow::follow, inspect::inspect};
use crate::{
    callers::Person,
    files,
    flags::Look,
    gateway::{names, personal},
    headers, login,
    reach::{self, Revision},
    secrets,
    stdio::told_to_stop,
    terminal::say,
};

/// How many lines of a child's stderr are kept, for when something fails.
const MAX_LINES: usize = 40;

/// What went wrong, and while doing what.
struct Failure {
    step: &'static str,
    cause: String,
}

impl Failure {
    /// `strategy` is that of `--transport`, if the step was to connect.
    fn new(step: &'static str, error: &Error, strategy: Option<Strategy>) -> Self {
        // The client's message names its own setting, which here is set by `--timeout`.
        let mut cause = error.to_string().replace("raise startup_timeout", "raise --timeout");
        if let Some(cure) = reach::cure(error, strategy) {
            cause += &format!("\n{cure}");
        }
        Self { step, cause }
    }
}

/// For `map_err`: makes an error the failure of `step`.
fn during(step: &'static str) -> impl Fn(Error) -> Failure {
    move |error| Failure::new(step, &error, None)
}

/// The last lines of a child's stderr.
#[derive(Clone, Default)]
struct LastLines(Arc<Mutex<VecDeque<String>>>);

impl LastLines {
    fn add(&self, line: &str) {
        let mut lines = self.0.lock();
        lines.push_back(line.to_owned());
        if lines.len() > MAX_LINES {
            lines.pop_front();
        }
    }

    fn show(&self) {
        let lines = self.0.lock();
        if !lines.is_empty() {
            say("The server's stderr ends with:");
        }
        for line in lines.iter() {
            say(&format!("  {line}"));
        }
    }
}

/// The arguments as they were typed, once they are known to be a JSON object.
fn arguments(given: Option<&str>) -> Result<RawJson, BoxError> {
    let text = files::text_or_file(given.map_or("", str::trim))?;
    let text = if text.trim().is_empty() { "{}" } else { &text };
    serde_json::from_str::<JsonObject>(text).map_err(|error| {
        format!(r#"The arguments must be a JSON object, such as '{{"text": "hello"}}': {error}"#)
    })?;
    Ok(serde_json::from_str(text)?)
}

/// The server that the command line names: a URL, a command, or with `--config` an entry of that file.
fn entry(flags: &Look) -> Result<ServerEntry, BoxError> {
    let Some(path) = &flags.config else { return Ok(ServerEntry::new("", &flags.target)) };
    let entries = personal::reader().read(path)?;
    let Some(entry) = names::find(&entries, flags.target.trim()) else {
        let known: Vec<_> = entries.iter().map(ServerEntry::name).collect();
        return Err(
            format!("{} has no server {:?}, but {known:?}", path.display(), flags.target).into()
        );
    };
    if entry.is_disabled() || Filter::try_from(entry).ok() != Some(Filter::default()) {
        say("The file restricts this server. That holds when it is served, and not here.");
    }
    // The headers of the command line stand for those that a gateway's caller would send.
    let mut sent = http::HeaderMap::new();
    for (name, value) in headers::gather(&flags.reach.header, &flags.reach.header_file)? {
        sent.insert(http::HeaderName::try_from(name)?, value.try_into()?);
    }
    Ok(personal::filled(entry, &Person::of(None), Some(&sent))?)
}

/// How to connect to `entry`. With `--debug` each message and each line of a child's stderr is shown at once.
/// Otherwise those lines go to `stderr`.
async fn settings(
    flags: &Look,
    entry: &ServerEntry,
    config: ClientConfig,
    stderr: LastLines,
) -> Result<Connect, BoxError> {
    let is_live = flags.reach.debug;
    let mut config = Revision::parse(&flags.reach.protocol)?
        .apply(config)
        .timeout(flags.timeout)
        .startup_timeout(flags.timeout);
    if is_live {
        config = config.wire_log(say);
    }
    let connect = reach::for_entry(&flags.reach, entry, true).await?.client(config);
    Ok(connect.child(move |child| {
        let stderr = stderr.clone();
        let child = child.hide_in_stderr(mcp_transports::LogWriter::secrets());
        child.on_stderr(move |line| if is_live { say(line) } else { stderr.add(line) })
    }))
}

/// Connects and does `work`, which says whether it has succeeded. The client is closed however that ends.
async fn with_client(
    flags: &Look,
    config: ClientConfig,
    work: impl AsyncFnOnce(&Client) -> Result<bool, Failure>,
) -> Result<ExitCode, BoxError> {
    reach::start_logging(&flags.reach);
    let entry = entry(flags)?;
    secrets::hide_keys_in_log(&entry);
    let stderr = LastLines::default();
    let connect = settings(flags, &entry, config, stderr.clone()).await?;

    // The client is kept out here, so that it can be closed after a signal has dropped the work.
    let mut connected = None;
    let working = async {
        let connecting = connect.to_entry(&entry.without_rules()).await;
        let client = connecting
            .map_err(|error| Failure::new("connecting", &error, Some(flags.reach.transport)))?;
        if let Err(error) = login::remembered::keep(&flags.reach, &entry) {
            tracing::warn!("the flags of this login were not kept for a gateway: {error}");
        }
        work(connected.insert(client)).await
    };
    let outcome = tokio::select! {
        // Work that a signal is meant to end sees it first.
        biased;
        outcome = working => Some(outcome),
        () = told_to_stop()? => None,
    };
    if let Some(client) = connected {
        let _ = client.close().await;
    }
    match outcome {
        Some(Ok(true)) => return Ok(ExitCode::SUCCESS),
        Some(Ok(false)) => stderr.show(),
        Some(Err(Failure { step, cause })) => {
            say(&format!("Error while {step}: {cause}"));
            stderr.show();
        }
        None => say("Interrupted. Any call or task in progress is cancelled."),
    }
    Ok(ExitCode::FAILURE)
}
