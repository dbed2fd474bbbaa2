//! Emitted events in a store that several replicas share.

use futures::future::join_all;
use mcp_transports::{ErrorKind, Merged, protocol::EventType, store::Store};

use crate::*;

const LOG: &str = "events:chat:message";

struct Replica {
    endpoint: Endpoint,
    messages: Emitter<Message>,
}

impl Replica {
    fn on(store: &Arc<Spy>) -> Self {
        Self::with(store, Emitter::new())
    }

    fn with(store: &Arc<Spy>, messages: Emitter<Message>) -> Self {
        Self {
            endpoint: Endpoint::with_config(chat_of(&messages), store.replica()).unwrap(),
            messages,
        }
    }

    async fn follower(&self) -> Follower {
        Follower::at(&self.endpoint, "ada").await
    }
}

#[tokio::test]
async fn all_replicas_give_all_events_in_one_order_and_take_each_others_cursors() {
    let store = Arc::default();
    let replicas = [(); 3].map(|()| Replica::on(&store));
    let mut followers = join_all(replicas.iter().map(Replica::follower)).await;
    let start = followers[0].now().await;
    for follower in &mut followers {
        assert_eq!(follower.stream(json!({"cursor": start})).await["truncated"], false);
    }
    join_all((0..90).map(|number| emit_all(&replicas[number % 3].messages, [number]))).await;

    let late = Replica::on(&store);
    let polled = late.follower().await.poll(json!({"cursor": start})).await;
    let mut numbers: Vec<usize> = texts(&polled).iter().map(|text| text.parse().unwrap()).collect();
    numbers.sort();
    assert!(numbers.into_iter().eq(0..90) && polled["truncated"] == false, "{polled}");
    for follower in &mut followers {
        for text in texts(&polled) {
            assert_eq!(follower.next_text().await, text);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_message_on_the_bus_or_a_lost_write_loses_no_event() {
    let store = Arc::<Spy>::default();
    let [first, second] = [(); 2].map(|()| Replica::on(&store));
    let mut streaming = second.follower().await;
    let cursor = streaming.stream(json!({})).await["cursor"].clone();
    store.losses.store(usize::MAX, SeqCst);
    store.lost_appends.store(3, SeqCst);
    emit_all(&first.messages, ["one"]).await;
    assert_eq!(streaming.next_text().await, "one");
    emit_all(&first.messages, ["two"]).await;
    // A poll does not wait to be told.
    assert_eq!(
        texts(&second.follower().await.poll(json!({"cursor": cursor})).await),
        ["one", "two"]
    );
}

#[tokio::test(start_paused = true)]
async fn while_the_store_is_away_nothing_is_taken_and_open_streams_wait() {
    let store = Arc::<Spy>::default();
    let replica = Replica::on(&store);
    let mut follower = replica.follower().await;
    follower.stream(json!({})).await;
    store.is_away.store(true, SeqCst);
    assert_fails(
        replica.messages.emit(message("refused")).await,
        ErrorKind::Protocol,
        &["unavailable"],
    );
    assert_error(&follower.ask("poll", "events/poll", json!({})).await, -31000, "unavailable");
    follower.next("heartbeat").await;
    store.is_away.store(false, SeqCst);
    emit_all(&replica.messages, ["taken"]).await;
    assert_eq!(follower.next_text().await, "taken");
}

#[tokio::test(start_paused = true)]
async fn a_store_that_loses_events_tells_even_the_subscribers_whose_replica_never_saw_them() {
    for loses_all in [true, false] {
        let store = Arc::<Spy>::default();
        let [writer, reader] = [(); 2].map(|()| Replica::on(&store));
        let mut follower = reader.follower().await;
        follower.stream(json!({})).await;
        let saved = store.read(LOG, 0).await.unwrap();
        store.losses.store(1, SeqCst);
        emit_all(&writer.messages, ["lost"]).await;
        // A failover goes back to an earlier state, and a restart to none.
        store.remove(LOG).await.unwrap();
        for (number, entry) in saved.iter().filter(|_| !loses_all) {
            store.append(LOG, *number, entry, 0, Duration::from_secs(3600)).await.unwrap();
        }
        sleep(Duration::from_secs(5)).await;
        emit_all(&writer.messages, ["later"]).await;
        let mut next = follower.wire.next().await["params"].clone();
        assert_eq!(next["truncated"], true, "{next}");
        while next["truncated"] == true {
            next = follower.wire.next().await["params"].clone();
        }
        assert_eq!(next["data"]["text"], "later");
    }
}

#[tokio::test(start_paused = true)]
async fn the_log_is_trimmed_and_a_replica_that_falls_behind_it_alarms_only_its_own_subscribers() {
    let store = Arc::<Spy>::default();
    let [writer, behind] =
        [(); 2].map(|()| Replica::with(&store, Emitter::with_max_history_bytes(10_000)));
    let mut late = behind.follower().await;
    late.stream(json!({})).await;
    store.losses.store(usize::MAX, SeqCst);
    emit_all(&writer.messages, 0..100).await;
    assert!(store.read(LOG, 0).await.unwrap().len() < 20);

    let mut current = writer.follower().await;
    current.stream(json!({})).await;
    assert_eq!(late.next("active").await["truncated"], true);
    sleep(Duration::from_secs(5)).await;
    emit_all(&writer.messages, ["last"]).await;
    assert_eq!(current.next_text().await, "last");
    while late.next_text().await != "last" {}
}

#[tokio::test]
async fn what_is_emitted_before_start_up_reaches_the_other_replicas() {
    let store = Arc::default();
    let running = Replica::on(&store);
    let mut follower = running.follower().await;
    follower.stream(json!({})).await;
    let messages = Emitter::new();
    emit_all(&messages, ["early"]).await;
    let _starting = Replica::with(&store, messages);
    assert_eq!(follower.next_text().await, "early");
}

#[tokio::test]
async fn two_emitters_never_share_a_log() {
    let merged = Merged::new("tenants", "1");
    merged.insert("first", chat().0).unwrap();
    let _endpoint = Endpoint::with_config(merged.clone(), Arc::<Spy>::default().replica()).unwrap();
    assert_fails(merged.insert("second", chat().0), ErrorKind::Config, &["two emitters"]);
}

#[tokio::test]
async fn an_emitter_has_one_log_however_its_server_is_served() {
    let store = Arc::<Spy>::default();
    let mut follower = Replica::on(&store).follower().await;
    follower.stream(json!({})).await;

    let (server, messages) = chat();
    let _alone = Endpoint::new(server.clone()).unwrap();
    let _shared = Endpoint::with_config(server.clone(), store.replica()).unwrap();
    let _nested =
        Endpoint::with_config(Server::new("view", "1").nest("p", server.clone()), store.replica())
            .unwrap();
    emit_all(&messages, ["one"]).await;
    assert_eq!(follower.next_text().await, "one");

    let second_type = server.add_event(EventType::new("other"), source(&messages));
    assert_fails(second_type, ErrorKind::Config, &["an emitter of its own"]);
}

#[tokio::test]
async fn the_sample_of_format_1_opens_whole() {
    let store = Arc::<Spy>::default();
    for (number, entry) in (1..).zip(include_str!("log-format-1.jsonl").lines()) {
        store.append(LOG, number, entry.as_bytes(), 0, Duration::from_secs(60)).await.unwrap();
    }
    let replica = Replica::on(&store);
    let polled = replica.follower().await.poll(json!({"cursor": "1-ff"})).await;
    assert_eq!((texts(&polled), &polled["truncated"]), (vec!["kept é", "for Ada"], &json!(false)));
    assert_eq!(polled["events"][0]["eventId"], "evt_1");
    assert_eq!(polled["events"][0]["timestamp"], "2027-01-15T08:00:00.250Z");
    assert_eq!(polled["cursor"], "4-ffffffffffffffff");
}
