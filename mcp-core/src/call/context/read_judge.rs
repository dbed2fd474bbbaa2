//! What a context needs of a handler in order to make a trial read.
//!
//! A *trial read* finds out whether a caller may hear of a resource's changes: see the `reading` module.
//! A handler takes a context, so a context holds this small trait and never a `Handler`.

use async_trait::async_trait;

use super::Context;
use crate::wire::{Error, Reply};

/// Decides whether a caller may do something, by letting it happen.
#[async_trait]
pub(crate) trait ReadJudge: Send + Sync {
    /// Runs the call of `cx` through the handler. A panic becomes its error.
    async fn run(&self, cx: &Context) -> Result<Reply, Error>;
}
