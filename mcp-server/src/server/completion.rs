//! Suggesting values for the arguments of prompts and resource templates.

use std::sync::Arc;

use futures::FutureExt;

use super::{Server, Work, parts::Part};
use mcp_core::{
    BoxError, Context, Error, ErrorKind, Method, Reply, Request,
    protocol::{CompleteParams, CompleteResult, Completion, Reference},
};

/// The protocol's limit on one answer.
const MAX_VALUES: usize = 100;

/// Whether it is a prompt's, the prompt or template, and the argument.
pub(super) type Key = (bool, String, String);
pub(super) type Completer = dyn Fn(Context, CompleteParams) -> Work + Send + Sync;

impl Server {
    /// Suggests values, best first, for one argument of a prompt or a template that has been added. A name
    /// that is none of those, or none of its arguments, stops start-up.
    ///
    /// ```
    /// # use mcp_transports::{Server, protocol::Reference};
    /// # #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// # struct Review { language: String }
    /// # let server = Server::new("s", "1").prompt("review", "", |_, args: Review| async { args.language });
    /// let server = server.completion(Reference::prompt("review"), "language", |_, typed| async move {
    ///     let known = ["ruby", "rust", "zig"].map(String::from);
    ///     Ok(known.into_iter().filter(|it| it.starts_with(&typed.argument.value)).collect())
    /// });
    /// ```
    #[doc(alias = "completion/complete")]
    pub fn completion<F, Fut>(mut self, of: Reference, argument: &str, function: F) -> Self
    where
        F: Fn(Context, CompleteParams) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Vec<String>, BoxError>> + Send + 'static,
    {
        let complete =
            move |cx, params| function(cx, params).map(|values| Ok(reply(values?)?)).boxed();
        let added = match self.key(&of, argument) {
            Ok((is_prompt, name, _)) if !self.has_argument(is_prompt, &name, argument) => {
                Err(format!("The completion of {argument:?} names no argument of {name:?}"))
            }
            Ok(key) => match self.settings().completers.insert(key, Arc::new(complete)) {
                Some(_) => Err(format!("The completion of {argument:?} is registered twice")),
                None => Ok(()),
            },
            Err(error) => Err(format!("{error}: add it before the completion of {argument:?}")),
        };
        self.note(added.map_err(|message| Error::new(ErrorKind::Config, message)))
    }

    pub(super) fn take_completers(&mut self, part: &Part) -> Result<(), Error> {
        for ((is_prompt, name, argument), complete) in &part.server.0.completers {
            let key = (
                *is_prompt,
                if *is_prompt { part.name(name) } else { name.clone() },
                argument.clone(),
            );
            let (complete, part) = (complete.clone(), part.clone());
            let complete =
                move |cx, params| part.server.mapping(complete(part.context(cx), params));
            if self.settings().completers.insert(key, Arc::new(complete)).is_some() {
                return Err(Error::other(format!(
                    "The completion of {argument:?} for {name:?} is registered twice"
                )));
            }
        }
        Ok(())
    }

    fn has_argument(&self, is_prompt: bool, name: &str, argument: &str) -> bool {
        let shared = &self.0.shared;
        if !is_prompt {
            return shared
                .templates
                .get(name)
                .is_some_and(|entry| entry.item.template.has(argument));
        }
        shared.prompts.get(name).is_some_and(|entry| {
            entry.item.prompt.arguments.iter().flatten().any(|listed| listed.name == argument)
        })
    }

    /// Refuses a prompt or a template that is hidden from the caller, as one that does not exist.
    async fn check_shown(&self, (is_prompt, name, _): &Key, cx: &Context) -> Result<(), BoxError> {
        let shared = &self.0.shared;
        if *is_prompt {
            if let Some(entry) = shared.prompts.get(name)
                && !self.is_shown(&entry.item, None, cx).await?
            {
                return Err(shared.prompts.unknown(name).into());
            }
            return Ok(());
        }
        let is_shown = match (shared.templates.get(name), shared.resources.get(name)) {
            (Some(entry), _) => self.is_shown(&entry.item, None, cx).await?,
            (None, Some(entry)) => self.is_shown(&entry.item, None, cx).await?,
            (None, None) => true,
        };
        if is_shown { Ok(()) } else { Err(shared.templates.unknown(name).into()) }
    }

    fn key(&self, reference: &Reference, argument: &str) -> Result<Key, Error> {
        let shared = &self.0.shared;
        match (reference.kind.as_str(), &reference.name, &reference.uri) {
            ("ref/prompt", Some(name), _) if shared.prompts.get(name).is_none() => {
                Err(shared.prompts.unknown(name))
            }
            ("ref/prompt", Some(name), _) => Ok((true, name.clone(), argument.into())),
            ("ref/resource", _, Some(uri)) => {
                if shared.templates.get(uri).is_some() || shared.resources.get(uri).is_some() {
                    Ok((false, uri.clone(), argument.into()))
                } else {
                    Err(shared.templates.unknown(uri))
                }
            }
            _ => Err(Error::invalid_params(
                "ref must be a ref/prompt with a name or a ref/resource with a uri",
            )),
        }
    }

    pub(super) fn complete(&self, request: &Request, cx: &Context) -> Result<Work, Error> {
        if self.0.completers.is_empty() {
            return Err(Error::method_not_found(&Method::COMPLETE));
        }
        let params: CompleteParams = request.params()?;
        let key = self.key(&params.reference, &params.argument.name);
        // A computed prompt is not known here, and has no completions.
        let may_be_computed =
            params.reference.kind == "ref/prompt" && !self.0.computed.prompts.is_empty();
        let key = if may_be_computed { key.unwrap_or_default() } else { key? };
        let server = self.clone();
        let cx = cx.clone();
        Ok(Box::pin(async move {
            server.check_shown(&key, &cx).await?;
            match server.0.completers.get(&key) {
                Some(complete) => complete(cx, params).await,
                None => Ok(reply(Vec::new())?),
            }
        }))
    }
}

fn reply(mut values: Vec<String>) -> Result<Reply, Error> {
    let total = values.len();
    values.truncate(MAX_VALUES);
    Reply::new(&CompleteResult::new(
        Completion::new(values).total(total as i64).has_more(total > MAX_VALUES),
    ))
}
