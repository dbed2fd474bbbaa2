//! What `serve` keeps for a stream on which nothing happens.

use mcp_test_support::*;
use mcp_transports::{Options, Serve};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::oneshot,
};

use crate::{MEMORY, TURN};

const STREAMS: usize = 100;

#[tokio::test]
async fn an_idle_stream_of_any_kind_takes_less_than_one_of_hypers_buffers() {
    let _turn = TURN.lock().await;
    let _ = tracing::subscriber::set_global_default(tracing::subscriber::NoSubscriber::new());
    let (tell, address) = oneshot::channel();
    let serve = Serve::new(sample::server()).on_listening(|it| _ = tell.send(it));
    tokio::spawn(serve.options(Options::default().listen(([127, 0, 0, 1], 0).into())).run());
    let address = within(address).await.unwrap();

    let filter = json!({"notifications": {"toolsListChanged": true}});
    let listen = modern(request(1, "subscriptions/listen", filter)).to_string();
    let mut streams = Vec::with_capacity(3 * STREAMS);
    for kind in ["legacy", "SSE", "modern"] {
        let before = MEMORY.current_usage();
        for _ in 0..STREAMS {
            let request = match kind {
                "legacy" => {
                    let session = Http::at(address).speaking(LEGACY).await;
                    format!("GET /mcp HTTP/1.1\r\nMcp-Session-Id: {}\r\n\r\n", session.session_id())
                }
                "SSE" => "GET /sse HTTP/1.1\r\n\r\n".into(),
                _ => format!(
                    "POST /mcp HTTP/1.1\r\nMCP-Protocol-Version: {MODERN}\r\n\
                     Mcp-Method: subscriptions/listen\r\nContent-Length: {}\r\n\r\n{listen}",
                    listen.len()
                ),
            };
            let (mut stream, mut status) = (TcpStream::connect(address).await.unwrap(), [0; 12]);
            stream.write_all(request.as_bytes()).await.unwrap();
            within(stream.read_exact(&mut status)).await.unwrap();
            assert_eq!(&status, b"HTTP/1.1 200");
            streams.push(stream);
        }
        let each = MEMORY.current_usage().saturating_sub(before) / STREAMS;
        assert!(each < 8192, "{kind}: {each} bytes");
    }
}
