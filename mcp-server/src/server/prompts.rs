//! Registering and getting prompts.

use std::sync::Arc;

use futures::FutureExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{
    PromptOutput, Server, Shared, Work,
    catalog::{Catalog, Entry, Listing},
    filters::{Filtered, Guards, Subject},
    output::IntoResult,
    parts::{Kind, Part},
    required_name,
};
use mcp_core::{
    Change, Context, Error, OfferKind, Reply, Request,
    exchange::Quoted,
    protocol::{JsonObject, Prompt, PromptArgument},
    schema::{Field, TextArguments},
    wire::json,
};

type Start = dyn Fn(Context, JsonObject) -> Result<Work, String> + Send + Sync;

pub(super) struct Item {
    pub(super) prompt: Arc<Prompt>,
    guards: Arc<Guards>,
    part: Option<(Part, Arc<Entry<Item>>)>,
    start: Box<Start>,
}

impl Kind for Item {
    const KIND: OfferKind = OfferKind::Prompt;
    const CHANGE: Change = Change::Prompts;
    const HAS_PREFIX: bool = true;

    fn catalog(shared: &Shared) -> &Catalog<Self> {
        &shared.prompts
    }

    fn through(entry: Arc<Entry<Self>>, part: Part) -> Self {
        let mut prompt = Prompt::clone(&entry.item.prompt);
        prompt.name = part.name(&prompt.name);
        Self {
            prompt: Arc::new(prompt),
            guards: part.guards.clone(),
            part: Some((part.clone(), entry.clone())),
            start: Box::new(move |cx, arguments| {
                Ok(part.server.mapping((entry.item.start)(part.context(cx), arguments)?))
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
        Subject::Prompt(self.prompt.clone())
    }
}

impl Server {
    /// Adds a prompt: an async function of a [`Context`] and the arguments.
    ///
    /// The arguments are a struct as for a tool, or `()`. Clients send them as text, which is parsed
    /// for fields that are numbers or booleans. [`PromptOutput`] lists what it may return.
    ///
    /// ```
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Review {
    ///     /// The code to look at.
    ///     code: String,
    /// }
    ///
    /// let server = mcp_transports::Server::new("reviews", "1.0.0")
    ///     .prompt("review", "Review code", |_, args: Review| async move { format!("Review this:\n{}", args.code) });
    /// ```
    #[doc(alias = "prompts/get")]
    pub fn prompt<A, F, Fut>(self, name: &str, description: &str, function: F) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        F: Fn(Context, A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: PromptOutput> + Send + 'static,
    {
        self.prompt_with(Prompt::new(name).description(description), function)
    }

    /// Adds a prompt that also has a title, icons or metadata.
    pub fn prompt_with<A, F, Fut>(mut self, prompt: Prompt, function: F) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        F: Fn(Context, A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: PromptOutput> + Send + 'static,
    {
        self.own_guards();
        let added = self.add_prompt(prompt, function);
        self.note(added)
    }

    /// Adds a prompt while the server runs, and tells listeners.
    pub fn add_prompt<A, F, Fut>(&self, mut prompt: Prompt, function: F) -> Result<(), Error>
    where
        A: DeserializeOwned + JsonSchema,
        F: Fn(Context, A) -> Fut + Send + Sync + 'static,
        Fut: Future<Output: PromptOutput> + Send + 'static,
    {
        let prompts = &self.0.shared.prompts;
        let reader = TextArguments::of::<A>().map_err(|it| prompts.mistake(&prompt.name, it))?;
        let listed =
            prompt.arguments.get_or_insert_with(|| reader.fields.iter().map(argument).collect());
        let required: Vec<_> = listed
            .iter()
            .filter(|it| it.required == Some(true))
            .map(|it| it.name.clone())
            .collect();
        let start = move |cx, arguments: JsonObject| {
            if let Some(name) = required.iter().find(|name| !arguments.contains_key(*name)) {
                return Err(format!("the argument {name:?} is missing"));
            }
            let work = function(cx, reader.read(arguments)?);
            Ok(work.map(|output| Ok(Reply::new(&output.into_result()?)?)).boxed())
        };
        let listing = Listing::new(&prompt.name, &prompt)?;
        let guards = self.0.guards.0.clone();
        let item = Item { prompt: Arc::new(prompt), guards, part: None, start: Box::new(start) };
        self.0.shared.add(listing, item)
    }

    /// Removes a prompt, tells listeners, and says whether it was there.
    pub fn remove_prompt(&self, name: &str) -> bool {
        self.0.shared.remove::<Item>(name)
    }

    pub(super) fn get_prompt(&self, request: &Request, cx: &Context) -> Result<Work, Error> {
        let name = required_name(request, "name")?.into_owned();
        cx.check_state()?;
        let server = self.clone();
        let request = request.clone();
        let cx = cx.clone();
        Ok(Box::pin(async move {
            let prompts = &server.0.shared.prompts;
            let Some(entry) = prompts.get(&name) else {
                let computed = server.get_computed_prompt(&request, &cx).await?;
                return Ok(Reply::new(&computed.ok_or_else(|| prompts.unknown(&name))?)?);
            };
            if !server.is_shown(&entry.item, None, &cx).await? {
                return Err(prompts.unknown(&name).into());
            }
            let started = json::parse(request.arguments()?)
                .and_then(|arguments| (entry.item.start)(cx, arguments));
            let work = started.map_err(|reason| {
                let name = Quoted(&name);
                Error::invalid_params(format!("Invalid arguments for the prompt {name}: {reason}"))
            })?;
            work.await
        }))
    }
}

fn argument(field: &Field) -> PromptArgument {
    let text = |keyword: &str| field.schema[keyword].as_str().map(str::to_owned);
    let mut argument = PromptArgument::new(&field.name).required(field.required);
    (argument.title, argument.description) = (text("title"), text("description"));
    argument
}
