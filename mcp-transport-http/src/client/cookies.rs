//! The cookies that a server or its load balancer has set, within a limit.

use http::HeaderValue;
use parking_lot::Mutex;
use reqwest::Url;

const MAX_COOKIES: usize = 64;
/// A longer `Set-Cookie` header is ignored.
const MAX_BYTES: usize = 4096;

/// The cookies of one HTTP client. Unlike reqwest's own jar, it cannot grow without end.
#[derive(Default)]
pub(super) struct Cookies(Mutex<cookie_store::CookieStore>);

impl reqwest::cookie::CookieStore for Cookies {
    fn set_cookies(&self, headers: &mut dyn Iterator<Item = &HeaderValue>, url: &Url) {
        let mut store = self.0.lock();
        // Clearing them all is safe, since a load balancer sets its cookie again when a request lacks it.
        if store.iter_any().count() >= MAX_COOKIES {
            store.clear();
        }
        let fitting = headers.filter(|header| header.len() <= MAX_BYTES).take(MAX_COOKIES);
        for cookie in fitting.filter_map(|header| header.to_str().ok()) {
            let _ = store.parse(cookie, url);
        }
    }

    fn cookies(&self, url: &Url) -> Option<HeaderValue> {
        let store = self.0.lock();
        let pairs = store.get_request_values(url).map(|(name, value)| format!("{name}={value}"));
        pairs.reduce(|all, pair| all + "; " + &pair)?.try_into().ok()
    }
}
