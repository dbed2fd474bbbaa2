//! `mcp-bridge serve`: a stdio server, or those of a host's file, over HTTP.

use mcp_transports::{
    BoxError, Handler, Relay, Serve,
    http::{HttpConfig, auth::Key},
};

use crate::{callers, flags, gateway, upstream::Upstream};

pub async fn run(flags: flags::Serve) -> Result<(), BoxError> {
    Serve::start_logging()?;
    // Each connection is an open file. If this fails, the log names the limit when it is reached.
    let _ = rlimit::increase_nofile_limit(1 << 20);
    #[cfg(unix)]
    crate::hangup::stop_gently().await?;
    if let Some(path) = &flags.config {
        return gateway::on_http(path, &flags).await;
    }
    let child = Upstream::child(&flags.command)?;
    let checked = child.clone();
    let relay = flags.limit(Relay::new(move |config| child.clone().start(config)));
    let http = callers::auth(&flags)?.into_iter().fold(HttpConfig::new(), HttpConfig::auth);
    let serve = flags.serve(relay.clone(), http).health_check(move || checked.clone().can_start());
    // Its arguments may hold a key, and the name is stored and shown.
    let command = Key::new(&flags.command.join(" ".as_ref()).to_string_lossy()).fingerprint();
    let outcome = serve.name_in_store(format!("mcp-bridge {command}")).run().await;
    relay.close().await;
    Ok(outcome?)
}

impl flags::Serve {
    pub fn limit(&self, relay: Relay) -> Relay {
        let relay = relay.max_connections(self.max_children.into());
        self.idle_timeout.into_iter().fold(relay, Relay::idle_timeout)
    }

    pub fn serve(&self, handler: impl Handler, http: HttpConfig) -> Serve {
        let http = self.resource.iter().fold(http, HttpConfig::public_url);
        Serve::new(handler)
            .options(self.mcp.clone().http_by_default())
            .http(http)
            .test_page(self.test_page)
    }
}
