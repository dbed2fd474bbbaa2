//! The budget of system calls, which unlike time does not vary with the machine's load.
#![cfg(target_os = "linux")]

use std::collections::BTreeMap;

use mcp_test_support::{Process, echo, modern, text};
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{built, command};

const CALLS: usize = 500;

/// `demo` with one worker, and the trace of all that it does but wait.
fn traced(args: &[&str]) -> (Process, NamedTempFile) {
    let (mut strace, trace) = (command("strace"), NamedTempFile::new().unwrap());
    // With -D the process that is started, and so the one that is ended, is the server.
    strace.args(["-D", "-f", "-e", "trace=!/^epoll_p?wait,futex", "-o"]).arg(trace.path());
    strace.arg(built("demo")).args(args).env("TOKIO_WORKER_THREADS", "1");
    let piped = std::process::Stdio::piped;
    (Process::spawn(strace.stdin(piped()).stdout(piped())), trace)
}

/// Asserts how often each system call is made for one `call`, to the nearest whole number.
async fn assert_at_most(
    budget: &[(&str, usize)],
    trace: &NamedTempFile,
    mut call: impl AsyncFnMut(),
) {
    let lines = || std::fs::read_to_string(trace).unwrap();
    call().await;
    let before = lines().lines().count();
    for _ in 0..CALLS {
        call().await;
    }
    let (lines, mut counts) = (lines(), BTreeMap::new());
    for line in lines.lines().skip(before) {
        let name = line.split_once('(').and_then(|(start, _)| start.split(' ').next_back());
        *counts.entry(name.unwrap_or_default()).or_insert(0) += 1;
    }
    assert!(counts.values().sum::<usize>() >= CALLS, "nothing was traced: {lines}");
    for (name, count) in &counts {
        let allowed = budget.iter().find(|(listed, _)| listed == name).map_or(0, |(_, each)| *each);
        assert!(*count <= allowed * CALLS + CALLS / 10, "for {CALLS} calls: {counts:?}");
    }
}

#[tokio::test]
#[ignore = "needs strace, and the workspace's programs"]
async fn an_http_call_is_one_read_and_one_write() {
    let (server, trace) = traced(&["--port", "0"]);
    let mut stream = TcpStream::connect(server.address().await).await.unwrap();
    let body = modern(echo(1, "hello")).to_string();
    let request = format!(
        "POST /mcp HTTP/1.1\r\nHost: localhost\r\nMCP-Protocol-Version: 2026-07-28\r\n\
         Mcp-Method: tools/call\r\nMcp-Name: echo\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    assert_at_most(&[("recvfrom", 1), ("sendto", 1)], &trace, async || {
        let mut reply = [0; 1024];
        stream.write_all(request.as_bytes()).await.unwrap();
        let length = stream.read(&mut reply).await.unwrap();
        assert!(str::from_utf8(&reply[..length]).unwrap().contains("hello"));
    })
    .await;
}

/// The second read finds nothing. It is needed, since a pipe may give one packet at a time.
#[tokio::test]
#[ignore = "needs strace, and the workspace's programs"]
async fn a_stdio_call_is_two_reads_and_one_write() {
    let (mut server, trace) = traced(&[]);
    let mut wire = server.wire();
    assert_at_most(&[("read", 2), ("write", 1)], &trace, async || {
        assert_eq!(text(&wire.call(modern(echo(1, "hello"))).await), "hello");
    })
    .await;
}
