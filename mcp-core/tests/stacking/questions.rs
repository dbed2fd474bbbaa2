//! Each layer's questions and state are its own.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use anyhow::Context as _;
use mcp_transports::Server;

use crate::*;

/// What the user saw during one call of the tool `t`, and its result.
async fn run(handler: impl Handler, way: (&str, Via)) -> (Vec<String>, String) {
    let user = User::default();
    let client = client_of(handler, way, user.config()).await;
    let result = client.call_tool("t", ()).await.unwrap_or_else(|error| panic!("{way:?}: {error}"));
    (user.saw(), result.text())
}

fn sure() -> Server {
    Server::new("s", "1").tool("t", "", |cx, ()| async move { form(&cx, "key", "Sure?").await })
}

#[tokio::test]
async fn middleware_asks_and_then_the_server_behind_a_relay_does() {
    for way in WAYS {
        for served in [LEGACY, MODERN] {
            let (saw, result) = run(asking(relay(sure(), served), "key", "Allow?"), way).await;
            assert_eq!(saw, ["Allow?", "Sure?"], "{way:?} to {served}");
            assert_eq!(result, "SURE?");
        }
    }
}

#[tokio::test]
async fn middleware_asks_and_then_a_handler_with_its_own_state_does() {
    for way in WAYS {
        let handler = asking(asking(OwnState, "key", "Inner?"), "key", "Outer?");
        let (saw, result) = run(handler, way).await;
        assert_eq!(saw, ["Outer?", "Inner?", "Own?"], "{way:?}");
        assert_eq!(result, "OWN?");
    }
}

#[tokio::test]
async fn a_tool_never_takes_the_answer_that_middleware_got_under_its_key() {
    for way in WAYS {
        let (saw, result) = run(asking(sure(), "key", "Allow?"), way).await;
        assert_eq!(saw, ["Allow?", "Sure?"], "{way:?}");
        assert_eq!(result, "SURE?");
    }
}

#[tokio::test]
async fn layers_remember_their_own_values_under_one_key() {
    for way in WAYS {
        let runs = Arc::new(AtomicU32::new(0));
        let server = Server::new("s", "1").state(runs.clone()).tool("t", "", |cx, ()| async move {
            let runs = cx.state::<Arc<AtomicU32>>()?;
            let own = cx.remember("value", async { Ok(runs.fetch_add(1, SeqCst)) }).await?;
            Ok::<_, Error>(format!("{own} {}", form(&cx, "key", "Sure?").await?))
        });
        let handler = server.around(|request, cx, next| async move {
            if *request.method() == Method::TOOLS_CALL {
                assert_eq!(cx.remember("value", async { Ok(77) }).await?, 77);
            }
            next.call(request, cx).await
        });
        assert_eq!(run(handler, way).await.1, "0 SURE?");
        assert_eq!(runs.load(SeqCst), 1);
    }
}

#[tokio::test]
async fn a_stateless_tools_question_is_asked_whatever_middleware_makes_of_its_error() {
    type Wrap = fn(Error) -> Error;
    let wrappings: [Wrap; 3] = [
        |error| Error::other("Could not confirm").with_source(error),
        |error| {
            mcp_core::BoxError::from(Err::<(), _>(error).context("confirming").unwrap_err()).into()
        },
        |_| Error::other("No confirmation"),
    ];
    for (way, wrap) in WAYS.into_iter().flat_map(|way| wrappings.map(|wrap| (way, wrap))) {
        let server = sure()
            .stateless("t")
            .around_tools(move |_, call| async move { call.run().await.map_err(wrap) });
        let handler = server.around(|request, cx, next| async move {
            next.call(request, cx).await.map_err(|_| Error::other("Something went wrong"))
        });
        assert_eq!(run(handler, way).await, (vec!["Sure?".into()], "SURE?".into()), "{way:?}");
    }
}

#[tokio::test]
async fn a_tool_that_has_a_default_for_hosts_without_forms_still_asks_those_with_them() {
    let server = Server::new("s", "1").tool("t", "", |cx, ()| async move {
        form(&cx, "key", "Sure?").await.unwrap_or_else(|_| "a default".into())
    });
    for way in WAYS {
        assert_eq!(
            run(server.clone(), way).await,
            (vec!["Sure?".into()], "SURE?".into()),
            "{way:?}"
        );
        let without_forms = client_of(server.clone(), way, ClientConfig::new()).await;
        assert_eq!(without_forms.call_tool("t", ()).await.unwrap().text(), "a default", "{way:?}");
    }
}

#[tokio::test]
async fn one_answer_does_not_confirm_two_calls_of_a_tool() {
    for way in WAYS {
        let handler = sample::server().around(|request, cx, next| async move {
            if *request.method() != Method::TOOLS_CALL {
                return next.call(request, cx).await;
            }
            let mut texts = Vec::new();
            for text in ["One?", "Two?"] {
                let params = json!({"name": "ask", "arguments": {"text": text}});
                let reply = next.call(Request::new(Method::TOOLS_CALL, &params)?, cx.clone());
                texts.push(reply.await?.parse::<mcp_core::protocol::CallToolResult>()?.text());
            }
            Reply::new(&saying(&texts.join(" ")))
        });
        let (saw, result) = run(handler, way).await;
        assert_eq!((saw, &*result), (vec!["One?".into(), "Two?".into()], "ONE? TWO?"), "{way:?}");
    }
}

#[tokio::test]
async fn middleware_that_passes_a_call_on_twice_has_it_asked_twice() {
    for (way, served) in WAYS.into_iter().flat_map(|way| [(way, LEGACY), (way, MODERN)]) {
        let twice = relay(sure(), served).around(|request, cx, next| async move {
            if *request.method() == Method::TOOLS_CALL {
                next.call(request.clone(), cx.clone())
                    .await?
                    .parse::<mcp_core::protocol::CallToolResult>()?;
            }
            next.call(request, cx).await
        });
        assert_eq!(
            run(twice, way).await,
            (vec!["Sure?".into(); 2], "SURE?".into()),
            "{way:?} to {served}"
        );
    }
}
