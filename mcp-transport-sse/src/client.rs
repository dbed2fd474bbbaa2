//! The legacy SSE client.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, sink, stream};
use http::{HeaderMap, HeaderValue, Method, header::ACCEPT};
use mcp_core::{
    Endpoint, Error, ErrorKind, Session, SessionInfo, Transport, async_trait,
    duplex::{self, Frame},
    exchange::{Envelope, Message, patiently},
};
use mcp_transport_http::client::{Events, Remote};
use tokio::{
    sync::{Semaphore, mpsc},
    time::timeout,
};

/// POSTs go one by one to keep their order. Some servers hold a POST until they have handled it,
/// perhaps waiting for our next one, so after this long that is sent anyway.
const TURN: Duration = Duration::from_millis(250);
/// How many POSTs a server may hold before the next must wait after all.
const MAX_HELD: usize = 256;

/// The transport to a legacy SSE server. A session ends when its stream does.
#[derive(Clone, Debug)]
pub struct LegacySseClient(Remote);

impl LegacySseClient {
    /// Opens its streams at `remote`.
    pub fn new(remote: Remote) -> Self {
        Self(remote)
    }

    /// The stream, and where it says to POST.
    async fn open(&self) -> Result<(Events, Remote), Error> {
        let accept =
            HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("text/event-stream"))]);
        let download = self.0.send(Method::GET, accept, None).await?;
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
        let time_limit = self.0.connect_timeout();
        let silent = || {
            Error::new(
                ErrorKind::Timeout,
                format!(
                    "No endpoint event came in {time_limit:?}; a proxy may be buffering the stream"
                ),
            )
        };
        let (events, inbox) =
            patiently(time_limit, || self.last_pause(), self.open()).await.ok_or_else(silent)??;

        let streamed = stream::try_unfold(events, |mut events| async move {
            loop {
                match events.next().await? {
                    Some(event) if event.name == "message" => {
                        return Ok(Some((Frame::from(event.data), events)));
                    }
                    Some(_) => {}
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
        let outgoing = sink::unfold((), move |(), frame| {
            let place = places.clone().acquire_owned();
            let posting = post(inbox.clone(), frame, reader.clone(), failures.clone());
            async move {
                let place = place.await;
                let _ = timeout(TURN, tokio::spawn(posting.map(|()| drop(place)))).await;
                Ok(())
            }
        });
        Ok(duplex::spawn(&local, SessionInfo::new("sse"), incoming, outgoing))
    }

    fn describe(&self) -> String {
        format!("legacy SSE at {}", self.0)
    }

    fn last_pause(&self) -> Option<std::time::Instant> {
        self.0.last_pause()
    }

    fn is_legacy_only(&self) -> bool {
        true
    }
}

/// A POST that fails becomes the response to its request, which would otherwise wait in vain.
async fn post(
    inbox: Remote,
    frame: Bytes,
    reader: Endpoint,
    failures: mpsc::Sender<Result<Frame, Error>>,
) {
    let error = tokio::select! {
        biased;
        sent = inbox.send(Method::POST, HeaderMap::new(), Some(frame.clone())) => match sent {
            Ok(_) => return,
            Err(error) => error,
        },
        // The last messages of a session still get their turn.
        () = async { failures.closed().await; tokio::time::sleep(TURN).await } => return,
    };
    let gone = (error.status() == Some(404))
        .then(|| format!("The server has forgotten the session: {error}"));
    let error = gone.as_ref().map_or(error, |reason| Error::new(ErrorKind::Unsent, reason));
    if let Ok(Message::Request(id, _)) = reader.decode(frame) {
        let _ = failures
            .send(Ok(Frame::message(Message::Response(Some(id), Err(error)), Envelope::new())))
            .await;
    }
    if let Some(reason) = gone {
        let _ = failures.send(Err(Error::new(ErrorKind::Closed, reason))).await;
    }
}
