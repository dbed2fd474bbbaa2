//! Requests and notifications.

use std::{borrow::Cow, fmt, sync::Arc};

use bytestring::ByteString;
use serde::{Serialize, de::DeserializeOwned};

use super::head::{Fault, Head, Member};
use crate::wire::{
    Error, Method, ProtocolVersion, RawJson, allowance,
    json::{self, Members},
};

/// A method and its params. The session that sends it assigns the id. Clones are cheap.
///
/// ```
/// use mcp_transports::{Method, Request, protocol::CallToolParams};
///
/// let request = Request::new(Method::TOOLS_CALL, &CallToolParams::new("old_name"))?;
///
/// // Middleware rewrites one so.
/// let mut params: CallToolParams = request.params()?;
/// params.name = "new_name".into();
/// let request = Request::new(request.method().clone(), &params)?;
/// assert_eq!(request.name().unwrap(), "new_name");
/// # Ok::<_, mcp_transports::Error>(())
/// ```
#[derive(Clone)]
pub struct Request(Arc<Parts>);

struct Parts {
    method: Method,
    /// Valid JSON that holds the params: themselves, or a whole message.
    text: ByteString,
    head: Head,
}

impl Request {
    /// A request whose `params` serialize to an object, or to null (as `()` does) for none.
    pub fn new(method: impl Into<Method>, params: &impl Serialize) -> Result<Self, Error> {
        Self::from_raw(method.into(), Some(RawJson::new(params)?))
    }

    pub(crate) fn from_raw(method: Method, params: Option<RawJson>) -> Result<Self, Error> {
        let (text, mut head) =
            (params.map(RawJson::into_text).unwrap_or_default(), Head::default());
        let read = if text.is_empty() { Ok(()) } else { head.read(&text, 0, Member::Params) };
        let reason = match read {
            Ok(()) => return Ok(Self::within(method, text, head)),
            Err(Fault::Text) => "they are over 4 GiB, or have serde_json's private key".into(),
            Err(Fault::Message(reason) | Fault::Params(reason)) => reason,
        };
        Err(Error::invalid_params(format!("Invalid params: {reason}")))
    }

    /// `head` was read from `text`.
    /// The same, in memory of its own and not in the connection's buffer.
    pub(crate) fn copy(&self) -> Self {
        let Parts { method, text, head } = &*self.0;
        Self::within(method.clone(), ByteString::from(&**text), head.clone())
    }

    #[inline]
    pub(super) fn within(method: Method, text: ByteString, head: Head) -> Self {
        Self(Arc::new(Parts { method, text, head }))
    }

    /// The method.
    pub fn method(&self) -> &Method {
        &self.0.method
    }

    /// Parses the params, reading absent ones as `{}`. The error is fit to send to the caller.
    pub fn params<T: DeserializeOwned>(&self) -> Result<T, Error> {
        json::parse(self.member(Member::Params).unwrap_or("{}")).map_err(|reason| {
            Error::invalid_params(format!("Invalid params for {:?}: {reason}", self.0.method))
        })
    }

    /// The params as they were sent.
    pub fn raw_params(&self) -> Option<RawJson> {
        Some(RawJson::trusted(self.0.text.slice_ref(self.member(Member::Params)?)))
    }

    /// The tool, prompt or resource URI that a `tools/call`, `prompts/get` or `resources/read`
    /// is about.
    pub fn name(&self) -> Option<Cow<'_, str>> {
        json::string(self.member(match self.0.method {
            Method::TOOLS_CALL | Method::PROMPTS_GET => Member::Name,
            Method::RESOURCES_READ => Member::Uri,
            _ => return None,
        })?)
    }

    /// The task that a `tasks/get`, `tasks/update` or `tasks/cancel` is about.
    pub fn task_id(&self) -> Option<String> {
        #[derive(serde::Deserialize)]
        struct Params {
            #[serde(rename = "taskId")]
            id: String,
        }
        let has_one = matches!(
            self.0.method,
            Method::TASKS_GET | Method::TASKS_UPDATE | Method::TASKS_CANCEL
        );
        has_one.then(|| self.params().ok())?.map(|Params { id }| id)
    }

    /// The revision that `_meta` names, as every modern request's does.
    pub fn protocol_version(&self) -> Option<Cow<'_, str>> {
        json::string(self.member(Member::Version)?)
    }

    /// Whether the request stands alone, as modern ones do, and not on an earlier `initialize`.
    pub fn is_modern(&self) -> bool {
        let is_legacy =
            |date: Cow<str>| ProtocolVersion::find(&date).is_some_and(|v| !v.is_modern());
        self.0.method == Method::DISCOVER
            || self.member(Member::Version).is_some()
                && !self.protocol_version().is_some_and(is_legacy)
    }

    /// The entry `key` of `_meta`, if it is there and is a `T`.
    pub fn meta<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        let meta: Members = allowance::from_str(self.member(Member::Meta)?).ok()?;
        meta.get(key)?.parse().ok()
    }

    /// The JSON text of a member that is present and not null.
    #[inline]
    pub(crate) fn member(&self, member: Member) -> Option<&str> {
        self.0.head.get(member, &self.0.text)
    }

    /// The text of a tool's or a prompt's arguments, which is a JSON object: `{}` if there are none.
    /// The error is fit to send to the caller.
    pub fn arguments(&self) -> Result<&str, Error> {
        Some(self.member(Member::Arguments).unwrap_or("{}"))
            .filter(|arguments| arguments.starts_with('{'))
            .ok_or_else(|| Error::invalid_params("Invalid params: arguments must be an object"))
    }

    /// Whether this is a clone of `other`. It does not compare contents, and so is quick.
    #[inline]
    pub(crate) fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// How many bytes the request holds on to.
    pub(crate) fn size(&self) -> usize {
        self.0.method.as_str().len() + self.0.text.len()
    }
}

// Params stay out of logs: they hold the user's data.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("method", &self.0.method).finish_non_exhaustive()
    }
}

/// A message that gets no response.
#[derive(Clone, Debug)]
pub struct Notification(pub(crate) Request);

impl Notification {
    /// A notification whose `params` serialize to an object, or to null (as `()` does) for none.
    pub fn new(method: impl Into<Method>, params: &impl Serialize) -> Result<Self, Error> {
        Request::new(method, params).map(Self)
    }

    /// The method.
    pub fn method(&self) -> &Method {
        self.0.method()
    }

    /// Parses the params, reading absent ones as `{}`.
    pub fn params<T: DeserializeOwned>(&self) -> Result<T, Error> {
        self.0.params()
    }

    /// The params as they were sent.
    pub fn raw_params(&self) -> Option<RawJson> {
        self.0.raw_params()
    }
}
