//! What the load sends, and how replies are checked.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

#[derive(Clone, Copy, PartialEq)]
pub enum Era {
    Modern,
    Legacy,
}

pub const INITIALIZE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1.0.0"}}}"#;
pub const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
pub const META: &str = r#","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientInfo":{"name":"bench","version":"1.0.0"},"io.modelcontextprotocol/clientCapabilities":{}}"#;
pub const TEXT_SIZE: usize = 64;

/// The text of calls: filler, and then each call's id in 16 digits.
pub struct Text(String);

impl Text {
    pub fn new(size: usize) -> Self {
        Self(
            "The quick brown fox jumps over the lazy dog, no."
                .chars()
                .cycle()
                .take(size - 16)
                .collect(),
        )
    }

    /// The text for `id`.
    pub fn numbered(&self, id: u64) -> String {
        format!("{}{id:016}", self.0)
    }

    pub fn call(&self, era: Era, id: u64) -> String {
        let (filler, meta) = (&self.0, if era == Era::Modern { META } else { "" });
        format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"echo","arguments":{{"text":"{filler}{id:016}"}}{meta}}}}}"#
        )
    }

    /// Checks that `reply` echoes the text of the call whose id it has, and returns that id.
    pub fn check(&self, reply: &[u8]) -> Result<u64> {
        let (id, text) = read(reply)?;
        let digits = text.strip_prefix(&self.0).filter(|digits| digits.len() == 16);
        ensure!(digits.and_then(|id| id.parse().ok()) == Some(id), wrong(reply));
        Ok(id)
    }
}

pub fn wrong(reply: &[u8]) -> String {
    format!("wrong reply: {:.200}", String::from_utf8_lossy(reply).trim())
}

/// The id and the text of a tool's result.
pub fn read(reply: &[u8]) -> Result<(u64, &str)> {
    #[derive(Deserialize)]
    struct Response<'a> {
        id: u64,
        #[serde(borrow)]
        result: Outcome<'a>,
    }
    #[derive(Deserialize)]
    struct Outcome<'a> {
        #[serde(borrow)]
        content: [Block<'a>; 1],
    }
    #[derive(Deserialize)]
    struct Block<'a> {
        text: &'a str,
    }
    let Response { id, result: Outcome { content: [Block { text }] } } =
        serde_json::from_slice(reply).with_context(|| wrong(reply))?;
    Ok((id, text))
}

#[test]
fn only_the_right_echo_passes() {
    let text = Text::new(TEXT_SIZE);
    let (filler, check) = (&text.0, |reply: &[u8]| text.check(reply));
    let reply = |id, number| {
        format!(r#"{{"id":{id},"result":{{"content":[{{"text":"{filler}{number:016}"}}]}}}}"#)
    };
    assert_eq!(check(reply(7, 7).as_bytes()).unwrap(), 7);
    assert!(check(reply(7, 8).as_bytes()).is_err());
    assert!(check(br#"{"id":7,"error":{"code":-32603,"message":"no"}}"#).is_err());
}
