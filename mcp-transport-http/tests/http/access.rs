//! What is open ends when its caller's access does.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, SystemTime},
};

use mcp_core::{Caller, Change, Handler, Revocation};
use mcp_test_support::*;
use mcp_transport_http::{HttpConfig, auth::Auth};

/// A modern listener, and a legacy session with its stream.
async fn streams(http: &Http, token: &str) -> (Http, [Answer; 2]) {
    let http = http.with("authorization", &format!("Bearer {token}"));
    let listen =
        request(1, "subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    let mut listener = http.speaking(MODERN).await.post(listen).send().await;
    listener.next().await;
    let session = http.speaking(LEGACY).await;
    let stream = session.get().await;
    (session, [listener, stream])
}

#[tokio::test]
async fn a_revocation_ends_that_callers_streams_calls_and_sessions_at_once() {
    let (server, probe) = sample::probed();
    let revocation = Revocation::new();
    let callers = [("a", Caller::new("ada")), ("b", Caller::new("bob").revocable(&revocation))];
    let auth = Auth::tokens(callers).recheck_every(Duration::from_secs(3600));
    let http = Http::to(server.clone(), HttpConfig::new().auth(auth));
    let (_, adas) = streams(&http, "a").await;
    let (session, bobs) = streams(&http, "b").await;
    let modern = http.with("authorization", "Bearer b").speaking(MODERN).await;
    let calls = [&session, &modern]
        .map(|http| tokio::spawn(http.post(call(7, "sleep", json!({"ms": 600_000}))).send()));
    probe.reaches(2, 0, 0).await;

    revocation.revoke();
    probe.reaches(2, 0, 2).await;
    server.announce(Change::Tools);
    for mut stream in bobs {
        assert_eq!(stream.rest().await, [] as [Value; 0]);
    }
    for mut stream in adas {
        assert_eq!(stream.next().await["method"], "notifications/tools/list_changed");
    }
    drop(calls);
    assert_eq!(session.post(echo(8, "")).send().await.status, 401);
}

#[tokio::test]
async fn a_stream_ends_once_its_key_is_refused_with_no_help_from_the_check() {
    let is_good = Arc::new(AtomicBool::new(true));
    let seen = is_good.clone();
    let auth = Auth::new(move |key| {
        let is_known = key.expose() == "a" || seen.load(SeqCst);
        std::future::ready(Ok(is_known.then(|| Caller::new(key.expose()))))
    });
    let server = sample::server();
    let http = Http::to(
        server.clone(),
        HttpConfig::new().auth(auth.recheck_every(Duration::from_millis(20))),
    );
    let (_, adas) = streams(&http, "a").await;
    let (_, bobs) = streams(&http, "b").await;
    is_good.store(false, SeqCst);
    for mut stream in bobs {
        assert_eq!(stream.rest().await, [] as [Value; 0]);
    }
    server.announce(Change::Tools);
    for mut stream in adas {
        assert_eq!(stream.next().await["method"], "notifications/tools/list_changed");
    }
}

#[tokio::test]
async fn an_expiry_ends_listening_but_neither_a_running_call_nor_the_session() {
    let auth = Auth::new(|key| async move {
        let lifetime = Duration::from_millis(key.expose().parse()?);
        Ok(Some(Caller::new("ada").expiring_at(SystemTime::now() + lifetime)))
    });
    let http = Http::to(sample::server(), HttpConfig::new().auth(auth));
    let (session, expiring) = streams(&http, "500").await;
    assert!(session.call(call(2, "sleep", json!({"ms": 1000}))).await["result"].is_object());
    for mut stream in expiring {
        assert_eq!(stream.rest().await, [] as [Value; 0]);
    }
    assert_eq!(text(&session.call(echo(3, "again")).await), "again");
}

#[tokio::test(start_paused = true)]
async fn only_the_caller_of_a_subscription_to_a_webhook_holds_on_to_its_key() {
    let is_good = Arc::new(AtomicBool::new(true));
    let seen = is_good.clone();
    let auth =
        Auth::new(move |_| std::future::ready(Ok(seen.load(SeqCst).then(|| Caller::new("ada")))));
    let (keep, mut callers) = tokio::sync::mpsc::unbounded_channel();
    let server =
        sample::server().around(move |request, cx: mcp_core::Context, next: Arc<dyn Handler>| {
            keep.send(cx.caller().cloned().unwrap()).unwrap();
            async move { next.call(request, cx).await }
        });
    let endpoint = mcp_core::Endpoint::new(server).unwrap();
    let service = mcp_transport_http::StreamableHttp::new(endpoint, HttpConfig::new().auth(auth));
    let http = Http::to_service(service.unwrap()).with("authorization", "Bearer a");
    let http = http.speaking(MODERN).await;
    http.call(echo(1, "")).await;
    http.call(request(2, "events/subscribe", json!({"name": "note"}))).await;
    is_good.store(false, SeqCst);
    for is_told in [false, true] {
        let caller = callers.recv().await.unwrap();
        let refusal = tokio::time::timeout(Duration::from_secs(600), caller.key_is_refused());
        assert_eq!(refusal.await.is_ok(), is_told);
    }
}
