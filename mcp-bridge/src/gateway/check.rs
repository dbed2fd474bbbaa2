//! `mcp-bridge check`: all that is wrong with a host's file, found without serving it.
//!
//! It has no rules of its own: `file` reads the entries, `connector` reaches each server as for a trial, and `denials`
//! judges the lists. So an entry with a mistake is not started, just as under `serve`. What it prints hides all that the
//! log would.

use std::{path::Path, process::ExitCode, sync::Arc, time::Duration};

use futures::future::join_all;
use mcp_host::filter::Filter;
use mcp_transports::{
    BoxError, Client, Error, LogWriter, OfferKind, Serve, ServerEntry, stdio::ChildProcess,
};
use tokio::time::timeout;

use super::{
    Mode,
    connector::Connector,
    denials,
    file::{self, Wanted},
    personal,
};
use crate::{callers::Callers, files, flags, stdio::told_to_stop, terminal, upstream::NEEDS_LOGIN};

/// Prints a line for each server, and one for each mistake in the token file.
pub async fn run(flags: &flags::Check) -> Result<ExitCode, BoxError> {
    // The report has all that the log would say about the file.
    if std::env::var_os("RUST_LOG").is_some() {
        Serve::start_logging()?;
    }
    let path = flags.serve.config.as_deref().ok_or("Give the file with --config")?;
    let stop = told_to_stop()?;
    tokio::select! {
        is_good = check(path, flags) => Ok(if is_good? { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
        () = stop => Err("The check was interrupted".into()),
    }
}

/// Says whether all is well.
async fn check(path: &Path, flags: &flags::Check) -> Result<bool, BoxError> {
    flags.serve.mcp.max_memory()?;
    let callers = Callers::despite_mistakes(&flags.serve)?;
    let token_faults = callers.as_ref().map(Callers::faults_of_file).unwrap_or_default();
    for fault in &token_faults {
        terminal::print(&one_line(fault));
    }

    let mode = Arc::new(Mode::for_http(path, &flags.serve, callers)?);
    let bytes = std::fs::read(path).map_err(|error| files::unreadable(path, &error))?;
    let file = file::read(file::entries(path, &file::text_of(path, bytes)?)?, &mode)?;
    if file.is_empty() {
        terminal::print("The file has no server that is enabled for a host in this folder.");
        return Ok(false);
    }
    let trials = file.iter().map(|(name, wanted)| Report::of(name, wanted, &mode, flags.timeout));
    let reports = join_all(trials).await;

    let width = file.keys().map(String::len).max().unwrap_or_default();
    for (name, report) in file.keys().zip(&reports) {
        let notes = one_line(&report.notes.join("; "));
        terminal::print(&format!("{name:width$}  {:9}  {notes}", report.verdict.word()));
    }
    Ok(token_faults.is_empty() && reports.iter().all(|report| report.verdict < Verdict::Warning))
}

/// `text` with no secret, and nothing that could begin a line or steer a terminal. It may have a child's stderr.
fn one_line(text: &str) -> String {
    let hidden = LogWriter::secrets().hide_in(text);
    terminal::harmless(&Vec::from_iter(hidden.split_whitespace()).join(" "))
}

/// Fails if the program of `entry` is not there. One whose path differs from caller to caller is not looked for.
fn find_program(entry: &ServerEntry) -> Result<(), Error> {
    let Some(program) = entry.words().first().filter(|_| entry.url().is_none()) else {
        return Ok(());
    };
    let mut child = ChildProcess::new(program);
    let mut places = vec![program.clone()];
    if let Some(folder) = entry.folder() {
        child = child.current_dir(folder);
        places.push(folder.to_string_lossy().into_owned());
    }
    if let Some((name, path)) =
        entry.settings().iter().find(|(name, _)| name.eq_ignore_ascii_case("PATH"))
    {
        child = child.env(name, path);
        places.push(path.clone());
    }
    if places.iter().any(|place| place.contains("${")) {
        return Ok(());
    }
    child.program_path().map(drop)
}

/// How a server stands, from the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Ok,
    /// Its lists cannot be seen without a caller's name, key or login.
    Unchecked,
    /// It would be served, but a part of its entry has no effect.
    Warning,
    Failing,
    /// Its entry has a mistake, for which nobody could use it.
    Mistake,
}

impl Verdict {
    fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Unchecked => "unchecked",
            Self::Warning => "warning",
            Self::Failing => "failing",
            Self::Mistake => "mistake",
        }
    }
}

/// All that was found about one server.
struct Report {
    /// The worst of its findings.
    verdict: Verdict,
    notes: Vec<String>,
}

impl Report {
    async fn of(name: &str, wanted: &Wanted, mode: &Arc<Mode>, limit: Duration) -> Self {
        let mut report = Self { verdict: Verdict::Ok, notes: Vec::new() };
        for mistake in wanted.mistake.iter().chain(&wanted.further_mistakes) {
            report.add(Verdict::Mistake, mistake.cause());
        }
        for warning in &wanted.warnings {
            report.add(Verdict::Warning, warning);
        }
        if wanted.mistake.is_some() {
            return report;
        }
        if personal::needs_a_caller(&wanted.entry) {
            report.add(Verdict::Unchecked, "it cannot be tried without a caller's name or header");
            if let Err(error) = find_program(&wanted.entry) {
                report.add(Verdict::Failing, &error.to_string());
            }
            return report;
        }
        let connector = Connector::new(name, wanted.clone(), mode.clone());
        match timeout(limit, report.try_out(&connector)).await {
            Ok(Ok(Some(client))) => drop(client.close().await),
            Ok(Ok(None)) => {}
            Ok(Err(error)) => report.add(Verdict::Failing, &error.to_string()),
            Err(_) => {
                let cause = format!("it has not answered in {limit:?}, which is the --timeout");
                report.add(Verdict::Failing, &cause);
            }
        }
        report
    }

    fn add(&mut self, verdict: Verdict, note: &str) {
        self.verdict = self.verdict.max(verdict);
        self.notes.push(note.to_owned());
    }

    /// Connects, and compares the rules with the lists. The connection is returned, since the time that a server takes
    /// to stop does not count against it.
    async fn try_out(&mut self, connector: &Connector) -> Result<Option<Client>, Error> {
        let looking = async {
            let client = connector
                .connect(denials::trial_config(&connector.wanted.filter), None, None)
                .await?;
            self.compare(&connector.wanted.filter, &client).await?;
            Ok::<_, Error>(client)
        };
        match looking.await {
            Ok(client) => Ok(Some(client)),
            Err(error) if error.setting() == Some(NEEDS_LOGIN) => {
                self.add(
                    Verdict::Unchecked,
                    "it answers, and each person logs in to see its lists",
                );
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    async fn compare(&mut self, filter: &Filter, client: &Client) -> Result<(), Error> {
        let tools = denials::names(OfferKind::Tool, client).await?;
        let offered = tools.iter().filter(|tool| !filter.hides(OfferKind::Tool, tool)).count();
        for cause in denials::unmatched_patterns(filter, client).await? {
            self.add(Verdict::Mistake, &cause);
        }
        for idle in denials::idle_patterns(filter, client).await {
            self.add(Verdict::Warning, &format!("it {idle}"));
        }
        if self.verdict == Verdict::Ok {
            self.add(Verdict::Ok, &format!("tools offered: {offered} of {}", tools.len()));
        }
        Ok(())
    }
}
