//! The order of core's modules.
//!
//! That this test compiles is half of it: it builds `server`, `client`, `tasks`, `merged` and `relay` as if they were in a
//! user's crate, so they can use nothing private of a call, an endpoint or a session. The helpers that
//! they share are built here in the same way. `imports` is the other half.
#![allow(dead_code, unused_imports, missing_docs)]

mod imports;

#[path = "../../src/client/mod.rs"]
mod client;
#[path = "../../src/lock.rs"]
mod lock;
#[path = "../../src/merged/mod.rs"]
mod merged;
#[path = "../../src/relay/mod.rs"]
mod relay;
#[path = "../../src/server/mod.rs"]
mod server;
#[path = "../../src/tasks/mod.rs"]
mod tasks;

use client::{Call, CallInfo, Client, ClientConfig, ConnectionState, ServerInfo, Started};
use mcp_core::*;
use server::{Json, PromptOutput, ResourceOutput, Server, ToolCall, ToolOutput};

#[path = "../../src/wire"]
mod wire {
    pub(crate) use mcp_core::{exchange::Quoted, *};

    pub(crate) mod allowance;
    pub(crate) mod json;
    pub(crate) mod key;
    mod metered;
    pub(crate) mod names;
    pub(crate) mod object;
    pub(crate) mod uri;
}

#[path = "../../src/call"]
mod call {
    pub(crate) use mcp_core::Context;

    pub(crate) mod listeners;

    /// `Context::server` and `Context::state` are for a `Server` alone.
    pub(crate) fn routed_by(cx: Context, _: &crate::Server) -> Context {
        cx
    }

    pub(crate) fn passed_to(cx: Context, _: &crate::Server) -> Context {
        cx
    }
}

#[path = "../../src/schema"]
mod schema {
    pub(crate) use mcp_core::protocol;

    pub(crate) mod convert;
    pub(crate) mod derive;
    mod expected;
    mod fields;
    mod mirrors;
    mod plain;
    pub(crate) mod retry;
    pub(crate) mod rules;
    pub(crate) mod waiting;

    pub(crate) use self::{
        expected::{Expected, mistyped},
        fields::{Field, TextArguments, fields},
        mirrors::Mirrors,
        rules::Rules,
    };

    /// The real ones give the same replies more cheaply.
    pub(crate) mod replies {
        use mcp_core::{
            Error, Reply,
            protocol::{CallToolResult, Content, Implementation},
        };

        pub(crate) fn text(text: String) -> Result<Reply, Error> {
            tool_result(&CallToolResult::new([Content::text(text)]))
        }

        pub(crate) fn tool_result(result: &CallToolResult) -> Result<Reply, Error> {
            Reply::new(result)
        }

        pub(crate) fn written(json: String, _is_plain: bool) -> Result<Reply, Error> {
            Reply::new(&serde_json::value::RawValue::from_string(json)?)
        }

        #[derive(Clone)]
        pub(crate) struct Signature;

        impl Signature {
            pub(crate) fn new(_: &Implementation) -> Self {
                Self
            }

            pub(crate) fn sign(&self, reply: Reply) -> Reply {
                reply
            }
        }
    }
}

#[tokio::test]
async fn built_outside_core_the_three_still_work() {
    let server = Server::new("s", "1").tool("now", "", |_, ()| async { "noon" });
    let transport = memory::InMemory::new(Endpoint::new(server).unwrap());
    let relay = relay::Relay::new(move |config| {
        Client::connect_with(vec![Box::new(transport.clone())], config)
    });
    let client =
        Client::connect(memory::InMemory::new(Endpoint::new(relay).unwrap())).await.unwrap();
    assert_eq!(client.call_tool("now", ()).await.unwrap().text(), "noon");
}
