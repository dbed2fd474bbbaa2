//! `mcp-bridge URL`: a remote server on stdio.

use std::{sync::Arc, time::Duration};

use mcp_transports::{
    BoxError, Client, Context, EndpointHandle, Error, ErrorKind, Handler, Method, Notification,
    RawJson, Relay, Reply, Request, ServerEntry, Strategy, async_trait,
};
use url::Url;

use crate::{
    filter::{Filter, Kind, Rule},
    flags, gateway, reach, secrets,
    spawn::Spawner,
    stdio,
};

pub fn parse(url: &str) -> Result<Url, BoxError> {
    let parsed =
        Url::parse(url.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    Ok(parsed.ok_or("The URL must start with http:// or https://, and have a host")?)
}

pub fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(mcp_transport_http::guard::is_loopback)
}

pub async fn run(mut flags: flags::Remote) -> Result<(), BoxError> {
    reach::start_logging(&flags.reach);
    flags.reach.callback_port = flags.callback_port;
    if let Some(path) = flags.config.take() {
        return gateway::on_stdio(&path, flags).await;
    }
    let url = parse(flags.url.as_deref().unwrap_or_default())?;
    if url.scheme() == "http" && !is_loopback(&url) && !flags.reach.allow_http {
        return Err(
            "Plain HTTP beyond loopback can be read by others; use https://, or give --allow-http"
                .into(),
        );
    }
    let entry = ServerEntry::new("", url.as_str());
    secrets::hide_keys_in_log(&entry);
    let connect = reach::for_entry(&flags.reach, &entry, true)?;
    let pin = reach::pin(&flags.reach.protocol)?;
    let spawner = flags
        .spawn
        .as_deref()
        .map(|command| Spawner::new(command, &url).map(Arc::new))
        .transpose()?;
    if let Some(spawner) = spawner.clone() {
        tokio::spawn(spawner.keep_running());
    }
    let ping_interval = flags.ping_interval.or(flags.keep_alive.then_some(Duration::from_secs(30)));
    let relay = Relay::new(move |config| {
        let mut config = pin(config);
        if let Some(spawner) = spawner.clone() {
            config = config.before_connecting(move || spawner.clone().ensure());
        }
        let (connect, url) = (connect.clone().client(config), url.clone());
        async move {
            let client = connect.to(url.as_str()).await?;
            tracing::info!(
                "connected over {} with revision {}",
                client.server().transport,
                client.server().protocol_version
            );
            ping_interval.map(|interval| tokio::spawn(keep_alive(client.clone(), interval)));
            Ok(client)
        }
    });
    let relay = relay.local().idle_timeout(Duration::MAX);
    let mut ignored = Filter::default();
    if !flags.ignore_tool.is_empty() {
        ignored.0.insert(Kind::Tool, Rule { only: Vec::new(), never: flags.ignore_tool });
    }
    let handler = Bridge { relay: relay.clone(), ignored, strategy: flags.reach.transport };
    stdio::serve(handler, relay.close()).await
}

/// The relay, less the ignored tools. It is no middleware, so that a modern server's questions and its request
/// state reach the host as they are.
struct Bridge {
    relay: Relay,
    ignored: Filter,
    strategy: Strategy,
}

#[async_trait]
impl Handler for Bridge {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        if self.ignored.blocks(&request) == Some(Kind::Tool) {
            return Err(Error::invalid_params("This tool is blocked by --ignore-tool"));
        }
        let outcome = self.ignored.pass(request, cx, &self.relay).await;
        outcome.map_err(|error| explain(error, self.strategy))
    }

    async fn notify(&self, notification: Notification, cx: Context) {
        self.relay.notify(notification, cx).await;
    }

    fn attach(&self, endpoint: &EndpointHandle) -> Result<(), Error> {
        self.relay.attach(endpoint)
    }
}

async fn keep_alive(client: Client, interval: Duration) {
    // The modern revision has no ping, and no session to keep.
    while !client.server().protocol_version.is_modern() {
        tokio::time::sleep(interval).await;
        let _ = client.request::<RawJson>(Method::PING, ()).await;
    }
}

/// Adds our flag to a failure of the connection, and puts it on stderr too. The server's own errors pass.
fn explain(error: Error, strategy: Strategy) -> Error {
    if matches!(error.kind(), ErrorKind::Peer | ErrorKind::Protocol) {
        return error;
    }
    let message = reach::with_cure(&error, Some(strategy));
    tracing::error!("{}", message.replace("\nWith", ". With").replace(char::is_control, " "));
    Error::other(message)
}
