//! Event streams on HTTP/1.1, byte for byte, with what a client may send or do during one.

use std::time::Duration;

use mcp_test_support::*;
use mcp_transports::{
    EndpointConfig, Options, Serve,
    http::{HttpConfig, ResponseMode},
    protocol::Progress,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::{Running, start};

const HEALTH: &str = "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n";

struct Connection(BufReader<TcpStream>);

fn post(tool: &str, arguments: Value) -> String {
    let body = with_progress(modern(call(1, tool, arguments))).to_string();
    format!(
        "POST /mcp HTTP/1.1\r\nHost: localhost\r\nMCP-Protocol-Version: {MODERN}\r\n\
         Mcp-Method: tools/call\r\nMcp-Name: {tool}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

fn counting() -> String {
    post("count", json!({"to": 3, "ms": 30}))
}

fn assert_counted(events: &str) {
    assert_eq!(events.matches("notifications/progress").count(), 3, "{events}");
    assert!(events.contains("done") && events.ends_with("}\n\n"), "{events}");
}

impl Connection {
    async fn to(running: &Running, request: &str) -> Self {
        let mut connection =
            Self(BufReader::new(TcpStream::connect(running.address).await.unwrap()));
        connection.send(request).await;
        connection
    }

    async fn send(&mut self, text: &str) {
        self.0.write_all(text.as_bytes()).await.unwrap();
    }

    async fn line(&mut self) -> String {
        let mut line = String::new();
        within(self.0.read_line(&mut line)).await.unwrap();
        line.strip_suffix("\r\n").expect("the line is cut off").to_owned()
    }

    async fn head(&mut self) {
        assert!(self.line().await.ends_with(" 200 OK"));
        while !self.line().await.is_empty() {}
    }

    /// Reads a body up to its last chunk, and not a byte more.
    async fn chunks(&mut self) -> String {
        let mut all = Vec::new();
        loop {
            let mut chunk = vec![0; usize::from_str_radix(&self.line().await, 16).unwrap()];
            within(self.0.read_exact(&mut chunk)).await.unwrap();
            assert_eq!(self.line().await, "");
            if chunk.is_empty() {
                return String::from_utf8(all).unwrap();
            }
            all.extend(chunk);
        }
    }

    async fn until_closed(mut self) -> String {
        let mut rest = String::new();
        within(self.0.read_to_string(&mut rest)).await.unwrap();
        rest
    }
}

#[tokio::test]
async fn the_next_request_is_answered_whenever_it_is_sent() {
    let running = start(Serve::new(sample::server()), Options::default()).await.unwrap();
    let request = counting();
    for split in [0, 1, 2, 40, request.len()] {
        for is_with_the_first in [true, false] {
            let (early, late) = request.split_at(split);
            let (together, during) = if is_with_the_first { (early, "") } else { ("", early) };
            let mut connection = Connection::to(&running, &format!("{request}{together}")).await;
            connection.head().await;
            connection.send(during).await;
            assert_counted(&connection.chunks().await);
            connection.send(late).await;
            connection.head().await;
            assert_counted(&connection.chunks().await);
            connection.send(HEALTH).await;
            connection.head().await;
        }
    }
}

#[tokio::test]
async fn a_connection_that_is_not_to_be_kept_ends_with_its_stream() {
    let running = start(Serve::new(sample::server()), Options::default()).await.unwrap();
    for option in ["close", "Keep-Alive, CLOSE"] {
        let request = counting().replace("Host:", &format!("Connection: {option}\r\nHost:"));
        let mut connection = Connection::to(&running, &(request + HEALTH)).await;
        connection.head().await;
        assert_counted(&connection.chunks().await);
        assert_eq!(connection.until_closed().await, "");
    }
    // nginx speaks HTTP/1.0 by default, which has no chunks.
    let mut connection = Connection::to(&running, &counting().replace("/1.1", "/1.0")).await;
    connection.head().await;
    assert_counted(&connection.until_closed().await);
}

#[tokio::test]
async fn the_body_of_a_get_is_never_taken_for_a_request() {
    let running = start(Serve::new(sample::server()), Options::default()).await.unwrap();
    let request =
        format!("GET /sse HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n", HEALTH.len());
    let mut connection = Connection::to(&running, &request).await;
    connection.head().await;
    connection.send(HEALTH).await;
    let mut other = Connection::to(&running, HEALTH).await;
    other.head().await;
    drop(running.stop);
    assert!(connection.chunks().await.contains("event: endpoint"));
    let mut rest = Vec::new();
    // Bytes that the server has not read may turn its close into a reset.
    let _ = within(connection.0.read_to_end(&mut rest)).await;
    assert_eq!(rest, b"");
}

#[tokio::test]
async fn a_client_that_leaves_a_quiet_stream_cancels_its_call() {
    let (server, probe) = sample::probed();
    let server = server.tool("quiet", "", |cx, ()| async move {
        cx.progress(Progress::new(1)).await;
        std::future::pending::<()>().await
    });
    let serve = Serve::new(server).endpoint(EndpointConfig::new().max_calls(1));
    let running = start(serve, Options::default()).await.unwrap();
    let mut connection = Connection::to(&running, &post("quiet", json!({}))).await;
    connection.head().await;
    let _waits_for_its_place = Connection::to(&running, &counting()).await;
    drop(connection);
    probe.reaches(1, 1, 0).await;
}

/// Begins an endless call, with stray bytes right behind the request and more once the call runs. Then it closes the
/// connection, and waits for the call to be cancelled.
async fn assert_close_cancels(mode: ResponseMode, with_the_request: &str, later: &str) {
    let (server, probe) = sample::probed();
    // It must not be a failed write that finds the connection closed.
    let http = HttpConfig::new().response_mode(mode).keep_alive(Duration::from_secs(3600));
    let running = start(Serve::new(server).http(http), Options::default()).await.unwrap();
    let request = post("sleep", json!({"ms": 600_000}));
    let mut connection = Connection::to(&running, &(request + with_the_request)).await;
    probe.reaches(1, 0, 0).await;
    connection.send(later).await;
    connection.0.shutdown().await.unwrap();
    probe.reaches(1, 0, 1).await;
}

#[tokio::test]
async fn a_close_after_stray_bytes_cancels_the_call() {
    for mode in [ResponseMode::Json, ResponseMode::Stream] {
        for stray in ["\r\n", "GET /hea", HEALTH, &"\r\n".repeat(6000)] {
            assert_close_cancels(mode, stray, "").await;
            assert_close_cancels(mode, "", stray).await;
        }
    }
}

#[tokio::test]
async fn requests_beyond_what_is_read_ahead_are_all_answered() {
    const FOLLOWING: usize = 1000;
    let running = start(Serve::new(sample::server()), Options::default()).await.unwrap();
    let last = HEALTH.replace("Host:", "Connection: close\r\nHost:");
    let requests = counting() + &HEALTH.repeat(FOLLOWING - 1) + &last;
    let mut connection = Connection::to(&running, &requests).await;
    connection.head().await;
    assert_counted(&connection.chunks().await);
    assert_eq!(connection.until_closed().await.matches(" 200 OK").count(), FOLLOWING);
}

#[tokio::test]
async fn the_read_timeout_ends_a_connection_after_its_stream_and_not_during_it() {
    let http = HttpConfig::new().read_timeout(Duration::from_millis(500));
    let running = start(Serve::new(sample::server()).http(http), Options::default()).await.unwrap();
    for stray in ["", "GET /hea"] {
        let request = post("count", json!({"to": 3, "ms": 400}));
        let mut connection = Connection::to(&running, &(request + stray)).await;
        connection.head().await;
        assert_counted(&connection.chunks().await);
        assert_eq!(connection.until_closed().await, "");
    }
}

#[tokio::test]
async fn a_large_result_comes_whole_and_a_stream_that_is_not_read_is_cut_off() {
    const SIZE: usize = 12 << 20;
    let (server, probe) = sample::probed();
    let server = server.tool("large", "", |cx, ()| async move {
        cx.progress(Progress::new(1)).await;
        tokio::time::sleep(Duration::from_millis(30)).await;
        "~".repeat(SIZE)
    });
    let config = EndpointConfig::new().write_timeout(Duration::from_secs(2));
    let running = start(Serve::new(server).endpoint(config), Options::default()).await.unwrap();
    let mut connection = Connection::to(&running, &post("large", json!({}))).await;
    connection.head().await;
    assert_eq!(connection.chunks().await.matches('~').count(), SIZE);

    let token = format!(r#""progressToken":"{}","other":"#, "t".repeat(200));
    let endless = post("count", json!({"to": 100_000_000}));
    let (head, body) = endless.split_once("Content-Length").unwrap();
    let body = body.split_once("\r\n\r\n").unwrap().1.replace(r#""progressToken":"#, &token);
    connection.send(&format!("{head}Content-Length: {}\r\n\r\n{body}", body.len())).await;
    probe.reaches(1, 0, 1).await;
}

#[tokio::test]
async fn at_shutdown_a_stream_ends_whole_and_no_request_follows_it() {
    for following in ["", "\r\n", HEALTH] {
        let running = start(Serve::new(sample::server()), Options::default()).await.unwrap();
        let request = post("count", json!({"to": 3, "ms": 300}));
        let mut connection = Connection::to(&running, &request).await;
        connection.head().await;
        connection.send(following).await;
        drop(running.stop);
        within(running.ended).await.unwrap().unwrap();
        assert_counted(&connection.chunks().await);
        assert_eq!(connection.until_closed().await, "");
    }
}

#[tokio::test]
async fn stray_bytes_after_a_stream_do_not_hold_up_shutdown() {
    let hour = Duration::from_secs(3600);
    for stray in ["\r\n", "GET /hea"] {
        let serve = Serve::new(sample::server()).http(HttpConfig::new().read_timeout(hour));
        let serve = serve.endpoint(EndpointConfig::new().grace_period(hour));
        let running = start(serve, Options::default()).await.unwrap();
        let mut connection = Connection::to(&running, &(counting() + stray)).await;
        connection.head().await;
        assert_counted(&connection.chunks().await);
        drop(running.stop);
        within(running.ended).await.unwrap().unwrap();
        assert_eq!(connection.until_closed().await, "");
    }
}
