//! Writing messages. Every frame that is sent is made here.

use bytes::Bytes;

use crate::wire::{Error, Id, Member, Method, Notification, RawJson, Request};

/// A request, or without an id a notification.
pub(crate) fn call(id: Option<&Id>, request: &Request) -> Bytes {
    call_of(id, request.method(), request.member(Member::Params))
}

/// The same from its parts, of which `params` must be a JSON object.
pub(crate) fn call_of(id: Option<&Id>, method: &Method, params: Option<&str>) -> Bytes {
    let mut out = open(id, method.as_str().len() + params.map_or(0, str::len));
    out.extend_from_slice(br#""method":"#);
    string(method.as_str(), &mut out);
    if let Some(params) = params {
        out.extend_from_slice(br#","params":"#);
        raw(params, &mut out);
    }
    close(out)
}

pub(crate) fn notification(notification: &Notification) -> Bytes {
    call(None, &notification.0)
}

/// The spare room that lets [`result`] put a usual response around a result where it lies.
pub(crate) const ROOM: usize = 256;

/// A response whose result is the object `result` with `additions`, each `"key":value`, put first.
/// It is made in the result's own memory, unless that is shared.
pub(crate) fn result(id: Option<&Id>, additions: &[&str], result: RawJson) -> Bytes {
    let mut out = Vec::from(result.into_text().into_bytes());
    out.reserve_exact(
        64 + id.map_or(0, Id::size) + additions.iter().map(|it| it.len() + 1).sum::<usize>(),
    );
    unbreak(&mut out);
    let is_empty = out[1..].trim_ascii_start() == b"}";
    out.push(b'}');
    // What comes first is written last, and then turned to the front.
    let end = out.len();
    head(id, &mut out);
    out.extend_from_slice(br#""result":"#);
    let mut separator = b'{';
    for addition in additions.iter().filter(|addition| !addition.is_empty()) {
        out.push(std::mem::replace(&mut separator, b','));
        raw(addition, &mut out);
    }
    if separator == b',' {
        out[0] = if is_empty { b' ' } else { b',' };
    }
    out.rotate_left(end);
    escape_separators(out)
}

/// An error response. MCP forbids a null id, so an unknown one is left out.
pub(crate) fn error(id: Option<&Id>, error: &Error) -> Bytes {
    let mut out = open(id, error.message().len());
    out.extend_from_slice(br#""error":{"code":"#);
    out.extend_from_slice(itoa::Buffer::new().format(error.code().get()).as_bytes());
    out.extend_from_slice(br#","message":"#);
    string(error.message(), &mut out);
    if let Some(data) = error.data() {
        out.extend_from_slice(br#","data":"#);
        raw(data.as_str(), &mut out);
    }
    out.push(b'}');
    close(out)
}

pub(crate) fn batch(frames: &[Bytes]) -> Bytes {
    [b"[", frames.join(&b","[..]).as_slice(), b"]"].concat().into()
}

pub(super) fn string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a string can always be written to memory");
}

fn raw(json: &str, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(json.as_bytes());
    unbreak(&mut out[start..]);
}

/// Valid JSON has line breaks only between tokens, where a space means the same. They would end a
/// line or an event early.
fn unbreak(mut json: &mut [u8]) {
    while let Some(at) = memchr::memchr2(b'\n', b'\r', json) {
        json[at] = b' ';
        json = &mut json[at..];
    }
}

fn open(id: Option<&Id>, payload: usize) -> Vec<u8> {
    let mut out = Vec::with_capacity(payload + 96);
    head(id, &mut out);
    out
}

fn head(id: Option<&Id>, out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"jsonrpc":"2.0","#);
    if let Some(id) = id {
        out.extend_from_slice(br#""id":"#);
        id.write(out);
        out.push(b',');
    }
}

fn close(mut out: Vec<u8>) -> Bytes {
    out.push(b'}');
    escape_separators(out)
}

/// JSON allows U+0085, U+2028 and U+2029 in a string, but some hosts end a line at each.
fn escape_separators(json: Vec<u8>) -> Bytes {
    if json.is_ascii() {
        return json.into();
    }
    let (mut escaped, mut copied) = (Vec::new(), 0);
    for last in memchr::memchr3_iter(0x85, 0xA8, 0xA9, &json) {
        let (length, escape) = match json[..=last] {
            [.., 0xC2, 0x85] => (2, br"\u0085"),
            [.., 0xE2, 0x80, 0xA8] => (3, br"\u2028"),
            [.., 0xE2, 0x80, 0xA9] => (3, br"\u2029"),
            _ => continue,
        };
        escaped.extend_from_slice(&json[copied..=last - length]);
        escaped.extend_from_slice(escape);
        copied = last + 1;
    }
    if escaped.is_empty() {
        return json.into();
    }
    escaped.extend_from_slice(&json[copied..]);
    escaped.into()
}
