//! Log messages for the client.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    layout::{HasLayout, Layout},
    object::object,
};

/// How grave a log message is, as in syslog. Graver levels compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LogLevel {
    /// Detail for developers.
    Debug,
    /// Ordinary events.
    Info,
    /// Ordinary but notable events.
    Notice,
    /// Something may be wrong.
    Warning,
    /// An operation failed.
    Error,
    /// A component failed.
    Critical,
    /// Someone must act at once.
    Alert,
    /// The system is unusable.
    Emergency,
}

impl HasLayout for LogLevel {
    const LAYOUT: Layout = Layout::Word(&[
        "debug",
        "info",
        "notice",
        "warning",
        "error",
        "critical",
        "alert",
        "emergency",
    ]);
}

object! {
    /// The params of `notifications/message`.
    struct LogMessage {
        /// How grave it is.
        level: LogLevel = "level",
        /// The message: text or any other JSON.
        data: Value = "data",
    } optional {
        /// The part of the server that it comes from.
        logger: String = "logger",
    }
}
