//! Registering and reading resources.

use std::sync::Arc;

use futures::FutureExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{
    ResourceOutput, Server, Shared, Work,
    catalog::{Catalog, Entry, Listing},
    output::{Found, IntoResult},
    parts::{Kind, Part},
    required_name,
    template::Template,
};
use crate::{
    Change, Context, Error, Reply, Request,
    call::listeners::MAX_URI,
    exchange::Quoted,
    protocol::{JsonObject, Resource, ResourceParams, ResourceTemplate},
    schema::TextArguments,
    wire::uri,
};

type Read = dyn Fn(Context, &str) -> Work + Send + Sync;
type Start = dyn Fn(Context, &str, JsonObject) -> Result<Work, String> + Send + Sync;

pub(super) struct Item(Box<Read>);

pub(super) struct TemplateItem {
    template: Arc<Template>,
    start: Box<Start>,
}

impl Kind for Item {
    const CHANGE: Change = Change::Resources;
    const HAS_PREFIX: bool = false;

    fn catalog(shared: &Shared) -> &Catalog<Self> {
        &shared.resources
    }

    fn through(entry: Arc<Entry<Self>>, part: Part) -> Self {
        Self(Box::new(move |cx, uri| part.server.mapping(entry.item.0(part.context(cx), uri))))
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
    const CHANGE: Change = Change::Resources;
    const HAS_PREFIX: bool = false;

    fn catalog(shared: &Shared) -> &Catalog<Self> {
        &shared.templates
    }

    fn through(entry: Arc<Entry<Self>>, part: Part) -> Self {
        let template = entry.item.template.clone();
        let start = move |cx, uri: &str, variables| {
            Ok(part.server.mapping((entry.item.start)(part.context(cx), uri, variables)?))
        };
        Self { template, start: Box::new(start) }
    }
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
    pub fn resource<F, Fut>(self, resource: Resource, function: F) -> Self
    where
        F: Fn(Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: ResourceOutput> + Send + 'static,
    {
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
    /// Values are percent-decoded, so any of them can hold `/` or `..`: check one before it becomes
    /// part of a path. Fixed URIs are tried first, and then templates in their order.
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
    pub fn resource_template<P, F, Fut>(self, template: ResourceTemplate, function: F) -> Self
    where
        P: DeserializeOwned + JsonSchema,
        F: Fn(Context, P) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: ResourceOutput> + Send + 'static,
    {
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
        self.0.shared.add(Listing::new(&resource.uri, &resource)?, Item(Box::new(start)))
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
        let reader = TextArguments::of::<P>().map_err(mistake)?;
        let is_list = |name: &str| {
            reader.fields.iter().any(|it| it.name == name && it.schema["type"] == "array")
        };
        let template = Template::parse(text, is_list).map_err(mistake)?;
        if let Some(field) = reader.fields.iter().find(|it| it.required && !template.has(&it.name))
        {
            return Err(mistake(format!("has no variable for the field {:?}", field.name)));
        }
        let format = listing.mime_type.clone();
        let start = move |cx, uri: &str, variables| {
            Ok(read(function(cx, reader.read(variables)?), uri, format.clone()))
        };
        let item = TemplateItem { template: Arc::new(template), start: Box::new(start) };
        self.0.shared.add(Listing::new(text, &listing)?, item)
    }

    /// Removes the resource with this URI or the template with this text, tells listeners, and says
    /// whether it was there.
    pub fn remove_resource(&self, uri: &str) -> bool {
        self.0.shared.remove::<Item>(uri) || self.0.shared.remove::<TemplateItem>(uri)
    }

    pub(super) fn read_resource(&self, request: &Request, cx: &Context) -> Result<Work, Error> {
        let uri = required_name(request, "uri")?;
        cx.check_state()?;
        if let Some(entry) = self.0.shared.resources.get(&uri) {
            return Ok(entry.item.0(cx.clone(), &uri));
        }
        if uri.len() > MAX_URI {
            return Err(Error::invalid_params(format!("The URI is over {MAX_URI} bytes")));
        }
        let normal = uri::normal(&uri);
        if let Some(entry) = self.listed_as(&normal) {
            return Ok(entry.item.0(cx.clone(), &uri));
        }
        let mut first_reason = None;
        for entry in self.0.shared.templates.after(0) {
            let Some(variables) = entry.item.template.capture(&normal) else { continue };
            match (entry.item.start)(cx.clone(), &uri, variables) {
                Ok(work) => return Ok(work),
                Err(reason) => _ = first_reason.get_or_insert(reason),
            }
        }
        Err(not_found(&uri, first_reason))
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
