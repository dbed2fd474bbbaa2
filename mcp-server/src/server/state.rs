//! The values that a server's functions share, and those that it has yet to be given.

use std::{
    any::{TypeId, type_name},
    collections::BTreeMap,
    sync::Arc,
};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::{Server, ToolOutput};
use mcp_core::{Context, Error, ErrorKind, protocol::Tool};

#[derive(Clone, Default)]
pub(super) struct State {
    values: BTreeMap<TypeId, Arc<dyn std::any::Any + Send + Sync>>,
    /// What each is called, and who needs it.
    missing: BTreeMap<TypeId, String>,
}

/// Lets a function own a share of the value.
struct Handle<T>(Arc<T>);

impl State {
    fn need(&mut self, kind: TypeId, mistake: String) {
        if !self.values.contains_key(&kind) {
            self.missing.entry(kind).or_insert(mistake);
        }
    }

    pub(super) fn take_needs(&mut self, part: &Self) {
        part.missing.iter().for_each(|(kind, mistake)| self.need(*kind, mistake.clone()));
    }

    pub(super) fn mistake(&self) -> Option<&String> {
        self.missing.values().next()
    }
}

impl Server {
    /// Shares `value` with all handlers, which get it by its type from
    /// [`Context::state`](mcp_core::Context::state). A second value of one type stops start-up.
    ///
    /// ```
    /// use std::sync::atomic::{AtomicU64, Ordering};
    /// use mcp_transports::{Context, Error, Server};
    ///
    /// async fn next(cx: Context, (): ()) -> Result<String, Error> {
    ///     Ok(cx.state::<AtomicU64>()?.fetch_add(1, Ordering::Relaxed).to_string())
    /// }
    ///
    /// let server = Server::new("tickets", "1.0.0").state(AtomicU64::new(1)).tool("next", "Draw a number", next);
    /// ```
    pub fn state<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        if self.state_of::<T>().is_some() {
            let message = format!(
                "The server is given state of type {} twice; wrap one of the two in a type of its own",
                type_name::<T>()
            );
            return self.note(Err(Error::new(ErrorKind::Config, message)));
        }
        let state = &mut self.settings().state;
        let value = Arc::new(value);
        state.missing.remove(&TypeId::of::<T>());
        state.values.insert(TypeId::of::<Handle<T>>(), Arc::new(Handle(value.clone())));
        state.values.insert(TypeId::of::<T>(), value);
        self
    }

    /// Stops start-up unless this server, or one that it is merged into, is given a `T` as its
    /// [state](Server::state). It is for functions that call [`Context::state`](mcp_core::Context::state).
    ///
    /// ```
    /// use mcp_transports::{Endpoint, Server};
    ///
    /// struct Database;
    ///
    /// let orders = Server::new("orders", "1").needs::<Database>();
    /// let shop = Server::new("shop", "1").merge(orders);
    /// assert!(Endpoint::new(shop.clone()).is_err());
    /// assert!(Endpoint::new(shop.state(Database)).is_ok());
    /// ```
    pub fn needs<T: Send + Sync + 'static>(self) -> Self {
        let who = format!("The server {:?}", self.0.info.name);
        self.needed_by::<T>(&who)
    }

    fn needed_by<T: 'static>(mut self, who: &str) -> Self {
        let mistake =
            format!("{who} needs state of type {}; give it to Server::state", type_name::<T>());
        self.settings().state.need(TypeId::of::<T>(), mistake);
        self
    }

    /// Adds a tool that also takes one value of the [state](Server::state). If nobody gives that, start-up
    /// fails.
    ///
    /// ```
    /// use std::sync::{Arc, atomic::{AtomicU32, Ordering}};
    /// use mcp_transports::{Context, Server, protocol::Tool};
    ///
    /// async fn next(_: Context, counter: Arc<AtomicU32>, (): ()) -> String {
    ///     counter.fetch_add(1, Ordering::Relaxed).to_string()
    /// }
    ///
    /// let server = Server::new("s", "1")
    ///     .tool_with_state(Tool::new("next").description("Take a number"), next)
    ///     .state(AtomicU32::new(1));
    /// ```
    pub fn tool_with_state<S, A, F, Fut>(self, tool: Tool, function: F) -> Self
    where
        S: Send + Sync + 'static,
        A: DeserializeOwned + JsonSchema, // #[derive(serde::Deserialize, schemars::JsonSchema)]
        F: Fn(Context, Arc<S>, A) -> Fut + Send + Sync + 'static, // async fn(Context, Arc<State>, Arguments)
        Fut: Future<Output: ToolOutput> + Send + 'static,         // a tool is an `async fn`
    {
        let who = format!("The tool {:?}", tool.name);
        self.needed_by::<S>(&who).tool_with(tool, move |cx: Context, arguments| {
            let state = cx.state().map(|Handle(state)| Arc::<S>::clone(state));
            let work = state.map(|state| function(cx, state, arguments));
            async move { Ok::<_, Error>(work?.await) }
        })
    }

    pub(crate) fn state_of<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.0.state.values.get(&TypeId::of::<T>())?.downcast_ref()
    }
}

impl mcp_core::routing::Router for Server {
    fn state(&self, kind: TypeId) -> Option<&(dyn std::any::Any + Send + Sync)> {
        Some(&**self.0.state.values.get(&kind)?)
    }
}

impl mcp_core::routing::RoutedBy<Server> for Context {}
