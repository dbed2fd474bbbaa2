//! Which arguments the client repeats in HTTP headers: those that an input schema marks with `x-mcp-header`.
//!
//! A tool or an event type has the marks that it was last listed with, and none if it has never been listed.

use std::collections::BTreeMap;

use mcp_core::{
    CallOptions, Error, OfferKind, Request, exchange::Quoted, lists::List, schema::Mirrors,
};
use parking_lot::Mutex;
use serde_json::Value;

/// The marked arguments of each tool and each event type.
#[derive(Default)]
pub(crate) struct Mirrored(Mutex<BTreeMap<OfferKind, BTreeMap<String, Mirrors>>>);

impl Mirrored {
    /// Remembers the marks of the `entries` of `list`, in place of what was known before. `describe` gives an entry's
    /// name and input schema. It removes each entry whose marks are invalid, and each that repeats a name.
    pub(crate) fn note<T>(
        &self,
        list: &List,
        entries: &mut Vec<T>,
        describe: impl Fn(&T) -> (&String, &Option<Value>),
    ) {
        let mut by_name = BTreeMap::new();
        entries.retain(|entry| {
            let (name, schema) = describe(entry);
            match Mirrors::of(schema.as_ref().unwrap_or_default()) {
                Ok(_) if by_name.contains_key(name) => false,
                Ok(marked) => {
                    by_name.insert(name.clone(), marked);
                    true
                }
                Err(reason) => {
                    tracing::warn!(
                        "skipped the {} {}: it {}",
                        list.noun,
                        Quoted(name),
                        Quoted(&reason)
                    );
                    false
                }
            }
        });
        self.0.lock().insert(list.kind, by_name);
    }

    /// Adds the marked arguments of `request` to `options`, if it uses an entry that has been listed.
    pub(crate) fn add_to(
        &self,
        request: &Request,
        options: CallOptions,
    ) -> Result<CallOptions, Error> {
        if request.method().mirrors_arguments()
            && let Some(list) = List::used_by(request.method())
            && let Some(name) = request.name()
            && let Some(by_name) = self.0.lock().get(&list.kind)
            && let Some(mirrors) = by_name.get(&*name)
        {
            return Ok(options.with_mirrored(mirrors.values(request.arguments()?)?));
        }
        Ok(options)
    }
}
