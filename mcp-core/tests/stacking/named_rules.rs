//! A rule whose tool is in doubt is checked against the handler's whole list, never against a part of it.

use mcp_core::{Change, ErrorKind, Offer, OfferKind, protocol::ListParams};

use crate::*;

/// A server that lists the tool `refund` on the page with this number, and gives the cursors that `next` returns.
fn paging(page_of_refund: u32, next: fn(u32) -> Option<u32>) -> Endpoint {
    let server = sample::server().expecting(Change::Tools);
    let handler = server.around(move |request, cx, inner| async move {
        if *request.method() != Method::TOOLS_LIST {
            return inner.call(request, cx).await;
        }
        let params: ListParams = request.params()?;
        let page: u32 = params.cursor.map_or(0, |cursor| cursor.parse().unwrap());
        let name = if page == page_of_refund { "refund" } else { "whoami" };
        let tool = json!({"name": name, "inputSchema": {"type": "object"}});
        let cursor = next(page).map(|page| page.to_string());
        Reply::new(&json!({"tools": [tool], "nextCursor": cursor}))
    });
    let endpoint = Endpoint::new(handler).unwrap();
    endpoint.require([("scopes", Offer::new(OfferKind::Tool, "refund"))]).unwrap();
    endpoint
}

#[tokio::test]
async fn a_tool_is_found_far_down_a_list() {
    let endpoint = paging(150, |page| (page < 150).then_some(page + 1));
    let client = Client::connect(InMemory::new(endpoint)).await.unwrap();
    assert_eq!(client.call_tool("whoami", ()).await.unwrap().text(), "nobody");
}

#[tokio::test]
async fn a_list_that_never_ends_refuses_the_call() {
    let endpoint = paging(0, |_| Some(1));
    let client = Client::connect(InMemory::new(endpoint)).await.unwrap();
    assert_fails(client.call_tool("whoami", ()).await, ErrorKind::Peer, &["repeats the cursor"]);
}
