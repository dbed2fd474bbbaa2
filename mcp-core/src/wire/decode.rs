//! Reading messages.

use bytes::Bytes;
use bytestring::ByteString;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{
    Likeness, Message, Refusal, Skim,
    head::{Head, Object},
    lossy, outcome, params,
};
use crate::wire::{Error, ErrorCode, Id, Method, Notification, RawJson, Reply, Request, json};

const MAX_BATCH: usize = 1000;

/// Members stay raw, so that one of the wrong type does not hide the id.
#[derive(Deserialize)]
struct Fields<'a, Params = &'a RawValue> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    #[serde(default, deserialize_with = "even_null")]
    id: Option<&'a RawValue>,
    method: Option<&'a RawValue>,
    params: Option<Params>,
    #[serde(default, deserialize_with = "even_null")]
    result: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

fn even_null<'de, D: Deserializer<'de>>(member: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(member).map(Some)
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
        let read = if text.starts_with('[') { batch } else { single };
        if !is_from_server {
            return read(&frame, text);
        }
        read(&frame, text).or_else(|refusal| after_stray_text(&frame, text).ok_or(refusal))
    }
}

/// Counted in narrow sums, which compile to vector instructions. `[` and `{` differ in one bit.
fn opening_brackets(frame: &[u8]) -> usize {
    let count = |chunk: &[u8]| chunk.iter().map(|byte| u8::from(byte | 0x20 == b'{')).sum::<u8>();
    frame.chunks(128).map(|chunk| usize::from(count(chunk))).sum()
}

/// The response in a frame that starts with what a server printed without ending the line. A request
/// there is more likely the server's log of one of ours.
fn after_stray_text(frame: &ByteString, text: &str) -> Option<Message> {
    let start = text.find('{').filter(|start| *start > 0 && text.contains(r#""jsonrpc""#))?;
    single(frame, &text[start..]).ok().filter(|it| matches!(it, Message::Response(Some(_), _)))
}

fn batch(frame: &ByteString, text: &str) -> Result<Message, Refusal> {
    // Counted first, into a vector that takes no memory.
    let count = serde_json::from_str::<Vec<serde::de::IgnoredAny>>(text).map(|items| items.len());
    let unread = |error| Skim::default().refuse(error);
    if !(1..=MAX_BATCH).contains(&count.map_err(|error| unread(not_json(error)))?) {
        let message = format!("A batch must hold between 1 and {MAX_BATCH} messages");
        return Err(unread(Error::invalid_request(message)));
    }
    let items: Vec<&RawValue> = serde_json::from_str(text).map_err(|e| unread(not_json(e)))?;
    Ok(Message::Batch(items.into_iter().map(|item| single(frame, item.get())).collect()))
}

fn single(frame: &ByteString, text: &str) -> Result<Message, Refusal> {
    if let Ok(Object::<Fields<Object<Head>>>(fields)) = serde_json::from_str(text) {
        return judge(frame, fields, |method, Object(head)| {
            let too_large = || Error::invalid_request("The message is over 4 GiB");
            let spans = head.spans(text).ok_or_else(too_large)?;
            let request = Request::within(method, share(frame, text), spans);
            if !params::are_odd(&request) {
                return Ok(request);
            }
            let respelled = request.raw_params().map(|it| params::respelled(request.method(), it));
            Request::from_raw(request.method().clone(), respelled)
        });
    }
    // Read again with the params raw, in case the fault is theirs and the rest is good.
    match serde_json::from_str(text) {
        Ok(Object::<Fields>(fields)) => judge(frame, fields, |method, raw| {
            let params = params::respelled(&method, RawJson::trusted(share(frame, raw.get())));
            Request::from_raw(method, Some(params))
        }),
        Err(error) => Err(Skim::of(text.as_bytes()).refuse(diagnose(text, error))),
    }
}

/// A small part must not keep a large frame alive, unseen by the limits.
fn share(frame: &ByteString, part: &str) -> ByteString {
    if frame.len() > 2 * part.len() + 4096 { part.into() } else { frame.slice_ref(part) }
}

fn judge<Params>(
    frame: &ByteString,
    mut fields: Fields<Params>,
    request: impl FnOnce(Method, Params) -> Result<Request, Error>,
) -> Result<Message, Refusal> {
    let id = fields.id.and_then(|id| Id::from_json(id.get()));
    let says = |member: Option<&RawValue>| member.is_some_and(|it| it.get() != "null");
    if says(fields.result)
        && fields.error.is_some_and(|it| matches!(it.get(), "false" | "{}" | r#""""#))
    {
        fields.error = None;
    }
    // Some servers repeat the method in their response.
    if id.is_some() && fields.params.is_none() && (says(fields.result) || says(fields.error)) {
        fields.method = None;
    }
    let (has_method, has_outcome) =
        (fields.method.is_some(), fields.result.or(fields.error).is_some());
    let has_version = fields.jsonrpc.is_some();
    interpret(frame, fields, &id, request).map_err(|error| {
        let only_params_are_wrong = error.code() == ErrorCode::INVALID_PARAMS;
        let looks_like = match (has_method, has_outcome) {
            (true, _) if id.is_none() && only_params_are_wrong => Likeness::Notification,
            (true, _) => Likeness::Request,
            (false, true) => Likeness::Response,
            (false, false) if has_version => Likeness::Bare,
            (false, false) => Likeness::Nothing,
        };
        Refusal { id, error, looks_like }
    })
}

fn interpret<Params>(
    frame: &ByteString,
    fields: Fields<Params>,
    id: &Option<Id>,
    request: impl FnOnce(Method, Params) -> Result<Request, Error>,
) -> Result<Message, Error> {
    let invalid = |reason: &str| Error::invalid_request(format!("Invalid message: {reason}"));
    // A response is known by its id. Without that it could be any line of a log.
    let is_plain_response = fields.jsonrpc.is_none()
        && fields.method.is_none()
        && id.is_some()
        && fields.result.or(fields.error).is_some();
    let version = fields.jsonrpc.and_then(|version| json::string(version.get()));
    if version.as_deref() != Some("2.0") && !is_plain_response {
        return Err(invalid(r#""jsonrpc" must be "2.0""#));
    }
    if let Some(method) = fields.method {
        let method =
            json::string(method.get()).ok_or_else(|| invalid("method must be a string"))?;
        if fields.id.is_some() && id.is_none() {
            return Err(invalid("id must be a string or an integer"));
        }
        let request = match fields.params {
            Some(params) => request((&*method).into(), params),
            None => Request::from_raw((&*method).into(), None),
        }?;
        return Ok(match id {
            Some(id) => Message::Request(id.clone(), request),
            None => Message::Notification(Notification(request)),
        });
    }
    let outcome = match (fields.result.map(RawValue::get), fields.error) {
        (None, None) => return Err(invalid("it needs one of method, result and error")),
        (Some(result), Some(_)) if result != "{}" && !outcome::is_empty(result) => {
            return Err(invalid("it has both a result and an error"));
        }
        (_, Some(error)) => Err(outcome::error(error)),
        (Some(_), None) if id.is_none() => return Err(invalid("a result needs an id")),
        (Some(result), None) if outcome::is_empty(result) => Ok(Reply::empty()),
        (Some(result), None) => Ok(Reply::from_raw(RawJson::trusted(share(frame, result)))
            .map_err(|_| invalid("result must be an object"))?),
    };
    Ok(Message::Response(id.clone(), outcome))
}

/// Tells text that is not JSON from JSON that is not a message.
fn diagnose(text: &str, error: serde_json::Error) -> Error {
    match serde_json::from_str::<&RawValue>(text) {
        Ok(_) => {
            Error::invalid_request(format!("Invalid message: {}", json::shorten(error.to_string())))
        }
        Err(error) => not_json(error),
    }
}

fn not_json(reason: impl std::fmt::Display) -> Error {
    Error::protocol(ErrorCode::PARSE_ERROR, format!("Parse error: {reason}"))
}
