//! A POST that reaches another replica than its session's stream is passed on over the bus.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::StreamExt;
use http::{
    Extensions, HeaderMap, HeaderName,
    header::{AUTHORIZATION, COOKIE, PROXY_AUTHORIZATION},
};
use mcp_core::{
    Endpoint, Error, RawJson,
    exchange::Message,
    store::{self, Store},
};
use mcp_transport_http::guard::SessionId;
use serde::{Deserialize, Serialize};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    inlet::{self, Verdict},
    receipts::{Awaited, Given, Receipt, Ticket},
    sessions::Sessions,
};

/// How long a record outlasts a replica that was killed.
const LIFETIME: Duration = Duration::from_secs(600);
const RESEND_AFTER: Duration = Duration::from_secs(1);
/// How often a POST is sent while nobody hears it: the other replica may only be reconnecting.
const MAX_UNHEARD: u32 = 4;
/// How often it is sent in all, which is enough for a failover.
const MAX_SENDS: u32 = 15;
const MAX_UNSENT_RECEIPTS: usize = 1024;

pub(super) struct Replica {
    store: Arc<dyn Store>,
    topic: String,
    awaited: Arc<Awaited>,
    _listeners: JoinSet<()>,
}

/// Stored data, which every later release must read.
#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) owner: Option<String>,
    /// Where the replica with the stream listens.
    topic: String,
    /// Whether that replica gives receipts. Those of the first release do not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    gives_receipts: bool,
}

#[derive(Serialize, Deserialize)]
struct Posted {
    session: String,
    message: RawJson,
    /// All but those with credentials.
    headers: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ticket: Option<Ticket>,
}

/// Keeps a record for as long as it lives.
pub(super) struct Published(#[expect(dead_code)] futures::channel::oneshot::Sender<()>);

fn key(session: SessionId) -> String {
    format!("sse:{session}")
}

fn receipts_topic(topic: &str) -> String {
    format!("{topic}:receipts")
}

/// Gives another replica's POST to its session. Returns the receipt and its topic, if one is wanted.
fn take(
    bytes: &[u8],
    sessions: &Sessions,
    endpoint: &Endpoint,
    given: &mut Given,
) -> Option<(String, Receipt)> {
    let Posted { session, message, headers, ticket } = store::decode(bytes).ok()?;
    let id = SessionId::parse(session.as_bytes())?;
    let message = endpoint.decode(message.as_str().to_owned().into()).ok()?;
    let is_too_late = inlet::is_too_late(&message, endpoint);
    let post = || {
        let Some(inlet) = sessions.find(id) else { return Verdict::Unknown };
        let headers = headers
            .into_iter()
            .filter_map(|(name, value)| name.parse::<HeaderName>().ok().zip(value.parse().ok()));
        let mut extensions = Extensions::new();
        inlet.owner.clone().map(|owner| extensions.insert(owner));
        inlet.post(message, headers.collect(), extensions, tracing::Span::none())
    };
    let Some(ticket) = ticket else {
        // Its client has been told that it was accepted, and can learn otherwise only from the end.
        if post() == Verdict::Full {
            sessions.remove(id);
        }
        return None;
    };
    let verdict = given.once(&ticket, || if is_too_late { Verdict::Stopping } else { post() });
    Some((ticket.topic, Receipt { number: ticket.number, verdict }))
}

impl Replica {
    pub(super) fn new(endpoint: Endpoint, store: Arc<dyn Store>, sessions: Weak<Sessions>) -> Self {
        let topic =
            format!("sse:{}", SessionId::random().map(|id| id.to_string()).unwrap_or_default());
        let messages = |topic: &str| store.subscribe(topic).filter_map(std::future::ready);
        let (awaited, mut _listeners) = (Arc::<Awaited>::default(), JoinSet::new());
        let settled = awaited.clone();
        _listeners.spawn(messages(&receipts_topic(&topic)).for_each(move |bytes| {
            let _ = store::decode(&bytes).map(|receipt| settled.settle(&receipt));
            std::future::ready(())
        }));
        let (mut given, teller) = (Given::default(), store.clone());
        let receipts = messages(&topic).filter_map(move |bytes| {
            std::future::ready(
                sessions.upgrade().and_then(|it| take(&bytes, &it, &endpoint, &mut given)),
            )
        });
        _listeners.spawn(receipts.for_each_concurrent(
            MAX_UNSENT_RECEIPTS,
            move |(topic, receipt)| {
                let store = teller.clone();
                // If it is lost, the POST comes again.
                async move {
                    drop(store.publish(&topic, &store::encode(&receipt).unwrap_or_default()).await)
                }
            },
        ));
        Self { store, topic, awaited, _listeners }
    }

    pub(super) async fn publish(
        &self,
        session: SessionId,
        owner: Option<&str>,
    ) -> Result<Published, Error> {
        let record = store::encode(&Record {
            owner: owner.map(str::to_owned),
            topic: self.topic.clone(),
            gives_receipts: true,
        })?;
        let (store, key) = (self.store.clone(), key(session));
        store.swap(&key, None, &record, LIFETIME).await?;
        let (published, mut dropped) = futures::channel::oneshot::channel();
        tokio::spawn(async move {
            while timeout(LIFETIME / 4, &mut dropped).await.is_err() {
                if let Ok(None) = store.load(&key, Some(LIFETIME)).await {
                    let _ = store.swap(&key, None, &record, LIFETIME).await;
                }
            }
            let _ = store.remove(&key).await;
        });
        Ok(Published(published))
    }

    /// It waits out a failover, since the POST may be an answer, which no client sends again.
    pub(super) async fn find(&self, session: SessionId) -> Result<Option<Record>, Error> {
        let mut loaded = self.store.load(&key(session), None).await;
        for _ in 0..MAX_SENDS {
            if loaded.is_ok() {
                break;
            }
            sleep(RESEND_AFTER).await;
            loaded = self.store.load(&key(session), None).await;
        }
        loaded?.map(|bytes| store::decode(&bytes)).transpose()
    }

    pub(super) async fn pass_on(
        &self,
        session: SessionId,
        record: &Record,
        message: &Message,
        headers: &HeaderMap,
    ) -> Result<Verdict, Error> {
        let is_secret = |name| [AUTHORIZATION, COOKIE, PROXY_AUTHORIZATION].contains(name);
        let headers =
            headers.iter().filter(|(name, value)| !is_secret(name) && !value.is_sensitive());
        let mut waiting = self.awaited.add();
        let ticket = Ticket { topic: receipts_topic(&self.topic), number: waiting.number };
        let posted = store::encode(&Posted {
            ticket: record.gives_receipts.then_some(ticket),
            session: session.to_string(),
            message: serde_json::from_slice(&message.encode())?,
            headers: headers
                .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.into())))
                .collect(),
        })?;
        let mut may_have_arrived = false;
        for sends in 1..=MAX_SENDS {
            match self.store.publish(&record.topic, &posted).await {
                Ok(false) if sends == MAX_UNHEARD && !may_have_arrived => {
                    return Ok(Verdict::Unknown);
                }
                Ok(false) => {}
                heard if !record.gives_receipts => return heard.map(|_| Verdict::Accepted),
                _ => may_have_arrived = true,
            }
            if let Ok(Ok(verdict)) = timeout(RESEND_AFTER, &mut waiting.verdict).await {
                return Ok(verdict);
            }
        }
        // Not 503, which would invite the client to send it again.
        let message =
            "The message's outcome is unknown: the replica with its stream does not answer";
        Err(Error::other(message))
    }
}

#[test]
fn records_of_format_1_open_whole() {
    let (record, posted) =
        include_str!("../../tests/records-format-1.jsonl").trim().split_once('\n').unwrap();
    assert_eq!(
        store::encode(&store::decode::<Record>(record.as_bytes()).unwrap()).unwrap(),
        record.trim().as_bytes()
    );
    assert_eq!(
        store::encode(&store::decode::<Posted>(posted.as_bytes()).unwrap()).unwrap(),
        posted.as_bytes()
    );
}
