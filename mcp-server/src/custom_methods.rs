//! Methods that the protocol does not define, and the user's functions that take them.
//!
//! No function here can replace a method of the protocol itself.
//!
//! A [*part*](crate::parts) is a server that was merged into another, its *whole*.

use std::{collections::BTreeMap, sync::Arc};

use futures::FutureExt;
use mcp_core::{
    BoxError, Context, Error, ErrorKind, Method, RawJson, Reply, Request, exchange::Conduct,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{parts::Part, work::Work};

/// Parses the params of a request, and calls the user's function with them.
pub(crate) type Start = dyn Fn(Context, &Request) -> Result<Work, Error> + Send + Sync;

/// Functions by the name of their method. A server has one table for requests and one for notifications.
#[derive(Clone, Default)]
pub(crate) struct CustomMethods {
    functions: BTreeMap<String, Arc<Start>>,
}

impl CustomMethods {
    pub(crate) fn get(&self, method: &Method) -> Option<&Start> {
        self.functions.get(method.as_str()).map(Arc::as_ref)
    }

    /// Adds `function` for the method `name`, unless the protocol or another function has that name.
    pub(crate) fn add<P, R, F, Fut>(&mut self, name: &str, function: F) -> Result<(), Error>
    where
        P: DeserializeOwned,
        R: Serialize,
        F: Fn(Context, P) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<R, BoxError>> + Send + 'static,
    {
        if is_reserved(&Method::from(name)) {
            return Err(mistake(name, "belongs to the protocol; change it with Handler::around"));
        }
        let start: Arc<Start> = Arc::new(move |cx, request| {
            let params = read_params(request)?;
            // Like a tool, the function may write, so a cancellation must not drop it halfway.
            let supervised = cx.supervise(Conduct::default(), |cx| {
                Ok(function(cx, params).map(|result| Ok(reply(RawJson::new(&result?)?)?)).boxed())
            })?;
            Ok(supervised.boxed())
        });
        self.insert(name, start)
    }

    /// Adds the functions of `part`. The names of methods take no prefix.
    pub(crate) fn merge(&mut self, theirs: &Self, part: &Arc<Part>) -> Result<(), Error> {
        for (name, start) in &theirs.functions {
            self.insert(name, start_for_whole(start.clone(), part.clone()))?;
        }
        Ok(())
    }

    fn insert(&mut self, name: &str, start: Arc<Start>) -> Result<(), Error> {
        match self.functions.insert(name.to_owned(), start) {
            Some(_) => Err(mistake(name, "is registered twice")),
            None => Ok(()),
        }
    }
}

/// Whether `method` belongs to the protocol itself. Users may implement an extension themselves.
fn is_reserved(method: &Method) -> bool {
    let is_extension = method.is_about_tasks()
        || *method == Method::TASK_CHANGED
        || method.is_about_events()
        || method.is_about_skills();
    method.standard_name().is_some() && !is_extension
}

/// Parses the params of `request`. The type `()` stands for no params, and serde reads it from `null` alone.
fn read_params<P: DeserializeOwned>(request: &Request) -> Result<P, Error> {
    match request.params() {
        Err(error) if size_of::<P>() == 0 => serde_json::from_str("null").map_err(|_| error),
        outcome => outcome,
    }
}

/// A function of `part` as the whole has it: with the part's state and map of errors.
fn start_for_whole(start: Arc<Start>, part: Arc<Part>) -> Arc<Start> {
    Arc::new(move |cx, request| Ok(part.errors.apply_to(start(part.context(cx), request)?)))
}

/// The reply with `result`. A function that returns `()` gives an empty result.
fn reply(result: RawJson) -> Result<Reply, Error> {
    if result.as_str() == "null" { Ok(Reply::empty()) } else { Reply::new(&result) }
}

fn mistake(name: &str, reason: &str) -> Error {
    Error::new(ErrorKind::Config, format!("The method {name:?} {reason}"))
}
