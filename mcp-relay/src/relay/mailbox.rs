//! What the server has sent for one owner, in its order.
//!
//! The connection's reader must never wait for one slow caller, so a full mailbox drops what comes.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use mcp_core::{Error, Notification, Reply, protocol::InputRequest};

const MAX_BYTES: usize = 4 << 20;
/// What a message takes besides its text.
const OVERHEAD: usize = 256;

pub(super) enum Message {
    Notification(Notification),
    /// For a modern caller, who has no session to send it in.
    Question(Question),
    /// Tells a request for a legacy caller that all which came before it has been sent.
    Turn(oneshot::Sender<()>),
}

/// A legacy server's request that awaits its answer.
pub(super) struct Question {
    pub(super) request: InputRequest,
    pub(super) answer: oneshot::Sender<Result<Reply, Error>>,
}

pub(super) struct Mailbox {
    queue: mpsc::UnboundedSender<(Message, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
    has_overflowed: AtomicBool,
}

/// The receiving end of a [`Mailbox`].
pub(super) struct Mail(mpsc::UnboundedReceiver<(Message, OwnedSemaphorePermit)>);

impl Mailbox {
    pub(super) fn new() -> (Self, Mail) {
        let (queue, mail) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(MAX_BYTES));
        (Self { queue, room, has_overflowed: false.into() }, Mail(mail))
    }

    pub(super) fn post(&self, message: Message) {
        let params = match &message {
            Message::Notification(notification) => notification.raw_params(),
            Message::Question(question) => question.request.params.clone(),
            Message::Turn(_) => None,
        };
        let size = OVERHEAD + params.map_or(0, |params| params.as_str().len());
        match self.room.clone().try_acquire_many_owned(size.min(MAX_BYTES) as u32) {
            Ok(room) => drop(self.queue.send((message, room))),
            Err(_) if self.has_overflowed.swap(true, Relaxed) => {}
            Err(_) => {
                tracing::warn!("a caller is {MAX_BYTES} bytes behind, and is missing messages")
            }
        }
    }

    pub(super) fn has_overflowed(&self) -> bool {
        self.has_overflowed.load(Relaxed)
    }

    /// Waits until all that is here now has been sent, and says whether its owner is still there.
    pub(super) async fn turn(&self) -> bool {
        let (turn, reached) = oneshot::channel();
        self.post(Message::Turn(turn));
        reached.await.is_ok()
    }
}

impl Mail {
    pub(super) async fn next(&mut self) -> Message {
        match self.0.recv().await {
            Some((message, _)) => message,
            None => std::future::pending().await,
        }
    }

    /// Takes no more, and returns what is left.
    pub(super) fn rest(&mut self) -> impl Iterator<Item = Message> {
        self.0.close();
        std::iter::from_fn(|| Some(self.0.try_recv().ok()?.0))
    }
}
