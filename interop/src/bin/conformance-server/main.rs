//! The fixtures that the scenarios of the official conformance suite describe, on the public API.

mod content;
mod questions;
mod tasks;

use mcp_transports::{Error, Server, include_skills};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let server = Server::new("conformance-server", env!("CARGO_PKG_VERSION"))
        .embedded_skills(include_skills!("skills"));
    mcp_transports::serve(tasks::add(questions::add(content::add(server)))).await
}
