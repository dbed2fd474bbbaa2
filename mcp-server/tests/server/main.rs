//! Conversations with the core, in lines of JSON.

mod access;
mod asking;
mod calls;
mod changes;
mod clones;
mod extending;
mod failures;
mod forms;
mod limits;
mod lists;
mod loose;
mod messages;
mod naming;
mod outputs;
mod parts;
mod prompts;
mod resources;
mod revisions;
#[cfg(feature = "validate")]
mod rules;
mod schemas;
mod sessions;
mod state;
mod tools;
mod uris;
