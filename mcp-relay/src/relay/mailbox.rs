//! What the server has sent for one owner, in the order in which it came.
//!
//! The connection's reader must never wait for one slow caller, so a full mailbox drops what comes. Once
//! notifications pile up, they are put into *batches*, which count as unsent output of the owner's endpoint and give
//! way like any other. The owner is told of each loss. No marker is ever lost.

use std::{
    collections::VecDeque,
    future::poll_fn,
    sync::Arc,
    task::{Poll, Waker},
};

use mcp_core::{
    Context, Error, Notification, Reply, Request,
    budget::{Kept, UnsentRoom},
    protocol::InputRequest,
};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

/// How much one mailbox holds.
const MAX_BYTES: usize = 4 << 20;
/// Notifications become a batch once they have this many bytes together.
const BATCH_BYTES: usize = 16 << 10;
/// What a message is taken to need besides its text, in bytes.
const OVERHEAD: usize = 256;

/// What a [`Mailbox`] holds.
pub(super) enum Message {
    Notification(Notification),
    /// A question for a modern caller, who has no session to send a request in.
    Question(Question),
    /// A marker that the owner confirms once it has sent on all earlier messages. See [`Mailbox::flush`].
    Flush(oneshot::Sender<()>),
    /// Some messages have been dropped for lack of room.
    Missed,
}

impl Message {
    /// How much room the message takes in a mailbox, in bytes.
    fn size(&self) -> usize {
        let params = match self {
            Self::Notification(notification) => notification.raw_params(),
            Self::Question(question) => question.request.params.clone(),
            Self::Flush(_) | Self::Missed => return 0,
        };
        OVERHEAD + params.map_or(0, |params| params.as_str().len())
    }
}

/// A legacy server's request that awaits its answer.
pub(super) struct Question {
    pub(super) request: InputRequest,
    /// Closed once the server no longer waits.
    pub(super) answer: oneshot::Sender<Result<Reply, Error>>,
}

impl Question {
    /// The question that `request` asks, and where its answer will arrive.
    pub(super) fn new(request: &Request) -> (Self, oneshot::Receiver<Result<Reply, Error>>) {
        let mut input = InputRequest::new(request.method().clone());
        input.params = request.raw_params();
        let (answer, answered) = oneshot::channel();
        (Self { request: input, answer }, answered)
    }
}

/// What the server is told when its question cannot be put to any caller.
pub(super) fn nobody_to_ask() -> Error {
    Error::other(
        "This client can be asked only during a call of a tool, a prompt or a resource, and only what it has declared",
    )
}

/// One place in the queue.
enum Queued {
    Single { message: Message, size: usize },
    Batch { notifications: Kept<Vec<Notification>>, size: usize },
}

/// What the two ends of a mailbox share.
struct MailboxInner {
    queue: Mutex<Queue>,
    room: UnsentRoom,
    /// Is notified when the owner has caught up, or has gone.
    caught_up: Notify,
}

#[derive(Default)]
struct Queue {
    queued: VecDeque<Queued>,
    /// The size of all that is queued.
    bytes: usize,
    /// The size of the messages that are in no batch.
    single_bytes: usize,
    /// Whether a message has been dropped since the owner was last told so.
    has_missed: bool,
    has_logged_loss: bool,
    /// See [`Mailbox::ending_at_loss`].
    ends_at_loss: bool,
    is_closed: bool,
    owner: Option<Waker>,
}

impl Queue {
    fn push(&mut self, queued: Queued) {
        match queued {
            Queued::Single { size, .. } => {
                self.bytes += size;
                self.single_bytes += size;
            }
            Queued::Batch { size, .. } => self.bytes += size,
        }
        self.queued.push_back(queued);
    }

    fn pop(&mut self) -> Option<Queued> {
        let queued = self.queued.pop_front()?;
        match queued {
            Queued::Single { size, .. } => {
                self.bytes -= size;
                self.single_bytes -= size;
            }
            Queued::Batch { size, .. } => self.bytes -= size,
        }
        Some(queued)
    }

    /// Makes a batch of the notifications at the end of the queue, or drops them if there is no `room` for that.
    fn make_batch(&mut self, room: &UnsentRoom) {
        let mut notifications = Vec::new();
        let mut batch_size = 0;
        while let Some(Queued::Single { message: Message::Notification(last), size }) =
            self.queued.back()
        {
            // It lies in the connection's buffer, and would keep all of that alive.
            notifications.push(last.copy());
            batch_size += size;
            self.queued.pop_back();
        }
        if notifications.is_empty() {
            return;
        }
        notifications.reverse();
        self.bytes -= batch_size;
        self.single_bytes -= batch_size;
        match room.keep(notifications, batch_size) {
            Some(notifications) => self.push(Queued::Batch { notifications, size: batch_size }),
            None => self.note_loss(),
        }
    }

    /// Notes that messages were dropped. Only the first loss is logged.
    fn note_loss(&mut self) {
        self.has_missed = true;
        if !std::mem::replace(&mut self.has_logged_loss, true) {
            tracing::warn!("a caller is {} bytes behind, and is missing messages", self.bytes);
        }
    }

    /// Forgets the markers that nobody waits for any more.
    fn forget_given_up_markers(&mut self) {
        self.queued.retain(|queued| {
            !matches!(queued, Queued::Single { message: Message::Flush(marker), .. } if marker.is_closed())
        });
    }

    fn is_behind(&self) -> bool {
        self.bytes >= BATCH_BYTES && !self.is_closed
    }
}

/// The end of a queue at which the connection's reader posts messages.
pub(super) struct Mailbox(Arc<MailboxInner>);

/// The receiving end of a [`Mailbox`].
pub(super) struct Mail {
    inner: Arc<MailboxInner>,
    /// The rest of the batch that is being read.
    batch: std::vec::IntoIter<Notification>,
}

impl Mailbox {
    /// A mailbox for the caller of `cx`.
    pub(super) fn new(cx: &Context) -> (Self, Mail) {
        let inner = Arc::new(MailboxInner {
            queue: Mutex::default(),
            room: cx.unsent_room(),
            caught_up: Notify::new(),
        });
        (Self(inner.clone()), Mail { inner, batch: Default::default() })
    }

    /// For an owner that cannot go on after a loss. Once the mailbox is full it takes nothing more, and the owner gets
    /// all that came before it is told.
    pub(super) fn ending_at_loss(self) -> Self {
        self.0.queue.lock().ends_at_loss = true;
        self
    }

    /// Where output for the owner is counted.
    pub(super) fn room(&self) -> &UnsentRoom {
        &self.0.room
    }

    /// Queues `message`, or drops it if there is no room. An empty mailbox takes a message of any size.
    pub(super) fn post(&self, message: Message) {
        let size = message.size();
        let mut queue = self.0.queue.lock();
        if queue.is_closed {
            return;
        }
        let is_full = size > 0 && queue.bytes + size.min(MAX_BYTES) > MAX_BYTES;
        if is_full && queue.ends_at_loss {
            queue.push(Queued::Single { message: Message::Missed, size: 0 });
            queue.is_closed = true;
        } else if is_full {
            queue.note_loss();
        } else {
            queue.push(Queued::Single { message, size });
        }
        if queue.single_bytes >= BATCH_BYTES {
            queue.make_batch(&self.0.room);
        }
        let owner = queue.owner.take();
        drop(queue);
        if let Some(owner) = owner {
            owner.wake();
        }
    }

    /// Whether so much is queued that a reader which can wait should do so.
    pub(super) fn is_behind(&self) -> bool {
        self.0.queue.lock().is_behind()
    }

    /// Waits until the owner is not [behind](Self::is_behind).
    pub(super) async fn caught_up(&self) {
        loop {
            // Made before looking at the queue, so that no change is missed.
            let caught_up = self.0.caught_up.notified();
            if !self.is_behind() {
                return;
            }
            caught_up.await;
        }
    }

    /// Waits until all that is queued now has been sent on, so that a request for a legacy caller does not overtake
    /// it. Returns whether the owner is still there.
    pub(super) async fn flush(&self) -> bool {
        let (marker, reached) = oneshot::channel();
        self.0.queue.lock().forget_given_up_markers();
        self.post(Message::Flush(marker));
        reached.await.is_ok()
    }
}

impl Mail {
    /// The next message. It waits for ever once the mailbox is gone.
    pub(super) async fn next(&mut self) -> Message {
        poll_fn(|task| self.take(Some(task.waker())).map_or(Poll::Pending, Poll::Ready)).await
    }

    /// The next message, if one is there.
    pub(super) fn try_next(&mut self) -> Option<Message> {
        self.take(None)
    }

    /// Refuses further messages. Those that are queued can still be taken.
    pub(super) fn close(&mut self) {
        self.inner.queue.lock().is_closed = true;
        self.inner.caught_up.notify_waiters();
    }

    /// The next message. If there is none, `owner` is woken when one comes.
    fn take(&mut self, owner: Option<&Waker>) -> Option<Message> {
        loop {
            if let Some(notification) = self.batch.next() {
                return Some(Message::Notification(notification));
            }
            let mut queue = self.inner.queue.lock();
            if std::mem::take(&mut queue.has_missed) {
                return Some(Message::Missed);
            }
            let was_behind = queue.is_behind();
            let Some(queued) = queue.pop() else {
                queue.owner = owner.cloned();
                return None;
            };
            if was_behind && !queue.is_behind() {
                self.inner.caught_up.notify_waiters();
            }
            match queued {
                Queued::Single { message, .. } => return Some(message),
                Queued::Batch { notifications, .. } => match notifications.take() {
                    Some(notifications) => self.batch = notifications.into_iter(),
                    None => queue.note_loss(),
                },
            }
        }
    }
}

impl Drop for Mail {
    fn drop(&mut self) {
        self.close();
        // This tells those who wait for a marker or an answer that the owner has gone.
        while self.inner.queue.lock().pop().is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use mcp_core::{Method, testing::unrouted_context};
    use serde_json::json;

    use super::*;

    fn log(number: usize) -> Message {
        let params = json!({"number": number, "data": "x".repeat(1000)});
        Message::Notification(Notification::new(Method::LOG_MESSAGE, &params).unwrap())
    }

    #[tokio::test]
    async fn a_full_mailbox_keeps_its_order_tells_of_its_loss_and_still_takes_a_marker() {
        let (mailbox, mut mail) = Mailbox::new(&unrouted_context(None));
        for number in 0..MAX_BYTES / 1000 {
            mailbox.post(log(number));
        }
        let reading = async {
            assert!(matches!(mail.next().await, Message::Missed));
            let mut count = 0;
            loop {
                match mail.next().await {
                    Message::Notification(log) => {
                        assert_eq!(log.params::<serde_json::Value>().unwrap()["number"], count);
                        count += 1;
                    }
                    Message::Flush(marker) => return marker.send(()).map(|()| count),
                    Message::Question(_) | Message::Missed => panic!("that was not posted"),
                }
            }
        };
        let (is_flushed, count) = tokio::join!(biased; mailbox.flush(), reading);
        assert!(is_flushed);
        assert!(count.unwrap() > MAX_BYTES / 2000);
    }

    #[tokio::test]
    async fn a_flush_ends_when_the_owner_goes() {
        let (mailbox, mail) = Mailbox::new(&unrouted_context(None));
        let (is_flushed, ()) = tokio::join!(biased; mailbox.flush(), async { drop(mail) });
        assert!(!is_flushed);
        assert!(!mailbox.flush().await);
    }
}
