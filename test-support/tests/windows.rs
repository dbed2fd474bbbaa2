//! Children on Windows, where `npx` is a batch file that leaves the real server as a grandchild.
#![cfg(windows)]

use mcp_test_support::*;
use mcp_transports::{Client, ErrorKind, stdio::ChildProcess};
use tempfile::TempDir;

/// A folder with a space in its name, and in it a launcher as npm installs one.
fn launcher(lines: &str) -> (TempDir, ChildProcess) {
    let folder = TempDir::with_prefix("program files").unwrap();
    let server = std::path::absolute(env!("CARGO_BIN_EXE_sample-server")).unwrap();
    let lines = lines.replace("SERVER", server.to_str().unwrap());
    std::fs::write(folder.path().join("launch"), "#!/bin/sh\n").unwrap();
    std::fs::write(folder.path().join("launch.cmd"), format!("@echo off\r\n{lines}\r\n")).unwrap();
    let child = ChildProcess::new("launch").env("Path", folder.path());
    (folder, child)
}

#[tokio::test]
async fn a_batch_file_is_found_by_its_bare_name_and_its_arguments_stay_text() {
    let (_folder, child) = launcher("echo %1 %2 1>&2\r\n\"SERVER\"");
    let (sender, said) = std::sync::mpsc::channel();
    let child =
        child.args(["a b", "c&d"]).on_stderr(move |line| drop(sender.send(line.to_owned())));
    let client = within(Client::connect(child)).await.unwrap();
    let result = client.call_tool("echo", json!({"text": "héllo\r\n"})).await.unwrap();
    assert_eq!(result.text(), "héllo\r\n");
    client.close().await.unwrap();
    assert_eq!(said.try_recv().unwrap().trim(), r#""a b" "c&d""#);
}

#[tokio::test]
async fn closing_ends_a_grandchild_that_does_not_read_its_input() {
    let port = free_port();
    let (_folder, child) =
        launcher(&format!("start /b \"\" \"SERVER\" --transport http --port {port}\r\n\"SERVER\""));
    let client = within(Client::connect(child)).await.unwrap();
    let listens = || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok();
    eventually(listens).await;
    within(client.close()).await.unwrap();
    eventually(|| !listens()).await;
}

#[tokio::test]
async fn a_death_is_explained_and_a_cleared_environment_keeps_the_system_folder() {
    let (_folder, child) = launcher("echo root=%SystemRoot% 1>&2\r\nexit 3");
    let root = format!("root={}", std::env::var("SystemRoot").unwrap().replace('\\', r"\\"));
    let error = within(Client::connect(child.env_clear())).await.unwrap_err();
    assert_ne!(error.kind(), ErrorKind::Config);
    assert!(
        error.to_string().contains("exit code: 3") && error.to_string().contains(&root),
        "{error}"
    );
}
