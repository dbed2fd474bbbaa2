//! One topic of the bus, within one process.
//!
//! A sender never waits for a subscriber. A subscriber that falls too far behind misses messages, and is told so once.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use tokio::sync::mpsc;

/// How far a subscriber may be behind.
const MAX_BYTES: usize = 32 << 20;
/// What a message takes besides its text.
const OVERHEAD: usize = 128;

/// Hands one topic's items to the subscribers in this process, for an implementation of
/// [`Store::subscribe`](super::Store::subscribe). A subscriber that is 32 MiB behind misses some items, and
/// gets a `None` in their place.
#[derive(Default)]
pub struct Fanout(Mutex<Vec<Subscriber>>);

/// The sending end of one subscriber's queue.
struct Subscriber {
    items: mpsc::UnboundedSender<Option<Bytes>>,
    backlog: Arc<Backlog>,
}

/// What waits in one subscriber's queue. Both ends of the queue update it.
#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    /// Whether the queue holds a `None` for an overflow, which then covers further overflows too.
    has_gap: AtomicBool,
}

impl Subscriber {
    /// Queues `item`, or a `None` in its place if the queue is full. It says whether the subscriber is still there.
    fn send(&self, item: Option<Bytes>) -> bool {
        if self.backlog.bytes.load(SeqCst) < MAX_BYTES {
            return self.enqueue(item);
        }
        let has_been_told = self.backlog.has_gap.swap(true, SeqCst);
        if has_been_told { !self.items.is_closed() } else { self.enqueue(None) }
    }

    fn enqueue(&self, item: Option<Bytes>) -> bool {
        self.backlog.bytes.fetch_add(cost(item.as_ref()), SeqCst);
        self.items.send(item).is_ok()
    }
}

impl Backlog {
    /// Notes that the subscriber has taken `item` from its queue.
    fn note_taken(&self, item: Option<&Bytes>) {
        self.bytes.fetch_sub(cost(item), SeqCst);
        if item.is_none() {
            self.has_gap.store(false, SeqCst);
        }
    }
}

/// How many bytes an item counts for in a backlog.
fn cost(item: Option<&Bytes>) -> usize {
    OVERHEAD + item.map_or(0, Bytes::len)
}

impl Fanout {
    /// Hands `item` to every subscriber, and says whether there was any. A `None` tells them that they may have missed
    /// messages.
    pub fn send(&self, item: Option<Bytes>) -> bool {
        let mut subscribers = self.0.lock();
        subscribers.retain(|subscriber| subscriber.send(item.clone()));
        !subscribers.is_empty()
    }

    /// Subscribes to the items from now on.
    pub fn stream(&self) -> BoxStream<'static, Option<Bytes>> {
        let (items, mut queue) = mpsc::unbounded_channel();
        let backlog = Arc::<Backlog>::default();
        self.0.lock().push(Subscriber { items, backlog: backlog.clone() });
        stream::poll_fn(move |task| queue.poll_recv(task))
            .inspect(move |item| backlog.note_taken(item.as_ref()))
            .boxed()
    }
}

impl fmt::Debug for Fanout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fanout").finish_non_exhaustive()
    }
}

#[tokio::test]
async fn a_subscriber_is_behind_by_bytes_and_is_told_once() {
    let fanout = Fanout::default();
    let large = Bytes::from(vec![0; 1 << 20]);
    let items = fanout.stream();
    for _ in 0..5000 {
        fanout.send(Some(Bytes::new()));
    }
    for _ in 0..100 {
        fanout.send(Some(large.clone()));
    }
    drop(fanout);
    let sizes: Vec<_> = items.map(|item| item.map(|bytes| bytes.len())).collect().await;
    assert_eq!(sizes, [&[Some(0); 5000][..], &[Some(1 << 20); 32], &[None]].concat());
}
