//! A server with a tool for each kind of behaviour.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use mcp_core::{
    Context, Error,
    ask::Form,
    protocol::{Content, Progress, Resource, ResourceContents, Tool, ToolAnnotations},
};
use mcp_transports::{Json, Server};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Counts the calls of `sleep` and `count`.
#[derive(Default)]
pub struct Probe {
    started: AtomicUsize,
    finished: AtomicUsize,
    dropped: AtomicUsize,
}

impl Probe {
    /// Waits until exactly so many calls have started, run to their end, and been dropped early.
    pub async fn reaches(&self, started: usize, finished: usize, dropped: usize) {
        let counts =
            || [&self.started, &self.finished, &self.dropped].map(|count| count.load(SeqCst));
        crate::eventually(|| counts() == [started, finished, dropped]).await;
    }

    async fn watch(&self, work: impl Future<Output = ()>) {
        struct Outcome<'a>(&'a AtomicUsize);
        impl Drop for Outcome<'_> {
            fn drop(&mut self) {
                self.0.fetch_add(1, SeqCst);
            }
        }
        self.started.fetch_add(1, SeqCst);
        let mut outcome = Outcome(&self.dropped);
        work.await;
        outcome.0 = &self.finished;
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Text {
    pub text: String,
}

#[derive(Deserialize, JsonSchema)]
struct Wait {
    #[serde(default)]
    to: u32,
    #[serde(default)]
    ms: u64,
}

async fn sleep(cx: Context, args: Wait) -> Result<&'static str, Error> {
    cx.state::<Arc<Probe>>()?.watch(tokio::time::sleep(Duration::from_millis(args.ms))).await;
    Ok("slept")
}

async fn count(cx: Context, args: Wait) -> Result<&'static str, Error> {
    let work = async {
        for number in 1..=args.to {
            if args.ms > 0 {
                tokio::time::sleep(Duration::from_millis(args.ms)).await;
            }
            cx.progress(Progress::new(number).total(args.to)).await;
        }
    };
    cx.state::<Arc<Probe>>()?.watch(work).await;
    Ok("done")
}

async fn everything(_: Context, (): ()) -> Vec<Content> {
    vec![
        "text".into(),
        Content::image(b"png", "image/png"),
        Content::audio(b"wav", "audio/wav"),
        Resource::new("file:///linked", "linked").into(),
        ResourceContents::new("file:///embedded").text("contents").into(),
    ]
}

/// Asks for a text with the given text as the question, and returns the answer.
async fn ask(cx: Context, args: Text) -> Result<String, Error> {
    let answer = cx.ask("question", Form::<Text>::new(args.text)).await?;
    Ok(answer.accepted().map_or("no answer".into(), |answer| answer.text))
}

async fn panic(_: Context, (): ()) -> String {
    panic!("a secret")
}

pub fn read_only(name: &str) -> Tool {
    Tool::new(name).annotations(ToolAnnotations::new().read_only_hint(true))
}

pub fn server() -> Server {
    probed().0
}

pub fn probed() -> (Server, Arc<Probe>) {
    let probe = Arc::new(Probe::default());
    let server = Server::new("sample", "1.2.3")
        .state(probe.clone())
        .tool("echo", "Echoes", |_, args: Text| async { args.text })
        .tool_with(read_only("sleep").description("Waits"), sleep)
        .tool_with(read_only("count").description("Reports progress"), count)
        .tool("object", "Returns an object", |_, args: Text| async { Json(args) })
        .tool("array", "Returns an array", |_, ()| async { Json([1, 2]) })
        .tool("everything", "Returns each type of content", everything)
        .tool("ask", "Asks", ask)
        .tool("fail", "Fails", |_, ()| async { Err::<(), _>("the disk is full") })
        .tool("panic", "Panics", panic)
        .tool("whoami", "Names the caller", |cx, ()| async move {
            cx.caller().map_or("nobody", |it| it.id()).to_owned()
        })
        .tool("print", "Prints", |_, args: Text| async move { println!("{}", args.text) });
    (server, probe)
}
