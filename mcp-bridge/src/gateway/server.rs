//! One server of the file, as it runs.
//!
//! Every request is checked against the rules of the moment, and ends when an edit takes the server from its caller.
//!
//! Two things here are called trials. A *trial* is a connection for no caller, which shows whether the server works. A
//! *trial read* (`Context::is_trial_read`) is a read that no caller has sent, which finds out whether a listener may
//! hear of a resource's change. A server is *closed* while a mistake in its entry lets nobody use it.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use mcp_host::filter;
use mcp_transports::{
    Caller, Context, EndpointHandle, Error, Handler, Method, Notification, Relay, Reply, Request,
    async_trait,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};

use super::{
    Mode,
    audit::{Counts, Record},
    checked::{Checked, closed, log_closing},
    connector::Connector,
    denials,
    file::Wanted,
    logins::StandIn,
    personal, relay,
    rules::Rules,
};
use crate::upstream::{NEEDS_LOGIN, Upstream};

/// How long the calls and the tasks of a server that is replaced or closed may go on.
pub const LAST_CALLS: Duration = Duration::from_secs(10);

/// A relay to one entry's server, with its rules and its health.
pub struct Server {
    pub name: String,
    pub connector: Arc<Connector>,
    pub upstream: Arc<Upstream>,
    pub counts: Counts,
    pub relay: Relay,
    rules: watch::Sender<Arc<Rules>>,
    mode: Arc<Mode>,
}

/// Connects for no caller, and looks at what the rules deny. A server that wants a login counts as working.
async fn trial(server: &Server) -> Result<(), Error> {
    let Server { name, connector, relay, .. } = server;
    let rules = server.rules();
    let looking = async {
        let client = connector.connect(denials::trial_config(&rules.filter), None, None).await?;
        let checked = rules.denials.check(&rules.filter, None, &client).await;
        if rules.is_first_trial() {
            for idle in denials::idle_patterns(&rules.filter, &client).await {
                tracing::warn!("{name} {idle}");
            }
        }
        relay.learn_lists(&client).await;
        drop(client.close().await);
        checked
    };
    match looking.await {
        Ok(Some(unmatched)) => log_closing(name, &unmatched),
        Err(error) if error.setting() != Some(NEEDS_LOGIN) => return Err(error),
        _ => {}
    }
    Ok(())
}

/// The trial of `server`, in a place that its callers can spare.
async fn trial_of(server: Weak<Server>) -> Result<(), Error> {
    let Some(server) = server.upgrade() else { return Ok(()) };
    server.relay.in_spare_place(trial(&server)).await.unwrap_or(Ok(()))
}

impl Server {
    /// A server for `wanted`, which takes over the callers of the relay that it `replaces`.
    pub fn new(name: &str, wanted: Wanted, mode: Arc<Mode>, replaces: Option<&Relay>) -> Arc<Self> {
        Arc::new_cyclic(|server: &Weak<Self>| {
            let rules = watch::Sender::new(Arc::new(Rules::of(&wanted)));
            let connector = Arc::new(Connector::new(name, wanted, mode.clone()));
            let server = server.clone();
            let upstream = Upstream::new(name, move || trial_of(server.clone()));

            let span = tracing::error_span!(parent: None, "server", name);
            let mut relay = span.in_scope(|| relay::new(&connector, &upstream, &mode));
            relay = relay.call_timeout(rules.borrow().timeout);
            if let Some(old) = replaces {
                relay = relay.in_place_of(old);
            }
            Self {
                name: name.into(),
                connector,
                upstream,
                counts: Counts::default(),
                relay,
                rules,
                mode,
            }
        })
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.rules.borrow().clone()
    }

    pub fn admits(&self, caller: Option<&Caller>) -> bool {
        self.rules().admit(caller, self.mode.callers.as_ref())
    }

    /// Takes all that is open from those who may no longer use the server. Says whether anything has changed.
    pub fn set_rules(&self, rules: Rules) -> bool {
        if rules.says_the_same(&self.rules()) {
            return false;
        }
        // The timeout holds for all clones.
        drop(self.relay.clone().call_timeout(rules.timeout));
        self.rules.send_replace(Arc::new(rules));
        self.relay.disconnect(|caller| !self.admits(Some(caller)));
        if let (Some(logins), Some(callers)) = (&self.connector.logins, &self.mode.callers) {
            // One who lacks only a scope can come back with another token.
            let rules = self.rules();
            logins.forget(|caller| {
                rules.access.lacks(caller, callers).is_some_and(|scopes| scopes.is_empty())
            });
        }
        true
    }

    /// Whether it is ever started with no caller, to see that it works.
    pub fn has_trials(&self) -> bool {
        let Wanted { entry, mistake, .. } = &self.connector.wanted;
        // A bad entry fails its trial whoever it is for, and that puts its mistake in the log and in `/health`.
        self.rules().mistake.is_none() && (mistake.is_some() || !personal::needs_a_caller(entry))
    }

    /// The handler that callers reach. `relay` is this server's own, or a clone.
    pub fn handler(self: &Arc<Self>, relay: Relay) -> impl Handler + use<> {
        let server = self.clone();
        let calls = relay.around(move |request, cx, relay| server.clone().call(request, cx, relay));
        WithNotifications { server: self.clone(), calls }
    }

    /// The middleware in front of the relay: it checks a request, logs it, and masks secrets in its error.
    async fn call(
        self: Arc<Self>,
        request: Request,
        cx: Context,
        relay: Arc<dyn Handler>,
    ) -> Result<Reply, Error> {
        let record = Record::begin(&self.name, Some(&self.counts), &request, &cx);
        let rules = self.rules();
        if let Err(refusal) = self.check(&rules, &request, &cx) {
            if let Some(record) = record {
                record.refuse();
            }
            return Err(refusal);
        }
        let asked = request.clone();
        let outcome = tokio::select! {
            biased;
            refusal = self.access_ends(&asked, &cx) => Err(refusal),
            outcome = self.answer(&rules, request, &cx, &relay) => outcome,
        };
        let outcome = outcome.map_err(|error| self.for_caller(error));
        if let Some(record) = record {
            record.end(&outcome);
        }
        outcome
    }

    /// What a caller is told of `error`. If it is about their own key, they alone can put it right.
    fn for_caller(&self, error: Error) -> Error {
        let Wanted { entry, secrets, .. } = &self.connector.wanted;
        if self.connector.takes_headers() && matches!(error.status(), Some(401 | 403)) {
            let headers = personal::headers_of(entry).join(" and ");
            return Error::invalid_params(format!("This server has refused your key in {headers}"));
        }
        secrets.mask(error)
    }

    /// Refuses a request that the rules forbid, without asking the server.
    fn check(&self, rules: &Rules, request: &Request, cx: &Context) -> Result<(), Error> {
        if !rules.admit(cx.caller(), self.mode.callers.as_ref()) {
            return Err(not_admitted(request));
        }
        if let Some(mistake) = &rules.mistake {
            return Err(closed(&self.mode, mistake));
        }
        // `Checked` looks at the lists again for a caller's request, but not for a trial read.
        if cx.is_trial_read() && rules.are_closed() {
            return Err(closed(&self.mode, "a rule matches nothing"));
        }
        // The tool for logging in is the gateway's own, so the entry's rules for tools do not apply to it.
        let is_ours = self.connector.logins.is_some() && StandIn::is_call_of_its_tool(request);
        if let Some(kind) = rules.filter.blocks(request).filter(|_| !is_ours) {
            return Err(filter::not_offered(kind));
        }
        // A legacy session's listener has no headers, and uses the connection that the session has.
        if *request.method() != Method::LISTEN && !cx.is_trial_read() {
            personal::sent_headers(&self.connector.wanted.entry, cx.headers())?;
        }
        Ok(())
    }

    /// Passes a request on, or stands in for the server until its caller has logged in there.
    async fn answer(
        &self,
        rules: &Rules,
        request: Request,
        cx: &Context,
        relay: &dyn Handler,
    ) -> Result<Reply, Error> {
        let checked = Checked { server: &self.name, mode: &self.mode, rules, relay };
        match self.connector.logins.as_ref().filter(|_| !cx.is_trial_read()) {
            Some(logins) => {
                // The session at the server was that of the account which is left.
                if let Some(caller) = cx.caller()
                    && StandIn::is_logging_out(&request)
                {
                    self.relay.forget_state(caller);
                }
                let stand_in = StandIn { login: logins.of(cx.caller())?, server: &checked, cx };
                Box::pin(stand_in.answer(request)).await
            }
            None => checked.call(request, cx.clone()).await,
        }
    }

    /// Waits until an edit has taken the server from this caller, or the event type from its stream. If a mistake closes the server, a call gets
    /// `LAST_CALLS` for another edit to come. A listener is not ended by that, since what it hears of is judged anew
    /// each time.
    async fn access_ends(&self, request: &Request, cx: &Context) -> Error {
        let is_listener = *request.method() == Method::LISTEN;
        let mut edits = self.rules.subscribe();
        loop {
            let rules = edits.borrow_and_update().clone();
            if !rules.admit(cx.caller(), self.mode.callers.as_ref()) {
                return not_admitted(request);
            }
            if request.method().stays_open()
                && let Some(kind) = rules.filter.blocks(request)
            {
                return filter::not_offered(kind);
            }
            match rules.mistake.as_ref().filter(|_| !is_listener) {
                Some(mistake)
                    if tokio::time::timeout(LAST_CALLS, edits.changed()).await.is_err() =>
                {
                    return closed(&self.mode, mistake);
                }
                Some(_) => {}
                None => drop(edits.changed().await),
            }
        }
    }

    /// Gives its running calls and its tasks a little time, and closes it. No new call may be led to it.
    pub async fn retire(self: Arc<Self>) {
        let deadline = Instant::now() + LAST_CALLS;
        let _ = timeout_at(deadline, self.counts.all_ended()).await;
        if self.relay.has_tasks() {
            sleep_until(deadline).await;
        }
        self.relay.close().await;
    }
}

/// Applies the rules to notifications. Middleware sees only requests, and a notification can start a child too.
struct WithNotifications<H> {
    server: Arc<Server>,
    calls: H,
}

#[async_trait]
impl<H: Handler> Handler for WithNotifications<H> {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        self.calls.call(request, cx).await
    }

    async fn notify(&self, notification: Notification, cx: Context) {
        if self.server.admits(cx.caller()) && !self.server.rules().are_closed() {
            self.calls.notify(notification, cx).await;
        }
    }

    fn attach(&self, endpoint: &EndpointHandle) -> Result<(), Error> {
        self.calls.attach(endpoint)
    }
}

fn not_admitted(request: &Request) -> Error {
    let message = "You may not use this server";
    if request.method().is_about_events() {
        Error::forbidden(message)
    } else {
        Error::invalid_params(message)
    }
}
