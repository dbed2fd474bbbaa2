//! Skills and MCP Apps, under the rules of a gateway and of a host's file.

use mcp_transports::{
    HostFile, Method, Reply, Server,
    protocol::{Resource, Tool},
};

use crate::*;

/// A server with two skills, which it keeps out of its list of resources.
fn with_skills(text: &str) -> impl Handler + use<> {
    let skill_md = |name| format!("---\nname: {name}\ndescription: d\n---\n{text}");
    let files = [
        ("open/SKILL.md", skill_md("open")),
        ("open/docs/guide.md", text.into()),
        ("open/scripts/run.py", text.into()),
        ("secret/SKILL.md", skill_md("secret")),
        ("secret/plan.md", text.into()),
    ];
    Server::new("s", "1").embedded_skills(files).around(async |request, cx, next| {
        match *request.method() {
            Method::RESOURCES_LIST => Reply::new(&json!({"resources": []})),
            _ => next.call(request, cx).await,
        }
    })
}

fn app(name: &'static str) -> Server {
    Server::new(name, "1")
        .ui(Resource::new("ui://app/page", "page"), name)
        .tool_with(Tool::new("show").ui("ui://app/page"), move |_, ()| async move { name })
        .tool(format!("zoom_{name}").as_str(), "", move |_, ()| async move { name })
        .tool("delete", "", move |_, ()| async move { name })
}

async fn host_with_apps(gateway: &Gateway, revision: &str, token: &str) -> Client {
    let apps = json!({"extensions": {"io.modelcontextprotocol/ui": {}}});
    let config = ClientConfig::new().capabilities(serde_json::from_value(apps).unwrap());
    gateway.connect_with("/mcp", revision, holding(token), config).await.unwrap()
}

async fn assert_has_only_the_open_files(client: &Client) {
    let skills = client.list_skills().await.unwrap();
    let skill = client.get_skill("skill://open/SKILL.md").await.unwrap();
    assert_eq!(skills, std::slice::from_ref(&skill));
    let files: Vec<&str> = skill.files().iter().map(|file| file.uri.as_str()).collect();
    assert_eq!(files, ["skill://open/SKILL.md", "skill://open/docs/guide.md"]);
    client.read_skill(&skill).await.unwrap();
    let children = client.read_directory("skill://open").await.unwrap();
    assert_eq!(children.iter().map(|child| &child.name).collect::<Vec<_>>(), ["open", "docs"]);

    for start in ["skill://", "merged://s/skill://"] {
        assert!(client.get_skill(&format!("{start}%73ecret/SKILL.md")).await.is_err());
        for directory in ["secret", "open/scripts"] {
            assert!(client.read_directory(&format!("{start}{directory}")).await.is_err());
        }
        for file in ["secret/SKILL.md", "secret/plan.md", "open/scripts/run.py"] {
            assert!(client.read_resource(&format!("{start}{file}")).await.is_err(), "{file}");
        }
    }
}

#[tokio::test]
async fn rules_for_resources_hide_skills_and_their_files() {
    for rules in [
        json!({"disabledResources": ["skill://secret/SKILL.md", "skill://open/scripts/*"]}),
        json!({"disabledResources": ["merged://s/skill://secret/*", "skill://*/scripts/*"]}),
        json!({"disabledResources": ["*/secret/SKILL.md", "*/scripts/*"]}),
        json!({"disabledResources": ["skill://secret/SKILL*", "skill://open/scripts/*"]}),
        json!({"resources": ["skill://open/", "skill://open/SKILL.md", "skill://open/docs/*"]}),
    ] {
        let is_for_the_merge = rules.to_string().contains("merged://");
        let gateway =
            Gateway::protected(json!({"s": with(entry_of(with_skills("")).await, rules)}));
        for (path, revision) in [("/mcp", MODERN), ("/mcp", LEGACY), ("/servers/s/mcp", MODERN)] {
            assert_has_only_the_open_files(
                &gateway.connect(path, revision, "first").await.unwrap(),
            )
            .await;
        }
        if !is_for_the_merge {
            let file = HostFile::new().read(gateway.folder.path().join("servers.json")).unwrap();
            let connect = Connect::new().http(HttpClientConfig::new().proxy(None));
            let client = connect.to_entry(&file[0]).await.unwrap();
            assert_has_only_the_open_files(&client).await;
        }
    }
}

#[tokio::test]
async fn each_person_gets_the_skills_of_the_servers_that_they_may_use() {
    let gateway = Gateway::protected(json!({
        "a": with(entry_of(with_skills("of a")).await, json!({"tokens": ["Ada"]})),
        "b": entry_of(with_skills("of b")).await,
        "c": script("has no skills"),
    }));
    for (token, expected) in
        [("first", &["of a", "of a", "of b", "of b"][..]), ("second", &["of b", "of b"])]
    {
        let client = gateway.connect("/mcp", MODERN, token).await.unwrap();
        let mut bodies = Vec::new();
        for skill in client.list_skills().await.unwrap() {
            let file = client.read_skill(&skill).await.unwrap();
            bodies.push(file.text().unwrap().lines().last().unwrap().to_owned());
        }
        assert_eq!(bodies, expected);
        let of_a = client.get_skill("merged://a/skill://open/SKILL.md").await;
        assert_eq!(of_a.is_ok(), token == "first");
    }
}

#[tokio::test]
async fn apps_work_at_the_merged_server_within_its_rules() {
    let gateway = Gateway::protected(json!({
        "a": with(entry_of(app("a")).await, json!({"disabledTools": ["delete"]})),
        "b": entry_of(app("b")).await,
        "c": with(entry_of(app("c")).await, json!({"disabledResources": ["ui://merged/c/ui://app/page"]})),
    }));
    for revision in [MODERN, LEGACY] {
        let client = host_with_apps(&gateway, revision, "first").await;
        let mut pages = Vec::new();
        for tool in client.list_tools().await.unwrap() {
            if let Some(uri) = tool.ui_uri() {
                pages.extend(client.read_resource(uri).await.unwrap().contents.remove(0).text);
            }
        }
        assert_eq!(pages, ["a", "b"]);
        assert!(client.read_resource("ui://merged/c/ui://app/page").await.is_err());
        assert_eq!(client.call_tool("zoom_b", ()).await.unwrap().text(), "b");
        // The page of `a` may be calling, which must not reach the tool of `b`.
        assert_fails(client.call_tool("delete", ()).await, ErrorKind::Peer, &["several servers"]);
    }
    gateway.logs(&["zoom_b", "ok"]).await;
    gateway.logs(&["delete", "refused"]).await;
    assert!(
        !gateway
            .process
            .log()
            .lines()
            .any(|line| line.contains("zoom_b") && line.contains("refused"))
    );
}
