//! What a handler is known to offer, with no caller asking.
//!
//! Start-up checks the settings that name a tool, a prompt or a resource against this. An outline tells "it is not
//! there" from "it is not known", so that a name is called wrong only when that is certain.

use std::{collections::BTreeSet, fmt};

use crate::{
    lists::OfferKind,
    wire::{Quoted, uri},
};

/// A tool, a prompt, a resource, a template or an event type, as a setting names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Offer {
    kind: OfferKind,
    name: String,
}

impl Offer {
    /// An offer under the `name` that callers see. For a resource that is the URI, and for a template its text.
    pub fn new(kind: OfferKind, name: &str) -> Self {
        // A name with a brace is a template, which is compared as it is written.
        let is_uri = kind == OfferKind::Resource && !name.contains('{');
        let name = if is_uri { uri::normal(name) } else { name.into() };
        Self { kind, name }
    }

    /// The list that the offer is in.
    pub fn kind(&self) -> OfferKind {
        self.kind
    }

    /// The offer's name. A resource's URI is in its normal spelling.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for Offer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = match self.kind {
            OfferKind::Tool => "tool",
            OfferKind::Prompt => "prompt",
            OfferKind::Resource => "resource or template",
            OfferKind::Event => "event type",
        };
        write!(f, "the {noun} {}", Quoted(&self.name))
    }
}

/// What [`Handler::outline`](crate::Handler::outline) returns. It includes what filters hide from some callers.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Outline {
    server_name: Option<String>,
    offers: BTreeSet<Offer>,
    /// The kinds of which `offers` has all that the server offers.
    complete: BTreeSet<OfferKind>,
}

impl Outline {
    /// An outline that tells nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the name that the server has for its callers.
    pub fn with_server_name(mut self, name: impl Into<String>) -> Self {
        self.server_name = Some(name.into());
        self
    }

    /// Adds what the server offers.
    pub fn with_offers(mut self, offers: impl IntoIterator<Item = Offer>) -> Self {
        self.offers.extend(offers);
        self
    }

    /// Says that the server has nothing more of this kind, and expects nothing more.
    pub fn complete(mut self, kind: OfferKind) -> Self {
        self.complete.insert(kind);
        self
    }

    /// The name that the server has for its callers, if that is known.
    pub fn server_name(&self) -> Option<&str> {
        self.server_name.as_deref()
    }

    /// All that the server is known to offer.
    pub fn offers(&self) -> impl Iterator<Item = &Offer> {
        self.offers.iter()
    }

    /// Whether the server has `offer`, or `None` if only a caller's list could tell.
    pub fn has(&self, offer: &Offer) -> Option<bool> {
        if self.offers.contains(offer) {
            Some(true)
        } else if self.complete.contains(&offer.kind) {
            Some(false)
        } else {
            None
        }
    }
}
