//! The store that the environment names.

use futures::future::BoxFuture;
use mcp_core::{Endpoint, EndpointConfig, Error, ErrorKind, Handler};

use super::{options::Setting, owner};

/// Says whether the store can be used, once that is known.
pub(super) type StoreCheck = Box<dyn Fn() -> BoxFuture<'static, Result<(), Error>> + Send + Sync>;

/// To be awaited last, so that it covers every transport's subscriptions.
pub(super) async fn ready(check: Option<&StoreCheck>) -> Result<(), Error> {
    match check {
        Some(check) => check().await,
        None => Ok(()),
    }
}

/// Takes the default prefix for the endpoint's server, if that is the one in use. `name` tells it from others,
/// and is otherwise the name that it has for its callers, or that of the program.
pub(super) async fn claim(
    endpoint: &Endpoint,
    name: Option<String>,
) -> Result<Option<owner::Claim>, Error> {
    let has_default_prefix = Setting::from_env(&["MCP_REDIS_URL"]).is_some()
        && Setting::from_env(&["MCP_REDIS_PREFIX"]).is_none();
    let Some(store) = endpoint.store().filter(|_| has_default_prefix) else { return Ok(None) };
    let name = name.or_else(|| endpoint.outline().server_name().map(String::from)).or_else(|| {
        Some(std::env::current_exe().ok()?.file_stem()?.to_string_lossy().into_owned())
    });
    owner::claim(store.clone(), name.unwrap_or_default()).await.map(Some)
}

/// The endpoint, on Redis if `MCP_REDIS_URL` is set. That value holds a password, so it is never shown.
/// The path of a `mount` keeps its keys apart.
pub(super) fn endpoint(
    handler: impl Handler,
    config: EndpointConfig,
    mount: &str,
) -> Result<(Endpoint, Option<StoreCheck>), Error> {
    let Some(url) = Setting::from_env(&["MCP_REDIS_URL"]) else {
        return Ok((Endpoint::with_config(handler, config)?, None));
    };
    let bad =
        |error| Error::new(ErrorKind::Config, format!("Bad value for MCP_REDIS_URL: {error}"));
    #[cfg(feature = "redis")]
    {
        let prefix = Setting::from_env(&["MCP_REDIS_PREFIX"]).map_or("mcp:".into(), |it| it.value);
        let store = mcp_store_redis::RedisStore::new(&url.value, &(prefix + mount)).map_err(bad)?;
        let endpoint =
            Endpoint::with_config(handler, config.store(store.clone())).map_err(|error| {
                if error.setting() != Some("state_keys") {
                    return error;
                }
                let message = format!("{error}. With MCP_REDIS_URL, set MCP_STATE_KEY too");
                error.reworded(message)
            })?;
        let check = move || {
            let store = store.clone();
            Box::pin(async move { store.connected().await.map_err(bad) }) as _
        };
        Ok((endpoint, Some(Box::new(check))))
    }
    // Ignoring it would leave replicas that quietly share nothing.
    #[cfg(not(feature = "redis"))]
    {
        drop((url, mount));
        Err(bad("this program was built without the redis feature of mcp-transports"))
    }
}
