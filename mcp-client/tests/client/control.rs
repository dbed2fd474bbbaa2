//! What a caller decides for one call, and which call a question is for.

use std::{future::pending, time::Duration};

use futures::future::join_all;
use mcp_core::{
    Context, Error, ErrorKind, RawJson,
    ask::{Form, Roots},
    protocol::{CreateMessageParams, CreateMessageResult, ElicitAction, ElicitResult, Root},
};
use mcp_test_support::{sample::Text, *};
use mcp_transports::{CallInfo, ClientConfig, Server};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use crate::{Script, answer, connect, expect, pinned};

const SECOND: Duration = Duration::from_secs(1);

fn typed(text: &str) -> ElicitResult {
    ElicitResult::new(ElicitAction::Accept).content(RawJson::new(&json!({"text": text})).unwrap())
}

fn slow_user(config: ClientConfig) -> ClientConfig {
    config.on_form(async |_| {
        sleep(8 * SECOND).await;
        Ok(typed("at last"))
    })
}

#[tokio::test(start_paused = true)]
async fn only_a_calls_own_question_pauses_its_clock() {
    for revision in [LEGACY, MODERN] {
        // The other call begins after the question, with the client's timeout, or before it, with its own.
        for begins_first in [false, true] {
            let timeout = if begins_first { 60 * SECOND } else { SECOND };
            let client =
                connect(sample::server(), slow_user(pinned(revision)).timeout(timeout)).await;
            let asking = async {
                sleep(SECOND / 2 * u32::from(begins_first)).await;
                client.call_tool("ask", json!({"text": "?"})).await
            };
            let other = async {
                sleep(SECOND / 2 * u32::from(!begins_first)).await;
                let call = client.call_tool("sleep", json!({"ms": 90_000}));
                let began = Instant::now();
                let outcome = if begins_first { call.timeout(SECOND) } else { call }.await;
                assert_fails(outcome, ErrorKind::Timeout, &["1s (timeout)"]);
                began.elapsed()
            };
            let (asked, took) = tokio::join!(asking, other);
            assert_eq!((asked.unwrap().text(), took), ("at last".into(), SECOND), "{revision}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_extends_a_deadline() {
    for revision in [LEGACY, MODERN] {
        let (server, probe) = sample::probed();
        let client = connect(server, slow_user(pinned(revision))).await;
        for (tool, arguments) in
            [("count", json!({"to": 99, "ms": 100})), ("ask", json!({"text": "?"}))]
        {
            let deadline = Instant::now() + 3 * SECOND;
            let outcome =
                client.call_tool(tool, arguments).timeout(SECOND).deadline(deadline).await;
            assert_fails(outcome, ErrorKind::Timeout, &["deadline", "cancelled"]);
            assert_eq!(Instant::now(), deadline);
        }
        let late = client.call_tool("sleep", ()).deadline(Instant::now()).await;
        assert_fails(late, ErrorKind::Timeout, &["not sent"]);
        probe.reaches(1, 0, 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_and_a_deadline_hold_while_a_new_connection_hangs() {
    let (mut script, client, wire) = Script::legacy(ClientConfig::new()).await;
    drop(wire);
    client.disconnected().await;
    let began = Instant::now();
    let (timed, limited, _silent) = tokio::join!(
        client.call_tool("a", ()).timeout(SECOND),
        client.call_tool("b", ()).deadline(began + 2 * SECOND),
        script.accept(),
    );
    assert_fails(timed, ErrorKind::Timeout, &["not sent", "reconnecting"]);
    assert_fails(limited, ErrorKind::Timeout, &["deadline"]);
    assert_eq!(began.elapsed(), 2 * SECOND);
}

#[tokio::test]
async fn meta_and_trace_context_reach_the_tool_in_its_last_round() {
    const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
    let server = Server::new("s", "1").tool("meta", "", async |cx: Context, ()| {
        cx.ask("q", Form::<Text>::new("?")).await?;
        let keys = ["example.com/chat", "traceparent", "baggage", "cookie"];
        Ok::<_, Error>(json!(keys.map(|key| cx.meta::<Value>(key))).to_string())
    });
    for way in WAYS {
        let config = ClientConfig::new().on_form(async |_| Ok(typed("")));
        let client = client_of(server.clone(), way, config).await;
        for (parent, arrives) in
            [(&*format!(" {} ", PARENT.to_uppercase()), Some(PARENT)), ("1-2", None)]
        {
            let headers =
                [("TraceParent", parent), ("baggage", "a=b"), ("Cookie", "c"), ("Baggage", "d=e")];
            let call =
                client.call_tool("meta", ()).meta("example.com/chat", 7).trace_context(headers);
            assert_eq!(
                call.await.unwrap().text(),
                json!([7, arrives, "a=b,d=e", null]).to_string()
            );
        }
    }
}

#[derive(Clone)]
struct Chat(&'static str);

fn current_tool_and_chat() -> String {
    let call = CallInfo::current().unwrap();
    format!("{}:{}", call.name().unwrap(), call.extension::<Chat>().unwrap().0)
}

#[tokio::test]
async fn each_kind_of_question_comes_with_its_call() {
    let server = Server::new("s", "1").tool("all", "", async |cx: Context, ()| {
        let form = cx.ask("form", Form::<Text>::new("?")).await?.accepted().unwrap().text;
        let sampled = cx.ask("sample", CreateMessageParams::new(vec![], 1u32)).await?.model;
        Ok::<_, Error>(format!("{form} {sampled} {}", cx.ask("roots", Roots).await?[0].uri))
    });
    let config = ClientConfig::new()
        .on_form(async |_| {
            // The call is still known after the future has waited.
            tokio::task::yield_now().await;
            Ok(typed(&current_tool_and_chat()))
        })
        .on_roots(async || Ok(vec![Root::new(current_tool_and_chat())]))
        .on_sampling(async |_| {
            let result = json!({"role": "assistant", "content": saying("")["content"][0], "model": current_tool_and_chat()});
            Ok(serde_json::from_str::<CreateMessageResult>(&result.to_string())?)
        });
    for way in WAYS {
        let client = client_of(server.clone(), way, config.clone()).await;
        // Only a legacy server on one stream cannot show which of several calls asks.
        let chats = if way == (LEGACY, Via::Memory) { &["a"][..] } else { &["a", "b", "c"] };
        let calls = chats
            .iter()
            .map(|chat| client.call_tool("all", ()).extension(Chat(chat)).into_future());
        for (chat, result) in chats.iter().zip(join_all(calls).await) {
            assert_eq!(
                result.unwrap().text(),
                format!("all:{chat} all:{chat} all:{chat}"),
                "{way:?}"
            );
        }
    }
}

#[tokio::test]
async fn the_call_is_current_in_a_callback_and_in_its_future_and_nowhere_else() {
    for way in WAYS {
        let config = ClientConfig::new().on_form(|_| {
            let in_closure = current_tool_and_chat();
            async move {
                let in_spawned_task = tokio::spawn(async { CallInfo::current() }).await?;
                assert!(in_spawned_task.is_none());
                Ok(typed(&format!("{in_closure} {}", current_tool_and_chat())))
            }
        });
        let client = client_of(sample::server(), way, config).await;
        let result = client.call_tool("ask", json!({"text": "?"})).extension(Chat("a")).await;
        assert_eq!(result.unwrap().text(), "ask:a ask:a", "{way:?}");
        assert!(CallInfo::current().is_none());
    }
}

#[tokio::test]
async fn a_legacy_question_is_not_put_down_to_a_call_by_a_guess() {
    let (sender, mut asked) = mpsc::unbounded_channel();
    let config = ClientConfig::new().on_form(move |_| {
        sender.send(CallInfo::current().map(|call| call.name().unwrap().into_owned())).unwrap();
        pending()
    });
    let (_script, client, mut wire) = Script::legacy(config).await;
    let form = json!({"message": "?", "requestedSchema": {"type": "object", "properties": {}}});
    for (id, (started, expected)) in
        [(&[][..], None), (&["a"], Some("a")), (&["b"], Some("b")), (&["c", "d"], None)]
            .iter()
            .enumerate()
    {
        for tool in *started {
            tokio::spawn(client.call_tool(tool, ()).into_future());
            expect(&mut wire, "tools/call").await;
        }
        wire.send(request(id, "elicitation/create", form.clone())).await;
        assert_eq!(within(asked.recv()).await.unwrap().as_deref(), *expected);
    }
}

#[tokio::test]
async fn other_notifications_have_a_callback() {
    let (sender, mut heard) = mpsc::unbounded_channel();
    let config = ClientConfig::new().on_notification(move |heard| sender.send(heard).unwrap());
    let (_script, _client, mut wire) = Script::legacy(config).await;
    wire.send(notification("notifications/tools/list_changed", json!({}))).await;
    wire.send(notification("example.com/weather", json!({"is": "fine"}))).await;
    let heard = within(heard.recv()).await.unwrap();
    assert_eq!(heard.method().as_str(), "example.com/weather");
    assert_eq!(heard.params::<Value>().unwrap(), json!({"is": "fine"}));
}

#[tokio::test]
async fn a_change_of_roots_is_declared_and_told_to_a_legacy_server_only() {
    let config = || ClientConfig::new().on_roots(async || Ok(Vec::new()));
    let mut script = Script::start(config().legacy());
    let mut wire = script.accept().await;
    let hello = answer(&mut wire, "initialize", welcoming(LEGACY)).await;
    assert_eq!(hello["params"]["capabilities"]["roots"], json!({"listChanged": true}));
    expect(&mut wire, "notifications/initialized").await;
    let client = script.outcome().await.unwrap();
    client.roots_changed().await.unwrap();
    expect(&mut wire, "notifications/roots/list_changed").await;

    let mut script = Script::start(config());
    let mut wire = script.accept().await;
    answer(&mut wire, "server/discover", discovered()).await;
    let client = script.outcome().await.unwrap();
    client.roots_changed().await.unwrap();
    tokio::spawn(client.call_tool("next", ()).into_future());
    expect(&mut wire, "tools/call").await;
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_calls_form_is_closed_and_its_late_one_is_not_anothers() {
    let (sender, mut asked) = mpsc::unbounded_channel();
    let config = ClientConfig::new().on_form(move |_| {
        sender.send(CallInfo::current().is_some()).unwrap();
        pending()
    });
    let (_script, client, mut wire) = Script::legacy(config).await;
    let form = json!({"message": "?", "requestedSchema": {"type": "object", "properties": {}}});
    for is_first in [true, false] {
        let call = client.call_tool("a", ()).timeout(SECOND);
        let began = Instant::now();
        let call = tokio::spawn(call.deadline(began + 5 * SECOND).into_future());
        expect(&mut wire, "tools/call").await;
        wire.send(request("form", "elicitation/create", form.clone())).await;
        assert_eq!(asked.recv().await, Some(is_first));
        call.await.unwrap().unwrap_err();
        assert_eq!(began.elapsed(), 5 * SECOND);
        let said = [wire.next().await, wire.next().await];
        assert_error(
            said.iter().find(|message| message["id"] == "form").unwrap(),
            -32603,
            "cancelled",
        );
    }
}

#[tokio::test(start_paused = true)]
async fn two_calls_with_a_form_each_both_wait_for_their_user() {
    let client = connect(sample::server(), slow_user(pinned(LEGACY))).await;
    let ask = || client.call_tool("ask", json!({"text": "?"})).timeout(SECOND).into_future();
    for result in join_all([ask(), ask()]).await {
        assert_eq!(result.unwrap().text(), "at last");
    }
}
