//! The official conformance suite.

use std::fs;

use mcp_test_support::*;
use tokio::process::Command;

use crate::{built, command, installed, output};

/// The suite fails if a required scenario does. It also runs some that are not required.
fn assert_passed(report: &str, required: usize, optional: &[&str]) {
    let (_, summary) = report.rsplit_once("SUMMARY ===").unwrap();
    let (all, not_scored) = summary.split_once("Not scored").unwrap();
    let passed: Vec<&str> = all.lines().filter_map(scenario_passed_in).collect();
    let extras: Vec<&str> =
        not_scored.lines().skip(1).filter_map(|line| line.split_whitespace().nth(1)).collect();
    assert_eq!(passed.iter().filter(|name| !extras.contains(name)).count(), required, "{summary}");
    for scenario in optional {
        assert!(passed.contains(scenario), "{scenario} has not passed: {summary}");
    }
}

/// The scenario that a line of the summary shows to have passed. The suite also ticks one whose checks were all
/// skipped, which does not count here.
fn scenario_passed_in(line: &str) -> Option<&str> {
    let (name, counts) = line.strip_prefix("✓ ")?.split_once(": ")?;
    (!counts.starts_with("0 passed")).then_some(name)
}

#[test]
#[should_panic(expected = "skipped has not passed")]
fn a_scenario_whose_checks_were_all_skipped_has_not_passed() {
    let report =
        "SUMMARY ===\n✓ run: 10 passed, 0 failed\n✓ skipped: 0 passed, 0 failed\nNot scored";
    assert_passed(report, 1, &["run", "skipped"]);
}

/// Has `suite` run one scenario, all of whose checks must run and succeed.
async fn assert_every_check_succeeds(suite: &mut Command, scenario: &str) {
    let folder = tempfile::tempdir().unwrap();
    output(suite.args(["--scenario", scenario, "--output-dir"]).arg(folder.path())).await;
    let results = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
    let checks: Vec<Value> =
        serde_json::from_slice(&fs::read(results.join("checks.json")).unwrap()).unwrap();
    assert!(!checks.is_empty(), "{scenario}");
    for check in checks {
        assert_eq!(check["status"], "SUCCESS", "{scenario}: {check:#}");
    }
}

/// The suite, set to drive our client.
fn driving_our_client() -> Command {
    let mut suite = command("node");
    suite.args(["--import", "./loopback.js", &installed("conformance"), "client", "--command"]);
    suite.arg(env!("CARGO_BIN_EXE_conformance-client"));
    suite
}

/// The suite also lists `tasks-status-notifications`, but skips its only check.
pub const TASKS: [&str; 9] = [
    "tasks-capability-negotiation",
    "tasks-dispatch-and-envelope",
    "tasks-lifecycle",
    "tasks-mrtr-composition",
    "tasks-mrtr-input",
    "tasks-request-headers",
    "tasks-request-state-removal",
    "tasks-required-task-error",
    "tasks-wire-fields",
];

pub async fn assert_conforms(url: &str, revision: &str, optional: &[&str]) {
    let mut suite = command(installed("conformance"));
    let report = output(suite.args(["server", "--url", url, "--requirements", revision])).await;
    assert_passed(&report, if revision == MODERN { 37 } else { 30 }, optional);
}

#[tokio::test]
#[ignore = "needs Node"]
async fn the_server_meets_the_requirements_of_both_revisions() {
    let server = Process::start(env!("CARGO_BIN_EXE_conformance-server"), &["--port", "0"], &[]);
    let url = format!("http://{}/mcp", server.address().await);
    assert_conforms(&url, LEGACY, &["server-session-lifecycle"]).await;
    let headers = ["http-header-validation", "http-custom-header-server-validation"];
    assert_conforms(&url, MODERN, &[&headers[..], &TASKS].concat()).await;
}

#[tokio::test]
#[ignore = "needs Node"]
async fn the_client_meets_the_requirements_of_both_revisions() {
    for (revision, required) in [(LEGACY, 18), (MODERN, 32)] {
        let mut suite = driving_our_client();
        suite.args(["--requirements", revision]);
        let optional = [
            "auth/client-credentials-basic",
            "auth/client-credentials-jwt",
            "auth/dpop",
            "auth/dpop-nonce",
            "auth/enterprise-managed-authorization",
            "auth/wif-jwt-bearer",
            "json-schema-2020-12-preservation",
        ];
        assert_passed(&output(&mut suite).await, required, &optional);
    }
}

#[tokio::test]
#[ignore = "needs Node"]
async fn the_server_passes_every_check_of_skills_also_behind_the_bridge_and_the_gateway() {
    let program = env!("CARGO_BIN_EXE_conformance-server");
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("servers.json");
    fs::write(&file, json!({"mcpServers": {"ours": {"command": program}}}).to_string()).unwrap();
    let bridge = built("mcp-bridge");
    for arguments in [
        &[program, "--port", "0"][..],
        &[&bridge, "serve", "--port", "0", "--", program],
        &[&bridge, "serve", "--port", "0", "--config", file.to_str().unwrap()],
    ] {
        let server = Process::spawn(command(arguments[0]).args(&arguments[1..]));
        let url = format!("http://{}/mcp", server.address().await);
        for scenario in ["directory", "enumeration", "manifest"] {
            let mut suite = command(installed("conformance"));
            suite.args(["server", "--url", &url]);
            assert_every_check_succeeds(&mut suite, &format!("sep-2640-skills-{scenario}")).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Node"]
async fn the_client_passes_every_check_of_skills() {
    for scenario in ["no-prefetch", "verify-digest", "verify-size", "verify-frontmatter"] {
        let scenario = format!("sep-2640-client-{scenario}");
        assert_every_check_succeeds(&mut driving_our_client(), &scenario).await;
    }
}
