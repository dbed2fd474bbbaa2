//! The legacy SSE client.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, sink, stream};
use http::{HeaderMap, HeaderValue, Method, header::ACCEPT};
use mcp_core::{
    Endpoint, Error, ErrorKind, Session, SessionInfo, Transport, async_trait,
    duplex::{self, Frame},
    exchange::{Envelope, Message},
    retry::patiently,
};
use mcp_transport_http::client::{Events, Remote};
use tokio::{
    sync::{Semaphore, mpsc},
    time::{Instant, sleep, timeout},
};

/// POSTs go one by one to keep their order. Some servers hold a POST until they have handled it,
/// perhaps waiting for our next one, so after this long that is sent anyway.
const TURN: Duration = Duration::from_millis(250);
/// How many bytes of POSTs a server may hold before the next must wait after all, and the least that
/// one counts for.
const MAX_HELD: usize = 64 << 20;
const LEAST_HELD: usize = MAX_HELD / 256;
const MAX_RETRY: Duration = Duration::from_secs(600);

/// The transport to a legacy SSE server. A session ends when its stream does.
///
/// Needs the feature `client`. `connect` falls back to this by itself. Connecting fails if no
/// `endpoint` event comes.
///
/// ```no_run
/// use mcp_transports::{Client, http::client::{HttpClientConfig, Remote}, sse::LegacySseClient};
///
/// # async fn run() -> Result<(), mcp_transports::Error> {
/// let remote = Remote::new("https://notes.example/sse", HttpClientConfig::new())?;
/// let client = Client::connect(LegacySseClient::new(remote)).await?;
/// # Ok(())
/// # }
/// ```
#[doc(alias = "HTTP+SSE")]
#[derive(Clone, Debug)]
pub struct LegacySseClient(Remote, Arc<Mutex<Retry>>);

/// The server's `retry`, which outlasts a stream, and when the last stream ended.
#[derive(Debug, Default)]
struct Retry {
    wait: Option<Duration>,
    since: Option<Instant>,
}

/// A stream that notes its end, however that comes.
struct Open(Events, Arc<Mutex<Retry>>);

impl Drop for Open {
    fn drop(&mut self) {
        let mut retry = self.1.lock().unwrap_or_else(PoisonError::into_inner);
        *retry = Retry { wait: self.0.retry().or(retry.wait), since: Some(Instant::now()) };
    }
}

impl LegacySseClient {
    /// Opens its streams at `remote`.
    pub fn new(remote: Remote) -> Self {
        Self(remote, Arc::default())
    }

    /// The stream, and where it says to POST.
    async fn open(&self, local: &Endpoint) -> Result<(Events, Remote), Error> {
        let accept =
            HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("text/event-stream"))]);
        let download = self.0.for_endpoint(local).send(Method::GET, accept, None).await?;
        let (base, mut events) = (download.remote().clone(), download.events().await?);
        while let Some(event) = events.next().await? {
            if event.name == "endpoint" {
                return Ok((events, base.join(&String::from_utf8_lossy(&event.data))?));
            }
        }
        Err(Error::other(
            "The stream ended with no endpoint event, so this is no legacy SSE server",
        ))
    }
}

#[async_trait]
impl Transport for LegacySseClient {
    async fn connect(&self, local: Endpoint) -> Result<Arc<dyn Session>, Error> {
        let Retry { wait, since } = *self.1.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((wait, since)) = wait.zip(since) {
            sleep(wait.min(MAX_RETRY).saturating_sub(since.elapsed())).await;
        }
        let time_limit = self.0.connect_timeout();
        let silent = || {
            Error::new(
                ErrorKind::Timeout,
                format!(
                    "No endpoint event came in {time_limit:?}; a proxy may be buffering the stream"
                ),
            )
        };
        let (events, inbox) = patiently(time_limit, || self.last_pause(), self.open(&local))
            .await
            .ok_or_else(silent)??;

        let streamed = stream::try_unfold(Open(events, self.1.clone()), |mut events| async move {
            loop {
                match events.0.next().await? {
                    Some(event) if event.name == "message" => {
                        return Ok(Some((Frame::from(event.data), events)));
                    }
                    Some(event) => {
                        if let Ok(Message::Response(Some(_), _)) =
                            Message::decode(event.data.clone(), 128)
                        {
                            return Ok(Some((Frame::from(event.data), events)));
                        }
                    }
                    None => {
                        return Err(Error::new(
                            ErrorKind::Closed,
                            "The server closed the event stream",
                        ));
                    }
                }
            }
        });
        let (failures, mut failed) = mpsc::channel(16);
        let incoming =
            stream::select(streamed.boxed(), stream::poll_fn(move |task| failed.poll_recv(task)));
        let reader = local.clone();
        let places = Arc::new(Semaphore::new(MAX_HELD));
        let outgoing = sink::unfold(true, move |is_first, frame: Bytes| {
            let place =
                places.clone().acquire_many_owned(frame.len().clamp(LEAST_HELD, MAX_HELD) as u32);
            let posting = post(inbox.clone(), frame, is_first, reader.clone(), failures.clone());
            async move {
                let place = place.await;
                let _ = timeout(TURN, tokio::spawn(posting.map(|()| drop(place)))).await;
                Ok(false)
            }
        });
        Ok(duplex::spawn(
            &local,
            SessionInfo::of_kind(mcp_core::TransportKind::LegacySse),
            incoming,
            outgoing,
        ))
    }

    fn describe(&self) -> String {
        format!("legacy SSE at {}", self.0)
    }

    fn last_pause(&self) -> Option<std::time::Instant> {
        self.0.last_pause()
    }

    async fn identity(&self) -> Option<u64> {
        self.0.identity().await
    }

    fn is_legacy_only(&self) -> bool {
        true
    }
}

/// A POST that fails becomes the response to its request, which would otherwise wait in vain.
async fn post(
    inbox: Remote,
    frame: Bytes,
    is_first: bool,
    reader: Endpoint,
    failures: mpsc::Sender<Result<Frame, Error>>,
) {
    let (headers, json) = (HeaderMap::new(), Some(frame.clone()));
    let sending = async {
        // Only a session that has worked can be forgotten.
        if is_first {
            inbox.send(Method::POST, headers, json).await
        } else {
            inbox.send_in_session(Method::POST, headers, json).await
        }
    };
    let sent = tokio::select! {
        biased;
        sent = sending => sent,
        // The last messages of a session still get their turn.
        () = async { failures.closed().await; sleep(TURN).await } => return,
    };
    let error = match sent {
        // Reading the body keeps the connection, and some servers put the response there.
        Ok(download) => {
            let body = tokio::select! {
                body = download.bytes() => body.ok(),
                () = failures.closed() => None,
            };
            if let Some(Ok(response @ Message::Response(Some(_), _))) =
                body.map(|body| reader.decode(body))
            {
                let _ = failures.send(Ok(Frame::message(response, Envelope::new()))).await;
            }
            return;
        }
        Err(error) => error,
    };
    let gone =
        (error.kind() == ErrorKind::Unsent && error.status().is_some()).then(|| error.to_string());
    if let Ok(Message::Request(id, _)) = Message::decode(frame, usize::MAX) {
        let _ = failures
            .send(Ok(Frame::message(Message::Response(Some(id), Err(error)), Envelope::new())))
            .await;
    }
    if let Some(reason) = gone {
        let _ = failures.send(Err(Error::new(ErrorKind::Closed, reason))).await;
    }
}
