//! `--spawn` and `stop`: one local server that all bridges share.
//!
//! The server's stdin is a locked file. That lock lasts exactly as long as the server does, so a process
//! id that has come to mean another program is never signalled.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use mcp_transports::{
    BoxError, ErrorKind,
    http::client::{HttpClientConfig, Remote},
    stdio::ChildProcess,
};
use tokio::{
    process::{Child, Command},
    time::{Instant, sleep, timeout},
};
use url::Url;

const STARTUP: Duration = Duration::from_secs(60);
const STOPPING: Duration = Duration::from_secs(35);
const WATCHING: Duration = Duration::from_secs(2);
/// Windows tries for two seconds before it says that nothing listens at a port.
const ASKING: Duration = Duration::from_secs(5);
#[cfg(windows)]
const CREATE_NO_WINDOW: u32 = 0x0800_0000;
const STEP: Duration = Duration::from_millis(25);

pub struct Spawner {
    command: Vec<String>,
    health: Remote,
    files: Files,
}

/// The files of the server at one port, which all loopback names share.
struct Files(PathBuf);

impl Files {
    fn of(url: &Url) -> Result<Self, BoxError> {
        let port = url.port_or_known_default().filter(|_| crate::remote::is_loopback(url));
        let (port, folder) =
            (port.ok_or("--spawn and stop need a URL on loopback")?, crate::home("servers")?);
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder
            .recursive(true)
            .create(&folder)
            .map_err(|error| format!("Cannot make {folder:?}: {error}"))?;
        Ok(Self(folder.join(port.to_string())))
    }

    /// The file with this extension, unless someone else has it locked.
    fn try_lock(&self, extension: &str) -> Result<Option<File>, BoxError> {
        let mut options = File::options();
        Ok(open_alone(
            options.create(true).read(true).append(true),
            &self.0.with_extension(extension),
        )?)
    }

    /// Waits for the turn to start or stop the server.
    async fn turn(&self) -> Result<File, BoxError> {
        loop {
            match self.try_lock("turn")? {
                Some(turn) => return Ok(turn),
                None => sleep(STEP).await,
            }
        }
    }

    fn id(&self) -> Result<i32, BoxError> {
        Ok(fs::read_to_string(self.0.with_extension("pid"))?.trim().parse()?)
    }

    fn log_tail(&self) -> io::Result<String> {
        let (mut log, mut tail) = (File::open(self.0.with_extension("log"))?, Vec::new());
        log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(1000)))?;
        log.take(1000).read_to_end(&mut tail)?;
        Ok(String::from_utf8_lossy(tail.trim_ascii()).into_owned())
    }
}

impl Spawner {
    pub fn new(command: &str, url: &Url) -> Result<Self, BoxError> {
        // The server would inherit the handle that the host gave us, and the host would never see it
        // close. A copy is not inherited. Serving does the same for the other two streams.
        #[cfg(windows)]
        filedescriptor::FileDescriptor::redirect_stdio(
            &io::stderr(),
            filedescriptor::StdioDescriptor::Stderr,
        )?;
        let line = if cfg!(windows) { command.replace('\\', "\\\\") } else { command.to_owned() };
        let command = shell_words::split(&line).ok().filter(|words| !words.is_empty());
        Ok(Self {
            command: command.ok_or("--spawn needs a command, with its quotes closed")?,
            files: Files::of(url)?,
            health: Remote::new(
                url.join("/health")?.as_str(),
                HttpClientConfig::new().proxy(None),
            )?,
        })
    }

    /// `None` if nothing listens. A server that has no `/health` is healthy once it answers at all.
    async fn is_healthy(&self) -> Option<bool> {
        let asking = self.health.send(http::Method::GET, http::HeaderMap::new(), None);
        match timeout(ASKING, asking).await {
            Ok(Ok(_)) => Some(true),
            Ok(Err(error)) if error.kind() == ErrorKind::Unsent => None,
            Ok(Err(error)) => Some(
                error.kind() != ErrorKind::Io && error.status().is_none_or(|status| status < 500),
            ),
            Err(_) => Some(false),
        }
    }

    /// Starts the server now, and whenever it is found dead. A legacy session would not notice that
    /// before its next call.
    pub async fn keep_running(self: Arc<Self>) {
        // After a failure, only a call tries again.
        while self.clone().ensure().await.inspect_err(|error| tracing::error!("{error}")).is_ok() {
            while self.is_healthy().await.is_some() {
                sleep(WATCHING).await;
            }
        }
    }

    /// Starts the server if nothing answers, and waits until it is healthy.
    pub async fn ensure(self: Arc<Self>) -> Result<(), BoxError> {
        if self.is_healthy().await == Some(true) {
            return Ok(());
        }
        let (_turn, began, mut child) = (self.files.turn().await?, Instant::now(), None::<Child>);
        let trouble = loop {
            match (self.is_healthy().await, self.files.try_lock("alive")?, &mut child) {
                (Some(true), ..) => return Ok(()),
                _ if began.elapsed() > STARTUP => {
                    break format!("was not healthy after {STARTUP:?}");
                }
                (None, Some(alive), None) => child = Some(self.start(alive)?),
                // What a dead server has started may still hold the lock.
                (None, None, None) if !self.files.id().is_ok_and(is_running) => {
                    fs::remove_file(self.files.0.with_extension("alive"))?;
                }
                // A launcher may leave the server behind and end well.
                (None, alive, Some(child)) => match child.try_wait()? {
                    Some(status) if alive.is_some() || !status.success() => {
                        break format!("ended with {status}");
                    }
                    _ => {}
                },
                _ => {}
            }
            sleep(STEP).await;
        };
        let (log, tail) =
            (self.files.0.with_extension("log"), self.files.log_tail().unwrap_or_default());
        Err(format!("the server of --spawn {trouble}; its log {log:?} ends with {tail:?}").into())
    }

    fn start(&self, alive: File) -> Result<Child, BoxError> {
        let (program, log) = (&self.command[0], self.files.0.with_extension("log"));
        let found =
            ChildProcess::new(program).program_path().map_err(|it| format!("--spawn: {it}"))?;
        // The last run's log may tell why that one died.
        let _ = fs::rename(&log, log.with_extension("log.old"));
        let (mut command, output) = (Command::new(found), File::create(&log)?);
        command
            .args(&self.command[1..])
            .stdin(Stdio::from(alive))
            .stdout(output.try_clone()?)
            .stderr(output);
        // In a group of its own, it is spared when a host kills ours.
        #[cfg(unix)]
        command.process_group(0);
        // With a hidden console of its own, it is spared when ours closes.
        #[cfg(windows)]
        command.creation_flags(CREATE_NO_WINDOW);
        let child = command
            .spawn()
            .map_err(|error| format!("--spawn cannot start {program:?}: {error}"))?;
        fs::write(self.files.0.with_extension("pid"), child.id().unwrap_or_default().to_string())?;
        tracing::info!("started {program:?}; its output goes to {log:?}");
        Ok(child)
    }
}

pub async fn stop(url: &Url) -> Result<(), BoxError> {
    let files = Files::of(url)?;
    let _turn = files.turn().await?;
    if files.try_lock("alive")?.is_some() {
        return Err("No server that a bridge started is running at that port".into());
    }
    let group = files.id()?;
    for is_forced in [false, true] {
        let began = Instant::now();
        signal(group, is_forced)?;
        while began.elapsed() < STOPPING {
            if files.try_lock("alive")?.is_some() {
                return Ok(());
            }
            sleep(STEP).await;
        }
    }
    Err("The server has left its process group, and is still running".into())
}

#[cfg(unix)]
fn open_alone(options: &mut OpenOptions, path: &Path) -> io::Result<Option<File>> {
    let file = options.open(path)?;
    match file.try_lock() {
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        locked => Ok(locked.map(|()| Some(file))?),
    }
}

/// A lock of Windows ends with the process that took it, but a file's sharing lasts with every handle.
#[cfg(windows)]
fn open_alone(options: &mut OpenOptions, path: &Path) -> io::Result<Option<File>> {
    const ERROR_SHARING_VIOLATION: i32 = 32;
    match std::os::windows::fs::OpenOptionsExt::share_mode(options, 0).open(path) {
        Err(error) if error.raw_os_error() == Some(ERROR_SHARING_VIOLATION) => Ok(None),
        opened => opened.map(Some),
    }
}

#[cfg(unix)]
fn is_running(id: i32) -> bool {
    rustix::process::Pid::from_raw(id)
        .is_some_and(|id| rustix::process::test_kill_process(id).is_ok())
}

#[cfg(not(unix))]
fn is_running(_: i32) -> bool {
    true
}

#[cfg(unix)]
fn signal(group: i32, is_forced: bool) -> Result<(), BoxError> {
    use rustix::process::{Pid, Signal, kill_process_group};
    // Group 1 would mean every process.
    let group = Some(group)
        .filter(|id| *id > 1)
        .and_then(Pid::from_raw)
        .ok_or("The server's id file is damaged")?;
    Ok(kill_process_group(group, if is_forced { Signal::KILL } else { Signal::TERM })?)
}

#[cfg(not(unix))]
fn signal(root: i32, _: bool) -> Result<(), BoxError> {
    let mut command = std::process::Command::new("taskkill");
    let output = command.args(["/F", "/T", "/PID", &root.to_string()]).output()?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(format!("taskkill ended with {}: {}", output.status, said.trim()).into());
    }
    Ok(())
}
