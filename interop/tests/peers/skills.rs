//! Skills, with the other SDKs on either side. Every server has those of `interop/skills`.

use std::fs;

use mcp_core::wire::uri;
use mcp_test_support::{script::pinned, *};
use mcp_transports::{Client, Connect, http::client::HttpClientConfig, stdio::ChildProcess};

use crate::{built, command, node_folder, output};

const FILES: [&str; 5] = [
    "refunds/SKILL.md",
    "refunds/assets/logo@2x.png",
    "refunds/templates/café 100%.md",
    "refunds/templates/regional/letter.md",
    "team/saved-on-windows/SKILL.md",
];
const TYPESCRIPT: [&str; 2] = ["node", "skills.js"];

/// The prefix of one server's URIs, and the files that it serves.
type Served = (&'static str, &'static [&'static str]);

const ALL: Served = ("", &FILES);
/// rmcp's server leaves out the last skill, whose `SKILL.md` begins with a byte order mark.
const OF_RMCP: Served = ("", FILES.split_at(4).0);

/// Checks that `report` has a line with the URI and the size of each file that is `served`.
#[track_caller]
fn assert_has_files(report: &str, served: &[Served]) {
    let mut expected = Vec::new();
    for (prefix, paths) in served {
        for path in *paths {
            let size = fs::metadata(node_folder().join("../skills").join(path)).unwrap().len();
            expected.push(format!("{prefix}skill://{path} {size}"));
        }
    }
    let mut lines: Vec<String> = report.lines().map(|line| uri::decoded(line).unwrap()).collect();
    lines.sort();
    expected.sort();
    assert_eq!(lines, expected);
}

/// Has our client verify every file, and gives the report that the peers' clients print.
async fn report_of(client: Client) -> String {
    let mut report = String::new();
    for skill in client.list_skills().await.unwrap() {
        assert_eq!(client.get_skill(&skill.uri).await.unwrap(), skill);
        let children =
            client.read_directory(skill.uri.trim_end_matches("/SKILL.md")).await.unwrap();
        assert!(children.iter().any(|child| child.uri == skill.uri));
        for listed in skill.files() {
            let file = client.read_skill_file(&skill, &listed.uri).await.unwrap();
            report += &format!("{} {}\n", file.uri, file.bytes.len());
        }
    }
    client.close().await.unwrap();
    report
}

async fn our_client_of(program: &[&str], revision: &str) -> Client {
    let child = ChildProcess::new(program[0]).args(&program[1..]).current_dir(node_folder());
    let child = child.env("MCP_BRIDGE_DIR", env!("CARGO_TARGET_TMPDIR"));
    Client::connect_with(vec![Box::new(child)], pinned(revision)).await.unwrap()
}

async fn typescript_report(arguments: &[&str]) -> String {
    output(command("node").args(["skills.js", "--call"]).args(arguments)).await
}

async fn rmcp_report(program: &[&str]) -> String {
    output(command(built("on-rmcp")).arg("--call-skills").args(program)).await
}

/// Starts a program that serves HTTP, and gives its URL.
async fn serving(program: &[&str]) -> (Process, String) {
    let process = Process::spawn(command(program[0]).args(&program[1..]));
    let url = format!("http://{}/mcp", process.address().await);
    (process, url)
}

/// Our client on a peer's server, in both eras: on stdio, over HTTP, and through the bridge to each.
async fn assert_our_client_verifies(peer: &[&str], served: Served) {
    let bridge = built("mcp-bridge");
    let (_server, url) = serving(&[peer, &["--port", "0"]].concat()).await;
    let (_bridge, bridged) =
        serving(&[&[&bridge, "serve", "--port", "0", "--"], peer].concat()).await;
    for revision in [MODERN, LEGACY] {
        for program in [peer, &[&bridge, &url, "--silent"]] {
            assert_has_files(&report_of(our_client_of(program, revision).await).await, &[served]);
        }
        for url in [&url, &bridged] {
            let connect =
                Connect::new().client(pinned(revision)).http(HttpClientConfig::new().proxy(None));
            assert_has_files(&report_of(connect.to(url).await.unwrap()).await, &[served]);
        }
    }
}

#[tokio::test]
#[ignore = "needs Node"]
async fn our_client_verifies_the_skills_of_the_typescript_sdk() {
    assert_our_client_verifies(&TYPESCRIPT, ALL).await;
}

#[tokio::test]
#[ignore = "needs rmcp"]
async fn our_client_verifies_the_skills_of_rmcp() {
    assert_our_client_verifies(&[&built("on-rmcp"), "--skills"], OF_RMCP).await;
}

#[tokio::test]
#[ignore = "needs Node and rmcp"]
async fn both_clients_verify_our_skills_directly_and_through_the_bridge() {
    let ours = built("conformance-server");
    let bridge = built("mcp-bridge");
    let (_server, url) = serving(&[&ours, "--port", "0"]).await;
    let (_bridge, bridged) = serving(&[&bridge, "serve", "--port", "0", "--", &ours]).await;
    for arguments in [
        &["modern", "stdio", &ours][..],
        &["modern", "http", &url],
        &["modern", "stdio", &bridge, &url, "--silent"],
        &["modern", "stdio", &bridge, &url, "--silent", "--protocol", LEGACY],
        &["modern", "http", &bridged],
        &["either", "sse", &url.replace("/mcp", "/sse")],
    ] {
        assert_has_files(&typescript_report(arguments).await, &[ALL]);
    }
    for program in [&[&*ours][..], &[&bridge, &url, "--silent"], &[&bridge, &bridged, "--silent"]] {
        assert_has_files(&rmcp_report(program).await, &[ALL]);
    }
}

#[tokio::test]
#[ignore = "needs Node and rmcp"]
async fn every_client_verifies_the_skills_of_three_sdks_that_share_their_uris_in_a_gateway() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("servers.json");
    let servers = json!({
        "ours": {"command": built("conformance-server")},
        "rmcp": {"command": built("on-rmcp"), "args": ["--skills"], "cwd": node_folder()},
        "typescript": {"command": "node", "args": ["skills.js"], "cwd": node_folder()},
    });
    fs::write(&file, json!({"mcpServers": servers}).to_string()).unwrap();
    let bridge = built("mcp-bridge");
    let gateway = [&bridge, "--config", file.to_str().unwrap()];
    let served = [ALL, ("merged://rmcp/", OF_RMCP.1), ("merged://typescript/", &FILES)];

    assert_has_files(&report_of(our_client_of(&gateway, LEGACY).await).await, &served);
    assert_has_files(&rmcp_report(&gateway).await, &served);
    let on_stdio = [&["modern", "stdio"], &gateway[..]].concat();
    assert_has_files(&typescript_report(&on_stdio).await, &served);
}
