//! The log of frames, and what it hides.

use std::sync::mpsc;

use mcp_core::exchange::WireLog;
use mcp_test_support::*;
use mcp_transports::ClientConfig;

#[tokio::test]
async fn both_directions_are_logged_once_on_each_transport() {
    for way in WAYS {
        let (sender, lines) = mpsc::channel();
        let config = ClientConfig::new().wire_log(move |line| drop(sender.send(line.to_owned())));
        let client = client_of(sample::server(), way, config).await;
        client.call_tool("echo", json!({"text": "hello"})).await.unwrap();
        let lines: Vec<_> = lines.try_iter().filter(|line| line.contains("hello")).collect();
        let read = |line: &String| {
            (line[..3].to_owned(), serde_json::from_str::<Value>(&line[3..]).unwrap())
        };
        let [(out, call), (back, result)] = &lines.iter().map(read).collect::<Vec<_>>()[..] else {
            panic!("{way:?}: {lines:?}")
        };
        assert_eq!([out, back], ["-> ", "<- "]);
        assert_eq!((&call["method"], text(result)), (&json!("tools/call"), "hello"));
    }
}

fn logged(frame: &str) -> String {
    let (sender, lines) = mpsc::channel();
    let log = WireLog::new(move |line| sender.send(line.to_owned()).unwrap());
    log.hide("named \"value\"");
    log.hide("value\" and more");
    log.hide("ada");
    log.received(frame.as_bytes());
    lines.try_recv().unwrap().strip_prefix("<- ").unwrap().to_owned()
}

#[test]
fn secrets_are_hidden_and_the_rest_stays() {
    let forms: [fn(&str) -> Value; 8] = [
        |secret| json!({"Password": secret, "user": "ada"}),
        |secret| json!({"api_key": secret}),
        |secret| json!({"text": json!({"GITHUB_TOKEN": secret, "PATH": "/bin"}).to_string()}),
        |secret| json!({"text": format!("{:#}", json!({"clientSecret": secret}))}),
        |secret| json!({"text": format!("Authorization: Bearer {secret}")}),
        |secret| json!({"text": format!("HOME=/\nDB_PASSWORD={secret}\nTERM=dumb")}),
        |secret| json!({"uri": format!("postgres://ada:{secret}@db/main")}),
        |secret| json!({"uri": format!("https://example.com/?page=2&key={secret}&q=a")}),
    ];
    for form in forms {
        assert_eq!(logged(&form("0123456789abcdef").to_string()), form("[hidden]").to_string());
    }
    let named = json!([
        "named \"value\"",
        json!("named \"value\"").to_string(),
        "named \"value\" and more"
    ]);
    assert_eq!(logged(&named.to_string()), r#"["[hidden]","\"[hidden]\"","[hidden]"]"#);
    let harmless = r#"{"progressToken":"a","maxTokens":5,"key":"a","user":"ada"}"#;
    assert_eq!(logged(harmless), harmless);
}

#[test]
fn a_frame_is_one_line_of_bounded_length() {
    assert_eq!(logged("a\r\nb\u{1b}[2J\n"), "a  b [2J");
    let line = logged(&"é".repeat(100_000));
    assert!(line.len() < 17_000 && line.ends_with("é... (200000 bytes)"));
}
