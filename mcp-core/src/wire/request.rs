//! Requests and notifications.
//!
//! Params stay as text until a handler asks for them. They have been checked, and the members that the protocol reads
//! have been found, before a request exists.

use std::{borrow::Cow, fmt, sync::Arc};

use bytestring::ByteString;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Error, Method, ProtocolVersion, RawJson, Subject, allowance,
    head::{Fault, Head, Member},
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
pub struct Request(Arc<RequestParts>);

/// What the clones of a [`Request`] share.
struct RequestParts {
    method: Method,
    /// Valid JSON that holds the params: either the params alone, or the whole message. It is empty if there are none.
    text: ByteString,
    /// Where the params and their members lie in `text`.
    head: Head,
}

impl Request {
    /// A request whose `params` serialize to an object, or to null (as `()` does) for none.
    pub fn new(method: impl Into<Method>, params: &impl Serialize) -> Result<Self, Error> {
        Self::from_raw(method.into(), Some(RawJson::new(params)?))
    }

    /// A request with params that are JSON already. The error is fit to send to the caller.
    pub(crate) fn from_raw(method: Method, params: Option<RawJson>) -> Result<Self, Error> {
        let text = params.map(RawJson::into_text).unwrap_or_default();
        let mut head = Head::default();
        if !text.is_empty() {
            head.read(&text, 0, Member::Params).map_err(invalid_params)?;
        }
        Ok(Self::from_parts(method, text, head))
    }

    /// A request whose `head` has been read from `text` without a fault.
    #[inline]
    pub(super) fn from_parts(method: Method, text: ByteString, head: Head) -> Self {
        Self(Arc::new(RequestParts { method, text, head }))
    }

    /// The same request in memory of its own, so that it does not keep the connection's buffer alive.
    pub(crate) fn copy(&self) -> Self {
        let RequestParts { method, text, head } = &*self.0;
        Self::from_parts(method.clone(), ByteString::from(&**text), head.clone())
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
        let params = self.member(Member::Params)?;
        Some(RawJson::trusted(self.0.text.slice_ref(params)))
    }

    /// The tool, prompt or resource URI that a `tools/call`, `prompts/get` or `resources/read`
    /// is about.
    pub fn name(&self) -> Option<Cow<'_, str>> {
        let member = match self.0.method.subject()? {
            Subject::Name => Member::Name,
            Subject::Uri => Member::Uri,
            Subject::TaskId => return None,
        };
        json::string(self.member(member)?)
    }

    /// The task that a `tasks/get`, `tasks/update` or `tasks/cancel` is about.
    pub fn task_id(&self) -> Option<String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Params {
            task_id: String,
        }
        if self.0.method.subject() != Some(Subject::TaskId) {
            return None;
        }
        let params: Params = self.params().ok()?;
        Some(params.task_id)
    }

    /// The revision that `_meta` names, as every modern request's does.
    pub fn protocol_version(&self) -> Option<Cow<'_, str>> {
        json::string(self.member(Member::Version)?)
    }

    /// Whether the request stands alone, as modern ones do, and not on an earlier `initialize`.
    pub fn is_modern(&self) -> bool {
        if self.0.method == Method::DISCOVER {
            return true;
        }
        let Some(named) = self.member(Member::Version) else { return false };
        // Only modern requests name a revision, so an unknown one counts as modern.
        let known = json::string(named).and_then(|date| ProtocolVersion::find(&date));
        known.is_none_or(ProtocolVersion::is_modern)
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
        let arguments = self.member(Member::Arguments).unwrap_or("{}");
        if !arguments.starts_with('{') {
            return Err(Error::invalid_params("Invalid params: arguments must be an object"));
        }
        Ok(arguments)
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

/// The refusal of params that have this fault.
fn invalid_params(fault: Fault) -> Error {
    let reason = match &fault {
        Fault::Text => "they are over 4 GiB, or have serde_json's private key",
        Fault::Message(reason) | Fault::Params(reason) => reason,
    };
    Error::invalid_params(format!("Invalid params: {reason}"))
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
