//! One topic of the bus, within one process.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use bytes::Bytes;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::sync::mpsc;

use parking_lot::Mutex;

const MAX_BYTES: usize = 32 << 20;
/// What a message takes besides its text.
const OVERHEAD: usize = 128;

/// Hands one topic's items to the subscribers in this process, for an implementation of
/// [`Store::subscribe`](super::Store::subscribe). One that is 32 MiB behind misses some, and is told.
#[derive(Default)]
pub struct Fanout(Mutex<Vec<Subscriber>>);

struct Subscriber {
    items: mpsc::UnboundedSender<Option<Bytes>>,
    backlog: Arc<Backlog>,
}

#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    /// Whether it holds a `None` for an overflow, which then covers further ones too.
    has_gap: AtomicBool,
}

impl Subscriber {
    fn send(&self, item: Option<Bytes>) -> bool {
        let Backlog { bytes, has_gap } = &*self.backlog;
        let item = match item {
            _ if bytes.load(SeqCst) < MAX_BYTES => item,
            _ if has_gap.swap(true, SeqCst) => return !self.items.is_closed(),
            _ => None,
        };
        bytes.fetch_add(cost(item.as_ref()), SeqCst);
        self.items.send(item).is_ok()
    }
}

fn cost(item: Option<&Bytes>) -> usize {
    OVERHEAD + item.map_or(0, Bytes::len)
}

impl Fanout {
    /// Says whether there was any subscriber.
    pub fn send(&self, item: Option<Bytes>) -> bool {
        let mut subscribers = self.0.lock();
        subscribers.retain(|subscriber| subscriber.send(item.clone()));
        !subscribers.is_empty()
    }

    /// The items from now on.
    pub fn stream(&self) -> BoxStream<'static, Option<Bytes>> {
        let ((items, mut queue), backlog) = (mpsc::unbounded_channel(), Arc::<Backlog>::default());
        self.0.lock().push(Subscriber { items, backlog: backlog.clone() });
        let taken = move |item: &Option<Bytes>| {
            backlog.bytes.fetch_sub(cost(item.as_ref()), SeqCst);
            backlog.has_gap.fetch_and(item.is_some(), SeqCst);
        };
        stream::poll_fn(move |task| queue.poll_recv(task)).inspect(taken).boxed()
    }
}

impl std::fmt::Debug for Fanout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Fanout").finish_non_exhaustive()
    }
}

#[tokio::test]
async fn a_subscriber_is_behind_by_bytes_and_is_told_once() {
    let (fanout, large) = (Fanout::default(), Bytes::from(vec![0; 1 << 20]));
    let items = fanout.stream();
    (0..5000).for_each(|_| _ = fanout.send(Some(Bytes::new())));
    (0..100).for_each(|_| _ = fanout.send(Some(large.clone())));
    drop(fanout);
    let sizes: Vec<_> = items.map(|item| item.map(|it| it.len())).collect().await;
    assert_eq!(sizes, [&[Some(0); 5000][..], &[Some(1 << 20); 32], &[None]].concat());
}
