//! The service inside an application. The other tests mount it in bare hyper.

use std::time::Duration;

use axum::{Extension, Router, extract::Request, middleware::Next, routing::get};
use mcp_core::{
    Context, Endpoint, Error,
    ask::Form,
    protocol::{ElicitAction, ElicitResult, Progress},
};
use mcp_test_support::*;
use mcp_transport_http::{HttpConfig, StreamableHttp};
use mcp_transports::{Client, ClientConfig, Server, tasks::Tasks};
use tracing::{Instrument, Span};

#[derive(Clone)]
struct User(&'static str);

#[tokio::test]
async fn it_mounts_in_axum_under_a_prefix_and_tools_see_what_layers_found() {
    let server = sample::server().tool("who", "", |cx: Context, ()| async move {
        format!("{} {:?}", cx.extension::<User>().unwrap().0, cx.headers().unwrap()["x-team"])
    });
    let mcp = StreamableHttp::new(Endpoint::new(server).unwrap(), HttpConfig::new()).unwrap();
    let app = Router::new().route("/", get(|| async { "home" })).nest_service("/a/b/mcp", mcp);
    let client = Http::to_app(app.layer(Extension(User("ada")))).await.with("x-team", "blue");

    assert_eq!(client.path("/").get().await.text().await, "home");
    for (path, revision) in [("/a/b/mcp", LEGACY), ("/a/b/mcp/", MODERN)] {
        let client = client.path(path).speaking(revision).await;
        assert_eq!(text(&client.call(call(1, "who", json!({}))).await), "ada \"blue\"");
    }
}

tokio::task_local! {
    static TENANT: &'static str;
}

/// Whether the code runs in the application's span, and whether it has its task-local value.
fn surroundings() -> (bool, bool) {
    use tracing_subscriber::{Registry, registry::LookupSpan};
    let is_in_span = Span::current().with_subscriber(|(id, dispatch)| {
        let span = dispatch.downcast_ref::<Registry>().unwrap().span(id).unwrap();
        span.scope().any(|span| span.name() == "application")
    });
    (is_in_span.unwrap_or(false), TENANT.try_with(|_| ()).is_ok())
}

async fn look_around(cx: Context, (): ()) -> Result<String, Error> {
    let at_first = surroundings();
    tokio::time::sleep(Duration::from_millis(50)).await;
    let when_slow = surroundings();
    cx.progress(Progress::new(1)).await;
    cx.ask("ok", Form::<()>::new("Go on?")).await?;
    Ok(format!("{:?}", [at_first, when_slow, surroundings()]))
}

#[tokio::test]
async fn a_call_has_the_applications_span_from_start_to_end_and_never_its_task_locals() {
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry());
    let server = Server::new("s", "1").tool("call", "", look_around).tool("task", "", look_around);
    let endpoint = Endpoint::new(Tasks::new(server).after("task", Duration::from_millis(20)));
    let config = HttpConfig::new().stream_after(Duration::from_millis(10));
    let app = Router::new()
        .route_service("/mcp", StreamableHttp::new(endpoint.unwrap(), config).unwrap())
        .layer(axum::middleware::from_fn(async |request: Request, next: Next| {
            let work = next.run(request).instrument(tracing::info_span!("application"));
            TENANT.scope("blue", work).await
        }));
    let address = Http::to_app(app).await.address();

    for revision in [LEGACY, MODERN] {
        let config = ClientConfig::new()
            .protocol(revision.parse().unwrap())
            .on_form(|_| async { Ok(ElicitResult::new(ElicitAction::Decline)) });
        let transport = Box::new(http_transport(address, Default::default()));
        let client = Client::connect_with(vec![transport], config).await.unwrap();
        for tool in ["call", "task"] {
            let seen = client.call_tool(tool, ()).await.unwrap().text();
            assert_eq!(seen, format!("{:?}", [(true, false); 3]), "{revision} {tool}");
        }
    }
}
