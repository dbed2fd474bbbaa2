//! Skills through a merge, where two parts may have one URI.

use mcp_transports::{Caller, Endpoint, ErrorKind, Method, memory::InMemory, protocol::Resource};

use crate::*;

fn first() -> Server {
    with_files("first", &["both/SKILL.md", "both/notes.md", "one/SKILL.md"])
}

fn second() -> Server {
    with_files("second", &["both/SKILL.md", "both/more/extra.md", "both/notes.md", "two/SKILL.md"])
}

/// A server that has its skills in no list of resources, and a template that fits all skills, as TypeScript's have.
fn unlisting(name: &'static str, entry: Value) -> impl Handler {
    Foreign(move |method: &str, params: Value| match method {
        "skills/list" => Some(json!({"skills": [entry]})),
        "skills/get" => Some(json!({"skill": entry})),
        "resources/templates/list" => Some(
            json!({"resourceTemplates": [{"uriTemplate": "skill://{+path}", "name": "skills"}]}),
        ),
        "resources/read" => Some(contents(&params, name)),
        _ => None,
    })
}

#[tokio::test(start_paused = true)]
async fn a_skill_whose_uri_another_part_has_gets_aliases_for_all_its_files() {
    for (caller, served) in ERAS {
        let replica = async || {
            connect(merge(&[("a", &first()), ("b", &second())], served), pinned(caller)).await
        };
        let client = replica().await;
        let skills = client.list_skills().await.unwrap();
        assert_eq!(
            skill_uris(&client).await,
            [
                "skill://both/SKILL.md",
                "skill://one/SKILL.md",
                "merged://b/skill://both/SKILL.md",
                "skill://two/SKILL.md"
            ]
        );
        for (skill, server) in skills.iter().zip(["first", "first", "second", "second"]) {
            assert_is_from(&client, skill, server).await;
            // A replica that has listed nothing agrees.
            assert_is_from(&replica().await, skill, server).await;
            assert_eq!(replica().await.get_skill(&skill.uri).await.unwrap(), *skill);
        }
        assert_eq!(
            children(&client, "skill://both").await,
            ["skill://both/SKILL.md", "skill://both/notes.md"]
        );
        assert_eq!(
            children(&replica().await, "merged://b/skill://both/more").await,
            ["merged://b/skill://both/more/extra.md"]
        );
        // The second part's file does not appear in the first part's skill.
        assert!(client.read_resource("skill://both/more/extra.md").await.is_err());
        let listed = resource_uris(&replica().await).await;
        assert!(
            file_uris(&skills[2]).iter().all(|uri| listed.iter().any(|other| other == uri)),
            "{listed:?}"
        );
        let unknown = client.get_skill("skill://none/SKILL.md").await;
        assert_fails(unknown, ErrorKind::Peer, &["Unknown skill"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_skill_gets_aliases_if_another_part_has_one_of_its_files_as_a_plain_resource() {
    let plain = Server::new("plain", "1")
        .resource(Resource::new("skill://both/notes.md", "n"), async |_| "plain");
    let client = connect(merge(&[("a", &plain), ("b", &second())], MODERN), pinned(MODERN)).await;
    let skill = client.list_skills().await.unwrap().remove(0);
    assert_eq!(skill.uri, "merged://b/skill://both/SKILL.md");
    assert_is_from(&client, &skill, "second").await;
    assert_fails(client.get_skill("skill://both/SKILL.md").await, ErrorKind::Peer, &[&skill.uri]);
}

#[tokio::test(start_paused = true)]
async fn the_aliases_of_a_merge_within_a_merge_still_verify() {
    let outer = merge(&[("a", &first())], MODERN);
    outer
        .insert(
            "b",
            merge(&[("a", &with_files("inner", &["both/SKILL.md"])), ("b", &second())], LEGACY),
        )
        .unwrap();
    let client = connect(outer, pinned(MODERN)).await;
    let skills = client.list_skills().await.unwrap();
    assert_eq!(skills.len(), 5);
    for (skill, server) in skills.iter().zip(["first", "first", "inner", "second", "second"]) {
        assert_is_from(&client, skill, server).await;
    }
}

#[tokio::test(start_paused = true)]
async fn files_that_only_an_entry_lists_lead_to_its_part_and_make_its_directories() {
    let merged = Merged::new("whole", "1");
    for name in ["a", "b"] {
        merged
            .insert(name, unlisting(name, entry(name, &[("SKILL.md", name), ("x/y.md", name)])))
            .unwrap();
    }
    let mut dynamic = entry("c", &[]);
    dynamic["resources"] = "dynamic".into();
    merged.insert("c", unlisting("c", dynamic)).unwrap();
    let client = connect(merged, pinned(MODERN)).await;
    client.list_resources().await.unwrap();
    client.list_resource_templates().await.unwrap();
    for name in ["b", "a", "c"] {
        let read = client.read_resource(&format!("skill://{name}/x/y.md")).await.unwrap();
        assert_eq!(read.contents[0].text.as_deref(), Some(name));
    }
    assert_eq!(children(&client, "skill://b").await, ["skill://b/SKILL.md", "skill://b/x"]);
    assert_eq!(children(&client, "skill://b/x").await, ["skill://b/x/y.md"]);
    assert_fails(
        client.read_directory("skill://b/SKILL.md").await,
        ErrorKind::Peer,
        &["not a directory"],
    );
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_hosts_would_refuse_is_left_out_of_the_merged_list() {
    let mut invalid = entry("odd", &[("SKILL.md", "")]);
    invalid["frontmatter"]["metadata"] = json!({"version": 1});
    let merged = merge(&[("a", &first())], MODERN);
    merged.insert("b", unlisting("b", invalid)).unwrap();
    let client = connect(merged, pinned(MODERN)).await;
    assert_eq!(skill_uris(&client).await, ["skill://both/SKILL.md", "skill://one/SKILL.md"]);
}

#[tokio::test(start_paused = true)]
async fn an_alias_gets_past_neither_a_filter_of_parts_nor_a_rule_in_front() {
    let parts = || merge(&[("a", &first()), ("b", &second())], MODERN);
    let client = connect(parts().filter(|_, name| name == "a"), pinned(MODERN)).await;
    assert_eq!(skill_uris(&client).await.len(), 2);
    assert!(client.get_skill("merged://b/skill://two/SKILL.md").await.is_err());
    assert!(client.read_directory("merged://b/skill://two").await.is_err());

    let guarded = parts().around(async |request, cx, next| {
        if *request.method() == Method::RESOURCES_READ
            && request.name().unwrap().starts_with("skill://two/")
        {
            return Err(Error::invalid_params("Denied"));
        }
        next.call(request, cx).await
    });
    let client = connect(guarded, pinned(MODERN)).await;
    assert!(client.read_resource("merged://b/skill://two/SKILL.md").await.is_err());
    assert!(client.get_skill("merged://b/skill://two/SKILL.md").await.is_err());
}

fn with_plain_resource(uri: &str) -> Server {
    Server::new("plain", "1").resource(Resource::new(uri, "n"), async |_| "plain")
}

#[tokio::test(start_paused = true)]
async fn no_other_part_supplies_a_file_of_a_dynamic_skill() {
    let mut dynamic = entry("daily", &[]);
    dynamic["resources"] = "dynamic".into();
    for (owner, other) in [("a", "b"), ("b", "a")] {
        let replica = async || {
            let merged = merge(&[(other, &with_plain_resource("skill://daily/steps.md"))], MODERN);
            merged.insert(owner, unlisting(owner, dynamic.clone())).unwrap();
            connect(merged, pinned(MODERN)).await
        };
        let client = replica().await;
        let listed = resource_uris(&client).await.remove(0);
        let skill = client.list_skills().await.unwrap().remove(0);
        for client in [client, replica().await] {
            let steps = client.read_skill_file(&skill, "steps.md").await.unwrap();
            assert_eq!(steps.text(), Some(owner));
            assert_eq!(client.get_skill(&skill.uri).await.unwrap(), skill);
            let plain = client.read_resource(&listed).await.unwrap();
            assert_eq!(plain.contents[0].text.as_deref(), Some("plain"));
        }
    }
    let alone = Merged::new("whole", "1");
    alone.insert("a", unlisting("a", dynamic)).unwrap();
    assert_eq!(skill_uris(&connect(alone, pinned(MODERN)).await).await, ["skill://daily/SKILL.md"]);
}

#[tokio::test(start_paused = true)]
async fn a_plain_resource_in_the_skill_of_an_earlier_part_gets_an_alias() {
    let plain = with_plain_resource("skill://one/added.md");
    let client = connect(merge(&[("a", &first()), ("b", &plain)], MODERN), pinned(MODERN)).await;
    assert_eq!(resource_uris(&client).await.pop().unwrap(), "merged://b/skill://one/added.md");
    assert!(client.read_resource("skill://one/added.md").await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_huge_entry_leaves_room_to_remember_the_next_skill() {
    let paths: Vec<String> =
        (0..1500).map(|index| format!("{index}/{}f", "d/".repeat(80))).collect();
    let mut files: Vec<(&str, &str)> = paths.iter().map(|path| (path.as_str(), "b")).collect();
    files.push(("SKILL.md", "b"));
    let entries = json!([entry("huge", &files), entry("small", &[("SKILL.md", "b")])]);
    let part = Foreign(move |method: &str, params: Value| match method {
        "skills/list" => Some(json!({"skills": entries})),
        "resources/read" => Some(contents(&params, "b")),
        _ => None,
    });
    let merged = merge(&[("a", &first())], MODERN);
    merged.insert("b", part).unwrap();
    let client = connect(merged, pinned(MODERN)).await;
    let skills = client.list_skills().await.unwrap();
    assert_eq!(skills[3].uri, "skill://small/SKILL.md");
    assert_eq!(skills[2].uri, "merged://b/skill://huge/SKILL.md");
    let last = client.read_skill_file(&skills[2], &paths[1499]).await.unwrap();
    assert_eq!(last.text(), Some("b"));
}

/// Whether `request` gets a skill or reads a directory whose URI begins with `start`.
fn browses(request: &Request, start: &str) -> bool {
    let params: Value = request.params().unwrap_or_default();
    request.method().is_about_skills()
        && params["uri"].as_str().is_some_and(|uri| uri.starts_with(start))
}

#[tokio::test(start_paused = true)]
async fn an_alias_gets_no_directory_or_entry_that_its_own_uri_would_not() {
    let parts = || merge(&[("a", &first()), ("b", &second())], MODERN);
    let restricted = async |start: &'static str| {
        let caller = Caller::new("ada").restricted(move |_, request| !browses(request, start));
        let transport = InMemory::new(Endpoint::new(parts()).unwrap()).caller(caller);
        Client::connect_with(vec![Box::new(transport)], pinned(MODERN)).await.unwrap()
    };
    let guarded = parts().around(async |request, cx, next| {
        if browses(&request, "skill://two") {
            return Err(Error::invalid_params("Denied"));
        }
        next.call(request, cx).await
    });
    for (client, refused, allowed) in [
        (restricted("skill://two").await, "b/skill://two", "a/skill://one"),
        (restricted("skill://both").await, "b/skill://both", "b/skill://two"),
        (connect(guarded, pinned(MODERN)).await, "b/skill://two", "a/skill://one"),
    ] {
        assert!(client.read_directory(&format!("merged://{refused}")).await.is_err(), "{refused}");
        assert!(client.get_skill(&format!("merged://{refused}/SKILL.md")).await.is_err());
        let skill = client.get_skill(&format!("merged://{allowed}/SKILL.md")).await.unwrap();
        assert_eq!(children(&client, &format!("merged://{allowed}")).await, [skill.uri]);
    }
}
