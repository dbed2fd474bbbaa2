//! From a method to what answers it.

use futures::future::Either;
use mcp_core::async_trait;
use serde_json::value::{RawValue, to_raw_value};

use super::{Server, Started, Work, failures::is_failure, prompts, resources, tools};
use mcp_core::{
    BoxError, Context, EndpointHandle, Error, ErrorKind, Handler, Method, Notification, Outline,
    Reply, Request,
    exchange::Quoted,
    protocol::{
        CacheScope, CallToolResult, DiscoverResult, JsonObject, ListCapability, ServerCapabilities,
    },
    routing::routed_by,
    schema::replies,
    wire::json::Members,
};

/// Which lists the server has.
pub(super) struct Offered {
    pub(super) tools: bool,
    pub(super) prompts: bool,
    pub(super) resources: bool,
}

#[async_trait]
impl Handler for Server {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        // A wrapper that does not pass `attach` on must not hide the mistake.
        self.check()?;
        let route = |request, cx| self.route(&request, routed_by(cx, self.as_router()));
        let outcome = cx.nest(&self.0.info.name, request.clone(), route).await;
        outcome.or_else(|error| self.fail(&request, error))
    }

    async fn notify(&self, notification: Notification, cx: Context) {
        let method = notification.method();
        let Some(function) = self.0.notifications.get(method.as_str()) else { return };
        let run = |request, cx| async move {
            Ok(function(routed_by(cx, self.as_router()), &request)?.await?)
        };
        let outcome = match Request::new(method.clone(), &notification.raw_params()) {
            Ok(request) => cx.nest(&self.0.info.name, request, run).await,
            Err(error) => Err(error),
        };
        if let Err(error) = outcome
            && error.kind() != ErrorKind::Cancelled
        {
            tracing::warn!("{method:?} failed: {}", Quoted(&error.to_string()));
        }
    }

    fn attach(&self, endpoint: &EndpointHandle) -> Result<(), Error> {
        self.check()?;
        self.check_tools()?;
        endpoint.store().inspect(|store| self.share_changes(store));
        Ok(())
    }

    fn outline(&self) -> Outline {
        self.make_outline()
    }
}

impl Server {
    fn check(&self) -> Result<(), Error> {
        let mistake = self.0.mistake.as_ref().or(self.0.state.mistake());
        mistake.map_or(Ok(()), |mistake| Err(Error::new(ErrorKind::Config, mistake)))
    }

    /// A tool's failure is a result, which the model reads.
    #[cold]
    fn fail(&self, request: &Request, error: Error) -> Result<Reply, Error> {
        let what = || match request.name() {
            Some(name) => format!("{:?} of {}", request.method(), Quoted(&name)),
            None => format!("{:?}", request.method()),
        };
        let error = self.report(error, what);
        if *request.method() != Method::TOOLS_CALL || !is_failure(&error) {
            return Err(error);
        }
        Ok(self.0.signature.sign(replies::tool_result(&CallToolResult::error(error.to_string()))?))
    }

    pub(super) fn offered(&self) -> Offered {
        let shared = &self.0.shared;
        Offered {
            tools: shared.tools.is_offered(),
            prompts: shared.prompts.is_offered(),
            resources: shared.resources.is_offered() || shared.templates.is_offered(),
        }
    }

    /// The future holds neither the request nor the context, which keeps it small.
    fn route(
        &self,
        request: &Request,
        cx: Context,
    ) -> impl Future<Output = Result<Reply, Error>> + use<'_> {
        let work = self.start(request, cx);
        async move {
            match work?.await.map_err(Error::from) {
                Ok(reply) => Ok(self.0.signature.sign(reply)),
                // Another server's code would mislead our caller.
                Err(error) if error.kind() == ErrorKind::Peer => {
                    Err(Error::other(&error).with_source(error))
                }
                Err(error) => Err(error),
            }
        }
    }

    fn start(&self, request: &Request, cx: Context) -> Result<Started, Error> {
        if *request.method() == Method::TOOLS_CALL && self.0.shared.tools.is_offered() {
            return self.call_tool(request, cx);
        }
        self.start_other(request, cx).map(Either::Right)
    }

    fn start_other(&self, request: &Request, cx: Context) -> Result<Work, Error> {
        let has = self.offered();
        let method = request.method();
        match *method {
            Method::PROMPTS_GET if has.prompts => self.get_prompt(request, &cx),
            Method::RESOURCES_READ if has.resources => self.read_resource(request, &cx),
            Method::COMPLETE if has.prompts || has.resources => self.complete(request, &cx),
            Method::LISTEN => self.listen(request, cx),
            _ => match self.0.methods.get(method.as_str()) {
                Some(function) => function(cx, request),
                None => {
                    let (server, request) = (self.clone(), request.clone());
                    Ok(Box::pin(async move { server.describe(&request, &cx).await }))
                }
            },
        }
    }

    /// Answers the methods that say what the server has.
    async fn describe(&self, request: &Request, cx: &Context) -> Result<Reply, BoxError> {
        let has = self.offered();
        let computed = &self.0.computed;
        let (reply, is_personal) = match *request.method() {
            Method::DISCOVER => (self.discover()?, false),
            Method::TOOLS_LIST if has.tools => self.list::<tools::Item>(request, cx).await?,
            Method::PROMPTS_LIST if has.prompts => {
                self.list_with::<prompts::Item, _>(&computed.prompts, request, cx).await?
            }
            Method::RESOURCES_LIST if has.resources => {
                self.list_with::<resources::Item, _>(&computed.resources, request, cx).await?
            }
            Method::RESOURCE_TEMPLATES_LIST if has.resources => {
                self.list::<resources::TemplateItem>(request, cx).await?
            }
            _ => return Err(Error::method_not_found(request.method()).into()),
        };
        let Some((ttl, scope)) = self.0.cache else { return Ok(reply) };
        let ttl = to_raw_value(&ttl.as_millis().try_into().unwrap_or(u32::MAX))?;
        let scope = to_raw_value(&if is_personal { CacheScope::Private } else { scope })?;
        let mut result: Members<&RawValue> =
            mcp_core::wire::allowance::from_str(reply.json().as_str())?;
        result.set("ttlMs", &ttl);
        result.set("cacheScope", &scope);
        Ok(Reply::new(&result)?)
    }

    pub(super) fn capabilities(&self) -> ServerCapabilities {
        let (has, list) = (self.offered(), || ListCapability::new().list_changed(true));
        let mut capabilities = self.0.declared.clone().logging(JsonObject::new());
        capabilities.tools = has.tools.then(list);
        capabilities.prompts = has.prompts.then(list);
        capabilities.resources = has.resources.then(|| list().subscribe(true));
        capabilities.completions = (!self.0.completers.is_empty()).then(JsonObject::new);
        capabilities
    }

    fn discover(&self) -> Result<Reply, Error> {
        let mut result = DiscoverResult::new(self.capabilities()).server_info(&self.0.info);
        result.instructions.clone_from(&self.0.instructions);
        Reply::new(&result)
    }
}
