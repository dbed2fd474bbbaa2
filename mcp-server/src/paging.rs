//! The cursors and the pages of a server's lists.
//!
//! A list has its registered entries first, and then the entries of each computed source in turn. A cursor holds
//! all that is needed to go on, so the server keeps nothing between pages. The size of a page is
//! `Server::page_size`, whose default is in `server`.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use mcp_core::{
    Error, RawJson, Reply, Request, lists::List, protocol::ListParams, schema::replies,
};

/// Where a page starts.
pub(crate) enum Cursor {
    /// After a registered entry. The cursor stays good until that entry is removed.
    AfterEntry { position: u64, name: String },
    /// Within the computed source that has this index, at a cursor of the source's own.
    InSource { index: usize, cursor: String },
}

impl Cursor {
    /// The cursor that `request` brings for `list`, or `None` if it asks for the first page.
    pub(crate) fn of(request: &Request, list: &List) -> Result<Option<Self>, Error> {
        match request.params::<ListParams>()?.cursor.as_deref() {
            None | Some("") => Ok(None),
            Some(encoded) => Self::decode(encoded, list).map(Some).ok_or_else(stale_cursor),
        }
    }

    /// The text that a caller gets. It names the list, so that the cursor is good for no other list.
    pub(crate) fn encode(&self, list: &List) -> String {
        let text = match self {
            Self::AfterEntry { position, name } => format!("{}:{position}:{name}", list.member),
            Self::InSource { index, cursor } => format!("{}@{index}:{cursor}", list.member),
        };
        BASE64_URL_SAFE_NO_PAD.encode(text)
    }

    fn decode(encoded: &str, list: &List) -> Option<Self> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?;
        let text = str::from_utf8(&bytes).ok()?;
        let (sign, rest) = text.strip_prefix(list.member)?.split_at_checked(1)?;
        let (number, rest) = rest.split_once(':')?;
        let cursor = match sign {
            ":" => Self::AfterEntry { position: number.parse().ok()?, name: rest.into() },
            "@" => Self::InSource { index: number.parse().ok()?, cursor: rest.into() },
            _ => return None,
        };
        // A number has other spellings, such as `+1`, which the server never gives out.
        (cursor.encode(list) == encoded).then_some(cursor)
    }
}

/// The error for a cursor that leads nowhere, or not for this caller.
pub(crate) fn stale_cursor() -> Error {
    Error::invalid_params("The cursor is stale or unknown; list again from the start")
}

/// One page of a list, while it is being filled.
pub(crate) struct Page {
    list: &'static List,
    /// The JSON of the entries so far, with commas between them.
    entries: String,
    /// Whether all entries suit every revision of the protocol. The endpoint then sends the page without parsing it.
    is_plain: bool,
    /// Where the next page starts, if there is one.
    pub(crate) next: Option<Cursor>,
    /// Whether the list can differ by caller, so that it must not be cached as public.
    pub(crate) is_personal: bool,
}

impl Page {
    /// An empty last page.
    pub(crate) fn new(list: &'static List) -> Self {
        Self { list, entries: String::new(), is_plain: true, next: None, is_personal: false }
    }

    /// Adds an entry. `is_plain` says whether every revision is known to take the entry as it is.
    pub(crate) fn push(&mut self, entry: &RawJson, is_plain: bool) {
        if !self.entries.is_empty() {
            self.entries.push(',');
        }
        self.entries.push_str(entry.as_str());
        self.is_plain &= is_plain;
    }

    pub(crate) fn into_reply(self) -> Result<Reply, Error> {
        let next = match &self.next {
            Some(cursor) => format!(r#","nextCursor":"{}""#, cursor.encode(self.list)),
            None => String::new(),
        };
        let json = format!(r#"{{"{}":[{}]{next}}}"#, self.list.member, self.entries);
        replies::written(json, self.is_plain)
    }
}
