//! How many posts, lookups and connections there are at once.

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use super::*;

async fn subscribe_many(site: &Site, caller: &str, count: usize, origin: &str, hook: &Hook) {
    for number in 0..count {
        let delivery = json!({"url": format!("{origin}/{caller}/{number}"), "secret": SECRET});
        site.result(caller, hook.subscribe("note", "/", json!({"delivery": delivery}))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn one_callers_dead_urls_get_32_posts_at_once_and_hold_up_no_other_caller() {
    let hook = hook().await;
    let notes = Notes::new();
    let site = Site::new(webhooks(notes.server(), &hook));
    subscribe_many(&site, "ada", 100, &hook.url(""), &hook).await;
    subscribe_many(&site, "bob", 1, &hook.url(""), &hook).await;
    hook.react(|post| if post.path == "/bob/0" { Reaction::Accept } else { Reaction::Hang });
    notes.write("a").await;
    pass(4).await;
    let posts = hook.rest();
    assert!(posts.len() == 33 && posts.iter().any(|post| post.path == "/bob/0"), "{}", posts.len());

    // The wait for a slot is no part of a post's time, and no attempt.
    hook.react(|_| Reaction::Accept);
    assert_eq!(posted_within(10, &hook).await, ["a"; 100]);
}

/// Gives each of the `callers` that many subscriptions, and then writes a note while each lookup takes 25 s. Returns
/// the count of those lookups.
async fn write_with_slow_lookups(
    callers: usize,
    each: usize,
    hook: &Hook,
) -> (Site, Arc<AtomicUsize>) {
    let notes = Notes::new();
    let is_slow = Arc::new(AtomicBool::new(false));
    let slow_lookups = Arc::new(AtomicUsize::new(0));
    let slow = is_slow.clone();
    let count = slow_lookups.clone();
    let site = Site::new(webhooks(notes.server(), hook).resolver(move |_| {
        let is_slow = slow.load(SeqCst);
        count.fetch_add(is_slow.into(), SeqCst);
        async move {
            if is_slow {
                pass(25).await;
            }
            Ok(vec![Ipv4Addr::LOCALHOST.into()])
        }
    }));
    for caller in 0..callers {
        subscribe_many(&site, &caller.to_string(), each, &by_name(hook), hook).await;
    }
    // The connection that was kept closes meanwhile.
    pass(65).await;
    is_slow.store(true, SeqCst);
    notes.write("a").await;
    (site, slow_lookups)
}

fn by_name(hook: &Hook) -> String {
    format!("https://localhost:{}", hook.port)
}

#[tokio::test(start_paused = true)]
async fn a_lookup_counts_for_as_long_as_it_takes_although_its_post_has_timed_out() {
    let hook = hook().await;
    let (_site, lookups) = write_with_slow_lookups(1, 100, &hook).await;
    pass(20).await;
    assert_eq!(lookups.load(SeqCst), 32);
}

#[tokio::test(start_paused = true)]
async fn all_callers_together_get_256_posts_at_once_and_one_that_waits_can_still_be_ended() {
    let hook = hook().await;
    let (site, lookups) = write_with_slow_lookups(9, 30, &hook).await;
    pass(10).await;
    assert_eq!(lookups.load(SeqCst), 256);
    for caller in 0..9 {
        for number in 0..30 {
            let url = format!("{}/{caller}/{number}", by_name(&hook));
            let key = json!({"name": "note", "delivery": {"url": url}});
            site.result(&caller.to_string(), request(1, "events/unsubscribe", key)).await;
        }
    }
    assert_eq!(posted_within(30, &hook).await, NOTHING);
    assert_eq!(lookups.load(SeqCst), 256);
}

#[tokio::test(start_paused = true)]
async fn connections_are_kept_to_64_origins_only() {
    let hook = hook().await;
    let notes = Notes::new();
    let mut webhooks = webhooks(notes.server(), &hook);
    let mut others = Vec::new();
    for _ in 0..65 {
        let other = Hook::start().await;
        webhooks = webhooks.root_certificates(&*other.certified.authority);
        others.push(other);
    }
    let site = Site::new(webhooks);
    for other in &others {
        site.result("ada", subscribe(other)).await;
    }
    notes.write("a").await;
    pass(2).await;
    assert!(others.iter().all(|other| other.posts().len() == 1));
    let connections: Vec<_> = others.iter().map(Hook::connections).collect();
    assert!(connections[..64] == [1; 64] && connections[64] == 2, "{connections:?}");
}
