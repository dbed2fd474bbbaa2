//! Handlers that wrap each other, for callers of both eras, in memory and over HTTP.

mod blocking;
mod named_rules;
mod questions;
mod random;
mod replies;
mod routing;

use std::sync::{Arc, Mutex};

use mcp_core::{
    Context, Endpoint, EndpointConfig, Error, Handler, Method, RawJson, Reply, Request,
    ask::Form,
    async_trait,
    memory::InMemory,
    protocol::{ElicitAction, ElicitResult},
};
use mcp_test_support::{sample::Text, *};
use mcp_transports::{Client, ClientConfig, Relay};

/// Someone who answers each form with its message in capitals, and remembers the messages.
#[derive(Clone, Default)]
struct User(Arc<Mutex<Vec<String>>>);

impl User {
    fn config(&self) -> ClientConfig {
        let user = self.clone();
        ClientConfig::new().max_rounds(64).on_form(move |form| {
            user.0.lock().unwrap().push(form.message.clone());
            let content = RawJson::new(&json!({"text": form.message.to_uppercase()}));
            async { Ok(ElicitResult::new(ElicitAction::Accept).content(content?)) }
        })
    }

    fn saw(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

async fn form(cx: &Context, key: &str, message: &str) -> Result<String, Error> {
    Ok(cx.ask(key, Form::<Text>::new(message)).await?.accepted().unwrap().text)
}

/// Puts middleware that asks before each tool around `inner`.
fn asking(inner: impl Handler, key: &'static str, message: &str) -> impl Handler {
    let message = message.to_owned();
    inner.around(move |request, cx, next| {
        let message = message.clone();
        async move {
            if *request.method() == Method::TOOLS_CALL {
                assert_eq!(form(&cx, key, &message).await?, message.to_uppercase());
            }
            next.call(request, cx).await
        }
    })
}

/// A relay to a server that has only `revision`.
fn relay(server: impl Handler, revision: &str) -> Relay {
    let config = EndpointConfig::new().protocols([revision.parse().unwrap()]);
    let transport = InMemory::new(Endpoint::with_config(server, config).unwrap());
    Relay::new(move |config| Client::connect_with(vec![Box::new(transport.clone())], config))
}

/// A handler whose one tool asks "Own?" with a request state of its own making, and insists on that.
struct OwnState;

#[async_trait]
impl Handler for OwnState {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        if *request.method() != Method::TOOLS_CALL {
            return sample::server().call(request, cx).await;
        }
        let params: Value = request.params()?;
        if params["requestState"].is_null() {
            assert!(params["inputResponses"].is_null(), "another layer's answers: {params}");
            let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
            let params = json!({"message": "Own?", "requestedSchema": schema});
            return Reply::new(&json!({
                "resultType": "input_required",
                "inputRequests": {"key": {"method": "elicitation/create", "params": params}},
                "requestState": "my own",
            }));
        }
        assert_eq!(params["requestState"], "my own");
        assert_eq!(params["inputResponses"].as_object().unwrap().len(), 1, "{params}");
        Reply::new(&saying(params["inputResponses"]["key"]["content"]["text"].as_str().unwrap()))
    }
}
