//! [`Server`] as a [`Handler`]: its start-up, and the way from each method to the job that answers it.
//!
//! A method whose capability the server does not declare is not found. `subscriptions/listen` is always found, and
//! the capabilities limit what it agrees to. A server that was built with a mistake fails every request.

use std::borrow::Cow;

use futures::future::Either;
use mcp_core::{
    BoxError, Context, EndpointHandle, Error, ErrorKind, Handler, Method, Notification, OfferKind,
    Outline, Reply, Request, async_trait,
    exchange::Quoted,
    lists::{EVENTS, List},
    protocol::{
        CacheScope, CallToolResult, DiscoverResult, JsonObject, ListCapability, ServerCapabilities,
    },
    routing::routed_by,
    schema::replies,
    wire::{allowance, json::Members},
};
use serde_json::value::{RawValue, to_raw_value};

use super::{ListCaching, Server, Settings};
use crate::{
    completions::Targets,
    custom_methods,
    failures::is_failure,
    work::{Started, Work},
};

#[async_trait]
impl Handler for Server {
    async fn call(&self, request: Request, cx: Context) -> Result<Reply, Error> {
        // `attach` checks these at start-up, but a handler around this one may fail to pass `attach` on.
        self.settings.check_built_right()?;
        self.settings.guard_count.check_may_answer(&self.settings.info.name)?;
        // `nest` makes this server a layer of the call. If `route` returns questions for the caller, `nest` asks them
        // and calls `route` again, and the handlers around this one do not run again.
        let outcome = cx
            .nest(&self.settings.info.name, request.clone(), |request, cx| {
                self.route(&request, routed_by(cx, self.as_router()))
            })
            .await;
        outcome.or_else(|error| self.settings.fail(&request, error))
    }

    async fn notify(&self, notification: Notification, cx: Context) {
        let method = notification.method();
        let Some(start) = self.settings.notifications.get(method) else { return };
        if let Err(error) = self.run_notification(start, &notification, cx).await
            && error.kind() != ErrorKind::Cancelled
        {
            tracing::warn!("{method:?} failed: {}", Quoted(&error.to_string()));
        }
    }

    fn attach(&self, endpoint: &EndpointHandle) -> Result<(), Error> {
        let settings = &self.settings;
        settings.check_built_right()?;
        settings.guard_count.check_knows_all(&settings.info.name)?;
        settings.parts.check_guards()?;
        settings.tools.check_all(&settings.resources)?;
        settings.events.attach(endpoint)?;

        settings.guard_count.mark_served();
        settings.parts.mark_served();
        if let Some(store) = endpoint.store() {
            settings.changes.share_through(store);
        }
        Ok(())
    }

    fn outline(&self) -> Outline {
        let Settings { info, tools, prompts, resources, events, .. } = &*self.settings;
        let mut outline = Outline::new()
            .with_server_name(&info.name)
            .with_offers(tools.registry().offers())
            .with_offers(prompts.registry().offers())
            .with_offers(resources.fixed().offers())
            .with_offers(resources.templates().offers())
            .with_offers(events.registry().offers());
        // Where a list is complete, a rule that names something which is not in it stops start-up.
        if !tools.registry().expects_more() {
            outline = outline.complete(OfferKind::Tool);
        }
        if !prompts.registry().expects_more() {
            outline = outline.complete(OfferKind::Prompt);
        }
        if !resources.fixed().expects_more() {
            outline = outline.complete(OfferKind::Resource);
        }
        if !events.registry().expects_more() {
            outline = outline.complete(OfferKind::Event);
        }
        outline
    }
}

impl Server {
    /// Answers `request`, and signs the reply with the server's name and version. The future holds neither the
    /// request nor the context, which keeps it small.
    fn route(
        &self,
        request: &Request,
        cx: Context,
    ) -> impl Future<Output = Result<Reply, Error>> + use<'_> {
        let work = self.start(request, cx);
        async move {
            match work?.await.map_err(Error::from) {
                Ok(reply) => Ok(self.settings.signature.sign(reply)),
                // A function has passed on a peer's error, whose code would mislead this server's caller.
                Err(error) if error.kind() == ErrorKind::Peer => {
                    Err(Error::other(&error).with_source(error))
                }
                Err(error) => Err(error),
            }
        }
    }

    /// Starts the work for `request`. A tool's call is kept apart, since it can often do without the box of a `Work`.
    fn start(&self, request: &Request, cx: Context) -> Result<Started, Error> {
        if *request.method() == Method::TOOLS_CALL && self.settings.offers(OfferKind::Tool) {
            let name = required_name(request, "name")?;
            return self.settings.tools.call(&name, request, cx);
        }
        self.start_other(request, cx).map(Either::Right)
    }

    /// Starts any request but a tool's call.
    fn start_other(&self, request: &Request, cx: Context) -> Result<Work, Error> {
        let settings = &self.settings;
        let has_prompts = settings.offers(OfferKind::Prompt);
        let has_resources = settings.offers(OfferKind::Resource);
        let has_completions = (has_prompts || has_resources) && !settings.completions.is_empty();
        match *request.method() {
            Method::PROMPTS_GET if has_prompts => self.get_prompt(request, cx),
            Method::RESOURCES_READ if has_resources => self.read_resource(request, cx),
            Method::COMPLETE if has_completions => self.complete(request, cx),
            Method::LISTEN => settings.changes.listen(request, &settings.capabilities(), cx),
            _ if settings.offers(OfferKind::Event) && EVENTS.used_by.contains(request.method()) => {
                settings.events.start(request, cx)
            }
            _ => match settings.methods.get(request.method()) {
                Some(start) => start(cx, request),
                None => Ok(self.describe(request, cx)),
            },
        }
    }

    fn get_prompt(&self, request: &Request, cx: Context) -> Result<Work, Error> {
        let name = required_name(request, "name")?.into_owned();
        // A request with a `requestState` continues a call that is no longer waiting, and must not start it anew.
        cx.check_state()?;
        let settings = self.settings.clone();
        let request = request.clone();
        Ok(Box::pin(async move { settings.prompts.get(&name, &request, cx).await }))
    }

    fn read_resource(&self, request: &Request, cx: Context) -> Result<Work, Error> {
        let uri = required_name(request, "uri")?.into_owned();
        cx.check_state()?;
        let settings = self.settings.clone();
        Ok(Box::pin(async move {
            let reading = settings.resources.start_reading(&uri, cx).await?;
            reading.await
        }))
    }

    fn complete(&self, request: &Request, cx: Context) -> Result<Work, Error> {
        let params = request.params()?;
        let settings = self.settings.clone();
        Ok(Box::pin(async move {
            let targets = Targets { prompts: &settings.prompts, resources: &settings.resources };
            settings.completions.complete(targets, params, cx).await
        }))
    }

    /// Answers the methods that say what the server has. Any other method is not found.
    fn describe(&self, request: &Request, cx: Context) -> Work {
        let settings = self.settings.clone();
        let request = request.clone();
        Box::pin(async move {
            if *request.method() == Method::DISCOVER {
                return settings.discover();
            }
            #[cfg(feature = "skills")]
            if request.method().is_about_skills() && settings.declared.has_skills() {
                return settings.answer_about_skills(&request, &cx).await;
            }
            settings.list(&request, &cx).await
        })
    }

    /// Runs the function of a notification. Those functions are stored like those of methods, so it is given a
    /// request.
    async fn run_notification(
        &self,
        start: &custom_methods::Start,
        notification: &Notification,
        cx: Context,
    ) -> Result<Reply, Error> {
        let request = Request::new(notification.method().clone(), &notification.raw_params())?;
        let running = cx.nest(&self.settings.info.name, request, |request, cx| async move {
            Ok(start(routed_by(cx, self.as_router()), &request)?.await?)
        });
        running.await
    }
}

impl Settings {
    /// Fails if a builder call was wrong, or if a value of the state is missing.
    fn check_built_right(&self) -> Result<(), Error> {
        if let Some(mistake) = &self.mistake {
            return Err(Error::new(ErrorKind::Config, mistake));
        }
        self.values.check_complete()
    }

    /// Logs and maps the error of `request`. A tool's failure becomes a result, which the model reads.
    #[cold]
    fn fail(&self, request: &Request, error: Error) -> Result<Reply, Error> {
        let error = self.errors.report(request, error);
        if *request.method() != Method::TOOLS_CALL || !is_failure(&error) {
            return Err(error);
        }
        let result = CallToolResult::error(error.to_string());
        Ok(self.signature.sign(replies::tool_result(&result)?))
    }

    /// Whether the server declares the capability for things of this kind.
    fn offers(&self, kind: OfferKind) -> bool {
        match kind {
            OfferKind::Tool => self.tools.registry().is_offered(),
            OfferKind::Prompt => self.prompts.registry().is_offered(),
            OfferKind::Resource => self.resources.is_offered(),
            OfferKind::Event => self.events.registry().is_offered(),
            _ => false,
        }
    }

    fn capabilities(&self) -> ServerCapabilities {
        let mut capabilities = self.declared.clone().logging(JsonObject::new());
        if self.offers(OfferKind::Tool) {
            capabilities.tools = Some(ListCapability::new().list_changed(true));
        }
        if self.offers(OfferKind::Prompt) {
            capabilities.prompts = Some(ListCapability::new().list_changed(true));
        }
        if self.offers(OfferKind::Resource) {
            capabilities.resources = Some(ListCapability::new().list_changed(true).subscribe(true));
        }
        if self.offers(OfferKind::Event) {
            capabilities = capabilities.with_events();
        }
        if !self.completions.is_empty() {
            capabilities.completions = Some(JsonObject::new());
        }
        capabilities
    }

    /// Answers `server/discover`.
    fn discover(&self) -> Result<Reply, BoxError> {
        let mut result = DiscoverResult::new(self.capabilities()).server_info(&self.info);
        result.instructions.clone_from(&self.instructions);
        self.with_cache_hints(Reply::new(&result)?, false)
    }

    /// Answers a request for a page of one of the lists that the server offers.
    async fn list(&self, request: &Request, cx: &Context) -> Result<Reply, BoxError> {
        let method = request.method();
        let is_offered = List::of(method).is_some_and(|list| self.offers(list.kind));
        let size = self.page_size;
        let page = match *method {
            Method::TOOLS_LIST if is_offered => {
                self.tools.registry().list(request, size, cx).await?
            }
            Method::PROMPTS_LIST if is_offered => self.prompts.list(request, size, cx).await?,
            Method::RESOURCES_LIST if is_offered => self.resources.list(request, size, cx).await?,
            Method::RESOURCE_TEMPLATES_LIST if is_offered => {
                self.resources.templates().list(request, size, cx).await?
            }
            // The extension's list has no hints for caches.
            Method::EVENTS_LIST if is_offered => {
                return Ok(self.events.registry().list(request, size, cx).await?.into_reply()?);
            }
            _ => return Err(Error::method_not_found(method).into()),
        };
        let is_personal = page.is_personal;
        self.with_cache_hints(page.into_reply()?, is_personal)
    }

    /// Adds the hints of `Server::cache_lists`, if there are any. A reply that can differ by caller is private.
    pub(super) fn with_cache_hints(
        &self,
        reply: Reply,
        is_personal: bool,
    ) -> Result<Reply, BoxError> {
        let Some(ListCaching { ttl, scope }) = self.list_caching else { return Ok(reply) };
        let ttl = to_raw_value(&u32::try_from(ttl.as_millis()).unwrap_or(u32::MAX))?;
        let scope = to_raw_value(&if is_personal { CacheScope::Private } else { scope })?;
        let mut result: Members<&RawValue> = allowance::from_str(reply.json().as_str())?;
        result.set("ttlMs", &ttl);
        result.set("cacheScope", &scope);
        Ok(Reply::new(&result)?)
    }
}

/// The tool, prompt or resource that a request is about, which its params have as `member`.
fn required_name<'a>(request: &'a Request, member: &str) -> Result<Cow<'a, str>, Error> {
    request
        .name()
        .ok_or_else(|| Error::invalid_params(format!("Invalid params: {member} must be a string")))
}
