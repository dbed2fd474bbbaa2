//! The tests that every [`Store`] must pass.
//!
//! Each check writes through one handle and reads through the other, as two replicas would. Each has keys of its
//! own, so that the checks can run at the same time.

use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, future::try_join_all};
use tokio::time::{sleep, timeout};

use crate::{Error, store::Store};

/// A lifetime that outlasts the checks, and the limit on their time.
const LONG: Duration = Duration::from_secs(60);
/// A lifetime whose end a check waits for.
const SHORT: Duration = Duration::from_secs(1);
/// A value that is not text, and that has what a careless protocol would take for the end of a line.
const BINARY: &[u8] = b"\0\xff\r\n";

/// Checks two handles to one store, as two replicas would have. It uses keys and topics that start
/// with `contract:`, and takes a few seconds.
///
/// # Panics
///
/// If the store breaks the contract.
pub async fn check_store(a: &dyn Store, b: &dyn Store) {
    let checks = async {
        tokio::try_join!(check_records(a, b), check_logs(a, b), check_expiry(a, b), check_bus(a, b))
    };
    timeout(LONG, checks)
        .await
        .expect("an operation or a message never came")
        .expect("the store failed");
}

/// A record is written only over the value that the writer expects, and only one of many racing writers wins.
async fn check_records(a: &dyn Store, b: &dyn Store) -> Result<(), Error> {
    let key = "contract:record";
    a.remove(key).await?;
    assert_eq!(b.load(key, Some(LONG)).await?, None, "extending must not create");
    assert!(!a.swap(key, Some(b""), b"x", LONG).await?, "an absent record is not an empty one");
    assert!(a.swap(key, None, BINARY, LONG).await?);
    assert!(!b.swap(key, None, b"x", LONG).await?);
    assert!(!b.swap(key, Some(b"other"), b"x", LONG).await?);
    assert_eq!(b.load(key, None).await?.as_deref(), Some(BINARY));

    let racers = (0..20_u8).map(|racer| async move {
        let store = if racer % 2 == 0 { a } else { b };
        store.swap(key, Some(BINARY), &[racer], LONG).await
    });
    let winners = try_join_all(racers).await?.into_iter().filter(|has_won| *has_won).count();
    assert_eq!(winners, 1, "a swap must be atomic");
    b.remove(key).await?;
    assert_eq!(a.load(key, None).await?, None);
    Ok(())
}

/// A log keeps its events in order, drops the old ones that it is told to, and ignores a repeated number.
async fn check_logs(a: &dyn Store, b: &dyn Store) -> Result<(), Error> {
    let key = "contract:log";
    a.remove(key).await?;
    for number in 1..=300 {
        a.append(key, number, &event(number), number.saturating_sub(200), LONG).await?;
    }
    a.append(key, 300, b"a repeat", 0, LONG).await?;

    let mut events: Vec<(u64, Bytes)> = Vec::new();
    loop {
        let last_read = events.last().map_or(0, |(number, _)| *number);
        let page = b.read(key, last_read).await?;
        if page.is_empty() {
            break;
        }
        assert!(events.len() < 300, "reading must move on");
        events.extend(page);
    }
    let expected: Vec<_> = (100..=300).map(|number| (number, event(number))).collect();
    assert_eq!(events, expected);
    assert_eq!(b.read(key, u64::MAX).await?, []);
    b.remove(key).await?;
    assert_eq!(a.read(key, 0).await?, []);
    Ok(())
}

/// The content of a log's event. Every third event is empty.
fn event(number: u64) -> Bytes {
    Bytes::from(BINARY.repeat(number as usize % 3))
}

/// Records and logs expire. Only a load that names a lifetime extends a record.
async fn check_expiry(a: &dyn Store, b: &dyn Store) -> Result<(), Error> {
    let kept = "contract:kept";
    let looked_at = "contract:looked-at";
    let log = "contract:short-log";
    for key in [kept, looked_at] {
        a.remove(key).await?;
        a.swap(key, None, b"x", SHORT).await?;
    }
    b.load(kept, Some(Duration::MAX)).await?;
    b.load(looked_at, None).await?;
    a.append(log, 1, b"x", 0, SHORT).await?;
    sleep(SHORT * 2).await;
    assert!(a.load(kept, None).await?.is_some(), "an extended record must last");
    assert_eq!(a.load(looked_at, None).await?, None, "all else must expire");
    assert_eq!(a.read(log, 0).await?, [], "all else must expire");
    a.remove(kept).await
}

/// Every subscriber of a topic gets all its messages, in order.
async fn check_bus(a: &dyn Store, b: &dyn Store) -> Result<(), Error> {
    let topic = "contract:topic";
    let mut subscribers = Vec::new();
    for store in [a, b, b] {
        let mut subscriber = store.subscribe(topic);
        assert_eq!(subscriber.next().await, Some(None), "a subscription must say when it is ready");
        subscribers.push(subscriber);
    }
    assert!(!a.publish("contract:other", b"x").await?, "nobody hears another topic");
    for number in 0..100 {
        assert!(a.publish(topic, &message(number)).await?);
    }
    for subscriber in subscribers {
        let heard: Vec<_> = subscriber.filter_map(std::future::ready).take(100).collect().await;
        assert_eq!(heard, (0..100).map(message).collect::<Vec<_>>());
    }
    Ok(())
}

/// The content of a message on the bus, which differs for each number.
fn message(number: u8) -> Bytes {
    Bytes::from([BINARY, &[number]].concat())
}
