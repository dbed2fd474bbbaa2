//! Conversations with the core, in lines of JSON.

mod asking;
mod calls;
mod changes;
mod extending;
mod forms;
mod limits;
mod lists;
mod loose;
mod messages;
mod prompts;
mod resources;
mod revisions;
mod schemas;
mod sessions;
mod state;
mod tools;
mod uris;
