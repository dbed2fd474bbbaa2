//! What `/health` and `/metrics` tell of each server. Anyone may read them, so they hold no causes.

use std::{collections::BTreeMap, fmt::Write, sync::atomic::Ordering::Relaxed};

use serde::Serialize;

use super::{Gateway, server::Server};
use crate::callers::Callers;

#[derive(Serialize)]
pub struct Health {
    servers: BTreeMap<String, State>,
    config: &'static str,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Starting,
    Ok,
    Failing,
    Closed,
    /// It cannot be tried without a caller's name or key.
    Unchecked,
}

fn state_of(server: &Server) -> State {
    // Asked first, since a trial may also find that the rules hold again.
    let works = server.has_trials().then(|| server.upstream.works());
    match works {
        _ if server.rules().are_closed() => State::Closed,
        None => State::Unchecked,
        Some(None) => State::Starting,
        Some(Some(true)) => State::Ok,
        Some(Some(false)) => State::Failing,
    }
}

impl Gateway {
    fn has_refused_an_edit(&self) -> bool {
        self.is_outdated.load(Relaxed)
            || self.mode.callers.as_ref().is_some_and(Callers::file_has_mistakes)
    }

    pub fn health(&self) -> Health {
        Health {
            servers: self.all().iter().map(|it| (it.name.clone(), state_of(it))).collect(),
            config: if self.has_refused_an_edit() { "refused" } else { "ok" },
        }
    }

    /// One server's failure is no reason to take the others out of service.
    pub fn is_healthy(&self) -> bool {
        let all = self.all();
        all.is_empty()
            || all.iter().any(|server| !matches!(state_of(server), State::Failing | State::Closed))
    }

    pub fn metrics(&self) -> String {
        let all: Vec<_> =
            self.all().into_iter().map(|it| (it.counts.tally().clone(), it.clone())).collect();
        let mut text = String::new();
        let mut family = |name, kind, help, samples: Vec<(String, f64)>| {
            let _ = writeln!(
                text,
                "# HELP mcp_gateway_{name} {help}\n# TYPE mcp_gateway_{name} {kind}"
            );
            for (labels, value) in samples {
                let _ = writeln!(text, "mcp_gateway_{name}{labels} {value}");
            }
        };
        let each = |value: fn(&super::audit::Tally, &Server) -> f64| {
            all.iter()
                .map(|(tally, it)| (format!("{{server={:?}}}", it.name), value(tally, it)))
                .collect()
        };
        let up = each(|_, server| matches!(state_of(server), State::Ok | State::Unchecked).into());
        family(
            "server_up",
            "gauge",
            "Whether a server is neither starting, failing nor closed",
            up,
        );
        family(
            "connections",
            "gauge",
            "Children, or connections to a remote server",
            each(|_, it| it.relay.connections() as f64),
        );
        family("calls_running", "gauge", "Calls in progress", each(|it, _| it.running as f64));
        family(
            "call_seconds_total",
            "counter",
            "Time spent in calls",
            each(|it, _| it.time.as_secs_f64()),
        );
        let mut calls = Vec::new();
        for (tally, server) in &all {
            let mut counts = tally.by_outcome.clone();
            // A series that appears only with its first event hides that event from `rate()`.
            counts.extend(
                ["ok", "internal_error"].map(|it| (it, *tally.by_outcome.get(it).unwrap_or(&0))),
            );
            let labels = |outcome| format!("{{server={:?},outcome={outcome:?}}}", server.name);
            calls
                .extend(counts.into_iter().map(|(outcome, count)| (labels(outcome), count as f64)));
        }
        family("calls_total", "counter", "Calls of tools, prompts and resources", calls);
        let is_current = vec![(String::new(), (!self.has_refused_an_edit()).into())];
        family(
            "config_ok",
            "gauge",
            "Whether the latest edit of each file is in force",
            is_current,
        );
        text
    }
}
