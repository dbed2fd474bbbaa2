//! The replica that has the call: it runs that on, and writes its output to the visit's log.

use std::pin::pin;

use tokio::time::{Instant, sleep, sleep_until};

use super::{Arrival, Event, HEARTBEAT, News, PATIENCE, Visit, WINDOW, log_key};
use crate::{
    endpoint::{Endpoint, parked::Output},
    store,
    wire::Error,
};

/// Serves one visit. If the visitor leaves or the store stays away, the call is cancelled.
pub(super) async fn serve(endpoint: Endpoint, visit: Visit, arrival: Arrival) {
    let delay = endpoint.delay_shutdown();
    let mut log = Log { visit, written: 0 };
    if let Err(error) = run(&endpoint, &mut log, arrival).await {
        tracing::warn!("a call's output could not reach the replica that has its request: {error}");
    }
    drop((delay, endpoint));
    // If the store has lost the outcome, the answers come again. They must not be told that nothing has run.
    sleep(PATIENCE).await;
}

async fn run(endpoint: &Endpoint, log: &mut Log, arrival: Arrival) -> Result<(), Error> {
    let claiming = endpoint.claim(arrival.number, arrival.answers, arrival.wants_progress);
    let mut call = match claiming.await {
        Ok(call) => call,
        Err(refusal) => return log.write(&Output::Response(Err(refusal)).into()).await,
    };
    let mut cancelling = pin!(endpoint.cancelling());
    let mut last_heard = Instant::now();
    let mut last_written = Instant::now();
    loop {
        let has_room = log.written < *log.visit.news.borrow() + WINDOW;
        let event = tokio::select! {
            biased;
            heard = log.visit.news.changed() => {
                if heard.is_err() {
                    return Ok(());
                }
                last_heard = Instant::now();
                continue;
            }
            () = sleep_until(last_heard + PATIENCE) => return Err(Error::other("it has gone silent")),
            () = &mut cancelling => {
                drop(call);
                let stopped = Error::other("The server stopped before the call's end");
                return log.write(&Output::Response(Err(stopped)).into()).await;
            }
            output = call.next(), if has_room => Event::from(output),
            () = sleep_until(last_written + HEARTBEAT) => Event::Working,
        };
        log.write(&event).await?;
        last_written = Instant::now();
        if matches!(event, Event::Result { .. } | Event::Error(_)) {
            return Ok(());
        }
    }
}

struct Log {
    visit: Visit,
    written: u64,
}

impl Log {
    /// Waits out a store that is away for a while.
    async fn write(&mut self, event: &Event) -> Result<(), Error> {
        let key = log_key(self.visit.id);
        let event = store::encode(event)?;
        let unread = *self.visit.news.borrow() + 1;
        let store = &self.visit.bus.store;
        let began = Instant::now();
        self.written += 1;
        while let Err(error) = store.append(&key, self.written, &event, unread, 4 * PATIENCE).await
        {
            if began.elapsed() >= PATIENCE {
                return Err(error);
            }
            sleep(HEARTBEAT / 4).await;
        }
        // Without it the visitor looks by itself.
        let _ = self.visit.tell(News::Written(self.written)).await;
        Ok(())
    }
}

impl From<Output> for Event {
    fn from(output: Output) -> Self {
        match output {
            Output::Notification(sent) => {
                Self::Notification { method: sent.method().clone(), params: sent.raw_params() }
            }
            Output::Response(Ok(reply)) => Self::Result {
                signature: reply.signature.as_deref().map(String::from),
                is_public: reply.is_public,
                json: reply.into_json(),
            },
            Output::Response(Err(error)) => Self::Error((&error).into()),
        }
    }
}
