//! The operator's keys stay with the operator, and results stay as they are.

use crate::*;

#[tokio::test]
async fn keys_stay_on_their_own_side() {
    let env = json!({"env": {"API_KEY": "${FOR_ONE}", "DB_PASSWORD": "hunter2", "PLACE": "somewhere-else"}});
    let crash = "echo $API_KEY $DB_PASSWORD $PLACE >&2; exit 1";
    let servers = json!({
        "far": with(remote().await, json!({"headers": {"X-Api-Key": "${FOR_ONE}"}})),
        "open": remote().await,
        "own": with(script("$API_KEY"), env.clone()),
        "other": script("$FOR_ONE|$FOR_ALL|$MCP_BRIDGE_DIR|$PATH"),
        "asking": with(script("$FOR_ONE|$FOR_ALL"), json!({"envVars": ["FOR_ALL"]})),
        "by_argument": script("${ARG_PASS}"),
        "broken": with(json!({"command": "/bin/sh", "args": ["-c", crash]}), env),
    });
    let gateway = Gateway::start(servers, &["--token", "the-callers-token"]);
    for revision in [MODERN, LEGACY] {
        let client = gateway.connect("/mcp", revision, "the-callers-token").await.unwrap();
        for tool in ["by_argument__say", "far__headers", "own__say"] {
            assert_fails(
                client.call_tool(tool, ()).await,
                ErrorKind::Peer,
                &["result is withheld"],
            );
        }
        assert_eq!(says(&client, "far__echo").await, "hello");
        assert!(!says(&client, "open__headers").await.contains("authorization"));
        assert_eq!(says(&client, "other__say").await, "|||/usr/bin:/bin");
        assert_eq!(says(&client, "asking__say").await, "|shared");
    }
    gateway.logs(&[r#"broken says "[hidden] [hidden] [hidden]""#]).await;
    gateway.logs(&["broken cannot start"]).await;
    let log = gateway.process.log();
    assert!(
        ![KEY, "hunter2", "somewhere-else", "the-callers-token"].iter().any(|it| log.contains(it)),
        "{log}"
    );
}

#[tokio::test]
async fn a_result_is_never_changed_and_an_entry_can_say_what_is_secret() {
    let env = json!({"JIRA_PROJECT_KEY": "platform-team", "API_TOKEN": "public-demo-token"});
    let entry = |variable, secrets| with(script(variable), json!({"env": env, "secrets": secrets}));
    let failing = sample::server().around(|request, cx, next| async move {
        match request.name() {
            Some(_) => Err(Error::invalid_params("platform-team refuses hunter2")),
            None => next.call(request, cx).await,
        }
    });
    let headers = json!({"headers": {"X-Project-Key": "platform-team", "X-Password": "hunter2"}});
    let gateway = Gateway::protected(json!({
        "guessed": entry("$JIRA_PROJECT_KEY", Value::Null),
        "named": entry("$JIRA_PROJECT_KEY", json!(["JIRA_PROJECT_KEY"])),
        "none": entry("$API_TOKEN", json!([])),
        "failing": with(entry_of(failing).await, headers),
    }));
    for revision in [MODERN, LEGACY] {
        let client = gateway.connect("/mcp", revision, "first").await.unwrap();
        assert_eq!(says(&client, "guessed__say").await, "platform-team");
        assert_eq!(says(&client, "none__say").await, "public-demo-token");
        assert_fails(client.call_tool("named__say", ()).await, ErrorKind::Peer, &["withheld"]);
        let failure = client.call_tool("failing__echo", ()).await;
        assert_fails(failure, ErrorKind::Peer, &["platform-team refuses [hidden]"]);
    }
}

#[tokio::test]
async fn the_log_has_no_key_however_many_and_long_they_are() {
    let line = |number| format!("MIIE{number:060}");
    let mut env: serde_json::Map<_, _> = (0..1500)
        .map(|number| (format!("V{number}"), json!(format!("value-{number:04}"))))
        .collect();
    env.insert("CERTIFICATE".into(), (0..1200).map(line).collect::<Vec<_>>().join("\n").into());
    env.insert("A_TOKEN".into(), "early-secret".into());
    let tell = r#"echo $A_TOKEN $V0 $V1499 >&2; echo "$CERTIFICATE" | head -n 2 >&2"#;
    let gateway = Gateway::protected(json!({
        "many": {"command": "/bin/sh", "args": ["-c", tell], "env": env},
        "far": {"url": format!("http://127.0.0.1:{}/s/Zk3pQ9vX2mL7wR4t/mcp", free_port())},
    }));
    gateway.logs(&["many cannot start"]).await;
    gateway.logs(&["far cannot start", "/s/[hidden]/mcp"]).await;
    let log = gateway.process.log();
    assert!(!["early-secret", "value-", "MIIE", "Zk3p"].iter().any(|it| log.contains(it)), "{log}");
}

#[tokio::test]
async fn a_persons_text_on_stderr_is_logged_only_on_demand_and_under_their_name() {
    let servers = json!({"talker": script("$(echo a private note >&2)")});
    let quiet = Gateway::protected(servers.clone());
    let mut command = Process::command(BRIDGE);
    command.args(["serve", "--port", "0", "--config", "servers.json", "--token-file", "tokens"]);
    command.envs([
        ("PATH", "/usr/bin:/bin"),
        ("MCP_BRIDGE_DIR", "."),
        ("RUST_LOG", "info,mcp_bridge::stderr=debug"),
    ]);
    let loud = Process::spawn(command.current_dir(&quiet.folder));
    for process in [&quiet.process, &loud] {
        let http =
            process.http().await.with("authorization", "Bearer first").speaking(MODERN).await;
        assert_eq!(text(&http.call(call(1, "talker__say", json!({}))).await), "");
    }
    eventually(|| loud.log().contains(r#"talker says "a private note" caller="ada""#)).await;
    quiet.logs(&[r#"caller="ada" server="talker""#]).await;
    assert!(!quiet.process.log().contains("private note"));
}
