//! Typed messages on the bus.

use std::sync::Arc;

use futures::StreamExt;
use mcp_core::store::{Heard, MemoryStore, Store, Topic};

fn topic(store: &MemoryStore, name: &str) -> Topic<u32> {
    Topic::new(Arc::new(store.clone()), name)
}

#[tokio::test]
async fn every_subscriber_hears_a_gap_and_then_its_own_topic_in_order() {
    let store = MemoryStore::new();
    let numbers = topic(&store, "numbers");
    assert!(!numbers.publish(&0).await.unwrap());

    let subscribers = [numbers.subscribe(), topic(&store, "numbers").subscribe()];
    assert!(numbers.publish(&1).await.unwrap());
    assert!(!topic(&store, "other").publish(&9).await.unwrap());
    assert!(numbers.publish(&2).await.unwrap());
    for subscriber in subscribers {
        let heard: Vec<_> = subscriber.take(3).collect().await;
        assert_eq!(heard, [Heard::Gap, Heard::Message(1), Heard::Message(2)]);
    }
    assert!(!numbers.publish(&3).await.unwrap());
}

#[tokio::test]
async fn a_message_that_cannot_be_read_is_told_and_does_not_end_the_stream() {
    let store = MemoryStore::new();
    let numbers = topic(&store, "numbers");
    let subscriber = numbers.subscribe();
    store.publish("numbers", b"no JSON").await.unwrap();
    store.publish("numbers", br#"{"format":2,"data":1}"#).await.unwrap();
    numbers.publish(&1).await.unwrap();

    let heard: Vec<_> = subscriber.take(4).collect().await;
    assert_eq!(heard, [Heard::Gap, Heard::Unreadable, Heard::Unreadable, Heard::Message(1)]);
}
