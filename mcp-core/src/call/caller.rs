//! Who is calling.

use std::{fmt, sync::Arc};

use http::Extensions;

use crate::wire::Request;

type Permits = dyn Fn(&Caller, &Request) -> bool + Send + Sync;

/// Among a caller's data, which requests its transport lets through.
struct Restriction(Box<Permits>);

/// An authenticated caller: an identity, and any typed data that tools need.
///
/// Sessions and request state belong to the identity. Behind a login of your own, put a `Caller`
/// among the HTTP request's extensions, and tools get it from
/// [`Context::caller`](crate::Context::caller).
///
/// ```
/// use mcp_transports::Caller;
///
/// struct IsAdmin(bool);
///
/// let caller = Caller::new("ada").with(IsAdmin(true));
/// assert!(caller.id() == "ada" && caller.data::<IsAdmin>().is_some_and(|it| it.0));
/// ```
#[doc(alias("identity", "principal", "user"))]
#[derive(Clone)]
#[must_use]
pub struct Caller {
    id: Arc<str>,
    data: Extensions,
}

impl Caller {
    /// A caller with this identity. It should outlast the caller's key, and must not be the key.
    pub fn new(id: impl Into<Arc<str>>) -> Self {
        Self { id: id.into(), data: Extensions::new() }
    }

    /// Attaches a value, which [`Caller::data`] finds by its type.
    pub fn with<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.data.insert(Arc::new(value));
        self
    }

    /// Says which requests the transport lets this caller make, for a transport that checks scopes. The caller
    /// then hears of no change to a resource that it would not be let read.
    pub fn restricted(
        self,
        permits: impl Fn(&Caller, &Request) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.with(Restriction(Box::new(permits)))
    }

    pub(super) fn is_permitted(&self, request: &Request) -> bool {
        self.data().is_none_or(|Restriction(permits)| permits(self, request))
    }

    /// The identity.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The attached value of this type.
    pub fn data<T: Send + Sync + 'static>(&self) -> Option<&T> {
        self.data.get::<Arc<T>>().map(Arc::as_ref)
    }
}

// The data may hold the caller's key.
impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Caller").field("id", &self.id).finish_non_exhaustive()
    }
}
