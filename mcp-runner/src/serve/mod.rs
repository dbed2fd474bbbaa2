//! Running a server as a whole program.

#[cfg(feature = "tls")]
mod certificate;
mod close_watch;
mod connections;
mod fallback;
mod http1;
mod http2;
mod json_log;
mod listener;
mod log_writer;
mod logging;
mod mounts;
mod options;
mod owner;
mod page;
mod received;
mod routes;
mod signals;
mod socket;
mod store;
mod stream;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
mod tls;
mod worker;

use std::{convert::Infallible, fmt, net::SocketAddr, pin::pin, sync::Mutex, time::Duration};

use bytes::Bytes;
use clap::Parser;
use futures::future::BoxFuture;
use http::{Request, Response};
use mcp_core::{BoxError, Endpoint, EndpointConfig, Error, ErrorKind, Handler, Transport};
use mcp_transport_http::{HttpConfig, Route, StreamableHttp};
use mcp_transport_sse::LegacySse;
use mcp_transport_stdio::Stdio;

use self::{
    fallback::Fallback,
    routes::{HealthCheck, HealthFields, MoreMetrics, Routes},
    signals::Signals,
};
pub use self::{fallback::FallbackBody, log_writer::LogWriter, mounts::Mounts, options::Options};

use crate::Metrics;

/// A host that sends a signal is about to kill us, so running calls get only this long before they are
/// cancelled.
const STDIO_SIGNAL_GRACE: Duration = Duration::from_secs(1);

/// Serves `handler` on stdio, or over HTTP when a port is given, until it is told to stop.
///
/// It reads the program's flags and environment as [`Options`] describes, and logs to stderr unless
/// a `tracing` subscriber is set already. [`Serve`] does the same with more settings.
///
/// It fails if a setting or the handler has a mistake, or if the port is taken. HTTP is on loopback
/// unless `--host` is given, with Streamable HTTP at `/mcp` and legacy SSE at `/sse`. Needs the
/// feature `serve`, which is on by default.
///
/// ```no_run
/// use mcp_transports::{Error, Server};
///
/// #[tokio::main]
/// async fn main() -> Result<(), Error> {
///     let server = Server::new("clock", "1.0.0").tool("now", "Tell the time", |_, ()| async { "noon" });
///     mcp_transports::serve(server).await
/// }
/// ```
#[doc(alias = "Streamable HTTP")]
pub async fn serve(handler: impl Handler) -> Result<(), Error> {
    Box::pin(Serve::new(handler).run()).await
}

/// [`serve`], with settings. A flag or an environment variable overrides what is set here.
///
/// ```no_run
/// use mcp_transports::{EndpointConfig, Serve, Server, http::HttpConfig};
///
/// # async fn run(server: Server) -> Result<(), mcp_transports::Error> {
/// Serve::new(server)
///     .endpoint(EndpointConfig::new().max_calls(16))
///     .http(HttpConfig::new().allowed_origins(["https://app.example"]))
///     .run()
///     .await
/// # }
/// ```
#[must_use]
pub struct Serve {
    handler: Box<dyn Handler>,
    name: Option<String>,
    options: Option<Options>,
    endpoint: EndpointConfig,
    http: HttpConfig,
    stdio: Stdio,
    max_connections: usize,
    health: HealthFields,
    health_check: Option<HealthCheck>,
    metrics: Option<bool>,
    more_metrics: Option<MoreMetrics>,
    mounts: Option<Mounts>,
    page: Option<page::Files>,
    fallback: Option<Fallback>,
    /// The lock only keeps this type `Sync`.
    shutdown: Option<Mutex<BoxFuture<'static, ()>>>,
    on_listening: Option<Box<dyn FnOnce(SocketAddr) + Send + Sync>>,
}

#[derive(Parser)]
#[command(about = "An MCP server: on stdio, or over HTTP when a port is given", long_about = None)]
struct CommandLine {
    #[command(flatten)]
    options: Options,
}

impl CommandLine {
    fn options() -> Options {
        // Hosts give most servers no argument, and then the parser need not be loaded and built.
        if std::env::args_os().len() <= 1 { Options::default() } else { Self::parse().options }
    }
}

impl Serve {
    /// The default settings.
    pub fn new(handler: impl Handler) -> Self {
        Self {
            handler: Box::new(handler),
            name: None,
            options: None,
            endpoint: EndpointConfig::new(),
            http: HttpConfig::new(),
            stdio: Stdio::new(),
            max_connections: 100_000,
            health: Box::new(|| Ok(Default::default())),
            health_check: None,
            metrics: None,
            more_metrics: None,
            mounts: None,
            page: None,
            fallback: None,
            shutdown: None,
            on_listening: None,
        }
    }

    /// Uses these options and leaves the command line alone, for a program that parses its own.
    pub fn options(mut self, options: Options) -> Self {
        self.options = Some(options);
        self
    }

    /// What tells this server from others that use the same Redis with no `MCP_REDIS_PREFIX`, of which only the
    /// first starts. By default it is the server's own name, or for a handler with none, such as a relay, the
    /// program's.
    pub fn name_in_store(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// The settings that hold on every transport.
    pub fn endpoint(mut self, config: EndpointConfig) -> Self {
        self.endpoint = config;
        self
    }

    /// The settings for HTTP.
    pub fn http(mut self, config: HttpConfig) -> Self {
        self.http = config;
        self
    }

    /// The settings for stdio.
    pub fn stdio(mut self, stdio: Stdio) -> Self {
        self.stdio = stdio;
        self
    }

    /// How many HTTP connections are open at once: 100,000 by default. Further ones wait.
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.max_connections = connections.clamp(1, tokio::sync::Semaphore::MAX_PERMITS);
        self
    }

    /// Adds the members of the object that `fields` returns to each answer of `/health`, which anyone
    /// can read.
    pub fn health<T: serde::Serialize>(
        mut self,
        fields: impl Fn() -> T + Send + Sync + 'static,
    ) -> Self {
        self.health = Box::new(move || mcp_core::RawJson::new(&fields())?.parse());
        self
    }

    /// Makes `/health` answer 503 whenever `is_healthy` gives false. Anyone can ask, so keep it cheap,
    /// and put the cause in the log.
    pub fn health_check<Fut>(mut self, is_healthy: impl Fn() -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = bool> + Send + 'static,
    {
        self.health_check = Some(Box::new(move || Box::pin(is_healthy())));
        self
    }

    /// Whether `/metrics` is served, which needs no key. By default it is only on a loopback address.
    pub fn metrics(mut self, served: bool) -> Self {
        self.metrics = Some(served);
        self
    }

    /// Adds what `text` returns, in Prometheus' text format, to each answer of `/metrics`.
    pub fn more_metrics(mut self, text: impl Fn() -> String + Send + Sync + 'static) -> Self {
        self.more_metrics = Some(Box::new(text));
        self
    }

    /// Also serves these handlers over HTTP, each under its own path.
    pub fn mounts(mut self, mounts: Mounts) -> Self {
        self.mounts = Some(mounts);
        self
    }

    /// Whether `/`, and the folder of each [mount](Serve::mounts), is a page for trying the server in a
    /// browser. It is not by default. The page needs no key, but its calls do. It expects the default paths.
    pub fn test_page(mut self, is_served: bool) -> Self {
        self.page = is_served.then_some(page::file);
        self
    }

    /// Gives every other path to a tower service, such as an axum `Router`. Its requests pass the
    /// `Host` check and nothing else.
    pub fn fallback<S, B>(mut self, service: S) -> Self
    where
        S: tower_service::Service<
                Request<FallbackBody>,
                Response = Response<B>,
                Error = Infallible,
            >,
        S: Clone + Send + Sync + 'static,
        S::Future: Send,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.fallback = Some(fallback::erase(service));
        self
    }

    /// Stops gently when `future` ends, in place of at SIGTERM or Ctrl-C, which are then left to you.
    ///
    /// ```
    /// use mcp_transports::{Options, Serve, Server};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), mcp_transports::BoxError> {
    /// let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    /// let (tell, bound) = tokio::sync::oneshot::channel();
    /// let serve = Serve::new(Server::new("s", "1"))
    ///     .options(Options::default().listen("127.0.0.1:0".parse()?))
    ///     .on_listening(|address| _ = tell.send(address))
    ///     .shutdown(async { _ = stopped.await });
    /// let running = tokio::spawn(serve.run());
    /// assert_ne!(bound.await?.port(), 0);
    /// drop(stop);
    /// running.await??;
    /// # Ok(())
    /// # }
    /// ```
    pub fn shutdown(mut self, future: impl Future<Output = ()> + Send + 'static) -> Self {
        self.shutdown = Some(Mutex::new(Box::pin(future)));
        self
    }

    /// Is told the address once HTTP is served there, which with port 0 is the only way to learn it. On
    /// stdio, and if start-up fails, it is dropped. [`Serve::shutdown`] has an example.
    pub fn on_listening(
        mut self,
        callback: impl FnOnce(SocketAddr) + Send + Sync + 'static,
    ) -> Self {
        self.on_listening = Some(Box::new(callback));
        self
    }

    /// Starts the log that [`Serve::run`] would, for a program that has something to log before that.
    pub fn start_logging() -> Result<(), Error> {
        logging::start()
    }

    /// Serves until stdin ends, or until SIGTERM or Ctrl-C. A bad setting is an error that names it.
    ///
    /// Unless [`Serve::options`] is given, `--help` or an unknown flag prints the usage and exits.
    pub async fn run(self) -> Result<(), Error> {
        LogWriter::prepare_for_serving();
        let outcome = Box::pin(self.serve()).await;
        LogWriter::prepare_for_exit();
        outcome
    }

    async fn serve(self) -> Result<(), Error> {
        let options = self.options.unwrap_or_else(CommandLine::options);
        logging::start()?;
        let settings = options.endpoint(self.endpoint)?;
        // Before anything is served or logged, so that an early signal is not fatal.
        let mut signals = Signals::new(self.shutdown.and_then(|it| it.into_inner().ok()))?;
        let Some(address) = options.address()? else {
            drop(self.on_listening);
            let (endpoint, store_check) = store::endpoint(self.handler, settings, "")?;
            store::ready(store_check.as_ref()).await?;
            let _claim = store::claim(&endpoint, self.name).await?;
            return serve_stdio(endpoint, self.stdio, &mut signals).await;
        };
        let config = options.http(self.http)?.base_path("/").calls_in_place(true);
        let tls = options.tls_files()?.map(tls::Tls::new).transpose()?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        let socket = listener::bind(&address).await?;
        let local = socket.local_addr()?;
        let config = if local.ip().is_loopback() { config } else { config.exposed() };
        let metrics = options
            .metrics()?
            .or(self.metrics)
            .unwrap_or(local.ip().is_loopback())
            .then(Metrics::new);
        let settings = metrics.iter().cloned().fold(settings, EndpointConfig::observer);
        // The rules for scopes hold for every mount, and a name in them need be that of one server only.
        let outlines = self.mounts.as_ref().map(Mounts::outlines).unwrap_or_default();
        let mounts = self
            .mounts
            .map(|mounts| (mounts, (settings.clone(), config.clone().named_elsewhere(|_| true))));
        let config = config.named_elsewhere(|offer| {
            outlines.iter().any(|outline| outline.has(offer) == Some(true))
        });
        let (endpoint, store_check) = store::endpoint(self.handler, settings, "")?;
        mounts.iter().for_each(|(mounts, _)| endpoint.on_shutdown(mounts.clone().shutdown()));
        let mcp = StreamableHttp::new(endpoint.clone(), config)?;
        let (sse, transport) = (LegacySse::new(mcp.clone()), address.transport);
        store::ready(store_check.as_ref()).await?;
        let _claim = store::claim(&endpoint, self.name).await?;
        let [path, sse_path] = [Route::Mcp, Route::Sse].map(|route| mcp.guard().path(route));
        if endpoint.protocols().iter().all(|version| version.is_modern()) {
            tracing::info!("listening on {scheme}://{local}{path}")
        } else {
            tracing::info!("listening on {scheme}://{local}{path} (legacy SSE at {sse_path})")
        }
        let routes = Routes {
            mcp,
            sse,
            transport,
            health: self.health,
            health_check: self.health_check,
            store_check,
            metrics,
            more_metrics: self.more_metrics,
            mounts,
            page: self.page,
            fallback: self.fallback,
        };
        self.on_listening.into_iter().for_each(|callback| callback(local));
        // On a worker, which spares each connection a hand-over from the thread of `main`.
        worker::run(connections::run(socket, routes, tls, self.max_connections, signals)).await;
        Ok(())
    }
}

async fn serve_stdio(endpoint: Endpoint, stdio: Stdio, signals: &mut Signals) -> Result<(), Error> {
    let session = stdio.connect(endpoint.clone()).await?;
    let finished = async {
        let outcome = session.closed().await;
        // With a store, the outcomes of tasks can still be collected.
        match endpoint.store() {
            Some(_) => endpoint.shutdown().await,
            None => endpoint.cancel_calls().await,
        }
        outcome
    };
    tracing::info!("serving on stdio; for HTTP, give --port");
    let mut finished = pin!(finished);
    let outcome = tokio::select! {
        outcome = &mut finished => outcome,
        () = signals.next() => {
            let closed = tokio::time::timeout(STDIO_SIGNAL_GRACE, session.close()).await;
            // A tool that writes is waited for, unless the host insists.
            tokio::select! {
                () = endpoint.cancel_calls() => {}
                () = signals.next() => {}
                _ = &mut finished => {}
            }
            closed.unwrap_or(Ok(()))
        }
    };
    // A host that goes away without reading our last words has simply finished with us.
    outcome.or_else(|error| if error.kind() == ErrorKind::Closed { Ok(()) } else { Err(error) })
}

impl fmt::Debug for Serve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serve").finish_non_exhaustive()
    }
}
