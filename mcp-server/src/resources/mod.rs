//! A server's resources and resource templates: adding and listing them, and finding the one that reads a URI.
//!
//! No spelling of a URI gets past a filter. To a caller, a resource that a filter hides is not found.
//!
//! One URI has many spellings, as with percent-escapes. It is looked up by its *normal* spelling, from `uri::normal`.
//!
//! `template` has a template with its function, `paths` refuses values that would lead out of a folder, and
//! `contents` makes the reply from what a function returns.

mod contents;
mod paths;
mod template;

use std::sync::Arc;

use futures::{FutureExt, TryFutureExt};
use mcp_core::{
    BoxError, Context, Error, Request,
    listeners::MAX_URI,
    lists::{self, List},
    protocol::{JsonObject, ListResourcesResult, Resource, ResourceTemplate},
    wire::uri,
};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use self::contents::{not_found, reply_when_read};
pub(crate) use self::template::TemplateItem;
use crate::{
    catalog::{Entry, Item, Listing},
    changes::{Changes, TrialRead},
    computed::{ComputedList, SourcePage},
    filters::{Filters, Subject},
    output::ResourceOutput,
    paging::Page,
    parts::Part,
    registry::Registry,
    work::Work,
};

/// Calls the user's function. It is given the URI as the caller has spelled it.
type Start = dyn Fn(Context, &str) -> Work + Send + Sync;

/// The resources of one server.
#[derive(Clone)]
pub(crate) struct Resources {
    fixed: Arc<Registry<ResourceItem>>,
    templates: Arc<Registry<TemplateItem>>,
    /// Resources that a user's function lists for each request. They are only listed here, and a template reads them.
    computed: ComputedList<Resource>,
}

impl Resources {
    pub(crate) fn new(filters: &Filters, changes: &Arc<Changes>) -> Self {
        Self {
            fixed: Registry::new(filters, changes),
            templates: Registry::new(filters, changes),
            computed: ComputedList::new(),
        }
    }

    /// The resources that have a fixed URI.
    pub(crate) fn fixed(&self) -> &Arc<Registry<ResourceItem>> {
        &self.fixed
    }

    pub(crate) fn templates(&self) -> &Arc<Registry<TemplateItem>> {
        &self.templates
    }

    /// Whether the server declares the capability for resources.
    pub(crate) fn is_offered(&self) -> bool {
        self.fixed.is_offered() || self.templates.is_offered()
    }

    /// Adds a resource with a fixed URI.
    pub(crate) fn add<F, Fut>(&self, resource: Resource, function: F) -> Result<(), Error>
    where
        F: Fn(Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: ResourceOutput> + Send + 'static,
    {
        self.add_item(ResourceItem::new(Arc::new(resource), function))
    }

    pub(crate) fn add_item(&self, item: ResourceItem) -> Result<(), Error> {
        let resource = &*item.definition;
        let mut listing = Listing::new(&resource.uri, resource)?;
        let normal_uri = uri::normal(&resource.uri);
        if normal_uri != resource.uri {
            listing.normal_uri = Some(normal_uri);
        }
        self.fixed.add(listing, item)
    }

    pub(crate) fn add_template<P, F, Fut>(
        &self,
        definition: ResourceTemplate,
        function: F,
    ) -> Result<(), Error>
    where
        P: DeserializeOwned + JsonSchema,
        F: Fn(Context, P) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: ResourceOutput> + Send + 'static,
    {
        let text = &definition.uri_template;
        let item = TemplateItem::new(&definition, function)
            .map_err(|reason| TemplateItem::mistake(text, reason))?;
        self.templates.add(Listing::new(text, &definition)?, item)
    }

    /// Adds resources that `list` lists for each request.
    pub(crate) fn add_computed<F, Fut>(&mut self, list: F)
    where
        F: Fn(Context, Option<String>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<ListResourcesResult, BoxError>> + Send + 'static,
    {
        self.computed.add(Arc::new(move |cx, cursor| {
            list(cx, cursor)
                .map_ok(|page| SourcePage {
                    entries: page.resources,
                    next_cursor: page.next_cursor,
                })
                .boxed()
        }));
        self.fixed.expect_more();
    }

    /// Adds the computed resources of `part`, a server that is being merged into this one.
    pub(crate) fn merge_computed(&mut self, theirs: &Self, part: &Arc<Part>) {
        self.computed.merge(&theirs.computed, part);
    }

    /// Removes the resource with this URI or the template with this text, and says whether it was there.
    pub(crate) fn remove(&self, uri: &str) -> bool {
        #[cfg(feature = "skills")]
        crate::skills::remove_supporting_files(uri, &self.fixed);
        self.fixed.remove(uri) || self.templates.remove(uri)
    }

    /// Whether a resource has this URI, or a template matches it.
    pub(crate) fn serves(&self, uri: &str) -> bool {
        let normal_uri = uri::normal(uri);
        let mut templates = self.templates.catalog().entries();
        self.fixed.catalog().get_by_normal_uri(&normal_uri).is_some()
            || templates.any(|entry| entry.item.template.capture(&normal_uri).is_some())
    }

    /// Answers `resources/list`.
    pub(crate) async fn list(
        &self,
        request: &Request,
        page_size: usize,
        cx: &Context,
    ) -> Result<Page, BoxError> {
        self.computed.list_after(&self.fixed, request, page_size, cx).await
    }

    /// Starts the function that reads `uri`. Fixed URIs are tried before templates.
    pub(crate) async fn start_reading(&self, uri: &str, cx: Context) -> Result<Work, BoxError> {
        let Some(entry) = self.find_fixed(uri)? else {
            return self.start_template(uri, cx).await;
        };
        if !self.fixed.shows(&entry, None, &cx).await? {
            return Err(not_found(uri, None).into());
        }
        entry.start_in_own_server(cx, |resource, cx| Ok((resource.start)(cx, uri)))
    }

    /// The resource that is listed as `uri`, or else in another spelling of it. A URI that is too long is refused
    /// before any work is spent on it, unless it is listed exactly so.
    fn find_fixed(&self, uri: &str) -> Result<Option<Arc<Entry<ResourceItem>>>, Error> {
        let catalog = self.fixed.catalog();
        if let Some(entry) = catalog.get(uri) {
            return Ok(Some(entry));
        }
        if uri.len() > MAX_URI {
            return Err(Error::invalid_params(format!("The URI is over {MAX_URI} bytes")));
        }
        Ok(catalog.get_by_normal_uri(&uri::normal(uri)))
    }

    /// Starts the first template that matches `uri` and whose function takes the values. A URI that a filter hides
    /// is not found, although a later template may match it too.
    async fn start_template(&self, uri: &str, cx: Context) -> Result<Work, BoxError> {
        let normal_uri = uri::normal(uri);
        let spellings = uri::plain_spellings(&normal_uri);
        let mut first_refusal = None;
        for entry in self.templates.catalog().entries() {
            let Some(variables) = entry.item.template.capture(&normal_uri) else { continue };
            let values = entry.item.reader.converted(variables);
            if !self.may_read(&entry, &spellings, values.as_ref().ok(), &cx).await? {
                return Err(not_found(uri, None).into());
            }
            let started = values.and_then(|values| {
                entry.start_in_own_server(cx.clone(), |item, cx| (item.start)(cx, uri, values))
            });
            match started {
                Ok(work) => return Ok(work),
                Err(reason) => first_refusal = first_refusal.or(Some(reason)),
            }
        }
        if first_refusal.is_none() {
            self.tell_trial_read(spellings, &cx).await?;
        }
        Err(not_found(uri, first_refusal).into())
    }

    /// Whether the filters agree to each of the `spellings` of a URI that `template` matches.
    ///
    /// The function may take the URI for yet another one, as it takes `order://41.0` for `order://41`. So the URI is
    /// also written anew from the `values`, and both the filters and the caller's scopes must agree to that.
    async fn may_read(
        &self,
        template: &Entry<TemplateItem>,
        spellings: &[String],
        values: Option<&JsonObject>,
        cx: &Context,
    ) -> Result<bool, BoxError> {
        for spelling in spellings {
            if !self.templates.shows(template, Some(spelling), cx).await? {
                return Ok(false);
            }
        }
        let Some(values) = values else { return Ok(true) };
        let as_taken = template.item.template.plain_uri(values);
        if spellings.contains(&as_taken) {
            return Ok(true);
        }
        let is_shown = self.templates.shows(template, Some(&as_taken), cx).await?;
        Ok(is_shown && cx.is_permitted_to_read(&as_taken))
    }

    /// Tells a [`TrialRead`], by which a listener finds out whether its caller may hear of a change, that no resource
    /// has its URI. If the filters would hide a resource there, it is told nothing, and so takes the read as refused.
    async fn tell_trial_read(&self, spellings: Vec<String>, cx: &Context) -> Result<(), BoxError> {
        let Some(trial) = cx.extension::<TrialRead>() else { return Ok(()) };
        for spelling in spellings {
            if !self.fixed.filters().allow(Resource::new(spelling, ""), cx).await? {
                return Ok(());
            }
        }
        trial.mark_unserved();
        Ok(())
    }
}

/// A resource with a fixed URI, in the list of one server.
#[derive(Clone)]
pub(crate) struct ResourceItem {
    pub(crate) definition: Arc<Resource>,
    start: Arc<Start>,
    /// Set if the resource is a file of a skill.
    #[cfg(feature = "skills")]
    pub(crate) skill_file: Option<Arc<crate::skills::SkillFile>>,
}

impl ResourceItem {
    pub(crate) fn new<F, Fut>(definition: Arc<Resource>, function: F) -> Self
    where
        F: Fn(Context) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: ResourceOutput> + Send + 'static,
    {
        let mime_type = definition.mime_type.clone();
        Self {
            definition,
            start: Arc::new(move |cx, uri| reply_when_read(function(cx), uri, mime_type.clone())),
            #[cfg(feature = "skills")]
            skill_file: None,
        }
    }
}

impl Item for ResourceItem {
    fn list() -> &'static List {
        &lists::RESOURCES
    }

    fn subject(&self, _: Option<&str>) -> Subject {
        Subject::Resource(self.definition.clone())
    }

    #[cfg(feature = "skills")]
    fn shown_only_with(&self) -> &[Arc<Resource>] {
        self.skill_file.as_ref().map_or(&[], |file| &file.enclosing_skills)
    }

    fn copy_for_whole(&self, _: &Part) -> Self {
        self.clone()
    }
}
