//! `--config FILE`: the servers of a host's file as relays under one merge, kept in step with the file.

mod audit;
pub mod file;
mod server;
mod status;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::{
        Arc, PoisonError, RwLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures::future::join_all;
use mcp_transports::{
    BoxError, Context, Handler, Merged, Method, Mounts,
    http::{HttpConfig, auth::Auth},
};
use tokio_util::task::TaskTracker;

use self::{
    audit::{Record, caller_name},
    file::Wanted,
    server::Server,
};
use crate::{callers, edits::Edits, flags, stdio};

pub struct Mode {
    reach: flags::Reach,
    /// Absent on stdio, where the only caller is the person whose file it is.
    serve: Option<flags::Serve>,
    auth: Option<Auth>,
}

type Servers = Arc<RwLock<BTreeMap<String, Arc<Server>>>>;

struct Gateway {
    path: PathBuf,
    mode: Mode,
    servers: Servers,
    merged: Merged,
    mounts: Mounts,
    /// Whether the latest edit was refused.
    is_outdated: AtomicBool,
    retiring: TaskTracker,
}

fn may_use(servers: &Servers, name: &str, cx: &Context) -> bool {
    let servers = servers.read().unwrap_or_else(PoisonError::into_inner);
    // A caller with no name is on stdio, or else no server is restricted.
    servers
        .get(name)
        .is_some_and(|it| cx.caller().is_none_or(|caller| it.wanted.access.lacks(caller).is_none()))
}

impl Gateway {
    fn start(path: &Path, mode: Mode, flags: &flags::Merging) -> Result<Arc<Self>, BoxError> {
        let (servers, mut edits) = (Servers::default(), Edits::of(path));
        let (known, merged) =
            (servers.clone(), Merged::new("mcp-bridge", env!("CARGO_PKG_VERSION")));
        let merged = merged
            .list_timeout(flags.list_timeout)
            .filter(move |cx, name| may_use(&known, name, cx));
        let (mounts, is_outdated, retiring) = Default::default();
        let gateway = Arc::new(Self {
            path: path.into(),
            mode,
            servers,
            merged,
            mounts,
            is_outdated,
            retiring,
        });
        gateway.take_file(true)?;
        let edited = gateway.clone();
        tokio::spawn(async move {
            loop {
                edits.next().await;
                let outcome = edited.take_file(false).inspect_err(|error| {
                    tracing::error!(
                        "the edit is refused, and the last good file stays in force: {error}"
                    );
                });
                edited.is_outdated.store(outcome.is_err(), Relaxed);
            }
        });
        Ok(gateway)
    }

    fn all(&self) -> Vec<Arc<Server>> {
        self.servers.read().unwrap_or_else(PoisonError::into_inner).values().cloned().collect()
    }

    fn check_access(&self, Wanted { entry, access, .. }: &Wanted) -> Result<(), String> {
        let Some(flags) = self.mode.serve.as_ref().filter(|_| !access.is_open()) else {
            return Ok(());
        };
        let needs = match (&self.mode.auth, &flags.issuer) {
            (_, None) if !access.scopes.is_empty() => "scopes, which need --issuer",
            (None, _) => "tokens, which need --token-file or --issuer",
            _ => return Ok(()),
        };
        Err(format!("{}, server {:?}: it has {needs}", self.path.display(), entry.name()))
    }

    /// All of it or nothing. At first a mistake in an entry only makes that server fail.
    fn take_file(&self, is_first: bool) -> Result<(), BoxError> {
        let (file, old) = (
            file::read(&self.path)?,
            self.servers.read().unwrap_or_else(PoisonError::into_inner).clone(),
        );
        let mut new = BTreeMap::new();
        for (name, wanted) in file.servers {
            self.check_access(&wanted)?;
            let before = old.get(&name);
            let was_wrong = is_first || before.is_some_and(|it| it.wanted.entry.error().is_some());
            let server = match (before, wanted.entry.error()) {
                (_, Some(error)) if !was_wrong => return Err(error.clone().into()),
                (Some(same), None) if same.wanted.entry == wanted.entry => same.clone(),
                _ => Server::new(&name, wanted, &self.mode, (&file.private_variables, &file.keys))?,
            };
            new.insert(name, server);
        }

        *self.servers.write().unwrap_or_else(PoisonError::into_inner) = new.clone();
        let is_among = |all: &BTreeMap<_, _>, server: &Arc<Server>| {
            all.get(&server.name).is_some_and(|it| Arc::ptr_eq(it, server))
        };
        for server in old.values().filter(|server| !is_among(&new, server)) {
            if !new.contains_key(&server.name) {
                tracing::info!("{} is removed", server.name);
                self.merged.remove(&server.name);
                self.mounts.remove(&format!("/servers/{}", server.name));
            }
            self.retiring.spawn(server.clone().retire());
        }
        for server in new.values().filter(|server| !is_among(&old, server)) {
            if !is_first {
                tracing::info!(
                    "{} is {}",
                    server.name,
                    if old.contains_key(&server.name) { "changed" } else { "added" }
                );
            }
            self.offer(server)?;
        }
        Ok(())
    }

    fn offer(&self, server: &Arc<Server>) -> Result<(), BoxError> {
        self.merged.insert(&server.name, server.handler(server.relay.clone().into_part()))?;
        if self.mode.serve.is_none() {
            return Ok(());
        }
        let (name, access) = (server.name.clone(), server.wanted.access.clone());
        let auth = self.mode.auth.clone().map(|auth| {
            auth.scopes(access.scopes.join(" "), move |caller, _| {
                let note = |_: &String| tracing::info!(target: "mcp_bridge::calls", caller = caller_name(caller), server = name, outcome = "refused");
                access.lacks(caller).inspect(note)
            })
        });
        let protect = move |http| auth.clone().into_iter().fold(http, HttpConfig::auth);
        self.mounts.insert(
            &format!("/servers/{}", server.name),
            server.handler(server.relay.clone()),
            protect,
        );
        // So that the log tells at once of one that cannot start.
        server.upstream.works();
        Ok(())
    }

    /// The merge, with a line in the log for each call that reaches no server.
    fn handler(&self) -> impl Handler + use<> {
        let servers = self.servers.clone();
        self.merged.clone().around(move |request, cx, next| {
            let name = request.name().filter(|_| *request.method() != Method::RESOURCES_READ);
            let server =
                name.as_deref().map(|name| name.split_once("__").map_or("", |(server, _)| server));
            if let Some(server) = server.filter(|server| !may_use(&servers, server, &cx)) {
                let is_there =
                    servers.read().unwrap_or_else(PoisonError::into_inner).contains_key(server);
                Record::begin(if is_there { server } else { "" }, None, &request, &cx)
                    .into_iter()
                    .for_each(Record::refuse);
            }
            async move { next.call(request, cx).await }
        })
    }

    async fn close(&self) {
        self.retiring.close();
        let all = self.all();
        futures::future::join(
            join_all(all.iter().map(|it| it.relay.close())),
            self.retiring.wait(),
        )
        .await;
    }
}

pub async fn on_stdio(path: &Path, flags: flags::Remote) -> Result<(), BoxError> {
    let gateway =
        Gateway::start(path, Mode { reach: flags.reach, serve: None, auth: None }, &flags.merging)?;
    stdio::serve(gateway.handler(), gateway.close()).await
}

pub async fn on_http(path: &Path, flags: &flags::Serve) -> Result<(), BoxError> {
    let (auth, reach) = (callers::auth(flags)?, flags::Reach::defaults(flags.enable_proxy));
    let gateway = Gateway::start(
        path,
        Mode { reach, serve: Some(flags.clone()), auth: auth.clone() },
        &flags.merging,
    )?;
    // A host asks its issuer for these, and is given those that its user may have.
    let scopes: BTreeSet<_> =
        gateway.all().iter().flat_map(|it| it.wanted.access.scopes.clone()).collect();
    let auth = auth.map(|auth| auth.scopes(Vec::from_iter(scopes).join(" "), |_, _| None));
    let [described, checked, counted] = [(); 3].map(|()| gateway.clone());
    let serve = flags
        .serve(gateway.handler(), auth.into_iter().fold(HttpConfig::new(), HttpConfig::auth))
        .name_in_store(format!("mcp-bridge {}", std::path::absolute(path)?.display()))
        .mounts(gateway.mounts.clone())
        .health(move || described.health())
        .health_check(move || std::future::ready(checked.is_healthy()))
        .more_metrics(move || counted.metrics());
    let outcome = serve.run().await;
    gateway.close().await;
    Ok(outcome?)
}
