//! Loads on a process's standard streams.

use std::{collections::BTreeMap, time::Instant};

use anyhow::{Context, Result, ensure};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{ChildStdin, ChildStdout},
};

use super::{
    messages::{self, Era, TEXT_SIZE, Text},
    run::{Load, Tally},
};

pub struct Pipes {
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    line: Vec<u8>,
    last_id: u64,
}

impl Pipes {
    pub fn new((input, output): (ChildStdin, ChildStdout)) -> Self {
        Self {
            input,
            output: BufReader::with_capacity(1 << 16, output),
            line: Vec::new(),
            last_id: 0,
        }
    }

    /// Returns once the server has given its first answer.
    pub async fn greet(mut self, era: Era) -> Result<Self> {
        match era {
            Era::Legacy => self.send(messages::INITIALIZE).await?,
            Era::Modern => self.send(&Text::new(TEXT_SIZE).call(era, 0)).await?,
        }
        self.read().await?;
        if era == Era::Legacy {
            self.send(messages::INITIALIZED).await?;
        }
        Ok(self)
    }

    pub async fn send(&mut self, message: &str) -> Result<()> {
        Ok(self.input.write_all(format!("{message}\n").as_bytes()).await?)
    }

    async fn request(&mut self, method: &str, params: &str) -> Result<()> {
        self.last_id += 1;
        self.send(&format!(
            r#"{{"jsonrpc":"2.0","id":{},"method":"{method}","params":{params}}}"#,
            self.last_id
        ))
        .await
    }

    pub async fn read(&mut self) -> Result<&[u8]> {
        self.line.clear();
        ensure!(self.output.read_until(b'\n', &mut self.line).await? > 0, "the process has ended");
        Ok(&self.line)
    }

    async fn parse<T: DeserializeOwned>(&mut self) -> Result<T> {
        let line = self.read().await?;
        serde_json::from_slice(line).with_context(|| messages::wrong(line))
    }
}

/// Keeps so many calls of `echo` in flight.
pub struct Echo {
    pipes: Pipes,
    era: Era,
    in_flight: usize,
    text: Text,
}

impl Echo {
    pub fn new(pipes: Pipes, era: Era, in_flight: usize, text_size: usize) -> Self {
        Self { pipes, era, in_flight, text: Text::new(text_size) }
    }
}

impl Load for Echo {
    async fn run(&mut self, deadline: Instant) -> Result<Tally> {
        let (pipes, mut tally, mut waiting) = (&mut self.pipes, Tally::default(), BTreeMap::new());
        let (mut calls, mut written) = (String::new(), 0);
        loop {
            let now = Instant::now();
            if now >= deadline && waiting.is_empty() && tally.units > 0 {
                return Ok(tally);
            }
            if written == calls.len() {
                (calls, written) = (String::new(), 0);
                while waiting.len() < self.in_flight && (now < deadline || tally.units == 0) {
                    pipes.last_id += 1;
                    waiting.insert(pipes.last_id, now);
                    calls.extend([&self.text.call(self.era, pipes.last_id), "\n"]);
                }
            }
            // Both at once, since a server may stop reading until it is read.
            tokio::select! {
                biased;
                count = pipes.input.write(&calls.as_bytes()[written..]), if written < calls.len() => written += count?,
                ready = pipes.output.fill_buf() => {
                    ensure!(!ready?.is_empty(), "the process has ended");
                    // Takes every reply that has arrived before it sends more.
                    while !pipes.output.buffer().is_empty() {
                        let id = self.text.check(pipes.read().await?)?;
                        tally.note(1, waiting.remove(&id).context("a reply to no call")?);
                    }
                }
            }
        }
    }
}

/// Has `count` report so many times.
pub struct Progress(pub Pipes, pub u64);

impl Load for Progress {
    async fn run(&mut self, deadline: Instant) -> Result<Tally> {
        #[derive(Deserialize)]
        struct Report {
            params: Params,
        }
        #[derive(Deserialize)]
        struct Params {
            progress: f64,
        }
        let (Self(pipes, to), mut tally) = (self, Tally::default());
        while tally.units == 0 || Instant::now() < deadline {
            let params = format!(
                r#"{{"name":"count","arguments":{{"to":{to}}},"_meta":{{"progressToken":1}}}}"#
            );
            let began = Instant::now();
            pipes.request("tools/call", &params).await?;
            for number in 1..=*to {
                ensure!(
                    pipes.parse::<Report>().await?.params.progress == number as f64,
                    "a report is missing"
                );
            }
            ensure!(messages::read(pipes.read().await?)?.1 == "done", "count did not end well");
            tally.note(*to, began);
        }
        Ok(tally)
    }
}

/// Lists so many tools, through all their pages.
pub struct List(pub Pipes, pub usize);

impl Load for List {
    async fn run(&mut self, deadline: Instant) -> Result<Tally> {
        #[derive(Deserialize)]
        struct Response {
            result: Page,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page {
            tools: Vec<IgnoredAny>,
            next_cursor: Option<String>,
        }
        let (Self(pipes, expected), mut tally) = (self, Tally::default());
        while tally.units == 0 || Instant::now() < deadline {
            let (began, mut listed, mut next) = (Instant::now(), 0, Some("{}".to_owned()));
            while let Some(params) = next {
                pipes.request("tools/list", &params).await?;
                let page = pipes.parse::<Response>().await?.result;
                listed += page.tools.len();
                next = page
                    .next_cursor
                    .map(|cursor| serde_json::json!({"cursor": cursor}).to_string());
            }
            ensure!(listed == *expected, "{listed} tools were listed");
            tally.note(listed as u64, began);
        }
        Ok(tally)
    }
}

/// Counts the lines of a client that works by itself, and checks its own replies.
pub struct Counted(pub Pipes);

impl Load for Counted {
    async fn run(&mut self, deadline: Instant) -> Result<Tally> {
        let mut tally = Tally::default();
        while tally.units == 0 || Instant::now() < deadline {
            self.0.read().await?;
            tally.units += 100;
        }
        Ok(tally)
    }
}
