//! Connects any MCP host to any MCP server. `mcp-bridge --help` tells how.

mod callers;
mod edits;
mod filter;
mod flags;
mod gateway;
#[cfg(unix)]
mod hangup;
mod headers;
mod login;
mod look;
mod machine;
mod own_files;
mod reach;
mod remote;
mod secrets;
mod serve;
mod spawn;
mod stdio;
mod upstream;

use std::{io::Write, path::PathBuf, process::ExitCode};

use mcp_transports::{BoxError, LogWriter};

use self::flags::{Command, Flags};

/// A folder for our own files.
fn home(part: &str) -> Result<PathBuf, BoxError> {
    let given =
        std::env::var_os("MCP_BRIDGE_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let folder = given.or_else(|| Some(std::env::home_dir()?.join(".mcp-bridge")));
    Ok(folder.ok_or("There is no home folder; set MCP_BRIDGE_DIR")?.join(part))
}

/// What nobody can guess.
fn random_hex() -> Result<String, BoxError> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes)?;
    Ok(hex::encode(bytes))
}

async fn run(flags: Flags) -> Result<ExitCode, BoxError> {
    match flags.command {
        Some(Command::Inspect(flags)) => return look::inspect(&flags).await,
        Some(Command::Call(flags)) => return look::call(&flags).await,
        Some(Command::Serve(flags)) => serve::run(*flags).await?,
        Some(Command::Stop { url }) => spawn::stop(&remote::parse(&url)?).await?,
        Some(Command::Token(flags)) => callers::command::run(&flags)?,
        None => remote::run(flags.remote).await?,
    }
    Ok(ExitCode::SUCCESS)
}

// One thread is plenty for passing messages on, and starts faster.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = run(Flags::read()).await.inspect_err(|it| _ = writeln!(LogWriter, "Error: {it}"));
    let _ = LogWriter.flush();
    outcome.unwrap_or(ExitCode::FAILURE)
}
