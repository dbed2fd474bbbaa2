//! Scopes for single tools, prompts and resources.

use futures::StreamExt;
use mcp_core::{
    Change, Endpoint, Error, ErrorKind, Handler,
    memory::InMemory,
    protocol::{Prompt, Resource, ResourceTemplate, Tool},
};
use mcp_http_auth::ResourceServer;
use mcp_test_support::{sample::Text, *};
use mcp_transport_http::{HttpConfig, StreamableHttp};
use mcp_transports::{Client, ClientConfig, Relay, Server};

use crate::direct;

const RESOURCE: &str = "https://notes.example";

fn notes() -> Server {
    Server::new("notes", "1")
        .tool("refund", "", |_, ()| async { "refunded" })
        .prompt_with(Prompt::new("review"), |_, args: Text| async { args.text })
        .resource(Resource::new("notes://all", "all"), |_| async { "index" })
        .resource_template(
            ResourceTemplate::new("notes://all/private/{text}", "private"),
            |_, args: Text| async { args.text },
        )
        .resource(Resource::new("notes://all/open", "open"), |_| async { "open" })
}

fn settings(issuer: &Issuer) -> ResourceServer {
    ResourceServer::new(RESOURCE, &issuer.url).http(direct())
}

fn mount(handler: impl Handler, settings: ResourceServer) -> Result<StreamableHttp, Error> {
    StreamableHttp::new(Endpoint::new(handler)?, HttpConfig::new().auth(settings.build()?))
}

fn bearer(issuer: &Issuer, scope: &str) -> String {
    format!("Bearer {}", issuer.token(RESOURCE, json!({"scope": scope})))
}

#[tokio::test]
async fn a_rule_that_names_nothing_stops_start_up() {
    let issuer = Issuer::start().await;
    for (settings, causes) in [
        (settings(&issuer).tool_scopes("refnud", ["x"]), ["tool_scopes", "refnud"]),
        (settings(&issuer).tool_scopes("review", ["x"]), ["tool_scopes", "review"]),
        (settings(&issuer).prompt_scopes("Review", ["x"]), ["prompt_scopes", "Review"]),
        (settings(&issuer).resource_scopes("notes://al", ["x"]), ["resource_scopes", "notes://al"]),
    ] {
        assert_fails(mount(notes(), settings).map(drop), ErrorKind::Config, &causes);
    }
    let nested = Server::new("whole", "1").nest("billing", notes());
    let unprefixed = settings(&issuer).tool_scopes("refund", ["x"]);
    assert_fails(mount(nested, unprefixed).map(drop), ErrorKind::Config, &["refund"]);
}

#[tokio::test]
async fn behind_a_relay_a_renamed_tool_is_not_left_unprotected() {
    let issuer = Issuer::start().await;
    for revision in [LEGACY, MODERN] {
        let server = notes();
        let upstream = InMemory::new(Endpoint::new(server.clone()).unwrap());
        let relay = Relay::new(move |config| {
            Client::connect_with(vec![Box::new(upstream.clone())], config)
        });
        let service = mount(relay, settings(&issuer).tool_scopes("refund", ["pay"])).unwrap();
        let http = Http::to_service(service);
        let payer = http.with("authorization", &bearer(&issuer, "pay")).speaking(revision).await;
        let other = http.with("authorization", &bearer(&issuer, "")).speaking(revision).await;
        assert_eq!(text(&payer.call(call(1, "refund", json!({}))).await), "refunded");
        assert_eq!(other.post(call(1, "refund", json!({}))).send().await.status, 403);

        server.remove_tool("refund");
        server.add_tool(Tool::new("pay_back"), |_, ()| async { "refunded" }).unwrap();
        assert_error(&other.call(call(2, "pay_back", json!({}))).await, -32603, "refund");
    }
}

fn guarded(issuer: &Issuer) -> ResourceServer {
    settings(issuer)
        .prompt_scopes("review", ["secrets"])
        .resource_scopes("notes://all/private/{text}", ["secrets"])
}

#[tokio::test]
async fn a_prompt_or_resource_needs_its_scopes_for_all_that_can_be_done_with_it() {
    let issuer = Issuer::start().await;
    let http = Http::to_service(mount(notes(), guarded(&issuer)).unwrap());
    let complete = |reference| {
        let argument = json!({"name": "text", "value": ""});
        request(1, "completion/complete", json!({"ref": reference, "argument": argument}))
    };
    let read = |uri| request(1, "resources/read", json!({"uri": uri}));
    for revision in [LEGACY, MODERN] {
        let follow = match revision {
            LEGACY => request(1, "resources/subscribe", json!({"uri": "notes://all/private/a"})),
            _ => {
                let wanted = json!({"resourceSubscriptions": ["notes://all/private/a"]});
                request(1, "subscriptions/listen", json!({"notifications": wanted}))
            }
        };
        let insider = http.with("authorization", &bearer(&issuer, "secrets"));
        let outsider = http.with("authorization", &bearer(&issuer, "other"));
        let (insider, outsider) =
            (insider.speaking(revision).await, outsider.speaking(revision).await);
        for request in [
            request(1, "prompts/get", json!({"name": "review", "arguments": {"text": "a"}})),
            read("notes://all/private/a"),
            read("notes://all/private/%61"),
            follow,
        ] {
            assert_eq!(insider.post(request.clone()).send().await.status, 200, "{request}");
            outsider.post(request).send().await.assert_refused(403, -32600, "secrets").await;
        }
        for reference in [
            json!({"type": "ref/prompt", "name": "review"}),
            json!({"type": "ref/resource", "uri": "notes://all/private/{text}"}),
        ] {
            assert_eq!(outsider.post(complete(reference)).send().await.status, 403);
        }
        let open = outsider.call(read("notes://all/open")).await;
        assert_eq!(open["result"]["contents"][0]["text"], "open");
    }
}

#[tokio::test]
async fn a_caller_hears_of_no_resource_whose_scopes_it_lacks() {
    let issuer = Issuer::start().await;
    for revision in [LEGACY, MODERN] {
        let server = notes();
        let config = HttpConfig::new().auth(guarded(&issuer).build().unwrap());
        let address = serve_http(Endpoint::new(server.clone()).unwrap(), config).await;
        for (scope, first) in [("secrets", "notes://all/private/a"), ("", "notes://all/open")] {
            let key = direct().header("authorization", bearer(&issuer, scope));
            let config = ClientConfig::new().protocol(revision.parse().unwrap());
            let transport = Box::new(http_transport(address, key));
            let client = Client::connect_with(vec![transport], config).await.unwrap();
            let mut changes = client.changes().await.unwrap();
            client.subscribe("notes://all").await.unwrap();
            server.announce(Change::Resource("notes://all/private/a".into()));
            server.announce(Change::Resource("notes://all/open".into()));
            assert_eq!(within(changes.next()).await, Some(Change::Resource(first.into())));
        }
    }
}

#[tokio::test]
async fn a_setting_that_is_added_to_the_built_auth_takes_no_check_away() {
    let issuer = Issuer::start().await;
    let status = async |auth, scope| {
        let http = Http::to(notes(), HttpConfig::new().auth(auth));
        let http = http.with("authorization", &bearer(&issuer, scope));
        http.post(modern(call(1, "refund", json!({})))).send().await.status
    };
    let paying = settings(&issuer).tool_scopes("refund", ["pay"]).build().unwrap();
    let and_more = paying.scopes("", |_, _| None);
    assert_eq!([status(and_more.clone(), "pay").await, status(and_more, "").await], [200, 403]);

    let bound = settings(&issuer).require_dpop(true).build().unwrap();
    assert_eq!(status(bound.sources([mcp_transport_http::auth::Source::bearer()]), "").await, 401);
}

#[tokio::test]
async fn a_completion_needs_the_scopes_of_every_rule_that_covers_its_template() {
    let issuer = Issuer::start().await;
    let rule = "files://private/{+path}";
    let mut server = Server::new("files", "1");
    for template in [
        rule,
        "files://private/{year}/{name}",
        "files://%70rivate{/name}",
        "files://public/{name}",
        "files://{folder}/{name}",
        "files://{+name}",
    ] {
        let listing = ResourceTemplate::new(template, template);
        server = server.resource_template(listing, |_, _: Value| async { "" });
    }
    let http = Http::to_service(
        mount(server, settings(&issuer).resource_scopes(rule, ["secrets"])).unwrap(),
    );
    let insider = http.with("authorization", &bearer(&issuer, "secrets"));
    let outsider = http.with("authorization", &bearer(&issuer, "other"));
    for (template, folder, typed, is_refused) in [
        ("files://private/{year}/{name}", "", "", true),
        ("files://%70rivate{/name}", "", "", true),
        ("files://{folder}/{name}", "private", "", true),
        ("files://{+name}", "", "private/", true),
        ("files://{folder}/{name}", "public", "", false),
        ("files://public/{name}", "private", "", false),
        ("files://{+name}", "", "public/", false),
    ] {
        let params = json!({
            "ref": {"type": "ref/resource", "uri": template},
            "argument": {"name": "name", "value": typed},
            "context": {"arguments": {"folder": folder}},
        });
        let complete = modern(request(1, "completion/complete", params));
        // This server has nothing to suggest, so all that counts is whether the guard lets the request through.
        let status = outsider.post(complete.clone()).send().await.status;
        assert_eq!(status == 403, is_refused, "{complete}");
        assert_ne!(insider.post(complete).send().await.status, 403);
    }
}

#[tokio::test]
async fn the_scopes_of_a_skill_md_are_needed_for_all_of_its_skill() {
    let issuer = Issuer::start().await;
    let server = Server::new("office", "1").embedded_skills([
        ("pay/SKILL.md", "---\nname: pay\ndescription: d\n---\n"),
        ("pay/tables/rates.csv", ""),
        ("payback/SKILL.md", "---\nname: payback\ndescription: d\n---\n"),
    ]);
    let settings = settings(&issuer).resource_scopes("skill://pay/SKILL.md", ["secrets"]);
    let http = Http::to_service(mount(server, settings).unwrap());
    let insider = http.with("authorization", &bearer(&issuer, "secrets"));
    let outsider = http.with("authorization", &bearer(&issuer, "other"));
    for (method, uri, status) in [
        ("skills/get", "skill://%70ay/SKILL.md", 403),
        ("resources/read", "skill://pay/tables/rates.csv", 403),
        ("resources/directory/read", "skill://pay", 403),
        ("resources/directory/read", "skill://pay/tables/", 403),
        ("skills/get", "skill://payback/SKILL.md", 200),
    ] {
        let request = modern(request(1, method, json!({"uri": uri})));
        assert_eq!(outsider.post(request.clone()).send().await.status, status, "{request}");
        assert!(insider.call(request).await["result"].is_object(), "{uri}");
    }
}
