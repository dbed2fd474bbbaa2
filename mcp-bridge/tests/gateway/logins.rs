//! Each person logs in to a remote server for themselves.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use mcp_transports::{
    RawJson, Server,
    http::StreamableHttp,
    oauth::{ResourceServer, Token},
    protocol::{ElicitAction, ElicitResult},
};

use mcp_transports::events::{Emitter, EventSource};

use crate::*;

const LOG_IN: &str = "notes__gateway_log_in";

/// A protected server whose tools tell whose account they are called with.
struct Notes {
    issuer: Issuer,
    url: String,
}

impl Notes {
    async fn start(revision: &str) -> Self {
        let issuer = Issuer::start().await;
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let account = async |cx: Context, _: Value| {
            cx.caller().unwrap().data::<Token>().unwrap().subject().to_owned()
        };
        let server = Server::new("notes", "1").tool("read", "", account).tool("write", "", account);
        let ticks = EventSource::emitted(&Emitter::<events::Tick>::new(), |_, (), _| true);
        let server = server.event("tick", "", ticks);
        let auth =
            ResourceServer::new(&url, &issuer.url).scopes(["read"]).tool_scopes("write", ["write"]);
        let auth = auth
            .build()
            .unwrap()
            .scopes("", |caller, _| caller.id().ends_with("#stranger").then(String::new));
        let config = mcp_transports::EndpointConfig::new().protocols([revision.parse().unwrap()]);
        let endpoint = Endpoint::with_config(server, config).unwrap();
        let service = StreamableHttp::new(endpoint, HttpConfig::new().auth(auth));
        let app = axum::Router::new().fallback_service(service.unwrap());
        tokio::spawn(axum::serve(listener, app).into_future());
        Self { issuer, url }
    }

    fn servers(&self) -> Value {
        json!({"notes": {"url": self.url}})
    }
}

/// Goes where `link` leads as a browser would, logs in as `account`, and returns the last URL and its page.
async fn visit(issuer: &Issuer, link: &str, account: &str) -> (String, String) {
    issuer.state().account = Some(account.into());
    let mut url = url::Url::parse(link).unwrap();
    loop {
        let http = Http::at(([127, 0, 0, 1], url.port().unwrap()).into());
        let answer = http.path(&url[url::Position::BeforePath..]).get().await;
        match answer.header("location") {
            Some(next) => url = next.parse().unwrap(),
            None => return (url.into(), answer.text().await),
        }
    }
}

fn word_in(text: &str, is_it: impl Fn(&str) -> bool) -> String {
    text.split_whitespace().find(|word| is_it(word)).unwrap_or_else(|| panic!("{text}")).to_owned()
}

fn link_in(text: &str) -> String {
    word_in(text, |word| word.starts_with("http"))
}

fn code_in(page: &str) -> String {
    word_in(page, |word| word.len() == 9 && word.starts_with(|it: char| it.is_ascii_digit()))
}

async fn give_code(client: &Client, tool: &str, code: &str) -> bool {
    !client.call_tool(tool, json!({"code": code})).await.unwrap().failed()
}

async fn log_in(client: &Client, tool: &str, issuer: &Issuer, account: &str) {
    let link = link_in(&client.call_tool(tool, ()).await.unwrap().text());
    let (_, page) = visit(issuer, &link, account).await;
    assert!(give_code(client, tool, &code_in(&page)).await);
}

fn token_files(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_one = |path: &Path| path.extension().is_some_and(|it| it == "json");
    paths.flat_map(|path| if is_one(&path) { vec![path] } else { token_files(&path) }).collect()
}

#[tokio::test]
async fn two_people_log_in_and_each_is_served_with_their_own_account() {
    for (ours, theirs, path, prefix) in [
        (MODERN, MODERN, "/mcp", "notes__"),
        (LEGACY, MODERN, "/mcp", "notes__"),
        (MODERN, LEGACY, "/servers/notes/mcp", ""),
        (LEGACY, LEGACY, "/servers/notes/sse", ""),
    ] {
        let notes = Notes::start(theirs).await;
        let gateway = Gateway::protected(notes.servers());
        let [tool, read, write] =
            ["gateway_log_in", "read", "write"].map(|it| format!("{prefix}{it}"));
        let mut people = Vec::new();
        for (token, account) in [("first", "ada-at-notes"), ("second", "grace-at-notes")] {
            let client = gateway.connect(path, ours, token).await.unwrap();
            assert_eq!(tools(&client).await, [&*tool]);
            let refusal = client.call_tool(&read, ()).await.unwrap();
            assert!(refusal.failed() && refusal.text().contains("gateway_log_in"), "{refusal:?}");

            let changes = client.changes().await.unwrap();
            log_in(&client, &tool, &notes.issuer, account).await;
            within(changes.any(async |change| change == Change::Tools)).await;
            assert_eq!(tools(&client).await, [&*read, &*write]);
            people.push((client, account));
        }
        for (client, account) in &people {
            assert_eq!(says(client, &read).await, *account);
        }
        gateway.health_has("servers", json!({"notes": "ok"})).await;
    }
}

#[tokio::test]
async fn a_host_that_can_ask_is_asked_within_the_call_and_again_for_more_scopes() {
    for revision in [MODERN, LEGACY] {
        let notes = Notes::start(MODERN).await;
        let gateway = Gateway::protected(notes.servers());
        let page = Arc::new(Mutex::new(String::new()));
        let (shown, issuer) = (page.clone(), notes.issuer.clone());
        let config = ClientConfig::new()
            .on_link(move |link| {
                let (shown, issuer) = (shown.clone(), issuer.clone());
                async move {
                    *shown.lock().unwrap() = visit(&issuer, &link.url.unwrap(), "ada").await.1;
                    Ok(ElicitAction::Accept)
                }
            })
            .on_form(move |_| {
                let answer = RawJson::new(&json!({"code": code_in(&page.lock().unwrap())}));
                async move { Ok(ElicitResult::new(ElicitAction::Accept).content(answer?)) }
            });
        let client =
            gateway.connect_with("/mcp", revision, holding("first"), config).await.unwrap();
        for tool in ["notes__read", "notes__read", "notes__write", "notes__read"] {
            assert_eq!(says(&client, tool).await, "ada");
        }
        let asked: Vec<_> =
            notes.issuer.seen("/authorization").iter().map(|it| it["scope"].clone()).collect();
        assert_eq!(asked, ["read", "read write"]);
    }
}

#[tokio::test]
async fn nobody_gets_the_account_of_someone_whom_they_send_their_link() {
    let notes = Notes::start(MODERN).await;
    let gateway = Gateway::protected(notes.servers());
    let sender = gateway.connect("/mcp", MODERN, "second").await.unwrap();
    let victim = gateway.connect("/mcp", MODERN, "first").await.unwrap();
    let link = link_in(&sender.call_tool(LOG_IN, ()).await.unwrap().text());
    let (callback, page) = visit(&notes.issuer, &link, "ada-at-notes").await;
    assert!(page.contains("It lets \"grace\" use your account"), "{page}");

    // The code is shown once, and is good only for the person who has begun the login.
    assert!(visit(&notes.issuer, &callback, "").await.1.contains("This login is over"));
    assert!(!give_code(&victim, LOG_IN, &code_in(&page)).await);
    for client in [&sender, &victim] {
        assert!(client.call_tool("notes__read", ()).await.unwrap().failed());
    }
    for guess in 0..5 {
        assert!(!give_code(&sender, LOG_IN, &guess.to_string()).await);
    }
    assert!(!give_code(&sender, LOG_IN, &code_in(&page)).await);
    assert_eq!(token_files(&gateway.folder.path().join("logins")), [] as [PathBuf; 0]);

    log_in(&sender, LOG_IN, &notes.issuer, "grace-at-notes").await;
    assert_eq!(says(&sender, "notes__read").await, "grace-at-notes");
}

#[tokio::test]
async fn one_who_has_used_a_wrong_account_logs_out_and_in_again() {
    for revision in [MODERN, LEGACY] {
        let notes = Notes::start(revision).await;
        let gateway = Gateway::protected(notes.servers());
        let client = gateway.connect("/mcp", revision, "first").await.unwrap();
        log_in(&client, LOG_IN, &notes.issuer, "stranger").await;
        assert_fails(client.call_tool("notes__read", ()).await, ErrorKind::Peer, &["log_out"]);
        assert_eq!(tools(&client).await, [LOG_IN]);
        for account in ["private", "work"] {
            client.call_tool(LOG_IN, json!({"log_out": true})).await.unwrap();
            log_in(&client, LOG_IN, &notes.issuer, account).await;
            assert_eq!(says(&client, "notes__read").await, account);
        }
    }
}

#[tokio::test]
async fn logging_out_ends_that_accounts_streams_of_events() {
    let notes = Notes::start(MODERN).await;
    let gateway = Gateway::protected(notes.servers());
    let client = gateway.connect("/mcp", MODERN, "first").await.unwrap();
    log_in(&client, LOG_IN, &notes.issuer, "private").await;
    let (first, mut rest) = events::stream(&gateway, "/mcp", "notes__tick").await;
    assert_eq!(first["method"], "notifications/events/active");
    client.call_tool(LOG_IN, json!({"log_out": true})).await.unwrap();
    assert_error(&rest.next().await, -31000, "login has changed");
}

#[tokio::test]
async fn a_link_is_at_the_public_url_however_that_is_given() {
    let notes = Notes::start(MODERN).await;
    for url in ["https://tools.example/team/", "https://tools.example/team/mcp"] {
        let gateway = Gateway::start(notes.servers(), &["--token", "a", "--public-url", url]);
        let client = gateway.connect("/mcp", MODERN, "a").await.unwrap();
        assert!(
            link_in(&says(&client, LOG_IN).await).starts_with("https://tools.example/team/login/")
        );
    }
}

#[tokio::test]
async fn a_login_is_refreshed_outlasts_a_restart_and_goes_with_its_person() {
    let notes = Notes::start(LEGACY).await;
    notes.issuer.state().expires_in = 0;
    let gateway = Gateway::protected(notes.servers());
    gateway.set_tokens("ada: first\ngrace: second\nbob: third").await;
    for (token, account) in [("first", "ada"), ("second", "grace"), ("third", "bob")] {
        log_in(
            &gateway.connect("/mcp", MODERN, token).await.unwrap(),
            LOG_IN,
            &notes.issuer,
            account,
        )
        .await;
    }
    let logins = gateway.folder.path().join("logins");
    assert_eq!(token_files(&logins).len(), 3);

    // Bob leaves while the gateway is down, and Grace while it is up.
    let Gateway { folder, process } = gateway;
    process.signal("TERM").await;
    process.exit().await;
    std::fs::write(folder.path().join("tokens"), TEAM).unwrap();
    let gateway = Gateway::start_in(folder, notes.servers(), &["--token-file", "tokens"]);
    let grace = gateway.connect("/mcp", MODERN, "second").await.unwrap();
    assert_eq!(says(&grace, "notes__read").await, "grace");
    assert!(!notes.issuer.seen("refresh_token").is_empty());
    assert_eq!(token_files(&logins).len(), 2);
    gateway.set_tokens("ada first\ngrace: second").await;
    gateway.set_tokens("ada: rotated").await;
    eventually(|| token_files(&logins).len() == 1).await;

    gateway.set_tokens("ada: rotated\ngrace: a-new-grace").await;
    assert_eq!(
        tools(&gateway.connect("/mcp", MODERN, "a-new-grace").await.unwrap()).await,
        [LOG_IN]
    );
    assert_eq!(
        says(&gateway.connect("/mcp", MODERN, "rotated").await.unwrap(), "notes__read").await,
        "ada"
    );
}

#[tokio::test]
async fn the_operators_login_is_lent_only_where_an_entry_says_so() {
    let notes = Notes::start(MODERN).await;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("tokens.txt"), TEAM).unwrap();
    let mut command = Process::command(BRIDGE);
    command.args(["inspect", "--device-code", &notes.url]).env("MCP_BRIDGE_DIR", folder.path());
    notes.issuer.state().account = Some("operator".into());
    let inspect = Process::spawn(&mut command);
    eventually(|| inspect.log().contains("To log in, open")).await;
    browse(&format!("{}/device", notes.issuer.url)).await;
    assert!(inspect.exit().await.0.success());

    let servers =
        json!({"notes": {"url": notes.url}, "team": {"url": notes.url, "login": "shared"}});
    let protected = Gateway::start_in(folder, servers.clone(), &["--token-file", "tokens.txt"]);
    let client = protected.connect("/mcp", MODERN, "first").await.unwrap();
    assert_eq!(tools(&client).await, [LOG_IN, "team__read", "team__write"]);
    assert_eq!(says(&client, "team__read").await, "operator");

    let anonymous = Gateway::start_in(protected.folder, servers, &["--allow-anonymous"]);
    let client = anonymous.connect("/mcp", MODERN, "").await.unwrap();
    assert_eq!(tools(&client).await, ["team__read", "team__write"]);
    anonymous.logs(&["notes cannot start", r#"\"login\": \"shared\""#]).await;
}

#[tokio::test]
async fn each_person_logs_in_with_the_client_and_the_scopes_of_the_entry() {
    let notes = Notes::start(MODERN).await;
    notes.issuer.publish(json!({"registration_endpoint": null, "token_endpoint_auth_methods_supported": ["client_secret_post"]}));
    let oauth = json!({"clientId": "ours", "clientSecret": "word", "callbackPort": 8123, "scopes": "more read"});
    let gateway = Gateway::protected(json!({
        "notes": {"url": notes.url, "oauth": oauth},
        "bare": {"url": notes.url},
        "off": {"url": notes.url, "oauth": false},
    }));
    let client = gateway.connect("/mcp", MODERN, "first").await.unwrap();
    assert_eq!(tools(&client).await, ["bare__gateway_log_in", LOG_IN]);
    log_in(&client, LOG_IN, &notes.issuer, "ada").await;
    assert_eq!(says(&client, "notes__read").await, "ada");
    assert!(client.call_tool("notes__write", ()).await.is_err());
    gateway.logs(&["limited to"]).await;
    assert_eq!(says(&client, "notes__read").await, "ada");

    let logins = notes.issuer.seen("/authorization");
    assert_eq!(
        (logins.len(), &*logins[0]["client_id"], &*logins[0]["scope"]),
        (1, "ours", "more read")
    );
    assert_eq!(notes.issuer.seen("authorization_code")[0]["client_secret"], "word");

    let _ = client.call_tool("bare__gateway_log_in", ()).await;
    gateway.logs(&["oauth.clientId"]).await;
}
