//! Webhooks for the events extension of the Model Context Protocol. Most programs use this crate through
//! `mcp-transports`.
//!
//! `sender` posts a server's events to its subscribers' URLs, and `receiver` takes such posts for a client. Both go by
//! the form that `delivery` gives them.
#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod delivery;
#[cfg(feature = "client")]
pub mod receiver;
#[cfg(feature = "server")]
pub mod sender;
