//! Puts our client through its paces, against any server with the tools of `demo`.

use std::sync::Arc;

use futures::StreamExt;
use mcp_core::{
    Change, RawJson,
    protocol::{ElicitAction, ElicitResult},
};
use mcp_transports::{Client, ClientConfig};
use serde_json::json;
use tokio::sync::Notify;

use crate::within;

/// Settings under which a form is confirmed if its message has "yes" in it.
pub fn confirming() -> ClientConfig {
    ClientConfig::new().on_form(|form| async move {
        let content = RawJson::new(&json!({"ok": form.message.contains("yes")}))?;
        Ok(ElicitResult::new(ElicitAction::Accept).content(content))
    })
}

/// Lists, calls, follows progress, cancels, answers and hears of a change.
pub async fn exercise(client: &Client) {
    let about = format!("{client:?}");
    let tools = client.list_tools().await.expect(&about);
    assert!(tools.iter().any(|tool| tool.name == "echo"), "{about}");
    let text =
        async |tool, arguments| client.call_tool(tool, arguments).await.expect(&about).text();
    assert_eq!(text("echo", json!({"text": "héllo\n世界"})).await, "héllo\n世界");

    let (sender, reports) = std::sync::mpsc::channel();
    let count = client.call_tool("count", json!({"to": 3, "delay_ms": 10}));
    let counted = count.on_progress(move |it| sender.send(it.progress).unwrap()).await;
    assert_eq!(counted.expect(&about).text(), "done");
    assert_eq!(reports.try_iter().collect::<Vec<_>>(), [1.0, 2.0, 3.0], "{about}");

    let (started, endless) = (Arc::new(Notify::new()), json!({"to": 100_000, "delay_ms": 10}));
    let signal = started.clone();
    tokio::select! {
        outcome = client.call_tool("count", endless).on_progress(move |_| signal.notify_one()) => panic!("{outcome:?}"),
        () = started.notified() => {}
    }

    // Earlier revisions have no forms.
    if client.server().protocol_version.as_str() >= "2025-06-18" {
        assert_eq!(text("confirm", json!({"action": "say yes"})).await, "confirmed", "{about}");
        assert_eq!(text("confirm", json!({"action": "say no"})).await, "declined", "{about}");
    }
    let mut changes = client.changes().await.expect(&about);
    text("announce", json!({})).await;
    assert_eq!(within(changes.next()).await, Some(Change::Tools), "{about}");
}
