//! Runs each workload against each program that can take it, in turns.

mod chart;
mod events;
mod gateway;
mod http;
mod http2;
mod locks;
mod messages;
mod process;
mod programs;
mod redis;
mod report;
mod run;
mod stdio;
mod tasks;
mod tls;
mod workloads;

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::Parser;

use self::{process::Cores, programs::Side, report::Row, run::Bench};

#[derive(Parser)]
#[command(about = "Measures this SDK beside the others in the same run")]
struct Flags {
    /// How many times each program runs each workload
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u16).range(1..=100))]
    rounds: u16,
    /// How long one run is measured, in milliseconds
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u64).range(10..=60_000))]
    millis: u64,
    /// Run only the workloads whose names have this text
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Leave the other SDKs out
    #[arg(long)]
    no_peers: bool,
    /// Leave out the larger size of each workload
    #[arg(long)]
    no_scaling: bool,
    /// Take our programs from this folder instead of building them
    #[arg(long, value_name = "FOLDER")]
    programs: Option<PathBuf>,
    /// Also measure this program, which has an echo tool and takes --port as demo does
    #[arg(long, value_name = "PATH")]
    also: Vec<String>,
    /// Write the figures here as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Draw the ratios here as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

pub fn main() -> Result<()> {
    let flags = Flags::parse();
    let workloads = workloads::select(&flags.only)?;
    let roles: Vec<_> = workloads.iter().map(|workload| workload.role).collect();
    let programs = programs::prepare(&roles, flags.programs, !flags.no_peers, flags.also)?;
    let duration = Duration::from_millis(flags.millis);
    let bench = Bench { cores: Cores::split()?, duration, demo: programs[0].clone() };
    process::allow_many_sockets()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;

    let mut rows = Vec::new();
    report::header();
    for workload in workloads {
        let [usual, larger] = workload.sizes;
        let entrants = programs.iter().filter(|program| program.roles.contains(&workload.role));
        let mut runs: Vec<_> = entrants.map(|program| (program, usual, Ok(Vec::new()))).collect();
        runs.extend(
            runs.first()
                .filter(|_| !flags.no_scaling)
                .map(|(ours, ..)| (*ours, larger, Ok(Vec::new()))),
        );
        for _ in 0..flags.rounds {
            for (program, size, outcome) in &mut runs {
                // One failure is enough, and each can take as long as the limit.
                let Ok(samples) = outcome else { continue };
                let run = async {
                    tokio::time::timeout(
                        duration * 2 + Duration::from_secs(60),
                        bench.run(workload.kind, *size, program),
                    )
                    .await?
                };
                match runtime.block_on(run) {
                    Ok(sample) => samples.push(sample),
                    Err(error) => *outcome = Err(error),
                }
            }
        }
        let new = Row::compare(
            runs.into_iter()
                .map(|(program, size, outcome)| Row::new(workload, size, program, outcome))
                .collect(),
        );
        new.iter().for_each(Row::print);
        rows.extend(new);
    }
    if let Some(path) = flags.json {
        std::fs::write(path, serde_json::to_vec_pretty(&rows)?)?;
    }
    if let Some(path) = flags.chart {
        std::fs::write(path, chart::draw(&rows))?;
    }
    ensure!(
        rows.iter().all(|row| row.side != Side::Ours || row.failure.is_none()),
        "one of our programs failed"
    );
    Ok(())
}
