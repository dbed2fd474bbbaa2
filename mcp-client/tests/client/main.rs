//! The client, against our own server in memory and against scripted ones.

mod cache;
mod calls;
mod changes;
mod control;
mod detection;
mod following;
mod lists;
mod loose;
mod states;
mod waiting;
mod wire_log;

use std::sync::Arc;

use mcp_test_support::{script::*, *};
use mcp_transports::{Client, ClientConfig, Error, Handler};
use tokio::sync::mpsc;
