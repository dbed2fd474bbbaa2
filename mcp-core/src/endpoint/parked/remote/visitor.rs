//! The replica that has the request: it sends the answers, and passes on what it reads in the visit's log.

use std::time::Duration;

use tokio::{
    runtime::Handle,
    time::{Instant, timeout},
};

use super::{Arrival, Event, HEARTBEAT, News, PATIENCE, Replicas, Signal, Visit, WINDOW, log_key};
use crate::{
    call::{
        Context,
        ask::{Answers, Ticket, not_waiting},
    },
    store,
    wire::{Error, Notification, Reply},
};

/// A replica that does not listen for this long has stopped. One that has lost its connection to the store
/// is back sooner.
const ABSENCE: Duration = Duration::from_secs(5);

impl Replicas {
    /// Serves a request whose ticket is another replica's.
    pub(in crate::endpoint) async fn resume(
        &self,
        cx: &Context,
        ticket: Ticket,
        answers: Answers,
    ) -> Result<Reply, Error> {
        let id = getrandom::u64().map_err(Error::other)?;
        // Only until the answers are sent can the caller be told to try again.
        self.bus.store.read(&log_key(id), 0).await?;
        let arrival = Arrival {
            visitor: self.bus.replica,
            number: ticket.number,
            answers,
            wants_progress: cx.progress_token().is_some(),
        };
        let mut visitor = Visitor {
            visit: self.bus.begin(id, ticket.replica),
            arrival: Signal { visit: id, news: News::Answers(arrival) },
            read: 0,
            last_heard: Instant::now(),
            last_told: None,
            may_have_arrived: false,
        };
        visitor.run(cx).await
    }
}

struct Visitor {
    visit: Visit,
    arrival: Signal,
    /// The number of the last event that was read.
    read: u64,
    last_heard: Instant,
    /// When the host was last sent a signal, and what had been read by then.
    last_told: Option<(Instant, u64)>,
    may_have_arrived: bool,
}

fn outcome_unknown() -> Error {
    Error::other(
        "The replica that runs this call has stopped answering, so the call's outcome is unknown; look before you repeat it",
    )
}

impl Visitor {
    async fn run(&mut self, cx: &Context) -> Result<Reply, Error> {
        let key = log_key(self.visit.id);
        loop {
            self.keep_in_touch().await;
            if *self.visit.news.borrow_and_update() <= self.read {
                let _ = timeout(HEARTBEAT / 2, self.visit.news.changed()).await;
            }
            // A store that is away is tried again.
            let page = self.visit.bus.store.read(&key, self.read).await.unwrap_or_default();
            if page.is_empty() {
                self.check_silence()?;
                // The host may have told of an event that the store has lost.
                let _ = timeout(HEARTBEAT / 10, self.visit.news.changed()).await;
            }
            for (number, event) in page {
                self.read = number;
                if let Some(reply) = pass_on(store::decode(&event)?, cx).await? {
                    return Ok(reply);
                }
                self.last_heard = Instant::now();
            }
        }
    }

    /// Sends the answers until the log shows that they have arrived, and after that how far it has been read.
    async fn keep_in_touch(&mut self) {
        let is_due = self.last_told.is_none_or(|(moment, read)| {
            moment.elapsed() >= HEARTBEAT || self.read >= read + WINDOW / 2
        });
        if !is_due {
            return;
        }
        self.last_told = Some((Instant::now(), self.read));
        let sent = match self.read {
            0 => self.visit.bus.send(self.visit.other_replica, &self.arrival).await,
            read => self.visit.tell(News::Read(read)).await,
        };
        self.may_have_arrived |= !matches!(sent, Ok(false));
    }

    fn check_silence(&self) -> Result<(), Error> {
        let silence = self.last_heard.elapsed();
        if silence >= PATIENCE {
            return Err(outcome_unknown());
        }
        if silence >= ABSENCE && !self.may_have_arrived {
            return Err(not_waiting());
        }
        Ok(())
    }
}

/// Sends an event to the caller, or returns it if it is the call's outcome.
async fn pass_on(event: Event, cx: &Context) -> Result<Option<Reply>, Error> {
    match event {
        Event::Working => {}
        Event::Notification { method, params } => {
            cx.pass_on(Notification::new(method, &params)?).await;
        }
        Event::Result { json, signature, is_public } => {
            let mut reply = Reply::from_raw(json)?;
            reply.examine(cx.received().method())?;
            reply.signature = signature.map(Into::into);
            reply.is_public = is_public;
            return Ok(Some(reply));
        }
        Event::Error(sent) => {
            let error = Error::protocol(sent.code, sent.message);
            return Err(match sent.data {
                Some(data) => error.with_data(&data),
                None => error,
            });
        }
    }
    Ok(None)
}

/// Cancels the call if it still runs, and takes its output out of the store.
impl Drop for Visitor {
    fn drop(&mut self) {
        let Ok(runtime) = Handle::try_current() else { return };
        let bus = self.visit.bus.clone();
        let host = self.visit.other_replica;
        let visit = self.visit.id;
        // If either fails, time has the same effect.
        runtime.spawn(async move {
            let _ = bus.send(host, &Signal { visit, news: News::Left }).await;
            let _ = bus.store.remove(&log_key(visit)).await;
        });
    }
}
