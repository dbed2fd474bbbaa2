//! `mcp-bridge follow`: one line on stdout for each event, until a signal comes or stdout is closed.
//!
//! The cursor that it ends with is that of the last line which it has written, so no event falls between two runs.

use std::{io, process::ExitCode, thread};

use futures::StreamExt;
use mcp_transports::{
    BoxError, ClientConfig, Error, RawJson,
    events::{Event, EventStream, Update},
    protocol::EventOccurrence,
};
use tokio::sync::mpsc;

use super::{arguments, during, with_client};
use crate::{
    flags,
    stdio::told_to_stop,
    terminal::{say, try_print},
};

/// Writes to stdout on a thread of its own, so that a pipe which nobody reads stalls neither the connection nor Ctrl-C.
struct Printer {
    lines: mpsc::Sender<String>,
    outcomes: mpsc::Receiver<io::Result<()>>,
}

impl Printer {
    fn start() -> Self {
        let (lines, mut waiting) = mpsc::channel::<String>(1);
        let (printed, outcomes) = mpsc::channel(1);
        thread::spawn(move || {
            while let Some(line) = waiting.blocking_recv() {
                let _ = printed.blocking_send(try_print(&line));
            }
        });
        Self { lines, outcomes }
    }

    /// Returns once `line` is written.
    async fn print(&mut self, line: String) -> io::Result<()> {
        self.lines.send(line).await.map_err(io::Error::other)?;
        self.outcomes.recv().await.unwrap_or(Err(io::ErrorKind::Other.into()))
    }
}

/// The line for `event`: its time and payload, or as JSON all of it, with the `cursor` after it.
fn line_for(event: Event<RawJson>, cursor: Option<&str>, is_json: bool) -> Result<String, Error> {
    let text = if is_json {
        let mut whole = EventOccurrence::new(event.id, event.name, event.timestamp, event.data);
        whole.cursor = cursor.map(str::to_owned);
        whole.meta = Some(event.meta).filter(|meta| !meta.is_empty());
        serde_json::to_string(&whole)?
    } else {
        format!("{} {}", event.timestamp.escape_debug(), event.data.as_str())
    };
    // In JSON a line break can only be spacing.
    Ok(text.replace(['\r', '\n'], " "))
}

/// Prints `events` until they end or stdout is closed. `cursor` is kept at the place after what has been printed.
async fn print_events(
    events: &mut EventStream<RawJson>,
    cursor: &mut Option<String>,
    is_json: bool,
) -> Result<(), Error> {
    let mut printer = Printer::start();
    while let Some(update) = events.next().await {
        match update? {
            Update::Event(event) => {
                match printer.print(line_for(event, events.cursor(), is_json)?).await {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                    outcome => outcome?,
                }
            }
            Update::Gap => say("gap: events may have been missed here"),
            Update::Unreadable(error) => say(&format!("skipped: {error}")),
            Update::Error(error) => say(&format!("going on after an error: {error}")),
            _ => {}
        }
        *cursor = events.cursor().map(str::to_owned);
    }
    Ok(())
}

pub async fn follow(flags: &flags::Follow) -> Result<ExitCode, BoxError> {
    let arguments = arguments(flags.arguments.as_deref())?;
    let stop = told_to_stop()?;
    // A script's variable is empty until it has a cursor.
    let given = flags.cursor.clone().filter(|cursor| !cursor.is_empty());
    with_client(&flags.look, ClientConfig::new(), async |client| {
        let name = flags.event.trim();
        let subscribing = client.follow_events(name, arguments).cursor(given);
        let mut events = subscribing.await.map_err(during("subscribing"))?;
        say(&format!("Following {name} by {}. Ctrl-C ends it.", events.mode()));

        let mut cursor = events.cursor().map(str::to_owned);
        let outcome = tokio::select! {
            outcome = print_events(&mut events, &mut cursor, flags.look.json) => outcome,
            () = stop => Ok(()),
        };
        if let Some(cursor) = cursor {
            say(&format!("To go on from here: --cursor {}", shell_words::quote(&cursor)));
        }
        outcome.map_err(during("following the events"))?;
        Ok(true)
    })
    .await
}
