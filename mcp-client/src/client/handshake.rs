//! The two ways of opening a connection: `server/discover`, and `initialize`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    ClientConfig, ServerInfo,
    connection::{Connection, unlimited},
    deliver::BusyWaits,
    detect::is_modern,
    meta::with_meta,
};
use mcp_core::{
    Error, ErrorCode, Method, Notification, ProtocolVersion as Version, RawJson, Request, Session,
    exchange::Quoted,
    protocol::{
        ClientCapabilities, DiscoverResult, ElicitationCapability, Implementation,
        ServerCapabilities,
    },
    schema::repair,
    wire::key,
};

/// Sends one message of a handshake, and again for as long as the server is busy.
async fn persist<T, F>(config: &ClientConfig, send: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let mut busy = BusyWaits::default();
    loop {
        match send().await {
            Err(error) if busy.wait(&error, config.startup_timeout).await => {}
            outcome => return outcome,
        }
    }
}

async fn ask(
    session: &Arc<dyn Session>,
    config: &ClientConfig,
    request: &Request,
) -> Result<RawJson, Error> {
    let reply = Box::pin(persist(config, || session.request(request.clone(), unlimited()))).await?;
    Ok(repair(request.method(), reply.json()).unwrap_or_else(|| reply.json().clone()))
}

/// Whether a refusal of our revision lists one of that era which we know.
pub(super) fn offers(refusal: &Error, modern: bool) -> bool {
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

pub(super) async fn probe(
    session: &Arc<dyn Session>,
    config: &ClientConfig,
) -> Result<Connection, Error> {
    let version = Version::V2026_07_28;
    let request = with_meta(&Request::new(Method::DISCOVER, &())?, config, version, None, false)?;
    let reply = match ask(session, config, &request).await {
        // Replicas can disagree while they are being upgraded.
        Err(error) if is_modern(&error) && offers(&error, true) => {
            ask(session, config, &request).await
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
        transport_kind: session.info().kind(),
        protocol_version: version,
        implementation: info.and_then(|info| serde_json::from_value(info).ok()),
        capabilities: found.capabilities,
        instructions: found.instructions,
        process_id: session.info().process_id(),
        result: reply,
    };
    Ok(Connection::new(session.clone(), server))
}

pub(super) async fn initialize(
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
        server_info: Option<Implementation>,
        instructions: Option<String>,
    }
    let protocol_version =
        (config.protocol.or(config.preferred).filter(|version| !version.is_modern()))
            .unwrap_or(Version::V2025_11_25);
    let request = |capabilities: &ClientCapabilities| {
        let params = InitializeParams { protocol_version, capabilities, client_info: &config.info };
        Request::new(Method::INITIALIZE, &params)
    };
    let mut declared = config.capabilities.clone();
    // Only the legacy era has the notification that `Client::roots_changed` sends.
    if let Some(roots) = declared.roots.as_mut().filter(|_| config.roots.is_some()) {
        roots.entry("listChanged").or_insert(true.into());
    }
    let reply = match ask(session, config, &request(&declared)?).await {
        // The Java SDK up to 0.17 refuses members of `elicitation`. With none it means forms.
        Err(error)
            if config.capabilities.elicitation.is_some()
                && error.to_string().contains("Unrecognized field") =>
        {
            let mut plain = declared;
            let has_forms =
                |modes: &ElicitationCapability| modes.form.is_some() || modes.url.is_none();
            plain.elicitation =
                plain.elicitation.filter(has_forms).map(|_| ElicitationCapability::new());
            ask(session, config, &request(&plain)?).await?
        }
        outcome => outcome?,
    };
    let result: InitializeResult = reply.parse()?;
    let agreed = result.protocol_version.parse::<Version>().ok()
        .filter(|version| !version.is_modern() && config.protocol.is_none_or(|pinned| pinned == *version))
        .ok_or_else(|| {
            let offered = Quoted(&result.protocol_version);
            let message = format!("The server offers revision {offered} for {protocol_version}; pin no protocol, or one that both sides have");
            Error::protocol(ErrorCode::UNSUPPORTED_PROTOCOL_VERSION, message)
        })?;
    let initialized = Notification::new(Method::INITIALIZED, &())?;
    persist(config, || session.notify(initialized.clone())).await?;

    let capabilities = result.capabilities.unwrap_or_default();
    if let Some((level, _)) = config.log.as_ref().filter(|_| capabilities.logging.is_some()) {
        let request = Request::new(Method::SET_LOG_LEVEL, &serde_json::json!({"level": level}))?;
        if let Err(error) = session
            .request(request, mcp_core::CallOptions::new().with_timeout(config.timeout))
            .await
        {
            tracing::warn!("the log level was not set: {error}");
        }
    }
    let implementation = result.server_info;
    let (transport, instructions) = (session.info().transport(), result.instructions);
    Ok(Connection::new(
        session.clone(),
        ServerInfo {
            transport,
            transport_kind: session.info().kind(),
            protocol_version: agreed,
            implementation,
            capabilities,
            instructions,
            result: reply,
            process_id: session.info().process_id(),
        },
    ))
}
