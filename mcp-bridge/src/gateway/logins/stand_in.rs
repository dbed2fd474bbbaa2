//! What a person gets of a server before they have logged in there: one tool, with which to do that.
//!
//! Each request is first passed on. The stand-in answers only if the server refuses it with 401 or 403, or if it calls
//! that tool. A login takes two steps: the person opens a link, and then gives the code that its last page shows. The
//! parent module tells why.

use std::{collections::BTreeMap, sync::Arc};

use mcp_core::{
    listeners::{lists, notification, tag},
    lists::{self, List},
};
use mcp_host::filter::{self, Page};
use mcp_transports::{
    Context, Error, ErrorCode, Method, Notification, RawJson, Reply, Request,
    ask::{Form, Link},
    protocol::{CallToolResult, Content, EventType, ListenParams, SubscriptionFilter, Tool},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::login::Login;
use crate::{
    gateway::{
        checked::Checked,
        own_request::{AsCaller, OwnRequests},
    },
    upstream::NEEDS_LOGIN,
};

const TOOL: &str = "gateway_log_in";

/// Answers one request of a person at a server where each person logs in for themselves.
pub struct StandIn<'a> {
    pub login: Arc<Login>,
    pub server: &'a Checked<'a>,
    pub cx: &'a Context,
}

#[derive(Deserialize, schemars::JsonSchema)]
struct Confirmation {
    /// The code that the page shows once you have logged in
    code: String,
}

/// How far a login has come.
enum Progress {
    Done,
    /// The person has yet to do what this says.
    Waiting(String),
}

fn needs_login(outcome: &Result<Reply, Error>) -> bool {
    outcome.as_ref().is_err_and(|error| error.setting() == Some(NEEDS_LOGIN))
}

/// Whether the server wants a login, or will not have the account that is logged in.
fn is_shut_out(outcome: &Result<Reply, Error>) -> bool {
    needs_login(outcome)
        || outcome.as_ref().is_err_and(|error| matches!(error.status(), Some(401 | 403)))
}

fn text(text: &str) -> Result<Reply, Error> {
    Reply::new(&CallToolResult::new([Content::text(text)]))
}

impl StandIn<'_> {
    pub fn is_call_of_its_tool(request: &Request) -> bool {
        *request.method() == Method::TOOLS_CALL && request.name().is_some_and(|name| name == TOOL)
    }

    pub fn is_logging_out(request: &Request) -> bool {
        let arguments = request.arguments().ok().filter(|_| Self::is_call_of_its_tool(request));
        let Some(Ok(arguments)) = arguments.map(serde_json::from_str::<Value>) else {
            return false;
        };
        arguments["log_out"] == true || arguments["log_out"] == "true"
    }

    /// Passes `request` on, and stands in for the server if that wants a login first.
    pub async fn answer(&self, request: Request) -> Result<Reply, Error> {
        if Self::is_call_of_its_tool(&request) {
            return self.run_its_tool(&request).await;
        }
        if *request.method() == Method::LISTEN {
            return self.listen(&request).await;
        }
        let outcome = self.pass_within_login(&request).await;
        if let Some(list) = List::of(request.method()) {
            // A server may list its tools freely, and want a login only for a call.
            let offers_login = is_shut_out(&outcome) || self.login.is_needed();
            let page = if is_shut_out(&outcome) {
                Reply::new(&json!({list.member: []}))?
            } else {
                outcome?
            };
            return match list.method {
                Method::TOOLS_LIST if offers_login => self.with_its_tool(page, list),
                _ => Ok(page),
            };
        }
        match *request.method() {
            _ if !is_shut_out(&outcome) => outcome,
            Method::DISCOVER => self.description(),
            _ if !needs_login(&outcome) => Err(Error::other(format!(
                "{} refuses this to the user's account. For another account, call its tool {TOOL} with log_out",
                self.login.server
            ))),
            _ if request.method().can_ask() => self.log_in_for(&request).await,
            _ => Err(Error::other(format!(
                "Log in to {} first, with its tool {TOOL}",
                self.login.server
            ))),
        }
    }

    /// Passes on a request. One that stays open is ended when the person logs out or in, since it is the old account's.
    async fn pass_within_login(&self, request: &Request) -> Result<Reply, Error> {
        let mut changes = self.login.changes.subscribe();
        tokio::select! {
            biased;
            Ok(()) = changes.changed(), if request.method().stays_open() => {
                Err(Error::protocol(ErrorCode::OVERLOADED, "Your login has changed; subscribe again"))
            }
            outcome = self.pass(request) => outcome,
        }
    }

    async fn pass(&self, request: &Request) -> Result<Reply, Error> {
        self.server.call(request.clone(), self.cx.clone()).await
    }

    /// The answer to `server/discover` before a login. It has all that the server may turn out to have, since a host
    /// asks only once. Tasks are left out: the stand-in has none.
    fn description(&self) -> Result<Reply, Error> {
        let changing = json!({"listChanged": true});
        Reply::new(&json!({
            "capabilities": {
                "tools": changing,
                "prompts": changing,
                "resources": {"listChanged": true, "subscribe": true},
                "completions": {},
                "logging": {},
                "extensions": {EventType::EXTENSION: changing},
            },
            "_meta": {
                "io.modelcontextprotocol/serverInfo": {"name": self.login.server, "version": "unknown"},
            },
        }))
    }

    /// Adds the tool for logging in to the last page of the list.
    fn with_its_tool(&self, reply: Reply, list: &List) -> Result<Reply, Error> {
        let mut page: Page = reply.parse()?;
        if page.get("nextCursor").is_some_and(|cursor| cursor.parse::<String>().is_ok()) {
            return Ok(reply);
        }
        let description = format!(
            "Log the user in to {}, whose other tools can then be used. Call it with no code to get a link for \
             the user, and then again with the code that the user is shown",
            self.login.server
        );
        let code = json!({"type": "string", "description": "The code that the user was shown"});
        let log_out =
            json!({"type": "boolean", "description": "Forget the account that is logged in"});
        let schema = json!({"type": "object", "properties": {"code": code, "log_out": log_out}});
        let mut tools = filter::entries(&page, list.member)?;
        tools.push(RawJson::new(&Tool::new(TOOL).description(description).input_schema(schema))?);
        page.insert(list.member.into(), RawJson::new(&tools)?);
        // The list is no longer one that others could be given, or that will last.
        page.retain(|member, _| member != "ttlMs" && member != "cacheScope");
        Reply::new(&page)
    }

    /// Logs out, confirms a code, or begins a login, as the arguments say.
    async fn run_its_tool(&self, request: &Request) -> Result<Reply, Error> {
        let arguments: BTreeMap<String, Value> = serde_json::from_str(request.arguments()?)?;
        if Self::is_logging_out(request) {
            self.login.log_out()?;
            return text(&format!("The user is logged out of {}.", self.login.server));
        }
        // A model may send the code as a number, so any JSON value is made text. Only its digits are compared, so a
        // string's quotes do no harm. A value with no digits counts as no code.
        let code = arguments.get("code").map(Value::to_string);
        let progress = match code.filter(|code| code.contains(|sign: char| sign.is_ascii_digit())) {
            Some(code) => match self.confirm(&code).await? {
                Progress::Waiting(reason) => return Reply::new(&CallToolResult::error(reason)),
                done => done,
            },
            None => {
                let as_caller = AsCaller { relay: self.server.relay, request, cx: self.cx };
                // A link is made from the server's challenge, which comes only with a refusal. If none is known, a list
                // is fetched to draw one, and the list itself is thrown away. If the server gives it, there is no need
                // to log in.
                if !self.login.is_needed() {
                    let listed = as_caller.list(&lists::TOOLS, None).await;
                    if !needs_login(&listed) {
                        listed?;
                    }
                }
                self.log_in().await?
            }
        };
        match progress {
            Progress::Done => text(&format!(
                "The user is logged in to {}. If its tools do not appear, connect again.",
                self.login.server
            )),
            Progress::Waiting(steps) => text(&steps),
        }
    }

    /// The server has refused `request` without running it, so it can be sent again.
    async fn log_in_for(&self, request: &Request) -> Result<Reply, Error> {
        let Progress::Waiting(steps) = self.log_in().await? else {
            return self.pass(request).await;
        };
        // The tool that finishes the login may be new to the host.
        self.login.changes.send_replace(());
        match *request.method() {
            Method::TOOLS_CALL => Reply::new(&CallToolResult::error(steps)),
            _ => Err(Error::other(steps)),
        }
    }

    /// Asks the person if their host can, and otherwise says what the model is to tell them.
    async fn log_in(&self) -> Result<Progress, Error> {
        let Some(url) = self.login.link(self.cx).await? else { return Ok(Progress::Done) };
        let server = &self.login.server;
        let link = Link::new(format!("Log in to {server} with your own account"), &url);
        let form = Form::<Confirmation>::new(format!("Finish your login to {server}"));
        if self.cx.can_ask(&link) && self.cx.can_ask(&form) {
            let is_opened = self.cx.ask("gateway_login", link).await?.accepted().is_some();
            if is_opened && let Some(given) = self.cx.ask("gateway_code", form).await?.accepted() {
                return self.confirm(&given.code).await;
            }
        }
        Ok(Progress::Waiting(format!(
            "{server} needs the user's own login. Ask the user to open {url} and to log in there. \
             Then call the tool {TOOL} of {server} with the code that the user is shown."
        )))
    }

    async fn confirm(&self, code: &str) -> Result<Progress, Error> {
        if self.login.confirm(code).await? {
            return Ok(Progress::Done);
        }
        Ok(Progress::Waiting(format!(
            "That is not the code of a login that this user has begun. Call {TOOL} with the right one, \
             or with none for a new link."
        )))
    }

    /// Tells of the changes that a login brings, and listens to the server as soon as that can be done.
    async fn listen(&self, request: &Request) -> Result<Reply, Error> {
        let mut wanted = request.params::<ListenParams>()?.notifications;
        // The stand-in has no tasks, so it does not agree to tell of any.
        wanted.task_ids = None;
        let listening = async {
            let mut changes = self.login.changes.subscribe();
            loop {
                let outcome = self.pass(request).await;
                if !is_shut_out(&outcome) {
                    return outcome;
                }
                // The caller waits for an acknowledgement, which the server has not given. Only a listener's first one
                // is sent, so those of later rounds, and the server's own after a login, are dropped.
                let agreed = ListenParams::new(wanted.clone()).meta(tag(self.cx)?);
                self.cx.notify(Notification::new(Method::LISTEN_ACKNOWLEDGED, &agreed)?).await?;
                changes.changed().await.map_err(Error::other)?;
            }
        };
        tokio::select! {
            biased;
            outcome = listening => outcome,
            Err(error) = self.tell_of_changes(&wanted) => Err(error),
        }
    }

    /// Tells the listener that each list it wants has changed, whenever the login does.
    async fn tell_of_changes(&self, wanted: &SubscriptionFilter) -> Result<(), Error> {
        let mut changes = self.login.changes.subscribe();
        while changes.changed().await.is_ok() {
            for change in lists(wanted) {
                self.cx.notify(notification(change, self.cx)?).await?;
            }
        }
        Ok(())
    }
}
