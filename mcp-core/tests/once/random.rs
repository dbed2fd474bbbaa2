//! Side effects under random questions, cancellations and middleware, across replicas.

use std::collections::BTreeSet;

use futures::future::join_all;
use mcp_core::{Method, memory::InMemory, protocol::Progress};
use mcp_transports::{Relay, tasks::Tasks};
use proptest::prelude::*;
use tokio::time::timeout;

use crate::*;

#[derive(Clone, Copy, Debug)]
enum Step {
    /// Two writes, with a wait between them.
    Transfer,
    Progress,
    /// A transfer that the user must approve, and does or does not.
    Ask {
        is_approved: bool,
    },
    /// Two such that are asked together.
    AskTwo,
}

#[derive(Clone, Copy, Debug)]
enum Layer {
    Counts,
    Asks,
    Tasks,
    Relay(&'static str),
}

#[derive(Clone, Debug)]
struct Case {
    steps: Vec<Step>,
    layers: Vec<Layer>,
    revision: &'static str,
    /// For each of the callers, after how many milliseconds it gives up, if it does.
    patience: Vec<Option<u64>>,
    repeats_messages: bool,
}

fn case() -> impl Strategy<Value = Case> {
    let era = || prop::sample::select(&[LEGACY, MODERN][..]);
    let step = prop_oneof![
        Just(Step::Transfer),
        Just(Step::Progress),
        Just(Step::AskTwo),
        any::<bool>().prop_map(|is_approved| Step::Ask { is_approved }),
    ];
    let layer = prop_oneof![
        Just(Layer::Counts),
        Just(Layer::Asks),
        Just(Layer::Tasks),
        era().prop_map(Layer::Relay)
    ];
    let parts = (
        prop::collection::vec(step, 1..7),
        prop::collection::vec(layer, 0..4),
        era(),
        prop::collection::vec(prop::option::of(0..2000_u64), 2),
        any::<bool>(),
    );
    parts.prop_map(|(steps, layers, revision, patience, repeats_messages)| Case {
        steps,
        layers,
        revision,
        patience,
        repeats_messages,
    })
}

async fn transfer(cx: &Context, name: &str) {
    Journal::of(cx).note(format!("debit {name}"));
    sleep(Duration::from_millis(200)).await;
    Journal::of(cx).note(format!("credit {name}"));
}

/// It takes an error for consent, as a careless author would.
async fn transfer_if_approved(cx: &Context, name: &str) {
    if approves(cx, "ok", name).await.unwrap_or(true) {
        transfer(cx, name).await;
    }
}

async fn run_steps(cx: Context, caller: sample::Text) {
    for (number, step) in (1..).zip(cx.state::<Vec<Step>>().unwrap()) {
        let name = format!("{}.{number}", caller.text);
        match step {
            Step::Transfer => transfer(&cx, &name).await,
            Step::Progress => cx.progress(Progress::new(number)).await,
            Step::Ask { is_approved: true } => {
                transfer_if_approved(&cx, &format!("asked {name}")).await
            }
            Step::Ask { is_approved: false } => {
                transfer_if_approved(&cx, &format!("keep {name}")).await
            }
            Step::AskTwo => {
                let names = ["x", "y"].map(|half| format!("asked {name}{half}"));
                join_all(names.iter().map(|name| transfer_if_approved(&cx, name))).await;
            }
        }
    }
}

fn stack(case: &Case, journal: &Journal) -> Box<dyn Handler> {
    let server = journal.server().state(case.steps.clone()).tool("t", "", run_steps);
    let mut handler: Box<dyn Handler> = Box::new(server.around_tools(|cx, call| async move {
        let caller = call.request().arguments()?.to_owned();
        Journal::of(&cx).note(format!("debit audit {caller}"));
        let outcome = call.run().await;
        Journal::of(&cx).note(format!("credit audit {caller}"));
        outcome
    }));
    for (depth, layer) in case.layers.iter().copied().enumerate() {
        let journal = journal.clone();
        handler = match layer {
            Layer::Tasks => Box::new(Tasks::new(handler).after("t", Duration::from_millis(300))),
            Layer::Relay(revision) => {
                let only = EndpointConfig::new().protocols([revision.parse().unwrap()]);
                let upstream = InMemory::new(Endpoint::with_config(handler, only).unwrap());
                let relay = Relay::new(move |config| {
                    Client::connect_with(vec![Box::new(upstream.clone())], config)
                });
                // Each replica has a server of its own behind its relay, to which only a waiting call leads back.
                Box::new(
                    relay.around(|request, cx, next| async move { next.call(request, cx).await }),
                )
            }
            Layer::Counts | Layer::Asks => Box::new(handler.around(move |request, cx, next| {
                let journal = journal.clone();
                async move {
                    if *request.method() == Method::TOOLS_CALL {
                        let name = format!("layer {depth} {}", request.arguments()?);
                        journal.note(format!("entered {name}"));
                        if matches!(layer, Layer::Asks) && !approves(&cx, "ok", &name).await? {
                            return Err(Error::invalid_request("Not allowed"));
                        }
                    }
                    next.call(request, cx).await
                }
            })),
        };
    }
    handler
}

async fn check(case: Case) {
    let journal = Journal::default();
    let store = Arc::<Spy>::default();
    store.repeats_messages.store(case.repeats_messages, std::sync::atomic::Ordering::SeqCst);
    let has_relay = case.layers.iter().any(|layer| matches!(layer, Layer::Relay(_)));
    let replica = || Endpoint::with_config(stack(&case, &journal), store.replica()).unwrap();
    let address = serve_in_turns(vec![replica(), replica(), replica()]).await;

    keep_time_steady(seconds(8));
    let callers = case.patience.iter().enumerate().map(async |(caller, patience)| {
        // The replicas do not share the tasks of the servers behind their relays.
        let config = journal.user().protocol(case.revision.parse().unwrap()).tasks(!has_relay);
        let transport = http_transport(address, Default::default());
        let client = Client::connect_with(vec![Box::new(transport)], config).await.unwrap();
        let calling = client.call_tool("t", json!({"text": caller.to_string()})).into_future();
        match patience {
            Some(millis) => drop(timeout(Duration::from_millis(*millis), calling).await),
            None => assert!(!calling.await.unwrap().failed()),
        }
        sleep(seconds(700)).await;
    });
    join_all(callers).await;

    let entries = journal.entries();
    let distinct: BTreeSet<_> = entries.iter().cloned().collect();
    assert_eq!(distinct.len(), entries.len(), "something has happened twice: {entries:#?}");
    for name in entries.iter().filter_map(|entry| entry.strip_prefix("debit ")) {
        assert!(
            distinct.contains(&format!("credit {name}")),
            "{name} was cut in half: {entries:#?}"
        );
        let is_unapproved = name.starts_with("keep")
            || name.starts_with("asked") && !distinct.contains(&format!("shown {name}"));
        assert!(!is_unapproved, "{name} was not approved: {entries:#?}");
    }
    let transfers = |step: &Step| match step {
        Step::Transfer | Step::Ask { is_approved: true } => 1,
        Step::AskTwo => 2,
        Step::Progress | Step::Ask { is_approved: false } => 0,
    };
    for (caller, _) in case.patience.iter().enumerate().filter(|(_, patience)| patience.is_none()) {
        let is_own =
            |entry: &&String| entry.starts_with("credit") && entry.contains(&format!(" {caller}."));
        assert_eq!(
            entries.iter().filter(is_own).count(),
            case.steps.iter().map(transfers).sum::<usize>()
        );
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn nothing_happens_twice_unapproved_or_by_half(case in case()) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().start_paused(true).build().unwrap().block_on(check(case));
    }
}
