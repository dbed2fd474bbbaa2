//! Registering and reading resources.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use futures::FutureExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{
    ResourceOutput, Server, Shared, Work,
    catalog::{Catalog, Entry, Listing},
    changes::Unserved,
    filters::{Filtered, Guards, Subject},
    output::{Found, IntoResult},
    parts::{Kind, Part},
    paths, required_name,
};
use mcp_core::{
    BoxError, Change, Context, Error, OfferKind, Reply, Request,
    exchange::Quoted,
    listeners::MAX_URI,
    protocol::{JsonObject, Resource, ResourceParams, ResourceTemplate},
    schema::TextArguments,
    uri_template::Template,
    wire::uri,
};

type Read = dyn Fn(Context, &str) -> Work + Send + Sync;
type Start = dyn Fn(Context, &str, JsonObject) -> Result<Work, String> + Send + Sync;

pub(super) struct Item {
    resource: Arc<Resource>,
    guards: Arc<Guards>,
    part: Option<(Part, Arc<Entry<Item>>)>,
    read: Box<Read>,
}

pub(super) struct TemplateItem {
    pub(super) template: Arc<Template>,
    reader: Arc<TextArguments>,
    /// What filters see of it, with its text for a URI.
    as_resource: Arc<Resource>,
    guards: Arc<Guards>,
    part: Option<(Part, Arc<Entry<TemplateItem>>)>,
    start: Box<Start>,
}

impl Kind for Item {
    const KIND: OfferKind = OfferKind::Resource;
    const CHANGE: Change = Change::Resources;
    const HAS_PREFIX: bool = false;

    fn catalog(shared: &Shared) -> &Catalog<Self> {
        &shared.resources
    }

    fn through(entry: Arc<Entry<Self>>, part: Part) -> Self {
        Self {
            resource: entry.item.resource.clone(),
            guards: part.guards.clone(),
            part: Some((part.clone(), entry.clone())),
            read: Box::new(move |cx, uri| {
                part.server.mapping((entry.item.read)(part.context(cx), uri))
            }),
        }
    }

    fn note(shared: &Shared, listed: &str, is_added: bool) {
        let (normal, mut spellings) = (uri::normal(listed), shared.spellings.lock());
        if !is_added {
            spellings.retain(|_, other| other != listed);
        } else if normal != listed {
            spellings.insert(normal, listed.into());
        }
    }
}

impl Kind for TemplateItem {
    const KIND: OfferKind = OfferKind::Resource;
    const CHANGE: Change = Change::Resources;
    const HAS_PREFIX: bool = false;

    fn catalog(shared: &Shared) -> &Catalog<Self> {
        &shared.templates
    }

    fn through(entry: Arc<Entry<Self>>, part: Part) -> Self {
        Self {
            template: entry.item.template.clone(),
            reader: entry.item.reader.clone(),
            as_resource: entry.item.as_resource.clone(),
            guards: part.guards.clone(),
            part: Some((part.clone(), entry.clone())),
            start: Box::new(move |cx, uri, variables| {
                Ok(part.server.mapping((entry.item.start)(part.context(cx), uri, variables)?))
            }),
        }
    }
}

impl Filtered for Item {
    fn guards(&self) -> &Guards {
        &self.guards
    }

    fn in_part(&self) -> Option<(&Part, &Self)> {
        self.part.as_ref().map(|(part, entry)| (part, &entry.item))
    }

    fn subject(&self, _: Option<&str>) -> Subject {
        Subject::Resource(self.resource.clone())
    }
}

impl Filtered for TemplateItem {
    fn guards(&self) -> &Guards {
        &self.guards
    }

    fn in_part(&self) -> Option<(&Part, &Self)> {
        self.part.as_ref().map(|(part, entry)| (part, &entry.item))
    }

    fn subject(&self, uri: Option<&str>) -> Subject {
        let mut resource = self.as_resource.clone();
        if let Some(uri) = uri {
            Arc::make_mut(&mut resource).uri = uri.into();
        }
        Subject::Resource(resource)
    }
}

fn as_resource(template: ResourceTemplate) -> Resource {
    let mut resource = Resource::new(template.uri_template, template.name);
    resource.title = template.title;
    resource.description = template.description;
    resource.mime_type = template.mime_type;
    resource.annotations = template.annotations;
    resource.meta = template.meta;
    resource
}

impl Server {
    /// Adds a resource with a fixed URI. [`ResourceOutput`] lists what its function may return.
    ///
    /// ```
    /// use mcp_transports::{Server, protocol::Resource};
    ///
    /// let terms = Resource::new("shop://terms", "terms").mime_type("text/plain");
    /// let server = Server::new("shop", "1.0.0").resource(terms, |_| async { "No refunds." });
    /// ```
    #[doc(alias = "resources/read")]
    pub fn resource<F, Fut>(mut self, resource: Resource, function: F) -> Self
    where
        F: Fn(Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: ResourceOutput> + Send + 'static,
    {
        self.own_guards();
        let added = self.add_resource(resource, function);
        self.note(added)
    }

    /// Adds the resources whose URIs match a template, such as `notes://{user}/{+path}{?limit}`.
    /// The variables fill the fields of a struct, and are parsed for those that are not text.
    ///
    /// | Expression | Matches |
    /// |---|---|
    /// | `{name}` | one segment, or part of one |
    /// | `{+name}`, `{name*}` | any number of segments |
    /// | `{/a,b}`, `{/path*}`, `{.format}`, `{;a}`, `{#part}` | optional parts that start with that sign |
    /// | `{?a,b}`, `{&c}` | optional parameters of the query, in any order |
    /// | `{name:2}` | up to that many characters |
    ///
    /// A field that is a `Vec` takes the items of `a,b`, of `{/path*}`, or of a repeated parameter.
    /// Fixed URIs are tried first, and then templates in their order.
    ///
    /// Values are percent-decoded. One that would lead out of a folder on any platform is refused: it has a `..`
    /// segment or a NUL, or starts with `/`, `\` or a drive. A field that is no path, or that you check yourself,
    /// takes those too with `#[schemars(extend("x-any-path" = true))]`.
    ///
    /// ```
    /// use mcp_transports::{Server, protocol::ResourceTemplate};
    ///
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Order {
    ///     id: u32,
    /// }
    ///
    /// let orders = ResourceTemplate::new("shop://orders/{id}", "orders");
    /// let server = Server::new("shop", "1.0.0").resource_template(orders, |_, order: Order| async move {
    ///     (order.id < 100).then_some("Shipped") // `None` is "not found"
    /// });
    /// ```
    #[doc(alias("RFC 6570", "URI template"))]
    pub fn resource_template<P, F, Fut>(mut self, template: ResourceTemplate, function: F) -> Self
    where
        P: DeserializeOwned + JsonSchema,
        F: Fn(Context, P) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: ResourceOutput> + Send + 'static,
    {
        self.own_guards();
        let added = self.add_resource_template(template, function);
        self.note(added)
    }

    /// Adds a resource while the server runs, and tells listeners.
    pub fn add_resource<F, Fut>(&self, resource: Resource, function: F) -> Result<(), Error>
    where
        F: Fn(Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: ResourceOutput> + Send + 'static,
    {
        let format = resource.mime_type.clone();
        let start = move |cx, uri: &str| read(function(cx), uri, format.clone());
        let listing = Listing::new(&resource.uri, &resource)?;
        let guards = self.0.guards.0.clone();
        let item = Item { resource: Arc::new(resource), guards, part: None, read: Box::new(start) };
        self.0.shared.add(listing, item)
    }

    /// Adds a resource template while the server runs, and tells listeners.
    pub fn add_resource_template<P, F, Fut>(
        &self,
        listing: ResourceTemplate,
        function: F,
    ) -> Result<(), Error>
    where
        P: DeserializeOwned + JsonSchema,
        F: Fn(Context, P) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: ResourceOutput> + Send + 'static,
    {
        let (templates, text) = (&self.0.shared.templates, &listing.uri_template);
        let mistake = |reason| templates.mistake(text, reason);
        let reader = Arc::new(TextArguments::of::<P>().map_err(mistake)?);
        let is_list = |name: &str| {
            reader.fields.iter().any(|it| it.name == name && it.schema["type"] == "array")
        };
        let template = Template::parse(text, is_list).map_err(mistake)?;
        if let Some(field) = reader.fields.iter().find(|it| it.required && !template.has(&it.name))
        {
            return Err(mistake(format!("has no variable for the field {:?}", field.name)));
        }
        let format = listing.mime_type.clone();
        let parser = reader.clone();
        let start = move |cx, uri: &str, values| {
            paths::check(&values, &parser.fields)?;
            Ok(read(function(cx, parser.parse(values)?), uri, format.clone()))
        };
        let item = TemplateItem {
            template: Arc::new(template),
            reader,
            as_resource: Arc::new(as_resource(listing.clone())),
            guards: self.0.guards.0.clone(),
            part: None,
            start: Box::new(start),
        };
        self.0.shared.add(Listing::new(text, &listing)?, item)
    }

    /// Removes the resource with this URI or the template with this text, tells listeners, and says
    /// whether it was there.
    pub fn remove_resource(&self, uri: &str) -> bool {
        self.0.shared.remove::<Item>(uri) || self.0.shared.remove::<TemplateItem>(uri)
    }

    pub(super) fn read_resource(&self, request: &Request, cx: &Context) -> Result<Work, Error> {
        let uri = required_name(request, "uri")?.into_owned();
        cx.check_state()?;
        let server = self.clone();
        let cx = cx.clone();
        Ok(Box::pin(async move { server.start_reading(&uri, cx).await?.await }))
    }

    /// A URI that a filter hides is not found, although a later template may match it too.
    async fn start_reading(&self, uri: &str, cx: Context) -> Result<Work, BoxError> {
        let listed = self.0.shared.resources.get(uri);
        if listed.is_none() && uri.len() > MAX_URI {
            return Err(Error::invalid_params(format!("The URI is over {MAX_URI} bytes")).into());
        }
        if let Some(entry) = listed.or_else(|| self.listed_as(&uri::normal(uri))) {
            if !self.is_shown(&entry.item, None, &cx).await? {
                return Err(not_found(uri, None).into());
            }
            return Ok((entry.item.read)(cx, uri));
        }
        let normal = uri::normal(uri);
        let spellings = uri::plain_spellings(&normal);
        let mut first_reason = None;
        for entry in self.0.shared.templates.after(0) {
            let Some(variables) = entry.item.template.capture(&normal) else { continue };
            let values = entry.item.reader.converted(variables);
            if !self.is_open(&entry.item, &spellings, values.as_ref().ok(), &cx).await? {
                return Err(not_found(uri, None).into());
            }
            match values.and_then(|values| (entry.item.start)(cx.clone(), uri, values)) {
                Ok(work) => return Ok(work),
                Err(reason) => _ = first_reason.get_or_insert(reason),
            }
        }
        if first_reason.is_none() {
            self.note_unserved(spellings, &cx).await?;
        }
        Err(not_found(uri, first_reason).into())
    }

    /// Whether the filters and the caller's scopes agree to a URI as it is spelled, and as its function takes it.
    async fn is_open(
        &self,
        item: &TemplateItem,
        spellings: &[String],
        values: Option<&JsonObject>,
        cx: &Context,
    ) -> Result<bool, BoxError> {
        let taken = values.map(|values| item.template.plain_uri(values));
        let taken = taken.filter(|taken| !spellings.contains(taken));
        for spelling in spellings.iter().chain(&taken) {
            if !self.is_shown(item, Some(spelling), cx).await? {
                return Ok(false);
            }
        }
        Ok(taken.is_none_or(|taken| cx.is_permitted_to_read(&taken)))
    }

    /// Tells a listener's trial read that no resource has its URI, unless the filters would hide one that had.
    async fn note_unserved(&self, spellings: Vec<String>, cx: &Context) -> Result<(), BoxError> {
        let Some(unserved) = cx.extension::<Arc<Unserved>>() else { return Ok(()) };
        for spelling in spellings {
            if !self.allows(Subject::Resource(Arc::new(Resource::new(spelling, ""))), cx).await? {
                return Ok(());
            }
        }
        unserved.0.store(true, Relaxed);
        Ok(())
    }

    /// Whether a resource or a template has this URI.
    pub(super) fn has_resource(&self, uri: &str) -> bool {
        let normal = uri::normal(uri);
        let mut templates = self.0.shared.templates.after(0);
        self.listed_as(&normal).is_some()
            || templates.any(|entry| entry.item.template.capture(&normal).is_some())
    }

    /// The resource whose URI is another spelling of `normal`.
    fn listed_as(&self, normal: &str) -> Option<Arc<Entry<Item>>> {
        let listed = self.0.shared.spellings.lock().get(normal).cloned();
        self.0.shared.resources.get(listed.as_deref().unwrap_or(normal))
    }
}

fn read(
    work: impl Future<Output: ResourceOutput> + Send + 'static,
    uri: &str,
    format: Option<String>,
) -> Work {
    let uri = uri.to_owned();
    let finish = move |found: Found| {
        // An empty list of contents would leave the client guessing whether the resource exists.
        let mut result =
            found.filter(|it| !it.contents.is_empty()).ok_or_else(|| not_found(&uri, None))?;
        for contents in result.contents.iter_mut().filter(|contents| contents.uri.is_empty()) {
            contents.uri.clone_from(&uri);
            contents.mime_type = format.clone().or(contents.mime_type.take());
        }
        Reply::new(&result)
    };
    work.map(move |output| Ok(finish(output.into_result()?)?)).boxed()
}

/// The endpoint knows this error by its `uri`, and gives it the legacy code where that is due.
fn not_found(uri: &str, reason: Option<String>) -> Error {
    let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
    Error::invalid_params(format!("Resource {} not found{reason}", Quoted(uri)))
        .with_data(&ResourceParams::new(uri))
}
