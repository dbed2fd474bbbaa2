//! A subscriber whose rights change, so that its filter lets other events through.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use mcp_transports::{Error, Method, Notification, Reply, Request, async_trait};
use tokio::sync::broadcast;

use super::*;

struct IsAdmin;

fn may_read(cx: &Context, text: &str) -> bool {
    text != "secret" || cx.caller().is_some_and(|caller| caller.data::<IsAdmin>().is_some())
}

fn tokens() -> Auth {
    Auth::tokens([("wide", Caller::new("ada").with(IsAdmin)), ("narrow", Caller::new("ada"))])
}

/// An event type with no replay. An event's text is its id.
#[derive(Clone)]
struct Live(broadcast::Sender<String>);

impl Live {
    fn new() -> Self {
        Self(broadcast::Sender::new(1000))
    }

    fn write(&self, text: impl ToString) {
        self.0.send(text.to_string()).unwrap();
    }
}

#[async_trait]
impl Handler for Live {
    async fn call(&self, _: Request, cx: Context) -> Result<Reply, Error> {
        if cx.is_trial_read() {
            return Ok(Reply::empty());
        }
        let mut texts = self.0.subscribe();
        cx.notify(Notification::new(Method::EVENTS_ACTIVE, &json!({}))?).await?;
        while let Ok(text) = texts.recv().await {
            if may_read(&cx, &text) {
                let event = json!({"eventId": text, "name": "note", "timestamp": "2027-01-01T00:00:00Z", "data": {"text": text}});
                cx.notify(Notification::new(Method::EVENT, &event)?).await?;
            }
        }
        Ok(Reply::empty())
    }
}

#[tokio::test(start_paused = true)]
async fn the_rights_of_a_refresh_hold_from_its_result_on() {
    let hook = hook().await;
    let notes = Notes::new();
    let source = EventSource::emitted(&notes.0, |cx, (): &(), note| may_read(cx, &note.text));
    let server = Server::new("s", "1").event("note", "", source);
    let site = Site::with(webhooks(server, &hook), EndpointConfig::new(), tokens());
    let all = &["secret", "open"][..];
    for (token, expected) in [("wide", all), ("narrow", &["open"]), ("wide", all)] {
        site.result(token, subscribe(&hook)).await;
        notes.write("secret").await;
        notes.write("open").await;
        assert_eq!(posted_within(1, &hook).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_replay_a_refresh_brings_its_rights_and_neither_loses_nor_repeats_an_event() {
    let hook = hook().await;
    let live = Live::new();
    let site = Site::with(webhooks(live.clone(), &hook), EndpointConfig::new(), tokens());
    site.result("wide", subscribe(&hook)).await;
    let all: Vec<_> = (0..50).map(|number| number.to_string()).collect();
    let writing = async {
        for text in &all {
            live.write(text);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let refreshing = async {
        site.result("narrow", subscribe(&hook)).await;
        live.write("secret");
    };
    tokio::join!(writing, refreshing);
    assert_eq!(posted_within(1, &hook).await, all);
}

#[tokio::test(start_paused = true)]
async fn with_no_replay_the_rights_of_a_restored_caller_are_renewed_too() {
    let hook = hook().await;
    let live = Live::new();
    let store = Arc::new(Spy::default());
    let is_admin = Arc::new(AtomicBool::new(true));
    let start = || {
        let is_admin = is_admin.clone();
        let webhooks = webhooks(live.clone(), &hook).restore_callers(move |id| {
            let caller = Caller::new(id);
            let caller = if is_admin.load(SeqCst) { caller.with(IsAdmin) } else { caller };
            std::future::ready(Ok(Some(caller)))
        });
        Site::with(webhooks, store.another_connection().replica(), tokens())
    };
    let first = start();
    first.result("wide", subscribe(&hook)).await;
    first.endpoint.shutdown().await;
    let _second = start();
    assert_eq!(posted_within(10, &hook).await, ["(gap)"]);
    is_admin.store(false, SeqCst);
    pass(60).await;
    live.write("secret");
    live.write("open");
    assert_eq!(posted_within(1, &hook).await, ["open"]);
}
