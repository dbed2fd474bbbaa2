//! The two traits of a transport: a [`Transport`] is a way to reach a peer, and a [`Session`] is a live connection.

mod transport;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures::future::BoxFuture;
use http::Extensions;
use tokio::time::Instant;

pub use self::transport::Transport;
use crate::wire::{Error, Notification, ProtocolVersion, Reply, Request};
use crate::{call::Context, caller::Caller};

/// A live connection, on either side.
///
/// Its unit is the request and not the pipe, because HTTP has failures and cancellation per request.
#[async_trait]
pub trait Session: Send + Sync + 'static {
    /// Sends a request under a fresh id and waits for its response. Dropping the future cancels the
    /// request. An error response has [`ErrorKind::Peer`](crate::ErrorKind::Peer), and a request
    /// that certainly was not taken has [`ErrorKind::Unsent`](crate::ErrorKind::Unsent).
    async fn request(&self, request: Request, options: CallOptions) -> Result<Reply, Error>;

    /// Sends a notification, waiting while the peer is behind.
    async fn notify(&self, notification: Notification) -> Result<(), Error>;

    /// On a server, waits until a legacy client has completed the handshake, before which it expects
    /// no request. It returns at once if no handshake is in progress.
    async fn initialized(&self) {}

    /// Ends the session and waits until it has ended. Requests that await a response fail.
    async fn close(&self) -> Result<(), Error>;

    /// Waits until either side ends the session. An error tells why it ended badly.
    async fn closed(&self) -> Result<(), Error>;

    /// What is known about the session.
    fn info(&self) -> SessionInfo;

    /// What helps a person to see why the peer is silent or gone, as a clause for an error message. For a
    /// child process it is the exit status and the end of its output.
    async fn diagnosis(&self) -> Option<String> {
        None
    }
}

/// How to make one request.
#[derive(Clone, Debug)]
pub struct CallOptions {
    timeout: Duration,
    mirrored: Vec<(String, serde_json::Value)>,
    extensions: Extensions,
    /// The call on whose stream the request is to go.
    pub(crate) call: Option<Context>,
}

impl CallOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            timeout: Duration::from_secs(60),
            mirrored: Vec::new(),
            extensions: Extensions::new(),
            call: None,
        }
    }

    /// Sets how long to wait before the request is cancelled: 60 seconds by default.
    #[must_use]
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Sets [`CallOptions::mirrored`], for a session that [wants them](SessionInfo::mirrors_headers).
    #[must_use]
    pub fn with_mirrored(mut self, arguments: Vec<(String, serde_json::Value)>) -> Self {
        self.mirrored = arguments;
        self
    }

    /// Attaches a value to each message that is known to belong to this request, where our handler finds
    /// it with [`Context::extension`]. That is known of what comes on the request's own HTTP stream, and
    /// of a subscription's notifications.
    #[must_use]
    pub fn with_extension<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.extensions.insert(value);
        self
    }

    /// The values of [`CallOptions::with_extension`], for a transport.
    pub fn extensions(&self) -> &Extensions {
        &self.extensions
    }

    pub(crate) fn within(self, call: &Context) -> Self {
        Self { call: Some(call.clone()), ..self }
    }

    /// The arguments that the tool marks `x-mcp-header`, each with its mark. An absent one is null.
    pub fn mirrored(&self) -> &[(String, serde_json::Value)] {
        &self.mirrored
    }

    /// How long to wait before the request is cancelled.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }
}

impl Default for CallOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// Which of the specification's transports a session is on. Code that must treat them differently looks at this, and
/// never at a transport's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransportKind {
    /// Lines on standard input and output, or on another pair of byte streams.
    Stdio,
    /// Streamable HTTP, on which each request has a stream of its own.
    StreamableHttp,
    /// The HTTP+SSE transport of 2024-11-05.
    LegacySse,
    /// Any other.
    Other,
}

impl TransportKind {
    /// What logs and metrics call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stdio => "stdio",
            Self::StreamableHttp => "streamable_http",
            Self::LegacySse => "sse",
            Self::Other => "other",
        }
    }

    /// Whether its messages travel over HTTP.
    pub fn is_http(self) -> bool {
        matches!(self, Self::StreamableHttp | Self::LegacySse)
    }
}

/// What is known about a [`Session`].
#[derive(Clone, Debug)]
pub struct SessionInfo {
    number: u64,
    opened: Instant,
    caller: Option<Caller>,
    transport: &'static str,
    kind: TransportKind,
    mirrors_headers: bool,
    process_id: Option<u32>,
    pub(crate) version: Option<ProtocolVersion>,
}

impl SessionInfo {
    /// A session on a transport of your own, which logs and metrics call by this name.
    pub fn new(transport: &'static str) -> Self {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let number = OPENED.fetch_add(1, Ordering::Relaxed) + 1;
        Self {
            number,
            opened: Instant::now(),
            caller: None,
            transport,
            kind: TransportKind::Other,
            mirrors_headers: false,
            process_id: None,
            version: None,
        }
    }

    /// A session on one of the specification's transports.
    pub fn of_kind(kind: TransportKind) -> Self {
        Self { kind, ..Self::new(kind.name()) }
    }

    /// Sets whose session it is.
    #[must_use]
    pub fn with_caller(mut self, caller: Option<Caller>) -> Self {
        self.caller = caller;
        self
    }

    /// Says that the transport repeats marked arguments in headers, and so wants
    /// [`CallOptions::mirrored`].
    #[must_use]
    pub fn with_mirrored_headers(mut self) -> Self {
        self.mirrors_headers = true;
        self
    }

    /// Says that the peer is a process which was started for this session, and ends with it.
    #[must_use]
    pub fn with_process_id(mut self, id: u32) -> Self {
        self.process_id = Some(id);
        self
    }

    /// The id of the peer's process, if that was started for this session.
    pub fn process_id(&self) -> Option<u32> {
        self.process_id
    }

    /// Whose session it is, if the transport has authenticated anyone.
    pub fn caller(&self) -> Option<&Caller> {
        self.caller.as_ref()
    }

    /// Whether the transport repeats marked arguments in headers.
    pub fn mirrors_headers(&self) -> bool {
        self.mirrors_headers
    }

    /// A number that no other session in this process has. Unlike a session id, it is no secret.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// How long ago the session began.
    pub fn age(&self) -> Duration {
        self.opened.elapsed()
    }

    /// The name of the transport, such as `stdio` or `streamable_http`.
    pub fn transport(&self) -> &'static str {
        self.transport
    }

    /// Which of the specification's transports it is on, if any.
    pub fn kind(&self) -> TransportKind {
        self.kind
    }

    /// The revision that `initialize` agreed on. Modern requests each name their own.
    pub fn protocol_version(&self) -> Option<ProtocolVersion> {
        self.version
    }
}

// Each call of a client goes through `request` and `closed`, so these pass the inner future on with no second box.
macro_rules! forward {
    ($($pointer:ident),*) => {$(
        #[async_trait]
        impl<S: Session + ?Sized> Session for $pointer<S> {
            fn request<'a: 'f, 'f>(&'a self, request: Request, options: CallOptions) -> BoxFuture<'f, Result<Reply, Error>>
            where
                Self: 'f,
            {
                (**self).request(request, options)
            }

            async fn notify(&self, notification: Notification) -> Result<(), Error> {
                (**self).notify(notification).await
            }

            async fn initialized(&self) {
                (**self).initialized().await;
            }

            async fn close(&self) -> Result<(), Error> {
                (**self).close().await
            }

            fn closed<'a: 'f, 'f>(&'a self) -> BoxFuture<'f, Result<(), Error>>
            where
                Self: 'f,
            {
                (**self).closed()
            }

            fn info(&self) -> SessionInfo {
                (**self).info()
            }

            async fn diagnosis(&self) -> Option<String> {
                (**self).diagnosis().await
            }
        }
    )*};
}

forward!(Arc, Box);
