//! Hiding and blocking tools, prompts and resources by their names.

pub mod patterns;

use std::collections::BTreeMap;

use mcp_transports::{
    Context, Error, Handler, Method, RawJson, Reply, Request, protocol::CompleteParams,
};
use serde::Deserialize;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Tool,
    Prompt,
    Resource,
}

/// One of a server's lists.
pub struct List {
    pub method: Method,
    /// The member of a page that has its entries.
    pub member: &'static str,
    pub kind: Kind,
}

pub static LISTS: [List; 4] = [
    List { method: Method::TOOLS_LIST, member: "tools", kind: Kind::Tool },
    List { method: Method::PROMPTS_LIST, member: "prompts", kind: Kind::Prompt },
    List { method: Method::RESOURCES_LIST, member: "resources", kind: Kind::Resource },
    List {
        method: Method::RESOURCE_TEMPLATES_LIST,
        member: "resourceTemplates",
        kind: Kind::Resource,
    },
];

/// A page of a list, or any other result, with its members as they came.
pub type Page = BTreeMap<String, RawJson>;

impl Kind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Tool => "tool",
            Self::Prompt => "prompt",
            Self::Resource => "resource",
        }
    }

    /// The name, URI or template of an entry in a list.
    pub fn name_of(self, entry: &RawJson) -> Option<String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Names {
            name: Option<String>,
            uri: Option<String>,
            uri_template: Option<String>,
        }
        let names: Names = entry.parse().ok()?;
        if self == Self::Resource { names.uri.or(names.uri_template) } else { names.name }
    }
}

impl List {
    pub fn of(method: &Method) -> Option<&'static Self> {
        LISTS.iter().find(|list| list.method == *method)
    }
}

pub fn entries(page: &Page, member: &str) -> Result<Vec<RawJson>, Error> {
    let entries = page.get(member).map(RawJson::parse::<Option<_>>).transpose()?;
    Ok(entries.flatten().unwrap_or_default())
}

/// The tool, prompt or resource that a request is about.
pub fn subject(request: &Request) -> Option<(Kind, String)> {
    let kind = match *request.method() {
        Method::TOOLS_CALL => Kind::Tool,
        Method::PROMPTS_GET => Kind::Prompt,
        Method::RESOURCES_READ => Kind::Resource,
        Method::COMPLETE => {
            let reference = request.params::<CompleteParams>().ok()?.reference;
            return match reference.kind.as_str() {
                "ref/prompt" => Some((Kind::Prompt, reference.name.unwrap_or_default())),
                _ => Some((Kind::Resource, reference.uri.unwrap_or_default())),
            };
        }
        _ => return None,
    };
    Some((kind, request.name().unwrap_or_default().into_owned()))
}

#[derive(Clone, Default, PartialEq)]
pub struct Rule {
    /// A name must match a pattern of each of these lists.
    pub only: Vec<Vec<String>>,
    pub never: Vec<String>,
}

/// A rule for each kind that has one.
#[derive(Clone, Default, PartialEq)]
pub struct Filter(pub BTreeMap<Kind, Rule>);

impl Filter {
    fn hides(&self, kind: Kind, name: &str) -> bool {
        let Some(Rule { only, never }) = self.0.get(&kind) else { return false };
        let denies = |pattern: &String| match kind {
            Kind::Resource => patterns::may_match_uri(pattern, name),
            _ => patterns::matches(pattern, name),
        };
        let allows = |pattern: &String| match kind {
            Kind::Resource => patterns::must_match_uri(pattern, name),
            _ => patterns::matches(pattern, name),
        };
        never.iter().any(denies) || !only.iter().all(|list| list.iter().any(allows))
    }

    /// The kind of what `request` is about, if that is hidden.
    pub fn blocks(&self, request: &Request) -> Option<Kind> {
        if self.0.is_empty() {
            return None;
        }
        // What cannot be read cannot be judged, and a name that is no text is read as empty.
        match subject(request) {
            Some((kind, name)) if name.is_empty() => self.0.contains_key(&kind).then_some(kind),
            Some((kind, name)) => self.hides(kind, &name).then_some(kind),
            None if *request.method() == Method::COMPLETE => Some(Kind::Prompt),
            None => None,
        }
    }

    /// Passes on a request that is not [blocked](Filter::blocks), and leaves what is hidden out of its answer.
    pub async fn pass(
        &self,
        request: Request,
        cx: Context,
        next: &dyn Handler,
    ) -> Result<Reply, Error> {
        let method = request.method().clone();
        let reply = next.call(request, cx).await?;
        if method == Method::RESOURCES_READ && self.holds_a_denied_resource(&reply)? {
            return Err(Error::invalid_params("This resource holds one that is not offered here"));
        }
        let Some(list) = List::of(&method).filter(|list| self.0.contains_key(&list.kind)) else {
            return Ok(reply);
        };
        let mut page: Page = reply.parse()?;
        let mut listed = entries(&page, list.member)?;
        listed
            .retain(|entry| list.kind.name_of(entry).is_some_and(|it| !self.hides(list.kind, &it)));
        page.insert(list.member.into(), RawJson::new(&listed)?);
        Reply::new(&page)
    }

    /// A read of a folder may give all that is in it.
    fn holds_a_denied_resource(&self, reply: &Reply) -> Result<bool, Error> {
        let Some(rule) = self.0.get(&Kind::Resource) else { return Ok(false) };
        let contents = entries(&reply.parse()?, "contents")?;
        let mut uris = contents.iter().filter_map(|content| Kind::Resource.name_of(content));
        Ok(uris.any(|uri| rule.never.iter().any(|pattern| patterns::may_match_uri(pattern, &uri))))
    }
}
