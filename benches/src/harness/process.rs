//! A measured process: its core, its address, its CPU time and its memory.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    thread::{CpuSet, sched_getaffinity, sched_setaffinity},
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
};

use super::programs::Program;

/// One core for what is measured and one for the load. They are the same if there is only one.
#[derive(Clone, Copy)]
pub struct Cores {
    measured: CpuSet,
    load: CpuSet,
    all: CpuSet,
}

impl Cores {
    pub fn split() -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let ours: Vec<_> = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect();
        let (mut measured, mut load) = (CpuSet::new(), CpuSet::new());
        load.set(ours[0]);
        measured.set(ours[ours.len() - 1]);
        Ok(Self { measured, load, all: allowed })
    }

    /// Starts processes on the load's own core.
    pub fn shared(self) -> Self {
        Self { measured: self.load, ..self }
    }

    /// Starts processes on every core, the load's among them.
    pub fn all(self) -> Self {
        Self { measured: self.all, ..self }
    }

    pub fn spawn(&self, command: &mut Command) -> Result<Process> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // A child inherits the affinity of the thread that starts it.
        sched_setaffinity(None, &self.measured)?;
        let (started, child) = (Instant::now(), command.spawn());
        sched_setaffinity(None, &self.load)?;
        Ok(Process {
            child: child
                .with_context(|| format!("cannot start {:?}", command.as_std().get_program()))?,
            started,
        })
    }
}

pub fn allow_many_sockets() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

/// A file in a thread's `/proc` folder, unless the thread has ended.
pub fn read_of_thread(folder: &Path, file: &str) -> Result<Option<String>> {
    match fs::read_to_string(folder.join(file)) {
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) || !folder.exists() => Ok(None),
        read => Ok(Some(read?)),
    }
}

impl Program {
    /// It sees none of this machine's settings, and keeps its files in a scratch folder.
    pub fn with(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).args(args).env_clear();
        command
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", std::env::temp_dir().join("mcp-benches"));
        command
    }
}

/// Killed when it is dropped.
pub struct Process {
    child: Child,
    pub started: Instant,
}

impl Drop for Process {
    /// Waits for its end, which would otherwise count as the next program's start-up.
    fn drop(&mut self) {
        while self.child.start_kill().is_ok() && matches!(self.child.try_wait(), Ok(None)) {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

fn drain(mut log: BufReader<ChildStderr>) {
    tokio::spawn(async move { tokio::io::copy_buf(&mut log, &mut tokio::io::sink()).await });
}

impl Process {
    /// The address in the first URL that the server logs.
    pub async fn address(&mut self) -> Result<SocketAddr> {
        let mut lines = BufReader::new(self.child.stderr.take().context("no stderr")?).lines();
        while let Some(line) = lines.next_line().await? {
            if let Some((_, url)) = line.split_once("://") {
                let address: SocketAddr = url.split('/').next().unwrap_or(url).parse()?;
                ensure!(address.ip().is_loopback(), "{address} is not on loopback");
                drain(lines.into_inner());
                return Ok(address);
            }
        }
        bail!("the server ended without logging its address")
    }

    /// That address, and how long the server took to log it.
    pub async fn ready(&mut self) -> Result<(SocketAddr, Duration)> {
        Ok((self.address().await?, self.started.elapsed()))
    }

    /// For a server that logs no address.
    pub async fn listening(&mut self, address: SocketAddr) -> Result<()> {
        self.child.stderr.take().map(BufReader::new).into_iter().for_each(drain);
        while tokio::net::TcpStream::connect(address).await.is_err() {
            ensure!(self.child.try_wait()?.is_none(), "the server ended without listening");
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    pub fn pipes(&mut self) -> Result<(ChildStdin, ChildStdout)> {
        self.child.stderr.take().map(BufReader::new).into_iter().for_each(drain);
        self.child.stdin.take().zip(self.child.stdout.take()).context("no pipes")
    }

    pub fn folder(&self) -> Result<PathBuf> {
        Ok(format!("/proc/{}", self.child.id().context("the process has ended")?).into())
    }

    /// User and system time of all its threads.
    pub fn cpu_time(&self) -> Result<Duration> {
        fs::read_dir(self.folder()?.join("task"))?.try_fold(Duration::ZERO, |sum, thread| {
            let Some(stats) = read_of_thread(&thread?.path(), "schedstat")? else { return Ok(sum) };
            Ok(sum + Duration::from_nanos(stats.split(' ').next().unwrap_or_default().parse()?))
        })
    }

    /// `VmRSS` for its memory now, or `VmHWM` for the most that it has had.
    pub fn kib(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(self.folder()?.join("status"))?;
        let line = status.lines().find(|line| line.starts_with(field));
        Ok(line
            .and_then(|line| line.split_whitespace().nth(1))
            .context("no memory figure")?
            .parse()?)
    }
}
