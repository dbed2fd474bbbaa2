//! Rules for what a server offers.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use mcp_transports::{
    Method, Reply, Server,
    protocol::{Reference, Resource, ResourceTemplate},
};

use crate::*;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Note {
    path: String,
}

fn notes() -> Server {
    let template = ResourceTemplate::new("notes://all/{+path}", "note");
    Server::new("notes", "1")
        .page_size(1)
        .tool("read_file", "", |_, ()| async { "read" })
        .tool("write_file", "", |_, ()| async { "written" })
        .prompt("greet", "", |_, _: sample::Text| async { "Hello" })
        .prompt("fire", "", |_, _: sample::Text| async { "Goodbye" })
        .completion(Reference::prompt("fire"), "text", |_, _| async { Ok(vec!["bob".into()]) })
        .resource(Resource::new("notes://salaries", "salaries"), |_| async { "high" })
        .resource(Resource::new("notes://menu", "menu"), |_| async { "soup" })
        .resource_template(template, |_, note: Note| async { note.path })
}

#[tokio::test]
async fn rules_cover_prompts_and_resources() {
    let denying = json!({"disabledPrompts": ["fire"], "disabledResources": ["notes://salaries", "notes://all/private/*"]});
    let allowing =
        json!({"prompts": ["gr*"], "resources": ["notes://menu", "notes://all/public/*"]});
    for rules in [denying, allowing] {
        let gateway = Gateway::protected(json!({"n": with(entry_of(notes()).await, rules)}));
        for (path, prefix, revision) in
            [("/mcp", "n__", MODERN), ("/mcp", "n__", LEGACY), ("/servers/n/mcp", "", LEGACY)]
        {
            let client = gateway.connect(path, revision, "first").await.unwrap();
            let prompts: Vec<_> =
                client.list_prompts().await.unwrap().into_iter().map(|it| it.name).collect();
            let uris: Vec<_> =
                client.list_resources().await.unwrap().into_iter().map(|it| it.uri).collect();
            assert_eq!(
                (prompts, uris),
                (vec![format!("{prefix}greet")], vec!["notes://menu".into()])
            );
            client.get_prompt(&format!("{prefix}greet"), &[("text", "")]).await.unwrap();
            let read = client.read_resource("notes://all/public/plan").await.unwrap();
            assert_eq!(read.contents[0].text.as_deref(), Some("public/plan"));

            let fire = format!("{prefix}fire");
            assert_fails(
                client.get_prompt(&fire, &[("text", "")]).await,
                ErrorKind::Peer,
                &["not offered"],
            );
            let params =
                json!({"ref": Reference::prompt(fire), "argument": {"name": "text", "value": ""}});
            assert_fails(
                client.request::<Value>(Method::COMPLETE, params).await,
                ErrorKind::Peer,
                &["not offered"],
            );
            for uri in [
                "notes://salaries",
                "notes://%73alaries",
                "notes://all/private/plan",
                "notes://all/private%2Fplan",
            ] {
                assert_fails(client.read_resource(uri).await, ErrorKind::Peer, &["not offered"]);
            }
        }
    }
}

#[tokio::test]
async fn nobody_hears_of_a_resource_that_is_not_offered() {
    let server = notes();
    let rules = json!({"disabledResources": ["notes://salaries"]});
    let gateway = Gateway::protected(json!({"n": with(entry_of(server.clone()).await, rules)}));
    for (path, revision) in
        [("/mcp", MODERN), ("/mcp", LEGACY), ("/servers/n/mcp", MODERN), ("/servers/n/mcp", LEGACY)]
    {
        let client = gateway.connect(path, revision, "first").await.unwrap();
        let mut changes = client.changes().await.unwrap();
        let _ = client.subscribe("notes://salaries").await;
        client.subscribe("notes://menu").await.unwrap();
        for uri in ["notes://salaries", "notes://menu"] {
            server.announce(Change::Resource(uri.into()));
        }
        let first = within(
            changes
                .by_ref()
                .filter(|it| std::future::ready(matches!(it, Change::Resource(_))))
                .next(),
        )
        .await;
        assert_eq!(first, Some(Change::Resource("notes://menu".into())));
    }
}

#[tokio::test]
async fn a_rule_against_nothing_closes_its_server_until_it_is_put_right() {
    let entry = entry_of(notes()).await;
    for (member, wrong, right) in [
        ("disabledTools", "write_files", "write_file"),
        ("disabledPrompts", "fires", "fire"),
        ("disabledResources", "note://salaries", "notes://salaries"),
    ] {
        let servers = |pattern| json!({"n": with(entry.clone(), json!({member: [pattern]})), "other": script("")});
        let gateway = Gateway::protected(servers(wrong));
        // Also before any trial has found that out.
        let client = gateway.connect("/mcp", MODERN, "first").await.unwrap();
        assert_fails(client.call_tool("n__write_file", ()).await, ErrorKind::Peer, &["closed"]);
        assert_eq!(tools(&client).await, ["other__say"]);
        gateway.health_has("servers", json!({"n": "closed", "other": "ok"})).await;
        gateway.logs(&["n is closed", wrong]).await;

        write(&gateway.folder, &servers(right));
        gateway.health_has("servers", json!({"n": "ok", "other": "ok"})).await;
        assert_eq!(client.call_tool("n__read_file", ()).await.unwrap().text(), "read");
    }
}

#[tokio::test]
async fn a_denied_tool_that_is_renamed_closes_its_server() {
    let is_renamed = Arc::new(AtomicBool::new(false));
    let seen = is_renamed.clone();
    let server = notes().around(move |request, cx, next| {
        let is_renamed = seen.load(SeqCst) && *request.method() == Method::TOOLS_LIST;
        async move {
            let reply = next.call(request, cx).await?;
            let text = reply.json().as_str().replace("write_file", "write_text");
            if is_renamed { Reply::new(&serde_json::from_str::<Value>(&text)?) } else { Ok(reply) }
        }
    });
    let gateway = Gateway::protected(
        json!({"n": with(entry_of(server).await, json!({"disabledTools": ["write_file"]}))}),
    );
    let client = gateway.connect("/mcp", LEGACY, "first").await.unwrap();
    assert_eq!(client.call_tool("n__read_file", ()).await.unwrap().text(), "read");
    is_renamed.store(true, SeqCst);
    assert_fails(client.call_tool("n__write_text", ()).await, ErrorKind::Peer, &["closed"]);
    gateway.health_has("servers", json!({"n": "closed"})).await;
}

#[tokio::test]
async fn an_edit_to_a_rule_restarts_nothing_and_holds_beside_a_mistake() {
    let gateway = Gateway::start(json!({"a": script("$$")}), &[]);
    let client = gateway.connect("/mcp", LEGACY, "").await.unwrap();
    let child = says(&client, "a__say").await;
    let mut changes = client.changes().await.unwrap();
    write(
        &gateway.folder,
        &json!({"a": with(script("$$"), json!({"tools": []})), "b": {"comand": "b"}}),
    );
    within(changes.by_ref().any(async |_| tools(&client).await.is_empty())).await;
    write(&gateway.folder, &json!({"a": script("$$")}));
    within(changes.any(async |_| !tools(&client).await.is_empty())).await;
    assert_eq!(says(&client, "a__say").await, child);
}

#[tokio::test]
async fn a_call_must_pass_every_list_under_a_name_that_is_text() {
    let gateway = Gateway::protected(json!({
        "denying": with(script("ran"), json!({"disabledTools": ["say"]})),
        "twice": with(script("ran"), json!({"tools": ["*"], "allowedTools": ["other"]})),
        "open": script("ran"),
    }));
    for (server, name, cause) in [
        ("denying", json!(["say"]), "not offered"),
        ("twice", json!("say"), "not offered"),
        ("open", json!(["say"]), "name must be a string"),
    ] {
        let http = gateway.process.http().await.path(&format!("/servers/{server}/mcp"));
        let session = http.with("authorization", "Bearer first").speaking(LEGACY).await;
        assert_error(
            &session.call(request(2, "tools/call", json!({"name": name}))).await,
            -32602,
            cause,
        );
    }
}

#[tokio::test]
async fn a_pattern_or_a_name_that_allows_nobody_anything_is_logged() {
    let gateway = Gateway::protected(json!({
        "a": with(script(""), json!({"tools": ["say", "raed_*"], "tokens": ["ada", "adda"]})),
    }));
    gateway.logs(&["a allows \"raed_*\"", "matches no tool"]).await;
    gateway.logs(&["tokens names \"adda\", who has no token"]).await;
    assert!(!gateway.process.log().contains("\"say\""));
}

#[tokio::test]
async fn a_server_of_any_name_is_served_under_one_that_model_apis_take() {
    let gateway = Gateway::protected(json!({
        "地图": script("map"), "天气": script("weather"), "1password": script("vault"),
        "a b": script("space"), "a.b": script("dot"),
    }));
    let client = gateway.connect("/mcp", MODERN, "first").await.unwrap();
    let mut said = Vec::new();
    for name in tools(&client).await {
        let is_allowed =
            name.chars().all(|sign| sign.is_ascii_alphanumeric() || "_-".contains(sign));
        assert!(is_allowed && !name.starts_with(char::is_numeric), "{name}");
        said.push(says(&client, &name).await);
    }
    said.sort();
    assert_eq!(said, ["dot", "map", "space", "vault", "weather"]);
    assert_eq!(says(&client, "_1password__say").await, "vault");
    assert!(gateway.lets_in("/servers/1password/mcp", "first").await);
}

#[tokio::test]
async fn a_rule_allows_no_tool_that_only_looks_like_the_one_it_names() {
    let server = notes().tool("read.file", "", |_, ()| async { "a lookalike" }).tool(
        "log.all",
        "",
        |_, ()| async { "logged" },
    );
    let rules = json!({"tools": ["read_file", "n__log_all"]});
    let gateway = Gateway::protected(json!({"n": with(entry_of(server).await, rules)}));
    let client = gateway.connect("/servers/n/mcp", MODERN, "first").await.unwrap();
    let tools = client.list_tools().await.unwrap();
    assert_eq!(Vec::from_iter(tools.iter().map(|tool| tool.name.as_str())), ["read_file"]);
    assert!(client.call_tool("read.file", ()).await.is_err());
    gateway.logs(&["n allows \"log_all\"", "write \"log.all\""]).await;
}
