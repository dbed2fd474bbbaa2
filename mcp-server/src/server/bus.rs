//! Changes on their way to and from the other replicas.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::{sync::mpsc, task::JoinSet};

use super::Server;
use mcp_core::{
    Change,
    store::{self, Store},
};

const TOPIC: &str = "changes";
/// With more than this unsent, the other replicas are told that everything has changed.
const BACKLOG: usize = 4096;
const RETRY: Duration = Duration::from_millis(250);

pub(super) struct Bus {
    unsent: mpsc::Sender<(Change, Option<String>)>,
    overflowed: Arc<AtomicBool>,
    _tasks: JoinSet<()>,
}

#[derive(Serialize, Deserialize)]
struct Announcement {
    /// Its sender has told its own listeners already.
    from: u32,
    /// For every listener. With neither this nor the next, everything may have changed.
    change: Option<Change>,
    /// For the listeners of one identity. It is a member apart, so that a release which does not know it tells
    /// nobody of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    addressed: Option<(String, Change)>,
}

impl Bus {
    pub(super) fn send(&self, change: Change, to: Option<&str>) {
        if self.unsent.try_send((change, to.map(String::from))).is_err() {
            self.overflowed.store(true, Relaxed);
        }
    }
}

impl Server {
    pub(super) fn share_changes(&self, store: &Arc<dyn Store>) {
        self.0.shared.bus.get_or_init(|| {
            let (us, shared) = (mcp_core::random::number() as u32, Arc::downgrade(&self.0.shared));
            let ((unsent, queue), overflowed) =
                (mpsc::channel(BACKLOG), Arc::<AtomicBool>::default());
            let mut tasks = JoinSet::new();
            tasks.spawn(publish(store.clone(), us, queue, overflowed.clone()));
            tasks.spawn(store.subscribe(TOPIC).for_each(move |message| {
                // What was missed, or is of a kind that we do not know, may have been anything.
                let heard = message.and_then(|bytes| store::decode::<Announcement>(&bytes).ok());
                match (heard, shared.upgrade()) {
                    (Some(Announcement { from, .. }), _) if from == us => {}
                    (Some(Announcement { change: Some(change), .. }), Some(shared)) => {
                        shared.listeners.tell(&change)
                    }
                    (Some(Announcement { addressed: Some((to, change)), .. }), Some(shared)) => {
                        shared.listeners.tell_to(&change, Some(&to))
                    }
                    (_, shared) => {
                        shared.iter().for_each(|shared| shared.listeners.tell_everything())
                    }
                }
                std::future::ready(())
            }));
            Bus { unsent, overflowed, _tasks: tasks }
        });
    }
}

async fn publish(
    store: Arc<dyn Store>,
    from: u32,
    mut queue: mpsc::Receiver<(Change, Option<String>)>,
    overflowed: Arc<AtomicBool>,
) {
    while let Some((change, to)) = queue.recv().await {
        let mut announcement = Announcement { from, change: None, addressed: None };
        match to {
            _ if overflowed.swap(false, Relaxed) => {}
            Some(to) => announcement.addressed = Some((to, change)),
            None => announcement.change = Some(change),
        }
        let Ok(message) = store::encode(&announcement) else { continue };
        while store.publish(TOPIC, &message).await.is_err() {
            tokio::time::sleep(RETRY).await;
        }
    }
}
