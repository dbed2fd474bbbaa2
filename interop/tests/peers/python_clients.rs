//! The clients of the Python SDK against our servers.

use std::time::Duration;

use mcp_test_support::*;
use mcp_transports::{Endpoint, Server, http::HttpConfig, protocol::Content};

use crate::{command, nginx::balance, output, python, redis::Redis};

/// The environment of each client, and its mode.
const CLIENTS: [(&str, &str); 3] =
    [("fastmcp-4", "auto"), ("fastmcp-4", "legacy"), ("mcp-1.30", "1.x")];

async fn results((environment, mode): (&str, &str), url: &str, call: &[&str]) -> String {
    output(command(python(environment)).args(["../python/calling.py", mode, url]).args(call)).await
}

#[tokio::test]
#[ignore = "needs Redis, nginx and Python"]
async fn they_answer_confirm_through_two_replicas() {
    let redis = Redis::start().await;
    let replicas = [0; 2].map(|port| redis.replica("demo", port));
    let addresses = [replicas[0].address().await, replicas[1].address().await];
    let proxied = balance(&addresses, false).await;
    let url = format!("http://{}/tools/mcp", proxied.client.address());
    let call = ["confirm", r#"{"action": "say yes"}"#, r#"{"action": "say no"}"#];
    for client in CLIENTS {
        assert_eq!(results(client, &url, &call).await, "confirmed\ndeclined\n", "{client:?}");
    }
}

#[tokio::test]
#[ignore = "needs Python"]
async fn a_large_image_arrives_also_from_a_slow_tool() {
    let server = Server::new("s", "1").tool("draw", "", |_, ()| async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        Content::image(vec![0; 3 << 20], "image/png")
    });
    let address = serve_http(Endpoint::new(server).unwrap(), HttpConfig::new()).await;
    for client in CLIENTS {
        let printed = results(client, &format!("http://{address}/mcp"), &["draw", "{}"]).await;
        assert_eq!(printed, format!("image of {}\n", 4 << 20), "{client:?}");
    }
}
