//! Finding the transport and the revision that a server speaks.

use std::{pin::pin, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    ClientConfig, ServerInfo,
    connection::{Connection, unlimited, with_meta},
    inbox::Inbox,
};
use crate::{
    Endpoint, Error, ErrorCode, ErrorKind, Method, Notification, ProtocolVersion as Version,
    Request, Session, Transport,
    exchange::{Quoted, patiently},
    protocol::{ClientCapabilities, DiscoverResult, Implementation, ServerCapabilities},
    wire::key,
};

pub(super) async fn connect(
    transports: &[Box<dyn Transport>],
    inbox: &Arc<Inbox>,
) -> Result<Connection, Error> {
    if let Some(prepare) = &inbox.config.prepare {
        prepare(()).await.map_err(|error| Error::other(format!("Could not connect: {error}")))?;
    }
    let (mut report, mut last) =
        (String::from("Could not connect."), Error::new(ErrorKind::Config, ""));
    for transport in transports {
        let timeout = inbox.config.startup_timeout;
        last = match patiently(timeout, || transport.last_pause(), attempt(&**transport, inbox))
            .await
        {
            Some(Ok(connection)) => return Ok(connection),
            Some(Err(error)) => error,
            None => Error::new(
                ErrorKind::Timeout,
                format!(
                    "No answer came in {timeout:?}; raise startup_timeout if it is slow to start"
                ),
            ),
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

async fn attempt(transport: &dyn Transport, inbox: &Arc<Inbox>) -> Result<Connection, Error> {
    let (config, open) = (&inbox.config, || transport.connect(Endpoint::client(inbox.clone())));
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
    let refusal = match patiently(config.probe_timeout, || transport.last_pause(), &mut probing)
        .await
    {
        Some(outcome) => outcome,
        // Some legacy servers ignore the probe, and some modern ones are slow to start.
        None => tokio::select! {
            biased;
            outcome = &mut probing => outcome,
            initialized = &mut initializing => match initialized {
                Err(error) if error.kind() == ErrorKind::Peer || error.status().is_some() => {
                    let timeout = if is_modern(&error) { config.startup_timeout } else { config.timeout };
                    return tokio::time::timeout(timeout, probing).await.ok().and_then(Result::ok).ok_or(error);
                }
                settled => return settled,
            },
        },
    };
    let refusal = match refusal {
        Err(error) if !says_nothing(&error) && (!is_modern(&error) || offers(&error, false)) => {
            error
        }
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
        let message = if error.to_string() == refusal.to_string() {
            format!("server/discover and initialize: {error}")
        } else {
            format!("server/discover: {refusal}; then initialize: {error}")
        };
        error.reworded(message)
    })
}

/// Whether a refusal of our revision lists one of that era which we know.
fn offers(refusal: &Error, modern: bool) -> bool {
    #[derive(Deserialize)]
    struct Data {
        supported: Vec<String>,
    }
    let listed =
        refusal.data().and_then(|data| data.parse::<Data>().ok()).map(|data| data.supported);
    listed
        .iter()
        .flatten()
        .filter_map(|date| date.parse::<Version>().ok())
        .any(|version| version.is_modern() == modern)
}

async fn probe(session: &Arc<dyn Session>, config: &ClientConfig) -> Result<Connection, Error> {
    let version = Version::V2026_07_28;
    let request = with_meta(&Request::new(Method::DISCOVER, &())?, config, version, None)?;
    let reply = match session.request(request.clone(), unlimited()).await {
        // Replicas can disagree while they are being upgraded.
        Err(error) if is_modern(&error) && offers(&error, true) => {
            session.request(request, unlimited()).await
        }
        outcome => outcome,
    };
    let reply = reply?;
    let found: DiscoverResult = reply.parse()?;
    if !found.supported_versions.iter().flatten().any(|date| date == version.as_str()) {
        return Err(Error::other(format!("The server does not list revision {version}")));
    }
    let info = found.meta.and_then(|mut meta| meta.remove(key::SERVER_INFO));
    let server = ServerInfo {
        transport: session.info().transport(),
        protocol_version: version,
        implementation: info.and_then(|info| serde_json::from_value(info).ok()),
        capabilities: found.capabilities,
        instructions: found.instructions,
        result: reply.json().clone(),
    };
    Ok(Connection::new(session.clone(), server))
}

async fn initialize(
    session: &Arc<dyn Session>,
    config: &ClientConfig,
) -> Result<Connection, Error> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct InitializeParams<'a> {
        protocol_version: Version,
        capabilities: &'a ClientCapabilities,
        client_info: &'a Implementation,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct InitializeResult {
        protocol_version: String,
        capabilities: Option<ServerCapabilities>,
        server_info: Option<serde_json::Value>,
        instructions: Option<String>,
    }
    let protocol_version =
        (config.protocol.or(config.preferred).filter(|version| !version.is_modern()))
            .unwrap_or(Version::V2025_11_25);
    let params = InitializeParams {
        protocol_version,
        capabilities: &config.capabilities,
        client_info: &config.info,
    };
    let reply = session.request(Request::new(Method::INITIALIZE, &params)?, unlimited()).await?;
    let result: InitializeResult = reply.parse()?;
    let agreed = result.protocol_version.parse::<Version>().ok()
        .filter(|version| !version.is_modern() && config.protocol.is_none_or(|pinned| pinned == *version))
        .ok_or_else(|| {
            let offered = Quoted(&result.protocol_version);
            let message = format!("The server offers revision {offered} for {protocol_version}; pin no protocol, or one that both sides have");
            Error::protocol(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION, message)
        })?;
    session.notify(Notification::new(Method::INITIALIZED, &())?).await?;

    let capabilities = result.capabilities.unwrap_or_default();
    if let Some((level, _)) = config.log.as_ref().filter(|_| capabilities.logging.is_some()) {
        let request = Request::new(Method::SET_LOG_LEVEL, &serde_json::json!({"level": level}))?;
        if let Err(error) =
            session.request(request, crate::CallOptions::new().with_timeout(config.timeout)).await
        {
            tracing::warn!("the log level was not set: {error}");
        }
    }
    let implementation = result.server_info.and_then(|info| serde_json::from_value(info).ok());
    let (transport, instructions) = (session.info().transport(), result.instructions);
    Ok(Connection::new(
        session.clone(),
        ServerInfo {
            transport,
            protocol_version: agreed,
            implementation,
            capabilities,
            instructions,
            result: reply.json().clone(),
        },
    ))
}
