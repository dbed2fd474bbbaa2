//! Finding the subscriptions that a delivery may be for, by the key in its URL and the id in its header.
//!
//! An id only narrows the search, since two servers may choose the same one. It is the signature that decides.

use std::{collections::HashMap, sync::Arc};

use mcp_client::events::receiving::{Inlet, Registration};
use mcp_core::protocol::WebhookDelivery;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::delivery::Secret;

/// How many bodies are read at once for one subscription.
const MAX_READING: usize = 16;

/// What is needed to take the deliveries of one subscription.
pub(super) struct Route {
    pub(super) secret: Secret,
    pub(super) inlet: Inlet,
    /// A turn for each body that is being read.
    pub(super) reading: Semaphore,
}

/// Where a route is found.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Address {
    key: String,
    /// The server's id for the subscription. Without one, the route is *unbound*.
    id: Option<String>,
}

/// The routes of one receiver. Clones share them.
#[derive(Clone, Default)]
pub(super) struct Routes(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table(HashMap<Address, Vec<Arc<Route>>>);

/// The routes that a delivery may be for.
pub(super) struct Candidates {
    /// Those with the delivery's id.
    pub(super) bound: Vec<Arc<Route>>,
    unbound: Vec<Arc<Route>>,
}

impl Candidates {
    pub(super) fn all(&self) -> impl Iterator<Item = &Route> {
        self.bound.iter().chain(&self.unbound).map(Arc::as_ref)
    }
}

impl Routes {
    /// Adds an unbound route to `inlet`, which stays until the entry is dropped.
    pub(super) fn add(&self, url: String, key: String, secret: Secret, inlet: Inlet) -> RouteEntry {
        let route = Arc::new(Route { secret, inlet, reading: Semaphore::new(MAX_READING) });
        let address = Address { key, id: None };
        self.0.lock().insert(&address, &route);
        RouteEntry { routes: self.clone(), url, address, route }
    }

    pub(super) fn find(&self, key: &str, id: &str) -> Candidates {
        let table = self.0.lock();
        Candidates { bound: table.get(key, Some(id)), unbound: table.get(key, None) }
    }
}

impl Table {
    fn get(&self, key: &str, id: Option<&str>) -> Vec<Arc<Route>> {
        let address = Address { key: key.to_owned(), id: id.map(str::to_owned) };
        self.0.get(&address).cloned().unwrap_or_default()
    }

    fn insert(&mut self, address: &Address, route: &Arc<Route>) {
        self.0.entry(address.clone()).or_default().push(route.clone());
    }

    fn remove(&mut self, address: &Address, route: &Arc<Route>) {
        let Some(routes) = self.0.get_mut(address) else { return };
        routes.retain(|other| !Arc::ptr_eq(other, route));
        if routes.is_empty() {
            self.0.remove(address);
        }
    }
}

/// Keeps one route among the [`Routes`].
pub(super) struct RouteEntry {
    routes: Routes,
    url: String,
    address: Address,
    route: Arc<Route>,
}

impl Registration for RouteEntry {
    fn delivery(&self) -> WebhookDelivery {
        WebhookDelivery::new(&self.url).secret(self.route.secret.reveal())
    }

    fn bind(&mut self, id: Option<&str>) {
        let mut table = self.routes.0.lock();
        table.remove(&self.address, &self.route);
        self.address.id = id.map(str::to_owned);
        table.insert(&self.address, &self.route);
    }
}

impl Drop for RouteEntry {
    fn drop(&mut self) {
        self.routes.0.lock().remove(&self.address, &self.route);
    }
}
