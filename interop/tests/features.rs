//! Features keep the two sides apart.

use std::{collections::BTreeSet, process::Command};

/// The names of the crates that are compiled for these features of `mcp-transports`, one for each version.
fn crates(features: &str) -> Vec<String> {
    let output = Command::new(env!("CARGO"))
        .args(
            "tree --offline -p mcp-transports --no-default-features -e normal,build --prefix none"
                .split(' '),
        )
        .args(["--features", features])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let tree = String::from_utf8(output.stdout).unwrap();
    let unique: BTreeSet<_> = tree.lines().map(|line| line.trim_end_matches(" (*)")).collect();
    unique.into_iter().filter_map(|line| line.split(' ').next()).map(String::from).collect()
}

#[test]
fn only_the_feature_for_skills_brings_a_yaml_parser() {
    let has_parser = |features| crates(features).iter().any(|name| name == "serde-saphyr");
    assert!(has_parser("skills") && !has_parser("default,client"));
}

#[test]
fn a_stdio_server_has_no_http_stack_and_an_http_server_no_client() {
    let parts = ["hyper", "mcp-transport-http", "reqwest", "rustls", "which"];
    for (features, expected) in
        [("stdio,validate", &parts[..0]), ("default", &parts[..2]), ("client", &parts)]
    {
        let compiled = crates(features);
        let found: Vec<_> =
            parts.into_iter().filter(|part| compiled.iter().any(|it| it == part)).collect();
        assert_eq!(found, expected, "{features}");
    }
}
