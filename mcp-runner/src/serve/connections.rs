//! Serving HTTP connections, and letting them finish at shutdown.

use std::{cell::Cell, io, pin::pin, sync::Arc, time::Duration};

use futures::future::{BoxFuture, join_all};
use mcp_core::Endpoint;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    http1, http2, listener,
    routes::Routes,
    signals::Signals,
    socket::Socket,
    stream::{Opened, Stream},
    tls::Tls,
};

/// At shutdown, how long a connection that has yet to send a request is waited for.
const FIRST_REQUEST: Duration = Duration::from_secs(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

struct Connections {
    shared: Arc<Shared>,
    /// Each connection holds a receiver until its first request.
    unused: watch::Sender<()>,
    tasks: JoinSet<()>,
}

struct Shared {
    routes: Arc<Routes>,
    endpoint: Endpoint,
    tls: Option<Tls>,
    stopping: CancellationToken,
}

pub(super) async fn run(
    listener: TcpListener,
    routes: Routes,
    tls: Option<Tls>,
    max_connections: usize,
    mut signals: Signals,
) {
    let mut connections = Connections::new(routes, tls);
    let places = Arc::new(Semaphore::new(max_connections));
    let mut warned: Option<Instant> = None;
    loop {
        let next = async { (places.clone().acquire_owned().await, listener.accept().await) };
        tokio::select! {
            biased;
            () = signals.next() => break,
            Some(_) = connections.tasks.join_next() => {}
            (place, accepted) = next => match accepted {
                Ok((stream, _)) => connections.serve(stream, place.ok()),
                Err(error) => {
                    if warned.is_none_or(|at| at.elapsed() > WARNING_INTERVAL) {
                        tracing::warn!("cannot accept a connection: {}", listener::explain(&error));
                        warned = Some(Instant::now());
                    }
                    // Most likely out of descriptors, which other connections will give back.
                    sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    for stream in listener::close(listener).await {
        connections.serve(stream, None);
    }

    let grace_period = connections.shared.endpoint.grace_period();
    tracing::info!("stopping; running calls get {grace_period:?}");
    tokio::select! {
        biased;
        () = connections.drain() => {}
        () = signals.next() => {}
    }
}

impl Shared {
    /// Cancels the calls of every endpoint, and waits for the tools that are still writing.
    async fn cancel_calls(&self) {
        let mut endpoints = vec![self.endpoint.clone()];
        if let Some((mounts, _)) = &self.routes.mounts {
            endpoints.extend(mounts.endpoints());
        }
        join_all(endpoints.iter().map(Endpoint::cancel_calls)).await;
    }

    /// The handshake, if there is TLS, and the first bytes, within `read_timeout`.
    async fn open(&self, stream: TcpStream) -> io::Result<Opened> {
        let write_timeout = self.endpoint.write_timeout();
        let opening = async {
            match &self.tls {
                Some(tls) => Box::pin(tls.accept(stream, write_timeout)).await?.open().await,
                None => Stream::Plain(Socket::new(stream, write_timeout)).open().await,
            }
        };
        let opening = timeout(self.routes.mcp.guard().read_timeout(), opening);
        self.stopping.run_until_cancelled(opening).await.ok_or(io::ErrorKind::Interrupted)??
    }

    /// Each in a box of its own size, since an idle connection keeps it.
    fn speak(
        self: Arc<Self>,
        stream: Opened,
        unused: watch::Receiver<()>,
    ) -> BoxFuture<'static, hyper::Result<()>> {
        let unused = Cell::new(Some(unused));
        let on_request = move || drop(unused.take());
        if stream.is_http2() {
            return Box::pin(async move {
                http2::serve(stream, self.routes.clone(), on_request, &self.stopping).await
            });
        }
        Box::pin(
            async move { http1::serve(stream, &self.routes, on_request, &self.stopping).await },
        )
    }
}

impl Connections {
    fn new(routes: Routes, tls: Option<Tls>) -> Self {
        let (endpoint, stopping) =
            (routes.mcp.guard().endpoint().clone(), CancellationToken::new());
        Self {
            shared: Arc::new(Shared { routes: Arc::new(routes), endpoint, tls, stopping }),
            unused: watch::Sender::new(()),
            tasks: JoinSet::new(),
        }
    }

    fn serve(&mut self, stream: TcpStream, place: Option<OwnedSemaphorePermit>) {
        let (shared, unused) = (self.shared.clone(), self.unused.subscribe());
        let opening = Box::pin(async move {
            let stream = shared.open(stream).await?;
            Ok::<_, io::Error>(shared.speak(stream, unused))
        });
        self.tasks.spawn(async move {
            let opened = opening.await;
            match opened {
                Ok(connection) => {
                    _ = connection
                        .await
                        .inspect_err(|error| tracing::debug!(?error, "connection ended"))
                }
                Err(error) => tracing::debug!(?error, "connection did not begin"),
            }
            drop(place);
        });
    }

    async fn drain(self) {
        let Self { shared, unused, mut tasks } = self;
        let grace_period = shared.endpoint.grace_period();
        let mut grace = pin!(sleep(grace_period));
        // hyper would close them at once, although a request is most likely on its way.
        let _ = timeout(FIRST_REQUEST.min(grace_period / 2), unused.closed()).await;
        shared.stopping.cancel();
        let closing = async {
            tokio::select! {
                biased;
                () = async { while tasks.join_next().await.is_some() {} } => {}
                () = &mut grace => {
                    tracing::warn!("the grace period is over; calls that still run are cancelled");
                    tasks.shutdown().await;
                    shared.cancel_calls().await;
                }
            }
        };
        tokio::join!(shared.endpoint.shutdown(), closing);
        shared.cancel_calls().await;
    }
}
