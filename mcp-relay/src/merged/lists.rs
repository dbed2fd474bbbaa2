//! What all parts have, in one list or one description.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use serde::Deserialize;
use serde_json::json;

use super::{
    LISTS, Merged, Part, SEPARATOR,
    members::{for_all, text_of, with},
};
use mcp_core::{
    Change, Context, Error, ErrorCode, Method, RawJson, Reply, Request,
    exchange::Quoted,
    protocol::{JsonObject, ServerCapabilities, Task},
    wire::{json::Members, key},
};

/// Of one part's list.
const MAX_PAGES: usize = 1000;
const MAX_BYTES: usize = 16 << 20;
/// Of the lists that are kept for one part.
const MAX_KEPT: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
    /// Those of 2025-11-25.
    Tasks,
}

type Entries = Arc<[RawJson]>;

impl List {
    pub(super) fn of(method: &Method) -> Option<Self> {
        [Self::Tools, Self::Prompts, Self::Resources, Self::Templates, Self::Tasks]
            .into_iter()
            .find(|list| list.wire().0 == *method)
    }

    /// Its method, and the member of a result that has it.
    fn wire(self) -> (Method, &'static str) {
        match self {
            Self::Tools => (Method::TOOLS_LIST, "tools"),
            Self::Prompts => (Method::PROMPTS_LIST, "prompts"),
            Self::Resources => (Method::RESOURCES_LIST, "resources"),
            Self::Templates => (Method::RESOURCE_TEMPLATES_LIST, "resourceTemplates"),
            Self::Tasks => ("tasks/list".into(), "tasks"),
        }
    }

    fn change(self) -> Option<Change> {
        match self {
            Self::Tools => Some(Change::Tools),
            Self::Prompts => Some(Change::Prompts),
            Self::Resources | Self::Templates => Some(Change::Resources),
            Self::Tasks => None,
        }
    }
}

/// The lists that have come late, each for one identity, the oldest first.
#[derive(Default)]
pub(super) struct Kept(VecDeque<(Whose, Entries)>);

type Whose = (List, Option<String>);

impl Kept {
    fn get(&self, whose: &Whose) -> Option<Entries> {
        self.0.iter().find(|(other, _)| other == whose).map(|(_, entries)| entries.clone())
    }

    /// Says whether that is news.
    fn set(&mut self, whose: &Whose, entries: Entries) -> bool {
        let old = self.get(whose).unwrap_or_default();
        let is_news = !old.iter().map(RawJson::as_str).eq(entries.iter().map(RawJson::as_str));
        self.0.retain(|(other, _)| other != whose);
        self.0.push_back((whose.clone(), entries));
        let size =
            |(_, entries): &(_, Entries)| entries.iter().map(|it| it.as_str().len()).sum::<usize>();
        while self.0.len() > MAX_KEPT || self.0.iter().map(size).sum::<usize>() > MAX_BYTES {
            self.0.pop_front();
        }
        is_news
    }
}

impl Part {
    async fn pages(&self, list: List, mut params: Members, cx: &Context) -> Result<Entries, Error> {
        let ((method, member), mut entries) = (list.wire(), Vec::new());
        let (mut cursors, mut bytes) = (BTreeSet::new(), 0);
        while cursors.len() < MAX_PAGES {
            let reply = match self.call(Request::new(method.clone(), &params)?, cx).await {
                Err(error) if error.code() == ErrorCode::METHOD_NOT_FOUND => return Ok([].into()),
                outcome => outcome?,
            };
            bytes += reply.json().as_str().len();
            if bytes > MAX_BYTES {
                break;
            }
            let page: Members = reply.parse()?;
            let listed =
                page.get(member).map(RawJson::parse::<Option<Vec<RawJson>>>).transpose()?;
            entries.extend(listed.flatten().unwrap_or_default());
            // Only the modern revision says that an empty one is a cursor too.
            let cursor = page.get("nextCursor").and_then(|it| it.parse::<String>().ok());
            match cursor.filter(|it| !it.is_empty() || cx.protocol_version().is_modern()) {
                Some(cursor) if cursors.insert(cursor.clone()) => {
                    params.set("cursor", RawJson::new(&cursor)?)
                }
                _ => return Ok(entries.into()),
            }
        }
        Err(Error::other(format!("It has over {MAX_PAGES} pages or {MAX_BYTES} bytes")))
    }
}

impl Merged {
    /// Each part's entries, as it names them.
    pub(super) async fn entries(
        &self,
        list: List,
        parts: &[Arc<Part>],
        params: &Members,
        cx: &Context,
    ) -> Vec<Entries> {
        let whose = (list, cx.caller().map(|caller| caller.id().to_owned()));
        let ask = |part: &Arc<Part>| {
            let (part, params, cx) = (part.clone(), params.clone(), cx.clone());
            async move {
                let outcome = part.pages(list, params, &cx).await;
                if let (false, Err(error)) =
                    (part.is_failing.swap(outcome.is_err(), Relaxed), &outcome)
                {
                    let (method, error) = (list.wire().0, error.to_string());
                    tracing::warn!("{method:?} leaves out {}: {}", part.name, Quoted(&error));
                }
                outcome.inspect(|entries| part.claims.lock().add(list, entries)).ok()
            }
        };
        let (state, late_for) = (self.state.clone(), whose.clone());
        let on_late = move |part: &Part, entries| {
            if let Some(index) = LISTS.iter().position(|it| Some(it) == list.change().as_ref())
                && part.kept.lock().set(&late_for, entries)
            {
                state.send_modify(|state| state.changes[index] += 1);
            }
        };
        let kept = |part: &Part| part.kept.lock().get(&whose);
        let answers = self.gather(parts, |part| kept(part).is_some(), ask, on_late).await;
        let choose = |(part, answer): (&Arc<Part>, Option<Entries>)| match (answer, kept(part)) {
            (Some(entries), Some(_)) => {
                part.kept.lock().set(&whose, entries.clone());
                entries
            }
            (answer, kept) => answer.or(kept).unwrap_or_default(),
        };
        parts.iter().zip(answers).map(choose).collect()
    }

    pub(super) async fn list(
        &self,
        list: List,
        request: Request,
        cx: &Context,
    ) -> Result<Reply, Error> {
        if list == List::Tasks && cx.session().is_none() {
            return Err(Error::method_not_found(request.method()));
        }
        if request
            .raw_params()
            .and_then(|it| text_of(&it, "cursor"))
            .is_some_and(|it| !it.is_empty())
        {
            return Err(Error::invalid_params("Invalid cursor: this list has one page"));
        }
        let (parts, mut all) = (self.parts(cx), Vec::new());
        let found = self.entries(list, &parts, &for_all(&request)?, cx).await;
        for (index, (part, entries)) in parts.iter().zip(found).enumerate() {
            let shown = |entry: &RawJson| match list {
                List::Tools | List::Prompts => {
                    with(entry, "name", &part.prefixed(&text_of(entry, "name")?)).ok()
                }
                List::Resources | List::Templates => {
                    self.unclashed(part, list, entry, &parts[..index], cx)
                }
                List::Tasks => Some(entry.clone()),
            };
            all.extend(entries.iter().filter_map(shown));
        }
        Reply::new(&BTreeMap::from([(list.wire().1, all)]))
    }

    pub(super) async fn discover(&self, request: Request, cx: &Context) -> Result<Reply, Error> {
        #[derive(Deserialize)]
        struct Found {
            instructions: Option<String>,
            #[serde(default)]
            capabilities: JsonObject,
        }
        let (parts, request) =
            (self.parts(cx), Request::new(Method::DISCOVER, &for_all(&request)?)?);
        let ask = |part: &Arc<Part>| {
            let (part, request, cx) = (part.clone(), request.clone(), cx.clone());
            async move { part.call(request, &cx).await.ok()?.parse::<Found>().ok() }
        };
        let found = self.gather(&parts, |_| false, ask, |_, _| {}).await;
        let advice = parts.iter().zip(&found).filter_map(|(part, found)| {
            let advice =
                found.as_ref()?.instructions.as_deref().filter(|it| !it.trim().is_empty())?;
            Some(format!("Of the tools and prompts named {}{SEPARATOR}*:\n{advice}", part.name))
        });
        let advice = advice.collect::<Vec<_>>().join("\n\n");

        let mut result =
            json!({"capabilities": capabilities()?, "_meta": {key::SERVER_INFO: *self.info}});
        if cx.protocol_version().is_modern() {
            result["capabilities"]["extensions"] = json!({Task::EXTENSION: {}});
        } else if found.iter().flatten().any(|it| it.capabilities.contains_key("tasks")) {
            result["capabilities"]["tasks"] =
                json!({"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}});
        }
        if !advice.is_empty() {
            result["instructions"] = advice.into();
        }
        Reply::new(&result)
    }
}

/// All that any part may come to have, since a host asks only once.
pub(super) fn capabilities() -> Result<ServerCapabilities, Error> {
    Ok(serde_json::from_str(
        r#"{"tools": {"listChanged": true}, "prompts": {"listChanged": true},
            "resources": {"listChanged": true, "subscribe": true}, "completions": {}, "logging": {}}"#,
    )?)
}
