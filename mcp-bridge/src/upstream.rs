//! Connecting to a server that the bridge offers, and knowing whether that works.

use std::{
    ffi::OsString,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use mcp_transports::{BoxError, Client, ClientConfig, Error, ProtocolVersion, stdio::ChildProcess};
use tokio::{sync::OwnedMutexGuard, time::Instant};

/// These are meant for us. A child that read them would serve HTTP itself, or learn our secrets.
pub const OURS: [&str; 9] = [
    "PORT",
    "MCP_PORT",
    "MCP_TRANSPORT",
    "MCP_PROTOCOLS",
    "MCP_BRIDGE_TOKEN",
    "MCP_STATE_KEY",
    "MCP_REDIS_URL",
    "MCP_TLS_CERT",
    "MCP_TLS_KEY",
];

/// How long a failed start stands before `/health`, which anyone can ask for, tries again.
const FAILURE_STANDS: Duration = Duration::from_secs(2);
const SUCCESS_STANDS: Duration = Duration::from_secs(30);

type Connect = dyn Fn(ClientConfig) -> BoxFuture<'static, Result<Client, Error>> + Send + Sync;

pub struct Upstream {
    /// What the log calls it.
    name: String,
    connect: Box<Connect>,
    /// Whether the latest start worked, and when that was known.
    latest: Mutex<Option<(Result<(), Error>, Instant)>>,
    /// Held during a trial, so that there is one at a time.
    trial: Arc<tokio::sync::Mutex<()>>,
}

impl Upstream {
    pub fn new<Fut>(
        name: &str,
        connect: impl Fn(ClientConfig) -> Fut + Send + Sync + 'static,
    ) -> Arc<Self>
    where
        Fut: Future<Output = Result<Client, Error>> + Send + 'static,
    {
        let (name, connect) = (name.to_owned(), Box::new(move |config| connect(config).boxed()));
        Arc::new(Self { name, connect, latest: Mutex::default(), trial: Arc::default() })
    }

    pub fn child(command: &[OsString]) -> Result<Arc<Self>, BoxError> {
        let (program, args) = command.split_first().ok_or("Give the server's command after --")?;
        ChildProcess::new(program).program_path()?;
        let process = ChildProcess::new(program)
            .args(args)
            .on_stderr(|line| tracing::info!("the server says {line:?}"));
        let process = OURS.into_iter().fold(process, ChildProcess::env_remove);
        Ok(Self::new("the server", move |config| {
            Client::connect_with(vec![Box::new(process.clone())], config)
        }))
    }

    pub async fn start(self: Arc<Self>, config: ClientConfig) -> Result<Client, Error> {
        let outcome = (self.connect)(config).await;
        self.note(outcome.as_ref().map(drop).map_err(Error::clone));
        outcome
    }

    pub fn note(&self, outcome: Result<(), Error>) {
        *self.latest.lock().unwrap_or_else(PoisonError::into_inner) =
            Some((outcome, Instant::now()));
    }

    /// For a server that every list is asked of, so that one which is broken is not started for each.
    pub async fn start_unless_failing(
        self: Arc<Self>,
        config: ClientConfig,
    ) -> Result<Client, Error> {
        if let Some((Err(error), age)) = self.latest()
            && age < FAILURE_STANDS
        {
            return Err(error);
        }
        self.start(config).await
    }

    fn latest(&self) -> Option<(Result<(), Error>, Duration)> {
        let latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner).clone();
        latest.map(|(outcome, when)| (outcome, when.elapsed()))
    }

    /// Whether the latest start worked, if there has been one. If that was long ago, a trial begins.
    pub fn works(self: &Arc<Self>) -> Option<bool> {
        let latest = self.latest().map(|(outcome, age)| (outcome.is_ok(), age));
        let stands = |(worked, age)| age < if worked { SUCCESS_STANDS } else { FAILURE_STANDS };
        if !latest.is_some_and(stands) {
            self.begin_trial();
        }
        latest.map(|(worked, _)| worked)
    }

    /// Has it tried soon, since a connection to it was lost.
    pub fn doubt(self: &Arc<Self>) {
        if let Some((Ok(()), age)) = self.latest()
            && let Ok(trial) = self.trial.clone().try_lock_owned()
        {
            let (this, wait) = (self.clone(), FAILURE_STANDS.saturating_sub(age));
            tokio::spawn(tokio::time::sleep(wait).then(|()| this.try_starting(trial)));
        }
    }

    fn begin_trial(self: &Arc<Self>) {
        if let Ok(trial) = self.trial.clone().try_lock_owned() {
            tokio::spawn(self.clone().try_starting(trial));
        }
    }

    /// [`Upstream::works`], but it waits for a trial unless the latest start worked.
    pub async fn can_start(self: Arc<Self>) -> bool {
        // A healthy bridge answers at once, however slow its server is to start.
        if self.works() == Some(true) {
            return true;
        }
        drop(self.trial.lock().await);
        self.latest().is_some_and(|(outcome, _)| outcome.is_ok())
    }

    async fn try_starting(self: Arc<Self>, _trial: OwnedMutexGuard<()>) {
        let was_failing = self.latest().is_some_and(|(outcome, _)| outcome.is_err());
        // An old server may crash on any other first message.
        let config = ClientConfig::new().prefer(ProtocolVersion::V2025_11_25);
        match self.clone().start(config).await {
            Ok(client) => {
                if was_failing {
                    tracing::info!("{} can start again", self.name);
                }
                drop(client.close().await);
            }
            Err(error) => tracing::error!("{} cannot start: {:?}", self.name, error.to_string()),
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_start_that_worked_long_ago_is_tried_again() {
        let child = Upstream::child(&["false".into()]).unwrap();
        *child.latest.lock().unwrap() = Some((Ok(()), Instant::now()));
        tokio::time::pause();
        tokio::time::advance(SUCCESS_STANDS).await;
        tokio::time::resume();
        assert!(child.clone().can_start().await);
        drop(child.trial.lock().await);
        assert!(!child.can_start().await);
    }
}
