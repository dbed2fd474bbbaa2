//! A template as a rule names it, apart from any server.

use super::Template;
use crate::{
    Error, ErrorKind,
    listeners::MAX_URI,
    wire::{Quoted, uri},
};

/// The URIs that a server reads with one resource or template, for a rule that is to cover them all.
///
/// ```
/// let notes = mcp_transports::UriPattern::new("notes://private/{+path}")?;
/// assert!(notes.covers("notes://%70rivate/plan") && !notes.covers("notes://public/plan"));
/// # Ok::<_, mcp_transports::Error>(())
/// ```
pub struct UriPattern(Template);

impl UriPattern {
    /// `text` is a URI, or a template as `Server::resource_template` takes.
    pub fn new(text: &str) -> Result<Self, Error> {
        Template::parse(text, |_| false).map(Self).map_err(|reason| {
            Error::new(ErrorKind::Config, format!("The template {} {reason}", Quoted(text)))
        })
    }

    /// Whether `uri` matches, however it is encoded. So does one that is too long to be matched.
    pub fn covers(&self, uri: &str) -> bool {
        let normal = uri::normal(uri);
        let matches = |normal: &str| self.0.capture(normal).is_some();
        uri.len() > MAX_URI
            || matches(&normal)
            || uri::plain_spellings(&normal).iter().any(|plain| matches(&uri::normal(plain)))
    }
}

impl std::fmt::Debug for UriPattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("UriPattern").finish_non_exhaustive()
    }
}
