//! What a server's skills look like to its callers.

use std::time::Duration;

use mcp_transports::{
    ClientConfig, Endpoint, ErrorKind, include_skills,
    protocol::{CacheScope, Resource},
};

use crate::*;

#[tokio::test]
async fn an_embedded_skill_is_listed_got_and_read_in_every_way() {
    let files = include_skills!("tests/skills/embedded");
    assert_eq!(files.map(|(path, _)| path), ["greet/SKILL.md", "greet/assets/logo.png"]);
    let server = Server::new("s", "1").embedded_skills(files);
    for way in WAYS {
        let client = client_of(server.clone(), way, ClientConfig::new()).await;
        let skill = client.get_skill("skill://greet/SKILL.md").await.unwrap();
        assert_eq!(client.list_skills().await.unwrap(), std::slice::from_ref(&skill));
        assert_eq!(skill.frontmatter.description(), "Greet someone");

        let instructions = client.read_skill(&skill).await.unwrap();
        assert_eq!(instructions.bytes, files[0].1);
        assert_eq!(instructions.mime_type.unwrap(), "text/markdown");
        let logo = client.read_skill_file(&skill, "assets/logo.png").await.unwrap();
        assert_eq!(logo.bytes, b"\x89PNG\0\xff");
        assert_eq!(logo.mime_type.unwrap(), "image/png");

        let listed = client.read_directory("skill://greet").await.unwrap();
        assert_eq!(listed[0].name, "greet");
        assert_eq!(listed[0].description.as_deref(), Some("Greet someone"));
        let assets = Resource::new("skill://greet/assets", "assets").mime_type("inode/directory");
        assert_eq!(listed[1..], [assets]);
    }
}

#[tokio::test]
async fn an_entry_has_the_sha_256_and_size_of_each_file_and_cache_hints() {
    let files = [("a/SKILL.md", skill_md("a", "")), ("a/abc", "abc".into())];
    let server = Server::new("s", "1").embedded_skills(files);
    let cached = server.clone().cache_lists(Duration::from_secs(1), CacheScope::Public);
    let filtered = with_files("s", &["a/SKILL.md"])
        .cache_lists(Duration::from_secs(1), CacheScope::Public)
        .filter_resources(|_, _| true);
    let digest = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let listed =
        Wire::to(server.clone()).await.call(modern(request(1, "skills/list", json!({})))).await;
    assert_eq!(
        listed["result"]["skills"][0]["resources"][1],
        json!({"uri": "skill://a/abc", "digest": digest, "size": 3})
    );
    for (server, hints) in [
        (server, json!([0, "private"])),
        (cached, json!([1000, "public"])),
        (filtered, json!([1000, "private"])),
    ] {
        let mut wire = Wire::to(server).await;
        for (method, params) in [
            ("skills/list", json!({})),
            ("skills/get", json!({"uri": "skill://a/SKILL.md"})),
            ("resources/directory/read", json!({"uri": "skill://a"})),
        ] {
            let result = &wire.call(modern(request(1, method, params))).await["result"];
            assert_eq!(json!([result["ttlMs"], result["cacheScope"]]), hints, "{method}");
        }
    }
}

#[tokio::test]
async fn what_is_no_skill_or_directory_is_invalid_params() {
    let server = with_files("s", &["a/SKILL.md", "a/b/c.md"]);
    let mut wire = Wire::to(server).await;
    for uri in ["skill://a/b/c.md", "skill://a", "skill://b/SKILL.md", "skill://a/b/../SKILL.md"] {
        let get = modern(request(1, "skills/get", json!({"uri": uri})));
        assert_error(&wire.call(get).await, -32602, "Unknown skill");
    }
    for uri in ["skill://a/SKILL.md", "skill://a/c", "skill://a/..", "file:///"] {
        let read = modern(request(1, "resources/directory/read", json!({"uri": uri})));
        assert_error(&wire.call(read).await, -32602, "not a directory");
    }
    assert_error(&wire.call(modern(request(1, "skills/get", json!({})))).await, -32602, "uri");
}

#[tokio::test]
async fn a_server_with_no_skills_declares_none_and_may_answer_their_methods_itself() {
    let mut wire = Wire::to(Server::new("s", "1")).await;
    let discovered = wire.call(modern(request(1, "server/discover", json!({})))).await;
    assert_eq!(discovered["result"]["capabilities"]["extensions"], Value::Null);
    assert_error(&wire.call(modern(request(1, "skills/list", json!({})))).await, -32601, "");

    let own = Server::new("s", "1")
        .declare_extension(Skill::EXTENSION, Default::default())
        .method("skills/list", async |_, ()| {
            Ok(json!({"skills": [entry("own", &[("SKILL.md", "")])]}))
        });
    assert_eq!(skill_uris(&connect(own, pinned(MODERN)).await).await, ["skill://own/SKILL.md"]);
}

#[tokio::test]
async fn a_nested_skill_is_listed_alone_and_among_the_files_of_the_outer_one() {
    let server =
        with_files("s", &["README.md", "team/a/SKILL.md", "team/a/b/SKILL.md", "team/a/b/c"]);
    let client = connect(server, pinned(MODERN)).await;
    let skills = client.list_skills().await.unwrap();
    let all = ["skill://team/a/SKILL.md", "skill://team/a/b/SKILL.md", "skill://team/a/b/c"];
    assert_eq!(skills.iter().map(file_uris).collect::<Vec<_>>(), [&all[..], &all[1..]]);
    assert_is_from(&client, &skills[0], "s").await;
    assert_eq!(resource_uris(&client).await, all);
    assert_eq!(children(&client, "skill://team").await, ["skill://team/a"]);
}

#[tokio::test]
async fn a_file_with_any_name_has_a_uri_that_reads_it() {
    let names = ["café menu.txt", "100%.md", "a#b?.md", "logo@2x [old].svg", "%2e%2e", "a+b.ts"];
    let mut paths = names.map(|name| format!("my team@home/a/{name}")).to_vec();
    paths.push("my team@home/a/SKILL.md".into());
    let server = with_files("s", &paths.iter().map(String::as_str).collect::<Vec<_>>());
    let client = connect(server, pinned(MODERN)).await;
    let skill = client.get_skill("skill://my team%40home/a/SKILL.md").await.unwrap();
    assert!(
        skill
            .files()
            .iter()
            .all(|file| file.uri.is_ascii() && !file.uri.contains([' ', '#', '?', '[']))
    );
    for name in names {
        assert_eq!(client.read_skill_file(&skill, name).await.unwrap().path, name);
    }
    let link = client.read_skill_file(&skill, "./x/../caf%C3%A9%20menu.txt#top").await.unwrap();
    assert_eq!(link.path, "café menu.txt");
}

#[tokio::test]
async fn skills_and_directories_come_in_pages() {
    let paths = ["a/1", "a/2/x", "a/2/y", "a/3", "a/SKILL.md", "b/SKILL.md", "c/SKILL.md"];
    let server = with_files("s", &paths).page_size(2);
    let mut wire = Wire::to(server.clone()).await;
    let first = wire.call(modern(request(1, "skills/list", json!({})))).await;
    assert_eq!(first["result"]["skills"].as_array().unwrap().len(), 2);
    let stale = modern(request(1, "skills/list", json!({"cursor": "elsewhere"})));
    assert_error(&wire.call(stale).await, -32602, "cursor");
    let first = wire
        .call(modern(request(1, "resources/directory/read", json!({"uri": "skill://a"}))))
        .await;
    assert_eq!(first["result"]["resources"].as_array().unwrap().len(), 2);

    for (caller, served) in ERAS {
        let client = connect(relay(server.clone(), served).0, pinned(caller)).await;
        let skills = client.list_skills().await.unwrap();
        assert_eq!(skills.iter().map(|skill| skill.files().len()).collect::<Vec<_>>(), [5, 1, 1]);
        assert_is_from(&client, &skills[0], "s").await;
        assert_eq!(
            children(&client, "skill://a").await,
            ["skill://a/1", "skill://a/2", "skill://a/3", "skill://a/SKILL.md"]
        );
    }
}

#[tokio::test]
async fn a_page_of_large_skills_ends_at_about_a_megabyte() {
    let mut files = Vec::new();
    for skill in 0..20 {
        files.push((format!("s{skill}/SKILL.md"), skill_md(&format!("s{skill}"), "")));
        files.extend((1..512).map(|file| (format!("s{skill}/{file}"), String::new())));
    }
    let server = Server::new("s", "1").embedded_skills(files);
    let page =
        Wire::to(server.clone()).await.call(modern(request(1, "skills/list", json!({})))).await;
    assert!(page["result"]["nextCursor"].is_string() && page.to_string().len() < 1_200_000);
    assert_eq!(skill_uris(&connect(server, pinned(MODERN)).await).await.len(), 20);
}

#[tokio::test]
async fn a_hidden_skill_is_neither_listed_got_nor_read_also_as_a_part() {
    let paths = ["open/SKILL.md", "open/private/pay.csv", "secret/SKILL.md", "secret/a/plan.md"];
    let shows = |resource: &Resource| resource.name != "secret" && resource.name != "pay.csv";
    let filtered = || with_files("s", &paths).filter_resources(move |_, resource| shows(resource));
    let whole = || Server::new("whole", "1");
    for server in [
        filtered(),
        whole().nest("part", filtered()),
        whole()
            .merge(with_files("s", &paths))
            .filter_resources_async(move |_, resource| async move { Ok(shows(&resource)) }),
    ] {
        let client = connect(server, pinned(MODERN)).await;
        let skills = client.list_skills().await.unwrap();
        assert_eq!(skills.iter().map(file_uris).collect::<Vec<_>>(), [["skill://open/SKILL.md"]]);
        assert_is_from(&client, &skills[0], "s").await;
        assert_eq!(resource_uris(&client).await, ["skill://open/SKILL.md"]);
        assert_eq!(children(&client, "skill://open").await, ["skill://open/SKILL.md"]);

        let get = client.get_skill("skill://%73ecret/SKILL.md").await;
        assert_fails(get, ErrorKind::Peer, &["Unknown skill"]);
        for directory in ["skill://secret", "skill://secret/a", "skill://open/private"] {
            assert_fails(
                client.read_directory(directory).await,
                ErrorKind::Peer,
                &["not a directory"],
            );
        }
        for path in &paths[1..] {
            let read = client.read_resource(&format!("skill://{path}")).await;
            assert_fails(read, ErrorKind::Peer, &["not found"]);
        }
    }
}

#[tokio::test]
async fn merged_servers_offer_all_their_skills_unless_two_have_one_uri() {
    let whole = || with_files("whole", &["a/SKILL.md"]);
    let server = whole().nest("part", with_files("part", &["b/SKILL.md", "b/c"]));
    let client = connect(server, pinned(LEGACY)).await;
    let skills = client.list_skills().await.unwrap();
    assert_is_from(&client, &skills[0], "whole").await;
    assert_is_from(&client, &skills[1], "part").await;

    let clashing = whole().merge(with_files("part", &["a/SKILL.md"]));
    assert_fails(Endpoint::new(clashing), ErrorKind::Config, &["skill://a/SKILL.md", "twice"]);
}

#[tokio::test]
async fn removing_a_skill_md_removes_its_skill_also_from_a_whole() {
    let part = with_files("part", &["a/SKILL.md", "a/b/SKILL.md", "a/c", "ab/SKILL.md"]);
    let client = connect(Server::new("whole", "1").merge(part.clone()), pinned(MODERN)).await;
    assert!(part.remove_resource("skill://a/SKILL.md"));
    assert_eq!(skill_uris(&client).await, ["skill://ab/SKILL.md"]);
    assert_eq!(resource_uris(&client).await, ["skill://ab/SKILL.md"]);
}
