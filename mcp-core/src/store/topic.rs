//! Typed messages on the store's bus.
//!
//! The bus may lose messages, and says when it may have. Every subscriber must then find out for itself what it
//! has missed, or rely on the sender to repeat it.

use std::{marker::PhantomData, sync::Arc};

use bytes::Bytes;
use futures::{Stream, StreamExt};
use serde::{Serialize, de::DeserializeOwned};

use super::{Store, decode, encode};
use crate::wire::Error;

/// One topic of the bus, whose messages are `M`s in the [stored format](encode).
#[derive(Debug)]
pub struct Topic<M> {
    store: Arc<dyn Store>,
    name: String,
    message: PhantomData<fn(M) -> M>,
}

/// What a subscriber of a [`Topic`] gets.
#[derive(Debug, PartialEq)]
pub enum Heard<M> {
    /// A message, perhaps from this replica itself.
    Message(M),
    /// Some messages may have been missed. This is also the first item, once the subscription stands.
    Gap,
    /// A message that this release cannot read.
    Unreadable,
}

impl<M: Serialize + DeserializeOwned> Topic<M> {
    /// The topic with this name.
    pub fn new(store: Arc<dyn Store>, name: impl Into<String>) -> Self {
        Self { store, name: name.into(), message: PhantomData }
    }

    /// Its name, which another replica needs in order to publish to it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Sends `message` to all subscribers, on this replica too, and says whether there are any.
    pub async fn publish(&self, message: &M) -> Result<bool, Error> {
        self.store.publish(&self.name, &encode(message)?).await
    }

    /// The messages from now on, in order. The stream ends only with the store.
    pub fn subscribe(&self) -> impl Stream<Item = Heard<M>> + Send + Unpin + use<M> {
        self.store.subscribe(&self.name).map(read)
    }
}

fn read<M: DeserializeOwned>(item: Option<Bytes>) -> Heard<M> {
    let Some(bytes) = item else { return Heard::Gap };
    match decode(&bytes) {
        Ok(message) => Heard::Message(message),
        Err(_) => Heard::Unreadable,
    }
}

impl<M> Clone for Topic<M> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), name: self.name.clone(), message: PhantomData }
    }
}
