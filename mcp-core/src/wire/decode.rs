//! Reading messages.

use bytes::Bytes;
use bytestring::ByteString;
use serde_json::value::RawValue;

use super::{
    Likeness, Message, Refusal, Skim,
    head::{Fault, Head, Member},
    lossy, outcome, params,
};
use crate::wire::{Error, ErrorCode, Id, Method, Notification, RawJson, Reply, Request, json};

const MAX_BATCH: usize = 1000;

#[derive(PartialEq)]
enum Params {
    Read,
    /// Another spelling may mend them.
    Faulty,
}

impl Message {
    /// Reads one frame, whose JSON may be nested `max_depth` deep. Params and results keep
    /// pointing into `frame`. In a response, what is not Unicode becomes U+FFFD.
    pub fn decode(frame: Bytes, max_depth: usize) -> Result<Self, Refusal> {
        Self::decode_from(frame, max_depth, false)
    }

    /// All that comes from a server is read lossily. A caller's request is not, since a tool would
    /// act on text that the caller never sent.
    pub(crate) fn decode_from(
        frame: Bytes,
        max_depth: usize,
        is_from_server: bool,
    ) -> Result<Self, Refusal> {
        // Real messages have fewer brackets than the limit, and so are not scanned again.
        if frame.len() > max_depth && opening_brackets(&frame) > max_depth {
            let skim = Skim::of(&frame);
            if skim.deepest() > max_depth {
                return Err(skim.refuse(Error::invalid_request(format!(
                    "The message is nested more than {max_depth} deep; raise max_depth"
                ))));
            }
        }
        let may_lose = |frame: &[u8]| is_from_server || Skim::of(frame).found_a_response();
        let frame = match ByteString::from_utf8(frame).map_err(|error| error.into_bytes()) {
            Ok(frame) => frame,
            Err(bytes) if may_lose(&bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
            Err(bytes) => return Err(Skim::of(&bytes).refuse(not_json("the message is not UTF-8"))),
        };
        let mended = lossy::without_lone_surrogates(&frame);
        let frame = mended.filter(|mended| may_lose(mended.as_bytes())).unwrap_or(frame);
        let text = frame.trim_start_matches('\u{feff}').trim_ascii_start();
        let start = frame.len() - text.len();
        let read = if text.starts_with('[') { batch } else { single };
        if !is_from_server || text.starts_with('{') {
            return read(frame, start);
        }
        read(frame.clone(), start).or_else(|refusal| after_stray_text(frame).ok_or(refusal))
    }
}

/// Counted in narrow sums, which compile to vector instructions. `[` and `{` differ in one bit.
fn opening_brackets(frame: &[u8]) -> usize {
    let count = |chunk: &[u8]| chunk.iter().map(|byte| u8::from(byte | 0x20 == b'{')).sum::<u8>();
    frame.chunks(128).map(|chunk| usize::from(count(chunk))).sum()
}

/// The response in a frame that starts with what a server printed without ending the line. A request
/// there is more likely the server's log of one of ours.
fn after_stray_text(frame: ByteString) -> Option<Message> {
    let start = frame.find('{').filter(|_| frame.contains(r#""jsonrpc""#))?;
    single(frame, start).ok().filter(|it| matches!(it, Message::Response(Some(_), _)))
}

fn batch(frame: ByteString, start: usize) -> Result<Message, Refusal> {
    let text = &frame[start..];
    // Counted first, into a vector that takes no memory.
    let count = serde_json::from_str::<Vec<serde::de::IgnoredAny>>(text).map(|items| items.len());
    let unread = |error| Skim::default().refuse(error);
    if !(1..=MAX_BATCH).contains(&count.map_err(|error| unread(not_json(error)))?) {
        let message = format!("A batch must hold between 1 and {MAX_BATCH} messages");
        return Err(unread(Error::invalid_request(message)));
    }
    let items: Vec<&RawValue> = serde_json::from_str(text).map_err(|e| unread(not_json(e)))?;
    Ok(Message::Batch(items.iter().map(|item| single(share(&frame, item.get()), 0)).collect()))
}

/// A small part must not keep a large frame alive, unseen by the limits.
fn share(frame: &ByteString, part: &str) -> ByteString {
    if frame.len() > 2 * part.len() + 4096 { part.into() } else { frame.slice_ref(part) }
}

/// Members stay raw, so that one of the wrong type does not hide the id.
fn single(frame: ByteString, start: usize) -> Result<Message, Refusal> {
    let mut head = Head::default();
    let refuse = |error| Err(Skim::of(&frame.as_bytes()[start..]).refuse(error));
    let params = match head.read(&frame, start, Member::Message) {
        Ok(()) => Params::Read,
        Err(Fault::Params(_)) => Params::Faulty,
        Err(Fault::Message(reason)) => return refuse(invalid(&reason)),
        Err(Fault::Text) => return refuse(diagnose(&frame[start..])),
    };
    let id = head.get(Member::Id, &frame).and_then(Id::from_json);
    let has_outcome = head.has(Member::Result) || head.has(Member::Error);
    // Some servers repeat the method in their response.
    let has_method =
        head.has(Member::Method) && !(id.is_some() && has_outcome && !head.has(Member::Params));
    let mut looks_like = if has_method {
        Likeness::Request
    } else if has_outcome || head.even_null(Member::Result, &frame).is_some() {
        Likeness::Response
    } else if head.has(Member::JsonRpc) {
        Likeness::Bare
    } else {
        Likeness::Nothing
    };
    // A response is known by its id. Without that it could be any line of a log.
    let is_of_our_version = match head.get(Member::JsonRpc, &frame) {
        Some(version) => json::string(version).as_deref() == Some("2.0"),
        None => looks_like == Likeness::Response && id.is_some(),
    };
    let error = if !is_of_our_version {
        invalid(r#""jsonrpc" must be "2.0""#)
    } else if has_method {
        match request(frame, head, id.is_some(), params) {
            Ok(request) => {
                return Ok(match id {
                    Some(id) => Message::Request(id, request),
                    None => Message::Notification(Notification(request)),
                });
            }
            Err(error) if id.is_none() && error.code() == ErrorCode::INVALID_PARAMS => {
                looks_like = Likeness::Notification;
                error
            }
            Err(error) => error,
        }
    } else {
        match response(&frame, &head, id.is_some()) {
            Ok(outcome) => return Ok(Message::Response(id, outcome)),
            Err(error) => error,
        }
    };
    Err(Refusal { id, error, looks_like })
}

#[inline]
fn request(frame: ByteString, head: Head, has_id: bool, params: Params) -> Result<Request, Error> {
    let method = head.get(Member::Method, &frame).and_then(json::string);
    let method = Method::from(&*method.ok_or_else(|| invalid("method must be a string"))?);
    if !has_id && head.even_null(Member::Id, &frame).is_some() {
        return Err(invalid("id must be a string or an integer"));
    }
    if !head.has(Member::Params) {
        return Request::from_raw(method, None);
    }
    if params == Params::Read && !params::are_odd(&head, &frame) {
        return Ok(Request::within(method, frame, head));
    }
    let raw = head.get(Member::Params, &frame).map(|it| RawJson::trusted(share(&frame, it)));
    let respelled = raw.map(|it| params::respelled(&method, it));
    Request::from_raw(method, respelled)
}

fn response(frame: &ByteString, head: &Head, has_id: bool) -> Result<Result<Reply, Error>, Error> {
    let says_no =
        |error: &&str| head.has(Member::Result) && matches!(*error, "false" | "{}" | r#""""#);
    let error = head.get(Member::Error, frame).filter(|error| !says_no(error));
    match (head.even_null(Member::Result, frame), error) {
        (None, None) => Err(invalid("it needs one of method, result and error")),
        (Some(result), Some(_)) if result != "{}" && !outcome::is_empty(result) => {
            Err(invalid("it has both a result and an error"))
        }
        (_, Some(error)) => Ok(Err(outcome::error(error))),
        (Some(_), None) if !has_id => Err(invalid("a result needs an id")),
        (Some(result), None) if outcome::is_empty(result) => Ok(Ok(Reply::empty())),
        (Some(result), None) => Reply::from_raw(RawJson::trusted(share(frame, result)))
            .map(Ok)
            .map_err(|_| invalid("result must be an object")),
    }
}

/// Why a text could not be scanned.
fn diagnose(text: &str) -> Error {
    match serde_json::from_str::<&RawValue>(text) {
        Ok(_) => Error::invalid_request("The message is over 4 GiB"),
        Err(error) => not_json(error),
    }
}

fn invalid(reason: &str) -> Error {
    Error::invalid_request(format!("Invalid message: {reason}"))
}

fn not_json(reason: impl std::fmt::Display) -> Error {
    Error::protocol(ErrorCode::PARSE_ERROR, format!("Parse error: {reason}"))
}
