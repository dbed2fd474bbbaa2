//! Clones of a server, and middleware that ends what it is part of.

use mcp_core::{ErrorKind, Session, protocol::Tool};
use mcp_transports::Server;

use crate::*;

#[tokio::test]
async fn a_tool_that_is_added_behind_a_filter_is_filtered_on_every_clone() {
    fn hide(_: &Context, tool: &Tool) -> bool {
        tool.name != "secret"
    }
    let ways: [fn(Server) -> Server; 3] = [
        |clone| clone.filter_tools(hide).tool("secret", "", |_, ()| async {}),
        |clone| clone.tool("secret", "", |_, ()| async {}).filter_tools(hide),
        |clone| {
            let clone = clone.filter_tools(hide);
            clone.clone().add_tool(Tool::new("secret"), |_, ()| async {}).unwrap();
            clone
        },
    ];
    for (way, add) in WAYS.into_iter().flat_map(|way| ways.map(|add| (way, add))) {
        let base = Server::new("s", "1").tool("open", "", |_, ()| async {});
        let filtered = add(base.clone());
        for server in [base, filtered] {
            let client = client_of(server, way, ClientConfig::new()).await;
            let tools = client.list_tools().await.unwrap();
            assert_eq!(tools.iter().map(|it| &*it.name).collect::<Vec<_>>(), ["open"], "{way:?}");
            assert_fails(client.call_tool("secret", ()).await, ErrorKind::Peer, &["secret"]);
        }
    }
}

#[tokio::test]
async fn a_filter_on_one_clone_leaves_the_common_tools_to_the_others() {
    let all = Server::new("s", "1").tool("admin", "", |_, ()| async { "done" });
    let none = all.clone().filter_tools(|_, _| false);
    for way in WAYS {
        let tools = async |server: &Server| {
            client_of(server.clone(), way, ClientConfig::new())
                .await
                .list_tools()
                .await
                .unwrap()
                .len()
        };
        assert_eq!((tools(&all).await, tools(&none).await), (1, 0));
    }
}

/// A deadlock would block the runtime's threads, so the test watches from one of its own.
#[test]
fn middleware_can_close_the_session_during_a_listen() {
    let (done, finished) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            for way in WAYS {
                close_during_listen(way).await;
            }
        });
        done.send(()).unwrap();
    });
    finished.recv_timeout(std::time::Duration::from_secs(90)).unwrap();
}

async fn close_during_listen((revision, via): (&str, Via)) {
    // A modern call names no session, but in memory it has come over one.
    let latest = Arc::new(Mutex::new(None::<Arc<dyn Session>>));
    let opened = latest.clone();
    let handler = sample::server().around(move |request, cx, next| {
        let latest = latest.lock().unwrap().clone();
        async move {
            if *request.method() != Method::LISTEN {
                return next.call(request, cx).await;
            }
            if let Some(session) = cx.session().or(latest) {
                session.close().await?;
            }
            Err(Error::invalid_request("No listening"))
        }
    });
    let (report, mut closed) = tokio::sync::mpsc::unbounded_channel();
    let config = EndpointConfig::new()
        .on_session_open(move |session| *opened.lock().unwrap() = Some(session.clone()))
        .on_session_close(move |_| _ = report.send(()));
    let transport = via.transport(Endpoint::with_config(handler, config).unwrap()).await;
    // A legacy session listens from its start, and so may end before the handshake has.
    let config = ClientConfig::new().protocol(revision.parse().unwrap());
    let client = Client::connect_with(vec![transport], config).await;
    if revision == MODERN {
        assert!(client.as_ref().unwrap().changes().await.is_err());
    }
    if (revision, via) != (MODERN, Via::Http) {
        closed.recv().await.unwrap();
    }
}
