//! One connection to the server: opening it, and ending it together with its session.

use std::{collections::BTreeSet, future::pending, sync::Arc, time::Duration};

use futures::{StreamExt, future::OptionFuture, stream::BoxStream};
use serde::Deserialize;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    Relay,
    changes::Followers,
    inbound::{Inbound, Upstream},
    mailbox::{Mail, Message},
    pool::{Key, Need},
    translate,
    turns::Turns,
};
use mcp_client::{Client, ClientConfig};
use mcp_core::{
    CallOptions, Caller, Change, Context, Error, ErrorKind, Method, Notification, ProtocolVersion,
    Request, Session,
    protocol::{ClientCapabilities, LogLevel, Task},
};
use parking_lot::Mutex;

const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// The longest that a task keeps its server running.
const MAX_HOLD: Duration = Duration::from_secs(24 * 3600);
/// How long a request of our own may take. Calls go on whether or not it is answered.
const OWN_REQUEST: Duration = Duration::from_secs(5);
/// How often and how long the calls on a lost connection are given to report that.
const LAST_WORDS: (u32, Duration) = (50, Duration::from_millis(100));

pub(super) struct Connection {
    pub(super) key: Key,
    pub(super) client: Client,
    pub(super) inbound: Arc<Inbound>,
    pub(super) followers: Arc<Followers>,
    /// The caller for whom it was opened, with whose access it ends.
    pub(super) caller: Option<Caller>,
    /// Those of that caller.
    pub(super) capabilities: ClientCapabilities,
    pub(super) turns: Turns,
    pub(super) stop: CancellationToken,
    /// Whether its session is on stdio, whose host takes the end of that for a crash.
    is_on_stdio: bool,
    /// Whether it is made anew when it is lost.
    reconnects: bool,
    /// Until when its server may have tasks that would end with it.
    held_until: Mutex<Option<Instant>>,
    /// The tasks that the relay waits for in a caller's place.
    pub(super) awaited: Mutex<BTreeSet<String>>,
}

/// What [`Relay::supervise`] passes on.
pub(super) struct Duties {
    /// A session's mail, with the call that has opened its connection.
    between_calls: Option<(Mail, Context)>,
    /// What may have changed while the connection was down.
    missed: Option<BoxStream<'static, Change>>,
}

impl Connection {
    pub(super) fn revision(&self) -> ProtocolVersion {
        self.client.protocol_version()
    }

    pub(super) fn is_modern(&self) -> bool {
        self.revision().is_modern()
    }

    pub(super) fn may_close_when_idle(&self) -> bool {
        !self.is_on_stdio
    }

    /// Whether its server has declared what `method` is about, if that is resources, prompts or a list of tasks.
    pub(super) fn declares(&self, method: &Method) -> bool {
        let has = self.client.server().capabilities;
        match method.as_str().split('/').next() {
            Some("resources") => has.resources.is_some(),
            Some("prompts") => has.prompts.is_some(),
            _ => translate::lists_tasks(&has),
        }
    }

    pub(super) fn serves_tasks(&self) -> bool {
        self.inbound.upstream(|it| it.has_tasks_extension)
    }

    /// A child process has its tasks to itself, so it is kept for their time to live.
    pub(super) fn hold_for(&self, task: &Task) {
        if !self.inbound.upstream(|it| it.has_streams) {
            let ttl = task.ttl_ms.map_or(MAX_HOLD, |it| Duration::from_millis(it.unsigned_abs()));
            let mut until = self.held_until.lock();
            *until = until.max(Some(Instant::now() + ttl.min(MAX_HOLD)));
        }
    }

    pub(super) fn holds_tasks(&self) -> bool {
        self.held_until.lock().is_some_and(|until| Instant::now() < until)
    }

    pub(super) async fn set_log_level(&self, request: &Notification) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct Params {
            level: LogLevel,
        }
        self.inbound.set_log_level(request.params::<Params>()?.level);
        if !self.is_modern() {
            // A server that refuses may log all the same, and the level then holds on our side.
            let request = Request::new(Method::SET_LOG_LEVEL, &request.raw_params())?;
            let _ = self.client.send(&request, CallOptions::new().with_timeout(OWN_REQUEST)).await;
        }
        Ok(())
    }
}

impl Relay {
    pub(super) fn open(
        &self,
        need: &Need,
        cx: &Context,
        followers: Arc<Followers>,
    ) -> impl Future<Output = Result<(Connection, Duties), Error>> + use<> {
        let (session, revision) = match need.key {
            Key::Session(_) => (cx.session(), cx.protocol_version()),
            Key::Calls { revision, .. } => (None, revision),
        };
        let is_on_stdio = session.as_ref().is_some_and(|it| it.info().transport() == "stdio");
        let reconnects = session.is_none() || is_on_stdio || self.is_part;
        let declared = match session {
            Some(_) => self.declared(cx),
            None => translate::without_tasks(need.capabilities.clone()),
        };
        let mut config = ClientConfig::new()
            .prefer(revision)
            .cache(false)
            .capabilities(declared.clone())
            .reconnect(reconnects);
        if let Some(info) = cx.client_info() {
            config = config.info(info);
        }
        // Each modern call names its own level, and a legacy server has one for all.
        if revision.is_modern() {
            config = config.on_log(LogLevel::Debug, drop);
        }
        let (inbound, between_calls) =
            Inbound::new(session, followers.clone(), self, &declared, cx);
        let between_calls = between_calls.map(|mail| (mail, cx.clone()));
        let config = config.handler(inbound.clone());
        let (relay, key, capabilities) =
            (self.clone(), need.key.clone(), need.capabilities.clone());

        let closed = self.shared.closed.clone();
        let caller = cx.caller().cloned();
        let cx = cx.clone();
        let opening = async move {
            let client = (relay.connect)(config, &cx)
                .instrument(relay.span.clone())
                .await
                .map_err(|error| relay.unreachable(error, &cx))?;
            inbound.connected(Upstream::of(&client.server(), relay.is_local));
            let is_modern = client.protocol_version().is_modern();
            // Between modern peers each listener has a subscription of its own.
            let mut missed = None;
            if !is_modern || !revision.is_modern() {
                match client.changes().await {
                    Ok(changes) => missed = Some(changes.boxed()),
                    // A server that cannot be followed can still be called.
                    Err(error) => {
                        tracing::warn!(parent: &relay.span, "no changes will be passed on: {:?}", error.to_string())
                    }
                }
                followers.subscribe_all(&client).await;
            }
            // A server that wants roots asks at once, and so before it answers this.
            if !is_modern && capabilities.roots.is_some() {
                let options = CallOptions::new().with_timeout(OWN_REQUEST);
                let _ = client.send(&Request::new(Method::PING, &())?, options).await;
            }
            let (turns, stop) = (Turns::default(), relay.shared.closed.child_token());
            let connection = Connection {
                key,
                client,
                inbound,
                followers,
                caller,
                capabilities,
                turns,
                stop,
                is_on_stdio,
                reconnects,
                held_until: Mutex::default(),
                awaited: Mutex::default(),
            };
            Ok((connection, Duties { between_calls, missed }))
        };
        async move {
            let outcome = closed.run_until_cancelled(opening).await;
            outcome.unwrap_or_else(|| Err(Error::new(ErrorKind::Closed, "The relay is closed")))
        }
    }

    /// Passes on what belongs to no call, until the connection is to end.
    pub(super) async fn supervise(
        self,
        connection: Arc<Connection>,
        duties: Duties,
        vacancy: OwnedSemaphorePermit,
    ) {
        let session = connection.inbound.session();
        let missed =
            futures::stream::iter(duties.missed).flatten().chain(futures::stream::pending());
        let is_lost = tokio::select! {
            () = connection.stop.cancelled() => false,
            Some(()) = OptionFuture::from(connection.caller.as_ref().map(Caller::revoked)) => false,
            Some(()) = async { deliver(session?, duties.between_calls?).await; Some(()) } => false,
            Some(_) = async { Some(session?.closed().await) } => false,
            () = connection.client.disconnected(), if !connection.reconnects => true,
            () = missed.for_each(async |change| connection.followers.tell(&change)) => false,
            () = self.close_when_idle(&connection) => false,
        };
        connection.stop.cancel();
        if is_lost {
            tracing::warn!(parent: &self.span, "a session is ended, because its connection to the server was lost");
            self.await_last_words(&connection).await;
        }
        // The state that the server kept for it is gone, which the caller must be able to see.
        if let Some(session) = session.filter(|_| !self.shared.closed.is_cancelled()) {
            let _ = session.close().await;
        }
        connection.give_up_tasks();
        let _ = connection.client.close().await;
        self.shared.pools.remove(&connection, vacancy);
    }

    async fn await_last_words(&self, connection: &Connection) {
        for _ in 0..LAST_WORDS.0 {
            let had_calls = self.shared.pools.has_calls(connection);
            sleep(LAST_WORDS.1).await;
            if !had_calls {
                return;
            }
        }
    }

    /// Has it stopped in time, and so never returns.
    async fn close_when_idle(&self, connection: &Connection) {
        let default = connection.inbound.session().is_none().then_some(IDLE_TIMEOUT);
        let Some(timeout) = self.idle_timeout.or(default) else { return pending().await };
        loop {
            let left = self.shared.pools.close_if_idle(connection, timeout);
            sleep(left.max(Duration::from_millis(10))).await;
        }
    }
}

/// Sends a session what the server says between calls. Its host expects none of it during the handshake.
async fn deliver(session: &Arc<dyn Session>, (mut mail, opener): (Mail, Context)) {
    session.initialized().await;
    loop {
        match mail.next().await {
            Message::Notification(notification) => {
                if opener.may_forward(&notification).await
                    && session.notify(notification).await.is_err()
                {
                    return;
                }
            }
            Message::Turn(turn) => _ = turn.send(()),
            Message::Question(_) => {}
        }
    }
}
