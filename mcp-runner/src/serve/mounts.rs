//! Further handlers, each under a path of its own.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::future::join_all;
use mcp_core::{Endpoint, EndpointConfig, Error, Handler, Outline};
use mcp_transport_http::{HttpConfig, StreamableHttp};
use mcp_transport_sse::LegacySse;
use tokio::sync::OnceCell;

use super::store;

type Adjust = Box<dyn Fn(HttpConfig) -> HttpConfig + Send + Sync>;

/// Handlers that [`Serve`](crate::Serve::mounts) offers over HTTP beside its own, each at `PATH/mcp` and
/// `PATH/sse`. They can come and go while it runs, and clones share them.
///
/// Each gets an endpoint of its own at its first request, with the settings of the main one. So it has its
/// own sessions and limits, and a mistake in how it was set up shows only then, in the log.
///
/// ```
/// use mcp_transports::{Mounts, Serve, Server};
///
/// let mounts = Mounts::new();
/// mounts.insert("/beta", Server::new("next", "2.0.0"), |http| http.stateless(true));
/// let serve = Serve::new(Server::new("current", "1.0.0")).mounts(mounts.clone());
/// ```
#[derive(Clone, Default)]
pub struct Mounts(Arc<Mutex<BTreeMap<String, Arc<Mount>>>>);

pub(super) struct Mount {
    /// With a slash at its start and none at its end.
    pub(super) path: String,
    handler: Arc<dyn Handler>,
    adjust: Adjust,
    served: OnceCell<(StreamableHttp, LegacySse)>,
}

fn normal(path: &str) -> String {
    format!("/{}", path.trim().trim_matches('/'))
}

impl Mounts {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Serves `handler` under `path`, in place of any that is there. `adjust` gets the main HTTP settings.
    pub fn insert(
        &self,
        path: &str,
        handler: impl Handler,
        adjust: impl Fn(HttpConfig) -> HttpConfig + Send + Sync + 'static,
    ) {
        let (path, handler, adjust) = (normal(path), Arc::new(handler), Box::new(adjust));
        let mount = Mount { path: path.clone(), handler, adjust, served: OnceCell::new() };
        let old = self.table().insert(path, Arc::new(mount));
        old.into_iter().for_each(Mount::retire);
    }

    /// Ends the sessions under `path`, and says whether it was there. Running calls get the grace period.
    pub fn remove(&self, path: &str) -> bool {
        let old = self.table().remove(&normal(path));
        old.map(Mount::retire).is_some()
    }

    fn table(&self) -> MutexGuard<'_, BTreeMap<String, Arc<Mount>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The innermost that `path` is in.
    pub(super) fn find(&self, path: &str) -> Option<Arc<Mount>> {
        let table = self.table();
        let mut folders = std::iter::successors(Some(path), |it| Some(it.rsplit_once('/')?.0));
        folders.find_map(|folder| table.get(folder)).cloned()
    }

    fn all(&self) -> Vec<Arc<Mount>> {
        self.table().values().cloned().collect()
    }

    pub(super) fn outlines(&self) -> Vec<Outline> {
        self.all().iter().map(|mount| mount.handler.outline()).collect()
    }

    /// Those of the mounts that have had a request.
    pub(super) fn endpoints(&self) -> Vec<Endpoint> {
        let endpoint = |mount: &Arc<Mount>| Some(mount.served.get()?.0.guard().endpoint().clone());
        self.all().iter().filter_map(endpoint).collect()
    }

    pub(super) async fn shutdown(self) {
        join_all(self.all().into_iter().map(Mount::shutdown)).await;
    }
}

impl Mount {
    pub(super) async fn served(
        &self,
        (endpoint, http): &(EndpointConfig, HttpConfig),
    ) -> Result<&(StreamableHttp, LegacySse), Error> {
        let start = async || {
            let (endpoint, check) =
                store::endpoint(self.handler.clone(), endpoint.clone(), &self.path)?;
            let mcp = StreamableHttp::new(endpoint, (self.adjust)(http.clone()).under(&self.path))?;
            let sse = LegacySse::new(mcp.clone());
            store::ready(check.as_ref()).await.map(|()| (mcp, sse))
        };
        self.served.get_or_try_init(|| Box::pin(start())).await
    }

    async fn shutdown(self: Arc<Self>) {
        if let Some((mcp, _)) = self.served.get() {
            mcp.guard().endpoint().shutdown().await;
        }
    }

    fn retire(self: Arc<Self>) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(self.shutdown());
        }
    }
}

impl fmt::Debug for Mounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.table().keys()).finish()
    }
}
