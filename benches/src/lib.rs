//! One call with no transport, for the microbenchmarks and the budget of allocations.

use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use mcp_core::exchange::{Envelope, Message};
use mcp_transports::{Endpoint, Server};

/// A modern call of `echo`.
pub const CALL: Bytes = Bytes::from_static(
    br#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{"text":"The quick brown fox jumps over the lazy dog, and it has 64 bytes"},"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}"#,
);

/// A server with that tool.
pub fn server() -> Server {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Echo {
        text: String,
    }
    Server::new("echo", "1.0.0").tool("echo", "", |_, args: Echo| async { args.text })
}

/// Its endpoint.
pub fn endpoint() -> Endpoint {
    Endpoint::new(server()).expect("the server is valid")
}

/// From the bytes of [`CALL`] to those of its response.
pub fn dispatch(endpoint: &Endpoint) -> Option<Bytes> {
    let Ok(Message::Request(id, request)) = endpoint.decode(CALL) else { return None };
    Some(endpoint.accept(id, request, Envelope::new()).ok()?.next().now_or_never()??.into_frame())
}
