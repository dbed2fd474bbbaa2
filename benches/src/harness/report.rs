//! The results: medians of the rounds, and each program's ratio to ours.

use std::time::Duration;

use serde::Serialize;

use super::{
    programs::{Program, Side},
    run::Tally,
    workloads::{Figure, Workload},
};

/// One round. CPU time and the rate count the workload's units, which are mostly calls.
#[derive(Default, Serialize)]
pub struct Sample {
    pub cpu_micros: Option<f64>,
    pub per_second: Option<f64>,
    pub latency_micros: Option<[f64; 3]>,
    /// What a gateway adds to the median.
    pub added_micros: Option<f64>,
    pub peak_mib: Option<f64>,
    /// What it has written to, as against the pages of its files, which are shared and can be dropped.
    pub private_mib: Option<f64>,
    pub startup_millis: Option<f64>,
    pub kib_each: Option<f64>,
    /// For how long workers slept on locks.
    pub lock_micros: Option<f64>,
    pub redis_commands: Option<f64>,
    pub redis_bytes: Option<f64>,
}

impl Sample {
    pub fn new(
        Tally { units, mut latencies }: Tally,
        took: Duration,
        cpu: Duration,
        peak_kib: f64,
        startup: Duration,
    ) -> Self {
        latencies.sort_unstable();
        let percentile =
            |share: usize| latencies[latencies.len() * share / 100].as_secs_f64() * 1e6;
        Self {
            cpu_micros: Some(cpu.as_secs_f64() * 1e6 / units as f64),
            per_second: Some(units as f64 / took.as_secs_f64()),
            latency_micros: (!latencies.is_empty()).then(|| [50, 95, 99].map(percentile)),
            peak_mib: Some(peak_kib / 1024.0),
            startup_millis: (!startup.is_zero()).then_some(startup.as_secs_f64() * 1e3),
            ..Self::default()
        }
    }
}

impl Figure {
    fn of(self, sample: &Sample) -> Option<f64> {
        match self {
            Self::Cpu => sample.cpu_micros,
            Self::P50 => sample.latency_micros.map(|[p50, ..]| p50),
            Self::AddedP50 => sample.added_micros,
            Self::TimeEach => sample.per_second.map(|rate| 1e6 / rate),
            Self::PeakMemory => sample.peak_mib,
            Self::MemoryEach => sample.kib_each,
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Cpu => "µs CPU",
            Self::P50 => "µs p50",
            Self::AddedP50 => "µs added",
            Self::TimeEach => "µs a call",
            Self::PeakMemory => "MiB peak",
            Self::MemoryEach => "KiB each",
        }
    }
}

#[derive(Serialize)]
pub struct Row {
    pub workload: String,
    pub program: String,
    pub side: Side,
    pub figure: Figure,
    /// The median, over the rounds, of its figure divided by ours at the usual size.
    pub ratio: Option<f64>,
    pub failure: Option<String>,
    rounds: Vec<Sample>,
}

pub fn header() {
    println!(
        "| Workload | Program | Figure (range) | Ratio | CPU, µs | Per second | p50, p95, p99, µs | Peak, MiB | Start, ms |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
}

/// Three significant digits, but all of the whole part.
fn show(figure: Option<f64>) -> String {
    figure.map_or(String::new(), |it| {
        format!("{it:.*}", usize::from(it < 100.0) + usize::from(it < 10.0))
    })
}

/// The least, the median and the most.
fn spread(figures: impl Iterator<Item = f64>) -> Option<[f64; 3]> {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    let last = figures.len().checked_sub(1)?;
    Some([figures[0], figures[last / 2].midpoint(figures[last.div_ceil(2)]), figures[last]])
}

impl Row {
    pub fn new(
        workload: &Workload,
        size: usize,
        program: &Program,
        outcome: anyhow::Result<Vec<Sample>>,
    ) -> Self {
        Self {
            workload: workload.title(size),
            program: program.name.clone(),
            side: program.side,
            figure: workload.figure,
            ratio: None,
            failure: outcome
                .as_ref()
                .err()
                .map(|error| format!("{error:#}").replace(['|', '\r', '\n'], " ")),
            rounds: outcome.unwrap_or_default(),
        }
    }

    /// Sets the ratios of one workload's rows, of which ours is the first. They are taken within each
    /// round, because a shared machine's speed drifts.
    pub fn compare(mut rows: Vec<Self>) -> Vec<Self> {
        let ours: Vec<_> = rows.first().into_iter().flat_map(Self::figures).collect();
        for row in &mut rows {
            let ratios = row.figures().zip(&ours).map(|(theirs, ours)| theirs / ours);
            row.ratio = spread(ratios).map(|[_, median, _]| median);
        }
        rows
    }

    fn figures(&self) -> impl Iterator<Item = f64> {
        self.rounds.iter().filter_map(|sample| self.figure.of(sample))
    }

    fn median(&self, figure: impl Fn(&Sample) -> Option<f64>) -> Option<f64> {
        spread(self.rounds.iter().filter_map(figure)).map(|[_, median, _]| median)
    }

    pub fn print(&self) {
        let Some([least, median, most]) =
            spread(self.figures()).map(|it| it.map(|it| show(Some(it))))
        else {
            return println!(
                "| {} | {} | failed: {} |||||||",
                self.workload,
                self.program,
                self.failure.as_deref().unwrap_or_default()
            );
        };
        let mut figure = format!("{median} {} ({least} to {most})", self.figure.label());
        figure.extend(
            self.median(|it| it.redis_commands)
                .map(|count| format!("; {count:.3} Redis commands a call")),
        );
        figure.extend(
            self.median(|it| it.redis_bytes).map(|bytes| format!("; {bytes:.0} bytes a session")),
        );
        figure
            .extend(self.median(|it| it.private_mib).map(|mib| format!("; {mib:.1} MiB private")));
        figure.extend(self.median(|it| it.lock_micros).map(|it| format!("; {it:.2} µs on locks")));
        let latencies =
            (0..3).filter_map(|index| self.median(|it| Some(it.latency_micros?[index])));
        let cells = [
            self.workload.clone(),
            self.program.clone(),
            figure,
            show(self.ratio),
            show(self.median(|it| it.cpu_micros)),
            show(self.median(|it| it.per_second)),
            latencies.map(|it| show(Some(it))).collect::<Vec<_>>().join(", "),
            show(self.median(|it| it.peak_mib)),
            show(self.median(|it| it.startup_millis)),
        ];
        println!("| {} |", cells.join(" | "));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::workloads::ALL;

    #[test]
    fn a_ratio_compares_the_runs_of_one_round() {
        let row = |micros: [f64; 3]| {
            let program =
                Program { name: String::new(), side: Side::Peer, roles: &[], command: Vec::new() };
            let rounds = micros.map(|it| Sample { cpu_micros: Some(it), ..Sample::default() });
            Row::new(&ALL[0], 1, &program, Ok(rounds.into()))
        };
        // The machine slows down by half in the middle of the second round.
        let rows = Row::compare(vec![row([10.0, 10.0, 20.0]), row([30.0, 60.0, 60.0])]);
        assert_eq!(rows[1].ratio, Some(3.0));
    }
}
