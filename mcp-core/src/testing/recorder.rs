//! The handler at both ends of a transport that is being checked. All that it knows can be asked
//! for in a request, so the far end may be another process.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use async_trait::async_trait;
use futures::future::poll_immediate;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::{
    CallOptions, Context, Endpoint, Error, ErrorCode, Handler, Notification, Reply, Request,
    protocol::{DiscoverResult, ServerCapabilities},
};
use parking_lot::Mutex;

pub(super) const REFUSAL: ErrorCode = ErrorCode::new(4242);
/// A flood is at most so many notes of 64 KiB, which is far more than the system buffers.
pub(super) const FLOOD: u64 = 1024;

/// The params of every message, and most results.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Data {
    /// Keeps the checks apart, as they may share one far end.
    pub(super) key: String,
    pub(super) number: u64,
    pub(super) text: String,
    /// In a note, how long its receiver is to stop reading.
    pub(super) pause: Option<Duration>,
}

/// What has happened under one key.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) notes: Vec<u64>,
    pub(super) started: u64,
    pub(super) ended: u64,
}

#[derive(Default)]
pub(super) struct Recorder(Mutex<BTreeMap<String, Record>>);

/// What must be served at the far end of a transport for [`check_transport`](super::check_transport).
pub fn endpoint() -> Endpoint {
    Endpoint::new(Recorder::default()).expect("the defaults are valid")
}

impl Data {
    pub(super) fn note(&self, number: u64) -> Result<Notification, Error> {
        Notification::new("contract/note", &Self { number, ..self.clone() })
    }

    /// Sends large notes until one has to wait, and says how many that took.
    ///
    /// A note can tell the other end to stop reading for a time. Whenever that has run out, the next
    /// asks for twice as long, so that however slow we are, we come to fill the system's buffers.
    pub(super) async fn flood<F>(&self, send: impl Fn(Notification) -> F) -> Result<u64, Error>
    where
        F: Future<Output = Result<(), Error>>,
    {
        let (mut pause, mut resumes) = (Duration::from_secs(1), Instant::now());
        let mut large = Self { text: "x".repeat(64 << 10), ..self.clone() };
        for number in 0..FLOOD {
            large.pause = None;
            if Instant::now() >= resumes {
                (large.pause, resumes, pause) = (Some(pause), Instant::now() + pause, pause * 2);
            }
            let (note, began) = (large.note(number)?, Instant::now());
            let mut sending = pin!(send(note));
            // On a busy machine a send can take long without having waited.
            if let Some(sent) = poll_immediate(&mut sending).await {
                sent?;
                continue;
            }
            sending.await?;
            if began.elapsed() > Duration::from_millis(200) {
                return Ok(number + 1);
            }
        }
        Ok(FLOOD)
    }
}

impl Recorder {
    pub(super) fn with<T>(&self, key: &str, change: impl FnOnce(&mut Record) -> T) -> T {
        change(self.0.lock().entry(key.into()).or_default())
    }
}

/// Counts the end of a call, however that comes.
struct Running<'a>(&'a Recorder, &'a str);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.with(self.1, |record| record.ended += 1);
    }
}

#[async_trait]
impl Handler for Recorder {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        let Some(name) = request.method().as_str().strip_prefix("contract/") else {
            return Reply::new(&DiscoverResult::new(ServerCapabilities::new()));
        };
        let data: Data = request.params()?;
        let session = || cx.session().ok_or_else(|| Error::other("the far end has no session"));
        match name {
            "record" => return Reply::new(&self.with(&data.key, |record| record.clone())),
            "refuse" => return Err(Error::protocol(REFUSAL, "refused").with_data(&data)),
            "ask" => {
                let question = Request::new("contract/echo", &data)?;
                return session()?.request(question, CallOptions::new()).await;
            }
            "flood" => {
                return Reply::new(&Data {
                    number: data.flood(|note| cx.notify(note)).await?,
                    ..data
                });
            }
            "notes" => {
                for number in 0..data.number {
                    cx.notify(data.note(number)?).await?;
                }
            }
            // Ends only when so many others have, which makes the responses overtake each other.
            "wait" => {
                self.with(&data.key, |record| record.started += 1);
                let _running = Running(self, &data.key);
                while self.with(&data.key, |record| record.ended) < data.number {
                    sleep(Duration::from_millis(2)).await;
                }
            }
            "close" => {
                let session = session()?;
                tokio::spawn(async move { session.close().await });
            }
            _ => {}
        }
        Reply::new(&data)
    }

    async fn notify(&self, notification: Notification, _: Context) {
        let Ok(Data { key, number, pause, .. }) = notification.params() else { return };
        self.with(&key, |record| record.notes.push(number));
        // Holds up whichever task delivers messages, as a peer that has stopped reading would.
        if let Some(pause) = pause {
            tokio::task::block_in_place(|| std::thread::sleep(pause));
        }
    }
}
