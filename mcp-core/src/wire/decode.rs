//! Reading messages.

use bytes::Bytes;
use bytestring::ByteString;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{
    Likeness, Message, Refusal, Skim,
    head::{Head, Object},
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
    result: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

fn even_null<'de, D: Deserializer<'de>>(member: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(member).map(Some)
}

#[derive(Deserialize)]
struct ErrorObject {
    code: ErrorCode,
    #[serde(default)]
    message: String,
    data: Option<RawJson>,
}

impl Message {
    /// Reads one frame, whose JSON may be nested `max_depth` deep. Params and results keep
    /// pointing into `frame`.
    pub fn decode(frame: Bytes, max_depth: usize) -> Result<Self, Refusal> {
        // Real messages have fewer brackets than the limit, and so are not scanned again.
        if [b'{', b'['].map(|it| memchr::memchr_iter(it, &frame).count()).iter().sum::<usize>()
            > max_depth
        {
            let skim = Skim::of(&frame);
            if skim.deepest() > max_depth {
                return Err(skim.refuse(Error::invalid_request(format!(
                    "The message is nested more than {max_depth} deep; raise max_depth"
                ))));
            }
        }
        let frame = ByteString::from_utf8(frame).map_err(|error| {
            Skim::of(&error.into_bytes()).refuse(not_json("the message is not UTF-8"))
        })?;
        let text = frame.trim_start_matches('\u{feff}').trim_ascii_start();
        if text.starts_with('[') { batch(&frame, text) } else { single(&frame, text) }
    }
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
            Ok(Request::within(method, share(frame, text), head.spans(text).ok_or_else(too_large)?))
        });
    }
    // Read again with the params raw, in case the fault is theirs and the rest is good.
    match serde_json::from_str(text) {
        Ok(Object::<Fields>(fields)) => judge(frame, fields, |method, params| {
            Request::from_raw(method, Some(RawJson::trusted(share(frame, params.get()))))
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
    fields: Fields<Params>,
    request: impl FnOnce(Method, Params) -> Result<Request, Error>,
) -> Result<Message, Refusal> {
    let id = fields.id.and_then(|id| Id::from_json(id.get()));
    let (has_method, has_outcome) =
        (fields.method.is_some(), fields.result.or(fields.error).is_some());
    interpret(frame, fields, &id, request).map_err(|error| {
        let only_params_are_wrong = error.code() == ErrorCode::INVALID_PARAMS;
        let looks_like = match (has_method, has_outcome) {
            (true, _) if id.is_none() && only_params_are_wrong => Likeness::Notification,
            (true, _) => Likeness::Request,
            (false, true) => Likeness::Response,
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
    if fields.jsonrpc.and_then(|version| json::string(version.get())).as_deref() != Some("2.0") {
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
    let outcome = match (fields.result, fields.error) {
        (None, Some(error)) => {
            let ErrorObject { code, message, data } = json::parse(error.get())
                .map_err(|reason| invalid(&format!("in error: {reason}")))?;
            Err(Error::from_peer(code, message, data))
        }
        (Some(_), None) if id.is_none() => return Err(invalid("a result needs an id")),
        (Some(result), None) => Ok(Reply::from_raw(RawJson::trusted(share(frame, result.get())))
            .map_err(|_| invalid("result must be an object"))?),
        _ => return Err(invalid("it needs exactly one of method, result and error")),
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
