//! Changing a record that other replicas may be changing at the same moment.
//!
//! A write succeeds only if the record is still the one that was read, so no change is ever lost.

use std::time::Duration;

use super::{Store, unavailable};
use crate::wire::Error;

/// How often a change is tried while other replicas keep coming first.
const MAX_ATTEMPTS: usize = 100;

/// What [`update`] is to do with the record that it has read.
#[derive(Debug)]
pub enum Update<T> {
    /// Leave the record as it is, and return this.
    Keep(T),
    /// Replace the record.
    Write {
        /// The new record.
        record: Vec<u8>,
        /// How long it lasts.
        lifetime: Duration,
        /// What to return once it is written.
        outcome: T,
    },
}

/// Reads the record at `key`, asks `change` what is to become of it, and writes that. If another replica has
/// written in between, it starts again, so `change` may run several times. It gets `None` for an absent record.
pub async fn update<T>(
    store: &dyn Store,
    key: &str,
    mut change: impl FnMut(Option<&[u8]>) -> Result<Update<T>, Error>,
) -> Result<T, Error> {
    for _ in 0..MAX_ATTEMPTS {
        let old = store.load(key, None).await?;
        match change(old.as_deref())? {
            Update::Keep(outcome) => return Ok(outcome),
            Update::Write { record, lifetime, outcome } => {
                if store.swap(key, old.as_deref(), &record, lifetime).await? {
                    return Ok(outcome);
                }
            }
        }
    }
    Err(unavailable("a record keeps changing"))
}
