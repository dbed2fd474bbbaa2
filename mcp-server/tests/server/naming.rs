//! A setting that names nothing stops start-up, or closes the door where that cannot be known.

use std::time::Duration;

use mcp_core::{
    Change, Endpoint, Handler,
    memory::InMemory,
    protocol::{JsonObject, Reference, Resource, ResourceTemplate, Tool},
};
use mcp_test_support::{sample::Text, *};
use mcp_transports::{Client, Merged, Relay, Server, tasks::Tasks};

#[track_caller]
fn assert_stops(handler: impl Handler, causes: &[&str]) {
    assert_fails(Endpoint::new(handler), mcp_core::ErrorKind::Config, causes);
}

fn passing(handler: impl Handler) -> impl Handler {
    handler.around(|request, cx, next| async move { next.call(request, cx).await })
}

#[test]
fn each_setting_for_a_tool_needs_that_tool() {
    let server = sample::server;
    assert_stops(Tasks::new(server()).always("ecko"), &["Tasks::always", "\"ecko\""]);
    assert_stops(Tasks::new(passing(server())).on_demand("Echo"), &["Tasks::on_demand"]);
    assert_stops(Tasks::new(server()).after("ecko", Duration::ZERO), &["Tasks::after"]);
    assert_stops(Tasks::new(server()).always("echo").on_demand("echo"), &["two rules"]);
    assert_stops(server().stateless("ecko"), &["\"ecko\"", "stateless"]);
    assert_stops(server().tool_timeout("ecko", Duration::ZERO), &["\"ecko\""]);

    let nested = || Server::new("s", "1").nest("part", server()).filter_tools(|_, _| false);
    assert_stops(Tasks::new(nested()).always("echo"), &["\"echo\""]);
    Endpoint::new(Tasks::new(nested()).always("part__echo")).unwrap();
}

#[test]
fn a_completion_needs_its_argument() {
    let server = || {
        let template = ResourceTemplate::new("notes://{text}", "notes");
        let server = Server::new("s", "1").prompt("p", "", |_, args: Text| async { args.text });
        server.resource_template(template, |_, args: Text| async { args.text })
    };
    let completing =
        |of: Reference, argument| server().completion(of, argument, |_, _| async { Ok(vec![]) });
    for of in [Reference::prompt("p"), Reference::template("notes://{text}")] {
        assert_stops(completing(of.clone(), "test"), &["\"test\" names no argument"]);
        Endpoint::new(completing(of, "text")).unwrap();
    }
}

#[test]
fn a_tool_needs_the_page_that_it_links_to() {
    let linking = |uri| Tool::new("t").ui(uri);
    let server = || Server::new("s", "1").ui(Resource::new("ui://map", "map"), "<p>");
    let with_templates = server().resource_template(
        ResourceTemplate::new("ui://pages/{text}", "pages"),
        |_, _: Text| async { "" },
    );
    assert_stops(server().tool_with(linking("ui://mop"), |_, ()| async {}), &["ui://mop"]);

    Endpoint::new(with_templates.clone()).unwrap();
    let adding = |uri| with_templates.add_tool(linking(uri), |_, ()| async {});
    assert_fails(adding("ui://mop"), mcp_core::ErrorKind::Config, &["ui://mop"]);
    adding("ui://pages/1").unwrap();
}

#[test]
fn meta_and_ui_give_the_same_tool_in_either_order() {
    let meta = || {
        JsonObject::from_iter([
            ("ui".into(), json!({"visibility": ["app"]})),
            ("x".into(), json!(1)),
        ])
    };
    let tool = Tool::new("t").ui("ui://map").meta(meta());
    assert_eq!(tool, Tool::new("t").meta(meta()).ui("ui://map"));
    assert_eq!(tool.meta.unwrap()["ui"], json!({"visibility": ["app"], "resourceUri": "ui://map"}));
}

#[test]
fn state_of_one_type_is_given_once_to_each_server() {
    assert_stops(Server::new("s", "1").state(1_u8).state(2_u8), &["u8 twice"]);
    let part = Server::new("part", "1").state(1_u8);
    Endpoint::new(Server::new("s", "1").state(2_u8).merge(part)).unwrap();
}

fn relay_to(server: Server) -> Relay {
    let upstream = InMemory::new(Endpoint::new(server).unwrap());
    Relay::new(move |config| Client::connect_with(vec![Box::new(upstream.clone())], config))
}

#[tokio::test]
async fn where_the_tools_are_not_known_none_is_called_until_the_named_one_is_there() {
    for way in WAYS {
        for place in ["here", "behind a relay", "in a merge"] {
            let server = sample::server().page_size(2).expecting(Change::Tools);
            let (handler, prefix): (Box<dyn Handler>, _) = match place {
                "here" => (Box::new(server.clone()), ""),
                "behind a relay" => (Box::new(relay_to(server.clone())), ""),
                _ => {
                    let merged = Merged::new("m", "1");
                    merged.insert("p", relay_to(server.clone())).unwrap();
                    (Box::new(merged), "p__")
                }
            };
            let handler = Tasks::new(handler).on_demand(format!("{prefix}refund"));
            let client = client_of(handler, way, Default::default()).await;
            let call = async |tool| client.call_tool(&format!("{prefix}{tool}"), ()).await;

            assert_fails(
                call("whoami").await,
                mcp_core::ErrorKind::Peer,
                &["refund", "does not list"],
            );
            server.add_tool(Tool::new("refund"), |_, ()| async {}).unwrap();
            assert_eq!(call("whoami").await.unwrap().text(), "nobody", "{way:?} {place}");

            if place != "here" {
                server.remove_tool("refund");
                server.add_tool(Tool::new("pay_back"), |_, ()| async {}).unwrap();
                assert_fails(call("pay_back").await, mcp_core::ErrorKind::Peer, &["refund"]);
            }
        }
    }
}
