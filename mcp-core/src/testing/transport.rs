//! The tests that every [`Transport`] and its [`Session`]s must pass.
//!
//! Each rule is checked on a session of its own, with a [`Recorder`] at both ends. The *near* end is the one that
//! connects, and the *far* end is the one that the transport leads to.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, try_join_all},
};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::recorder::{Data, FLOOD, REFUSAL, Record, Recorder};
use crate::{
    CallOptions, Endpoint, Error, ErrorKind, Method, Notification, ProtocolVersion, Request,
    Session, Transport, random, wire::key,
};

/// How long the check of one rule may take.
const TIME_LIMIT: Duration = Duration::from_secs(20);

/// One rule of the contract.
struct Rule {
    /// What a failure's message starts with.
    name: &'static str,
    check: fn(&Case) -> BoxFuture<'_, Result<(), Error>>,
}

/// The rules that hold in every revision.
const RULES: &[Rule] = &[
    Rule { name: "ordering", check: |case| ordering(case).boxed() },
    Rule { name: "concurrency", check: |case| concurrency(case).boxed() },
    Rule { name: "errors", check: |case| errors(case).boxed() },
    Rule { name: "cancellation", check: |case| cancellation(case).boxed() },
    Rule { name: "large messages", check: |case| large_messages(case).boxed() },
    Rule { name: "back-pressure", check: |case| back_pressure(case).boxed() },
    Rule { name: "closing this end", check: |case| closing_near_end(case).boxed() },
];

/// The rules that need a session at the far end, which a modern server does not have.
const LEGACY_RULES: &[Rule] = &[
    Rule { name: "requests from the far end", check: |case| far_requests(case).boxed() },
    Rule { name: "closing the far end", check: |case| closing_far_end(case).boxed() },
];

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
        let further_rules = if version.is_modern() { &[] } else { LEGACY_RULES };
        for rule in RULES.iter().chain(further_rules) {
            let transport = make().await;
            if version.is_modern() && transport.is_legacy_only() {
                return;
            }
            if let Err(error) = check_rule(rule, &transport, version).await {
                panic!("{}, in revision {version}: {error}", rule.name);
            }
        }
    }
}

/// Checks one rule on a new session, within the [`TIME_LIMIT`].
async fn check_rule(
    rule: &Rule,
    transport: &dyn Transport,
    version: ProtocolVersion,
) -> Result<(), Error> {
    let checking = async {
        let case = Case::open(transport, version).await?;
        (rule.check)(&case).await
    };
    match timeout(TIME_LIMIT, checking).await {
        Ok(outcome) => outcome,
        Err(_) => Err(Error::other(format!("it was not done in {TIME_LIMIT:?}"))),
    }
}

/// One session, and the handler at its near end.
struct Case {
    session: Arc<dyn Session>,
    near: Arc<Recorder>,
    version: ProtocolVersion,
    /// Params with this case's own key, and nothing else set.
    data: Data,
}

/// Fails with the text of `rule`, unless the rule `holds`.
fn ensure(holds: bool, rule: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::other(rule)) }
}

impl Case {
    /// Connects, and makes the handshake if the revision has one.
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
        let key = random::hex::<8>()?;
        Ok(Self { session, near, version, data: Data { key, ..Data::default() } })
    }

    /// This case's params, with `number`.
    fn numbered(&self, number: u64) -> Data {
        Data { number, ..self.data.clone() }
    }

    /// A request for the recorder's method `name`, in this case's revision.
    fn request(&self, name: &str, data: &Data) -> Result<Request, Error> {
        let mut params = serde_json::to_value(data)?;
        if self.version.is_modern() {
            params["_meta"] = json!({key::VERSION: self.version, key::CAPABILITIES: {}});
        }
        Request::new(format!("contract/{name}").as_str(), &params)
    }

    /// Calls the method `name` at the far end, and parses its result.
    async fn call<T: DeserializeOwned>(&self, name: &str, data: &Data) -> Result<T, Error> {
        let request = self.request(name, data)?;
        self.session.request(request, CallOptions::new()).await?.parse()
    }

    /// Waits until the far end's record is as `is_wanted` wants it, and returns that record.
    async fn wait_for_record(&self, is_wanted: impl Fn(&Record) -> bool) -> Result<Record, Error> {
        loop {
            let record = self.call("record", &self.data).await?;
            if is_wanted(&record) {
                return Ok(record);
            }
            sleep(Duration::from_millis(5)).await;
        }
    }

    /// Checks that the near end has had `near` notes and the far end gets `far` notes, each in their order.
    async fn ensure_notes(&self, near: u64, far: u64) -> Result<(), Error> {
        let heard = self.near.with_record(&self.data.key, |record| record.notes.clone());
        ensure(
            heard.into_iter().eq(0..near),
            "a call's notifications must all come, in order, before its response",
        )?;
        let record = self.wait_for_record(|record| record.notes.len() as u64 >= far).await?;
        ensure(record.notes.into_iter().eq(0..far), "notifications must arrive once, in order")
    }

    /// Runs `action` while a request is running that would never end, and returns that request's error.
    async fn interrupt(
        &self,
        action: impl Future<Output = Result<(), Error>>,
    ) -> Result<Error, Error> {
        let endless = self.numbered(u64::MAX);
        let acting = async {
            self.wait_for_record(|record| record.started == 1).await?;
            action.await
        };
        let (outcome, acted) = tokio::join!(self.call::<Data>("wait", &endless), acting);
        acted?;
        outcome.err().ok_or_else(|| Error::other("a request that was not answered must fail"))
    }

    /// Checks that the session has ended, and takes no more messages.
    async fn ensure_closed(&self) -> Result<(), Error> {
        let late_request = self.call::<Data>("echo", &self.data).await;
        let has_failed_locally = late_request.is_err_and(|error| error.kind() != ErrorKind::Peer);
        ensure(has_failed_locally, "later requests must fail")?;
        // Either outcome will do: not every transport can tell a gentle end from a break.
        let _ = self.session.closed().await;
        let late_notification = self.session.notify(self.data.note(0)?).await;
        ensure(late_notification.is_err(), "later notifications must fail")
    }
}

/// Notifications arrive in order in both directions, and those of a call arrive before its response.
async fn ordering(case: &Case) -> Result<(), Error> {
    for number in 0..100 {
        case.session.notify(case.data.note(number)?).await?;
    }
    case.call::<Data>("notes", &case.numbered(300)).await?;
    case.ensure_notes(300, 100).await
}

/// Requests run at the same time, and may be answered in any order.
async fn concurrency(case: &Case) -> Result<(), Error> {
    // Each call waits for all that are sent after it, so the responses come in reverse.
    let calls = (0..25).rev().map(|number| async move {
        let sent = case.numbered(number);
        let returned: Data = case.call("wait", &sent).await?;
        ensure(returned == sent, "a response must go to its own request")
    });
    try_join_all(calls).await?;
    Ok(())
}

/// An error response arrives whole, and as an error of the peer.
async fn errors(case: &Case) -> Result<(), Error> {
    let refused = case.call::<Data>("refuse", &case.data).await;
    let is_whole = refused.is_err_and(|error| {
        let data = error.data().and_then(|data| data.parse::<Data>().ok());
        error.kind() == ErrorKind::Peer
            && error.code() == REFUSAL
            && data.as_ref() == Some(&case.data)
    });
    ensure(is_whole, "an error response must keep its kind, code and data")
}

/// A request that is dropped, or whose time runs out, is ended at the far end too.
async fn cancellation(case: &Case) -> Result<(), Error> {
    let endless = case.numbered(u64::MAX);
    tokio::select! {
        _ = case.call::<Data>("wait", &endless) => ensure(false, "a request ended by itself")?,
        started = case.wait_for_record(|record| record.started == 1) => drop(started?),
    }
    case.wait_for_record(|record| record.ended == 1).await?;

    let options = CallOptions::new().with_timeout(Duration::from_millis(200));
    let late = case.session.request(case.request("wait", &endless)?, options).await;
    ensure(late.is_err_and(|error| error.kind() == ErrorKind::Timeout), "a timeout must be kept")?;
    case.wait_for_record(|record| record.ended == record.started).await?;
    Ok(())
}

/// A message of about 4 MiB, with characters that framing could trip over, arrives whole. So does the next message.
async fn large_messages(case: &Case) -> Result<(), Error> {
    let line = format!("é世🦀\"\\\r\n\0\u{2028}{}", "x".repeat(1000));
    let large = Data { text: line.repeat(4000), ..case.data.clone() };
    for sent in [&large, &case.data] {
        ensure(case.call::<Data>("echo", sent).await? == *sent, "a message must arrive whole")?;
    }
    Ok(())
}

/// A sender at either end waits while the other end does not read, and no note is lost meanwhile.
async fn back_pressure(case: &Case) -> Result<(), Error> {
    let sent = case.data.flood(|note| case.session.notify(note)).await?;
    ensure(sent < FLOOD, "sending must wait while the far end is behind")?;
    case.ensure_notes(0, sent).await?;
    let Data { number: heard, .. } = case.call("flood", &case.data).await?;
    ensure(heard < FLOOD, "the far end must wait while this one is behind")?;
    case.ensure_notes(heard, sent).await
}

/// The far end can send a request during a call, and gets the answer.
async fn far_requests(case: &Case) -> Result<(), Error> {
    ensure(case.call::<Data>("ask", &case.data).await? == case.data, "the answer must arrive whole")
}

/// Closing the near end fails the requests that are running, and all later messages.
async fn closing_near_end(case: &Case) -> Result<(), Error> {
    let error = case.interrupt(case.session.close()).await?;
    ensure(error.kind() != ErrorKind::Unsent, "a request that ran must not be called unsent")?;
    ensure(case.session.closed().now_or_never().is_some(), "close must wait for the end")?;
    case.ensure_closed().await
}

/// Closing the far end fails the requests that are running, and soon all later messages.
async fn closing_far_end(case: &Case) -> Result<(), Error> {
    let closing = async {
        // The response to `close` may or may not get out before the end.
        let _ = case.call::<Data>("close", &case.data).await;
        Ok(())
    };
    let error = case.interrupt(closing).await?;
    ensure(error.kind() != ErrorKind::Unsent, "a request that ran must not be called unsent")?;
    while case.call::<Data>("echo", &case.data).await.is_ok() {
        sleep(Duration::from_millis(5)).await;
    }
    case.ensure_closed().await
}
