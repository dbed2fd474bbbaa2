//! No caller receives what another has caused.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::join_all;
use mcp_core::{
    Caller, Context, Endpoint, EndpointConfig, Error, RawJson, Transport,
    ask::Form,
    protocol::{CreateMessageParams, ElicitAction, ElicitResult, LogLevel, Progress},
};
use mcp_test_support::{sample::Text, *};
use mcp_transport_http::{HttpConfig, auth::Auth, client::HttpClientConfig};
use mcp_transports::{Client, ClientConfig, Relay, Server};

use super::relay;
use crate::pinned;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Marked {
    mark: String,
    pause_ms: u64,
}

/// Puts the caller's mark on everything that it sends.
fn marking() -> Server {
    Server::new("s", "1").tool("t", "", |cx: Context, Marked { mark, pause_ms }| async move {
        let pause = || tokio::time::sleep(Duration::from_millis(pause_ms));
        pause().await;
        cx.log(LogLevel::Error, format!("log {mark}")).await;
        cx.progress(Progress::new(1).message(format!("progress {mark}"))).await;
        pause().await;
        let user =
            cx.ask("user", Form::<Text>::new(format!("form {mark}"))).await?.accepted().unwrap();
        let model =
            cx.ask("model", CreateMessageParams::prompt(format!("sampling {mark}"), 9)).await?;
        Ok::<_, Error>(format!("{} {}", user.text, model.content.text()))
    })
}

/// A caller that notes all it receives, and answers with its own name.
struct Host {
    name: String,
    client: Client,
    received: Arc<Mutex<BTreeSet<String>>>,
}

impl Host {
    async fn connect(name: String, transport: Box<dyn Transport>, config: ClientConfig) -> Self {
        let received = Arc::new(Mutex::new(BTreeSet::new()));
        let (logs, forms, samples) = (received.clone(), received.clone(), received.clone());
        let user = RawJson::new(&json!({"text": name})).unwrap();
        let model =
            json!({"role": "assistant", "model": "m", "content": {"type": "text", "text": name}});
        let config = config
            .on_log(LogLevel::Info, move |log| {
                logs.lock().unwrap().insert(log.data.as_str().unwrap().into());
            })
            .on_form(move |form| {
                forms.lock().unwrap().insert(form.message);
                std::future::ready(
                    Ok(ElicitResult::new(ElicitAction::Accept).content(user.clone())),
                )
            })
            .on_sampling(move |params| {
                samples.lock().unwrap().insert(params.messages[0].content.text());
                std::future::ready(serde_json::from_value(model.clone()).map_err(Into::into))
            });
        let client = Client::connect_with(vec![transport], config).await.unwrap();
        Self { name, client, received }
    }

    async fn call(&self, pause_ms: u64) {
        let (name, received) = (&self.name, self.received.clone());
        let call = self.client.call_tool("t", json!({"mark": name, "pause_ms": pause_ms}));
        let call =
            call.on_progress(move |it| _ = received.lock().unwrap().insert(it.message.unwrap()));
        assert_eq!(call.await.unwrap().text(), format!("{name} {name}"));
    }

    fn assert_received_only_its_own(&self) {
        let own = ["form", "log", "progress", "sampling"].map(|it| format!("{it} {}", self.name));
        assert_eq!(*self.received.lock().unwrap(), own.into());
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Tokens {
    Shared,
    Separate,
    None,
}

async fn twenty_callers(tokens: Tokens, (served, via): (&str, Via), random: &mut fastrand::Rng) {
    let config = EndpointConfig::new().protocols([served.parse().unwrap()]);
    let upstream: Arc<dyn Transport> =
        via.transport(Endpoint::with_config(marking(), config).unwrap()).await.into();
    let relay =
        Relay::new(move |config| Client::connect_with(vec![Box::new(upstream.clone())], config));
    let mut http = HttpConfig::new();
    if tokens != Tokens::None {
        let callers =
            (0..20).map(|number| (format!("t{number}"), Caller::new(format!("{number}"))));
        http = http.auth(Auth::tokens(callers));
    }
    let address = serve_http(Endpoint::new(relay.clone()).unwrap(), http).await;

    let mut hosts = Vec::new();
    for number in 0..20 {
        let revision = if random.bool() { MODERN } else { LEGACY };
        let token = format!("Bearer t{}", if tokens == Tokens::Separate { number } else { 0 });
        let transport =
            http_transport(address, HttpClientConfig::new().header("authorization", token));
        let name = format!("{number}:{revision}:{tokens:?}:{served}:{via:?}");
        hosts.push(Host::connect(name, Box::new(transport), pinned(revision)).await);
    }
    let calls = hosts.iter().map(|host| {
        let pauses = [random.u64(..4), random.u64(..4)];
        async move {
            for pause_ms in pauses {
                host.call(pause_ms).await;
            }
        }
    });
    within(join_all(calls)).await;
    hosts.iter().for_each(Host::assert_received_only_its_own);
    relay.close().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn twenty_callers_at_once_each_receive_their_own_marks_and_no_other() {
    let mut random = fastrand::Rng::with_seed(1);
    for tokens in [Tokens::Shared, Tokens::Separate, Tokens::None] {
        for upstream in WAYS {
            twenty_callers(tokens, upstream, &mut random).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn modern_callers_that_do_not_come_over_http_are_kept_apart_too() {
    for served in [LEGACY, MODERN] {
        let endpoint = Endpoint::new(relay(marking(), served).0).unwrap();
        let mut hosts = Vec::new();
        for name in ["a", "b", "c"] {
            let transport = Via::Memory.transport(endpoint.clone()).await;
            hosts.push(Host::connect(name.into(), transport, pinned(MODERN)).await);
        }
        join_all(hosts.iter().map(|host| host.call(100))).await;
        hosts.iter().for_each(Host::assert_received_only_its_own);
    }
}

#[tokio::test(start_paused = true)]
async fn a_question_of_a_call_that_was_given_up_goes_to_nobody() {
    let (relay, mut upstream) = super::faithful::scripted();
    let http =
        Http::to(relay, HttpConfig::new()).speaking_with(MODERN, json!({"elicitation": {}})).await;
    let first = tokio::spawn(http.post(echo(1, "first")).send());
    let mut server = upstream.legacy_only().await;
    crate::expect(&mut server, "tools/call").await;
    first.abort();
    crate::expect(&mut server, "notifications/cancelled").await;

    // This server ignores cancellations, so the next caller must not be where it may still ask.
    let second = tokio::spawn(async move { http.call(echo(1, "second")).await });
    let mut other = upstream.legacy_only().await;
    crate::answer(&mut other, "tools/call", saying("second")).await;
    assert_eq!(text(&second.await.unwrap()), "second");
}
