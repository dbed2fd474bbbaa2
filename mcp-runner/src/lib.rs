//! Runs a server of the Model Context Protocol as a program. Most programs use this crate through `mcp-transports`.
//!
//! With the feature `serve`, the function of that name reads flags and the environment, sets up logs, and serves
//! on stdio or HTTP until a signal comes. [`Metrics`] counts an endpoint's work for Prometheus.
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "serve")]
mod file_watch;
mod metrics;
#[cfg(feature = "serve")]
mod serve;

#[cfg(feature = "serve")]
pub use self::file_watch::FileWatch;
pub use self::metrics::Metrics;
#[cfg(feature = "serve")]
pub use self::serve::{FallbackBody, LogWriter, Mounts, Options, Serve, serve};
