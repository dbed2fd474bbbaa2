//! Taking access away, in each of the ways that there are.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::SystemTime,
};

use mcp_transports::{Error, Method, Revocation};

use super::*;

fn site_with(handler: impl Handler, hook: &Hook, auth: Auth) -> Site {
    Site::with(webhooks(handler, hook), EndpointConfig::new(), auth)
}

#[tokio::test(start_paused = true)]
async fn a_revoked_caller_is_told_at_once_and_gets_not_even_a_retry() {
    let hook = hook().await;
    let notes = Notes::new();
    let revocation = Revocation::new();
    let callers = [("a", Caller::new("ada").revocable(&revocation)), ("b", Caller::new("bob"))];
    let site = site_with(notes.server(), &hook, Auth::tokens(callers));
    site.result("a", subscribe(&hook)).await;
    hook.react(|_| Reaction::Answer(503, ""));
    notes.write("failed").await;
    hook.next().await;
    hook.react(|_| Reaction::Accept);
    revocation.revoke();
    let last = hook.next().await;
    assert!(last.kind() == "terminated" && last.is_signed_with(SECRET));
    assert_eq!(last.body["error"]["code"], -32024);

    site.result("b", subscribe(&hook)).await;
    notes.write("for Bob").await;
    assert_eq!(posted_within(60, &hook).await, ["for Bob"]);
}

#[tokio::test(start_paused = true)]
async fn a_subscription_ends_with_its_token_unless_it_was_refreshed_with_another() {
    let hook = hook().await;
    let notes = Notes::new();
    let is_withdrawn = Arc::new(AtomicBool::new(false));
    let withdrawn = is_withdrawn.clone();
    let auth = Auth::new(move |key| {
        let is_good = key.expose() == "new" || !withdrawn.load(SeqCst);
        async move { Ok(is_good.then(|| Caller::new("ada"))) }
    });
    let site = site_with(notes.server(), &hook, auth);
    for (token, path) in [("old", "/kept"), ("old", "/ended"), ("new", "/kept")] {
        site.result(token, hook.subscribe("note", path, json!({}))).await;
    }
    is_withdrawn.store(true, SeqCst);
    let last = hook.next().await;
    assert!(last.kind() == "terminated" && last.path == "/ended");
    notes.write("a").await;
    assert_eq!(posted_within(30, &hook).await, ["a"]);
    assert_eq!(hook.posts()[1].path, "/kept");
}

#[tokio::test(start_paused = true)]
async fn after_its_key_expires_a_subscription_waits_for_a_new_one_and_loses_nothing() {
    let hook = hook().await;
    let notes = Notes::new();
    let expiring =
        |seconds| Caller::new("ada").expiring_at(SystemTime::now() + Duration::from_secs(seconds));
    let auth =
        Auth::tokens([("last", expiring(0)), ("short", expiring(60)), ("long", expiring(9000))]);
    let site = site_with(notes.server(), &hook, auth);
    assert_eq!(granted(&site.result("short", subscribe(&hook)).await), 60);
    site.result("last", subscribe(&hook)).await;
    notes.write("meanwhile").await;
    assert_eq!(posted_within(3, &hook).await, NOTHING);
    site.result("long", subscribe(&hook)).await;
    assert_eq!(posted_within(1, &hook).await, ["meanwhile"]);
}

#[tokio::test(start_paused = true)]
async fn middleware_inside_or_outside_can_end_a_subscription_even_while_its_queue_is_full() {
    for is_outside in [false, true] {
        let hook = hook().await;
        let notes = Notes::new();
        let is_banned = Arc::new(AtomicBool::new(false));
        let banned = is_banned.clone();
        let check = move |request: mcp_transports::Request, cx, next: Arc<dyn Handler>| {
            let is_refused = banned.load(SeqCst) && *request.method() == Method::EVENTS_STREAM;
            async move {
                if is_refused {
                    Err(Error::forbidden("Banned"))
                } else {
                    next.call(request, cx).await
                }
            }
        };
        let site = if is_outside {
            Site::new(webhooks(notes.server(), &hook).around(check))
        } else {
            Site::new(webhooks(notes.server().around(check), &hook))
        };
        site.result("ada", subscribe(&hook)).await;
        hook.react(|post| {
            if post.kind() == "event" { Reaction::Answer(503, "") } else { Reaction::Accept }
        });
        for number in 0..100 {
            notes.write(number).await;
        }
        pass(5).await;
        is_banned.store(true, SeqCst);
        assert_eq!(posted_within(10, &hook).await.last().unwrap(), "(terminated)");
        assert_eq!(posted_within(90, &hook).await, NOTHING);
        assert_error(&site.call("ada", subscribe(&hook)).await, -32024, "Banned");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refresh_that_is_forbidden_ends_the_subscription() {
    struct IsReader;
    let hook = hook().await;
    let notes = Notes::new();
    let source = notes.source().allow(|cx: Context, _| async move {
        Ok(cx.caller().is_some_and(|caller| caller.data::<IsReader>().is_some()))
    });
    let auth = Auth::tokens([
        ("before", Caller::new("ada").with(IsReader)),
        ("after", Caller::new("ada")),
    ]);
    let site = site_with(Server::new("s", "1").event("note", "", source), &hook, auth);
    site.result("before", subscribe(&hook)).await;
    assert_eq!(site.call("after", subscribe(&hook)).await["error"]["code"], -32024);
    notes.write("a").await;
    assert_eq!(posted_within(5, &hook).await, ["(terminated)"]);
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_a_stream_needs_is_needed_for_a_webhook_too() {
    let hook = hook().await;
    let auth = Site::any_token().scopes("", |caller, request| {
        let is_stream = *request?.method() == Method::EVENTS_STREAM;
        (is_stream && caller.id() != "ada").then(|| "events".into())
    });
    let site = site_with(Notes::new().server(), &hook, auth);
    assert_error(&site.call("bob", subscribe(&hook)).await, -32024, "does not allow");
    site.result("ada", subscribe(&hook)).await;
}

#[tokio::test(start_paused = true)]
async fn a_new_subscription_is_not_told_of_the_end_of_the_one_before_it() {
    let hook = hook().await;
    let notes = Notes::new();
    let revocation = Revocation::new();
    let callers = [("old", Caller::new("ada").revocable(&revocation)), ("new", Caller::new("ada"))];
    let site = site_with(notes.server(), &hook, Auth::tokens(callers));
    site.result("old", subscribe(&hook)).await;
    hook.react(|_| Reaction::Answer(503, ""));
    revocation.revoke();
    assert_eq!(posted_within(2, &hook).await, ["(terminated)"; 2]);
    site.result("new", subscribe(&hook)).await;
    assert_eq!(posted_within(60, &hook).await, NOTHING);
}
