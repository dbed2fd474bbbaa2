//! `--config FILE`: the servers of a host's file as relays under one merge, kept in step with the file.
//!
//! | Step | Modules |
//! |---|---|
//! | The file is read | `file` makes a `Wanted` of each entry. `members` names and parses the rules in it, and `names` names it |
//! | It is put in force | `edit` starts, keeps or ends each `server`, and replaces its `rules` |
//! | A request comes | `Server::check` enforces the rules. `checked` applies those about tools, prompts and resources |
//! | A rule denies something | `denials` makes sure that it matches, in lists that `own_request` fetches |
//! | It needs a connection | `relay` says whose it is. `connector` makes it, with what `personal`, `has_run` and `logins` have for that caller |
//! | It has ended | `audit` logs and counts it, and `status` tells of each server |
//!
//! `check` reads the file and tries its servers without serving them. `routing` tells a proxy whom a request is from.
//!
//! Whatever goes wrong with an edit, nobody keeps access that the files no longer clearly give.
//!
//! An *entry* is one server of the file. The *merge* offers them all as one server, and over HTTP each also has a route
//! of its own. A *protected* gateway is one whose callers need a token.

mod audit;
pub mod check;
mod checked;
mod connector;
mod denials;
mod edit;
mod file;
mod has_run;
mod logins;
mod members;
pub mod names;
mod own_request;
pub mod personal;
mod relay;
pub mod routing;
mod rules;
mod server;
mod status;

use parking_lot::{Mutex, RwLock};
use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::{Arc, atomic::AtomicBool},
};

use futures::future::{join, join_all};
use mcp_core::wire::Subject;
use mcp_transports::{
    BoxError, Context, Error, ErrorCode, ErrorKind, Handler, Merged, Mounts, OfferKind, Relay,
    http::HttpConfig, webhooks::Webhooks,
};
use tokio_util::task::TaskTracker;

use self::{
    audit::Record, edit::Editor, file::Wanted, logins::Logins, routing::CallerRoute, rules::Rules,
    server::Server,
};
use crate::{
    callers::{self, Callers},
    flags,
    reach::Revision,
    sessions::{Activity, People, control},
    stdio,
};

/// How the gateway was started, which no edit changes.
pub struct Mode {
    reach: flags::Reach,
    /// Absent on stdio, where the only caller is the person whose file it is.
    serve: Option<flags::Serve>,
    /// Present at a protected gateway, as are the logins of those callers.
    callers: Option<Callers>,
    logins: Option<Arc<Logins>>,
}

impl Mode {
    /// The mode of a gateway that serves the file at `path` over HTTP.
    fn for_http(
        path: &Path,
        flags: &flags::Serve,
        callers: Option<Callers>,
    ) -> Result<Self, BoxError> {
        let logins = callers.as_ref().map(|_| Logins::new(path, flags)).transpose()?;
        let reach = flags::Reach::defaults(flags.enable_proxy);
        Ok(Self { reach, serve: Some(flags.clone()), callers, logins })
    }

    /// Whether it is for others than the person whose file it is: it is protected, or has `--allow-anonymous`.
    fn serves_others(&self) -> bool {
        self.callers.is_some() || self.serve.as_ref().is_some_and(|flags| flags.allow_anonymous)
    }
}

/// The servers that run, by their names. The merge's filter has a clone.
#[derive(Clone, Default)]
struct Servers(Arc<RwLock<BTreeMap<String, Arc<Server>>>>);

impl Servers {
    fn get(&self, name: &str) -> Option<Arc<Server>> {
        self.0.read().get(name).cloned()
    }

    fn admits(&self, name: &str, cx: &Context) -> bool {
        self.get(name).is_some_and(|server| server.admits(cx.caller()))
    }

    fn hides_tool(&self, name: &str, tool: &str) -> bool {
        self.get(name).is_none_or(|server| server.rules().filter.hides(OfferKind::Tool, tool))
    }

    fn relays(&self) -> Vec<(String, Relay)> {
        self.0.read().iter().map(|(name, server)| (name.clone(), server.relay.clone())).collect()
    }

    /// The scopes that any server requires, with spaces between them.
    fn scopes(&self) -> String {
        let servers = self.0.read();
        let scopes: BTreeSet<_> =
            servers.values().flat_map(|server| server.rules().access.scopes.clone()).collect();
        Vec::from_iter(scopes).join(" ")
    }
}

/// The running servers, and the two ways to them: the merge, and a route for each.
struct Gateway {
    mode: Arc<Mode>,
    servers: Servers,
    merged: Merged,
    mounts: Mounts,
    /// What callers have open over HTTP, for the operator.
    activity: Activity,
    /// Whether any of the latest edit was refused.
    is_outdated: AtomicBool,
    /// The servers that have been replaced or removed, while their last calls end.
    retiring: TaskTracker,
    /// The relays of the servers that have been removed, which know who has lost state, should one come back.
    removed: Mutex<BTreeMap<String, Relay>>,
}

fn route_of(server: &Server) -> String {
    format!("/servers/{}", server.name)
}

impl Gateway {
    fn start(path: &Path, mode: Mode, flags: &flags::Merging) -> Result<Arc<Self>, BoxError> {
        // A bad --protocol stops start-up.
        Revision::parse(&mode.reach.protocol)?;
        let servers = Servers::default();
        let known = servers.clone();
        let with_rules = servers.clone();
        let merged = Merged::new("mcp-bridge", env!("CARGO_PKG_VERSION"))
            .list_timeout(flags.list_timeout)
            .filter(move |cx, name| known.admits(name, cx))
            .serve_app_calls(move |name, tool| with_rules.hides_tool(name, tool));
        let gateway = Arc::new(Self {
            mode: Arc::new(mode),
            servers,
            merged,
            mounts: Mounts::new(),
            activity: Activity::default(),
            is_outdated: AtomicBool::new(false),
            retiring: TaskTracker::new(),
            removed: Mutex::default(),
        });
        Editor::start(gateway.clone(), path.into())?;
        Ok(gateway)
    }

    fn all(&self) -> Vec<Arc<Server>> {
        self.servers.0.read().values().cloned().collect()
    }

    fn server(&self, name: &str) -> Option<Arc<Server>> {
        self.servers.get(name)
    }

    /// Serves an entry, in place of any with that name.
    fn insert(&self, name: &str, wanted: Wanted) {
        let rules = Rules::of(&wanted);
        let running = self.server(name).map(|server| server.relay.clone());
        let earlier = running.or_else(|| self.removed.lock().remove(name));
        let server = Server::new(name, wanted, self.mode.clone(), earlier.as_ref());
        let mut servers = self.servers.0.write();
        let replaced = servers.insert(name.to_owned(), server.clone());
        drop(servers);
        self.share_remote_connections();
        if let Some(replaced) = replaced {
            // Its last calls go on only for those whom the new entry admits.
            replaced.set_rules(rules);
            self.retiring.spawn(replaced.retire());
        }
        if let Err(error) =
            self.merged.insert(name, server.handler(server.relay.clone().into_part()))
        {
            tracing::error!("{name} is left out of the merged server: {error}");
        }
        self.mount(&server);
        self.try_out(&server);
    }

    fn remove(&self, server: Arc<Server>) {
        self.servers.0.write().remove(&server.name);
        self.share_remote_connections();
        self.merged.remove(&server.name);
        self.mounts.remove(&route_of(&server));
        self.removed.lock().insert(server.name.clone(), server.relay.clone());
        self.retiring.spawn(server.retire());
    }

    /// Gives each remote server its part of the connections that the memory budget has room for.
    fn share_remote_connections(&self) {
        // On stdio there is only one caller.
        let (Some(_), Some(budget)) = (&self.mode.serve, self.mode.reach.budget) else { return };
        let mut remote = self.all();
        remote.retain(|server| server.connector.wanted.entry.url().is_some());
        let relays = remote.iter().map(|server| server.relay.clone()).collect();
        relay::share_remote_connections(relays, budget);
    }

    fn set_rules(&self, server: &Arc<Server>, rules: Rules) {
        let is_open = rules.mistake.is_none();
        if !server.set_rules(rules) {
            return;
        }
        self.merged.refresh();
        if is_open {
            tracing::info!("{} has new rules", server.name);
            self.try_out(server);
        }
    }

    /// Starts a server once, so that the log tells at once if it cannot start or if its rules match nothing.
    fn try_out(&self, server: &Server) {
        if self.mode.serve.is_some() && server.has_trials() {
            server.upstream.try_again();
        }
    }

    /// Gives a server its own route, at which a caller whom its rules do not admit gets 403.
    fn mount(&self, server: &Arc<Server>) {
        if self.mode.serve.is_none() {
            return;
        }
        let auth = self.mode.callers.clone().map(|callers| {
            let described = server.clone();
            let auth = callers.auth.clone().asking_for(move || described.rules().access.scopes.join(" "));
            let server = server.clone();
            auth.scopes("", move |caller, _| {
                let lacking = server.rules().access.lacks(caller, &callers)?;
                let caller = callers::name_of(Some(caller));
                tracing::info!(target: "mcp_bridge::calls", caller, server = server.name, outcome = "refused");
                Some(lacking)
            })
        });
        let handler = Webhooks::new(server.handler(server.relay.clone()));
        let handler = self.activity.watch(&route_of(server), handler);
        self.mounts.insert(&route_of(server), handler, move |http: HttpConfig| match &auth {
            Some(auth) => http.auth(auth.clone()),
            None => http,
        });
    }

    /// The merge, with a line in the log for each call that reaches no server.
    fn handler(&self) -> impl Handler + use<> {
        let servers = self.servers.clone();
        let merged = self.merged.clone();
        self.merged.clone().around(move |request, cx, next| {
            let is_by_name = request.method().subject() == Some(Subject::Name);
            let name = request.name().filter(|_| is_by_name);
            let server = name.and_then(|name| merged.part_of(&name)).unwrap_or_default();
            let leads_nowhere = is_by_name && !servers.admits(&server, &cx);
            async move {
                if !leads_nowhere {
                    return next.call(request, cx).await;
                }
                // An app's call has no prefix, and may reach a server all the same, which then logs it.
                let outcome = next.call(request.clone(), cx.clone()).await;
                let is_ours = |error: &Error| {
                    error.kind() != ErrorKind::Peer && error.code() == ErrorCode::INVALID_PARAMS
                };
                if outcome.as_ref().is_err_and(is_ours)
                    && let Some(record) = Record::begin(&server, None, &request, &cx)
                {
                    record.refuse();
                }
                outcome
            }
        })
    }

    /// Deletes the logins of those who have left the token file or an entry's rules.
    fn forget_those_who_have_left(&self) {
        let (Some(callers), Some(logins)) = (&self.mode.callers, &self.mode.logins) else { return };
        for server in self.all() {
            if let Some(logins) = &server.connector.logins {
                logins.drop_revoked();
            }
        }
        if let Some(holders) = callers.holders() {
            logins.keep_only(&holders, |holder, name| {
                // The logins at a server that is not in the file are kept, since it may be only disabled.
                self.server(name).is_none_or(|server| server.admits(Some(holder)))
            });
        }
    }

    async fn follow_token_file(self: Arc<Self>, mut callers: Callers) {
        loop {
            self.forget_those_who_have_left();
            callers.changed().await;
        }
    }

    async fn close(&self) {
        self.retiring.close();
        let all = self.all();
        join(join_all(all.iter().map(|server| server.relay.close())), self.retiring.wait()).await;
    }
}

/// Serves the file's servers as one, to the host that has started us.
pub async fn on_stdio(
    path: &Path,
    flags: flags::Remote,
    max_memory: usize,
) -> Result<(), BoxError> {
    let mode = Mode { reach: flags.reach, serve: None, callers: None, logins: None };
    let gateway = Gateway::start(path, mode, &flags.merging)?;
    stdio::serve(gateway.handler(), max_memory, gateway.close()).await
}

/// Serves the file's servers over HTTP, to `callers` or else to anyone.
pub async fn on_http(
    path: &Path,
    flags: &flags::Serve,
    callers: Option<Callers>,
) -> Result<(), BoxError> {
    let mut mode = Mode::for_http(path, flags, callers.clone())?;
    mode.reach.budget = Some(flags.mcp.max_memory()?);
    let logins = mode.logins.clone();
    let gateway = Gateway::start(path, mode, &flags.merging)?;

    let mut http = HttpConfig::new();
    if let Some(callers) = &callers {
        // A host asks its issuer for these, and is given those that its user may have. None is required here: the
        // merge leaves out each server whose scopes a caller lacks.
        let servers = gateway.servers.clone();
        http = http.auth(callers.auth.clone().asking_for(move || servers.scopes()));
    }
    let described = gateway.clone();
    let checked = gateway.clone();
    let counted = gateway.clone();
    let mut serve = flags
        .serve(gateway.handler(), http, &gateway.activity)
        .mounts(gateway.mounts.clone())
        .health(move || described.health())
        .health_check(move || std::future::ready(checked.is_healthy()))
        .more_metrics(move || counted.metrics());
    if let Some(callers) = &callers {
        tokio::spawn(gateway.clone().follow_token_file(callers.clone()));
    }
    let caller_route = CallerRoute::new(callers.clone());
    serve = match (&logins, flags.routed) {
        (Some(logins), true) => serve.fallback(caller_route.before(logins.pages.clone())),
        (Some(logins), false) => serve.fallback(logins.pages.clone()),
        (None, true) => serve.fallback(caller_route),
        (None, false) => serve,
    };
    let servers = gateway.servers.clone();
    let people = People::new(gateway.activity.clone(), callers, move || servers.relays());
    serve = serve.on_listening(move |address| {
        if let Some(logins) = logins {
            logins.listen_at(address);
        }
        control::open(address, people);
    });
    let outcome = serve.run().await;
    gateway.close().await;
    Ok(outcome?)
}
