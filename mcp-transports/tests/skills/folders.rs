//! Skills in a folder, as people save them.

use std::fs;

use mcp_transports::{Endpoint, ErrorKind};
use tempfile::TempDir;

use crate::*;

fn folder_with(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (path, contents) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    folder
}

async fn client_for(folder: impl AsRef<std::path::Path>) -> Client {
    connect(Server::new("s", "1").skills(folder), pinned(MODERN)).await
}

#[track_caller]
fn assert_stops(folder: impl AsRef<std::path::Path>, words: &[&str]) {
    assert_fails(Endpoint::new(Server::new("s", "1").skills(folder)), ErrorKind::Config, words);
}

#[tokio::test]
async fn front_matter_means_the_same_however_it_is_written() {
    for text in [
        "---\nname: a\ndescription: Do it well\n---\nBody",
        "\u{feff}---\r\nname: a\r\ndescription: Do it well\r\n---\r\nBody",
        "--- \n# A comment\ndescription: 'Do it well'\n\n\"name\":   \"a\"\n---  ",
        "---\r\nname: a\r\ndescription: >-\r\n  Do it\r\n  well\r\n---\r\n---\r\nname: b\r\n",
        "---\n{name: a, description: Do it\n  well}\n---\n",
    ] {
        let client = client_for(folder_with(&[("a/SKILL.md", text.as_bytes())])).await;
        let skill = client.get_skill("skill://a/SKILL.md").await.unwrap();
        assert_eq!(json!(skill.frontmatter), json!({"name": "a", "description": "Do it well"}));
        assert_eq!(client.read_skill(&skill).await.unwrap().text(), Some(text));
    }
}

#[tokio::test]
async fn other_fields_pass_with_the_types_of_yaml_1_2() {
    let text = "---\nname: a\ndescription: no\nmetadata:\n  v: '1.0'\nx: [yes, true, 1_0, 2, 0.5, ~, 2026-01-01]\n---\n";
    let client = client_for(folder_with(&[("a/SKILL.md", text.as_bytes())])).await;
    let skill = client.get_skill("skill://a/SKILL.md").await.unwrap();
    let x = json!(["yes", true, "1_0", 2, 0.5, null, "2026-01-01"]);
    assert_eq!(
        json!(skill.frontmatter),
        json!({"name": "a", "description": "no", "metadata": {"v": "1.0"}, "x": x})
    );
    client.read_skill(&skill).await.unwrap();
}

#[test]
fn a_bad_skill_md_stops_start_up_and_is_named() {
    let long = format!("---\nname: bad\ndescription: {}\n---\n", "é".repeat(1025));
    let mut bomb = "---\nname: bad\ndescription: d\na0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        let repeated = vec![format!("*a{}", level - 1); 8].join(", ");
        bomb += &format!("a{level}: &a{level} [{repeated}]\n");
    }
    bomb += "---\n";
    let cases: [(&[u8], &str); 16] = [
        (b"", "must begin with a line of ---"),
        (b"# Title\n---\nname: bad\n---\n", "must begin with a line of ---"),
        (b"---\nname: bad\ndescription: d\n", "must end with a line of ---"),
        (b"\xff\xfe-\0-\0-\0", "UTF-8"),
        (b"---\n---\n", "has no name"),
        (b"---\nname: bad\n---\n", "has no description"),
        (b"---\nname: bad\ndescription: ''\n---\n", "1 to 1024 characters"),
        (long.as_bytes(), "1 to 1024 characters"),
        (b"---\nname: bad\ndescription: Use it: now\n---\n", "line 3"),
        (b"---\nname: bad\nname: bad\ndescription: d\n---\n", "not valid YAML"),
        (b"---\n- name\n---\n", "not valid YAML"),
        (bomb.as_bytes(), "not valid YAML"),
        (b"---\nname: Bad\ndescription: d\n---\n", "lowercase"),
        (b"---\nname: 7\ndescription: d\n---\n", "put it in quotes"),
        (b"---\nname: other\ndescription: d\n---\n", "must be that of the folder"),
        (b"---\nname: bad\ndescription: d\nmetadata:\n  version: 1.0\n---\n", "\"version\""),
    ];
    let good = skill_md("good", "");
    for (text, cause) in cases {
        let folder = folder_with(&[("good/SKILL.md", good.as_bytes()), ("bad/SKILL.md", text)]);
        let path = folder.path().join("bad/SKILL.md");
        assert_stops(&folder, &[path.to_str().unwrap(), cause]);
    }
}

#[test]
fn a_folder_with_no_skill_or_a_misspelt_one_stops_start_up() {
    let text = skill_md("a", "");
    let empty = folder_with(&[("README.md", b"")]);
    assert_stops(&empty, &["there is no SKILL.md"]);
    assert_stops(empty.path().join("missing"), &["missing"]);
    let misspelt = folder_with(&[("a/SKILL.md", text.as_bytes()), ("b/skill.md", b"")]);
    assert_stops(&misspelt, &["skill.md", "must be named SKILL.md"]);
}

#[test]
fn a_skill_beyond_the_limits_stops_start_up() {
    let text = skill_md("a", "");
    let start = |more: Vec<(String, Vec<u8>)>| {
        let files = more.into_iter().chain([("a/SKILL.md".into(), text.clone().into_bytes())]);
        Endpoint::new(Server::new("s", "1").embedded_skills(files))
    };
    let empty_files = |count| (0..count).map(|index| (format!("a/{index}"), Vec::new())).collect();
    start(empty_files(511)).unwrap();
    assert_fails(start(empty_files(512)), ErrorKind::Config, &["513 files"]);
    assert_fails(start(empty_files(20_000)), ErrorKind::Config, &["20000 files"]);
    let large = folder_with(&[("a/SKILL.md", text.as_bytes()), ("a/large", &vec![0; 16 << 20])]);
    assert_stops(&large, &["SKILL.md", "16777216 bytes"]);
    for path in ["a/../b", "/a/b", "a\\b", "a//b", "a/C:/b", "a/.. /b"] {
        assert_fails(start(vec![(path.into(), Vec::new())]), ErrorKind::Config, &["plain names"]);
    }
}

#[tokio::test]
async fn no_read_gives_a_hidden_file_or_one_outside_the_skills() {
    let text = skill_md("a", "");
    let folder = folder_with(&[
        ("secret", b"secret"),
        ("skills/secret", b"secret"),
        ("skills/.old/SKILL.md", b"secret"),
        ("skills/a/SKILL.md", text.as_bytes()),
        ("skills/a/.env", b"secret"),
        ("skills/a/.git/config", b"secret"),
    ]);
    let client = client_for(folder.path().join("skills")).await;
    assert_eq!(resource_uris(&client).await, ["skill://a/SKILL.md"]);
    for path in [
        "secret",
        "a/.env",
        "a/%2Eenv",
        "a/.git/config",
        "a/../secret",
        "a/../../secret",
        "a/%2e%2e/secret",
        "a/..%2Fsecret",
        "a/..\\secret",
        "a/..%5Csecret",
    ] {
        let read = client.read_resource(&format!("skill://{path}")).await;
        assert_fails(read, ErrorKind::Peer, &["not found"]);
    }
}

#[tokio::test]
async fn a_read_matches_its_digest_after_the_files_are_edited() {
    let text = skill_md("a", "old");
    let folder = folder_with(&[("a/SKILL.md", text.as_bytes()), ("a/notes", b"old")]);
    let client = client_for(&folder).await;
    fs::write(folder.path().join("a/SKILL.md"), "broken").unwrap();
    fs::remove_file(folder.path().join("a/notes")).unwrap();
    assert_is_from(&client, &client.list_skills().await.unwrap()[0], "old").await;
}

#[tokio::test]
async fn a_folder_that_is_a_skill_itself_is_served_under_the_skills_name() {
    let text = skill_md("a", "");
    let client = client_for(folder_with(&[("SKILL.md", text.as_bytes()), ("b/c", b"")])).await;
    assert_eq!(resource_uris(&client).await, ["skill://a/SKILL.md", "skill://a/b/c"]);
}

#[cfg(unix)]
#[tokio::test]
async fn a_link_is_followed_only_within_its_skill() {
    use std::os::unix::fs::symlink;

    let text = skill_md("a", "inside");
    let linking = |target: &str| {
        let folder = folder_with(&[
            ("skills/secret", b"secret"),
            ("elsewhere/a/SKILL.md", text.as_bytes()),
            ("elsewhere/a/.env", b"secret"),
            ("elsewhere/a/..data/notes", b"inside"),
        ]);
        symlink("../elsewhere/a", folder.path().join("skills/a")).unwrap();
        symlink("nowhere", folder.path().join("skills/a/.#lock")).unwrap();
        symlink(target, folder.path().join("skills/a/link")).unwrap();
        folder
    };
    for target in ["SKILL.md", "..data/notes"] {
        let client = client_for(linking(target).path().join("skills")).await;
        let skill = client.get_skill("skill://a/SKILL.md").await.unwrap();
        assert_eq!(file_uris(&skill), ["skill://a/SKILL.md", "skill://a/link"]);
        assert_is_from(&client, &skill, "inside").await;
    }
    for (target, cause) in [
        ("../../skills/secret", "leads out of the skill"),
        ("..", "leads out of the skill"),
        (".env", "hidden file"),
        (".", "nested over"),
        ("nowhere", "No such file"),
    ] {
        assert_stops(linking(target).path().join("skills"), &["a/link", cause]);
    }
}
