//! The transport to a server that runs as a child process.

mod group;
mod stderr;

use std::{ffi::OsString, fmt, path::PathBuf, process::Stdio, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use mcp_core::{
    CallOptions, Endpoint, Error, ErrorKind, Notification, Reply, Request, Session, SessionInfo,
    Transport, async_trait,
};
use tokio::{process::Command, time::timeout};

use self::{group::Group, stderr::Tail};
use crate::{Lines, framing::DEFAULT_LIMIT};

type OnStderr = Arc<dyn Fn(&str) + Send + Sync>;

/// A server that is started as a child process, anew for each connection. No shell is involved.
/// It inherits our environment, with `MCP_TRANSPORT=stdio`.
///
/// When the session is closed or dropped, the child's stdin is closed; two seconds later its whole
/// process group is terminated, and two more later killed. If it dies, errors tell its exit status
/// and the end of its stderr.
#[derive(Clone)]
#[must_use]
pub struct ChildProcess {
    program: OsString,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    inherits_env: bool,
    removed: Vec<OsString>,
    folder: Option<PathBuf>,
    on_stderr: Option<OnStderr>,
    max_message_size: usize,
}

impl ChildProcess {
    /// A program by its path, or by a name that is looked for in `PATH` (on Windows with `PATHEXT`).
    pub fn new(program: impl Into<OsString>) -> Self {
        let (args, env, max_message_size) = (Vec::new(), Vec::new(), DEFAULT_LIMIT);
        Self {
            program: program.into(),
            args,
            env,
            inherits_env: true,
            removed: Vec::new(),
            folder: None,
            on_stderr: None,
            max_message_size,
        }
    }

    /// A whole command line, split at spaces and quotes as a shell would, with nothing expanded.
    pub fn parse(command_line: &str) -> Result<Self, Error> {
        let bad = |reason: &dyn fmt::Display| {
            Error::new(ErrorKind::Config, format!("Bad command line: {reason}"))
        };
        // On Windows a backslash separates folders, and escapes nothing.
        let line = if cfg!(windows) {
            command_line.replace('\\', "\\\\")
        } else {
            command_line.to_owned()
        };
        let mut words = shell_words::split(line.trim()).map_err(|error| bad(&error))?.into_iter();
        Ok(Self::new(words.next().ok_or_else(|| bad(&"it is empty"))?).args(words))
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Keeps one of our variables from the child.
    pub fn env_remove(mut self, name: impl Into<OsString>) -> Self {
        self.removed.push(name.into());
        self
    }

    /// Gives the child only the variables set with [`ChildProcess::env`], and none of ours.
    pub fn env_clear(mut self) -> Self {
        self.inherits_env = false;
        self
    }

    /// Sets its working directory.
    pub fn current_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// Takes each line of its stderr, in pieces of at most 8 KiB. By default they are logged at
    /// `DEBUG`. The callback must be quick.
    pub fn on_stderr(mut self, callback: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.on_stderr = Some(Arc::new(callback));
        self
    }

    /// The longest line that is read: 32 MiB by default. A longer one ends the session.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.max_message_size = bytes;
        self
    }

    fn start(&self) -> std::io::Result<Group> {
        let own_path = self
            .env
            .iter()
            .rfind(|(name, _)| name.eq_ignore_ascii_case("PATH"))
            .map(|(_, value)| value.clone());
        let folder = std::path::absolute(self.folder.clone().unwrap_or(".".into()))?;
        if !folder.is_dir() {
            return Err(std::io::Error::other(format!(
                "its working directory {folder:?} does not exist"
            )));
        }
        let found =
            which::which_in(&self.program, own_path.or_else(|| std::env::var_os("PATH")), &folder);
        let mut command = Command::new(found.map_err(|_| {
            std::io::Error::other("no such program was found; check its name and PATH")
        })?);
        if !self.inherits_env {
            command.env_clear();
        }
        // Or a PORT that is meant for us would make a server of this SDK listen there instead.
        command.envs(self.inherits_env.then_some(("MCP_TRANSPORT", "stdio")));
        for name in &self.removed {
            command.env_remove(name);
        }
        command.args(&self.args).envs(self.env.iter().cloned()).current_dir(folder);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Group::spawn(command)
    }
}

#[async_trait]
impl Transport for ChildProcess {
    async fn connect(&self, local: Endpoint) -> Result<Arc<dyn Session>, Error> {
        let unstarted = |error| {
            Error::new(ErrorKind::Config, format!("Cannot start {:?}: {error}", self.program))
        };
        let mut group = self.start().map_err(unstarted)?;
        let (stdin, stdout, stderr) =
            group.pipes().ok_or_else(|| Error::other("The child has no pipes"))?;
        let tail = Tail::drain(stderr, self.on_stderr.clone());
        let mut lines = Lines::new(stdout, stdin).max_message_size(self.max_message_size);
        lines.cuts_off = true;
        let session = lines.connect(local).await?;

        let watched = session.clone();
        let monitor = tokio::spawn(async move {
            tokio::select! {
                _ = watched.closed() => {}
                // What it wrote last is still read. Its children may hold the pipe open, though.
                () = group.leader_exits() => drop(timeout(Duration::from_millis(500), watched.closed()).await),
            }
            let status = group.stop().await;
            format!("the server {status}{}", tail.finish().await)
        });
        Ok(Arc::new(Child {
            session,
            end: monitor.map(Result::unwrap_or_default).boxed().shared(),
        }))
    }

    // Arguments may hold keys.
    fn describe(&self) -> String {
        format!("stdio to {:?}", self.program)
    }
}

struct Child {
    session: Arc<dyn Session>,
    /// How the process ended, once all of its group has.
    end: Shared<BoxFuture<'static, String>>,
}

impl Child {
    async fn explain<T>(&self, outcome: Result<T, Error>) -> Result<T, Error> {
        match outcome {
            Err(error) if matches!(error.kind(), ErrorKind::Closed | ErrorKind::Unsent) => {
                Err(Error::new(error.kind(), format!("{error}: {}", self.end.clone().await)))
            }
            other => other,
        }
    }
}

#[async_trait]
impl Session for Child {
    async fn request(&self, request: Request, options: CallOptions) -> Result<Reply, Error> {
        self.explain(self.session.request(request, options).await).await
    }

    async fn notify(&self, notification: Notification) -> Result<(), Error> {
        self.explain(self.session.notify(notification).await).await
    }

    async fn close(&self) -> Result<(), Error> {
        let closed = self.session.close().await;
        self.end.clone().await;
        closed
    }

    async fn closed(&self) -> Result<(), Error> {
        self.session.closed().await
    }

    fn info(&self) -> SessionInfo {
        self.session.info()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // The first poll starts the closing, and the monitor sees to the rest.
        self.session.close().now_or_never();
    }
}

impl fmt::Debug for ChildProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChildProcess").field("program", &self.program).finish_non_exhaustive()
    }
}
