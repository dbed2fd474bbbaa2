//! Who gets in.

use crate::*;

#[tokio::test]
async fn a_server_that_others_can_reach_needs_tokens_or_the_operators_word() {
    let servers = json!({"a": script("in")});
    for (flags, setting) in [
        (["--host", "0.0.0.0"], "--host"),
        (["--host", "::"], "--host"),
        (["--public-url", "https://tools.example"], "--public-url"),
        (["--allowed-hosts", "tools.example"], "--allowed-hosts"),
    ] {
        Gateway::start(servers.clone(), &flags)
            .fails_with(&format!("With {setting}, callers"))
            .await;
    }
    let command = Process::start(
        BRIDGE,
        &["serve", "--port", "0", "--", "/bin/cat"],
        &[("MCP_HOST", "0.0.0.0")],
    );
    assert!(command.exit().await.1.contains("--allow-anonymous"));

    for permit in [&["--allow-anonymous"][..], &["--token", "first"]] {
        let gateway = Gateway::start(
            servers.clone(),
            &[&["--public-url", "https://tools.example"], permit].concat(),
        );
        assert_eq!(
            says(&gateway.connect("/mcp", MODERN, "first").await.unwrap(), "a__say").await,
            "in"
        );
    }
}

#[tokio::test]
async fn a_child_hears_of_roots_only_if_the_operator_says_so() {
    let mut child = script("$roots");
    let noting = child["args"][1].as_str().unwrap().replace(
        "case $line in",
        r#"case $line in *'"initialize"'*roots*) roots=offered;; esac; case $line in"#,
    );
    child["args"][1] = noting.clone().into();
    let with_roots = || ClientConfig::new().on_roots(|| async { Ok(Vec::new()) });
    let gateway =
        Gateway::start(json!({"a": child, "b": with(child.clone(), json!({"roots": true}))}), &[]);
    for revision in [MODERN, LEGACY] {
        let client =
            gateway.connect_with("/mcp", revision, holding(""), with_roots()).await.unwrap();
        assert_eq!([says(&client, "a__say").await, says(&client, "b__say").await], ["", "offered"]);
        for (flags, expected) in [(&[][..], ""), (&["--roots"], "offered")] {
            let args =
                [&["serve", "--port", "0"], flags, &["--", "/bin/sh", "-c", &noting]].concat();
            let process = Process::start(BRIDGE, &args, &[("PATH", "/usr/bin:/bin")]);
            let bridge = Gateway { process, folder: tempfile::tempdir().unwrap() };
            let client =
                bridge.connect_with("/mcp", revision, holding(""), with_roots()).await.unwrap();
            assert_eq!(says(&client, "say").await, expected);
        }
    }
}

#[tokio::test]
async fn no_child_is_given_a_folder_with_the_gateways_own_files() {
    let serving = |folder: &str| {
        let mut entry = script("in");
        entry["args"].as_array_mut().unwrap().push(folder.into());
        entry
    };
    let gateway = Gateway::protected(json!({
        "workspace": serving("${workspaceFolder}"),
        "parent": serving("--root=.."),
        "home": serving("${callerHome}"),
        "logins": serving("logins"),
        "variable": with(script("in"), json!({"env": {"ALLOWED": "${workspaceFolder}"}})),
        "unset": serving("${env:NOT_SET}/"),
        "below": serving("${workspaceFolder}/shared"),
        "own": serving("${callerHome}/files"),
    }));
    let states = json!({
        "workspace": "closed", "parent": "closed", "home": "closed", "logins": "closed", "variable": "closed",
        "unset": "failing", "below": "ok", "own": "ok",
    });
    gateway.health_has("servers", states).await;
    gateway.logs(&["workspace is closed", "which holds the file of --config"]).await;
    gateway.logs(&["home is closed", "serve ${callerHome}/files"]).await;
    gateway.logs(&["unset cannot start", "NOT_SET is not set"]).await;
    let client = gateway.connect("/mcp", MODERN, "first").await.unwrap();
    assert_eq!(tools(&client).await, ["below__say", "own__say"]);
    assert_fails(client.call_tool("workspace__say", ()).await, ErrorKind::Peer, &["closed"]);

    let mut command = Process::command(BRIDGE);
    command.args(["serve", "--port", "0", "--token-file", "tokens", "--", "/bin/cat", "."]);
    let (status, log) = Process::spawn(command.current_dir(&gateway.folder)).exit().await;
    assert!(!status.success() && log.contains("holds the file of --token-file"), "{log}");
}

#[tokio::test]
async fn a_command_adds_and_removes_a_person_and_the_file_gets_only_a_hash() {
    let gateway = Gateway::protected(json!({"a": script("")}));
    let token = async |action, name| {
        let mut command = Process::command(BRIDGE);
        command
            .args(["token", action, name, "--token-file", "tokens"])
            .current_dir(&gateway.folder);
        let output = command.output().await.unwrap();
        output.status.success().then(|| String::from_utf8(output.stdout).unwrap().trim().to_owned())
    };
    gateway.process.address().await;
    let zoe = token("add", "Zoë Q").await.unwrap();
    gateway.logs(&["now has 3 tokens"]).await;
    let file = || std::fs::read_to_string(gateway.folder.path().join("tokens")).unwrap();
    let written = file();
    let hash = written.strip_prefix(TEAM).unwrap().strip_prefix("zoë q: ").unwrap().trim();
    assert!(zoe.len() == 48 && !written.contains(&zoe));
    assert!(gateway.lets_in("/mcp", &zoe).await && !gateway.lets_in("/mcp", hash).await);

    assert_eq!(
        [token("add", "# a").await, token("add", "a: b").await, token("remove", "bob").await],
        [None, None, None]
    );
    token("remove", "ADA").await.unwrap();
    assert_eq!(file(), written.replace("Ada: first\r\n", ""));
    gateway.logs(&["now has 2 tokens"]).await;
    assert!(gateway.lets_in("/mcp", &zoe).await && !gateway.lets_in("/mcp", "first").await);
}

#[tokio::test]
async fn files_that_can_be_read_only_once_stay_in_force() {
    let folder = tempfile::tempdir().unwrap();
    write(&folder, &json!({"a": script("in")}));
    let line =
        r#"exec "$0" serve --port 0 --token-file <(echo ada: first) --config <(cat servers.json)"#;
    let mut command = Process::command("bash");
    command.args(["-c", line, BRIDGE]).envs([("PATH", "/usr/bin:/bin"), ("MCP_BRIDGE_DIR", ".")]);
    let gateway = Gateway { process: Process::spawn(command.current_dir(&folder)), folder };
    gateway.process.address().await;
    // Long enough for three looks at the files.
    tokio::time::sleep(Duration::from_millis(1300)).await;
    assert_eq!(
        says(&gateway.connect("/mcp", MODERN, "first").await.unwrap(), "a__say").await,
        "in"
    );
    assert!(!gateway.lets_in("/mcp", "second").await);
}

#[tokio::test]
async fn refused_tokens_are_logged_at_a_bounded_rate() {
    let gateway = Gateway::protected(json!({"a": script("")}));
    for number in 0..30 {
        assert!(!gateway.lets_in("/mcp", &format!("guess-{number}")).await);
    }
    says(&gateway.connect("/mcp", MODERN, "first").await.unwrap(), "a__say").await;
    gateway.logs(&[r#"caller="ada" server="a""#]).await;
    let log = gateway.process.log();
    assert!(log.matches("a token was refused").count() == 10 && !log.contains("guess-"), "{log}");
}

#[tokio::test]
async fn a_company_login_is_narrowed_by_groups_and_claims_and_has_robots_beside_it() {
    let issuer = Issuer::start().await;
    let servers = json!({
        "all": script("${caller}"),
        "billing": with(script(""), json!({"groups": ["finance"], "tokens": ["grace", "bob"]})),
        "admin": with(script(""), json!({"claims": {"realm_access.roles": ["admin", "root"], "mfa": true}})),
    });
    let flags = format!(
        "--issuer {} --resource https://tools.example --token-file tokens --audience api://tools \
         --require-group staff --require-group finance --require-claim hd=example.com \
         --scope use --scope-claim roles --scope-implies everything=use",
        issuer.url
    );
    let gateway = Gateway::start(servers, &flags.split_whitespace().collect::<Vec<_>>());
    let usual = json!({"groups": ["staff"], "hd": "example.com", "scope": "use"});
    let token = |changes| issuer.token("api://tools", with(usual.clone(), changes));

    for changes in [
        json!({"groups": ["guests"]}),
        json!({"groups": "staff-alumni"}),
        json!({"groups": null}),
        json!({"hd": "other.example"}),
        json!({"scope": "other"}),
        json!({"aud": "api://other"}),
    ] {
        for path in ["/mcp", "/servers/all/mcp"] {
            assert!(!gateway.lets_in(path, &token(changes.clone())).await, "{changes}");
        }
    }
    for (token, expected) in [
        (token(json!({})), "all"),
        (token(json!({"scope": null, "roles": ["everything"]})), "all"),
        (token(json!({"groups": "finance"})), "all billing"),
        (token(json!({"sub": "bob"})), "all billing"),
        (token(json!({"sub": "grace"})), "all"),
        (token(json!({"realm_access": {"roles": ["admin"]}})), "all"),
        (token(json!({"realm_access": {"roles": ["admin"]}, "mfa": true})), "admin all"),
        ("first".into(), "all"),
        ("second".into(), "all billing"),
    ] {
        let client = gateway.connect("/mcp", MODERN, &token).await.unwrap();
        assert_eq!(tools(&client).await.join(" ").replace("__say", ""), expected);
        assert_eq!(
            gateway.lets_in("/servers/billing/mcp", &token).await,
            expected.contains("billing")
        );
    }
    for (token, name) in [(token(json!({})), "ada"), ("first".into(), "robot+ada")] {
        assert_eq!(
            says(&gateway.connect("/mcp", LEGACY, &token).await.unwrap(), "all__say").await,
            name
        );
    }
}
