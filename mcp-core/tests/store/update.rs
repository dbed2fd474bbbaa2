//! Changing a record that another writer changes too.

use std::{sync::Barrier, thread, time::Duration};

use futures::FutureExt;
use mcp_core::{
    Error, ErrorCode,
    store::{MemoryStore, Store, Update, update},
};

const KEY: &str = "record";
const LIFETIME: Duration = Duration::from_secs(600);

/// Runs an operation on the memory store, which never has to wait.
fn at_once<T>(operation: impl Future<Output = T>) -> T {
    operation.now_or_never().expect("the memory store never waits")
}

/// Adds `letter` to the record, and has the update return the record's new length.
fn append(old: Option<&[u8]>, letter: u8) -> Result<Update<usize>, Error> {
    let mut record = old.unwrap_or_default().to_vec();
    record.push(letter);
    Ok(Update::Write { outcome: record.len(), record, lifetime: LIFETIME })
}

/// Appends `letter`, but holds its first write back until the other writer has read the record too. Returns the
/// update's outcome and the number of its attempts.
fn race(store: &MemoryStore, both_have_read: &Barrier, letter: u8) -> (usize, usize) {
    let mut attempts = 0;
    let outcome = at_once(update(store, KEY, |old| {
        attempts += 1;
        if attempts == 1 {
            both_have_read.wait();
        }
        append(old, letter)
    }));
    (outcome.unwrap(), attempts)
}

#[test]
fn of_two_racing_writers_the_loser_starts_again_and_no_change_is_lost() {
    let store = MemoryStore::new();
    let both_have_read = Barrier::new(2);
    let mut results = thread::scope(|scope| {
        let other = scope.spawn(|| race(&store, &both_have_read, b'a'));
        [race(&store, &both_have_read, b'b'), other.join().unwrap()]
    });
    results.sort_unstable();
    assert_eq!(results, [(1, 1), (2, 2)]);

    let record = at_once(store.load(KEY, None)).unwrap().unwrap();
    assert!(record == "ab" || record == "ba", "{record:?}");
}

#[tokio::test]
async fn nothing_is_written_if_the_change_keeps_the_record_or_fails() {
    let store = MemoryStore::new();
    let was_absent = update(&store, KEY, |old| Ok(Update::Keep(old.is_none()))).await;
    assert!(was_absent.unwrap());
    let failed = update::<()>(&store, KEY, |_| Err(Error::other("not allowed"))).await;
    assert_eq!(failed.unwrap_err().to_string(), "not allowed");
    assert_eq!(store.load(KEY, None).await.unwrap(), None);
}

#[tokio::test]
async fn a_writer_that_always_loses_gives_up_and_asks_to_be_tried_again() {
    let store = MemoryStore::new();
    let outcome = update(&store, KEY, |old| {
        at_once(update(&store, KEY, |old| append(old, b'r')))?;
        append(old, b'a')
    });
    assert_eq!(outcome.await.unwrap_err().code(), ErrorCode::OVERLOADED);
    assert!(!store.load(KEY, None).await.unwrap().unwrap().contains(&b'a'));
}
