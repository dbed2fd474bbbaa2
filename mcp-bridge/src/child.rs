//! Starting the server of `mcp-bridge serve`, and knowing whether that works.

use std::{
    ffi::OsString,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use mcp_transports::{BoxError, Client, ClientConfig, Error, ProtocolVersion, stdio::ChildProcess};
use tokio::{sync::OwnedMutexGuard, time::Instant};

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

/// How long a failed start stands before `/health`, which anyone can ask for, tries again.
const FAILURE_STANDS: Duration = Duration::from_secs(2);
const SUCCESS_STANDS: Duration = Duration::from_secs(30);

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

    fn latest(&self) -> Option<(bool, Duration)> {
        let latest = *self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        latest.map(|(worked, when)| (worked, when.elapsed()))
    }

    /// Whether the latest start worked. If that was long ago, this starts a child to see.
    pub async fn can_start(self: Arc<Self>) -> bool {
        // A healthy bridge answers at once, however slow its server is to start.
        if let Some((true, age)) = self.latest() {
            if age >= SUCCESS_STANDS
                && let Ok(trial) = self.trial.clone().try_lock_owned()
            {
                tokio::spawn(self.try_starting(trial));
            }
            return true;
        }
        let trial = self.trial.clone().lock_owned().await;
        match self.latest() {
            Some((worked, age)) if worked || age < FAILURE_STANDS => worked,
            // On a task of its own, since a probe may give up sooner than a server starts.
            _ => tokio::spawn(self.try_starting(trial)).await.unwrap_or_default(),
        }
    }

    async fn try_starting(self: Arc<Self>, _trial: OwnedMutexGuard<()>) -> bool {
        // An old server may crash on any other first message.
        let outcome = self.start(ClientConfig::new().prefer(ProtocolVersion::V2025_11_25)).await;
        match &outcome {
            Ok(client) => drop(client.close().await),
            Err(error) => tracing::error!("the server cannot start: {:?}", error.to_string()),
        }
        outcome.is_ok()
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_start_that_worked_long_ago_is_tried_again() {
        let child = Child::new(&["false".into()]).unwrap();
        *child.latest.lock().unwrap() = Some((true, Instant::now()));
        tokio::time::pause();
        tokio::time::advance(SUCCESS_STANDS).await;
        tokio::time::resume();
        assert!(child.clone().can_start().await);
        drop(child.trial.lock().await);
        assert!(!child.can_start().await);
    }
}
