//! The lists that the gateway asks a server for by itself.
//!
//! `denials` checks the rules against them, and `logins` uses one to find out whether a login is needed.

use mcp_core::lists::List;
use mcp_host::filter::Page;
use mcp_transports::{
    CallOptions, Client, Context, Error, Handler, Method, OfferKind, Reply, Request, async_trait,
    protocol::DiscoverResult,
};
use serde::{Deserialize, Serialize};

/// A way to ask a server for its lists.
#[async_trait]
pub trait OwnRequests: Sync {
    /// Whether its answers are of the modern revision.
    fn is_modern(&self) -> bool;

    /// Whether a list of event types shows what there is. A legacy caller can neither list nor follow any.
    fn can_see_events(&self) -> bool {
        true
    }

    /// One page of a list.
    async fn list(&self, list: &List, cursor: Option<String>) -> Result<Reply, Error>;

    /// Whether it declares the Skills extension, without which it must not be asked for its skills.
    async fn has_skills(&self) -> bool;
}

/// The params of a list. Reading a caller's request as these keeps only its `_meta`.
#[derive(Serialize, Deserialize)]
struct Params {
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<Page>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

/// A trial, which tests a server for no caller, asks on a connection of its own.
#[async_trait]
impl OwnRequests for Client {
    fn is_modern(&self) -> bool {
        self.server().protocol_version.is_modern()
    }

    async fn list(&self, list: &List, cursor: Option<String>) -> Result<Reply, Error> {
        let has = self.server().capabilities;
        let is_declared = match list.kind {
            OfferKind::Prompt => has.prompts.is_some(),
            OfferKind::Resource => has.resources.is_some(),
            // Some servers have tools without declaring them.
            _ => true,
        };
        // An old server may crash on it.
        if !is_declared {
            return Err(Error::method_not_found(&list.method));
        }
        let request = Request::new(list.method.clone(), &Params { meta: None, cursor })?;
        self.send(&request, CallOptions::new()).await
    }

    async fn has_skills(&self) -> bool {
        self.server().capabilities.has_skills()
    }
}

/// Asks in the name of the caller of `request`, since another may be shown other things.
pub struct AsCaller<'a> {
    pub relay: &'a dyn Handler,
    pub request: &'a Request,
    pub cx: &'a Context,
}

#[async_trait]
impl OwnRequests for AsCaller<'_> {
    fn is_modern(&self) -> bool {
        self.cx.protocol_version().is_modern()
    }

    fn can_see_events(&self) -> bool {
        self.is_modern()
    }

    async fn list(&self, list: &List, cursor: Option<String>) -> Result<Reply, Error> {
        self.ask(list.method.clone(), cursor).await
    }

    async fn has_skills(&self) -> bool {
        let description = self.ask(Method::DISCOVER, None).await.and_then(|reply| reply.parse());
        description.is_ok_and(|result: DiscoverResult| result.capabilities.has_skills())
    }
}

impl AsCaller<'_> {
    async fn ask(&self, method: Method, cursor: Option<String>) -> Result<Reply, Error> {
        let mut meta = match self.request.without_large_arguments().raw_params() {
            Some(given) => given.parse::<Params>()?.meta,
            None => None,
        };
        if let Some(meta) = &mut meta {
            // The progress of this list must not pass for that of the caller's request.
            meta.remove("progressToken");
        }
        let request = Request::new(method, &Params { meta, cursor })?;
        self.relay.call(request, self.cx.clone()).await
    }
}
