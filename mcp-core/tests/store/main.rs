//! The store in memory, and the patterns that are built on a store. The same contract is run against Redis in interop.
#![cfg(feature = "testing")]

mod lease;
mod topic;
mod update;

use mcp_core::{
    store::{MemoryStore, decode},
    testing::check_store,
};

#[tokio::test(start_paused = true)]
async fn the_memory_store_keeps_the_contract() {
    let store = MemoryStore::new();
    check_store(&store, &store.clone()).await;
}

#[tokio::test(start_paused = true)]
#[should_panic]
async fn stores_that_share_nothing_break_it() {
    check_store(&MemoryStore::new(), &MemoryStore::new()).await;
}

#[test]
fn a_record_of_a_newer_format_is_left_to_a_newer_replica() {
    let error = decode::<u8>(br#"{"format": 2, "data": "changed"}"#).unwrap_err();
    assert!(error.code().get() == -31000 && error.to_string().contains("newer release"));
}
