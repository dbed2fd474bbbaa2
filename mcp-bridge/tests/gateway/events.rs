//! Events through the gateway, under its rules.

use mcp_transports::{
    Server,
    events::{Emitter, EventSource},
};

use crate::*;

#[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct Tick {
    number: u32,
}

/// An entry for a server with the event types `public` and `private`, and the emitter of both.
pub async fn clock() -> (Value, Emitter<Tick>) {
    let ticks = Emitter::new();
    let server = Server::new("clock", "1")
        .tool("now", "", |_, ()| async { "noon" })
        .event("public", "", EventSource::emitted(&ticks, |_, (), _| true))
        .event("private", "", EventSource::emitted(&ticks, |_, (), _| true));
    (entry_of(server).await, ticks)
}

/// The first message in answer to an `events/stream` for `name`, and the rest of that answer.
pub async fn stream(gateway: &Gateway, path: &str, name: &str) -> (Value, Answer) {
    let http =
        Http::at(gateway.process.address().await).path(path).with("authorization", "Bearer first");
    let asked = request(1, "events/stream", json!({"name": name}));
    let post = http.speaking(MODERN).await.post(asked).without("mcp-name").header("mcp-name", name);
    let mut answer = post.send().await;
    let first = if answer.is_stream() { answer.next().await } else { Value::Null };
    (first, answer)
}

#[tokio::test]
async fn rules_cover_event_types_and_do_not_close_a_server_to_legacy_hosts() {
    for rules in [json!({"events": ["pub*"]}), json!({"disabledEvents": ["c__private"]})] {
        let (entry, ticks) = clock().await;
        let gateway = Gateway::protected(json!({"c": with(entry, rules)}));
        for (path, prefix) in [("/mcp", "c__"), ("/servers/c/mcp", "")] {
            let legacy = gateway.connect(path, LEGACY, "first").await.unwrap();
            assert_eq!(legacy.call_tool(&format!("{prefix}now"), ()).await.unwrap().text(), "noon");

            let client = gateway.connect(path, MODERN, "first").await.unwrap();
            let names: Vec<_> =
                client.list_events().await.unwrap().into_iter().map(|kind| kind.name).collect();
            assert_eq!(names, [format!("{prefix}public")]);
            let hidden = json!({"name": format!("{prefix}private")});
            for method in ["events/poll", "events/stream"] {
                let refusal = client.request::<Value>(method, &hidden).await.unwrap_err();
                assert_eq!(refusal.code().get(), -32023, "{refusal}");
            }

            let (first, mut rest) = stream(&gateway, path, &names[0]).await;
            assert_eq!(first["method"], "notifications/events/active");
            ticks.emit(Tick { number: 7 }).await.unwrap();
            let event = rest.next().await["params"].clone();
            assert_eq!((&event["name"], &event["data"]["number"]), (&json!(names[0]), &json!(7)));
        }
    }
}

#[tokio::test]
async fn an_edit_that_takes_an_event_type_or_its_server_away_terminates_open_streams() {
    for edit in [json!({"disabledEvents": ["private"]}), json!({"tokens": ["two"]})] {
        let (entry, _ticks) = clock().await;
        let gateway = Gateway::protected(json!({"c": entry}));
        let (_, merged) = stream(&gateway, "/mcp", "c__private").await;
        let (_, alone) = stream(&gateway, "/servers/c/mcp", "private").await;
        write(&gateway.folder, &json!({"c": with(entry, edit)}));
        for mut open in [merged, alone] {
            let last = open.next().await;
            assert_eq!(last["method"], "notifications/events/terminated", "{last}");
        }
    }
}
