//! Finding the transport and the revision that a server speaks.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    ClientConfig,
    connection::Connection,
    handshake::{initialize, offers, probe},
    inbox::Inbox,
};
use mcp_core::{Endpoint, Error, ErrorCode, ErrorKind, Session, Transport, retry::patiently};
use parking_lot::Mutex;

/// How long a server that has answered the probe late is given to answer `initialize` too.
const SECOND_ANSWER: Duration = Duration::from_secs(10);

pub(super) async fn connect(
    transports: &[Box<dyn Transport>],
    inbox: &Arc<Inbox>,
    config: &ClientConfig,
) -> Result<Connection, Error> {
    if let Some(prepare) = &config.prepare {
        prepare(()).await.map_err(|error| Error::other(format!("Could not connect: {error}")))?;
    }
    let (mut report, mut last) =
        (String::from("Could not connect."), Error::new(ErrorKind::Config, ""));
    for (index, transport) in transports.iter().enumerate() {
        let (timeout, opened) = (config.startup_timeout, Mutex::default());
        last = match patiently(
            timeout,
            || transport.last_pause(),
            Box::pin(attempt(&**transport, inbox, config, &opened)),
        )
        .await
        {
            Some(Ok(mut connection)) => {
                connection.transport = index;
                return Ok(connection);
            }
            Some(Err(error)) => error,
            None => {
                let silent = opened.lock().take();
                too_slow(timeout, silent).await
            }
        };
        report += &format!("\n- {}: {last}", transport.describe());
        if says_nothing(&last) || is_modern(&last) {
            break;
        }
    }
    if transports.is_empty() {
        report += " No transport was given.";
    }
    Err(last.reworded(report))
}

async fn too_slow(timeout: Duration, session: Option<Arc<dyn Session>>) -> Error {
    let mut message =
        format!("No answer came in {timeout:?}; raise startup_timeout if it is slow to start");
    if let Some(session) = session
        && let Some(diagnosis) = session.diagnosis().await
    {
        message += &format!(": {diagnosis}");
    }
    Error::new(ErrorKind::Timeout, message)
}

/// A failure that any server might give, whatever it speaks.
fn says_nothing(error: &Error) -> bool {
    match error.status() {
        Some(status) => matches!(status, 401 | 403 | 407 | 408 | 429 | 500..),
        None => matches!(error.kind(), ErrorKind::Io | ErrorKind::Unsent | ErrorKind::Config),
    }
}

pub(super) fn is_modern(error: &Error) -> bool {
    use ErrorCode as Code;
    matches!(
        error.code(),
        Code::UNSUPPORTED_PROTOCOL_VERSION
            | Code::HEADER_MISMATCH
            | Code::MISSING_CLIENT_CAPABILITY
    )
}

/// `opened` gets the session that it is busy with.
async fn attempt(
    transport: &dyn Transport,
    inbox: &Arc<Inbox>,
    config: &ClientConfig,
    opened: &Mutex<Option<Arc<dyn Session>>>,
) -> Result<Connection, Error> {
    let open = || async {
        let local = Endpoint::client(inbox.clone());
        let local = config.wire_log.iter().cloned().fold(local, Endpoint::with_wire_log);
        let local = config.secrets.iter().cloned().fold(local, Endpoint::with_secrets);
        let session = transport.connect(local).await?;
        *opened.lock() = Some(session.clone());
        Ok::<_, Error>(session)
    };
    let session = open().await?;
    match config.protocol {
        Some(version) if version.is_modern() => {
            return probe(&session, config).await.map_err(|error| {
                let hint = if says_nothing(&error) {
                    ""
                } else {
                    "; unpin the protocol if the server is older"
                };
                let message = format!("server/discover: {error}{hint}");
                let error = error.reworded(message);
                if hint.is_empty() { error } else { error.with_setting("protocol") }
            });
        }
        None if !transport.is_legacy_only() && !config.skips_probe => {}
        _ => return initialize(&session, config).await,
    }
    if config.preferred.is_some_and(|version| !version.is_modern()) {
        return match initialize(&session, config).await {
            // A server that has only the modern revision refuses in words of its own.
            Err(refusal)
                if !says_nothing(&refusal)
                    && (refusal.kind() == ErrorKind::Peer || refusal.status() == Some(400)) =>
            {
                let probing = patiently(
                    config.probe_timeout,
                    || transport.last_pause(),
                    probe(&session, config),
                );
                probing.await.and_then(Result::ok).ok_or(refusal)
            }
            settled => settled,
        };
    }

    let mut probing = pin!(probe(&session, config));
    let mut initializing = pin!(initialize(&session, config));
    let probed = match patiently(config.probe_timeout, || transport.last_pause(), &mut probing)
        .await
    {
        Some(outcome) => outcome,
        // Some legacy servers ignore the probe, and some modern ones are slow to start.
        None => tokio::select! {
            biased;
            probed = &mut probing => match probed {
                Ok(modern) => {
                    // A server that accepts both is legacy from then on.
                    let Ok(Ok(legacy)) = timeout(SECOND_ANSWER, initializing).await else { return Ok(modern) };
                    if config.preferred.is_none() {
                        return Ok(legacy);
                    }
                    let _ = legacy.session.close().await;
                    return probe(&open().await?, config).await;
                }
                refused => refused,
            },
            initialized = &mut initializing => match initialized {
                Err(error) if error.kind() == ErrorKind::Peer || error.status().is_some() => {
                    let limit = if is_modern(&error) { config.startup_timeout } else { config.timeout };
                    return timeout(limit, probing).await.ok().and_then(Result::ok).ok_or(error);
                }
                settled => return settled,
            },
        },
    };
    let refusal = match probed {
        Err(error) if may_come_from_a_legacy_server(&error) => error,
        settled => return settled,
    };
    let initialized = match initializing.await {
        // It exited on the probe.
        Err(error)
            if matches!(error.kind(), ErrorKind::Closed | ErrorKind::Unsent)
                && error.status().is_none() =>
        {
            initialize(&open().await?, config).await
        }
        initialized => initialized,
    };
    initialized.map_err(|error| {
        // The first may tell why a login failed.
        if says_nothing(&refusal) && refusal.status() == error.status()
            || error.to_string() == refusal.to_string()
        {
            let message = format!("server/discover and initialize: {refusal}");
            return refusal.reworded(message);
        }
        let message = format!("server/discover: {refusal}; then initialize: {error}");
        error.reworded(message)
    })
}

/// An old server may fail on the probe in any way, with 500 or 401 too, and still accept `initialize`.
fn may_come_from_a_legacy_server(refusal: &Error) -> bool {
    match refusal.status() {
        _ if is_modern(refusal) => offers(refusal, false),
        Some(status) => !matches!(status, 407 | 429) && refusal.retry_after().is_none(),
        None => !matches!(refusal.kind(), ErrorKind::Unsent | ErrorKind::Config),
    }
}
