//! A merge gives names that model APIs accept, and each leads back to its own entry.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use mcp_core::{
    Caller, Context, Endpoint, Error, ErrorKind, Handler, Method, Offer, OfferKind, Reply,
    memory::InMemory,
    protocol::{CompleteParams, Implementation, Resource},
};
use mcp_test_support::*;
use mcp_transports::{Client, Merged, Server, Started, tasks::Tasks};
use tokio::time::sleep;

use crate::{connect, pinned};

const LONG_PART: &str = "a-part-whose-name-is-far-longer-than-most";

/// A part with no outline, whose tools and prompts have the names that `names_for` gives for each caller. Whatever it
/// is asked for, it answers with `label` and the name that it got.
fn part(
    label: &'static str,
    names_for: impl Fn(&Context) -> Vec<String> + Send + Sync + 'static,
) -> impl Handler {
    Server::new("s", "1").around(move |request, cx, next| {
        let entries: Vec<_> = names_for(&cx)
            .iter()
            .map(|name| json!({"name": name, "inputSchema": {"type": "object"}}))
            .collect();
        async move {
            let params: Value = request.params()?;
            let name = params["name"].as_str().or(params["ref"]["name"].as_str());
            let answer = format!("{label} {}", name.unwrap_or_default());
            let content = json!({"type": "text", "text": answer});
            Reply::new(&match *request.method() {
                Method::TOOLS_LIST => json!({"tools": entries}),
                Method::PROMPTS_LIST => json!({"prompts": entries}),
                Method::TOOLS_CALL => json!({"content": [content]}),
                Method::PROMPTS_GET => json!({"messages": [{"role": "user", "content": content}]}),
                Method::COMPLETE => json!({"completion": {"values": [answer]}}),
                _ => return next.call(request, cx).await,
            })
        }
    })
}

fn part_with(label: &'static str, names: &[&str]) -> impl Handler + use<> {
    let names: Vec<String> = names.iter().map(|name| name.to_string()).collect();
    part(label, move |_| names.clone())
}

/// Counts the `tools/list` requests that reach `handler`.
fn counting_lists(handler: impl Handler, lists: Arc<AtomicU32>) -> impl Handler {
    handler.around(move |request, cx, next| {
        lists.fetch_add((*request.method() == Method::TOOLS_LIST).into(), SeqCst);
        async move { next.call(request, cx).await }
    })
}

fn merge_of(name: &str, handler: impl Handler) -> Merged {
    let merged = Merged::new("whole", "1");
    merged.insert(name, handler).unwrap();
    merged
}

async fn tools(client: &Client) -> Vec<String> {
    client.list_tools().await.unwrap().into_iter().map(|tool| tool.name).collect()
}

async fn answer(client: &Client, tool: &str) -> String {
    client.call_tool(tool, ()).await.unwrap().text()
}

#[tokio::test]
async fn every_name_is_accepted_by_models_and_leads_back_also_after_a_restart() {
    let long = "x".repeat(70);
    let longer = "x".repeat(71);
    let own_names = [
        "plain",
        "get_user",
        "get.user",
        "files/read",
        "查找",
        "twenty-five-letters-long1",
        &long,
        &longer,
    ];
    let part_names = ["地图", "my server", "my_server", "a__b", "a", "1st", LONG_PART];
    let start = || {
        let merged = Merged::new("whole", "1");
        for name in part_names {
            merged.insert(name, part_with(name, &own_names)).unwrap();
        }
        merged
    };
    for revision in [MODERN, LEGACY] {
        let merged = start();
        let lister = connect(merged.clone(), pinned(revision)).await;
        let listed = tools(&lister).await;
        let prompts = lister.list_prompts().await.unwrap();
        assert!(prompts.iter().map(|prompt| &prompt.name).eq(&listed));
        assert_eq!(BTreeSet::from_iter(&listed).len(), part_names.len() * own_names.len());
        for unchanged in ["a__plain", "my_server__get_user", &format!("{LONG_PART}__plain")] {
            assert!(listed.iter().any(|name| name == unchanged), "{unchanged} in {listed:?}");
        }

        for (index, name) in listed.iter().enumerate() {
            let is_accepted = |sign: char| sign.is_ascii_alphanumeric() || "_-".contains(sign);
            assert!(name.len() <= 64 && name.chars().all(is_accepted), "{name}");
            let part_name = merged.part_of(name).unwrap();
            let expected = format!("{part_name} {}", own_names[index % own_names.len()]);
            assert_eq!(answer(&lister, name).await, expected);

            let restarted = connect(start(), pinned(revision)).await;
            assert_eq!(answer(&restarted, name).await, expected);
            let prompt = restarted.get_prompt(name, &[]).await.unwrap();
            assert_eq!(json!(prompt.messages[0].content)["text"], expected);

            let restarted = connect(start(), pinned(revision)).await;
            let params = json!({"ref": {"type": "ref/prompt", "name": name}, "argument": {"name": "a", "value": ""}});
            let params: CompleteParams = serde_json::from_str(&params.to_string()).unwrap();
            assert_eq!(restarted.complete(params).await.unwrap().completion.values, [expected]);
        }
    }
}

#[tokio::test]
async fn a_prefix_never_passes_to_another_part() {
    let merged = merge_of("my server", part_with("spaced", &["t"]));
    let client = connect(merged.clone(), pinned(MODERN).cache(false)).await;
    let spaced = tools(&client).await.remove(0);

    merged.insert("my_server", part_with("plain", &["t"])).unwrap();
    merged.insert("my server", part_with("replaced", &["t"])).unwrap();
    assert_eq!(tools(&client).await, [&spaced, "my_server__t"]);
    assert_eq!(answer(&client, &spaced).await, "replaced t");
    assert_eq!(answer(&client, "my_server__t").await, "plain t");

    let prefix = spaced.strip_suffix("__t").unwrap();
    assert_fails(merged.insert(prefix, ()), ErrorKind::Config, &["my server", "prefix"]);

    assert!(merged.remove("my server"));
    merged.insert("my.server", part_with("dotted", &["t"])).unwrap();
    assert_eq!(merged.part_of(&spaced), None);
    assert_fails(client.call_tool(&spaced, ()).await, ErrorKind::Peer, &["Unknown tool"]);

    let other_order = merge_of("my_server", part_with("plain", &["t"]));
    other_order.insert("my server", part_with("spaced", &["t"])).unwrap();
    assert_eq!(answer(&connect(other_order, pinned(MODERN)).await, &spaced).await, "spaced t");
}

#[tokio::test]
async fn a_filter_goes_by_the_inserted_name_and_tasks_and_aliases_by_the_prefix() {
    let merged = Merged::new("whole", "1").filter(|_: &Context, name| name != "not shown");
    for name in ["a__b", "not shown", "地图/v2"] {
        let server = Server::new("s", "1")
            .tool("who", "", move |_, ()| async move { name })
            .resource(Resource::new("both://it", "it"), move |_| async move { name });
        merged.insert(name, Tasks::new(server).always("who")).unwrap();
    }
    let client = connect(merged, pinned(MODERN)).await;
    let listed = tools(&client).await;
    let resources = client.list_resources().await.unwrap();
    assert_eq!((listed.len(), resources.len()), (2, 2));
    for (index, name) in ["a__b", "地图/v2"].into_iter().enumerate() {
        let started = client.call_tool(&listed[index], ()).start().await;
        let Ok(Started::Task(task)) = started else { panic!("{started:?}") };
        assert_eq!(client.wait_for_task(&task.task_id).await.unwrap().text(), name);
        let read = client.read_resource(&resources[index].uri).await.unwrap();
        assert_eq!(read.contents[0].text.as_deref(), Some(name));
    }
}

#[tokio::test(start_paused = true)]
async fn a_part_is_listed_only_when_a_name_is_in_doubt_and_then_once() {
    for revision in [MODERN, LEGACY] {
        let lists = Arc::new(AtomicU32::new(0));
        let handler =
            counting_lists(part_with("p", &["plain", "get.user", "set_user"]), lists.clone());
        let client = connect(merge_of("p", handler), pinned(revision)).await;
        assert_eq!(answer(&client, "p__plain").await, "p plain");
        assert_eq!(lists.load(SeqCst), 0);
        for _ in 0..3 {
            assert_eq!(answer(&client, "p__get_user").await, "p get.user");
            assert_eq!(answer(&client, "p__set_user").await, "p set_user");
        }
        assert_eq!(lists.load(SeqCst), 1);
        for _ in 0..3 {
            assert_eq!(answer(&client, "p__not_listed").await, "p not_listed");
            assert_eq!(answer(&client, "p__nor_this").await, "p nor_this");
        }
        assert_eq!(lists.load(SeqCst), 3);

        sleep(Duration::from_secs(601)).await;
        assert_eq!(answer(&client, "p__get_user").await, "p get.user");
        assert_eq!(lists.load(SeqCst), 4);
    }
}

#[tokio::test]
async fn a_list_too_long_to_remember_still_leads_each_call_to_its_entry() {
    let lists = Arc::new(AtomicU32::new(0));
    let padding = "x".repeat(1 << 20);
    let own_names: Vec<String> = (0..9).map(|number| format!("{number}{padding}")).collect();
    let first = own_names[0].clone();
    let handler = counting_lists(part("p", move |_| own_names.clone()), lists.clone());
    let client = connect(merge_of("p", handler), pinned(MODERN)).await;
    let name = tools(&client).await.remove(0);
    for _ in 0..2 {
        assert!(answer(&client, &name).await == format!("p {first}"));
    }
    assert_eq!(lists.load(SeqCst), 2, "the first name was forgotten, and learnt again once");
}

#[tokio::test(start_paused = true)]
async fn a_part_whose_list_fails_or_hangs_is_still_called_by_its_own_names() {
    for delay in [Duration::ZERO, Duration::from_secs(3600)] {
        let broken = part_with("p", &[]).around(move |request, cx, next| async move {
            if *request.method() == Method::TOOLS_LIST {
                sleep(delay).await;
                return Err(Error::other("no"));
            }
            next.call(request, cx).await
        });
        let lists = Arc::new(AtomicU32::new(0));
        let merged = merge_of("p", counting_lists(broken, lists.clone()));
        let client = connect(merged, pinned(MODERN)).await;
        for _ in 0..2 {
            assert_eq!(answer(&client, "p__get_user").await, "p get_user");
        }
        assert_eq!(lists.load(SeqCst), 1);
    }
}

#[tokio::test]
async fn one_callers_list_does_not_misroute_anothers_call() {
    // Callers differ by identity, by session, or by nothing that the merge knows of.
    for (revision, has_identity) in [(MODERN, true), (LEGACY, false), (MODERN, false)] {
        let own_names = |cx: &Context| cx.client_info().map(|info| info.name).into_iter().collect();
        let endpoint = Endpoint::new(merge_of("p", part("p", own_names))).unwrap();
        let client_with_tool = async |own_name: &str| {
            let mut transport = InMemory::new(endpoint.clone());
            if has_identity {
                transport = transport.caller(Caller::new(own_name));
            }
            let config = pinned(revision).info(Implementation::new(own_name, "1"));
            Client::connect_with(vec![Box::new(transport)], config).await.unwrap()
        };
        let dotted = client_with_tool("get.user").await;
        let plain = client_with_tool("get_user").await;
        assert_eq!(tools(&dotted).await, ["p__get_user"]);
        if revision == MODERN && !has_identity {
            assert_eq!(tools(&plain).await, ["p__get_user"]);
        }
        for _ in 0..2 {
            assert_eq!(answer(&plain, "p__get_user").await, "p get_user");
            assert_eq!(answer(&dotted, "p__get_user").await, "p get.user");
        }
    }
}

#[tokio::test]
async fn rules_use_the_listed_name_and_no_other_spelling_reaches_the_entry() {
    let server = Server::new("s", "1")
        .tool("get.user", "", async |_, ()| "dotted")
        .tool("get_user", "", async |_, ()| "plain")
        .tool("now", "", async |_, ()| "noon")
        .filter_tools(|_, tool| tool.name != "get_user");
    let merged = merge_of(LONG_PART, server);
    let client = connect(merged.clone(), pinned(MODERN)).await;
    let listed = tools(&client).await;
    for name in &listed {
        assert_eq!(merged.outline().has(&Offer::new(OfferKind::Tool, name)), Some(true), "{name}");
    }
    assert_eq!(answer(&client, &listed[0]).await, "dotted");

    let (short_prefix, _) = listed[0].split_once("__").unwrap();
    assert_ne!(short_prefix, LONG_PART);
    for name in [format!("{LONG_PART}__get.user"), format!("{short_prefix}__now")] {
        assert_fails(client.call_tool(&name, ()).await, ErrorKind::Peer, &["Unknown tool"]);
    }
}

#[tokio::test]
async fn a_name_that_models_refuse_reaches_only_an_entry_that_is_not_listed() {
    let client = connect(merge_of("p", part_with("p", &["get.user"])), pinned(MODERN)).await;
    assert_fails(client.call_tool("p__get.user", ()).await, ErrorKind::Peer, &["Unknown tool"]);
    assert_eq!(answer(&client, "p__not.listed").await, "p not.listed");
}

#[tokio::test(start_paused = true)]
async fn a_name_that_was_listed_can_be_called_while_the_list_hangs() {
    let lists = Arc::new(AtomicU32::new(0));
    let listing_once = part_with("git", &["log.all"]).around(move |request, cx, next| {
        let hangs = *request.method() == Method::TOOLS_LIST && lists.fetch_add(1, SeqCst) > 0;
        async move {
            if hangs {
                std::future::pending::<()>().await;
            }
            next.call(request, cx).await
        }
    });
    let client = connect(merge_of("git", listing_once), pinned(MODERN)).await;
    client.list_tools().await.unwrap();
    sleep(Duration::from_secs(3600)).await;

    let began = tokio::time::Instant::now();
    for _ in 0..5 {
        assert_eq!(client.call_tool("git__log_all", ()).await.unwrap().text(), "git log.all");
    }
    assert!(began.elapsed() < Duration::from_secs(2));
}

#[tokio::test(start_paused = true)]
async fn task_ids_and_aliases_have_the_name_of_their_part() {
    for name in ["my.server", "1password"] {
        let server = Server::new("s", "1")
            .tool("slow", "", async |_, ()| sleep(Duration::from_secs(60)).await)
            .resource(Resource::new("a://x", "x"), async |_| "found");
        let merged = merge_of(name, Tasks::new(server).always("slow"));
        merged
            .insert("0", Server::new("s", "1").resource(Resource::new("a://x", "x"), async |_| ""))
            .unwrap();
        let client = connect(merged, pinned(MODERN)).await;

        let tool = client.list_tools().await.unwrap().remove(0).name;
        let Ok(Started::Task(task)) = client.call_tool(&tool, ()).start().await else { panic!() };
        assert!(task.task_id.starts_with(&format!("{name}__")), "{}", task.task_id);
        client.wait_for_task(&task.task_id).await.unwrap();

        let alias = format!("merged://{name}/a://x");
        assert!(client.list_resources().await.unwrap().iter().any(|listed| listed.uri == alias));
        client.read_resource(&alias).await.unwrap();
    }
}
