//! Subscribing, refreshing and unsubscribing.

use futures::future::join_all;

use super::*;

#[tokio::test(start_paused = true)]
async fn events_are_posted_in_order_and_signed_once_the_url_is_verified() {
    let hook = hook().await;
    let notes = Notes::new();
    let site = Site::new(webhooks(notes.server(), &hook));
    let filtered = hook.subscribe("note", "/in", json!({"arguments": {"begins": "a"}}));
    let result = site.result("ada", filtered).await;
    assert!(result["cursor"].is_string() && result["truncated"] == false, "{result}");
    assert!(result.get("deliveryStatus").is_none());
    for text in ["a1", "b", "a2"] {
        notes.write(text).await;
    }
    assert_eq!(posted_within(1, &hook).await, ["a1", "a2"]);

    let posts = [hook.verifications(), hook.posts()].concat();
    assert_eq!(posts.len(), 3);
    for post in &posts {
        assert!(post.is_signed_with(SECRET) && post.path == "/in");
        assert_eq!(post.header("x-mcp-subscription-id"), result["id"]);
        assert_eq!(post.header("content-type"), "application/json");
    }
    assert!(posts[0].header("webhook-id").starts_with("msg_verification_"));
    assert_ne!(posts[1].header("webhook-id"), posts[2].header("webhook-id"));
    let mut members: Vec<_> = posts[1].body.as_object().unwrap().keys().collect();
    members.sort();
    assert_eq!(members, ["cursor", "data", "eventId", "name", "timestamp"]);
}

#[tokio::test(start_paused = true)]
async fn only_a_caller_with_an_identity_is_offered_webhooks() {
    let hook = hook().await;
    let list = request(1, "events/list", json!({}));
    let site = Site::new(webhooks(Notes::new().server(), &hook));
    let modes = site.result("ada", list.clone()).await["events"][0]["delivery"].clone();
    assert!(modes.as_array().unwrap().len() == 3 && modes[2] == "webhook", "{modes}");

    let open = Http::to(webhooks(Notes::new().server(), &hook), HttpConfig::new());
    let stranger = open.speaking(MODERN).await;
    let listed = stranger.call(list).await;
    assert_eq!(listed["result"]["events"][0]["delivery"].as_array().unwrap().len(), 2);
    assert_error(&stranger.call(subscribe(&hook)).await, -32024, "identity");
    assert_error(&stranger.call(hook.unsubscribe("note", "/")).await, -32024, "identity");
    assert_eq!(hook.connections(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_bad_subscription_is_refused_before_its_url_is_posted_to() {
    let hook = hook().await;
    let site = Site::new(webhooks(Notes::new().server(), &hook));
    let url = hook.url("/");
    let to = |url: &str, secret: &str| json!({"delivery": {"url": url, "secret": secret}});
    for (params, code, cause) in [
        (to(&url.replace("https", "http"), SECRET), -32602, "https://"),
        (to("/relative", SECRET), -32602, "delivery.url"),
        (to(&url.replace("//", "//me:pass@"), SECRET), -32602, "password"),
        (to(&url, "whsec_c2hvcnQ="), -32602, "delivery.secret"),
        (to(&url, &SECRET[6..]), -32602, "delivery.secret"),
        (json!({"delivery": {"url": url}}), -32602, "delivery.secret"),
        (json!({"delivery": {"url": url, "secret": SECRET, "mode": "push"}}), -32602, "mode"),
        (json!({"delivery": null}), -32602, "delivery is missing"),
        (json!({"arguments": {"begins": 7}}), -32602, "begins"),
        (json!({"arguments": {"begins": "a".repeat(20_000)}}), -32602, "16384 bytes"),
        (json!({"name": "other"}), -32023, "other"),
    ] {
        assert_error(&site.call("ada", hook.subscribe("note", "/", params)).await, code, cause);
    }
    assert_eq!(hook.connections(), 0);
}

#[tokio::test(start_paused = true)]
async fn the_same_key_in_any_spelling_is_one_subscription_and_another_callers_is_not() {
    let hook = hook().await;
    let notes = Notes::new();
    let site = Site::new(webhooks(notes.server(), &hook));
    let id_of = async |token, arguments: Value| {
        let request = hook.subscribe("note", "/", json!({"arguments": arguments}));
        site.result(token, request).await["id"].clone()
    };
    let plain = site.result("ada", subscribe(&hook)).await["id"].clone();
    assert_eq!(
        [id_of("ada", json!({})).await, id_of("ada", Value::Null).await],
        [plain.clone(), plain.clone()]
    );
    let filtered = id_of("ada", json!({"begins": "a", "min_length": 1})).await;
    let respelled = modern(hook.subscribe("note", "/", json!({"arguments": "ARGUMENTS"})))
        .to_string()
        .replace(r#""ARGUMENTS""#, r#"{ "min_length": 1.0, "begins": "\u0061" }"#)
        .replace("https", "HTTPS");
    let post = site.http.with("authorization", "Bearer ada").post_raw(respelled);
    let post = post.header("mcp-protocol-version", MODERN).header("mcp-name", "note");
    let answer = post.header("mcp-method", "events/subscribe").send().await;
    assert_eq!(answer.response().await["result"]["id"], filtered);
    assert!(filtered != plain && hook.verifications().len() == 1);

    assert_error(&site.call("bob", hook.unsubscribe("note", "/")).await, -32023, "subscription");
    assert_ne!(id_of("bob", json!({})).await, plain);
    assert_eq!(hook.verifications().len(), 2);
    notes.write("a").await;
    assert_eq!(posted_within(1, &hook).await, ["a"; 3]);

    site.result("ada", hook.unsubscribe("note", "/")).await;
    notes.write("a").await;
    assert_eq!(posted_within(1, &hook).await, ["a"; 2]);
    let again = site.call("ada", hook.unsubscribe("note", "/")).await;
    assert_eq!(again["error"]["data"], json!({"kind": "subscription"}));
}

#[tokio::test(start_paused = true)]
async fn subscriptions_that_come_together_share_a_challenge_and_are_made_once() {
    let hook = hook().await;
    let notes = Notes::new();
    let site = Site::new(webhooks(notes.server(), &hook));
    join_all((0..50).map(|_| site.result("ada", subscribe(&hook)))).await;
    notes.write("once").await;
    assert_eq!(posted_within(1, &hook).await, ["once"]);
    assert_eq!(hook.verifications().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_subscription_lapses_unless_it_is_refreshed_and_then_goes_on_from_its_cursor() {
    let hook = hook().await;
    let notes = Notes::new();
    let site = Site::new(webhooks(notes.server(), &hook));
    for (suggested, seconds) in [(Value::Null, 120), (json!(i64::MAX), 120), (json!(30_000), 30)] {
        let request = hook.subscribe("note", "/", json!({"ttlMs": suggested}));
        assert_eq!(granted(&site.result("ada", request).await), seconds);
    }
    let for_30_seconds =
        |cursor: &Value| hook.subscribe("note", "/", json!({"ttlMs": 30_000, "cursor": cursor}));
    let start = site.result("ada", for_30_seconds(&Value::Null)).await["cursor"].clone();
    let mut cursor = start.clone();
    for number in 0..5 {
        notes.write(number).await;
        assert_eq!(posted_within(25, &hook).await, [number.to_string()]);
        // An old cursor replays nothing while the subscription lives.
        let refreshed = site.result("ada", for_30_seconds(&start)).await;
        assert!(refreshed["deliveryStatus"]["lastDeliveryAt"].is_string(), "{refreshed}");
        cursor = refreshed["cursor"].clone();
    }
    pass(31).await;
    notes.write("missed").await;
    assert_eq!(posted_within(5, &hook).await, NOTHING);
    assert_eq!(site.result("ada", for_30_seconds(&cursor)).await["truncated"], false);
    assert_eq!(posted_within(1, &hook).await, ["missed"]);

    let stale = hook.subscribe("note", "/other", json!({"cursor": "long ago"}));
    assert_eq!(site.result("ada", stale).await["truncated"], true);
}

#[tokio::test(start_paused = true)]
async fn after_a_rotation_posts_are_signed_with_both_secrets() {
    let hook = hook().await;
    let notes = Notes::new();
    let site = Site::new(webhooks(notes.server(), &hook));
    let [second, third] = ["YmJi", "Y2Nj"].map(|letters| SECRET.replace("YWFh", letters));
    let signed_after = async |secret: &str| {
        let delivery = json!({"delivery": {"url": hook.url("/"), "secret": secret}});
        site.result("ada", hook.subscribe("note", "/", delivery)).await;
        notes.write("").await;
        let post = hook.next().await;
        [SECRET, &second, &third].map(|secret| post.is_signed_with(secret))
    };
    assert_eq!(signed_after(SECRET).await, [true, false, false]);
    assert_eq!(signed_after(&second).await, [true, true, false]);
    assert_eq!(signed_after(&second).await, [true, true, false]);
    assert_eq!(signed_after(&third).await, [false, true, true]);
}

#[tokio::test(start_paused = true)]
async fn a_url_that_fails_its_verification_gets_no_events_and_its_answer_is_not_told() {
    let hook = hook().await;
    hook.react(|post| match &*post.path {
        "/wrong" => Reaction::Answer(200, r#"{"challenge":"private"}"#),
        "/empty" => Reaction::Answer(204, ""),
        "/refusing" => Reaction::Answer(500, "private"),
        _ => Reaction::Hang,
    });
    let notes = Notes::new();
    let site = Site::new(webhooks(notes.server(), &hook));
    let mut errors = Vec::new();
    for path in ["/wrong", "/empty", "/refusing", "/slow"] {
        errors
            .push(site.call("ada", hook.subscribe("note", path, json!({}))).await["error"].take());
    }
    assert!(errors[0] == errors[1] && errors[0] == errors[2], "{errors:?}");
    assert_eq!(errors[0]["code"], -32027);
    assert_eq!(errors[0]["data"], json!({"reason": "challenge_failed"}));
    assert_eq!(errors[3]["data"], json!({"reason": "timeout"}));
    notes.write("a").await;
    assert_eq!(posted_within(5, &hook).await, NOTHING);
}

#[tokio::test(start_paused = true)]
async fn unanswered_challenges_are_limited_for_a_caller_and_for_a_host() {
    let hook = hook().await;
    let site = Site::new(webhooks(Notes::new().server(), &hook));
    for number in 0..40 {
        site.result("ada", hook.subscribe("note", &format!("/{number}"), json!({}))).await;
    }
    hook.react(|_| Reaction::Answer(404, ""));
    for (callers, challenges) in [(&["ada"][..], 32), (&["bob", "cy", "di", "ed"], 128)] {
        for caller in callers {
            let mut refusal = Value::Null;
            for _ in 0..33 {
                refusal = site.call(caller, subscribe(&hook)).await;
            }
            assert_error(&refusal, -32025, "verification");
            assert_eq!(refusal["error"]["data"]["limit"], "verification");
        }
        assert_eq!(hook.verifications().len(), 40 + challenges);
    }
    hook.react(|_| Reaction::Accept);
    pass(60).await;
    site.result("ada", subscribe(&hook)).await;
}

#[tokio::test(start_paused = true)]
async fn one_caller_cannot_take_all_subscriptions_and_a_full_server_still_takes_refreshes() {
    let hook = hook().await;
    let site = Site::new(webhooks(Notes::new().server(), &hook).max_subscriptions(8));
    let at = |number: u32| hook.subscribe("note", &format!("/{number}"), json!({}));
    for number in 0..6 {
        site.result("ada", at(number)).await;
    }
    let refusal = site.call("ada", at(6)).await;
    assert_error(&refusal, -32025, "max_subscriptions");
    assert_eq!(refusal["error"]["data"]["limit"], "subscriptions");
    site.result("bob", at(0)).await;
    site.result("cy", at(0)).await;
    assert_error(&site.call("di", at(0)).await, -32025, "max_subscriptions");
    assert_eq!(hook.verifications().len(), 8);
    site.result("ada", at(0)).await;
    site.result("ada", hook.unsubscribe("note", "/0")).await;
    site.result("di", at(0)).await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_posted_once_the_endpoint_has_stopped_or_is_dropped() {
    for is_shut_down in [true, false] {
        let hook = hook().await;
        let notes = Notes::new();
        let site = Site::new(webhooks(notes.server(), &hook));
        site.result("ada", subscribe(&hook)).await;
        hook.react(|_| Reaction::Hang);
        notes.write("under way").await;
        hook.next().await;
        if is_shut_down {
            site.endpoint.shutdown().await;
        } else {
            drop(site);
        }
        notes.write("late").await;
        assert_eq!(posted_within(30, &hook).await, NOTHING);
    }
}
