//! What survives when middleware makes a request or a reply anew.

use std::time::Duration;

use mcp_core::{Caller, Observer, protocol::CacheScope};
use mcp_transports::Server;

use crate::*;

fn rebuilding(inner: impl Handler) -> impl Handler {
    inner.around(|request, cx, next| async move {
        Reply::new(&next.call(request, cx).await?.parse::<Value>()?)
    })
}

#[tokio::test]
async fn a_rebuilt_reply_keeps_its_lifetime_and_server_but_is_not_public() {
    let server = || sample::server().cache_lists(Duration::from_secs(5), CacheScope::Public);
    let passing =
        || server().around(|request, cx, next| async move { next.call(request, cx).await });
    for way in WAYS {
        let handlers: [(Box<dyn Handler>, _); 4] = [
            (Box::new(passing()), "public"),
            (Box::new(relay(server(), MODERN)), "public"),
            (Box::new(rebuilding(server())), "private"),
            (Box::new(rebuilding(relay(server(), MODERN))), "private"),
        ];
        for (handler, scope) in handlers {
            let client = client_of(handler, way, ClientConfig::new()).await;
            assert_eq!(client.server().implementation.unwrap().name, "sample");
            let list: Value = client.request(Method::TOOLS_LIST, ()).await.unwrap();
            let hints = json!([list["ttlMs"], list["cacheScope"]]);
            if way.0 == MODERN {
                assert_eq!(hints, json!([5000, scope]), "{way:?}");
                assert_eq!(list["_meta"]["io.modelcontextprotocol/serverInfo"]["name"], "sample");
            } else {
                assert_eq!(hints, json!([null, null]), "{way:?}");
            }
        }
    }
}

#[derive(Default)]
struct ToolOutcomes(Mutex<Vec<Option<&'static str>>>);

impl Observer for ToolOutcomes {
    fn call_ended(&self, method: &Method, _: Duration, failure: Option<&'static str>) {
        if *method == Method::TOOLS_CALL {
            self.0.lock().unwrap().push(failure);
        }
    }
}

#[tokio::test]
async fn a_rebuilt_tool_error_is_still_counted() {
    for (revision, via) in WAYS {
        let outcomes = Arc::new(ToolOutcomes::default());
        let config = EndpointConfig::new().observer(outcomes.clone());
        let endpoint = Endpoint::with_config(rebuilding(sample::server()), config).unwrap();
        let config = ClientConfig::new().protocol(revision.parse().unwrap());
        let client =
            Client::connect_with(vec![via.transport(endpoint).await], config).await.unwrap();
        assert!(client.call_tool("fail", ()).await.unwrap().failed());
        client.call_tool("echo", json!({"text": ""})).await.unwrap();
        eventually(|| outcomes.0.lock().unwrap().len() == 2).await;
        assert_eq!(*outcomes.0.lock().unwrap(), [Some("tool_error"), None], "{revision} {via:?}");
    }
}

#[tokio::test]
async fn each_layer_sees_the_meta_that_it_was_given() {
    let server = || {
        Server::new("s", "1")
            .tool("t", "", |cx, ()| async move { cx.meta::<String>("x/tenant").unwrap() })
    };
    for way in WAYS {
        let inners: [Box<dyn Handler>; 3] = [
            Box::new(server()),
            Box::new(relay(server(), LEGACY)),
            Box::new(relay(server(), MODERN)),
        ];
        for inner in inners {
            let handler = inner.around(|request, cx, next| async move {
                let mut params: Value = request.params()?;
                let sent = cx.meta::<String>("x/tenant");
                params["_meta"]["x/tenant"] = json!("checked");
                let reply =
                    next.call(Request::new(request.method().clone(), &params)?, cx.clone()).await;
                assert_eq!(cx.meta::<String>("x/tenant"), sent);
                reply
            });
            let client = client_of(handler, way, ClientConfig::new()).await;
            let params = json!({"name": "t", "_meta": {"x/tenant": "claimed"}});
            let result: Value = client.request(Method::TOOLS_CALL, params).await.unwrap();
            assert_eq!(result["content"][0]["text"], "checked", "{way:?}");
        }
    }
}

#[derive(Default)]
struct Refusals(Mutex<Vec<&'static str>>);

impl Observer for Refusals {
    fn refused(&self, kind: &'static str) {
        self.0.lock().unwrap().push(kind);
    }
}

#[tokio::test]
async fn an_unreadable_message_of_a_named_caller_in_memory_is_counted() {
    let refusals = Arc::new(Refusals::default());
    let config = EndpointConfig::new().max_depth(8).observer(refusals.clone());
    let endpoint = Endpoint::with_config(sample::server(), config).unwrap();
    let client = Client::connect(InMemory::new(endpoint).caller(Caller::new("ann"))).await.unwrap();

    let too_deep = json!({"text": [[[[[[[[[[]]]]]]]]]]});
    assert!(client.call_tool("echo", too_deep).await.is_err());
    assert_eq!(refusals.0.lock().unwrap().len(), 1);
}
