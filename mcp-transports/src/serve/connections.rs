//! Serving HTTP connections, and letting them finish at shutdown.

use std::{cell::Cell, convert::Infallible, io, sync::Arc, time::Duration};

use futures::FutureExt;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    server::graceful::{GracefulShutdown, Watcher},
};
use mcp_core::Endpoint;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    http2, listener,
    received::Received,
    routes::Routes,
    signals::Signals,
    socket::Socket,
    stream::{Opened, Stream},
    tls::Tls,
};

/// At shutdown, how long a connection that has yet to send a request is waited for.
const FIRST_REQUEST: Duration = Duration::from_secs(5);
pub(super) const MAX_HEADER_BYTES: usize = 64 * 1024;
/// hyper's buffers grow up to about this, and a connection keeps them while it is idle.
const MAX_BUFFER: usize = 128 * 1024;
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

struct Connections {
    shared: Arc<Shared>,
    graceful: GracefulShutdown,
    /// Each connection holds a receiver until its first request.
    unused: watch::Sender<()>,
    tasks: JoinSet<()>,
}

struct Shared {
    http: http1::Builder,
    routes: Arc<Routes>,
    endpoint: Endpoint,
    tls: Option<Tls>,
    /// Set when `graceful` is, for all that it does not know.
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
        () = sleep(grace_period) => {
            tracing::warn!("the grace period is over; calls that still run are dropped");
        }
        () = connections.drain() => {}
        () = signals.next() => {}
    }
}

impl Shared {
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
        graceful: Watcher,
        unused: watch::Receiver<()>,
    ) -> futures::future::BoxFuture<'static, hyper::Result<()>> {
        let (routes, unused) = (self.routes.clone(), Cell::new(Some(unused)));
        if stream.is_http2() {
            return Box::pin(async move {
                let _awaited = graceful;
                http2::serve(stream, routes, move || drop(unused.take()), &self.stopping).await
            });
        }
        let service = service_fn(move |request: http::Request<_>| {
            unused.take();
            let (routes, request) = (routes.clone(), request.map(Received::on_http1));
            // Boxed, or an idle connection would keep room for it.
            Box::pin(async move { Ok::<_, Infallible>(routes.handle(request).await) })
        });
        graceful.watch(self.http.serve_connection(TokioIo::new(stream), service)).boxed()
    }
}

impl Connections {
    fn new(routes: Routes, tls: Option<Tls>) -> Self {
        let (mut http, guard) = (http1::Builder::new(), routes.mcp.guard());
        // A response is copied and sent in one piece, which for all but huge ones costs less than gathering.
        http.writev(false)
            .timer(TokioTimer::new())
            // hyper adds it to the time of day, which panics on overflow.
            .header_read_timeout(guard.read_timeout().min(Duration::from_secs(u32::MAX.into())))
            .max_header_size(MAX_HEADER_BYTES)
            .max_buf_size(MAX_BUFFER);
        let (endpoint, stopping) = (guard.endpoint().clone(), CancellationToken::new());
        Self {
            shared: Arc::new(Shared { http, routes: Arc::new(routes), endpoint, tls, stopping }),
            graceful: GracefulShutdown::new(),
            unused: watch::Sender::new(()),
            tasks: JoinSet::new(),
        }
    }

    fn serve(&mut self, stream: TcpStream, place: Option<OwnedSemaphorePermit>) {
        let (shared, graceful, unused) =
            (self.shared.clone(), self.graceful.watcher(), self.unused.subscribe());
        let opening = Box::pin(async move {
            let stream = shared.open(stream).await?;
            Ok::<_, io::Error>(shared.speak(stream, graceful, unused))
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
        let Self { shared, graceful, unused, tasks: _running } = self;
        // hyper would close them at once, although a request is most likely on its way.
        let _ =
            timeout(FIRST_REQUEST.min(shared.endpoint.grace_period() / 2), unused.closed()).await;
        shared.stopping.cancel();
        tokio::join!(shared.endpoint.shutdown(), graceful.shutdown());
    }
}
