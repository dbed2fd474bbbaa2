//! What the server has sent for one owner, in the order in which it came.
//!
//! The connection's reader must never wait for one slow caller, so a full mailbox drops what comes.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use mcp_core::{Error, Notification, Reply, Request, protocol::InputRequest};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

/// How much one mailbox holds.
const MAX_BYTES: usize = 4 << 20;
/// What a message is taken to need besides its text, in bytes.
const OVERHEAD: usize = 256;

/// What a [`Mailbox`] holds.
pub(super) enum Message {
    Notification(Notification),
    /// A question for a modern caller, who has no session to send a request in.
    Question(Question),
    /// A marker that the owner confirms once it has sent on all earlier messages. See [`Mailbox::flush`].
    Flush(oneshot::Sender<()>),
}

impl Message {
    /// How much room the message takes in a mailbox, in bytes.
    fn size(&self) -> usize {
        let params = match self {
            Self::Notification(notification) => notification.raw_params(),
            Self::Question(question) => question.request.params.clone(),
            Self::Flush(_) => None,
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

/// A message in the queue, with the room that it takes until it is received.
struct Queued {
    message: Message,
    _room: OwnedSemaphorePermit,
}

/// The end of a queue at which the connection's reader posts messages.
pub(super) struct Mailbox {
    queue: mpsc::UnboundedSender<Queued>,
    /// A permit for each byte that is free.
    room: Arc<Semaphore>,
    has_overflowed: AtomicBool,
}

/// The receiving end of a [`Mailbox`].
pub(super) struct Mail(mpsc::UnboundedReceiver<Queued>);

impl Mailbox {
    pub(super) fn new() -> (Self, Mail) {
        let (queue, mail) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(MAX_BYTES));
        (Self { queue, room, has_overflowed: false.into() }, Mail(mail))
    }

    /// Queues `message`, or drops it if there is no room. Only the first loss is logged.
    pub(super) fn post(&self, message: Message) {
        let size = message.size().min(MAX_BYTES) as u32;
        if let Ok(room) = self.room.clone().try_acquire_many_owned(size) {
            let _ = self.queue.send(Queued { message, _room: room });
        } else if !self.has_overflowed.swap(true, Relaxed) {
            tracing::warn!("a caller is {MAX_BYTES} bytes behind, and is missing messages");
        }
    }

    /// Whether a message has ever been dropped for lack of room.
    pub(super) fn has_overflowed(&self) -> bool {
        self.has_overflowed.load(Relaxed)
    }

    /// Waits until all that is queued now has been sent on, so that a request for a legacy caller does not overtake
    /// it. Returns whether the owner is still there.
    pub(super) async fn flush(&self) -> bool {
        let (marker, reached) = oneshot::channel();
        self.post(Message::Flush(marker));
        reached.await.is_ok()
    }
}

impl Mail {
    /// The next message. It waits for ever once the mailbox is gone.
    pub(super) async fn next(&mut self) -> Message {
        match self.0.recv().await {
            Some(queued) => queued.message,
            None => std::future::pending().await,
        }
    }

    /// Refuses further messages, and returns those that are still queued.
    pub(super) fn close(&mut self) -> Vec<Message> {
        self.0.close();
        let mut rest = Vec::new();
        while let Ok(queued) = self.0.try_recv() {
            rest.push(queued.message);
        }
        rest
    }
}
