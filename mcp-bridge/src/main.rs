//! Connects any MCP host to any MCP server. `mcp-bridge --help` tells how.
//!
//! | Command | Module |
//! |---|---|
//! | `mcp-bridge URL` | `remote`, with `login` for OAuth and `mcp_remote` for the arguments of that program |
//! | `serve -- COMMAND` | `serve`, with `callers` for who gets in |
//! | `--config FILE`, with `serve` or without | `gateway` |
//! | `inspect`, `call`, `follow` | `look` |
//! | `check` | `gateway::check` |
//! | `sessions` | `sessions` |
//! | `token` | `callers::command` |
//! | `--spawn`, `stop` | `spawn` |
//!
//! `flags` has the command line of them all. No command writes a secret to the log.
//!
//! The commands share these:
//!
//! | Module | Job |
//! |---|---|
//! | `reach`, `headers`, `header_command`, `urls` | making the settings of a connection from the flags |
//! | `filter` | hiding and blocking tools, prompts and resources |
//! | `secrets`, `own_files` | keeping keys out of logs and results, and our files away from children |
//! | `upstream`, `stderr` | knowing whether a server starts, and logging what a child says |
//! | `stdio`, `hangup` | serving a host, and the signals that end the bridge |
//! | `terminal` | writing for a person |
//! | `files` | our own folders, and reading files |

mod callers;
mod files;
mod flags;
mod gateway;
#[cfg(unix)]
mod hangup;
mod header_command;
mod headers;
mod login;
mod look;
mod mcp_remote;
mod own_files;
mod reach;
mod remote;
mod secrets;
mod serve;
mod sessions;
mod spawn;
mod stderr;
mod stdio;
mod terminal;
mod upstream;
mod urls;

use std::{io::Write, process::ExitCode};

use mcp_transports::{BoxError, LogWriter};

use self::flags::{Command, Flags};

async fn run(flags: Flags) -> Result<ExitCode, BoxError> {
    match flags.command {
        Some(Command::Inspect(flags)) => return look::inspect(&flags).await,
        Some(Command::Call(flags)) => return look::call(&flags).await,
        Some(Command::Follow(flags)) => return look::follow(&flags).await,
        Some(Command::Check(flags)) => return gateway::check::run(&flags).await,
        Some(Command::Sessions(flags)) => sessions::command::run(&flags).await?,
        Some(Command::Serve(flags)) => serve::run(*flags).await?,
        Some(Command::Stop { url }) => spawn::stop(&urls::parse(&url)?).await?,
        Some(Command::Token(flags)) => callers::command::run(&flags)?,
        None => remote::run(flags.remote).await?,
    }
    Ok(ExitCode::SUCCESS)
}

// One thread is plenty for passing messages on, and starts faster.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let code = match run(Flags::read()).await {
        Ok(code) => code,
        Err(error) => {
            let _ = writeln!(LogWriter, "Error: {error}");
            ExitCode::FAILURE
        }
    };
    let _ = LogWriter.flush();
    code
}
