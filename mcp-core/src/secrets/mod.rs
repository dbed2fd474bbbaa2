//! Values that must not be shown.

mod likely;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use memchr::memmem::Finder;

use parking_lot::Mutex;

pub(crate) use self::likely::without_likely_secrets;

pub(crate) const HIDDEN: &str = "[hidden]";

/// Values to replace by `[hidden]` in a log, or to [keep from a caller](crate::ClientConfig::hide). Clones
/// share them. Only the value itself is found, also within JSON, and not one that is encoded or cut.
///
/// ```
/// let secrets = mcp_transports::exchange::Secrets::new();
/// secrets.add("open sesame");
/// assert_eq!(*secrets.hide(b"he said open sesame"), *b"he said [hidden]");
/// ```
#[derive(Clone, Default)]
pub struct Secrets(Arc<Mutex<BTreeMap<String, Finder<'static>>>>);

/// `secret` as it is, within a string of JSON or of `Debug` output, and within one such string in another.
fn spellings(secret: &str) -> BTreeSet<String> {
    let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
    let escaped = |text: &str| {
        [unquoted(serde_json::Value::from(text).to_string()), unquoted(format!("{text:?}"))]
    };
    let once = escaped(secret);
    let twice: Vec<_> = once.iter().flat_map(|text| escaped(text)).collect();
    [secret.to_owned()].into_iter().chain(once).chain(twice).collect()
}

impl Secrets {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a value, which is never forgotten. So add none that a peer can choose.
    pub fn add(&self, secret: &str) {
        if secret.is_empty() {
            return;
        }
        let mut known = self.0.lock();
        for spelling in spellings(secret) {
            known.entry(spelling).or_insert_with_key(|text| Finder::new(text).into_owned());
        }
    }

    /// A new set, with the values that these two have now.
    pub fn and(&self, other: &Self) -> Self {
        let mut both = self.0.lock().clone();
        both.extend(other.0.lock().clone());
        Self(Arc::new(Mutex::new(both)))
    }

    pub(crate) fn remove(&self, secret: &str) {
        let mut known = self.0.lock();
        for spelling in spellings(secret) {
            known.remove(&spelling);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub(crate) fn are_in(&self, text: &[u8]) -> bool {
        self.0.lock().values().any(|finder| finder.find(text).is_some())
    }

    /// `text` without them.
    pub fn hide<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        let mut found = Vec::new();
        for (secret, finder) in self.0.lock().iter() {
            if finder.find(text).is_some() {
                found.extend(finder.find_iter(text).map(|at| (at, at + secret.len())));
            }
        }
        if found.is_empty() {
            return text.into();
        }
        found.sort_unstable();
        let (mut shown, mut done) = (Vec::new(), 0);
        for (start, end) in found {
            // One may lie within another.
            if let Some(between) = text.get(done..start) {
                shown.extend([between, HIDDEN.as_bytes()].concat());
            }
            done = done.max(end);
        }
        shown.extend(&text[done..]);
        shown.into()
    }

    /// [`Secrets::hide`], for a string.
    pub fn hide_in(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.hide(text.as_bytes())).into_owned()
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}
