//! What `serve` keeps for a stream on which nothing happens.

use std::net::SocketAddr;

use mcp_test_support::*;
use mcp_transports::{Options, Serve};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::oneshot,
};

use crate::{MEMORY, TURN};

const STREAMS: usize = 100;
/// hyper keeps a buffer of 8 KiB for reading and one for writing, and has no setting for smaller ones.
const HYPERS_BUFFERS: usize = 16 * 1024;
/// The most that the rest of the connection, the session and the stream may take.
const REST: usize = 9 * 1024;

#[derive(Clone, Copy, Debug)]
enum StreamKind {
    LegacyGet,
    LegacySse,
    ModernListen,
}

/// The text of a request that opens a stream of this kind.
async fn opening_request(kind: StreamKind, address: SocketAddr) -> String {
    match kind {
        StreamKind::LegacyGet => {
            let session = Http::at(address).speaking(LEGACY).await;
            format!("GET /mcp HTTP/1.1\r\nMcp-Session-Id: {}\r\n\r\n", session.session_id())
        }
        StreamKind::LegacySse => "GET /sse HTTP/1.1\r\n\r\n".into(),
        StreamKind::ModernListen => {
            let filter = json!({"notifications": {"toolsListChanged": true}});
            let listen = modern(request(1, "subscriptions/listen", filter)).to_string();
            format!(
                "POST /mcp HTTP/1.1\r\nMCP-Protocol-Version: {MODERN}\r\n\
                 Mcp-Method: subscriptions/listen\r\nContent-Length: {}\r\n\r\n{listen}",
                listen.len()
            )
        }
    }
}

async fn open_stream(kind: StreamKind, address: SocketAddr) -> TcpStream {
    let request = opening_request(kind, address).await;
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut status = [0; 12];
    within(stream.read_exact(&mut status)).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
    stream
}

#[tokio::test]
async fn an_idle_stream_of_any_kind_takes_little_more_than_hypers_buffers() {
    let _turn = TURN.lock().await;
    let _ = tracing::subscriber::set_global_default(tracing::subscriber::NoSubscriber::new());
    let (tell, address) = oneshot::channel();
    let serve = Serve::new(sample::server()).on_listening(|bound| _ = tell.send(bound));
    tokio::spawn(serve.options(Options::default().listen(([127, 0, 0, 1], 0).into())).run());
    let address = within(address).await.unwrap();

    let mut streams = Vec::with_capacity(3 * STREAMS);
    for kind in [StreamKind::LegacyGet, StreamKind::LegacySse, StreamKind::ModernListen] {
        let before = MEMORY.current_usage();
        for _ in 0..STREAMS {
            streams.push(open_stream(kind, address).await);
        }
        let each = MEMORY.current_usage().saturating_sub(before) / STREAMS;
        assert!(each < HYPERS_BUFFERS + REST, "{kind:?}: {each} bytes");
    }
}
