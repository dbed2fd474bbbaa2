//! `${caller}`, `${callerHome}` and `${header:NAME}`: the values of an entry that differ from caller to caller.

use std::path::PathBuf;

use http::HeaderMap;
use mcp_transports::{BoxError, Error, HostFile, ServerEntry};

use crate::callers::{Person, person};

const NAME: &str = "${caller}";
/// Stands for the last segment of `${callerHome}`, so that the rest is read as any other path.
const FOLDER: &str = "${callerFolder}";
const HEADER: &str = "${header:";

/// With these a caller proves who they are to the gateway, which no server may learn.
const OUR_HEADERS: [&str; 5] =
    ["authorization", "cookie", "dpop", "mcp-session-id", "proxy-authorization"];

/// The [setting](Error::setting) of an error which says that its caller has left out a header.
pub const NEEDS_HEADER: &str = "caller's header";

/// What `${callerHome}` is until the caller is known.
pub fn any_home() -> Result<PathBuf, BoxError> {
    Ok(person::homes()?.join(FOLDER))
}

/// Reads a file, and leaves those values for [`filled`].
pub fn reader() -> HostFile {
    HostFile::new().variables(|name| match name {
        "caller" => Some(NAME.into()),
        "callerHome" => Some(any_home().ok()?.to_string_lossy().into_owned()),
        _ => None,
    })
}

/// The text before the first `${header:NAME}`, that name, and the text after it.
fn split_at_header(text: &str) -> Option<(&str, &str, &str)> {
    let start = text.to_ascii_lowercase().find(HEADER)?;
    let (name, after) = text[start + HEADER.len()..].split_once('}')?;
    Some((&text[..start], name.trim(), after))
}

/// Whether `entry` means nothing without a real caller, whose name may be that of a folder or an account.
pub fn needs_a_caller(entry: &ServerEntry) -> bool {
    entry.variables().iter().any(|(_, value)| value == NAME) || !headers_of(entry).is_empty()
}

pub fn has_a_header(text: &str) -> bool {
    split_at_header(text).is_some()
}

/// The headers that each caller must send.
pub fn headers_of(entry: &ServerEntry) -> Vec<String> {
    let mut names = Vec::new();
    for (_, value) in entry.settings() {
        let mut rest = value.as_str();
        while let Some((_, name, after)) = split_at_header(rest) {
            names.push(name.to_owned());
            rest = after;
        }
    }
    names
}

/// Says what is wrong with the way in which `entry` takes callers' headers.
pub fn check(entry: &ServerEntry, is_protected: bool) -> Result<(), String> {
    let folder = entry.folder().unwrap_or("".as_ref()).to_string_lossy();
    if entry.words().iter().any(|word| has_a_header(word)) || has_a_header(&folder) {
        return Err("${header:NAME} can stand only in headers and env".into());
    }
    for name in headers_of(entry) {
        if !is_protected {
            return Err("${header:NAME} needs serve with --token-file, --token or --issuer".into());
        }
        if OUR_HEADERS.contains(&&*name.to_lowercase())
            || http::HeaderName::try_from(&name).is_err()
        {
            return Err(format!(
                "the header {name:?} cannot go to a server; choose one such as X-Api-Key"
            ));
        }
    }
    Ok(())
}

/// The names and values of those headers, if the caller has sent each once.
pub fn sent_headers(
    entry: &ServerEntry,
    sent: Option<&HeaderMap>,
) -> Result<Vec<(String, String)>, Error> {
    let mut found = Vec::new();
    for name in headers_of(entry) {
        let values: Vec<_> = sent.iter().flat_map(|headers| headers.get_all(&name)).collect();
        let value = match values[..] {
            [only] => only.to_str().unwrap_or_default().trim(),
            _ => "",
        };
        if value.is_empty() {
            let message = format!("This server needs your own key for it, in one {name} header");
            return Err(Error::invalid_params(message).with_setting(NEEDS_HEADER));
        }
        found.push((name, value.to_owned()));
    }
    Ok(found)
}

pub fn with_person(entry: &ServerEntry, person: &Person) -> ServerEntry {
    entry.map_values(|text| text.replace(NAME, &person.name).replace(FOLDER, &person.folder))
}

/// `entry` as it is for one person. Their home is made if it is named.
pub fn filled(
    entry: &ServerEntry,
    person: &Person,
    sent: Option<&HeaderMap>,
) -> Result<ServerEntry, Error> {
    if entry.variables().iter().any(|(_, value)| value.contains(FOLDER)) {
        person.home()?;
    }
    let headers = sent_headers(entry, sent)?;
    // Last, so that nothing in a header's value is filled in.
    Ok(with_person(entry, person).map_values(|mut rest| {
        let mut text = String::new();
        while let Some((before, name, after)) = split_at_header(rest) {
            text += before;
            text.extend(
                headers.iter().find(|(sent, _)| sent == name).map(|(_, value)| value.as_str()),
            );
            rest = after;
        }
        text + rest
    }))
}
