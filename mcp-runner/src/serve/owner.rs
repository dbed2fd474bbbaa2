//! Which server the default prefix in a store belongs to.
//!
//! Two servers under one prefix would serve each other's sessions and tasks. So the first writes its name there,
//! and one with another name does not start. An operator who sets a prefix has decided who shares it.

use std::{sync::Arc, time::Duration};

use mcp_core::{
    Error, ErrorKind,
    exchange::Quoted,
    store::{self, Store},
};
use tokio::task::JoinSet;

const KEY: &str = "server";
/// As long as a session lasts by default, since a server's records outlive it.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// Often enough that a store which evicts what is used least keeps it.
const RENEWAL: Duration = Duration::from_secs(5);

/// Keeps the name in the store, until it is dropped.
pub(super) struct Claim {
    _renewal: JoinSet<()>,
}

pub(super) async fn claim(store: Arc<dyn Store>, name: String) -> Result<Claim, Error> {
    check(&*store, &name).await?;
    let mut renewal = JoinSet::new();
    renewal.spawn(async move {
        loop {
            tokio::time::sleep(RENEWAL).await;
            // The store logs its own failures. Another server can have come only while it had lost the name.
            if let Err(error) = check(&*store, &name).await
                && error.kind() == ErrorKind::Config
            {
                return tracing::error!("{error}");
            }
        }
    });
    Ok(Claim { _renewal: renewal })
}

/// Writes the name unless one is there, and fails if that is another.
async fn check(store: &dyn Store, name: &str) -> Result<(), Error> {
    let mut written = store.load(KEY, None).await?;
    // A store that is full takes no name, and still serves the sessions that it has.
    if written.is_none()
        && matches!(store.swap(KEY, None, &store::encode(&name)?, LIFETIME).await, Ok(false))
    {
        written = store.load(KEY, None).await?;
    }
    let Some(written) = written else { return Ok(()) };
    let owner: String = store::decode(&written)?;
    if owner == name {
        return store.load(KEY, Some(LIFETIME)).await.map(drop);
    }
    let message = format!(
        "The server {} has this Redis under the default prefix, so {} would share its sessions and tasks. Give \
         this one an MCP_REDIS_PREFIX of its own, or set that to mcp: if it is the same server under a new name",
        Quoted(&owner),
        Quoted(name)
    );
    Err(Error::new(ErrorKind::Config, message))
}
