//! What is whose: homes, names and keys.

use crate::*;

#[tokio::test]
async fn each_persons_children_have_a_home_of_their_own() {
    let note = "$(cat $HOME/note 2>/dev/null; echo ${caller} >$HOME/note)";
    let gateway = Gateway::protected(json!({
        "notes": script(note),
        "home": with(script("$HOME $DATA $PWD"), json!({"env": {"DATA": "${callerHome}/data"}, "cwd": "${callerHome}/files"})),
        "shared": with(script("$HOME"), json!({"env": {"HOME": "/srv/team"}})),
    }));
    let mut homes = Vec::new();
    for (token, name) in [("first", "ada"), ("second", "grace")] {
        let modern = gateway.connect("/mcp", MODERN, token).await.unwrap();
        let legacy = gateway.connect("/sse", LEGACY, token).await.unwrap();
        assert_eq!(
            [says(&modern, "notes__say").await, says(&legacy, "notes__say").await],
            ["", name]
        );
        assert_eq!(says(&modern, "shared__say").await, "/srv/team");
        let said = says(&modern, "home__say").await;
        let home = said.split(' ').next().unwrap().to_owned();
        assert!(
            said.starts_with(&format!("{home} {home}/data ")) && said.ends_with("/files"),
            "{said}"
        );
        homes.push(home);
    }
    assert!(homes[0].contains("/people/ada-") && homes[1].contains("/people/grace-"), "{homes:?}");
}

#[tokio::test]
async fn so_have_the_children_of_one_command_unless_the_operator_says_otherwise() {
    let child = script("$HOME");
    for (flags, are_apart) in [
        (&["--token-file", "tokens"][..], true),
        (&["--token", "first", "--token", "second"], true),
        (&["--token-file", "tokens", "--shared-home"], false),
    ] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("tokens"), TEAM).unwrap();
        let mut command = Process::command(BRIDGE);
        command.args(["serve", "--port", "0"]).args(flags);
        command.args(["--", "/bin/sh", "-c", child["args"][1].as_str().unwrap()]);
        command.env("PATH", "/usr/bin:/bin").env("HOME", folder.path());
        let bridge = Gateway { process: Process::spawn(command.current_dir(&folder)), folder };
        let home =
            async |token| says(&bridge.connect("/mcp", MODERN, token).await.unwrap(), "say").await;
        assert_eq!(home("first").await != home("second").await, are_apart);
        assert_eq!(home("first").await != bridge.folder.path().to_str().unwrap(), are_apart);
    }
}

#[tokio::test]
async fn a_key_can_come_from_a_header_that_each_caller_sends() {
    let gateway = Gateway::protected(json!({
        "far": with(remote().await, json!({"headers": {"Authorization": "Bearer ${header:X-Key}"}})),
        "near": with(script("$KEY"), json!({"env": {"KEY": "${header:x-key}"}})),
        "leaky": with(remote().await, json!({"headers": {"Authorization": "${header:Authorization}"}})),
        "crashing": {"command": "/bin/sh", "args": ["-c", "echo bad key $KEY >&2"], "env": {"KEY": "${header:X-Key}"}},
        "injected": script("${header:X-Key}"),
    }));
    for revision in [MODERN, LEGACY] {
        for (token, key) in [("first", "hers"), ("first", "her-other"), ("second", "${caller}")] {
            let http = holding(token).header("X-Key", key);
            let client =
                gateway.connect_with("/mcp", revision, http, ClientConfig::new()).await.unwrap();
            assert_eq!(says(&client, "near__say").await, key);
            client.call_tool("crashing__any", ()).await.unwrap_err();
            let sent = says(&client, "far__headers").await;
            assert!(
                sent.contains(&format!("\"authorization: Bearer {key}\"")) && !sent.contains(token),
                "{sent}"
            );
        }
        let client = gateway.connect("/mcp", revision, "first").await.unwrap();
        assert_fails(
            client.call_tool("far__headers", ()).await,
            ErrorKind::Peer,
            &["one X-Key header"],
        );
    }
    let states = json!({"far": "unchecked", "near": "unchecked", "crashing": "unchecked", "leaky": "failing", "injected": "failing"});
    gateway.health_has("servers", states).await;
    gateway.logs(&["bad key [hidden]"]).await;
    assert!(!gateway.process.log().contains("her-other"));
    gateway.logs(&["leaky cannot start", "cannot go to a server"]).await;
    gateway.logs(&["injected cannot start", "only in headers and env"]).await;
}

#[tokio::test]
async fn a_callers_key_stays_out_of_results_and_a_refusal_of_it_is_told() {
    let picky = axum::Router::new().fallback(|| async { http::StatusCode::UNAUTHORIZED });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, picky).await });
    let gateway = Gateway::protected(json!({
        "near": with(script("$KEY"), json!({"env": {"KEY": "${header:X-Key}"}})),
        "picky": {"url": url, "headers": {"Authorization": "Bearer ${header:X-Key}"}},
    }));
    let http = holding("first").header("X-Key", "4eC39HqLyjWDarjtT1zdp7dc");
    let client = gateway.connect_with("/mcp", MODERN, http, ClientConfig::new()).await.unwrap();
    assert_fails(client.call_tool("near__say", ()).await, ErrorKind::Peer, &["secret"]);
    let refused = client.call_tool("picky__any", ()).await;
    assert_fails(refused, ErrorKind::Peer, &["refused your key in X-Key"]);
}
