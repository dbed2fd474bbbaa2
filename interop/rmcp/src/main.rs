//! The differential test's tools on rmcp, which speaks both eras. With `--tasks` it has those of `tasks`, and
//! with `--skills` it serves skills.
// rmcp deprecates sampling, roots and logs, which hosts still use.
#![allow(deprecated)]

#[path = "../../../benches/peers/launch.rs"]
mod launch;
mod skills;
mod tasks;

use std::sync::{
    Arc, LazyLock, Mutex,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use hyper_util::service::TowerToHyperService;
use rmcp::{
    RoleServer, ServerHandler, ServiceExt,
    handler::server::{tool::InputResponses as Answers, wrapper::Parameters},
    model::*,
    service::{RequestContext, SubscriptionContext},
    tool, tool_handler, tool_router,
    transport::{
        StreamableHttpService, stdio, streamable_http_server::session::local::LocalSessionManager,
    },
};
use serde_json::json;
use tokio::sync::broadcast;

type Context = RequestContext<RoleServer>;
type Outcome<T = CallToolResponse> = Result<T, ErrorData>;

const NOTE: &str = "note://today";
static CHANGES: LazyLock<broadcast::Sender<()>> = LazyLock::new(|| broadcast::Sender::new(1));
/// rmcp acknowledges a listen before it calls `listen`, so each subscribes when it is accepted.
static ACCEPTED: Mutex<Vec<broadcast::Receiver<()>>> = Mutex::new(Vec::new());

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Form {
    message: String,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Wait {
    file: String,
}

fn internal(error: impl ToString) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}

fn is_modern(cx: &Context) -> bool {
    cx.protocol_version() == Some(ProtocolVersion::V_2026_07_28)
}

/// Asks in the way of the caller's era, and returns the answer as text.
async fn ask(question: serde_json::Value, Answers(answers): Answers, cx: Context) -> Outcome {
    let answer = if !is_modern(&cx) {
        let request = serde_json::from_value(question).map_err(internal)?;
        json!(cx.peer.send_request(request).await.map_err(internal)?)
    } else if let Some(answers) = answers {
        json!(answers)
    } else {
        let requests = serde_json::from_value(json!({"it": question})).map_err(internal)?;
        return Ok(InputRequiredResult::new(Some(requests), Some("asked".into())).into());
    };
    Ok(CallToolResult::success(vec![ContentBlock::text(answer.to_string())]).into())
}

async fn report(progress: f64, cx: &Context) -> Outcome<()> {
    let token = cx.meta.get_progress_token().ok_or_else(|| internal("no progress token"))?;
    cx.peer.notify_progress(ProgressNotificationParam::new(token, progress)).await.map_err(internal)
}

#[derive(Clone, Default)]
struct Fixture {
    calls: Arc<AtomicU32>,
}

#[tool_router]
impl Fixture {
    #[tool]
    async fn form(
        &self,
        Parameters(args): Parameters<Form>,
        answers: Answers,
        cx: Context,
    ) -> Outcome {
        let schema = json!({"type": "object", "properties": {"name": {"type": "string"}}});
        let params = json!({"message": args.message, "requestedSchema": schema});
        ask(json!({"method": "elicitation/create", "params": params}), answers, cx).await
    }

    #[tool]
    async fn sample(&self, answers: Answers, cx: Context) -> Outcome {
        let params = json!({"messages": [SamplingMessage::user_text("The capital of France?")], "maxTokens": 9});
        ask(json!({"method": "sampling/createMessage", "params": params}), answers, cx).await
    }

    #[tool]
    async fn roots(&self, answers: Answers, cx: Context) -> Outcome {
        ask(json!({"method": "roots/list"}), answers, cx).await
    }

    #[tool]
    async fn work(&self, cx: Context) -> Outcome<String> {
        let log =
            LoggingMessageNotificationParam::new(LoggingLevel::Warning, json!({"at": "work"}));
        cx.peer.notify_logging_message(log).await.map_err(internal)?;
        report(1.0, &cx).await?;
        report(2.0, &cx).await?;
        Ok("done".into())
    }

    #[tool]
    fn count(&self) -> String {
        (self.calls.fetch_add(1, Relaxed) + 1).to_string()
    }

    #[tool]
    fn fail(&self) -> CallToolResult {
        CallToolResult::error(vec![ContentBlock::text("The disk is full")])
    }

    #[tool]
    fn refuse(&self) -> Outcome<String> {
        Err(ErrorData::new(ErrorCode(4711), "Not today", Some(json!({"retry": [1, 2]}))))
    }

    #[tool]
    async fn change(&self, cx: Context) -> Outcome<String> {
        if is_modern(&cx) {
            CHANGES.send(()).map_err(internal)?;
        } else {
            let updated = ResourceUpdatedNotificationParam::new(NOTE);
            cx.peer.notify_resource_updated(updated).await.map_err(internal)?;
            cx.peer.notify_tool_list_changed().await.map_err(internal)?;
        }
        Ok("changed".into())
    }

    #[tool]
    async fn wait(&self, Parameters(args): Parameters<Wait>, cx: Context) -> Outcome<()> {
        report(0.0, &cx).await?;
        cx.ct.cancelled().await;
        std::fs::write(args.file, "").map_err(internal)
    }
}

#[tool_handler]
impl ServerHandler for Fixture {
    fn get_info(&self) -> ServerConfig {
        let tools = ServerCapabilities::builder()
            .enable_logging()
            .enable_tools()
            .enable_tool_list_changed();
        ServerConfig::new(tools.enable_resources().enable_resources_subscribe().build())
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: Context,
    ) -> Outcome<ReadResourceResponse> {
        if request.uri != NOTE {
            return Err(ErrorData::resource_not_found(
                "No such note",
                Some(json!({"uri": request.uri})),
            ));
        }
        Ok(ReadResourceResult::new(vec![ResourceContents::text("Buy tea", NOTE)]).into())
    }

    async fn set_level(&self, _: SetLevelRequestParams, _: Context) -> Outcome<()> {
        Ok(())
    }

    async fn subscribe(&self, _: SubscribeRequestParams, _: Context) -> Outcome<()> {
        Ok(())
    }

    async fn unsubscribe(&self, _: UnsubscribeRequestParams, _: Context) -> Outcome<()> {
        Ok(())
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        ACCEPTED.lock().unwrap().push(CHANGES.subscribe());
        Some(requested.clone())
    }

    async fn listen(&self, cx: SubscriptionContext) -> Outcome<()> {
        let mut changes = ACCEPTED.lock().unwrap().remove(0);
        loop {
            tokio::select! {
                () = cx.cancelled() => return Ok(()),
                _ = changes.recv() => {}
            }
            cx.sink().notify_resource_updated(NOTE).await.map_err(internal)?;
            cx.sink().notify_tool_list_changed().await.map_err(internal)?;
        }
    }
}

async fn serve<S: ServerHandler>(server: fn() -> S) -> launch::Outcome {
    let Some(listener) = launch::listener().await? else {
        return Ok(server().serve(stdio()).await?.waiting().await.map(drop)?);
    };
    let sessions = Arc::new(LocalSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(server()), sessions, Default::default());
    launch::serve(listener, TowerToHyperService::new(service)).await
}

fn main() -> launch::Outcome {
    launch::run(async {
        match launch::flag("--call") {
            Some(demo) => tasks::call(demo).await,
            None if launch::has("--tasks") => serve(|| tasks::WithTasks).await,
            None if launch::has("--call-skills") => {
                skills::call(&std::env::args().skip(2).collect::<Vec<_>>()).await
            }
            None if launch::has("--skills") => serve(|| skills::WithSkills).await,
            None => serve(Fixture::default).await,
        }
    })
}
