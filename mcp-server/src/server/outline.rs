//! What a server has, for the settings that name a part of it.

use super::{Server, Shared, parts::Kind, prompts, resources, tools};
use mcp_core::{Offer, OfferKind, Outline};

fn offers<T: Kind>(shared: &Shared) -> impl Iterator<Item = Offer> {
    T::catalog(shared).after(0).map(|entry| Offer::new(T::KIND, &entry.listing.name))
}

impl Server {
    pub(super) fn make_outline(&self) -> Outline {
        let shared = &self.0.shared;
        let mut outline = Outline::new()
            .with_server_name(&self.0.info.name)
            .with_offers(offers::<tools::Item>(shared))
            .with_offers(offers::<prompts::Item>(shared))
            .with_offers(offers::<resources::Item>(shared))
            .with_offers(offers::<resources::TemplateItem>(shared));
        for (kind, expects_more) in [
            (OfferKind::Tool, shared.tools.expects_more()),
            (OfferKind::Prompt, shared.prompts.expects_more()),
            (OfferKind::Resource, shared.resources.expects_more()),
        ] {
            if !expects_more {
                outline = outline.complete(kind);
            }
        }
        outline
    }
}
