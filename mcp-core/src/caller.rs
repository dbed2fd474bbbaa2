//! Who is calling, and how that caller's access can end.
//!
//! A caller's restriction, expiry and revocation are kept among its typed data, so a caller that has none of them
//! pays nothing for them. The data may hold the caller's *key*, which is the API key or token that it has logged in
//! with, and so is never printed.

use std::{fmt, future::pending, sync::Arc, time::SystemTime};

use futures::future::BoxFuture;
use http::Extensions;
use tokio_util::sync::CancellationToken;

use crate::wire::Request;

/// Says whether a caller may make a request.
type Permits = dyn Fn(&Caller, &Request) -> bool + Send + Sync;

/// The entry in a caller's data that says which requests its transport lets through.
struct Restriction(Box<Permits>);

/// Checks a caller's key again and again, and returns when it is refused.
type UntilRefused = dyn Fn(Caller) -> BoxFuture<'static, ()> + Send + Sync;

/// The entry in a caller's data with which its key is checked again.
struct Recheck(Box<UntilRefused>);

/// The entry in a caller's data that says when its key expires.
struct Expiry(SystemTime);

/// Takes away the access of the [callers that were given it](Caller::revocable). Clones share it.
///
/// ```
/// use mcp_transports::{Caller, Revocation};
///
/// // Keep one for each account, and give it to that account's caller in every request.
/// let revocation = Revocation::new();
/// let caller = Caller::new("ada").revocable(&revocation);
/// revocation.revoke();
/// assert!(caller.is_revoked());
/// ```
#[doc(alias("logout", "ban"))]
#[derive(Clone, Debug, Default)]
pub struct Revocation(CancellationToken);

impl Revocation {
    /// A revocation that has yet to happen.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends all that its callers have open over HTTP or in a relay: streams, running calls, sessions and
    /// connections. Their later requests are refused.
    pub fn revoke(&self) {
        self.0.cancel();
    }
}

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
/// assert!(caller.id() == "ada" && caller.data::<IsAdmin>().is_some_and(|is_admin| is_admin.0));
/// ```
#[doc(alias("identity", "principal", "user"))]
#[derive(Clone)]
#[must_use]
pub struct Caller {
    id: Arc<str>,
    data: Extensions,
}

impl Caller {
    /// A caller with this identity. The identity should outlast the caller's key, and must not be the key.
    pub fn new(id: impl Into<Arc<str>>) -> Self {
        Self { id: id.into(), data: Extensions::new() }
    }

    /// The [identity](Caller::id), as a text that can be kept without being copied.
    pub fn shared_id(&self) -> Arc<str> {
        self.id.clone()
    }

    /// Attaches a value, which [`Caller::data`] finds by its type.
    pub fn with<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        self.data.insert(Arc::new(value));
        self
    }

    /// Says which requests the transport lets this caller make, for a transport that checks scopes. The caller
    /// then hears of no change to a resource that it would not be allowed to read.
    pub fn restricted(
        self,
        permits: impl Fn(&Caller, &Request) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.with(Restriction(Box::new(permits)))
    }

    /// Whether the transport would let this caller make `request`. A caller with no restriction may make any.
    pub(crate) fn is_permitted(&self, request: &Request) -> bool {
        match self.data::<Restriction>() {
            Some(Restriction(permits)) => permits(self, request),
            None => true,
        }
    }

    /// Lets `revocation` take this caller's access away.
    pub fn revocable(self, revocation: &Revocation) -> Self {
        self.with(revocation.clone())
    }

    /// Whether the caller has a [`Revocation`].
    pub fn is_revocable(&self) -> bool {
        self.data::<Revocation>().is_some()
    }

    /// Whether the caller's access has been taken away.
    pub fn is_revoked(&self) -> bool {
        self.data::<Revocation>().is_some_and(|Revocation(token)| token.is_cancelled())
    }

    /// Waits until the caller's access is taken away, which may be never.
    pub async fn revoked(&self) {
        match self.data::<Revocation>() {
            Some(Revocation(token)) => token.cancelled().await,
            None => pending().await,
        }
    }

    /// Says how this caller's key is checked again, for a transport that checks keys. `until_refused` returns when the
    /// key is no longer accepted. Work that outlasts its request, such as a webhook's deliveries, ends then.
    pub fn rechecked(
        self,
        until_refused: impl Fn(Caller) -> BoxFuture<'static, ()> + Send + Sync + 'static,
    ) -> Self {
        self.with(Recheck(Box::new(until_refused)))
    }

    /// Waits until the transport [no longer accepts](Caller::rechecked) the key that this caller has come with, which
    /// may be never. The same identity may still have another key.
    pub async fn key_is_refused(&self) {
        match self.data::<Recheck>() {
            Some(Recheck(until_refused)) => until_refused(self.clone()).await,
            None => pending().await,
        }
    }

    /// Says when this caller's key expires. The streams on which it listens end then. A call that has begun is
    /// still answered, and a session goes on with a new key.
    pub fn expiring_at(self, time: SystemTime) -> Self {
        self.with(Expiry(time))
    }

    /// When the caller's key expires, if that is known.
    pub fn expiry(&self) -> Option<SystemTime> {
        self.data::<Expiry>().map(|Expiry(time)| *time)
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
