//! Our client and our server, with a bad network between them.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use futures::{StreamExt, future::join_all, stream};
use mcp_test_support::*;
use mcp_transports::{
    Client, ClientConfig, Connect, Context, Endpoint, Error, Server,
    http::{HttpConfig, StreamableHttp},
    protocol::Progress,
    sse::LegacySse,
};

use crate::{
    direct,
    proxy::{Fate, Proxy},
};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Job {
    id: u32,
    reports: u32,
}

struct Network {
    proxy: Proxy,
    client: Client,
    runs: Arc<Mutex<Vec<u32>>>,
}

impl Network {
    async fn new(path: &str, revision: &str, seed: u64, plan: fn(&mut Rng) -> [Fate; 2]) -> Self {
        let runs = Arc::new(Mutex::new(Vec::new()));
        let work = async |cx: Context, job: Job| {
            cx.state::<Arc<Mutex<Vec<u32>>>>()?.lock().unwrap().push(job.id);
            for number in 1..=job.reports {
                cx.progress(Progress::new(number)).await;
            }
            Ok::<_, Error>(job.id.to_string())
        };
        let server = Server::new("jobs", "1").state(runs.clone()).tool("work", "", work);
        let mcp = StreamableHttp::new(Endpoint::new(server).unwrap(), HttpConfig::new()).unwrap();
        let app = axum::Router::new()
            .route_service("/mcp", mcp.clone())
            .fallback_service(LegacySse::new(mcp));
        let proxy = Proxy::start(Http::to_app(app).await.address(), seed, plan).await;

        let time_limit = Duration::from_secs(3);
        let config = ClientConfig::new()
            .protocol(revision.parse().unwrap())
            .timeout(time_limit)
            .startup_timeout(time_limit);
        let connect = Connect::new().client(config).http(direct().connect_timeout(time_limit));
        let url = format!("http://{}/{path}", proxy.address);
        let attempts =
            stream::repeat(()).filter_map(|()| async { connect.clone().to(&url).await.ok() });
        let client = within(std::pin::pin!(attempts).next()).await.unwrap();
        Self { proxy, client, runs }
    }

    /// A call may fail, but not hang, and one that succeeds has lost nothing.
    async fn work(&self, id: u32, reports: u32) -> Result<(), Error> {
        let (sender, heard) = std::sync::mpsc::channel();
        let call = self.client.call_tool("work", json!({"id": id, "reports": reports}));
        let result = within(
            call.on_progress(move |it| sender.send(it.progress as u32).unwrap()).into_future(),
        )
        .await;
        let heard: Vec<_> = heard.try_iter().collect();
        assert!(heard.iter().copied().eq(1..=heard.len() as u32), "a gap or a repeat: {heard:?}");
        assert_eq!((result?.text(), heard.len() as u32), (id.to_string(), reports));
        Ok(())
    }
}

fn unreliable(rng: &mut Rng) -> [Fate; 2] {
    [(); 2].map(|()| match rng.u8(..8) {
        0..4 => Fate::Cut(rng.usize(..6000)),
        4 => Fate::Frozen(rng.usize(..6000)),
        _ => Fate::Lasts,
    })
}

#[tokio::test]
async fn no_call_hangs_and_no_tool_runs_twice() {
    let check = async |(path, revision), seed| {
        let network = Network::new(path, revision, seed, unreliable).await;
        let calls = stream::iter(0..40).map(|id| network.work(id, id % 3 * 3)).buffered(8);
        let succeeded = calls.collect::<Vec<_>>().await.iter().flatten().count();
        let runs = network.runs.lock().unwrap();
        assert_eq!(
            BTreeSet::from_iter(&*runs).len(),
            runs.len(),
            "{revision}, seed {seed}: {runs:?}"
        );
        [succeeded, network.proxy.faults()]
    };
    let transports = [("mcp", MODERN), ("mcp", LEGACY), ("sse", "2024-11-05")];
    for counts in
        join_all(transports.map(|it| join_all((0..4).map(move |seed| check(it, seed))))).await
    {
        let [succeeded, faults] =
            [0, 1].map(|index| counts.iter().map(|it| it[index]).sum::<usize>());
        assert!(succeeded > 0 && faults > 0, "{succeeded} calls came through {faults} faults");
    }
}

#[tokio::test]
async fn a_resumed_stream_loses_nothing() {
    // Late enough for the handshake and for a stream's first id, without which nothing can resume.
    let plan = |rng: &mut Rng| [Fate::Lasts, Fate::Cut(rng.usize(4000..9000))];
    let check = async |seed| {
        let network = Network::new("mcp", LEGACY, seed, plan).await;
        network.work(1, 150).await.unwrap();
        assert!(network.proxy.faults() >= 2);
        assert_eq!(*network.runs.lock().unwrap(), [1]);
    };
    join_all((0..4).map(check)).await;
}
