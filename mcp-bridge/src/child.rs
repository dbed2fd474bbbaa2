//! Starting the server of `mcp-bridge serve`, and knowing whether that works.

use std::{
    ffi::OsString,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use mcp_transports::{BoxError, Client, ClientConfig, Error, ProtocolVersion, stdio::ChildProcess};
use tokio::time::Instant;

/// These are meant for us. A child that read them would serve HTTP itself, or learn our secrets.
const OURS: [&str; 7] = [
    "PORT",
    "MCP_PORT",
    "MCP_TRANSPORT",
    "MCP_PROTOCOLS",
    "MCP_BRIDGE_TOKEN",
    "MCP_STATE_KEY",
    "MCP_REDIS_URL",
];

/// How long a failure to start stands before `/health` tries again. Anyone can ask for that.
const RETRY_AFTER: Duration = Duration::from_secs(2);

pub struct Child {
    process: ChildProcess,
    /// Whether the latest start worked, and when that was known.
    latest: Mutex<Option<(bool, Instant)>>,
    /// Held during a trial, so that there is one at a time.
    trial: Arc<tokio::sync::Mutex<()>>,
}

impl Child {
    pub fn new(command: &[OsString]) -> Result<Arc<Self>, BoxError> {
        let (program, args) = command.split_first().ok_or("Give the server's command after --")?;
        which::which(program).map_err(|_| {
            format!("Cannot start {program:?}: no such program was found; check its name and PATH")
        })?;
        let process = ChildProcess::new(program)
            .args(args)
            .on_stderr(|line| tracing::info!("the server says {line:?}"));
        let process = OURS.into_iter().fold(process, ChildProcess::env_remove);
        Ok(Arc::new(Self { process, latest: Mutex::default(), trial: Arc::default() }))
    }

    pub async fn start(self: Arc<Self>, config: ClientConfig) -> Result<Client, Error> {
        let outcome = Client::connect_with(vec![Box::new(self.process.clone())], config).await;
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) =
            Some((outcome.is_ok(), Instant::now()));
        outcome
    }

    /// Whether the latest start worked. If there has been none, or it failed, this starts a child to see.
    pub async fn can_start(self: Arc<Self>) -> bool {
        let trial = self.trial.clone().lock_owned().await;
        let latest = *self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((worked, when)) = latest
            && (worked || when.elapsed() < RETRY_AFTER)
        {
            return worked;
        }
        // On a task of its own, since a probe may give up sooner than a server starts.
        let trying = tokio::spawn(async move {
            // An old server may crash on any other first message.
            let config = ClientConfig::new().prefer(ProtocolVersion::V2025_11_25);
            let outcome = self.start(config).await;
            match &outcome {
                Ok(client) => drop(client.close().await),
                Err(error) => tracing::error!("the server cannot start: {:?}", error.to_string()),
            }
            drop(trial);
            outcome.is_ok()
        });
        trying.await.unwrap_or_default()
    }
}
