//! Keeps the benchmark harness working. It checks every reply, and no timing is asserted.

use mcp_test_support::Value;

use crate::{built, command, output};

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs Redis, and the workspace's programs"]
async fn the_harness_runs_every_workload_and_counts_redis_commands() {
    let (harness, scratch) =
        (std::path::PathBuf::from(built("mcp-benches")), tempfile::tempdir().unwrap());
    let mut run = command(&harness);
    run.args(
        "--no-peers --no-scaling --rounds 1 --millis 400 --json out.json --programs".split(' '),
    );
    output(run.arg(harness.parent().unwrap()).current_dir(&scratch)).await;
    let rows: Vec<Value> =
        serde_json::from_slice(&std::fs::read(scratch.path().join("out.json")).unwrap()).unwrap();
    assert_eq!(rows.iter().filter(|row| row["ratio"] == 1.0).count(), 25);
    // Heartbeats add a few to each count.
    let commands = rows.iter().filter_map(|row| row["rounds"][0]["redis_commands"].as_f64());
    assert_eq!(commands.map(f64::round).collect::<Vec<_>>(), [0.0, 1.0]);
}

#[cfg(target_os = "linux")]
#[tokio::test]
#[ignore = "needs the workspace's programs"]
async fn a_short_soak_leaves_nothing_behind() {
    let report = output(command(built("soak")).args(["--sessions", "300"])).await;
    assert!(report.contains("after 300 sessions"), "{report}");
}
