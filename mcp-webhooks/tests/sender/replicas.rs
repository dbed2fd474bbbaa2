//! Replicas on one store, which stop, are killed, and lose their store.

use std::sync::{Arc, Mutex, atomic::Ordering::SeqCst};

use mcp_core::store::Store;
use mcp_transports::BoxError;

use super::*;

/// What the replicas' `restore_callers` says.
#[derive(Clone, Copy)]
enum Directory {
    Knows,
    HasForgotten,
    IsAway,
}

struct Fleet {
    hook: Hook,
    store: Arc<Spy>,
    /// Absent if the replicas restore no callers.
    directory: Option<Arc<Mutex<Directory>>>,
    /// Emits on a replica that has no webhooks, and never stops.
    notes: Notes,
    _emitting: Endpoint,
}

struct Replica {
    site: Site,
    store: Arc<Spy>,
}

impl Fleet {
    async fn new(directory: Option<Directory>) -> Self {
        let store = Arc::new(Spy::default());
        let notes = Notes::new();
        let _emitting = Endpoint::with_config(notes.server(), store.replica()).unwrap();
        let directory = directory.map(|directory| Arc::new(Mutex::new(directory)));
        Self { hook: hook().await, store, directory, notes, _emitting }
    }

    fn webhooks(&self, handler: impl Handler) -> Webhooks {
        let mut webhooks = webhooks(handler, &self.hook);
        if let Some(directory) = self.directory.clone() {
            webhooks = webhooks.restore_callers(move |id| {
                std::future::ready(match *directory.lock().unwrap() {
                    Directory::Knows => Ok(Some(Caller::new(id))),
                    Directory::HasForgotten => Ok(None),
                    Directory::IsAway => Err(BoxError::from("it is away")),
                })
            });
        }
        webhooks
    }

    fn start(&self) -> Replica {
        let webhooks = self.webhooks(Notes::new().server());
        let store = self.store.another_connection();
        let auth = Auth::tokens([("her-token", Caller::new("ada"))]);
        Replica { site: Site::with(webhooks, store.replica(), auth), store }
    }

    fn set(&self, directory: Directory) {
        *self.directory.as_ref().unwrap().lock().unwrap() = directory;
    }

    /// Writes a note, and returns what is posted within that many seconds.
    async fn after_writing(&self, text: &str, seconds: u64) -> Vec<String> {
        self.notes.write(text).await;
        posted_within(seconds, &self.hook).await
    }
}

impl Replica {
    async fn result(&self, request: Value) -> Value {
        self.site.result("her-token", request).await
    }

    /// Stops it with no chance to tell the store.
    async fn kill(self) {
        self.store.is_away.store(true, SeqCst);
        self.site.endpoint.shutdown().await;
    }
}

#[tokio::test(start_paused = true)]
async fn any_replica_takes_a_refresh_or_an_unsubscribe_and_each_event_comes_once() {
    for directory in [None, Some(Directory::Knows)] {
        let fleet = Fleet::new(directory).await;
        let replicas = [fleet.start(), fleet.start(), fleet.start()];
        let mut all = Vec::new();
        for (turn, replica) in replicas.iter().cycle().take(7).enumerate() {
            let result = replica.result(subscribe(&fleet.hook)).await;
            assert_eq!(result["deliveryStatus"].is_object(), turn > 0);
            for number in 0..10 {
                all.push(format!("{turn}.{number}"));
                fleet.notes.write(all.last().unwrap()).await;
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        }
        assert_eq!(posted_within(20, &fleet.hook).await, all);
        assert_eq!(fleet.hook.verifications().len(), 1);

        // The owner is not told.
        replicas[1].store.losses.store(1, SeqCst);
        replicas[1].result(fleet.hook.unsubscribe("note", "/")).await;
        assert_eq!(fleet.after_writing("late", 20).await, NOTHING);
    }
}

#[tokio::test(start_paused = true)]
async fn the_others_share_out_the_subscriptions_of_a_killed_replica() {
    let fleet = Fleet::new(Some(Directory::Knows)).await;
    let [first, _second, _third] = [fleet.start(), fleet.start(), fleet.start()];
    for number in 0..20 {
        let result =
            first.result(fleet.hook.subscribe("note", &format!("/{number}"), json!({}))).await;
        assert_eq!(granted(&result), 3600);
    }
    assert_eq!(fleet.after_writing("before", 3).await, ["before"; 20]);
    first.kill().await;
    assert_eq!(fleet.after_writing("meanwhile", 10).await, ["meanwhile"; 20]);
    assert_eq!(fleet.after_writing("after", 200).await, ["after"; 20]);
    assert_eq!(fleet.hook.verifications().len(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_subscription_outlasts_restarts_with_no_refresh() {
    let fleet = Fleet::new(Some(Directory::Knows)).await;
    let mut replica = fleet.start();
    let for_ever = fleet.hook.subscribe("note", "/", json!({"ttlMs": i64::MAX}));
    assert_eq!(granted(&replica.result(for_ever).await), 24 * 3600);
    for _ in 0..3 {
        fleet.notes.write("up").await;
        assert_eq!(shown(&fleet.hook.next().await), "up");
        replica.site.endpoint.shutdown().await;
        assert_eq!(fleet.after_writing("down", 30).await, NOTHING);
        replica = fleet.start();
        assert_eq!(posted_within(1, &fleet.hook).await, ["down"]);
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_way_to_restore_its_caller_a_subscription_waits_for_a_refresh_that_comes_soon() {
    let fleet = Fleet::new(None).await;
    let [first, second] = [fleet.start(), fleet.start()];
    assert_eq!(granted(&first.result(subscribe(&fleet.hook)).await), 120);
    assert_eq!(fleet.after_writing("before", 3).await, ["before"]);
    first.kill().await;
    assert_eq!(fleet.after_writing("meanwhile", 60).await, NOTHING);
    second.result(subscribe(&fleet.hook)).await;
    assert_eq!(posted_within(1, &fleet.hook).await, ["meanwhile"]);
}

#[tokio::test(start_paused = true)]
async fn a_restored_caller_gets_events_only_while_it_is_known_to_have_access() {
    let fleet = Fleet::new(Some(Directory::IsAway)).await;
    let [first, second] = [fleet.start(), fleet.start()];
    first.result(subscribe(&fleet.hook)).await;
    first.kill().await;
    for _ in 0..2 {
        assert_eq!(fleet.after_writing("in doubt", 30).await, NOTHING);
        fleet.set(Directory::Knows);
        assert_eq!(posted_within(11, &fleet.hook).await, ["in doubt"]);
        fleet.set(Directory::IsAway);
        pass(11).await;
    }
    fleet.set(Directory::HasForgotten);
    assert_eq!(fleet.after_writing("never", 30).await, ["(terminated)"]);
    let gone = second.site.call("her-token", fleet.hook.unsubscribe("note", "/")).await;
    assert_error(&gone, -32023, "subscription");
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_was_cut_off_leaves_its_subscription_to_the_one_that_took_over() {
    let fleet = Fleet::new(Some(Directory::Knows)).await;
    let [first, second] = [fleet.start(), fleet.start()];
    first.result(subscribe(&fleet.hook)).await;
    pass(2).await;
    first.store.is_away.store(true, SeqCst);
    assert_eq!(fleet.after_writing("meanwhile", 2).await, NOTHING);
    second.result(subscribe(&fleet.hook)).await;
    first.store.is_away.store(false, SeqCst);
    assert_eq!(fleet.after_writing("after", 30).await, ["meanwhile", "after"]);
}

#[tokio::test(start_paused = true)]
async fn an_event_that_keeps_failing_is_given_up_although_it_keeps_changing_hands() {
    let fleet = Fleet::new(None).await;
    let replicas = [fleet.start(), fleet.start()];
    replicas[1].result(subscribe(&fleet.hook)).await;
    fleet.hook.react(|post| {
        if post.kind() == "event" { Reaction::Answer(500, "") } else { Reaction::Accept }
    });
    fleet.notes.write("bad").await;
    for replica in replicas.iter().cycle().take(6) {
        pass(20).await;
        replica.result(subscribe(&fleet.hook)).await;
    }
    assert_eq!(posted_within(1, &fleet.hook).await, ["bad", "bad", "bad", "bad", "bad", "(gap)"]);
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_is_told_if_the_store_has_lost_its_record() {
    let fleet = Fleet::new(None).await;
    let replica = fleet.start();
    let id = replica.result(subscribe(&fleet.hook)).await["id"].take();
    pass(2).await;
    fleet.store.remove(&format!("webhook:{}", id.as_str().unwrap())).await.unwrap();
    assert_eq!(fleet.after_writing("a", 5).await, ["(terminated)"]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_replica_asks_the_store_no_more_for_many_subscriptions_and_nothing_for_none() {
    let fleet = Fleet::new(Some(Directory::Knows)).await;
    let replica = fleet.start();
    // This replica has no event types and no transport, so all its traffic is that of its webhooks.
    let bystander = fleet.store.another_connection();
    let _endpoint = Endpoint::with_config(fleet.webhooks(()), bystander.replica()).unwrap();
    let traffic = async || {
        pass(10).await;
        let so_far = || [&replica.store, &bystander].map(|store| store.traffic.load(SeqCst));
        let before = so_far();
        pass(10).await;
        let after = so_far();
        [after[0] - before[0], after[1] - before[1]]
    };
    assert_eq!(traffic().await[1], 0);
    replica.result(subscribe(&fleet.hook)).await;
    let for_one = traffic().await;
    for number in 0..100 {
        replica.result(fleet.hook.subscribe("note", &format!("/{number}"), json!({}))).await;
    }
    let for_many = traffic().await;
    assert!(
        for_many[0] < 2 * for_one[0] && for_many[1] < 2 * for_one[1],
        "{for_one:?} {for_many:?}"
    );

    replica.result(fleet.hook.unsubscribe("note", "/")).await;
    for number in 0..100 {
        replica.result(fleet.hook.unsubscribe("note", &format!("/{number}"))).await;
    }
    assert_eq!(traffic().await[1], 0);
}

#[tokio::test(start_paused = true)]
async fn the_store_has_the_callers_id_and_not_its_token() {
    let fleet = Fleet::new(None).await;
    let replica = fleet.start();
    let id = replica.result(subscribe(&fleet.hook)).await["id"].take();
    let record = fleet.store.load(&format!("webhook:{}", id.as_str().unwrap()), None).await;
    let record = String::from_utf8(record.unwrap().unwrap().into()).unwrap();
    assert!(record.contains(r#""ada""#) && !record.contains("her-token"), "{record}");
}

/// The sample is what a replica left behind: the list of owners, a page of ids, and a record.
#[tokio::test(start_paused = true)]
async fn a_subscription_that_the_first_release_stored_goes_on() {
    let fleet = Fleet::new(Some(Directory::Knows)).await;
    let sample = include_str!("subscription-format-1.json");
    let sample = sample.replace("https://receiver.test/", &fleet.hook.url("/"));
    let sample: serde_json::Map<String, Value> = serde_json::from_str(&sample).unwrap();
    for (key, value) in sample {
        let record = value.to_string();
        fleet.store.swap(&key, None, record.as_bytes(), Duration::from_secs(60)).await.unwrap();
    }
    let replica = fleet.start();
    // Its watermark is no cursor of this server's.
    assert_eq!(posted_within(1, &fleet.hook).await, ["(gap)"]);
    fleet.notes.write("b").await;
    fleet.notes.write("a").await;
    let post = fleet.hook.next().await;
    assert!(shown(&post) == "a" && post.is_signed_with(SECRET));
    assert!(post.is_signed_with(&SECRET.replace("YWFh", "YmJi")));

    // Its key still leads to its id.
    let key = json!({"name": "note", "arguments": {"begins": "a"}, "delivery": {"url": "https://receiver.test/"}});
    replica.result(request(1, "events/unsubscribe", key)).await;
    assert_eq!(fleet.after_writing("a", 5).await, NOTHING);
}
