//! How fast the answer to one call is read from a server that gives each call a stream of its own.
//!
//! Reading waits while the caller is behind, and a large message is read only with its [`slots`](super::slots). No wait
//! for a caller holds a slot.

use std::{sync::Arc, time::Duration};

use futures::future::join;
use mcp_core::{
    Context, Error, async_trait,
    budget::{Budget, Limited, Pace, Portion, UnsentRoom},
};
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::sleep};

use super::{
    connection::{CallKind, RunningCall},
    slots::{Arriving, MEDIUM, Slots},
};

/// About what the buffers of a stream hold when its server writes faster than we read.
const PAUSED_STREAM_BYTES: usize = 512 << 10;
/// How long a caller is given to catch up, however short memory is.
const CATCHING_UP: Duration = Duration::from_millis(500);

/// The pace of one call.
pub(super) struct CallPace {
    call: Arc<RunningCall>,
    budget: Budget,
    /// The message that is arriving, once it is large enough to need a slot.
    arriving: Mutex<Option<Arc<Arriving>>>,
    /// Counts the stream, whose buffers take more than all the rest of the call. A request that stays open has a limit
    /// of its own, and must not take a call's place.
    _stream: Option<Portion>,
}

impl CallPace {
    /// It fails if the budget has no room for another stream. The error is fit for the caller.
    pub(super) fn new(call: Arc<RunningCall>, cx: &Context) -> Result<Self, Error> {
        let budget = cx.budget().clone();
        let stream = match call.kind {
            CallKind::Listener => None,
            _ => Some(budget.gauge(Limited::UpstreamStreams, None).take(1, cx.holder())?),
        };
        Ok(Self { call, budget, arriving: Mutex::default(), _stream: stream })
    }
}

#[async_trait]
impl Pace for CallPace {
    async fn after_message(&self) -> Result<(), Error> {
        *self.arriving.lock() = None;
        let mailbox = &self.call.mailbox;
        if !mailbox.is_behind() {
            return Ok(());
        }
        // The stream's buffers count as unsent output. If those must give way, the sender is dropped.
        let (sender, has_given_way) = oneshot::channel::<()>();
        let _counted = mailbox.room().keep(sender, PAUSED_STREAM_BYTES);
        tokio::select! {
            biased;
            () = mailbox.caught_up() => Ok(()),
            _ = join(has_given_way, sleep(CATCHING_UP)) => Err(fell_behind(mailbox.room())),
        }
    }

    async fn within_message(&self, arrived: usize) {
        if arrived < MEDIUM {
            return;
        }
        let limit = self.budget.limit(Limited::DownloadBytes, None);
        let slots = self.budget.shared(|| Slots::new(limit.amount()));
        let arriving = self.arriving.lock().get_or_insert_with(Arriving::begin).clone();
        arriving.grow_to(arrived, &slots).await;
    }
}

fn fell_behind(room: &UnsentRoom) -> Error {
    Error::other(format!(
        "The call was cancelled, as its caller fell behind while memory was short; raise {}",
        room.limit()
    ))
}
