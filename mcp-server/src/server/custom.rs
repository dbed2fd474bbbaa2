//! Methods that the protocol does not define.

use std::{collections::BTreeMap, sync::Arc};

use futures::FutureExt;
use serde::{Serialize, de::DeserializeOwned};

use super::{Server, Work, parts::Part};
use mcp_core::{
    BoxError, Context, Error, ErrorKind, Method, RawJson, Reply, Request, exchange::Conduct,
};

pub(super) type Function = dyn Fn(Context, &Request) -> Result<Work, Error> + Send + Sync;

impl Server {
    /// Answers a method of your own, such as `acme/reindex`. The params are parsed into `P`, and
    /// the result must serialize to an object, or be `()`. A cancellation stops it as it does a tool that writes.
    pub fn method<P, R, F, Fut>(mut self, name: &str, function: F) -> Self
    where
        P: DeserializeOwned,
        R: Serialize,
        F: Fn(Context, P) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<R, BoxError>> + Send + 'static,
    {
        let added = add(&mut self.settings().methods, name, function);
        self.note(added)
    }

    /// Takes a notification of your own. An error is logged, since nothing is sent back.
    pub fn notification<P, F, Fut>(mut self, name: &str, function: F) -> Self
    where
        P: DeserializeOwned,
        F: Fn(Context, P) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let added = add(&mut self.settings().notifications, name, function);
        self.note(added)
    }

    pub(super) fn take_methods(&mut self, part: &Part) -> Result<(), Error> {
        let (theirs, ours) = (&part.server.0, self.settings());
        for (theirs, ours) in
            [(&theirs.methods, &mut ours.methods), (&theirs.notifications, &mut ours.notifications)]
        {
            for (name, function) in theirs {
                let (function, part) = (function.clone(), part.clone());
                let start = move |cx, request: &Request| {
                    Ok(part.server.mapping(function(part.context(cx), request)?))
                };
                if ours.insert(name.clone(), Arc::new(start)).is_some() {
                    return Err(Error::other(format!("The method {name:?} is registered twice")));
                }
            }
        }
        Ok(())
    }
}

fn add<P, R, F, Fut>(
    table: &mut BTreeMap<String, Arc<Function>>,
    name: &str,
    function: F,
) -> Result<(), Error>
where
    P: DeserializeOwned,
    R: Serialize,
    F: Fn(Context, P) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<R, BoxError>> + Send + 'static,
{
    let mistake =
        |reason| Err(Error::new(ErrorKind::Config, format!("The method {name:?} {reason}")));
    // Those of an extension are open to an implementation of the user's own.
    let is_extension = name.starts_with("tasks/") || name == Method::TASK_CHANGED.as_str();
    if Method::from(name).standard_name().is_some() && !is_extension {
        return mistake("belongs to the protocol; change it with Handler::around");
    }
    let start = move |cx: Context, request: &Request| {
        // `()` stands for no params, and serde reads it from null alone.
        let unit = || serde_json::from_str("null").ok().filter(|_| size_of::<P>() == 0);
        let params = request.params().or_else(|error| unit().ok_or(error))?;
        // Like a tool, it may write.
        let supervised = cx.supervise(Conduct::default(), |cx| {
            Ok(function(cx, params).map(|result| Ok(reply(RawJson::new(&result?)?)?)).boxed())
        });
        Ok(supervised?.boxed())
    };
    match table.insert(name.to_owned(), Arc::new(start)) {
        Some(_) => mistake("is registered twice"),
        None => Ok(()),
    }
}

fn reply(result: RawJson) -> Result<Reply, Error> {
    if result.as_str() == "null" { Ok(Reply::empty()) } else { Reply::new(&result) }
}
