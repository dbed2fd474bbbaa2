//! Conversations with the Streamable HTTP server.

mod answers;
mod callers;
mod guard;
mod modern;
mod mounting;
mod proxied;
mod questions;
mod replicas;
mod resume;
mod sessions;

use mcp_test_support::{Http, sample};
use mcp_transport_http::HttpConfig;

fn serve(config: HttpConfig) -> Http {
    Http::to(sample::server(), config)
}
