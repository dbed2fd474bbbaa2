//! Tests against other programs, which `interop/run` installs.

mod benchmark;
mod bridge;
mod browser;
mod commands;
mod conformance;
mod crowd;
mod differential;
mod failover;
mod following;
mod gateways;
mod hosts;
mod https;
mod nginx;
mod oauth;
mod odd_peers;
mod published;
mod python_clients;
mod redis;
mod replica_faults;
mod replicas;
mod schemas;
mod servers;
mod skills;
mod system_calls;
mod tasks;
mod team;
mod telemetry;
mod typescript;
mod webhooks;

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use mcp_test_support::within;
use tokio::process::Command;

/// A program of the workspace, which `interop/run` has built.
fn built(name: &str) -> String {
    let path = Path::new(env!("CARGO_BIN_EXE_conformance-server")).with_file_name(name);
    assert!(path.exists(), "{name} is not built; use interop/run");
    path.to_str().unwrap().to_owned()
}

fn node_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("node")
}

/// A program of an npm package.
fn installed(name: &str) -> String {
    node_folder().join("node_modules/.bin").join(name).to_str().unwrap().to_owned()
}

/// The interpreter that has the packages of `python/NAME.txt`.
fn python(name: &str) -> String {
    format!("{}/python/venvs/{name}/bin/python", env!("CARGO_MANIFEST_DIR"))
}

/// A command that sees none of this machine's settings, and keeps its files in a scratch folder.
fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("PATH", env::var_os("PATH").unwrap())
        .env("HOME", env!("CARGO_TARGET_TMPDIR"));
    command.current_dir(node_folder()).kill_on_drop(true);
    command
}

/// What a command prints, if it succeeds.
async fn output(command: &mut Command) -> String {
    let output =
        within(command.output()).await.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?} failed:\n{stdout}\n{stderr}");
    stdout
}
