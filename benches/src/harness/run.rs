//! One run of one workload.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    events, http, http2, locks,
    messages::{Era, TEXT_SIZE},
    process::{Cores, Process},
    programs::Program,
    redis::Redis,
    report::Sample,
    stdio::{self, Counted, Pipes},
    tasks,
    tls::Tls,
    workloads::Kind,
};

pub struct Bench {
    pub cores: Cores,
    pub duration: Duration,
    pub demo: Program,
}

/// The work that has been done and checked.
#[derive(Default)]
pub struct Tally {
    pub units: u64,
    pub latencies: Vec<Duration>,
}

impl Tally {
    pub fn note(&mut self, units: u64, since: Instant) {
        self.units += units;
        self.latencies.push(since.elapsed());
    }

    pub fn sum(parts: Vec<Self>) -> Self {
        let units = parts.iter().map(|part| part.units).sum();
        Self { units, latencies: parts.into_iter().flat_map(|part| part.latencies).collect() }
    }
}

/// A connected client.
pub trait Load {
    /// Works until `deadline`, but at least once, and checks every reply.
    async fn run(&mut self, deadline: Instant) -> Result<Tally>;
}

const HTTP: [&str; 2] = ["--port", "0"];
const AS_TASKS: [&str; 3] = ["--port", "0", "--as-tasks"];

impl Bench {
    pub async fn run(&self, kind: Kind, size: usize, program: &Program) -> Result<Sample> {
        let start = |args: &[&str]| self.cores.spawn(&mut program.with(args));
        let echo = |era, in_flight, text_size| {
            move |pipes| stdio::Echo::new(pipes, era, in_flight, text_size)
        };
        match kind {
            Kind::Http(era) => self.over_http(start(&HTTP)?, era, size).await,
            Kind::Http2 => {
                let mut process = start(&HTTP)?;
                let (address, startup) = process.ready().await?;
                let mut load = http2::Client::connect(address, size).await?;
                self.sample(&process, startup, &mut load).await
            }
            Kind::Https => {
                let tls = Tls::new()?;
                let mut process = self.cores.spawn(program.with(&HTTP).args(tls.flags()))?;
                let (address, startup) = process.ready().await?;
                let mut load = http::Client::with_tls(address, &tls, size).await?;
                self.sample(&process, startup, &mut load).await
            }
            Kind::AllCores(era) => self.on_all_cores(program, era, size).await,
            Kind::Stdio(era) => self.over_pipes(start(&[])?, era, echo(era, size, TEXT_SIZE)).await,
            Kind::OneCore => {
                let process = self.cores.shared().spawn(&mut program.with(&[]))?;
                self.over_pipes(process, Era::Legacy, echo(Era::Legacy, size, TEXT_SIZE)).await
            }
            Kind::Large => {
                self.over_pipes(start(&[])?, Era::Legacy, echo(Era::Legacy, 1, size << 20)).await
            }
            Kind::Idle => self.idle(start(&HTTP)?, size).await,
            Kind::Sse => {
                let mut process = start(&HTTP)?;
                let (address, startup) = process.ready().await?;
                self.sample(&process, startup, &mut http::Client::sse(address, size).await?).await
            }
            Kind::Progress => {
                self.over_pipes(start(&[])?, Era::Legacy, |pipes| {
                    stdio::Progress(pipes, size as u64)
                })
                .await
            }
            Kind::List => {
                let process = start(&["--tools", &size.to_string()])?;
                self.over_pipes(process, Era::Legacy, |pipes| stdio::List(pipes, size)).await
            }
            Kind::Client => {
                let mut process =
                    start(&["--call", &self.demo.command[0], "--tasks", &size.to_string()])?;
                let mut load = Counted(Pipes::new(process.pipes()?));
                self.sample(&process, Duration::ZERO, &mut load).await
            }
            Kind::Bridge => {
                let mut server = self.cores.shared().spawn(&mut self.demo.with(&HTTP))?;
                let url = format!("http://{}/mcp", server.address().await?);
                let bridge =
                    start(&[&url, "--transport", "http-only", "--protocol", "legacy", "--silent"])?;
                self.over_pipes(bridge, Era::Legacy, echo(Era::Legacy, size, TEXT_SIZE)).await
            }
            Kind::Gateway => self.through_gateway(program, size).await,
            Kind::Redis(era) => self.on_redis(program, era, size).await,
            Kind::Tasks => {
                let mut process = start(&AS_TASKS)?;
                let (address, startup) = process.ready().await?;
                self.sample(&process, startup, &mut tasks::Client::connect(address, size).await?)
                    .await
            }
            Kind::WaitingTasks => {
                let mut process = start(&AS_TASKS)?;
                let (address, startup) = process.ready().await?;
                let mut client = tasks::Client::connect(address, 16).await?;
                client.leave_waiting(100).await?;
                memory_each(&process, startup, size, client.leave_waiting(size)).await
            }
            Kind::EventsOverHttp => {
                let mut process = start(&HTTP)?;
                let (address, startup) = process.ready().await?;
                self.sample(
                    &process,
                    startup,
                    &mut events::OverHttp::subscribe(address, size).await?,
                )
                .await
            }
            Kind::EventsOverStdio => {
                let mut process = start(&[])?;
                let pipes = Pipes::new(process.pipes()?).greet(Era::Modern).await?;
                let startup = process.started.elapsed();
                self.sample(
                    &process,
                    startup,
                    &mut events::OverPipes::subscribe(pipes, size).await?,
                )
                .await
            }
        }
    }

    async fn over_http(
        &self,
        mut process: Process,
        era: Era,
        connections: usize,
    ) -> Result<Sample> {
        let (address, startup) = process.ready().await?;
        self.sample(&process, startup, &mut http::Client::connect(address, era, connections).await?)
            .await
    }

    async fn on_all_cores(
        &self,
        program: &Program,
        era: Era,
        connections: usize,
    ) -> Result<Sample> {
        let mut process = self.cores.all().spawn(&mut program.with(&HTTP))?;
        let (address, startup) = process.ready().await?;
        let mut load = http::Client::connect(address, era, connections).await?;
        let sample = self.sample(&process, startup, &mut load).await?;
        // In a run of its own, since looking takes time from the load.
        let calls = load.run(Instant::now() + self.duration);
        let (tally, waited) = locks::waited(&process.folder()?, calls).await?;
        Ok(Sample { lock_micros: Some(waited.as_secs_f64() * 1e6 / tally?.units as f64), ..sample })
    }

    pub async fn over_pipes<L: Load>(
        &self,
        mut process: Process,
        era: Era,
        load: impl FnOnce(Pipes) -> L,
    ) -> Result<Sample> {
        let pipes = Pipes::new(process.pipes()?).greet(era).await?;
        self.sample(&process, process.started.elapsed(), &mut load(pipes)).await
    }

    pub async fn sample(
        &self,
        process: &Process,
        startup: Duration,
        load: &mut impl Load,
    ) -> Result<Sample> {
        load.run(Instant::now() + self.duration / 4).await.context("while warming up")?;
        let (began, cpu) = (Instant::now(), process.cpu_time()?);
        let tally = load.run(began + self.duration).await?;
        let (took, cpu) = (began.elapsed(), process.cpu_time()?.saturating_sub(cpu));
        Ok(Sample::new(tally, took, cpu, process.kib("VmHWM")?, startup))
    }

    async fn idle(&self, mut process: Process, sessions: usize) -> Result<Sample> {
        let (address, startup) = process.ready().await?;
        let open = |count| {
            stream::iter(0..count)
                .map(move |_| http::idle_session(address))
                .buffer_unordered(16)
                .try_collect::<Vec<_>>()
        };
        let _warm = open(100).await?;
        memory_each(&process, startup, sessions, open(sessions)).await
    }

    async fn on_redis(&self, program: &Program, era: Era, connections: usize) -> Result<Sample> {
        /// So many that heartbeats hardly count, however slow the machine is.
        const CALLS: u64 = 1000;
        const SESSIONS: usize = 2000;
        let redis = Redis::start(self.cores.shared()).await?;
        let mut process = self.cores.spawn(
            program
                .with(&HTTP)
                .env("MCP_REDIS_URL", &redis.url)
                .env("MCP_STATE_KEY", "1".repeat(64)),
        )?;
        let (address, startup) = process.ready().await?;
        let mut load = http::Client::connect(address, era, connections).await?;
        let mut sample = self.sample(&process, startup, &mut load).await?;

        let commands = redis.figure("total_commands_processed").await?;
        let mut calls = 0;
        while calls < CALLS {
            calls += load.run(Instant::now() + self.duration / 4).await?.units;
        }
        sample.redis_commands =
            Some((redis.figure("total_commands_processed").await? - commands) / calls as f64);
        if era == Era::Legacy {
            let bytes = redis.figure("used_memory").await?;
            for _ in 0..SESSIONS {
                http::Client::connect(address, era, 1).await?;
            }
            sample.redis_bytes =
                Some((redis.figure("used_memory").await? - bytes) / SESSIONS as f64);
        }
        Ok(sample)
    }
}

/// What `make` adds to the process's memory, for each of the `count` things that it makes.
async fn memory_each<T>(
    process: &Process,
    startup: Duration,
    count: usize,
    make: impl Future<Output = Result<T>>,
) -> Result<Sample> {
    let (began, cpu, before) = (Instant::now(), process.cpu_time()?, process.kib("VmRSS")?);
    let _made = make.await?;
    let (tally, took) = (Tally { units: count as u64, latencies: Vec::new() }, began.elapsed());
    let cpu = process.cpu_time()?.saturating_sub(cpu);
    let sample = Sample::new(tally, took, cpu, process.kib("VmHWM")?, startup);
    Ok(Sample { kib_each: Some((process.kib("VmRSS")? - before) / count as f64), ..sample })
}
