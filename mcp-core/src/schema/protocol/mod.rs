//! The protocol's data types, as revision 2026-07-28 defines them.
//!
//! Each struct has `new` for its required members and a setter for each optional one. Members and
//! content types that this crate does not know survive a round trip.
//!
//! ```
//! use mcp_transports::protocol::{Tool, ToolAnnotations};
//!
//! let tool = Tool::new("search")
//!     .description("Search the archive")
//!     .annotations(ToolAnnotations::new().read_only_hint(true));
//! assert_eq!(tool.name, "search");
//! ```

mod content;
mod discovery;
mod form;
mod input;
mod list;
mod log;
mod object;
mod progress;
mod prompt;
pub(super) mod repair;
mod resource;
mod sampling;
mod task;
mod tool;

pub use self::{
    content::*, discovery::*, input::*, list::*, log::*, progress::*, prompt::*, resource::*,
    sampling::*, task::*, tool::*,
};

/// A JSON object whose members the protocol leaves open, such as `_meta`.
pub type JsonObject = serde_json::Map<String, serde_json::Value>;
