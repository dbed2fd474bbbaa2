//! The tests that every [`Transport`] and its [`Session`]s must pass.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::try_join_all};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::recorder::{Data, FLOOD, REFUSAL, Record, Recorder};
use crate::{
    CallOptions, Endpoint, Error, ErrorKind, Method, Notification, ProtocolVersion, Request,
    Session, Transport, wire::key,
};

const TIME_LIMIT: Duration = Duration::from_secs(20);

/// Checks a transport for ordering, concurrency, errors, cancellation, large messages, back-pressure,
/// requests from the far end, and closing from either end, in each era that it serves.
///
/// `make` is called for each session, and gives a transport that leads to [`endpoint`](super::endpoint),
/// in this process or another. Both ends need a multi-threaded runtime, and must take messages of
/// 4 MiB. It takes about ten seconds.
///
/// # Panics
///
/// If the transport breaks the contract. The message starts with the name of the rule.
pub async fn check_transport<T: Transport>(make: impl AsyncFn() -> T) {
    for version in [ProtocolVersion::V2025_11_25, ProtocolVersion::V2026_07_28] {
        let rules: [(&str, Rule); 9] = [
            ("ordering", |case| ordering(case).boxed()),
            ("concurrency", |case| concurrency(case).boxed()),
            ("errors", |case| errors(case).boxed()),
            ("cancellation", |case| cancellation(case).boxed()),
            ("large messages", |case| large_messages(case).boxed()),
            ("back-pressure", |case| back_pressure(case).boxed()),
            ("closing this end", |case| closing_here(case).boxed()),
            // A modern server has no session in which to do these.
            ("requests from the far end", |case| far_requests(case).boxed()),
            ("closing the far end", |case| closing_there(case).boxed()),
        ];
        for (name, rule) in &rules[..if version.is_modern() { 7 } else { 9 }] {
            let transport = make().await;
            if version.is_modern() && transport.is_legacy_only() {
                return;
            }
            let check = async { rule(&Case::open(&transport, version).await?).await };
            let hung = |_| Err(Error::other(format!("it was not done in {TIME_LIMIT:?}")));
            if let Err(error) = timeout(TIME_LIMIT, check).await.unwrap_or_else(hung) {
                panic!("{name}, in revision {version}: {error}");
            }
        }
    }
}

type Rule = fn(&Case) -> futures::future::BoxFuture<'_, Result<(), Error>>;

/// One session, and the handler at this end of it.
struct Case {
    session: Arc<dyn Session>,
    near: Arc<Recorder>,
    version: ProtocolVersion,
    data: Data,
}

fn ensure(holds: bool, rule: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::other(rule)) }
}

impl Case {
    async fn open(transport: &dyn Transport, version: ProtocolVersion) -> Result<Self, Error> {
        let near = Arc::new(Recorder::default());
        let session = transport.connect(Endpoint::client(near.clone())).await?;
        if !version.is_modern() {
            let info = json!({"name": "contract", "version": "1"});
            let params =
                json!({"protocolVersion": version, "capabilities": {}, "clientInfo": info});
            session.request(Request::new(Method::INITIALIZE, &params)?, CallOptions::new()).await?;
            session.notify(Notification::new(Method::INITIALIZED, &())?).await?;
        }
        let key = getrandom::u64().map_err(Error::other)?.to_string();
        Ok(Self { session, near, version, data: Data { key, ..Data::default() } })
    }

    fn numbered(&self, number: u64) -> Data {
        Data { number, ..self.data.clone() }
    }

    fn request(&self, name: &str, data: &Data) -> Result<Request, Error> {
        let mut params = serde_json::to_value(data)?;
        if self.version.is_modern() {
            params["_meta"] = json!({key::VERSION: self.version, key::CAPABILITIES: {}});
        }
        Request::new(format!("contract/{name}").as_str(), &params)
    }

    async fn call<T: DeserializeOwned>(&self, name: &str, data: &Data) -> Result<T, Error> {
        self.session.request(self.request(name, data)?, CallOptions::new()).await?.parse()
    }

    /// Waits until the far end's record is as `wanted`.
    async fn until(&self, wanted: impl Fn(&Record) -> bool) -> Result<Record, Error> {
        loop {
            match self.call("record", &self.data).await? {
                record if wanted(&record) => return Ok(record),
                _ => sleep(Duration::from_millis(5)).await,
            }
        }
    }

    /// Checks that each end has had so many notes, in their order.
    async fn has_notes(&self, here: u64, there: u64) -> Result<(), Error> {
        let heard = self.near.with(&self.data.key, |record| record.notes.clone());
        ensure(
            heard.into_iter().eq(0..here),
            "a call's notifications must all come, in order, before its response",
        )?;
        let record = self.until(|record| record.notes.len() as u64 >= there).await?;
        ensure(record.notes.into_iter().eq(0..there), "notifications must arrive once, in order")
    }

    /// Runs `action` while a request is running that would never end, and returns that one's error.
    async fn interrupt(
        &self,
        action: impl Future<Output = Result<(), Error>>,
    ) -> Result<Error, Error> {
        let endless = self.numbered(u64::MAX);
        let (outcome, acted) = tokio::join!(self.call::<Data>("wait", &endless), async {
            self.until(|record| record.started == 1).await?;
            action.await
        });
        acted?;
        outcome.err().ok_or_else(|| Error::other("a request that was not answered must fail"))
    }

    async fn is_closed(&self) -> Result<(), Error> {
        let late = self.call::<Data>("echo", &self.data).await;
        ensure(
            late.is_err_and(|error| error.kind() != ErrorKind::Peer),
            "later requests must fail",
        )?;
        // Either outcome will do: not every transport can tell a gentle end from a break.
        let _ = self.session.closed().await;
        ensure(
            self.session.notify(self.data.note(0)?).await.is_err(),
            "later notifications must fail",
        )
    }
}

async fn ordering(case: &Case) -> Result<(), Error> {
    for number in 0..100 {
        case.session.notify(case.data.note(number)?).await?;
    }
    case.call::<Data>("notes", &case.numbered(300)).await?;
    case.has_notes(300, 100).await
}

async fn concurrency(case: &Case) -> Result<(), Error> {
    let calls = (0..25).rev().map(|number| async move {
        let sent = case.numbered(number);
        ensure(
            case.call::<Data>("wait", &sent).await? == sent,
            "a response must go to its own request",
        )
    });
    try_join_all(calls).await.map(drop)
}

async fn errors(case: &Case) -> Result<(), Error> {
    let is_whole = |error: Error| {
        let data = error.data().and_then(|data| data.parse::<Data>().ok());
        (error.kind(), error.code(), data.as_ref()) == (ErrorKind::Peer, REFUSAL, Some(&case.data))
    };
    let refused = case.call::<Data>("refuse", &case.data).await;
    ensure(refused.is_err_and(is_whole), "an error response must keep its kind, code and data")
}

async fn cancellation(case: &Case) -> Result<(), Error> {
    let endless = case.numbered(u64::MAX);
    tokio::select! {
        _ = case.call::<Data>("wait", &endless) => ensure(false, "a request ended by itself")?,
        started = case.until(|record| record.started == 1) => drop(started?),
    }
    case.until(|record| record.ended == 1).await?;

    let options = CallOptions::new().with_timeout(Duration::from_millis(200));
    let late = case.session.request(case.request("wait", &endless)?, options).await;
    ensure(late.is_err_and(|error| error.kind() == ErrorKind::Timeout), "a timeout must be kept")?;
    case.until(|record| record.ended == record.started).await.map(drop)
}

async fn large_messages(case: &Case) -> Result<(), Error> {
    let line = format!("é世🦀\"\\\r\n\0\u{2028}{}", "x".repeat(1000));
    let large = Data { text: line.repeat(4000), ..case.data.clone() };
    for sent in [&large, &case.data] {
        ensure(case.call::<Data>("echo", sent).await? == *sent, "a message must arrive whole")?;
    }
    Ok(())
}

async fn back_pressure(case: &Case) -> Result<(), Error> {
    let sent = case.data.flood(|note| case.session.notify(note)).await?;
    ensure(sent < FLOOD, "sending must wait while the far end is behind")?;
    case.has_notes(0, sent).await?;
    let Data { number: heard, .. } = case.call("flood", &case.data).await?;
    ensure(heard < FLOOD, "the far end must wait while this one is behind")?;
    case.has_notes(heard, sent).await
}

async fn far_requests(case: &Case) -> Result<(), Error> {
    ensure(case.call::<Data>("ask", &case.data).await? == case.data, "the answer must arrive whole")
}

async fn closing_here(case: &Case) -> Result<(), Error> {
    let error = case.interrupt(case.session.close()).await?;
    ensure(error.kind() != ErrorKind::Unsent, "a request that ran must not be called unsent")?;
    ensure(case.session.closed().now_or_never().is_some(), "close must wait for the end")?;
    case.is_closed().await
}

async fn closing_there(case: &Case) -> Result<(), Error> {
    // The response to this may or may not get out before the end.
    let error = case.interrupt(case.call::<Data>("close", &case.data).map(|_| Ok(()))).await?;
    ensure(error.kind() != ErrorKind::Unsent, "a request that ran must not be called unsent")?;
    while case.call::<Data>("echo", &case.data).await.is_ok() {
        sleep(Duration::from_millis(5)).await;
    }
    case.is_closed().await
}
