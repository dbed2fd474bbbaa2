//! What the client checks of a server that is not ours.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use mcp_transports::{ErrorKind, SkillFile, SkillMismatch};

use crate::*;

/// A client whose server lists `entries`, gives the first for any get, and sends `text` for any read. The URIs that it
/// has read are noted.
async fn client_with(entries: Value, text: &str) -> (Client, Arc<Mutex<Vec<Value>>>) {
    let reads = Arc::new(Mutex::new(Vec::new()));
    let noted = reads.clone();
    let text = text.to_owned();
    let server = Foreign(move |method: &str, params: Value| match method {
        "skills/list" => Some(json!({"skills": entries})),
        "skills/get" => Some(json!({"skill": entries[0]})),
        "resources/read" => {
            noted.lock().unwrap().push(params["uri"].clone());
            Some(contents(&params, &text))
        }
        _ => panic!("{method} was not declared"),
    });
    (connect(server, pinned(MODERN)).await, reads)
}

fn mismatch(outcome: Result<SkillFile, Error>) -> SkillMismatch {
    *outcome.unwrap_err().find().unwrap()
}

#[tokio::test]
async fn a_file_is_fetched_only_when_it_is_read_and_only_if_it_is_listed() {
    let text = skill_md("a", "");
    let entries = json!([entry("a", &[("SKILL.md", &text), ("b", "")])]);
    let (client, reads) = client_with(entries, &text).await;
    let skill = client.list_skills().await.unwrap().remove(0);
    client.get_skill(&skill.uri).await.unwrap();
    for unlisted in ["c", "../a/b", "/b", "skill://other/b", "b?x", ""] {
        assert_eq!(
            mismatch(client.read_skill_file(&skill, unlisted).await),
            SkillMismatch::Unlisted
        );
    }
    assert!(client.read_directory("skill://a").await.is_err());
    assert!(reads.lock().unwrap().is_empty());
    assert!(client.read_skill(&skill).await.unwrap().has_digest);
    assert_eq!(*reads.lock().unwrap(), ["skill://a/SKILL.md"]);
}

#[tokio::test]
async fn a_file_that_disagrees_with_its_entry_is_refused() {
    let good = skill_md("a", "good");
    let granting = good.replacen("name:", "allowed-tools: Bash\nname:", 1);
    let other = good.replace("About", "Other");
    for (listed, sent, expected) in [
        (&*good, &*skill_md("a", "evil"), SkillMismatch::Digest),
        (&good, &skill_md("a", "longer"), SkillMismatch::Size),
        (&other, &other, SkillMismatch::Frontmatter),
        (&granting, &granting, SkillMismatch::Frontmatter),
        ("No front matter", "No front matter", SkillMismatch::Frontmatter),
    ] {
        let (client, _) = client_with(json!([entry("a", &[("SKILL.md", listed)])]), sent).await;
        let skill = client.list_skills().await.unwrap().remove(0);
        assert_eq!(mismatch(client.read_skill(&skill).await), expected);
        // No other way of naming the file gets past a check.
        assert_eq!(mismatch(client.read_skill_file(&skill, "./%53KILL.md").await), expected);
    }
}

#[tokio::test]
async fn a_number_in_the_front_matter_may_be_listed_as_javascript_writes_it() {
    let text = skill_md("a", "").replacen("name:", "x: {versions: [1.0]}\nname:", 1);
    let mut listed = entry("a", &[("SKILL.md", &text)]);
    listed["frontmatter"]["x"] = json!({"versions": [1]});
    let (client, _) = client_with(json!([listed]), &text).await;
    client.read_skill(&client.list_skills().await.unwrap()[0]).await.unwrap();
}

#[tokio::test]
async fn a_dynamic_skill_has_its_front_matter_checked_and_its_reads_kept_in_its_folder() {
    let mut dynamic = entry("a", &[]);
    dynamic["resources"] = "dynamic".into();
    let (client, _) = client_with(json!([dynamic]), &skill_md("b", "")).await;
    let skill = client.list_skills().await.unwrap().remove(0);
    assert_eq!(mismatch(client.read_skill(&skill).await), SkillMismatch::Frontmatter);
    assert!(!client.read_skill_file(&skill, "any/file").await.unwrap().has_digest);
    for outside in
        ["../b/x", "skill://a/%2e%2e/b", "skill://ab/x", "C:/x", "skill://a/c%3Ax", "x\\..\\..\\y"]
    {
        assert_eq!(
            mismatch(client.read_skill_file(&skill, outside).await),
            SkillMismatch::Unlisted
        );
    }
}

#[tokio::test]
async fn an_invalid_entry_is_left_out_of_a_list_and_fails_a_get() {
    let changed = |pointer: &str, value: Value| {
        let mut entry = entry("a", &[("SKILL.md", ""), ("b", "")]);
        *entry.pointer_mut(pointer).unwrap() = value;
        entry
    };
    for invalid in [
        changed("/resources", Value::Null),
        changed("/resources", "static".into()),
        changed("/frontmatter/name", "b".into()),
        changed("/frontmatter/description", Value::Null),
        changed("/resources/0/uri", "skill://a/c".into()),
        changed("/resources/1/uri", "skill://a/%53KILL.md".into()),
        changed("/resources/1/uri", "skill://a/%2e%2e/b".into()),
        changed("/resources/1/uri", "file:///b".into()),
        changed("/resources/1/uri", "skill://a/C:/Users/x/f".into()),
        changed("/resources/1/uri", "skill://a/b/c%3Af".into()),
        changed("/resources/1/uri", "skill://a/..%20/f".into()),
        changed("/resources/1/digest", "md5:0".into()),
        changed("/resources/1/size", (-1).into()),
    ] {
        let (client, _) =
            client_with(json!([invalid, entry("good", &[("SKILL.md", "")])]), "").await;
        assert_eq!(skill_uris(&client).await, ["skill://good/SKILL.md"], "{invalid}");
        assert!(client.get_skill("skill://a/SKILL.md").await.is_err(), "{invalid}");
    }
    let (client, _) = client_with(json!([entry("b", &[("SKILL.md", "")])]), "").await;
    assert_fails(client.get_skill("skill://a/SKILL.md").await, ErrorKind::Other, &["skill://b"]);
}

#[tokio::test]
async fn a_kept_copy_of_a_file_gives_way_to_a_newer_entry() {
    let is_updated = Arc::new(AtomicBool::new(false));
    let seen = is_updated.clone();
    let server = Foreign(move |method: &str, params: Value| {
        let text = skill_md("a", if seen.load(SeqCst) { "new" } else { "old" });
        let mut result = match method {
            "skills/get" => json!({"skill": entry("a", &[("SKILL.md", &text)])}),
            _ => contents(&params, &text),
        };
        result["ttlMs"] = 3_600_000.into();
        Some(result)
    });
    let client = connect(server, pinned(MODERN)).await;
    let old = client.get_skill("skill://a/SKILL.md").await.unwrap();
    assert_is_from(&client, &old, "old").await;
    is_updated.store(true, SeqCst);
    assert_is_from(&client, &old, "old").await;
    assert_is_from(&client, &client.get_skill(&old.uri).await.unwrap(), "new").await;
}

#[tokio::test]
async fn a_server_without_the_extension_is_asked_nothing() {
    let (_script, client, mut wire) = Script::legacy(Default::default()).await;
    assert_eq!(client.list_skills().await.unwrap(), []);
    assert!(client.get_skill("skill://a/SKILL.md").await.is_err());
    let pinging = tokio::spawn(client.request::<Value>("ping", ()).into_future());
    answer(&mut wire, "ping", json!({})).await;
    pinging.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_skill_whose_name_breaks_the_format_is_refused() {
    let too_long = "a".repeat(65);
    for name in ["..", ".", "../../x", "..\\x", "C:", "Upper", "a--b", "-a", &too_long] {
        let text = skill_md(name, "");
        let mut invalid = entry(&name.replace('/', "%2F"), &[("SKILL.md", &text)]);
        invalid["frontmatter"]["name"] = name.into();
        let skill: Skill = serde_json::from_value(invalid.clone()).unwrap();
        let (client, reads) = client_with(json!([invalid]), &text).await;
        assert_eq!(client.list_skills().await.unwrap(), [], "{name}");
        assert_fails(client.get_skill(&skill.uri).await, ErrorKind::Other, &["lowercase"]);
        assert_fails(client.read_skill(&skill).await, ErrorKind::Other, &["lowercase"]);
        assert!(reads.lock().unwrap().is_empty());
    }
}

#[tokio::test]
async fn a_name_may_have_the_letters_of_any_script() {
    for name in ["résumé-2", "re\u{301}sume\u{301}", "返金"] {
        let text = skill_md(name, "");
        let (client, _) = client_with(json!([entry(name, &[("SKILL.md", &text)])]), &text).await;
        let skill = client.list_skills().await.unwrap().remove(0);
        assert_eq!(client.read_skill(&skill).await.unwrap().text(), Some(&*text));
    }
}
