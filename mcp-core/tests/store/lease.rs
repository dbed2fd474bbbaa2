//! A record that lasts only while its holder renews it.

use std::{sync::Arc, time::Duration};

use mcp_core::store::{Lease, MemoryStore, Renewal, Store};
use tokio::time::{sleep, timeout};

const KEY: &str = "lease";
const LIFETIME: Duration = Duration::from_secs(10);

fn lease(store: &MemoryStore, holder: &str) -> Lease {
    Lease::new(Arc::new(store.clone()), KEY.into(), holder.into(), LIFETIME)
}

async fn holder(store: &MemoryStore) -> Option<String> {
    let record = store.load(KEY, None).await.unwrap()?;
    Some(String::from_utf8(record.to_vec()).unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_lease_has_one_holder_until_it_is_released() {
    let store = MemoryStore::new();
    let first = lease(&store, "first");
    let second = lease(&store, "second");
    assert!(first.take().await.unwrap());
    assert!(!second.take().await.unwrap());
    assert_eq!(holder(&store).await.unwrap(), "first");

    first.release().await.unwrap();
    assert!(second.take().await.unwrap());
    assert_eq!(holder(&store).await.unwrap(), "second");
}

#[tokio::test(start_paused = true)]
async fn a_lease_lasts_while_it_is_kept_and_then_expires() {
    let store = MemoryStore::new();
    let lease = lease(&store, "holder");
    lease.take().await.unwrap();
    timeout(LIFETIME * 5, lease.keep(LIFETIME / 3)).await.unwrap_err();
    assert_eq!(holder(&store).await.unwrap(), "holder");

    sleep(LIFETIME).await;
    assert_eq!(holder(&store).await, None);
}

#[tokio::test(start_paused = true)]
async fn a_renewal_gives_another_lifetime() {
    let store = MemoryStore::new();
    let lease = lease(&store, "holder");
    lease.take().await.unwrap();
    for _ in 0..3 {
        sleep(LIFETIME * 2 / 3).await;
        assert_eq!(lease.renew().await.unwrap(), Renewal::Kept);
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewal_writes_a_lost_record_again_and_says_so() {
    let store = MemoryStore::new();
    let lease = lease(&store, "holder");
    lease.take().await.unwrap();
    store.remove(KEY).await.unwrap();
    assert_eq!(lease.renew().await.unwrap(), Renewal::Restored);
    assert_eq!(holder(&store).await.unwrap(), "holder");
}
