//! What is measured, and by which figure it is judged.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{messages::Era, programs::Role};

pub struct Workload {
    /// `#` stands for the size.
    name: &'static str,
    /// The usual one, and a larger one that shows how our cost grows.
    pub sizes: [usize; 2],
    pub kind: Kind,
    pub role: Role,
    pub figure: Figure,
}

impl Workload {
    pub fn title(&self, size: usize) -> String {
        self.name.replace('#', &size.to_string())
    }

    fn matches(&self, text: &str) -> bool {
        let text = text.trim().to_lowercase();
        self.sizes.iter().any(|size| self.title(*size).to_lowercase().contains(&text))
    }
}

#[derive(Clone, Copy)]
pub enum Kind {
    Http(Era),
    Http2,
    Https,
    AllCores(Era),
    Stdio(Era),
    OneCore,
    Large,
    Idle,
    Sse,
    Progress,
    List,
    Client,
    Bridge,
    Gateway,
    Redis(Era),
    Tasks,
    WaitingTasks,
    EventsOverHttp,
    EventsOverStdio,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Figure {
    Cpu,
    P50,
    AddedP50,
    TimeEach,
    PeakMemory,
    MemoryEach,
}

const fn workload(
    name: &'static str,
    sizes: [usize; 2],
    kind: Kind,
    role: Role,
    figure: Figure,
) -> Workload {
    Workload { name, sizes, kind, role, figure }
}

pub const ALL: [Workload; 25] = {
    use {Era::*, Figure::*, Role::*};
    [
        workload("modern HTTP, # connections", [32, 320], Kind::Http(Modern), Echo, Cpu),
        workload("legacy HTTP, # sessions", [32, 320], Kind::Http(Legacy), Echo, Cpu),
        workload("modern HTTP/2, # streams", [32, 320], Kind::Http2, Secure, Cpu),
        workload("modern HTTPS, # connections", [32, 320], Kind::Https, Secure, Cpu),
        workload("modern, all cores, # connections", [32, 320], Kind::AllCores(Modern), Echo, Cpu),
        workload("legacy, all cores, # sessions", [32, 320], Kind::AllCores(Legacy), Echo, Cpu),
        workload("modern stdio, # in flight", [64, 640], Kind::Stdio(Modern), Echo, Cpu),
        workload("legacy stdio, # in flight", [64, 640], Kind::Stdio(Legacy), Echo, Cpu),
        workload("stdio on one core, # in flight", [1, 10], Kind::OneCore, Echo, P50),
        // Ten times as much would be over the limit on a message.
        workload("stdio echo of # MiB", [8, 24], Kind::Large, Echo, PeakMemory),
        // Ten times as many would be over the usual limit on open files.
        workload("# idle GET streams", [5000, 15_000], Kind::Idle, Echo, MemoryEach),
        workload("legacy SSE, # streams", [32, 320], Kind::Sse, Sse, Cpu),
        workload("progress, each of # reports", [1000, 10_000], Kind::Progress, Count, Cpu),
        workload("tools/list, each of # tools", [1000, 10_000], Kind::List, Tools, Cpu),
        workload("client on stdio, # tasks", [32, 320], Kind::Client, Client, Cpu),
        workload("bridge to HTTP, # in flight", [8, 80], Kind::Bridge, Bridge, Cpu),
        workload("gateway's latency, # in flight", [1, 10], Kind::Gateway, Gateway, AddedP50),
        // Each has a child, and ten times as many would be over the limit on those.
        workload("gateway's rate, # sessions", [8, 24], Kind::Gateway, Gateway, TimeEach),
        workload("gateway's memory, # sessions", [8, 24], Kind::Gateway, Gateway, PeakMemory),
        workload("Redis, modern, # connections", [32, 320], Kind::Redis(Modern), Redis, Cpu),
        workload("Redis, legacy, # sessions", [32, 320], Kind::Redis(Legacy), Redis, Cpu),
        workload("task made and polled, # connections", [32, 320], Kind::Tasks, Tasks, Cpu),
        // rmcp looks at every task for each request, and does not reach the larger size in time.
        workload("# waiting tasks", [10_000, 100_000], Kind::WaitingTasks, Tasks, MemoryEach),
        workload(
            "an event on HTTP, each of # subscribers",
            [10_000, 15_000],
            Kind::EventsOverHttp,
            Events,
            Cpu,
        ),
        workload(
            "an event on stdio, each of # subscribers",
            [10_000, 30_000],
            Kind::EventsOverStdio,
            Events,
            Cpu,
        ),
    ]
};

/// The workloads whose titles have one of these texts, or all if none is given.
pub fn select(only: &[String]) -> Result<Vec<&'static Workload>> {
    for text in only {
        ensure!(
            ALL.iter().any(|workload| workload.matches(text)),
            "--only {text:?} matches none of the workloads:\n{}",
            ALL.each_ref().map(|workload| workload.title(workload.sizes[0])).join("\n")
        );
    }
    let is_wanted = |it: &&Workload| only.is_empty() || only.iter().any(|text| it.matches(text));
    Ok(ALL.iter().filter(is_wanted).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_selects_as_it_is_printed_and_a_wrong_one_is_named() {
        let sizes = |text: &str| -> Result<Vec<usize>> {
            Ok(select(&[text.into()])?.iter().map(|workload| workload.sizes[0]).collect())
        };
        assert_eq!(sizes("http, 32 ").unwrap(), [32, 32]);
        assert_eq!(sizes("15000 idle GET streams").unwrap(), [5000]);
        assert_eq!(select(&[]).unwrap().len(), ALL.len());
        let error = sizes("htpp").unwrap_err().to_string();
        assert!(error.contains("\"htpp\"") && error.contains("stdio echo of 8 MiB"), "{error}");
    }
}
