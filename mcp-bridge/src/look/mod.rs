//! `mcp-bridge inspect` and `mcp-bridge call`.

mod call;
mod form;
mod inspect;

use std::{
    collections::VecDeque,
    io::{IsTerminal, Write},
    process::ExitCode,
    sync::{Arc, Mutex, PoisonError},
};

use mcp_transports::{BoxError, Client, ClientConfig, Error, LogWriter, ServerEntry, Strategy};

pub use self::{call::call, inspect::inspect};
use crate::{
    callers::Person,
    flags::Look,
    gateway::{file::plain_name, personal},
    reach, secrets,
    stdio::told_to_stop,
};

/// Of a child's stderr, for when something fails.
const MAX_LINES: usize = 40;

/// What was being done, and what went wrong.
struct Failure(&'static str, String);

fn during(step: &'static str) -> impl Fn(Error) -> Failure {
    during_with(step, None)
}

fn during_with(step: &'static str, strategy: Option<Strategy>) -> impl Fn(Error) -> Failure {
    move |error| {
        Failure(
            step,
            reach::with_cure(&error, strategy).replace("raise startup_timeout", "raise --timeout"),
        )
    }
}

/// A server's text must not be able to steer the terminal.
fn harmless(text: &str) -> String {
    text.replace("\r\n", "\n")
        .replace(|it: char| it.is_control() && !"\n\t".contains(it), "\u{fffd}")
}

fn say(text: &str) {
    let _ = writeln!(LogWriter, "{}", harmless(text));
}

/// To stdout, as it is unless that is a terminal. A reader such as `head` may have gone.
fn print(text: &str) {
    let (mut stdout, _) = (std::io::stdout(), LogWriter.flush());
    let _ = writeln!(stdout, "{}", if stdout.is_terminal() { harmless(text) } else { text.into() });
}

fn entry(flags: &Look) -> Result<ServerEntry, BoxError> {
    let Some(path) = &flags.config else { return Ok(ServerEntry::new("", &flags.target)) };
    let entries = personal::reader().read(path)?;
    let names: Vec<_> = entries.iter().map(ServerEntry::name).collect();
    let unknown = format!("{} has no server {:?}, but {names:?}", path.display(), flags.target);
    let find =
        |form: fn(&str) -> String| entries.iter().find(|it| form(it.name()) == flags.target.trim());
    let entry = find(str::to_owned).or_else(|| find(plain_name)).ok_or(unknown)?;
    let mut sent = http::HeaderMap::new();
    for (name, value) in crate::headers::gather(&flags.reach.header, &flags.reach.header_file)? {
        sent.insert(http::HeaderName::try_from(name)?, value.try_into()?);
    }
    Ok(personal::filled(entry, &Person::of(None), Some(&sent))?)
}

/// Connects and does `work`, which says whether it has succeeded.
async fn with_client(
    flags: &Look,
    config: ClientConfig,
    work: impl AsyncFnOnce(&Client) -> Result<bool, Failure>,
) -> Result<ExitCode, BoxError> {
    reach::start_logging(&flags.reach);
    let (entry, stderr, is_live) =
        (entry(flags)?, Arc::new(Mutex::new(VecDeque::new())), flags.reach.debug);
    secrets::hide_keys_in_log(&entry);
    let mut config = reach::pin(&flags.reach.protocol)?(config)
        .timeout(flags.timeout)
        .startup_timeout(flags.timeout);
    if is_live {
        config = config.wire_log(say);
    }
    let lines = stderr.clone();
    let keep = move |line: &str| {
        let mut lines = lines.lock().unwrap_or_else(PoisonError::into_inner);
        lines.push_back(line.to_owned());
        if lines.len() > MAX_LINES {
            lines.pop_front();
        }
        is_live.then(|| say(line));
    };
    let connect = reach::for_entry(&flags.reach, &entry, true)?.client(config);
    let connect = connect.child(move |child| child.on_stderr(keep.clone()));

    let mut connected = None;
    let working = async {
        let client = connect
            .to_entry(&entry)
            .await
            .map_err(during_with("connecting", Some(flags.reach.transport)))?;
        work(connected.insert(client)).await
    };
    let outcome = tokio::select! {
        outcome = working => Some(outcome),
        () = told_to_stop()? => None,
    };
    if let Some(client) = connected {
        let _ = client.close().await;
    }
    let Some(outcome) = outcome else {
        say("Interrupted. Any call or task in progress is cancelled.");
        return Ok(ExitCode::FAILURE);
    };
    if let Err(Failure(step, cause)) = &outcome {
        say(&format!("Error while {step}: {cause}"));
    }
    let (has_worked, lines) =
        (matches!(outcome, Ok(true)), stderr.lock().unwrap_or_else(PoisonError::into_inner));
    if !has_worked && !is_live && !lines.is_empty() {
        say("The server's stderr ends with:");
        lines.iter().for_each(|line| say(&format!("  {line}")));
    }
    Ok(if has_worked { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
