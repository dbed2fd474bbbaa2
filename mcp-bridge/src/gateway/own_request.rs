//! The lists that the gateway asks a server for by itself.

use mcp_transports::{
    CallOptions, Client, Context, Error, Handler, RawJson, Reply, Request, async_trait,
};
use serde::{Deserialize, Serialize};

use crate::filter::{Kind, List, Page};

#[async_trait]
pub trait OwnRequests: Sync {
    /// One page.
    async fn list(&self, list: &List, cursor: Option<String>) -> Result<Reply, Error>;
}

#[derive(Default, Serialize, Deserialize)]
struct Params {
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<Page>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

/// For a trial.
#[async_trait]
impl OwnRequests for Client {
    async fn list(&self, list: &List, cursor: Option<String>) -> Result<Reply, Error> {
        let has = self.server().capabilities;
        let is_declared = match list.kind {
            Kind::Tool => true,
            Kind::Prompt => has.prompts.is_some(),
            Kind::Resource => has.resources.is_some(),
        };
        // An old server may crash on it.
        if !is_declared {
            return Err(Error::method_not_found(&list.method));
        }
        let request = Request::new(list.method.clone(), &Params { meta: None, cursor })?;
        self.send(&request, CallOptions::new()).await
    }
}

/// In the name of the caller of `request`, since another may be shown other things.
pub struct AsCaller<'a> {
    pub relay: &'a dyn Handler,
    pub request: &'a Request,
    pub cx: &'a Context,
}

#[async_trait]
impl OwnRequests for AsCaller<'_> {
    async fn list(&self, list: &List, cursor: Option<String>) -> Result<Reply, Error> {
        let given = self.request.raw_params().as_ref().map(RawJson::parse::<Params>).transpose()?;
        let mut meta = given.unwrap_or_default().meta;
        if let Some(meta) = &mut meta {
            meta.remove("progressToken");
        }
        let request = Request::new(list.method.clone(), &Params { meta, cursor })?;
        self.relay.call(request, self.cx.clone()).await
    }
}
