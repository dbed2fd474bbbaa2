//! The tasks extension: on a server, in the client, through the relay and across replicas.

mod client;
mod elsewhere;
mod limits;
mod relay;
mod replicas;
mod server;
mod stored;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use mcp_core::{
    Caller, Context, Endpoint, Error, Handler, RawJson,
    ask::Form,
    memory::InMemory,
    protocol::{ElicitAction, ElicitResult, Task},
};
use mcp_test_support::{
    sample::{Probe, Text},
    *,
};
use mcp_transport_http::{HttpConfig, auth::Auth};
use mcp_transports::{
    Client, ClientConfig, Server, Started,
    tasks::{self, Tasks},
};
use tokio::time::{Instant, sleep};

const HOUR: Duration = Duration::from_secs(3600);

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Asks one question before it becomes a task, two at once after that, and then one more.
async fn interview(cx: Context, (): ()) -> Result<String, Error> {
    let ask = async |key: &'static str| {
        let answer = cx.ask(key, Form::<Text>::new(key)).await?;
        Ok::<_, Error>(answer.accepted().map_or("-".into(), |it| it.text))
    };
    let before = ask("a").await?;
    tasks::start(&cx).await?;
    let (first, second) = tokio::try_join!(ask("b"), ask("c"))?;
    Ok([before, first, second, ask("d").await?].join(" "))
}

fn probed() -> (Server, Arc<Probe>) {
    let (server, probe) = sample::probed();
    let long = |cx: Context, ()| async move { tasks::require(&cx).map(|()| "long") };
    (server.tool("interview", "", interview).tool("long", "", long), probe)
}

/// The sample's tools, all but `object` as tasks.
fn as_tasks(handler: impl Handler) -> Tasks {
    let always = ["echo", "sleep", "count", "ask", "fail", "whoami", "long"];
    always.into_iter().fold(Tasks::new(handler).on_demand("interview"), Tasks::always)
}

fn handler() -> Tasks {
    as_tasks(probed().0)
}

fn with_tasks() -> Value {
    json!({"elicitation": {}, "extensions": {Task::EXTENSION: {}}})
}

async fn wire_to(handler: impl Handler) -> Wire {
    Wire::to(handler).await.speaking_with(MODERN, with_tasks()).await
}

/// A client for each of two identities.
async fn two_callers(handler: impl Handler) -> [Http; 2] {
    let tokens = Auth::tokens([("a", Caller::new("a")), ("b", Caller::new("b"))]);
    let http = Http::to(handler, HttpConfig::new().auth(tokens));
    let http = http.speaking_with(MODERN, with_tasks()).await;
    ["Bearer a", "Bearer b"].map(|token| http.with("authorization", token))
}

fn nap(ms: u64) -> Value {
    call(1, "sleep", json!({"ms": ms}))
}

/// The id of the task that a response announces.
#[track_caller]
fn id_of(response: &Value) -> String {
    assert_eq!(response["result"]["resultType"], "task", "{response}");
    response["result"]["taskId"].as_str().unwrap().into()
}

fn get(id: &str) -> Value {
    request(2, "tasks/get", json!({"taskId": id}))
}

fn stop(id: &str) -> Value {
    request(3, "tasks/cancel", json!({"taskId": id}))
}

fn update(id: &str, key: &str, text: &str) -> Value {
    let answers = json!({key: accept(json!({"text": text}))});
    request(4, "tasks/update", json!({"taskId": id, "inputResponses": answers}))
}

fn listen(ids: &[&str]) -> Value {
    request(5, "subscriptions/listen", json!({"notifications": {"taskIds": ids}}))
}

/// Polls until the task has this status, and returns it.
async fn reaches(mut call: impl AsyncFnMut(Value) -> Value, id: &str, status: &str) -> Value {
    let began = Instant::now();
    loop {
        let response = call(get(id)).await;
        if response["result"]["status"] == status {
            return response["result"].clone();
        }
        assert!(began.elapsed() < seconds(60), "not {status}: {response}");
        sleep(Duration::from_millis(20)).await;
    }
}

/// Answers each form with its message in capitals.
fn shouting() -> ClientConfig {
    ClientConfig::new().on_form(|form| async move {
        let content = RawJson::new(&json!({"text": form.message.to_uppercase()}))?;
        Ok(ElicitResult::new(ElicitAction::Accept).content(content))
    })
}

async fn connect(endpoint: &Endpoint, config: ClientConfig) -> Client {
    Client::connect_with(vec![Box::new(InMemory::new(endpoint.clone()))], config).await.unwrap()
}

async fn start(client: &Client, tool: &str, arguments: Value) -> String {
    match client.call_tool(tool, arguments).start().await.unwrap() {
        Started::Task(task) => task.task_id,
        Started::Finished(result) => panic!("no task: {result:?}"),
    }
}

/// The methods that a handler was called with, and when.
#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<(String, Instant)>>>);

impl Calls {
    /// Notes each call, and refuses those of the method `refused`.
    fn of(&self, handler: impl Handler, refused: &'static str) -> impl Handler {
        let calls = self.clone();
        handler.around(move |request, cx, next| {
            calls.0.lock().unwrap().push((request.method().as_str().into(), Instant::now()));
            async move {
                if request.method().as_str() == refused {
                    return Err(Error::method_not_found(request.method()));
                }
                next.call(request, cx).await
            }
        })
    }

    fn times(&self, method: &str) -> Vec<Instant> {
        self.0.lock().unwrap().iter().filter(|it| it.0 == method).map(|it| it.1).collect()
    }
}
