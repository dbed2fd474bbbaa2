//! Lists of resources and prompts that are computed for each request. They follow the registered entries.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures::{FutureExt, future::BoxFuture};
use serde::Serialize;

use super::{
    Server,
    catalog::stale,
    filters::{Filtered, Subject},
    parts::Part,
};
use mcp_core::{
    BoxError, Change, Context, RawJson, Reply, Request,
    protocol::{
        GetPromptParams, GetPromptResult, ListParams, ListPromptsResult, ListResourcesResult,
        Prompt, Resource,
    },
    wire::json::Members,
};

type Outcome<T> = BoxFuture<'static, Result<T, BoxError>>;
/// Gives the page at a cursor, and the cursor of the next.
pub(super) type Source<T> =
    Arc<dyn Fn(Context, Option<String>) -> Outcome<(Vec<T>, Option<String>)> + Send + Sync>;
type Getter =
    Arc<dyn Fn(Context, GetPromptParams) -> Outcome<Option<GetPromptResult>> + Send + Sync>;

#[derive(Clone, Default)]
pub(super) struct Computed {
    pub(super) resources: Vec<Source<Resource>>,
    pub(super) prompts: Vec<Source<Prompt>>,
    getters: Vec<Getter>,
}

/// An entry of a list that can be computed.
pub(super) trait Computable: Clone + Serialize + Send + Sync + 'static {
    fn subject(entry: Arc<Self>) -> Subject;

    /// Gives a part's entry the name that it has in the whole.
    fn rename(&mut self, _part: &Part) {}
}

impl Computable for Resource {
    fn subject(resource: Arc<Self>) -> Subject {
        Subject::Resource(resource)
    }
}

impl Computable for Prompt {
    fn subject(prompt: Arc<Self>) -> Subject {
        Subject::Prompt(prompt)
    }

    fn rename(&mut self, part: &Part) {
        self.name = part.name(&self.name);
    }
}

/// A part's source, as the whole has it.
fn source_through<T: Computable>(source: &Source<T>, part: &Part) -> Source<T> {
    let source = source.clone();
    let part = part.clone();
    Arc::new(move |cx, cursor| {
        let cx = part.context(cx);
        let page = source(cx.clone(), cursor);
        let own = part.clone();
        part.server.mapping(Box::pin(async move {
            let (entries, next) = page.await?;
            let mut entries = own.server.keep_allowed(entries, T::subject, &cx).await?;
            for entry in &mut entries {
                entry.rename(&own);
            }
            Ok((entries, next))
        }))
    })
}

/// What gets any of a part's computed prompts for the whole.
fn getter_through(part: &Part) -> Getter {
    let part = part.clone();
    Arc::new(move |cx, mut params| {
        let Some(name) = params.name.strip_prefix(&part.prefix) else {
            return std::future::ready(Ok(None)).boxed();
        };
        params.name = name.into();
        let cx = part.context(cx);
        let server = part.server.clone();
        part.server.mapping(Box::pin(async move { server.ask_getters(params, &cx).await }))
    })
}

impl Computed {
    pub(super) fn take(&mut self, theirs: &Self, part: &Part) {
        self.resources.extend(theirs.resources.iter().map(|source| source_through(source, part)));
        self.prompts.extend(theirs.prompts.iter().map(|source| source_through(source, part)));
        if !theirs.getters.is_empty() {
            self.getters.push(getter_through(part));
        }
    }
}

impl Server {
    /// Lists resources that differ by caller or are too many to register, such as the rows of a table.
    /// `list` is given the `next_cursor` that it has returned before, or whatever a caller has made up. A
    /// [template](Server::resource_template) reads them, for any caller that [the filters](Server::filter_resources)
    /// and its own function let through.
    ///
    /// ```
    /// use mcp_transports::{Server, protocol::{ListResourcesResult, Resource}};
    ///
    /// let server = Server::new("s", "1").list_resources(|_cx, cursor| async move {
    ///     let first: u32 = cursor.map_or(Ok(0), |it| it.parse())?;
    ///     let rows = (first..1000).take(100).map(|id| Resource::new(format!("rows://{id}"), "row"));
    ///     let mut page = ListResourcesResult::new(rows.collect::<Vec<_>>());
    ///     page.next_cursor = (first < 900).then(|| (first + 100).to_string());
    ///     Ok(page)
    /// });
    /// ```
    pub fn list_resources<F, Fut>(mut self, list: F) -> Self
    where
        F: Fn(Context, Option<String>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<ListResourcesResult, BoxError>> + Send + 'static,
    {
        let source = move |cx, cursor| {
            list(cx, cursor).map(|page| page.map(|it| (it.resources, it.next_cursor))).boxed()
        };
        self.settings().computed.resources.push(Arc::new(source));
        self.expecting(Change::Resources)
    }

    /// Lists prompts as [`Server::list_resources`] does resources. `get` is asked for each prompt that is
    /// not registered, and returns `None` for one that this caller does not have.
    ///
    /// ```
    /// use mcp_transports::{Server, protocol::{GetPromptResult, ListPromptsResult, Prompt, PromptMessage}};
    ///
    /// let server = Server::new("s", "1").list_prompts(
    ///     |cx, _cursor| async move {
    ///         Ok(ListPromptsResult::new(Vec::from_iter(cx.caller().map(|_| Prompt::new("me")))))
    ///     },
    ///     |cx, asked| async move {
    ///         let caller = cx.caller().filter(|_| asked.name == "me");
    ///         Ok(caller.map(|it| GetPromptResult::new([PromptMessage::user(format!("I am {}", it.id()))])))
    ///     },
    /// );
    /// ```
    pub fn list_prompts<L, LFut, G, GFut>(mut self, list: L, get: G) -> Self
    where
        L: Fn(Context, Option<String>) -> LFut + Send + Sync + 'static,
        LFut: Future<Output = Result<ListPromptsResult, BoxError>> + Send + 'static,
        G: Fn(Context, GetPromptParams) -> GFut + Send + Sync + 'static,
        GFut: Future<Output = Result<Option<GetPromptResult>, BoxError>> + Send + 'static,
    {
        let source = move |cx, cursor| {
            list(cx, cursor).map(|page| page.map(|it| (it.prompts, it.next_cursor))).boxed()
        };
        let computed = &mut self.settings().computed;
        computed.prompts.push(Arc::new(source));
        computed.getters.push(Arc::new(move |cx, params| get(cx, params).boxed()));
        self.expecting(Change::Prompts)
    }

    pub(super) async fn get_computed_prompt(
        &self,
        request: &Request,
        cx: &Context,
    ) -> Result<Option<GetPromptResult>, BoxError> {
        if self.0.computed.getters.is_empty() {
            return Ok(None);
        }
        self.ask_getters(request.params()?, cx).await
    }

    async fn ask_getters(
        &self,
        params: GetPromptParams,
        cx: &Context,
    ) -> Result<Option<GetPromptResult>, BoxError> {
        if !self.allows(Subject::Prompt(Arc::new(Prompt::new(&params.name))), cx).await? {
            return Ok(None);
        }
        for get in &self.0.computed.getters {
            if let Some(result) = get(cx.clone(), params.clone()).await? {
                return Ok(Some(result));
            }
        }
        Ok(None)
    }

    /// One page, and whether the list can differ by caller. It goes on from source to source until one has more,
    /// since some hosts read one page only.
    pub(super) async fn list_with<I: Filtered, T: Computable>(
        &self,
        sources: &[Source<T>],
        request: &Request,
        cx: &Context,
    ) -> Result<(Reply, bool), BoxError> {
        if sources.is_empty() {
            return self.list::<I>(request, cx).await;
        }
        let catalog = I::catalog(&self.0.shared);
        let marked = format!("{}@", catalog.plural);
        let cursor = request
            .params::<ListParams>()?
            .cursor
            .and_then(|it| String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(it).ok()?).ok());
        let (mut entries, first, mut cursor) =
            match cursor.as_ref().and_then(|it| it.strip_prefix(&marked)?.split_once(':')) {
                Some((source, cursor)) => {
                    let source = source.parse().ok().filter(|it| *it < sources.len());
                    (Vec::new(), source.ok_or_else(stale)?, Some(cursor.to_owned()))
                }
                None => {
                    let (registered, _) = self.list::<I>(request, cx).await?;
                    let page: Members = registered.parse()?;
                    match page.get(catalog.plural).filter(|_| page.get("nextCursor").is_none()) {
                        Some(last) => (last.parse::<Vec<RawJson>>()?, 0, None),
                        None => return Ok((registered, true)),
                    }
                }
            };
        let mut page = Members::default();
        for (number, source) in sources.iter().enumerate().skip(first) {
            let (more, next) = source(cx.clone(), cursor.take()).await?;
            for entry in self.keep_allowed(more, T::subject, cx).await? {
                entries.push(RawJson::new(&entry)?);
            }
            if let Some(next) = next {
                page.set(
                    "nextCursor",
                    RawJson::new(
                        &BASE64_URL_SAFE_NO_PAD.encode(format!("{marked}{number}:{next}")),
                    )?,
                );
                break;
            }
        }
        page.set(catalog.plural, RawJson::new(&entries)?);
        Ok((Reply::new(&page)?, true))
    }
}
