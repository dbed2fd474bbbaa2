//! Lists of resources and prompts that are computed for each request. They follow the registered entries.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures::{FutureExt, future::BoxFuture};
use serde::Serialize;

use super::{
    Server, Work,
    catalog::{Catalog, stale},
    parts::Part,
};
use crate::{
    BoxError, Change, Context, Error, RawJson, Reply, Request,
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

impl Computed {
    pub(super) fn take(&mut self, theirs: &Self, part: &Part) {
        fn through<T: 'static>(
            source: &Source<T>,
            part: &Part,
            rename: fn(&Part, &mut T),
        ) -> Source<T> {
            let (source, part) = (source.clone(), part.clone());
            Arc::new(move |cx, cursor| {
                let (page, part) = (source(part.context(cx), cursor), part.clone());
                part.server.clone().mapping(
                    page.map(move |page| {
                        let mut page = page?;
                        page.0.iter_mut().for_each(|entry| rename(&part, entry));
                        Ok(page)
                    })
                    .boxed(),
                )
            })
        }
        self.resources.extend(theirs.resources.iter().map(|it| through(it, part, |_, _| ())));
        let rename = |part: &Part, prompt: &mut Prompt| prompt.name = part.name(&prompt.name);
        self.prompts.extend(theirs.prompts.iter().map(|it| through(it, part, rename)));
        for get in &theirs.getters {
            let (get, part) = (get.clone(), part.clone());
            self.getters.push(Arc::new(move |cx, mut params| {
                let Some(name) = params.name.strip_prefix(&part.prefix) else {
                    return std::future::ready(Ok(None)).boxed();
                };
                params.name = name.into();
                part.server.mapping(get(part.context(cx), params))
            }));
        }
    }
}

impl Server {
    /// Lists resources that differ by caller or are too many to register, such as the rows of a table.
    /// `list` is given the `next_cursor` that it has returned before, or whatever a caller has made up. A
    /// [template](Server::resource_template) reads them, and must check the caller itself.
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

    pub(super) fn get_computed_prompt(
        &self,
        request: &Request,
        cx: &Context,
        unknown: Error,
    ) -> Result<Work, Error> {
        if self.0.computed.getters.is_empty() {
            return Err(unknown);
        }
        cx.check_state()?;
        let (server, cx, params) = (self.clone(), cx.clone(), request.params::<GetPromptParams>()?);
        Ok(Box::pin(async move {
            for get in &server.0.computed.getters {
                if let Some(result) = get(cx.clone(), params.clone()).await? {
                    return Ok(Reply::new(&result)?);
                }
            }
            Err(unknown.into())
        }))
    }

    /// One page. It goes on from source to source until one has more, since some hosts read one page only.
    pub(super) async fn list_with<I, T: Serialize>(
        &self,
        catalog: &Catalog<I>,
        sources: &[Source<T>],
        request: &Request,
        cx: &Context,
    ) -> Result<Reply, BoxError> {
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
                    let registered = catalog.list(request, self.0.page_size, |_| true)?;
                    if sources.is_empty() {
                        return Ok(registered);
                    }
                    let page: Members = registered.parse()?;
                    match page.get(catalog.plural).filter(|_| page.get("nextCursor").is_none()) {
                        Some(last) => (last.parse::<Vec<RawJson>>()?, 0, None),
                        None => return Ok(registered),
                    }
                }
            };
        let mut page = Members::default();
        for (number, source) in sources.iter().enumerate().skip(first) {
            let (more, next) = source(cx.clone(), cursor.take()).await?;
            more.iter().try_for_each(|entry| RawJson::new(entry).map(|it| entries.push(it)))?;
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
        Ok(Reply::new(&page)?)
    }
}
